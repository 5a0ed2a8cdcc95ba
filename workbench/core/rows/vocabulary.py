"""Text values as small integers, for kernels."""

import sys
from collections import Counter
from collections.abc import Callable
from itertools import compress, repeat
from typing import Annotated

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from workbench.core.base.errors import BoxError
from workbench.core.base.kernels import Bits2, Codes, Index, Ints, Offsets, Text, inlined, kernel
from workbench.core.base.state import UNSAVED, Field, after_restore, insist, stateful
from workbench.core.rows import shared_texts
from workbench.core.rows.columns import buffers_of

MISSING = -1
_BYTES_PER_ENTRY = 120  # a dictionary slot, an integer and two list slots
_UNLISTED = -2
_TRIAL_ROWS = 512
_LONGEST_KEY, _MOST_SLOTS = 15, 1 << 16
_LOW, _HIGH, _CODE, _SLOT = range(4)
"""A slot has the key of a short text in two words, and its code plus 1."""
_MIXER = np.uint64(0x9E3779B97F4A7C15)
_FIRST_BYTES = np.array([256 ** min(size, 8) - 1 for size in range(16)], np.uint64)


def new_codes(kept: NDArray[np.bool_]) -> Ints:
    """What each code becomes once only the `kept` remain, and last what MISSING does. The evicted become MISSING."""
    return np.append(np.where(kept, np.cumsum(kept) - 1, MISSING), MISSING)


def renumbered(codes: NDArray[np.int32], kept: NDArray[np.bool_]) -> NDArray[np.int32]:
    return new_codes(kept).astype(np.int32)[codes]


@inlined
def _word(data: Text, at: int) -> np.uint64:
    """Eight bytes, which the compiler reads as one."""
    word = np.uint64(0)
    for byte in range(8):
        word |= np.uint64(data[Index(at) + Index(byte)]) << np.uint64(8 * byte)
    return word


@inlined
def _key(offsets: Offsets, data: Text, row: int) -> tuple[np.uint64, np.uint64]:
    """The bytes and the length of a short text."""
    at, size = offsets[row], offsets[row + 1] - offsets[row]
    low, high = np.uint64(0), np.uint64(size) << np.uint64(56)
    if at + 16 <= len(data):
        low = _word(data, at) & _FIRST_BYTES[Index(size)]
        return low, high | _word(data, at + 8) & _FIRST_BYTES[Index(max(size - 8, 0))]
    for byte in range(size):
        shifted = np.uint64(data[at + byte]) << np.uint64(8 * (byte & 7))
        low, high = (low | shifted, high) if byte < 8 else (low, high | shifted)
    return low, high


@kernel
def _look_up(offsets: Offsets, data: Text, slots: Bits2, codes: Codes, lists: bool) -> int:
    """Fill in the `codes`, and return how many are _UNLISTED. If it `lists`, put those given in the slots instead."""
    last, unlisted = Index(len(slots) - 1), 0
    for row in range(len(codes)):
        code = _UNLISTED
        if offsets[row + 1] - offsets[row] <= _LONGEST_KEY:
            low, high = _key(offsets, data, row)
            mixed = (low * _MIXER ^ high) * _MIXER
            slot = (mixed ^ mixed >> np.uint64(32)) * _MIXER >> np.uint64(40) & last
            while slots[slot, _CODE] and (slots[slot, _LOW] != low or slots[slot, _HIGH] != high):
                slot = (slot + Index(1)) & last
            if lists:
                slots[slot, _LOW], slots[slot, _HIGH], slots[slot, _CODE] = low, high, codes[row] + 1
            code = int(np.int64(slots[slot, _CODE])) - 1 if slots[slot, _CODE] else _UNLISTED
        if not lists:
            codes[row], unlisted = code, unlisted + (code == _UNLISTED)
    return unlisted


