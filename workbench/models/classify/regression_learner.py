"""Least squares on encoded rows: the terms that their columns make, and the window that they come from."""

from typing import Annotated, Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from workbench.core.base.errors import BoxError
from workbench.core.base.kernels import Codes, Floats, Floats2, Floats3, Floats4, Ints, Ints2, load_kernels
from workbench.core.base.state import AS_OPENED, Field, after_restore, insist, record, sizes, stateful
from workbench.core.box.box import total_bytes
from workbench.core.rows.vocabulary import MISSING
from workbench.core.rows.windows import Extent
from workbench.models.classify import least_squares
from workbench.models.classify.examples import Encoder, Examples
from workbench.models.classify.learner import Predict
from workbench.models.classify.least_squares import BASE, BLOCK, COUNTED, PIVOT, Factors, TermLayout
from workbench.models.classify.over_window import OverWindow
from workbench.models.classify.ranks import Ranks

MOST_CATEGORIES, MOST_TERMS, BLOCKS = 50, 1000, 64


@record("linear")
class LinearModel(NamedTuple):
    coefficients: Annotated[Floats, Field("coefficients", shape=("terms",))]
    means: Annotated[Floats, Field("means", shape=("terms",))]
    ranks: Annotated[Codes, Field("ranks", shape=(None,), least=MISSING)]
    offsets: Annotated[Ints, Field("offsets", shape=(None,), least=1, below="terms")]
    shifts: Annotated[Floats, Field("shifts", shape=(None,))]

    def predictor(self, encoder: Encoder) -> Predict:
        numbers, widths = len(encoder.number_columns), np.diff(self.offsets)
        insist(len(widths) == len(encoder.columns) and self.offsets[-1] + 1 == len(self.means), "offsets")
        insist(widths >= (np.arange(len(widths)) < numbers), "offsets")
        insist(len(self.shifts) == numbers + 1, "shifts")
        (ranks := Ranks(encoder, MOST_CATEGORIES)).adopt(self.ranks, widths[numbers:])
        load_kernels(least_squares.__name__)
        fit = (self.coefficients, self.means, TermLayout(self.offsets, self.shifts))
        return lambda ask: least_squares.predict(*fit, ask.numbers, ranks.of(ask.categories))


