"""Bifet and Gavaldà's ADWIN: a window that grows until its two ends have different means, and then drops the older.

The window is a line of buckets that double in size with age: memory, and time for a value, are logarithmic in it.
There are two ways to feed it:

- `add_flag` is the paper's, for 0 and 1, such as a tree's mistakes. It drops the oldest bucket while any cut is left.
- `add_value` is for numbers of any scale. Where the paper's bound takes values to lie between 0 and 1, its unit is the
  window's E|d|³ / E[d²], where d is a value less the mean. That is about 1 for rare flags, and 1.6 deviations for
  Gaussian values. It drops all that is before the strongest cut, so that one change is reported once.
"""

from typing import Annotated, NamedTuple

import numpy as np

from workbench.core.base.kernels import Floats, Floats2, Floats3, Floats4, Index, Ints, Ints2, inlined, kernel
from workbench.core.base.state import UNSAVED, Field, insist, record, stateful
from workbench.core.rows.slots import rearranged
from workbench.models.change import wandering
from workbench.models.change.detector import EVIDENCE, Detector
from workbench.models.change.wandering import Rule

DELTA = 0.002

_VALUE_STEP, _VALUE_ALIKE, _VALUE_ROOM = 16, 5, 200
_FLAG_STEP, _FLAG_ALIKE, _FLAG_ROOM = 32, 4, 64
"""A new bucket has STEP entries. When over ALIKE are of one size, the oldest two merge. A window has ROOM buckets."""
_COUNT, _MEAN, _SQUARES, _CUBES = range(4)
"""Of a bucket. Squares are about its own mean, and cubes about the window's when it was made. Flags need neither."""
_BUCKETS, _WAITING = range(2)


class Adwins(NamedTuple):
    """A window for each slot."""

    sizes: Ints2
    """How many BUCKETS there are, and how many entries are WAITING to fill the next."""
    waiting: Floats2
    """The waiting values, or the sum of the waiting flags."""
    buckets: Floats3
    """Oldest first."""


@record("adwin windows")
class PackedAdwins(NamedTuple):
    """Windows as they are stored, with only the buckets in use, one window's after another's."""

    sizes: Annotated[Ints2, Field("sizes", shape=("windows", 2))]
    waiting: Annotated[Floats2, Field("waiting", shape=("windows", None))]
    buckets: Annotated[Floats2, Field("buckets", shape=(None, None))]


def empty(slots: int, *, of_flags: bool) -> Adwins:
    waiting, buckets = (1, (_FLAG_ROOM, _MEAN + 1)) if of_flags else (_VALUE_STEP, (_VALUE_ROOM, _CUBES + 1))
    return Adwins(np.zeros((slots, 2), np.int64), np.zeros((slots, waiting)), np.zeros((slots, *buckets)))


def packed(windows: Adwins, slots: Ints | slice = slice(None)) -> PackedAdwins:
    slots = np.arange(len(windows.sizes))[slots]
    owners, places = np.nonzero(np.arange(windows.buckets.shape[1]) < windows.sizes[slots, _BUCKETS, None])
    return PackedAdwins(windows.sizes[slots], windows.waiting[slots], windows.buckets[slots[owners], places])


def unpacked(stored: PackedAdwins, slots: int, *, of_flags: bool) -> Adwins:
    """Raises Misfit."""
    _, waiting, buckets = empty(slots, of_flags=of_flags)
    (_, room, fields), step = buckets.shape, _FLAG_STEP if of_flags else _VALUE_STEP
    insist(stored.waiting.shape == waiting.shape and np.all(stored.sizes <= (room, step - 1)), "sizes")
    insist(stored.buckets.shape == (stored.sizes[:, _BUCKETS].sum(), fields), "buckets")
    insist((step <= stored.buckets[:, _COUNT]) & (stored.buckets[:, _COUNT] < 2.0**63), "buckets")
    buckets[np.arange(room) < stored.sizes[:, _BUCKETS, None]] = stored.buckets
    return Adwins(stored.sizes, stored.waiting, buckets)


