"""Text values as small integers, for kernels."""

import sys
from collections import Counter
from collections.abc import Callable
from itertools import repeat

import numpy as np
import pyarrow as pa

from workbench.core.errors import BoxError
from workbench.core.kernels import Codes

MISSING = -1
_BYTES_PER_ENTRY = 120  # a dictionary slot, an integer and two list slots


class Vocabulary:
    """Numbers the distinct values of one or more columns in order of first appearance.

    Python touches each distinct value of a batch once, never each row. Past `limit` values it raises
    `too_many(column)`, for the column that has the most.
    """

    def __init__(self, limit: int, too_many: Callable[[str], BoxError]) -> None:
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
            if len(self.texts) > self._limit:
                raise self._too_many(Counter(self.columns).most_common(1)[0][0])
        indices = distinct.indices.fill_null(MISSING) if distinct.null_count else distinct.indices
        return table[indices.to_numpy()]

    def decode(self, codes: Codes) -> pa.Array:
        """The text of each code, null for MISSING. Costs time in the size of the vocabulary."""
        return pa.array(self.texts, pa.string()).take(pa.array(codes, mask=codes < 0))
