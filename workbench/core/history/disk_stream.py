"""Reading the past, all of it or ever larger samples, a little ahead of the box that takes it."""

from collections import deque
from collections.abc import Callable, Generator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from typing import TypeVar

import numpy as np
import pyarrow as pa

from workbench.core.base.kernels import Ints
from workbench.core.history.epochs import Epoch, LoadedEpoch
from workbench.core.rows.batch import Batch

T = TypeVar("T")

_AHEAD = 2
_LEAST_VISITS, _ROWS_A_VISIT = 32, 512
"""A small sample comes from evenly spaced epochs, so that its cost does not grow with their number."""
_MIDDLING = 0x5555_5555_5555


class DiskStream:
    """The past as it stood when this was made. None of it is dropped until `close`.

    It has `rows`, of which `taken` have been handed on. An epoch that a time range cuts counts in full.
    """

    def __init__(self, parts: Sequence[Epoch | LoadedEpoch], unpack: Callable[[pa.RecordBatch], Batch]) -> None:
        self._parts, self._unpack = [part for part in parts if part.rows], unpack
        self._sizes = np.array([part.rows for part in self._parts], np.int64)
        self._taken = np.zeros_like(self._sizes)
        self._reader = ThreadPoolExecutor(1, "prefetch")
        self.rows, self.taken, self.bytes_read = int(self._sizes.sum()), 0, 0
        self._hold(1)

    def read(self, share: float, where: Callable[[Batch], T]) -> Generator[T, None, None]:
        """What `where` makes of each epoch's rows, oldest first. It runs on the thread that reads ahead.

        The rows are those that, with all that were read before, make a random sample of this share of the past.
        """

        def fetch(part: Epoch | LoadedEpoch, low: int, high: int) -> tuple[T, int, int]:
            rows, nbytes = part.read(low, high)
            return where(self._unpack(rows)), len(rows), nbytes

        lows, highs = self._taken, np.maximum(self._taken, allotted(self._sizes, share))
        self._taken = highs
        ahead: deque[Future[tuple[T, int, int]]] = deque()
        places = deque(np.flatnonzero(highs > lows).tolist())
        while places or ahead:
            while places and len(ahead) < _AHEAD:
                at = places.popleft()
                ahead.append(self._reader.submit(fetch, self._parts[at], int(lows[at]), int(highs[at])))
            made, rows, nbytes = ahead.popleft().result()
            self.taken, self.bytes_read = self.taken + rows, self.bytes_read + nbytes
            yield made

    def close(self) -> None:
        self._reader.shutdown(cancel_futures=True)
        self._hold(-1)
        self._parts = []

    def _hold(self, change: int) -> None:
        for part in self._parts:
            if isinstance(part, Epoch):
                part.readers += change


def allotted(sizes: Ints, share: float) -> Ints:
    """How many rows each epoch gives. Strides are powers of two, so a larger sample visits the same and more."""
    rows = int(sizes.sum())
    if (wanted := share * rows) >= rows:
        return sizes
    stride = 1 << int(np.log2(max(1.0, len(sizes) / max(_LEAST_VISITS, wanted / _ROWS_A_VISIT))))
    while stride > 1 and sizes[_MIDDLING % stride :: stride].sum() < wanted:
        stride //= 2
    visited = np.cumsum(np.where(np.arange(len(sizes)) % stride == _MIDDLING % stride, sizes, 0))
    return np.minimum(sizes, np.diff(np.floor(visited * (wanted / visited[-1]) + 0.5).astype(np.int64), prepend=0))
