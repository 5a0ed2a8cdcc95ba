"""Forecasting: least squares with forgetting, on the last few cells and those whole cycles before the target.

Every term is counted from the latest cell, so a new level needs no learning. One regression predicts the horizon, and
another the next cell, which fills gaps and is repeated to give the coming steps. Both are fitted again from the grid
when the cycles change. Large errors get less weight, as in Huber's regression.

The band is the recent mean error times a factor, which rises at each miss and falls at each hit, so that the share of
hits settles at the coverage whatever the errors are like.
"""

from typing import Annotated, NamedTuple

import numpy as np

from workbench.core.base.kernels import Floats, Floats2, Floats3, Floats4, Index, Ints, Ints2, Singles, inlined, kernel
from workbench.core.base.state import Field, after_restore, insist, record, stateful
from workbench.models.series import cycles, grid
from workbench.models.series.grid import (
    LATEST,
    MONTH,
    OFFSET,
    OPENED,
    ORIGIN,
    PERIOD,
    SHORTER,
    STEP,
    USED,
    WIDTH,
    Grids,
)
from workbench.models.series.method import Readings, SeriesMethod

PREDICTION, LOW, HIGH, NAIVE = range(4)
"""Of a forecast. A coming step has its time in the last place instead."""
MOST_STEPS = 1024
"""Cells are merged until the horizon is no more than this many."""

_CELLS, _OWN_TERMS, _CYCLE_TERMS, _TURNS = 4096, 6, 9, 8
_TERMS = _OWN_TERMS + 2 * _CYCLE_TERMS
_MEMORY, _SOLVE_EVERY, _RIDGE, _PRIOR_CELLS = 3000, 32, 1e-4, 2.0
_HUBER, _WILD_TERMS, _WILD_ERRORS = 1.5, 8.0, 12.0
_ERROR_CELLS, _FEWEST_ERRORS, _ADAPTING = 30, 5, 0.05

_NEXT, _HORIZON = range(2)
"""The two regressions."""
_WEIGHTS, _MOMENTS, _FIT = _TERMS, _TERMS + 1, _TERMS + 2
"""The lines of a regression that follow its Gram matrix."""
_LEARNT, _ERROR, _SIZE = range(3)
"""In its _FIT line: the cells learnt, and the means of the errors' sizes and of the terms'."""
_STEPS, _SHORT, _LONG, _WAS_WILD, _SINCE_AHEAD = range(5)
"""Of a series, in cells: the horizon and the two periods that the regressions are for."""
_SCORED, _ERRORS, _NAIVE_ERRORS, _BANDS, _HITS, _MEAN_ERROR, _LOG_FACTOR, _HAS_NEGATIVES, _WORST = range(9)
"""Of a band. The first five are totals."""


class _Asked(NamedTuple):
    steps: int
    seconds: float
    """One of these two is 0."""
    coverage: float


@record("forecast models")
class Models(NamedTuple):
    lags: Annotated[Ints2, Field("lags", shape=("series", ...), most=2**40)]
    regressions: Annotated[Floats4, Field("regressions", shape=("series", ...))]
    bands: Annotated[Floats2, Field("bands", shape=("series", ...))]
    made: Annotated[Floats3, Field("made", shape=("series", ...))]
    """A ring with the cell that each prediction is for, the prediction, and the band's half width."""

    @after_restore
    def _check(self) -> None:
        insist(self.lags[:, _STEPS] <= self.made.shape[1], "lags")
        insist(np.isfinite(self.bands) & (np.abs(self.bands[:, [_SCORED, _BANDS, _HITS]]) < 2**53).all(), "bands")


