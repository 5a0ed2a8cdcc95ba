"""The frequent itemsets of a sliding window and their border, in a prefix tree that is carried from slide to slide.

As in SWIM, a known candidate is verified only on the baskets that arrive and those that expire, by AND and popcount.
The candidates are the window's own frequent sets and the sets just above them. One that is new is counted over the
whole window at once, so every report is exact and none is delayed.
"""

from bisect import bisect
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from workbench.core.base.intrinsics import popcount
from workbench.core.base.kernels import Bits2, Bytes, Codes, Index, Ints, inlined, kernel, load_kernels
from workbench.core.box.box import total_bytes
from workbench.models.patterns.answers import as_sets
from workbench.models.patterns.baskets import (
    LONGEST_SET,
    MAX_ITEMSETS,
    BasketTail,
    CodedBaskets,
    CodedSets,
    TooManyItemsets,
    coded,
)
from workbench.models.patterns.pairs import Pairs, cell_of, count_at
from workbench.models.patterns.query import MiningTerms
from workbench.models.patterns.window_index import WindowIndex

_MAX_NODES = 4 * MAX_ITEMSETS
_OUT_OF_NODES, _TOO_MANY = -1, -2
_NOTHING = CodedBaskets(np.zeros(1, np.int64), np.zeros(0, np.int32))


class PrefixTree(NamedTuple):
    """A node is a candidate: its parent's set and one more item. Items are ranks, in the order of their names.

    Node `r` is the single item of rank `r`. A node's children are adjacent, ascend, and come after it.
    """

    item: Codes
    total: Codes
    parent: Codes
    length: Codes
    first_child: Codes
    stop_child: Codes


class _Walk(NamedTuple):
    """What the search needs on its way. All but `was` have a line or an entry for each level of the path."""

    was: Codes
    """Each node's place in the old tree, or -1."""
    in_window: Bits2
    in_slide: Bits2
    frequent_siblings: Bits2
    path_slots: Codes
    cursor: Ints
    stop: Ints


def _new_walk(capacity: int, *words: int) -> _Walk:
    levels = LONGEST_SET + 2
    in_window, in_slide, siblings = (np.empty((levels, width), np.uint64) for width in words)
    in_window[0] = in_slide[0] = siblings[0] = 2**64 - 1
    was, (cursor, stop) = np.full(capacity, -1, np.int32), np.empty((2, levels), np.int64)
    return _Walk(was, in_window, in_slide, siblings, np.empty(levels, np.int32), cursor, stop)


@inlined
def _common(prefixes: Bits2, level: int, bits: Bits2, slot: int, first: int, stop: int) -> int:
    total = 0
    for word in range(Index(first), Index(stop)):
        total += popcount(prefixes[Index(level), word] & bits[Index(slot), word])
    return total


@inlined
def _intersect_path(prefixes: Bits2, ready: int, level: int, bits: Bits2, path_slots: Codes) -> None:
    """Make line `l` of `prefixes` the baskets with the first `l` items of the path, from line `ready` up to `level`."""
    for line in range(ready, level):
        slot = Index(path_slots[Index(line)])
        for word in range(Index(prefixes.shape[1])):
            prefixes[Index(line + 1), word] = prefixes[Index(line), word] & bits[slot, word]


@inlined
def _add_node(tree: PrefixTree, node: int, parent: int, item: int, count: int, length: int) -> None:
    at = Index(node)
    tree.item[at], tree.total[at], tree.parent[at], tree.length[at] = item, count, parent, length
    tree.first_child[at] = tree.stop_child[at] = 0


@inlined
def _completing(pruned: CodedBaskets, slots: Codes, path_slots: Codes, length: int, word: int) -> np.uint64:
    """The bits, within one word, of the ranks that would complete a pruned set."""
    found = np.uint64(0)
    for pattern in range(len(pruned.offsets) - 1):
        first, last = pruned.offsets[pattern], pruned.offsets[pattern + 1] - 1
        lacking = last - first
        for at in range(first, last if pruned.items[last] >> 6 == word else first):
            for place in range(length):
                lacking -= path_slots[place] == slots[pruned.items[at]]
        found |= np.uint64(lacking == 0) << np.uint64(pruned.items[last] & 63)
    return found


