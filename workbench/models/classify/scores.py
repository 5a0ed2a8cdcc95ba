"""Scoring predicted classes against what turned out to be true."""

from typing import Annotated, NamedTuple

import numpy as np
import pyarrow as pa

from workbench.core.base.errors import BoxError
from workbench.core.base.figures import listing
from workbench.core.base.kernels import Bytes, Codes, Floats, Floats2, Ints, Ints2, inlined, kernel, load_kernels
from workbench.core.base.state import Field, after_restore, insist, record, sizes, stateful, within
from workbench.core.box.box import Batches, total_bytes
from workbench.core.box.reasons import Behind
from workbench.core.box.views import Confusion
from workbench.core.rows.batch import Batch, Stream
from workbench.core.rows.columns import as_matrix, is_number
from workbench.core.rows.tail import Tail
from workbench.core.rows.timeline import time_column
from workbench.core.rows.vocabulary import Vocabulary
from workbench.core.rows.windows import Spans, Windows
from workbench.models.classify.budget import SUREST, Budget, absence_note, budget_for, code_of, require_positive
from workbench.models.classify.examples import MAX_CLASSES
from workbench.models.classify.predictions import require_labels
from workbench.models.evaluation import auc
from workbench.models.scoring import (
    BY_CLASS,
    EvaluateParams,
    RareClass,
    Report,
    Scorer,
    Standing,
    percent,
    prediction_windows,
)

_OWN = ("accuracy", "precision", "recall", "f1", "kappa", "temporal_kappa", "g_mean", "auc")
_BASELINES = {"majority baseline": "majority_accuracy", "repeat-the-last-label baseline": "last_label_accuracy"}
_MEASURES = (*_OWN, *_BASELINES.values())
_EACH, _AUC = len(_MEASURES), _MEASURES.index("auc")
_HITS, _PREDICTED, _ACTUAL = range(3)
_MAJORITY, _LAST_LABEL = range(2)
_NEARLY_ALL, _FEWEST_TO_JUDGE = 0.85, 50
_CURVE_POINTS = 200
_REPORTS_AT_ONCE = 200
"""When each has a line for every class."""


@record("class tallies")
class _Counts(NamedTuple):
    """`tallies` has a line for each class, and `baselines` the hits of each.

    The first column of `confusion` is for rows without a prediction.
    """

    tallies: Annotated[Ints2, Field("tallies", shape=("scored classes", 3))]
    confusion: Annotated[Ints2, Field("confusion", shape=("scored classes", "outcomes"))]
    baselines: Annotated[Ints, Field("baselines", shape=(2,))]

    def widened(self, more: int) -> "_Counts":
        return _Counts(np.pad(self.tallies, ((0, more), (0, 0))), np.pad(self.confusion, (0, more)), self.baselines)


class _Rows(NamedTuple):
    """`guessed` has a bit for each baseline that was right."""

    predicted: Codes
    actual: Codes
    guessed: Bytes


@inlined
def _tally(counts: _Counts, rows: _Rows, row: int, change: int) -> None:
    predicted, actual = rows.predicted[row], rows.actual[row]
    if actual >= 0:
        counts.tallies[actual, _ACTUAL] += change
        counts.confusion[actual, predicted + 1] += change
        for baseline in range(2):
            counts.baselines[baseline] += change * (rows.guessed[row] >> baseline & 1)
        if predicted >= 0:
            counts.tallies[predicted, _PREDICTED] += change
            counts.tallies[predicted, _HITS] += change * (predicted == actual)


@inlined
def _guess(guesses: Ints, tallies: Ints2, actual: int) -> int:
    """Test both baselines on a label, and then teach it to them. On a tie, the majority stays as it was."""
    majority = guesses[_MAJORITY]
    right = (actual == majority) << _MAJORITY | (actual == guesses[_LAST_LABEL]) << _LAST_LABEL
    if majority < 0 or tallies[actual, _ACTUAL] + (actual != majority) > tallies[majority, _ACTUAL]:
        guesses[_MAJORITY] = actual
    guesses[_LAST_LABEL] = actual
    return right


