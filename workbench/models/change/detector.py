"""What every change detector does, apart from any box."""

import numpy as np
from numpy.typing import NDArray

from workbench.core.base.kernels import Floats, Floats2, Ints, load_kernels
from workbench.models.change import spikes

AT, BEFORE, AFTER, CATEGORY = range(4)
"""The columns in which a kernel notes each change."""


class Detector:
    """Watches values one after another. What it reports does not depend on how they are cut into calls.

    `before`, `after` and `rises` describe the changes of the latest call.
    """

    def __init__(self) -> None:
        self._found: Floats2 = np.empty((0, CATEGORY + 1))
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
    def nbytes(self) -> int:
        return self._extremes.nbytes

    def load(self) -> None:
        """Compile its kernels now, rather than at the first value."""
        load_kernels(spikes.__name__, type(self).__module__)

    def reset(self) -> None:
        """Forget every value."""
        self._extremes = spikes.start()

    def watch(self, values: Floats) -> Ints:
        """The indices at which a change is reported. NaN and infinite values are passed over."""
        found = np.empty((len(values), CATEGORY + 1))
        self._found = found[: self._scan(self._tamed(np.array(values, np.float64)), found)].copy()
        return self._found[:, AT].astype(np.int64)

    def _tamed(self, values: Floats) -> Floats:
        spikes.tame(values, self._extremes)
        return values

    def _scan(self, values: Floats, found: Floats2) -> int:
        """Note each change in a line of `found`, and say how many there are."""
        raise NotImplementedError
