"""What the sources that parse their rows share: numbering, rejections, notes and the preview."""

import datetime
from collections import deque
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from itertools import islice
from typing import Annotated, Any, NamedTuple, TypeVar

import numpy as np
import pyarrow as pa

from workbench.core.base.figures import count, listing
from workbench.core.base.kernels import Ints, load_kernels
from workbench.core.base.state import UNSAVED, Field, after_restore, insist, record, stateful
from workbench.core.box.box import Batches, Port, Site
from workbench.core.box.roles import Recovers
from workbench.core.box.source import Source
from workbench.core.box.views import Table, View
from workbench.core.rows.batch import Batch, Kind, Stream, no_rows
from workbench.core.rows.columns import is_number, is_time
from workbench.streams.reading.formats import arff_rows, json_document
from workbench.streams.reading.formats.guess import check_options
from workbench.streams.reading.options import Options
from workbench.streams.reading.splitting import cells, delimited
from workbench.streams.reading.tables.layout import REJECTED_SCHEMA, Job, MisfitCell, Parsed
from workbench.streams.reading.values.dates import Calendar
from workbench.streams.reading.values.infer import TYPE_PARAMETERS, Findings
from workbench.streams.sources.live import Live
from workbench.streams.sources.timing import Timing, check_timing

P = TypeVar("P", bound=Options)

PREVIEW_ROWS = 200
LISTED_MISFITS, _MOST_LISTED = 1000, 20_000
"""Past the first number, a value is listed only the first time that it comes in its column."""


@record("rows read ahead", version=2, upgrade=lambda fields, _: fields | {"stamps": None})
class _Waiting(NamedTuple):
    """Loaded, but not yet handed on. The rows have the positions that the rejections' `row` leaves free."""

    rows: Annotated[pa.RecordBatch, Field("rows")]
    rejected: Annotated[pa.RecordBatch, Field("rejected", schema=lambda _: REJECTED_SCHEMA)]
    stamps: Annotated[Ints | None, Field("stamps", shape=(None,))]

    @after_restore
    def _check_rejected(self) -> None:
        insist([not column.null_count for column in self.rejected.columns], "rejected")
        insist(self.stamps is None or len(self.stamps) == len(self.rows), "stamps")


_MISFITS = pa.schema({"row": pa.int64(), "line": pa.int64(), "column": pa.string(), "text": pa.string()})
_NO_MISFITS: dict[str, Any] = {"misfit_counts": {"keys": [], "values": []}, "misfits": [], "misfits_ahead": []}


