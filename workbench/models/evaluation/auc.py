"""The area under the ROC curve of two classes, kept up row by row.

It is the share of pairs of rows, one of each class, that the model ranks rightly, a tie counting half. So a row that
comes or goes need only know how many of the other class rank below it, and how many level with it. A tree of
counts over fixed bins of confidence says that to within a bin, which is all that is kept of the whole stream. For the
window, each bin also has a crit-bit tree of its distinct confidences, which makes the count exact. A row takes 5
steps in the one and at most 62 in the other, whatever the window and the slide.
"""

from typing import Annotated, NamedTuple

import numpy as np

from workbench.core.base.intrinsics import add_after, popcount
from workbench.core.base.kernels import (
    Codes,
    Codes2,
    Floats,
    Floats2,
    Index,
    Ints,
    Ints2,
    inlined,
    kernel,
)
from workbench.core.base.state import AS_OPENED, UNSAVED, Field, after_restore, insist, record, stateful, within
from workbench.core.box.box import total_bytes
from workbench.core.rows.tail import Tail

_LEVELS = 5
_BINS = 8**_LEVELS
_SPAN = 2
_FREE, _USED, _MADE = range(3)


@record("auc pairs")
class _Pairs(NamedTuple):
    """`wins` counts the pairs that are ranked rightly, in halves, and `rows` each class.

    `bins` is a tree laid out as a heap, with eight children to a node. A node has a line for each class, which gives
    for each child the rows under the children before it.
    """

    bins: Annotated[Ints2, Field("bins", shape=AS_OPENED)]
    rows: Annotated[Ints, Field("rows", shape=(2,))]
    wins: Annotated[Floats, Field("wins", shape=(1,), least=0)]


class _CritBitTrees(NamedTuple):
    """Node 0 is none. A node has a count for each class, then the `_SPAN` of low bits in which its keys differ.

    A leaf's span is 0. `links` has each bin's root, then each node's two children. `pool` has the first `_FREE` node,
    whose key is the next, and how many are `_USED` and have been `_MADE`.
    """

    keys: Ints
    nodes: Codes2
    links: Codes
    pool: Ints


@inlined
def _bits(number: float) -> int:
    """These rise with a number that is not negative."""
    return np.float64(number).view(np.int64)  # type: ignore[return-value]


@inlined
def _place(margin: float) -> tuple[int, int]:
    """The bin and the key of a probability that is `margin` above a half. Both rise with it.

    A bin is at most 1/16,384 wide, and at most 1/128 of its distance from certainty, where naive Bayes crowds its rows.
    """
    size = abs(margin)
    rank = (size > 0) + int(size * 16_384) + ((_bits(0.5) - _bits(max(0.5 - size, 2.0**-54))) >> 45)
    flip = _bits(margin + 0.0) >> 63  # adding 0 takes the sign off -0
    return _BINS // 2 + (rank ^ flip), (_bits(size) ^ flip) & (2**62 - 1)


@inlined
def _below(bins: Ints2, at: int, label: int) -> int:
    """How many rows of a class are in lower bins."""
    node, rows = Index(_BINS + at), 0
    for _ in range(_LEVELS):
        rows += bins[Index(2) * (node >> Index(3)) + Index(label), node & Index(7)]
        node >>= Index(3)
    return rows


@inlined
def _count(pairs: _Pairs, at: int, label: int, change: int, halves: int) -> None:
    """A row comes or goes. `halves` counts those of the other class below it twice, and those level with it once.

    Nothing here branches on the data, since a wrong guess costs more than all of it.
    """
    bins, node = pairs.bins, Index(_BINS + at)
    for _ in range(_LEVELS):
        add_after(bins, Index(2) * (node >> Index(3)) + Index(label), node & Index(7), change)
        node >>= Index(3)
    pairs.rows[Index(label)] += change
    pairs.wins[0] += change * (halves + 2 * (1 - label) * (pairs.rows[1] - halves))


@inlined
def _new_node(trees: _CritBitTrees, key: int, span: int, like: int) -> int:
    """With the counts of the node that it is `like`."""
    pool = trees.pool
    node = pool[_FREE]
    if node:
        pool[_FREE] = trees.keys[node]
    else:
        node = pool[_MADE] = pool[_MADE] + 1
    pool[_USED] += 1
    trees.keys[node], trees.nodes[node, _SPAN] = key, span
    trees.nodes[node, 0], trees.nodes[node, 1] = trees.nodes[like, 0], trees.nodes[like, 1]
    return node


@inlined
def _free_node(trees: _CritBitTrees, node: int) -> None:
    trees.keys[node], trees.pool[_FREE] = trees.pool[_FREE], node
    trees.pool[_USED] -= 1


