"""Keeping one wild value from inflating a deviation, which would blind a detector for good."""

from typing import Annotated, NamedTuple

import numpy as np

from workbench.core.base.kernels import Floats, Floats2, Index, Ints, inlined, kernel
from workbench.core.base.state import Field, record
from workbench.core.rows.slots import rearranged

_PROBES = 8
"""The first values only show the range, as there is nothing yet to judge them by."""
_BLOCK = 512
_LARGEST = 1e140
_LOW, _HIGH, _EARLIER_LOW, _EARLIER_HIGH = range(4)


@record("recent ranges")
class Ranges(NamedTuple):
    """For each slot: how many values it has seen, and the extremes of this block of them and of the one before."""

    seen: Annotated[Ints, Field("seen", shape=("slots",))]
    extremes: Annotated[Floats2, Field("extremes", shape=("slots", 4))]

    def rearranged(self, kept: Ints, room: int) -> "Ranges":
        return Ranges(rearranged(self.seen, kept, room), rearranged(self.extremes, kept, room, no_ranges().extremes))


def no_ranges() -> Ranges:
    return Ranges(np.zeros(1, np.int64), np.tile([np.inf, -np.inf], (1, 2)))


@inlined
def _clamped(ranges: Ranges, slot: Index, value: float) -> float:
    """The value, pulled in to within one range of the range of the last block or two. NaN if it is passed over."""
    if not abs(value) <= _LARGEST:
        return np.nan
    extremes = ranges.extremes[slot]
    low, high = min(extremes[_LOW], extremes[_EARLIER_LOW]), max(extremes[_HIGH], extremes[_EARLIER_HIGH])
    extremes[_LOW], extremes[_HIGH] = min(extremes[_LOW], value), max(extremes[_HIGH], value)
    ranges.seen[slot] += 1
    if not ranges.seen[slot] % _BLOCK:
        extremes[_EARLIER_LOW], extremes[_EARLIER_HIGH] = extremes[_LOW], extremes[_HIGH]
        extremes[_LOW], extremes[_HIGH] = np.inf, -np.inf
    if ranges.seen[slot] <= _PROBES:
        return np.nan
    return min(max(value, low - (high - low)), high + (high - low)) if high > low else value


@kernel
def clamp(ranges: Ranges, slots: Ints, values: Floats) -> None:
    for at in range(len(values)):
        values[at] = _clamped(ranges, Index(slots[at]), values[at])
