"""What both methods of making a histogram do, and the window of values that they are given."""

from typing import Annotated, NamedTuple

import numpy as np

from workbench.core.base.kernels import Floats, Ints, load_kernels
from workbench.core.base.state import Field, after_restore, insist, stateful
from workbench.core.rows.columns import LARGEST
from workbench.core.rows.tail import Tail

SLOTS, SLOT = 1, 0
"""A method's arrays have a leading axis, with a slot for each series that it counts. A box uses one."""

FARTHEST = 2 * LARGEST
"""No value is further from 0, even the difference of two."""


class BucketCounts(NamedTuple):
    """There is one more edge than counts, unless there are none."""

    edges: Floats
    counts: Ints


NOTHING = BucketCounts(np.empty(0), np.empty(0, np.int64))


class HistogramMethod:
    """Moves a record at a time, so never depends on batches. NaN takes up room in a window but is not counted.

    If it `has_window`, it is shown the window's values, to take each out again. Otherwise `window` is always empty.
    """

    def __init__(self, buckets: int, *, has_window: bool) -> None:
        self._buckets, self.has_window = buckets, has_window

    @property
    def nbytes(self) -> int:
        raise NotImplementedError

    def load(self) -> None:
        load_kernels(type(self).__module__)

    def check(self, slot: int, window: Floats) -> None:
        """Raises Misfit unless a slot that has been restored could be that of this window."""
        raise NotImplementedError

    def advance(self, slot: int, values: Floats, origin: int, stop: int, firsts: Ints, step: int) -> None:
        """For each of `firsts`: insert the value at `stop` if `step` is 1, then delete those before that first.

        `values` has the window, up to `stop`, and then those that are to come. It begins at the record `origin`.
        """
        raise NotImplementedError

    def read(self, slot: int, window: Floats) -> BucketCounts:
        raise NotImplementedError

    def quantiles(self, slot: int, reading: BucketCounts, shares: Floats) -> Floats:
        """The slot's `reading` must have values."""
        raise NotImplementedError

    def count_between(self, slot: int, reading: BucketCounts, low: float, high: float) -> float:
        """Both ends included."""
        raise NotImplementedError


@stateful("moving histogram")
class MovingHistogram:
    """A histogram of the records before `stop`, which keeps the values of its window for its method."""

    _values: Annotated[Tail, Field("values")]
    method: Annotated[HistogramMethod, Field("method")]

    def __init__(self, method: HistogramMethod) -> None:
        self.method, self._values, self.stop = method, Tail(np.float64), 0

    @after_restore
    def _check(self) -> None:
        self.stop, window = self._values.stop, self._values.kept()
        insist(not (np.abs(window) > FARTHEST).any() and (self.method.has_window or not len(window)), "values")
        self.method.check(SLOT, window)

    @property
    def nbytes(self) -> int:
        return self._values.nbytes + self.method.nbytes

    def offer(self, values: Floats) -> None:
        """The next records, which `add` must then take in."""
        self._values.append(values)

    def add(self, firsts: Ints) -> None:
        """Take in a record for each of `firsts`, which says where the window then begins."""
        if len(firsts):
            self._move(firsts, 1)

    def expire(self, first: int) -> None:
        if first > self._values.first:
            self._move(np.array([first]), 0)

    def read(self) -> BucketCounts:
        return self.method.read(SLOT, self._values.between(self._values.first, self.stop))

    def _move(self, firsts: Ints, step: int) -> None:
        origin = self._values.first
        self.method.advance(SLOT, self._values.kept(), origin, self.stop - origin, firsts - origin, step)
        self.stop += step * len(firsts)
        self._values.forget(int(firsts[-1]) if self.method.has_window else self.stop)
