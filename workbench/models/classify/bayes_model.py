"""Naive Bayes over a sliding window, exact for every row.

A category's likelihood is its Laplace-smoothed share of the class, and a number's is Gaussian. A missing value, a
category not in the window and a column that is constant in the window all count for nothing. Learning a row takes
time in its columns, and predicting one in columns × classes.
"""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from workbench.core.base.errors import BoxError
from workbench.core.base.kernels import Codes, Codes2, Floats, Floats2, Index, Ints, inlined, kernel, load_kernels
from workbench.core.box.box import total_bytes
from workbench.core.rows.tail import Tail
from workbench.core.rows.vocabulary import renumbered
from workbench.core.rows.windows import Extent
from workbench.models.classify.examples import MAX_COUNTS, Encoder, Examples
from workbench.models.classify.learner import Learner, Predict, Saved

VARIANCE_FLOOR = 1e-9
"""A class's variance in a column is at least this share of the column's own, so no column's scale affects another."""

_CANCELLED = 1e-6
_REFIT_WINDOWS = 8
_TINY = 1e-250
_FEW, _MANY = 16, 256
"""Rows that one and the same model predicts are taken `_MANY` at a time, unless there are under `_FEW`."""

History = tuple[Floats2, Codes2, Codes]
"""The numbers, categories and labels of consecutive rows."""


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


class Fit(NamedTuple):
    """Derived from the counts when a prediction needs it. `sharpness` is 1 / deviation, or 0 in a useless column.

    A likelihood is kept as factor × e^exponent, which needs a logarithm only to stay in range. Here they hold each
    class's prior and the normalising terms of all its columns.
    """

    centre: Floats2
    sharpness: Floats2
    factor: Floats
    exponent: Floats


class _Rough(NamedTuple):
    """Room to work on many rows. `lanes` has their numbers, and `known` their categories that the window has."""

    lanes: Floats2
    known: Codes2
    factors: Floats2
    exponents: Floats2
    tops: Floats
    totals: Floats
    behind: Ints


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
def _move_moments(counts: Counts, label: Index, column: int, x: float, change: float) -> None:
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
def _count(counts: Counts, history: History, row: int, change: float) -> None:
    numbers, categories, labels = history
    if labels[row] >= 0:
        label = Index(labels[row])
        _tally(counts, categories, Index(row), label, change)
        for column in range(numbers.shape[1]):
            if not np.isnan(numbers[row, column]):
                _move_moments(counts, label, column, numbers[row, column], change)


@inlined
def _expire(counts: Counts, history: History, old: int, stop: int, is_refit_due: bool) -> None:
    """Count row `old` of the history out. The rows after it stay, up to `stop`."""
    numbers, _, labels = history
    _count(counts, history, old, -1.0)
    loser = max(labels[old], 0)
    for column in range(numbers.shape[1] if len(counts.rows) else 0):
        if is_refit_due or counts.squares[loser, column] < _CANCELLED * counts.peak_squares[loser, column]:
            _refit(counts, numbers, labels, old + 1, stop, column)


@inlined
def _fit_gaussians(counts: Counts, fit: Fit, classes: int) -> None:
    """A class with under two values borrows the column's variance, and with none its mean too."""
    for column in range(counts.n.shape[1]):
        n = origin = offsets = squares = 0.0
        for label in range(classes):
            origin = origin if n else counts.mean[label, column]
            offset = counts.mean[label, column] - origin
            n += counts.n[label, column]
            offsets += counts.n[label, column] * offset
            squares += counts.squares[label, column] + counts.n[label, column] * offset * offset
        share = 1 / max(n, 1.0)
        overall = squares * share - (offsets * share) ** 2
        for label in range(classes):
            seen = counts.n[label, column]
            own = max(counts.squares[label, column], VARIANCE_FLOOR * overall * seen) if seen > 1 else overall
            fit.sharpness[label, column] = np.sqrt(max(seen, 1.0) / own) if overall > _TINY else 0.0
            fit.centre[label, column] = counts.mean[label, column] if seen else origin + offsets * share


@inlined
def _in_range(factor: float, exponent: float) -> tuple[float, float]:
    return (1.0, exponent + np.log(factor)) if 0 < factor < 1e-100 or factor > 1e100 else (factor, exponent)


