"""When rows are due if a file is replayed by its timestamps."""

import numpy as np

from workbench.core.rows.batch import Batch
from workbench.core.rows.columns import BEFORE_ALL_TIME, latest_times


class Replay:
    """A row that is out of order, has no time or was rejected comes right after the one before it."""

    def __init__(self, column: str, speed: float) -> None:
        self._column, self._speed = column, speed
        self._first = self._latest = BEFORE_ALL_TIME
        self._positions, self._due = np.empty(0, np.int64), np.empty(0)

    def load(self, batch: Batch) -> None:
        times = latest_times(batch.rows.column(self._column), self._latest)
        if self._first == BEFORE_ALL_TIME and len(known := times[times != BEFORE_ALL_TIME]):
            self._first = int(known[0])
        self._latest = int(times.max(initial=self._latest))
        self._positions, self._due = batch.position, np.maximum(times - self._first, 0) / 1e6 / self._speed

    def due_after(self, position: int) -> float:
        """When the record after this position is due, in seconds from the start."""
        row = int(np.searchsorted(self._positions, position + 1, "right"))
        return float(self._due[row - 1]) if row else 0.0

    def records_due(self, position: int, now: float, limit: int) -> int:
        row = int(np.searchsorted(self._due, now, "right"))
        return limit if row == len(self._due) else min(limit, int(self._positions[row]) - 1 - position)
