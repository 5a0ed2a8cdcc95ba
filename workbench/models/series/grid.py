"""The recent past of each series on a regular grid of time, which is what cycles are found in.

A cell has the mean of its rows, or NaN. It is as wide as the usual gap between rows until the grid is full. Then cells
are merged in pairs, to reach further back, or else the oldest quarter is dropped. Times are seconds, or else rows.
"""

from typing import Annotated, NamedTuple

import numpy as np

from workbench.core.base.kernels import Floats, Floats2, Ints2, Singles, Singles2, inlined, kernel
from workbench.core.base.state import Field, after_restore, insist, record

DAY = 86_400.0
MONTH = 30.436875 * DAY

ORIGIN, WIDTH, STEP, LATEST, OFFSET, PERIOD, SHORTER, PHASE, SCATTER, _GAPS = range(10)
"""Of a clock: the middle of the first cell; a cell's width; the usual gap; the latest time; the cells' zero.

Then the longest cycle and one within it, or 0; a time at which the profile begins; how far cells lie from the profile.
The last few gaps follow."""
USED, BINS, FILLED, OPENED, REVIEWED, _GAPS_SEEN, _STRIKES = range(7)
"""Of the counts: cells and bins of the profile in use; rows in the newest cell; cells opened, in all and by the last
search for cycles; gaps seen; checks in a row at which they were far from the step."""

_KEPT_GAPS, _CHECK_EVERY, _MOST_STRIKES, _FAR = 15, 64, 4, 3.0
_LARGEST, _LONGEST = 1e30, 1e18
_ROUND_STEPS = np.array(
    [unit * it for unit in (1e-3, 1e-2, 0.1) for it in (1, 2, 5)]
    + [unit * it for unit in (1, 60) for it in (1, 2, 3, 5, 10, 15, 20, 30)]
    + [3600 * it for it in (1, 2, 3, 4, 6, 8, 12, 24, 48, 168, 336)]
    + [MONTH * it for it in (1, 2, 3, 6, 12)]
)


@record("series grids")
class Grids(NamedTuple):
    clocks: Annotated[Floats2, Field("clocks", shape=("series", ...))]
    counts: Annotated[Ints2, Field("counts", shape=("series", ...), most=2**62)]
    cells: Annotated[Singles2, Field("cells", shape=("series", ...))]
    profiles: Annotated[Singles2, Field("profiles", shape=("series", ...))]
    """What the cycles add at each phase of the longest."""

    @after_restore
    def _check(self) -> None:
        insist(self.counts[:, [USED, BINS]] <= (self.cells.shape[1], self.profiles.shape[1]), "counts")
        insist(np.isfinite(self.clocks) & (self.clocks[:, [WIDTH, STEP, PERIOD, SHORTER]] >= 0).all(), "clocks")
        insist(np.abs(np.delete(self.clocks, [OFFSET, SCATTER], axis=1)) < _LONGEST, "clocks")
        insist((self.clocks[:, WIDTH] > 0) | (self.counts[:, USED] == 0), "clocks")


