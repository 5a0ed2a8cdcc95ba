"""The read_file box."""

import datetime
import functools
from collections import defaultdict, deque
from collections.abc import Callable, Generator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import closing, nullcontext, suppress
from dataclasses import replace
from itertools import islice
from pathlib import Path
from typing import Annotated, Literal

import numpy as np
import pyarrow as pa

from workbench.core.base.errors import BoxError
from workbench.core.base.figures import count, listing
from workbench.core.base.kernels import Ints
from workbench.core.base.state import UNSAVED, Field, after_restore, stateful
from workbench.core.box.box import Batches, Ending, Site
from workbench.core.box.pacing import PacedParams, check_pace
from workbench.core.box.params import param
from workbench.core.box.roles import STANDARD_INPUT, ReadsFiles, Ticks
from workbench.core.box.source import LastRowGrew
from workbench.core.box.views import Table
from workbench.core.rows.batch import Batch, no_rows
from workbench.core.rows.columns import BEFORE_ALL_TIME, microseconds, to_show
from workbench.streams.conventions import digest
from workbench.streams.files import pipe, readings
from workbench.streams.files.column_names import names_in
from workbench.streams.files.contents import Contents, binary_format, give_way
from workbench.streams.files.follow import FilePlace, Follower
from workbench.streams.files.originals import Original, blaming_changes, check_all
from workbench.streams.files.parquet import ParquetFiles
from workbench.streams.files.partitions import Partitions
from workbench.streams.files.paths import Paths
from workbench.streams.files.readings import Fingerprint, Reading
from workbench.streams.files.replay import Replay
from workbench.streams.files.sheets import Sheets
from workbench.streams.files.sqlite import Databases
from workbench.streams.files.survey import Memory, in_parallel
from workbench.streams.files.text_files import TextFiles, is_plain_text
from workbench.streams.reading.splitting.text import NeedsMore
from workbench.streams.reading.tables.layout import Parsed
from workbench.streams.sources.listener import Listener
from workbench.streams.sources.options import LiveOptions

_PARSERS = 2
_BLOCKS_AHEAD = 3

_orders = Memory[bool]()


