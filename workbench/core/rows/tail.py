"""The newest part of something that grows for ever."""

from typing import Annotated, Any

import numpy as np
import pyarrow as pa
from numpy.typing import DTypeLike, NDArray

from workbench.core.base.kernels import Ints
from workbench.core.base.state import UNSAVED, Field, after_restore, insist, stateful
from workbench.core.rows.batch import no_rows

_CHUNK_ROWS = 65_536


@stateful("tail")
class Tail:
    """The newest entries of an ever-growing array, contiguous in memory and addressed by their absolute index.

    Appending is amortised O(1) an entry, and the buffer is at most twice the most ever kept. Its owner must check the
    entries that are restored, if they index anything.
    """

    first: Annotated[int, Field("first")]
    _buffer: Annotated[NDArray[Any], UNSAVED]
    _origin: Annotated[int, UNSAVED]

    def __init__(self, dtype: DTypeLike, width: int | None = None, *, first: int = 0) -> None:
        self._buffer = np.empty((0,) if width is None else (0, width), dtype)
        self._origin = self.first = self.stop = first

    @property
    def nbytes(self) -> int:
        return self._buffer.nbytes

    @property
    def _entries(self) -> Annotated[NDArray[Any], Field("entries", shape=(None, ...), least=None)]:
        return self._buffer[self.first - self._origin : self.stop - self._origin]

    @_entries.setter
    def _entries(self, entries: NDArray[Any]) -> None:
        self._buffer, self._origin, self.stop = entries, self.first, self.first + len(entries)

    def append(self, entries: NDArray[Any]) -> None:
        stop = self.stop + len(entries)
        if stop - self._origin > len(self._buffer):
            kept = self.between(self.first, self.stop)
            if 3 * (stop - self.first) > 2 * len(self._buffer):
                self._buffer = np.empty((2 * (stop - self.first), *kept.shape[1:]), kept.dtype)
            self._buffer[: len(kept)] = kept
            self._origin = self.first
        self._buffer[self.stop - self._origin : stop - self._origin] = entries
        self.stop = stop

    def between(self, first: int, stop: int) -> NDArray[Any]:
        """A view of entries `first` to `stop`, valid until the next append."""
        assert self.first <= first <= stop <= self.stop
        return self._buffer[first - self._origin : stop - self._origin]

    def kept(self) -> NDArray[Any]:
        return self.between(self.first, self.stop)

    def covers(self, first: int, stop: int) -> bool:
        """Whether entry `first` is still kept, and the entries end at `stop`."""
        return self.first <= first <= stop == self.stop

    def forget(self, before: int) -> None:
        self.first = max(self.first, min(before, self.stop))

    def begin_at(self, first: int) -> None:
        """Forget every entry, and give the next one this index."""
        self._origin = self.first = self.stop = first


@stateful("row tail")
class RowTail:
    """A `Tail` of rows. They are copied into chunks of like size, so that none keeps a larger batch alive."""

    stop: Annotated[int, Field("stop")]
    _chunks: Annotated[list[pa.RecordBatch], Field("chunks", schema=lambda self: self._empty.schema)]
    nbytes: Annotated[int, UNSAVED]

    def __init__(self, schema: pa.Schema) -> None:
        self._empty = no_rows(schema)
        self._chunks = []
        self._starts: list[int] = []
        self.stop = self.nbytes = 0

    @property
    def first(self) -> int:
        """The oldest row that can still be taken."""
        return self._starts[0] if self._starts else self.stop

    @after_restore
    def _index_chunks(self) -> None:
        self._starts = (self.stop - np.cumsum([len(it) for it in reversed(self._chunks)], dtype=np.int64))[
            ::-1
        ].tolist()
        self.nbytes = sum(chunk.nbytes for chunk in self._chunks)
        insist(self.first >= 0, "chunks")

    def append(self, rows: pa.RecordBatch) -> None:
        if not len(rows):
            return
        parts, start, self.stop = [rows], self.stop, self.stop + len(rows)
        while self._chunks and len(self._chunks[-1]) < min(2 * (self.stop - start), _CHUNK_ROWS):
            parts.insert(0, self._chunks.pop())
            start, self.nbytes = self._starts.pop(), self.nbytes - parts[0].nbytes
        self._chunks.append(pa.concat_batches(parts))
        self._starts.append(start)
        self.nbytes += self._chunks[-1].nbytes

    def take(self, rows: Ints) -> pa.RecordBatch:
        """A negative index gives a row of missing values."""
        known = np.flatnonzero(rows >= 0)
        owners = np.searchsorted(self._starts, rows[known], "right") - 1
        order = known[np.argsort(owners.astype(np.int16), kind="stable")]
        shares = np.split(rows[order], np.cumsum(np.bincount(owners, minlength=len(self._chunks))))
        parts = [
            chunk.take(share - start)
            for chunk, start, share in zip(self._chunks, self._starts, shares, strict=False)
            if len(share)
        ]
        if len(parts) == 1 and len(known) == len(rows):
            return parts[0]
        places = np.zeros(len(rows), np.int64)
        places[order] = np.arange(len(order))
        return pa.concat_batches([self._empty, *parts]).take(pa.array(places, mask=rows < 0))

    def forget(self, before: int) -> None:
        while self._chunks and 2 * (gone := before - self._starts[0]) >= len(self._chunks[0]):
            chunk, _ = self._chunks.pop(0), self._starts.pop(0)
            self.nbytes -= chunk.nbytes
            if gone < len(chunk):
                self._chunks.insert(0, pa.concat_batches([chunk.slice(gone)]))
                self._starts.insert(0, before)
                self.nbytes += self._chunks[0].nbytes
