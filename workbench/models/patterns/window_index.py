"""What is kept up to date about a window of baskets: counts of items and of pairs, and a bitset for each item.

Only items that are frequent, or were lately, have a slot in the pair table and the bitsets. Basket number `b` is bit
`b % capacity`, so an arriving basket reuses the bit of one that has expired. A slide costs time in the squared lengths
of its baskets, and one pass over the window if any item has newly become frequent.
"""

import numpy as np

from workbench.core.base.kernels import Bits2, Codes, Codes2, Index, Ints, kernel, load_kernels
from workbench.core.box.box import total_bytes
from workbench.core.rows.windows import MAX_WINDOW
from workbench.models.patterns.baskets import BasketTail, CodedBaskets

MAX_SLOTS = 8192
MAX_BITSET_BYTES = 1 << 29


def words_for(bits: int) -> int:
    return (bits + 63) // 64


@kernel
def _slide(
    baskets: CodedBaskets,
    first: int,
    change: int,
    item_counts: Ints,
    slot_of: Codes,
    pairs: Codes2,
    bits: Bits2,
    slide_bits: Bits2,
    slide_start: int,
) -> None:
    """Count baskets in (`change` 1) or out (-1), and mark them in `slide_bits` from bit `slide_start` on."""
    slots = np.empty(len(pairs), np.int32)
    for basket in range(len(baskets.offsets) - 1):
        bit, slide_bit, size = (first + basket) % (64 * bits.shape[1]), slide_start + basket, 0
        for at in range(baskets.offsets[basket], baskets.offsets[basket + 1]):
            item = baskets.items[at]
            item_counts[Index(item)] += change
            slot = slot_of[Index(item)]
            if slot >= 0:
                bits[slot, bit >> 6] ^= np.uint64(1) << np.uint64(bit & 63)
                if slide_bits.shape[1]:
                    slide_bits[slot, slide_bit >> 6] |= np.uint64(1) << np.uint64(slide_bit & 63)
                for earlier in range(size):
                    pairs[Index(min(slot, slots[earlier])), Index(max(slot, slots[earlier]))] += change
                slots[size] = slot
                size += 1


