"""BIRCH's tree of cluster features (Zhang, Ramakrishnan and Livny, 1996).

A leaf's entries are microclusters, and any other entry is the sum of the node below it. All leaves are equally deep.
"""

from typing import Annotated, NamedTuple

import numpy as np

from workbench.core.base.kernels import Floats, Ints, inlined, kernel, load_kernels
from workbench.core.base.state import UNSAVED, Field, insist, record, stateful, within
from workbench.core.rows.columns import LARGEST
from workbench.models.cluster.methods import features
from workbench.models.cluster.methods.features import Features

_LEAF = -1
_ROOT, _NODES, _MICROCLUSTERS = range(3)
_DEEPEST = 64

_FADED = 0.05
"""A rebuild drops a microcluster that weighs less than this many rows."""

_FULL_AFTER_REBUILD, _SPARSE = 0.75, 0.25
_LEAST_GROWTH, _SHRINKAGE = 1.05, 0.9


class CFNodes(NamedTuple):
    """Node n has `sizes[n]` entries, from line n × `stride`. There is room for one more than it may keep.

    `below` has the node under each entry, and `tally` the root and how many nodes and microclusters there are.
    """

    entries: Features
    below: Ints
    sizes: Ints
    tally: Ints
    stride: int
    least_fill: int
    """No node but the root has fewer entries."""


@inlined
def _closest(nodes: CFNodes, node: int, new: Features, line: int, scales: Floats) -> int:
    best, least = -1, np.inf
    for entry in range(node * nodes.stride, node * nodes.stride + nodes.sizes[node]):
        gap = features.distance(nodes.entries.means, entry, new.means, line, scales)
        if gap < least or best < 0:
            best, least = entry, gap
    return best


@inlined
def _joint_radius(one: Features, line: int, other: Features, other_line: int, scales: Floats) -> float:
    """The radius of two features together."""
    weight = one.weights[line] + other.weights[other_line]
    within = features.spread(one, line, scales) + features.spread(other, other_line, scales)
    gap = features.distance(one.means, line, other.means, other_line, scales)
    return np.sqrt((within + gap * one.weights[line] * other.weights[other_line] / weight) / weight)


@inlined
def _append(nodes: CFNodes, node: int, new: Features, line: int, below: int) -> None:
    entry = node * nodes.stride + nodes.sizes[node]
    features.copy(nodes.entries, entry, new, line)
    nodes.below[entry] = below
    nodes.sizes[node] += 1


@inlined
def _sum_up(nodes: CFNodes, entry: int, node: int) -> None:
    """Make an entry stand for a node."""
    nodes.entries.weights[entry], nodes.below[entry] = 0.0, node
    for each in range(node * nodes.stride, node * nodes.stride + nodes.sizes[node]):
        features.add(nodes.entries, entry, nodes.entries, each)


@inlined
def _new_node(nodes: CFNodes) -> int:
    nodes.tally[_NODES] += 1
    return nodes.tally[_NODES] - 1


@kernel
def _split(nodes: CFNodes, node: int, scales: Floats) -> int:
    """Share an overfull node's entries with a new one, around the two that are furthest apart. Returns the new one.

    Neither is left nearly empty, which is what bounds the number of nodes.
    """
    first, stride, means = node * nodes.stride, nodes.stride, nodes.entries.means
    left, right, widest = first, first, 0.0
    for one in range(first, first + stride):
        for other in range(first, one):
            gap = features.distance(means, one, means, other, scales)
            if gap > widest:
                left, right, widest = one, other, gap
    leanings, movers = np.empty(stride), 0
    for at in range(stride):
        leanings[at] = features.distance(means, first + at, means, left, scales)
        leanings[at] -= features.distance(means, first + at, means, right, scales)
        movers += leanings[at] > 0
    movers = min(max(movers, nodes.least_fill), stride - nodes.least_fill)
    sibling, nodes.sizes[node] = _new_node(nodes), 0
    for at in range(stride):
        keener = 0
        for other in range(stride):
            keener += leanings[other] > leanings[at] or (leanings[other] == leanings[at] and other < at)
        _append(nodes, sibling if keener < movers else node, nodes.entries, first + at, nodes.below[first + at])
    return sibling


