"""The boosted_trees box."""

from typing import Annotated, Literal

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from workbench.core.base.errors import BoxError
from workbench.core.base.kernels import Floats2, load_kernels
from workbench.core.base.state import Field, after_restore, stateful
from workbench.core.box.box import Site, total_bytes
from workbench.core.box.params import param, slide_param
from workbench.core.box.views import Table, View
from workbench.core.rows.vocabulary import renumbered
from workbench.core.rows.windows import Extent
from workbench.models.classify import wild_values
from workbench.models.classify.boosting import growth, model
from workbench.models.classify.boosting.model import BoostedModel
from workbench.models.classify.classifier_box import ClassifierBox
from workbench.models.classify.examples import Encoder, Examples
from workbench.models.classify.over_window import Refitted
from workbench.models.classify.windowed import Windowed, WindowedParams, model_window
from workbench.models.classify.wiring import has_amounts

_MOST_CLASSES = 100


class BoostedTreesParams(WindowedParams):
    predicts: Literal["class", "number"] | None = param(
        None, "Whether the values of a target of numbers are classes or amounts.", null="automatic"
    )
    window: Extent | None = model_window(10_000)
    slide: Extent = slide_param(250, "How often the trees are grown again. A larger one is faster.")
    trees: int = param(100, "How many trees are added up. Each of over two classes has so many.", least=1, most=1000)
    leaves: int = param(31, "The most leaves in a tree.", least=2, most=256)
    learning_rate: float = param(0.1, "How much of the remaining error each tree corrects.", above=0, most=1)


@stateful("boosting learner")
class Boosting(Refitted):
    model: Annotated[BoostedModel, Field("model")]

    def __init__(self, encoder: Encoder, params: BoostedTreesParams, window: Extent | None) -> None:
        super().__init__(encoder, window, params.slide)
        load_kernels(growth.__name__, model.__name__, wild_values.__name__)
        self._params = params
        self.fit(encoder.nothing)

    @after_restore
    def _check_model(self) -> None:
        self.model.check(self.encoder)

    @property
    def nbytes(self) -> int:
        return super().nbytes + total_bytes(*self.model)

    def fit(self, examples: Examples) -> None:
        if len(np.unique(examples.labels)) > _MOST_CLASSES:
            raise BoxError(
                f'"{self.encoder.target}" has over {_MOST_CLASSES} classes in a window, and each needs its own trees; '
                'use naive_bayes, or for amounts set predicts to "number"',
                "target",
            )
        params = self._params
        self.model = model.fitted(self.encoder, examples, params.trees, params.leaves, float(params.learning_rate))

    def answer(self, examples: Examples) -> Floats2:
        return self.model.answer(self.encoder, examples)

    def forget(self, kept: NDArray[np.bool_]) -> None:
        super().forget(kept)
        self.model.codes[:] = renumbered(self.model.codes, kept)

    def saved(self) -> BoostedModel:
        return self.model


class BoostedTrees(Windowed[BoostedTreesParams], ClassifierBox[BoostedTreesParams]):
    """Predicts a number or a class with gradient-boosted trees.

    It is often the most accurate learner on a table, and needs no scaling or encoding of its columns. The trees are
    grown afresh from the window at every slide, and before the first, after 1, 2, 4, … rows.
    """

    name = "boosted_trees"
    icon = "pine-tree"
    params_model = BoostedTreesParams
    for_amounts = 'set predicts to "number"'
    learner: Boosting

    def __init__(self, params: BoostedTreesParams, site: Site) -> None:
        seems_numeric = params.positive is None and has_amounts(params, site)
        is_numeric = params.predicts == "number" if params.predicts else seems_numeric
        super().__init__(params, site, is_numeric=is_numeric)
        if self._has_numbers_for_labels and not params.predicts:
            taken, other = ("amounts", "class") if is_numeric else ("classes", "number")
            self.notes["predicts"] = f'Takes the target\'s numbers for {taken}; if not, set predicts to "{other}".'

    def new_learner(self) -> Boosting:
        return Boosting(self.encoder, self.params, self.window)

    @classmethod
    def own_parameters(cls) -> list[str]:
        return [name for name in super().own_parameters() if name != "predicts"]

    @classmethod
    def new_member(cls, encoder: Encoder, params: BoostedTreesParams, seed: int, *, is_for_block: bool) -> Boosting:
        return Boosting(encoder, params, None if is_for_block else params.window)

    @classmethod
    def member_cost(cls, params: BoostedTreesParams, block: int | None) -> int:
        return 3 * params.trees * (1 if block else 40)

    def passes_per_row(self) -> int:
        is_fitted_once = self.order.by == "port" and self.params.positive is None
        refits = 0 if is_fitted_once else 3 * self.rows_covered() // self.rows_a_slide()
        return self.params.trees * (1 + refits)

    def views(self) -> list[View]:
        gains, names = self.learner.model.gains, [*self.encoder.number_columns, *self.encoder.category_columns]
        order = np.argsort(-gains, kind="stable")
        columns = {
            "column": pa.array(names, pa.string()).take(order),
            "share of gain": gains[order] / (gains.sum() or 1),
        }
        return [Table("Importance", pa.record_batch(columns), is_result=True)]
