"""Finding incidents: values that are further from what was expected than the series has been before.

The expected value is a slow level plus the cycles. Four measures are watched: the value's distance from that, its jump
from the last few values, and the distance's means over about 4 and 16 rows. A measure is surprising if it is beyond
chance for its spread, and also beyond precedent: past its highest recent peak, or twice its sixth highest. The first
rule keeps a spiky series quiet, and the second keeps a few great incidents from hiding the next. Peaks fade in weeks.
What came in a series' first day may come every day, so at that hour in its first week only the highest peak counts.

An incident lasts until the series has had no surprise for some hours. A meter that only rises is judged by its rate.
"""

from typing import Annotated, NamedTuple

import numpy as np

from workbench.core.base.kernels import Floats, Floats2, Floats3, inlined, kernel
from workbench.core.base.state import Field, record, stateful
from workbench.models.series import cycles, grid
from workbench.models.series.grid import DAY, PERIOD, SCATTER, STEP, Grids
from workbench.models.series.method import Readings, SeriesMethod

DISTANCE, JUMP, BRIEF_MEAN, LONG_MEAN, STUCK = range(5)
"""The measures, which are also the causes of an incident, and one more cause."""
_SPANS = np.array([1.0, 1.0, 4.0, 16.0])

AT, SERIES, HAS_ENDED, ROW, INSTANT, VALUE, EXPECTED, CAUSE, IS_ABOVE, IS_METER = range(10)
LAST_ROW, LAST_INSTANT, PEAK, SCORE = range(10, 14)
"""Of an incident: the reading at which it is reported, its series, and so on. The peak has the highest score."""

_DEVIATIONS, _PAST_HIGHEST, _PAST_LOWEST, _PEAKS = 4.5, 1.2, 2.0, 6
_WARM_UP, _YOUTH, _LEVEL_ROWS, _SPREAD_ROWS = 16, 50.0, 200, 1000
_FADING, _FASTER, _FADING_ROWS, _UNTIMED_FADING = 56 * DAY, 4.0, (1000.0, 20_000.0), 8000.0
"""The time in which the highest peak fades to 1/e, how much faster the others do, and the limits on that in rows."""
_HOUR = 3600.0
_REST, _REST_ROWS, _UNTIMED_REST = 4 * _HOUR, (4.0, 300.0), 24.0
_LINGERING = 0.6
"""An incident goes on while the score is above this."""
_COARSE_STEPS, _COARSE_SHARE, _CYCLE_SHARE = 2.5, 0.05, 0.03
"""A surprise must pass so many of the series' least steps, up to a share of its level, and a share of its cycle."""
_STUCK_ROWS, _STUCK_ODDS, _METER_RISES = 12, 20.0, 20

_RISES, _FALLS, _PREVIOUS, _PREVIOUS_TIME, _QUIET, _ROWS, _LEVEL, _RECENT, _SPREAD, _SWING = range(10)
_LEAST_STEP, _LAST, _RUN, _LONGEST_RUN, _REPEATS, _BEGAN, _ROUTINE_HOURS, _BLOCK = range(10, 18)
"""Of a series. Those from _ROWS on begin again when it is found to be a meter, or not to be."""
_NOW, _COUNT, _MEAN, _DEVIATION, _SIDES = range(5)
"""Of a measure. Each of the two sides then has its peak in this block of rows, and the highest earlier ones."""


@record("surprise")
class Surprises(NamedTuple):
    levels: Annotated[Floats2, Field("levels", shape=("series", ...))]
    measures: Annotated[Floats3, Field("measures", shape=("series", ...))]
    open: Annotated[Floats2, Field("open", shape=("series", ...))]
    """The incident that each series is in, if its SCORE is not 0."""


