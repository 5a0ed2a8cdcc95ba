"""A slot for each key of `by`: its place on the first axis of a method's arrays."""

from collections.abc import Callable, Iterator, Sequence
from itertools import pairwise
from typing import Annotated, TypeVar

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from workbench.core.base.figures import count
from workbench.core.base.kernels import Index, Ints, Offsets, Text, inlined, kernel, load_kernels
from workbench.core.base.state import UNSAVED, Field, after_restore, insist, stateful
from workbench.core.rows.batch import Batch, no_rows
from workbench.core.rows.columns import as_text, buffers_of, is_number, text_scalar, to_show

A = TypeVar("A", bound=NDArray[np.generic])

Rearrange = Callable[[Ints, int], None]
"""Given the slots that are kept and the room to have, it moves those to the front and makes the rest as new."""

BYTES_A_KEY = 64
"""About what `Slots` itself takes."""

RECKONED_EVERY = 8192
"""Where models grow with their rows, quiet keys are evicted after every so many rows, until the rest fit."""

_EVICTED_SHARE = 8
_MIXER = np.uint64(0x9E3779B97F4A7C15)


def rearranged(array: A, kept: Ints, room: int, fresh: object = 0) -> A:
    """For a `Rearrange`. Slots that stay 0 take no memory until they are used."""
    moved = np.zeros((room, *array.shape[1:]), array.dtype)
    moved[: len(kept)] = array[kept]
    if np.any(np.asarray(fresh)):
        moved[len(kept) :] = fresh
    return moved  # type: ignore[return-value]


