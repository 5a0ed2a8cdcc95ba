"""A noisy series as a curve of bounded length."""

from typing import Annotated, Any

import numpy as np

from workbench.core.base.kernels import Floats, Floats2, Ints
from workbench.core.base.state import UNSAVED, Field, after_restore, insist, stateful

_MOST_POINTS = 512


def _upgrade(fields: dict[str, Any], version: int) -> dict[str, Any]:
    return fields | {"lowest": None}


@stateful("trace", version=2, upgrade=_upgrade)
class Trace:
    """The mean and extremes of each stretch of values. Stretches start as `least` values, and double when too many.

    Thinning would keep the noise and lose the level, or a spike.
    """

    stretch: Annotated[int, Field("stretch", least=1)]
    _seen: Annotated[int, Field("seen")]
    _sums: Annotated[Floats, Field("sums", shape=(_MOST_POINTS,))]
    _highest: Annotated[Floats, Field("highest", shape=(_MOST_POINTS,))]
    _ends: Annotated[Floats, Field("ends", shape=(_MOST_POINTS,))]
    _lowest: Annotated[Floats, UNSAVED]

    def __init__(self, least: int = 1) -> None:
        self.stretch, self._seen = least, 0
        self._sums, self._lowest, self._highest, self._ends = np.zeros((4, _MOST_POINTS))

    @property
    def _saved_lowest(self) -> Annotated[Floats | None, Field("lowest", shape=(_MOST_POINTS,))]:
        return self._lowest

    @_saved_lowest.setter
    def _saved_lowest(self, lowest: Floats | None) -> None:
        """An earlier version kept none, so its means must do."""
        counts = np.clip(self._seen - self.stretch * np.arange(_MOST_POINTS, dtype=np.float64), 1, self.stretch)
        self._lowest = self._sums / counts if lowest is None else lowest

    @after_restore
    def _check(self) -> None:
        insist(self._seen <= self.stretch * _MOST_POINTS, "seen")

    @property
    def nbytes(self) -> int:
        return 4 * self._sums.nbytes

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
        sums, lowest, highest = (it.reduceat(values, starts) for it in (np.add, np.minimum, np.maximum))
        if begun:
            sums[0], highest[0] = sums[0] + self._sums[first], max(highest[0], self._highest[first])
            lowest[0] = min(lowest[0], self._lowest[first])
        places = slice(first, first + len(starts))
        self._sums[places], self._lowest[places], self._highest[places] = sums, lowest, highest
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

    def band(self) -> Floats2 | None:
        """The `band` of a line through the means, unless those are the values themselves."""
        ends, highest = self.peaks().T
        return None if self.stretch == 1 else np.column_stack((ends, self._lowest[: len(ends)], highest))

    def _halve(self) -> None:
        used = -(-self._seen // self.stretch)
        fields = (self._sums, self._lowest, self._highest, self._ends)
        for field, merge in zip(fields, (np.add, np.minimum, np.maximum, np.maximum), strict=True):
            field[: (used + 1) // 2] = merge.reduceat(field[:used], np.arange(0, used, 2))
        self.stretch *= 2