@inlined
def _measure(counts: _Counts, classes: Ints, averaged: Ints, out: Floats) -> None:
    """Precision, recall and F1 are plain means over those `averaged` that occur or are predicted. AUC is left out."""
    tallies = counts.tallies
    rows = hits = chance = precision = recall = f1 = present = log_recall = occurring = 0.0
    for label in averaged:
        right, predicted, actual = tallies[label, _HITS], tallies[label, _PREDICTED], tallies[label, _ACTUAL]
        if predicted + actual:
            present += 1
            precision += right / max(predicted, 1)
            recall += right / max(actual, 1)
            f1 += 2 * right / (predicted + actual)
    for label in classes:
        right, predicted, actual = tallies[label, _HITS], tallies[label, _PREDICTED], tallies[label, _ACTUAL]
        if actual:
            rows += actual
            hits += right
            chance += float(predicted) * actual
            occurring += 1
            log_recall += np.log(right / actual)
    repeats = counts.baselines[_LAST_LABEL]
    out[0], out[1], out[2], out[3] = hits / rows, precision / present, recall / present, f1 / present
    out[4] = (hits * rows - chance) / (rows * rows - chance)
    out[5] = (hits - repeats) / (rows - repeats) if rows > repeats else np.nan
    out[6], out[7] = np.exp(log_recall / occurring), np.nan
    out[8], out[9] = counts.baselines[_MAJORITY] / rows, repeats / rows


@kernel
def _score(
    window: _Counts,
    overall: _Counts,
    guesses: Ints,
    classes: Ints,
    averaged: Ints,
    rows: _Rows,
    counted: int,
    firsts: Ints,
    stops: Ints,
    by_class: Ints2,
) -> Floats2:
    """Count on to each of `stops`, drop the rows before its `firsts`, and measure the window and all rows there.

    While there is room in `by_class`, each report adds both tallies of every class to it.
    """
    scores = np.empty((len(stops), 2 * _EACH))
    dropped = 0
    for report in range(len(stops)):
        for row in range(counted, stops[report]):
            if rows.actual[row] >= 0:
                rows.guessed[row] = _guess(guesses, overall.tallies, rows.actual[row])
                _tally(overall, rows, row, 1)
                _tally(window, rows, row, 1)
        for row in range(dropped, firsts[report]):
            _tally(window, rows, row, -1)
        counted, dropped = stops[report], max(dropped, firsts[report])
        _measure(window, classes, averaged, scores[report, :_EACH])
        _measure(overall, classes, averaged, scores[report, _EACH:])
        for line in range(report * len(classes), min((report + 1) * len(classes), len(by_class))):
            label = classes[line % len(classes)]
            for column in range(3):
                by_class[line, column] = window.tallies[label, column]
                by_class[line, 3 + column] = overall.tallies[label, column]
    return scores


def _bare(label: str) -> str:
    return label.strip(" .'\"").casefold()


def _class_measures(tallies: Ints2) -> list[pa.Array]:
    """Precision, recall, F1 and rows. The first three are null for a class that neither occurs nor is predicted."""
    hits, predicted, actual = tallies.T
    shares = ((hits, predicted), (hits, actual), (2 * hits, predicted + actual))
    is_absent = predicted + actual == 0
    return [*(pa.array(part / np.maximum(whole, 1), mask=is_absent) for part, whole in shares), pa.array(actual)]


