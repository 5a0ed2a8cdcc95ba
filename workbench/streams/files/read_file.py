"""The read_file box."""

import datetime
import functools
from collections import deque
from collections.abc import Generator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import closing, suppress
from itertools import islice
from pathlib import Path
from typing import Literal

from workbench.core.box import STANDARD_INPUT, Batches, Ending, Site
from workbench.core.columns import to_show
from workbench.core.errors import BoxError
from workbench.core.figures import count
from workbench.core.pacing import PacedParams, check_pace
from workbench.core.params import param
from workbench.core.views import Table
from workbench.streams.conventions import digest
from workbench.streams.files import pipe
from workbench.streams.files.contents import Contents, Stretch, binary_format
from workbench.streams.files.follow import Follower
from workbench.streams.files.parquet import ParquetFiles
from workbench.streams.files.paths import Paths
from workbench.streams.files.replay import Replay
from workbench.streams.files.sheets import Sheets
from workbench.streams.files.sqlite import Databases
from workbench.streams.files.text_files import TextFiles, is_plain_text
from workbench.streams.reading.layout import Parsed
from workbench.streams.reading.options import Options
from workbench.streams.reading.reader import Reader
from workbench.streams.reading.text import NeedsMore

_PARSERS = 2
_BLOCKS_AHEAD = 3


class ReadFileParams(Options, PacedParams):
    path: str = param(
        ...,
        "A file, a folder, a pattern such as logs/*.csv, or - for standard input. It is relative to the flow file.",
        role="input file",
    )
    format: Literal["csv", "arff", "baskets", "jsonl", "json", "parquet", "xlsx", "sqlite", "log"] | None = param(
        None, "The kind of file.", null="guess"
    )
    sheet: str | None = param(
        None, "The name or number of a workbook's sheet.", null="the first", role="offered", rare=True
    )
    table: str | None = param(
        None, "The table or view of a SQLite database.", null="the first", role="offered", rare=True
    )
    follow: bool = param(False, "Keep reading as the file grows, or as files appear in the folder.")
    start: Literal["beginning", "end"] = param("beginning", "Where following starts.", rare=True)
    speed: float | None = param(
        None,
        "Replays rows by their time column, this many times faster than they happened.",
        above=0,
        null="no replay",
        rare=True,
    )


