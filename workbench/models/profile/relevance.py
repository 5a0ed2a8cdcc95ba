"""How much of one column's variation another explains by itself.

Rows are grouped by the explaining column, and each is predicted from the others of its group. The measure is the share
of squared error that this saves: over ranks for amounts, and over indicators for classes. Since no row helps to predict
itself, noise and identifiers score 0, however many values they have.
"""

from collections.abc import Iterator

import numpy as np
import pyarrow as pa

from workbench.core.base.kernels import Floats, Ints
from workbench.models.profile.sketch import as_numbers, is_ordered

_BINS = (4, 16, 64)
_PRIOR_ROWS = (0.5, 8.0)
"""A group's own mean is drawn towards that of all rows, as if it had so many more rows like those."""
_MOST_CLASSES = 10


class Coded:
    """A column as whole numbers that keep any order it has. Missing values have 0."""

    def __init__(self, values: pa.Array) -> None:
        self.is_known = np.asarray(values.is_valid())
        self.codes, self.is_amounts = np.zeros(len(values), np.int64), False
        self.is_ordered = is_ordered(values.type)
        if self.is_ordered:
            different, codes = np.unique(as_numbers(values.drop_null()), return_inverse=True)
            self.is_amounts = len(different) > _MOST_CLASSES or bool((different != np.rint(different)).any())
        else:
            codes = values.drop_null().dictionary_encode().indices.to_numpy()
        self.codes[self.is_known] = codes + 1
        counts = np.bincount(self.codes[self.is_known], minlength=1)
        self.distinct = len(counts) - 1
        self.ranks: Floats = ((np.cumsum(counts) - counts / 2) / max(1, counts.sum()))[self.codes]
        """From 0 to 1. Equal values share the middle of their places."""

    def groupings(self) -> Iterator[Ints]:
        yield self.codes
        for bins in _BINS:
            if self.is_ordered and bins < self.distinct:
                yield (self.ranks * bins).astype(np.int64) + self.is_known


def relevance(column: Coded, target: Coded) -> float:
    """From 0 to 1. Of two columns with an order, it is at least their squared rank correlation, less chance."""
    best = max(explained(groups, target) for groups in column.groupings())
    both = column.is_known & target.is_known
    if column.is_ordered and target.is_amounts and (rows := int(both.sum())) > 3:
        x, y = (it.ranks[both] - it.ranks[both].mean() for it in (column, target))
        if np.ptp(x) and np.ptp(y):
            unexplained = (1 - _dot(x, y) ** 2 / (_dot(x, x) * _dot(y, y))) * (rows - 1) / (rows - 3)
            best = max(best, float((1 - unexplained) * rows / target.is_known.sum()))
    return min(best, 1.0)


def explained(groups: Ints, target: Coded) -> float:
    if target.distinct < 2:
        return 0.0
    groups, saved = groups[target.is_known], _of_amounts if target.is_amounts else _of_classes
    return max(0.0, *saved(groups, target))


def _of_amounts(groups: Ints, target: Coded) -> Iterator[float]:
    y = target.ranks[target.is_known] - 0.5
    others, their_sum = np.bincount(groups)[groups] - 1, np.bincount(groups, y)[groups] - y
    for prior in _PRIOR_ROWS:
        errors = y - their_sum / (others + prior)
        yield 1 - _dot(errors, errors) / _dot(y, y)


def _of_classes(groups: Ints, target: Coded) -> Iterator[float]:
    """By cells of a group and a class, so that many of both cost no more than the rows."""
    classes = target.codes[target.is_known]
    cells, counts = np.unique(groups * (target.distinct + 1) + classes, return_counts=True)
    (group, label), shares = np.divmod(cells, target.distinct + 1), np.bincount(classes) / len(classes)
    share, alike = shares[label], _dot(shares, shares)
    others = np.bincount(group, counts)[group] - 1
    squares = np.bincount(group, counts**2)[group] - 2 * counts + 1
    overlap = np.bincount(group, counts * share)[group] - share
    for prior in _PRIOR_ROWS:
        length = (squares + 2 * prior * overlap + prior**2 * alike) / (others + prior) ** 2
        errors = length - 2 * (counts - 1 + prior * share) / (others + prior) + 1
        yield 1 - _dot(errors, counts) / (len(classes) * (1 - alike))


def _dot(one: Floats, other: Floats | Ints) -> float:
    """BLAS would share this among threads, which is slower here and rounds by the number of cores."""
    return float((one * other).sum())