@stateful("prediction scorer", version=2, upgrade=lambda fields, _: fields | {"budget": None, "last_other": -1})
class PredictionScorer(Scorer):
    """A null prediction is wrong. A row whose true class is missing takes up room in the window but is not scored."""

    subject = "predicts classes"
    compared = "accuracy"
    baselines = tuple(_BASELINES.items())

    _windows: Annotated[Windows, Field("windows")]
    _classes: Annotated[Vocabulary, Field("classes")]
    _tails: Annotated[tuple[Tail, Tail, Tail], Field("rows")]
    """The `_Rows` of the window."""
    _window: Annotated[_Counts, Field("window")]
    _overall: Annotated[_Counts, Field("overall")]
    _guesses: Annotated[Ints, Field("guesses", shape=(2,), least=-1, below="scored classes")]
    _auc: Annotated[auc.Auc | None, Field("auc", make=lambda self: self._auc)]
    """None once a third class has come."""
    _latest: Annotated[Floats, Field("latest", shape=(2,))]
    """The accuracy and precision of the last window."""
    _so_far: Annotated[Floats, Field("so_far", shape=(_EACH,))]
    _budget: Annotated[Budget | None, Field("budget")]
    _last_other: Annotated[int, Field("last_other", least=-1, below="scored classes")]
    """With a budget: the latest label that was not the positive one."""

    def __init__(self, params: EvaluateParams, stream: Stream) -> None:
        require_labels(stream)
        self.windows = self._windows = prediction_windows(params, stream)
        overall = [f"overall_{measure}" for measure in _MEASURES]
        columns = [*_MEASURES[:5], overall[0], *_MEASURES[5:], *overall[1:]]
        super().__init__(stream.of, columns, ("precision", "accuracy"), self._windows.columns)
        self._places = [[*_MEASURES, *overall].index(name) for name in columns]
        self._has_confidence = any(each.name == "confidence" and is_number(each.type) for each in stream.schema)
        self._stream = stream.name
        self.columns_read = ["prediction", "actual", "confidence", *filter(None, [time_column(stream)])]
        self._classes = Vocabulary(2 * MAX_CLASSES, lambda _: BoxError(f"there are over {2 * MAX_CLASSES:,} classes"))
        self._tails = (Tail(np.int32), Tail(np.int32), Tail(np.uint8))
        self._window, self._overall = (
            _Counts(np.zeros((0, 3), np.int64), np.zeros((0, 1), np.int64), np.zeros(2, np.int64)) for _ in range(2)
        )
        self._guesses = np.full(2, -1, np.int64)
        self._by_name: Ints = np.empty(0, np.int64)
        """The classes' codes, which themselves depend on batching."""
        self._auc = None
        self._latest, self._so_far = np.full(2, np.nan), np.full(_EACH, np.nan)
        require_positive(params.positive, params.false_alarms)
        if params.false_alarms and not self._has_confidence:
            raise BoxError(f'false_alarms needs the column "confidence", which {stream.name} lacks', "false_alarms")
        self._budget, self._last_other = None, -1
        self.heed(params)

    def heed(self, params: EvaluateParams) -> None:
        """Take the parameters that may change during a run."""
        self._positive, self._false_alarms = params.positive, params.false_alarms
        self._budget = budget_for(params.positive if params.false_alarms else None, self._budget)

    @sizes
    def _sizes(self) -> dict[str, int]:
        return {"scored classes": len(self._classes), "outcomes": len(self._classes) + 1}

    @after_restore
    def _check(self) -> None:
        windows = self._windows
        span = (windows.seen if windows.window is None else windows.oldest, windows.seen)
        insist([(tail.first, tail.stop) == span for tail in self._tails], "rows")
        insist([within(tail.kept(), -1, len(self._classes)) for tail in self._tails[:2]], "rows")
        insist(self._auc is None or self._auc.span == span, "auc")
        self._sort_classes()

    @property
    def nbytes(self) -> int:
        areas = self._auc.nbytes if self._auc else 0
        return areas + total_bytes(
            *filter(None, [self._budget]), self._windows, self._classes, *self._tails, *self._window, *self._overall
        )

    @property
    def held_from(self) -> int | None:
        return self._windows.held_from

    def open(self) -> None:
        load_kernels(__name__, auc.__name__, Vocabulary.__module__)
        if self._budget:
            load_kernels(Budget.__module__)
        self._auc = auc.Auc(is_windowed=self._windows.window is not None) if self._has_confidence else None

    def cuts(self, results: Batch) -> list[int]:
        rows = _REPORTS_AT_ONCE * max(1, self._windows.every)
        return super().cuts(results) + (results.position[rows::rows].tolist() if self.reports_classes else [])

    def add(self, arrived: Batches) -> list[Report]:
        batch = arrived["results"]
        predicted, actual = (self._classes.encode(batch.rows.column(n)) for n in ("prediction", "actual"))
        confidence = as_matrix(batch.rows, ["confidence"]).ravel() if self._auc or self._budget else np.empty(0)
        return [self._scored(self._windows.add(batch), predicted, actual, confidence)]

    def finish(self) -> list[Report]:
        none = np.empty(0, np.int32)
        return [self._scored(self._windows.flush(), none, none, np.empty(0))]

    def summary(self) -> str:
        if not (rows := self.standing().rows):
            return "no labelled rows to score"
        latest = f"; in the last window, accuracy {percent(self._latest[0])}"
        if not self.rare_class():  # beside the rare class's own precision, the mean over classes would mislead
            latest += f" and precision {percent(self._latest[1])}"
        return f"accuracy {self._so_far[0]:.2%} over {rows:,} rows" + ("" if np.isnan(self._latest[0]) else latest)

    def standing(self) -> Standing:
        scores = dict(zip(_MEASURES, self._so_far.tolist(), strict=True))
        baselines = {name: {"accuracy": scores.pop(column)} for name, column in _BASELINES.items()}
        return Standing(int(self._overall.tallies[:, _ACTUAL].sum()), scores, baselines)

    def rare_class(self) -> RareClass | None:
        if (code := self._rare_code()) < 0:
            return None
        (hits, predicted, actual), rows = self._overall.tallies[code].tolist(), self.standing().rows
        shares = (actual, rows), (hits, predicted), (hits, actual), (2 * hits, predicted + actual)
        measures = [part / whole if whole else np.nan for part, whole in (*shares, (predicted - hits, rows - actual))]
        return RareClass(self._classes.texts[code], *measures)

    def trade_off(self) -> Floats2 | None:
        if not self._auc or (code := self._rare_code()) < 0 or not self._overall.tallies[code, _ACTUAL]:
            return None
        hits, false_alarms = self._auc.rows_from_surest(code)
        at = np.unique(np.searchsorted(hits, np.linspace(1, hits[-1], _CURVE_POINTS)))
        return np.column_stack((hits[at] / hits[-1], hits[at] / (hits + false_alarms)[at]))

    def warning(self) -> str:
        _, predicted, actual = self._overall.tallies.T
        texts, known = self._classes.texts, self._by_name.tolist()
        unsaid = [texts[code] for code in known if actual[code] and not predicted[code]]
        untrue = [texts[code] for code in known if predicted[code] and not actual[code]]
        if (predicted * actual).any():  # some labels do match, so only another spelling is worth a word
            both = set(map(_bare, unsaid)) & set(map(_bare, untrue))
            unsaid, untrue = ([text for text in each if _bare(text) in both] for each in (unsaid, untrue))
        if unsaid and untrue:
            theirs, ours = (listing([f'"{text}"' for text in each], 4) for each in (unsaid, untrue))
            return f"The labels do not match: the rows have {theirs} where {self.model} predicts {ours}."
        if self._positive is not None and actual.any() and self._rare_code() < 0:
            return absence_note(self._positive, texts)
        return ""

    def confusions(self) -> list[Confusion]:
        order = self._by_name
        classes, cells = tuple(self._classes.texts[code] for code in order), np.ix_(order, np.append(order + 1, 0))
        scopes = {"Confusion": self._overall} | ({"Recent confusion": self._window} if self._windows.window else {})
        behind = None if self._false_alarms else Behind(self._stream)  # a budget changes the predictions
        return [Confusion(title, classes, it.confusion[cells], behind) for title, it in scopes.items() if classes]

    def by_class(self) -> pa.RecordBatch:
        tallies = np.hstack((self._window.tallies, self._overall.tallies))[self._by_name]
        return pa.record_batch(self._class_columns(tallies)[0], schema=BY_CLASS)

    def _class_columns(self, tallies: Ints2) -> tuple[list[pa.Array], Ints]:
        """For runs of a line a class: the columns of the classes that had been scored by then, and their lines."""
        lines = np.flatnonzero(tallies[:, 3:].any(axis=1))
        names = self._classes.decode(self._by_name[lines % max(1, len(self._by_name))].astype(np.int32))
        measures = [*_class_measures(tallies[lines, :3]), *_class_measures(tallies[lines, 3:])]
        return [pa.repeat(self._label, len(lines)), names, *measures], lines

    def _averaged(self) -> Ints:
        if self._positive is None:
            return self._by_name
        return self._by_name[self._by_name == code_of(self._positive, self._classes.texts)]

    def _rare_code(self) -> int:
        """The positive class; or else the second commonest, if the commonest has nearly all the rows; or else -1."""
        if self._positive is not None:
            return code_of(self._positive, self._classes.texts)
        rows = self._overall.tallies[self._by_name, _ACTUAL]
        if np.count_nonzero(rows) < 2 or rows.sum() < _FEWEST_TO_JUDGE or rows.max() < _NEARLY_ALL * rows.sum():
            return -1
        return int(self._by_name[np.argsort(-rows, kind="stable")[1]])

    def _decided(self, predicted: Codes, actual: Codes, confidence: Floats) -> Codes:
        """What the budget makes of the predictions. An alarm that it withdraws becomes the last other label."""
        if not self._budget or not self._false_alarms:
            return predicted
        positive, confidence = code_of(self._budget.positive, self._classes.texts), np.clip(confidence, 0, 1)
        with np.errstate(divide="ignore"):
            odds = np.clip(np.log(confidence) - np.log1p(-confidence), -SUREST, SUREST)
        odds = np.where(predicted < 0, np.nan, np.where(predicted == positive, odds, -odds))
        is_other = (actual >= 0) & (actual != positive)
        cuts = self._budget.add(odds, is_other, self._false_alarms).running[:-1]
        others = np.append(self._last_other, actual[is_other])
        self._last_other, latest = int(others[-1]), others[np.cumsum(is_other) - is_other]
        decided = np.where(odds > cuts, positive, np.where((odds <= cuts) & (predicted == positive), latest, predicted))
        return decided.astype(np.int32)

    def _admit_classes(self) -> None:
        if new := len(self._classes) - len(self._by_name):
            self._window, self._overall = self._window.widened(new), self._overall.widened(new)
            self._sort_classes()

    def _sort_classes(self) -> None:
        texts = self._classes.texts
        self._by_name = np.array(sorted(range(len(texts)), key=texts.__getitem__), np.int64)

    def _scored(self, spans: Spans, predicted: Codes, actual: Codes, confidence: Floats) -> Report:
        """After the reports that are due comes a line for the rows so far, which is not reported."""
        self._admit_classes()
        windows, origin, counted = self._windows, self._tails[0].first, self._tails[0].stop
        decided = self._decided(predicted, actual, confidence)
        for tail, entries in zip(self._tails, _Rows(decided, actual, np.zeros(len(actual), np.uint8)), strict=True):
            tail.append(np.asarray(entries))
        firsts, stops = np.append(spans.first, windows.oldest), np.append(spans.stop, windows.seen)
        by_class = np.empty((len(spans) * len(self._by_name) if self.reports_classes else 0, 6), np.int64)
        scores = _score(
            self._window,
            self._overall,
            self._guesses,
            self._by_name,
            self._averaged(),
            _Rows(*(tail.kept() for tail in self._tails)),
            counted - origin,
            firsts - origin,
            stops - origin,
            by_class,
        )
        if self._auc:
            scores[:, _AUC::_EACH] = self._auc.add(predicted, actual, confidence, firsts, stops)
            self._auc = self._auc if self._auc.is_defined else None
        for tail in self._tails:
            tail.forget(windows.seen if windows.window is None else windows.oldest)
        if windows.window is not None:
            windows.check_size()
        self._so_far = scores[-1, _EACH:].copy()
        if len(spans):
            self._latest = scores[-2, :2].copy()
        report = self.report(spans, scores[:-1].T[self._places].T)
        if not self.reports_classes:
            return report
        columns, lines = self._class_columns(by_class)
        each = np.bincount(lines // max(1, len(self._by_name)), minlength=len(spans))
        return report._replace(classes=spans.report(self.class_schema, columns, each), classes_each=each)
