"""A Hoeffding tree on columns of numbers in each slot. They all take their nodes from one pool."""

from typing import Annotated

import numpy as np

from workbench.core.base.kernels import Floats2, Index, Ints, kernel
from workbench.core.base.state import UNSAVED, Field, stateful
from workbench.core.box.views import View
from workbench.models.classify.examples import Encoder, Examples
from workbench.models.classify.hoeffding import growth, nodes
from workbench.models.classify.hoeffding.growth import RankedRows, SplitRules, Trees
from workbench.models.classify.hoeffding.nodes import NONE
from workbench.models.classify.hoeffding.packed import PackedTrees, by_leaf, by_tally, packed
from workbench.models.classify.hoeffding.pool import TreePool, padded
from workbench.models.classify.hoeffding.tree import test_then_train
from workbench.models.classify.hoeffding.view import view_of
from workbench.models.classify.slotted.method import SlotLearner, Steps

_BYTES_OF_NODES = 160
"""A tree has under two nodes for each leaf."""


@kernel
def _grow(
    trees: Trees, slots: Ints, rules: SplitRules, rows: RankedRows, first: int, reserve: int, votes: Floats2
) -> int:
    work = growth.workspace(votes.shape[1], rows.numbers.shape[1])
    for row in range(first, len(votes)):
        slot = slots[row]
        if not growth.has_room(trees, reserve):
            return row
        if not trees.nodes.sizes[slot]:
            trees.nodes.roots[slot] = nodes.sprout(trees.nodes, trees.leaves, slot, NONE, NONE)
        test_then_train(trees, slot, rules, rows, Index(row), work, votes[row])
    return len(votes)


@stateful("slot trees")
class SlotTrees(SlotLearner):
    """The pool has an encoder of its own, whose classes stand for each slot's first, second and so on."""

    _pool: Annotated[TreePool, UNSAVED]

    def __init__(self, encoder: Encoder, rules: SplitRules) -> None:
        super().__init__(encoder)
        self._own, self._rules = Encoder(encoder.fields, encoder.target), rules
        self._pool = TreePool(self._own, rules)
        self._have(1)

    @property
    def nbytes(self) -> int:
        return self._pool.nbytes

    @property
    def bytes_a_slot(self) -> int:
        """Of a leaf that has met every class, with half as much again for the stock."""
        leaves = self._pool.trees.leaves
        own, a_tally = (sum(it[:1].nbytes for it in arrays) for arrays in (by_leaf(leaves), by_tally(leaves)))
        return (own + leaves.tallies.shape[1] * (4 + a_tally) + _BYTES_OF_NODES) * 3 // 2

    @property
    def reckoned(self) -> int:
        return int((self._pool.trees.nodes.sizes - 1).sum()) * self.bytes_a_slot

    @property
    def _stored(self) -> Annotated[PackedTrees, Field("trees")]:
        return packed(self._pool.trees, self._pool.nodes_in_use())

    @_stored.setter
    def _stored(self, stored: PackedTrees) -> None:
        self._have(stored.classes.shape[2])
        self._pool.trees = stored.unpacked(self._own)

    def fits(self, slots: int, classes: int) -> bool:
        return (len(self._pool.trees.records), len(self._own.classes)) == (max(slots, 1), classes)

    def keep(self, kept: Ints, room: int) -> None:
        trees = self._pool.trees
        if not len(kept):
            self._pool = TreePool(self._own, self._rules)
        elif len(kept) < len(trees.records):
            order = nodes.breadth_first(trees.nodes.links, trees.nodes.roots[kept], False)[0]
            self._stored = packed(trees._replace(records=trees.records[kept]), order)

    def run(self, steps: Steps, classes: int) -> Floats2:
        self._have(classes)
        pool, (own, leaves, records) = self._pool, self._pool.trees
        if (trees := int(steps.slots.max()) + 1) > len(records):
            own = own._replace(roots=padded(own.roots, trees), sizes=padded(own.sizes, trees))
            pool.trees = Trees(own, leaves, padded(records, trees))

        def grow(rows: RankedRows, first: int, reserve: int, votes: Floats2) -> int:
            return _grow(pool.trees, steps.slots, pool.rules, rows, first, reserve, votes)

        examples = Examples(steps.numbers, np.empty((len(steps.slots), 0), np.int32), steps.labels)
        growth.normalize(votes := pool.votes(examples, grow, 2))
        return votes

    def conclude(self) -> None:
        self._pool.conclude()

    def view(self, slot: int, classes: list[str]) -> View:
        return view_of("Tree", self._pool, slot, classes)

    def _have(self, classes: int) -> None:
        if classes != len(self._own.classes):
            self._own.adopt([str(it) for it in range(classes)], [], [])
