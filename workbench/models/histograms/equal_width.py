"""An equal-width histogram whose range follows the values, with exact counts and round edges.

Values are counted in a ring of narrow cells, each a power of ten wide, and a bucket is a run of cells. When the range
outgrows the ring, ten cells become one. When a window's range has shrunk a hundredfold, its values are counted again.
"""

from typing import Annotated

import numpy as np

from workbench.core.base.kernels import Floats, Floats2, Ints, Ints2, inlined, kernel
from workbench.core.base.state import AS_OPENED, Field, insist, stateful, within
from workbench.models.histograms.buckets import NOTHING, SLOTS, BucketCounts, HistogramMethod

CELLS = 8192

_DIGITS, _LEAST_EXPONENT, _MOST_EXPONENT = 14, -300, 150
"""Cells are no finer than floats can tell apart."""
_LOW, _HIGH, _EXPONENT, _COUNT = range(4)
"""The entries of a grid. The first two are the outermost cells that have values."""
_RUNS = np.unique(np.outer(10 ** np.arange(5), (1, 2, 2.5, 5)).astype(np.int64))
"""The numbers of cells that make a bucket of a round width."""


@stateful("equal width")
class EqualWidth(HistogramMethod):
    """It gives at most `buckets`, each from its low edge up to but not including its high one.

    Estimates take each value to be at the low edge of its cell, so they are exact for values with few digits.
    """

    _cells: Annotated[Ints2, Field("cells", shape=AS_OPENED)]
    _grids: Annotated[Ints2, Field("grids", shape=AS_OPENED, least=None)]

    def __init__(self, buckets: int, *, has_window: bool) -> None:
        super().__init__(buckets, has_window=has_window)
        self._cells, self._grids = np.zeros((SLOTS, CELLS), np.int64), np.zeros((SLOTS, _COUNT + 1), np.int64)

    @property
    def nbytes(self) -> int:
        return self._cells.nbytes

    def check(self, slot: int, window: Floats) -> None:
        cells, (low, high, exponent, count) = self._cells[slot], self._grids[slot].tolist()
        insist(0 <= high - low < CELLS and max(-low, high) <= 10**_DIGITS, "grids")
        insist(_LEAST_EXPONENT <= exponent <= _MOST_EXPONENT and count < 2**53, "grids")
        in_range = cells[np.arange(low, high + 1) % CELLS]
        insist(cells.sum(dtype=float) == in_range.sum(dtype=float) == count, "cells")
        if self.has_window:
            places = _cells_of(window[~np.isnan(window)], exponent) - low
            insist(within(places, 0, len(in_range)), "grids")
            insist(np.bincount(places.astype(np.int64), minlength=len(in_range)) == in_range, "cells")

    def advance(self, slot: int, values: Floats, origin: int, stop: int, firsts: Ints, step: int) -> None:
        _advance(self._cells[slot], self._grids[slot], values, stop, firsts, step, self.has_window)

    def read(self, slot: int, window: Floats) -> BucketCounts:
        grid = self._grids[slot]
        return BucketCounts(*_gather(self._cells[slot], grid, _RUNS, self._buckets)) if grid[_COUNT] else NOTHING

    def quantiles(self, slot: int, reading: BucketCounts, shares: Floats) -> Floats:
        return _quantiles(self._cells[slot], self._grids[slot], shares)

    def count_between(self, slot: int, reading: BucketCounts, low: float, high: float) -> float:
        return _count_between(self._cells[slot], self._grids[slot], low, high)


def round_edges(least: Floats, greatest: Floats, most: int) -> tuple[Floats2, Ints]:
    """For each range, a line with the edges that `EqualWidth` would give its values, and how many buckets they make."""
    return _round_edges(least, greatest, _RUNS, most)


@inlined
def _power(exponent: int) -> float:
    """A power of ten. It is negative for a divisor, since 10^-n is not exact in binary but 10^n is."""
    return 10.0**exponent if exponent >= 0 else -(10.0**-exponent)


@inlined
def _edge(cell: float, power: float) -> float:
    return cell * power if power > 0 else cell / -power


@inlined
def _cell_of(value: float, power: float) -> float:
    """A value's cell. It is checked against the edges themselves, as 0.29 × 100 is just below 29."""
    cell = np.floor(value / power if power > 0 else value * -power)
    return cell - (_edge(cell, power) > value) + (_edge(cell + 1, power) <= value)


@inlined
def _fits(low: float, high: float) -> bool:
    return high - low < CELLS and max(-low, high) <= 10.0**_DIGITS


@inlined
def _finest(low: float, high: float) -> int:
    """The least exponent at which the cells hold this range."""
    reach = max(max(-low, high) / 10.0**_DIGITS, (high - low) / CELLS, 10.0**_LEAST_EXPONENT)
    exponent = int(np.floor(np.log10(reach)))
    while not _fits(_cell_of(low, _power(exponent)), _cell_of(high, _power(exponent))):
        exponent += 1
    return exponent


@inlined
def _recount(values: Floats, first: int, stop: int, cells: Ints, grid: Ints) -> None:
    low, high = np.inf, -np.inf
    for at in range(first, stop):
        if not np.isnan(values[at]):
            low, high = min(low, values[at]), max(high, values[at])
    for cell in range(grid[_LOW], grid[_HIGH] + 1):
        cells[cell % CELLS] = 0
    grid[_EXPONENT] = _finest(low, high)
    power = _power(grid[_EXPONENT])
    grid[_LOW], grid[_HIGH] = _cell_of(low, power), _cell_of(high, power)
    for at in range(first, stop):
        if not np.isnan(values[at]):
            cells[int(_cell_of(values[at], power)) % CELLS] += 1


