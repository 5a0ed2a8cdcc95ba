"""Bifet and Gavaldà's Hoeffding adaptive tree, in which ADWIN watches the mistakes made through each node.

When they rise, a rival (the paper's alternate tree) grows beside the node, until it replaces the node or is dropped.
Rivals may take as many leaves again as the tree itself.
"""

from typing import Annotated

import numpy as np

from workbench.core.base.kernels import Floats2, Index, inlined, kernel
from workbench.core.base.state import UNSAVED, Field, stateful
from workbench.models.change import adwin
from workbench.models.change.adwin import Adwins, PackedAdwins
from workbench.models.classify.examples import Encoder
from workbench.models.classify.hoeffding import growth, nodes
from workbench.models.classify.hoeffding.growth import MAX_DEPTH, REPLACED, RankedRows, SplitRules, Trees
from workbench.models.classify.hoeffding.nodes import AGE, LOSSES, NODES, NONE, RETURNED, RIVAL, WINS
from workbench.models.classify.hoeffding.pool import SLOT, padded
from workbench.models.classify.hoeffding.tree import HoeffdingTree

_FADE, _STANDARD_ERRORS, _TRIAL = 0.999, 3.0, 3000
"""A rival and its node are compared on about the last 1,000 rows. It may always win, but loses only after a trial."""
_LOST, _UNDECIDED, _WON = -1, 0, 1


@stateful("adaptive tree")
class AdaptiveTree(HoeffdingTree):
    splits_a_row = MAX_DEPTH + 2

    _windows: Annotated[Adwins, UNSAVED]
    """One for each node. That of a spare node is empty."""

    def __init__(self, encoder: Encoder, rules: SplitRules) -> None:
        super().__init__(encoder, rules)
        self._windows = adwin.empty(1, of_flags=True)

    @property
    def nbytes(self) -> int:
        return super().nbytes + sum(array.nbytes for array in self._windows)

    @property
    def _stored(self) -> Annotated[PackedAdwins, Field("windows")]:
        return adwin.packed(self._enough_windows(), self.pool.nodes_in_use())

    @_stored.setter
    def _stored(self, stored: PackedAdwins) -> None:
        self._windows = adwin.unpacked(stored, len(self.pool.trees.nodes.links), of_flags=True)

    def _enough_windows(self) -> Adwins:
        """The pool may have made more nodes."""
        if (capacity := len(self.pool.trees.nodes.links)) > len(self._windows.sizes):
            self._windows = Adwins._make(padded(array, capacity) for array in self._windows)
        return self._windows

    def _grow(self, rows: RankedRows, first: int, reserve: int, votes: Floats2) -> int:
        return _grow(self.pool.trees, self._enough_windows(), SLOT, self.pool.rules, rows, first, reserve, votes)


@inlined
def _judge(figures: Floats2, rival: int, is_wrong: bool, is_rival_wrong: bool) -> int:
    """By a sign test, on the rows that just one of the node and its rival got right."""
    wins = figures[rival, WINS] = _FADE * figures[rival, WINS] + (is_wrong and not is_rival_wrong)
    losses = figures[rival, LOSSES] = _FADE * figures[rival, LOSSES] + (is_rival_wrong and not is_wrong)
    figures[rival, AGE] += 1
    if (wins - losses) ** 2 <= _STANDARD_ERRORS**2 * (wins + losses):
        return _UNDECIDED
    if wins > losses:
        return _WON
    return _LOST if figures[rival, AGE] > _TRIAL else _UNDECIDED


@inlined
def _drop_rival(trees: Trees, windows: Adwins, slot: int, node: int) -> None:
    """The node is watched afresh, as will be those that become spare."""
    shape, spare_before = trees.nodes, trees.nodes.stock[NODES, RETURNED]
    nodes.drop_rival(shape, trees.leaves, slot, node)
    adwin.clear(windows, node)
    for at in range(spare_before, shape.stock[NODES, RETURNED]):
        adwin.clear(windows, shape.spare[at, NODES])


@inlined
def _adapt(
    trees: Trees, windows: Adwins, slot: int, node: int, is_wrong: bool, is_rival_wrong: bool, most: int
) -> bool:
    """Watch a node that a row has passed, or judge its rival. Returns whether the node has been replaced."""
    shape, rival = trees.nodes, trees.nodes.links[Index(node), RIVAL]
    if rival == NONE:
        has_risen = adwin.add_flag(windows, Index(node), is_wrong, adwin.DELTA) > 0
        if has_risen and (shape.sizes[slot] < most or node == shape.roots[slot]):
            nodes.plant_rival(shape, trees.leaves, slot, node)
        return False
    verdict = _judge(shape.figures, rival, is_wrong, is_rival_wrong)
    if verdict == _WON:
        nodes.swap_with_rival(shape, node)
        trees.records[slot, REPLACED] += 1
    if verdict != _UNDECIDED:
        _drop_rival(trees, windows, slot, node)
    return verdict == _WON


@kernel
def _grow(
    trees: Trees,
    windows: Adwins,
    slot: int,
    rules: SplitRules,
    rows: RankedRows,
    first: int,
    reserve: int,
    votes: Floats2,
) -> int:
    work = growth.workspace(votes.shape[1], rows.numbers.shape[1])
    rivals_work = growth.workspace(votes.shape[1], rows.numbers.shape[1])
    is_rival_wrong, sizes, most = np.zeros(MAX_DEPTH, np.bool_), trees.nodes.sizes, 2 * rules.max_leaves
    for at in range(first, len(votes)):
        row = Index(at)
        is_labelled = rows.labels[row] >= 0
        if is_labelled and not growth.has_room(trees, reserve):
            return at
        end = growth.visit(trees, trees.nodes.roots[slot], rows, row, 1.0 if is_labelled else 0.0, work)
        growth.vote(trees, slot, end, work, votes[row])
        if not is_labelled:
            continue
        growth.train(trees, slot, end, rows, row, rules, sizes[slot] < rules.max_leaves, work)
        for step in range(end.passed):
            rival = trees.nodes.links[Index(work.path[step]), RIVAL]
            if rival != NONE:
                rivals_end = growth.visit(trees, rival, rows, row, 1.0, rivals_work)
                growth.train(trees, slot, rivals_end, rows, row, rules, sizes[slot] < most, rivals_work)
                is_rival_wrong[step] = rivals_end.is_wrong
        for step in range(end.passed):
            if _adapt(trees, windows, slot, work.path[step], end.is_wrong, is_rival_wrong[step], most):
                break  # the rest of the path has gone
    return len(votes)