class ReadFileParams(LiveOptions, PacedParams):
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
    names_from: str | None = param(
        None,
        "A second file that lists the names of the columns, such as a .names file.",
        null="none",
        role="input file",
        rare=True,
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

    @property
    def may_lack_names(self) -> bool:
        return self.names_from is not None


@stateful("read file")
class ReadFile(ReadsFiles, Ticks, Listener[ReadFileParams]):
    """Reads a table, baskets or a log from a file, a folder or standard input.

    It takes CSV, ARFF, baskets, JSON, JSON Lines, Parquet, workbooks, SQLite and log lines, compressed or not. The
    columns and their types are chosen to fit the whole input. Every guess is shown, and has a parameter that overrides
    it. Baskets come as one column, `items`. A stray value, such as a word among measurements, is missing, and is
    counted and listed. A row that cannot be read at all goes to `rejected`, with its line number and the reason.
    """

    name = "read_file"
    family = "Sources"
    icon = "file-table-outline"
    params_model = ReadFileParams

    _readings: Annotated[dict[str, Reading], UNSAVED]
    """For checkpoints: the readings of the files that the box has left, by name."""
    _in_hand: Annotated[tuple[str, Fingerprint] | None, UNSAVED]
    _done: Annotated[set[str], UNSAVED]
    """The files that an earlier run read to their end, and that are as they were."""
    _may_be_unfinished: Annotated[bool, UNSAVED]
    """The last file ends in the middle of a line, and no checkpoint has been asked for before that."""
    _ahead: Annotated[deque[tuple[Future[Parsed], float | None]], UNSAVED]
    _stretch: Annotated[tuple[range, float, float | None], UNSAVED]
    """The positions of the rows loaded, and the share of all input that lies before and after them."""
    _replay: Annotated[Replay | None, UNSAVED]
    _now: Annotated[float, UNSAVED]

    def __init__(self, params: ReadFileParams, site: Site, *, is_preview: bool = False) -> None:
        self.names_file = None if params.names_from is None else site.path(params.names_from)
        if self.names_file is not None and not is_preview:
            if params.names:
                raise BoxError("set names or names_from, not both", "names_from")
            params = params.model_copy(update={"names": names_in(self.names_file)})
        super().__init__(params, site)
        check_pace(params)
        _check(params)
        self._paths = paths = Paths(site.path(params.path))
        self._is_stdin = params.path in ("-", "/dev/stdin")
        self._is_pipe = self._is_stdin or paths.path.is_fifo()
        self.live = self._is_pipe or params.follow
        self.endless = params.follow and not self._is_pipe and params.seconds is None
        self.has_own_past = not self._is_pipe
        self.has_many_origins = paths.is_many
        self.pushes = params.speed is not None
        self._contents: Contents | None = None
        self._partitions: Partitions | None = None
        self._follower: Follower | None = None
        self._pool: ThreadPoolExecutor | None = None
        self._ahead = deque()
        self._stretch = (range(1), 0.0, None)
        self._replay = Replay(params.time[0], params.speed) if params.speed else None
        self._now = 0.0
        self._readings, self._in_hand, self._done, self._may_be_unfinished = {}, None, set(), False
        self._originals: dict[str, Original] = {}
        self._is_watchful = not (self.live or is_preview or site.occasion.is_check)
        if self._is_stdin:
            self.uses = [STANDARD_INPUT]
        elif self._is_pipe:
            self.reads = [paths.path]
        else:
            self._look_at_files()
        if self.names_file is not None:
            self.reads = [*self.reads, self.names_file]
            if self.streams and not any(name in self.choices["time"] for name in params.names):
                raise BoxError("the file names its own columns; if that first row is data, set header", "names_from")
        for field in ("arrival", "distinct"):
            if getattr(params, field) and not self.live:
                raise BoxError(f"{field} is only for a pipe or a file that is followed", field)
        if self.live and (params.speed or params.format in ("parquet", "xlsx", "sqlite")):
            field = "speed" if params.speed else "format"
            raise BoxError(f"{field} cannot be {getattr(params, field)} for a pipe or a file that is followed", field)

    def _look_at_files(self) -> None:
        params, paths = self.params, self._paths
        may_come = params.follow and (paths.is_many or (paths.path.parent.is_dir() and not paths.path.exists()))
        self.reads = paths.found() if may_come else paths.existing()
        self.uses = [f"follows {paths.path}"] if params.follow else []
        filled = [
            path
            for path in self.reads
            if path.stat().st_size and not (params.follow and paths.is_many and not is_plain_text(path))
        ]
        self._files = {paths.name_of(path): path for path in filled or self.reads[:1]}
        for path in filled if params.follow else list(self._files.values())[:1]:
            with suppress(NeedsMore) if params.follow else nullcontext():
                sniffed, self._contents = path.stat(), self._contents_of(path)
                break
            del self._files[paths.name_of(path)]
        if self._contents is None or self.has_saved_columns:
            return
        if self._is_watchful:
            on_step = functools.partial(self.site.occasion.on_progress, self.site.name, None)
            self._originals = {name: self._contents.original(path, on_step) for name, path in self._files.items()}
            first = next(iter(self._originals.values()))
            if first.size_and_time != (sniffed.st_size, sniffed.st_mtime_ns):  # so the layout may be another file's
                self._contents = self._contents_of(first.path)
        with blaming_changes(self._originals):
            self._contents.fit(self._files, self.site)
        self._contents.originals = self._originals
        findings = self._contents.findings
        findings.add(f"from {count(len(self.reads), 'file')}" if paths.is_many else "")
        self.choices |= self._contents.choices
        schema = self._contents.schema
        if paths.is_many and not params.follow and not params.literal:
            self._partitions = Partitions(self._files, self._contents)
            schema = self._partitions.added(no_rows(schema), "").schema
        if isinstance(self._contents, TextFiles) and params.follow:
            self.announce_layout(self._contents.layout, findings, paths.path.name)
        else:
            self.announce(schema, findings, paths.path.name)

    def timed(self, parsed: Parsed) -> tuple[pa.RecordBatch, int]:
        if self._partitions is not None:
            parsed = replace(parsed, rows=self._partitions.added(parsed.rows, parsed.origin))
        return super().timed(parsed)

    def _contents_of(self, path: Path) -> Contents:
        params, format = self.params, binary_format(path) or self.params.format
        calendar = self.calendar(datetime.date.fromtimestamp(path.stat().st_mtime))
        if params.format not in (None, format):
            raise BoxError(f"{path.name} is {format}, not {params.format}", "format")
        if params.follow and not is_plain_text(path):
            raise BoxError(f"only plain text can be followed, and {path.name} is not", "follow")
        if format == "parquet":
            return ParquetFiles(params, calendar)
        if format == "xlsx":
            return Sheets(path, params, calendar, params.sheet)
        if format == "sqlite":
            return Databases(path, params, calendar, params.table)
        return TextFiles(path, params, calendar, format, is_growing=params.follow)

    def would_read(self, path: Path) -> bool:
        return not self._is_stdin and self._paths.would_match(path)

    def preview(self) -> list[Table]:
        if self._contents is None or not self.streams:
            return []
        with closing(self._contents.all_jobs(self._files, start_only=True)) as jobs:
            return self.preview_of(job for job, _ in jobs)

    def is_in_order(self, column: str) -> bool:
        """The survey has seen that of ISO times. Others take a pass of their own, which a check does not make."""
        if self.live or self._contents is None:
            return False
        if self._contents.is_known_in_order(column) and len(self.params.time) < 2:
            return True
        key = _orders.key(self._files, self.params, self.free_parameters(), column, self.streams["rows"].schema)
        if (known := _orders.get(key)) is not None or self.site.occasion.is_check:
            return bool(known)
        return _orders.keep(key, self._never_decreases(column, self._contents))

    def _never_decreases(self, column: str, contents: Contents) -> bool:
        def times_in(job: Callable[[], Parsed]) -> Ints:
            return microseconds(self.timed(job())[0].column(column).drop_null(), 0)

        latest, jobs = BEFORE_ALL_TIME, contents.all_jobs(self._files)
        works = ((functools.partial(times_in, job), share) for job, share in jobs)
        with closing(jobs), closing(in_parallel(works)) as results:
            for times, share in results:
                self.site.occasion.on_progress(self.site.name, share)
                if (np.diff(times, prepend=latest) < 0).any():
                    return False
                latest = times.max(initial=latest)
        return True

    def beginning(self) -> list[str]:
        rows = None if self._is_pipe or self.params.start == "end" else self._start()
        return [] if rows is None else [digest(*row) for row in zip(*map(to_show, rows.columns), strict=True)]

    def first_rows(self) -> pa.Table | None:
        return None if self.live else self._start()

    def _start(self) -> pa.Table | None:
        tables = ReadFile(self.params, self.site, is_preview=True).preview()  # this one may be in mid-read
        return tables[0].table() if tables else None

    def open(self) -> None:
        super().open()
        texts = self._contents if isinstance(self._contents, TextFiles) else None
        if self._is_pipe:
            pump = functools.partial(pipe.pump, None if self._is_stdin else self._paths.path)
            self.listen(pump, None, self.params.format, is_pipe=True)
        elif self.params.follow:
            from_end = texts.lines_above if texts and self.params.start == "end" else None
            self._follower = Follower(self._paths, from_end, self.notes)
            layout, first = (texts.layout, self._paths.name_of(texts.first)) if texts and self.streams else (None, None)
            places = self._follower.places
            self.listen(self._follower.pump, layout, self.params.format, first=first, places=places)
        else:
            if self.recovery is not None and self.recovery.lasts:
                *_, last = self._originals.values()
                self._may_be_unfinished = is_plain_text(last.path) and last.is_mid_line(last.length)
            assert self._contents is not None
            self._jobs = self._contents.all_jobs(self._files, done=self._done)
            self._pool = ThreadPoolExecutor(_PARSERS, "parser", give_way)
            if (self.params.rate or self.params.speed) and not self.is_resuming:  # so that no row is late for it
                self._load()

    @classmethod
    def free_parameters(cls) -> set[str]:
        return super().free_parameters() | {"speed"}

    @property
    def _saved_readings(self) -> Annotated[dict[str, Reading], Field("files")]:
        """The names are only ever looked up among those of the files that `path` matches."""
        return self._readings | self._reading(is_whole=self.is_spent)

    @_saved_readings.setter
    def _saved_readings(self, saved: dict[str, Reading]) -> None:
        self._readings = saved

    @property
    def _followed(self) -> Annotated[dict[str, FilePlace], Field("followed")]:
        return self.places

    @_followed.setter
    def _followed(self, places: dict[str, FilePlace]) -> None:
        self.places = places

    @after_restore
    def _check_files(self) -> None:
        if self.live:
            return
        self._follow_renames(paths := self._files)
        for name, reading in self._readings.items():
            if name not in paths and not reading.is_whole:
                raise BoxError(f"{name} has gone or is empty, and had been read only in part", "path")
            if name in paths and self._originals[name].digest != reading.content:
                self._check_file(name, reading)
            elif reading.is_whole:
                self._done.add(name)
        names = list(paths)
        last = max((at for at, name in enumerate(names) if name in self._readings), default=0)
        sizes = {name: reading.stamp[0] for name, reading in self._readings.items()}
        if late := [name for name in names[:last] if self._originals[name].size_and_time[0] > sizes.get(name, 0)]:
            self.notes["late"] = f"Rows of {listing(late)} came after files with later names had been read."

    def _check_file(self, name: str, reading: Reading) -> None:
        try:
            with closing(self._blocks_of(self._files[name])) as blocks:
                readings.check(name, reading, blocks)
        except BoxError:
            found = self._originals[name]
            if not found.is_mid_line(reading.length) or found.digest_of(reading.length)[1] != reading.content:
                raise
            raise LastRowGrew(f"the last line that was read of {name} has been added to since") from None

    def _follow_renames(self, paths: dict[str, Path]) -> None:
        """A new name is an old file's if it has its size, its time of change and its rows."""
        gone = defaultdict(list)
        for old in (name for name in self._readings if name not in paths):
            gone[self._readings[old].stamp].append(old)
        for name in [name for name in paths if name not in self._readings]:
            for old in (alike := gone[self._originals[name].size_and_time]):
                with suppress(BoxError):
                    self._check_file(name, self._readings[old])
                    self._readings[name] = self._readings.pop(old)
                    alike.remove(old)
                    break

    def go_on(self) -> None:
        if self._follower is not None and self._live is not None:
            for end in self._follower.go_on_from(self.places):
                self._live.inbox.add(end)
        super().go_on()
        if not self.live:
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
        limit = self._replay.records_due(self.position, self._now, limit) if self._replay else limit
        if self._may_be_unfinished and not self._ahead and limit >= self._loaded_to - self.position - 1:
            limit, self._may_be_unfinished = self._loaded_to - self.position - 1, False
            self.asks_for_checkpoint = True
        return self.hand_on(limit)

    def check_whole(self) -> None:
        check_all(self._originals)

    def hand_on(self, limit: int) -> Batches:
        given = super().hand_on(limit)
        if self._in_hand is not None:
            self._in_hand[1].add(given["rows"].rows, len(given["rejected"]))
        return given

    def close(self, ending: Ending) -> None:
        super().close(ending)
        if self._pool is not None:
            self._pool.shutdown(cancel_futures=True)
            self._jobs.close()
        self._ahead.clear()

    def _load(self) -> bool:
        """Load the next records, if none are loaded. Returns False at the end."""
        assert self._pool is not None
        while self.is_drained:
            with blaming_changes(self._originals):
                for job, share in islice(self._jobs, _BLOCKS_AHEAD - len(self._ahead)):
                    self._ahead.append((self._pool.submit(job), share))
                if not self._ahead:
                    return False
                parsing, share = self._ahead.popleft()
                parsed = parsing.result()
            if parsed.origin in self._originals:
                self._originals[parsed.origin].check(is_last=False)
            self.load(parsed)
            if self.recovery is not None and len(parsed):
                self._pass_over_what_was_read(parsed)
            self._stretch = (range(self.position, self._loaded_to), self._stretch[2] or 0.0, share)
            if self._replay:
                self._replay.load(self.loaded[0])
        return True

    def _reading(self, *, is_whole: bool) -> dict[str, Reading]:
        """The reading of the file in hand, if there is one."""
        if self._in_hand is None:
            return {}
        name, seen = self._in_hand
        found = self._originals[name]
        return {name: Reading(found.size_and_time, seen.records, seen.digest, is_whole, found.length, found.digest)}

    def _pass_over_what_was_read(self, parsed: Parsed) -> None:
        """Of the records that have just been loaded from a file, drop those that an earlier run read."""
        name, loaded = parsed.origin, len(parsed)
        if self._in_hand is None or self._in_hand[0] != name:
            self._readings |= self._reading(is_whole=True)
            self._in_hand = (name, Fingerprint())
        seen = self._in_hand[1]
        if name in self._readings and (over := min(loaded, self._readings[name].records - seen.records)) > 0:
            rows, rejected = self.pass_over(over, parsed)
            seen.add(rows.rows, len(rejected))

    def _blocks_of(self, path: Path) -> Generator[tuple[Batch, Batch], None, None]:
        assert self._contents is not None
        records = 0
        for job, _ in self._contents.jobs(path, self._paths.name_of(path)):
            yield replace(parsed := job(), rows=self.timed(parsed)[0]).numbered_after(records)
            records += len(parsed)


def _check(params: ReadFileParams) -> None:
    if params.speed is not None and not params.time:
        raise BoxError("to replay by timestamps, set time to the column that holds them", "time")
    if params.speed is not None and (params.rate or params.load):
        raise BoxError("set speed or a rate, not both", "speed")
    if params.start == "end" and not params.follow:
        raise BoxError("start can be end only if follow is set", "start")
