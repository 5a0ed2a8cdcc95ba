"""Naive Bayes over a sliding window, exact for every row."""

from collections.abc import Iterable
from itertools import compress
from typing import Annotated, Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from workbench.core.base.errors import BoxError
from workbench.core.base.figures import listing
from workbench.core.base.kernels import Codes2, Floats2, Floats3, Index, Ints, Ints2, kernel, load_kernels
from workbench.core.base.state import UNSAVED, Field, after_restore, insist, record, stateful, within
from workbench.core.box.box import total_bytes
from workbench.core.rows.tail import Tail
from workbench.core.rows.vocabulary import MISSING
from workbench.core.rows.windows import Extent
from workbench.models.classify import bayes_bins
from workbench.models.classify.bayes_bins import KEY_BITS, Bins
from workbench.models.classify.bayes_vectorised import BayesScratch, predict_many
from workbench.models.classify.example_tail import ExampleTail
from workbench.models.classify.examples import MAX_COUNTS, Encoder, Examples
from workbench.models.classify.learner import NO_ROWS, Predict, WindowedLearner
from workbench.models.classify.naive_bayes import (
    Asked,
    Counts,
    Fit,
    History,
    advance,
    fit_gaussians,
    fit_normalisers,
    list_gaussians,
    next_choice,
    predict,
)

_FEW, _MANY = 16, 256
"""Rows that one and the same model predicts are taken `_MANY` at a time, unless there are under `_FEW`."""
_MOST_BIN_COUNTS = 100_000_000
_NO_LINES = np.empty((0, 0), np.int32)
_MOMENTS = ("slots", "classes", "number columns")


@kernel
def _run(
    counts: Counts,
    history: History,
    origin: int,
    progress: Ints,
    window: int,
    firsts: Ints,
    rows: Asked,
    goals: Ints,
    last_goal: int,
    gaussian: Floats3,
) -> Floats2:
    """Predict each row once the model has learnt its goal, a number of rows, and then learn on to `last_goal`.

    `progress` has the rows learnt, those forgotten, those forgotten at the last refit, and how many must be learnt for
    the next choice of bins. The centres and sharpnesses of the Gaussians are left in `gaussian`.
    """
    learnt, forgotten, refitted = progress[0], progress[1], progress[2]
    (numbers, lines, categories), classes = rows, len(counts.rows)
    out, priors = np.zeros((len(goals), classes)), np.empty((2, classes))
    gaussians, work = (
        np.empty(numbers.shape[1] + 1, np.int64),
        bayes_bins.room_for_likelihoods(classes, numbers.shape[1]),
    )
    fit = Fit(gaussian[0], gaussian[1], priors[0], priors[1], gaussians)
    list_gaussians(counts, fit, False)
    many = _MANY if len(goals) >= _FEW else 0
    lanes, known = np.empty((numbers.shape[1], many)), np.empty((categories.shape[1], many), np.int32)
    both, sums = np.empty((2, classes, many)), np.empty((2, many))
    scratch = BayesScratch(lanes, known, both[0], both[1], sums[0], sums[1], np.empty(many, np.int64), work)
    asked, is_fitted = 0, False
    while True:
        goal = goals[asked] if asked < len(goals) else last_goal
        if goal > learnt:
            forgotten, refitted = advance(counts, history, origin, window, firsts, learnt, forgotten, refitted, goal)
            learnt, is_fitted = goal, False
        if asked == len(goals):
            break
        if not is_fitted:
            if len(counts.bins.is_binned) and learnt >= progress[3]:
                list_gaussians(counts, fit, True)
                fit_gaussians(counts, fit, classes)
                bayes_bins.choose(counts.bins, fit.centre, fit.sharpness)
                list_gaussians(counts, fit, False)
                progress[3] = next_choice(learnt, forgotten)
            if classes == 2:  # loops of a known length compile to far less
                fit_gaussians(counts, fit, 2)
            else:
                fit_gaussians(counts, fit, classes)
            fit_normalisers(counts, fit)
            is_fitted = True
        stop = asked + 1
        while stop < min(len(goals), asked + _MANY) and goals[stop] <= learnt:
            stop += 1
        if stop - asked < _FEW:
            predict(counts, fit, rows, Index(asked), work, out)
            asked += 1
        else:
            some = numbers[asked:stop], lines[asked:stop], categories[asked:stop]
            predict_many(counts, fit, some, scratch, out[asked:stop])
            asked = stop
    progress[0], progress[1], progress[2] = learnt, forgotten, refitted
    return out


