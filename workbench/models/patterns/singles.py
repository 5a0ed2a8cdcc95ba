"""How many baskets each item has been in."""

from typing import Annotated

import numpy as np
import pyarrow as pa

from workbench.core.base.kernels import Ints
from workbench.core.base.state import Field, after_restore, insist, stateful
from workbench.core.box.box import total_bytes
from workbench.models.patterns.baskets import NO_NAMES, are_names, with_codes
from workbench.models.patterns.levels import MOST_COUNT

_LEAST_ROOM = 4096
_RARE = 0.1
"""The share of the support below which an item is forgotten."""


@stateful("item counts")
class ItemCounts:
    """A count for each item. To stay bounded it forgets rare ones, none of which had been in over `floor` baskets.

    An item may have been in `slack` more than its count, before it was last taken on. A count that has since been
    estimated has a standard error.
    """

    names: Annotated[pa.Array, Field("names", shape=("items",))]
    counts: Annotated[Ints, Field("counts", shape=("items",), most=MOST_COUNT)]
    slack: Annotated[Ints, Field("slack", shape=("items",), most=MOST_COUNT)]
    standard_errors: Annotated[Ints, Field("standard_errors", shape=("items",), most=MOST_COUNT)]
    floor: Annotated[int, Field("floor", most=MOST_COUNT)]
    _baskets: Annotated[int, Field("baskets", most=MOST_COUNT)]
    _room: Annotated[int, Field("room", least=1)]

    def __init__(self) -> None:
        self.names = NO_NAMES
        self.counts, self.slack, self.standard_errors = np.zeros((3, 0), np.int64)
        self.floor = self._baskets = 0
        self._room = _LEAST_ROOM

    @after_restore
    def _check(self) -> None:
        insist(are_names(self.names), "names")

    @property
    def nbytes(self) -> int:
        return total_bytes(self.names, self.counts, self.slack, self.standard_errors)

    def add(self, baskets: pa.ListArray, support: float) -> None:
        if len(self.names) > self._room:
            self.floor = max(self.floor, int(_RARE * support * self._baskets))
            kept = self.counts + self.slack > self.floor
            self.names = self.names.filter(pa.array(kept))
            self.counts, self.slack, self.standard_errors = (
                self.counts[kept],
                self.slack[kept],
                self.standard_errors[kept],
            )
            self._room = max(_LEAST_ROOM, 3 * len(self.names) // 2)
        self._baskets += len(baskets)
        self.names, (_, items) = with_codes(baskets, self.names)
        new = np.zeros(len(self.names) - len(self.counts), np.int64)
        self.counts = np.append(self.counts, new) + np.bincount(items, minlength=len(self.names))
        self.slack, self.standard_errors = np.append(self.slack, new + self.floor), np.append(self.standard_errors, new)
