"""Finding breaks in level or slope, and where each began.

The values since the last break, less their cycles, are split at every place into two levels, and into two lines. The
best split is a break if it fits far better than none. These keep a series that only wanders or bends from breaking:

- Errors with an autocorrelation r count as (1 - r) / (1 + r) of their number.
- Two levels must also do better than a line, and two lines than a parabola. That simpler curve gets part of the credit.
- The smoother the errors are, the more a break must show beside the whole series' spread.

A test takes time in the number of values, so tests are spaced in proportion: under a microsecond a row.
"""

from typing import Annotated, NamedTuple

import numpy as np

from workbench.core.base.kernels import Floats, Floats2, Floats3, Ints, Ints2, inlined, kernel
from workbench.core.base.state import Field, after_restore, insist, record, stateful
from workbench.models.series import cycles, grid
from workbench.models.series.grid import BINS, DAY, USED, WIDTH, Grids
from workbench.models.series.method import Readings, SeriesMethod

AT, SERIES, BEFORE, AFTER, BEGAN, BEGAN_TIME, BEGAN_VALUE, IS_SLOPE = range(8)
"""Of a break. For a slope, BEFORE is where the old line would be by now, and AFTER where the new one is."""

_WINDOW, _TESTS, _FEWEST_BEFORE, _FEWEST_AFTER = 512, 24, 5, 6
_LEVEL_EVIDENCE, _SLOPE_EVIDENCE, _SIMPLER_CREDIT = 22.0, 25.0, 0.55
_PRIOR, _PRIOR_VALUES, _CARRIED_VALUES, _LEAST_UNLIKE = 0.5, 20, 200, 0.05
"""The autocorrelation is drawn towards a prior, and towards what it has been in this series."""
_MOST_BENDS, _BEND_DOUBT = 2, 6.0
"""A break is a bend if a quartic fits about as well. Only so many count, and none while a daily cycle may be unseen."""
_OLD = 8.0
"""Up to this many windows, an older series needs more evidence, as it is tested more often."""
_SMOOTH_SHARE, _CYCLE_SHARE, _SPREAD_VALUES, _WILD_STEPS = 0.015, 0.003, 2000, 2.0

_VALUE, _TIME, _ROW = range(3)
_SIZE, _DUE, _EARLIEST, _SEEN, _BENDS, _CARRIED = range(6)
"""Values in the window; how many there are at the next test; the first place to split; values and bends in all."""
_MEAN, _VARIANCE, _ALIKE = range(3)


@record("break windows")
class Windows(NamedTuple):
    lines: Annotated[Floats3, Field("lines", shape=("series", ...))]
    counts: Annotated[Ints2, Field("counts", shape=("series", ...), most=2**62)]
    spreads: Annotated[Floats2, Field("spreads", shape=("series", ...))]

    @after_restore
    def _check(self) -> None:
        insist(self.counts[:, _SIZE] <= _WINDOW, "counts")


@stateful("break finder")
class BreakFinder(SeriesMethod):
    own: Annotated[Windows, Field("windows")]

    def __init__(self, sensitivity: float) -> None:
        super().__init__()
        self._sensitivity = sensitivity
        counts = np.zeros((1, _CARRIED + 1), np.int64)
        self.own = Windows(np.zeros((1, _WINDOW, _ROW + 1)), counts, np.zeros((1, _ALIKE + 1)))

    def watch(self, readings: Readings) -> Floats2:
        found = np.empty((len(readings.values), IS_SLOPE + 1))
        return found[: _watch(self.grids, self.own, readings, self._sensitivity, found)]


@inlined
def _middle(one: float, two: float, three: float) -> float:
    return max(min(one, two), min(max(one, two), three))


@inlined
def _fit(sums: Floats2, first: int, stop: int, has_slope: bool) -> tuple[float, float, float]:
    """The squared errors of a level or a line, its value at place 0, and its slope."""
    count, total = float(stop - first), sums[stop, 0] - sums[first, 0]
    squares = sums[stop, 2] - sums[first, 2] - total * total / count
    if not has_slope:
        return squares, total / count, 0.0
    centre = (first + stop - 1) / 2
    moment = sums[stop, 1] - sums[first, 1] - centre * total
    slope = 12 * moment / (count * (count * count - 1))
    return squares - slope * moment, total / count - centre * slope, slope


