"""What itemset miners share: the question asked, the baskets kept, and the form of an answer."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from fractions import Fraction
from typing import Literal, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from workbench.core.errors import BoxError
from workbench.core.kernels import Codes, Ints, kernel, load_kernels
from workbench.core.tail import Tail
from workbench.core.vocabulary import Vocabulary, renumbered
from workbench.core.windows import MAX_WINDOW, Extent

MAX_ITEMS = 1_000_000
MAX_ITEMSETS = 2_000_000
LONGEST_SET = MAX_ITEMSETS.bit_length()
"""A frequent set longer than this has too many subsets by itself."""

Report = Literal["all", "closed", "maximal"]


@dataclass(frozen=True)
class Query:
    """Which itemsets are wanted from the stream `baskets`. Closed and maximal are judged before `max_length`."""

    baskets: str
    support: float
    max_length: int | None
    report: Report
    slide: Extent

    def least_count(self, baskets: int) -> int:
        """In exact arithmetic on the support as it was written, so that 0.07 of 100 is 7."""
        return max(1, math.ceil(Fraction(repr(self.support)) * baskets))


class TooManyItemsets(BoxError):
    def __init__(self) -> None:
        super().__init__(
            f"a window has over {MAX_ITEMSETS:,} frequent itemsets; raise support, set max_length, "
            "or set report to closed or maximal",
            "support",
        )


class Stretch(NamedTuple):
    """Consecutive baskets: basket `b` has the item codes `items[offsets[b]:offsets[b + 1]]`, none twice."""

    offsets: Ints
    items: Codes


class Itemsets(NamedTuple):
    """Sets in the layout of a `Stretch`, whose items are places in a sorted list of names."""

    offsets: Ints
    items: Codes
    counts: Ints

    def named(self, names: Sequence[str]) -> pa.ListArray:
        return pa.ListArray.from_arrays(self.offsets.astype(np.int32), pa.array(names, pa.string()).take(self.items))


@kernel
def _without_repeats(lengths: Ints, items: Codes, known: int) -> tuple[Ints, Codes]:
    ends, kept, last_seen_in = np.empty(len(lengths), np.int64), np.empty_like(items), np.full(known, -1, np.int32)
    read = filled = 0
    for basket in range(len(lengths)):
        for item in items[read : read + lengths[basket]]:
            if item >= 0 and last_seen_in[item] != basket:
                last_seen_in[item] = basket
                kept[filled] = item
                filled += 1
        read += lengths[basket]
        ends[basket] = filled
    return ends, kept[:filled]


class Baskets:
    """The recent baskets of a stream, numbered from 0.

    When the vocabulary is full, it drops the items that are in none of them, which changes codes but no result. If too
    many are left that is an error, unless the stream `is_open_ended`: then the limit on baskets is the only one.
    """

    def __init__(self, *, is_open_ended: bool) -> None:
        load_kernels(__name__)
        self.names = Vocabulary(MAX_ITEMS, None)
        self.evicted = 0
        self._is_open_ended = is_open_ended
        self._room = MAX_ITEMS
        self._items, self._offsets = Tail(np.int32), Tail(np.int64)
        self._offsets.append(np.zeros(1, np.int64))

    @property
    def nbytes(self) -> int:
        return self.names.nbytes + self._items.nbytes + self._offsets.nbytes

    def add(self, baskets: pa.ListArray) -> None:
        if self._offsets.stop - self._offsets.first > 2 * MAX_WINDOW:
            raise BoxError(f"it would have to keep over {2 * MAX_WINDOW:,} baskets; set the miner's window", "window")
        codes = self.names.encode(baskets.flatten())
        lengths = pc.list_value_length(baskets).fill_null(0).to_numpy().astype(np.int64)
        ends, items = _without_repeats(lengths, codes, len(self.names))
        self._offsets.append(self._items.stop + ends)
        self._items.append(items)
        if len(self.names) > self._room:
            self._evict()

    def between(self, first: int, stop: int) -> Stretch:
        offsets = self._offsets.between(first, stop + 1)
        return Stretch(offsets - offsets[0], self._items.between(offsets[0], offsets[-1]))

    def forget(self, before: int) -> None:
        self._offsets.forget(before)
        self._items.forget(self._offsets.kept()[0])

    def _evict(self) -> None:
        items = self._items.kept()
        kept = np.bincount(items, minlength=len(self.names)) > 0
        if kept.sum() > MAX_ITEMS and not self._is_open_ended:
            raise BoxError(f"a window has over {MAX_ITEMS:,} different items; lower window", "window")
        items[:] = renumbered(items, kept)
        self.names.keep(kept)
        self.evicted += int((~kept).sum())
        self._room = max(MAX_ITEMS, len(self.names) * 5 // 4)

    def by_name(self, codes: Ints) -> tuple[Ints, list[str]]:
        """Item codes in the order of their names, and those names."""
        texts = self.names.texts
        ordered = sorted(codes.tolist(), key=texts.__getitem__)
        return np.array(ordered, np.int64), [texts[code] for code in ordered]
