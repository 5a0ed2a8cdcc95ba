"""A method of prediction, apart from any box."""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import DTypeLike, NDArray

from workbench.core.base.kernels import Floats2, Ints, load_kernels
from workbench.core.box.box import total_bytes
from workbench.core.box.views import View
from workbench.core.rows import vocabulary
from workbench.models.classify.examples import Encoder, Examples

NO_ROWS: Ints = np.empty(0, np.int64)

Predict = Callable[[Examples], Floats2]


class Saved(NamedTuple):
    """All that a trained model needs in order to predict. Each `kind` is part of the model file's format."""

    kind: str
    arrays: Mapping[str, NDArray[Any]]
    members: tuple["Saved", ...] = ()

    @property
    def nbytes(self) -> int:
        return total_bytes(*self.arrays.values(), *self.members)

    def array(self, name: str, dtype: DTypeLike, *shape: int | None) -> NDArray[Any]:
        """Kernels check no bounds, so nothing from a file may reach them unchecked. Raises ValueError."""
        array = self.arrays.get(name)
        if array is None or array.dtype != dtype or array.ndim != len(shape):
            raise ValueError(f"{name} is missing, or of the wrong type")
        insist(all(size in (None, actual) for size, actual in zip(shape, array.shape, strict=True)), name)
        return np.array(array, order="C")


def insist(is_sound: bool | np.bool_, name: str) -> None:
    if not is_sound:
        raise ValueError(f"{name} does not fit the rest")


class Learner:
    def __init__(self, encoder: Encoder) -> None:
        load_kernels(vocabulary.__name__)
        self.encoder = encoder

    @property
    def nbytes(self) -> int:
        raise NotImplementedError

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

    def expect(self, firsts: Ints, ready: Ints, *, tested_first: bool) -> None:
        """With a window or slide of time: `Windows.schedule` of the next rows to learn.

        A row that is `tested_first` shows by its own time that a slide is over.
        """
        raise NotImplementedError

    def conclude(self) -> None:
        """Training is over: make what use can be made of rows that are waiting for a slide or a block to fill."""

    def forget(self, kept: NDArray[np.bool_]) -> None:
        """Take the categories that are not `kept` to have been missing values, and renumber the others."""
        raise NotImplementedError

    def saved(self) -> Saved:
        raise NotImplementedError

    def views(self) -> list[View]:
        return []

    def learn(self, examples: Examples) -> None:
        self.run(examples, self.encoder.nothing, NO_ROWS)

    def predict(self, examples: Examples) -> Floats2:
        return self.run(self.encoder.nothing, examples, np.zeros(len(examples), np.int64))


def forget(member: Learner, _: int, kept: NDArray[np.bool_]) -> None:
    """For each of a team."""
    member.forget(kept)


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