@stateful("incident finder")
class IncidentFinder(SeriesMethod):
    own: Annotated[Surprises, Field("surprises")]

    def __init__(self, sensitivity: float) -> None:
        super().__init__()
        self._sensitivity = sensitivity
        measures = np.zeros((1, len(_SPANS), _SIDES + 2 * (1 + _PEAKS)))
        self.own = Surprises(np.zeros((1, _BLOCK + 1)), measures, np.zeros((1, SCORE + 1)))

    def watch(self, readings: Readings) -> tuple[Floats2, Floats2]:
        """Each reading's expected value, low, high and score; and the incidents that began or ended."""
        bands, found = np.full((len(readings.values), 4), np.nan), np.empty((len(readings.values), SCORE + 1))
        return bands, found[: _watch(self.grids, self.own, readings, self._sensitivity, bands, found)]

    def unfinished(self) -> Floats2:
        series = np.flatnonzero(self.own.open[:, SCORE])
        found = self.own.open[series]
        found[:, SERIES] = series
        return found[np.argsort(found[:, ROW], kind="stable")]


@inlined
def _peaks(measure: Floats, is_below: bool) -> int:
    return _SIDES + 1 + _PEAKS if is_below else _SIDES


@inlined
def _limit(measure: Floats, span: float, is_below: bool, least: float, is_routine: bool) -> float:
    """How far from its mean the measure may go. A young one has more room."""
    first, count = _peaks(measure, is_below) + 1, measure[_COUNT] + 1
    precedent = _PAST_HIGHEST * measure[first]
    if span < _SPANS[LONG_MEAN] and measure[first + _PEAKS - 1] and not is_routine:
        precedent = min(precedent, _PAST_LOWEST * measure[first + _PEAKS - 1])
    by_chance = _DEVIATIONS * np.sqrt(np.pi / 2) * measure[_DEVIATION]
    return max(max(precedent, by_chance) * (1 + 2 * (span + 3) / count + (_YOUTH / count) ** 2), least)


@inlined
def _judge(measure: Floats, span: float, least: float, is_routine: bool) -> float:
    """The measure's distance from its mean, over its limit. Its mean and spread learn from it, up to that limit."""
    gap = measure[_NOW] - measure[_MEAN]
    size, limit = abs(gap), _limit(measure, span, gap < 0, least, is_routine)
    is_ready = measure[_COUNT] >= _WARM_UP + span
    tamed = min(size, limit) if is_ready and measure[_DEVIATION] else size
    measure[_COUNT] += 1
    weight = 1 / min(measure[_COUNT], _SPREAD_ROWS)
    measure[_MEAN] += weight * (tamed if gap > 0 else -tamed)
    if measure[_COUNT] > 1:
        measure[_DEVIATION] += weight * (tamed - measure[_DEVIATION])
        measure[_peaks(measure, gap < 0)] = max(measure[_peaks(measure, gap < 0)], size)
    return min(size / limit, 1e6) if is_ready and size else 0.0


@inlined
def _end_block(measures: Floats2, fading: float) -> None:
    """Each block of rows has one peak, so that one long incident does not set every precedent."""
    for measure in measures:
        for first in (_SIDES, _SIDES + 1 + _PEAKS):
            peak, measure[first] = measure[first], 0
            for at in range(first + 1, first + 1 + _PEAKS):
                measure[at] *= 1 - (fading if at == first + 1 else _FASTER * fading)
                peak, measure[at] = min(peak, measure[at]), max(peak, measure[at])


@inlined
def _is_meter(levels: Floats) -> bool:
    return levels[_RISES] >= _METER_RISES * max(1.0, levels[_FALLS])


@inlined
def _as_watched(
    grids: Grids, surprises: Surprises, series: int, time: float, value: float
) -> tuple[float, float, float]:
    """The value or a meter's rate, which may be NaN; and the base and scale that turn it back into a value."""
    levels, base, scale = surprises.levels[series], 0.0, 1.0
    was_meter = _is_meter(levels)
    if levels[_ROWS]:
        levels[_RISES] += value > levels[_PREVIOUS]
        levels[_FALLS] += value < levels[_PREVIOUS]
    if _is_meter(levels) != was_meter:
        grid.forget(grids, series)
        levels[_ROWS:] = 0
        surprises.measures[series] = 0
    if _is_meter(levels):
        base, scale = levels[_PREVIOUS], time - levels[_PREVIOUS_TIME]
        if not scale > 0:
            return np.nan, base, scale
    levels[_PREVIOUS], levels[_PREVIOUS_TIME] = value, time
    return (value - base) / scale, base, scale


