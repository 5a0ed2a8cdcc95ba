"""How many clusters there are.

From more centres than there can be clusters, the two that are cheapest to merge (Ward, 1963) are merged again and
again. Each grouping is scored by its classification likelihood (Biernacki, Celeux and Govaert, 2000), as Gaussians of
one shape and of any sizes.
"""

import numpy as np

from workbench.core.base.kernels import Floats, Floats2, Ints, kernel
from workbench.models.cluster.methods import features, nearest
from workbench.models.cluster.methods.features import Features

MOST_FOUND = 80
DETAIL = 256
"""The microclusters that a summary needs, for the number of clusters to be found from it."""

_MOST_AXES = 12
_FEWEST_ROWS, _LEAST_SHARE = 4, 0.003
"""A lighter group is strays."""
_PRIOR_ROWS = 10.0
"""A cluster's variance is reckoned as if it had so many more rows of the usual variance."""
_LEAST_VOLUME, _LEAST_VARIANCE = 0.05, 1e-4
"""As shares of the usual variance and of the whole. They bound what is gained by a cluster of equal rows."""
_BLUR = 0.3
"""A column of ties gains up to this share of its variance, or each value of a flag or a count would be a peak."""
_NAMING_COST = 1.1
"""The weight of the entropy of the clusters' sizes. At 1, an even spread of points would score alike however cut."""
_NAMING_PER_TIE, _DEAREST_NAMING = 0.1, 3.0
"""Columns of ties are far from Gaussian, and any cut seems to explain much of them. So each makes a cut dearer."""


def groups_in(lines: Features, scales: Floats, rows: float) -> Floats2:
    """The centre of each cluster among these few lines, which were made from so many `rows`."""
    weight = lines.weights.sum()
    counted = Features(lines.weights * (rows / weight), lines.means, lines.squares * (rows / weight))
    ties = np.where(scales > 0, _tie_chances(counted), 0) ** 2
    placed = _on_main_axes(counted, scales, _BLUR * ties)
    naming = min(_NAMING_COST + _NAMING_PER_TIE * ties.sum(), _DEAREST_NAMING)
    owners = _best_grouping(placed, max(1, min(MOST_FOUND, int(rows / _FEWEST_ROWS))), naming)
    weights, centres, _ = lines.grouped(owners, owners.max() + 1)
    return centres[weights >= min(weights.max(), weight * max(_FEWEST_ROWS / rows, _LEAST_SHARE))]


def _on_main_axes(lines: Features, scales: Floats, blur: Floats) -> Features:
    """In units of the whole spread, and on the first principal components if there are many columns."""
    total = lines.grouped(np.zeros(len(lines.weights), np.int64), 1)
    scales = scales / max(float(total.squares[0] @ scales) / total.weights[0] / len(scales), 1e-280)
    means, squares = nearest.placed(lines.means, total.means[0], scales), lines.squares * scales
    squares += np.outer(lines.weights, blur * total.squares[0] * scales / total.weights[0])
    if len(scales) > _MOST_AXES:
        axes = np.linalg.svd(means * np.sqrt(lines.weights)[:, None], full_matrices=False)[2][:_MOST_AXES].T
        means, squares = means @ axes, squares @ axes**2
    return Features(lines.weights, means, squares)


def _tie_chances(lines: Features) -> Floats:
    """For each column, the chance that two rows have the same value, as far as the lines show."""
    is_flat, shares = lines.squares == 0, lines.weights / lines.weights.sum()
    chances = np.zeros(is_flat.shape[1])
    for column in np.flatnonzero(shares @ is_flat > 0.05):
        _, values = np.unique(lines.means[is_flat[:, column], column], return_inverse=True)
        chances[column] = (np.bincount(values, shares[is_flat[:, column]]) ** 2).sum()
    return chances


