"""What every change detector does, apart from any box."""

from typing import Annotated

import numpy as np
from numpy.typing import NDArray

from workbench.core.base.kernels import Floats, Floats2, Ints, load_kernels
from workbench.core.base.state import UNSAVED, Field, stateful
from workbench.models.change import spikes

AT, BEFORE, AFTER, CATEGORY = range(4)
"""The columns in which a kernel notes each change."""
SLOTS, SLOT = 1, 0
"""The first axis of a detector's arrays has a slot for each series that it watches. There is one."""


@stateful("detector")
class Detector:
    """Watches values one after another. What it reports does not depend on how they are cut into calls.

    `before`, `after`, `rises` and `categories` describe the changes of the latest call.
    """

    of_categories = False
    """Each value is a whole number that stands for a category."""

    _ranges: Annotated[spikes.Ranges, Field("ranges")]
    _found: Annotated[Floats2, UNSAVED]

    def __init__(self) -> None:
        self._found = np.empty((0, CATEGORY + 1))
        self.reset()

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
    def known_categories(self) -> Floats:
        """The categories seen so far that a later change can be about."""
        return np.empty(0)

    @property
    def fewest_values(self) -> int:
        """With fewer values, finding no change says little."""
        return 100

    @property
    def nbytes(self) -> int:
        return sum(array.nbytes for array in self._ranges)

    def load(self) -> None:
        """Compile the detector's kernels now, rather than at the first value."""
        load_kernels(spikes.__name__, type(self).__module__)

    def reset(self) -> None:
        """Forget every value."""
        self._ranges = spikes.no_ranges(SLOTS)

    def watch(self, values: Floats) -> Ints:
        """The indices at which a change is reported. NaN and infinite values are passed over."""
        values, found = np.array(values, np.float64), np.empty((len(values), CATEGORY + 1))
        if not self.of_categories:
            spikes.clamp(self._ranges, SLOT, values)
        self._found = found[: self._scan(values, found)].copy()
        return self._found[:, AT].astype(np.int64)

    def _scan(self, values: Floats, found: Floats2) -> int:
        """Note each change in a line of `found`, and say how many there are."""
        raise NotImplementedError
