"""Weighted k-means and k-medians, and reducing many weighted points to a few.

The two differ in the cost of a point, which is its squared distance or its distance, and so in where a centre moves.
"""

from typing import Annotated

import numpy as np

from workbench.core.base.kernels import Floats, Floats2, Floats3, Ints, inlined, kernel
from workbench.core.base.state import Field, stateful
from workbench.core.rows import draws
from workbench.models.cluster.methods import counting, features, nearest
from workbench.models.cluster.methods.features import Features

_MOST_ROUNDS = 30
_FIRST_STARTS, _LATER_STARTS = 10, 3
_NO_STARTS = np.empty((0, 0, 0))

_RECOUNT_EVERY = 25
_WORTH_A_RECOUNT = np.array([1.25, 1.1, 1.3, 1.5])
"""The factor by which each of the `_signs` may change before the clusters are counted again."""

_WORTH_A_JUMP = 0.9
"""A fresh start replaces the current centres only if its cost is below this share of theirs."""

_WORTH_A_ROUND = 0.9995
"""Medians only approach their places, so they stop once a round leaves more than this share of the cost."""


@inlined
def _cost(gap: float, by_medians: bool) -> float:
    return np.sqrt(gap) if by_medians else gap


@inlined
def rank(cost: float) -> int:
    """The bits of a cost, which are in the same order. Vector instructions can find the greatest of integers."""
    return int(np.float64(cost).view(np.int64))


@inlined
def _drawn(chances: Floats, draw: float) -> int:
    total = 0.0
    for row in range(len(chances)):
        total += chances[row]
    pick, left = 0, draw * total
    while pick < len(chances) - 1 and left > chances[pick]:
        left -= chances[pick]
        pick += 1
    return pick


@kernel
def _spread_out(places: Floats2, lanes: Floats2, weights: Floats, chance: Floats2, by_medians: bool) -> Ints:
    """Choose a point for each line of `chance`, in proportion to its cost so far, as k-means++ does.

    Of several draws in a line, the one that leaves the least cost wins.
    """
    count = len(places)
    chosen = np.empty(len(chance), np.int64)
    gaps, distances, chances = np.full(count, np.inf), np.empty(count), weights.copy()
    for index in range(len(chance)):
        chosen[index], least = _drawn(chances, chance[index, 0]), np.inf
        if chance.shape[1] > 1:
            for trial in range(chance.shape[1]):
                pick, cost = _drawn(chances, chance[index, trial]), 0.0
                nearest.measure(lanes, places, pick, distances)
                for row in range(count):
                    cost += weights[row] * _cost(min(gaps[row], distances[row]), by_medians)
                if cost < least:
                    chosen[index], least = pick, cost
        nearest.measure(lanes, places, chosen[index], distances)
        for row in range(count):
            gaps[row] = min(gaps[row], distances[row])
            chances[row] = weights[row] * _cost(gaps[row], by_medians)
    return chosen


@inlined
def _move_to_means(points: Floats2, weights: Floats, owners: Ints, centres: Floats2, totals: Floats) -> None:
    """A centre that owns nothing stays where it is."""
    for centre in range(len(centres)):
        totals[centre] = 0.0
    for row in range(len(points)):
        owner = owners[row]
        totals[owner] += weights[row]
        share = weights[row] / totals[owner]
        for column in range(points.shape[1]):
            moved = centres[owner, column] + share * (points[row, column] - centres[owner, column])
            centres[owner, column] = points[row, column] if share == 1 else moved


@kernel
def _move_towards_medians(places: Floats2, weights: Floats, owners: Ints, gaps: Floats, centres: Floats2) -> None:
    """One step of Weiszfeld's method, with Vardi and Zhang's rule for a centre that stands on a point."""
    pulls, stiffness, anchors = np.zeros(centres.shape), np.zeros(len(centres)), np.zeros(len(centres))
    for row in range(len(places)):
        owner = owners[row]
        if gaps[row] == 0:
            anchors[owner] += weights[row]
            continue
        share = weights[row] / np.sqrt(gaps[row])
        stiffness[owner] += share
        for column in range(places.shape[1]):
            pulls[owner, column] += share * (places[row, column] - centres[owner, column])
    for centre in range(len(centres)):
        force = 0.0
        for column in range(places.shape[1]):
            force += pulls[centre, column] ** 2
        if np.sqrt(force) > anchors[centre]:
            step = (1 - anchors[centre] / np.sqrt(force)) / stiffness[centre]
            for column in range(places.shape[1]):
                centres[centre, column] += step * pulls[centre, column]


