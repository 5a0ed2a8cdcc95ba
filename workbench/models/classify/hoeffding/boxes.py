"""The hoeffding_tree and adaptive_forest boxes."""

from typing import Any

import numpy as np
import pyarrow as pa

from workbench.core.base.figures import count
from workbench.core.box.box import Site
from workbench.core.box.params import param, seed_param
from workbench.core.box.views import Curves, Line, Series, Table, View
from workbench.models.classify.classifier_box import ClassifierBox
from workbench.models.classify.examples import Encoder
from workbench.models.classify.hoeffding.forest import Forest
from workbench.models.classify.hoeffding.grove import Grove
from workbench.models.classify.hoeffding.growth import REPLACED, RIGHT, TRIED, Rules
from workbench.models.classify.params import PredictorParams

_MOST_CURVES = 16


def _grace(default: int) -> Any:
    return param(default, "How often a leaf considers a split.", unit="rows", least=1, most=10**9, rare=True)


def _doubt(default: float) -> Any:
    return param(default, "δ: the chance of a wrong split that is put up with.", above=0, most=1, rare=True)


def _tie() -> Any:
    return param(0.05, "τ: gains this close are a tie, which the leaf splits on.", least=0, most=1, rare=True)


def _max_leaves(default: int) -> Any:
    return param(default, "A tree stops growing at this many leaves, which go on learning.", least=1, most=10**6)


class TreeParams(PredictorParams):
    adaptive: bool = param(False, "Grow a rival to any branch whose error rises, and keep the better.")
    max_leaves: int = _max_leaves(10_000)
    grace: int = _grace(200)
    doubt: float = _doubt(1e-7)
    tie: float = _tie()


class HoeffdingTree(ClassifierBox[TreeParams]):
    """Predicts a class with a decision tree that grows a row at a time.

    A leaf splits once it has seen enough rows to be sure of the best column. It predicts by Naive Bayes or by its
    commonest class, whichever has been right more often there. If the concept may change, set `adaptive`.
    """

    name = "hoeffding_tree"
    icon = "family-tree"
    params_model = TreeParams
    learner: Grove

    def new_learner(self) -> Grove:
        return self.new_member(self.encoder, self.params, 0, is_for_block=False)

    @classmethod
    def new_member(cls, encoder: Encoder, params: TreeParams, seed: int, *, is_for_block: bool) -> Grove:
        rules = Rules(float(params.grace), float(params.doubt), float(params.tie), params.max_leaves)
        return Grove(encoder, rules, replaces=params.adaptive)

    def passes_per_row(self) -> int:
        return 3

    def views(self) -> list[View]:
        return [self.learner.view("Tree", 0)]

    def summary(self) -> str:
        replaced = count(int(self.learner.trees.records[0, REPLACED]), "branch", "branches")
        leaves = count(int(self.learner.shape.sizes[0]), "leaf", "leaves")
        return f"{super().summary()}; has {leaves}" + f", and has replaced {replaced}" * self.params.adaptive


class ForestParams(PredictorParams):
    members: int = param(10, "How many trees.", least=1, most=1000)
    column_share: float = param(0.6, "The share of the columns that each leaf is given.", above=0, most=1)
    max_leaves: int = _max_leaves(2000)
    seed: int = seed_param()
    grace: int = _grace(50)
    doubt: float = _doubt(0.01)
    tie: float = _tie()
    warning: float = param(0.01, "ADWIN's δ for starting a background tree.", above=0, most=1, rare=True)
    drift: float = param(0.001, "ADWIN's δ for replacing a tree.", above=0, most=1, rare=True)


class AdaptiveForest(ClassifierBox[ForestParams]):
    """Predicts a class with a random forest of Hoeffding trees that follows drift.

    Each tree learns each row a random number of times, and each leaf sees a random share of the columns. When a tree's
    error seems to change, another starts in the background, and takes its place once the change is sure. Trees vote
    by their accuracy.
    """

    name = "adaptive_forest"
    icon = "forest-outline"
    params_model = ForestParams
    learner: Forest

    def __init__(self, params: ForestParams, site: Site) -> None:
        super().__init__(params, site)
        self._weights = Series(300, min(params.members, _MOST_CURVES))

    def new_learner(self) -> Forest:
        return self.new_member(self.encoder, self.params, 0, is_for_block=False)

    @classmethod
    def new_member(cls, encoder: Encoder, params: ForestParams, seed: int, *, is_for_block: bool) -> Forest:
        shares = map(float, (params.column_share, params.warning, params.drift))
        rules = Rules(float(params.grace), float(params.doubt), float(params.tie), params.max_leaves, *shares)
        return Forest(encoder, rules, params.members, params.seed ^ seed)

    @classmethod
    def member_cost(cls, params: ForestParams, block: int | None) -> int:
        return 8 * params.members

    def passes_per_row(self) -> int:
        return self.member_cost(self.params, None)

    def after_learning(self) -> None:
        self._weights.extend([self.learnt], self._shares()[None, :_MOST_CURVES])

    def views(self) -> list[View]:
        standings, records, points, shares = (
            self.learner.standings,
            self._records(),
            self._weights.points,
            self._shares(),
        )
        columns = {
            "tree": np.arange(1, len(shares) + 1),
            "weight": shares,
            "rows since replaced": records[:, TRIED].astype(np.int64),
            "times replaced": records[:, REPLACED].astype(np.int64),
            "leaves": [each.leaves for each in standings],
            "has background tree": [each.has_rival for each in standings],
        }
        lines = [Line(f"tree {at}:", points[:, [0, at]], at - 1) for at in range(1, points.shape[1])]
        return [
            Table("Members", pa.record_batch(columns)),
            Curves("Weights", "row", dict(enumerate(lines))),
            self.learner.trees[int(shares.argmax())].view("Weightiest tree", 0),
        ]

    def _records(self) -> np.ndarray:
        return np.array([each.record for each in self.learner.standings])

    def _shares(self) -> np.ndarray:
        records = self._records()
        return (says := (records[:, RIGHT] + 1) / (records[:, TRIED] + 2)) / says.sum()