@inlined
def _add_up(grids: Grids, series: int, lines: Floats2, values: Floats, sums: Floats2) -> None:
    """Fill in the values, less their cycles and with lone spikes pulled in, and their running sums."""
    steps = 0.0
    for at in range(len(values)):
        values[at] = lines[at, _VALUE] - grid.cycle_at(grids, series, lines[at, _TIME])
        steps += abs(values[at] - values[at - 1]) if at else 0.0
    last, base, reach = len(values) - 1, _middle(values[0], values[1], values[2]), _WILD_STEPS * steps / len(values)
    before, end = values[2], _middle(values[last - 2], values[last - 1], values[last])
    for at in range(len(values)):
        usual = base if not at else end if at == last else _middle(before, values[at], values[at + 1])
        before, values[at] = values[at], min(max(values[at], usual - reach), usual + reach) - base
        sums[at + 1, 0], sums[at + 1, 1] = sums[at, 0] + values[at], sums[at, 1] + at * values[at]
        sums[at + 1, 2] = sums[at, 2] + values[at] * values[at]
    sums[0, 3] = base


@inlined
def _bends(values: Floats) -> tuple[float, float]:
    """What a parabola takes off a line's squared errors, and what a quartic does, by Gram's orthogonal polynomials."""
    size, second, third, fourth = float(len(values)), 0.0, 0.0, 0.0
    one, two, three, four = _gram(size, 1), _gram(size, 2), _gram(size, 3), _gram(size, 4)
    for at in range(len(values)):
        x = at - (size - 1) / 2
        parabola = x * x - one
        cubic = x * (parabola - two)
        second, third = second + parabola * values[at], third + cubic * values[at]
        fourth += (x * cubic - three * parabola) * values[at]
    return second**2 / (size * one * two), (second**2 + (third**2 + fourth**2 / four) / three) / (size * one * two)


@inlined
def _gram(size: float, degree: int) -> float:
    """The squared norm of the polynomial of this degree, over that of the one before."""
    return degree**2 * (size**2 - degree**2) / (4 * (4 * degree**2 - 1))


@inlined
def _best_split(sums: Floats2, first: int, size: int, has_slope: bool) -> int:
    """Or 0, if it is too near the end to be sure of."""
    least, split = np.inf, 0
    for at in range(max(_FEWEST_BEFORE, first), size - 2):
        errors = _fit(sums, 0, at, has_slope)[0] + _fit(sums, at, size, has_slope)[0]
        if errors < least:
            least, split = errors, at
    return split if size - split >= _FEWEST_AFTER and sums[size, 2] else 0


@inlined
def _test(
    values: Floats, sums: Floats2, counts: Ints, spread: Floats, has_cycle: bool, has_slope: bool
) -> tuple[float, int, float, bool]:
    """The evidence for the best split over what is needed, its place, its autocorrelation, and if it is a bend."""
    size = len(values)
    split = _best_split(sums, counts[_EARLIEST], size, has_slope)
    if not split:
        return 0.0, 0, np.nan, False
    old_errors, old, old_slope = _fit(sums, 0, split, has_slope)
    new_errors, new, new_slope = _fit(sums, split, size, has_slope)
    errors, products, last = max(old_errors + new_errors, 1e-10 * sums[size, 2]), 0.0, 0.0
    for at in range(size):
        error = values[at] - (old + old_slope * at if at < split else new + new_slope * at)
        products, last = products + error * last, error
    age, carried = max(1.0, counts[_SEEN] / _WINDOW), counts[_CARRIED]
    alike = products / errors * (size + 3) + 1 + spread[_ALIKE] * carried + _PRIOR * _PRIOR_VALUES
    alike = min(max(alike / (size + carried + _PRIOR_VALUES), 0.0), 1 - _LEAST_UNLIKE / min(age, _OLD))
    unsplit, line, (parabola, quartic) = _fit(sums, 0, size, has_slope)[0], _fit(sums, 0, size, True)[0], _bends(values)
    if 2 * line < errors:
        return 0.0, split, alike, True
    is_bend = line - quartic < errors * (1 + _BEND_DOUBT / size * (1 + alike) / (1 - alike))
    unsplit -= _SIMPLER_CREDIT * (parabola if has_slope else unsplit - line)
    noise = max(errors, old_errors * (size - split) / split + new_errors * split / (size - split))  # as Welch's test
    noise += (_SMOOTH_SHARE * alike * alike + (_CYCLE_SHARE if has_cycle else 0.0)) * spread[_VARIANCE] * size
    # Between the log likelihood ratio and the F statistic, which smooth curves inflate.
    evidence = 4 * ((1 + max(unsplit - errors, 0.0) / noise) ** 0.25 - 1) * (size - 4) * (1 - alike) / (1 + alike)
    needed = (_SLOPE_EVIDENCE if has_slope else _LEVEL_EVIDENCE) * min(age, _OLD) ** 0.2
    return evidence / needed, split, alike, is_bend


