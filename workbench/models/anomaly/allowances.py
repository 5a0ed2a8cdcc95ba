"""What is new to a sample of rows, but no anomaly. Such values are left out before a row is scored.

- A *meter* only rises or only falls, so it counts only where it goes back or leaps.
- A number may creep out of the range seen so far, while the sample is young.
- A column that moves *in stretches*, as a weekday does, may do so always. Only a stretch's first row counts.
- A rare category stops counting once it comes far more often than it did in the sample.
"""

from typing import Annotated

import numpy as np
from numpy.typing import NDArray

from workbench.core.base.kernels import Floats, Floats2, Floats3, Floats4, Ints, inlined, kernel
from workbench.core.base.state import Field, stateful
from workbench.core.rows.slots import rearranged
from workbench.models.anomaly.neighbours import MEASURED, POINTS, sample_of
from workbench.models.anomaly.scales import SLIGHT, resolution, stretches

_PLAIN, _CREEPING, _IN_STRETCHES, _METER = range(4)
_KIND, _LAST, _ANCHOR, _LOW, _HIGH, _STEP = range(6)
"""Of a column. Its anchor is the last value that kept within a step, or for a meter the one before a fault.

A meter's low and high are the limits of its steps.
"""
_UNSEEN = (_PLAIN, np.nan, np.nan, 0, 0, 0)
_LEAP, _CREEP = 10.0, 4.0
"""In a meter's largest usual steps, and in another number's mean steps."""
_CATEGORY, _SIGHTINGS, _SHARE = range(3)
_PLACES, _RARE, _FREE_SIGHTINGS, _SURGE = 251, 0.05, 3, 4.0


@stateful("allowances")
class Allowances:
    """For rows of `width` columns, of which the first are `numbers` and the rest hashed categories.

    Each stream of rows has a slot. The owner gives the size "room".
    """

    _columns: Annotated[Floats3, Field("columns", shape=("room", ...))]
    _categories: Annotated[Floats3, Field("categories", shape=("room", ...))]
    """A sample of each column of categories."""
    _sighted: Annotated[Floats4, Field("sighted", shape=("room", ...))]
    """Categories that have come since the sample was drawn, placed by their hashes."""
    _since: Annotated[Ints, Field("since", shape=("room",))]

    def __init__(self, width: int, numbers: int, seed: int) -> None:
        self._numbers, self._seed, self._since = numbers, seed, np.zeros(1, np.int64)
        self._columns = np.tile(_UNSEEN, (1, width, 1))
        self._categories = np.full((1, width - numbers, POINTS), np.nan)
        self._sighted = np.full((1, width - numbers, _PLACES, _SHARE + 1), np.nan)

    @property
    def nbytes(self) -> int:
        return self._columns.nbytes + self._categories.nbytes + self._sighted.nbytes + self._since.nbytes

    def keep(self, kept: Ints, room: int) -> None:
        self._columns, self._since = rearranged(self._columns, kept, room, _UNSEEN), rearranged(self._since, kept, room)
        self._categories = rearranged(self._categories, kept, room, np.nan)
        self._sighted = rearranged(self._sighted, kept, room, np.nan)

    def learn(self, slot: int, window: Floats2, turn: int) -> NDArray[np.bool_]:
        """Returns which of the numbers are meters."""
        measured, points = (sample_of(window, size, self._seed, turn) for size in (MEASURED, POINTS))
        numbers = self._columns[slot, : self._numbers]
        samples, latest = (np.ascontiguousarray(it[:, : self._numbers].T) for it in (measured, window[-MEASURED:]))
        was_meter = numbers[:, _KIND] == _METER
        signs = _learn(numbers, samples, np.sort(samples, axis=1), latest)
        for at in np.flatnonzero(signs):
            steps = np.sort(signs[at] * np.diff(latest[at][~np.isnan(latest[at])]))
            spared = 1 + len(steps) // 100
            numbers[at, [_LOW, _HIGH]] = np.sort(signs[at] * _LEAP * np.array([min(0, steps[spared]), steps[~spared]]))
            numbers[at, _ANCHOR] = numbers[at, _ANCHOR] if was_meter[at] else np.nan
        self._categories[slot], self._sighted[slot], self._since[slot] = np.nan, np.nan, 0
        self._categories[slot, :, : len(points)] = points[:, self._numbers :].T
        return signs.astype(np.bool_)

    def applied(self, slots: Ints, rows: Floats2) -> Floats2:
        """The rows as they are to be scored. It must be given every row, in order."""
        rows = rows.copy()
        _apply(slots, rows, self._columns, self._categories, self._sighted, self._since)
        return rows


