"""Numbers for the distinct values of some columns taken together, for boxes that group or match rows."""

from collections.abc import Sequence
from itertools import compress, repeat
from typing import Annotated

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from workbench.core.base.kernels import Ints
from workbench.core.base.state import Field, insist, stateful
from workbench.core.rows.columns import TIME, as_text, is_time, microseconds, text_scalar
from workbench.core.rows.vocabulary import new_codes

_BYTES_PER_KEY, _BYTES_PER_PART = 140, 70


@stateful("keys")
class Keys:
    """Values are compared as text, so the number 7 is the text "7". Python touches each key of a batch once.

    A missing value is a value like any other if `nulls_match`. Otherwise its row has no key, and the code -1.
    """

    def __init__(self, *, nulls_match: bool) -> None:
        self._codes: dict[tuple[object, ...], int] = {}
        self._nulls_match = nulls_match

    def __len__(self) -> int:
        return len(self._codes)

    @property
    def nbytes(self) -> int:
        """Roughly."""
        return len(self) * (_BYTES_PER_KEY + _BYTES_PER_PART * len(next(iter(self._codes), ())))

    @property
    def _keys(self) -> Annotated[list[tuple[object, ...]], Field("keys")]:
        return list(self._codes)

    @_keys.setter
    def _keys(self, keys: list[tuple[object, ...]]) -> None:
        self._codes = {key: code for code, key in enumerate(keys)}
        insist(len(self._codes) == len(keys) and len(set(map(len, keys))) <= 1, "keys")

    def encode(self, rows: pa.RecordBatch, names: Sequence[str], *, learn: bool = True) -> Ints:
        """Codes count from 0 in order of first appearance. Unless it may `learn`, a new key has -1."""
        columns = [
            as_text(column) if pa.types.is_list(column.type) else column for column in rows.select(names).columns
        ]
        local = np.zeros(len(rows), np.int64)
        for place, column in enumerate(columns):
            distinct = column.dictionary_encode(null_encoding="encode")
            local = local * len(distinct.dictionary) + distinct.indices.to_numpy()
            local = pa.array(local).dictionary_encode().indices.to_numpy().astype(np.int64) if place else local
        firsts = first_appearances(local, 0)
        keys = list(zip(*(_comparable(column.take(firsts)) for column in columns), strict=True)) or [()] * len(firsts)
        known = self._codes
        codes = np.fromiter(map(known.get, keys, repeat(-1)), np.int64, len(keys))
        if learn:
            for index in np.flatnonzero(codes < 0).tolist():
                if self._nulls_match or None not in keys[index]:
                    codes[index] = known.setdefault(keys[index], len(known))
        return codes[local]

    def keep(self, kept: NDArray[np.bool_]) -> Ints:
        """Evict the keys that are not `kept`. Returns the new code for each old one, and last for -1."""
        self._codes = {key: code for code, key in enumerate(compress(self._codes, kept.tolist()))}
        return new_codes(kept)


def key_texts(rows: pa.RecordBatch, names: Sequence[str]) -> pa.Array:
    """A text for each row that is equal where `Keys` would give equal codes, and missing if any value is."""
    texts = [
        (it.cast(TIME) if pa.types.is_date(it.type) else it).cast(pa.int64()) if is_time(it.type) else it
        for it in rows.select(names).columns
    ]
    texts = [it.cast(pa.string()) if pa.types.is_integer(it.type) else as_text(it) for it in texts]
    lengths = [pc.binary_length(it).cast(pa.string()) for it in texts[:-1]]
    return pc.binary_join_element_wise(*lengths, *texts, text_scalar(" ")) if lengths else texts[0]


def first_appearances(codes: Ints, known: int) -> Ints:
    """Where each code from `known` on first appears, given that they appear in order."""
    return np.flatnonzero(np.diff(np.maximum.accumulate(np.maximum(codes, known - 1)), prepend=known - 1))


def _comparable(values: pa.Array) -> list[object]:
    """The same instant is the same key in any zone."""
    if is_time(values.type):
        return pa.array(microseconds(values, 0), mask=np.asarray(values.is_null())).to_pylist()
    return as_text(values).to_pylist()