@stateful("forecaster")
class Forecaster(SeriesMethod):
    """The horizon is so many `steps`, or else `seconds`."""

    own: Annotated[Models, Field("models")]

    def __init__(self, steps: int, seconds: float, coverage: float) -> None:
        super().__init__(_CELLS)
        self._asked = _Asked(steps, seconds, coverage)
        lags, made = np.zeros((1, _SINCE_AHEAD + 1), np.int64), np.zeros((1, min(steps or MOST_STEPS, MOST_STEPS), 3))
        self.own = Models(lags, np.zeros((1, 2, _FIT + 1, _TERMS)), np.zeros((1, _WORST + 1)), made)

    def predict(self, readings: Readings, *, looks_ahead: bool) -> tuple[Floats2, Ints, Floats2]:
        """The forecast for each reading. If it `looks_ahead`, also the coming steps once a horizon, and where."""
        forecasts = np.full((len(readings.values), NAIVE + 1), np.nan)
        places, steps, done = [np.empty(0, np.int64)], [np.empty((0, NAIVE + 1))], 0
        while done < len(forecasts):
            done, is_due = _predict(self.grids, self.own, readings, done, self._asked, looks_ahead, forecasts)
            if is_due:
                steps.append(self.ahead(readings.series[done - 1]))
                places.append(np.full(len(steps[-1]), done - 1))
        return forecasts, np.concatenate(places), np.concatenate(steps)

    def ahead(self, series: int, *, to_draw: bool = False) -> Floats2:
        """The steps up to the horizon. A drawing goes on for at least a turn of the shorter cycle, or some steps."""
        steps, short = self.own.lags[series, [_STEPS, _SHORT]].tolist()
        if not (used := int(self.grids.counts[series, USED])):
            return np.empty((0, NAIVE + 1))
        steps = max(steps, min(short or used // 10, MOST_STEPS)) if to_draw else steps
        return _ahead(self.grids, self.own, series, steps, self._asked.coverage)

    def horizon_of(self, series: int) -> int:
        """In steps of its grid."""
        return int(self.own.lags[series, _STEPS])

    def on_calendar(self, series: Ints, times: Floats) -> Floats:
        """Coming times, with those of series that go by months moved to the latest row's place in its month."""
        clocks = self.grids.clocks[series]
        latest = (clocks[:, LATEST] * 1e6).astype("datetime64[us]")
        month = latest.astype("datetime64[M]")
        later = month + np.rint((times - clocks[:, LATEST]) / MONTH).astype(np.int64)
        is_last_day = (latest + np.timedelta64(1, "D")).astype("datetime64[M]") > month
        moved = latest - (month + is_last_day) + (later + is_last_day)
        return np.where(clocks[:, STEP] >= MONTH, moved.astype(np.int64) / 1e6, times)

    def errors_over_naive(self) -> Floats:
        return self.own.bands[:, _ERRORS] / np.maximum(self.own.bands[:, _NAIVE_ERRORS], 1e-300)

    def totals(self) -> tuple[int, float, float, float]:
        """Over all series: the rows scored, the mean error, the naive forecast's, and the share within the band."""
        scored, errors, naive, bands, hits = self.own.bands[:, : _HITS + 1].sum(axis=0).tolist()
        return int(scored), errors / (scored or 1), naive / (scored or 1), hits / bands if bands else np.nan


@inlined
def _turns_back(steps: int, period: int) -> int:
    """The cells in the fewest whole turns that span the horizon."""
    return period * ((steps + period - 1) // period) if period else 0


@inlined
def _add_cycle(cells: Singles, latest: int, steps: int, period: int, terms: Floats, first: int) -> None:
    """What happened around the target and the latest cell, a turn before, two turns before, and in earlier ones."""
    back = _turns_back(steps, period)
    if not period or latest - back < 1:
        return
    base, target = cells[latest], latest + steps
    for place, at in enumerate((target, target - 1, min(target + 1, latest + back), latest, latest - 1)):
        terms[first + place] = cells[at - back] - base
    back += period if latest - back >= period else 0
    terms[first + 5], terms[first + 6] = cells[target - back] - base, cells[latest - back] - base
    turns = max(1, min(_TURNS, (latest - back) // period + 1))
    at_target = at_latest = 0.0
    for turn in range(turns):
        at_target += cells[Index(target - back - turn * period)] - base
        at_latest += cells[Index(latest - back - turn * period)] - base
    terms[first + 7], terms[first + 8] = at_target / turns, at_latest / turns


@inlined
def _fill_terms(cells: Singles, latest: int, steps: int, lags: Ints, terms: Floats) -> None:
    for at in range(_TERMS):
        terms[at] = 0
    base = cells[latest]
    terms[0], terms[1], terms[2] = 1.0, cells[max(0, latest - 1)] - base, cells[max(0, latest - 2)] - base
    for place, stride in enumerate((1, 3, 13)):
        count, total = 8 if latest >= 7 * stride else latest // stride + 1, 0.0
        for at in range(count):
            total += cells[Index(latest - at * stride)] - base
        terms[3 + place] = total / count
    _add_cycle(cells, latest, steps, lags[_SHORT], terms, _OWN_TERMS)
    _add_cycle(cells, latest, steps, lags[_LONG], terms, _OWN_TERMS + _CYCLE_TERMS)


@inlined
def _change(regression: Floats2, terms: Floats) -> float:
    total = 0.0
    for at in range(_TERMS):
        total += regression[_WEIGHTS, Index(at)] * terms[Index(at)]
    return total


@kernel
def _solve(regression: Floats2, forgotten: float) -> None:
    """Cholesky's method, with a ridge that is large while there are few cells. Then the sums forget a little."""
    upper, left, weights = np.empty((_TERMS, _TERMS)), np.empty(_TERMS), regression[_WEIGHTS]
    ridge = 1 + _RIDGE + _PRIOR_CELLS / max(1.0, regression[_FIT, _LEARNT]) ** 1.5 * _TERMS**0.5
    for row in range(_TERMS):
        first, moment = row & ~3, regression[_MOMENTS, row]  # four go at once, so a few left of the diagonal do too
        for column in range(first, _TERMS):
            left[Index(column)] = regression[Index(column), row]
            regression[Index(column), row] *= 1 - forgotten
        left[row] *= ridge
        regression[_MOMENTS, row] *= 1 - forgotten
        for above in range(row):
            factor = upper[above, row]
            moment -= factor * weights[above]
            for column in range(first, _TERMS):
                left[Index(column)] -= factor * upper[above, Index(column)]
        pivot = np.sqrt(left[row]) if left[row] > 0 else np.inf
        for column in range(first, _TERMS):
            upper[row, Index(column)] = left[Index(column)] / pivot
        upper[row, row], weights[row] = pivot, moment / pivot
    for row in range(_TERMS - 1, -1, -1):
        for at in range(row + 1, _TERMS):
            weights[row] -= upper[row, Index(at)] * weights[Index(at)]
        weights[row] /= upper[row, row]


@inlined
def _learn(regression: Floats2, change: float, terms: Floats, lags: Ints) -> None:
    fit = regression[_FIT]
    error, size = abs(change - _change(regression, terms)), abs(change)
    for at in range(1, _TERMS):
        size = max(size, abs(terms[at]))
    weight = min(1.0, _HUBER * fit[_ERROR] / error) if fit[_ERROR] and error else 1.0
    weight *= min(1.0, _WILD_TERMS * fit[_SIZE] / size) ** 2 if fit[_SIZE] and size else 1.0
    fit[_LEARNT] += 1
    for field, now in ((_ERROR, error), (_SIZE, size)):
        fit[field] += (min(now, _WILD_TERMS * fit[field] or np.inf) - fit[field]) / min(fit[_LEARNT], 100)
    for row in range(_TERMS if lags[_LONG] else _OWN_TERMS + _CYCLE_TERMS if lags[_SHORT] else _OWN_TERMS):
        weighted, line = weight * terms[row], regression[row]
        regression[_MOMENTS, row] += weighted * change
        for column in range((row | 3) + 1):  # only the lower half is read, and four go at once
            line[column] += weighted * terms[column]
    learnt = int(fit[_LEARNT])
    if not learnt % _SOLVE_EVERY or _FEWEST_ERRORS < learnt < 2 * _SOLVE_EVERY:
        _solve(regression, 0.0 if learnt % _SOLVE_EVERY else _SOLVE_EVERY / _MEMORY)


@kernel
def _learn_cells(
    regression: Floats2, cells: Singles, first: int, stop: int, steps: int, lags: Ints, terms: Floats
) -> None:
    for target in range(max(first, steps), stop):
        _fill_terms(cells, target - steps, steps, lags, terms)
        _learn(regression, cells[target] - cells[target - steps], terms, lags)


@inlined
def _half_width(band: Floats, coverage: float) -> float:
    """The factor starts as that of Laplace errors."""
    return -np.log(1 - coverage) * np.exp(band[_LOG_FACTOR]) * band[_MEAN_ERROR]


@inlined
def _write(line: Floats, band: Floats, middle: float, half_width: float) -> None:
    """A series that has never been negative is not forecast to be."""
    for field, value in ((PREDICTION, middle), (LOW, middle - half_width), (HIGH, middle + half_width)):
        line[field] = 0.0 if value < 0 and not band[_HAS_NEGATIVES] else value


@inlined
def _calibrate(band: Floats, error: float, half_width: float, steps: int, coverage: float) -> None:
    """News of a miss comes a horizon late, and misses then come in runs, so a long horizon adapts slowly."""
    band[_SCORED] += 1
    root = np.sqrt(np.sqrt(steps))
    tamed = min(error, _WILD_TERMS * band[_MEAN_ERROR] or np.inf)
    band[_MEAN_ERROR] += (tamed - band[_MEAN_ERROR]) / min(band[_SCORED], _ERROR_CELLS * steps / root)
    band[_ERRORS] += error
    band[_BANDS] += half_width >= 0
    band[_HITS] += error <= half_width
    if half_width > 0:
        band[_LOG_FACTOR] += _ADAPTING / root * ((error > half_width) - (1 - coverage))
        band[_LOG_FACTOR] = min(max(band[_LOG_FACTOR], -5.0), 5.0)


@inlined
def _refit(grids: Grids, models: Models, series: int, asked: _Asked, terms: Floats) -> bool:
    """Bring the horizon and the periods up to date. If they have changed, learn from all cells but the newest.

    Returns whether they or the cells have changed.
    """
    clock, lags, cells = grids.clocks[series], models.lags[series], grids.cells[series]
    horizon = asked.seconds or asked.steps * clock[STEP]
    counts, width = grids.counts[series], clock[WIDTH]
    while horizon / clock[WIDTH] > MOST_STEPS + 0.5 and grid.knows_step(grids, series) and counts[USED] > 1:
        grid.merge_pairs(grids, series)
    steps = int(min(max(horizon / clock[WIDTH] + 0.5, 1), models.made.shape[1]))
    short = grid.in_cells(grids, series, clock[SHORTER] or clock[PERIOD])
    long = grid.in_cells(grids, series, clock[PERIOD]) if clock[SHORTER] else 0
    if (steps, short, long) != (lags[_STEPS], lags[_SHORT], lags[_LONG]):
        lags[_STEPS], lags[_SHORT], lags[_LONG] = steps, short, long
        for kind in range(2 if steps > 1 else 1):
            regression, ahead = models.regressions[series, kind], steps if kind == _HORIZON else 1
            regression[:] = 0
            first = ahead + _turns_back(ahead, max(short, long)) + 1  # the first cell that has all its terms
            first = first if first + _TERMS < counts[USED] else 0
            _learn_cells(regression, cells, first, counts[USED] - 1, ahead, lags, terms)
        return True
    return clock[WIDTH] != width


@inlined
def _close(grids: Grids, models: Models, series: int, asked: _Asked, terms: Floats, has_terms: bool) -> None:
    """The newest cell is complete. Fill it in if it is empty, or else learn from it. Then predict the horizon.

    It leaves the `terms` of that prediction. If it `has_terms`, they are those that predict the newest cell.
    """
    cells, lags, band = grids.cells[series], models.lags[series], models.bands[series]
    latest, next_fit = grids.counts[series, USED] - 1, models.regressions[series, _NEXT]
    is_empty, guess = np.isnan(cells[latest]), 0.0
    if latest:
        if not has_terms:
            _fill_terms(cells, latest - 1, 1, lags, terms)
        guess = cells[latest - 1] + _change(next_fit, terms)
    error = 0.0 if is_empty else abs(cells[latest] - guess)
    is_wild = error > max(_WILD_ERRORS * next_fit[_FIT, _ERROR], 3 * band[_WORST]) and latest > _ERROR_CELLS
    lags[_WAS_WILD] = is_wild and not lags[_WAS_WILD]  # one alone would echo through the coming cycles
    band[_WORST] = max(band[_WORST] * (1 - 1 / _MEMORY), error)
    if is_empty or lags[_WAS_WILD]:
        cells[latest] = min(max(guess, -1e30), 1e30)
    is_refitted = _refit(grids, models, series, asked, terms)
    latest, steps = grids.counts[series, USED] - 1, lags[_STEPS]
    if latest and not is_empty:
        if is_refitted:
            _learn_cells(next_fit, cells, latest, latest + 1, 1, lags, terms)
        else:
            _learn(next_fit, cells[latest] - cells[latest - 1], terms, lags)
        if steps > 1:
            _learn_cells(models.regressions[series, _HORIZON], cells, latest, latest + 1, steps, lags, terms)
    _fill_terms(cells, latest, steps, lags, terms)
    target = grids.counts[series, OPENED] + steps
    made, change = models.made[series, target % steps], _change(models.regressions[series, int(steps > 1)], terms)
    made[0], made[1] = target, grids.clocks[series, OFFSET] + cells[latest] + change
    made[2] = _half_width(band, asked.coverage) if band[_SCORED] >= _FEWEST_ERRORS else np.nan


@inlined
def _follow(
    grids: Grids,
    models: Models,
    readings: Readings,
    start: int,
    asked: _Asked,
    looks_ahead: bool,
    forecasts: Floats2,
    terms: Floats,
) -> tuple[int, bool]:
    """The body of `_predict`. It is apart so that its many views of arrays cost no counting of references."""
    closed = (-1, -1)  # the series and the cell that the terms predict
    for at in range(start, len(readings.series)):
        series, time, value = readings.series[at], readings.times[at], readings.values[at]
        counts, lags, line = grids.counts[series], models.lags[series], forecasts[at]
        if np.isnan(time) or (np.isnan(value) and not counts[USED]):
            continue
        grid.note_time(grids, series, time)
        if not counts[USED]:
            lags[:], models.made[series, :, 0] = 0, 0
        while grid.is_ahead(grids, series, time):
            if counts[USED]:
                _close(grids, models, series, asked, terms, closed == (series, counts[USED] - 1))
                closed = (series, counts[USED] if lags[_STEPS] == 1 else -1)
                if cycles.is_due(grids, series):
                    cycles.review(grids, series, readings.is_timed)
                    closed = (-1, -1)
            if grid.is_ahead(grids, series, time):  # cells may have been merged
                grid.open_cell(grids, series)
                lags[_SINCE_AHEAD] += 1
        steps = max(1, lags[_STEPS])
        made = models.made[series, counts[OPENED] % steps]
        if made[0] == counts[OPENED]:
            _write(line, models.bands[series], made[1], made[2])
            then = counts[USED] - 1 - _turns_back(steps, lags[_LONG] or lags[_SHORT] or 1)
            line[NAIVE] = grids.clocks[series, OFFSET] + grids.cells[series, max(0, then)]
            if not np.isnan(value):
                _calibrate(models.bands[series], abs(value - made[1]), made[2], steps, asked.coverage)
                models.bands[series, _NAIVE_ERRORS] += abs(value - line[NAIVE])
        if not np.isnan(value):
            grid.put(grids, series, value)
            models.bands[series, _HAS_NEGATIVES] = value < 0 or models.bands[series, _HAS_NEGATIVES] != 0
            if looks_ahead and lags[_STEPS] and lags[_SINCE_AHEAD] >= steps:
                lags[_SINCE_AHEAD] = 0
                return at + 1, True
    return len(readings.series), False


@kernel
def _predict(
    grids: Grids, models: Models, readings: Readings, start: int, asked: _Asked, looks_ahead: bool, forecasts: Floats2
) -> tuple[int, bool]:
    """Returns how many readings are done, and whether it stopped because the last one's coming steps are due."""
    return _follow(grids, models, readings, start, asked, looks_ahead, forecasts, np.empty(_TERMS))


@kernel
def _ahead(grids: Grids, models: Models, series: int, steps: int, coverage: float) -> Floats2:
    """The band widens as an error of one step would spread, from that of one step to that of the horizon."""
    clock, lags, regression = grids.clocks[series], models.lags[series], models.regressions[series, _NEXT]
    used, terms, coming = grids.counts[series, USED], np.empty(_TERMS), np.empty((steps, NAIVE + 1))
    cells, echo = np.empty(used + steps, np.float32), np.zeros(used + steps, np.float32)
    for at in range(used):
        cells[at] = grids.cells[series, at]
    spreads = np.ones(steps)
    for at in range(used - 1, used + steps):
        if at >= used or np.isnan(cells[at]):
            _fill_terms(cells, max(0, at - 1), 1, lags, terms)
            cells[at] = cells[max(0, at - 1)] + _change(regression, terms)
        if at > used:
            _fill_terms(echo, at - 1, 1, lags, terms)
            echo[at] = echo[at - 1] + _change(regression, terms) - regression[_WEIGHTS, 0]
            spreads[at - used] = np.sqrt(spreads[at - used - 1] ** 2 + echo[at] ** 2)
        elif at == used:
            echo[at] = 1
    band = models.bands[series]
    half_width = _half_width(band, coverage) if band[_SCORED] >= _FEWEST_ERRORS else np.nan
    for step in range(steps):
        middle = clock[OFFSET] + cells[used + step]
        reach = half_width * spreads[step] / spreads[min(max(lags[_STEPS], 1), steps) - 1]
        _write(coming[step], band, middle, reach)
        coming[step, NAIVE] = clock[ORIGIN] + (used + step) * clock[WIDTH]
    return coming
