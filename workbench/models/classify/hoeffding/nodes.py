"""The shape of trees, whose nodes, leaves and tallies are lent out from arrays that they share."""

from typing import NamedTuple

import numpy as np

from workbench.core.base.kernels import Codes, Codes2, Floats2, Index, Ints, inlined, kernel
from workbench.models.classify.hoeffding.leaves import COUNT, NO_TALLY, PRIOR, Leaves, clear, clear_tally
from workbench.models.classify.hoeffding.splitting import below

NONE = -1
COLUMN, CHILD, SIBLING, VALUE, LEAF, RIVAL, LINKS = range(7)
"""A node's children are a chain. The VALUE of each is its category, or 1 above the cut.

A RIVAL is the top of a subtree that learns beside the node, and may replace it.
"""
CUT, TRAFFIC, WINS, LOSSES, AGE, FIGURES = range(6)
"""TRAFFIC is the weight that has gone to the node. The next three are of a rival, against its node."""
NODES, LEAVES, TALLIES, KINDS = range(4)
USED, RETURNED = 0, 1


class TreeNodes(NamedTuple):
    links: Codes2
    figures: Floats2
    stock: Codes2
    """For each of the KINDS: how many have ever been USED, and how many of those are RETURNED and `spare`."""
    spare: Codes2
    roots: Codes
    """Of the tree in each slot."""
    sizes: Ints
    """How many leaves the tree in each slot has, with those of its rivals."""


@kernel
def breadth_first(links: Codes2, roots: Codes, with_rivals: bool) -> tuple[Ints, Ints]:
    """The nodes of the trees, and the slot of each. No root may be linked to, nor any other node twice."""
    order, slots, found = np.empty(len(links), np.int64), np.empty(len(links), np.int64), len(roots)
    for slot in range(found):
        order[slot], slots[slot] = roots[slot], slot
    at = 0
    while at < found:
        for link in (CHILD, RIVAL):
            node = links[order[at], link] if with_rivals or link == CHILD else NONE
            while node != NONE:
                order[found], slots[found], found = node, slots[at], found + 1
                node = links[node, SIBLING]
        at += 1
    return order[:found], slots[:found]


@inlined
def in_stock(nodes: TreeNodes, kind: int, capacity: int) -> int:
    return capacity - nodes.stock[kind, USED] + nodes.stock[kind, RETURNED]


@inlined
def _borrow(nodes: TreeNodes, kind: int) -> int:
    if nodes.stock[kind, RETURNED]:
        nodes.stock[kind, RETURNED] -= 1
        return nodes.spare[nodes.stock[kind, RETURNED], kind]
    nodes.stock[kind, USED] += 1
    return nodes.stock[kind, USED] - 1


@inlined
def _give_back(nodes: TreeNodes, kind: int, number: int) -> None:
    nodes.spare[nodes.stock[kind, RETURNED], kind] = number
    nodes.stock[kind, RETURNED] += 1


@inlined
def open_tally(nodes: TreeNodes, leaves: Leaves, leaf: Index, label: Index) -> None:
    if leaves.tallies[leaf, label] == NO_TALLY:
        leaves.tallies[leaf, label] = _borrow(nodes, TALLIES)
        clear_tally(leaves, leaves.tallies[leaf, label])


@inlined
def _shed(nodes: TreeNodes, leaves: Leaves, slot: int, leaf: int) -> None:
    for label in range(leaves.tallies.shape[1]):
        if leaves.tallies[leaf, label] != NO_TALLY:
            _give_back(nodes, TALLIES, leaves.tallies[leaf, label])
            leaves.tallies[leaf, label] = NO_TALLY
    _give_back(nodes, LEAVES, leaf)
    nodes.sizes[slot] -= 1


