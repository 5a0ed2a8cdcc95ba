"""A method of prediction with a model in each slot."""

from typing import Annotated, NamedTuple

import numpy as np
from numpy.typing import NDArray

from workbench.core.base.kernels import Codes, Floats2, Ints, Ints2
from workbench.core.box.views import View
from workbench.models.classify.examples import Encoder

ASK, LEARN = 1, 2

Extremes = Annotated[NDArray[np.float64], "float64", 5]
"""Those of `wild_values.py`, for each slot."""


class Steps(NamedTuple):
    """Rows as in `Examples`, in the order in which they are taken. A category is a negative hash, or 0 if missing."""

    slots: Ints
    roles: Codes
    """ASK, LEARN or their sum."""
    numbers: Floats2
    categories: Ints2
    labels: Codes


class RowExtent(NamedTuple):
    """In rows. A window of 0 has them all."""

    window: int
    slide: int


class SlotLearner:
    """Its fields may name the sizes in `Encoder.dimensions`, "room", and "classes": the most that a slot has."""

    def __init__(self, encoder: Encoder) -> None:
        self.encoder = encoder

    @property
    def nbytes(self) -> int:
        raise NotImplementedError

    @property
    def bytes_a_slot(self) -> int:
        """Before it has had a row."""
        raise NotImplementedError

    @property
    def reckoned(self) -> int:
        """What rows have added to that, in all slots. It does not depend on batches."""
        raise NotImplementedError

    def fits(self, slots: int, classes: int) -> bool:
        """After a restore, if the shapes of its fields do not show it."""
        return True

    def keep(self, kept: Ints, room: int) -> None:
        """A `Rearrange`."""
        raise NotImplementedError

    def run(self, steps: Steps, classes: int) -> Floats2:
        """A line for each step, as from `Learner.run`. No slot has more `classes`. It may change the steps."""
        raise NotImplementedError

    def conclude(self) -> None:
        """As `Learner.conclude`."""

    def view(self, slot: int, classes: list[str]) -> View:
        """`classes` are the slot's own."""
        raise NotImplementedError