@kernel
def _insert(nodes: CFNodes, new: Features, first: int, scales: Floats, radius: float, most: int) -> int:
    """Insert lines from `first` on, until there are over `most` microclusters. Returns where it stopped."""
    entries, stride, path = nodes.entries, nodes.stride, np.empty(_DEEPEST, np.int64)
    for line in range(first, len(new.weights)):
        node, depth = nodes.tally[_ROOT], 0
        entry = _closest(nodes, node, new, line, scales)
        while entry >= 0 and nodes.below[entry] != _LEAF:
            features.add(entries, entry, new, line)
            path[depth], node = entry, nodes.below[entry]
            entry, depth = _closest(nodes, node, new, line, scales), depth + 1
        if entry >= 0 and _joint_radius(entries, entry, new, line, scales) <= radius:
            features.add(entries, entry, new, line)
            continue
        _append(nodes, node, new, line, _LEAF)
        while nodes.sizes[node] == stride:
            sibling = _split(nodes, node, scales)
            if depth:
                depth -= 1
                entry = path[depth]
            else:
                nodes.tally[_ROOT] = _new_node(nodes)
                entry, nodes.sizes[nodes.tally[_ROOT]] = nodes.tally[_ROOT] * stride, 1
            _sum_up(nodes, entry, node)
            node = entry // stride
            _sum_up(nodes, node * stride + nodes.sizes[node], sibling)
            nodes.sizes[node] += 1
        nodes.tally[_MICROCLUSTERS] += 1
        if nodes.tally[_MICROCLUSTERS] > most:
            return line + 1
    return len(new.weights)


@kernel
def _radii_to_merge(nodes: CFNodes, lines: Ints, scales: Floats) -> Floats:
    """For each microcluster, the least radius at which it would merge with another of its leaf."""
    radii = np.full(len(lines), np.inf)
    for at in range(len(lines)):
        node = lines[at] // nodes.stride
        for other in range(node * nodes.stride, node * nodes.stride + nodes.sizes[node]):
            if other != lines[at]:
                radii[at] = min(radii[at], _joint_radius(nodes.entries, lines[at], nodes.entries, other, scales))
    return radii


@record("cf tree nodes")
class _PackedNodes(NamedTuple):
    """The nodes that are in use, and their entries, without the room between them."""

    sizes: Annotated[Ints, Field("sizes", shape=("nodes",))]
    root: Annotated[int, Field("root", below="nodes")]
    below: Annotated[Ints, Field("below", shape=(None,), least=_LEAF, below="nodes")]
    entries: Annotated[Features, Field("entries")]

    def check(self, least_fill: int, stride: int, most: int) -> None:
        """Nodes that are full enough bound their number and the depth, and finite features let a rebuild end."""
        sizes, root, below, (weights, means, squares) = self
        others, leaves = np.delete(np.arange(len(sizes)), root), np.count_nonzero(below == _LEAF)
        insist(within(sizes[others], least_fill, stride) and sizes[root] < stride, "sizes")
        insist(sizes.sum() == len(below) == len(weights) and leaves <= most, "sizes")
        insist(np.array_equal(np.sort(below[below != _LEAF]), others), "below")
        owners, level = np.repeat(np.arange(len(sizes)), sizes), np.array([root])
        while len(level) and _LEAF not in level:
            level = below[np.isin(owners, level)]
        insist(len(level) == leaves and (level == _LEAF).all(), "below")
        insist((weights > 0).all() and within(weights, 0, 2**63), "entries")
        insist(within(means, -2 * LARGEST, 2 * LARGEST) and within(squares, 0, 1e300), "entries")


