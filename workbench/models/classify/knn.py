"""k nearest neighbours, and the knn box."""

from typing import Annotated, NamedTuple

import numpy as np
from numpy.typing import NDArray

from workbench.core.base.kernels import Codes, Codes2, Floats, Floats2, Index, Ints, inlined, kernel, load_kernels
from workbench.core.base.state import Field, record, stateful
from workbench.core.box.params import param, slide_param
from workbench.core.rows.vocabulary import MISSING
from workbench.core.rows.windows import Extent
from workbench.models.classify.classifier_box import ClassifierBox
from workbench.models.classify.examples import Encoder, Examples
from workbench.models.classify.learner import Predict
from workbench.models.classify.over_window import OverWindow
from workbench.models.classify.windowed import Windowed, WindowedParams, model_window

_APART = 2.0
"""The mean squared gap between two standardized values, which also stands for unlike categories and missing values."""
_MOST_NEIGHBOURS = 1000
_RESCALES = 16
"""How many times the deviations are worked out while a window passes."""


@inlined
def _rescale(numbers: Floats2, labels: Codes, first: int, stop: int, scales: Floats) -> None:
    for column in range(len(numbers)):
        count = mean = squares = 0.0
        for row in range(first, stop):
            if labels[row] >= 0 and not np.isnan(numbers[column, row]):
                offset, count = numbers[column, row] - mean, count + 1
                mean += offset / count
                squares += offset * (numbers[column, row] - mean)
        scales[column] = np.sqrt(count / squares) if squares > 1e-250 else 0.0


@inlined
def _add_number_gaps(values: Floats, x: float, scale: float, first: int, stop: int, gaps: Floats) -> None:
    if scale and not np.isnan(x):
        for row in range(Index(first), Index(stop)):
            gap = (values[row] - x) * scale
            gaps[row] += min(gap * gap, 1e200) if gap == gap else _APART


@inlined
def _add_category_gaps(codes: Codes, code: int, first: int, stop: int, gaps: Floats) -> None:
    """A category that the window lacks is passed over, as a missing one is."""
    if code < 0:
        return
    matches = 0
    for row in range(Index(first), Index(stop)):
        matches += codes[row] == code
    if matches:
        for row in range(Index(first), Index(stop)):
            gaps[row] += _APART if codes[row] != code else 0.0


@inlined
def _find_nearest(gaps: Floats, labels: Codes, first: int, stop: int, nearest: Floats, classes: Codes) -> int:
    """Fill `nearest` and `classes` in order of distance, and return how many rows were found."""
    found, farthest, neighbours = 0, np.inf, len(nearest)
    for row in range(stop - 1, first - 1, -1):  # of two as near, the newer wins
        if gaps[Index(row)] < farthest:
            found = min(found + 1, neighbours)
            at = found - 1
            while at and nearest[at - 1] > gaps[row]:
                nearest[at], classes[at], at = nearest[at - 1], classes[at - 1], at - 1
            nearest[at], classes[at] = gaps[row], labels[row]
            farthest = nearest[found - 1] if found == neighbours else np.inf
    return found


@kernel
def _vote(
    known: tuple[Floats2, Codes2, Codes],
    asked: tuple[Floats2, Codes2],
    spans: tuple[Ints, Ints],
    scales: Floats,
    scaled_at: Ints,
    neighbours: int,
    out: Floats2,
) -> None:
    """The `known` rows have a line for each column. `scaled_at` has the stop at which `scales` were worked out."""
    numbers, categories, labels = known
    gaps, nearest, classes = np.empty(len(labels)), np.empty(neighbours), np.empty(neighbours, np.int32)
    for ask in range(len(out)):
        first, stop = spans[0][ask], spans[1][ask]
        if _RESCALES * (stop - scaled_at[0]) >= max(1, stop - first):
            _rescale(numbers, labels, first, stop, scales)
            scaled_at[0] = stop
        for row in range(Index(first), Index(stop)):
            gaps[row] = 0.0 if labels[row] >= 0 else np.inf
        for column in range(len(numbers)):
            _add_number_gaps(numbers[column], asked[0][ask, column], scales[column], first, stop, gaps)
        for column in range(len(categories)):
            _add_category_gaps(categories[column], asked[1][ask, column], first, stop, gaps)
        found = _find_nearest(gaps, labels, first, stop, nearest, classes)
        if found:
            for at in range(found):
                out[ask, classes[at]] += 1
            for label in range(out.shape[1]):
                out[ask, label] /= found


