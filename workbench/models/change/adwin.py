"""Bifet and Gavaldà's ADWIN: a window that grows until its two ends have different means, and then drops the older.

The paper's bound takes values to lie between 0 and 1. Here that unit is the window's E|d|³ / E[d²], where d is a value
less the mean. It is about 1 for rare 0/1 flags and 1.6 deviations for Gaussian values, so no scale is assumed.

The window is a line of buckets that double in size with age: memory, and time for a value, are logarithmic in it.
"""

import numpy as np

from workbench.core.base.kernels import Floats, Floats2, inlined, kernel
from workbench.models.change.detector import Detector

DELTA = 0.002

_STEP, _ALIKE, _ROOM = 16, 5, 200
"""A new bucket has `_STEP` values. When over `_ALIKE` are of one size, the oldest two merge."""
_COUNT, _MEAN, _SQUARES, _CUBES = range(4)
"""Of a bucket. Squares are about its own mean, and cubes about the window's when it was made."""


class Adwin(Detector):
    """`delta` bounds the chance that one test of a steady window cuts it."""

    def __init__(self, delta: float = DELTA) -> None:
        self._delta = delta
        super().__init__()

    @property
    def nbytes(self) -> int:
        return super().nbytes + self._buckets.nbytes + self._newest.nbytes

    def reset(self) -> None:
        super().reset()
        self._buckets, self._newest = np.zeros((_ROOM, _CUBES + 1)), np.zeros(_STEP)
        self._used = np.zeros(2)
        """How many buckets there are, and how many values that are not yet in one."""

    @property
    def width(self) -> int:
        return int(self._buckets[: int(self._used[0]), _COUNT].sum() + self._used[1])

    def _scan(self, values: Floats, found: Floats2) -> int:
        return _scan(values, self._buckets, self._newest, self._used, self._delta, found)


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
    for at in range(stop, used):
        for field in range(_CUBES + 1):
            buckets[at - stop + first, field] = buckets[at, field]
    return used - stop + first


@inlined
def _append(buckets: Floats2, used: int, values: Floats) -> int:
    """Cubes are kept as their root mean, which cannot overflow."""
    total = squares = cubes = 0.0
    for value in values:
        total += value - values[0]
    buckets[used, _COUNT], buckets[used, _MEAN] = _STEP, values[0] + total / _STEP
    mean, reach = _mean(buckets, 0, used + 1)[0], 0.0
    for value in values:
        squares += (value - buckets[used, _MEAN]) ** 2
        reach = max(reach, abs(value - mean))
    for value in values:
        cubes += abs((value - mean) / reach) ** 3 if reach else 0.0
    buckets[used, _SQUARES], buckets[used, _CUBES] = squares, reach * np.cbrt(cubes / _STEP)
    return used + 1


@inlined
def _compress(buckets: Floats2, used: int) -> int:
    at = used - 1
    while at >= _ALIKE and buckets[at - _ALIKE, _COUNT] == buckets[at, _COUNT]:
        at -= _ALIKE
        gap = buckets[at + 1, _MEAN] - buckets[at, _MEAN]
        buckets[at, _SQUARES] += buckets[at + 1, _SQUARES] + gap * gap * buckets[at, _COUNT] / 2
        buckets[at, _MEAN] += gap / 2
        buckets[at, _COUNT] *= 2
        larger = max(buckets[at, _CUBES], buckets[at + 1, _CUBES])
        ratio = min(buckets[at, _CUBES], buckets[at + 1, _CUBES]) / larger if larger else 0.0
        buckets[at, _CUBES] = larger * np.cbrt((1 + ratio**3) / 2)
        used = _remove(buckets, at + 1, at + 2, used)
    return _remove(buckets, 0, 1, used) if used == _ROOM else used


@inlined
def _best_cut(buckets: Floats2, used: int, delta: float) -> int:
    """The first bucket of the newer part, where the parts differ by most beyond chance, or 0 if they nowhere do."""
    mean, count = _mean(buckets, 0, used)
    squares = 0.0
    for at in range(used):
        squares += buckets[at, _SQUARES] + buckets[at, _COUNT] * (buckets[at, _MEAN] - mean) ** 2
    if not squares:
        return 0
    deviation, unit = np.sqrt(squares / count), 0.0
    for at in range(used):
        unit += buckets[at, _COUNT] / count * (buckets[at, _CUBES] / deviation) ** 3
    margin, cut, most = np.log(2 * np.log(count) / delta), 0, 1.0
    older = excess = 0.0
    for at in range(1, used):
        older += buckets[at - 1, _COUNT]
        excess += buckets[at - 1, _COUNT] * (buckets[at - 1, _MEAN] - mean) / deviation
        spread = count / (older * (count - older))
        beyond = abs(excess) * spread / (np.sqrt(2 * spread * margin) + 2 / 3 * spread * margin * unit)
        if beyond > most:
            cut, most = at, beyond
    return cut


@kernel
def _scan(values: Floats, buckets: Floats2, newest: Floats, used: Floats, delta: float, found: Floats2) -> int:
    changes, kept, waiting = 0, int(used[0]), int(used[1])
    for at, value in enumerate(values):
        if np.isnan(value):
            continue
        newest[waiting] = value
        waiting = (waiting + 1) % _STEP
        if not waiting:
            kept = _compress(buckets, _append(buckets, kept, newest))
            cut = _best_cut(buckets, kept, delta)
            if cut:
                found[changes] = float(at), _mean(buckets, 0, cut)[0], _mean(buckets, cut, kept)[0], np.nan
                changes += 1
                # The bucket at the cut may hold the last of the old values, which would be reported a second time.
                kept = _remove(buckets, 0, cut + 1, kept)
    used[0], used[1] = kept, waiting
    return changes
