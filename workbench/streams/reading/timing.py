"""The last step of reading: the time column, the time zone and the column of origins."""

import pyarrow as pa
import pyarrow.compute as pc

from workbench.core.base.errors import BoxError
from workbench.core.rows.batch import Stream, no_rows
from workbench.core.rows.columns import TIME, as_text, is_time, require, table_stream, text_scalar
from workbench.streams.reading import spellings
from workbench.streams.reading.dates import Calendar, Dates, in_zone
from workbench.streams.reading.infer import require_asked
from workbench.streams.reading.options import Options


def check_timing(options: Options) -> None:
    if len(options.time) > 2:
        raise BoxError("time must name one column, or a date column and a time column", "time")
    try:
        if options.timezone is not None:
            in_zone(pa.array([0], TIME), options.timezone)
    except (pa.ArrowInvalid, ValueError):
        raise BoxError(f'unknown time zone "{options.timezone}"; use a name such as Europe/Oslo', "timezone") from None


class Timing:
    """When `time` names a date and a time of day, the first takes in the second, which stays as it is."""

    def __init__(self, schema: pa.Schema, options: Options, source: str) -> None:
        read = Stream(schema, name=source)
        require(read, options.time, "time")
        require_asked(options, read)
        if options.time and not is_time(schema.field(options.time[0]).type):
            raise BoxError(f'column "{options.time[0]}" cannot be the time, because it is not read as dates', "time")
        if options.origin in schema.names:
            raise BoxError(f'{source} already has a column "{options.origin}"', "origin")
        self._options = options
        empty, _ = self.apply(no_rows(schema), "")
        self.stream = table_stream(empty.schema, time=options.time[0] if options.time else None)

    def apply(self, rows: pa.RecordBatch, origin: str) -> tuple[pa.RecordBatch, int]:
        """Also returns how many rows had a date, but no time of day that could be read."""
        options, untimed = self._options, 0
        if len(options.time) == 2:
            days, clocks = (as_text(rows.column(name)) for name in options.time)
            clocks = pc.replace_substring_regex(clocks, r"^\d{4}-\d\d-\d\d ", "")
            both = pc.binary_join_element_wise(pc.utf8_slice_codeunits(days, 0, 10), clocks, text_scalar(" "))
            times = Dates(pa.timestamp("us", options.timezone), spellings.CLEAR[:1], Calendar(), is_iso=True).parse(
                both
            )
            untimed = times.null_count - days.null_count
            rows = rows.set_column(rows.schema.get_field_index(options.time[0]), options.time[0], times)
        for index, column in enumerate(rows.schema if options.timezone else ()):
            if options.timezone and pa.types.is_timestamp(column.type):
                rows = rows.set_column(index, column.name, in_zone(rows.column(index), options.timezone))
        if options.origin:
            rows = rows.add_column(0, options.origin, pa.repeat(text_scalar(origin), rows.num_rows))
        return rows, untimed