@inlined
def _steps(values: Floats) -> tuple[int, int, int, float]:
    """How many steps there are between the values that are not NaN, how many rise and fall, and their mean size."""
    count = rises = falls = 0
    last, total = np.nan, 0.0
    for value in values:
        step = value - last
        if not np.isnan(step):
            count, rises, falls, total = count + 1, rises + (step > 0), falls + (step < 0), total + abs(step)
        last = last if np.isnan(value) else value
    return count, rises, falls, total / max(1, count)


@inlined
def _direction(values: Floats, ordered: Floats) -> int:
    """1 if they rise and -1 if they fall, but for a few faults; otherwise 0. `ordered` lacks their NaNs."""
    count, rises, falls, _ = _steps(values)
    slack, sign = 1 + count // 50, 1 if rises > falls else -1
    if 2 * max(rises, falls) <= count or min(rises, falls) > slack:
        return 0
    rank, strays = 0 if sign > 0 else count, 0
    for value in values:
        if not np.isnan(value):
            strays += not ordered[max(0, rank - 3 * slack)] <= value <= ordered[min(count, rank + 3 * slack)]
            rank += sign
    return sign if strays <= 3 * slack else 0


@kernel
def _learn(columns: Floats2, samples: Floats2, in_order: Floats2, latest: Floats2) -> Ints:
    """Returns each one's `_direction`. The limits of meters are left to be set."""
    signs, is_young = np.zeros(len(columns), np.int64), samples.shape[1] < MEASURED
    for at, own in enumerate(columns):
        ordered = in_order[at, : _steps(samples[at])[0] + 1]
        recent, _, _, mean_step = _steps(latest[at])
        own[_KIND] = _PLAIN
        if min(recent, len(ordered)) < 4:
            continue
        signs[at] = _direction(samples[at], ordered)
        if signs[at]:
            own[_KIND] = _METER
            continue
        runs, lone = stretches(samples[at], ordered)
        is_in_stretches = 2 * (runs - 1) <= len(ordered) <= 2 * lone
        if not (is_in_stretches or is_young):
            continue
        own[_KIND] = _IN_STRETCHES if is_in_stretches else _CREEPING
        own[_LOW], own[_HIGH], own[_ANCHOR] = ordered[0], ordered[-1], own[_LAST]
        if runs > 1:
            own[_STEP] = max(_CREEP * mean_step, 1.5 * resolution(ordered))
        else:
            own[_STEP] = max(SLIGHT * abs(ordered[0]), 0.0 if ordered[0] % 1 else 1.0) if is_young else 0.0
    return signs


@inlined
def _of_meter(own: Floats, value: float) -> float:
    """Its step, if that is a fault. To come back from one is none."""
    step = value - own[_LAST]
    if not (step < own[_LOW] or step > own[_HIGH]):
        return np.nan
    is_back = abs(value - own[_ANCHOR]) < abs(own[_LAST] - own[_ANCHOR])
    own[_ANCHOR] = np.nan if is_back else own[_LAST]
    return np.nan if is_back else step


@inlined
def _of_number(own: Floats, value: float) -> float:
    if own[_KIND] == _METER:
        return _of_meter(own, value)
    if own[_KIND] == _PLAIN:
        return value
    is_repeat = own[_KIND] == _IN_STRETCHES and value == own[_LAST]
    if own[_LOW] <= value <= own[_HIGH]:
        own[_ANCHOR] = value
        return value
    if is_repeat or abs(value - own[_ANCHOR]) <= own[_STEP]:
        own[_ANCHOR] = value
        return np.nan
    return value


@inlined
def _of_category(own: Floats, sample: Floats, sighted: Floats2, value: float, since: int) -> float:
    entry = sighted[int(value) % _PLACES]
    if entry[_CATEGORY] != value:
        alike = known = 0
        for each in sample:
            alike, known = alike + (each == value), known + (each == each)
        entry[_CATEGORY], entry[_SIGHTINGS], entry[_SHARE] = value, 0, alike / max(1, known)
    entry[_SIGHTINGS] += 1
    surges = value == own[_LAST] or entry[_SIGHTINGS] > _FREE_SIGHTINGS + _SURGE * entry[_SHARE] * since
    return np.nan if surges and entry[_SHARE] < _RARE else value


@kernel
def _apply(slots: Ints, rows: Floats2, columns: Floats3, categories: Floats3, sighted: Floats4, since: Ints) -> None:
    numbers = columns.shape[1] - categories.shape[1]
    for at, slot in enumerate(slots):
        for column in range(columns.shape[1]):
            own, value, line = columns[slot, column], rows[at, column], column - numbers
            if np.isnan(value):
                continue
            if line < 0:
                rows[at, column] = _of_number(own, value)
            else:
                rows[at, column] = _of_category(own, categories[slot, line], sighted[slot, line], value, since[slot])
            own[_LAST] = value
        since[slot] += 1
