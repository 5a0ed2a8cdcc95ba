"""What a difference in each column counts for, judged from a sample of rows."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from workbench.core.base.kernels import Floats, Floats2, Floats3, Ints, inlined, kernel

_TRIMMED, _MOST_INFLATION = 0.005, 3.0
_ROUNDING = 1e-13
_TAIL, _LEAST_FOR_TAILS = 20, 256
"""A tail ends at the second most extreme value, and its spacing is from there back to this one."""
_END, _SPACING = 0, 1
_ORDINARY_COST = 7.0
"""Only a category that is new, in a column where new ones are not seen, costs over 3 more."""
_MISMATCH, _RARITY = 2.0, 0.1
"""In squares. Two values of a standardized column differ by 2 on average, and a rare category differs by more."""
SLIGHT = 0.05
"""A reading's last digit is taken to be worth no more than this share of it, until it is seen to flicker."""
_FLICKER, _LEAST_FOR_CONSTANTS = 0.01, 512


class Scales(NamedTuple):
    """One slot's scales. The first columns are numbers, with a centre and a deviation: 0 if constant, NaN if unused.

    Their `tails` say where each side's values end and how thinly they lie there, in deviations.

    Each later column has a line of `keys`, its categories in order and then infinity. `costs` has the distance
    from each of those to any other. That of infinity is for a category that the sample lacks.
    """

    centres: Floats
    deviations: Floats
    tails: Floats3
    keys: Floats2
    costs: Floats2
    rows: int


def measure(sample: Floats2, numbers: int, room: int, *, safeguards: bool) -> Scales:
    """`room` is the length of a line of keys."""
    columns = np.ascontiguousarray(sample.T)
    ordered = np.sort(columns, axis=1)
    known = (~np.isnan(ordered)).sum(axis=1)
    lines = range(numbers, len(columns))
    lone = np.array([stretches(columns[it], ordered[it])[1] if safeguards else 0 for it in lines], np.int64)
    rarities = _rarities(ordered[numbers:], known[numbers:], lone, room)
    return Scales(*_spreads(ordered[:numbers], known, safeguards), *rarities, len(sample))


def counters(sample: Floats2) -> NDArray[np.bool_]:
    """Columns that only ever move one way, as a serial number does. Every new row would be far from the old in them."""
    rises, falls = ((test(sample[1:], sample[:-1])).mean(axis=0) for test in (np.greater, np.less))
    return (np.maximum(rises, falls) > 0.5) & (np.minimum(rises, falls) == 0)


@kernel
def stretches(values: Floats, ordered: Floats) -> tuple[int, int]:
    """How many runs of equal values there are, and how many values have no equal outside their run. NaN is skipped."""
    runs = lone = length = 0
    last = np.nan
    for at in range(len(values) + 1):
        value = values[at] if at < len(values) else np.inf
        if value == last:
            length += 1
        elif not np.isnan(value):
            beyond = np.searchsorted(ordered, last) + length
            if length and (beyond == len(ordered) or ordered[beyond] != last):
                lone += length
            runs, length, last = runs + 1, 1, value
    return runs - 1, lone


@inlined
def resolution(ordered: Floats) -> float:
    """The least gap between values that differ."""
    least = np.inf
    for at in range(1, len(ordered)):
        if ordered[at] > ordered[at - 1]:
            least = min(least, ordered[at] - ordered[at - 1])
    return least


