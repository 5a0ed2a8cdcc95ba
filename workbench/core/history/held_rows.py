"""Rows that must be held until a stream ends."""

from collections.abc import Iterator
from functools import partial
from typing import Annotated, Any

import numpy as np
import pyarrow as pa

from workbench.core.base.errors import BoxError, explain
from workbench.core.base.state import UNSAVED, Bulk, Field, insist, stateful
from workbench.core.history.spill import Disk
from workbench.core.rows.batch import Batch, Stream, concatenate

BUDGET = 16_000_000
"""The bytes that are kept in memory, by one holder of rows or one sort."""

NONE_HELD: dict[str, Any] = {"held rows/1": {"pieces": []}}
"""The state of a `HeldRows` without any, for the upgrade of an owner that once had none."""

_BATCH_OVERHEAD = 4096
_BESIDE_ROWS = {"position": pa.int64(), "weight": pa.float64(), "time": pa.int64(), "source_row": pa.int64()}


def cost_of(batch: Batch) -> int:
    """What a batch counts for in a budget, which tiny batches would evade if only their buffers counted."""
    return batch.nbytes + _BATCH_OVERHEAD


def put_on_disk(disk: Disk, batch: Batch) -> Any:
    try:
        return disk.write(batch)
    except OSError as error:
        raise BoxError(f"it must hold its rows on disk until the input ends, but {explain(error)}") from None


@stateful("held rows")
class HeldRows:
    """Batches in the order that they came, without their windows. Those beyond `BUDGET` are in nameless files.

    A checkpoint stores each piece once, so its cost is that of the rows since the last. The owner must `clear` it.
    """

    rows: Annotated[int, UNSAVED]
    size: Annotated[int, UNSAVED]
    """The bytes of all the rows, wherever they are."""
    first_position: Annotated[int | None, UNSAVED]
    nbytes: Annotated[int, UNSAVED]
    _newest: Annotated[list[Batch], UNSAVED]
    _pieces: Annotated[list[tuple[Any, Bulk]], UNSAVED]
    _disk: Annotated[Disk, UNSAVED]

    def __init__(self, stream: Stream) -> None:
        self._stream, self._disk = stream, Disk()
        self.clear()

    def __iter__(self) -> Iterator[Batch]:
        yield from (self._disk.read(place) for place, _ in self._pieces)
        if self._newest:
            self._newest = [concatenate(self._newest)]
            yield self._newest[0]

    @property
    def saved(self) -> Annotated[list[Bulk], Field("pieces")]:
        self._spill()
        return [bulk for _, bulk in self._pieces]

    @saved.setter
    def saved(self, pieces: list[Bulk]) -> None:
        self.clear()
        for piece in pieces:
            self.add(_from_bytes(piece.read(), self._stream))
            self._spill()
            self._pieces[-1][1].key = piece.key

    def add(self, batch: Batch) -> None:
        if not len(batch):
            return
        if not self.rows:
            self.first_position = int(batch.position[0])
        self._newest.append(batch.part(0))
        cost = cost_of(batch)
        self.rows, self.size, self.nbytes = self.rows + len(batch), self.size + cost, self.nbytes + cost
        if self.nbytes > BUDGET:
            self._spill()

    def drain(self) -> Iterator[Batch]:
        """The rows for the last time, so that the disk is freed as they go."""
        while self._pieces:
            place, _ = self._pieces.pop(0)
            batch = self._disk.read(place)
            self._disk.free(place)
            yield batch
        yield from self
        self.clear()

    def clear(self) -> None:
        self._disk.close()
        self._newest, self._pieces, self.first_position = [], [], None
        self.rows = self.size = self.nbytes = 0

    def _spill(self) -> None:
        if self._newest:
            place = put_on_disk(self._disk, concatenate(self._newest))
            self._pieces.append((place, Bulk(partial(_to_bytes, self._disk, place))))
            self._newest, self.nbytes = [], 0


def _to_bytes(disk: Disk, place: Any) -> bytes:
    """Arrow's stream format. The batch's own arrays come first, and the columns of its rows are named by number."""
    batch = disk.read(place)
    columns = {name: values for name in _BESIDE_ROWS if (values := getattr(batch, name)) is not None}
    flat = pa.record_batch(columns | {str(at): column for at, column in enumerate(batch.rows.columns)})
    sink, options = pa.BufferOutputStream(), pa.ipc.IpcWriteOptions(compression="lz4")
    with pa.ipc.new_stream(sink, flat.schema, options=options) as writer:
        writer.write_batch(flat)
    return sink.getvalue().to_pybytes()


def _from_bytes(data: bytes, stream: Stream) -> Batch:
    """Raises Misfit."""
    flat = pa.ipc.open_stream(data).read_next_batch()
    flat.validate(full=True)
    names = [name for name in _BESIDE_ROWS if name in flat.schema.names]
    insist(len(flat) > 0 and flat.schema.types == [*map(_BESIDE_ROWS.get, names), *stream.schema.types], "pieces")
    arrays: dict[str, Any] = {name: np.array(flat.column(name).to_numpy()) for name in names}
    batch = Batch(pa.record_batch(flat.columns[len(names) :], schema=stream.schema), **arrays)
    insist(batch.fits(stream), "pieces")
    return batch