@kernel
def _best_grouping(lines: Features, most: int, naming: float) -> Ints:
    count, width = lines.means.shape
    groups = Features(lines.weights.copy(), lines.means.copy(), lines.squares.copy())
    lanes, distances, gaps = nearest.lanes_of(lines.means), np.empty(count), np.empty(count)
    owners, best, least = np.zeros(count, np.int64), np.zeros(count, np.int64), np.inf
    partners, costs = np.full(count, -1), np.zeros(count)
    for size in range(count, 0, -1):
        if size <= most:  # one of Lloyd's rounds mends what earlier merges got wrong
            nearest.share_out(lanes, groups.means[:size], distances, gaps, owners)
            moved = Features(np.zeros(size), np.zeros((size, width)), np.zeros((size, width)))
            features.gather(lines, owners, moved)
            cost = _description_length(lines, owners, moved, naming)
            if cost <= least:
                best, least = owners.copy(), cost
        if size > 1:
            _merge_cheapest(groups, size, partners, costs)
    return best


@kernel
def _merge_cheapest(groups: Features, size: int, partners: Ints, costs: Floats) -> None:
    """Leave one fewer than the first `size` groups. Each one's cheapest partner is kept until that changes."""
    weights, means, one = groups.weights, groups.means, 0
    for group in range(size):
        if partners[group] < 0:
            costs[group], partners[group] = np.inf, (group + 1) % size
            for other in range(size):
                cost = 0.0
                for column in range(means.shape[1]):
                    cost += (means[group, column] - means[other, column]) ** 2
                cost *= weights[group] * weights[other] / (weights[group] + weights[other])
                if other != group and cost < costs[group]:
                    costs[group], partners[group] = cost, other
        if costs[group] < costs[one]:
            one = group
    kept, gone, last = min(one, partners[one]), max(one, partners[one]), size - 1
    features.add(groups, kept, groups, gone)
    features.copy(groups, gone, groups, last)
    partners[gone], costs[gone] = partners[last], costs[last]
    for group in range(last):
        if group == kept or partners[group] == kept or partners[group] == gone:
            partners[group] = -1
        elif partners[group] == last:
            partners[group] = gone


@kernel
def _description_length(lines: Features, owners: Ints, groups: Features, naming: float) -> float:
    """In nats: of the clusters themselves, of each row's cluster, and of its place in that."""
    (count, width), size, rows = lines.means.shape, len(groups.weights), 0.0
    scatters, shape = np.zeros((size, width, width)), np.zeros((width, width))
    freedom = count / max(count - size, 1)
    for line in range(count):
        owner, rows = owners[line], rows + lines.weights[line]
        for a in range(width):
            pull = freedom * lines.weights[line] * (lines.means[line, a] - groups.means[owner, a])
            scatters[owner, a, a] += lines.squares[line, a]
            for b in range(width):
                scatters[owner, a, b] += pull * (lines.means[line, b] - groups.means[owner, b])
    for group in range(size):
        for a in range(width):
            scatters[group, a, a] += _LEAST_VARIANCE * groups.weights[group]
            for b in range(width):
                shape[a, b] += scatters[group, a, b] / rows
    length = rows * _invert(shape) / 2 + size * (width + 2) * np.log(max(rows, 2.0)) / 2
    for group in range(size):
        weight = groups.weights[group]
        if weight > 0:
            errors = 0.0
            for a in range(width):
                for b in range(width):
                    errors += shape[a, b] * scatters[group, a, b]
            volume = max((errors / width + _PRIOR_ROWS) / (weight + _PRIOR_ROWS), _LEAST_VOLUME)
            length += (weight * width * np.log(volume) + errors / volume) / 2
            length -= naming * weight * np.log(weight / rows)
    return length


@kernel
def _invert(matrix: Floats2) -> float:
    """Invert a positive definite matrix in place, by Gauss and Jordan, and return the log of its determinant."""
    total = 0.0
    for step in range(len(matrix)):
        pivot, matrix[step, step] = matrix[step, step], 1.0
        total += np.log(pivot)
        for column in range(len(matrix)):
            matrix[step, column] /= pivot
        for line in range(len(matrix)):
            if line != step:
                factor, matrix[line, step] = matrix[line, step], 0.0
                for column in range(len(matrix)):
                    matrix[line, column] -= factor * matrix[step, column]
    return total
