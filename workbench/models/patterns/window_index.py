"""What is kept up to date about a window of baskets: counts of items and of pairs, and a bitset for each item.

Only items that are frequent, or were lately, have a slot in the pair table and the bitsets. Basket number `b` is bit
`b % capacity`, so an arriving basket reuses the bit of one that has expired. A slide costs time in the squared lengths
of its baskets, and one pass over the window if any item has newly become frequent.
"""

import math

import numpy as np
from numpy.typing import NDArray

from workbench.core.base.kernels import Bits2, Bytes, Codes, Index, Ints, inlined, kernel, load_kernels
from workbench.core.box.box import total_bytes
from workbench.core.rows.windows import MAX_WINDOW
from workbench.models.patterns.baskets import BasketTail, CodedBaskets
from workbench.models.patterns.pairs import SLOT_BITS, Pairs, add_at, bit_at, cell_of, link, mark_from, no_pairs

MAX_SLOTS = 8192
MAX_BITSET_BYTES = 1 << 29
_LISTED, _GLANCE, _PIECE = 2048, 8, 4096
_FEW_WORDS = 1024
_FLOOR = 0.85
"""Pairs are marked from this share of the least count, which may then fall a little at no cost."""


def words_for(bits: int) -> int:
    return (bits + 63) // 64


def _words_over(first: int, stop: int) -> int:
    return words_for(stop) - first // 64 if first < stop else 0


@inlined
def _add_all(pairs: Pairs, cells: NDArray[np.uint32], listed: Index, change: int, floor: int) -> Index:
    """Returns how many cells are then listed. In one long loop, the processor fetches many counts at once."""
    for at in range(listed):
        add_at(pairs, cells[at], change, floor)
    return Index(0)


@kernel
def _slide(
    baskets: CodedBaskets,
    first_bit: int,
    change: int,
    item_counts: Ints,
    slot_of: Codes,
    pairs: Pairs,
    floor: int,
    bits: Bits2,
) -> None:
    """Count baskets in (`change` 1) or out (-1), and set their bits, from `first_bit` on."""
    (offsets, items), keys = baskets, np.empty(len(pairs.keys), np.int64)
    cells, listed = np.empty(_LISTED + len(keys), np.uint32), Index(0)
    for basket in range(len(offsets) - 1):
        bit, size = first_bit + basket, 0
        for at in range(Index(offsets[basket]), Index(offsets[basket + 1])):
            item_counts[Index(items[at])] += change
            slot = slot_of[Index(items[at])]
            if slot >= 0:
                bits[Index(slot), Index(bit >> 6)] |= bit_at(bit)
                keys[Index(size)] = pairs.keys[Index(slot)]
                size += 1
        for one in range(Index(1), Index(size)):
            key = keys[one]
            for other in range(one):
                cells[listed + other] = cell_of(key, keys[other])
            listed += one
            if listed >= _LISTED:
                listed = _add_all(pairs, cells, listed, change, floor)
    _add_all(pairs, cells, listed, change, floor)


@inlined
def _has_any(is_new: Bytes, items: Codes, start: Index) -> int:
    found = 0
    for at in range(_GLANCE):
        found |= is_new[Index(items[start + Index(at)])]
    return found


@kernel
def _catch_up(
    window: CodedBaskets, first: int, is_new: Bytes, slot_of: Codes, pairs: Pairs, floor: int, bits: Bits2
) -> None:
    """Fill in the bits and pair counts of items that have just been given a slot."""
    (offsets, items), basket = window, 0
    for start in range(0, len(items), _GLANCE):
        if start + _GLANCE <= len(items) and not _has_any(is_new, items, Index(start)):
            continue
        for at in range(start, min(start + _GLANCE, len(items))):
            if not is_new[Index(items[at])]:
                continue
            while offsets[Index(basket + 1)] <= at:
                basket += 1
            slot, bit = Index(slot_of[Index(items[at])]), (first + basket) % (64 * bits.shape[1])
            bits[slot, Index(bit >> 6)] |= bit_at(bit)
            for place in range(Index(offsets[basket]), Index(offsets[basket + 1])):
                other = slot_of[Index(items[place])]
                if other >= 0 and pairs.keys[Index(other)] < pairs.keys[slot]:
                    add_at(pairs, cell_of(pairs.keys[slot], pairs.keys[Index(other)]), 1, floor)


