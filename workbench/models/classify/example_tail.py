"""The newest rows that a learner has been given."""

from typing import Annotated

import numpy as np
from numpy.typing import NDArray

from workbench.core.base.state import Field, after_restore, insist, stateful, within
from workbench.core.box.box import total_bytes
from workbench.core.rows.tail import Tail
from workbench.core.rows.vocabulary import MISSING, renumbered
from workbench.models.classify.examples import Encoder, Examples

_LARGEST = 1e140
"""A larger number is encoded as missing."""


@stateful("example tail")
class ExampleTail:
    """As `Tail`, for examples, which are numbered from 0."""

    _numbers: Annotated[Tail, Field("numbers")]
    _categories: Annotated[Tail, Field("categories")]
    _labels: Annotated[Tail, Field("labels")]

    def __init__(self, encoder: Encoder) -> None:
        self._encoder = encoder
        self._numbers = Tail(np.float64, encoder.nothing.numbers.shape[1])
        self._categories = Tail(np.int32, len(encoder.category_columns))
        self._labels = Tail(np.int32)

    @after_restore
    def _check(self) -> None:
        insist(len({(it.first, it.stop) for it in (self._numbers, self._categories, self._labels)}) == 1, "labels")
        encoder, kept = self._encoder, self.kept()
        insist(~(np.abs(kept.numbers) > _LARGEST), "numbers")
        insist(within(kept.labels, MISSING, 1 if encoder.is_numeric else len(encoder.classes)), "labels")
        insist(within(kept.categories, MISSING, len(encoder.categories)), "categories")
        if encoder.is_numeric:
            insist(np.isnan(kept.numbers[:, -1]) == (kept.labels == MISSING), "labels")
        rows, columns = np.nonzero(kept.categories != MISSING)
        if len(rows):
            insist(encoder.owners()[kept.categories[rows, columns]] == columns, "categories")

    def __len__(self) -> int:
        return self.stop - self.first

    @property
    def first(self) -> int:
        return self._labels.first

    @property
    def stop(self) -> int:
        return self._labels.stop

    @property
    def nbytes(self) -> int:
        return total_bytes(self._numbers, self._categories, self._labels)

    def append(self, examples: Examples) -> None:
        self._numbers.append(examples.numbers)
        self._categories.append(examples.categories)
        self._labels.append(examples.labels)

    def between(self, first: int, stop: int) -> Examples:
        """A view, valid until the next append."""
        return Examples(
            self._numbers.between(first, stop), self._categories.between(first, stop), self._labels.between(first, stop)
        )

    def kept(self) -> Examples:
        return self.between(self.first, self.stop)

    def forget(self, before: int) -> None:
        for tail in (self._numbers, self._categories, self._labels):
            tail.forget(before)

    def begin_at(self, first: int) -> None:
        for tail in (self._numbers, self._categories, self._labels):
            tail.begin_at(first)

    def evict(self, kept: NDArray[np.bool_]) -> None:
        """Renumber the categories, of which only the `kept` remain."""
        self._categories.kept()[:] = renumbered(self._categories.kept(), kept)