@stateful("adwin")
class Adwin(Detector):
    """`delta` bounds the chance that one test of a steady window cuts it."""

    _windows: Annotated[Adwins, UNSAVED]

    def __init__(self, delta: float = DELTA, *, independent: bool = False) -> None:
        self._delta, self._windows = delta, empty(1, of_flags=False)
        super().__init__(EVIDENCE + float(np.log(DELTA / delta)), independent=independent)

    @property
    def nbytes(self) -> int:
        return super().nbytes + sum(array.nbytes for array in self._windows)

    @property
    def width(self) -> int:
        """Of the first slot's window."""
        buckets, waiting = self._windows.sizes[0]
        return int(self._windows.buckets[0, :buckets, _COUNT].sum() + waiting)

    @property
    def _stored(self) -> Annotated[PackedAdwins, Field("windows")]:
        return packed(self._windows)

    @_stored.setter
    def _stored(self, stored: PackedAdwins) -> None:
        self._windows = unpacked(stored, self.room, of_flags=False)

    def rearrange(self, kept: Ints, room: int) -> None:
        super().rearrange(kept, room)
        self._windows = Adwins._make(rearranged(array, kept, room) for array in self._windows)

    def _scan(self, slots: Ints, values: Floats, found: Floats2) -> int:
        return _scan(self._windows, self._moves, slots, values, self._delta, self._rule, found)


@inlined
def _mean(buckets: Floats2, first: int, stop: int) -> tuple[float, float]:
    """With the count. Sums are taken from one bucket's mean, so that equal values have exactly their own."""
    count = total = 0.0
    for at in range(first, stop):
        count += buckets[at, _COUNT]
        total += buckets[at, _COUNT] * (buckets[at, _MEAN] - buckets[first, _MEAN])
    return buckets[first, _MEAN] + total / count, count


@inlined
def _remove(buckets: Floats2, first: int, stop: int, used: int) -> int:
    """Like the other functions that change `buckets`, it returns how many are then in use."""
    for at in range(stop, used):
        for field in range(buckets.shape[1]):
            buckets[at - stop + first, field] = buckets[at, field]
    return used - stop + first


@inlined
def _append(buckets: Floats2, used: int, count: int, mean: float) -> int:
    if used == len(buckets):
        used = _remove(buckets, 0, 1, used)
    buckets[used, _COUNT], buckets[used, _MEAN] = count, mean
    return used + 1


@inlined
def _append_values(buckets: Floats2, used: int, values: Floats) -> int:
    """Cubes are kept as their root mean, which cannot overflow."""
    total = squares = cubes = reach = 0.0
    for value in values:
        total += value - values[0]
    used = _append(buckets, used, _VALUE_STEP, values[0] + total / _VALUE_STEP)
    mean = _mean(buckets, 0, used)[0]
    for value in values:
        squares += (value - buckets[used - 1, _MEAN]) ** 2
        reach = max(reach, abs(value - mean))
    for value in values:
        cubes += abs((value - mean) / reach) ** 3 if reach else 0.0
    buckets[used - 1, _SQUARES], buckets[used - 1, _CUBES] = squares, reach * np.cbrt(cubes / _VALUE_STEP)
    return used


@inlined
def _compress(buckets: Floats2, used: int, alike: int) -> int:
    at = used - 1
    while at >= alike and buckets[at - alike, _COUNT] == buckets[at, _COUNT]:
        at -= alike
        gap = buckets[at + 1, _MEAN] - buckets[at, _MEAN]
        if buckets.shape[1] > _SQUARES:
            buckets[at, _SQUARES] += buckets[at + 1, _SQUARES] + gap * gap * buckets[at, _COUNT] / 2
            larger = max(buckets[at, _CUBES], buckets[at + 1, _CUBES])
            ratio = min(buckets[at, _CUBES], buckets[at + 1, _CUBES]) / larger if larger else 0.0
            buckets[at, _CUBES] = larger * np.cbrt((1 + ratio**3) / 2)
        buckets[at, _MEAN] += gap / 2
        buckets[at, _COUNT] *= 2
        used = _remove(buckets, at + 1, at + 2, used)
    return used


@inlined
def _scale(buckets: Floats2, used: int, mean: float, count: float) -> tuple[float, float]:
    """The deviation of a window of values, and the unit of the bound in such deviations."""
    squares = unit = 0.0
    for at in range(used):
        squares += buckets[at, _SQUARES] + buckets[at, _COUNT] * (buckets[at, _MEAN] - mean) ** 2
    deviation = np.sqrt(squares / count)
    for at in range(used):
        unit += buckets[at, _COUNT] / count * (buckets[at, _CUBES] / deviation) ** 3
    return deviation, unit