class WindowIndex:
    """After `move`, `slide_bits` has a line for each slot: `arrived_words` of arrivals, and then the expired baskets.

    It has no words at all when so much of the window changed that counting afresh is the quicker way. The bitsets
    begin `words` wide, and grow with the window.
    """

    def __init__(self, window: int | None, words: int) -> None:
        load_kernels(__name__)
        self._most_words = words_for(window or MAX_WINDOW)
        self.first = self.stop = 0
        self.item_counts: Ints = np.zeros(0, np.int64)
        self.slot_of: Codes = np.zeros(0, np.int32)
        self.pairs, self._floor, self._admitted = no_pairs(0), 1, 0
        self.bits: Bits2 = np.zeros((0, words), np.uint64)
        self.slide_bits: Bits2 = np.zeros((0, 0), np.uint64)
        self.arrived_words = 0

    @property
    def nbytes(self) -> int:
        return total_bytes(self.item_counts, self.slot_of, *self.pairs, self.bits, self.slide_bits)

    @property
    def window_words(self) -> int:
        """How many words of each bitset are in use."""
        return min(self.bits.shape[1], words_for(self.stop))

    def move(self, baskets: BasketTail, first: int, stop: int, least: int, left_out: Codes) -> Ints | None:
        """Cover baskets `first` to `stop`.

        Returns the items with slots, among them all that occur `least` times, or None if those are too many.
        """
        if not self.stop:
            self.first = self.stop = first
        if new_items := len(baskets.names) - len(self.slot_of):
            self.item_counts = np.append(self.item_counts, np.zeros(new_items, np.int64))
            self.slot_of = np.append(self.slot_of, np.full(new_items, -1, np.int32))
        if words_for(stop - first) > self.bits.shape[1]:
            wider = max(2 * self.bits.shape[1], min(4 * self.bits.shape[1], _FEW_WORDS))
            self._widen(max(words_for(stop - first), min(wider, self._most_words)))
        expired, arrived = (self.first, min(first, self.stop)), (max(first, self.stop), stop)
        self.arrived_words = _words_over(*arrived)
        words = self.arrived_words + _words_over(*expired)
        is_worth_it = 2 * words < words_for(stop - first)
        self.slide_bits = np.zeros((len(self.bits), words if is_worth_it else 0), np.uint64)
        floor = math.ceil(_FLOOR * least)
        if least < self._floor:
            mark_from(self.pairs, floor)
        self._floor = floor if least < self._floor else max(floor, self._floor)
        self._count(baskets, *expired, -1, self.slide_bits[:, self.arrived_words :])
        self._count(baskets, *arrived, 1, self.slide_bits)
        self.first, self.stop = first, stop
        frequent = self.item_counts >= least
        frequent[left_out[left_out >= 0]] = False
        return np.flatnonzero(self.slot_of >= 0) if self._assign_slots(baskets, frequent) else None

    def linked(self, slots: Codes, least: int) -> Bits2:
        """Given all slots in use: a line for each, with a bit for each later one that it is frequent with."""
        places, linked = np.full(len(self.bits), -1, np.int32), np.zeros((len(slots), words_for(len(slots))), np.uint64)
        places[slots] = np.arange(len(slots))
        link(self.pairs, self._floor, least, places, linked)
        return linked

    def _count(self, baskets: BasketTail, first: int, stop: int, change: int, slide_bits: Bits2) -> None:
        """Bits are gathered in a small table, piece by piece, and then flipped in the window's, which is far larger."""
        start, width = first, self.bits.shape[1]
        while start < stop:
            word = start // 64 % width
            end = min(stop, start // 64 * 64 + min(_PIECE, 64 * (width - word)))
            bits = np.zeros((len(self.bits), words := _words_over(start, end)), np.uint64)
            piece = baskets.between(start, end)
            _slide(piece, start % 64, change, self.item_counts, self.slot_of, self.pairs, self._floor, bits)
            self.bits[:, word : word + words] ^= bits
            if slide_bits.shape[1]:
                slide_bits[:, start // 64 - first // 64 :][:, :words] = bits
            start = end

    def _widen(self, words: int) -> None:
        """While the first window fills, no bit has wrapped round, so the bitsets just grow."""
        is_unwrapped = self.stop <= 64 * self.bits.shape[1]
        if is_unwrapped and 8 * words * len(self.bits) <= MAX_BITSET_BYTES:
            narrow, self.bits = self.bits, np.zeros((len(self.bits), words), np.uint64)
            self.bits[:, : narrow.shape[1]] = narrow
        else:
            self._clear(words)

    def _clear(self, words: int) -> None:
        self.slot_of[:] = -1
        self.pairs, self.bits = no_pairs(0), np.zeros((0, words), np.uint64)

    def _assign_slots(self, baskets: BasketTail, frequent: NDArray[np.bool_]) -> bool:
        new = np.flatnonzero(frequent & (self.slot_of < 0))
        needed, room = int(np.count_nonzero(frequent)), len(self.bits)
        limit = min(MAX_SLOTS, MAX_BITSET_BYTES // (8 * self.bits.shape[1]))
        if needed > limit:
            self._clear(self.bits.shape[1])
            return False
        if room < needed or room > needed + needed // 2 + 64:
            self._clear(self.bits.shape[1])
            room, new = min(limit, needed + needed // 8 + 16), np.flatnonzero(frequent)
            self.pairs, self.bits = no_pairs(room), np.zeros((room, self.bits.shape[1]), np.uint64)
            self.slide_bits = np.zeros((room, 0), np.uint64)
        if len(new):
            self._admit(baskets, new, frequent)
        return True

    def _admit(self, baskets: BasketTail, new: Ints, frequent: NDArray[np.bool_]) -> None:
        """Give slots to new items: free ones first, then those of the rarest items that are no longer frequent."""
        holders = np.flatnonzero(self.slot_of >= 0)
        free = np.arange(len(holders), len(self.bits))
        if len(free) < len(new):
            lapsed = holders[~frequent[holders]]
            evicted = lapsed[np.argsort(self.item_counts[lapsed], kind="stable")[: len(new) - len(free)]]
            freed = self.slot_of[evicted]
            self.slot_of[evicted] = -1
            self.bits[freed] = self.pairs.low[freed] = self.pairs.marks[freed] = 0
            free = np.append(free, freed)
        new = new[np.argsort(-self.item_counts[new], kind="stable")]  # so the counts of common ones lie together
        slots = free[: len(new)]
        self.slot_of[new] = slots
        self.pairs.keys[slots] = (self._admitted + np.arange(len(new))) << SLOT_BITS | slots
        self._admitted += len(new)
        is_new, window = np.zeros(len(self.slot_of), np.uint8), baskets.between(self.first, self.stop)
        is_new[new] = 1
        _catch_up(window, self.first, is_new, self.slot_of, self.pairs, self._floor, self.bits)
