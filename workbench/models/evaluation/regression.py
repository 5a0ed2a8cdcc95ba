"""Scoring predicted numbers.

A window's sums are only ever added up, never taken from, so that an outlier leaves no trace once it has gone. Rows up
to a pivot each hold the sums from themselves to the pivot, and those since share one line of sums. A window is one
line of each kind. When it starts after the pivot, the pivot moves to its end. Each row is so added twice at most.
"""

from typing import Annotated

import numpy as np

from workbench.core.base.figures import count
from workbench.core.base.kernels import Floats, Floats2, Ints, inlined, kernel, load_kernels
from workbench.core.base.state import AS_OPENED, Field, after_restore, insist, stateful, within
from workbench.core.box.box import Batches, total_bytes
from workbench.core.rows.batch import Forecasts, Stream
from workbench.core.rows.columns import as_matrix
from workbench.core.rows.tail import Tail
from workbench.core.rows.timeline import time_column
from workbench.core.rows.windows import Spans, Windows
from workbench.models.classify.predictions import require_labels
from workbench.models.scoring import EvaluateParams, Report, Scorer, Standing, amount, prediction_windows

_OWN = ("mae", "rmse", "r2")
_BASELINES = {"running-mean baseline": "running_mean", "last-value baseline": "last_value"}
_FORECAST_BASELINES = {"running-mean baseline": "running_mean", "seasonal naive baseline": "seasonal_naive"}
_EACH = len(_OWN) + 2 * len(_BASELINES)

# A line of sums. The target's mean is `_ANCHOR`, one of its values, plus `_OFFSET`, which keeps the digits of a target
# that is far from 0. `_SPREAD` is its squared deviations. The model and the two baselines each have absolute and
# squared errors, and the baselines have made `_GUESSES`.
_ROWS, _ANCHOR, _OFFSET, _SPREAD, _GUESSES, _MODEL = range(6)
_MEAN, _LAST, _WIDTH = _MODEL + 2, _MODEL + 4, _MODEL + 6
_OVERALL, _SINCE_PIVOT, _WINDOW = range(3)
_LABELLED, _FIRST, _TOTAL, _PREVIOUS = range(4)


@inlined
def _merge(sums: Floats2, into: int, others: Floats2, line: int) -> None:
    """Add one line of sums to another, by the formula of Chan, Golub and LeVeque."""
    before, added = sums[into, _ROWS], others[line, _ROWS]
    if not added:
        return
    if not before:
        sums[into, _ANCHOR] = others[line, _ANCHOR]
    gap = (others[line, _ANCHOR] - sums[into, _ANCHOR]) + (others[line, _OFFSET] - sums[into, _OFFSET])
    step = gap * (added / (before + added))
    sums[into, _ROWS] += added
    sums[into, _OFFSET] += step
    sums[into, _SPREAD] += gap * step * before
    for column in range(_SPREAD, _WIDTH):
        sums[into, column] += others[line, column]


@inlined
def _measure(sums: Floats2, line: int, scores: Floats2, report: int, at: int) -> None:
    """As in scikit-learn, the R² of a constant target is 1 if it was hit exactly, and otherwise 0."""
    rows, squares, spread = sums[line, _ROWS], sums[line, _MODEL + 1], sums[line, _SPREAD]
    scores[report, at], scores[report, at + 1] = sums[line, _MODEL] / rows, np.sqrt(squares / rows)
    scores[report, at + 2] = np.nan if rows < 2 else 1 - squares / spread if spread else 0.0 if squares else 1.0
    for place, column in ((at + 3, _MEAN), (at + 5, _LAST)):
        scores[report, place] = sums[line, column] / sums[line, _GUESSES]
        scores[report, place + 1] = np.sqrt(sums[line, column + 1] / sums[line, _GUESSES])


@kernel
def _lines(past: Floats, values: Floats2) -> tuple[Floats2, int]:
    """The sums of each pair of prediction and actual by itself, and how many have only the latter.

    A third column of `values` is a forecast's naive guess, which stands in for the previous value.
    `past` is what the baselines know: how many rows were labelled, the first, the total above that, and the previous.
    """
    lines, unpredicted = np.zeros((len(values), _WIDTH)), 0
    for row in range(len(values)):
        predicted, actual = values[row, 0], values[row, 1]
        if np.isnan(actual):
            continue
        if not past[_LABELLED]:
            past[_FIRST] = past[_PREVIOUS] = actual
        if np.isnan(predicted):
            unpredicted += 1
        else:
            lines[row, _ROWS], lines[row, _ANCHOR], lines[row, _GUESSES] = 1, actual, past[_LABELLED] > 0
            from_mean = actual - past[_FIRST] - past[_TOTAL] / max(past[_LABELLED], 1)
            naive = values[row, 2] if values.shape[1] > 2 else past[_PREVIOUS]
            for column, error in ((_MODEL, actual - predicted), (_MEAN, from_mean), (_LAST, actual - naive)):
                lines[row, column], lines[row, column + 1] = abs(error), error * error
        past[_LABELLED] += 1
        past[_TOTAL] += actual - past[_FIRST]
        past[_PREVIOUS] = actual
    return lines, unpredicted


