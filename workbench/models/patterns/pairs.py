"""Counts of the pairs among some items, from which the frequent pairs are found without a look at all the others."""

from typing import Annotated, NamedTuple

import numpy as np
from numpy.typing import NDArray

from workbench.core.base.intrinsics import popcount
from workbench.core.base.kernels import Bits2, Codes, Codes2, Index, Ints, inlined, kernel

SLOT_BITS = 16
_SLOT_MASK = (1 << SLOT_BITS) - 1
_LOW, _CARRIED = 127, 128
_Bytes2 = Annotated[NDArray[np.uint8], "uint8", 2]


class Pairs(NamedTuple):
    """Each item has a slot. A pair is counted in the line of whichever of its items got its slot later.

    So a slot changes hands by clearing one line, and no column.
    """

    keys: Ints
    """For each slot: a number that rises with every item given a slot, and in its low bits the slot itself."""
    low: _Bytes2
    high: Codes2
    """A count is seven bits of `low`, plus `high` if the eighth is set. Few need the larger table, which is slow."""
    marks: Bits2
    """A bit for each count. Those of all counts that reach their owner's `floor` are set, and maybe others."""


def no_pairs(slots: int) -> Pairs:
    low, high = np.zeros((slots, slots), np.uint8), np.empty((slots, slots), np.int32)
    return Pairs(np.arange(slots), low, high, np.zeros((slots, (slots + 63) // 64), np.uint64))


@inlined
def bit_at(place: int | np.int64) -> np.uint64:
    return np.uint64(1) << np.uint64(place & 63)


@inlined
def lowest_bit(word: np.uint64) -> int:
    return popcount(~word & (word - np.uint64(1)))


@inlined
def cell_of(key: int, other_key: int) -> np.uint32:
    """Where the count of two items is: its line and then its column, each in SLOT_BITS."""
    return np.uint32(max(key, other_key) << SLOT_BITS | min(key, other_key) & _SLOT_MASK)


@inlined
def count_at(pairs: Pairs, cell: np.uint32) -> int:
    line, column = Index(cell >> SLOT_BITS), Index(cell & _SLOT_MASK)
    low = np.int64(pairs.low[line, column])
    return int(pairs.high[line, column] + (low & _LOW) if low & _CARRIED else low)


@inlined
def add_at(pairs: Pairs, cell: np.uint32, change: int, floor: int) -> None:
    """The `change` is 1 or -1."""
    line, column = Index(cell >> SLOT_BITS), Index(cell & _SLOT_MASK)
    old = np.int64(pairs.low[line, column])
    low = old + change
    if (old ^ low) & _CARRIED:
        pairs.high[line, column] = (pairs.high[line, column] if old & _CARRIED else 0) + change * _CARRIED
        low = _CARRIED | low & _LOW
    pairs.low[line, column] = low
    if low & _LOW == floor & _LOW:
        pairs.marks[line, column >> Index(6)] |= bit_at(np.int64(column))


def mark_from(pairs: Pairs, floor: int) -> None:
    """Set the marks afresh, for a floor that has fallen."""
    marks = np.packbits(pairs.low >= min(floor, _CARRIED), axis=1, bitorder="little")
    pairs.marks.view(np.uint8)[:, : marks.shape[1]] = marks


@kernel
def link(pairs: Pairs, floor: int, least: int, rank_of_slot: Codes, linked: Bits2) -> None:
    """In each rank's line of `linked`, set the bits of the higher ranks that it is frequent with. Drops stale marks."""
    for slot in range(len(rank_of_slot)):
        for word in range(Index(pairs.marks.shape[1] if rank_of_slot[slot] >= 0 else 0)):
            rest = pairs.marks[Index(slot), word]
            while rest:
                other = 64 * np.int64(word) + lowest_bit(rest)
                rest &= rest - np.uint64(1)
                count = count_at(pairs, np.uint32(slot << SLOT_BITS | other))
                if pairs.keys[other] > pairs.keys[slot] or count < floor:
                    pairs.marks[slot, word] ^= bit_at(other)
                elif count >= least:
                    high = max(rank_of_slot[slot], rank_of_slot[other])
                    linked[min(rank_of_slot[slot], rank_of_slot[other]), high >> 6] |= bit_at(high)
