"""The reorder box."""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from itertools import chain
from typing import Annotated, Any

from workbench.core.base.errors import BoxError
from workbench.core.base.figures import count, period, size
from workbench.core.base.kernels import Ints
from workbench.core.base.state import Field, stateful
from workbench.core.box.box import Batches, Box, Ending, Output, Port, Site, total_bytes
from workbench.core.box.params import Params, duration_param, param, seconds_in
from workbench.core.box.roles import ITS_TIME, Delivers, HearsHeartbeats, KeepsOrder, NumbersRows, ReadsColumns
from workbench.core.history import held_rows
from workbench.core.history.held_rows import NONE_HELD, HeldRows
from workbench.core.history.sorting import (
    ExternalSort,
    in_pieces,
    keyed,
    unkeyed,
)
from workbench.core.rows.batch import NOT_VERTICAL, Batch, Kind
from workbench.core.rows.columns import is_time, require, table_stream
from workbench.core.rows.timeline import SECOND, require_time, time_column
from workbench.streams.combine.holding import Holding, holding_of

MAX_BYTES = 1_500_000_000
"""The most that may wait for a `lateness`. Without one, rows wait on disk."""
_OPEN_ENDED_LATENESS = "1 min"


class ReorderParams(Params):
    lateness: float | str | None = duration_param(
        None,
        "How far behind the newest a row may be, and still be put in its place. Rows wait that long.",
        null=f"any, or {_OPEN_ENDED_LATENESS} if live or endless",
    )
    time: str | None = param(None, "The column of dates to go by.", null="the stream's time", role="column")


def _upgraded(fields: dict[str, Any], version: int) -> dict[str, Any]:
    if version == 1:
        return fields | {"held": NONE_HELD}
    others = {name: it for name, it in fields.items() if name not in ("runs", "latest")}
    return others | {"holding": holding_of(fields["runs"], fields["latest"])}


@stateful("reorder", version=3, upgrade=_upgraded)
class Reorder(Delivers, ReadsColumns, HearsHeartbeats, KeepsOrder, NumbersRows, Box[ReorderParams]):
    """Puts rows in order of time, so that windows of time lose no live row that comes late.

    It holds each row until one has come that is `lateness` newer, or a live stream has been quiet for the rest of that
    time. A row that is later than that is passed on at once, and counted. With no `lateness`, it sorts the whole of an
    input that ends, on disk if need be. Rows of equal time keep their order, and one without a time goes with the
    newest. They are numbered afresh.
    """

    name = "reorder"
    family = "Combine"
    icon = "sort-clock-ascending-outline"
    params_model = ReorderParams
    inputs = (Port("rows", "A stream with a time.", NOT_VERTICAL),)
    outputs = (Port("rows", "The same rows, in order.", (Kind.ROWS, Kind.BASKETS)),)
    renumbers = True

    _holding: Annotated[Holding, Field("holding")]
    _passed: Annotated[int, Field("passed")]
    _behind: Annotated[int, Field("behind")]
    _too_late: Annotated[int, Field("too_late")]
    _most_behind: Annotated[int, Field("most_behind")]
    _held: Annotated[HeldRows, Field("held")]
    """Older runs, if all the rows wait for the end."""

    def __init__(self, params: ReorderParams, site: Site) -> None:
        super().__init__(params, site)
        stream = site.inputs["rows"]
        if params.time is None:
            require_time(stream, "time")
        else:
            require(stream, [params.time], "time")
            if not is_time(stream.schema.field(params.time).type):
                raise BoxError(f'column "{params.time}" is not dates; retype it with select', "time")
        self._column = params.time or time_column(stream)
        self.columns_read, self.passing_outputs = {"rows": [self._column or ITS_TIME]}, ("rows",)
        lateness = _OPEN_ENDED_LATENESS if params.lateness is None and stream.is_open_ended else params.lateness
        self._lateness = None if lateness is None else round(seconds_in(lateness) * SECOND)
        plain = table_stream(stream.schema, self._column, stream.draws)
        self.streams["rows"] = replace(plain, bookkeeping=stream.bookkeeping, hidden_time=stream.hidden_time)
        self._holding, self.wants_heartbeats = Holding(stream, self._column, self._lateness), stream.live
        self._held = HeldRows(self.streams["rows"])
        self.sorted_by = (self._column or ITS_TIME) if self._lateness is None else None
        self._passed = self._behind = self._too_late = self._most_behind = 0

    def process(self, arrived: Batches) -> Output:
        batch, holding = arrived["rows"].part(0), self._holding
        if not len(batch):
            return {}
        behind, too_late = holding.add(batch)
        self._behind += int((behind > 0).sum())
        self._note_late(too_late)
        if self._lateness is None and holding.nbytes > held_rows.BUDGET:
            for run in holding.runs:
                self._held.add(run)
            holding.runs = []
        if self.state_bytes() > MAX_BYTES:
            raise BoxError(f"it would have to hold over {size(MAX_BYTES)}; set a shorter lateness", "lateness")
        return {} if self._lateness is None else self._release()

    def hear_heartbeat(self, stamp: int) -> Output:
        self._holding.hear(stamp)
        return self._release()

    def finish(self) -> Iterator[Batches]:
        runs, self._holding.runs = self._holding.runs, []
        with ExternalSort() as sort:
            for run in chain(self._held.drain(), runs):
                sort.add(keyed(run, run.position))
                yield {}
            yield from self._passed_on(unkeyed(piece, self.streams["rows"].schema) for piece in sort.merged())

    def close(self, ending: Ending) -> None:
        self._held.clear()

    @property
    def has_undelivered_rows(self) -> bool:
        return bool(self._held.rows or len(self._holding))

    def held_from(self, output: str) -> int | None:
        return self._passed + 1

    def state_bytes(self) -> int:
        return total_bytes(self._holding, self._held)

    def summary(self) -> str:
        held = f"; holds {rows:,}" if (rows := self._held.rows + len(self._holding)) else ""
        return f"passed on {count(self._passed, 'row')}{held}; {self._behind:,} came out of order"

    def _note_late(self, behind: Ints) -> None:
        if len(behind):
            self._too_late, self._most_behind = self._too_late + len(behind), max(self._most_behind, int(behind.max()))
            self.notes["late"] = (
                f"{count(self._too_late, 'row')} came too late to be put in order, by up to "
                f"{period(self._most_behind / SECOND)}; raise lateness."
            )

    def _release(self) -> Output:
        return {} if (due := self._holding.release()) is None else self._passed_on(in_pieces([due]))

    def _passed_on(self, pieces: Iterable[Batch]) -> Iterator[Batches]:
        for piece in pieces:
            self._passed += len(piece)
            yield {"rows": piece.numbered_after(self._passed - len(piece))}