@inlined
def _least_deviation(ordered: Floats) -> float:
    """One step of a coarse reading is never more than a deviation. But a lone wild value shows no step."""
    middle, others = ordered[len(ordered) // 2], 0
    for value in ordered:
        others += value != middle
    flickers = others > max(2.0, _FLICKER * len(ordered))
    return min(resolution(ordered), np.inf if flickers else SLIGHT * abs(middle)) if others else 0.0


@inlined
def _moments(values: Floats, count: int, trimmed: int) -> tuple[float, float]:
    """The mean and the deviation of ordered values, the outermost of which are moved in to the next."""
    low, high, total, squares = values[trimmed], values[count - 1 - trimmed], 0.0, 0.0
    for at in range(count):
        total += min(max(values[at], low), high) - low
    mean = low + total / count
    for at in range(count):
        squares += (min(max(values[at], low), high) - mean) ** 2
    return mean, np.sqrt(squares / count)


@kernel
def _spreads(ordered: Floats2, known: Ints, safeguards: bool) -> tuple[Floats, Floats, Floats3]:
    """A few wild values may not inflate a deviation without limit, or they would hide all others in their column."""
    centres, deviations = np.zeros(len(ordered)), np.full(len(ordered), np.nan)
    tails = np.full((len(ordered), 2, 2), np.nan)
    for column, values in enumerate(ordered):
        if known[column] > 2:
            centres[column], inner = _moments(values, known[column], 1 + int(_TRIMMED * known[column]))
            whole = _moments(values, known[column], 0)[1]
            least = _least_deviation(values[: known[column]]) if safeguards else 0.0
            deviation = max(least, min(whole, _MOST_INFLATION * inner) if inner else whole)
            deviations[column] = deviation if deviation > _ROUNDING * abs(centres[column]) else 0.0
            if known[column] < _LEAST_FOR_TAILS or not deviations[column]:
                continue
            for side in range(2):
                end = values[known[column] - 2 if side else 1]
                before = values[known[column] - _TAIL if side else _TAIL - 1]
                tails[column, side, _END] = abs(end - centres[column]) / deviation
                tails[column, side, _SPACING] = max(abs(end - before), inner or whole, least) / deviation
    return centres, deviations, tails


@kernel
def _rarities(ordered: Floats2, known: Ints, lone: Ints, room: int) -> tuple[Floats2, Floats2]:
    """A category's rarity is the share of rows whose own is as rare or rarer.

    As Good and Turing have it, a new one is as likely as all those seen once. So in a column of identifiers, where
    every value is new, none stands out. The `lone` rows, whose category has come in one run only, count as seen once
    too, as weekdays do in the first week, unless the column has long been constant.
    """
    shape = (len(ordered), room)
    keys, costs = np.full(shape, np.inf), np.zeros(shape)
    for column, values in enumerate(ordered):
        if not known[column]:
            continue
        counts, rarer, used = np.zeros(shape[1], np.int64), np.zeros(shape[1] + 1), 0
        for at in range(known[column]):
            if at == 0 or values[at] != values[at - 1]:
                used += 1
            keys[column, used - 1] = values[at]
            counts[used - 1] += 1
        for count in counts[:used]:
            rarer[count] += count
        rarer = np.cumsum(rarer)
        once = max(rarer[1], lone[column] if used > 1 or known[column] <= _LEAST_FOR_CONSTANTS else 0)
        for at in range(used + 1):
            share = (max(once, rarer[counts[at]]) + 1) / (known[column] + 1)
            costs[column, at] = np.sqrt(_MISMATCH * (1 - once / known[column]) + _RARITY * (1 / share - 1))
    return keys, costs


@inlined
def standardized(value: float, column: int, scales: Scales) -> float:
    """A new value in a constant column is as far out as it would be, had the sample held it once."""
    gap, deviation = value - scales.centres[column], scales.deviations[column]
    if deviation == 0:
        return 0.0 if abs(gap) <= 4 * _ROUNDING * abs(value) else np.sign(gap) * np.sqrt(scales.rows)
    return gap / deviation


@inlined
def excess(code: float, cost: float, column: int, scales: Scales) -> float:
    """How far a standardized number, or a category of this cost, is beyond its column's tail. NaN if unknown."""
    if column >= len(scales.centres):
        return cost - _ORDINARY_COST
    side = int(code > 0)
    return (abs(code) - scales.tails[column, side, _END]) / scales.tails[column, side, _SPACING]


@inlined
def place_of(key: float, line: int, scales: Scales) -> int:
    """A category's place in a line of `keys`, or else that of the first infinity."""
    keys = scales.keys[line]
    place = np.searchsorted(keys, key)
    return int(place if keys[place] == key else np.searchsorted(keys, np.inf))
