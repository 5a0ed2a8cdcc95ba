"""Categories that come too late for their own place in a tree's leaves are pooled by the class that they lean to."""

from typing import Annotated

import numpy as np
from numpy.typing import NDArray

from workbench.core.base.kernels import Codes, Codes2, Floats, Ints, kernel
from workbench.core.base.state import Field, after_restore, insist, stateful
from workbench.core.box.box import total_bytes
from workbench.core.rows.vocabulary import MISSING
from workbench.models.classify.examples import Encoder, Examples

OWN_RANKS = 256
"""So many of a column's categories have a rank each. The rank of a pool is this plus its class."""


@kernel
def _pool(
    ranks: Codes2, categories: Codes2, labels: Codes, full: Ints, favourites: Codes, leads: Floats, sizes: Floats
) -> None:
    """In the `full` columns, give each category without a rank that of its pool, and then let the row vote.

    It is Boyer and Moore's vote. Each weighs the inverse of its class's share, so categories can lean to a rare class.
    """
    rows = sizes.sum()
    for row, label in enumerate(labels):
        if label >= 0:
            rows, sizes[label] = rows + 1, sizes[label] + 1
        for place in full:
            code = categories[row, place]
            if code < 0 or ranks[row, place] >= 0:
                continue
            if favourites[code] >= 0:
                ranks[row, place] = OWN_RANKS + favourites[code]
            if label >= 0:
                leads[code] += rows / sizes[label] if label == favourites[code] else -rows / sizes[label]
                if leads[code] < 0:
                    favourites[code], leads[code] = label, -leads[code]


@stateful("leanings")
class Leanings:
    _favourites: Annotated[Codes, Field("favourites", shape=("codes",), least=MISSING, below="known classes")]
    _leads: Annotated[Floats, Field("leads", shape=("codes",), least=0)]
    """For each category: the class that it leans to, if it is pooled, and by how many votes."""
    _sizes: Annotated[Floats, Field("sizes", shape=(None,), least=0)]
    """The rows of each class."""

    def __init__(self, encoder: Encoder) -> None:
        self._encoder = encoder
        self._favourites, self._leads, self._sizes = np.zeros(0, np.int32), np.zeros(0), np.zeros(0)

    @after_restore
    def _check(self) -> None:
        insist(len(self._leads) <= len(self._encoder.categories), "leads")
        insist(len(self._sizes) <= len(self._encoder.classes), "sizes")

    @property
    def nbytes(self) -> int:
        return total_bytes(self._favourites, self._leads, self._sizes)

    def pool(self, ranks: Codes2, examples: Examples, sizes: Ints) -> None:
        """Fill in the `ranks` of the examples' pooled categories, each by the rows before it.

        `sizes` has how many ranks each column has given out.
        """
        if ranks.size:
            self._catch_up()
            full = np.flatnonzero(sizes == OWN_RANKS)
            _pool(ranks, examples.categories, examples.labels, full, self._favourites, self._leads, self._sizes)

    def filled(self, table: Codes) -> Codes:
        """A table of `Ranks`, with those of the pools as they stand."""
        self._catch_up()
        favourites = np.append(self._favourites, np.int32(MISSING))
        return np.where(favourites >= 0, OWN_RANKS + favourites, table)

    def forget(self, kept: NDArray[np.bool_]) -> None:
        self._catch_up()
        self._favourites, self._leads = self._favourites[kept], self._leads[kept]

    def _catch_up(self) -> None:
        if new := len(self._encoder.categories) - len(self._leads):
            self._favourites = np.append(self._favourites, np.full(new, MISSING, np.int32))
            self._leads = np.append(self._leads, np.zeros(new))
        if new := len(self._encoder.classes) - len(self._sizes):
            self._sizes = np.append(self._sizes, np.zeros(new))
