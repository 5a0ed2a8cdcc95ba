"""A method of prediction, apart from any box.

A `Learner` declares its state for checkpoints, as `core/base/state.py` describes. The part that predicts
is a `TrainedModel`, which is declared in the same way. Both may name the sizes in `Encoder.dimensions`.
"""

from collections.abc import Callable
from typing import Protocol

import numpy as np
from numpy.typing import NDArray

from workbench.core.base.kernels import Floats2, Ints, load_kernels
from workbench.core.base.state import sizes
from workbench.core.rows import vocabulary
from workbench.models.classify.examples import Encoder, Examples

NO_ROWS: Ints = np.empty(0, np.int64)

Predict = Callable[[Examples], Floats2]


class TrainedModel(Protocol):
    """A `@record` whose fields are all numpy arrays. Its tag and its fields' names are those of the model file.

    Its class is listed in `saved_model.py`.
    """

    def predictor(self, encoder: Encoder) -> Predict:
        """Its fields have been checked one by one. Raises Misfit if they do not fit each other, or the encoder."""


class Learner:
    """A method has `run`, `forget`, `nbytes` and `saved`. The rest have defaults."""

    can_move = True
    """Whether it may be run on another thread, or sent to a worker."""

    def __init__(self, encoder: Encoder) -> None:
        load_kernels(vocabulary.__name__)
        self.encoder = encoder

    @sizes
    def _dimensions(self) -> dict[str, int]:
        return self.encoder.dimensions

    @property
    def nbytes(self) -> int:
        raise NotImplementedError

    @property
    def density(self) -> float:
        """About the share of the classes that a row is weighed against."""
        return 1.0

    @property
    def notes(self) -> dict[str, str]:
        return {}

    def run(self, learn: Examples, ask: Examples, after: Ints) -> Floats2:
        """Learn all of `learn`, predicting each row of `ask` on the way, once `after[row]` of them are learnt.

        Returns a probability for each class that the encoder knows, or all zeros for a row that comes before any model.
        For a target of numbers it returns one column, with NaN for such a row. If `ask is learn`, each row is predicted
        just before it is learnt.
        """
        raise NotImplementedError

    def conclude(self) -> None:
        """Training is over: make what use can be made of rows that are waiting for a slide or a block to fill."""

    def forget(self, kept: NDArray[np.bool_]) -> None:
        """Take the categories that are not `kept` to have been missing values, and renumber the others."""
        raise NotImplementedError

    def saved(self) -> TrainedModel:
        raise NotImplementedError

    def learn(self, examples: Examples) -> None:
        self.run(examples, self.encoder.nothing, NO_ROWS)

    def predict(self, examples: Examples) -> Floats2:
        return self.run(self.encoder.nothing, examples, np.zeros(len(examples), np.int64))


def forget(member: Learner, _: int, kept: NDArray[np.bool_]) -> None:
    """For each member of a `ShardedList`."""
    member.forget(kept)


class WindowedLearner(Learner):
    """For a method whose model is of a window of rows, which may be set by their times."""

    @property
    def seen(self) -> int:
        """How many rows it has been given to learn."""
        raise NotImplementedError

    def expect(self, firsts: Ints, ready: Ints, *, tested_first: bool) -> None:
        """With a window or slide of time: `Windows.schedule` of the next rows to learn.

        A row that is `tested_first` shows by its own time that a slide is over.
        """
        raise NotImplementedError


class RowByRow(Learner):
    """For a method that predicts each row and then, if it has a label, learns it."""

    def test_then_train(self, examples: Examples) -> Floats2:
        raise NotImplementedError

    def run(self, learn: Examples, ask: Examples, after: Ints) -> Floats2:
        if ask is learn or not len(ask):
            return self.test_then_train(learn)[: len(ask)]
        if not len(learn):
            return self.test_then_train(ask.unlabelled())
        is_asked = np.zeros(len(learn) + len(ask), np.bool_)
        is_asked[after + np.arange(len(ask))] = True
        order = np.where(is_asked, len(learn) + np.cumsum(is_asked), np.cumsum(~is_asked)) - 1
        return self.test_then_train(Examples.joined([learn, ask.unlabelled()]).take(order))[is_asked]