@inlined
def _bit_length(word: int) -> int:
    for shift in (1, 2, 4, 8, 16, 32):
        word |= word >> shift
    return popcount(np.uint64(word))


@inlined
def _count_in_tree(trees: _CritBitTrees, slot: int, key: int, label: int, change: int) -> int:
    """Returns twice the rows of the other class that have a lower key in the bin `slot`, plus those with the same."""
    keys, nodes, links, _ = trees
    alone = Index(links[Index(slot)])
    if not alone:  # most rows have their bin to themselves, and need no search
        node = links[Index(slot)] = _new_node(trees, key, 0, 0)
        nodes[Index(node), Index(label)] = 1
        return 0
    if change < 0 and nodes[alone, 0] + nodes[alone, 1] == 1:
        _free_node(trees, links[Index(slot)])
        links[Index(slot)] = 0
        return 0
    below, above = 0, -1
    while True:
        node = int(links[slot])
        if not node:
            node = links[slot] = _new_node(trees, key, 0, 0)
        elif (key ^ keys[node]) >> nodes[node, _SPAN]:
            span = _bit_length(key ^ keys[node])
            fork, side = _new_node(trees, key, span, node), key >> (span - 1) & 1
            links[_BINS + 2 * fork + side], links[_BINS + 2 * fork + 1 - side] = 0, node
            node = links[slot] = fork
        nodes[node, label] += change
        if not nodes[node, _SPAN]:
            break
        side = key >> (nodes[node, _SPAN] - 1) & 1
        below += side * nodes[links[_BINS + 2 * node], 1 - label]
        above, slot = slot, _BINS + 2 * node + side
    if not nodes[node, 0] + nodes[node, 1]:
        _free_node(trees, node)
        if above < 0:
            links[slot] = 0
        else:
            _free_node(trees, links[above])
            links[above] = links[slot ^ 1]
    return 2 * below + nodes[node, 1 - label]


@inlined
def _count_by_bin(pairs: _Pairs, margins: Floats, labels: Codes, first: int, stop: int) -> None:
    for row in range(first, stop):
        label = labels[row]
        if label >= 0:
            at, _ = _place(margins[row])
            _count(pairs, at, label, 1, _below(pairs.bins, at, 1 - label) + _below(pairs.bins, at + 1, 1 - label))


@inlined
def _count_exactly(
    pairs: _Pairs, trees: _CritBitTrees, margins: Floats, labels: Codes, first: int, stop: int, change: int
) -> None:
    for row in range(first, stop):
        label = labels[row]
        if label >= 0:
            at, key = _place(margins[row])
            in_bin = _count_in_tree(trees, at, key, label, change)
            _count(pairs, at, label, change, 2 * _below(pairs.bins, at, 1 - label) + in_bin)


@inlined
def _area(pairs: _Pairs) -> float:
    return pairs.wins[0] / (2.0 * pairs.rows[0] * pairs.rows[1])


@inlined
def _is_third(classes: Ints, code: int) -> bool:
    """A first or second class is put in `classes`."""
    if (code >= 0) & (code != classes[0]) & (code != classes[1]):
        if classes[1] >= 0:
            return True
        classes[1 if classes[0] >= 0 else 0] = code
    return False


@kernel
def _ranked(classes: Ints, predicted: Codes, actual: Codes, confidence: Floats) -> tuple[Floats, Codes]:
    """How far each row leans to the first of two `classes`, which this fills in, and whether it belongs to that.

    A row that has no class gets -1. Both stop short at a third class.
    """
    margins, labels = np.empty(len(actual)), np.empty(len(actual), np.int32)
    rows = len(actual)
    for row in range(len(actual)):
        if _is_third(classes, actual[row]) or _is_third(classes, predicted[row]):
            rows = row
            break
        margin = 0.0 if predicted[row] < 0 or np.isnan(confidence[row]) else min(max(confidence[row], 0), 1) - 0.5
        margins[row] = margin * (2 * (predicted[row] == classes[0]) - 1)
        labels[row] = actual[row] == classes[0] if actual[row] >= 0 else -1
    return margins[:rows], labels[:rows]


@kernel
def _areas(
    overall: _Pairs,
    window: _Pairs,
    trees: _CritBitTrees,
    is_windowed: bool,
    margins: Floats,
    labels: Codes,
    counted: int,
    firsts: Ints,
    stops: Ints,
) -> Floats2:
    """Count on to each of `stops`, drop the rows before its `firsts`, and give the window's area and the overall."""
    areas, dropped = np.full((len(stops), 2), np.nan), 0
    for report in range(len(stops)):
        if stops[report] > len(labels):
            break
        _count_by_bin(overall, margins, labels, counted, stops[report])
        if is_windowed:
            _count_exactly(window, trees, margins, labels, counted, stops[report], 1)
            _count_exactly(window, trees, margins, labels, dropped, firsts[report], -1)
        counted, dropped = stops[report], max(dropped, firsts[report])
        areas[report, 0], areas[report, 1] = _area(window if is_windowed else overall), _area(overall)
    return areas


