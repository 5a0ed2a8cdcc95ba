"""The pass over whole files that finds their columns and types, before any row is read."""

import functools
import os
import time
from collections import deque
from collections.abc import Callable, Generator, Hashable, Iterator, Mapping
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import closing, suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Generic, TypeVar

import numpy as np

from workbench.core.base.errors import BoxError
from workbench.core.base.figures import count, listing
from workbench.core.base.kernels import Ints
from workbench.core.box.box import Site
from workbench.core.box.pacing import PacedParams
from workbench.core.rows.columns import is_number
from workbench.streams.files.contents import Contents, Files
from workbench.streams.reading.options import Options
from workbench.streams.reading.tables.layout import MAX_COLUMNS, Job, Layout
from workbench.streams.reading.tables.table import Table
from workbench.streams.reading.tables.totals import find_totals, may_have_labels
from workbench.streams.reading.values.infer import TYPE_PARAMETERS, Findings, Inference
from workbench.streams.reading.values.tally import Tallies, Tally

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
    totals: dict[str, Ints] = field(default_factory=dict)
    """By file, the lines of its totals."""
    has_labels: bool = False
    """Whether it has a word such as Total."""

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
        if totals := self.survey.totals:
            lines = [
                f"{line}" + (f" of {name}" if len(files) > 1 else "") for name in totals for line in totals[name][:21]
            ]
            rows = count(sum(map(len, totals.values())), "row")
            self.findings.add(f"{rows} of totals left out (line {listing(lines, 20)}; set footer to 0 to keep them)")
            if self.findings.guesses.get("footer") == "0":
                del self.findings.guesses["footer"]

    def with_totals(self, job: Job) -> Job:
        """A subclass passes each of its jobs through this."""
        if not self._adds_up or not isinstance(table := job.layout, Table):
            return job
        footer = replace(table.footer, totals=self.survey.totals.get(job.origin, np.empty(0, np.int64)))
        return replace(job, layout=replace(table, footer=footer))

    @property
    def _adds_up(self) -> bool:
        may_have_totals = isinstance(self.layout, Table) and self.layout.footer.rows != 0 and not self.options.literal
        return may_have_totals and self.options.guess_from == "all rows" and not self.is_growing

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

        def look(job: Job) -> tuple[Tallies, bool]:
            return job.tally(), self._adds_up and not found.has_labels and may_have_labels(job.block)

        works = ((functools.partial(look, job.without_kernels() if is_check else job), share) for job, share in jobs)
        with closing(jobs), closing(in_parallel(works, 1 if is_check else _WORKERS)) as results:
            for (tallies, has_labels), share in results:
                found.add(tallies)
                found.has_labels |= has_labels
                site.occasion.on_progress(site.name, share)
                if time.monotonic() > ends_at:
                    return replace(found, share=min(share or 0.0, 0.99))
        return found

    def _remembered(self, files: Files, site: Site) -> Survey:
        known = _surveys.get(key := _surveys.key(files, self.options, _NOT_FOR_TALLIES))
        if known is None or (known.share < 1 and not site.occasion.is_check):
            return _surveys.keep(key, self._without_totals(self.surveyed(files, site), files, site))
        return known

    def _without_totals(self, found: Survey, files: Files, site: Site) -> Survey:
        """Only an input with a word such as Total is added up. If that finds totals, the rest is surveyed again."""
        if not (self._adds_up and found.share == 1 and found.has_labels):
            return found
        typed: Any = self._typed(found.tallies, self.options, {})
        numbers, totals = [it for it in typed.columns if is_number(it.field.type)], {}
        for name, path in files.items() if numbers else ():
            jobs: Iterator[Any] = (job for job, _ in self.jobs(path, name) if not job.block.fault)
            blocks = ((it.layout, (it.without_kernels() if site.occasion.is_check else it).block) for it in jobs)
            if len(lines := find_totals(table.summands(block, numbers) for table, block in blocks)):
                totals[name] = lines
        self.survey = replace(found, totals=totals)
        return replace(self.surveyed(files, site), totals=totals) if totals else found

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
