"""The last step of reading: the time column, the time zone, the column of origins, and what is left out."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from workbench.core.base.errors import BoxError
from workbench.core.base.figures import count
from workbench.core.rows.batch import Stream, no_rows
from workbench.core.rows.columns import TIME, as_text, is_number, is_time, require, table_stream, text_scalar
from workbench.streams.reading.options import Options
from workbench.streams.reading.values import spellings
from workbench.streams.reading.values.column import is_clock
from workbench.streams.reading.values.dates import Dates, in_zone
from workbench.streams.reading.values.infer import asked_types


def check_timing(options: Options) -> None:
    if len(options.time) > 2:
        raise BoxError("time must name one column, or a date column and a time column", "time")
    try:
        if options.timezone is not None:
            in_zone(pa.array([0], TIME), options.timezone)
    except (pa.ArrowInvalid, ValueError):
        raise BoxError(f'unknown time zone "{options.timezone}"; use a name such as Europe/Oslo', "timezone") from None


class Timing:
    """When `time` names a date and a time of day, the first takes in the second, which stays as it is.

    A column that was read as a clock takes in the only column of dates, unless `time` names another.
    """

    def __init__(self, schema: pa.Schema, options: Options, source: str) -> None:
        read = Stream(schema, name=source)
        require(read, options.time, "time")
        for name, parameter in asked_types(options).items():
            require(read, [name], parameter)
        if options.time and not is_time(schema.field(options.time[0]).type):
            raise BoxError(f'column "{options.time[0]}" cannot be the time, because it is not read as dates', "time")
        if options.origin in schema.names:
            raise BoxError(f'{source} already has a column "{options.origin}"', "origin")
        self._options, self._names = options, options.time
        clock = next((column.name for column in schema if is_clock(column)), None)
        self._is_clock_first = clock is not None
        if clock is not None:
            dates = [it.name for it in schema if it.type == pa.date32() and options.time[1:] in ([], [it.name])]
            if len(dates) != 1:
                raise BoxError(f'column "{clock}" has times of day, so time must also name a column of dates', "time")
            self._names = [clock, *dates]
        self._marks = _marks(read, options)
        require(read, options.ignore, "ignore")
        if set(self._names[:1]) & set(options.ignore):
            raise BoxError(f'column "{self._names[0]}" is the time, so it cannot be left out', "ignore")
        if options.ignore and set(schema.names) <= set(options.ignore):
            raise BoxError(f"no columns of {source} are left", "ignore")
        empty, _ = self.apply(no_rows(schema), "")
        self.stream = table_stream(empty.schema, time=self._names[0] if self._names else None)

    def note(self, untimed: int) -> str:
        first, second = self._names
        lack = "has no date" if self._is_clock_first else "is no time of day"
        return f'"{first}" is missing in {count(untimed, "row")} where "{second}" {lack}.'

    def apply(self, rows: pa.RecordBatch, origin: str | pa.Array) -> tuple[pa.RecordBatch, int]:
        """Also returns how many rows had only the first half of their time."""
        options, untimed = self._options, 0
        if len(self._names) == 2:
            first, second = map(rows.column, self._names)
            if self._is_clock_first:
                times = pc.add(second.cast(TIME), first.cast(pa.int64()).cast(pa.duration("us")))
            else:
                clocks = pc.replace_substring_regex(as_text(second), r"^\d{4}-\d\d-\d\d ", "")
                days = pc.utf8_slice_codeunits(as_text(first), 0, 10)
                dates = Dates(pa.timestamp("us", options.timezone), spellings.CLEAR[:1], is_iso=True)
                times = dates.parse(pc.binary_join_element_wise(days, clocks, text_scalar(" ")))
            untimed = times.null_count - first.null_count
            rows = rows.set_column(rows.schema.get_field_index(self._names[0]), self._names[0], times)
        for index, column in enumerate(rows.schema if options.timezone else ()):
            if options.timezone and pa.types.is_timestamp(column.type):
                rows = rows.set_column(index, column.name, in_zone(rows.column(index), options.timezone))
        for name, marks in self._marks.items():
            at, values = rows.schema.get_field_index(name), rows.column(name)
            is_mark = pa.array(np.isin(values.to_numpy(zero_copy_only=False), marks))
            rows = rows.set_column(at, rows.schema.field(at), pc.if_else(is_mark, pa.scalar(None, values.type), values))
        if options.ignore:
            rows = rows.drop_columns(list(dict.fromkeys(options.ignore)))
        if options.origin:
            origins = pa.repeat(text_scalar(origin), rows.num_rows) if isinstance(origin, str) else origin
            rows = rows.add_column(0, options.origin, origins)
        return rows, untimed


def _marks(read: Stream, options: Options) -> dict[str, list[float]]:
    require(read, options.missing_in, "missing_in")
    marks = {}
    for name, written in options.missing_in.items():
        if not is_number(read.schema.field(name).type):
            raise BoxError(f'column "{name}" is not of numbers; name its marks in missing', "missing_in")
        try:
            marks[name] = [float(each) for each in written.split()]
        except ValueError:
            raise BoxError(f'"{written}" is not a number; write it as in {name}=-200', "missing_in") from None
    return marks
