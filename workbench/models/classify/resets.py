"""Starting a learner afresh when a detector finds that its own errors have risen."""

from collections.abc import Callable
from typing import Annotated

import numpy as np

from workbench.core.base.kernels import Floats, Floats2, Ints
from workbench.core.base.state import Field, stateful
from workbench.models.change.detectors import DETECTORS, Detector
from workbench.models.classify.examples import Examples
from workbench.models.classify.learner import Learner

Run = Callable[[Examples, Examples, Ints], Floats2]
"""As `Learner.run`."""

_RISE = 1.25
"""A model that is still settling changes its errors a little, which is no reason to end it."""


@stateful("watchdog")
class Watchdog:
    detector: Annotated[Detector, Field("detector")]

    def __init__(self, detector: str) -> None:
        self.detector = DETECTORS[detector](independent=True)
        self.detector.load()

    def run(
        self, learner: Learner, learn: Examples, ask: Examples, after: Ints, restart: Callable[[int], Learner]
    ) -> Floats2:
        """As `Learner.run`. Whatever a learner did after the row that ended it is done again by the next.

        `restart` is told how many of these rows had been learnt by then, and returns that next one.
        """
        answers, done, is_own = list[Floats2](), 0, ask is learn
        while True:
            own, given = with_own_answers(learner.run, learn, learn if is_own else ask, after)
            changes = self.detector.watch(_errors(own, learn, is_numeric=learner.encoder.is_numeric))
            if not len(rises := changes[self.detector.after > _RISE * self.detector.before]):
                return np.concatenate([*answers, given])
            kept = int(np.searchsorted(after, stop := int(rises[0]) + 1))
            answers.append(given[:kept])
            self.detector.reset()
            learner = restart(done := done + stop)
            learn, ask, after = learn[stop:], ask[kept:], after[kept:] - stop


def with_own_answers(run: Run, learn: Examples, ask: Examples, after: Ints) -> tuple[Floats2, Floats2]:
    """For each row that it learns, just before it does, and for those that it is asked."""
    if ask is learn:
        return (answers := run(learn, learn, after)), answers
    moments = np.append(np.arange(len(learn)), after)
    order = np.argsort(moments, kind="stable")
    answers = run(learn, Examples.joined([learn.unlabelled(), ask]).take(order), moments[order])
    answers = answers[np.argsort(order)]
    return answers[: len(learn)], answers[len(learn) :]


def _errors(answers: Floats2, learn: Examples, *, is_numeric: bool) -> Floats:
    """NaN for a row that lacks a label or an answer."""
    if is_numeric:
        return np.abs(answers[:, 0] - learn.numbers[:, -1])
    if not answers.size:
        return np.full(len(learn), np.nan)
    return np.where((learn.labels >= 0) & answers.any(axis=1), answers.argmax(axis=1) != learn.labels, np.nan)
