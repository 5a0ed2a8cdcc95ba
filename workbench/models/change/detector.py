"""What every change detector does, apart from any box."""

from typing import Annotated

import numpy as np
from numpy.typing import NDArray

from workbench.core.base.kernels import Floats, Floats2, Floats4, Ints, load_kernels
from workbench.core.base.state import UNSAVED, Field, sizes, stateful
from workbench.core.rows.slots import rearranged
from workbench.models.change import spikes, wandering

AT, BEFORE, AFTER, CATEGORY = range(4)
"""The columns in which a kernel notes each change."""
EVIDENCE = 15.0
"""The log likelihood ratio that a change needs, at a detector's default settings."""


@stateful("detector", version=2, upgrade=lambda fields, _: fields | {"room": 1, "moves": wandering.no_moves(0)})
class Detector:
    """Watches a series in each slot. What it reports does not depend on how the values are cut into calls.

    `before`, `after`, `rises` and `categories` describe the changes of the latest call. Unless values are taken to be
    `independent`, its kernel passes each through `wandering.judge`.
    """

    of_categories = False
    """Each value is a whole number that stands for a category."""
    _tracks = 1

    room: Annotated[int, Field("room", least=1)]
    _ranges: Annotated[spikes.Ranges, Field("ranges")]
    _moves: Annotated[Floats4, Field("moves", shape=("slots", ...))]
    _found: Annotated[Floats2, UNSAVED]

    def __init__(self, evidence: float, *, independent: bool) -> None:
        self._found, self._rule = np.empty((0, CATEGORY + 1)), wandering.Rule(evidence, self.fewest_values)
        self._ranges, self.room = spikes.no_ranges(), 1
        self._moves = wandering.no_moves(0 if independent or self.of_categories else self._tracks)

    @sizes
    def _sizes(self) -> dict[str, int]:
        return {"slots": self.room}

    @property
    def before(self) -> Floats:
        return self._found[:, BEFORE]

    @property
    def after(self) -> Floats:
        return self._found[:, AFTER]

    @property
    def rises(self) -> NDArray[np.bool_]:
        return self.after > self.before

    @property
    def categories(self) -> Floats:
        """The category that each change is about, or NaN if it cannot be told."""
        return self._found[:, CATEGORY]

    @property
    def fewest_values(self) -> int:
        """With fewer values, finding no change says little."""
        return 100

    @property
    def nbytes(self) -> int:
        return sum(array.nbytes for array in (*self._ranges, self._moves))

    def known_categories(self, slots: Ints) -> Floats:
        """The categories seen so far that a later change in these slots can be about."""
        return np.empty(0)

    def load(self) -> None:
        """Compile the detector's kernels now, rather than at the first value."""
        load_kernels(spikes.__name__, type(self).__module__)

    def rearrange(self, kept: Ints, room: int) -> None:
        """As `Slots` asks."""
        self.room, self._ranges = room, self._ranges.rearranged(kept, room)
        self._moves = rearranged(self._moves, kept, room)

    def reset(self) -> None:
        """Forget every value."""
        self.rearrange(np.empty(0, np.int64), 1)

    def watch(self, values: Floats, slots: Ints | None = None) -> Ints:
        """The indices at which a change is reported. NaN and infinite values are passed over."""
        values, found = np.array(values, np.float64), np.empty((len(values), CATEGORY + 1))
        slots = np.zeros(len(values), np.int64) if slots is None else slots
        if not self.of_categories:
            spikes.clamp(self._ranges, slots, values)
        self._found = found[: self._scan(slots, values, found)].copy()
        return self._found[:, AT].astype(np.int64)

    def _scan(self, slots: Ints, values: Floats, found: Floats2) -> int:
        """Note each change in a line of `found`, and say how many there are."""
        raise NotImplementedError