@inlined
def _cut(buckets: Floats2, used: int, delta: float, of_flags: bool) -> int:
    """The first bucket of the newer part, where the two parts differ beyond chance, or 0 if they nowhere do.

    It is the oldest such cut for flags, and the strongest for values.
    """
    mean, count = _mean(buckets, 0, used)
    if of_flags:
        deviation = np.sqrt(mean * (1 - mean))
        unit = 1 / deviation
    else:
        deviation, unit = _scale(buckets, used, mean, count)
    if not deviation:
        return 0
    margin, cut, most = np.log(2 * np.log(count) / delta), 0, 1.0
    older = excess = 0.0
    for at in range(1, used):
        older += buckets[at - 1, _COUNT]
        excess += buckets[at - 1, _COUNT] * (buckets[at - 1, _MEAN] - mean) / deviation
        spread = count / (older * (count - older))
        beyond = abs(excess) * spread / (np.sqrt(2 * spread * margin) + 2 / 3 * spread * margin * unit)
        if beyond > most:
            cut, most = at, beyond
            if of_flags:
                break
    return cut


@inlined
def clear(windows: Adwins, slot: int | Index) -> None:
    windows.sizes[slot, _BUCKETS] = windows.sizes[slot, _WAITING] = windows.waiting[slot, 0] = 0


@inlined
def add_flag(windows: Adwins, slot: Index, flag: bool, delta: float) -> float:
    """How much the share of ones has just been found to have risen: below 0 if it fell, and usually 0."""
    windows.waiting[slot, 0] += flag
    windows.sizes[slot, _WAITING] += 1
    if windows.sizes[slot, _WAITING] < _FLAG_STEP:
        return 0.0
    buckets, rise = windows.buckets[slot], 0.0
    used = _append(buckets, windows.sizes[slot, _BUCKETS], _FLAG_STEP, windows.waiting[slot, 0] / _FLAG_STEP)
    used = _compress(buckets, used, _FLAG_ALIKE)
    while True:
        cut = _cut(buckets, used, delta, True)
        if not cut:
            break
        if not rise:
            rise = _mean(buckets, cut, used)[0] - _mean(buckets, 0, cut)[0]
        used = _remove(buckets, 0, 1, used)
    clear(windows, slot)
    windows.sizes[slot, _BUCKETS] = used
    return rise


@inlined
def add_value(windows: Adwins, slot: Index, value: float, delta: float) -> tuple[bool, float, float]:
    """Whether the window has been cut, and if so the means before and after the cut."""
    windows.waiting[slot, windows.sizes[slot, _WAITING]] = value
    windows.sizes[slot, _WAITING] += 1
    if windows.sizes[slot, _WAITING] < _VALUE_STEP:
        return False, np.nan, np.nan
    buckets, before, after = windows.buckets[slot], np.nan, np.nan
    used = _append_values(buckets, windows.sizes[slot, _BUCKETS], windows.waiting[slot])
    used = _compress(buckets, used, _VALUE_ALIKE)
    cut = _cut(buckets, used, delta, False)
    if cut:
        before, after = _mean(buckets, 0, cut)[0], _mean(buckets, cut, used)[0]
        # The bucket at the cut may hold the last of the old values, which would be reported a second time.
        used = _remove(buckets, 0, cut + 1, used)
    windows.sizes[slot, _BUCKETS], windows.sizes[slot, _WAITING] = used, 0
    return cut > 0, before, after


@kernel
def _scan(
    windows: Adwins, moves: Floats4, slots: Ints, values: Floats, delta: float, rule: Rule, found: Floats2
) -> int:
    changes = 0
    for at, value in enumerate(values):
        if not np.isnan(value):
            slot = Index(slots[at])
            has_changed, before, after = add_value(windows, slot, value, delta)
            shown, before, after = wandering.judge(moves, slot, value, rule, has_changed, before, after)
            if shown == wandering.MOVED:
                clear(windows, slot)
            if shown:
                found[changes] = float(at), before, after, np.nan
                changes += 1
    return changes
