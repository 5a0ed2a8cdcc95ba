"""Session windows: a group's rows, for as long as no gap between them is longer than a given time."""

from typing import Annotated, NamedTuple

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from workbench.core.base.errors import BoxError
from workbench.core.base.kernels import Floats, Floats2, Ints, Ints2, kernel
from workbench.core.base.state import Field, after_restore, insist, stateful, within
from workbench.core.box.box import total_bytes
from workbench.core.rows.batch import Batch, Stream, no_rows
from workbench.core.rows.columns import BEFORE_ALL_TIME
from workbench.core.rows.keys import Keys, first_appearances
from workbench.core.rows.timeline import Timeline, time_column, times_of
from workbench.core.rows.windows import MAX_WINDOW, window_columns
from workbench.streams.combine import panes, quantiles

_KEY, _FIRST_ROW, _LAST_ROW, _FIRST_TIME, _LAST_TIME = range(5)
_LEAST_ROOM = 200


class EndedSessions(NamedTuple):
    """`bounds` has the window columns. Each session takes the position of the row that showed it to have ended."""

    keys: list[pa.Array]
    statistics: Floats2
    ranked: Floats2
    bounds: list[pa.Array]
    position: Ints


@kernel
def _assign(sessions: Ints2, known: int, newest: Ints, rows: Ints2, gap: int) -> Ints:
    """Each row's session. `rows` has a key, a row number, a time and the clock; `newest`, each key's last session."""
    owners = np.empty(len(rows), np.int64)
    for row in range(len(rows)):
        key, number, time, clock = rows[row, 0], rows[row, 1], rows[row, 2], rows[row, 3]
        if newest[key] < 0 or clock - sessions[newest[key], _LAST_TIME] > gap:
            newest[key] = known
            sessions[known, _KEY], sessions[known, _FIRST_ROW] = key, number
            sessions[known, _FIRST_TIME] = sessions[known, _LAST_TIME] = time
            known += 1
        at = owners[row] = newest[key]
        sessions[at, _LAST_ROW] = number
        sessions[at, _FIRST_TIME] = min(sessions[at, _FIRST_TIME], time)
        sessions[at, _LAST_TIME] = max(sessions[at, _LAST_TIME], time)
    return owners


@stateful("sessions")
class Sessions:
    """The sessions that are open, oldest first. Rows are kept only for quantiles, at these `shares`.

    A batch takes time in its rows, the open sessions, and any rows kept.
    """

    timeline: Annotated[Timeline, Field("timeline")]
    seen: Annotated[int, Field("seen")]
    position: Annotated[int, Field("position")]
    _keys: Annotated[Keys, Field("keys")]
    _open: Annotated[Ints2, Field("open", shape=("sessions", 5), least=BEFORE_ALL_TIME)]
    _key_rows: Annotated[pa.RecordBatch, Field("key_rows")]
    _statistics: Annotated[Floats2, Field("statistics", shape=("sessions", ...))]
    _owners: Annotated[Ints, Field("owners", shape=("kept rows",))]
    _values: Annotated[Floats2, Field("values", shape=("kept rows", ...))]

    def __init__(self, gap: int, stream: Stream, by: list[str], columns: int, shares: Floats) -> None:
        self._gap, self._by, self._shares, self._time = gap, by, shares, time_column(stream)
        self.timeline = Timeline(stream, "gap", gap + 1)
        self.columns = window_columns(self.timeline.type)
        self.time = self.columns[-1].name
        """Sessions are given in order of their ends."""
        self.seen = self.position = 0
        self._keys, self._key_rows = Keys(nulls_match=True), no_rows(stream.schema).select(by)
        self._open, self._statistics = np.empty((0, 5), np.int64), panes.blank(0, columns)
        self._owners, self._values = np.empty(0, np.int64), np.empty((0, columns))

    @after_restore
    def _check(self) -> None:
        insist(within(self._open[:, _KEY], 0, len(self._keys)), "open")
        insist(not self._by or len(self._key_rows) == len(self), "key_rows")
        insist(within(self._owners, 0, len(self)), "owners")

    def __len__(self) -> int:
        return len(self._open)

    @property
    def nbytes(self) -> int:
        return total_bytes(self._keys, self._open, self._key_rows, self._statistics, self._owners, self._values)

    @property
    def held_from(self) -> int | None:
        return self.position if len(self) else None

    def add(self, batch: Batch, values: Floats2) -> EndedSessions:
        """Take rows that are not late."""
        clock, keys, known = self.timeline.advance(batch), self._keys.encode(batch.rows, self._by), len(self)
        newest = np.full(len(self._keys), -1)
        newest[self._open[:, _KEY]] = np.arange(known)
        sessions = np.concatenate((self._open, np.empty((len(batch), 5), np.int64)))
        rows = np.column_stack((keys, batch.position, times_of(batch, self._time), clock))
        owners = _assign(sessions, known, newest, rows, self._gap)
        self._open = sessions[: max(known, owners.max() + 1)]
        if self._by and len(self) > known:
            begun = batch.rows.select(self._by).take(first_appearances(owners, known))
            self._key_rows = pa.concat_batches([self._key_rows, begun])
        self._statistics = np.concatenate((self._statistics, panes.blank(len(self) - known, values.shape[1])))
        panes.fold_each(self._statistics, owners, values, batch.weights())
        if len(self._shares):
            self._owners, self._values = np.append(self._owners, owners), np.concatenate((self._values, values))
        self.seen, self.position = self.seen + len(batch), batch.last_position
        ended = self._end(clock, batch.position)
        if len(self._owners) > MAX_WINDOW:
            raise BoxError(f"for quantiles it would have to keep over {MAX_WINDOW:,} rows; set a shorter gap", "gap")
        return ended

    def end_by(self, time: int) -> EndedSessions:
        """The sessions that have ended if no row comes up to this time."""
        return self._end(np.array([time]), np.array([self.position]))

    def _end(self, clock: Ints, position: Ints) -> EndedSessions:
        last = self._open[:, _LAST_TIME]
        is_open = last + self._gap >= clock[-1]
        over = np.flatnonzero(~is_open)
        over = over[np.argsort(last[over], kind="stable")]
        _, first_row, last_row, first_time, last_time = self._open[over].T
        ended = EndedSessions(
            self._key_rows.take(over).columns if self._by else [],
            self._statistics[over],
            self._quantiles(over, ~is_open[self._owners]),
            [pa.array(first_row), pa.array(last_row), *map(self.timeline.times, (first_time, last_time))],
            position[np.searchsorted(clock, last_time + self._gap, "right")],
        )
        if len(over):
            self._keep(is_open)
        return ended

    def _quantiles(self, over: Ints, rows: NDArray[np.bool_]) -> Floats2:
        if not len(self._shares):
            return np.empty((0, 0))
        first, stop, end = np.array([[0], [rows.sum()], [len(over)]])
        values, owners = self._values[rows], self._owners[rows]
        return quantiles.quantiles(values, owners, first, stop, over, end, self._shares, len(self))

    def _keep(self, is_open: NDArray[np.bool_]) -> None:
        rows = is_open[self._owners]
        self._owners, self._values = (np.cumsum(is_open) - 1)[self._owners[rows]], self._values[rows]
        self._open, self._statistics = self._open[is_open], self._statistics[is_open]
        if self._by:
            self._key_rows = self._key_rows.filter(pa.array(is_open))
        if len(self._keys) > 2 * len(self) + _LEAST_ROOM:
            codes = self._keys.keep(np.isin(np.arange(len(self._keys)), self._open[:, _KEY]))
            self._open[:, _KEY] = codes[self._open[:, _KEY]]
