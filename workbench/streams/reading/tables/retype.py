"""Giving other types to columns that have types already."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from workbench.core.rows.columns import TIME, as_text, is_number, is_time
from workbench.streams.reading.options import ValueOptions
from workbench.streams.reading.tables.layout import MisfitCell, Parsed, Rejection
from workbench.streams.reading.values.column import Column, clock_column, of_type
from workbench.streams.reading.values.dates import Calendar, Dates
from workbench.streams.reading.values.infer import Findings, Inference, Sample, asked_types
from workbench.streams.reading.values.tally import Tally, tally_of

_DAY = r"^\d{4}-\d\d-\d\d(?:[T ]00:00:00(?:\.0+)?)?$"


class Retyper:
    """`sample` shows how the values are spelt. Where it has no rows, numbers that become dates count seconds."""

    def __init__(self, sample: pa.RecordBatch, options: ValueOptions, calendar: Calendar, findings: Findings) -> None:
        self._columns: dict[str, Column | None] = {}
        for name, asked in asked_types(options).items():
            if name not in sample.schema.names:
                continue
            values, as_dates = sample.column(name), asked in ("time", "date_columns")
            if asked == "text_columns":
                self._columns[name] = None
            elif as_dates and is_number(values.type) and not len(values):
                seconds = Dates(pa.timestamp("us", calendar.zone or "UTC"), epoch="seconds")
                self._columns[name] = Column(pa.field(name, seconds.type), dates=seconds)
            elif not (is_time if as_dates else pa.types.is_integer if asked == "whole_columns" else is_number)(
                values.type
            ):
                cells = Sample(name, tally_of(_spelt(values).drop_null().to_pylist()))
                (self._columns[name],) = Inference(options, calendar, findings).columns([cells])
        self.schema = self.apply(sample.slice(0, 0), 1).rows.schema

    def join_clock(self, sample: pa.RecordBatch, inference: Inference) -> None:
        """Read times of day as a clock, if there is a column of days for it. Those may be stored as text or as
        midnights.
        """
        rows, days, samples = self.apply(sample, 1, rejects=False).rows, {}, []
        for name, values in zip(rows.schema.names, rows.columns, strict=True):
            is_open = values.type in (pa.string(), TIME) and name not in self._columns
            samples.append(Sample(name, tally_of(cells := as_text(values).drop_null()) if is_open else Tally()))
            if is_open and pc.all(pc.match_substring_regex(cells, _DAY)).as_py():
                days[name] = of_type(name, pa.date32(), inference.calendar)
        types = [pa.date32() if it.name in days else it.type for it in rows.schema]
        if (place := inference.find_clock(samples, types)) is not None:
            self._columns |= days | {samples[place].name: clock_column(samples[place].name, ("",))}
            self.schema = self.apply(sample.slice(0, 0), 1).rows.schema

    def apply(self, rows: pa.RecordBatch, first_line: int, *, rejects: bool = True) -> Parsed:
        given, reasons, listed = rows, dict[int, str](), list[MisfitCell]()
        for name, column in self._columns.items():
            values = as_text(rows.column(name))
            if column is not None:
                cells = _spelt(rows.column(name))
                values, misfits = column.convert(cells)
                odd = {row: cells[row].as_py() for row in np.flatnonzero(misfits).tolist()}
                reasons = {row: column.misfit(cell) for row, cell in odd.items()} | reasons
                listed += [MisfitCell(row, first_line + row, name, cell[:200]) for row, cell in odd.items()]
            rows = rows.set_column(rows.schema.get_field_index(name), column.field if column else name, values)
        if not reasons or not rejects:
            return Parsed(rows, misfits=sorted(listed))
        bad = sorted(reasons)
        cells = [as_text(column.take(bad)).to_pylist() for column in given.columns]
        texts = [",".join(cell or "" for cell in row) for row in zip(*cells, strict=True)]
        rejections = [
            Rejection(row, first_line + row, reasons[row], text) for row, text in zip(bad, texts, strict=True)
        ]
        return Parsed(rows.take(np.delete(np.arange(len(rows)), bad)), rejections)


def _spelt(values: pa.Array) -> pa.Array:
    """True and false become 1 and 0."""
    return as_text(pc.cast(values, pa.int8()) if values.type == pa.bool_() else values)
