"""Categories as small numbers within their own columns, for models whose size grows with how many there are."""

from typing import Annotated

import numpy as np
from numpy.typing import NDArray

from workbench.core.base.figures import listing
from workbench.core.base.kernels import Codes, Codes2, Ints
from workbench.core.base.state import AS_OPENED, Field, after_restore, insist, stateful
from workbench.core.rows.vocabulary import MISSING
from workbench.models.classify.examples import Encoder


@stateful("ranks")
class Ranks:
    """The first `most` categories of each column are numbered from 0. Later ones count as missing."""

    table: Annotated[Codes, Field("table", shape=(None,), least=MISSING)]
    """The rank of each code, and last that of MISSING."""
    _seen: Annotated[Ints, Field("seen", shape=AS_OPENED)]
    """How many categories each column has had."""

    def __init__(self, encoder: Encoder, most: int) -> None:
        self._encoder, self._most = encoder, most
        self.table = np.full(1, MISSING, np.int32)
        self._seen = np.zeros(len(encoder.category_columns), np.int64)

    @after_restore
    def _check(self) -> None:
        self._check_table(self.sizes, "table")

    @property
    def nbytes(self) -> int:
        return self.table.nbytes

    @property
    def sizes(self) -> Ints:
        return np.minimum(self._seen, self._most)

    @property
    def notes(self) -> dict[str, str]:
        full = [self._encoder.category_columns[at] for at in np.flatnonzero(self._seen > self._most)]
        return (
            {"ranks": f"Categories after the first {self._most} count as missing in: {listing(full)}."} if full else {}
        )

    def of(self, categories: Codes2) -> Codes2:
        self._catch_up()
        return self.table[categories]

    def names(self, column: int) -> dict[int, str]:
        vocabulary, name = self._encoder.categories, self._encoder.category_columns[column]
        codes = (code for code in np.flatnonzero(self.table >= 0).tolist() if vocabulary.columns[code] == name)
        return {int(self.table[code]): vocabulary.texts[code] for code in codes}

    def forget(self, kept: NDArray[np.bool_]) -> None:
        self._catch_up()
        self.table = self.table[np.append(kept, True)]

    def adopt(self, table: Codes, sizes: Ints) -> None:
        """Take a trained model's table, in which no column may have ranks beyond its size. Raises Misfit."""
        self.table = table
        insist(len(table) == len(self._encoder.categories) + 1, "ranks")
        self._check_table(sizes, "ranks")

    def _check_table(self, sizes: Ints, name: str) -> None:
        ranks, owners = self.table[:-1], self._encoder.owners()
        insist(self.table[-1] == MISSING and len(ranks) <= len(owners), name)
        insist((ranks >= MISSING) & (ranks < sizes[owners[: len(ranks)]]), name)

    def _catch_up(self) -> None:
        if len(self.table) <= len(self._encoder.categories):
            columns = self._encoder.owners(len(self.table) - 1)
            ranks = np.empty(len(columns) + 1, np.int32)
            for column in np.unique(columns):
                new = np.flatnonzero(columns == column)
                ranks[new] = self._seen[column] + np.arange(len(new))
                self._seen[column] += len(new)
            ranks[-1] = MISSING
            self.table = np.append(self.table[:-1], np.where(ranks < self._most, ranks, MISSING))
