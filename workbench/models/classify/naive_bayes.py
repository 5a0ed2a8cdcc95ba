"""Naive Bayes, with counts that rows can join and leave.

A category's likelihood is its Laplace-smoothed share of the class. A number's is Gaussian, unless `bayes_bins.py` has
chosen bins for its column. A missing value, a category not in the window and a column that is constant in the window
all count for nothing. Learning a row takes time in its columns, and predicting one in columns × classes.

`bayes_learner.py` moves the window, and `bayes_box.py` has the box.
"""

from typing import Any, NamedTuple

import numpy as np

from workbench.core.base.intrinsics import LANES, lanes_of, put_lanes, where
from workbench.core.base.kernels import Codes, Codes2, Floats, Floats2, Index, Ints, inlined
from workbench.models.classify import bayes_bins
from workbench.models.classify.bayes_bins import Bins, Likelihoods

VARIANCE_FLOOR = 1e-9
"""A class's variance in a column is at least this share of the column's own, so no column's scale affects another."""

_REFIT_WINDOWS = 8
_CHOICE_ROWS = 1024
_CANCELLED = 1e-6
_TINY = 1e-250

History = tuple[Floats2, Codes2, Codes2, Codes]
"""Of consecutive rows: the numbers, the lines of the bins of the last few, the categories and the labels."""
Asked = tuple[Floats2, Codes2, Codes2]
"""The same, without labels."""


class Counts(NamedTuple):
    """All that is known of the window. Two-dimensional arrays have a line for each class."""

    rows: Floats
    with_value: Floats2
    """Rows that have each category."""
    value_total: Floats
    with_column: Floats2
    """Rows that have any value in each category column."""
    distinct: Floats
    """Categories present in each column."""
    n: Floats2
    mean: Floats2
    squares: Floats2
    """Squared distances from the mean."""
    peak_squares: Floats2
    bins: Bins


class Fit(NamedTuple):
    """Derived from the counts when a prediction needs it. `sharpness` is 1 / deviation, or 0 in a useless column.

    A likelihood is kept as factor × e^exponent, which needs a logarithm only to stay in range. Here they hold each
    class's prior and the normalising terms of all its columns.
    """

    centre: Floats2
    sharpness: Floats2
    factor: Floats
    exponent: Floats
    gaussians: Ints
    """The columns that are Gaussian, and in its last entry how many they are."""


@inlined
def _tally(counts: Counts, categories: Codes2, row: Index, label: Index, change: float) -> None:
    counts.rows[label] += change
    for column in range(categories.shape[1]):
        value = categories[row, column]
        if value >= 0:
            before = counts.value_total[value]
            counts.value_total[value] += change
            counts.with_value[label, value] += change
            counts.with_column[label, column] += change
            if before == 0 or before + change == 0:
                counts.distinct[column] += change


@inlined
def _moved(n: Any, mean: Any, squares: Any, x: Any, change: float) -> tuple[Any, Any, Any]:
    """Welford's update, forwards or backwards, of single numbers or of lanes."""
    n, offset = n + change, x - mean
    mean = where(n > 0.0, mean + change * offset / n, 0.0)
    return n, mean, where(n > 0.0, squares + change * offset * (x - mean), 0.0)


@inlined
def _move_moments(counts: Counts, label: Index, numbers: Floats, change: float) -> None:
    for first in range(0, len(numbers), LANES):
        x, n = lanes_of(numbers, first), lanes_of(counts.n[label], first)
        mean, squares = lanes_of(counts.mean[label], first), lanes_of(counts.squares[label], first)
        moved, is_known, peak = _moved(n, mean, squares, x, change), x == x, lanes_of(counts.peak_squares[label], first)
        squares = where(is_known, moved[2], squares)
        put_lanes(counts.n[label], first, where(is_known, moved[0], n))
        put_lanes(counts.mean[label], first, where(is_known, moved[1], mean))
        put_lanes(counts.squares[label], first, squares)
        put_lanes(counts.peak_squares[label], first, where(squares > peak, squares, peak))


