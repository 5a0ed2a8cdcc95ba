"""Naive Bayes over a sliding window, exact for every row.

A category's likelihood is its Laplace-smoothed share of the class, and a number's is Gaussian. A missing value, a
category not in the window and a column that is constant in the window all count for nothing. Learning a row takes
time in its columns, and predicting one in columns × classes.
"""

from typing import NamedTuple

import numpy as np

from workbench.core.errors import BoxError
from workbench.core.kernels import Codes, Codes2, Floats, Floats2, Ints, inlined, kernel, load_kernels
from workbench.core.windows import Tail
from workbench.models.classify.classifier import Learner
from workbench.models.classify.examples import Encoder, Examples

MAX_COUNTS = 50_000_000

VARIANCE_FLOOR = 1e-9
"""A class's variance in a column is at least this share of the column's own, so no column's scale affects another."""

_CANCELLED = 1e-6
_REFIT_WINDOWS = 8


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


class Gaussians(NamedTuple):
    """Derived from the counts when a prediction needs them. `height` is 1 and `sharpness` 0 in a useless column."""

    centre: Floats2
    sharpness: Floats2
    height: Floats2


@inlined
def _tally(counts: Counts, categories: Codes2, row: int, label: int, change: float) -> None:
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
def _move_moments(counts: Counts, label: int, column: int, x: float, change: float) -> None:
    """Welford's update, forwards or backwards."""
    n = counts.n[label, column] = counts.n[label, column] + change
    offset = x - counts.mean[label, column]
    mean = counts.mean[label, column] + change * offset / n if n > 0 else 0.0
    squares = counts.squares[label, column] + change * offset * (x - mean) if n > 0 else 0.0
    counts.mean[label, column], counts.squares[label, column] = mean, squares
    counts.peak_squares[label, column] = max(counts.peak_squares[label, column], squares)


@inlined
def _refit(counts: Counts, numbers: Floats2, labels: Codes, first: int, stop: int, column: int) -> None:
    """Recompute a column's moments from the window, since subtraction leaves rounding errors behind."""
    for label in range(len(counts.rows)):
        counts.n[label, column] = counts.mean[label, column] = 0
        counts.squares[label, column] = counts.peak_squares[label, column] = 0
    for row in range(first, stop):
        if labels[row] >= 0 and not np.isnan(numbers[row, column]):
            _move_moments(counts, labels[row], column, numbers[row, column], 1.0)


@inlined
def _fit_gaussians(counts: Counts, gaussians: Gaussians) -> None:
    """A class with under two values borrows the column's variance, and with none its mean too."""
    classes, columns = counts.n.shape
    for column in range(columns):
        n = mean = squares = 0.0
        for label in range(classes):
            more = counts.n[label, column]
            if more > 0:
                offset, share = counts.mean[label, column] - mean, more / (n + more)
                squares += counts.squares[label, column] + offset * offset * n * share
                mean += offset * share
                n += more
        overall = squares / n if squares > 1e-280 else 0.0
        deviation = np.sqrt(overall)
        for label in range(classes):
            seen = counts.n[label, column]
            variance = max(counts.squares[label, column] / seen, VARIANCE_FLOOR * overall) if seen > 1 else overall
            sharpness = 1 / np.sqrt(variance) if overall > 0 else 0.0
            gaussians.centre[label, column] = counts.mean[label, column] if seen > 0 else mean
            gaussians.sharpness[label, column] = sharpness
            gaussians.height[label, column] = sharpness * deviation if overall > 0 else 1.0


@inlined
def _predict(
    counts: Counts,
    gaussians: Gaussians,
    numbers: Floats2,
    categories: Codes2,
    row: int,
    exponents: Floats,
    out: Floats2,
) -> None:
    """Each class's likelihood is kept as factor × e^exponent, which needs a logarithm only to stay in range."""
    top = -np.inf
    for label in range(len(counts.rows)):
        factor, exponent = counts.rows[label], 0.0
        if factor == 0:
            continue
        for column in range(numbers.shape[1]):
            if not np.isnan(numbers[row, column]):
                z = (numbers[row, column] - gaussians.centre[label, column]) * gaussians.sharpness[label, column]
                exponent -= 0.5 * min(z * z, 1e200)
                factor *= gaussians.height[label, column]
                if not 1e-100 < factor < 1e100:
                    factor, exponent = 1.0, exponent + np.log(factor)
        for column in range(categories.shape[1]):
            value = categories[row, column]
            if value >= 0 and counts.value_total[value] > 0:
                factor *= (counts.with_value[label, value] + 1) / (
                    counts.with_column[label, column] + counts.distinct[column]
                )
                if factor < 1e-100:
                    factor, exponent = 1.0, exponent + np.log(factor)
        out[row, label], exponents[label] = factor, exponent
        top = max(top, exponent)
    total = 0.0
    for label in range(len(counts.rows)):
        if out[row, label] > 0 and exponents[label] < top:
            out[row, label] *= np.exp(exponents[label] - top)
        total += out[row, label]
    for label in range(len(counts.rows) if total > 0 else 0):
        out[row, label] /= total


