"""What the sources that parse their rows share: numbering, rejections, notes and the preview."""

import datetime
from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace
from itertools import islice
from typing import Annotated, Any, NamedTuple, TypeVar

import numpy as np
import pyarrow as pa

from workbench.core.base.errors import BoxError
from workbench.core.base.figures import count, listing
from workbench.core.base.kernels import load_kernels
from workbench.core.base.state import UNSAVED, Field, after_restore, insist, record, stateful
from workbench.core.box.box import Batches, Ending, Port, Site
from workbench.core.box.roles import Recovers
from workbench.core.box.source import Source
from workbench.core.box.views import Table
from workbench.core.rows.batch import Batch, Kind, Stream, no_rows
from workbench.core.rows.columns import is_number, is_time
from workbench.streams.reading import arff_rows, delimited, json_document
from workbench.streams.reading.channel import Channel, Job
from workbench.streams.reading.dates import Calendar
from workbench.streams.reading.guess import check_options
from workbench.streams.reading.inbox import Inbox
from workbench.streams.reading.infer import TYPE_PARAMETERS, Findings
from workbench.streams.reading.layout import REJECTED_SCHEMA, Layout, Parsed
from workbench.streams.reading.live import Live
from workbench.streams.reading.options import Options
from workbench.streams.reading.timing import Timing, check_timing

P = TypeVar("P", bound=Options)

PREVIEW_ROWS = 200


@record("rows read ahead")
class _Waiting(NamedTuple):
    """Loaded, but not yet handed on. The rows have the positions that the rejections' `row` leaves free."""

    rows: Annotated[pa.RecordBatch, Field("rows")]
    rejected: Annotated[pa.RecordBatch, Field("rejected", schema=lambda _: REJECTED_SCHEMA)]

    @after_restore
    def _check_rejected(self) -> None:
        insist([not column.null_count for column in self.rejected.columns], "rejected")


