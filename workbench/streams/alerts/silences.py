"""Noticing that one of many groups has stopped sending rows."""

from typing import Annotated, NamedTuple

import numpy as np
import pyarrow as pa

from workbench.core.base.kernels import Ints, Ints2, kernel
from workbench.core.base.state import Field, after_restore, insist, stateful
from workbench.core.box.box import total_bytes
from workbench.core.rows.batch import Batch, Stream, no_rows
from workbench.core.rows.columns import BEFORE_ALL_TIME
from workbench.core.rows.keys import Keys, first_appearances
from workbench.core.rows.timeline import SECOND

_KEY, _ROW, _CLOCK = range(3)


class Fallen(NamedTuple):
    """The values of the groups that have fallen silent, and the number of each one's last row."""

    groups: pa.RecordBatch
    rows: Ints


@kernel
def _hear(last: Ints2, rows: Ints2, silence: int) -> Ints2:
    """Both have a key, a row number and a time on each line. Returns the lines that were followed by a silence."""
    before, found = np.empty_like(rows), 0
    for at in range(len(rows)):
        key = rows[at, _KEY]
        is_over = rows[at, _CLOCK] - last[key, _CLOCK] > silence
        for column in range(3):
            before[found, column], last[key, column] = last[key, column], rows[at, column]
        found += is_over
    return before[:found]


@stateful("silences")
class Silences:
    """The last row of each group. A group is forgotten once its silence has been told, so that is told once."""

    clock: Annotated[int, Field("clock", least=BEFORE_ALL_TIME)]
    heartbeat: Annotated[int, Field("heartbeat")]
    """The last that was heard, or 0."""
    _keys: Annotated[Keys, Field("keys")]
    _groups: Annotated[pa.RecordBatch, Field("groups", shape=("groups",))]
    _last: Annotated[Ints2, Field("last", shape=("groups", 3), least=BEFORE_ALL_TIME)]

    def __init__(self, stream: Stream, by: list[str]) -> None:
        self._by, self._groups = by, no_rows(stream.schema).select(by)
        self.heartbeat = 0
        self.clear()

    def clear(self) -> None:
        self._groups = no_rows(self._groups.schema)
        self._keys, self._last, self.clock = Keys(nulls_match=True), np.empty((0, 3), np.int64), BEFORE_ALL_TIME

    @after_restore
    def _check(self) -> None:
        insist(np.array_equal(self._last[:, _KEY], np.arange(len(self._keys))), "last")

    def __len__(self) -> int:
        return len(self._last)

    @property
    def nbytes(self) -> int:
        return total_bytes(self._keys, self._groups, self._last)

    def hear(self, batch: Batch, times: Ints, silence: int) -> Fallen:
        """Take rows, none of which may turn the clock back. Any before the first that has a time are passed over."""
        clock = np.maximum.accumulate(np.maximum(times, self.clock))
        batch, clock = batch.part(first := int(np.searchsorted(clock, BEFORE_ALL_TIME, "right"))), clock[first:]
        rows = np.column_stack((self._keys.encode(batch.rows, self._by), batch.row_numbers, clock))
        if len(new := first_appearances(rows[:, _KEY], len(self))):
            self._groups = pa.concat_batches([self._groups, batch.rows.select(self._by).take(new)])
            self._last = np.concatenate((self._last, rows[new]))
        return self._fallen(_hear(self._last, rows, silence), int(clock.max(initial=self.clock)), silence)

    def wait(self, time: int, silence: int) -> Fallen:
        return self._fallen(self._last[:0], self.clock + time if len(self) else self.clock, silence)

    def hear_heartbeat(self, stamp: int, silence: int) -> Fallen:
        """Time without heartbeats, as when the feed is cut off, is no group's silence."""
        passed, self.heartbeat = stamp - (self.heartbeat or stamp), stamp
        return self.wait(min(max(0, passed), SECOND), silence)

    def _fallen(self, ended: Ints2, clock: int, silence: int) -> Fallen:
        self.clock, is_silent = clock, clock - self._last[:, _CLOCK] > silence
        lines = np.concatenate((ended, self._last[is_silent]))
        lines = lines[np.lexsort((lines[:, _ROW], lines[:, _CLOCK]))]
        fallen = Fallen(self._groups.take(lines[:, _KEY]), lines[:, _ROW])
        if is_silent.any():
            self._keys.keep(~is_silent)
            self._groups, self._last = self._groups.filter(pa.array(~is_silent)), self._last[~is_silent]
            self._last[:, _KEY] = np.arange(len(self))
        return fallen
