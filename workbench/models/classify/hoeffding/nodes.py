"""The shape of trees, whose nodes and leaves are lent out from arrays that they share."""

from typing import NamedTuple

import numpy as np

from workbench.core.base.kernels import Codes, Codes2, Codes3, Floats2, Index, Ints, inlined
from workbench.models.classify.hoeffding import errors, leaves
from workbench.models.classify.hoeffding.leaves import Leaves

NONE = -1
COLUMN, CHILD, SIBLING, VALUE, LEAF, RIVAL = range(6)
"""A node's children are a chain. The VALUE of each is its category, or 1 above the cut. A RIVAL may replace it."""
CUT, WEIGHT, WINS, LOSSES, AGE = range(5)
"""The last three are of a rival, against the node that it may replace."""
NODES, LEAVES = 0, 1
USED, RETURNED = 0, 1


class Nodes(NamedTuple):
    links: Codes2
    figures: Floats2
    windows: Codes3
    """Of each node's mistakes, if branches are replaced."""
    stock: Codes2
    """For NODES and LEAVES: how many have ever been USED, and how many of those are RETURNED and `spare`."""
    spare: Codes2
    queue: Codes
    sizes: Ints
    """The leaves of each tree, with those of its rivals."""


@inlined
def in_stock(nodes: Nodes, kind: int, capacity: int) -> int:
    return capacity - nodes.stock[kind, USED] + nodes.stock[kind, RETURNED]


@inlined
def _borrow(nodes: Nodes, kind: int) -> int:
    if nodes.stock[kind, RETURNED]:
        nodes.stock[kind, RETURNED] -= 1
        return nodes.spare[nodes.stock[kind, RETURNED], kind]
    nodes.stock[kind, USED] += 1
    return nodes.stock[kind, USED] - 1


@inlined
def _give_back(nodes: Nodes, kind: int, number: int) -> None:
    nodes.spare[nodes.stock[kind, RETURNED], kind] = number
    nodes.stock[kind, RETURNED] += 1


@inlined
def sprout(nodes: Nodes, pool: Leaves, tree: int, parent: int, value: int) -> int:
    """A new node with an empty leaf."""
    node = _borrow(nodes, NODES)
    for link in range(nodes.links.shape[1]):
        nodes.links[node, link] = NONE
    for figure in range(nodes.figures.shape[1]):
        nodes.figures[node, figure] = 0
    if len(nodes.windows):
        errors.clear(nodes.windows, node)
    nodes.links[node, LEAF], nodes.links[node, VALUE] = _borrow(nodes, LEAVES), value
    leaves.clear(pool, nodes.links[node, LEAF])
    nodes.sizes[tree] += 1
    if parent != NONE:
        nodes.links[node, SIBLING], nodes.links[parent, CHILD] = nodes.links[parent, CHILD], node
    return node


@inlined
def child_for(nodes: Nodes, node: Index, numbers: Floats2, ranks: Codes2, row: Index) -> tuple[int, int]:
    """The child for a row, and NONE. Failing that, the heaviest child, and the row's category if it has one."""
    links, column = nodes.links, nodes.links[node, COLUMN]
    if column >= numbers.shape[1]:
        value = ranks[row, Index(column - numbers.shape[1])]
    else:
        x = numbers[row, Index(column)]
        value = NONE if np.isnan(x) else np.int32(x > nodes.figures[node, CUT])
    first = links[node, CHILD]
    child = first + (links[Index(first), VALUE] != value) * (links[Index(first), SIBLING] - first)  # without a guess
    while child != NONE and links[Index(child), VALUE] != value:
        child = links[Index(child), SIBLING]
    if child != NONE:
        return child, NONE
    heaviest = child = links[node, CHILD]
    while child != NONE:
        heaviest = child if nodes.figures[child, WEIGHT] > nodes.figures[heaviest, WEIGHT] else heaviest
        child = links[child, SIBLING]
    return heaviest, value


@inlined
def split(nodes: Nodes, pool: Leaves, tree: int, node: int, column: int, cut: float) -> None:
    """Each child inherits its share of the classes as its prior."""
    leaf, place = nodes.links[node, LEAF], column - (pool.moments.shape[1] - (len(pool.offsets) - 1))
    for value in range(2 if place < 0 else pool.offsets[place + 1] - pool.offsets[place]):
        child = NONE
        for label in range(pool.classes.shape[2]):
            if place < 0:
                share = leaves.below(pool, Index(leaf), column, label, cut)
                share = pool.moments[leaf, column, label, leaves.COUNT] - share if value else share
            else:
                share = pool.counts[leaf, pool.offsets[place] + value, label]
            if share > 0:
                child = sprout(nodes, pool, tree, node, value) if child == NONE else child
                pool.classes[nodes.links[child, LEAF], leaves.PRIOR, label] = share
                nodes.figures[child, WEIGHT] += share
    nodes.links[node, COLUMN], nodes.links[node, LEAF], nodes.figures[node, CUT] = column, NONE, cut
    _give_back(nodes, LEAVES, leaf)
    nodes.sizes[tree] -= 1


@inlined
def settle(nodes: Nodes, tree: int, node: int, has_rival_won: bool) -> None:
    """Let go of a node's rival, having first put it in the node's place if it has won."""
    links, rival = nodes.links, nodes.links[node, RIVAL]
    if has_rival_won:
        for link in (COLUMN, CHILD, LEAF):
            links[node, link], links[rival, link] = links[rival, link], links[node, link]
        nodes.figures[node, CUT] = nodes.figures[rival, CUT]
    if len(nodes.windows):
        errors.clear(nodes.windows, node)
    links[node, RIVAL], nodes.queue[0], waiting = NONE, rival, 1
    while waiting:
        waiting -= 1
        gone = nodes.queue[waiting]
        _give_back(nodes, NODES, gone)
        if links[gone, LEAF] != NONE:
            _give_back(nodes, LEAVES, links[gone, LEAF])
            nodes.sizes[tree] -= 1
        for link in (CHILD, SIBLING, RIVAL):
            if links[gone, link] != NONE:
                nodes.queue[waiting] = links[gone, link]
                waiting += 1
