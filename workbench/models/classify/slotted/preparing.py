"""What each slot does for itself before a classifier has its rows: it numbers its classes, and tames its values."""

from typing import Annotated

import numpy as np

from workbench.core.base.kernels import Codes2, Ints, kernel
from workbench.core.base.state import Field, stateful
from workbench.core.box.box import total_bytes
from workbench.core.rows.slots import rearranged
from workbench.models.classify import wild_values
from workbench.models.classify.slotted.method import LEARN, Extremes, Steps


@kernel
def _prepare(classes: Codes2, extremes: Extremes, seen: Ints, steps: Steps, first: int) -> int:
    """Returns the step at which it stopped, since its slot had no room for another class."""
    at_once = np.zeros(1, np.int64)
    for row in range(first, len(steps.slots)):
        slot, label, line = steps.slots[row], steps.labels[row], steps.numbers[row : row + 1]
        if label >= 0:
            own = 0
            while own < classes.shape[1] and classes[slot, own] not in (0, label + 1):
                own += 1
            if own == classes.shape[1]:
                return row
            classes[slot, own], steps.labels[row] = label + 1, own
        if extremes.shape[2] and steps.roles[row] & LEARN:
            wild_values.tame(extremes[slot], seen[slot], line, line[:0], at_once[:0])
            seen[slot] += 1
        elif extremes.shape[2]:
            wild_values.tame(extremes[slot], seen[slot], line[:0], line, at_once)
    return len(steps.slots)


@stateful("slot preparer")
class Preparer:
    """A slot's classes go in its own order of first appearance, which settles its ties."""

    _classes: Annotated[Codes2, Field("classes", shape=("room", None), most="known classes")]
    """The encoder's codes plus 1."""
    _extremes: Annotated[Extremes, Field("extremes", shape=("room", ...))]
    _seen: Annotated[Ints, Field("seen", shape=("room",))]

    def __init__(self, tamed_columns: int) -> None:
        self._classes, self._seen = np.zeros((1, 1), np.int32), np.zeros(1, np.int64)
        self._extremes = np.full((1, 2, tamed_columns, 2, wild_values.DEPTH), -np.inf)

    @property
    def width(self) -> int:
        """The most classes that a slot has had, or 1."""
        return int(self._classes.shape[1])

    @property
    def nbytes(self) -> int:
        return total_bytes(self._classes, self._extremes, self._seen)

    def keep(self, kept: Ints, room: int) -> None:
        self._classes, self._seen = rearranged(self._classes, kept, room), rearranged(self._seen, kept, room)
        self._extremes = rearranged(self._extremes, kept, room, -np.inf)

    def classes_of(self, slots: Ints) -> Codes2:
        """The encoder's code for each of a slot's own classes, or MISSING."""
        return self._classes[slots] - np.int32(1)

    def prepare(self, steps: Steps) -> None:
        """In place."""
        done = 0
        while (done := _prepare(self._classes, self._extremes, self._seen, steps, done)) < len(steps.slots):
            self._classes = np.pad(self._classes, ((0, 0), (0, 1)))
