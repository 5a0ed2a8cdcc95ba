"""What itemset miners share: baskets and sets, as lists of names and as numbers."""

from collections.abc import Iterable, Iterator, Sequence
from typing import Annotated, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from workbench.core.base.errors import BoxError
from workbench.core.base.kernels import Bytes, Codes, Codes2, Index, Ints, kernel, load_kernels
from workbench.core.base.state import UNSAVED, Field, after_restore, insist, stateful, within
from workbench.core.rows.columns import ITEMS
from workbench.core.rows.tail import Tail
from workbench.core.rows.vocabulary import Vocabulary, renumbered
from workbench.core.rows.windows import MAX_WINDOW

MAX_ITEMS = 1_000_000
MAX_ITEMSETS = 2_000_000
LONGEST_SET = MAX_ITEMSETS.bit_length()
"""A frequent set longer than this has too many subsets by itself."""
_MOST_COPIED = 1 << 26
NO_NAMES = pa.array([], pa.string())


class TooManyItemsets(BoxError):
    def __init__(
        self, cure: str = "raise support, set max_length, or set report to closed or maximal", field: str = "support"
    ) -> None:
        super().__init__(f"there are over {MAX_ITEMSETS:,} itemsets to count; {cure}", field)


class CodedBaskets(NamedTuple):
    """Consecutive baskets: basket `b` has the item codes `items[offsets[b]:offsets[b + 1]]`, none twice."""

    offsets: Ints
    items: Codes

    @property
    def size(self) -> int:
        return len(self.offsets) - 1

    @classmethod
    def joined(cls, parts: Iterable["CodedBaskets"]) -> "CodedBaskets":
        offsets, items = zip(*parts, strict=True)
        return cls(np.append(0, np.cumsum(np.concatenate(list(map(np.diff, offsets))))), np.concatenate(items))


class CodedSets(NamedTuple):
    """Sets in the layout of a `CodedBaskets`, whose items are places in a sorted list of names."""

    offsets: Ints
    items: Codes
    counts: Ints

    def named(self, names: pa.StringArray) -> pa.ListArray:
        return pa.ListArray.from_arrays(self.offsets.astype(np.int32), _taken(names, self.items))

    def by_length(self) -> Iterator[tuple[Ints, Codes2]]:
        """For each length that occurs, shortest first: the places of those sets, and a line of items for each."""
        lengths = np.diff(self.offsets)
        for length in np.flatnonzero(np.bincount(lengths)):
            places = np.flatnonzero(lengths == length)
            yield places, self.items[self.offsets[places, None] + np.arange(length)]


@kernel
def _copy_texts(starts: Codes, text: Bytes, places: Codes, out: Bytes, ends: Codes) -> None:
    """Copies eight bytes at a time, which the compiler does in one move, so `text` and `out` need eight to spare."""
    end = Index(0)
    for index in range(len(places)):
        at, stop = Index(starts[Index(places[index])]), Index(starts[Index(places[index] + 1)])
        to, end = end, end + stop - at
        while at < stop:
            word = np.uint64(0)
            for byte in range(8):
                word |= np.uint64(text[at + Index(byte)]) << np.uint64(8 * byte)
            for byte in range(8):
                out[to + Index(byte)] = word >> np.uint64(8 * byte)
            at, to = at + Index(8), to + Index(8)
        ends[Index(index + 1)] = end


def _taken(names: pa.StringArray, places: Codes) -> pa.StringArray:
    """As `names.take`, which is slow for short texts. No name may be missing."""
    if not len(names):
        return names
    starts = np.frombuffer(names.buffers()[1], np.int32, len(names) + 1, 4 * names.offset).copy()
    size = int((starts[1:] - starts[:-1]).max()) * len(places)
    if not 0 < size <= _MOST_COPIED:
        return names.take(places)
    text, out = np.frombuffer(names.buffers()[2], np.uint8), np.empty(size + 8, np.uint8)
    ends = np.zeros(len(places) + 1, np.int32)
    _copy_texts(starts, np.append(text, np.zeros(8, np.uint8)), places, out, ends)
    out.resize(ends[-1], refcheck=False)
    return pa.StringArray.from_buffers(len(places), pa.py_buffer(ends), pa.py_buffer(out))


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


def _stretch(lists: pa.ListArray, codes: Codes, known: int) -> CodedBaskets:
    lengths = pc.list_value_length(lists).fill_null(0).to_numpy().astype(np.int64)
    ends, items = _without_repeats(lengths, codes, known)
    return CodedBaskets(np.append(0, ends), items)


def _or_missing(places: pa.Int32Array) -> Codes:
    """With -1 for a null. Arrow's own way is slow to start."""
    if not places.null_count:
        return places.to_numpy().copy()
    valid, data = places.buffers()
    is_valid = np.unpackbits(np.frombuffer(valid, np.uint8), bitorder="little")[places.offset :][: len(places)]
    return np.frombuffer(data, np.int32, len(places), 4 * places.offset) | is_valid.view(np.int8) - np.int8(1)


def places_in(texts: pa.StringArray, names: pa.StringArray) -> Codes:
    """Where each text stands among the names, or else -1."""
    return _or_missing(pc.index_in(texts, names))


def coded(lists: pa.ListArray, names: pa.StringArray) -> CodedBaskets:
    """The lists with only the items that are among the names, each as its place there."""
    return _stretch(lists, places_in(lists.flatten(), names), len(names))


