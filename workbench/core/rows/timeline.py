"""When rows happened, read so that time never runs backwards."""

import re
from collections.abc import Iterable
from dataclasses import replace
from typing import Annotated

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from workbench.core.base.errors import BoxError
from workbench.core.base.figures import count, listing, period
from workbench.core.base.kernels import Floats, Ints
from workbench.core.base.state import Field, stateful
from workbench.core.rows.batch import Batch, Stream, numbered
from workbench.core.rows.columns import BEFORE_ALL_TIME, TIME, is_number, is_time, microseconds
from workbench.core.rows.lateness import NO_SILENCE, WEEK, Leaps, Silence, no_leaps, usual_lateness
from workbench.core.rows.lateness import SECOND as SECOND

NO_KEY = -(2**63) + 1
"""What `sort_keys` gives for a missing value. It is below every other key."""
_HOUR = 3600 * SECOND
_FIRST_MONDAY = 4 * 24 * _HOUR
MONTH = 31 * 24 * _HOUR
"""On a clock that goes by months, each has this length, and the days that it lacks are skipped."""
_CALENDAR_PART = re.compile(
    r"(?i)minute|hour|hr|(week)?day|dow|week|month|mnth|quarter|season|year|yr|date|time|period"
)


def _dates(stream: Stream) -> list[str]:
    return [column.name for column in stream.schema if is_time(column.type)]


def time_column(stream: Stream) -> str | None:
    """The one that it declares, or else its only column of dates."""
    dates = _dates(stream) if stream.hidden_time is None else []
    return stream.time or (dates[0] if len(dates) == 1 else None)


def names_the_calendar(name: str) -> bool:
    return bool(_CALENDAR_PART.fullmatch(name))


def parts_of_day(stream: Stream) -> dict[str, int]:
    """Where the time is a bare date: any columns of hours and minutes, with the microseconds in one of each."""
    if (time := time_column(stream)) is None or not pa.types.is_date(stream.schema.field(time).type):
        return {}
    numbers = {it.name.lower(): it.name for it in stream.schema if is_number(it.type)}
    if not (hours := numbers.get("hour") or numbers.get("hr")):
        return {}
    return {hours: _HOUR} | ({numbers["minute"]: 60 * SECOND} if "minute" in numbers else {})


def timed_as(stream: Stream, inputs: Iterable[Stream]) -> Stream:
    """A box's output goes by arrival if its live inputs do, unless the box has given the rows dates."""
    live = [it.by_arrival for it in inputs if it.live]
    if stream.hidden_time is None or not (live and all(live)):
        return replace(stream, by_arrival=False)
    if stream.time or set(_dates(stream)) - set(stream.bookkeeping):
        return replace(stream, hidden_time=None, by_arrival=False)
    return replace(stream, by_arrival=True)


def time_type(stream: Stream) -> pa.DataType | None:
    """The type of a stream's time, or None if its rows have none."""
    if (column := time_column(stream)) is None:
        return stream.hidden_time
    given = stream.schema.field(column).type
    return given if pa.types.is_timestamp(given) else TIME


def require_time(stream: Stream, field: str) -> pa.DataType:
    if (found := time_type(stream)) is None:
        dates = _dates(stream)
        lack = f"has several columns of dates ({listing(dates)})" if dates else "has no time column"
        cure = "set time on its source, and keep that column"
        raise BoxError(f"{field} needs to know when rows happened, but {stream.name} {lack}; {cure}", field)
    return found


def times_of(batch: Batch, column: str | None) -> Ints:
    """Each row's time in microseconds, from a column or else the hidden time. A row without one has BEFORE_ALL_TIME."""
    if column is not None:
        return microseconds(batch.rows.column(column), BEFORE_ALL_TIME)
    assert batch.time is not None
    return batch.time


def sort_keys(batch: Batch, column: str | None) -> Ints:
    """Whole numbers in the order of a column of times or numbers, or else of the hidden time."""
    if column is None or is_time(batch.rows.schema.field(column).type):
        times = times_of(batch, column)
        return np.where(times == BEFORE_ALL_TIME, NO_KEY, times)
    values = batch.rows.column(column)
    bits = (values.cast(pa.float64(), safe=False).to_numpy(zero_copy_only=False) + 0.0).view(np.int64)
    return np.where(np.asarray(values.is_null()), NO_KEY, bits ^ ((bits >> 63) & (2**63 - 1)))