@stateful("reader", version=2, upgrade=lambda fields, _: fields | _NO_MISFITS)
class Reader(Recovers, Source[P]):
    """A subclass calls `announce` once it knows its columns, and `load` whenever it `is_drained`."""

    outputs = (
        Port("rows", "Rows or baskets.", (Kind.ROWS, Kind.BASKETS)),
        Port("rejected", "row, line, reason and text of each row that could not be read.", (Kind.ROWS,)),
    )
    has_many_origins = False

    position: Annotated[int, Field("records")]
    """How many rows and rejections have been handed on."""
    _untimed: Annotated[int, Field("untimed")]
    """How many rows had a date, but no time of day that could be read, or the reverse."""
    _misfit_counts: Annotated[dict[str, int], Field("misfit_counts")]
    """By column, how many values in the rows handed on did not fit."""
    _misfits: Annotated[list[MisfitCell], Field("misfits")]
    """The first of those. The place of each is its row's position."""
    _misfits_ahead: Annotated[deque[MisfitCell], UNSAVED]
    """Those in the rows that are loaded."""
    _live: Annotated[Live | None, Field("live")]
    loaded: Annotated[tuple[Batch, ...], UNSAVED]
    """The rows and the rejections that are yet to be handed on."""
    _loaded_to: Annotated[int, UNSAVED]

    def __init__(self, params: P, site: Site) -> None:
        super().__init__(params, site)
        check_options(params)
        check_timing(params)
        self.position = self._untimed = 0
        self._misfit_counts, self._misfits, self._misfits_ahead = {}, [], deque()
        self.loaded = ()
        self._loaded_to = 0
        self._timing: Timing | None = None
        self._live = None
        self._layout_notes: dict[str, str] = {}

    def open(self) -> None:
        load_kernels(delimited.__name__, cells.__name__, arff_rows.__name__, json_document.__name__)

    @property
    def _waiting(self) -> Annotated[_Waiting | None, Field("waiting", schema=lambda _: None)]:
        """Any source but a live one loads these rows again."""
        if self._live is None or not any(map(len, self.loaded)):
            return None
        return _Waiting(self.loaded[0].rows, self.loaded[1].rows, self.loaded[0].time)

    @_waiting.setter
    def _waiting(self, saved: _Waiting | None) -> None:
        self._loaded_to = self.position
        if saved is not None:
            self._loaded_to += len(saved.rows) + len(saved.rejected)
            positions, at = np.arange(self.position, self._loaded_to) + 1, np.array(saved.rejected["row"])
            insist(np.diff([self.position, *at, self._loaded_to + 1]) > 0, "rejected")
            self.loaded = (Batch(saved.rows, np.setdiff1d(positions, at), time=saved.stamps), Batch(saved.rejected, at))

    @property
    def _saved_misfits_ahead(self) -> Annotated[list[MisfitCell], Field("misfits_ahead")]:
        return [] if self._live is None else list(self._misfits_ahead)

    @_saved_misfits_ahead.setter
    def _saved_misfits_ahead(self, saved: list[MisfitCell]) -> None:
        self._misfits_ahead = deque(saved)

    @property
    def is_drained(self) -> bool:
        return self.position == self._loaded_to

    def calendar(self, written: datetime.date) -> Calendar:
        """For text last written on this day."""
        year = self.params.year
        latest = written + datetime.timedelta(31) if year is None else datetime.date(year, 12, 31)
        return Calendar(self.params.timezone, latest)

    def announce(self, schema: pa.Schema, findings: Findings, source: str) -> None:
        self._timing = Timing(schema, self.params, source)
        stream = self._timing.stream
        self.guesses |= findings.guesses
        self.choices |= dict.fromkeys(("time", "ignore", *TYPE_PARAMETERS), schema.names)
        self._layout_notes = {"layout": f"Read as {', '.join(findings.remarks)}."}
        if types := _types(stream.schema):
            self._layout_notes["types"] = types
        self.notes |= self._layout_notes
        self.streams = {"rows": stream, "rejected": Stream(REJECTED_SCHEMA)}

    def load(self, parsed: Parsed) -> None:
        self.load_finished(self.finished(parsed, self.timed(parsed)), None)

    def load_finished(self, parsed: Parsed, stamps: Ints | None) -> None:
        rows, rejected = parsed.numbered_after(self.position)
        self.loaded = (replace(rows, time=stamps), rejected)
        self._loaded_to += len(parsed)
        self._misfits_ahead = deque(
            it._replace(place=self.position + 1 + it.place, origin=it.origin or parsed.origin) for it in parsed.misfits
        )

    def pass_over(self, records: int, parsed: Parsed) -> tuple[Batch, ...]:
        """Take out the first records that were loaded from `parsed`. The rest move up into their positions."""
        gone, rest = zip(*(batch.split(self.position + records + 1) for batch in self.loaded), strict=True)
        rows, rejected = (replace(batch, position=batch.position - records) for batch in rest)
        self.loaded = (rows, replace(rejected, rows=rejected.rows.set_column(0, "row", pa.array(rejected.position))))
        self._loaded_to -= records
        self._count_untimed(-self.timed(replace(parsed, rows=parsed.rows[: len(gone[0])]))[1])
        moved = (it._replace(place=it.place - records) for it in self._misfits_ahead)
        self._misfits_ahead = deque(it for it in moved if it.place > self.position)
        return gone

    def hand_on(self, limit: int) -> Batches:
        self.position = min(self.position + limit, self._loaded_to)
        (rows, later_rows), (rejected, later_rejected) = (batch.split(self.position + 1) for batch in self.loaded)
        self.loaded = (later_rows, later_rejected)
        if len(rejected) and not self.rejected:
            first = rejected.rows.slice(0, 1).to_pylist()[0]
            self.notes["rejected"] = f"The first row rejected was on line {first['line']:,}: {first['reason']}."
        self.rejected += len(rejected)
        self._count_misfits()
        return {"rows": rows, "rejected": rejected}

    def _count_misfits(self) -> None:
        counts, ahead, before = self._misfit_counts, self._misfits_ahead, len(self._misfits_ahead)
        known = {(it.column, it.text) for it in self._misfits} if ahead and len(self._misfits) < _MOST_LISTED else set()
        while ahead and ahead[0].place <= self.position:
            cell = ahead.popleft()
            counts[cell.column] = counts.get(cell.column, 0) + 1
            if len(self._misfits) < (LISTED_MISFITS if (cell.column, cell.text) in known else _MOST_LISTED):
                known.add((cell.column, cell.text))
                self._misfits.append(cell)
        if len(ahead) < before:
            first, each = self._misfits[0], [f'{times:,} in "{name[:30]}"' for name, times in counts.items()]
            where = f"line {first.line:,}{f' of {first.origin}' if self.has_many_origins else ''}"
            self.notes["misfits"] = (
                f"Values that do not fit their column are missing: {', '.join(each[:6])}{', …' if each[6:] else ''}. "
                f'The first is "{first.text[:40]}", on {where}. To keep them as written, set text_columns.'
            )

    def views(self) -> list[View]:
        if not self._misfits:
            return []
        is_all = sum(self._misfit_counts.values()) == len(self._misfits)
        left_out = ", without later repeats" if len(self._misfits) < _MOST_LISTED else f": the first {_MOST_LISTED:,}"
        title = f"Values that did not fit{'' if is_all else left_out}"
        return [Table(title, self._listing(self._misfits), is_result=True)]

    def _listing(self, misfits: Sequence[MisfitCell]) -> pa.RecordBatch:
        *columns, origins = ([cell[at] for cell in misfits] for at in range(len(MisfitCell._fields)))
        rows = pa.record_batch(columns, schema=_MISFITS)
        return rows.add_column(1, "file", pa.array(origins, pa.string())) if self.has_many_origins else rows

    def preview_of(self, jobs: Iterable[Callable[[], Parsed]]) -> list[Table]:
        empty = Parsed(no_rows(self.streams["rows"].schema))
        quick = (job.without_kernels() if isinstance(job, Job) else job for job in islice(jobs, 3))
        parsed = next((self.finished(found, self.timed(found)) for job in quick if len(found := job())), empty)
        rows, rejected = (batch.rows.slice(0, PREVIEW_ROWS) for batch in parsed.numbered_after(0))
        misfits = [it._replace(place=it.place + 1, origin=parsed.origin) for it in parsed.misfits[:PREVIEW_ROWS]]
        return [Table("Rows", rows), Table("Rejected", rejected), Table("Did not fit", self._listing(misfits))]

    def summary(self) -> str:
        passed = f": {self.position - self.rejected:,} passed, {self.rejected:,} rejected" if self.rejected else ""
        misfits = sum(self._misfit_counts.values())
        return f"read {count(self.position, 'row')}{passed}" + (
            f"; {count(misfits, 'value')} did not fit" if misfits else ""
        )

    def timed(self, parsed: Parsed) -> tuple[pa.RecordBatch, int]:
        """As `Timing.apply`. It changes nothing, so any thread may call it."""
        assert self._timing is not None
        return self._timing.apply(parsed.rows, parsed.origin)

    def _count_untimed(self, rows: int) -> None:
        assert self._timing is not None
        self._untimed += rows
        if rows:
            self.notes["untimed"] = self._timing.note(self._untimed)

    def finished(self, parsed: Parsed, timed: tuple[pa.RecordBatch, int]) -> Parsed:
        self.notes |= parsed.notes
        rows, untimed = timed
        self._count_untimed(untimed)
        return replace(parsed.naming_its_origin() if self.has_many_origins else parsed, rows=rows)


def _types(schema: pa.Schema) -> str:
    kinds = {"numbers": is_number, "dates": is_time, "text": pa.types.is_string}
    names = {kind: [column.name for column in schema if fits(column.type)] for kind, fits in kinds.items()}
    words = "; ".join(f"{kind} in {listing(found)}" for kind, found in names.items() if found)
    return words and f"{words[0].upper()}{words[1:]}."
