"""Categories as small numbers within their own columns, for models whose size grows with how many there are."""

import numpy as np
from numpy.typing import NDArray

from workbench.core.base.figures import listing
from workbench.core.base.kernels import Codes, Codes2, Ints
from workbench.core.rows.vocabulary import MISSING
from workbench.models.classify.examples import Encoder
from workbench.models.classify.learner import Saved, insist


class Ranks:
    """The first `most` categories of each column are numbered from 0. Later ones count as missing."""

    def __init__(self, encoder: Encoder, most: int) -> None:
        self._encoder, self._most = encoder, most
        self.table: Codes = np.full(1, MISSING, np.int32)
        """The rank of each code, and last that of MISSING."""
        self._seen: Ints = np.zeros(len(encoder.category_columns), np.int64)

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

    def restore(self, saved: Saved, sizes: Ints) -> None:
        """No column may have ranks beyond its size."""
        owners = self._owners(self._encoder.categories.columns)
        self.table = table = saved.array("ranks", np.int32, len(owners) + 1)
        insist(table[-1] == MISSING and (table[:-1] < sizes[owners]).all() and (table >= MISSING).all(), "ranks")

    def _owners(self, names: list[str]) -> Ints:
        place = {name: at for at, name in enumerate(self._encoder.category_columns)}
        return np.array([place[name] for name in names], np.int64)

    def _catch_up(self) -> None:
        if owners := self._encoder.categories.columns[len(self.table) - 1 :]:
            columns, ranks = self._owners(owners), np.empty(len(owners) + 1, np.int32)
            for column in np.unique(columns):
                new = np.flatnonzero(columns == column)
                ranks[new] = self._seen[column] + np.arange(len(new))
                self._seen[column] += len(new)
            ranks[-1] = MISSING
            self.table = np.append(self.table[:-1], np.where(ranks < self._most, ranks, MISSING))
