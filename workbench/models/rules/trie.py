"""Sets of items in a prefix tree, and the searches for their subsets that rules need.

A set's items must come in an order that all sets share. The searches walk only through nodes that exist, so their cost
follows the subsets that are there, not those that could be.
"""

from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from workbench.core.base.kernels import Bytes, Floats, Ints, Ints2, inlined, kernel

ANTECEDENT, CONSEQUENT = 1, 2
"""The side on which an item is required, or else 0."""

_KEY, _CHILD = range(2)


class Sets(NamedTuple):
    """Set `s` has the item codes `items[offsets[s]:offsets[s + 1]]`. Sets of different `groups` never match."""

    offsets: Ints
    items: Ints
    groups: Ints

    @property
    def lengths(self) -> Ints:
        return np.diff(self.offsets)

    def take(self, places: Ints) -> "Sets":
        lengths = self.offsets[places + 1] - self.offsets[places]
        offsets = np.append(0, np.cumsum(lengths))
        sources = np.repeat(self.offsets[places] - offsets[:-1], lengths) + np.arange(offsets[-1])
        return Sets(offsets, self.items[sources], self.groups[places])


def encoded(lists: pa.ListArray, groups: Ints | None = None) -> tuple[Sets, pa.Array]:
    """The sets, and the name of each item code."""
    distinct = lists.flatten().dictionary_encode()
    offsets = np.append(0, np.cumsum(pc.list_value_length(lists).to_numpy(), dtype=np.int64))
    groups = np.zeros(len(lists), np.int64) if groups is None else groups
    return Sets(offsets, distinct.indices.to_numpy().astype(np.int64), groups), distinct.dictionary


class Trie(NamedTuple):
    """`edges` is a hash table from a node and an item to a child. `places` has the set that ends at each node, or -1.

    Nodes count from 1, so a child of 0 is none. The root of a group is -1 - group.
    """

    edges: Ints2
    places: Ints


@inlined
def _slot(edges: Ints2, node: int, item: int) -> int:
    key, last = (node << 32) + item, len(edges) - 1
    slot = (key * 0x2545F4914F6CDD1D >> 33) & last
    while edges[slot, _CHILD] and edges[slot, _KEY] != key:
        slot = (slot + 1) & last
    return slot


@kernel
def _insert(sets: Sets, edges: Ints2, places: Ints) -> bool:
    """False if the table is too small."""
    nodes = 0
    for place in range(len(sets.groups)):
        node = -1 - sets.groups[place]
        for at in range(sets.offsets[place], sets.offsets[place + 1]):
            slot = _slot(edges, node, sets.items[at])
            if not edges[slot, _CHILD]:
                nodes += 1
                if nodes == len(places):
                    return False
                edges[slot, _KEY], edges[slot, _CHILD] = (node << 32) + sets.items[at], nodes
            node = edges[slot, _CHILD]
        if node > 0:
            places[node] = place
    return True


def trie_of(sets: Sets) -> Trie:
    """Most prefixes are sets themselves, so it starts with room for few others."""
    nodes = 1 << (len(sets.groups) + 1).bit_length()
    while not _insert(sets, *(trie := Trie(np.zeros((2 * nodes, 2), np.int64), np.full(nodes, -1)))):
        nodes *= 2
    return trie


@inlined
def _child(trie: Trie, node: int, item: int) -> int:
    return trie.edges[_slot(trie.edges, node, item), _CHILD]


@inlined
def _find(trie: Trie, sets: Sets, place: int, left_out: Ints, many: int) -> int:
    """The place of a set without its items at the first `many` of `left_out`, or -1."""
    node, passed = -1 - sets.groups[place], 0
    for at in range(sets.offsets[place], sets.offsets[place + 1]):
        if passed < many and left_out[passed] == at:
            passed += 1
        elif node:
            node = _child(trie, node, sets.items[at])
    return trie.places[node] if node > 0 else -1


