"""The box of the series family: it gives a method each key's values in order of time, and draws them."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Annotated, Any, ClassVar, TypeVar

import numpy as np
import pyarrow as pa

from workbench.core.base.figures import count, listing, period, rough
from workbench.core.base.kernels import Floats, Floats2, Ints, kernel, load_kernels
from workbench.core.base.state import Field, after_restore, insist, sizes, stateful
from workbench.core.box.box import Batches, Box, Output, Port
from workbench.core.box.by import ByParams, by_param, may_be_key, slots_for
from workbench.core.box.params import param, sort_param
from workbench.core.box.roles import ITS_TIME, GoesByTime, ReadsColumns
from workbench.core.box.thinning import one_in_each
from workbench.core.box.views import MOST_KEYS, ByKey, OverTime, Table, View
from workbench.core.box.watched import Watched, series_ports
from workbench.core.rows.batch import NOT_VERTICAL, Batch, Kind, Stream
from workbench.core.rows.columns import BEFORE_ALL_TIME, as_matrix, followed_by, is_number
from workbench.core.rows.slots import Slots, rearranged
from workbench.core.rows.timeline import (
    SECOND,
    from_wall_clock,
    names_the_calendar,
    on_wall_clock,
    parts_of_day,
    time_column,
    time_type,
    times_of,
)
from workbench.models.series import pictures
from workbench.models.series.grid import DAY, MONTH
from workbench.models.series.method import Readings, SeriesMethod
from workbench.models.series.pictures import Pictures

_MOST_MARKS = 5000
_READINGS_A_STEP = 20_000
_CALENDAR = {"a day": DAY, "a week": 7 * DAY, "a year": 12 * MONTH}
_SERIES, _X, _Y = range(3)
_ROWS, _MARKS, _BADNESS = range(3)
"""Of a series: its rows, its incidents or changes, and what ranks it among the others."""


class SeriesParams(ByParams):
    by: list[str] | None = by_param(guessed=True)
    sort_by_time: bool = sort_param()


P = TypeVar("P", bound=SeriesParams)


def sensitivity_param() -> Any:
    return param(1.0, "Above 1 finds smaller ones, and more false ones.", least=0.1, most=10)


def amounts_in(stream: Stream, by: Sequence[str] | None) -> list[str]:
    """The columns of numbers that are neither keys nor the product's own."""
    passed_over = {*stream.bookkeeping, *stream.keys, *(by or ()), "row", "window_start", "window_end"}
    numbers = [it for it in stream.schema if is_number(it.type) and it.name not in passed_over]
    amounts = [it for it in numbers if not may_be_key(it) and not names_the_calendar(it.name)]
    return [it.name for it in amounts or numbers]


def usual_column(stream: Stream, by: Sequence[str] | None) -> str | None:
    """The last of the amounts. None leaves it to `Watched`, which knows a model's errors and scores."""
    return None if stream.kind in (Kind.PREDICTIONS, Kind.SCORES) else next(reversed(amounts_in(stream, by)), None)


