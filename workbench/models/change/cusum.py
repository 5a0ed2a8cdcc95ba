"""Page's CUSUM, in both directions, on values standardized by all those since the last change.

For a shift s, the sum adds s z - log E[exp(s z)] and never falls below 0. For Gaussian z that is the textbook
s (z - s/2). Here the expectation is measured, so that the sum stays a log likelihood ratio, and false alarms stay rare,
on skewed and 0/1 values too. Sums are kept as their exponentials. It takes constant time and memory.
"""

from typing import Annotated

import numpy as np

from workbench.core.base.kernels import Floats, Floats2, Floats3, Floats4, Index, Ints, inlined, kernel
from workbench.core.base.state import Field, stateful
from workbench.core.rows.slots import rearranged
from workbench.models.change import wandering
from workbench.models.change.detector import EVIDENCE, Detector
from workbench.models.change.wandering import Rule

SHIFT, THRESHOLD = 0.25, EVIDENCE

_SIZES = 3
"""There is a sum up and a sum down for the shift, for twice that, and so on."""
_WARM_UP = 20
_REACH = 3.0
"""A value counts as at most this many deviations beyond the shift, so that a lone outlier is no change."""
_COUNT, _MEAN, _SQUARES = range(3)
"""Of the level, which is that of all the values since the last change."""
_RATIO, _EXPECTED, _ALLOWANCE, _RUN, _RUN_TOTAL, _BASE = range(6)
"""Of each sum. Its run is the values since it was last 0, and its base the mean before them."""


@stateful("cusum")
class Cusum(Detector):
    """`shift` is the smallest to look for, in standard deviations, and `threshold` a log likelihood ratio."""

    _levels: Annotated[Floats2, Field("levels", shape=("slots", ...))]
    _sums: Annotated[Floats3, Field("sums", shape=("slots", ...))]

    def __init__(self, shift: float = SHIFT, threshold: float = THRESHOLD, *, independent: bool = False) -> None:
        self._shift, self._most = shift, float(np.exp(threshold))
        self._levels, self._sums = np.zeros((1, _SQUARES + 1)), np.zeros((1, 2 * _SIZES, _BASE + 1))
        super().__init__(threshold, independent=independent)

    @property
    def nbytes(self) -> int:
        return super().nbytes + self._levels.nbytes + self._sums.nbytes

    def rearrange(self, kept: Ints, room: int) -> None:
        super().rearrange(kept, room)
        self._levels, self._sums = rearranged(self._levels, kept, room), rearranged(self._sums, kept, room)

    def _scan(self, slots: Ints, values: Floats, found: Floats2) -> int:
        return _scan(self._levels, self._sums, self._moves, slots, values, self._shift, self._most, self._rule, found)


@inlined
def _standardized(value: float, level: Floats, most: float) -> float:
    gap = value - level[_MEAN]
    return min(max(gap / np.sqrt(level[_SQUARES] / (level[_COUNT] - 1)), -most), most) if gap else 0.0


@inlined
def _start(sums: Floats2, shift: float) -> None:
    """The values of the warm-up count as Gaussian, with a mean that may be off by two standard errors."""
    for at in range(len(sums)):
        size = shift * 2 ** (at // 2)
        sums[at, _RATIO], sums[at, _EXPECTED] = 1, np.exp(size * size / 2 + 2 * size / np.sqrt(_WARM_UP))


@inlined
def _climb(sums: Floats2, at: int, factor: float, value: float, level: Floats) -> None:
    """A run is judged by what was expected before it, lest it explain itself away, unless few values came before."""
    if sums[at, _RATIO] == 1:
        sums[at, _RUN], sums[at, _RUN_TOTAL], sums[at, _BASE] = 0, 0, level[_MEAN]
    if not sums[at, _RUN] or 2 * sums[at, _RUN] > level[_COUNT]:
        sums[at, _ALLOWANCE] = 1 / sums[at, _EXPECTED]
    sums[at, _RATIO] = max(1.0, sums[at, _RATIO] * factor * sums[at, _ALLOWANCE])
    sums[at, _EXPECTED] += (factor - sums[at, _EXPECTED]) * (1 / (level[_COUNT] + 1))
    sums[at, _RUN] += 1
    sums[at, _RUN_TOTAL] += value


@inlined
def _highest(sums: Floats2) -> int:
    highest = 0
    for at in range(2 * _SIZES):
        highest = at if sums[at, _RATIO] > sums[highest, _RATIO] else highest
    return highest


@inlined
def _clear(level: Floats) -> None:
    level[_COUNT] = level[_MEAN] = level[_SQUARES] = 0


@inlined
def _add(level: Floats, sums: Floats2, value: float, shift: float, most: float) -> tuple[bool, float, float]:
    """To one slot. Whether there is a change, and if so the means before and after it."""
    if level[_COUNT] == _WARM_UP:
        _start(sums, shift)
    if level[_COUNT] >= _WARM_UP:
        up = np.exp(shift * _standardized(value, level, shift + _REACH))
        down = 1 / up
        for size in range(_SIZES):
            _climb(sums, 2 * size, up, value, level)
            _climb(sums, 2 * size + 1, down, value, level)
            up, down = up * up, down * down
        highest = _highest(sums)
        if sums[highest, _RATIO] > most:
            _clear(level)
            return True, sums[highest, _BASE], sums[highest, _RUN_TOTAL] / sums[highest, _RUN]
    gap = value - level[_MEAN]
    level[_COUNT] += 1
    level[_MEAN] += gap / level[_COUNT]
    level[_SQUARES] += gap * (value - level[_MEAN])
    return False, np.nan, np.nan


@kernel
def _scan(
    levels: Floats2,
    sums: Floats3,
    moves: Floats4,
    slots: Ints,
    values: Floats,
    shift: float,
    most: float,
    rule: Rule,
    found: Floats2,
) -> int:
    changes = 0
    for at, value in enumerate(values):
        if not np.isnan(value):
            slot = Index(slots[at])
            has_changed, before, after = _add(levels[slot], sums[slot], value, shift, most)
            shown, before, after = wandering.judge(moves, slot, value, rule, has_changed, before, after)
            if shown:
                _clear(levels[slot])
                found[changes] = float(at), before, after, np.nan
                changes += 1
    return changes