@inlined
def _fit_normalisers(counts: Counts, fit: Fit) -> None:
    for label in range(len(counts.rows)):
        factor, exponent = counts.rows[label], 0.0
        for column in range(fit.sharpness.shape[1]):
            if fit.sharpness[label, column] > 0:
                factor, exponent = _in_range(factor * fit.sharpness[label, column], exponent)
        for column in range(len(counts.distinct)):
            if counts.distinct[column] > 1:
                factor, exponent = _in_range(
                    factor / (counts.with_column[label, column] + counts.distinct[column]), exponent
                )
        fit.factor[label], fit.exponent[label] = factor, exponent


@inlined
def _likelihood(
    counts: Counts, fit: Fit, numbers: Floats2, categories: Codes2, row: Index, label: int
) -> tuple[float, float]:
    """Where a value is missing or unknown, its column's normalising term is taken out again."""
    factor, exponent, squares = fit.factor[label], fit.exponent[label], 0.0
    for column in range(numbers.shape[1]):
        if not np.isnan(numbers[row, column]):
            squares += ((numbers[row, column] - fit.centre[label, column]) * fit.sharpness[label, column]) ** 2
        elif fit.sharpness[label, column] > 0:
            factor, exponent = _in_range(factor / fit.sharpness[label, column], exponent)
    for column in range(categories.shape[1]):
        if counts.distinct[column] > 1:
            value = categories[row, column]
            if value >= 0 and counts.value_total[Index(value)] > 0:
                factor *= counts.with_value[label, Index(value)] + 1
            else:
                factor *= counts.with_column[label, column] + counts.distinct[column]
            if factor > 1e100:
                factor, exponent = _in_range(factor, exponent)
    return factor, exponent - 0.5 * min(squares, 1e300)


@inlined
def _predict(
    counts: Counts, fit: Fit, numbers: Floats2, categories: Codes2, row: Index, exponents: Floats, out: Floats2
) -> None:
    classes, top = len(counts.rows), -np.inf
    for label in range(classes):
        if counts.rows[label] > 0:
            out[row, label], exponents[label] = _likelihood(counts, fit, numbers, categories, row, label)
            top = max(top, exponents[label])
    total = 0.0
    for label in range(classes):
        if out[row, label] > 0 and exponents[label] < top:
            out[row, label] *= np.exp(exponents[label] - top)
        total += out[row, label]
    for label in range(classes if total > 0 else 0):
        out[row, label] /= total


@inlined
def _likelihoods(counts: Counts, fit: Fit, numbers: Floats2, categories: Codes2, label: int, rough: _Rough) -> None:
    """As `_likelihood` of each row, to the last bit. With rows in the inner loops, those take several at once."""
    factors, exponents, odd = rough.factors[label], rough.exponents[label], 0
    for row in range(len(numbers)):
        factors[row], exponents[row] = fit.factor[label], 0.0
    for column in range(numbers.shape[1]):
        centre, sharpness = fit.centre[label, column], fit.sharpness[label, column]
        for row in range(len(numbers)):
            exponents[row] += ((rough.lanes[column, row] - centre) * sharpness) ** 2
    for column in range(categories.shape[1]):
        unknown = counts.with_column[label, column] + counts.distinct[column]
        for row in range(len(numbers) if counts.distinct[column] > 1 else 0):
            value = rough.known[column, row]
            factors[row] *= counts.with_value[label, Index(value)] + 1 if value >= 0 else unknown
    for row in range(len(numbers)):
        exponents[row] = fit.exponent[label] - 0.5 * (1e300 if exponents[row] > 1e300 else exponents[row])
        odd += np.isnan(exponents[row]) | (factors[row] > 1e100)
    for row in range(len(numbers) if odd else 0):
        if np.isnan(exponents[row]) or factors[row] > 1e100:  # a number is missing, or the factor left its range
            factors[row], exponents[row] = _likelihood(counts, fit, numbers, categories, Index(row), label)


