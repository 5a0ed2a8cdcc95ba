"""What both kinds of histogram do."""

from typing import NamedTuple

import numpy as np

from workbench.core.base.kernels import Floats, Ints, load_kernels
from workbench.core.rows.tail import Tail


class Reading(NamedTuple):
    """There is one more edge than counts, unless there are none."""

    edges: Floats
    counts: Ints


NOTHING = Reading(np.empty(0), np.empty(0, np.int64))


class Buckets:
    """A histogram of records `first` to `stop`, which moves a record at a time, so never depends on batches.

    If it `has_window`, it keeps the window's values, to take each out again. NaN takes up room but is not counted.
    """

    def __init__(self, buckets: int, *, has_window: bool) -> None:
        self._buckets, self._has_window = buckets, has_window
        self._values = Tail(np.float64)
        self._first = self.stop = 0

    @property
    def nbytes(self) -> int:
        return self._values.nbytes

    def load(self) -> None:
        load_kernels(type(self).__module__)

    def offer(self, values: Floats) -> None:
        """The next records, which `add` then takes in."""
        self._values.forget(self._first if self._has_window else self.stop)
        self._values.append(values)

    def add(self, firsts: Ints) -> None:
        """Take in a record for each of `firsts`, which says where the window then begins."""
        self._move(firsts, 1)

    def expire(self, first: int) -> None:
        if first > self._first:
            self._move(np.array([first]), 0)

    def read(self) -> Reading:
        raise NotImplementedError

    def quantiles(self, shares: Floats) -> Floats:
        """It must have values."""
        raise NotImplementedError

    def count_between(self, low: float, high: float) -> float:
        """Both ends included."""
        raise NotImplementedError

    def _move(self, firsts: Ints, step: int) -> None:
        if len(firsts):
            origin = self._values.first
            self._advance(self._values.kept(), self._first - origin, self.stop - origin, firsts - origin, step)
            self._first, self.stop = max(self._first, int(firsts[-1])), self.stop + step * len(firsts)

    def _advance(self, values: Floats, first: int, stop: int, firsts: Ints, step: int) -> None:
        """For each of `firsts`: insert the value at `stop` if `step` is 1, then delete those before that first."""
        raise NotImplementedError
