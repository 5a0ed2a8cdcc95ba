"""Text values as small integers, for kernels."""

import sys
from collections import Counter
from collections.abc import Callable
from itertools import compress, repeat
from typing import Annotated

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from workbench.core.base.errors import BoxError
from workbench.core.base.kernels import Codes, Index, Ints, Offsets, Text, inlined, kernel
from workbench.core.base.state import UNSAVED, Field, after_restore, insist, stateful

MISSING = -1
_BYTES_PER_ENTRY = 120  # a dictionary slot, an integer and two list slots
_SLOT_BITS, _LONGEST_KEY, _FEWEST_VALUES = 12, 15, 200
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


@kernel
def _number_short_texts(offsets: Offsets, data: Text, numbers: Codes, firsts: Ints) -> int:
    """Number texts in order of first appearance, note the `firsts`, and return how many differ.

    A text's key is its bytes and its length, in two words. Returns -1 at one too long for that, or too many.
    """
    slots, found = np.full(1 << _SLOT_BITS, -1, np.int32), 0
    lows, highs = np.empty(len(firsts), np.uint64), np.empty(len(firsts), np.uint64)
    for row in range(len(numbers)):
        at, size = offsets[row], offsets[row + 1] - offsets[row]
        if size > _LONGEST_KEY:
            return -1
        low, high = np.uint64(0), np.uint64(size) << np.uint64(56)
        if at + 16 <= len(data):
            low = _word(data, at) & _FIRST_BYTES[Index(size)]
            high |= _word(data, at + 8) & _FIRST_BYTES[Index(max(size - 8, 0))]
        else:
            for byte in range(size):
                shifted = np.uint64(data[at + byte]) << np.uint64(8 * (byte & 7))
                low, high = (low | shifted, high) if byte < 8 else (low, high | shifted)
        mixed = (low * _MIXER ^ high) * _MIXER
        slot = (mixed ^ mixed >> np.uint64(32)) * _MIXER >> np.uint64(64 - _SLOT_BITS)
        while slots[slot] >= 0 and (lows[Index(slots[slot])] != low or highs[Index(slots[slot])] != high):
            slot = (slot + Index(1)) & Index(len(slots) - 1)
        if slots[slot] < 0:
            if found == len(firsts):
                return -1
            slots[slot], lows[found], highs[found], firsts[found] = found, low, high, row
            found += 1
        numbers[row] = slots[slot]
    return found


def _distinct(values: pa.Array) -> tuple[list[str], Codes]:
    """The values in order of first appearance, and each one's place among them, which is MISSING for a null."""
    if len(values) >= _FEWEST_VALUES and values.type == pa.string() and not values.null_count:
        _, offsets, data = (memoryview(buffer or b"").toreadonly() for buffer in values.buffers())
        places, firsts = np.empty(len(values), np.int32), np.empty(1 << _SLOT_BITS - 2, np.int64)
        starts = np.frombuffer(offsets, np.int32, len(values) + 1, 4 * values.offset)
        if (found := _number_short_texts(starts, np.frombuffer(data, np.uint8), places, firsts)) >= 0:
            return values.take(firsts[:found]).to_pylist(), places
    distinct = values.dictionary_encode()
    indices = distinct.indices.fill_null(MISSING) if distinct.null_count else distinct.indices
    return distinct.dictionary.to_pylist(), indices.to_numpy()


@stateful("vocabulary")
class Vocabulary:
    """Numbers the distinct values of one or more columns in order of first appearance.

    Python touches each distinct value of a batch once, never each row. Past `limit` values it raises
    `too_many(column)`, for the column that has the most. Without `too_many`, its owner must watch the limit.
    """

    texts: Annotated[list[str], Field("texts", shape=("codes",))]
    columns: Annotated[list[str], Field("columns", shape=("codes",))]
    _codes: Annotated[dict[str, dict[str, int]], UNSAVED]
    nbytes: Annotated[int, UNSAVED]

    def __init__(self, limit: int, too_many: Callable[[str], BoxError] | None) -> None:
        self.texts = []
        self.columns = []
        self.nbytes = 0
        self._codes = {}
        self._limit = limit
        self._too_many = too_many

    def __len__(self) -> int:
        return len(self.texts)

    def encode(self, values: pa.Array, column: str = "", *, learn: bool = True) -> Codes:
        """The code of each value. Nulls are MISSING, and so are new values unless `learn`."""
        texts, places = _distinct(values)
        known = self._codes.setdefault(column, {})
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
        self._codes = {column: {} for column in self.columns}
        for code, (text, column) in enumerate(zip(self.texts, self.columns, strict=True)):
            self._codes[column][text] = code
        insist(sum(map(len, self._codes.values())) == len(self.texts), "texts")
        self.nbytes = sum(map(sys.getsizeof, self.texts)) + _BYTES_PER_ENTRY * len(self.texts)

    def decode(self, codes: Codes) -> pa.Array:
        """The text of each code, null for MISSING. Costs time in the size of the vocabulary."""
        return pa.array(self.texts, pa.string()).take(pa.array(codes, mask=codes < 0))
