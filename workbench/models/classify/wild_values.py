"""Telling a value that is so far from the rest of its column that it would decide a fit by itself."""

from collections.abc import Sequence
from typing import Annotated

import numpy as np
from numpy.typing import NDArray

from workbench.core.base.kernels import Codes, Floats, Floats2, Floats4, Ints, inlined, kernel, load_kernels
from workbench.core.base.state import AS_OPENED, Field, stateful
from workbench.models.classify.examples import Examples

DEPTH, BLOCK, FEWEST = 3, 1000, 32
"""A column's range is from its third least to its third greatest value, in this block of rows or the one before."""
_RANGES = 3.0


@inlined
def is_wild(value: float, low: float, high: float) -> bool:
    return high > low and (value > high + _RANGES * (high - low) or value < low - _RANGES * (high - low))


@kernel
def _beyond(values: Floats, low: float, high: float, flags: Codes) -> None:
    for row in range(len(values)):
        flags[row] = is_wild(values[row], low, high)


def wild_among(values: Floats) -> NDArray[np.bool_]:
    """Judge each value by all of them."""
    known, flags = np.sort(values[~np.isnan(values)]), np.zeros(len(values), np.int32)
    if len(known) >= FEWEST // 2:
        depth = DEPTH + len(known) // BLOCK
        _beyond(np.array(values), known[depth - 1], known[-depth], flags)
    return flags > 0


@inlined
def range_of(extremes: Floats4, column: int) -> tuple[float, float]:
    low = -max(extremes[0, column, 0, DEPTH - 1], extremes[1, column, 0, DEPTH - 1])
    return low, max(extremes[0, column, 1, DEPTH - 1], extremes[1, column, 1, DEPTH - 1])


@inlined
def note(extremes: Floats4, block: int, column: int, number: float) -> None:
    for side in range(2):
        value, at = number * (2 * side - 1), DEPTH
        while at and value > extremes[block, column, side, at - 1]:
            at -= 1
        if at < DEPTH:
            for later in range(DEPTH - 1, at, -1):
                extremes[block, column, side, later] = extremes[block, column, side, later - 1]
            extremes[block, column, side, at] = value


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
            low, high = range_of(extremes, column)
            if seen + row >= FEWEST and is_wild(numbers[row, column], low, high):
                flags[row] = 1
            note(extremes, block, column, numbers[row, column])
    return flags


@inlined
def _limits(extremes: Floats4, column: int, seen: int) -> tuple[float, float]:
    low, high = range_of(extremes, column)
    if seen < FEWEST or not high > low:
        return -np.inf, np.inf
    return low - _RANGES * (high - low), high + _RANGES * (high - low)


@inlined
def _draw_in(extremes: Floats4, numbers: Floats2, row: int, column: int, seen: int) -> bool:
    value, (least, most) = numbers[row, column], _limits(extremes, column, seen)
    if value < least or value > most:
        numbers[row, column] = least if value < least else most
        return True
    return False


@kernel
def tame(extremes: Floats4, seen: int, learn: Floats2, ask: Floats2, after: Ints) -> int:
    """Draw in the wild values of both, each by the rows of `learn` before it. Returns how many `learn` had."""
    done = drawn_in = 0
    for row in range(len(learn) + 1):
        while done < len(after) and after[done] <= row:
            for column in range(ask.shape[1]):
                _draw_in(extremes, ask, done, column, seen + row)
            done += 1
        if row == len(learn):
            break
        block = (seen + row) // BLOCK % 2
        for column in range(learn.shape[1]):
            value = learn[row, column]
            if value < -extremes[block, column, 0, DEPTH - 1] or value > extremes[block, column, 1, DEPTH - 1]:
                drawn_in += _draw_in(extremes, learn, row, column, seen + row)
                note(extremes, block, column, value)
        if (seen + row + 1) % BLOCK == 0:
            extremes[1 - block].fill(-np.inf)
    return drawn_in


@kernel
def _all_limits(extremes: Floats4, seen: int) -> Floats2:
    limits = np.empty((extremes.shape[1], 2))
    for column in range(len(limits)):
        limits[column, 0], limits[column, 1] = _limits(extremes, column, seen)
    return limits


@stateful("tamer")
class Tamer:
    """Draws a classifier's wild values in to the limit. They still stand out, which may be what tells a rare class."""

    _extremes: Annotated[Floats4, Field("extremes", shape=AS_OPENED)]
    _seen: Annotated[int, Field("seen")]
    drawn_in: Annotated[int, Field("drawn_in")]

    def __init__(self, columns: Sequence[str]) -> None:
        load_kernels(__name__)
        self._columns, self._extremes = columns, np.full((2, len(columns), 2, DEPTH), -np.inf)
        self._seen = self.drawn_in = 0

    def tame(self, learn: Examples, ask: Examples, after: Ints) -> None:
        """In place. The arguments are those of `Learner.run`."""
        asked = after[:0] if ask is learn else after
        self.drawn_in += tame(self._extremes, self._seen, learn.numbers, ask.numbers, asked)
        self._seen += len(learn)

    def limits(self) -> dict[str, tuple[float, float]]:
        """Of the columns that have any."""
        pairs = zip(self._columns, _all_limits(self._extremes, self._seen).tolist(), strict=True)
        return {name: (least, most) for name, (least, most) in pairs if most < np.inf}