@inlined
def _cycle(grids: Grids, surprises: Surprises, series: int, time: float, is_timed: bool) -> float:
    """What the cycles add now. When they change, the levels are moved to match."""
    levels, clock = surprises.levels[series], grids.clocks[series]
    period, before = clock[PERIOD], grid.cycle_at(grids, series, time)
    if not cycles.advance(grids, series, time, is_timed):
        return before
    cycle = grid.cycle_at(grids, series, time)
    levels[_RECENT] -= cycle - before
    if abs(clock[PERIOD] - period) > 0.01 * period:
        levels[_LEVEL] = grid.recent_level(grids, series, _LEVEL_ROWS, levels[_LEVEL])
        if clock[PERIOD] and 2 * clock[SCATTER] < levels[_SPREAD]:  # most of what was unexpected is explained
            levels[_SPREAD] = clock[SCATTER]
            for measure in (DISTANCE, BRIEF_MEAN, LONG_MEAN):
                surprises.measures[series, measure] = 0
    return cycle


@inlined
def _stuck(levels: Floats, value: float) -> float:
    """A score for the run of equal values that this one is in. It must be far past the longest, and past chance."""
    if value != levels[_LAST]:
        step, levels[_LAST] = abs(value - levels[_LAST]), value
        levels[_LEAST_STEP] = min(levels[_LEAST_STEP], step) if levels[_LEAST_STEP] else step
        levels[_REPEATS] += levels[_RUN]
        levels[_LONGEST_RUN], levels[_RUN] = max(levels[_LONGEST_RUN], levels[_RUN]), 0
        return 0.0
    levels[_RUN] += 1
    earlier = levels[_ROWS] - levels[_RUN]
    if earlier < _LEVEL_ROWS or 2 * levels[_REPEATS] > earlier:
        return 0.0
    by_chance = _STUCK_ODDS / np.log(earlier / (levels[_REPEATS] + 1))
    return min(1.01, levels[_RUN] / max(_STUCK_ROWS, 3 * levels[_LONGEST_RUN], by_chance))


@inlined
def _is_routine(levels: Floats, time: float) -> bool:
    """Whether the first day had a surprise within an hour or so of this time. Those hours are kept as bits."""
    hour, hours = int((time - levels[_BEGAN]) / _HOUR), int(levels[_ROUTINE_HOURS])
    around = (hours << 1 | hours << 25 | hours >> 23) >> hour % 24 & 0b111
    return 23 <= hour < 24 * (1 + _PEAKS) and around > 0


@inlined
def _score(
    levels: Floats, measures: Floats2, value: float, cycle: float, band: Floats, sensitivity: float, is_routine: bool
) -> int:
    """Fill in the band, and learn from the value. Returns the measure with the highest score."""
    if not levels[_ROWS]:
        levels[_LEVEL] = levels[_RECENT] = levels[_LAST] = value
    levels[_ROWS] += 1
    weight, distance = 1 / min(levels[_ROWS], _LEVEL_ROWS), value - cycle - levels[_LEVEL]
    levels[_SWING] += weight * (abs(cycle) - levels[_SWING])
    coarse = min(_COARSE_STEPS * levels[_LEAST_STEP] or np.inf, _COARSE_SHARE * abs(levels[_LEVEL]))
    least = max(coarse, _CYCLE_SHARE * levels[_SWING], 1e-6 * abs(levels[_LEVEL]))
    if measures[DISTANCE, _COUNT] > _WARM_UP:
        band[0] = cycle + levels[_LEVEL] + measures[DISTANCE, _MEAN]
        band[1] = band[0] - _limit(measures[DISTANCE], 1.0, True, least, is_routine) / sensitivity
        band[2] = band[0] + _limit(measures[DISTANCE], 1.0, False, least, is_routine) / sensitivity
    band[3], cause = _stuck(levels, value), STUCK
    for at in range(len(_SPANS)):
        now = value - cycle - levels[_RECENT] if at == JUMP else distance
        measures[at, _NOW] += (now - measures[at, _NOW]) * 2 / (_SPANS[at] + 1)
        score = sensitivity * _judge(measures[at], _SPANS[at], least, is_routine)
        if score > band[3]:
            band[3], cause = score, at
    if cause == JUMP and band[3] > 1 and not (value < band[1] or value > band[2]):  # only the jump is surprising
        band[0], reach = cycle + levels[_RECENT], abs(measures[JUMP, _NOW]) / band[3]
        band[1], band[2] = band[0] - reach, band[0] + reach
    levels[_SPREAD] += weight * (abs(distance) - levels[_SPREAD])
    levels[_LEVEL] += weight * min(max(distance, -3 * levels[_SPREAD]), 3 * levels[_SPREAD])
    levels[_RECENT] += (value - cycle - levels[_RECENT]) / 2
    return cause


