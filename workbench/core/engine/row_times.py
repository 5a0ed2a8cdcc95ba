"""When the rows that a box has taken happened, so that what it shows by row can be drawn by time."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from workbench.core.base.kernels import Floats2, Ints, Ints2
from workbench.core.box.box import Box
from workbench.core.rows.batch import Batch
from workbench.core.rows.columns import BEFORE_ALL_TIME
from workbench.core.rows.timeline import SECOND, on_wall_clock, time_column, time_type, times_of

_STRETCHES = 2048
_MOST_KNOTS = 4 * _STRETCHES + 16
_MOST_LAG = 0.01
"""Rows are out of order if on average they are behind the latest by more than this share of the whole time."""


class RowTimes:
    """It keeps enough of the rows' positions and times to place any other within a thousandth of the whole time.

    No output depends on it, and it is not saved: after a resume, it does not know of the rows that came before.
    """

    def __init__(self, box: Box[Any]) -> None:
        self._port = None
        if type(box).views is not Box.views and box.site.has_one_source and box.site.inputs:
            port, stream = next(iter(box.site.inputs.items()))
            self._type, self._column = time_type(stream), time_column(stream)
            self._port = None if self._type is None else port
        self._knots = np.empty((0 if self._port is None else _MOST_KNOTS, 2), np.int64)
        self._used = self._rows = 0
        self._latest, self._lag = BEFORE_ALL_TIME, 0.0
        self._first_position: int | None = None

    def note(self, arrived: Mapping[str, Batch]) -> None:
        if self._port is None or not (batch := arrived.get(self._port)):
            return
        if self._column is None and batch.time is None:
            return
        positions, times = batch.position, times_of(batch, self._column)
        if self._first_position is None:
            self._first_position = int(positions[0])
        if times[0] <= self._latest or (times[1:] < times[:-1]).any():
            positions, times = (it[times != BEFORE_ALL_TIME] for it in (positions, times))
            latest = np.maximum.accumulate(np.maximum(times, self._latest))
            self._lag, times = self._lag + float((latest - times).sum(dtype=np.float64)), latest
        if len(times):
            self._rows, self._latest = self._rows + len(times), int(times[-1])
            self._append(_thinned(positions, times, int(self._knots[0, 1] if self._used else times[0])))

    def _append(self, knots: Ints2) -> None:
        if self._used + len(knots) > _MOST_KNOTS:
            positions, times = self._knots[: self._used].T
            knots, self._used = np.concatenate((_thinned(positions, times, int(times[0])), knots)), 0
        self._knots[self._used : self._used + len(knots)] = knots
        self._used += len(knots)

    def knots(self) -> Floats2 | None:
        """Positions, and their seconds since 1970 on the wall clock; or None if the rows are not in order of time."""
        if not self._used:
            return None
        positions, times = self._knots[: self._used].T
        if times[-1] == times[0] or self._lag > _MOST_LAG * self._rows * float(times[-1] - times[0]):
            return None
        seconds = np.maximum.accumulate(on_wall_clock(times.copy(), self._type)) / SECOND
        return np.column_stack((np.append(self._first_position or 0, positions), np.append(seconds[0], seconds)))


def _thinned(positions: Ints, times: Ints, origin: int) -> Ints2:
    """The rows on both sides of each mark on a scale of time. As time goes on, every second mark is dropped."""
    if len(times) > 64:
        step = 1 << (int(times[-1] - origin) // _STRETCHES).bit_length()
        after = np.searchsorted(times, np.arange(times[0] // step + 1, times[-1] // step + 1) * step)
        kept = np.unique(np.concatenate(([0, len(times) - 1], after - 1, after)))
        positions, times = positions[kept], times[kept]
    return np.column_stack((positions, times))