@kernel
def _count_window(window: _Pairs, trees: _CritBitTrees, margins: Floats, labels: Codes) -> None:
    _count_exactly(window, trees, margins, labels, 0, len(labels), 1)


@stateful("auc")
class Auc:
    """Takes 2 MB, and for a window 12 bytes a row and 56 a distinct confidence, with as much again to grow into."""

    _overall: Annotated[_Pairs, Field("overall")]
    _classes: Annotated[Ints, Field("classes", shape=(2,), least=-1)]
    _margins: Annotated[Tail, Field("margins")]
    _labels: Annotated[Tail, Field("labels")]
    """These two have the rows of the window, from which its pairs and its trees are counted again on a restore."""
    _trees: Annotated[_CritBitTrees, UNSAVED]
    is_defined: Annotated[bool, UNSAVED]
    """True until a third class comes. Its owner must then drop it."""

    def __init__(self, *, is_windowed: bool) -> None:
        self._is_windowed = is_windowed
        self._overall, self._window = (
            _Pairs(np.zeros((_BINS // 2, 8), np.int64), np.zeros(2, np.int64), np.zeros(1)) for _ in range(2)
        )
        self._trees = _CritBitTrees(
            np.zeros(1, np.int64), np.zeros((1, 3), np.int32), np.zeros(_BINS + 2, np.int32), np.zeros(3, np.int64)
        )
        self._classes = np.full(2, -1, np.int64)
        self._margins, self._labels = Tail(np.float64), Tail(np.int32)
        self.is_defined = True

    @after_restore
    def _recount(self) -> None:
        margins, labels = self._margins.kept(), self._labels.kept()
        insist(within(labels, -1, 2) and (self._is_windowed or not len(labels)), "labels")
        insist(self._margins.first == self._labels.first and len(margins) == len(labels), "margins")
        insist(np.abs(margins) <= 0.5, "margins")
        self._make_room(2 * len(labels))
        _count_window(self._window, self._trees, margins, labels)

    @property
    def span(self) -> tuple[int, int]:
        """The first and stop of the records that it keeps."""
        return self._labels.first, self._labels.stop

    @property
    def nbytes(self) -> int:
        return total_bytes(*self._overall, *self._window, *self._trees, self._margins, self._labels)

    def add(self, predicted: Codes, actual: Codes, confidence: Floats, firsts: Ints, stops: Ints) -> Floats2:
        """The areas of the windows of records `firsts` to `stops`, of which the last must end with these rows."""
        margins, labels = _ranked(self._classes, predicted, actual, confidence)
        self.is_defined = len(labels) == len(actual)
        counted = len(self._labels.kept())
        origin = stops[-1] - len(actual) - counted
        self._margins.append(margins)
        self._labels.append(labels)
        if self._is_windowed:
            self._make_room(2 * len(labels))
        areas = _areas(
            self._overall,
            self._window,
            self._trees,
            self._is_windowed,
            self._margins.kept(),
            self._labels.kept(),
            counted,
            firsts - origin,
            stops - origin,
        )
        for tail in (self._margins, self._labels):
            tail.forget(tail.first + int((firsts if self._is_windowed else stops)[-1] - origin))
        return areas

    def rows_from_surest(self, code: int) -> tuple[Ints, Ints]:
        """The rows of a class, and of the other, up to each bin, starting from where that class is likeliest."""
        label, bins = int(code == self._classes[0]), self._overall.bins
        nodes = (_BINS + np.arange(_BINS)) >> 3 * np.arange(_LEVELS)[:, None]
        own, other = (
            np.append(bins[2 * (nodes >> 3) + each, nodes & 7].sum(axis=0), self._overall.rows[each])
            for each in (label, 1 - label)
        )
        return (own[-1] - own[::-1], other[-1] - other[::-1]) if label else (own, other)

    def _make_room(self, more: int) -> None:
        keys, nodes, links, pool = self._trees
        if (needed := 1 + pool[_USED] + more) > len(keys):
            extra = needed + needed // 2 - len(keys)
            self._trees = _CritBitTrees(
                np.pad(keys, (0, extra)), np.pad(nodes, ((0, extra), (0, 0))), np.pad(links, (0, 2 * extra)), pool
            )
