"""For methods that keep the rows of their window."""

from typing import Annotated

import numpy as np
from numpy.typing import NDArray

from workbench.core.base.errors import BoxError
from workbench.core.base.kernels import Ints
from workbench.core.base.state import UNSAVED, Field, after_restore, insist, stateful
from workbench.core.box.box import total_bytes
from workbench.core.rows.tail import Tail
from workbench.core.rows.windows import MAX_WINDOW, Extent
from workbench.models.classify.example_tail import ExampleTail
from workbench.models.classify.examples import Encoder, Examples
from workbench.models.classify.learner import WindowedLearner


@stateful("rows in window")
class OverWindow(WindowedLearner):
    """Keeps the rows of its window, numbered from 0.

    If it `starts_early`, it does not wait for the first slide, but has a model after 1, 2, 4, … rows.
    """

    rows: Annotated[ExampleTail, Field("rows")]
    covered: Annotated[tuple[int, int], Field("covered")]
    """The first and stop of the rows that the model is of now."""
    _firsts: Annotated[Tail, Field("firsts")]
    """With a time: where the window begins after each number of rows."""
    _ready: Annotated[Ints, Field("ready", shape=(1,))]
    """With a time: how many rows are in slides that have ended, now and after each of the rows expected."""
    _lead: Annotated[int, UNSAVED]

    def __init__(self, encoder: Encoder, window: Extent | None, slide: Extent, *, starts_early: bool = False) -> None:
        super().__init__(encoder)
        self._window, self._slide, self._starts_early = window, slide, starts_early
        self.rows, self.covered = ExampleTail(encoder), (0, 0)
        self._firsts, self._ready, self._lead = Tail(np.int64), np.zeros(1, np.int64), 0
        self._firsts.append(np.zeros(1, np.int64))

    @after_restore
    def _check_window(self) -> None:
        (first, stop), firsts = self.covered, self._firsts
        insist(self.rows.first <= self._first_needed() and stop <= self.seen, "covered")
        if isinstance(self._window, str):
            insist(firsts.first <= stop and firsts.stop == self.seen + 1, "firsts")
            insist(np.diff(firsts.kept(), prepend=0) >= 0, "firsts")
            insist(firsts.kept() <= np.arange(firsts.first, firsts.stop), "firsts")
        insist(first == self._firsts_of(np.array([stop]))[0], "covered")

    @property
    def nbytes(self) -> int:
        return total_bytes(self.rows, self._firsts)

    @property
    def seen(self) -> int:
        return self.rows.stop

    def expect(self, firsts: Ints, ready: Ints, *, tested_first: bool) -> None:
        self._firsts.append(np.maximum(firsts, self._firsts.kept()[-1:].max(initial=0)))  # a window never moves back
        self._ready, self._lead = np.append(self._ready[-1], ready), int(tested_first)

    def add(self, learn: Examples, after: Ints) -> tuple[Ints, Ints]:
        """Returns the first and stop of the rows that each question is to be answered from."""
        seen = self.seen
        self.rows.forget(self._first_needed())
        self._firsts.forget(self.covered[1])
        if len(self.rows) > MAX_WINDOW:
            raise BoxError(f"it would have to keep over {MAX_WINDOW:,} rows; set a smaller window", "window")
        self.rows.append(learn)
        goals = seen + np.append(after, len(learn))
        if isinstance(self._slide, str):
            stops = np.minimum(goals, self._ready[np.append(after + self._lead, -1)])
        else:
            stops = goals - goals % self._slide
        self._ready = self._ready[-1:]
        if self._starts_early and not stops[0]:
            stops = np.where(stops > 0, stops, np.ldexp(0.5, np.frexp(goals)[1]).astype(np.int64))
        firsts = self._firsts_of(stops := np.maximum(stops, self.covered[1]))
        self.covered = (int(firsts[-1]), int(stops[-1]))
        return firsts[:-1], stops[:-1]

    def conclude(self) -> None:
        self.covered = (int(self._firsts_of(np.array([self.seen]))[0]), self.seen)

    def forget(self, kept: NDArray[np.bool_]) -> None:
        self.rows.evict(kept)

    def _first_needed(self) -> int:
        return self.covered[0]

    def _firsts_of(self, stops: Ints) -> Ints:
        if isinstance(self._window, str):
            return self._firsts.kept()[stops - self._firsts.first]
        return np.maximum(stops - self._window, 0) if self._window else np.zeros_like(stops)


@stateful("refitted")
class Refitted(OverWindow):
    """A model that is made afresh for each window that it is asked about."""

    fitted: Annotated[tuple[int, int], Field("fitted")]
    """The first and stop of the rows that it was last made from."""
    is_concluded: Annotated[bool, UNSAVED]
    """It bears only on the fit that `conclude` makes."""

    def __init__(self, encoder: Encoder, window: Extent | None, slide: Extent) -> None:
        super().__init__(encoder, window, slide, starts_early=True)
        self.fitted, self.is_concluded = (0, 0), False

    def fit(self, examples: Examples) -> None:
        """The examples all have labels, and there may be none."""
        raise NotImplementedError

    def answer(self, examples: Examples) -> NDArray[np.float64]:
        raise NotImplementedError

    def run(self, learn: Examples, ask: Examples, after: Ints) -> NDArray[np.float64]:
        firsts, stops = self.add(learn, after)
        begins, answers = np.flatnonzero(np.diff(stops, prepend=-1)).tolist(), [self.encoder.no_answers(0)]
        for begin, end in zip(begins, [*begins[1:], len(ask)], strict=False):
            self._fit_to(int(firsts[begin]), int(stops[begin]))
            answers.append(self.answer(ask[begin:end]))
        return np.concatenate(answers)

    def conclude(self) -> None:
        super().conclude()
        self.is_concluded = True
        self._fit_to(*self.covered)

    def _fit_to(self, first: int, stop: int) -> None:
        if (first, stop) != self.fitted:
            self.fitted, rows = (first, stop), self.rows.between(first, stop)
            self.fit(rows.take(np.flatnonzero(rows.labels >= 0)))
