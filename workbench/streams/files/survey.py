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
from workbench.streams.reading.tables.headers import UP_TO, several_tables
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
_NOT_FOR_TALLIES |= {"missing_in", "ignore"}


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
    doubts: dict[str, Ints] = field(default_factory=dict)
    """By file, the lines of the rows that only look like totals."""
    ends: dict[str, int] = field(default_factory=dict)
    """By file, the line where another table starts."""
    may_have_totals: bool = False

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
        for line in list(self.survey.ends.values())[:1]:
            self.findings.add(UP_TO.format(line))
        for found, remark in (
            (self.survey.totals, "{} of totals left out (line {}; set footer to 0 to keep them)"),
            (self.survey.doubts, "{} kept that may be totals, though the sums do not prove it (line {})"),
        ):
            lines = [f"{it}" + (f" of {name}" if len(files) > 1 else "") for name in found for it in found[name][:21]]
            rows = count(sum(map(len, found.values())), "row")
            self.findings.add(remark.format(rows, listing(lines, 20)) if lines else "")
        if self.survey.totals and self.findings.guesses.get("footer") == "0":
            del self.findings.guesses["footer"]

    def as_surveyed(self, job: Job) -> Job:
        """With its file's totals and end. A subclass passes each of its jobs through this."""
        if not isinstance(table := job.layout, Table):
            return job
        totals = self.survey.totals.get(job.origin, np.empty(0, np.int64)) if self._adds_up else None
        footer = replace(table.footer, totals=totals, end=self.survey.ends.get(job.origin, table.footer.end))
        return replace(job, layout=replace(table, footer=footer))

    @property
    def _may_have_furniture(self) -> bool:
        """Whether totals or another table may stand among the rows. Not so in JSON, logs or a workbook of ours."""
        table, options = self.layout, self.options
        if not isinstance(table, Table) or "skip" not in table.findings.guesses or table.options.literal:
            return False
        return options.guess_from == "all rows" and not self.is_growing and table.footer.rows == options.footer

    @property
    def _adds_up(self) -> bool:
        return self._may_have_furniture and self.options.footer != 0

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

        def look(job: Job, before: Job | None) -> tuple[Job, Job | None, Tallies, bool]:
            table: Any = job.layout
            is_open = self._adds_up and not (found.may_have_totals or job.block.fault)
            may_be = is_open and (may_have_labels(job.block) or table.may_have_total(job.block, is_first=not before))
            return job, before, job.tally(), may_be

        def works() -> Iterator[tuple[Callable[[], Any], float | None]]:
            before = None
            for job, share in jobs:
                job = job.without_kernels() if is_check else job
                yield functools.partial(look, job, before if before and before.origin == job.origin else None), share
                before = job

        had_gaps = False
        with closing(jobs), closing(in_parallel(works(), 1 if is_check else _WORKERS)) as results:
            for (job, before, tallies, may_have_totals), share in results:
                found.add(tallies)
                found.may_have_totals |= may_have_totals
                has_gaps = self._may_have_furniture and _has_gaps(job, tallies)
                if (has_gaps or had_gaps) and job.origin not in found.ends:
                    found.ends |= self._end_in(job, before)
                had_gaps = has_gaps
                site.occasion.on_progress(site.name, share)
                if time.monotonic() > ends_at:
                    return replace(found, share=min(share or 0.0, 0.99))
        return found

    def _end_in(self, job: Job, before: Job | None) -> dict[str, int]:
        """Unless `skip` has chosen a table, another is refused."""
        table: Any = job.layout
        if (
            table.footer.end
            or job.block.fault
            or not (other := table.next_table_in(job.block, before and before.block))
        ):
            return {}
        if self.options.skip is None:
            raise several_tables(job.origin, int(table.findings.guesses["skip"]) + 1, other[-1])
        return {job.origin: other.start}

    def _remembered(self, files: Files, site: Site) -> Survey:
        """The input is surveyed again once it is known where its tables end, and again without its totals."""
        known = _surveys.get(key := _surveys.key(files, self.options, _NOT_FOR_TALLIES))
        if known is not None and (known.share == 1 or site.occasion.is_check):
            return known
        found = self.surveyed(files, site)
        if ends := found.ends:
            self.survey = found
            found = replace(self.surveyed(files, site), ends=ends)
        if found.share == 1 and found.may_have_totals:
            self.survey = found = self._added_up(found, files, site)
            if found.totals:
                found = replace(self.surveyed(files, site), totals=found.totals, doubts=found.doubts, ends=ends)
        return _surveys.keep(key, found)

    def _added_up(self, found: Survey, files: Files, site: Site) -> Survey:
        typed: Any = self._typed(found.tallies, self.options, {})
        numbers = [it for it in typed.columns if is_number(it.field.type)]
        for name, path in files.items() if numbers else ():
            jobs: Iterator[Any] = (job for job, _ in self.jobs(path, name) if not job.block.fault)
            blocks = ((it.layout, (it.without_kernels() if site.occasion.is_check else it).block) for it in jobs)
            totals, found.doubts[name] = find_totals(table.summands(block, numbers) for table, block in blocks)
            if len(totals):
                found.totals[name] = totals
        return found

    def _typed(self, tallies: Tallies, options: Options, kept: Mapping[str, str]) -> Layout:
        findings = Findings(list(self.layout.findings.remarks), dict(self.layout.findings.guesses))
        is_all = self.survey.share == 1 and options.guess_from == "all rows" and not self.is_growing
        return self.layout.typed(tallies, Inference(options, self.calendar, findings, None, kept, is_all))


def _has_gaps(job: Job, tallies: Tallies) -> bool:
    """Whether a line may be blank or a banner: no column after the first is filled throughout."""
    lines = job.block.count_lines()
    return len(tallies) > 1 and all(tally.counts.total() < lines for tally in list(tallies.values())[1:])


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