@stateful("cf tree")
class CFTree:
    """Up to `most` microclusters, each within `radius` when it last grew. That is never below `least_radius`."""

    radius: Annotated[float, Field("radius", least=0)]
    rebuilds: Annotated[int, Field("rebuilds")]
    nodes: Annotated[CFNodes, UNSAVED]

    def __init__(self, width: int, branching: int, most: int, least_radius: float) -> None:
        load_kernels(__name__)
        self.radius = self._least_radius = least_radius
        self.rebuilds = 0
        self._most, stride = most, branching + 1
        least_fill = max(2, stride // 4)
        room = 3 + (most + 1) // (least_fill - 1)
        below, sizes, tally = (np.zeros(size, np.int64) for size in (room * stride, room, 3))
        self.nodes = CFNodes(Features.blank(room * stride, width), below, sizes, tally, stride, least_fill)
        self._clear()

    @property
    def nbytes(self) -> int:
        return self.nodes.entries.nbytes + self.nodes.below.nbytes

    @property
    def _packed(self) -> Annotated[_PackedNodes, Field("nodes")]:
        nodes, lines = self.nodes, self._entries()
        return _PackedNodes(
            nodes.sizes[: nodes.tally[_NODES]], self.root, nodes.below[lines], nodes.entries.take(lines)
        )

    @_packed.setter
    def _packed(self, packed: _PackedNodes) -> None:
        nodes = self.nodes
        packed.check(nodes.least_fill, nodes.stride, self._most)
        nodes.sizes[: len(packed.sizes)] = packed.sizes
        nodes.tally[:] = packed.root, len(packed.sizes), np.count_nonzero(packed.below == _LEAF)
        lines = self._entries()
        for mine, given in zip((nodes.below, *nodes.entries), (packed.below, *packed.entries), strict=True):
            mine[lines] = given

    @property
    def root(self) -> int:
        return int(self.nodes.tally[_ROOT])

    def total(self) -> Features:
        """A few features that add up to everything in the tree."""
        first = self.root * self.nodes.stride
        return self.nodes.entries.take(np.arange(first, first + self.nodes.sizes[self.root]))

    def microclusters(self) -> Features:
        return self.nodes.entries.take(self._leaf_entries())

    def fade(self, share: float) -> None:
        used = self.nodes.tally[_NODES] * self.nodes.stride
        features.fade(Features(*(each[:used] for each in self.nodes.entries)), share)

    def insert(self, new: Features, scales: Floats) -> None:
        """A radius that has become too coarse for the points, as it does when they draw together, shrinks first."""
        leaves = self.nodes.entries.weights[self._leaf_entries()]
        if np.count_nonzero(leaves >= _FADED) < _SPARSE * self._most:
            self.radius = max(_SHRINKAGE * self.radius, self._least_radius)
        done = 0
        while done < len(new.weights):
            done = _insert(self.nodes, new, done, scales, self.radius, self._most)
            if self.nodes.tally[_MICROCLUSTERS] > self._most:
                self._rebuild(scales)

    def _rebuild(self, scales: Floats) -> None:
        """Insert the microclusters into an empty tree, with a larger radius unless enough of them have faded."""
        self.rebuilds += 1
        while self.nodes.tally[_MICROCLUSTERS] > _FULL_AFTER_REBUILD * self._most:
            lines = self._leaf_entries()
            lines = lines[self.nodes.entries.weights[lines] >= _FADED]
            if len(lines) > _FULL_AFTER_REBUILD * self._most:
                radii = np.sort(_radii_to_merge(self.nodes, lines, scales))
                self.radius = max(_LEAST_GROWTH * self.radius, radii[len(radii) // 3], 1e-150)
            kept = self.nodes.entries.take(lines)
            self._clear()
            _insert(self.nodes, kept, 0, scales, self.radius, len(lines))

    def _clear(self) -> None:
        self.nodes.sizes[:], self.nodes.tally[:] = 0, (0, 1, 0)

    def _entries(self) -> Ints:
        """The lines that are in use."""
        return np.flatnonzero(np.arange(self.nodes.stride) < self.nodes.sizes[: self.nodes.tally[_NODES], None])

    def _leaf_entries(self) -> Ints:
        lines = self._entries()
        return lines[self.nodes.below[lines] == _LEAF]
