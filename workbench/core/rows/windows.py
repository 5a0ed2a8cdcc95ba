"""Windows over rows or time: where reports fall, and which records they cover."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, fields
from itertools import pairwise
from typing import Annotated, Any, NamedTuple

import numpy as np
import pyarrow as pa

from workbench.core.base.errors import BoxError
from workbench.core.base.figures import parse_duration, parse_months
from workbench.core.base.kernels import Floats, Ints
from workbench.core.base.state import UNSAVED, Field, after_restore, insist, record, sizes, stateful, within
from workbench.core.rows.batch import Batch, Stream
from workbench.core.rows.columns import BEFORE_ALL_TIME
from workbench.core.rows.tail import Tail
from workbench.core.rows.timeline import MONTH, SECOND, Timeline

MAX_WINDOW = 10_000_000
"""The most records that any box keeps."""

MAX_SLIDES = 100_000
"""The most slides in one window of time. A single row is in that many reports."""

Extent = int | str
"""A number of rows, or a duration."""

AUTO = "auto"
"""The default of a window or a slide that `extents_for` chooses."""

AT_END = 2**62
"""A slide so long that the only report is the one at the end of the input."""

_NONE: Ints = np.empty(0, np.int64)


def span_of(extent: Extent | None) -> int:
    """The microseconds in a duration, or 0."""
    if in_months(extent):
        raise BoxError(f'months differ in length, so "{extent}" will not do here; give it in days')
    return round((parse_duration(extent) or 0) * SECOND) if isinstance(extent, str) else 0


def in_months(extent: Extent | None) -> int:
    return parse_months(extent) if isinstance(extent, str) else 0


def clock_span(extent: Extent | None) -> int:
    """The length of a duration, which may be calendar months, on the clock of a `Timeline`. Otherwise 0."""
    return in_months(extent) * MONTH or span_of(extent)


def in_words(extent: Extent | None) -> str:
    return "all rows" if extent is None else f"the last {extent if isinstance(extent, str) else f'{extent:,} rows'}"


class Extents(NamedTuple):
    """The window and the slide that a box goes by, and the `guesses` to show for those that were left to it."""

    window: Extent | None
    slide: Extent
    guesses: dict[str, str]

    @property
    def is_whole(self) -> bool:
        """There is one report, at the end, and it covers every row."""
        return self.slide == AT_END


def extents_for(
    stream: Stream, window: Extent | None, slide: Extent | None, *, usual_window: int = 1000, usual_slide: int = 0
) -> Extents:
    """An input that ends is answered once and whole, unless a window or a slide is set.

    Otherwise an AUTO window is `usual_window`, or the slide if that is longer or a duration, so that no row falls
    between two reports. A slide that is AUTO or None is `usual_slide`. It is the window if there is no usual one, or
    if the window is a duration and the input ends.
    """
    unset = [name for name, is_unset in (("window", window == AUTO), ("slide", slide in (None, AUTO))) if is_unset]
    slide = None if slide == AUTO else slide
    if slide is None and window in (None, AUTO) and not stream.is_open_ended:
        words = {"window": "the whole input", "slide": "once, at the end"}
        return Extents(None, AT_END, {name: words[name] for name in unset})
    if window == AUTO:
        window = slide if isinstance(slide, str) else max(usual_window, slide or 0)
    if slide is None:
        follows_window = not usual_slide or (isinstance(window, str) and not stream.is_open_ended)
        slide = (window or usual_window) if follows_window else usual_slide
    chosen = {"window": window, "slide": slide}
    words = {name: f"{it:,} rows" if isinstance(it, int) else str(it) for name, it in chosen.items()}
    return Extents(window, slide, {name: words[name] for name in unset})


@record("spans")
@dataclass(frozen=True)
class Spans:
    """Windows that are due. Each covers records `first` to `stop`, counted from 0, and source rows `start` to `end`.

    After shedding, each of its records stands for `scale` on average. A window of time has its two `times`.
    """

    first: Annotated[Ints, Field("first", shape=("spans",))]
    stop: Annotated[Ints, Field("stop", shape=("spans",))]
    start: Annotated[Ints, Field("start", shape=("spans",))]
    end: Annotated[Ints, Field("end", shape=("spans",))]
    scale: Annotated[Floats | None, Field("scale", shape=("spans",), least=0)] = None
    times: Annotated[pa.Array | None, Field("times", shape=("spans",))] = None
    """Structs of since and until."""

    def __len__(self) -> int:
        return len(self.stop)

    def __getitem__(self, index: int | slice) -> "Spans":
        part = index if isinstance(index, slice) else slice(index, index + 1)
        values: list[Any] = [getattr(self, each.name) for each in fields(self)]
        return Spans(*(value if value is None else value[part] for value in values))  # type: ignore[arg-type]

    def scaled(self, counts: Ints) -> Ints:
        """What counts in this one window would have been without shedding."""
        return counts if self.scale is None else np.rint(counts * self.scale[0]).astype(np.int64)

    def report(self, schema: pa.Schema, columns: list[Any], rows_each: int | Ints) -> Batch:
        """A windowed result with `rows_each` rows a window. `schema` ends with `Windows.columns`, which this adds."""
        owners = np.repeat(np.arange(len(self)), rows_each)
        times = [] if self.times is None else self.times.take(owners).flatten()
        return Batch(
            pa.record_batch([*columns, self.start[owners], end := self.end[owners], *times], schema=schema),
            end,
            np.column_stack((self.start, self.end, self.stop - self.first)),
            None if self.scale is None else self.scale[owners],
        )


_NO_SPANS = Spans(_NONE, _NONE, _NONE, _NONE)


def window_columns(time: pa.DataType | None) -> list[pa.Field]:
    rows = [pa.field(name, pa.int64()) for name in ("window_start", "window_end")]
    return rows + [pa.field(name, time) for name in ("window_start_time", "window_end_time") if time is not None]


@stateful("windows")
class Windows:
    """Counts records, and says when a report is due: after every `slide`, over the last `window` (None: all).

    A slide of time ends when a later row comes, or after some silence on a live stream. A window without rows has no
    report, and unless it `repeats`, nor has a slide without new ones. A late row counts as though it had the latest
    time.

    At the end of the input, a window of rows that is no longer than its slide has only the rows since the last report,
    unless it `ends_full`.

    It keeps 8 to 24 bytes a record, or a slide if both are times.
    """

    timeline: Annotated[Timeline | None, Field("timeline")]
    seen: Annotated[int, Field("seen")]
    oldest: Annotated[int, Field("oldest", most="records seen")]
    """The first record that a later report can cover."""
    _reported: Annotated[int, Field("reported", most="records seen")]
    _last_position: Annotated[int, Field("last_position")]
    _slide_began: Annotated[int, Field("slide_began", most="records seen")]
    _readings: Annotated[Ints, UNSAVED]
    """The clock's reading at each row of the last batch."""
    _earlier: Annotated[int, UNSAVED]
    """The clock's reading at the row before that batch."""
    _positions: Annotated[Tail, Field("positions")]
    _records: Annotated[Tail, Field("records")]
    _marks: Annotated[Tail, Field("marks")]
    """These three have the position, number and reading of each record at which a window may begin."""
    _weights: Annotated["_Weights", Field("weights")]

    def __init__(
        self, window: Extent | None, slide: Extent, stream: Stream, *, repeats: bool = True, ends_full: bool = True
    ) -> None:
        self.window = window
        self.rows = window if isinstance(window, int) else None
        """The window, if it counts rows."""
        self._span, self._step = clock_span(window), clock_span(slide)
        by_month = bool(in_months(window) or in_months(slide))
        if self._span and self._step and bool(in_months(window)) != bool(in_months(slide)):
            raise BoxError("months differ in length, so give both window and slide in months, or neither", "slide")
        self.every = slide if isinstance(slide, int) else 0
        """The slide, if it counts rows."""
        if self._span > MAX_SLIDES * self._step > 0:
            raise BoxError(f"a window may be at most {MAX_SLIDES:,} slides long; raise slide", "slide")
        self._grain = math.gcd(self._span, self._step)
        field = "window" if self._span else "slide"
        self.timeline = None
        if self._grain:
            self.timeline = Timeline(stream, field, self._grain, aligned=self._step, by_month=by_month)
        self.columns = window_columns(self.timeline and self.timeline.type)
        self.time = self.columns[2].name if self.timeline else None
        """The column that says when a report happened."""
        self.seen = self.oldest = 0
        self._repeats = repeats
        self._is_tumbling = not ends_full and self.rows is not None and self.rows <= self.every
        self._reported = self._last_position = self._slide_began = 0
        self._readings, self._earlier = _NONE, BEFORE_ALL_TIME
        self._positions, self._records, self._marks = Tail(np.int64), Tail(np.int64), Tail(np.int64)
        self._weights = _Weights()

    @sizes
    def _sizes(self) -> dict[str, int]:
        return {"records seen": self.seen}

    @after_restore
    def _check(self) -> None:
        positions, records, marks = self._positions, self._records, self._marks
        for name, tail, is_used in (("records", records, self._span), ("marks", marks, self.timeline)):
            insist((tail.first, tail.stop) == ((positions.first, positions.stop) if is_used else (0, 0)), name)
            insist(np.diff(tail.kept()) >= 0, name)
        insist(positions.kept() >= 0, "positions")
        latest = np.array([self.timeline.latest if self.timeline else 0])
        insist(marks.kept() <= latest, "marks")
        insist(not self.seen or self.oldest == self._firsts(np.array([self.seen]), self._until(latest))[0], "oldest")
        if self._span:
            insist(within(records.kept(), 0, self.seen), "records")
            insist(records.kept()[:1] <= self.oldest, "records")
        else:
            insist(positions.first <= self.oldest, "positions")
            insist(positions.stop == (self.seen if self.rows else min(self.seen, 1)), "positions")

    @property
    def nbytes(self) -> int:
        return self._positions.nbytes + self._records.nbytes + self._marks.nbytes

    @property
    def held_from(self) -> int | None:
        """The position that a last report would have if the input ended now, or None if there would be none."""
        is_repeating = self._repeats and self._span > self._step > 0 and self.seen > self.oldest
        return self._last_position if self.seen > self._reported or is_repeating else None

    @property
    def wants_heartbeats(self) -> bool:
        return self.timeline is not None and self.timeline.wants_heartbeats

    @property
    def notes(self) -> dict[str, str]:
        return self.timeline.note("counted with the newest rows") if self.timeline else {}

    def parts(self, batch: Batch) -> Iterator[Batch]:
        """A batch cut so that no part completes a flood of reports, as a few rows far apart in time can."""
        if self.timeline is None or self._span <= self._step or not self._step or not len(batch):
            yield batch
            return
        readings = np.append(self.timeline.latest, self.timeline.read(batch)[0])
        reports = np.cumsum(np.minimum(np.diff(readings // self._step), self._span // self._step))
        cuts = [0, *(1 + np.flatnonzero(np.diff(reports // MAX_SLIDES))).tolist(), len(batch)]
        yield from (batch.part(first, stop) for first, stop in pairwise(cuts))

    def turning_points(self, batch: Batch) -> Ints:
        """The positions of the rows, if they came next, that would show a slide of time to be over."""
        if self.timeline is None or not self._step or not len(batch):
            return _NONE
        readings = np.append(self.timeline.latest, self.timeline.read(batch)[0])
        return batch.position[np.diff(readings // self._step) > 0]

    def add(self, batch: Batch, *, is_heard: bool = True) -> Spans:
        """Count these records, and return the reports that they complete, unless nobody would hear them."""
        seen, before = self.seen, self.timeline.latest if self.timeline else 0
        if not len(batch):
            self._readings = _NONE
            return self._spans(_NONE, _NONE, _NONE)
        self._readings = readings = self.timeline.advance(batch) if self.timeline else _NONE
        self._mark(batch, before)
        self._weights.add(batch, seen, seen if self.window is None else self.oldest)
        self.seen += len(batch)
        if not is_heard:
            stop = until = end = _NONE
        elif self._step:
            stop, until = self._due(np.append(before, readings), seen)
            end = np.append(self._last_position, batch.position)[stop - seen]
        else:
            stop = np.arange((seen // self.every + 1) * self.every, self.seen + 1, self.every)
            until, end = readings[stop - 1 - seen] + 1 if self.timeline else stop, batch.position[stop - 1 - seen]
        self._last_position = int(batch.position[-1])
        self.oldest = int(self._firsts(np.array([self.seen]), self._until(readings[-1:]))[0])
        return self._spans(stop, until, end)

    def hear(self, stamp: int) -> Spans:
        """The reports that a heartbeat completes."""
        assert self.timeline is not None
        return self.close_before(self.timeline.hear(stamp))

    def close_before(self, reading: int) -> Spans:
        """The reports of the windows that end by this reading. Rows for later windows can still come in time."""
        assert self.timeline is not None
        if self.held_from is None or reading // self._step == self.timeline.latest // self._step:
            return _NO_SPANS
        stop, until = self._due(np.array([self.timeline.latest, reading]), self.seen)
        if len(stop):
            self.timeline.close_at(int(until[-1]))
            self.oldest = int(self._firsts(stop[-1:], self._until(until[-1:]))[0])
        return self._spans(stop, until, np.full(len(stop), self._last_position))

    def flush(self) -> Spans:
        """The report at the end of input, if records have come since the last one."""
        latest = self.timeline.latest if self.timeline else 0
        is_due = self.seen > max(self._reported, self.oldest) and not (self._step and latest == BEFORE_ALL_TIME)
        stop, until, end = np.array([[self.seen], [latest], [self._last_position]])[:, : int(is_due)]
        return self._spans(stop, self._until(until), end, self._reported if self._is_tumbling else 0)

    def check_size(self) -> None:
        """Refuse a window that has grown too large, for a box that keeps its rows."""
        if self.seen - self.oldest > MAX_WINDOW:
            raise BoxError(f"it would have to keep over {MAX_WINDOW:,} rows; set a smaller window", "window")

    def panes(self, rows: int) -> Ints:
        """For the `rows` just added: numbers that change wherever a window can begin, but for a last one of rows."""
        records = np.arange(self.seen - rows, self.seen)
        if self.window is None:
            return np.zeros(rows, np.int64)
        if self._span and self._step:
            return self._readings // self._grain
        return (records + self.rows) // self.every if self.rows and self.every else records

    def schedule(self, rows: int) -> tuple[Ints, Ints]:
        """For each of the `rows` just added: where its slide's window begins, and how many are in ended slides."""
        stop = np.arange(self.seen - rows, self.seen) + 1
        firsts = self._firsts(stop, self._until(self._readings))
        if not self._step:
            return firsts, stop - stop % self.every
        slides = self._readings // self._step
        begins = np.diff(slides, prepend=self._earlier // self._step) > 0
        ended = np.maximum.accumulate(np.where(begins, stop - 1, self._slide_began))
        self._slide_began = int(ended.max(initial=self._slide_began))
        return firsts, ended

    def _mark(self, batch: Batch, before: int) -> None:
        self._earlier, readings = before, self._readings
        begins: slice | Ints = slice(None)
        if self.window is None:
            begins = slice(0 if self.seen else 1)
        elif self._span and self._step:
            marked = (
                self._marks.kept()[-1:] // self._grain if self.seen > self.oldest else readings[:1] // self._grain - 1
            )
            begins = np.flatnonzero(np.diff(readings // self._grain, prepend=marked))
        gone = self._mark_of(np.array([self.oldest]))[0]
        for tail in (self._positions, self._records, self._marks):
            tail.forget(gone)
        self._positions.append(batch.position[begins])
        self._marks.append(readings[begins])
        if self._span:
            self._records.append(np.arange(self.seen, self.seen + len(batch))[begins])
        if self._positions.stop - self._positions.first > 2 * MAX_WINDOW:
            self.check_size()

    def _mark_of(self, first: Ints) -> Ints:
        return self._records.first + np.searchsorted(self._records.kept(), first) if self._span else first

    def _until(self, readings: Ints) -> Ints:
        """Where on the clock the next windows end, after these readings."""
        return (readings // self._step + 1) * self._step if self._step else readings + 1

    def _firsts(self, stop: Ints, until: Ints) -> Ints:
        if not self._span:
            return np.maximum(stop - self.rows, 0) if self.rows else np.zeros_like(stop)
        records, at = self._records.kept(), np.searchsorted(self._marks.kept(), until - self._span)
        if not len(records):
            return stop
        return np.where(at < len(records), np.minimum(records[np.minimum(at, len(records) - 1)], stop), stop)

    def _due(self, readings: Ints, seen: int) -> tuple[Ints, Ints]:
        """As `_crossings`, but for those without a report, which the clock passes if it has moved without a row."""
        stop, until = self._crossings(readings, seen)
        has_news = (self._firsts(stop, until) < stop) if self._span and self._repeats else stop > self._reported
        return stop[has_news], until[has_news]

    def _crossings(self, readings: Ints, seen: int) -> tuple[Ints, Ints]:
        """The records before each end of a slide that is passed, and its reading. `readings` starts a row early."""
        slides = readings // self._step
        at = np.flatnonzero((np.diff(slides) > 0) & (readings[:-1] != BEFORE_ALL_TIME))
        times = np.minimum(slides[at + 1] - slides[at], MAX_SLIDES if self._span and self._repeats else 1)
        if self._span:
            times = np.minimum(times, (readings[at] + self._span) // self._step - slides[at])
        at, earlier = np.repeat(at, times), np.repeat(np.cumsum(times) - times, times)
        return seen + at, (slides[at] + 1 + np.arange(len(at)) - earlier) * self._step

    def _spans(self, stop: Ints, until: Ints, end: Ints, earliest: int = 0) -> Spans:
        if len(stop):
            self._reported = int(stop[-1])
        elif not self.timeline and not self._weights.are_known:
            return _NO_SPANS
        first, times = np.maximum(self._firsts(stop, until), earliest), None
        marks = self._mark_of(first) - self._positions.first
        if self.timeline:
            until = until if self._step else until - 1
            since = until - self._span if self._span else self._marks.kept()[marks]
            times = pa.StructArray.from_arrays(list(map(self.timeline.times, (since, until))), ["since", "until"])
        return Spans(first, stop, self._positions.kept()[marks], end, self._weights.mean(first, stop), times)


@stateful("window weights")
class _Weights:
    """How many rows the records have stood for beyond themselves, noted at each end of a weighted batch."""

    _records: Annotated[Tail, Field("records")]
    _extra: Annotated[Tail, Field("extra")]
    _total: Annotated[float, Field("total")]

    def __init__(self) -> None:
        self._records, self._extra = Tail(np.int64), Tail(np.float64)
        self._total = 0.0

    @after_restore
    def _check(self) -> None:
        insist((self._records.first, self._records.stop) == (self._extra.first, self._extra.stop), "extra")
        insist(not self._total or len(self._records.kept()), "total")

    @property
    def are_known(self) -> bool:
        return bool(self._total)

    def add(self, batch: Batch, seen: int, oldest: int) -> None:
        if batch.weight is not None:
            gone = self._records.first + int(np.searchsorted(self._records.kept(), oldest, "right")) - 1
            before, self._total = self._total, self._total + float(batch.weight.sum()) - len(batch)
            for tail, entries in ((self._records, [seen, seen + len(batch)]), (self._extra, [before, self._total])):
                tail.forget(gone)
                tail.append(np.array(entries))

    def mean(self, first: Ints, stop: Ints) -> Floats | None:
        if not self._total:
            return None
        before, after = (np.interp(at, self._records.kept(), self._extra.kept(), left=0.0) for at in (first, stop))
        return 1 + (after - before) / (stop - first)
