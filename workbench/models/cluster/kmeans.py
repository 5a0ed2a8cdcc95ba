"""Weighted k-means, and reducing many weighted points to a few. `scales` multiplies each column's squared distance."""

import numpy as np

from workbench.core.kernels import Floats, Floats2, Ints, inlined, kernel

_MOST_ROUNDS = 30

_WORTH_A_JUMP = 0.9
"""A fresh start replaces the current centres only if its cost is below this share of theirs."""


@inlined
def _distance(points: Floats2, row: int, others: Floats2, other: int, scales: Floats) -> float:
    total = 0.0
    for column in range(points.shape[1]):
        total += scales[column] * (points[row, column] - others[other, column]) ** 2
    return total


@inlined
def _closest(points: Floats2, row: int, centres: Floats2, scales: Floats) -> tuple[int, float]:
    best, least = 0, np.inf
    for centre in range(len(centres)):
        distance = _distance(points, row, centres, centre, scales)
        if distance < least:
            best, least = centre, distance
    return best, least


@kernel
def nearest(points: Floats2, centres: Floats2, scales: Floats) -> Ints:
    owners = np.empty(len(points), np.int64)
    for row in range(len(points)):
        owners[row] = _closest(points, row, centres, scales)[0]
    return owners


@kernel
def _move_to_means(points: Floats2, weights: Floats, owners: Ints, centres: Floats2) -> Floats:
    """Returns each centre's weight. One that owns nothing stays where it is."""
    totals = np.zeros(len(centres))
    for row in range(len(points)):
        owner = owners[row]
        totals[owner] += weights[row]
        share = weights[row] / totals[owner]
        for column in range(points.shape[1]):
            moved = centres[owner, column] + share * (points[row, column] - centres[owner, column])
            centres[owner, column] = points[row, column] if share == 1 else moved
    return totals


@kernel
def _spread_out(points: Floats2, weights: Floats, scales: Floats, draws: Floats) -> tuple[Floats2, Ints]:
    """Choose a point for each draw, in proportion to weight × squared distance from those chosen, as k-means++ does.

    A negative draw takes the point where that is greatest. Returns the points chosen and the nearest to each point.
    """
    chosen, owners = np.empty((len(draws), points.shape[1])), np.zeros(len(points), np.int64)
    gaps = np.ones(len(points))
    for index in range(len(draws)):
        pick, total, greatest = 0, 0.0, 0.0
        for row in range(len(points)):
            total += weights[row] * gaps[row]
            if weights[row] * gaps[row] > greatest:
                pick, greatest = row, weights[row] * gaps[row]
        if draws[index] >= 0:
            pick, left = 0, draws[index] * total
            while pick < len(points) - 1 and left > weights[pick] * gaps[pick]:
                left -= weights[pick] * gaps[pick]
                pick += 1
        for column in range(points.shape[1]):
            chosen[index, column] = points[pick, column]
        for row in range(len(points)):
            distance = _distance(points, row, points, pick, scales)
            if index == 0 or distance < gaps[row]:
                gaps[row], owners[row] = distance, index
    return chosen, owners


@kernel
def _settle(points: Floats2, weights: Floats, scales: Floats, centres: Floats2) -> float:
    """Lloyd's rounds, moving `centres`. Returns the weighted sum of squared distances."""
    owners, cost = np.full(len(points), -1), 0.0
    for _ in range(_MOST_ROUNDS):
        cost, moved = 0.0, False
        for row in range(len(points)):
            owner, distance = _closest(points, row, centres, scales)
            cost += weights[row] * distance
            moved |= owner != owners[row]
            owners[row] = owner
        if not moved:
            break
        _move_to_means(points, weights, owners, centres)
    return cost


def reduce(points: Floats2, weights: Floats, scales: Floats, size: int) -> tuple[Floats2, Floats]:
    """At most `size` weighted means that stand for the points. Takes time in points × size × columns."""
    means, owners = _spread_out(points, weights, scales, np.full(min(size, len(points)), -1.0))
    totals = _move_to_means(points, weights, owners, means)
    return means[totals > 0], totals[totals > 0]


def cluster(points: Floats2, weights: Floats, scales: Floats, draws: Floats2, current: Floats2 | None) -> Floats2:
    """The best of carrying on from `current` and a fresh start for each line of `draws`. Centres keep their numbers."""
    starts = [_spread_out(points, weights, scales, line)[0] for line in draws]
    costs = [_settle(points, weights, scales, centres) for centres in starts]
    best = starts[costs.index(min(costs))]
    if current is None:
        return best
    settled = current.copy()
    if min(costs) >= _WORTH_A_JUMP * _settle(points, weights, scales, settled):
        return settled
    gaps = np.array([((best - centre) ** 2 * scales).sum(axis=1) for centre in current])
    for _ in range(len(best)):
        number, match = np.unravel_index(gaps.argmin(), gaps.shape)
        settled[number] = best[match]
        gaps[number, :] = gaps[:, match] = np.inf
    return settled