@record("neighbours")
class KnnModel(NamedTuple):
    numbers: Annotated[Floats2, Field("numbers", shape=("rows", "number columns"))]
    categories: Annotated[Codes2, Field("categories", shape=("rows", "category columns"), least=MISSING)]
    labels: Annotated[Codes, Field("labels", shape=("rows",), least=MISSING, below="known classes")]
    neighbours: Annotated[NDArray[np.int64], Field("neighbours", shape=(), least=1, most=_MOST_NEIGHBOURS)]

    def predictor(self, encoder: Encoder) -> Predict:
        learner = KnnLearner(encoder, int(self.neighbours), None, 1)
        learner.learn(Examples(self.numbers, self.categories, self.labels))
        return learner.predict


@stateful("knn learner")
class KnnLearner(OverWindow):
    _scales: Annotated[Floats, Field("scales", shape=("number columns",), least=0)]
    _scaled_at: Annotated[int, Field("scaled_at")]

    def __init__(self, encoder: Encoder, neighbours: int, window: Extent | None, slide: Extent) -> None:
        super().__init__(encoder, window, slide)
        load_kernels(__name__)
        self._neighbours, self._scales, self._scaled_at = neighbours, np.zeros(len(encoder.number_columns)), 0

    def run(self, learn: Examples, ask: Examples, after: Ints) -> Floats2:
        (firsts, stops), out = self.add(learn, after), self.encoder.no_answers(len(ask))
        if len(ask):
            rows, origin = self.rows.kept(), self.rows.first
            known = (np.ascontiguousarray(rows.numbers.T), np.ascontiguousarray(rows.categories.T), rows.labels)
            spans, scaled_at = (firsts - origin, stops - origin), np.array([self._scaled_at - origin])
            _vote(known, (ask.numbers, ask.categories), spans, self._scales, scaled_at, self._neighbours, out)
            self._scaled_at = int(scaled_at[0]) + origin
        return out

    def saved(self) -> KnnModel:
        rows = self.rows.between(*self.covered)
        return KnnModel(rows.numbers, rows.categories, rows.labels, np.array(self._neighbours))


class KnnParams(WindowedParams):
    neighbours: int = param(5, "How many of the nearest rows vote.", least=1, most=_MOST_NEIGHBOURS)
    window: Extent | None = model_window(1000)
    slide: Extent = slide_param(1, "How often the window moves.")


class Knn(Windowed[KnnParams], ClassifierBox[KnnParams]):
    """Predicts a class by a vote of the nearest rows in a sliding window.

    Numbers are compared in units of their deviation in the window, so no column swamps the others. Unlike categories
    are as far apart as two numbers are on average. Each prediction looks at the whole window.
    """

    name = "knn"
    icon = "vector-point-select"
    params_model = KnnParams

    def new_learner(self) -> KnnLearner:
        return KnnLearner(self.encoder, self.params.neighbours, self.window, self.params.slide)

    @classmethod
    def new_member(cls, encoder: Encoder, params: KnnParams, seed: int, *, is_for_block: bool) -> KnnLearner:
        return KnnLearner(encoder, params.neighbours, None if is_for_block else params.window, params.slide)

    @classmethod
    def member_cost(cls, params: KnnParams, block: int | None) -> int:
        return 1 + (block or int(params.window or 100_000)) // 8

    def passes_per_row(self) -> int:
        return 1 if self.order.by == "port" and not self.learnt else 1 + self.rows_covered() // 8
