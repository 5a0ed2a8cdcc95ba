"""What the models of a window share: the box's part, and the rows that the learner keeps."""

from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray

from workbench.core.base.errors import BoxError
from workbench.core.base.kernels import Ints
from workbench.core.box.box import Site, total_bytes
from workbench.core.box.params import window_param
from workbench.core.rows.batch import Batch
from workbench.core.rows.tail import Tail
from workbench.core.rows.vocabulary import renumbered
from workbench.core.rows.windows import MAX_WINDOW, Extent, Windows, in_words
from workbench.models.classify.examples import Encoder, Examples
from workbench.models.classify.learner import Learner
from workbench.models.classify.predictor import Predictor, PredictorParams


def model_window(default: int) -> Any:
    return window_param(
        default,
        "How many recent rows the model is built from. Smaller follows drift sooner. If it is left unset, "
        "a learn stream that is read first is used whole.",
    )


class WindowedParams(PredictorParams):
    window: Extent | None
    slide: Extent


P = TypeVar("P", bound=WindowedParams)


class Windowed(Predictor[P]):
    def __init__(self, params: P, site: Site, *, is_numeric: bool = False) -> None:
        super().__init__(params, site, is_numeric=is_numeric)
        learns_whole_file = self.order.by == "port" and "window" not in params.model_fields_set
        self.window, learn = None if learns_whole_file else params.window, site.inputs["learn"]
        self._windows = Windows(self.window, params.slide, learn, repeats=False)
        self.notes["window"] = f"The model covers {in_words(self.window)} of {learn.name}."
        if params.save and self.window is not None and not learn.is_open_ended:
            self.notes["window"] += " To save a model of them all, set window to null."
        self._slides = 0

    def restart(self, row: int) -> None:
        super().restart(row)
        self._windows = Windows(self.window, self.params.slide, self.site.inputs["learn"], repeats=False)

    def before_learning(self, batch: Batch) -> None:
        if (windows := self._windows).timeline:
            windows.add(batch, is_heard=False)
            if windows.window is not None:
                windows.check_size()
            firsts, ready = windows.schedule(len(batch))
            self.learner.expect(firsts, ready, tested_first=self.is_tested_first)
            self._slides += int(np.count_nonzero(np.diff(ready)))
            self.notes |= windows.notes

    def state_bytes(self) -> int:
        return super().state_bytes() + self._windows.nbytes

    def rows_in_model(self) -> int:
        if isinstance(self.window, str):
            return self._windows.seen - self._windows.oldest
        return min(super().rows_in_model(), self.window or self.learnt)

    def rows_covered(self) -> int:
        """At a guess, for the next batch."""
        return self.window if isinstance(self.window, int) else self.learnt - self._windows.oldest + 1000

    def rows_a_slide(self) -> int:
        return self.params.slide if isinstance(self.params.slide, int) else 1 + self.learnt // (1 + self._slides)


class OverWindow(Learner):
    """Keeps the rows of its window, numbered from 0. `covered` is the first and stop of those that the model is of now.

    If it `starts_early`, it does not wait for the first slide, but has a model after 1, 2, 4, … rows.
    """

    def __init__(self, encoder: Encoder, window: Extent | None, slide: Extent, *, starts_early: bool = False) -> None:
        super().__init__(encoder)
        self._window, self._slide, self._starts_early = window, slide, starts_early
        nothing = encoder.nothing
        self._tails = (
            Tail(np.float64, nothing.numbers.shape[1]),
            Tail(np.int32, nothing.categories.shape[1]),
            Tail(np.int32),
        )
        self._firsts, self._ready, self._lead = Tail(np.int64), np.zeros(1, np.int64), 0
        self._firsts.append(np.zeros(1, np.int64))
        self.covered = (0, 0)

    @property
    def nbytes(self) -> int:
        return total_bytes(*self._tails, self._firsts)

    @property
    def origin(self) -> int:
        return self._tails[0].first

    def rows(self, first: int | None = None, stop: int | None = None) -> Examples:
        """By default, all from `origin` on. Valid until more are added."""
        first, stop = self.origin if first is None else first, self._tails[0].stop if stop is None else stop
        return Examples(*(tail.between(first, stop) for tail in self._tails))

    def expect(self, firsts: Ints, ready: Ints, *, tested_first: bool) -> None:
        self._firsts.append(firsts)
        self._ready, self._lead = np.append(self._ready[-1], ready), int(tested_first)

    def add(self, learn: Examples, after: Ints) -> tuple[Ints, Ints]:
        """Returns the first and stop of the rows that each question is to be answered from."""
        seen = self._tails[0].stop
        self.release(self.covered[0])
        self._firsts.forget(self.covered[1])
        if seen - self.origin > MAX_WINDOW:
            raise BoxError(f"it would have to keep over {MAX_WINDOW:,} rows; set a smaller window", "window")
        parts: list[NDArray[Any]] = [learn.numbers, learn.categories, learn.labels]
        for tail, entries in zip(self._tails, parts, strict=True):
            tail.append(entries)
        goals = seen + np.append(after, len(learn))
        if isinstance(self._slide, str):
            stops = np.minimum(goals, self._ready[np.append(after + self._lead, -1)])
            self._ready = self._ready[-1:]
        else:
            stops = goals - goals % self._slide
        if self._starts_early and not stops[0]:
            stops = np.where(stops > 0, stops, np.ldexp(0.5, np.frexp(goals)[1]).astype(np.int64))
        firsts = self._firsts_of(stops := np.maximum(stops, self.covered[1]))
        self.covered = (int(firsts[-1]), int(stops[-1]))
        return firsts[:-1], stops[:-1]

    def release(self, before: int) -> None:
        for tail in self._tails:
            tail.forget(before)

    def conclude(self) -> None:
        seen = self._tails[0].stop
        self.covered = (int(self._firsts_of(np.array([seen]))[0]), seen)

    def forget(self, kept: NDArray[np.bool_]) -> None:
        self._tails[1].kept()[:] = renumbered(self._tails[1].kept(), kept)

    def _firsts_of(self, stops: Ints) -> Ints:
        if isinstance(self._window, str):
            return self._firsts.kept()[stops - self._firsts.first]
        return np.maximum(stops - self._window, 0) if self._window else np.zeros_like(stops)


class Refitted(OverWindow):
    """A model that is made afresh for each window that it is asked about."""

    def __init__(self, encoder: Encoder, window: Extent | None, slide: Extent) -> None:
        super().__init__(encoder, window, slide, starts_early=True)
        self.fitted, self.is_concluded = (0, 0), False

    def fit(self, examples: Examples) -> None:
        """They all have labels, and there may be none."""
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
            self.fitted, rows = (first, stop), self.rows(first, stop)
            self.fit(rows.take(np.flatnonzero(rows.labels >= 0)))
