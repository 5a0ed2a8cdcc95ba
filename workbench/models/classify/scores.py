"""Scoring predictions against what turned out to be true."""

import numpy as np

from workbench.core.batch import Batch, Stream
from workbench.core.box import Batches, total_bytes
from workbench.core.errors import BoxError
from workbench.core.kernels import Codes, Floats, Floats2, Ints, Ints2, inlined, kernel, load_kernels
from workbench.core.tail import Tail
from workbench.core.views import Confusion, View
from workbench.core.vocabulary import Vocabulary
from workbench.core.windows import Spans, Windows
from workbench.models.classify.examples import MAX_CLASSES
from workbench.models.scoring import EvaluateParams, Scorer, percent

_MEASURES = ("accuracy", "precision", "recall", "f1", "kappa", "overall_accuracy")
_HITS, _PREDICTED, _ACTUAL = range(3)


@inlined
def _tally(tallies: Ints2, predicted: int, actual: int, change: int) -> None:
    if actual >= 0:
        tallies[actual, _ACTUAL] += change
        if predicted >= 0:
            tallies[predicted, _PREDICTED] += change
            tallies[predicted, _HITS] += change * (predicted == actual)


@inlined
def _measure(tallies: Ints2, classes: Ints, out: Floats) -> None:
    """Precision, recall and F1 are plain means over the classes that occur or are predicted."""
    rows = hits = chance = precision = recall = f1 = present = 0.0
    for label in classes:
        right, predicted, actual = tallies[label, _HITS], tallies[label, _PREDICTED], tallies[label, _ACTUAL]
        if predicted + actual:
            present += 1
            rows += actual
            hits += right
            chance += float(predicted) * actual
            precision += right / max(predicted, 1)
            recall += right / max(actual, 1)
            f1 += 2 * right / (predicted + actual)
    out[0], out[1], out[2], out[3] = hits / rows, precision / present, recall / present, f1 / present
    out[4] = (hits * rows - chance) / (rows * rows - chance)


@kernel
def _score(
    tallies: Ints2,
    totals: Ints,
    confusion: Ints2,
    classes: Ints,
    predicted: Codes,
    actual: Codes,
    origin: int,
    counted: int,
    firsts: Ints,
    stops: Ints,
) -> Floats2:
    """Count on to each of `stops`, drop the rows from `origin` to its `firsts`, and measure there.

    `totals` holds all hits and all labelled rows. The first column of `confusion` is for rows without a prediction.
    """
    scores = np.empty((len(stops), len(_MEASURES)))
    dropped = origin
    for report in range(len(stops)):
        for row in range(counted - origin, stops[report] - origin):
            _tally(tallies, predicted[row], actual[row], 1)
            totals[0] += actual[row] >= 0 and predicted[row] == actual[row]
            if actual[row] >= 0:
                totals[1] += 1
                confusion[actual[row], predicted[row] + 1] += 1
        for row in range(dropped - origin, firsts[report] - origin):
            _tally(tallies, predicted[row], actual[row], -1)
        counted, dropped = stops[report], max(dropped, firsts[report])
        _measure(tallies, classes, scores[report])
        scores[report, 5] = totals[0] / totals[1]
    return scores


class PredictionScorer(Scorer):
    """A null prediction is wrong. A row whose true class is missing takes up room in the window but is not scored."""

    def __init__(self, params: EvaluateParams, stream: Stream) -> None:
        usual = params.window if isinstance(params.window, str) else max(1, (params.window or 10_000) // 10)
        self.windows = self._windows = Windows(params.window, params.slide or usual, stream)
        super().__init__(stream.of, _MEASURES, ("precision", "accuracy"), self._windows.columns)
        self._classes = Vocabulary(2 * MAX_CLASSES, lambda _: BoxError(f"there are over {2 * MAX_CLASSES:,} classes"))
        self._predicted, self._actual = Tail(np.int32), Tail(np.int32)
        self._tallies: Ints2 = np.zeros((0, 3), np.int64)
        self._totals: Ints = np.zeros(2, np.int64)
        self._confusion: Ints2 = np.zeros((0, 1), np.int64)
        self._latest: Floats = np.full(len(_MEASURES), np.nan)

    @property
    def nbytes(self) -> int:
        return total_bytes(self._windows, self._classes, self._predicted, self._actual, self._tallies, self._confusion)

    @property
    def held_from(self) -> int | None:
        return self._windows.held_from

    def open(self) -> None:
        load_kernels(__name__)

    def add(self, arrived: Batches) -> list[Batch]:
        batch, counted = arrived["results"], self._windows.seen
        self._predicted.append(self._classes.encode(batch.rows.column("prediction")))
        self._actual.append(self._classes.encode(batch.rows.column("actual")))
        return [self._scored(self._windows.add(batch), counted)]

    def finish(self) -> list[Batch]:
        return [self._scored(self._windows.flush(), self._windows.seen)]

    def summary(self) -> str:
        hits, rows = self._totals.tolist()
        if not rows:
            return "no labelled rows to score"
        latest = f"; in the last window, accuracy {percent(self._latest[0])} and precision {percent(self._latest[1])}"
        return f"accuracy {hits / rows:.2%} over {rows:,} rows" + ("" if np.isnan(self._latest[0]) else latest)

    def views(self) -> list[View]:
        order = self._by_name()
        classes = tuple(self._classes.texts[code] for code in order)
        return (
            [Confusion("Confusion", classes, self._confusion[np.ix_(order, np.append(order + 1, 0))])]
            if classes
            else []
        )

    def _by_name(self) -> Ints:
        """The classes' codes, which themselves depend on batching."""
        texts = self._classes.texts
        return np.array(sorted(range(len(texts)), key=texts.__getitem__), np.int64)

    def _scored(self, spans: Spans, counted: int) -> Batch:
        windows = self._windows
        if new := len(self._classes) - len(self._tallies):
            self._tallies = np.pad(self._tallies, ((0, new), (0, 0)))
            self._confusion = np.pad(self._confusion, (0, new))
        scores = _score(
            self._tallies,
            self._totals,
            self._confusion,
            self._by_name(),
            self._predicted.kept(),
            self._actual.kept(),
            self._actual.first,
            counted,
            np.append(spans.first, windows.oldest),
            np.append(spans.stop, windows.seen),
        )[:-1]
        for tail in (self._predicted, self._actual):
            tail.forget(windows.seen if windows.window is None else windows.oldest)
        if windows.window is not None:
            windows.check_size()
        if len(scores):
            self._latest = scores[-1].copy()
        return self.report(spans, scores)