@kernel
def _watch(
    grids: Grids, surprises: Surprises, readings: Readings, sensitivity: float, bands: Floats2, found: Floats2
) -> int:
    reported = 0
    for at, series in enumerate(readings.series):
        if np.isnan(readings.values[at]):
            continue
        levels, incident, band, time = surprises.levels[series], surprises.open[series], bands[at], readings.times[at]
        value, base, scale = _as_watched(grids, surprises, series, time, readings.values[at])
        if np.isnan(value):
            continue
        cycle = _cycle(grids, surprises, series, time, readings.is_timed)
        grid.put(grids, series, value)
        if not levels[_ROWS]:
            levels[_BEGAN] = time
        cause = _score(levels, surprises.measures[series], value, cycle, band, sensitivity, _is_routine(levels, time))
        for place in range(3):
            band[place] = base + scale * band[place]
        rest, fading = _UNTIMED_REST, _UNTIMED_FADING
        if readings.is_timed:
            rest = min(max(_REST / grids.clocks[series, STEP], _REST_ROWS[0]), _REST_ROWS[1])
            fading = min(max(_FADING / grids.clocks[series, STEP], _FADING_ROWS[0]), _FADING_ROWS[1])
        begins = band[3] > 1 and not incident[SCORE]
        if begins:
            incident[ROW], incident[INSTANT] = readings.rows[at], readings.instants[at]
            incident[VALUE], incident[EXPECTED] = readings.values[at], band[0]
            incident[CAUSE], incident[IS_METER], levels[_BLOCK] = cause, _is_meter(levels), 0
            measure = surprises.measures[series, min(cause, LONG_MEAN)]
            incident[IS_ABOVE] = measure[_NOW] > measure[_MEAN]
        if band[3] > max(1.0, incident[SCORE]):
            incident[PEAK], incident[SCORE] = readings.values[at], band[3]
        if band[3] > 1:
            incident[LAST_ROW], incident[LAST_INSTANT] = readings.rows[at], readings.instants[at]
            if readings.is_timed and 0 <= time - levels[_BEGAN] < DAY:
                levels[_ROUTINE_HOURS] = int(levels[_ROUTINE_HOURS]) | 1 << int((time - levels[_BEGAN]) / _HOUR)
        levels[_QUIET] = 0 if band[3] > _LINGERING else levels[_QUIET] + 1
        ends = incident[SCORE] > 0 and levels[_QUIET] > rest
        if begins or ends:
            for field in range(SCORE + 1):
                found[reported, field] = incident[field]
            found[reported, AT], found[reported, SERIES], found[reported, HAS_ENDED] = at, series, ends
            incident[SCORE] = 0 if ends else incident[SCORE]
            reported += 1
        levels[_BLOCK] += 1
        if levels[_BLOCK] >= min(rest, 1 + levels[_ROWS] / 8):
            _end_block(surprises.measures[series], levels[_BLOCK] / fading)
            levels[_BLOCK] = 0
    return reported
