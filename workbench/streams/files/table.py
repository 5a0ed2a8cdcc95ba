"""Parsing records into typed columns, for CSV and ARFF alike.

A block goes to pyarrow's parser first. If anything in it is irregular, it is parsed again record by record, which
gives the same values and can say which line was wrong and why.
"""

import csv
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.csv

from workbench.core.columns import EXACT_LIMIT, NO_NUMBER
from workbench.core.figures import count
from workbench.streams.files import values
from workbench.streams.files.layout import NOT_TEXT, Layout, Parsed, Rejection, is_unicode, reject
from workbench.streams.files.text import MAX_RECORD_BYTES, Block

csv.field_size_limit(max(csv.field_size_limit(), MAX_RECORD_BYTES))


class Record(NamedTuple):
    """`line` counts from 0. `cells` is a reason instead, if the record could not be split."""

    line: int
    text: str
    cells: list[str] | str


def split_records(lines: Sequence[str], delimiter: str) -> Iterator[Record]:
    """Records as RFC 4180 has them, allowing spaces around quoted values. A broken one costs only its first line."""
    start = 0
    while start < len(lines):
        line = lines[start]
        cells: list[str] | str
        used = 1
        if '"' not in line:
            cells = line.split() if delimiter == " " else line.split(delimiter)
        else:
            cells, used = _split_quoted(lines, start, delimiter)
        yield Record(start, "\n".join(lines[start : start + used]), cells)
        start += used


def _split_quoted(lines: Sequence[str], start: int, delimiter: str) -> tuple[list[str] | str, int]:
    rest = (lines[index] + "\n" for index in range(start, len(lines)))
    reader = csv.reader(rest, delimiter=delimiter, skipinitialspace=True, strict=True)
    try:
        return next(reader), reader.line_num
    except csv.Error:
        if lines[start].count('"') % 2:
            return "a quote is not closed", 1
        return next(csv.reader([lines[start]], delimiter=delimiter, skipinitialspace=True)), 1


def _is_exact(numbers: pa.Array) -> bool:
    """False if any is infinite, not a number, or so large that it may have been rounded."""
    return bool((np.abs(numbers.drop_null().to_numpy()) < EXACT_LIMIT).all())


@dataclass
class TableLayout(Layout):
    """A record has `width` cells, of which those at `places` are the columns. Any others must be empty."""

    delimiter: str = ","
    width: int = 0
    places: Sequence[int] = ()
    numerals: values.Numerals = values.POINT
    missing: Sequence[str] | None = None
    pads: bool = False

    def parse(self, block: Block) -> Parsed:
        rows = self._parse_quickly(block) if self.is_plain(block) else None
        return self._parse_carefully(block) if rows is None else Parsed(rows)

    def is_plain(self, block: Block) -> bool:
        """Whether pyarrow would split the block as `records` does."""
        return block.tidy and self.delimiter != " "

    def records(self, lines: Sequence[str]) -> Iterator[Record]:
        """Those that hold anything."""
        for record in split_records(lines, self.delimiter):
            if isinstance(record.cells, str) or any(map(str.strip, record.cells)):
                yield record

    def _marks(self, column_type: pa.DataType) -> Sequence[str]:
        if self.missing is not None:
            return ("", *self.missing)
        return values.MISSING_TEXT if column_type == pa.string() else NO_NUMBER

    def _parse_quickly(self, block: Block) -> pa.RecordBatch | None:
        names = [str(place) for place in range(self.width)]
        types = {names[place]: column.type for place, column in zip(self.places, self.schema, strict=True)}
        try:
            table = pyarrow.csv.read_csv(
                pa.py_buffer(block.data),
                pyarrow.csv.ReadOptions(column_names=names, use_threads=False, block_size=len(block.data) + 1),
                pyarrow.csv.ParseOptions(delimiter=self.delimiter, newlines_in_values=True),
                pyarrow.csv.ConvertOptions(
                    column_types=dict.fromkeys(names, pa.null()) | types,
                    null_values=self._marks(pa.float64()),
                    decimal_point=self.numerals.decimal,
                ),
            )
        except pa.ArrowInvalid:
            return None
        columns = [table.column(place).combine_chunks() for place in self.places]
        unguard = b"'" in block.data
        for index, column in enumerate(columns):
            if column.type == pa.string():
                columns[index] = values.clean_text(column, self._marks(column.type), unguard=unguard)
            elif column.type == pa.float64() and not _is_exact(column):
                return None
        may_have_blank_rows = all(column.null_count for column in columns)
        if (
            may_have_blank_rows
            and np.all([column.is_null().to_numpy(zero_copy_only=False) for column in columns], axis=0).any()
        ):
            return None
        return pa.record_batch(columns, schema=self.schema)

    def _parse_carefully(self, block: Block) -> Parsed:
        records = list(self.records(block.data.decode(errors="surrogateescape").split("\n")[:-1]))
        reasons = {place: reason for place, record in enumerate(records) if (reason := self._fault(record))}
        blank = [""] * self.width
        grid = [blank if place in reasons else record.cells for place, record in enumerate(records)]
        columns = []
        for place, column in zip(self.places, self.schema, strict=True):
            cells = values.clean_text(
                pa.array([cells[place] for cells in grid], pa.string()), self._marks(column.type), unguard=True
            )
            if column.type != pa.string():
                texts, (cells, misfits) = cells, values.to_numbers(cells, column.type, self.numerals)
                for index in np.flatnonzero(misfits).tolist():
                    reasons.setdefault(index, self._misfit(column, texts[index].as_py()))
            columns.append(cells)
        good = np.ones(len(records), np.bool_)
        good[list(reasons)] = False
        rejections: list[Rejection] = [
            reject(place, block.first_line + records[place].line, reason, records[place].text)
            for place, reason in sorted(reasons.items())
        ]
        return Parsed(pa.record_batch(columns, schema=self.schema).filter(pa.array(good)), rejections)

    def _fault(self, record: Record) -> str | None:
        """Why a record cannot be a row. Pads a short one, if that is allowed."""
        cells = record.cells
        if isinstance(cells, str):
            return cells
        if not record.text.isascii() and not is_unicode(record.text):
            return NOT_TEXT
        if self.pads:
            cells += [""] * (self.width - len(cells))
        if len(cells) == self.width == len(self.places):
            return None
        if len(cells) <= self.places[-1] or any(map(str.strip, cells[self.width :])):
            return f"it has {count(len(cells), 'value')}, not {self.places[-1] + 1}"
        for place in sorted(set(range(len(cells))).difference(self.places)):
            if cells[place].strip():
                return f"it has a value in column {place + 1}, which has no name and was empty at the start of the file"
        return None

    def _misfit(self, column: pa.Field, cell: str) -> str:
        problem = "would not be held exactly" if self.numerals.matches(cell) else "is not a number"
        return f'"{cell[:40]}" in column "{column.name}" {problem}; to keep such values, add the column to text_columns'