def never_falls(parts: Iterable[pa.RecordBatch], column: str) -> bool:
    """Whether a column of times or numbers is in order, apart from its missing values."""
    latest = NO_KEY
    for rows in parts:
        keys = np.append(latest, (own := sort_keys(numbered(rows, 0), column))[own != NO_KEY])
        if (keys[1:] < keys[:-1]).any():
            return False
        latest = int(keys[-1])
    return True


def on_wall_clock(instants: Ints, kind: pa.DataType) -> Ints:
    """What a clock on the wall reads at these instants of a type of time."""
    return microseconds(pc.local_timestamp(pa.array(instants).cast(kind)), BEFORE_ALL_TIME) if kind.tz else instants


def wall_seconds(batch: Batch, stream: Stream, column: str | None) -> Floats:
    """Each row's time as it is drawn: in seconds since 1970 on the wall clock, or NaN. None is the hidden time."""
    kind, ticks = stream.hidden_time if column is None else stream.schema.field(column).type, times_of(batch, column)
    known = ticks != BEFORE_ALL_TIME
    wall = on_wall_clock(np.where(known, ticks, 0), kind) if pa.types.is_timestamp(kind) else ticks
    return np.where(known, wall / SECOND, np.nan)


def from_wall_clock(readings: Ints, kind: pa.DataType) -> Ints:
    if not kind.tz:
        return readings
    times = pc.assume_timezone(pa.array(readings).cast(TIME), kind.tz, ambiguous="earliest", nonexistent="latest")
    return microseconds(times, BEFORE_ALL_TIME)


def with_hidden_time(batch: Batch, column: str | None) -> Batch:
    """Keep a time column as the hidden time, for a box whose output will lack that column."""
    return batch if column is None else replace(batch, time=times_of(batch, column))


def _start_of(months: Ints) -> Ints:
    return months.astype("datetime64[M]").astype("datetime64[us]").view(np.int64)


def _in_months(instants: Ints) -> Ints:
    months = instants.astype("datetime64[us]").astype("datetime64[M]").view(np.int64)
    return months * MONTH + (instants - _start_of(months))


def _from_months(readings: Ints) -> Ints:
    months, rest = np.divmod(readings, MONTH)
    return np.minimum(_start_of(months) + rest, _start_of(months + 1))