@inlined
def _predict_many(counts: Counts, fit: Fit, numbers: Floats2, categories: Codes2, rough: _Rough, out: Floats2) -> None:
    """As `_predict`. The rows in which a class is `behind` are listed without a branch, which would be a guess."""
    lanes, known, factors, exponents, tops, totals, behind = rough
    for column in range(numbers.shape[1]):
        for row in range(len(out)):
            lanes[column, row] = numbers[row, column]
    for column in range(categories.shape[1]):
        for row in range(len(out)):
            value = categories[row, column]
            known[column, row] = value if value >= 0 and counts.value_total[Index(value)] > 0 else -1
    for row in range(len(out)):
        tops[row], totals[row] = -np.inf, 0.0
    for label in range(len(counts.rows)):
        if counts.rows[label] > 0:
            _likelihoods(counts, fit, numbers, categories, label, rough)
            for row in range(len(out)):
                tops[row] = exponents[label, row] if exponents[label, row] > tops[row] else tops[row]
    for label in range(len(counts.rows)):
        if counts.rows[label] > 0:
            listed = 0
            for row in range(len(out)):
                behind[Index(listed)] = row
                listed += exponents[label, row] < tops[row]
            for at in range(listed):
                one = Index(behind[at])
                factors[label, one] *= np.exp(exponents[label, one] - tops[one])
            for row in range(len(out)):
                totals[row] += factors[label, row]
    for label in range(len(counts.rows)):
        for row in range(len(out) if counts.rows[label] > 0 else 0):
            out[row, label] = factors[label, row] / (totals[row] if totals[row] > 0 else 1.0)


@kernel
def _run(
    counts: Counts,
    history: History,
    origin: int,
    progress: Ints,
    window: int,
    firsts: Ints,
    numbers: Floats2,
    categories: Codes2,
    goals: Ints,
    last_goal: int,
) -> Floats2:
    """Predict each row once the model has learnt its goal, a number of rows, and then learn on to `last_goal`.

    The history starts at row `origin` of the stream. A window is so many rows, or begins where `firsts` says for each
    row of the history; with neither, nothing is forgotten. `progress` has the rows learnt, those forgotten, and those
    forgotten at the last refit.
    """
    learnt, forgotten, refitted = progress[0], progress[1], progress[2]
    out, exponents = np.zeros((len(goals), len(counts.rows))), np.empty(len(counts.rows))
    fit = Fit(np.empty_like(counts.n), np.empty_like(counts.n), np.empty_like(exponents), np.empty_like(exponents))
    many = _MANY if len(goals) >= _FEW else 0
    lanes, known = np.empty((numbers.shape[1], many)), np.empty((categories.shape[1], many), np.int32)
    both, sums = np.empty((2, len(exponents), many)), np.empty((2, many))
    rough = _Rough(lanes, known, both[0], both[1], sums[0], sums[1], np.empty(many, np.int64))
    asked, is_fitted = 0, False
    while True:
        for row in range(learnt, goals[asked] if asked < len(goals) else last_goal):
            _count(counts, history, row - origin, 1.0)
            first = firsts[row - origin] if len(firsts) else row + 1 - window if window else 0
            while forgotten < first:
                is_refit_due = forgotten - refitted >= _REFIT_WINDOWS * (row - forgotten)
                _expire(counts, history, forgotten - origin, row + 1 - origin, is_refit_due)
                forgotten, refitted = forgotten + 1, forgotten if is_refit_due else refitted
            learnt, is_fitted = row + 1, False
        if asked == len(goals):
            break
        if not is_fitted:
            if len(exponents) == 2:  # loops of a known length compile to far less
                _fit_gaussians(counts, fit, 2)
            else:
                _fit_gaussians(counts, fit, len(exponents))
            _fit_normalisers(counts, fit)
            is_fitted = True
        stop = asked + 1
        while stop < min(len(goals), asked + _MANY) and goals[stop] <= learnt:
            stop += 1
        if stop - asked < _FEW:
            _predict(counts, fit, numbers, categories, Index(asked), exponents, out)
            asked += 1
        else:
            _predict_many(counts, fit, numbers[asked:stop], categories[asked:stop], rough, out[asked:stop])
            asked = stop
    progress[0], progress[1], progress[2] = learnt, forgotten, refitted
    return out