@kernel
def _coarsen(cells: Ints, grid: Ints) -> None:
    finer = cells.copy()
    cells[:] = 0
    for cell in range(grid[_LOW], grid[_HIGH] + 1):
        cells[cell // 10 % CELLS] += finer[cell % CELLS]
    grid[_LOW], grid[_HIGH], grid[_EXPONENT] = grid[_LOW] // 10, grid[_HIGH] // 10, grid[_EXPONENT] + 1


@inlined
def _insert(value: float, power: float, cells: Ints, grid: Ints) -> bool:
    """Count a value, unless it is out of range. Returns whether it did."""
    cell = _cell_of(value, power)
    low, high = min(cell, grid[_LOW]), max(cell, grid[_HIGH])
    if not _fits(low, high):
        return False
    cells[int(cell) % CELLS] += 1
    grid[_LOW], grid[_HIGH] = low, high
    return True


@inlined
def _delete(value: float, power: float, cells: Ints, grid: Ints) -> bool:
    """Take a value out. Returns whether that has left the range far narrower than the ring."""
    cells[int(_cell_of(value, power)) % CELLS] -= 1
    grid[_COUNT] -= 1
    before = grid[_HIGH] - grid[_LOW]
    while grid[_LOW] < grid[_HIGH] and not cells[grid[_LOW] % CELLS]:
        grid[_LOW] += 1
    while grid[_LOW] < grid[_HIGH] and not cells[grid[_HIGH] % CELLS]:
        grid[_HIGH] -= 1
    return grid[_HIGH] - grid[_LOW] < CELLS // 100 <= before


@kernel
def _cells_of(values: Floats, exponent: int) -> Floats:
    cells, power = np.empty(len(values)), _power(exponent)
    for at, value in enumerate(values):
        cells[at] = _cell_of(value, power)
    return cells


@kernel
def _advance(cells: Ints, grid: Ints, values: Floats, stop: int, firsts: Ints, step: int, has_window: bool) -> None:
    first, power = 0, _power(grid[_EXPONENT])
    for until in firsts:
        stop += step
        if step and not np.isnan(values[stop - 1]):
            grid[_COUNT] += 1
            while grid[_COUNT] == 1 or not _insert(values[stop - 1], power, cells, grid):
                if has_window or grid[_COUNT] == 1:
                    _recount(values, first if has_window else stop - 1, stop, cells, grid)
                    power = _power(grid[_EXPONENT])
                    break
                _coarsen(cells, grid)
                power = _power(grid[_EXPONENT])
        has_shrunk = False
        while first < until:
            if not np.isnan(values[first]):
                has_shrunk |= _delete(values[first], power, cells, grid)
            first += 1
        if has_shrunk and grid[_COUNT]:
            _recount(values, first, stop, cells, grid)
            power = _power(grid[_EXPONENT])


@kernel
def _edges(low: int, high: int, exponent: int, runs: Ints, most: int) -> tuple[Floats, int]:
    """Those of the buckets over these cells, and the cells in one."""
    run = runs[-1]
    for each in runs[::-1]:
        run = each if high // each - low // each < most else run
    edges = np.empty(high // run - low // run + 2)
    for bucket in range(len(edges)):
        edges[bucket] = _edge(float((low // run + bucket) * run), _power(exponent))
    return edges, run


@kernel
def _round_edges(least: Floats, greatest: Floats, runs: Ints, most: int) -> tuple[Floats2, Ints]:
    edges, lengths = np.zeros((len(least), most + 1)), np.zeros(len(least), np.int64)
    for at in range(len(least)):
        if least[at] <= greatest[at]:
            exponent = _finest(least[at], greatest[at])
            low, high = int(_cell_of(least[at], _power(exponent))), int(_cell_of(greatest[at], _power(exponent)))
            own, _ = _edges(low, high, exponent, runs, most)
            for bucket, edge in enumerate(own):
                edges[at, bucket] = edge
            lengths[at] = len(own) - 1
    return edges, lengths


@kernel
def _gather(cells: Ints, grid: Ints, runs: Ints, most: int) -> tuple[Floats, Ints]:
    low, high = grid[_LOW], grid[_HIGH]
    edges, run = _edges(low, high, grid[_EXPONENT], runs, most)
    counts = np.zeros(len(edges) - 1, np.int64)
    for bucket in range(len(counts)):
        start = (low // run + bucket) * run
        for cell in range(max(low, start), min(high + 1, start + run)):
            counts[bucket] += cells[cell % CELLS]
    return edges, counts


@kernel
def _quantiles(cells: Ints, grid: Ints, shares: Floats) -> Floats:
    """Each is interpolated between the two nearest ranks."""
    found, power = np.zeros(len(shares)), _power(grid[_EXPONENT])
    for at, share in enumerate(shares):
        place = share * (grid[_COUNT] - 1)
        cell, reached = grid[_LOW], cells[grid[_LOW] % CELLS]
        while reached <= int(place):
            cell += 1
            reached += cells[cell % CELLS]
        lower = _edge(float(cell), power)
        while reached <= np.ceil(place):
            cell += 1
            reached += cells[cell % CELLS]
        found[at] = lower + (place - int(place)) * (_edge(float(cell), power) - lower)
    return found


@kernel
def _count_between(cells: Ints, grid: Ints, low: float, high: float) -> float:
    total, power = 0, _power(grid[_EXPONENT])
    for cell in range(grid[_LOW], grid[_HIGH] + 1):
        if low <= _edge(float(cell), power) <= high:
            total += cells[cell % CELLS]
    return float(total)