@stateful("timeline", version=2, upgrade=lambda it, _: it | {"silence": NO_SILENCE, "leaps": no_leaps(2), "wild": 0})
class Timeline:
    """Gives each row a reading: the latest time so far, in microseconds, on a clock that fits the calendar.

    Windows begin and end at multiples of `grain` on that clock. A row is late if an earlier row has passed such an
    edge after it, or, when windows are not `aligned`, if it is a whole grain behind.

    On a live stream, silence can pass an edge too, and a lone time that is over a week ahead counts as none.
    """

    latest: Annotated[int, Field("latest", least=BEFORE_ALL_TIME)]
    _latest_instant: Annotated[int, Field("latest_instant", least=BEFORE_ALL_TIME)]
    late: Annotated[int, Field("late")]
    untimed: Annotated[int, Field("untimed")]
    _most_behind: Annotated[int, Field("most_behind")]
    _origin: Annotated[int, Field("origin", least=-_HOUR, most=_FIRST_MONDAY)]
    _wild: Annotated[int, Field("wild")]
    _silence: Annotated[Silence, Field("silence")]
    _leaps: Annotated[Leaps, Field("leaps")]

    def __init__(self, stream: Stream, field: str, grain: int, *, aligned: int = 0, by_month: bool = False) -> None:
        """`aligned` is the slide, if that is a time."""
        self.type, self._column = require_time(stream, field), time_column(stream)
        self.latest = self._latest_instant = BEFORE_ALL_TIME
        self.late = self.untimed = self._most_behind = self._wild = 0
        self._silence, self._leaps = Silence(), Leaps(max(WEEK, 100 * grain), 2)
        self._doubts, self._lateness = stream.live and not stream.by_arrival, usual_lateness(stream, aligned)
        self.wants_heartbeats = stream.live and bool(aligned)
        self._grain, self._is_aligned = grain, bool(aligned)
        self._origin = _FIRST_MONDAY if aligned and not aligned % WEEK and not by_month else 0
        # A day may have 23 or 25 hours, but an hour that the wall clock repeats is two windows.
        self._by_wall = bool(aligned and self.type.tz and _HOUR % aligned)
        self._by_month = by_month

    def read(self, batch: Batch) -> tuple[Ints, NDArray[np.bool_]]:
        """Each row's reading, and whether it is late or has no time. This changes nothing."""
        instants = self._instants(batch)
        has_time = instants != BEFORE_ALL_TIME
        own = np.where(has_time, self._on_clock(instants, has_time), BEFORE_ALL_TIME)
        readings = np.maximum.accumulate(np.maximum(own, self.latest))
        is_late = own // self._grain < readings // self._grain if self._is_aligned else own + self._grain <= readings
        if self._by_wall:
            is_late &= instants < np.maximum.accumulate(np.maximum(instants, self._latest_instant))
        return readings, is_late | ~has_time

    def advance(self, batch: Batch) -> Ints:
        """Read rows as `read` does, and move the clock past them."""
        readings, is_late = self.read(batch)
        self.count_late(batch, is_late)
        self.latest = int(readings[-1])
        self._latest_instant = int(self._instants(batch, moves_on=True).max(initial=self._latest_instant))
        self._silence.end()
        return readings

    def hear(self, stamp: int) -> int:
        """For a heartbeat: the reading before which no more rows are to be expected."""
        now = self._latest_instant + self._silence.hear(stamp)
        self._leaps.floor = max(self._leaps.floor, now)
        return self.reading_at(now - self._lateness)

    def reading_at(self, instant: int) -> int:
        if self.latest == BEFORE_ALL_TIME or instant <= self._latest_instant:
            return self.latest
        return max(self.latest, int(self._on_clock(np.array([instant]), np.array([True]))[0]))

    def close_at(self, reading: int) -> None:
        """The windows that end by this reading have been reported without a later row."""
        self.latest = reading

    def _instants(self, batch: Batch, *, moves_on: bool = False) -> Ints:
        instants = times_of(batch, self._column)
        if not self._doubts:
            return instants
        is_wild = self._leaps.doubts(instants, moves_on=moves_on)
        if self._latest_instant == BEFORE_ALL_TIME:  # the first time has nothing to be ahead of
            is_wild[np.argmax(instants != BEFORE_ALL_TIME)] = False
        self._wild += int(is_wild.sum()) if moves_on else 0
        return np.where(is_wild, BEFORE_ALL_TIME, instants)

    def count_late(self, batch: Batch, is_late: NDArray[np.bool_]) -> None:
        if is_late.any():
            instants = self._instants(batch)
            behind = np.maximum.accumulate(np.maximum(instants, self._latest_instant)) - instants
            was_timed = is_late & (instants != BEFORE_ALL_TIME)
            self.late, self.untimed = self.late + int(was_timed.sum()), self.untimed + int((is_late ^ was_timed).sum())
            self._most_behind = int(behind[was_timed].max(initial=self._most_behind))

    def note(self, fate: str, cure: str = "put a reorder box first") -> dict[str, str]:
        """A note on the rows that were late or had no time. `fate` says what became of them."""
        late = f"{count(self.late, 'row')} came late, by up to {period(self._most_behind / SECOND)}"
        notes = {"late": f"{late}: {fate}. To wait for late rows, {cure}."} if self.late else {}
        lack = "no time, or one far ahead of the rest" if self._wild else "no time"
        return notes | ({"untimed": f"{count(self.untimed, 'row')} had {lack}: {fate}."} if self.untimed else {})

    def times(self, readings: Ints) -> pa.Array:
        instants = _from_months(readings) if self._by_month else readings + self._origin
        ticks = pa.array(instants, mask=readings < BEFORE_ALL_TIME // 2)
        if self._by_wall:
            return pc.assume_timezone(ticks.cast(TIME), self.type.tz, ambiguous="earliest", nonexistent="latest")
        return ticks.cast(self.type)

    def _on_clock(self, instants: Ints, has_time: NDArray[np.bool_]) -> Ints:
        if self._by_wall:
            instants = self._wall(np.where(has_time, instants, 0))
        elif self._is_aligned and self.type.tz and self.latest == BEFORE_ALL_TIME and has_time.any():
            first = instants[has_time][:1]  # in some zones the hour begins at half past
            self._origin = -int((self._wall(first) - first)[0] % _HOUR)
        return _in_months(instants) if self._by_month else instants - self._origin

    def _wall(self, instants: Ints) -> Ints:
        return on_wall_clock(instants, self.type)
