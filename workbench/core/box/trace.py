"""A noisy series as a curve of bounded length."""

from typing import Annotated

import numpy as np

from workbench.core.base.kernels import Floats, Floats2, Ints
from workbench.core.base.state import Field, after_restore, insist, stateful

_MOST_POINTS = 512


@stateful("trace")
class Trace:
    """The mean and the highest of each stretch of values. Stretches start as `least` values, and double when too many.

    Thinning would keep the noise and lose the level, or a spike.
    """

    stretch: Annotated[int, Field("stretch", least=1)]
    _seen: Annotated[int, Field("seen")]
    _sums: Annotated[Floats, Field("sums", shape=(_MOST_POINTS,))]
    _highest: Annotated[Floats, Field("highest", shape=(_MOST_POINTS,))]
    _ends: Annotated[Floats, Field("ends", shape=(_MOST_POINTS,))]

    def __init__(self, least: int = 1) -> None:
        self.stretch, self._seen = least, 0
        self._sums, self._highest, self._ends = np.zeros((3, _MOST_POINTS))

    @after_restore
    def _check(self) -> None:
        insist(self._seen <= self.stretch * _MOST_POINTS, "seen")

    @property
    def nbytes(self) -> int:
        return 3 * self._sums.nbytes

    def extend(self, positions: Ints, values: Floats) -> None:
        """NaN is passed over."""
        if not (known := ~np.isnan(values)).all():
            positions, values = positions[known], values[known]
        if not len(values):
            return
        while self._seen + len(values) > self.stretch * _MOST_POINTS:
            self._halve()
        first, begun = divmod(self._seen, self.stretch)
        starts = np.maximum(np.arange(-begun, len(values), self.stretch), 0)
        sums, highest = np.add.reduceat(values, starts), np.maximum.reduceat(values, starts)
        if begun:
            sums[0], highest[0] = sums[0] + self._sums[first], max(highest[0], self._highest[first])
        places = slice(first, first + len(starts))
        self._sums[places], self._highest[places] = sums, highest
        self._ends[places] = positions[np.append(starts[1:], len(values)) - 1]
        self._seen += len(values)

    def means(self) -> Floats2:
        """The means by position. A last stretch under half full is left out as too noisy, unless it is alone."""
        points = max((self._seen + self.stretch // 2) // self.stretch, min(self._seen, 1))
        counts = np.minimum(self.stretch, self._seen - self.stretch * np.arange(points))
        return np.column_stack((self._ends[:points], self._sums[:points] / counts))

    def peaks(self) -> Floats2:
        points = -(-self._seen // self.stretch)
        return np.column_stack((self._ends[:points], self._highest[:points]))

    def _halve(self) -> None:
        used = -(-self._seen // self.stretch)
        for field, merge in ((self._sums, np.add), (self._highest, np.maximum), (self._ends, np.maximum)):
            field[: (used + 1) // 2] = merge.reduceat(field[:used], np.arange(0, used, 2))
        self.stretch *= 2