@stateful("reader")
class Reader(Recovers, Source[P]):
    """A subclass calls `announce` if it knows its columns before the run. A live one then calls `listen`, and any
    other `load` whenever it `is_drained`.
    """

    outputs = (
        Port("rows", "Rows or baskets.", (Kind.ROWS, Kind.BASKETS)),
        Port("rejected", "row, line, reason and text of each row that could not be read.", (Kind.ROWS,)),
    )
    has_many_origins = False

    position: Annotated[int, Field("records")]
    """How many rows and rejections have been handed on."""
    _untimed: Annotated[int, Field("untimed")]
    """How many rows had a date, but no time of day that could be read."""
    _live: Annotated[Live | None, Field("live")]
    loaded: Annotated[tuple[Batch, ...], UNSAVED]
    """The rows and the rejections that are yet to be handed on."""
    _loaded_to: Annotated[int, UNSAVED]
    _loaded_at: Annotated[float, UNSAVED]

    def __init__(self, params: P, site: Site) -> None:
        super().__init__(params, site)
        check_options(params)
        check_timing(params)
        self.position = self._untimed = 0
        self.loaded = ()
        self._loaded_to = 0
        self._timing: Timing | None = None
        self._live = None
        self._loaded_at = 0.0
        self._layout_notes: dict[str, str] = {}

    def open(self) -> None:
        load_kernels(delimited.__name__, arff_rows.__name__, json_document.__name__)

    def listen(
        self,
        pump: Callable[[Inbox], None],
        layout: Layout | None,
        format: str | None,
        *,
        first: str | None = None,
        is_pipe: bool = False,
        places: Mapping[Any, Any] | None = None,
    ) -> None:
        """Without a layout, it is guessed from the first rows to come."""

        def guess(channel: Channel) -> Layout:
            guessed = channel.guess(self.calendar(datetime.date.today()), format)
            self.announce(guessed.schema, guessed.findings, channel.name)
            return guessed

        self._live = Live(Inbox(pump, self.wake), self.params, guess, self.notes, layout, first=first, is_pipe=is_pipe)
        self._live.places |= places or {}
        if not self.is_resuming:
            self._live.inbox.start()

    @property
    def is_resuming(self) -> bool:
        return self.recovery is not None and self.recovery.is_resuming

    @property
    def places(self) -> dict[Any, Any]:
        """Where a pump is to go on from. The subclass that has the pump declares them."""
        return self._live.places if self._live else {}

    @places.setter
    def places(self, places: dict[Any, Any]) -> None:
        if self._live is not None:
            self._live.places = places

    @property
    def _waiting(self) -> Annotated[_Waiting | None, Field("waiting", schema=lambda _: None)]:
        """Any source but a live one loads these rows again."""
        if self._live is None or not any(map(len, self.loaded)):
            return None
        return _Waiting(*(batch.rows for batch in self.loaded))

    @_waiting.setter
    def _waiting(self, saved: _Waiting | None) -> None:
        self._loaded_to = self.position
        if saved is not None:
            self._loaded_to += len(saved.rows) + len(saved.rejected)
            positions, at = np.arange(self.position, self._loaded_to) + 1, np.array(saved.rejected["row"])
            insist(np.diff([self.position, *at, self._loaded_to + 1]) > 0, "rejected")
            self.loaded = (Batch(saved.rows, np.setdiff1d(positions, at)), Batch(saved.rejected, at))

    @after_restore
    def _take_up_columns(self) -> None:
        if (layout := self._live.layout if self._live else None) is not None:
            if not self.streams:
                self.announce(layout.schema, layout.findings, self.site.name)
            if Timing(layout.schema, self.params, self.site.name).stream.schema != self.streams["rows"].schema:
                raise BoxError("its columns are not of the types that they were")
        if self.loaded:
            insist(layout is not None and self.loaded[0].rows.schema == self.streams["rows"].schema, "waiting")
        self.notes |= self._layout_notes  # the saved ones may count fewer files

    def go_on(self) -> None:
        if self._live is not None:
            if not self.can_replay:
                self._live.hang_up()
            self._live.inbox.start()

    def ready_at(self, now: float) -> float:
        assert self._live is not None
        if self.is_drained:
            self._loaded_at = max(0.0, now + self._live.wait())
        return self._loaded_at

    @property
    def is_spent(self) -> bool:
        return self._live is not None and self.is_drained and self._live.has_ended

    def read(self, limit: int) -> Batches | None:
        assert self._live is not None
        if self.is_drained and (job := self._live.next_job()):
            self.load(job())
        return {} if self.is_drained else self.hand_on(limit)

    def close(self, ending: Ending) -> None:
        if self._live is not None:
            self._live.inbox.close()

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
        self.choices |= dict.fromkeys(("time", *TYPE_PARAMETERS), schema.names)
        self._layout_notes = {"layout": f"Read as {', '.join(findings.remarks)}."}
        if types := _types(stream.schema):
            self._layout_notes["types"] = types
        self.notes |= self._layout_notes
        self.streams = {"rows": stream, "rejected": Stream(REJECTED_SCHEMA)}

    def load(self, parsed: Parsed) -> None:
        self.loaded = self.finished(parsed).numbered_after(self.position)
        self._loaded_to += len(parsed)

    def pass_over(self, records: int) -> tuple[Batch, ...]:
        """Take out the first that are loaded. The rest move up into their positions."""
        gone, rest = zip(*(batch.split(self.position + records + 1) for batch in self.loaded), strict=True)
        rows, rejected = (replace(batch, position=batch.position - records) for batch in rest)
        self.loaded = (rows, replace(rejected, rows=rejected.rows.set_column(0, "row", pa.array(rejected.position))))
        self._loaded_to -= records
        return gone

    def hand_on(self, limit: int) -> Batches:
        self.position = min(self.position + limit, self._loaded_to)
        (rows, later_rows), (rejected, later_rejected) = (batch.split(self.position + 1) for batch in self.loaded)
        self.loaded = (later_rows, later_rejected)
        if len(rejected) and not self.rejected:
            first = rejected.rows.slice(0, 1).to_pylist()[0]
            self.notes["rejected"] = f"The first row rejected was on line {first['line']:,}: {first['reason']}."
        self.rejected += len(rejected)
        return {"rows": rows, "rejected": rejected}

    def preview_of(self, jobs: Iterable[Job]) -> list[Table]:
        empty = Parsed(no_rows(self.streams["rows"].schema))
        parsed = next((self.finished(found) for job in islice(jobs, 3) if len(found := job())), empty)
        rows, rejected = (batch.rows.slice(0, PREVIEW_ROWS) for batch in parsed.numbered_after(0))
        return [Table("Rows", rows), Table("Rejected", rejected)]

    def summary(self) -> str:
        passed = f": {self.position - self.rejected:,} passed, {self.rejected:,} rejected" if self.rejected else ""
        return f"read {count(self.position, 'row')}{passed}"

    def finished(self, parsed: Parsed) -> Parsed:
        assert self._timing is not None
        self.notes |= parsed.notes
        rows, untimed = self._timing.apply(parsed.rows, parsed.origin)
        self._untimed += untimed
        if self._untimed:
            date, time = self.params.time
            self.notes["untimed"] = (
                f'"{date}" is missing in {count(self._untimed, "row")} where "{time}" is no time of day.'
            )
        if self.has_many_origins and parsed.origin:
            named = [each._replace(reason=f"{each.reason} (in {parsed.origin})") for each in parsed.rejections]
            parsed = replace(parsed, rejections=named)
        return replace(parsed, rows=rows)


def _types(schema: pa.Schema) -> str:
    kinds = {"numbers": is_number, "dates": is_time, "text": pa.types.is_string}
    names = {kind: [column.name for column in schema if fits(column.type)] for kind, fits in kinds.items()}
    words = "; ".join(f"{kind} in {listing(found)}" for kind, found in names.items() if found)
    return words and f"{words[0].upper()}{words[1:]}."
