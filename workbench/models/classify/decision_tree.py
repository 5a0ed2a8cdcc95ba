"""The decision_tree box."""

from statistics import NormalDist

import numpy as np
from numpy.typing import NDArray

from workbench.core.base.kernels import Floats2, load_kernels
from workbench.core.box.box import total_bytes
from workbench.core.box.params import param, slide_param
from workbench.core.box.views import View
from workbench.core.rows.vocabulary import new_codes
from workbench.core.rows.windows import Extent
from workbench.models.classify import c45
from workbench.models.classify.c45 import COLUMN, LEAF, Shape
from workbench.models.classify.examples import Encoder, Examples
from workbench.models.classify.learner import Predict, Saved, insist
from workbench.models.classify.predictor import Classifier
from workbench.models.classify.tree_view import Branch, tree_view
from workbench.models.classify.windowed import Refitted, Windowed, WindowedParams, model_window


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


class C45(Refitted):
    def __init__(self, encoder: Encoder, params: DecisionTreeParams, window: Extent | None) -> None:
        super().__init__(encoder, window, params.slide)
        load_kernels(c45.__name__)
        self._params = params
        self.shape = Shape(np.array([[LEAF, 0, 0]], np.int32), np.zeros(1), np.zeros((1, 0)))

    @property
    def nbytes(self) -> int:
        return super().nbytes + total_bytes(*self.shape)

    def fit(self, examples: Examples) -> None:
        table = np.vstack([examples.numbers.T, np.where(examples.categories < 0, np.nan, examples.categories).T])
        present, labels = np.unique(examples.labels, return_inverse=True)
        numbers, least = examples.numbers.shape[1], float(self._params.min_rows)
        shape = c45.grow(np.ascontiguousarray(table), numbers, labels.astype(np.int32), least)
        confidence = self._params.confidence or 0.5
        c45.prune(shape, confidence, NormalDist().inv_cdf(1 - confidence))
        classes = np.zeros((len(shape.links), present.max(initial=-1) + 1))
        classes[:, present] = shape.classes[:, : len(present)]
        self.shape = shape._replace(classes=classes)

    def answer(self, examples: Examples) -> Floats2:
        c45.predict(self.shape, examples.numbers, examples.categories, out := self.encoder.no_answers(len(examples)))
        return out

    def forget(self, kept: NDArray[np.bool_]) -> None:
        super().forget(kept)
        links, values, codes = self.shape.links, self.shape.values, new_codes(kept)
        for _, first, stop in links[links[:, COLUMN] >= len(self.encoder.number_columns)].tolist():
            now = codes[np.nan_to_num(values[first:stop], nan=-1).astype(np.int64)]
            values[first:stop] = np.where(now < 0, np.nan, now)

    def views(self) -> list[View]:
        (links, values, classes), encoder = self.shape, self.encoder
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

    def saved(self) -> Saved:
        return Saved("c45", self.shape._asdict())

    @classmethod
    def restored(cls, encoder: Encoder, saved: Saved) -> Predict:
        tree, links = cls(encoder, DecisionTreeParams(), None), saved.array("links", np.int32, None, 3)
        classes, inner = saved.array("classes", np.float64, len(links), None), np.flatnonzero(links[:, COLUMN] != LEAF)
        column, first, stop = links[inner].astype(np.int64).T
        is_sound = (column >= 0) & (column < len(encoder.columns)) & (inner < first) & (first + 2 <= stop)
        is_apart = (np.sort(stop) <= np.append(np.sort(first)[1:], len(links))).all()
        insist(len(links) > 0 and is_sound.all() and is_apart and classes.shape[1] <= len(encoder.classes), "links")
        tree.shape = Shape(links, saved.array("values", np.float64, len(links)), classes)
        return tree.answer


class DecisionTree(Windowed[DecisionTreeParams], Classifier[DecisionTreeParams]):
    """Predicts a class with a C4.5 tree, built afresh from the window at every slide.

    It splits by gain ratio: many ways on a category, and at a threshold on a number. A row that lacks the value goes
    down every branch in part. Before the first slide, it is built after 1, 2, 4, … rows.
    """

    name = "decision_tree"
    icon = "file-tree-outline"
    params_model = DecisionTreeParams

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