class BayesModel(Learner):
    """The model of the last `window` rows (None: all), brought up to date after every `slide`.

    If either is a time, `expect` must say where its windows begin and its slides end.
    """

    def __init__(self, encoder: Encoder, window: Extent | None = None, slide: Extent = 1) -> None:
        super().__init__(encoder)
        load_kernels(__name__)
        is_scheduled = isinstance(window, str) or isinstance(slide, str)
        self._window = window if isinstance(window, int) else 0
        self._forgets = window is not None
        self._slide = slide if isinstance(slide, int) else 1
        self._seen = 0
        self._progress: Ints = np.zeros(3, np.int64)
        self._firsts = Tail(np.int64)
        self._ready: Ints | None = np.zeros(1, np.int64) if is_scheduled else None
        """How many rows it may learn: now, and after each of those expected."""
        self._lead = 0
        self._tails: tuple[Tail, ...] = ()
        if window or self._slide > 1 or is_scheduled:
            widths = (len(encoder.number_columns), len(encoder.category_columns))
            self._tails = (Tail(np.float64, widths[0]), Tail(np.int32, widths[1]), Tail(np.int32))
        self.counts = self._allocate()

    @property
    def nbytes(self) -> int:
        return total_bytes(*self.counts, *self._tails, self._firsts)

    def expect(self, firsts: Ints, ready: Ints, *, tested_first: bool) -> None:
        assert self._ready is not None
        self._firsts.append(firsts)
        self._ready, self._lead = np.append(self._ready[-1], ready), int(tested_first)

    def run(self, learn: Examples, ask: Examples, after: Ints) -> Floats2:
        goals = after + self._seen
        self._seen += len(learn)
        if self._ready is not None:
            ready, self._ready = self._ready, self._ready[-1:]
            return self._advance(learn, ask, np.minimum(goals, ready[after + self._lead]), int(ready[-1]))
        if self._slide > 1:
            goals -= goals % self._slide
        return self._advance(learn, ask, goals, self._seen - self._seen % self._slide)

    def predict(self, examples: Examples) -> Floats2:
        self._grow()
        history = (examples.numbers, examples.categories, examples.labels)  # unread, since every goal is 0
        goals = np.zeros(len(examples.labels), np.int64)
        return _run(self.counts, history, 0, self._progress, 0, goals[:0], *history[:2], goals, 0)

    def conclude(self) -> None:
        if self._progress[0] < self._seen:
            self._advance(self.encoder.nothing, self.encoder.nothing, np.empty(0, np.int64), self._seen)

    def forget(self, kept: NDArray[np.bool_]) -> None:
        self._grow()
        counts, place = self.counts, {name: index for index, name in enumerate(self.encoder.category_columns)}
        lost = np.flatnonzero(~kept & (counts.value_total > 0))
        columns = np.array([place[self.encoder.categories.columns[code]] for code in lost.tolist()], np.int64)
        np.subtract.at(counts.with_column.T, columns, counts.with_value.T[lost])
        np.subtract.at(counts.distinct, columns, 1)
        self.counts = counts._replace(
            with_value=counts.with_value.compress(kept, 1), value_total=counts.value_total[kept]
        )
        if self._tails:
            self._tails[1].kept()[:] = renumbered(self._tails[1].kept(), kept)

    def saved(self) -> Saved:
        self._grow()
        return Saved("bayes", self.counts._asdict())

    @classmethod
    def restored(cls, encoder: Encoder, saved: Saved) -> Predict:
        model = cls(encoder)
        shapes = {name: array.shape for name, array in model.counts._asdict().items()}
        model.counts = Counts(**{name: saved.array(name, np.float64, *shape) for name, shape in shapes.items()})
        return model.predict

    def _advance(self, learn: Examples, ask: Examples, goals: Ints, last_goal: int) -> Floats2:
        self._grow()
        learnt, forgotten, _ = self._progress.tolist()
        history, origin, firsts = (learn.numbers, learn.categories, learn.labels), learnt, goals[:0]
        if self._tails:
            for tail, entries in zip(self._tails, list[Any](history), strict=True):
                tail.forget(forgotten if self._forgets else learnt)
                tail.append(entries)
            numbers, categories, labels = (tail.kept() for tail in self._tails)
            history, origin = (numbers, categories, labels), self._tails[0].first
            self._firsts.forget(origin)
            firsts = self._firsts.kept()
        asked = (ask.numbers, ask.categories)
        return _run(self.counts, history, origin, self._progress, self._window, firsts, *asked, goals, last_goal)

    def _allocate(self) -> Counts:
        encoder = self.encoder
        (classes, values), columns = encoder.sizes, len(encoder.category_columns)
        if classes * values > MAX_COUNTS:
            raise BoxError(
                f"{classes:,} classes × {values:,} categories is over {MAX_COUNTS:,}; ignore a column", "ignore"
            )
        moments = [(classes, len(encoder.number_columns))] * 4
        return Counts._make(map(np.zeros, (classes, (classes, values), values, (classes, columns), columns, *moments)))

    def _grow(self) -> None:
        """Make room for classes and categories that have appeared."""
        if self.counts.with_value.shape == self.encoder.sizes:
            return
        old, self.counts = self.counts, self._allocate()
        for small, large in zip(old, self.counts, strict=True):
            large[tuple(map(slice, small.shape))] = small