@kernel
def _settle(
    places: Floats2, lanes: Floats2, weights: Floats, centres: Floats2, by_medians: bool
) -> tuple[float, Ints, Floats]:
    """Lloyd's rounds, moving `centres`. Returns the cost, and each point's centre and squared distance."""
    count, before, cost = len(places), np.inf, 0.0
    owners, earlier = np.empty(count, np.int64), np.full(count, -1)
    gaps, distances, totals = np.empty(count), np.empty(count), np.empty(len(centres))
    for _ in range(_MOST_ROUNDS):
        nearest.share_out(lanes, centres, distances, gaps, owners)
        cost, moved = 0.0, False
        for row in range(count):
            cost += weights[row] * _cost(gaps[row], by_medians)
            moved |= owners[row] != earlier[row]
            earlier[row] = owners[row]
        if by_medians and cost < _WORTH_A_ROUND * before:
            _move_towards_medians(places, weights, owners, gaps, centres)
        elif moved and not by_medians:
            _move_to_means(places, weights, owners, centres, totals)
        else:
            break
        before = cost
    return cost, owners, gaps


@kernel
def _lines(points: Floats2, rows: Ints) -> Floats2:
    lines = np.empty((len(rows), points.shape[1]))
    for line in range(len(rows)):
        for column in range(points.shape[1]):
            lines[line, column] = points[rows[line], column]
    return lines


@kernel
def _cluster(
    points: Floats2, weights: Floats, scales: Floats, chance: Floats3, current: Floats2, by_medians: bool
) -> Floats2:
    """The best of carrying on from the `current` centres, if there are any, and a fresh start for each `chance`."""
    places = nearest.placed(points, points[0], scales)
    lanes, best, least = nearest.lanes_of(places), current.copy(), np.inf
    owners, gaps = np.zeros(len(points), np.int64), np.zeros(len(points))
    if len(current):
        cost, owners, gaps = _settle(places, lanes, weights, nearest.placed(current, points[0], scales), by_medians)
        least = _WORTH_A_JUMP * cost
    for start in range(len(chance)):
        chosen = _spread_out(places, lanes, weights, chance[start], by_medians)
        cost, its_owners, its_gaps = _settle(places, lanes, weights, _lines(places, chosen), by_medians)
        if cost < least or not len(best):
            best, least, owners, gaps = _lines(points, chosen), cost, its_owners, its_gaps
    # One more move, among the points as they were given, brings back the units and any column without a scale.
    pulls = weights.copy()
    if by_medians:
        for row in range(len(points)):
            pulls[row] /= max(np.sqrt(gaps[row]), 1e-140)
    _move_to_means(points, pulls, owners, best, np.empty(len(best)))
    return best


@kernel
def _farthest_first(points: Floats2, weights: Floats, scales: Floats, size: int) -> Ints:
    """Choose `size` points, each time the one with the greatest cost so far. Returns the nearest to each point."""
    count, places = len(points), nearest.placed(points, points[0], scales)
    lanes, owners = nearest.lanes_of(places), np.zeros(count, np.int64)
    gaps, distances, pick = np.full(count, np.inf), np.empty(count), 0
    for row in range(count):
        pick = row if weights[row] > weights[pick] else pick
    for index in range(min(size, count)):
        nearest.measure(lanes, places, pick, distances)
        greatest = 0
        for row in range(count):
            owners[row] = index if distances[row] < gaps[row] else owners[row]
            gaps[row] = distances[row] if distances[row] < gaps[row] else gaps[row]
            greatest = max(greatest, rank(weights[row] * gaps[row]))
        pick = count
        for row in range(count):
            pick = min(pick, row if rank(weights[row] * gaps[row]) == greatest else count)
    return owners


@kernel
def reduce(lines: Features, scales: Floats, size: int) -> tuple[Floats, Floats2, Floats2]:
    """The parts of at most `size` features that stand for these. Takes time in lines × size × columns."""
    owners, width, used = _farthest_first(lines.means, lines.weights, scales, size), len(scales), 0
    for line in range(len(owners)):
        used = max(used, owners[line] + 1)
    groups = Features(np.zeros(used), np.zeros((used, width)), np.zeros((used, width)))
    features.gather(lines, owners, groups)
    return groups.weights, groups.means, groups.squares