def no_grids(cells: int) -> Grids:
    """For one slot."""
    clocks, counts = np.zeros((1, _GAPS + _KEPT_GAPS)), np.zeros((1, _STRIKES + 1), np.int64)
    return Grids(clocks, counts, np.zeros((1, cells), np.float32), np.zeros((1, cells // 2), np.float32))


@kernel
def _usual_gap(gaps: Floats) -> float:
    """Their median if most are the same, or else the round step that is nearest to that. Months count as equal."""
    median = np.sort(gaps)[(len(gaps) - 1) // 2]
    same, nearest = 0, _ROUND_STEPS[0]
    for gap in gaps:
        same += abs(gap - median) <= 1e-4 * median
    for step in _ROUND_STEPS:
        nearest = step if abs(np.log(step / median)) < abs(np.log(nearest / median)) else nearest
    is_exact = 2 * same > len(gaps) and median < 27 * DAY and abs(median / nearest - 1) > 0.01
    return median if is_exact or not 0.5 < median / nearest < 2 else nearest


@inlined
def forget(grids: Grids, slot: int) -> None:
    for at in range(grids.counts.shape[1]):
        grids.counts[slot, at] = 0
    grids.clocks[slot, PERIOD] = grids.clocks[slot, SHORTER] = 0


@inlined
def note_time(grids: Grids, slot: int, time: float) -> None:
    """Learn the step, while the first rows fill consecutive cells. A far time or a new pace starts afresh."""
    clock, counts = grids.clocks[slot], grids.counts[slot]
    gap, seen = time - clock[LATEST], counts[_GAPS_SEEN]
    if seen >= _KEPT_GAPS and (abs(gap) > clock[WIDTH] * grids.cells.shape[1] or counts[_STRIKES] >= _MOST_STRIKES):
        forget(grids, slot)
    if not counts[USED]:
        clock[WIDTH] = clock[STEP] = 1
        clock[ORIGIN] = clock[LATEST] = time
    elif gap > 0:
        clock[LATEST], clock[_GAPS + seen % _KEPT_GAPS] = time, gap
        counts[_GAPS_SEEN] += 1
        if seen < _KEPT_GAPS:
            clock[WIDTH] = clock[STEP] = _usual_gap(clock[_GAPS : _GAPS + seen + 1])
            clock[ORIGIN] = time - counts[USED] * clock[WIDTH]
        elif not seen % _CHECK_EVERY and not 1 / _FAR < gap / clock[STEP] < _FAR:
            is_usual = 1 / _FAR < _usual_gap(clock[_GAPS:]) / clock[STEP] < _FAR
            counts[_STRIKES] = 0 if is_usual else counts[_STRIKES] + 1
        elif not seen % _CHECK_EVERY:
            counts[_STRIKES] = 0


@inlined
def is_ahead(grids: Grids, slot: int, time: float) -> bool:
    """Whether a cell must be opened for this time, which has been noted."""
    used, clock = grids.counts[slot, USED], grids.clocks[slot]
    return not used or used - 0.5 <= (time - clock[ORIGIN]) / clock[WIDTH] < used + 2 * grids.cells.shape[1]


@inlined
def merge_pairs(grids: Grids, slot: int) -> None:
    cells, clock, used = grids.cells[slot], grids.clocks[slot], grids.counts[slot, USED]
    for at in range(used // 2):
        one, other = cells[2 * at + used % 2], cells[2 * at + used % 2 + 1]
        cells[at] = other if np.isnan(one) else one if np.isnan(other) else (one + other) / 2
    clock[ORIGIN] += (used % 2 + 0.5) * clock[WIDTH]
    clock[WIDTH] *= 2
    grids.counts[slot, USED] = used // 2


@inlined
def open_cell(grids: Grids, slot: int) -> None:
    cells, counts = grids.cells[slot], grids.counts[slot]
    if counts[USED] == len(cells):
        dropped = len(cells) // 4
        for at in range(len(cells) - dropped):
            cells[at] = cells[at + dropped]
        grids.clocks[slot, ORIGIN] += dropped * grids.clocks[slot, WIDTH]
        counts[USED] -= dropped
    cells[counts[USED]], counts[FILLED] = np.nan, 0
    counts[USED] += 1
    counts[OPENED] += 1


@inlined
def put(grids: Grids, slot: int, value: float) -> None:
    """Into the newest cell."""
    cells, counts = grids.cells[slot], grids.counts[slot]
    if counts[OPENED] == 1 and not counts[FILLED]:
        grids.clocks[slot, OFFSET] = value
    value, at = min(max(value - grids.clocks[slot, OFFSET], -_LARGEST), _LARGEST), counts[USED] - 1
    counts[FILLED] += 1
    cells[at] = value if counts[FILLED] == 1 else cells[at] + (value - cells[at]) / counts[FILLED]


@inlined
def at_phase(profile: Singles, turns: float) -> float:
    """A profile's value so many whole cycles from its start."""
    place = (turns - np.floor(turns)) * len(profile)
    if not 0 <= place < len(profile):
        return profile[0]
    before = int(place)
    after = before + 1 if before + 1 < len(profile) else 0
    return profile[before] + (place - before) * (profile[after] - profile[before])


@inlined
def cycle_at(grids: Grids, slot: int, time: float) -> float:
    """What the series' cycles add at this time."""
    clock, bins = grids.clocks[slot], grids.counts[slot, BINS]
    return at_phase(grids.profiles[slot, :bins], (time - clock[PHASE]) / clock[PERIOD]) if bins else 0.0


@inlined
def recent_level(grids: Grids, slot: int, cells: int, otherwise: float) -> float:
    """The mean of the latest cells, less their cycles."""
    clock, used, total, count = grids.clocks[slot], grids.counts[slot, USED], 0.0, 0
    for at in range(max(0, used - cells), used):
        if not np.isnan(grids.cells[slot, at]):
            total += grids.cells[slot, at] - cycle_at(grids, slot, clock[ORIGIN] + at * clock[WIDTH])
            count += 1
    return clock[OFFSET] + total / count if count else otherwise


@inlined
def knows_step(grids: Grids, slot: int) -> bool:
    return grids.counts[slot, _GAPS_SEEN] > _KEPT_GAPS


@inlined
def in_cells(grids: Grids, slot: int, period: float) -> int:
    return int(min(period / grids.clocks[slot, WIDTH] + 0.5, grids.cells.shape[1]))