@inlined
def _refit(counts: Counts, history: History, first: int, stop: int) -> None:
    """Recompute the moments from the window, since subtraction leaves rounding errors behind."""
    numbers, _, _, labels = history
    for label in range(len(counts.rows)):
        for column in range(numbers.shape[1]):
            counts.n[label, column] = counts.mean[label, column] = 0
            counts.squares[label, column] = counts.peak_squares[label, column] = 0
    for row in range(Index(first), Index(stop)):
        if labels[row] >= 0:
            _move_moments(counts, Index(labels[row]), numbers[row], 1.0)


@inlined
def _refit_one(counts: Counts, history: History, first: int, stop: int, label: int, column: int) -> None:
    numbers, _, _, labels = history
    n = mean = squares = peak = 0.0
    for row in range(Index(first), Index(stop)):
        if labels[row] == label:
            x = numbers[row, column]
            if x == mean:  # as in a column that has only zeros left, which is the usual cause
                n += 1
            elif not np.isnan(x):
                n, mean, squares = _moved(n, mean, squares, x, 1.0)
                peak = max(peak, squares)
    counts.n[label, column], counts.mean[label, column] = n, mean
    counts.squares[label, column], counts.peak_squares[label, column] = squares, peak


@inlined
def count(counts: Counts, history: History, row: int, change: float) -> None:
    """Count a row of the history in, with a change of 1, or out with -1."""
    numbers, lines, categories, labels = history
    if labels[row] >= 0:
        label = Index(labels[row])
        _tally(counts, categories, Index(row), label, change)
        bayes_bins.tally(counts.bins, numbers, lines, Index(row), label, change)
        _move_moments(counts, label, numbers[Index(row)], change)


@inlined
def expire(counts: Counts, history: History, old: int, stop: int, is_refit_due: bool) -> None:
    """Count row `old` of the history out. The rows after it stay, up to `stop`."""
    count(counts, history, old, -1.0)
    if is_refit_due:
        _refit(counts, history, old + 1, stop)
    elif len(counts.rows):
        loser = max(history[3][old], 0)
        for column in range(counts.n.shape[1]):
            if counts.squares[loser, column] < _CANCELLED * counts.peak_squares[loser, column]:
                _refit_one(counts, history, old + 1, stop, loser, column)


@inlined
def advance(
    counts: Counts,
    history: History,
    origin: int,
    window: int,
    firsts: Ints,
    learnt: int,
    forgotten: int,
    refitted: int,
    goal: int,
) -> tuple[int, int]:
    """Count in the rows from `learnt` to `goal`. Returns how many have been forgotten, now and at the last refit.

    The history starts at row `origin` of the stream. A window is so many rows, or begins where `firsts` says for each
    row of the history; with neither, nothing is forgotten.
    """
    for row in range(learnt, goal):
        count(counts, history, row - origin, 1.0)
        first = firsts[row - origin] if len(firsts) else row + 1 - window if window else 0
        while forgotten < first:
            is_refit_due = forgotten - refitted >= _REFIT_WINDOWS * (row - forgotten)
            expire(counts, history, forgotten - origin, row + 1 - origin, is_refit_due)
            forgotten, refitted = forgotten + 1, forgotten if is_refit_due else refitted
    return forgotten, refitted