@kernel
def _catch_up(window: CodedBaskets, first: int, new_slot_of: Codes, slot_of: Codes, pairs: Codes2, bits: Bits2) -> None:
    """Fill in the bits and pair counts of items that have just been given a slot."""
    (offsets, items), basket = window, 0
    for at in range(len(items)):
        slot = new_slot_of[Index(items[at])]
        if slot >= 0:
            while offsets[Index(basket + 1)] <= at:
                basket += 1
            bit = (first + basket) % (64 * bits.shape[1])
            bits[slot, bit >> 6] |= np.uint64(1) << np.uint64(bit & 63)
            for place in range(Index(offsets[basket]), Index(offsets[basket + 1])):
                other = slot_of[Index(items[place])]
                if other >= 0 and (new_slot_of[Index(items[place])] < 0 or other < slot):
                    pairs[min(slot, other), max(slot, other)] += 1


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
        self.pairs: Codes2 = np.zeros((0, 0), np.int32)
        self.bits: Bits2 = np.zeros((0, words), np.uint64)
        self.slide_bits: Bits2 = np.zeros((0, 0), np.uint64)
        self.arrived_words = 0

    @property
    def nbytes(self) -> int:
        return total_bytes(self.item_counts, self.slot_of, self.pairs, self.bits, self.slide_bits)

    @property
    def window_words(self) -> int:
        """How many words of each bitset are in use."""
        return min(self.bits.shape[1], words_for(self.stop))

    def move(self, baskets: BasketTail, first: int, stop: int, least: int, left_out: Codes) -> Ints | None:
        """Cover baskets `first` to `stop`. Returns the items that occur `least` times, unless too many to index."""
        if not self.stop:
            self.first = self.stop = first
        if new_items := len(baskets.names) - len(self.slot_of):
            self.item_counts = np.pad(self.item_counts, (0, new_items))
            self.slot_of = np.pad(self.slot_of, (0, new_items), constant_values=-1)
        if words_for(stop - first) > self.bits.shape[1]:
            self._widen(max(words_for(stop - first), min(2 * self.bits.shape[1], self._most_words)))
        expired, arrived = (self.first, min(first, self.stop)), (max(first, self.stop), stop)
        self.arrived_words = words_for(arrived[1] - arrived[0])
        words = self.arrived_words + words_for(expired[1] - expired[0])
        is_worth_it = 2 * words < words_for(stop - first)
        self.slide_bits = np.zeros((len(self.pairs), words if is_worth_it else 0), np.uint64)
        for span, change, start in ((expired, -1, 64 * self.arrived_words), (arrived, 1, 0)):
            stretch = baskets.between(*span)
            _slide(
                stretch, span[0], change, self.item_counts, self.slot_of, self.pairs, self.bits, self.slide_bits, start
            )
        self.first, self.stop = first, stop
        frequent = self.item_counts >= least
        frequent[left_out[left_out >= 0]] = False
        return np.flatnonzero(frequent) if self._assign_slots(baskets, frequent) else None

    def _widen(self, words: int) -> None:
        """While the first window fills, no bit has wrapped round, so the bitsets just grow."""
        is_unwrapped = self.stop <= 64 * self.bits.shape[1]
        if is_unwrapped and 8 * words * len(self.bits) <= MAX_BITSET_BYTES:
            self.bits = np.pad(self.bits, ((0, 0), (0, words - self.bits.shape[1])))
        else:
            self._clear(words)

    def _clear(self, words: int) -> None:
        self.slot_of[:] = -1
        self.pairs, self.bits = np.zeros((0, 0), np.int32), np.zeros((0, words), np.uint64)

    def _assign_slots(self, baskets: BasketTail, frequent: np.typing.NDArray[np.bool_]) -> bool:
        new = np.flatnonzero(frequent & (self.slot_of < 0))
        needed, room = int(frequent.sum()), len(self.pairs)
        limit = min(MAX_SLOTS, MAX_BITSET_BYTES // (8 * self.bits.shape[1]))
        if needed > limit:
            self._clear(self.bits.shape[1])
            return False
        if room < needed or room > needed + needed // 2 + 64:
            self._clear(self.bits.shape[1])
            room, new = min(limit, needed + needed // 8 + 16), np.flatnonzero(frequent)
            self.pairs, self.bits = np.zeros((room, room), np.int32), np.zeros((room, self.bits.shape[1]), np.uint64)
            self.slide_bits = np.zeros((room, 0), np.uint64)
        if len(new):
            self._admit(baskets, new, frequent)
        return True

    def _admit(self, baskets: BasketTail, new: Ints, frequent: np.typing.NDArray[np.bool_]) -> None:
        """Give slots to new items: free ones first, then those of the rarest items that are no longer frequent."""
        holders = np.flatnonzero(self.slot_of >= 0)
        free = np.setdiff1d(np.arange(len(self.pairs)), self.slot_of[holders], assume_unique=True)
        if len(free) < len(new):
            lapsed = holders[~frequent[holders]]
            evicted = lapsed[np.argsort(self.item_counts[lapsed], kind="stable")[: len(new) - len(free)]]
            slots = self.slot_of[evicted]
            self.slot_of[evicted] = -1
            self.bits[slots] = 0
            for slot in slots.tolist():  # the counts are above the diagonal
                self.pairs[slot, slot:] = self.pairs[:slot, slot] = 0
            free = np.append(free, slots)
        new_slot_of = np.full_like(self.slot_of, -1)
        self.slot_of[new] = new_slot_of[new] = free[: len(new)]
        _catch_up(baskets.between(self.first, self.stop), self.first, new_slot_of, self.slot_of, self.pairs, self.bits)
