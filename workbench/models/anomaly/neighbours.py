"""How far a row is from the nearest few of a small random sample of recent rows.

Like half-space trees, this judges a row by the mass around it in a subsample of the last window, and a small sample
keeps a clump of anomalies from vouching for each other. Unlike them it needs no ranges, looks at every column, and
gives a distance that can be divided among the columns: the sum of their gaps, which unlike a sum of squares is not
ruled by one column with a long tail. A row takes time in `POINTS` times the columns.
"""

from typing import Annotated, NamedTuple

import numpy as np
from numpy.typing import NDArray

from workbench.core.base.kernels import Floats, Floats2, Floats3, Floats4, Ints, inlined, kernel
from workbench.core.base.state import Field, after_restore, insist, stateful
from workbench.core.rows import draws
from workbench.core.rows.slots import rearranged
from workbench.models.anomaly import scales as scaling
from workbench.models.anomaly.scales import Scales

POINTS, NEAREST, LEAST_ROWS = 256, 10, 32

EARLY_TURNS = (LEAST_ROWS, 64, 128, 256, 512)
"""A box also learns after this many rows, so that scores need not wait for the first slide."""

MEASURED = 1024
"""The rows from which columns are scaled."""
_FARTHEST = 30.0
"""No number counts as more deviations from its centre."""
_LEAST_SPREAD = 0.4
"""In deviations. In one or two columns, neighbours are so close that any gap at all would seem large."""

Singles = Annotated[NDArray[np.float32], "float32", 1]
Singles2 = Annotated[NDArray[np.float32], "float32", 2]
Singles3 = Annotated[NDArray[np.float32], "float32", 3]


class _Samples(NamedTuple):
    """What kernels take of a `NeighbourSample`."""

    centres: Floats2
    deviations: Floats2
    tails: Floats4
    keys: Floats3
    costs: Floats3
    rows: Ints
    points: Singles3
    usual: Floats
    spread: Floats


@stateful("neighbour sample")
class NeighbourSample:
    """Judges rows of `width` columns, of which the first are `numbers` and the rest hashed categories.

    A score is how much further a row is from its neighbours than the median row, in units of how much further the
    ninetieth in a hundred is. Among many columns one wild value adds little to that, so the score is at least how far
    any value is beyond its own column's tail.

    Each stream of rows has a slot. The owner gives the size "room".
    """

    _rows: Annotated[Ints, Field("rows", shape=("room", ...), most=MEASURED)]
    """These six are the `Scales` of each slot. One that has learnt nothing has no rows."""
    _centres: Annotated[Floats2, Field("centres", shape=("room", ...))]
    _deviations: Annotated[Floats2, Field("deviations", shape=("room", ...))]
    _tails: Annotated[Floats4, Field("tails", shape=("room", ...))]
    _keys: Annotated[Floats3, Field("keys", shape=("room", ...))]
    _costs: Annotated[Floats3, Field("costs", shape=("room", ...), least=0, most=MEASURED)]
    _points: Annotated[Singles3, Field("points", shape=("room", ...), least=-_FARTHEST, most=MEASURED)]
    _usual: Annotated[Floats, Field("usual", shape=("room", ...))]
    _spread: Annotated[Floats, Field("spread", shape=("room", ...))]

    def __init__(self, width: int, numbers: int, seed: int, *, safeguards: bool) -> None:
        self._numbers, self._seed, self._safeguards = numbers, seed, safeguards
        self._rows, self._usual, self._spread = np.zeros(1, np.int64), np.zeros(1), np.zeros(1)
        self._centres, self._deviations = np.zeros((1, numbers)), np.zeros((1, numbers))
        self._tails, self._points = np.zeros((1, numbers, 2, 2)), np.zeros((1, width, POINTS), np.float32)
        categories = (1, width - numbers, MEASURED + 1)
        self._keys, self._costs = np.full(categories, np.inf), np.zeros(categories)

    @after_restore
    def _check(self) -> None:
        insist((self._rows == 0) | (self._rows >= LEAST_ROWS), "rows")
        insist((self._keys[..., :-1] <= self._keys[..., 1:]).all() and (self._keys[..., -1] == np.inf).all(), "keys")

    @property
    def nbytes(self) -> int:
        return self._points.nbytes + 6 * self._centres.nbytes + 2 * self._keys.nbytes

    def keep(self, kept: Ints, room: int) -> None:
        self._rows, self._usual = rearranged(self._rows, kept, room), rearranged(self._usual, kept, room)
        self._spread, self._points = rearranged(self._spread, kept, room), rearranged(self._points, kept, room)
        self._centres, self._tails = rearranged(self._centres, kept, room), rearranged(self._tails, kept, room)
        self._deviations, self._costs = rearranged(self._deviations, kept, room), rearranged(self._costs, kept, room)
        self._keys = rearranged(self._keys, kept, room, np.inf)

    def have_learnt(self, slots: Ints) -> NDArray[np.bool_]:
        return self._rows[slots] > 0

    def scales(self, slot: int) -> Scales:
        arrays = self._centres[slot], self._deviations[slot], self._tails[slot], self._keys[slot], self._costs[slot]
        return Scales(*arrays, int(self._rows[slot]))

    def learn(self, slot: int, window: Floats2, turn: int, meters: NDArray[np.bool_]) -> None:
        """Start afresh from a window of at least `LEAST_ROWS`. Without safeguards, the `meters` are left out.

        With them, any value that a meter has is a fault, and is scored as if a constant had moved.
        """
        measured, points = (sample_of(window, size, self._seed, turn) for size in (MEASURED, POINTS))
        for sample in (measured, points):
            sample[:, np.flatnonzero(meters)] = 0 if self._safeguards else np.nan
        scales = scaling.measure(measured, self._numbers, MEASURED + 1, safeguards=self._safeguards)
        self._centres[slot], self._deviations[slot], self._tails[slot] = scales[:3]
        self._keys[slot], self._costs[slot], self._rows[slot] = scales[3:]
        self._points[slot] = _laid_out(points, scales)
        own = _distances(points, self._points[slot], scales, 1)
        own = np.sort(own[~np.isnan(own)])
        usual, far = (own[int(share * len(own))] if len(own) else 0.0 for share in (0.5, 0.9))
        self._usual[slot], self._spread[slot] = usual, far - usual + _LEAST_SPREAD

    def scores(self, slots: Ints, rows: Floats2) -> Floats:
        """NaN for a row without any value, and for every row until its slot has learnt."""
        return _scores(self._samples(), slots, rows)

    def distance_for(self, slot: int, score: float) -> float:
        return float(self._usual[slot] + score * self._spread[slot])

    def blame(self, slots: Ints, rows: Floats2) -> Floats2:
        """Each column's part of the distance from each row to its neighbours."""
        return _blame(self._samples(), slots, rows)

    def _samples(self) -> _Samples:
        scales = self._centres, self._deviations, self._tails, self._keys, self._costs, self._rows
        return _Samples(*scales, self._points, self._usual, self._spread)