@kernel
def without_each(trie: Trie, sets: Sets, path: Ints2, found: Ints2) -> None:
    """For each item of each set, the places of that item alone and of the rest of its set, or -1."""
    for place in range(len(sets.groups)):
        for at in range(sets.offsets[place], sets.offsets[place + 1]):
            found[at, 0] = trie.places[_child(trie, -1 - sets.groups[place], sets.items[at])]
            path[0, 0] = at
            found[at, 1] = _find(trie, sets, place, path[0], 1)


@kernel
def subsets(trie: Trie, sets: Sets, path: Ints2, pairs: Ints2) -> int:
    """Fill `pairs` with each set's place and that of each subset of it in the trie. Returns how many there are, even
    if they did not all fit.
    """
    chosen, nodes, found = path[0], path[1], 0
    for place in range(len(sets.groups)):
        depth, at, stop, nodes[0] = 0, sets.offsets[place], sets.offsets[place + 1], -1 - sets.groups[place]
        while at < stop or depth:
            if at == stop:
                depth -= 1
                at = chosen[depth]
            else:
                node = _child(trie, nodes[depth], sets.items[at])
                if trie.places[node] >= 0:
                    if found < len(pairs):
                        pairs[found, 0], pairs[found, 1] = place, trie.places[node]
                    found += 1
                if node:
                    chosen[depth], nodes[depth + 1] = at, node
                    depth += 1
            at += 1
    return found


@inlined
def _are_required(sets: Sets, sides: Bytes, chosen: Ints, many: int) -> bool:
    required = 0
    for at in chosen[:many]:
        required += sides[sets.items[at]] == CONSEQUENT
    return required == many


@kernel
def splits(
    trie: Trie,
    sets: Sets,
    wholes: Ints,
    counts: Floats,
    sides: Bytes,
    limits: tuple[float, float, float, int],
    path: Ints2,
    rules: Ints2,
) -> tuple[int, int, int, float]:
    """Fill `rules` with the places of a set among `wholes`, an antecedent and a consequent, for each rule that passes.

    `limits` are the baskets, the least confidence and lift, and the most splits to try. It stops there, or when `rules`
    is full. Returns the rules found, the splits tried, those that lacked a side, and the highest confidence.

    A consequent grows an item at a time. That can only lower confidence, so one that fails is not extended, unless it
    is on its way to the required items alone, which have the highest confidence.
    """
    baskets, least_confidence, least_lift, most_tries = limits
    chosen, nodes = path[0], path[1]
    found, tried, lacking, highest = 0, 0, 0, 0.0
    for whole in wholes:
        first, stop, count = sets.offsets[whole], sets.offsets[whole + 1], counts[whole]
        last_required = -1
        for at in range(first, stop):
            last_required = at if sides[sets.items[at]] == CONSEQUENT else last_required
        depth, at, nodes[0] = 0, first, -1
        while (at < stop or depth) and found < len(rules) and tried < most_tries:
            if at == stop:
                depth -= 1
                at = chosen[depth]
            elif sides[sets.items[at]] != ANTECEDENT and depth + 1 < stop - first:
                tried += 1
                chosen[depth] = at
                node = _child(trie, nodes[depth], sets.items[at])
                left, right = _find(trie, sets, whole, chosen, depth + 1), trie.places[node]
                # Estimated counts may put a set above its subset. Each measure is one division of whole numbers, so
                # it rounds to the very float that a threshold of the same value does.
                before = count if left < 0 else max(count, counts[left])
                is_confident = count / before >= least_confidence
                if left < 0 or right < 0:
                    lacking += is_confident
                elif at >= last_required:
                    highest = max(highest, count / before)
                    if is_confident and count * baskets / (before * max(count, counts[right])) >= least_lift:
                        rules[found, 0], rules[found, 1], rules[found, 2] = whole, left, right
                        found += 1
                if node and (is_confident or (at < last_required and _are_required(sets, sides, chosen, depth + 1))):
                    depth, at = depth + 1, at + 1
                    nodes[depth] = node
                    continue
            at = stop if sides[sets.items[at]] == CONSEQUENT else at + 1
    return found, tried, lacking, highest


def path_for(sets: Sets) -> Ints2:
    """Room for a search to note the items that it has chosen, and the nodes that they lead to."""
    return np.empty((2, 1 + sets.lengths.max(initial=0)), np.int64)