class ReadFile(Reader[ReadFileParams]):
    """Reads a table, baskets or a log from a file, a folder or standard input.

    It takes CSV, ARFF, baskets, JSON, JSON Lines, Parquet, workbooks, SQLite and log lines, compressed or not. The
    layout and the column types are guessed from the start of the file. The guesses are shown, and each has a
    parameter that overrides it. Baskets come as one column, `items`. A row that cannot be read goes to `rejected`,
    with its line number and the reason.
    """

    name = "read_file"
    family = "Sources"
    icon = "file-table-outline"
    params_model = ReadFileParams

    def __init__(self, params: ReadFileParams, site: Site) -> None:
        super().__init__(params, site)
        check_pace(params)
        _check(params)
        self._paths = paths = Paths(site.path(params.path))
        self._is_stdin = params.path in ("-", "/dev/stdin")
        self._is_pipe = self._is_stdin or paths.path.is_fifo()
        self.live = self._is_pipe or params.follow
        self.endless = params.follow and not self._is_pipe and params.seconds is None
        self.has_many_origins = paths.is_many
        self.pushes = params.speed is not None
        self._contents: Contents | None = None
        self._follower: Follower | None = None
        self._pool: ThreadPoolExecutor | None = None
        self._ahead: deque[tuple[Future[Parsed], float | None]] = deque()
        self._stretch: tuple[range, float, float | None] = (range(1), 0.0, None)
        """The positions of the rows loaded, and the share of all input that lies before and after them."""
        self._replay = Replay(params.time[0], params.speed) if params.speed else None
        self._now = 0.0
        if self._is_stdin:
            self.uses.append(STANDARD_INPUT)
        elif self._is_pipe:
            self.reads.append(paths.path)
        else:
            self._look_at_files()
        if self.live and (params.speed or params.format in ("parquet", "xlsx", "sqlite")):
            field = "speed" if params.speed else "format"
            raise BoxError(f"{field} cannot be {getattr(params, field)} for a pipe or a file that is followed", field)

    def _look_at_files(self) -> None:
        params, paths = self.params, self._paths
        may_come = params.follow and (paths.is_many or (paths.path.parent.is_dir() and not paths.path.exists()))
        self.reads = paths.found() if may_come else paths.existing()
        self.uses += [f"follows {paths.path}"] if params.follow else []
        filled = [
            path
            for path in self.reads
            if path.stat().st_size and not (params.follow and paths.is_many and not is_plain_text(path))
        ]
        self._files = filled or self.reads[:1]
        for path in filled if params.follow else self._files[:1]:
            with suppress(*([NeedsMore] if params.follow else [])):
                self._contents = self._contents_of(path)
                break
        if self._contents is not None:
            findings = self._contents.findings
            findings.add(f"from {count(len(self.reads), 'file')}" if paths.is_many else "")
            self.choices |= self._contents.choices
            self.announce(self._contents.schema, findings, paths.path.name)

    def _contents_of(self, path: Path) -> Contents:
        params, format = self.params, binary_format(path) or self.params.format
        calendar = self.calendar(datetime.date.fromtimestamp(path.stat().st_mtime))
        if params.format not in (None, format):
            raise BoxError(f"{path.name} is {format}, not {params.format}", "format")
        if params.follow and not is_plain_text(path):
            raise BoxError(f"only plain text can be followed, and {path.name} is not", "follow")
        if format == "parquet":
            return ParquetFiles(path, params, calendar)
        if format == "xlsx":
            return Sheets(path, params, calendar, params.sheet)
        if format == "sqlite":
            return Databases(path, params, calendar, params.table)
        return TextFiles(path, params, calendar, format, is_growing=params.follow)

    def would_read(self, path: Path) -> bool:
        return not self._is_stdin and self._paths.would_match(path)

    def preview(self) -> list[Table]:
        if self._contents is None:
            return []
        with closing(self._all_jobs(start_only=True)) as jobs:
            return self.preview_of(job for job, _ in jobs)

    def beginning(self) -> list[str]:
        if self._is_pipe or self.params.start == "end":
            return []
        tables = ReadFile(self.params, self.site).preview()  # this one may be in the middle of reading
        return [digest(*row) for row in zip(*map(to_show, tables[0].rows.columns), strict=True)] if tables else []

    def open(self) -> None:
        super().open()
        texts = self._contents if isinstance(self._contents, TextFiles) else None
        if self._is_pipe:
            pump = functools.partial(pipe.pump, None if self._is_stdin else self._paths.path)
            self.listen(pump, None, self.params.format, is_pipe=True)
        elif self.params.follow:
            from_end = texts.lines_above if texts and self.params.start == "end" else None
            self._follower = Follower(self._paths, from_end, self.notes)
            layout, first = (texts.layout, self._paths.name_of(texts.first)) if texts else (None, None)
            self.listen(self._follower.pump, layout, self.params.format, first=first)
        else:
            self._jobs = self._all_jobs(start_only=False)
            self._pool = ThreadPoolExecutor(_PARSERS, "parser")
            if self.params.rate or self.params.speed:  # so that the first rows are not late for it
                self._load()

    def tick(self, now: float) -> None:
        if self._follower is not None:
            self.link = "following" if self._follower.files else "waiting for a file"

    def ready_at(self, now: float) -> float:
        if self.live:
            return super().ready_at(now)
        self._now = now
        return self._replay.due_after(self.position) if self._replay and self._load() else 0.0

    @property
    def is_spent(self) -> bool:
        return super().is_spent if self.live else self.is_drained and not self._ahead

    def progress(self) -> float | None:
        positions, before, after = self._stretch
        if after is None:
            return None
        return before + (after - before) * ((self.position - positions.start) / len(positions) if positions else 1)

    def read(self, limit: int) -> Batches | None:
        if self.live:
            return super().read(limit)
        if not self._load():
            return None
        return self.hand_on(self._replay.records_due(self.position, self._now, limit) if self._replay else limit)

    def close(self, ending: Ending) -> None:
        super().close(ending)
        if self._pool is not None:
            self._pool.shutdown(cancel_futures=True)
            self._jobs.close()
        self._ahead.clear()

    def _all_jobs(self, *, start_only: bool) -> Generator[Stretch, None, None]:
        """Files weigh by their sizes."""
        assert self._contents is not None
        first, kind = self._files[0], binary_format(self._files[0])
        files, done = self._files[: 1 if start_only else None], 0
        sizes = [path.stat().st_size for path in files]
        total = max(1, sum(sizes))
        for path, size in zip(files, sizes, strict=True):
            if path != first and binary_format(path) != kind:
                raise BoxError(f"{path.name} is not the same kind of file as {first.name}", "path")
            for job, share in self._contents.jobs(path, self._paths.name_of(path), start_only=start_only):
                yield job, share and (done + share * size) / total
            done += size

    def _load(self) -> bool:
        """False at the end."""
        assert self._pool is not None
        while self.is_drained:
            for job, share in islice(self._jobs, _BLOCKS_AHEAD - len(self._ahead)):
                self._ahead.append((self._pool.submit(job), share))
            if not self._ahead:
                return False
            parsing, share = self._ahead.popleft()
            self.load(parsed := parsing.result())
            self._stretch = (range(self.position, self.position + len(parsed)), self._stretch[2] or 0.0, share)
            if self._replay:
                self._replay.load(self.loaded[0])
        return True


def _check(params: ReadFileParams) -> None:
    if params.speed is not None and not params.time:
        raise BoxError("to replay by timestamps, set time to the column that holds them", "time")
    if params.speed is not None and (params.rate or params.load):
        raise BoxError("set speed or a rate, not both", "speed")
    if params.start == "end" and not params.follow:
        raise BoxError("start can be end only if follow is set", "start")
