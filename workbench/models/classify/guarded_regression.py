"""Least squares with safeguards: against few rows, wild values, and more categories than a triangle has room for."""

from itertools import pairwise
from typing import Annotated

import numpy as np
from numpy.typing import NDArray

from workbench.core.base.figures import count
from workbench.core.base.kernels import Floats2, Floats4, Ints, load_kernels
from workbench.core.base.state import AS_OPENED, UNSAVED, Field, after_restore, insist, stateful
from workbench.core.rows.vocabulary import MISSING
from workbench.core.rows.windows import Extent
from workbench.models.classify import least_squares, sparse_ridge, wild_values
from workbench.models.classify.examples import Encoder, Examples
from workbench.models.classify.least_squares import COUNTED, TermLayout
from workbench.models.classify.regression_learner import LinearModel, RegressionLearner
from workbench.models.classify.wild_values import DEPTH, FEWEST

_REFITS, _MOST_KEPT = 16, 1_000_000
"""A sparse fit is made at least so often as a window passes. Without a window, it keeps so many rows."""


@stateful("guarded regression")
class GuardedRegression(RegressionLearner):
    """A row with a wild value loses its label. Once a column has outgrown its ranks, every fit is a sparse one.

    If it `learns_first`, it is asked about one window only, so a sparse fit need not lag behind.
    """

    is_guarded = True

    _extremes: Annotated[Floats4, Field("extremes", shape=AS_OPENED)]
    _left_out: Annotated[int, Field("left_out")]
    _overflow: Annotated[int | None, Field("overflow")]
    """The first row that had a category without a rank."""
    _sparse: Annotated[tuple[tuple[int, int], LinearModel] | None, UNSAVED]
    """The last sparse fit, after the first and stop of its rows."""

    def __init__(self, encoder: Encoder, window: Extent | None, slide: Extent, *, learns_first: bool) -> None:
        super().__init__(encoder, window, slide)
        load_kernels(wild_values.__name__, *[sparse_ridge.__name__] if encoder.category_columns else [])
        self._extremes = np.full((2, len(encoder.number_columns) + 1, 2, DEPTH), -np.inf)
        self._left_out, self._overflow, self._sparse, self._learns_first = 0, None, None, learns_first

    @after_restore
    def _check_overflow(self) -> None:
        if self._overflow is not None:
            insist(FEWEST <= self._overflow <= max(self.seen, FEWEST), "overflow")

    @property
    def notes(self) -> dict[str, str]:
        rows = count(self._left_out, "row")
        return {"wild": f"Did not learn from {rows} with a value far beyond the rest."} if self._left_out else {}

    def run(self, learn: Examples, ask: Examples, after: Ints) -> Floats2:
        is_wild = wild_values.screen(self._extremes, learn.numbers, learn.labels, self.seen) > 0
        if is_wild.any():
            learn = learn.take(np.arange(len(learn)))
            self._leave_out(learn, is_wild)
        if self._overflow is None:
            is_late = (self.ranks.of(learn.categories) < 0) & (learn.categories >= 0)
            if len(late := np.flatnonzero(is_late.any(axis=1))):
                self._overflow = max(self.seen + int(late[0]), FEWEST)
        self._widen(learn)
        was_early = self.covered[1] < FEWEST
        firsts, stops = self.add(learn, after)
        early = int(np.searchsorted(stops, FEWEST))
        dense = len(ask) if self._overflow is None else int(np.searchsorted(stops, self._overflow + 1))
        answers = [self._answer(ask[:early], firsts[:early], stops[:early])]
        if was_early and self.covered[1] >= FEWEST:
            self._screen_first_rows()
        answers.append(self._answer(ask[early:dense], firsts[early:dense], stops[early:dense]))
        answers += self._sparse_answers(ask[dense:], firsts[dense:], stops[dense:])
        if self._overflow is None or self.covered[1] <= self._overflow:
            self._count(self.covered[1])
        else:
            self._count(self._kept_from(int(self._rounded(*np.array(self.covered)[:, None])[1][0])))
        return np.concatenate(answers)

    def conclude(self) -> None:
        was_early = self.covered[1] < FEWEST
        super().conclude()
        if was_early and self.covered[1] >= FEWEST:
            self._screen_first_rows()

    def forget(self, kept: NDArray[np.bool_]) -> None:
        super().forget(kept)
        self._sparse = None

    def saved(self) -> LinearModel:
        if self._overflow is None or self.covered[1] <= self._overflow:
            return super().saved()
        return self._sparse_fit(*self.covered)

    def _first_needed(self) -> int:
        return 0 if self.covered[1] < FEWEST else super()._first_needed()

    def _leave_out(self, rows: Examples, is_wild: NDArray[np.bool_]) -> None:
        rows.labels[is_wild], rows.numbers[is_wild, -1] = MISSING, np.nan
        self._left_out += int(is_wild.sum())

    def _screen_first_rows(self) -> None:
        """Judge the rows that came before there was a range by each other, and factorize afresh if any is wild."""
        rows = self.rows.between(0, FEWEST)
        numbers = np.where(rows.labels[:, None] >= 0, rows.numbers, np.nan)
        if (is_wild := np.any([wild_values.wild_among(column) for column in numbers.T], axis=0)).any():
            self._leave_out(rows, is_wild)
            smallest = np.fmin.reduce(numbers[~is_wild], initial=np.nan)
            self._shifts[0] = np.where(np.isnan(smallest), self._shifts[0], smallest)
            for array in self._factors(0):
                array.fill(0)

    def _kept_from(self, stop: int) -> int:
        """Without a window: the rows before this one are in the triangle."""
        return max(self._overflow or 0, stop - _MOST_KEPT)

    def _rounded(self, firsts: Ints, stops: Ints) -> tuple[Ints, Ints]:
        """Draw each window's ends in to a multiple of a power of two, so that many windows share a fit."""
        steps = np.ldexp(0.5, np.frexp(np.clip(stops - firsts, _REFITS, _MOST_KEPT) // _REFITS)[1]).astype(np.int64)
        if self._learns_first:
            steps[:] = 1
        elif isinstance(self._slide, int):
            steps[steps <= self._slide] = 1
        return firsts + -firsts % steps, np.maximum(stops - stops % steps, self._overflow or 0)

    def _sparse_answers(self, ask: Examples, firsts: Ints, stops: Ints) -> list[Floats2]:
        if not len(ask):
            return []
        (firsts, stops), answers = self._rounded(firsts, stops), []
        begins = np.flatnonzero(np.diff(firsts, prepend=-1) | np.diff(stops, prepend=-1)).tolist()
        for begin, end in pairwise([*begins, len(ask)]):
            span = (int(firsts[begin]), int(stops[begin]))
            if self._sparse is None or self._sparse[0] != span:
                self._count(self._kept_from(span[1]))
                self._sparse = (span, self._sparse_fit(*span))
            fit, rows = self._sparse[1], ask[begin:end]
            terms = TermLayout(fit.offsets, fit.shifts)
            ranks = fit.ranks[np.minimum(rows.categories, len(fit.ranks) - 1)]
            least_squares.drop_unmet(fit.means, terms, ranks)
            answers.append(least_squares.predict(fit.coefficients, fit.means, terms, rows.numbers, ranks))
        return answers

    def _sparse_fit(self, first: int, stop: int) -> LinearModel:
        """The ranked categories keep their terms, and the others that these rows have follow them."""
        rows = self.rows.between(first if self._forgets else int(self._progress[0, COUNTED]), stop)
        rows, numbers = rows.take(np.flatnonzero(rows.labels >= 0)), len(self.encoder.number_columns)
        is_unranked = (self.ranks.of(rows.categories) < 0) & (rows.categories >= 0)
        table, widths = self.ranks.table.copy(), np.diff(self._offsets)
        for place, codes in enumerate(rows.categories.T):
            late = np.unique(codes[is_unranked[:, place]])
            table[late] = widths[numbers + place] + np.arange(len(late))
            widths[numbers + place] += len(late)
        offsets, ranks = 1 + np.cumsum(np.r_[0, widths]), table[rows.categories]
        is_known, shifts = ~np.isnan(rows.numbers), self._shifts[0].copy()
        if self._forgets and len(rows):
            shifts = np.nan_to_num(rows.numbers[is_known.argmax(axis=0), np.arange(numbers + 1)])
        number_terms = np.r_[offsets[:numbers], offsets[-1]] + ~is_known
        terms = np.column_stack([np.zeros(len(rows)), number_terms, offsets[numbers:-1] + np.maximum(ranks, 0)])
        values = np.column_stack([np.ones(len(rows)), np.where(is_known, rows.numbers - shifts, 1), ranks >= 0])
        triangle = np.zeros((0, 0)) if self._forgets else self._back[0]
        design = (terms.astype(np.int32, order="C"), np.ascontiguousarray(values), self._moved_to(offsets), triangle)
        return LinearModel(*sparse_ridge.solve(design, offsets, numbers), table, offsets, shifts)
