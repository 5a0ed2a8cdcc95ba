"""Text values as small integers, for kernels."""

import sys
from collections import Counter
from collections.abc import Callable
from itertools import compress, repeat

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from workbench.core.errors import BoxError
from workbench.core.kernels import Codes, Ints

MISSING = -1
_BYTES_PER_ENTRY = 120  # a dictionary slot, an integer and two list slots


def new_codes(kept: NDArray[np.bool_]) -> Ints:
    """What each code becomes once only the `kept` remain, and last what MISSING does. The evicted become MISSING."""
    return np.append(np.where(kept, np.cumsum(kept) - 1, MISSING), MISSING)


def renumbered(codes: NDArray[np.int32], kept: NDArray[np.bool_]) -> NDArray[np.int32]:
    return new_codes(kept).astype(np.int32)[codes]


class Vocabulary:
    """Numbers the distinct values of one or more columns in order of first appearance.

    Python touches each distinct value of a batch once, never each row. Past `limit` values it raises
    `too_many(column)`, for the column that has the most. Without `too_many`, its owner must watch the limit.
    """

    def __init__(self, limit: int, too_many: Callable[[str], BoxError] | None) -> None:
        self.texts: list[str] = []
        self.columns: list[str] = []
        self.nbytes = 0
        self._codes: dict[str, dict[str, int]] = {}
        self._limit = limit
        self._too_many = too_many

    def __len__(self) -> int:
        return len(self.texts)

    def encode(self, values: pa.Array, column: str = "", *, learn: bool = True) -> Codes:
        """The code of each value. Nulls are MISSING, and so are new values unless `learn`."""
        distinct = values.dictionary_encode()
        known = self._codes.setdefault(column, {})
        texts = distinct.dictionary.to_pylist()
        table = np.array([*map(known.get, texts, repeat(MISSING)), MISSING], np.int32)
        if learn and len(new := np.flatnonzero(table[:-1] == MISSING)):
            table[new] = np.arange(len(self.texts), len(self.texts) + len(new))
            fresh = [texts[index] for index in new.tolist()]
            known.update(zip(fresh, table[new].tolist(), strict=True))
            self.texts += fresh
            self.columns += [column] * len(fresh)
            self.nbytes += sum(map(sys.getsizeof, fresh)) + _BYTES_PER_ENTRY * len(fresh)
            if len(self.texts) > self._limit and self._too_many:
                raise self._too_many(Counter(self.columns).most_common(1)[0][0])
        indices = distinct.indices.fill_null(MISSING) if distinct.null_count else distinct.indices
        return table[indices.to_numpy()]

    def newcomers(self, values: pa.Array, column: str = "") -> NDArray[np.bool_]:
        """Which values would each add an entry."""
        distinct = values.dictionary_encode(null_encoding="encode")
        is_new = (self.encode(distinct.dictionary, column, learn=False) == MISSING) & np.asarray(
            distinct.dictionary.is_valid()
        )
        marks = np.zeros(len(values), np.bool_)
        marks[np.unique(distinct.indices.to_numpy(), return_index=True)[1][is_new]] = True
        return marks

    def keep(self, kept: NDArray[np.bool_]) -> None:
        """Evict the rest. Codes change as `renumbered` says."""
        self.restore(*(list(compress(each, kept.tolist())) for each in (self.columns, self.texts)))

    def restore(self, columns: list[str], texts: list[str]) -> None:
        """Hold these values, each of its column, and no others."""
        self.columns, self.texts, self._codes = columns, texts, {column: {} for column in columns}
        for code, (text, column) in enumerate(zip(self.texts, self.columns, strict=True)):
            self._codes[column][text] = code
        self.nbytes = sum(map(sys.getsizeof, self.texts)) + _BYTES_PER_ENTRY * len(self.texts)

    def decode(self, codes: Codes) -> pa.Array:
        """The text of each code, null for MISSING. Costs time in the size of the vocabulary."""
        return pa.array(self.texts, pa.string()).take(pa.array(codes, mask=codes < 0))