def _check_size(classes: int, size: int, what: str, most: int) -> None:
    if classes * size > most:
        raise BoxError(f"{classes:,} classes × {size:,} {what} is over {most:,}; ignore a column", "ignore")


def _without_bins(fields: dict[str, Any], _: int) -> dict[str, Any]:
    slots, classes = np.shape(fields["rows"])
    none = {"bin_keys": np.zeros((slots, 0), np.int64), "is_binned": np.zeros((slots, 0), np.int32)}
    return fields | none | {"in_bin": np.zeros((slots, 0, classes))}


def _with_next_choice(fields: dict[str, Any], _: int) -> dict[str, Any]:
    return fields | {"progress": np.pad(fields["progress"], ((0, 0), (0, 1)))}


@record("bayes", version=2, upgrade=_without_bins)
class BayesModel(NamedTuple):
    """The `Counts` of each slot. They may lack the newest classes and categories, until a row is learnt or asked."""

    rows: Annotated[Floats2, Field("rows", shape=("slots", "classes"), least=0)]
    with_value: Annotated[Floats3, Field("with_value", shape=("slots", "classes", "categories"), least=0)]
    value_total: Annotated[Floats2, Field("value_total", shape=("slots", "categories"), least=0)]
    with_column: Annotated[Floats3, Field("with_column", shape=("slots", "classes", "category columns"), least=0)]
    distinct: Annotated[Floats2, Field("distinct", shape=("slots", "category columns"), least=0)]
    n: Annotated[Floats3, Field("n", shape=_MOMENTS, least=0)]
    mean: Annotated[Floats3, Field("mean", shape=_MOMENTS)]
    squares: Annotated[Floats3, Field("squares", shape=_MOMENTS)]
    peak_squares: Annotated[Floats3, Field("peak_squares", shape=_MOMENTS)]
    bin_keys: Annotated[Ints2, Field("bin_keys", shape=("slots", "bins"))]
    in_bin: Annotated[Floats3, Field("in_bin", shape=("slots", "bins", "classes"), least=0)]
    is_binned: Annotated[Codes2, Field("is_binned", shape=("slots", None), most=1)]

    @classmethod
    def empty(cls, encoder: Encoder, binnable: int, bins: int = 0) -> "BayesModel":
        """`binnable` is the number of columns of numbers, or 0 for the textbook's model."""
        (classes, values), columns, lines = encoder.sizes, len(encoder.category_columns), max(bins, binnable)
        _check_size(classes, values, "categories", MAX_COUNTS)
        _check_size(classes, lines, "bins", _MOST_BIN_COUNTS)
        moments = [(1, classes, len(encoder.number_columns))] * 4
        shapes = [(1, classes), (1, classes, values), (1, values), (1, classes, columns), (1, columns), *moments]
        bins_of = np.zeros((1, lines), np.int64), np.zeros((1, lines, classes)), np.zeros((1, binnable), np.int32)
        return cls._make([*map(np.zeros, shapes), *bins_of])

    @after_restore
    def _check(self) -> None:
        binnable = self.is_binned.shape[1]
        insist(binnable in (0, self.n.shape[2]) and binnable <= self.bin_keys.shape[1], "is_binned")
        insist(within(self.bin_keys >> KEY_BITS, 0, binnable), "bin_keys")

    def of_slot(self, slot: int) -> Counts:
        *counts, keys, in_bin, is_binned = [array[slot] for array in self]
        bins = Bins(keys, in_bin, in_bin.sum(axis=1), bayes_bins.hashed(keys, len(is_binned)), is_binned)
        return Counts._make([*counts, bins])

    def predictor(self, encoder: Encoder) -> Predict:
        insist(self.with_value.shape[1:] == encoder.sizes, "with_value")
        (learner := BayesLearner(encoder)).hold(self)
        return learner.predict


