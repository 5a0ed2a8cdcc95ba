"""How many baskets each item has been in."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from workbench.core.base.kernels import Ints
from workbench.core.box.box import total_bytes
from workbench.models.patterns.baskets import places_in, tally
from workbench.models.patterns.levels import NO_NAMES

_LEAST_ROOM = 4096
_RARE = 0.1
"""Of the support."""


class Singles:
    """To stay bounded it forgets rare items, none of which had been in more than `floor` baskets.

    An item may have been in `slack` more than its count, before it was last taken on. `doubt` is the standard error of
    a count that has since been estimated.
    """

    def __init__(self) -> None:
        self.names: pa.StringArray = NO_NAMES
        self.counts: Ints = np.zeros(0, np.int64)
        self.slack, self.doubt = np.zeros((2, 0), np.int64)
        self.floor = self._baskets = 0
        self._room = _LEAST_ROOM

    @property
    def nbytes(self) -> int:
        return total_bytes(self.names, self.counts, self.slack, self.doubt)

    def add(self, baskets: pa.ListArray, support: float) -> None:
        if len(self.names) > self._room:
            self.floor = max(self.floor, int(_RARE * support * self._baskets))
            kept = self.counts + self.slack > self.floor
            self.names = self.names.filter(pa.array(kept))
            self.counts, self.slack, self.doubt = self.counts[kept], self.slack[kept], self.doubt[kept]
            self._room = max(_LEAST_ROOM, 3 * len(self.names) // 2)
        self._baskets += len(baskets)
        names, counts = tally(baskets)
        places = places_in(self.names, names)
        self.counts += np.append(counts, 0)[places]
        new = np.delete(np.arange(len(names)), places[places >= 0])
        self.names = pa.concat_arrays([self.names, pc.take(names, new)])
        self.counts = np.append(self.counts, counts[new])
        self.slack = np.append(self.slack, np.full(len(new), self.floor))
        self.doubt = np.append(self.doubt, np.zeros_like(new))