@kernel
def _run(
    counts: Counts,
    gaussians: Gaussians,
    numbers: Floats2,
    categories: Codes2,
    labels: Codes,
    origin: int,
    learnt: int,
    window: int,
    ask_numbers: Floats2,
    ask_categories: Codes2,
    goals: Ints,
) -> Floats2:
    """Predict each asked row once the model has reached its goal, a number of rows. One more goal ends the call.

    The three arrays of history start at row `origin` of the stream. A `window` of 0 forgets nothing.
    """
    out, exponents = np.zeros((len(goals) - 1, len(counts.rows))), np.empty(len(counts.rows))
    is_fitted = False
    for asked in range(len(goals)):
        while learnt < goals[asked]:
            new, old = learnt - origin, learnt - origin - window
            expires = 0 < window <= learnt and labels[old] >= 0
            learnt += 1
            is_fitted = False
            if labels[new] >= 0:
                _tally(counts, categories, new, labels[new], 1.0)
            if expires:
                _tally(counts, categories, old, labels[old], -1.0)
            is_refit_due = window > 0 and learnt % (_REFIT_WINDOWS * window) == 0
            for column in range(numbers.shape[1]):
                is_spoilt = is_refit_due
                if labels[new] >= 0 and not np.isnan(numbers[new, column]):
                    _move_moments(counts, labels[new], column, numbers[new, column], 1.0)
                if expires and not np.isnan(numbers[old, column]):
                    _move_moments(counts, labels[old], column, numbers[old, column], -1.0)
                    is_spoilt |= (
                        counts.squares[labels[old], column] < _CANCELLED * counts.peak_squares[labels[old], column]
                    )
                if is_spoilt:
                    _refit(counts, numbers, labels, old + 1, new + 1, column)
        if asked < len(out):
            if not is_fitted:
                _fit_gaussians(counts, gaussians)
                is_fitted = True
            _predict(counts, gaussians, ask_numbers, ask_categories, asked, exponents, out)
    return out


class BayesModel(Learner):
    """The model of the last `window` rows (None: all), brought up to date after every `slide`."""

    def __init__(self, encoder: Encoder, window: int | None = None, slide: int = 1) -> None:
        super().__init__(encoder)
        load_kernels(__name__)
        self._window = window or 0
        self._slide = slide
        self._learnt = 0
        self._numbers = Tail(np.float64, len(encoder.number_columns))
        self._categories = Tail(np.int32, len(encoder.category_columns))
        self._labels = Tail(np.int32)
        self.counts, self._gaussians = self._allocate()

    @property
    def nbytes(self) -> int:
        return sum(
            part.nbytes for part in (*self.counts, *self._gaussians, self._numbers, self._categories, self._labels)
        )

    def run(self, learn: Examples, ask: Examples, after: Ints) -> Floats2:
        goals = np.append(after, len(learn)) + self._labels.stop
        if len(learn):
            self._numbers.append(learn.numbers)
            self._categories.append(learn.categories)
            self._labels.append(learn.labels)
        return self._advance(ask, goals if self._slide == 1 else goals - goals % self._slide)

    def refresh(self) -> None:
        self._advance(self.encoder.nothing, np.array([self._labels.stop]))

    def _advance(self, ask: Examples, goals: Ints) -> Floats2:
        if self.counts.with_value.shape != (len(self.encoder.classes), len(self.encoder.categories)):
            self._grow()
        history = (self._numbers, self._categories, self._labels)
        out = _run(
            self.counts,
            self._gaussians,
            self._numbers.kept(),
            self._categories.kept(),
            self._labels.kept(),
            self._labels.first,
            self._learnt,
            self._window,
            ask.numbers,
            ask.categories,
            goals,
        )
        if goals[-1] > self._learnt:
            self._learnt = int(goals[-1])
            for tail in history:
                tail.forget(self._learnt - self._window)
        return out

    def _allocate(self) -> tuple[Counts, Gaussians]:
        encoder = self.encoder
        classes, values, columns = len(encoder.classes), len(encoder.categories), len(encoder.category_columns)
        if classes * values > MAX_COUNTS:
            raise BoxError(
                f"{classes:,} classes × {values:,} categories is over {MAX_COUNTS:,}; ignore a column", "ignore"
            )
        n, mean, squares, peak, *gaussians = np.zeros((7, classes, len(encoder.number_columns)))
        tallies = map(np.zeros, (classes, (classes, values), values, (classes, columns), columns))
        return Counts._make((*tallies, n, mean, squares, peak)), Gaussians(*gaussians)

    def _grow(self) -> None:
        """Make room for classes and categories that have appeared."""
        old = self.counts
        self.counts, self._gaussians = self._allocate()
        for small, large in zip(old, self.counts, strict=True):
            large[tuple(map(slice, small.shape))] = small