@stateful("series box")
class SeriesBox(ReadsColumns, GoesByTime, Box[P]):
    """A series is one watched column of one key. A subclass calls `follow` from its constructor."""

    family = "Watch"
    inputs = (Port("rows", "Readings, with or without times, of one series or of many.", NOT_VERTICAL),)
    marks_are: ClassVar[str] = ""
    ranked_by: ClassVar[str]

    slots: Annotated[Slots, Field("slots")]
    _pictures: Annotated[Pictures, Field("pictures")]
    _tallies: Annotated[Floats2, Field("tallies", shape=("series", _BADNESS + 1), least=0, most=2.0**62)]
    _marks: Annotated[Floats2, Field("marks", shape=("marks", _Y + 1))]
    """The latest ones, and of the earlier as many as leave no stretch of a series falsely quiet."""
    _words: Annotated[list[str], Field("words", shape=("marks",))]
    _values: Annotated[int, Field("values")]
    _lacking: Annotated[int, Field("lacking")]
    marked: Annotated[int, Field("marked")]
    position: Annotated[int, Field("position")]
    """Of the last row."""
    method: Annotated[SeriesMethod, Field("method")]

    def follow(self, method: SeriesMethod, columns: Sequence[str | None]) -> None:
        stream = self.site.inputs["rows"]
        self.watched = [Watched(stream, column, "this box needs amounts") for column in columns]
        self.names = [it.name for it in self.watched]
        self.slots = slots_for(self, len(columns) * (method.nbytes + pictures.LEAST_BYTES), self.names)
        self._parts_of_day = {name: it for name, it in parts_of_day(stream).items() if name not in self.slots.names}
        watched = (name for it in self.watched for name in it.columns)
        self.columns_read = {"rows": [*watched, *self.slots.names, *self._parts_of_day, ITS_TIME]}
        self.time, self.time_type, self.timed_ports = time_column(stream), time_type(stream), series_ports(stream)
        self.method, self._pictures, self._tallies = method, pictures.no_pictures(1), np.zeros((1, _BADNESS + 1))
        self._marks, self._words = np.empty((0, _Y + 1)), []
        self._values = self._lacking = self.marked = self.position = 0
        self.rearrange(np.arange(0), 1)

    def stream_of(self, own: Mapping[str, pa.DataType], *, has_row: bool = True, **facts: Any) -> Stream:
        """An output with `row`, the keys, any time, and then its `own` columns."""
        first = [pa.field("row", pa.int64())] if has_row else []
        passed = list(self.slots.values.schema)
        passed += [pa.field(self.time or "time", self.time_type)] if self.time_type else []
        fields = list(followed_by([*first, *pa.schema(own)], passed))
        passed = fields[len(first) + len(own) :]
        schema, keys = pa.schema([*first, *passed, *pa.schema(own)]), passed[: len(self.slots.names)]
        time = passed[-1].name if self.time_type else None
        return Stream(schema, bookkeeping=("row",) * has_row, time=time, keys=tuple(it.name for it in keys), **facts)

    def rows_of(self, port: str, series: Ints, rows: Floats | None, instants: Floats, *own: Any) -> pa.RecordBatch:
        """Rows for a `stream_of`. NaN is missing."""
        columns = [] if rows is None else [rows.astype(np.int64)]
        columns += self.slots.values.take(series // len(self.names)).columns if self.slots.names else []
        columns += [self.as_times(instants)] if self.time_type else []
        schema = self.streams[port].schema
        arrays = zip((*columns, *own), schema.types, strict=True)
        return pa.record_batch([_as_column(it, kind) for it, kind in arrays], schema=schema)

    def as_times(self, instants: Floats) -> pa.Array:
        if (is_missing := np.isnan(instants)).any():
            return pa.array(np.where(is_missing, 0, instants).astype(np.int64), mask=is_missing).cast(self.time_type)
        return pa.array(instants.astype(np.int64)).cast(self.time_type)

    def instants_at(self, times: Floats) -> Floats:
        """From the `times` of readings."""
        return from_wall_clock(np.rint(times * SECOND).astype(np.int64), self.time_type).astype(np.float64)

    @sizes
    def _sizes(self) -> dict[str, int]:
        series = self.slots.room * len(self.names)
        return {"series": series, "points": pictures.points_for(series)}

    @after_restore
    def _check_marks(self) -> None:
        series, x, _ = self._marks.T
        insist(np.isin(series, np.arange(self.series_count)) & (np.abs(x) < 2**53), "marks")

    def open(self) -> None:
        load_kernels(__name__, pictures.__name__)
        self.slots.load()
        self.method.load()

    def process(self, arrived: Batches) -> Output:
        batch, size = arrived["rows"], max(1, _READINGS_A_STEP // len(self.names))
        pieces = (batch.part(start, start + size) for start in range(0, len(batch), size))
        parts = (part for piece in pieces for part in self.slots.assign(piece, self.rearrange))
        return (self.take(part, self._readings(part, slots)) for part, slots in parts)

    def take(self, batch: Batch, readings: Readings) -> Batches:
        raise NotImplementedError

    def placed(self, batch: Batch, at: Ints, rows: pa.RecordBatch) -> Batch:
        """Rows that were found at these readings."""
        return replace(batch.derived(rows, at // len(self.names)), time=None)

    def draw(self, readings: Readings, bands: Floats2) -> None:
        pictures.add(self._pictures, readings.series, readings.x, readings.values, bands)

    def mark(self, series: Ints, x: Floats, y: Floats, words: list[str]) -> None:
        np.add.at(self._tallies[:, _MARKS], series, 1)
        self._marks = np.concatenate((self._marks, np.column_stack((series.astype(np.float64), x, y))))
        self._words, self.marked = [*self._words, *words], self.marked + len(words)
        if len(self._marks) > _MOST_MARKS:
            earlier = self._marks[:-MOST_KEYS]
            spaced = one_in_each(earlier[:, _X], earlier[:, _SERIES].astype(np.int64), _MOST_MARKS * 3 // 4)
            kept = np.append(spaced, np.arange(len(earlier), len(self._marks)))
            self._marks, self._words = self._marks[kept], [self._words[at] for at in kept.tolist()]

    def raise_badness(self, series: Ints, badness: Floats) -> None:
        np.fmax.at(self._tallies[:, _BADNESS], series, np.minimum(badness, 1e9))

    def badness(self) -> Floats:
        return self._tallies[:, _BADNESS]

    def reached(self, series: int) -> tuple[float, float]:
        """How many rows a series has had, and where the last is drawn."""
        return self._tallies[series, _ROWS], self._pictures.of(series)[-1, 0]

    def ahead_of(self, series: int) -> Floats2:
        """The `ahead` of an `OverTime`."""
        return np.empty((0, 4))

    def state_bytes(self) -> int:
        return sum(it.nbytes for it in (self.slots, self.method, self._tallies, self._marks, *self._pictures))

    def views(self) -> list[View]:
        is_one = not self.slots.names and len(self.names) == 1
        return [self._picture(0) if is_one else self._by_key(), *([self._latest()] if self.marks_are else [])]

    def _latest(self) -> Table:
        series, x, _ = self._marks[::-1][:MOST_KEYS].T
        columns: dict[str, Any] = {"series": pa.array(self.labels(series.astype(np.int64)), pa.string())}
        columns |= {"time": self.as_times(self.instants_at(x))} if self.time_type else {"row": x.astype(np.int64)}
        words = pa.array(self._words[::-1][:MOST_KEYS], pa.string())
        return Table("Latest", pa.record_batch(columns | {self.marks_are: words}), is_result=True)

    def _by_key(self) -> ByKey:
        worst = self.worst(MOST_KEYS)
        columns: dict[str, Any] = {"key": pa.array(self.labels(worst), pa.string())}
        columns |= {f"{self.marks_are}s": self._tallies[worst, _MARKS].astype(np.int64)} if self.marks_are else {}
        columns |= {self.ranked_by: self.badness()[worst].round(2), "rows": self._tallies[worst, _ROWS].astype(int)}
        views = tuple(map(self._picture, worst.tolist()))
        return ByKey("Over time", pa.record_batch(columns), views, self.series_count)

    @property
    def series_count(self) -> int:
        return len(self.slots) * len(self.names)

    def worst(self, most: int) -> Ints:
        return np.argsort(-self.badness()[: self.series_count], kind="stable")[:most]

    def labels(self, series: Ints) -> list[str]:
        columns = [self.names[it] for it in series % len(self.names)]
        if not self.slots.names:
            return columns
        keys = self.slots.labels(series // len(self.names))
        return [f"{key}: {column}" for key, column in zip(keys, columns, strict=True)] if self.names[1:] else keys

    def summary(self) -> str:
        found = count(self.marked, self.marks_are) if self.marked else f"no {self.marks_are}"
        summary = f"{found} in {self.subject()}"
        if self.marked and self.series_count > 1:
            marked = int(np.count_nonzero(self._tallies[:, _MARKS]))
            return f"{summary}; {marked:,} of the series have some, worst {listing(self.labels(self.worst(1)))}"
        return summary

    def subject(self) -> str:
        keys = f", by {listing(self.slots.names)} ({count(len(self.slots), 'key')})" if self.slots.names else ""
        cycles = " and ".join(map(self._spell, self.method.cycles(0))) if self.series_count == 1 else ""
        return f"{listing(self.names)} over {count(self._values, 'value')}{keys}" + (
            f", which repeats in {cycles}" if cycles else ""
        )

    def _spell(self, length: float) -> str:
        if not self.time_type:
            return f"{rough(length, length / 10)} rows"
        return next((name for name, it in _CALENDAR.items() if abs(length / it - 1) < 1e-3), period(round(length, 3)))

    def _picture(self, series: int) -> OverTime:
        own = np.flatnonzero(self._marks[:, _SERIES] == series).tolist()
        marks = tuple((float(self._marks[at, _X]), float(self._marks[at, _Y]), self._words[at]) for at in own)
        name, points = self.names[series % len(self.names)], self._pictures.of(series)
        view = OverTime("Over time", name, bool(self.time_type), points, self.ahead_of(series), marks, self.marks_are)
        return replace(view, marked=int(self._tallies[series, _MARKS]))

    def _readings(self, batch: Batch, slots: Ints) -> Readings:
        width = len(self.names)
        series = (slots[:, None] * width + np.arange(width)).ravel()
        values = np.column_stack([it.values(batch.rows) for it in self.watched]).ravel()
        times = instants = _counted(self._tallies, series)
        if self.time_type:
            ticks = times_of(batch, self.time)
            known = ticks != BEFORE_ALL_TIME
            for name, length in self._parts_of_day.items():
                amounts = np.nan_to_num(as_matrix(batch.rows, [name])[:, 0]).clip(0, 60)
                ticks = ticks + (length * amounts).astype(np.int64)
            wall = on_wall_clock(np.where(known, ticks, 0), self.time_type) / SECOND
            times, instants = (np.where(known, it, np.nan).repeat(width) for it in (wall, ticks))
        usable = np.isfinite(values) & ~np.isnan(times)
        self._values, self._lacking = self._values + int(usable.sum()), self._lacking + int((~usable).sum())
        if self._lacking:
            self.notes["missing"] = f"Passed over {count(self._lacking, 'reading')} without a value or a time."
        self.position, rows = int(batch.position[-1]), batch.row_numbers.astype(np.float64).repeat(width)
        return Readings(series, np.where(usable, values, np.nan), times, rows, instants, bool(self.time_type))

    def rearrange(self, slots: Ints, room: int) -> None:
        width = len(self.names)
        kept, room = (slots[:, None] * width + np.arange(width)).ravel(), room * width
        stays = np.isin(self._marks[:, _SERIES], kept)
        self._marks, self._words = self._marks[stays], [it for it, s in zip(self._words, stays, strict=True) if s]
        self._marks[:, _SERIES] = np.searchsorted(kept, self._marks[:, _SERIES])
        self._pictures, self._tallies = self._pictures.rearranged(kept, room), rearranged(self._tallies, kept, room)
        self.method.rearrange(kept, room)
        self.notes |= self.slots.note()


def _as_column(values: Any, kind: pa.DataType) -> pa.Array:
    """NaN is missing. Arrow's own search for it is slow, so it is asked only if there is some."""
    if isinstance(values, np.ndarray) and values.dtype.kind == "f":
        values = np.ascontiguousarray(values)
        return pa.array(values, kind, from_pandas=bool(np.isnan(values).any()))
    return pa.array(values, kind, from_pandas=True)


@kernel
def _counted(tallies: Floats2, series: Ints) -> Floats:
    """Each reading's number among those of its series."""
    numbers = np.empty(len(series))
    for at, own in enumerate(series):
        tallies[own, _ROWS] += 1
        numbers[at] = tallies[own, _ROWS]
    return numbers