@inlined
def next_choice(learnt: int, forgotten: int) -> int:
    """Bins or Gaussians are chosen again after an eighth of the window, or sooner if that is long."""
    return learnt + 1 + min((learnt - forgotten) // 8, _CHOICE_ROWS)


@inlined
def list_gaussians(counts: Counts, fit: Fit, takes_all: bool) -> None:
    found = 0
    for column in range(counts.n.shape[1]):
        if takes_all or not len(counts.bins.is_binned) or not counts.bins.is_binned[column]:
            fit.gaussians[found], found = column, found + 1
    fit.gaussians[-1] = found


@inlined
def fit_gaussians(counts: Counts, fit: Fit, classes: int) -> None:
    """Each class is given one more row, with the variance that classes have on average. One without values is average.

    In the textbook's model, which has no bins, a class with under two values borrows the column's variance instead.
    """
    for at in range(fit.gaussians[-1]):
        column = Index(fit.gaussians[at])
        n = origin = offsets = squares = within = 0.0
        for label in range(classes):
            origin = origin if n else counts.mean[label, column]
            offset = counts.mean[label, column] - origin
            n += counts.n[label, column]
            offsets += counts.n[label, column] * offset
            squares += counts.squares[label, column] + counts.n[label, column] * offset * offset
            within += counts.squares[label, column]
        share = 1 / max(n, 1.0)
        overall = squares * share - (offsets * share) ** 2
        added = 1.0 if len(counts.bins.is_binned) else 0.0
        usual = added * (within + overall) / (n + 1)
        for label in range(classes):
            seen = counts.n[label, column]
            rows = seen + added
            own = max(counts.squares[label, column] + usual, VARIANCE_FLOOR * overall * rows) if rows > 1 else overall
            fit.sharpness[label, column] = np.sqrt(max(rows, 1.0) / own) if overall > _TINY else 0.0
            fit.centre[label, column] = counts.mean[label, column] if seen else origin + offsets * share


@inlined
def _in_range(factor: float, exponent: float) -> tuple[float, float]:
    return (1.0, exponent + np.log(factor)) if 0 < factor < 1e-100 or factor > 1e100 else (factor, exponent)


@inlined
def fit_normalisers(counts: Counts, fit: Fit) -> None:
    """The prior of each class that has rows, times the normalising term of each useful column."""
    for label in range(len(counts.rows)):
        factor, exponent = counts.rows[label], 0.0
        if not factor:
            continue
        for at in range(fit.gaussians[-1]):
            column = Index(fit.gaussians[at])
            if fit.sharpness[label, column] > 0:
                factor, exponent = _in_range(factor * fit.sharpness[label, column], exponent)
        below = 1.0
        for place in range(len(counts.distinct)):
            if counts.distinct[place] > 1:
                below *= counts.with_column[label, place] + counts.distinct[place]
                if below > 1e100:
                    below, exponent = 1.0, exponent - np.log(below)
        fit.factor[label], fit.exponent[label] = _in_range(factor / below, exponent)


@inlined
def likelihood(
    counts: Counts, fit: Fit, numbers: Floats2, categories: Codes2, row: Index, label: int
) -> tuple[float, float]:
    """Of all but the binned columns. Where a value is missing or unknown, its normalising term is taken out again."""
    factor, exponent, squares = fit.factor[label], fit.exponent[label], 0.0
    for at in range(fit.gaussians[-1]):
        column = Index(fit.gaussians[at])
        if not np.isnan(numbers[row, column]):
            squares += ((numbers[row, column] - fit.centre[label, column]) * fit.sharpness[label, column]) ** 2
        elif fit.sharpness[label, column] > 0:
            factor, exponent = _in_range(factor / fit.sharpness[label, column], exponent)
    for place in range(categories.shape[1]):
        if counts.distinct[place] > 1:
            value = categories[row, place]
            if value >= 0 and counts.value_total[Index(value)] > 0:
                factor *= counts.with_value[label, Index(value)] + 1
            else:
                factor *= counts.with_column[label, place] + counts.distinct[place]
            if factor > 1e100:
                factor, exponent = _in_range(factor, exponent)
    return factor, exponent - 0.5 * min(squares, 1e300)


@inlined
def predict(counts: Counts, fit: Fit, asked: Asked, row: Index, work: Likelihoods, out: Floats2) -> None:
    """Bayes' rule: each class's share of the likelihoods, in `out[row]`."""
    (numbers, lines, categories), (factors, exponents, _, _), classes, top = asked, work, len(counts.rows), -np.inf
    bayes_bins.likelihoods(counts.bins, numbers, lines, row, work)
    for label in range(classes):
        if counts.rows[label] > 0:
            factor, exponent = likelihood(counts, fit, numbers, categories, row, label)
            out[row, label], exponents[label] = factor * factors[label], exponent + exponents[label]
            top = max(top, exponents[label])
    total = 0.0
    for label in range(classes):
        if out[row, label] > 0 and exponents[label] < top:
            out[row, label] *= np.exp(exponents[label] - top)
        total += out[row, label]
    if total > 0:
        for label in range(classes):
            out[row, label] /= total