@stateful("regression learner")
class RegressionLearner(OverWindow):
    """The slots share their terms. Each has its own `Factors` and shifts."""

    is_guarded = False

    ranks: Annotated[Ranks, Field("ranks")]
    has_gaps: Annotated[NDArray[np.bool_], Field("has_gaps", shape=AS_OPENED)]
    """Whether each number has a term for being missing."""
    _has_shift: Annotated[NDArray[np.bool_], Field("has_shift", shape=AS_OPENED)]
    _shifts: Annotated[Floats2, Field("shifts", shape=AS_OPENED)]
    _front: Annotated[Floats4, Field("front", shape=("slots", "triangles", "terms", "terms"))]
    _back: Annotated[Floats3, Field("back", shape=("slots", "terms", "terms"))]
    _progress: Annotated[Ints2, Field("progress", shape=AS_OPENED, least=-1)]
    _coefficients: Annotated[Floats2, Field("coefficients", shape=("slots", "terms"))]
    _means: Annotated[Floats2, Field("means", shape=("slots", "terms"))]

    def __init__(self, encoder: Encoder, window: Extent | None, slide: Extent) -> None:
        super().__init__(encoder, window, slide)
        load_kernels(least_squares.__name__)
        self.ranks, self._forgets = Ranks(encoder, MOST_CATEGORIES), window is not None
        numbers = len(encoder.number_columns)
        self.has_gaps, self._has_shift = np.zeros(numbers, np.bool_), np.zeros((1, numbers + 1), np.bool_)
        self._offsets: Ints = np.ones(len(encoder.columns) + 1, np.int64)
        self._shifts, self._progress = np.zeros((1, numbers + 1)), np.zeros((1, 7), np.int64)
        self._front, self._back = np.zeros((1, 2 * (BLOCKS + 2) if self._forgets else 0, 2, 2)), np.zeros((1, 2, 2))
        self._coefficients, self._means = np.zeros((2, 1, 2))
        self._widen(encoder.nothing)

    @sizes
    def _sizes(self) -> dict[str, int]:
        return {"triangles": self._front.shape[1], "terms": int(self._needed_offsets()[-1]) + 1}

    @after_restore
    def _check_progress(self) -> None:
        self._offsets = self._needed_offsets()
        base, pivot, counted, block = self._progress[0, [BASE, PIVOT, COUNTED, BLOCK]]
        insist(0 <= base <= min(pivot, self.covered[0]) and pivot <= counted <= self.covered[1], "progress")
        insist(not pivot or block == (pivot - base) // (BLOCKS + 1) + 1, "progress")
        insist(self._forgets or not pivot, "progress")

    @property
    def nbytes(self) -> int:
        return super().nbytes + total_bytes(*self._factors(0), self.ranks)

    @property
    def notes(self) -> dict[str, str]:
        return self.ranks.notes

    @property
    def term_count(self) -> int:
        return int(self._back.shape[1])

    def run(self, learn: Examples, ask: Examples, after: Ints) -> Floats2:
        self._widen(learn)
        answers = self._answer(ask, *self.add(learn, after))
        self._count(self.covered[1])
        return answers

    def forget(self, kept: NDArray[np.bool_]) -> None:
        super().forget(kept)
        self.ranks.forget(kept)

    def saved(self) -> LinearModel:
        """It is solved for the rows that are now covered, in a copy."""
        factors, terms = (
            Factors._make(map(np.copy, self._factors(0))),
            TermLayout(self._offsets, self._shifts[0].copy()),
        )
        spans, nothing = (np.array(self.covered[:1]), np.array(self.covered[1:])), self.encoder.nothing
        asked = (nothing.numbers, nothing.categories)
        least_squares.run(factors, terms, self._kept(), self.rows.first, asked, spans, self.is_guarded)
        return LinearModel(factors.coefficients, factors.means, self.ranks.table, *terms)

    def _answer(self, ask: Examples, firsts: Ints, stops: Ints) -> Floats2:
        if not len(ask):
            return self.encoder.no_answers(0)
        terms, asked = TermLayout(self._offsets, self._shifts[0]), (ask.numbers, self.ranks.of(ask.categories))
        rows, origin = self._kept(), self.rows.first
        return least_squares.run(self._factors(0), terms, rows, origin, asked, (firsts, stops), self.is_guarded)

    def _count(self, stop: int) -> None:
        """Without a window, take the rows before `stop` into the triangle, and let go of them."""
        if not self._forgets:
            if stop > self._progress[0, COUNTED]:
                terms = TermLayout(self._offsets, self._shifts[0])
                least_squares.count(self._factors(0), terms, self._kept(), self.rows.first, stop)
            self.rows.forget(self._first_needed())

    def _moved_to(self, offsets: Ints) -> Ints:
        """Where each term goes if the columns are widened to begin at these offsets."""
        old = self._offsets
        moved: Ints = np.r_[0, np.arange(1, old[-1]) + np.repeat((offsets - old)[:-1], np.diff(old)), offsets[-1]]
        return moved

    def _first_needed(self) -> int:
        """Without a window, rows that have been counted are not needed again."""
        return self.covered[0] if self._forgets else int(self._progress[0, COUNTED])

    def _factors(self, slot: int) -> Factors:
        return Factors(
            self._front[slot], self._back[slot], self._progress[slot], self._coefficients[slot], self._means[slot]
        )

    def _kept(self) -> least_squares.Rows:
        return (kept := self.rows.kept()).numbers, self.ranks.of(kept.categories), kept.labels

    def _needed_offsets(self) -> Ints:
        return 1 + np.cumsum(np.r_[0, 1 + self.has_gaps, self.ranks.sizes])

    def _widen(self, learn: Examples) -> None:
        """Add terms for what these rows are the first to have. Until then they were all zeros, which change nothing."""
        is_known = ~np.isnan(numbers := learn.numbers[learn.labels >= 0])
        for column in np.flatnonzero(is_known.any(axis=0) & ~self._has_shift[0]):
            self._shifts[0, column], self._has_shift[0, column] = numbers[is_known[:, column].argmax(), column], True
        self.has_gaps |= ~is_known[:, :-1].all(axis=0)
        self.ranks.of(learn.categories[:0])
        offsets = self._needed_offsets()
        if (size := int(offsets[-1]) + 1) == self.term_count:
            return
        if size > MOST_TERMS:
            raise BoxError(f"the columns and their categories make over {MOST_TERMS:,} terms; ignore some", "ignore")
        moved = self._moved_to(offsets)

        def wider(array: NDArray[np.float64], axes: int) -> NDArray[np.float64]:
            made = np.zeros((*array.shape[:-axes], *[size] * axes))
            cells: Any = (..., *np.ix_(*[moved] * axes))
            made[cells] = array
            return made

        self._front, self._back, self._offsets = wider(self._front, 2), wider(self._back, 2), offsets
        self._coefficients, self._means = wider(self._coefficients, 1), wider(self._means, 1)
