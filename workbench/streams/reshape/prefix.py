"""Holding rows back, to learn from them how to treat them and all that follow."""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from typing import Annotated, TypeVar

import pyarrow as pa

from workbench.core.base.figures import count
from workbench.core.base.state import UNSAVED, Field, after_restore, insist, stateful
from workbench.core.box.box import Batches, Box, Ending, Port, Site, total_bytes
from workbench.core.box.params import Params, param
from workbench.core.box.roles import AnswersOnce, KeepsOrder, ReadsColumns
from workbench.core.history.held_rows import NONE_HELD, HeldRows
from workbench.core.history.sorting import (
    in_pieces,
)
from workbench.core.rows.batch import Batch, Kind, Stream, are_consecutive, concatenate
from workbench.core.rows.columns import choose_numbers

USUAL_ROWS = 1000
LIVE_ROWS = 20


@stateful("prefix", version=2, upgrade=lambda fields, _: fields | {"whole": NONE_HELD})
class Prefix:
    """A stream's first rows. By default that is all of one that ends, and few of a live one, which may be slow."""

    is_over: Annotated[bool, Field("is_over")]
    held: Annotated[list[Batch], Field("held", schema=lambda self: self._schema)]
    whole: Annotated[HeldRows, Field("whole")]
    """The rows so far, if it `is_whole`. They are for its owner to take at the end."""
    _count: Annotated[int, UNSAVED]

    def __init__(self, rows: int | None, stream: Stream) -> None:
        self.rows = (LIVE_ROWS if stream.live else USUAL_ROWS) if rows is None else rows
        self.is_whole = rows is None and not stream.is_open_ended
        self._schema, self.whole = stream.schema, HeldRows(Stream(stream.schema))
        self.is_over = False
        self.held = []
        self._count = 0

    @after_restore
    def _count_held(self) -> None:
        insist(are_consecutive(self.held) and not (self.is_over and self.held), "held")
        self._count = sum(map(len, self.held))

    @property
    def nbytes(self) -> int:
        return total_bytes(*self.held, self.whole)

    @property
    def lacking(self) -> int:
        return self.rows - self._count

    @property
    def first_position(self) -> int | None:
        return int(self.held[0].position[0]) if self.held else self.whole.first_position

    def add(self, batch: Batch | None) -> Batch | None:
        """All the rows held, once there are enough or the stream has ended, which None stands for."""
        if batch is not None and len(batch):
            self.held.append(Batch(batch.rows, batch.position, source_row=batch.source_row))
            self._count += len(batch)
        while self.is_whole and self.held:
            self.whole.add(self.held.pop(0))
        if not self.held or (batch is not None and self._count < self.rows):
            return None
        whole, self.held, self.is_over = concatenate(self.held), [], True
        return whole


class ScalerParams(Params):
    columns: list[str] | None = param(None, "The columns to change.", null="all with numbers", role="column")
    ignore: list[str] = param([], "Columns to leave as they are.", role="column")
    warm_up: int | None = param(
        None,
        "The first rows are held back, and learnt from together.",
        unit="rows",
        least=1,
        most=10_000_000,
        null=f"all of an input that ends; else {USUAL_ROWS:,}, or {LIVE_ROWS} if live",
    )


P = TypeVar("P", bound=ScalerParams)


@stateful("scaler")
class Scaler(ReadsColumns, AnswersOnce, KeepsOrder, Box[P]):
    """A box that replaces columns of numbers. It `learn`s once, from its prefix, before any row is `changed`."""

    family = "Reshape"
    inputs = (Port("rows", "Rows with numbers.", (Kind.ROWS, Kind.CLUSTERS, Kind.PREDICTIONS, Kind.SCORES)),)
    outputs = (Port("rows", "The same rows and columns.", (Kind.ROWS,)),)

    prefix: Annotated[Prefix, Field("prefix")]

    def __init__(self, params: P, site: Site, new_type: pa.DataType, warm_up: int | None) -> None:
        super().__init__(params, site)
        stream = site.inputs["rows"]
        self.columns = choose_numbers(stream, params.columns, params.ignore)
        self.columns_read, self.passing_outputs = {"rows": self.columns}, ("rows",)
        self.prefix = Prefix(warm_up, stream)
        self.is_whole = self.prefix.is_whole
        if warm_up is None:
            self.guesses["warm_up"] = "the whole input" if self.is_whole else count(self.prefix.rows, "row")
        schema = pa.schema(pa.field(c.name, new_type) if c.name in self.columns else c for c in stream.schema)
        self.streams["rows"] = Stream(schema, bookkeeping=stream.bookkeeping, time=stream.time, draws=stream.draws)
        if stream.by_arrival:
            self.streams["rows"] = replace(self.streams["rows"], hidden_time=stream.hidden_time)

    @property
    def waiting(self) -> str:
        """The summary until it has learnt."""
        if self.is_whole:
            return f"learns from the whole input, and has read {count(self.prefix.whole.rows, 'row')}"
        return f"waiting for {self.prefix.rows:,} rows"

    def learn(self, batches: Iterable[Batch]) -> Iterator[Batches]:
        """It may go through the batches more than once, and yields between steps of its work."""
        raise NotImplementedError

    def changed(self, rows: pa.RecordBatch) -> list[pa.Array]:
        raise NotImplementedError

    def column_behind(self, column: str) -> str | None:
        return None if column in self.columns else column

    def process(self, arrived: Batches) -> Batches:
        return self._take(arrived["rows"])

    def finish(self) -> Iterator[Batches]:
        yield self._take(None)
        if (whole := self.prefix.whole).rows:
            yield from self.learn(whole)
            self.prefix.is_over = True
            yield from map(self._replaced, in_pieces(whole.drain()))

    def close(self, ending: Ending) -> None:
        self.prefix.whole.clear()

    def held_from(self, output: str) -> int | None:
        return self.prefix.first_position

    def state_bytes(self) -> int:
        return self.prefix.nbytes

    def _take(self, batch: Batch | None) -> Batches:
        if not self.prefix.is_over and (batch := self.prefix.add(batch)) is not None:
            list(self.learn([batch.part(0, self.prefix.rows)]))
        return {} if batch is None else self._replaced(batch)

    def _replaced(self, batch: Batch) -> Batches:
        arrays = dict(zip(batch.rows.schema.names, batch.rows.columns, strict=True))
        arrays.update(zip(self.columns, self.changed(batch.rows), strict=True))
        rows = pa.record_batch(list(arrays.values()), schema=self.streams["rows"].schema)
        return {"rows": Batch(rows, batch.position, time=batch.time, source_row=batch.source_row)}
