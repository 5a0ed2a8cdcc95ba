"""Finding a series' cycles in its grid, with no period given.

The candidates are those of the calendar, and the strongest peak of the autocorrelation. One is a cycle if the other
turns predict each turn better than a moving mean does, by more than chance allows for errors that are so alike. A
longer cycle, such as a week of days, is then sought in what is left. Periods are in cells here, and need not be whole.

The search is made again whenever the grid has grown by a quarter, at well under a microsecond a cell.
"""

import numpy as np

from workbench.core.base.kernels import Floats, Singles, inlined, kernel
from workbench.models.series import grid
from workbench.models.series.grid import (
    BINS,
    DAY,
    MONTH,
    OFFSET,
    OPENED,
    ORIGIN,
    PERIOD,
    PHASE,
    REVIEWED,
    SCATTER,
    SHORTER,
    STEP,
    USED,
    WIDTH,
    Grids,
)

_CALENDAR = np.array([60, 3600, DAY, 7 * DAY, 12 * MONTH])
_FEWEST_CELLS, _SHORTEST = 16, 1.99
_EVIDENCE_FOR_CALENDAR, _EVIDENCE_FOR_OTHERS = 3.0, 10.0
"""Log likelihood ratios. The other candidate is the best of many, so it needs more."""
_LEAST_GAIN = 0.02
_MOST_TURNS = 15
_SMOOTHED_SHARE = 48
_LONGEST_REACH, _MOST_MERGED = 28 * DAY, 16
"""Cells are merged until the grid holds this much time or, in a series without times, each has this many rows."""


@kernel
def _detrended(values: Floats, tamed: Floats, period: float) -> Floats:
    """The values less the mean of the tamed ones over the turn around each."""
    size, span = len(values), min(int(period + 0.5), len(values))
    left, total, count = np.empty(size), 0.0, 0
    for at in range(span):
        if not np.isnan(tamed[at]):
            total, count = total + tamed[at], count + 1
    for at in range(size):
        gone = at - span // 2 - 1
        if gone >= 0 and gone + span < size:
            if not np.isnan(tamed[gone]):
                total, count = total - tamed[gone], count - 1
            if not np.isnan(tamed[gone + span]):
                total, count = total + tamed[gone + span], count + 1
        left[at] = values[at] - total / count if 3 * count >= span else np.nan
    return left


@kernel
def _gain(values: Floats, period: float) -> tuple[float, float]:
    """The log of how many times smaller the errors are with this cycle, and how many independent errors show that."""
    left, bins = _detrended(values, values, period), int(period + 0.5)
    totals, counts, owners = np.zeros(bins), np.zeros(bins), np.empty(len(left), np.int64)
    place, pace = 0.5, bins / period
    for at in range(len(left)):
        owners[at] = min(int(place), bins - 1)
        place += pace - bins if place + pace >= bins else pace
        if not np.isnan(left[at]):
            totals[owners[at]] += left[at]
            counts[owners[at]] += 1
    plain = cyclic = squares = products = last = cells = 0.0
    for at in range(len(left)):
        if not np.isnan(left[at]) and counts[owners[at]] > 1:
            error = left[at] - (totals[owners[at]] - left[at]) / (counts[owners[at]] - 1)
            plain, cyclic, cells = plain + abs(left[at]), cyclic + abs(error), cells + 1
            squares, products, last = squares + error * error, products + error * last, error
    filled = shared = 0.0
    for count in counts:
        filled, shared = filled + min(count, 1.0), shared + (1.0 if count > 1 else 0.0)
    if cells < 1.5 * bins * (filled / bins) or not plain > 0:
        return 0.0, 0.0
    alike = min(max(products / squares, 0.0), 0.98) if squares else 0.0
    return np.log(plain / (cyclic + 1e-3 * plain)), (cells - shared) * (1 - alike) / (1 + alike)


