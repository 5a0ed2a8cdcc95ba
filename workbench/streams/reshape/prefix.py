"""Holding a stream's first rows back, to learn from them how to treat them and all that follow."""

from typing import Annotated, TypeVar

import pyarrow as pa

from workbench.core.base.state import UNSAVED, Field, after_restore, insist, stateful
from workbench.core.box.box import Batches, Box, Port, Site, total_bytes
from workbench.core.box.params import Params, param
from workbench.core.rows.batch import Batch, Kind, Stream, are_consecutive, concatenate
from workbench.core.rows.columns import choose_numbers

USUAL_ROWS = 1000
LIVE_ROWS = 20


@stateful("prefix")
class Prefix:
    """A stream's first rows. By default there are fewer of a live stream, whose rows may be slow to come."""

    is_over: Annotated[bool, Field("is_over")]
    held: Annotated[list[Batch], Field("held", schema=lambda self: self._schema)]
    _count: Annotated[int, UNSAVED]

    def __init__(self, rows: int | None, stream: Stream) -> None:
        self.rows = (LIVE_ROWS if stream.live else USUAL_ROWS) if rows is None else rows
        self._schema = stream.schema
        self.is_over = False
        self.held = []
        self._count = 0

    @after_restore
    def _count_held(self) -> None:
        insist(are_consecutive(self.held) and not (self.is_over and self.held), "held")
        self._count = sum(map(len, self.held))

    @property
    def nbytes(self) -> int:
        return total_bytes(*self.held)

    def add(self, batch: Batch | None) -> Batch | None:
        """All the rows held, once there are enough or the stream has ended, which None stands for."""
        if batch is not None and len(batch):
            self.held.append(Batch(batch.rows, batch.position))
            self._count += len(batch)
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
        null=f"{USUAL_ROWS:,}, or {LIVE_ROWS} if live",
    )


P = TypeVar("P", bound=ScalerParams)


@stateful("scaler")
class Scaler(Box[P]):
    """A box that replaces columns of numbers. It `learn`s once, from the first rows, before any is `changed`."""

    family = "Reshape"
    inputs = (Port("rows", "Rows with numbers.", (Kind.ROWS, Kind.CLUSTERS, Kind.PREDICTIONS, Kind.SCORES)),)
    outputs = (Port("rows", "The same rows and columns.", (Kind.ROWS,)),)

    prefix: Annotated[Prefix, Field("prefix")]

    def __init__(self, params: P, site: Site, new_type: pa.DataType, warm_up: int | None) -> None:
        super().__init__(params, site)
        stream = site.inputs["rows"]
        self.columns = choose_numbers(stream, params.columns, params.ignore)
        self.prefix = Prefix(warm_up, stream)
        schema = pa.schema(pa.field(c.name, new_type) if c.name in self.columns else c for c in stream.schema)
        self.streams["rows"] = Stream(schema, bookkeeping=stream.bookkeeping, time=stream.time, draws=stream.draws)

    def learn(self, first: pa.RecordBatch) -> None:
        raise NotImplementedError

    def changed(self, rows: pa.RecordBatch) -> list[pa.Array]:
        raise NotImplementedError

    def process(self, arrived: Batches) -> Batches:
        return self._take(arrived["rows"])

    def finish(self) -> Batches:
        return self._take(None)

    def held_from(self, output: str) -> int | None:
        return int(self.prefix.held[0].position[0]) if self.prefix.held else None

    def state_bytes(self) -> int:
        return self.prefix.nbytes

    def _take(self, batch: Batch | None) -> Batches:
        if not self.prefix.is_over and (batch := self.prefix.add(batch)) is not None:
            self.learn(batch.rows.slice(0, self.prefix.rows))
        if batch is None:
            return {}
        arrays = dict(zip(batch.rows.schema.names, batch.rows.columns, strict=True))
        arrays.update(zip(self.columns, self.changed(batch.rows), strict=True))
        return {
            "rows": Batch(pa.record_batch(list(arrays.values()), schema=self.streams["rows"].schema), batch.position)
        }