@stateful("bayes learner", version=2, upgrade=_with_next_choice)
class BayesLearner(WindowedLearner):
    """The model of the last `window` rows (None: all), brought up to date after every `slide`.

    If either is a time, `expect` must say where its windows begin and its slides end.
    """

    _model: Annotated[BayesModel, Field("model")]
    _progress: Annotated[Ints2, Field("progress", shape=("slots", 4))]
    _rows: Annotated[ExampleTail | None, Field("rows")]
    """The rows that have yet to be counted in or out. None if each row is counted in at once, and stays."""
    _firsts: Annotated[Tail, Field("firsts")]
    """With a time: where the window begins once each of those rows is in it."""
    _ready: Annotated[Ints, UNSAVED]
    """With a time: how many rows it may learn, now and after each row expected. Between runs, it has learnt them."""
    _lead: Annotated[int, UNSAVED]

    def __init__(
        self, encoder: Encoder, window: Extent | None = None, slide: Extent = 1, *, has_bins: bool = True
    ) -> None:
        super().__init__(encoder)
        load_kernels(__name__)
        self._is_timed = isinstance(window, str) or isinstance(slide, str)
        self._window = window if isinstance(window, int) else 0
        self._forgets = window is not None
        self._slide = slide if isinstance(slide, int) else 1
        self._progress = np.zeros((1, 4), np.int64)
        self._rows = ExampleTail(encoder) if window or self._slide > 1 or self._is_timed else None
        self._firsts, self._ready, self._lead = Tail(np.int64), np.zeros(1, np.int64), 0
        self.hold(BayesModel.empty(encoder, len(encoder.number_columns) if has_bins else 0))

    @after_restore
    def _check(self) -> None:
        (learnt, forgotten, *_), rows, firsts = self._progress[0], self._rows, self._firsts
        self.hold(self._model)
        insist(np.less_equal(self.counts.with_value.shape, self.encoder.sizes), "model")
        insist(forgotten <= (learnt if self._forgets else 0) and learnt <= self.seen, "progress")
        insist(rows is None or rows.first <= (forgotten if self._forgets else learnt), "rows")
        span = (rows.first, rows.stop) if rows is not None and self._is_timed else (0, 0)
        insist((firsts.first, firsts.stop) == span, "firsts")
        insist(firsts.kept() <= (np.arange(*span) + 1 if self._forgets else 0), "firsts")

    @property
    def nbytes(self) -> int:
        return total_bytes(*self._model, self._firsts) + (0 if self._rows is None else self._rows.nbytes)

    @property
    def seen(self) -> int:
        return int(self._progress[0, 0]) if self._rows is None else self._rows.stop

    def hold(self, model: BayesModel) -> None:
        self._model, self.counts = model, model.of_slot(0)

    @property
    def notes(self) -> dict[str, str]:
        if not len(is_binned := self.counts.bins.is_binned):
            return {}
        binned = list(compress(self.encoder.number_columns, is_binned))
        return {"bins": f"Counted in bins, not being Gaussian: {listing(binned)}." if binned else ""}

    def expect(self, firsts: Ints, ready: Ints, *, tested_first: bool) -> None:
        self._firsts.append(firsts)
        self._ready, self._lead = np.append(self._ready[-1], ready), int(tested_first)

    def run(self, learn: Examples, ask: Examples, after: Ints) -> Floats2:
        goals, seen = after + self.seen, self.seen + len(learn)
        if self._is_timed:
            ready, self._ready = self._ready, self._ready[-1:]
            return self._advance(learn, ask, np.minimum(goals, ready[after + self._lead]), int(ready[-1]))
        if self._slide > 1:
            goals -= goals % self._slide
        return self._advance(learn, ask, goals, seen - seen % self._slide)

    def predict(self, examples: Examples) -> Floats2:
        return self._predict(examples)[0]

    def gaussians(self) -> Floats3:
        """The centres, and then the sharpnesses, by class and column. Those of a binned column mean nothing."""
        numbers = np.zeros((1, len(self.encoder.number_columns)))
        categories = np.full((1, len(self.encoder.category_columns)), MISSING, np.int32)
        return self._predict(Examples(numbers, categories, np.zeros(1, np.int32)))[1]

    def conclude(self) -> None:
        if self._progress[0, 0] < self.seen:
            self._advance(self.encoder.nothing, self.encoder.nothing, NO_ROWS, self.seen)

    def forget(self, kept: NDArray[np.bool_]) -> None:
        self._grow()
        model, counts = self._model, self.counts
        lost = np.flatnonzero(~kept & (counts.value_total > 0))
        columns = self.encoder.owners()[lost]
        np.subtract.at(counts.with_column.T, columns, counts.with_value.T[lost])
        np.subtract.at(counts.distinct, columns, 1)
        with_value, value_total = model.with_value.compress(kept, -1), model.value_total.compress(kept, -1)
        self.hold(model._replace(with_value=with_value, value_total=value_total))
        if self._rows is not None:
            self._rows.evict(kept)

    def saved(self) -> BayesModel:
        self._grow()
        return self._model

    def _advance(self, learn: Examples, ask: Examples, goals: Ints, last_goal: int) -> Floats2:
        self._grow()
        lines = self._add_bins(learn)
        learnt, forgotten, *_ = (progress := self._progress[0]).tolist()
        rows, origin, firsts = learn, learnt, NO_ROWS
        if self._rows is not None:
            self._rows.forget(forgotten if self._forgets else learnt)
            self._rows.append(learn)
            rows, origin = self._rows.kept(), self._rows.first
            self._firsts.forget(origin)
            firsts = self._firsts.kept()
        history = (rows.numbers, lines, rows.categories, rows.labels)
        asked = (ask.numbers, lines if ask is learn else _NO_LINES, ask.categories)
        fit = self._room_for_fit()
        return _run(self.counts, history, origin, progress, self._window, firsts, asked, goals, last_goal, fit)

    def _predict(self, examples: Examples) -> tuple[Floats2, Floats3]:
        self._grow()
        history = (examples.numbers, _NO_LINES, examples.categories, examples.labels)  # unread, since every goal is 0
        goals, fit = np.zeros(len(examples.labels), np.int64), self._room_for_fit()
        return _run(self.counts, history, 0, self._progress[0], 0, NO_ROWS, history[:3], goals, 0, fit), fit

    def _room_for_fit(self) -> Floats3:
        return np.empty((2, *self.counts.n.shape))

    def _add_bins(self, learn: Examples) -> Codes2:
        """Returns the line of each number."""
        bins = self.counts.bins
        lines = np.empty((len(learn), len(bins.is_binned)), np.int32)
        if lines.size:
            keys = bayes_bins.with_bins_for(bins.keys, bins.table, learn.numbers, lines)
            if len(keys) > len(bins.keys):
                _check_size(len(self.counts.rows), len(keys), "bins", _MOST_BIN_COUNTS)
                in_bin = np.zeros((1, len(keys), len(self.counts.rows)))
                in_bin[0, : len(bins.keys)] = bins.counts
                self.hold(self._model._replace(bin_keys=keys[None], in_bin=in_bin))
        return lines

    def _grow(self) -> None:
        """Make room for classes and categories that have appeared."""
        if self.counts.with_value.shape != self.encoder.sizes:
            wider = BayesModel.empty(self.encoder, len(self.counts.bins.is_binned), len(self.counts.bins.keys))
            pairs: Iterable[tuple[Any, Any]] = zip(self._model, wider, strict=True)
            for small, large in pairs:
                large[tuple(map(slice, small.shape))] = small
            self.hold(wider)