@inlined
def _may_hide_a_day(grids: Grids, series: int, span: float) -> bool:
    """Whether the series is too young for a daily cycle to be known, which would show in a window of this span."""
    width = grids.clocks[series, WIDTH]
    return (
        width < DAY / 2
        and span > DAY / 24
        and grids.counts[series, USED] * width < 3 * DAY
        and not grids.counts[series, BINS]
    )


@inlined
def _drop(windows: Windows, series: int, dropped: int) -> None:
    lines, counts = windows.lines[series], windows.counts[series]
    counts[_SIZE] -= dropped
    counts[_DUE] = max(0, counts[_DUE] - dropped)
    for at in range(counts[_SIZE]):
        for field in range(_ROW + 1):
            lines[at, field] = lines[at + dropped, field]


@inlined
def _append(windows: Windows, series: int, value: float, time: float, row: float) -> None:
    lines, counts, spread = windows.lines[series], windows.counts[series], windows.spreads[series]
    if counts[_SIZE] == _WINDOW:
        _drop(windows, series, _WINDOW // 4)
        counts[_EARLIEST] = _WINDOW // 4  # earlier places have been tested with more values before them
    size = counts[_SIZE]
    lines[size, _VALUE], lines[size, _TIME], lines[size, _ROW] = value, time, row
    counts[_SIZE] += 1
    if size >= 2:
        counts[_SEEN] += 1
        gap = _middle(lines[size - 2, _VALUE], lines[size - 1, _VALUE], value) - spread[_MEAN]
        weight = 1 / min(counts[_SEEN], _SPREAD_VALUES)
        spread[_MEAN] += weight * gap
        spread[_VARIANCE] = (1 - weight) * (spread[_VARIANCE] + weight * gap * gap)


@kernel
def _watch(grids: Grids, windows: Windows, readings: Readings, sensitivity: float, found: Floats2) -> int:
    reported, scratch, sums = 0, np.empty(_WINDOW), np.zeros((_WINDOW + 1, 4))
    for at, series in enumerate(readings.series):
        if np.isnan(readings.values[at]):
            continue
        cycles.advance(grids, series, readings.times[at], readings.is_timed)
        grid.put(grids, series, readings.values[at])
        _append(windows, series, readings.values[at], readings.times[at], readings.rows[at])
        counts, lines = windows.counts[series], windows.lines[series]
        size = counts[_SIZE]
        if size < max(counts[_DUE], _FEWEST_BEFORE + _FEWEST_AFTER):
            continue
        counts[_DUE], values = size + 1 + size // _TESTS, scratch[:size]
        _add_up(grids, series, lines, values, sums)
        spread, has_cycle = windows.spreads[series], grids.counts[series, BINS] > 0
        level = _test(values, sums, counts, spread, has_cycle, False)
        slope = _test(values, sums, counts, spread, has_cycle, True)
        may_cycle = readings.is_timed and _may_hide_a_day(grids, series, readings.times[at] - lines[0, _TIME])
        bends_count = counts[_BENDS] < _MOST_BENDS and not may_cycle
        for_level = level[0] if bends_count or not level[3] else 0.0
        for_slope = slope[0] if (bends_count or not slope[3]) and not may_cycle else 0.0
        has_slope = for_slope > for_level
        _, split, alike, is_bend = slope if has_slope else level
        if sensitivity * max(for_level, for_slope) > 1:
            line = found[reported]
            line[AT], line[SERIES], line[IS_SLOPE] = at, series, has_slope
            line[BEGAN_VALUE], line[BEGAN_TIME], line[BEGAN] = lines[split]
            for field, first, stop in ((BEFORE, 0, split), (AFTER, split, size)):
                _, start, rise = _fit(sums, first, stop, has_slope)
                line[field] = sums[0, 3] + start + rise * (size - 1)
            spread[_ALIKE], counts[_CARRIED] = alike, min(size + counts[_CARRIED], _CARRIED_VALUES)
            _drop(windows, series, split)
            counts[_BENDS] += is_bend
            counts[_DUE] = counts[_EARLIEST] = 0
            reported += 1
        elif size > _WINDOW // 2 and level[1]:
            spread[_ALIKE], counts[_CARRIED] = level[2], _CARRIED_VALUES
    return reported
