"""Domingos and Hulten's Hoeffding tree: a leaf splits once Hoeffding's bound says which column is best.

A row takes time in step with the depth, and with columns × the classes that its leaf has seen. So does a leaf's
memory, without the depth.
"""

from typing import Annotated

import numpy as np
from numpy.typing import NDArray

from workbench.core.base.kernels import Floats, Floats2, Index, inlined, kernel, load_kernels
from workbench.core.base.state import Field, stateful
from workbench.models.classify.examples import Encoder, Examples
from workbench.models.classify.hoeffding import growth
from workbench.models.classify.hoeffding.growth import RankedRows, SplitRules, Trees, Workspace
from workbench.models.classify.hoeffding.packed import PackedTrees
from workbench.models.classify.hoeffding.pool import SLOT, TreePool
from workbench.models.classify.learner import RowByRow


@stateful("hoeffding tree")
class HoeffdingTree(RowByRow):
    splits_a_row = 1

    pool: Annotated[TreePool, Field("pool")]

    def __init__(self, encoder: Encoder, rules: SplitRules) -> None:
        super().__init__(encoder)
        load_kernels(type(self).__module__)
        self.pool = TreePool(encoder, rules)

    @property
    def nbytes(self) -> int:
        return self.pool.nbytes

    @property
    def density(self) -> float:
        return self.pool.density

    @property
    def notes(self) -> dict[str, str]:
        return self.pool.notes

    def test_then_train(self, examples: Examples) -> Floats2:
        growth.normalize(votes := self.pool.votes(examples, self._grow, self.splits_a_row))
        return votes

    def conclude(self) -> None:
        self.pool.conclude()

    def forget(self, kept: NDArray[np.bool_]) -> None:
        self.pool.forget(kept)

    def saved(self) -> PackedTrees:
        return self.pool.saved()

    def _grow(self, rows: RankedRows, first: int, reserve: int, votes: Floats2) -> int:
        return _grow(self.pool.trees, SLOT, self.pool.rules, rows, first, reserve, votes)


@kernel
def _grow(
    trees: Trees, slot: int, rules: SplitRules, rows: RankedRows, first: int, reserve: int, votes: Floats2
) -> int:
    work = growth.workspace(votes.shape[1], rows.numbers.shape[1])
    for at in range(first, len(votes)):
        row = Index(at)
        if rows.labels[row] >= 0 and not growth.has_room(trees, reserve):
            return at
        test_then_train(trees, slot, rules, rows, row, work, votes[row])
    return len(votes)


@inlined
def test_then_train(
    trees: Trees, slot: int, rules: SplitRules, rows: RankedRows, row: Index, work: Workspace, votes: Floats
) -> None:
    is_labelled = rows.labels[row] >= 0
    end = growth.visit(trees, trees.nodes.roots[slot], rows, row, 1.0 if is_labelled else 0.0, work)
    growth.vote(trees, slot, end, work, votes)
    if is_labelled:
        growth.train(trees, slot, end, rows, row, rules, trees.nodes.sizes[slot] < rules.max_leaves, work)
