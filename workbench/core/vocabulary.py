"""Text values as small integers, for kernels."""

import sys
from collections import Counter
from collections.abc import Callable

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
        if learn:
            for text in [text for text in texts if text not in known]:
                known[text] = len(self.texts)
                self.texts.append(text)
                self.columns.append(column)
                self.nbytes += sys.getsizeof(text) + _BYTES_PER_ENTRY
            if len(self.texts) > self._limit:
                raise self._too_many(Counter(self.columns).most_common(1)[0][0])
        table = np.array([*(known.get(text, MISSING) for text in texts), MISSING], np.int32)
        indices = distinct.indices.fill_null(MISSING) if distinct.null_count else distinct.indices
        return table[indices.to_numpy()]

    def decode(self, codes: Codes) -> pa.Array:
        """The text of each code, null for MISSING. Costs time in the size of the vocabulary."""
        return pa.array(self.texts, pa.string()).take(pa.array(codes, mask=codes < 0))