def refined(lines: Features, scales: Floats, size: int) -> Features:
    """As `reduce`, followed by Lloyd's rounds."""
    _, centres, _ = reduce(lines, scales, size)
    centres = _cluster(lines.means, lines.weights, scales, _NO_STARTS, centres, False)
    groups = lines.grouped(nearest.nearest(lines.means, centres, scales)[0], len(centres))
    return groups.take(groups.weights > 0)


@kernel
def _signs(lines: Features, centres: Floats2, scales: Floats) -> Floats:
    """What changes when groups come, go, meet or part.

    That is the rows, their mean squared error, the squared gap between the closest centres, and the lightest cluster.
    """
    owners, gaps = nearest.nearest(lines.means, centres, scales)
    weights, signs = np.zeros(len(centres)), np.array([0.0, 0.0, np.inf, np.inf])
    for line in range(len(owners)):
        weights[owners[line]] += lines.weights[line]
        signs[0] += lines.weights[line]
        signs[1] += lines.weights[line] * gaps[line] + features.spread(lines, line, scales)
    for one in range(len(centres)):
        signs[3] = min(signs[3], weights[one])
        for other in range(one):
            signs[2] = min(signs[2], features.distance(centres, one, centres, other, scales))
    signs[1], signs[2] = signs[1] / signs[0], signs[2] if len(centres) > 1 else 0.0
    return signs


@stateful("centre search", version=2, upgrade=lambda fields, _: fields | {"counted": None})
class CentreSearch:
    """Finds centres again and again, as the points change. Its draws depend only on how often it has been asked.

    Each centre of a fresh start is the best of so many `trials`.
    """

    _searches: Annotated[int, Field("searches")]
    _centres: Annotated[Floats2 | None, Field("centres", shape=(None, "columns"))]
    _counted: Annotated[Floats | None, Field("counted", shape=(len(_WORTH_A_RECOUNT),))]
    """The `_signs` when the number of clusters was last found."""

    def __init__(self, seed: int, *, trials: int = 3, by_medians: bool = False) -> None:
        self._seed, self._trials, self._by_medians = seed, trials, by_medians
        self._searches = 0
        self._centres = self._counted = None

    def follow(self, lines: Features, scales: Floats, clusters: int | None, rows: float | None = None) -> Floats2:
        """The centres carry on from the last ones, and in their order, unless a fresh start is much better.

        Without a number of `clusters`, it finds one. The weights count independent rows, unless `rows` says how many.
        """
        if clusters is None:
            self._centres = self._follow_any_number(lines, scales, rows)
            return self._centres
        (weights, points, _), self._counted = lines, None
        current = self._centres if self._centres is not None and len(self._centres) == clusters else points[:0]
        chance = self._chance(_LATER_STARTS if len(current) else _FIRST_STARTS, clusters)
        self._centres = _cluster(points, weights, scales, chance, current, self._by_medians)
        return self._centres

    def once(self, points: Floats2, weights: Floats, scales: Floats, size: int) -> tuple[Floats2, Floats]:
        """At most `size` centres from one start, and the weight that each stands for."""
        centres = _cluster(points, weights, scales, self._chance(1, size), points[:0], self._by_medians)
        totals = np.bincount(nearest.nearest(points, centres, scales)[0], weights, size).astype(np.float64)
        return centres[totals > 0], totals[totals > 0]

    def _follow_any_number(self, lines: Features, scales: Floats, rows: float | None) -> Floats2:
        """The number is costly to find, so it is mostly kept while the clusters fit as they did."""
        (weights, points, _), then = lines, self._counted
        self._searches += 1
        if then is not None and self._centres is not None and len(self._centres) and self._searches % _RECOUNT_EVERY:
            centres = _cluster(points, weights, scales, _NO_STARTS, self._centres, self._by_medians)
            now = _signs(lines, centres, scales)
            if (np.maximum(now, then) <= _WORTH_A_RECOUNT * np.minimum(now, then)).all():
                return centres
        few = lines if len(weights) <= counting.DETAIL else refined(lines, scales, counting.DETAIL)
        starts = counting.groups_in(few, scales, rows or float(weights.sum()))
        centres = _cluster(points, weights, scales, _NO_STARTS, starts, self._by_medians)
        self._counted = _signs(lines, centres, scales)
        return centres

    def _chance(self, starts: int, clusters: int) -> Floats3:
        self._searches += 1
        chance = draws.uniform(self._seed, self._searches - 1, 0, starts, clusters * self._trials)
        return chance.reshape(starts, clusters, self._trials)