@stateful("slots")
class Slots:
    """Keys get slots in order of first appearance. A missing value is a key like any other. No columns are one key.

    When a key finds `most` others, the eighth that have been quiet for the most rows are evicted, at that very row, so
    batches change nothing. Keys are told apart by a 64-bit hash: among a million, the chance of a clash is 3 in 10^8.
    """

    room: Annotated[int, Field("room", least=1)]
    """The length that the owner's arrays have."""
    values: Annotated[pa.RecordBatch, Field("values")]
    """Each slot's key."""
    evicted: Annotated[int, Field("evicted")]
    _rows: Annotated[int, Field("rows")]
    _last_seen: Annotated[Ints, Field("last_seen", shape=(None,))]
    _hashes: Annotated[Ints, UNSAVED]
    _table: Annotated[Ints, UNSAVED]

    def __init__(self, fields: Sequence[pa.Field], most: int) -> None:
        self.names, self.most = [it.name for it in fields], max(1, most)
        self.values, self.room = no_rows(pa.schema(fields)), 1
        self.evicted = self._rows = 0
        self._last_seen, self._hashes, self._table = np.zeros(1, np.int64), np.zeros(1, np.int64), np.full(4, -1)

    def __len__(self) -> int:
        return len(self.values) if self.names else 1

    @property
    def nbytes(self) -> int:
        return self.values.nbytes + self._last_seen.nbytes + self._hashes.nbytes + self._table.nbytes

    def load(self) -> None:
        if self.names:
            load_kernels(__name__)

    @after_restore
    def _index(self) -> None:
        insist(len(self) <= self.room == len(self._last_seen) <= self.most, "room")
        if self.names:
            insist(not self._last_seen[len(self) :].any(), "values")
            self._hashes = rearranged(hashed(self.values), np.arange(len(self)), self.room)
            self._table = _indexed(self._hashes, len(self))

    def assign(self, batch: Batch, rearrange: Rearrange) -> Iterator[tuple[Batch, Ints]]:
        """The rows in parts, with each row's slot. Slots may move between parts, so take each before the next."""
        if not self.names:
            yield batch, np.zeros(len(batch), np.int64)
            return
        keys = batch.rows.select(self.names)
        hashes, slots, firsts = hashed(keys), np.empty(len(batch), np.int64), np.empty(len(batch), np.int64)
        start = stop = 0
        while stop < len(batch):
            arrays = (self._table, self._hashes, self._last_seen)
            stop, new = _assign(*arrays, len(self), self._rows, hashes, stop, slots, firsts)
            if new:
                added = pa.RecordBatch.from_arrays(keys.take(firsts[:new]).columns, schema=self.values.schema)
                self.values = pa.concat_batches([self.values, added])
            if stop == len(batch):
                break
            if self.room < self.most:
                self._keep(np.arange(len(self)), min(self.most, 2 * self.room), rearrange)
                continue
            if stop > start:
                yield batch.part(start, stop), slots[start:stop]
            start = stop
            self._evict(rearrange)
        self._rows += len(batch)
        yield batch.part(start) if start else batch, slots[start:]

    def assign_growing(
        self, batch: Batch, rearrange: Rearrange, is_too_large: Callable[[], bool]
    ) -> Iterator[tuple[Batch, Ints]]:
        """As `assign`, for models that grow with their rows."""
        cuts = range(RECKONED_EVERY - self._rows % RECKONED_EVERY, len(batch), RECKONED_EVERY)
        for start, stop in pairwise([0, *cuts, len(batch)]):
            yield from self.assign(batch.part(start, stop), rearrange)
            while self._rows % RECKONED_EVERY == 0 and len(self) > 1 and is_too_large():
                self._evict(rearrange)

    def _evict(self, rearrange: Rearrange) -> None:
        """The eighth of the keys that have been quiet longest."""
        quiet = -(-len(self) // _EVICTED_SHARE)
        self.evicted += quiet
        self._keep(np.sort(np.argsort(self._last_seen[: len(self)])[quiet:]), self.room, rearrange)

    def labels(self, slots: Ints) -> list[str]:
        """These slots' keys, as they are shown."""
        return labels_of(self.values.take(slots))

    def note(self, cure: str = "") -> dict[str, str]:
        limit = cure or f"There is room for {count(self.most, 'key')}; to keep more, raise key_memory."
        lost = f"The models of {count(self.evicted, 'quiet key')} were dropped, and begin afresh if they come again."
        return {"evicted": f"{lost} {limit}"} if self.evicted else {}

    def _keep(self, kept: Ints, room: int, rearrange: Rearrange) -> None:
        self.values, self.room = self.values.take(kept), room
        self._hashes, self._last_seen = (rearranged(it, kept, room) for it in (self._hashes, self._last_seen))
        self._table = _indexed(self._hashes, len(kept))
        rearrange(kept, room)


def labels_of(keys: pa.RecordBatch) -> list[str]:
    columns = [as_text(it).fill_null(text_scalar("(none)")) for it in keys.columns]
    return [", ".join(key) for key in zip(*map(to_show, columns), strict=True)]


def hashed(keys: pa.RecordBatch) -> Ints:
    hashes = np.zeros(len(keys), np.int64)
    for column in keys.columns if len(keys) else ():
        _mix_words(hashes, np.asarray(column.is_null()).astype(np.int64))
        if is_number(column.type):
            numbers = column.fill_null(pa.scalar(0, column.type)).to_numpy()
            is_whole = pa.types.is_integer(column.type)
            _mix_words(hashes, numbers.astype(np.int64) if is_whole else (numbers + np.float64(0)).view(np.int64))
        else:
            _mix_texts(hashes, *buffers_of(as_text(column).fill_null(text_scalar(""))))
    return hashes


@inlined
def _mixed(state: np.uint64, word: np.uint64) -> np.uint64:
    state = (state ^ word) * _MIXER
    state = (state ^ state >> np.uint64(32)) * _MIXER
    return (state ^ state >> np.uint64(29)) + _MIXER


@kernel
def _mix_words(hashes: Ints, words: Ints) -> None:
    for row in range(len(hashes)):
        hashes[row] = _mixed(np.uint64(hashes[row]), np.uint64(words[row]))


@kernel
def _mix_texts(hashes: Ints, offsets: Offsets, data: Text) -> None:
    for row in range(len(hashes)):
        start, stop = offsets[row], offsets[row + 1]
        state = _mixed(np.uint64(hashes[row]), np.uint64(stop - start))
        for first in range(start, stop, 8):
            word = np.uint64(0)
            for at in range(first, min(first + 8, stop)):
                word = word << np.uint64(8) | np.uint64(data[Index(at)])
            state = _mixed(state, word)
        hashes[row] = state


@inlined
def _place(table: Ints, known: Ints, key: int) -> int:
    """Where the table has this key's slot, or else where it would go."""
    place = key & len(table) - 1
    while table[place] >= 0 and known[table[place]] != key:
        place = place + 1 & len(table) - 1
    return place


@kernel
def _indexed(known: Ints, used: int) -> Ints:
    size = 4
    while size < 2 * len(known):
        size *= 2
    table = np.full(size, -1, np.int64)
    for slot in range(used):
        table[_place(table, known, known[slot])] = slot
    return table


@kernel
def _assign(
    table: Ints, known: Ints, last_seen: Ints, used: int, before: int, keys: Ints, start: int, slots: Ints, firsts: Ints
) -> tuple[int, int]:
    """Fill in `slots` until a key finds no room. Returns that row, and how many new keys' rows are in `firsts`."""
    new = 0
    for row in range(start, len(keys)):
        place = _place(table, known, keys[row])
        if table[place] < 0:
            if used + new == len(known):
                return row, new
            table[place], known[used + new], firsts[new] = used + new, keys[row], row
            new += 1
        slots[row] = table[place]
        last_seen[slots[row]] = before + row
    return len(keys), new
