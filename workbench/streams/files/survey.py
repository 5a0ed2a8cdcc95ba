"""The pass over whole files that finds their columns and types, before any row is read."""

import os
import time
from collections import deque
from collections.abc import Callable, Generator, Hashable, Iterator, Mapping
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import closing, suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Generic, TypeVar

from workbench.core.base.errors import BoxError
from workbench.core.box.box import Site
from workbench.core.box.pacing import PacedParams
from workbench.streams.files.contents import Contents, Files
from workbench.streams.reading.infer import TYPE_PARAMETERS, Findings, Inference
from workbench.streams.reading.layout import MAX_COLUMNS, Job, Layout
from workbench.streams.reading.options import Options
from workbench.streams.reading.tally import Tallies, Tally

T = TypeVar("T")

CHECKED_BYTES = 128_000_000
"""A check surveys files of up to this size in all to their end. It gives larger ones a glance."""

GLANCE_SECONDS = 1.0

_WORKERS = min(4, os.cpu_count() or 1)
_MOST_REMEMBERED = 16
_TICK_SECONDS = 0.02
"""A file that is written twice within one tick of the file system's clock keeps its stamp."""

_NOT_FOR_TALLIES = {*TYPE_PARAMETERS, *PacedParams.model_fields, "time", "timezone", "date_order", "missing", "speed"}


class Memory(Generic[T]):
    """What has been found out about files, for as long as they and the options stay as they are."""

    def __init__(self) -> None:
        self._known: dict[Hashable, T] = {}

    def key(self, files: Files, options: Options, ignored: set[str], *others: Hashable) -> Hashable | None:
        """None for files that were written just now. A database's newest rows may be in a file beside it."""
        paths = [it for path in files.values() for it in (path, Path(f"{path}-wal")) if it.exists()]
        stamps = [(str(it.resolve()), (stat := it.stat()).st_size, stat.st_mtime_ns, stat.st_ctime_ns) for it in paths]
        if any(abs(time.time() - stamp[-1] / 1e9) < _TICK_SECONDS for stamp in stamps):
            return None
        return (*files, *stamps, options.model_dump_json(exclude=ignored), *others)

    def get(self, key: Hashable | None) -> T | None:
        return self._known.get(key)

    def keep(self, key: Hashable | None, found: T) -> T:
        if key is not None:  # a new dict, since other threads may be looking
            self._known = dict([*self._known.items(), (key, found)][-_MOST_REMEMBERED:])
        return found


@dataclass
class Survey:
    """`share` is how much of the input the tallies cover. `encodings` has those that files showed only late."""

    tallies: Tallies = field(default_factory=dict)
    share: float = 1.0
    encodings: dict[str, str] = field(default_factory=dict)

    def add(self, later: Tallies) -> None:
        for name, tally in later.items():
            self.tallies.setdefault(name, Tally()).add(tally)
        if len(self.tallies) > MAX_COLUMNS:
            raise BoxError(f'there are over {MAX_COLUMNS:,} columns; set guess_from to "the start"', "guess_from")


_surveys = Memory[Survey]()


class Tables(Contents):
    """Files whose types must be told from their cells. A subclass guesses `layout` from the start of the first."""

    layout: Layout
    survey = Survey(share=0.0)
    is_growing = False

    def jobs(self, path: Path, name: str, *, start_only: bool = False) -> Iterator[tuple[Job, float | None]]:
        raise NotImplementedError

    def fit(self, files: Files, site: Site) -> None:
        options, kept = self.options, site.occasion.kept.get(site.name, {})
        if options.guess_from == "all rows" or kept:
            self.survey = self._remembered(files, site)
        tallies = self.survey.tallies
        if options.guess_from == "the start":
            with suppress(BoxError):  # a run that resumes knew the order of its dates, though the start may not show it
                order = self._typed(tallies, options, {}).findings.guesses.get("date_order") if kept else None
                options = options.model_copy(update={"date_order": options.date_order or order})
            start = Survey()
            for job, _ in self.all_jobs(files, start_only=True):
                start.add(job.without_kernels().tally())
            tallies = start.tallies
        self.layout = self._typed(tallies, options, kept)
        self.schema, self.findings = self.layout.schema, self.layout.findings
        if options.guess_from == "all rows" and self.survey.share < 1 and self.survey.tallies:
            self.findings.add("with types from the first part of the input (a run looks at all of it first)")

    def is_known_in_order(self, column: str) -> bool:
        tally = self.survey.tallies.get(column) or self.survey.tallies.get((column,))
        return self.survey.share == 1 and tally is not None and tally.span is not None

    def surveyed(self, files: Files, site: Site) -> Survey:
        """A check has one thread and no kernels, and gives up in time."""
        found, seconds, is_check = Survey(), site.occasion.seconds, site.occasion.is_check
        if is_check and (self.is_growing or sum(path.stat().st_size for path in files.values()) > CHECKED_BYTES):
            seconds = min(seconds, GLANCE_SECONDS)
        ends_at = time.monotonic() + seconds
        jobs = self.all_jobs(files)
        works = (((job.without_kernels() if is_check else job).tally, share) for job, share in jobs)
        with closing(jobs), closing(in_parallel(works, 1 if is_check else _WORKERS)) as results:
            for tallies, share in results:
                found.add(tallies)
                site.occasion.on_progress(site.name, share)
                if time.monotonic() > ends_at:
                    return replace(found, share=min(share or 0.0, 0.99))
        return found

    def _remembered(self, files: Files, site: Site) -> Survey:
        known = _surveys.get(key := _surveys.key(files, self.options, _NOT_FOR_TALLIES))
        if known is None or (known.share < 1 and not site.occasion.is_check):
            return _surveys.keep(key, self.surveyed(files, site))
        return known

    def _typed(self, tallies: Tallies, options: Options, kept: Mapping[str, str]) -> Layout:
        findings = Findings(list(self.layout.findings.remarks), dict(self.layout.findings.guesses))
        is_all = self.survey.share == 1 and options.guess_from == "all rows" and not self.is_growing
        return self.layout.typed(tallies, Inference(options, self.calendar, findings, None, kept, is_all))


def in_parallel(
    works: Iterator[tuple[Callable[[], T], float | None]], workers: int = _WORKERS
) -> Generator[tuple[T, float | None], None, None]:
    """The result of each piece of work in turn, with its share. Only a few are in hand at once."""
    ahead = deque[tuple[Future[T], float | None]]()
    with ThreadPoolExecutor(workers, "survey") as pool:
        for work, share in works:
            ahead.append((pool.submit(work), share))
            while len(ahead) > workers:
                yield ahead[0][0].result(), ahead.popleft()[1]
        yield from ((future.result(), share) for future, share in ahead)
