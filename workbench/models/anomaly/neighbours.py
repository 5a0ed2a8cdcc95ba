"""How far a row is from the nearest few of a small random sample of recent rows.

Like half-space trees, this judges a row by the mass around it in a subsample of the last window, and a small sample
keeps a clump of anomalies from vouching for each other. Unlike them it needs no ranges, looks at every column, and
gives a distance that can be divided among the columns: the sum of their gaps, which unlike a sum of squares is not
ruled by one column with a long tail. A row takes time in `POINTS` times the columns.
"""

from typing import Annotated

import numpy as np
from numpy.typing import NDArray

from workbench.core.base.kernels import Floats, Floats2, Ints, inlined, kernel
from workbench.core.rows import draws
from workbench.models.anomaly import scales as scaling
from workbench.models.anomaly.scales import Scales

POINTS, NEAREST = 256, 10

_MEASURED = 1024
"""The rows from which columns are scaled."""
_FARTHEST = 30.0
"""No number counts as more deviations from its centre."""
_LEAST_SPREAD = 0.4
"""In deviations. In one or two columns, neighbours are so close that any gap at all would seem large."""

Singles = Annotated[NDArray[np.float32], "float32", 1]
Singles2 = Annotated[NDArray[np.float32], "float32", 2]


class Neighbours:
    """Made from a window of rows, whose first columns are `numbers` and the rest hashed categories. It never changes.

    A score is how much further a row is from its neighbours than the median row, in units of how much further the
    ninetieth in a hundred is. Among many columns one wild value adds little to that, so the score is at least how far
    any value is beyond its own column's tail. `counters` are the columns that it leaves out for only ever rising or
    falling.
    """

    def __init__(self, window: Floats2, numbers: int, seed: int, turn: int, *, drops_counters: bool) -> None:
        measured, points = (_sample(window, size, seed, turn) for size in (_MEASURED, POINTS))
        self.counters = scaling.counters(measured[:, :numbers]) & drops_counters
        self.scales = scaling.measure(measured, numbers, self.counters)
        self._points, self._nearest = _laid_out(points, self.scales), min(NEAREST, len(points) // 8)
        own = _distances(points, self._points, self.scales, self._nearest, 1)
        own = np.sort(own[~np.isnan(own)])
        self._usual, far = (own[int(share * len(own))] if len(own) else 0.0 for share in (0.5, 0.9))
        self._spread = far - self._usual + _LEAST_SPREAD

    @property
    def nbytes(self) -> int:
        return self._points.nbytes + sum(part.nbytes for part in self.scales[:-1])

    def scores(self, rows: Floats2) -> Floats:
        """NaN for a row without any value."""
        distances = _distances(rows, self._points, self.scales, self._nearest, 0)
        return np.maximum((distances - self._usual) / self._spread, _excesses(rows, self.scales))

    def distance_for(self, score: float) -> float:
        return float(self._usual + score * self._spread)

    def blame(self, rows: Floats2) -> Floats2:
        """Each column's part of the distance from each row to its neighbours."""
        return _blame(rows, self._points, self.scales, self._nearest)


def _sample(window: Floats2, size: int, seed: int, turn: int) -> Floats2:
    """One row from each of `size` equal stretches."""
    if len(window) <= size:
        return window.copy()
    edges = np.arange(size + 1) * len(window) // size
    return window[edges[:-1] + (draws.uniform(seed, size, turn, 1, size)[0] * np.diff(edges)).astype(np.int64)]


@inlined
def _coded(value: float, column: int, scales: Scales) -> tuple[float, float]:
    """A number in deviations, or a category's place, and for a category what a mismatch costs. NaN if missing."""
    numbers = len(scales.centres)
    if np.isnan(value):
        return np.nan, 0.0
    if column < numbers:
        z = scaling.standardized(value, column, scales)
        return np.sign(z) * _FARTHEST if abs(z) > _FARTHEST else z, 0.0
    place = scaling.place_of(value, column - numbers, scales)
    return float(place), scales.costs[column - numbers, place]


@kernel
def _laid_out(points: Floats2, scales: Scales) -> Singles2:
    """A line for each column, so that many points are compared in one instruction. A gap is filled with 0."""
    laid = np.empty((points.shape[1], len(points)), np.float32)
    for at in range(len(points)):
        for column in range(points.shape[1]):
            code, _ = _coded(points[at, column], column, scales)
            is_category = column >= len(scales.centres)
            is_unknown = is_category and (
                np.isnan(code) or scales.keys[column - len(scales.centres), int(code)] == np.inf
            )
            laid[column, at] = -1 if is_unknown else 0 if np.isnan(code) else code
    return laid


@inlined
def _measure(row: Floats, points: Singles2, scales: Scales, gaps: Singles) -> bool:
    """Fill in the distance to each point, over the columns that the row has. Whether it has any."""
    gaps[:] = 0
    has_any = False
    for column in range(len(row)):
        code, cost = _coded(row[column], column, scales)
        own, mismatch, line = np.float32(code), np.float32(cost), points[column]
        if np.isnan(code):
            continue
        has_any = True
        if column < len(scales.centres):
            for at in range(len(gaps)):
                gaps[at] += abs(line[at] - own)
        else:
            for at in range(len(gaps)):
                gaps[at] += mismatch if line[at] != own else np.float32(0)
    return has_any


@inlined
def _find_nearest(gaps: Singles, nearest: Ints) -> None:
    """The nearest first."""
    last, bar = len(nearest) - 1, np.float32(np.inf)
    for at in range(len(gaps)):
        if gaps[at] < bar:
            place = min(at, last)
            while place and gaps[nearest[place - 1]] > gaps[at]:
                nearest[place] = nearest[place - 1]
                place -= 1
            nearest[place] = at
            bar = gaps[nearest[last]] if at >= last else bar


@kernel
def _distances(rows: Floats2, points: Singles2, scales: Scales, count: int, skipped: int) -> Floats:
    """The mean over the nearest `count`, after the `skipped`: a point is its own nearest."""
    distances = np.full(len(rows), np.nan)
    gaps, nearest = np.empty(points.shape[1], np.float32), np.empty(count + skipped, np.int64)
    for at, row in enumerate(rows):
        if _measure(row, points, scales, gaps):
            _find_nearest(gaps, nearest)
            distances[at] = 0
            for rank in range(skipped, len(nearest)):
                distances[at] += gaps[nearest[rank]] / count
    return distances


@kernel
def _excesses(rows: Floats2, scales: Scales) -> Floats:
    """The greatest in each row, if any is above 0."""
    greatest = np.full(len(rows), -np.inf)
    for at, row in enumerate(rows):
        for column, value in enumerate(row):
            code, cost = _coded(value, column, scales)
            excess = scaling.excess(code, cost, column, scales)
            if excess > max(0.0, greatest[at]):
                greatest[at] = excess
    return greatest


@kernel
def _blame(rows: Floats2, points: Singles2, scales: Scales, count: int) -> Floats2:
    parts = np.zeros(rows.shape)
    gaps, nearest = np.empty(points.shape[1], np.float32), np.empty(count, np.int64)
    for at, row in enumerate(rows):
        _measure(row, points, scales, gaps)
        _find_nearest(gaps, nearest)
        for column in range(len(row)):
            code, cost = _coded(row[column], column, scales)
            for point in nearest[: 0 if np.isnan(code) else count]:
                gap = points[column, point] - code
                parts[at, column] += (abs(gap) if column < len(scales.centres) else cost * (gap != 0)) / count
    return parts