@inlined
def sprout(nodes: TreeNodes, leaves: Leaves, slot: int, parent: int, value: int) -> int:
    """A new node with an empty leaf."""
    node = _borrow(nodes, NODES)
    for link in range(LINKS):
        nodes.links[node, link] = NONE
    for figure in range(FIGURES):
        nodes.figures[node, figure] = 0
    nodes.links[node, LEAF], nodes.links[node, VALUE] = _borrow(nodes, LEAVES), value
    clear(leaves, nodes.links[node, LEAF])
    nodes.sizes[slot] += 1
    if parent != NONE:
        nodes.links[node, SIBLING], nodes.links[parent, CHILD] = nodes.links[parent, CHILD], node
    return node


@inlined
def child_for(nodes: TreeNodes, node: Index, numbers: Floats2, ranks: Codes2, row: Index) -> tuple[int, int]:
    """The child for a row, and NONE. Failing that, the heaviest child, and the row's category if it has one."""
    links, column = nodes.links, nodes.links[node, COLUMN]
    if column >= numbers.shape[1]:
        value = ranks[row, Index(column - numbers.shape[1])]
    else:
        x = numbers[row, Index(column)]
        value = NONE if np.isnan(x) else np.int32(x > nodes.figures[node, CUT])
    first = links[node, CHILD]
    child = first + (links[Index(first), VALUE] != value) * (links[Index(first), SIBLING] - first)  # without a branch
    while child != NONE and links[Index(child), VALUE] != value:
        child = links[Index(child), SIBLING]
    if child != NONE:
        return child, NONE
    heaviest = child = links[node, CHILD]
    while child != NONE:
        heaviest = child if nodes.figures[child, TRAFFIC] > nodes.figures[heaviest, TRAFFIC] else heaviest
        child = links[child, SIBLING]
    return heaviest, value


@inlined
def split(nodes: TreeNodes, leaves: Leaves, slot: int, node: int, column: int, cut: float) -> None:
    """Each child inherits its share of the classes as its prior."""
    leaf, place = nodes.links[node, LEAF], column - (leaves.moments.shape[1] - (len(leaves.offsets) - 1))
    for value in range(2 if place < 0 else leaves.offsets[place + 1] - leaves.offsets[place]):
        child = NONE
        for label in range(leaves.classes.shape[2]):
            tally = Index(leaves.tallies[leaf, label])
            if place < 0:
                share = below(leaves, Index(leaf), column, tally, cut)
                share = leaves.moments[tally, column, COUNT] - share if value else share
            else:
                share = leaves.counts[tally, leaves.offsets[place] + value]
            if share > 0:
                child = sprout(nodes, leaves, slot, node, value) if child == NONE else child
                leaves.classes[nodes.links[child, LEAF], PRIOR, label] = share
                nodes.figures[child, TRAFFIC] += share
    nodes.links[node, COLUMN], nodes.links[node, LEAF], nodes.figures[node, CUT] = column, NONE, cut
    _shed(nodes, leaves, slot, leaf)


@inlined
def plant_rival(nodes: TreeNodes, leaves: Leaves, slot: int, node: int) -> None:
    nodes.links[node, RIVAL] = sprout(nodes, leaves, slot, NONE, NONE)


@inlined
def swap_with_rival(nodes: TreeNodes, node: int) -> None:
    """The node keeps its place under its parent, and takes its rival's split or leaf."""
    links, rival = nodes.links, nodes.links[node, RIVAL]
    for link in (COLUMN, CHILD, LEAF):
        links[node, link], links[rival, link] = links[rival, link], links[node, link]
    nodes.figures[node, CUT] = nodes.figures[rival, CUT]


@inlined
def drop_rival(nodes: TreeNodes, leaves: Leaves, slot: int, node: int) -> None:
    """Give back the rival and all below it. The spare nodes serve as the queue of those to go through."""
    links, at = nodes.links, nodes.stock[NODES, RETURNED]
    _give_back(nodes, NODES, links[node, RIVAL])
    links[node, RIVAL] = NONE
    while at < nodes.stock[NODES, RETURNED]:
        gone, at = nodes.spare[at, NODES], at + 1
        if links[gone, LEAF] != NONE:
            _shed(nodes, leaves, slot, links[gone, LEAF])
        for link in (CHILD, SIBLING, RIVAL):
            if links[gone, link] != NONE:
                _give_back(nodes, NODES, links[gone, link])
