"""The decision_tree box."""

from statistics import NormalDist
from typing import Annotated

import numpy as np
from numpy.typing import NDArray

from workbench.core.base.kernels import Floats2, load_kernels
from workbench.core.base.state import Field, after_restore, stateful
from workbench.core.box.box import total_bytes
from workbench.core.box.params import param, slide_param
from workbench.core.box.views import View
from workbench.core.rows.vocabulary import new_codes
from workbench.core.rows.windows import Extent
from workbench.models.classify import c45
from workbench.models.classify.c45 import COLUMN, LEAF, C45Tree
from workbench.models.classify.classifier_box import ClassifierBox
from workbench.models.classify.examples import Encoder, Examples
from workbench.models.classify.over_window import Refitted
from workbench.models.classify.tree_view import Branch, tree_view
from workbench.models.classify.windowed import Windowed, WindowedParams, model_window


class DecisionTreeParams(WindowedParams):
    window: Extent | None = model_window(5000)
    slide: Extent = slide_param(1000, "How often the tree is built again. For blocks, set it to the window.")
    min_rows: int = param(2, "A split needs two branches with at least this many rows.", least=1, most=10**9)
    confidence: float | None = param(
        0.25,
        "Of the estimates of error by which it prunes. Lower prunes more.",
        least=1e-9,
        most=0.49,
        null="no pruning",
    )


@stateful("c45 learner")
class C45(Refitted):
    tree: Annotated[C45Tree, Field("tree")]

    def __init__(self, encoder: Encoder, params: DecisionTreeParams, window: Extent | None) -> None:
        super().__init__(encoder, window, params.slide)
        load_kernels(c45.__name__)
        self._params = params
        self.tree = C45Tree(np.array([[LEAF, 0, 0]], np.int32), np.zeros(1), np.zeros((1, 0)))

    @after_restore
    def _check_tree(self) -> None:
        self.tree.check(self.encoder)

    @property
    def nbytes(self) -> int:
        return super().nbytes + total_bytes(*self.tree)

    def fit(self, examples: Examples) -> None:
        table = np.vstack([examples.numbers.T, np.where(examples.categories < 0, np.nan, examples.categories).T])
        present, labels = np.unique(examples.labels, return_inverse=True)
        numbers, least = examples.numbers.shape[1], float(self._params.min_rows)
        tree = c45.grow(np.ascontiguousarray(table), numbers, labels.astype(np.int32), least)
        confidence = self._params.confidence or 0.5
        c45.prune(tree, confidence, NormalDist().inv_cdf(1 - confidence))
        classes = np.zeros((len(tree.links), present.max(initial=-1) + 1))
        classes[:, present] = tree.classes[:, : len(present)]
        self.tree = tree._replace(classes=classes)

    def answer(self, examples: Examples) -> Floats2:
        return self.tree.answer(self.encoder, examples)

    def forget(self, kept: NDArray[np.bool_]) -> None:
        super().forget(kept)
        values, codes = self.tree.values, new_codes(kept)
        for children in self.tree.category_branches(self.encoder):
            now = codes[np.nan_to_num(values[children], nan=-1).astype(np.int64)]
            values[children] = np.where(now < 0, np.nan, now)

    def saved(self) -> C45Tree:
        return self.tree


class DecisionTree(Windowed[DecisionTreeParams], ClassifierBox[DecisionTreeParams]):
    """Predicts a class with a C4.5 tree, built afresh from the window at every slide.

    It splits by gain ratio: many ways on a category, and at a threshold on a number. A row that lacks the value goes
    down every branch in part. Before the first slide, it is built after 1, 2, 4, … rows.
    """

    name = "decision_tree"
    icon = "file-tree-outline"
    params_model = DecisionTreeParams
    learner: C45

    def new_learner(self) -> C45:
        return C45(self.encoder, self.params, self.window)

    @classmethod
    def new_member(cls, encoder: Encoder, params: DecisionTreeParams, seed: int, *, is_for_block: bool) -> C45:
        return C45(encoder, params, None if is_for_block else params.window)

    @classmethod
    def member_cost(cls, params: DecisionTreeParams, block: int | None) -> int:
        return 30 if block else 1 + 100 * int(params.window or 100_000) // int(params.slide)

    def passes_per_row(self) -> int:
        return 1 if self.order.by == "port" else 1 + 100 * self.rows_covered() // self.rows_a_slide()

    def views(self) -> list[View]:
        (links, values, classes), encoder = self.learner.tree, self.encoder
        numbers, texts = encoder.number_columns, encoder.categories.texts

        def branches(node: int) -> list[Branch]:
            column, first, stop = links[node].tolist()
            if column < len(numbers):
                return [
                    Branch.above(child, numbers[column], values[child], child > first) for child in (first, first + 1)
                ]
            name, codes = encoder.category_columns[column - len(numbers)], enumerate(values[first:stop], first)
            return [Branch.equal(child, name, None if np.isnan(code) else texts[int(code)]) for child, code in codes]

        def at_leaf(node: int) -> NDArray[np.float64] | None:
            return classes[node] if links[node, COLUMN] == LEAF else None

        return [tree_view("Tree", 0, branches, at_leaf, encoder.classes.texts)]
