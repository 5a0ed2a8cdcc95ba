"""Any number of points in bounded memory, as the occupied cells of a grid that grows coarser when they are too many.

A cell keeps its count, its total, and its lowest and highest point, so neither a spike nor a stray is ever lost. Only
occupied cells take room, so one far value does not blur the rest. Points may come in any order, and each takes O(1).
"""

import math
from collections.abc import Sequence
from enum import IntEnum
from typing import Annotated

import numpy as np

from workbench.core.base.kernels import Floats, Floats2, Ints, inlined, kernel
from workbench.core.base.state import UNSAVED, Field, insist, stateful
from workbench.core.box.axis import CLOCK_STEPS, DAY, NUDGE

MOST_CELLS = 2**17
MOST_NAMES = 50_000

GROUP, X, Y, X_OF_HIGHEST, HIGHEST, ROWS, TOTAL = range(7)
"""A cell's fields. The first three are its lowest point, and place it on the grid's three axes."""
_FIELDS = TOTAL + 1
_IGNORED, _NUMBERS, _LOGS, _TIMES, _NAMES = range(5)


class Scale(IntEnum):
    """What an axis of the grid has. Points that differ only on an ignored axis share a cell."""

    IGNORED = _IGNORED
    NUMBERS = _NUMBERS
    LOGS = _LOGS
    TIMES = _TIMES
    NAMES = _NAMES


@stateful("chart cells")
class Cells:
    """`steps` has the width of a cell on each axis, or 0 while all values are told apart.

    On an axis of names, it is instead the number from which they are all lumped together.
    """

    steps: Annotated[Floats, Field("steps", shape=(3,), least=0, most=1e300)]
    _cells: Annotated[Floats2, UNSAVED]
    _table: Annotated[Ints, UNSAVED]
    """A hash table of the cells' places, counted from 1."""
    _used: Annotated[int, UNSAVED]

    def __init__(self, scales: Sequence[Scale]) -> None:
        self._scales = np.array(scales, np.int64)
        self.steps = np.where(self._scales == _NAMES, float(MOST_NAMES), 0.0)
        self._cells, self._table, self._used = np.zeros((MOST_CELLS, _FIELDS)), np.zeros(2 * MOST_CELLS, np.int64), 0

    @property
    def occupied(self) -> Annotated[Floats2, Field("cells", shape=(None, _FIELDS))]:
        return self._cells[: self._used].copy()

    @occupied.setter
    def occupied(self, cells: Floats2) -> None:
        insist(len(cells) <= len(self._cells) and np.isfinite(cells).all() and (cells[:, ROWS] > 0).all(), "cells")
        self._table[:] = 0
        _, self._used = _add(self._cells, self._table, 0, self._scales, self.steps, np.array(cells))

    @property
    def nbytes(self) -> int:
        return self._cells.nbytes + self._table.nbytes

    def add(self, group: Floats, x: Floats, y: Floats, rows: Floats, totals: Floats) -> None:
        """All must be finite, and above 0 on a scale of logs."""
        points = np.column_stack((group, x, y, x, y, rows, totals))
        while len(points):
            taken, self._used = _add(self._cells, self._table, self._used, self._scales, self.steps, points)
            if len(points := points[taken:]):
                self._coarsen()

    def _coarsen(self) -> None:
        """Widen the cells on the axis that has the most, until there is room for a quarter more."""
        while self._used > 0.75 * len(self._cells):
            cells = self.occupied
            distinct = [np.unique(_keys(cells, self._scales, self.steps, axis)) for axis in range(3)]
            axis = int(np.argmax(list(map(len, distinct))))
            if self._scales[axis] == _NAMES:
                self.steps[axis] = len(distinct[axis]) // 2
            else:
                usual_gap = float(np.median(np.diff(distinct[axis]))) * (self.steps[axis] or 1)
                self.steps[axis] = _round_above(1.001 * usual_gap, is_time=self._scales[axis] == _TIMES)
            self.occupied = cells


def _round_above(width: float, *, is_time: bool) -> float:
    """Each such width is a multiple of those below it, so that cells merge whole and counts stay exact."""
    if is_time:
        return next((it for it in CLOCK_STEPS if it > width), DAY * 2.0 ** math.ceil(math.log2(width / DAY)))
    power = 10.0 ** math.floor(math.log10(max(width, 1e-150)))
    return next(lead * power for lead in (1, 2, 10, 20) if lead * power > width)


@inlined
def _key(value: float, scale: int, step: float) -> float:
    if scale == _IGNORED:
        return 0.0
    if scale == _NAMES:
        return min(value, step)
    place = np.log10(value) if scale == _LOGS else value
    return (np.floor(place / step + NUDGE) if step else place) + 0.0


@kernel
def _keys(cells: Floats2, scales: Ints, steps: Floats, axis: int) -> Floats:
    keys = np.empty(len(cells))
    for at in range(len(cells)):
        keys[at] = _key(cells[at, axis], scales[axis], steps[axis])
    return keys


@inlined
def _has_key(cell: Floats, key: Floats, scales: Ints, steps: Floats) -> bool:
    axis = 0
    while axis < 3 and _key(cell[axis], scales[axis], steps[axis]) == key[axis]:
        axis += 1
    return axis == 3


@inlined
def _join(cell: Floats, other: Floats) -> None:
    if other[Y] < cell[Y]:
        cell[X], cell[Y] = other[X], other[Y]
    if other[HIGHEST] >= cell[HIGHEST]:
        cell[X_OF_HIGHEST], cell[HIGHEST] = other[X_OF_HIGHEST], other[HIGHEST]
    cell[ROWS] += other[ROWS]
    cell[TOTAL] += other[TOTAL]


@kernel
def _add(cells: Floats2, table: Ints, used: int, scales: Ints, steps: Floats, points: Floats2) -> tuple[int, int]:
    """Takes points until one needs a cell and none is free. Returns how many it took, and the cells now in use."""
    key, mask = np.empty(3), len(table) - 1
    bits = key.view(np.uint64)
    for at in range(len(points)):
        mixed = np.uint64(0)
        for axis in range(3):
            key[axis] = _key(points[at, axis], scales[axis], steps[axis])
            mixed = (mixed ^ bits[axis] ^ (bits[axis] >> np.uint64(32))) * np.uint64(0x9E3779B97F4A7C15)
            mixed ^= mixed >> np.uint64(29)
        slot = np.int64(mixed >> np.uint64(20)) & mask
        while table[slot] and not _has_key(cells[table[slot] - 1], key, scales, steps):
            slot = (slot + 1) & mask
        if table[slot]:
            _join(cells[table[slot] - 1], points[at])
        elif used == len(cells):
            return at, used
        else:
            for field in range(_FIELDS):
                cells[used, field] = points[at, field]
            used += 1
            table[slot] = used
    return len(points), used
