"""The adaptive random forest of Gomes and others. Its trees are independent, so a pool can share them out."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from workbench.core.base.kernels import Floats, Floats2, load_kernels
from workbench.core.rows import draws
from workbench.core.rows.pool import ShardedList
from workbench.models.classify.ensembles import shares
from workbench.models.classify.examples import Encoder, Examples
from workbench.models.classify.hoeffding import growth
from workbench.models.classify.hoeffding.grove import Grove, check_size
from workbench.models.classify.hoeffding.growth import Rules
from workbench.models.classify.hoeffding.nodes import CHILD, LEAF, NONE, RIVAL, SIBLING
from workbench.models.classify.learner import RowByRow, Saved, forget
from workbench.models.classify.poisson import poisson

_WEIGHTS, _COLUMNS = range(2)


class Standing(NamedTuple):
    """What is known of a tree, wherever it is."""

    record: Floats
    leaves: int
    has_rival: bool
    nbytes: int
    notes: dict[str, str]


class Forest(RowByRow):
    def __init__(self, encoder: Encoder, rules: Rules, members: int, seed: int) -> None:
        super().__init__(encoder)
        load_kernels(draws.__name__)
        trees = [Grove(encoder, rules, is_member=True) for _ in range(members)]
        self.trees, self.standings = ShardedList(trees, encoder), list(map(_standing, trees))
        self._seed, self._learnt = seed, 0

    @property
    def nbytes(self) -> int:
        return sum(each.nbytes for each in self.standings)

    @property
    def notes(self) -> dict[str, str]:
        return {topic: note for each in self.standings for topic, note in each.notes.items()}

    def test_then_train(self, examples: Examples) -> Floats2:
        rows, members = int((examples.labels >= 0).sum()), len(self.trees)
        weights, choices = (draws.uniform(self._seed, it, self._learnt, rows, members) for it in (_WEIGHTS, _COLUMNS))
        results = self.trees.each(_grow, examples, weights, choices, version=self.encoder.version)
        self.standings, self._learnt = [standing for _, standing in results], self._learnt + rows
        check_size(self.nbytes)
        return shares(sum((votes for votes, _ in results), self.encoder.no_answers(len(examples))))

    def forget(self, kept: NDArray[np.bool_]) -> None:
        self.trees.each(forget, kept, version=self.encoder.version)

    def saved(self) -> Saved:
        return _joined([tree.saved() for tree in self.trees.gathered()])


def _grow(tree: Grove, number: int, examples: Examples, weights: Floats2, choices: Floats2) -> tuple[Floats2, Standing]:
    times = poisson(weights[:, [number]], growth.RESAMPLING).astype(np.float64)
    return tree.vote_then_train(examples, times, np.array(choices[:, [number]], order="C")), _standing(tree)


def _standing(tree: Grove) -> Standing:
    has_rival = bool(tree.shape.links[0, RIVAL] != NONE)
    return Standing(tree.trees.records[0].copy(), int(tree.shape.sizes[0]), has_rival, tree.nbytes, tree.notes)


def _joined(trees: Sequence[Saved]) -> Saved:
    """As one model file has them: in shared arrays, with the roots first."""
    nodes, leaves, all_links = len(trees), 0, []
    for number, tree in enumerate(trees):
        links = tree.arrays["links"].copy()
        places = np.array([number, *range(nodes, nodes + len(links) - 1), NONE], np.int32)
        links[:, [CHILD, SIBLING]] = places[links[:, [CHILD, SIBLING]]]
        links[links[:, LEAF] != NONE, LEAF] += leaves
        nodes, leaves = nodes + len(links) - 1, leaves + len(tree.arrays["marks"])
        all_links.append(links)

    def roots_first(arrays: list[NDArray[Any]]) -> NDArray[Any]:
        return np.concatenate([*(each[:1] for each in arrays), *(each[1:] for each in arrays)])

    stacked = ("marks", "classes", "moments", "counts", "records")
    arrays = {name: np.concatenate([tree.arrays[name] for tree in trees]) for name in stacked}
    arrays |= {"links": roots_first(all_links), "figures": roots_first([tree.arrays["figures"] for tree in trees])}
    return Saved(trees[0].kind, {**trees[0].arrays, **arrays})
