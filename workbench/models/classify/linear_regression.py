"""The linear_regression box."""

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from workbench.core.base.errors import BoxError
from workbench.core.base.kernels import Floats2, Ints, load_kernels
from workbench.core.box.box import Port, Site, total_bytes
from workbench.core.box.params import slide_param
from workbench.core.box.views import Table, View
from workbench.core.rows.batch import Kind
from workbench.core.rows.windows import Extent
from workbench.models.classify import least_squares
from workbench.models.classify.examples import Encoder, Examples
from workbench.models.classify.learner import Predict, Saved, insist
from workbench.models.classify.least_squares import State, Terms
from workbench.models.classify.predictor import CHECKED
from workbench.models.classify.ranks import Ranks
from workbench.models.classify.windowed import OverWindow, Windowed, WindowedParams, model_window

_MOST_CATEGORIES, _MOST_TERMS, _BLOCKS = 50, 1000, 64


class Regression(OverWindow):
    def __init__(self, encoder: Encoder, window: Extent | None, slide: Extent) -> None:
        super().__init__(encoder, window, slide)
        load_kernels(least_squares.__name__)
        self._ranks, self._forgets = Ranks(encoder, _MOST_CATEGORIES), window is not None
        numbers = len(encoder.number_columns)
        self._has_gaps, self._has_shift = np.zeros(numbers, np.bool_), np.zeros(numbers + 1, np.bool_)
        self.terms = Terms(np.ones(len(encoder.columns) + 1, np.int64), np.zeros(numbers + 1))
        front = np.zeros((2 * (_BLOCKS + 2) * self._forgets, 2, 2))
        self.state = State(front, np.zeros((2, 2)), np.zeros(7, np.int64), np.zeros(2), np.zeros(2))
        self._widen(encoder.nothing)

    @property
    def nbytes(self) -> int:
        return super().nbytes + total_bytes(*self.state, self._ranks)

    @property
    def notes(self) -> dict[str, str]:
        return self._ranks.notes

    def run(self, learn: Examples, ask: Examples, after: Ints) -> Floats2:
        self._widen(learn)
        firsts, stops = self.add(learn, after)
        out = self._solve(ask, firsts, stops)
        if not self._forgets:  # rows that have been counted are not needed again
            least_squares.count(self.state, self.terms, self._kept(), self.origin, self.covered[1])
            self.release(self.covered[1])
        return out

    def forget(self, kept: NDArray[np.bool_]) -> None:
        super().forget(kept)
        self._ranks.forget(kept)

    def views(self) -> list[View]:
        encoder, (state, (offsets, shifts)) = self.encoder, self._current()
        numbers, names = len(encoder.number_columns), {0: "(intercept)"}
        coefficients = state.coefficients.copy()
        coefficients[0] += shifts[-1] - coefficients[offsets[:numbers]] @ shifts[:-1]
        for column, name in enumerate(encoder.number_columns):
            names[term := int(offsets[column])] = name
            if self._has_gaps[column] and state.means[term + 1]:
                names[term + 1] = f"{name} is missing"
                coefficients[term + 1] += coefficients[term] * shifts[column]
        for place, name in enumerate(encoder.category_columns):
            terms = {int(offsets[numbers + place]) + rank: text for rank, text in self._ranks.names(place).items()}
            names |= {term: f"{name} = {text}" for term, text in terms.items() if state.means[term]}
        shown = list(names) if state.means[0] else []
        columns = {"term": pa.array([names[term] for term in shown], pa.string()), "coefficient": coefficients[shown]}
        return [Table("Coefficients", pa.record_batch(columns), is_result=True)]

    def saved(self) -> Saved:
        state, terms = self._current()
        fit = {"coefficients": state.coefficients, "means": state.means}
        return Saved("linear", {**fit, "ranks": self._ranks.table, **terms._asdict()})

    @classmethod
    def restored(cls, encoder: Encoder, saved: Saved) -> Predict:
        model, numbers = cls(encoder, None, 1), len(encoder.number_columns)
        offsets = saved.array("offsets", np.int64, len(encoder.columns) + 1)
        widths = np.diff(offsets)
        insist(
            encoder.is_numeric and offsets[0] == 1 and (widths >= (np.arange(len(widths)) < numbers)).all(), "offsets"
        )
        fit = {name: saved.array(name, np.float64, int(offsets[-1]) + 1) for name in ("coefficients", "means")}
        model._ranks.restore(saved, widths[numbers:])
        model.terms, model.state = (
            Terms(offsets, saved.array("shifts", np.float64, numbers + 1)),
            model.state._replace(**fit),
        )
        return lambda ask: model._solve(ask, *np.zeros((2, len(ask)), np.int64))

    def _current(self) -> tuple[State, Terms]:
        """Solved for the rows that it now covers, in a copy."""
        state, terms = State._make(it.copy() for it in self.state), Terms._make(it.copy() for it in self.terms)
        spans, nothing = (np.array(self.covered[:1]), np.array(self.covered[1:])), self.encoder.nothing
        least_squares.run(state, terms, self._kept(), self.origin, (nothing.numbers, nothing.categories), spans)
        return state, terms

    def _kept(self) -> least_squares.Rows:
        return (kept := self.rows()).numbers, self._ranks.of(kept.categories), kept.labels

    def _solve(self, ask: Examples, firsts: Ints, stops: Ints) -> Floats2:
        if not len(ask):
            return self.encoder.no_answers(0)
        asked = (ask.numbers, self._ranks.of(ask.categories))
        return least_squares.run(self.state, self.terms, self._kept(), self.origin, asked, (firsts, stops))

    def _widen(self, learn: Examples) -> None:
        """Add terms for what these rows are the first to have. Until then they were all zeros, which change nothing."""
        is_known = ~np.isnan(numbers := learn.numbers[learn.labels >= 0])
        for column in np.flatnonzero(is_known.any(axis=0) & ~self._has_shift):
            self.terms.shifts[column], self._has_shift[column] = numbers[is_known[:, column].argmax(), column], True
        self._has_gaps |= ~is_known[:, :-1].all(axis=0)
        self._ranks.of(learn.categories[:0])
        old, offsets = self.terms.offsets, 1 + np.cumsum(np.r_[0, 1 + self._has_gaps, self._ranks.sizes])
        if (size := int(offsets[-1]) + 1) == len(self.state.back):
            return
        if size > _MOST_TERMS:
            raise BoxError(f"the columns and their categories make over {_MOST_TERMS:,} terms; ignore some", "ignore")
        moved = np.r_[0, np.arange(1, old[-1]) + np.repeat((offsets - old)[:-1], np.diff(old)), size - 1]
        front, back, progress, *fit = self.state
        wider = State(np.zeros((len(front), size, size)), np.zeros((size, size)), progress, *np.zeros((2, size)))
        wider.front[:, moved[:, None], moved], wider.back[moved[:, None], moved] = front, back
        wider.coefficients[moved], wider.means[moved] = fit
        self.state, self.terms = wider, self.terms._replace(offsets=offsets)


class RegressionParams(WindowedParams):
    window: Extent | None = model_window(5000)
    slide: Extent = slide_param(
        1, "How often the fit is brought up to date. With many columns, a larger one is faster."
    )


class LinearRegression(Windowed[RegressionParams]):
    """Predicts a number by least squares over a sliding window.

    Each category has a coefficient, and so does a number's being missing. A column that the earlier ones already
    explain gets 0. It does not matter how the columns are scaled.
    """

    name = "linear_regression"
    icon = "chart-line"
    params_model = RegressionParams
    outputs = (Port("predictions", "row, prediction and actual.", (Kind.PREDICTIONS,)), CHECKED)
    learner: Regression

    def __init__(self, params: RegressionParams, site: Site) -> None:
        super().__init__(params, site, is_numeric=True)

    def new_learner(self) -> Regression:
        return Regression(self.encoder, self.window, self.params.slide)

    def passes_per_row(self) -> int:
        to_come = _MOST_CATEGORIES * len(self.encoder.category_columns) * (not self.learnt)
        terms = len(self.learner.state.back) + to_come
        if self.order.by == "port":
            return terms
        return terms + terms * (terms + self.rows_covered() // _BLOCKS**2) // self.rows_a_slide()
