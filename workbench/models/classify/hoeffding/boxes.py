"""The hoeffding_tree and adaptive_forest boxes."""

from typing import Annotated, Any

import numpy as np
import pyarrow as pa

from workbench.core.base.figures import count
from workbench.core.base.kernels import Floats, Floats2, load_kernels
from workbench.core.base.state import Field, stateful
from workbench.core.box.box import Site
from workbench.core.box.params import param, seed_param
from workbench.core.box.views import Curves, Line, Series, Table, View
from workbench.models.classify.classifier_box import ClassifierBox
from workbench.models.classify.examples import Encoder
from workbench.models.classify.hoeffding.adaptive_tree import AdaptiveTree
from workbench.models.classify.hoeffding.forest import AdaptiveForest, ForestRules
from workbench.models.classify.hoeffding.growth import REPLACED, RIGHT, TRIED, SplitRules
from workbench.models.classify.hoeffding.histograms import FOREST_BINS, TREE_BINS
from workbench.models.classify.hoeffding.pool import SLOT
from workbench.models.classify.hoeffding.tree import HoeffdingTree
from workbench.models.classify.hoeffding.view import view_of
from workbench.models.classify.params import PredictorParams
from workbench.models.classify.slotted.tree import SlotTrees

_MOST_CURVES = 16


def _grace(default: int) -> Any:
    return param(default, "How often a leaf considers a split.", unit="rows", least=1, most=10**9, rare=True)


def _delta(default: float) -> Any:
    return param(default, "δ: the chance of a wrong split that is put up with.", above=0, most=1, rare=True)


def _tie() -> Any:
    return param(0.05, "τ: gains this close are a tie, which the leaf splits on.", least=0, most=1, rare=True)


def _textbook() -> Any:
    return param(
        False, "Take all numbers as Gaussian, and a column's categories after its first 256 as missing.", rare=True
    )


def _max_leaves(default: int) -> Any:
    return param(default, "A tree stops growing at this many leaves, which go on learning.", least=1, most=10**6)


class TreeParams(PredictorParams):
    adaptive: bool = param(False, "Grow a rival to any branch whose error rises, and keep the better.")
    max_leaves: int = _max_leaves(10_000)
    grace: int = _grace(200)
    doubt: float = _delta(1e-7)
    tie: float = _tie()
    textbook: bool = _textbook()


class HoeffdingTreeBox(ClassifierBox[TreeParams]):
    """Predicts a class with a decision tree that grows a row at a time.

    A leaf splits once it has seen enough rows to be sure of the best column. It predicts by Naive Bayes or by its
    commonest class, whichever has been right more often there. If the concept may change, set `adaptive`.
    """

    name = "hoeffding_tree"
    icon = "family-tree"
    params_model = TreeParams
    learner: HoeffdingTree

    @classmethod
    def warm_up(cls) -> None:
        load_kernels(HoeffdingTree.__module__, AdaptiveTree.__module__)

    def new_learner(self) -> HoeffdingTree:
        return self.new_member(self.encoder, self.params, 0, is_for_block=False)

    def new_slot_learner(self) -> SlotTrees | None:
        is_plain = not (self.params.adaptive or self.encoder.category_columns)
        return SlotTrees(self.encoder, _split_rules(self.params)) if is_plain else None

    @classmethod
    def new_member(cls, encoder: Encoder, params: TreeParams, seed: int, *, is_for_block: bool) -> HoeffdingTree:
        return (AdaptiveTree if params.adaptive else HoeffdingTree)(encoder, _split_rules(params))

    def passes_per_row(self) -> int:
        return 3

    def views(self) -> list[View]:
        return [view_of("Tree", self.learner.pool)]

    def summary(self) -> str:
        nodes, _, records = self.learner.pool.trees
        summary = f"{super().summary()}; has {count(int(nodes.sizes[SLOT]), 'leaf', 'leaves')}"
        if not self.params.adaptive:
            return summary
        return f"{summary}, and has replaced {count(int(records[SLOT, REPLACED]), 'branch', 'branches')}"


class ForestParams(PredictorParams):
    members: int = param(10, "How many trees.", least=1, most=1000)
    column_share: float = param(0.6, "The share of the columns that each leaf is given.", above=0, most=1)
    max_leaves: int = _max_leaves(2000)
    seed: int = seed_param()
    grace: int = _grace(50)
    doubt: float = _delta(0.01)
    tie: float = _tie()
    warning: float = param(0.01, "ADWIN's δ for starting a background tree.", above=0, most=1, rare=True)
    drift: float = param(0.001, "ADWIN's δ for replacing a tree.", above=0, most=1, rare=True)
    textbook: bool = _textbook()


@stateful("forest box")
class AdaptiveForestBox(ClassifierBox[ForestParams]):
    """Predicts a class with a random forest of Hoeffding trees that follows drift.

    Each tree learns each row a random number of times, and each leaf sees a random share of the columns. When a tree's
    error seems to change, another starts in the background, and takes its place once the change is sure. Trees vote
    by their accuracy.
    """

    name = "adaptive_forest"
    icon = "forest-outline"
    params_model = ForestParams
    learner: AdaptiveForest
    _weights: Annotated[Series, Field("weights")]

    def __init__(self, params: ForestParams, site: Site) -> None:
        super().__init__(params, site)
        self._weights = Series(300, min(params.members, _MOST_CURVES))

    @classmethod
    def warm_up(cls) -> None:
        load_kernels(AdaptiveForest.__module__)

    def new_learner(self) -> AdaptiveForest:
        return self.new_member(self.encoder, self.params, 0, is_for_block=False)

    @classmethod
    def new_member(cls, encoder: Encoder, params: ForestParams, seed: int, *, is_for_block: bool) -> AdaptiveForest:
        rules = ForestRules(float(params.column_share), float(params.warning), float(params.drift))
        return AdaptiveForest(encoder, _split_rules(params), rules, params.members, params.seed ^ seed)

    @classmethod
    def member_cost(cls, params: ForestParams, block: int | None) -> int:
        return 8 * params.members

    def passes_per_row(self) -> int:
        return self.member_cost(self.params, None)

    def after_learning(self) -> None:
        self._weights.extend([self.learnt], self._shares()[None, :_MOST_CURVES])

    def views(self) -> list[View]:
        reports, records, points, shares = self.learner.reports, self._records(), self._weights.points, self._shares()
        columns = {
            "tree": np.arange(1, len(shares) + 1),
            "weight": shares,
            "rows since replaced": records[:, TRIED].astype(np.int64),
            "times replaced": records[:, REPLACED].astype(np.int64),
            "leaves": [each.leaves for each in reports],
            "has background tree": [each.has_rival for each in reports],
        }
        lines = [Line(f"tree {at}:", points[:, [0, at]], at - 1) for at in range(1, points.shape[1])]
        return [
            Table("Members", pa.record_batch(columns)),
            Curves("Weights", "row", dict(enumerate(lines))),
            view_of("Weightiest tree", self.learner.trees[int(shares.argmax())].pool),
        ]

    def _records(self) -> Floats2:
        return np.array([each.record for each in self.learner.reports])

    def _shares(self) -> Floats:
        records = self._records()
        return (says := (records[:, RIGHT] + 1) / (records[:, TRIED] + 2)) / says.sum()


def _split_rules(params: TreeParams | ForestParams) -> SplitRules:
    bins = 0 if params.textbook else TREE_BINS if isinstance(params, TreeParams) else FOREST_BINS
    return SplitRules(float(params.grace), float(params.doubt), float(params.tie), params.max_leaves, bins)