def coded_without(lists: pa.ListArray, left_out: Sequence[str]) -> CodedBaskets:
    """The lists with a code of their own for every other item."""
    names = pc.unique(lists.flatten()).drop_null()
    return coded(lists, names.filter(pc.invert(pc.is_in(names, pa.array(left_out, pa.string())))))


def with_codes(lists: pa.ListArray, known: pa.StringArray) -> tuple[pa.StringArray, CodedBaskets]:
    """The `known` names followed by those that are new, and the lists with each item as its place among them."""
    distinct = pa.concat_arrays([known, lists.flatten()]).dictionary_encode()
    names, codes = distinct.dictionary, _or_missing(distinct.indices[len(known) :])
    return names, _stretch(lists, codes, len(names))


def tally(baskets: pa.ListArray) -> tuple[pa.StringArray, Ints]:
    """The baskets' items, and how many baskets have each."""
    names, (_, items) = with_codes(baskets, NO_NAMES)
    return names, np.bincount(items, minlength=len(names))


def are_names(names: pa.StringArray) -> bool:
    """Whether none is missing or repeated."""
    return len(pc.unique(names).drop_null()) == len(names)


@stateful("pending baskets")
class Pending:
    """Baskets that wait to be counted."""

    _parts: Annotated[list[pa.ListArray], UNSAVED]
    nbytes: Annotated[int, UNSAVED]

    def __init__(self) -> None:
        self._parts = [pa.array([], ITEMS)]
        self.nbytes = 0

    def __len__(self) -> int:
        return sum(map(len, self._parts))

    @property
    def _all(self) -> Annotated[pa.Array, Field("baskets", schema=lambda _: ITEMS)]:
        return pa.concat_arrays(self._parts)

    @_all.setter
    def _all(self, baskets: pa.ListArray) -> None:
        self._parts, self.nbytes = [baskets], baskets.nbytes

    def add(self, baskets: pa.ListArray) -> None:
        self._parts.append(baskets)
        self.nbytes += baskets.nbytes
        while len(self._parts) > 1 and len(self._parts[-2]) < 2 * len(self._parts[-1]):
            self._parts[-2:] = [pa.concat_arrays(self._parts[-2:])]

    def first(self, rows: int) -> pa.ListArray:
        return pa.concat_arrays(pa.chunked_array(self._parts)[:rows].chunks or [self._parts[0][:0]])

    def take(self, rows: int) -> pa.ListArray:
        taken, rest = self.first(rows), pa.chunked_array(self._parts)[rows:]
        self._parts, self.nbytes = rest.chunks if len(rest) else [pa.array([], ITEMS)], rest.nbytes
        return taken


@stateful("basket tail")
class BasketTail:
    """The recent baskets of a stream, numbered from 0.

    When the vocabulary is full, it drops the items that are in none of them, which changes codes but no result. If too
    many are left that is an error, unless the stream `is_open_ended`: then the limit on baskets is the only one.
    """

    names: Annotated[Vocabulary, Field("names")]
    evicted: Annotated[int, Field("evicted")]
    _room: Annotated[int, Field("room", least=1)]
    _items: Annotated[Tail, Field("items")]
    _offsets: Annotated[Tail, Field("offsets")]

    def __init__(self, *, is_open_ended: bool) -> None:
        load_kernels(__name__, Vocabulary.__module__)
        self.names = Vocabulary(MAX_ITEMS, None)
        self.evicted = 0
        self._is_open_ended = is_open_ended
        self._room = MAX_ITEMS
        self._items, self._offsets = Tail(np.int32), Tail(np.int64)
        self._offsets.append(np.zeros(1, np.int64))

    @property
    def nbytes(self) -> int:
        return self.names.nbytes + self._items.nbytes + self._offsets.nbytes

    @property
    def held(self) -> range:
        """The numbers of the baskets that it has."""
        return range(self._offsets.first, self._offsets.stop - 1)

    @after_restore
    def _check(self) -> None:
        offsets, items = self._offsets.kept(), self._items.kept()
        insist(set(self.names.columns) <= {""}, "names")
        insist((offsets[0], offsets[-1]) == (self._items.first, self._items.stop), "offsets")
        insist(offsets[:-1] <= offsets[1:], "offsets")
        insist(within(items, 0, len(self.names)), "items")
        insist(len(_without_repeats(np.diff(offsets), items, len(self.names))[1]) == len(items), "items")

    def add(self, baskets: pa.ListArray) -> None:
        if self._offsets.stop - self._offsets.first > 2 * MAX_WINDOW:
            raise BoxError(f"it would have to keep over {2 * MAX_WINDOW:,} baskets; mine a smaller window", "window")
        codes = self.names.encode(baskets.flatten())
        offsets, items = _stretch(baskets, codes, len(self.names))
        self._offsets.append(self._items.stop + offsets[1:])
        self._items.append(items)
        if len(self.names) > self._room:
            self._evict()

    def between(self, first: int, stop: int) -> CodedBaskets:
        offsets = self._offsets.between(first, stop + 1)
        return CodedBaskets(offsets - offsets[0], self._items.between(offsets[0], offsets[-1]))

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

    def codes_of(self, names: Sequence[str] | pa.StringArray) -> Codes:
        """An item that it does not know has -1."""
        return self.names.encode(pa.array(names, pa.string()), learn=False) if len(names) else np.zeros(0, np.int32)

    def by_name(self, codes: Ints) -> tuple[Ints, pa.StringArray]:
        """Item codes in the order of their names, and those names."""
        texts = self.names.texts
        ordered = sorted(codes.tolist(), key=texts.__getitem__)
        return np.array(ordered, np.int64), pa.array(list(map(texts.__getitem__, ordered)), pa.string())