@kernel
def _grow(
    tree: PrefixTree,
    visits: Codes,
    walk: _Walk,
    old: PrefixTree,
    new_rank: Codes,
    slots: Codes,
    item_counts: Ints,
    pairs: Pairs,
    linked: Bits2,
    bits: Bits2,
    slide_bits: Bits2,
    arrived_words: int,
    least: int,
    max_length: int,
    pruned: CodedBaskets,
) -> int:
    """Build this window's tree depth first beside the last one, whose ranks `new_rank` translates.

    Lists the frequent nodes in `visits`, in lexical order, and returns how many there are.
    """
    ranks, capacity = len(slots), len(tree.item)
    was, in_window, in_slide, frequent_siblings, path_slots, cursor, stop = walk
    for rank in range(ranks):
        _add_node(tree, rank, -1, rank, item_counts[rank], 1)
    for old_rank in range(len(new_rank)):
        if new_rank[old_rank] >= 0:
            was[new_rank[old_rank]] = old_rank
    cursor[0], stop[0] = 0, ranks
    nodes, visited, level, window_ready, slide_ready = ranks, 0, 0, 0, 0
    while level >= 0:
        node = cursor[level]
        if node == stop[level]:
            level -= 1
            continue
        cursor[level] += 1
        if tree.total[node] < least:
            continue
        if visited == MAX_ITEMSETS or level == LONGEST_SET:
            return _TOO_MANY
        if nodes + stop[level] - node > capacity:
            return _OUT_OF_NODES
        visits[visited] = node
        visited += 1
        last = stop[level] - 1
        while tree.total[last] < least:
            last -= 1
        if level + 1 == max_length or last == node:  # a child joins it with a later sibling that is frequent
            continue

        item, first_child = tree.item[node], nodes
        path_slots[level] = slots[item]
        window_ready, slide_ready = min(window_ready, level), min(slide_ready, level)
        known, known_stop = (old.first_child[was[node]], old.stop_child[was[node]]) if was[node] >= 0 else (0, 0)
        for word in range(item >> 6, (tree.item[last] >> 6) + 1):
            candidates = linked[Index(item), Index(word)] & frequent_siblings[Index(level), Index(word)]
            if candidates:
                candidates &= ~_completing(pruned, slots, path_slots, level + 1, word)
            frequent_siblings[level + 1, word] = 0
            while candidates:
                lowest = candidates & (~candidates + np.uint64(1))
                candidates ^= lowest
                other = 64 * word + popcount(lowest - np.uint64(1))
                while known < known_stop and new_rank[old.item[known]] < other:
                    known += 1
                if known < known_stop and new_rank[old.item[known]] == other:
                    was[nodes] = known
                slot = slots[other]
                if level == 0:
                    count = count_at(pairs, cell_of(pairs.keys[slot], pairs.keys[slots[item]]))
                elif was[nodes] >= 0:
                    _intersect_path(in_slide, slide_ready, level + 1, slide_bits, path_slots)
                    slide_ready = level + 1
                    count = old.total[known] + _common(in_slide, level + 1, slide_bits, slot, 0, arrived_words)
                    count -= _common(in_slide, level + 1, slide_bits, slot, arrived_words, slide_bits.shape[1])
                else:
                    _intersect_path(in_window, window_ready, level + 1, bits, path_slots)
                    window_ready = level + 1
                    count = _common(in_window, level + 1, bits, slot, 0, in_window.shape[1])
                if count >= least:
                    frequent_siblings[level + 1, word] |= lowest
                _add_node(tree, nodes, node, other, count, level + 2)
                nodes += 1
        tree.first_child[node], tree.stop_child[node] = first_child, nodes
        level += 1
        cursor[level], stop[level] = first_child, nodes
    return visited


@inlined
def _spell(tree: PrefixTree, node: int, out: Codes, at: int) -> None:
    while node >= 0:
        out[Index(at + tree.length[Index(node)] - 1)] = tree.item[Index(node)]
        node = tree.parent[Index(node)]


@inlined
def _child(tree: PrefixTree, node: int, item: int) -> int:
    low, high = tree.first_child[node], tree.stop_child[node]
    while low < high:
        middle = (low + high) >> 1
        low, high = (middle + 1, high) if tree.item[middle] < item else (low, middle)
    return low


@kernel
def _mark_dominated(tree: PrefixTree, frequent: Codes, maximal: bool, items: Codes, dominated: Bytes) -> None:
    """The sets with a frequent superset one item longer (`maximal`), or one with the same count (closed)."""
    for node in frequent:
        if tree.length[node] == 1:
            continue
        _spell(tree, node, items, 0)
        for left_out in range(tree.length[node]):
            subset = -1
            for place in range(tree.length[node]):
                if place != left_out:
                    subset = items[place] if subset < 0 else _child(tree, subset, items[place])
            dominated[subset] |= maximal or tree.total[subset] == tree.total[node]


@kernel
def _spell_all(tree: PrefixTree, nodes: Codes, offsets: Ints, items: Codes, counts: Ints) -> None:
    """Fill in the parts of a `CodedSets`."""
    for index in range(len(nodes)):
        node = nodes[index]
        offsets[index + 1], counts[index] = offsets[index] + tree.length[node], tree.total[node]
        _spell(tree, node, items, offsets[index])