def sample_of(window: Floats2, size: int, seed: int, turn: int) -> Floats2:
    """One row from each of `size` equal stretches."""
    if len(window) <= size:
        return window.copy()
    edges = np.arange(size + 1) * len(window) // size
    return window[edges[:-1] + (draws.uniform(seed, size, turn, 1, size)[0] * np.diff(edges)).astype(np.int64)]


@inlined
def _numbers_of_points(scales: Scales) -> tuple[int, int]:
    """How many points a slot has, and how many of them are a row's neighbours."""
    size = min(scales.rows, POINTS)
    return size, min(NEAREST, size // 8)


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
    laid = np.zeros((points.shape[1], POINTS), np.float32)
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
    """Fill in the places of the least gaps, the nearest first."""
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
def _distances(rows: Floats2, points: Singles2, scales: Scales, skipped: int) -> Floats:
    """Each row's mean distance to its nearest points, after the `skipped`: a point is its own nearest."""
    distances, (size, count) = np.full(len(rows), np.nan), _numbers_of_points(scales)
    gaps, nearest = np.empty(size, np.float32), np.empty(count + skipped, np.int64)
    for at, row in enumerate(rows):
        if _measure(row, points, scales, gaps):
            _find_nearest(gaps, nearest)
            distances[at] = 0
            for rank in range(skipped, len(nearest)):
                distances[at] += gaps[nearest[rank]] / count
    return distances


@inlined
def _greatest_excess(row: Floats, scales: Scales) -> float:
    """Minus infinity, if none is above 0."""
    greatest = -np.inf
    for column, value in enumerate(row):
        code, cost = _coded(value, column, scales)
        excess = scaling.excess(code, cost, column, scales)
        if excess > max(0.0, greatest):
            greatest = excess
    return greatest


@kernel
def _scales_of(samples: _Samples, slot: int) -> Scales:
    centres, deviations, tails = samples.centres[slot], samples.deviations[slot], samples.tails[slot]
    return Scales(centres, deviations, tails, samples.keys[slot], samples.costs[slot], samples.rows[slot])


@kernel
def _scores(samples: _Samples, slots: Ints, rows: Floats2) -> Floats:
    """Rows are taken in runs of one slot."""
    scores, stop = np.full(len(rows), np.nan), 0
    while stop < len(rows):
        first, slot = stop, slots[stop]
        while stop < len(rows) and slots[stop] == slot:
            stop += 1
        if not samples.rows[slot]:
            continue
        scales = _scales_of(samples, slot)
        for at, distance in enumerate(_distances(rows[first:stop], samples.points[slot], scales, 0), first):
            if not np.isnan(distance):
                excess = _greatest_excess(rows[at], scales)
                scores[at] = max((distance - samples.usual[slot]) / samples.spread[slot], excess)
    return scores


@kernel
def _blame(samples: _Samples, slots: Ints, rows: Floats2) -> Floats2:
    parts = np.zeros(rows.shape)
    for at, row in enumerate(rows):
        scales, points = _scales_of(samples, slots[at]), samples.points[slots[at]]
        size, count = _numbers_of_points(scales)
        gaps, nearest = np.empty(size, np.float32), np.empty(count, np.int64)
        _measure(row, points, scales, gaps)
        _find_nearest(gaps, nearest)
        for column in range(len(row)):
            code, cost = _coded(row[column], column, scales)
            if np.isnan(code):
                continue
            for point in nearest:
                gap = points[column, point] - code
                if column < len(scales.centres):
                    parts[at, column] += abs(gap) / count
                elif gap != 0:
                    parts[at, column] += cost / count
    return parts
