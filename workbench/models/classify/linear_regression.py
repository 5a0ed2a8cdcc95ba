"""The linear_regression box."""

import numpy as np
import pyarrow as pa

from workbench.core.box.box import Port, Site
from workbench.core.box.params import param, slide_param
from workbench.core.box.views import Table, View
from workbench.core.rows.batch import Kind
from workbench.core.rows.windows import Extent
from workbench.models.classify.guarded_regression import GuardedRegression
from workbench.models.classify.predictor import CHECKED
from workbench.models.classify.regression_learner import BLOCKS, MOST_CATEGORIES, RegressionLearner
from workbench.models.classify.slotted.regression import SlotRegression
from workbench.models.classify.windowed import Windowed, WindowedParams, model_window


class RegressionParams(WindowedParams):
    window: Extent | None = model_window(5000)
    slide: Extent = slide_param(
        1, "How often the fit is brought up to date. With many columns, a larger one is faster."
    )
    safeguards: bool = param(
        True,
        "Shrink a fit that has few rows, learn from no row with a wild value, and give every category a term. If not, "
        "it is plain least squares, with a column's first 50 categories.",
        rare=True,
    )


class LinearRegression(Windowed[RegressionParams]):
    """Predicts a number by least squares over a sliding window.

    Each category has a coefficient, and so does a number's being missing. While it has few rows, the fit is drawn
    towards the mean. It does not matter how the columns are scaled.
    """

    name = "linear_regression"
    icon = "chart-line"
    params_model = RegressionParams
    outputs = (Port("predictions", "row, prediction and actual.", (Kind.PREDICTIONS,)), CHECKED)
    learner: RegressionLearner

    def __init__(self, params: RegressionParams, site: Site) -> None:
        super().__init__(params, site, is_numeric=True)

    def new_learner(self) -> RegressionLearner:
        if self.params.safeguards:
            return GuardedRegression(self.encoder, self.window, self.params.slide, learns_first=self.order.by == "port")
        return RegressionLearner(self.encoder, self.window, self.params.slide)

    def new_slot_learner(self) -> SlotRegression | None:
        if self.encoder.category_columns:
            return None
        return SlotRegression(self.encoder, self.row_extent(), is_guarded=self.params.safeguards)

    def passes_per_row(self) -> int:
        to_come = 0 if self.learnt else MOST_CATEGORIES * len(self.encoder.category_columns)
        terms = self.learner.term_count + to_come
        if self.order.by == "port":
            return terms
        return terms + terms * (terms + self.rows_covered() // BLOCKS**2) // self.rows_a_slide()

    def views(self) -> list[View]:
        encoder, (coefficients, means, ranks, offsets, shifts) = self.encoder, self.learner.saved()
        numbers, names = len(encoder.number_columns), {0: "(intercept)"}
        coefficients[0] += shifts[-1] - coefficients[offsets[:numbers]] @ shifts[:-1]
        for column, name in enumerate(encoder.number_columns):
            names[term := int(offsets[column])] = name
            if self.learner.has_gaps[column] and means[term + 1]:
                names[term + 1] = f"{name} is missing"
                coefficients[term + 1] += coefficients[term] * shifts[column]
        firsts, vocabulary = dict(zip(encoder.category_columns, offsets[numbers:-1], strict=True)), encoder.categories
        for code in np.flatnonzero(ranks >= 0).tolist():
            if means[term := int(firsts[vocabulary.columns[code]] + ranks[code])]:
                names[term] = f"{vocabulary.columns[code]} = {vocabulary.texts[code]}"
        shown = sorted(names) if means[0] else []
        columns = {"term": pa.array([names[term] for term in shown], pa.string()), "coefficient": coefficients[shown]}
        return [Table("Coefficients", pa.record_batch(columns), is_result=True)]