def _sets_of(tree: PrefixTree, nodes: Codes) -> CodedSets:
    items = np.empty(tree.length.take(nodes).sum(), np.int32)
    sets = CodedSets(np.zeros(len(nodes) + 1, np.int64), items, np.empty(len(nodes), np.int64))
    _spell_all(tree, nodes, *sets)
    return sets


def _new_tree(capacity: int) -> PrefixTree:
    return PrefixTree(*np.empty((len(PrefixTree._fields), capacity), np.int32))


class Lattice:
    """Answers one query over successive windows of the same baskets."""

    def __init__(self, baskets: BasketTail, terms: MiningTerms, window: int | None, words: int) -> None:
        load_kernels(__name__)
        self.index = WindowIndex(window, words)
        self._baskets = baskets
        self.terms = terms
        self._tree = _new_tree(0)
        self._codes: Ints = np.empty(0, np.int64)
        self._names = pa.array([], pa.string())

    @property
    def nbytes(self) -> int:
        return self.index.nbytes + total_bytes(*self._tree)

    def mine(self, first: int, stop: int, least: int) -> tuple[pa.ListArray, Ints] | None:
        """The itemsets of the next window and their counts, or None if a tree cannot hold what leads to them."""
        terms, left_out = self.terms, self._baskets.codes_of(self.terms.left_out)
        old_codes, self._codes = self._codes, np.empty(0, np.int64)
        if (indexed := self.index.move(self._baskets, first, stop, least, left_out)) is None:
            return None
        codes, names = self._ranked(indexed, old_codes)
        known = set(names.to_pylist() if terms.pruned else ())
        pruned = coded(as_sets(list(filter(known.issuperset, terms.pruned))), names) if known else _NOTHING
        nodes = self._regrow(codes, old_codes if self.index.slide_bits.shape[1] else old_codes[:0], least, pruned)
        if nodes is None:
            return None
        self._codes, self._names, tree = codes, names, self._tree
        if terms.report != "all":
            dominated = np.zeros(len(tree.item), np.uint8)
            _mark_dominated(tree, nodes, terms.report == "maximal", np.empty(LONGEST_SET + 1, np.int32), dominated)
            nodes = nodes[(dominated[nodes] == 0) & (tree.length[nodes] <= (terms.max_length or LONGEST_SET))]
        sets = _sets_of(tree, nodes)
        return sets.named(names), sets.counts

    def _ranked(self, indexed: Ints, old_codes: Ints) -> tuple[Ints, pa.StringArray]:
        """As `by_name`, but it sorts only the items that the last window lacked."""
        is_new, texts = np.zeros(len(self.index.slot_of), np.bool_), self._baskets.names.texts
        is_new[indexed] = True
        stayed = np.flatnonzero(is_new[old_codes])
        if len(stayed) == len(indexed) == len(old_codes) > 0:
            return old_codes, self._names
        is_new[old_codes] = False
        (new, new_names), old = self._baskets.by_name(np.flatnonzero(is_new)), old_codes[stayed]
        places = [bisect(old.data, texts[code], key=texts.__getitem__) for code in new.tolist()]
        order = np.insert(stayed, places, len(old_codes) + np.arange(len(new)))
        names = pa.concat_arrays([self._names[: len(old_codes)], new_names])
        return np.append(old_codes, new)[order], names.take(order)

    def _regrow(self, codes: Ints, old_codes: Ints, least: int, pruned: CodedBaskets) -> Codes | None:
        index = self.index
        slots = index.slot_of[codes]
        linked, rank_of_code = index.linked(slots, least), np.full_like(index.slot_of, -1)
        rank_of_code[codes] = np.arange(len(codes))
        capacity = max(len(self._tree.item), 4 * len(codes), 1024)
        while True:
            tree, visits = _new_tree(capacity), np.empty(capacity, np.int32)
            visited = _grow(
                tree,
                visits,
                _new_walk(capacity, index.window_words, index.slide_bits.shape[1], linked.shape[1]),
                self._tree,
                rank_of_code[old_codes],
                slots,
                index.item_counts[codes],
                index.pairs,
                linked,
                index.bits,
                index.slide_bits,
                index.arrived_words,
                least,
                self.terms.depth or LONGEST_SET + 1,
                pruned,
            )
            if visited >= 0:
                self._tree = tree
                return visits[:visited]
            if visited == _TOO_MANY or capacity >= _MAX_NODES:
                self._tree = _new_tree(0)
                if visited == _TOO_MANY and self.terms.report == "all":
                    raise TooManyItemsets
                return None
            capacity = min(2 * capacity, _MAX_NODES)