@inlined
def _median(values: Floats, size: int) -> float:
    """Of the first few, which it sorts."""
    for at in range(1, size):
        value, place = values[at], at
        while place and values[place - 1] > value:
            values[place], place = values[place - 1], place - 1
        values[place] = value
    return (values[(size - 1) // 2] + values[size // 2]) / 2


@kernel
def _profile(left: Floats, period: float) -> Singles:
    """The median of the latest turns at each phase. It is smoothed, except where it stands out from its noise."""
    bins, found = int(period + 0.5), np.empty(_MOST_TURNS)
    medians, scatter, compared, turns = np.zeros(bins), 0.0, 0, 0
    for phase in range(bins):
        size, first = 0, phase * period / bins
        for turn in range(int((len(left) - 1 - first) / period), -1, -1):
            value = left[min(int(first + turn * period + 0.5), len(left) - 1)]
            if size < _MOST_TURNS and not np.isnan(value):
                found[size], size = value, size + 1
        medians[phase] = _median(found, size) if size else medians[phase - 1]
        if size > 1:
            scatter, compared = scatter + found[3 * size // 4] - found[(size - 1) // 4], compared + 1
            turns += size
    noise = 3 * scatter / np.sqrt(turns * compared) if compared else 0.0
    profile, reach = np.empty(bins, np.float32), bins // _SMOOTHED_SHARE
    total = medians[: reach + 1].sum() + medians[bins - reach :].sum()
    for phase in range(bins):
        smooth = total / (2 * reach + 1)
        profile[phase] = smooth if abs(medians[phase] - smooth) <= noise else medians[phase]
        total += medians[phase + reach + 1 - bins if phase + reach + 1 < 2 * bins else 0] - medians[phase - reach]
    return profile


@inlined
def _add_products(values: Singles, sums: Singles) -> None:
    """Of each of the first eight values with those at every lag after it. A sum is then stored only once for eight."""
    a, b, c, d, e, f, g, h = values[0], values[1], values[2], values[3], values[4], values[5], values[6], values[7]
    for lag in range(len(sums)):
        early = a * values[lag] + b * values[lag + 1] + c * values[lag + 2] + d * values[lag + 3]
        sums[lag] += early + (e * values[lag + 4] + f * values[lag + 5] + g * values[lag + 6] + h * values[lag + 7])


@kernel
def _strongest_lag(values: Floats) -> float:
    """The lag at which the autocorrelation has risen most from its lowest so far, once a trend is taken out."""
    left, size = _detrended(values, values, len(values) / 2), len(values)
    known, sums = np.zeros(size + size // 2 + 1 + 8, np.float32), np.zeros(size // 2 + 1, np.float32)
    scale = 0.0
    for value in left:
        scale = abs(value) if abs(value) > scale else scale
    for at in range(size):
        known[at] = 0.0 if np.isnan(left[at]) else left[at] / scale
    for at in range(0, size, 8):
        _add_products(known[at:], sums[: size - at])
    lowest, best, most = sums[0], 0, 0.0
    for lag in range(1, len(sums) - 1):
        lowest = min(lowest, sums[lag])
        if sums[lag] - lowest > 1.05 * most or (sums[lag] - lowest > most and lag < 1.5 * best):
            best, most = lag, sums[lag] - lowest
    return float(best)


@kernel
def _refined(values: Floats, period: float) -> float:
    """Gauss-Newton steps: with a period that is off, the errors follow the profile's slope, more so at either end."""
    for _ in range(3):
        left = _detrended(values, values, period)
        profile, along, squares = _profile(left, period), 0.0, 0.0
        reach, middle = max(0.5, period / 16), len(left) - min(len(left), _MOST_TURNS * period) / 2
        for at in range(max(0, int(2 * middle) - len(left)), len(left)):
            if not np.isnan(left[at]):
                rise = grid.at_phase(profile, (at + reach) / period) - grid.at_phase(profile, (at - reach) / period)
                pull = rise / (2 * reach) * (at - middle)
                along, squares = along + pull * (left[at] - grid.at_phase(profile, at / period)), squares + pull * pull
        if squares > 0:
            period = min(max(period * (1 - min(max(along / squares, -0.05), 0.05)), 2.0), len(values) / 2)
    return period


@inlined
def _is_multiple(period: float, of: float) -> bool:
    return period > 1.5 * of and abs(period / of - np.rint(period / of)) < 1e-6


@kernel
def _best(values: Floats, periods: Floats, evidence: Floats, within: float) -> float:
    """The best candidate that has `within` in it, or 0. A multiple of an earlier one must do twice as well."""
    best, most = 0.0, _LEAST_GAIN
    explained = np.nan if within else 0.0  # worked out only if some candidate needs it
    for period, needed in zip(periods, evidence):  # noqa: B905
        if _SHORTEST <= period <= len(values) / 2 and (not within or _is_multiple(period, within)):
            if np.isnan(explained):
                explained = max(0.0, _gain(values, within)[0])
            gain, errors = _gain(values, period)
            gain -= explained
            lead = 1.0 if not best else 2.0 if _is_multiple(period, best) else 1.01
            if gain > lead * most and gain * errors > needed:
                best, most = period, gain
    return best


@kernel
def review(grids: Grids, slot: int, is_timed: bool) -> None:
    """Search the slot's cells, all of which are complete."""
    clock, counts = grids.clocks[slot], grids.counts[slot]
    cells, counts[REVIEWED] = grids.cells[slot, : counts[USED]], counts[OPENED]
    values = cells.astype(np.float64)
    known = np.sort(values[~np.isnan(values)][:: len(values) // 256 * 2 + 1])
    held = np.array([clock[SHORTER], clock[PERIOD]]) / clock[WIDTH]
    clock[PERIOD] = clock[SHORTER] = counts[BINS] = 0
    if len(known) < _FEWEST_CELLS // 2:
        return
    middle, low, high = known[len(known) // 2], known[len(known) // 50], known[-1 - len(known) // 50]
    clock[OFFSET] += middle
    tamed = np.empty(len(values))
    for at in range(len(values)):
        values[at] = cells[at] = values[at] - middle
        tamed[at] = np.nan if np.isnan(values[at]) else min(max(values[at], 2 * (low - middle)), 2 * (high - middle))
    tamed = tamed if high > low else values.copy()
    periods, evidence = np.zeros(len(_CALENDAR) + 3), np.full(len(_CALENDAR) + 3, _EVIDENCE_FOR_OTHERS)
    for at in range(len(_CALENDAR) if is_timed else 0):
        periods[at], evidence[at] = _CALENDAR[at] / clock[WIDTH], _EVIDENCE_FOR_CALENDAR
    lag = _strongest_lag(tamed)
    if lag >= 2 and np.abs(periods / lag - 1).min() > 0.08 and _gain(tamed, lag)[0] > -_LEAST_GAIN:
        periods[-3] = _refined(tamed, lag)
        periods[-2] = np.rint(periods[-3])
    for at in range(len(periods)):
        evidence[at] *= 0.25 if np.abs(held - periods[at]).min() < 0.01 * periods[at] else 1.0
    profile, period = grids.profiles[slot], 0.0
    while True:
        longer = _best(tamed, periods, evidence, period)
        if not longer:
            break
        left = _detrended(values, tamed, longer)
        added = _profile(left, longer)
        for at in range(len(values)):
            cycle = grid.at_phase(added, at / longer)
            values[at], tamed[at], left[at] = values[at] - cycle, tamed[at] - cycle, abs(left[at] - cycle)
        for at in range(len(added) if period else 0):
            added[at] += grid.at_phase(profile[: counts[BINS]], at * longer / len(added) / period)
        for at in range(len(added)):
            profile[at] = added[at]
        clock[SHORTER], clock[PERIOD], clock[PHASE] = clock[PERIOD], longer * clock[WIDTH], clock[ORIGIN]
        counts[BINS], clock[SCATTER], period = len(added), np.nanmean(left), longer
        periods[-1] = 0 if is_timed else 7 * longer  # days without dates have weeks too


@inlined
def is_due(grids: Grids, slot: int) -> bool:
    """Whether the grid has grown by a quarter, or has just come to hold two days."""
    counts, since = grids.counts[slot], grids.counts[slot, OPENED] - grids.counts[slot, REVIEWED]
    has_two_days = counts[USED] - since < 2 * DAY / grids.clocks[slot, WIDTH] <= counts[USED]
    return counts[USED] >= _FEWEST_CELLS and (4 * since >= counts[USED] or has_two_days)


@inlined
def _can_merge(grids: Grids, slot: int, is_timed: bool) -> bool:
    """Whether the grid should reach further back, and its cycles would lose nothing that stands out from the noise."""
    clock, profile = grids.clocks[slot], grids.profiles[slot, : grids.counts[slot, BINS]]
    if clock[WIDTH] >= (_LONGEST_REACH / grids.cells.shape[1] if is_timed else _MOST_MERGED * clock[STEP]):
        return False
    for at in range(len(profile)):
        if abs(profile[at] + profile[at - 2] - 2 * profile[at - 1]) > 8 * clock[SCATTER]:
            return False
    return not len(profile) or (clock[SHORTER] or clock[PERIOD]) >= _SMOOTHED_SHARE * clock[WIDTH]


@inlined
def advance(grids: Grids, slot: int, time: float, is_timed: bool) -> bool:
    """Open cells up to this time. Returns whether the cycles have been sought again."""
    grid.note_time(grids, slot, time)
    is_reviewed = False
    while grid.is_ahead(grids, slot, time):
        if not is_reviewed and is_due(grids, slot):
            review(grids, slot, is_timed)
            is_reviewed = True
        if grids.counts[slot, USED] == grids.cells.shape[1] and _can_merge(grids, slot, is_timed):
            grid.merge_pairs(grids, slot)
        grid.open_cell(grids, slot)
    return is_reviewed