@kernel
def _score(sums: Floats2, lines: Floats2, counted: int, pivot: int, firsts: Ints, stops: Ints) -> tuple[Floats2, int]:
    """Add on to each of `stops`, and measure from its `firsts` and overall. Also returns where the pivot is then."""
    scores = np.empty((len(stops), 2 * _EACH))
    for report in range(len(stops)):
        first, stop = firsts[report], stops[report]
        for row in range(counted, stop):
            _merge(sums, _OVERALL, lines, row)
            _merge(sums, _SINCE_PIVOT, lines, row)
        counted = stop
        if first > pivot:
            for row in range(stop - 2, first - 1, -1):
                _merge(lines, row, lines, row + 1)
            sums[_SINCE_PIVOT], pivot = 0, stop
        for column in range(_WIDTH):
            sums[_WINDOW, column] = sums[_SINCE_PIVOT, column]
        if 0 <= first < pivot:
            _merge(sums, _WINDOW, lines, first)
        _measure(sums, _WINDOW, scores, report, 0)
        _measure(sums, _OVERALL, scores, report, _EACH)
    return scores, pivot


@stateful("regression scorer")
class RegressionScorer(Scorer):
    """A row that lacks either number takes up room in the window but is not scored. It keeps 88 bytes a row."""

    compared = "rmse"

    _windows: Annotated[Windows, Field("windows")]
    _lines: Annotated[Tail, Field("lines")]
    _sums: Annotated[Floats2, Field("sums", shape=AS_OPENED)]
    _past: Annotated[Floats, Field("past", shape=AS_OPENED)]
    _pivot: Annotated[int, Field("pivot")]
    _unpredicted: Annotated[int, Field("unpredicted")]
    _latest_rmse: Annotated[float, Field("latest_rmse")]

    def __init__(self, params: EvaluateParams, stream: Stream) -> None:
        require_labels(stream)
        self.windows = self._windows = prediction_windows(params, stream)
        is_forecast = isinstance(stream.about, Forecasts) and "naive" in stream.schema.names
        self._columns = ("prediction", "actual", "naive") if is_forecast else ("prediction", "actual")
        self._baselines = _FORECAST_BASELINES if is_forecast else _BASELINES
        self.subject = "forecasts a series" if is_forecast else "predicts numbers"
        self.baselines = tuple((name, f"{column}_rmse") for name, column in self._baselines.items())
        self._measures = (*_OWN, *(f"{column}_{error}" for column in self._baselines.values() for error in _OWN[:2]))
        measures = (*self._measures, *(f"overall_{measure}" for measure in self._measures))
        super().__init__(stream.of, measures, ("r2",), self._windows.columns)
        self.columns_read = [*self._columns, *filter(None, [time_column(stream)])]
        self.amounts = tuple(measure for measure in measures if not measure.endswith("r2"))
        self.drawn = ("rmse", "mae")
        self._lines, self._sums, self._past = Tail(np.float64, _WIDTH), np.zeros((3, _WIDTH)), np.zeros(4)
        self._pivot = self._unpredicted = 0
        self._latest_rmse = np.nan
        self._overall: Floats = np.full(_EACH, np.nan)

    @after_restore
    def _check(self) -> None:
        insist(self._lines.covers(self._oldest_needed(), self._windows.seen), "lines")
        insist(within(self._lines.kept()[:, _ROWS], 0, 2**63), "lines")
        insist(within(self._sums[:, _ROWS], 0, 2**63), "sums")
        scores, _ = _score(self._sums.copy(), self._lines.kept(), 0, 0, np.array([-1]), np.array([0]))
        self._overall = scores[0, _EACH:]

    @property
    def nbytes(self) -> int:
        return total_bytes(self._windows, self._lines)

    @property
    def held_from(self) -> int | None:
        return self._windows.held_from

    def open(self) -> None:
        load_kernels(__name__)

    def add(self, arrived: Batches) -> list[Report]:
        batch, counted = arrived["results"], self._windows.seen
        lines, unpredicted = _lines(self._past, as_matrix(batch.rows, self._columns))
        self._lines.append(lines)
        self._unpredicted += unpredicted
        if unpredicted:
            rows = count(self._unpredicted, "labelled row")
            self.notes[f"unpredicted by {self.model}"] = f"Not scored, as {self.model} gave no prediction: {rows}."
        return [self._scored(self._windows.add(batch), counted)]

    def finish(self) -> list[Report]:
        return [self._scored(self._windows.flush(), self._windows.seen)]

    def summary(self) -> str:
        if not (rows := int(self._sums[_OVERALL, _ROWS])):
            return "no labelled rows to score"
        mae, rmse, r2 = map(amount, self._overall[:3])
        latest = "" if np.isnan(self._latest_rmse) else f"; in the last window, RMSE {amount(self._latest_rmse)}"
        return f"RMSE {rmse} over {count(rows, 'row')}, MAE {mae} and R² {r2}{latest}"

    def standing(self) -> Standing:
        overall = dict(zip(self._measures, self._overall.tolist(), strict=True))
        baselines = {
            name: {error: overall[f"{column}_{error}"] for error in _OWN[:2]}
            for name, column in self._baselines.items()
        }
        return Standing(int(self._sums[_OVERALL, _ROWS]), {name: overall[name] for name in _OWN}, baselines)

    def _oldest_needed(self) -> int:
        return self._windows.seen if self._windows.window is None else self._windows.oldest

    def _scored(self, spans: Spans, counted: int) -> Report:
        """The last line only adds up the rest of the rows. To move the pivot there would let batching change sums."""
        windows, origin = self._windows, self._lines.first
        firsts, stops = np.append(spans.first, -1), np.append(spans.stop, windows.seen)
        scores, pivot = _score(
            self._sums, self._lines.kept(), counted - origin, self._pivot - origin, firsts - origin, stops - origin
        )
        self._pivot, self._overall = origin + pivot, scores[-1, _EACH:].copy()
        self._lines.forget(self._oldest_needed())
        if windows.window is not None:
            windows.check_size()
        if len(spans):
            self._latest_rmse = float(scores[-2, 1])
        return self.report(spans, scores[:-1])
