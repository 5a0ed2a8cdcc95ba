"""The knn box."""

from dataclasses import asdict

import numpy as np

from workbench.core.base.kernels import Codes, Codes2, Floats, Floats2, Index, Ints, inlined, kernel, load_kernels
from workbench.core.box.params import param, slide_param
from workbench.core.rows.windows import Extent
from workbench.models.classify.examples import Encoder, Examples
from workbench.models.classify.learner import Predict, Saved, insist
from workbench.models.classify.predictor import Classifier
from workbench.models.classify.windowed import OverWindow, Windowed, WindowedParams, model_window

_APART = 2.0
"""The mean squared gap between two standardized values, which also stands for unlike categories and missing values."""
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
            x, scale = asked[0][ask, column], scales[column]
            for row in range(Index(first), Index(stop if scale and not np.isnan(x) else first)):
                gap = (numbers[column, row] - x) * scale
                gaps[row] += min(gap * gap, 1e200) if gap == gap else _APART
        for column in range(len(categories)):
            code, matches = asked[1][ask, column], 0
            for row in range(Index(first), Index(stop if code >= 0 else first)):
                matches += categories[column, row] == code
            for row in range(Index(first), Index(stop if matches else first)):
                gaps[row] += _APART if categories[column, row] != code else 0.0
        found, farthest = 0, np.inf
        for row in range(stop - 1, first - 1, -1):  # of two as near, the newer wins
            if gaps[Index(row)] < farthest:
                found = min(found + 1, neighbours)
                at = found - 1
                while at and nearest[at - 1] > gaps[row]:
                    nearest[at], classes[at], at = nearest[at - 1], classes[at - 1], at - 1
                nearest[at], classes[at] = gaps[row], labels[row]
                farthest = nearest[found - 1] if found == neighbours else np.inf
        for at in range(found):
            out[ask, classes[at]] += 1
        for label in range(out.shape[1] if found else 0):
            out[ask, label] /= found


class Neighbours(OverWindow):
    def __init__(self, encoder: Encoder, neighbours: int, window: Extent | None, slide: Extent) -> None:
        super().__init__(encoder, window, slide)
        load_kernels(__name__)
        self._neighbours, self._scales, self._scaled_at = neighbours, np.zeros(len(encoder.number_columns)), 0

    def run(self, learn: Examples, ask: Examples, after: Ints) -> Floats2:
        (firsts, stops), out = self.add(learn, after), self.encoder.no_answers(len(ask))
        if len(ask):
            rows, scaled_at = self.rows(), np.array([self._scaled_at - self.origin])
            known = (np.ascontiguousarray(rows.numbers.T), np.ascontiguousarray(rows.categories.T), rows.labels)
            spans = (firsts - self.origin, stops - self.origin)
            _vote(known, (ask.numbers, ask.categories), spans, self._scales, scaled_at, self._neighbours, out)
            self._scaled_at = int(scaled_at[0]) + self.origin
        return out

    def saved(self) -> Saved:
        rows = self.rows(*self.covered)
        return Saved("neighbours", {**asdict(rows), "neighbours": np.array(self._neighbours)})

    @classmethod
    def restored(cls, encoder: Encoder, saved: Saved) -> Predict:
        labels, neighbours = saved.array("labels", np.int32, None), int(saved.array("neighbours", np.int64))
        insist(labels.max(initial=-1) < len(encoder.classes) and 0 < neighbours <= 1000, "labels")
        numbers = saved.array("numbers", np.float64, len(labels), len(encoder.number_columns))
        categories = saved.array("categories", np.int32, len(labels), len(encoder.category_columns))
        (model := cls(encoder, neighbours, None, 1)).learn(Examples(numbers, categories, labels))
        return model.predict


class KnnParams(WindowedParams):
    neighbours: int = param(5, "How many of the nearest rows vote.", least=1, most=1000)
    window: Extent | None = model_window(1000)
    slide: Extent = slide_param(1, "How often the window moves.")


class Knn(Windowed[KnnParams], Classifier[KnnParams]):
    """Predicts a class by a vote of the nearest rows in a sliding window.

    Numbers are compared in units of their deviation in the window, so no column swamps the others. Unlike categories
    are as far apart as two numbers are on average. Each prediction looks at the whole window.
    """

    name = "knn"
    icon = "vector-point-select"
    params_model = KnnParams

    def new_learner(self) -> Neighbours:
        return Neighbours(self.encoder, self.params.neighbours, self.window, self.params.slide)

    @classmethod
    def new_member(cls, encoder: Encoder, params: KnnParams, seed: int, *, is_for_block: bool) -> Neighbours:
        return Neighbours(encoder, params.neighbours, None if is_for_block else params.window, params.slide)

    @classmethod
    def member_cost(cls, params: KnnParams, block: int | None) -> int:
        return 1 + (block or int(params.window or 100_000)) // 8

    def passes_per_row(self) -> int:
        return 1 if self.order.by == "port" and not self.learnt else 1 + self.rows_covered() // 8
