"""Telling a value that is so far from the rest of its column that it would decide a fit by itself."""

import numpy as np
from numpy.typing import NDArray

from workbench.core.base.kernels import Codes, Floats, Floats2, Floats4, inlined, kernel

DEPTH, BLOCK, FEWEST = 3, 1000, 32
"""A column's range is from its third least to its third greatest value, in this block of rows or the one before."""
_RANGES = 3.0


@inlined
def _is_wild(value: float, low: float, high: float) -> bool:
    return high > low and (value > high + _RANGES * (high - low) or value < low - _RANGES * (high - low))


@kernel
def _beyond(values: Floats, low: float, high: float, flags: Codes) -> None:
    for row in range(len(values)):
        flags[row] = _is_wild(values[row], low, high)


def wild_among(values: Floats) -> NDArray[np.bool_]:
    """Judge each value by all of them."""
    known, flags = np.sort(values[~np.isnan(values)]), np.zeros(len(values), np.int32)
    if len(known) >= FEWEST // 2:
        depth = DEPTH + len(known) // BLOCK
        _beyond(np.array(values), known[depth - 1], known[-depth], flags)
    return flags > 0


@kernel
def screen(extremes: Floats4, numbers: Floats2, labels: Codes, seen: int) -> Codes:
    """Flag each labelled row that has a wild value, judged by the rows before it. The first FEWEST all pass.

    `extremes` has, by block and column, the DEPTH greatest of the negated values and of the values, greatest first.
    """
    flags = np.zeros(len(labels), np.int32)
    for row in range(len(labels)):
        block = (seen + row) // BLOCK % 2
        if (seen + row) % BLOCK == 0:
            extremes[block].fill(-np.inf)
        if labels[row] < 0:
            continue
        for column in range(numbers.shape[1]):
            low = -max(extremes[0, column, 0, DEPTH - 1], extremes[1, column, 0, DEPTH - 1])
            high = max(extremes[0, column, 1, DEPTH - 1], extremes[1, column, 1, DEPTH - 1])
            if seen + row >= FEWEST and _is_wild(numbers[row, column], low, high):
                flags[row] = 1
            for side in range(2):
                value, at = numbers[row, column] * (2 * side - 1), DEPTH
                while at and value > extremes[block, column, side, at - 1]:
                    at -= 1
                if at < DEPTH:
                    for later in range(DEPTH - 1, at, -1):
                        extremes[block, column, side, later] = extremes[block, column, side, later - 1]
                    extremes[block, column, side, at] = value
    return flags
