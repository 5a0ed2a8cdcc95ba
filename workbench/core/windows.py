"""Windows over rows: where reports fall, what they cover, and the records kept for them."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import DTypeLike, NDArray

from workbench.core.batch import Batch
from workbench.core.kernels import Ints

MAX_WINDOW = 10_000_000
"""The most records that any box keeps."""

WINDOW_COLUMNS = (pa.field("window_start", pa.int64()), pa.field("window_end", pa.int64()))


class Tail:
    """The newest entries of an ever-growing array, contiguous in memory and addressed by their absolute index.

    Appending is amortised O(1) an entry, and the buffer is at most twice the most ever kept.
    """

    def __init__(self, dtype: DTypeLike, width: int | None = None) -> None:
        self._buffer: NDArray[Any] = np.empty((0,) if width is None else (0, width), dtype)
        self._origin = 0
        self.first = 0
        self.stop = 0

    @property
    def nbytes(self) -> int:
        return self._buffer.nbytes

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

    def forget(self, before: int) -> None:
        self.first = max(self.first, min(before, self.stop))


@dataclass(frozen=True)
class Spans:
    """Windows that are due. Each covers records `first` to `stop`, counted from 0, and source rows `start` to `end`."""

    first: Ints
    stop: Ints
    start: Ints
    end: Ints

    def __len__(self) -> int:
        return len(self.stop)

    def __getitem__(self, index: int) -> "Spans":
        one = [index]
        return Spans(self.first[one], self.stop[one], self.start[one], self.end[one])

    def report(self, schema: pa.Schema, columns: list[Any], rows_each: int) -> Batch:
        """A windowed result with `rows_each` rows a window. `schema` ends with WINDOW_COLUMNS, which this adds."""
        start, end = np.repeat(self.start, rows_each), np.repeat(self.end, rows_each)
        markers = np.column_stack((self.start, self.end, self.stop - self.first))
        return Batch(pa.record_batch([*columns, start, end], schema=schema), end, markers)


class Windows:
    """Counts records, and says when a report is due: after every `slide`, over the last `window` (None: all)."""

    def __init__(self, window: int | None, slide: int) -> None:
        self.window = window
        self.slide = slide
        self.seen = 0
        self._reported = 0
        self._first_position = 0
        self._positions = Tail(np.int64)

    @property
    def nbytes(self) -> int:
        return self._positions.nbytes

    @property
    def oldest(self) -> int:
        """The first record that a later report can cover."""
        return 0 if self.window is None else max(0, self.seen - self.window)

    @property
    def held_from(self) -> int | None:
        """The position that a last report would have if the input ended now, or None if there would be none."""
        return int(self._positions.kept()[-1]) if self.seen > self._reported else None

    def add(self, position: Ints) -> Spans:
        """Count records that have these source positions, and return the reports that they complete."""
        self._positions.forget(self.seen - 1 if self.window is None else self.oldest)
        self._positions.append(position)
        if not self.seen and len(position):
            self._first_position = int(position[0])
        due = (self.seen // self.slide + 1) * self.slide
        self.seen += len(position)
        return self._spans(np.arange(due, self.seen + 1, self.slide))

    def flush(self) -> Spans:
        """The report at the end of input, if records have come since the last one."""
        return self._spans(np.arange(max(self.seen, self._reported + 1), self.seen + 1))

    def _spans(self, stop: Ints) -> Spans:
        if len(stop):
            self._reported = int(stop[-1])
        positions, origin = self._positions.kept(), self._positions.first
        if self.window is None:
            first, start = np.zeros_like(stop), np.full_like(stop, self._first_position)
        else:
            first = np.maximum(stop - self.window, 0)
            start = positions[first - origin]
        return Spans(first, stop, start, positions[stop - 1 - origin])
