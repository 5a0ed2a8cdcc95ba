"""The frequent itemsets of a sliding window and their border, in a prefix tree that is carried from slide to slide.

As in SWIM, a known candidate is verified only on the baskets that arrive and those that expire, by AND and popcount.
The candidates are the window's own frequent sets and the sets just above them. One that is new is counted over the
whole window at once, so every report is exact and none is delayed.
"""

from typing import NamedTuple

import numpy as np
import pyarrow as pa

from workbench.core.base.intrinsics import popcount
from workbench.core.base.kernels import Bits2, Codes, Codes2, Index, Ints, inlined, kernel, load_kernels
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
from workbench.models.patterns.query import MiningTerms
from workbench.models.patterns.window_index import WindowIndex

_MAX_NODES = 4 * MAX_ITEMSETS
_OUT_OF_NODES, _TOO_MANY = -1, -2
_CHUNK = 64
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


@kernel
def _frequent_pairs(pairs: Codes2, rank_of_slot: Codes, ranks: int, least: int) -> Bits2:
    """A line for each rank, with a bit set for each higher rank that it is frequent with."""
    linked = np.zeros((ranks, (ranks + 63) // 64), np.uint64)
    for slot in range(len(pairs)):
        if rank_of_slot[slot] < 0:
            continue
        for chunk in range(slot + 1, len(pairs), _CHUNK):
            first, stop, hits = Index(chunk), Index(min(chunk + _CHUNK, len(pairs))), np.int32(0)
            for other in range(first, stop):  # vectorises, and nearly always finds nothing
                hits |= np.int32(pairs[slot, other] >= np.int32(least))
            if not hits:
                continue
            for other in range(first, stop):
                if pairs[slot, other] >= least:
                    low = min(rank_of_slot[slot], rank_of_slot[other])
                    high = max(rank_of_slot[slot], rank_of_slot[other])
                    linked[low, high >> 6] |= np.uint64(1) << np.uint64(high & 63)
    return linked


@inlined
def _common(prefixes: Bits2, level: int, bits: Bits2, slot: int, first: int, stop: int) -> int:
    total = 0
    for word in range(Index(first), Index(stop)):
        total += popcount(prefixes[level, word] & bits[slot, word])
    return total


@inlined
def _intersect_path(prefixes: Bits2, ready: int, level: int, bits: Bits2, path_slots: Codes) -> None:
    """Make line `l` of `prefixes` the baskets with the first `l` items of the path, from line `ready` up to `level`."""
    for line in range(ready, level):
        for word in range(prefixes.shape[1]):
            prefixes[line + 1, word] = prefixes[line, word] & bits[path_slots[line], word]


@inlined
def _add_node(tree: PrefixTree, node: int, parent: int, item: int, count: int, length: int) -> None:
    tree.item[node], tree.total[node], tree.parent[node], tree.length[node] = item, count, parent, length
    tree.first_child[node] = tree.stop_child[node] = 0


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
    old: PrefixTree,
    new_rank: Codes,
    slots: Codes,
    item_counts: Ints,
    pairs: Codes2,
    linked: Bits2,
    bits: Bits2,
    window_words: int,
    slide_bits: Bits2,
    arrived_words: int,
    least: int,
    max_length: int,
    pruned: CodedBaskets,
) -> int:
    """Build this window's tree depth first beside the last one, whose ranks `new_rank` translates.

    Lists the frequent nodes in `visits`, in lexical order, and returns how many there are.
    """
    ranks, capacity, levels = len(slots), len(tree.item), LONGEST_SET + 2
    was = np.full(capacity, -1, np.int32)  # each node's place in the old tree
    for rank in range(ranks):
        _add_node(tree, rank, -1, rank, item_counts[rank], 1)
    for old_rank in range(len(new_rank)):
        if new_rank[old_rank] >= 0:
            was[new_rank[old_rank]] = old_rank
    everything = np.uint64(0xFFFFFFFFFFFFFFFF)
    in_window = np.full((levels, window_words), everything)
    in_slide = np.full((levels, slide_bits.shape[1]), everything)
    frequent_siblings = np.full((levels, linked.shape[1]), everything)
    path_slots, cursor, stop = np.empty(levels, np.int32), np.zeros(levels, np.int64), np.full(levels, ranks)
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
                    count = pairs[min(slot, slots[item]), max(slot, slots[item])]
                elif was[nodes] >= 0:
                    _intersect_path(in_slide, slide_ready, level + 1, slide_bits, path_slots)
                    slide_ready = level + 1
                    count = old.total[known] + _common(in_slide, level + 1, slide_bits, slot, 0, arrived_words)
                    count -= _common(in_slide, level + 1, slide_bits, slot, arrived_words, slide_bits.shape[1])
                else:
                    _intersect_path(in_window, window_ready, level + 1, bits, path_slots)
                    window_ready = level + 1
                    count = _common(in_window, level + 1, bits, slot, 0, window_words)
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
        out[at + tree.length[node] - 1] = tree.item[node]
        node = tree.parent[node]


@kernel
def _undominated(tree: PrefixTree, frequent: Codes, maximal: bool) -> Codes:
    """The sets with no frequent superset one item longer (`maximal`), or none with the same count (closed)."""
    dominated, items = np.zeros(len(tree.item), np.bool_), np.empty(LONGEST_SET + 1, np.int32)
    for node in frequent:
        if tree.length[node] == 1:
            continue
        _spell(tree, node, items, 0)
        for left_out in range(tree.length[node]):
            subset = -1
            for place in range(tree.length[node]):
                if place != left_out and subset < 0:
                    subset = items[place]
                elif place != left_out:
                    first = tree.first_child[subset]
                    subset = first + np.searchsorted(tree.item[first : tree.stop_child[subset]], items[place])
            dominated[subset] |= maximal or tree.total[subset] == tree.total[node]
    return frequent[~dominated[frequent]]


@kernel
def _spell_all(tree: PrefixTree, nodes: Codes) -> tuple[Ints, Codes, Ints]:
    """The nodes' sets, as the parts of a `CodedSets`."""
    offsets, counts = np.zeros(len(nodes) + 1, np.int64), np.empty(len(nodes), np.int64)
    for index in range(len(nodes)):
        offsets[index + 1], counts[index] = offsets[index] + tree.length[nodes[index]], tree.total[nodes[index]]
    items = np.empty(offsets[-1], np.int32)
    for index in range(len(nodes)):
        _spell(tree, nodes[index], items, offsets[index])
    return offsets, items, counts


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

    @property
    def nbytes(self) -> int:
        return self.index.nbytes + total_bytes(*self._tree)

    def mine(self, first: int, stop: int, least: int) -> tuple[pa.ListArray, Ints] | None:
        """The itemsets of the next window and their counts, or None if a tree cannot hold what leads to them."""
        terms, left_out = self.terms, self._baskets.codes_of(self.terms.left_out)
        old_codes, self._codes = self._codes, np.empty(0, np.int64)
        if (frequent := self.index.move(self._baskets, first, stop, least, left_out)) is None:
            return None
        codes, names = self._baskets.by_name(frequent)
        known = set(names.to_pylist() if terms.pruned else ())
        pruned = coded(as_sets(list(filter(known.issuperset, terms.pruned))), names) if known else _NOTHING
        nodes = self._regrow(codes, old_codes if self.index.slide_bits.shape[1] else old_codes[:0], least, pruned)
        if nodes is None:
            return None
        self._codes, tree = codes, self._tree
        if terms.report != "all":
            nodes = _undominated(tree, nodes, terms.report == "maximal")
            nodes = nodes[tree.length[nodes] <= (terms.max_length or LONGEST_SET)]
        sets = CodedSets(*_spell_all(tree, nodes))
        return sets.named(names), sets.counts

    def _regrow(self, codes: Ints, old_codes: Ints, least: int, pruned: CodedBaskets) -> Codes | None:
        index = self.index
        slots = index.slot_of[codes]
        rank_of_slot, rank_of_code = np.full(len(index.pairs), -1, np.int32), np.full_like(index.slot_of, -1)
        rank_of_slot[slots] = rank_of_code[codes] = np.arange(len(codes))
        linked = _frequent_pairs(index.pairs, rank_of_slot, len(codes), least)
        capacity = max(len(self._tree.item), 4 * len(codes), 1024)
        while True:
            tree, visits = _new_tree(capacity), np.empty(capacity, np.int32)
            visited = _grow(
                tree,
                visits,
                self._tree,
                rank_of_code[old_codes],
                slots,
                index.item_counts[codes],
                index.pairs,
                linked,
                index.bits,
                index.window_words,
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