@stateful("vocabulary")
class Vocabulary:
    """Numbers the distinct values of one or more columns in order of first appearance.

    A kernel looks up the short texts that have come before, and Python touches each other value of a batch once. Of a
    batch that several boxes read, it looks up only the distinct texts. Past `limit` values it raises
    `too_many(column)`, for the column that has the most. Without `too_many`, its owner must watch the limit.
    """

    texts: Annotated[list[str], Field("texts", shape=("codes",))]
    columns: Annotated[list[str], Field("columns", shape=("codes",))]
    _codes: Annotated[dict[str, dict[str, int]], UNSAVED]
    _slots: Annotated[dict[str, Bits2], UNSAVED]
    """For each column, a hash table of some of its first codes. It is never over half full."""
    _decoder: Annotated[pa.Array | None, UNSAVED]
    nbytes: Annotated[int, UNSAVED]

    def __init__(self, limit: int, too_many: Callable[[str], BoxError] | None) -> None:
        self.texts = []
        self.columns = []
        self.nbytes = 0
        self._codes, self._slots, self._decoder = {}, {}, None
        self._limit = limit
        self._too_many = too_many

    def __len__(self) -> int:
        return len(self.texts)

    def encode(self, values: pa.Array, column: str = "", *, learn: bool = True) -> Codes:
        """The code of each value. Nulls are MISSING, and so are new values unless `learn`."""
        shared = shared_texts.coded(values, self._code_for_all)
        if shared is None or 4 * len(shared.texts) > len(values):
            return self._encode(values, column, learn)
        table = self._encode(shared.texts, column, False)
        codes: Codes = np.append(table, np.int32(MISSING))[shared.places]
        if learn and (table == MISSING).any() and len(rows := np.flatnonzero(codes == MISSING)):
            codes[rows] = self._encode(values.take(rows), column, True)
        return codes

    @classmethod
    def _code_for_all(cls, values: pa.Array) -> shared_texts.Coded | None:
        """Unless the first rows seldom repeat, when each box would have nearly as many texts to look up as before."""
        (own := cls(len(values), None))._encode(values[:_TRIAL_ROWS], "", True)
        if 2 * len(own) > _TRIAL_ROWS - values[:_TRIAL_ROWS].null_count:
            return None
        places = own._encode(values, "", True)
        return shared_texts.Coded(pa.array(own.texts, pa.string()), places)

    def _encode(self, values: pa.Array, column: str, learn: bool) -> Codes:
        if (slots := self._slots.get(column)) is None or values.type != pa.string() or not len(values):
            return self._encode_unlisted(values, column, learn)
        codes = np.empty(len(values), np.int32)
        unlisted = _look_up(*buffers_of(values), slots, codes, False)
        if values.null_count:
            codes[values.is_null().to_numpy(zero_copy_only=False)] = MISSING
        if unlisted == len(values):
            return self._encode_unlisted(values, column, learn)
        if unlisted and len(rows := np.flatnonzero(codes == _UNLISTED)):
            codes[rows] = self._encode_unlisted(values.take(rows), column, learn)
        return codes

    def _encode_unlisted(self, values: pa.Array, column: str, learn: bool) -> Codes:
        distinct = values.dictionary_encode()
        places = (distinct.indices.fill_null(MISSING) if distinct.null_count else distinct.indices).to_numpy()
        texts, known = distinct.dictionary.to_pylist(), self._codes.setdefault(column, {})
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
        if texts and values.type == pa.string() and 2 * len(known) <= _MOST_SLOTS:
            if 2 * len(known) > len(self._slots.get(column, ())) or column not in self._slots:
                self._slots[column] = np.zeros((min(4 << len(known).bit_length(), _MOST_SLOTS), _SLOT), np.uint64)
            _look_up(*buffers_of(distinct.dictionary), self._slots[column], table[:-1], True)
        return table.take(places)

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
        self.replace(*(list(compress(each, kept.tolist())) for each in (self.columns, self.texts)))

    def replace(self, columns: list[str], texts: list[str]) -> None:
        """Hold these values, each of its column, and no others."""
        self.columns, self.texts = columns, texts
        self._index()

    @after_restore
    def _index(self) -> None:
        self._codes, self._slots, self._decoder = {column: {} for column in self.columns}, {}, None
        for code, (text, column) in enumerate(zip(self.texts, self.columns, strict=True)):
            self._codes[column][text] = code
        insist(sum(map(len, self._codes.values())) == len(self.texts), "texts")
        self.nbytes = sum(map(sys.getsizeof, self.texts)) + _BYTES_PER_ENTRY * len(self.texts)

    def decode(self, codes: Codes) -> pa.Array:
        """The text of each code, null for MISSING. After a new value, it costs time in the size of the vocabulary."""
        if self._decoder is None or len(self._decoder) < len(self.texts):
            self._decoder = pa.array(self.texts, pa.string())
        is_missing = codes < 0
        return pc.call_function(
            "array_take", [self._decoder, pa.array(codes, mask=is_missing if is_missing.any() else None)]
        )
