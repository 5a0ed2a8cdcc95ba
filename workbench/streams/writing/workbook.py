"""The writer of xlsx."""

import contextlib
import datetime
import io
import math
import tempfile
import traceback
from pathlib import Path
from typing import Any

import pyarrow as pa

from workbench.core.base import files
from workbench.core.base.errors import BoxError
from workbench.core.rows.columns import is_number
from workbench.streams.conventions import AUTHOR, SHEET
from workbench.streams.writing import lines
from workbench.streams.writing.output import Writer

SHEET_ROWS = 1_048_576
MAX_TEXT = 32_767
MAX_COLUMNS = 16_384

_EXACT_DIGITS = 10**15
_FIRST_DAY = datetime.date(1900, 3, 1)
"""Excel's calendar is wrong before this."""


class _Exact(float):
    """XlsxWriter rounds a float to 16 digits by its format, and some need 17."""

    def __format__(self, _: str) -> str:
        return float.__repr__(self).removesuffix(".0")


class WorkbookWriter(Writer):
    """Text is always written as text, never as a formula. So is any value that a cell would not hold exactly."""

    def __init__(self, path: Path, schema: pa.Schema) -> None:
        import xlsxwriter

        if len(schema) > MAX_COLUMNS:
            raise BoxError(f"a sheet holds {MAX_COLUMNS:,} columns, not {len(schema):,}", "path")
        self._file, self._names = path.open("xb"), schema.names
        self._zipped = io.BytesIO()  # a zip file that meets a full disk complains again when it is collected
        self._scratch = tempfile.TemporaryDirectory(prefix=".", dir=path.parent, ignore_cleanup_errors=True)
        self._book = xlsxwriter.Workbook(
            self._zipped, {"constant_memory": True, "tmpdir": self._scratch.name, "use_zip64": True}
        )
        self._book.set_properties({"author": AUTHOR})
        self._bold = self._book.add_format({"bold": True})
        self._day = self._book.add_format({"num_format": "yyyy-mm-dd"})
        self._time = self._book.add_format({"num_format": "yyyy-mm-dd hh:mm:ss"})
        self._widths = [max(len(column.name) + 2, 19 if pa.types.is_temporal(column.type) else 10) for column in schema]
        self._add_sheet()

    def write(self, rows: pa.RecordBatch) -> None:
        for record in zip(*map(_values, rows.columns), strict=True):
            if self._row == SHEET_ROWS:
                self._add_sheet()
            for place, value in enumerate(record):
                if value is not None:
                    self._put(place, value)
            if not any(value is not None and value != "" for value in record):  # or it could not be told from no row
                self._sheet.write_formula(self._row, 0, "=NA()", None, "#N/A")
            self._row += 1

    def seal(self) -> None:
        import xlsxwriter.exceptions

        try:
            self._book.close()
        except xlsxwriter.exceptions.FileCreateError as error:
            traceback.clear_frames(error.args[0].__traceback__)  # so that the zip file is closed before its buffer
            raise error.args[0] from None
        self._file.write(self._zipped.getbuffer())
        files.sync(self._file)
        self.abandon()

    def abandon(self) -> None:
        for close in (
            *(sheet._opt_close for sheet in self._book.worksheets()),
            self._file.close,
            self._scratch.cleanup,
        ):
            with contextlib.suppress(OSError):
                close()

    def _add_sheet(self) -> None:
        number = len(self._book.worksheets()) + 1
        self._sheet, self._row = self._book.add_worksheet(SHEET if number == 1 else f"{SHEET} {number}"), 1
        self._sheet.freeze_panes(1, 0)
        for place, name in enumerate(self._names):
            self._sheet.set_column(place, place, min(self._widths[place], 40))
            self._sheet.write_string(0, place, name, self._bold)

    def _put(self, place: int, value: Any) -> None:
        sheet, row = self._sheet, self._row
        if isinstance(value, str):
            if len(value) > MAX_TEXT:
                raise BoxError(
                    f'a cell holds {MAX_TEXT:,} characters, and "{self._names[place]}" has {len(value):,}', "path"
                )
            sheet.write_string(row, place, value)
        elif isinstance(value, bool):
            sheet.write_boolean(row, place, value)
        elif isinstance(value, datetime.date):
            sheet.write_datetime(row, place, value, self._time if isinstance(value, datetime.datetime) else self._day)
        else:
            sheet.write_number(row, place, _Exact(value))


def _values(column: pa.Array) -> list[Any]:
    if column.type in (pa.string(), pa.bool_()):
        return column.to_pylist()
    texts = lines.cell_texts(column).to_pylist()
    if not is_number(column.type) and (pa.types.is_list(column.type) or getattr(column.type, "tz", None)):
        return texts
    return [
        value if _fits(value) else None if value != value else text
        for value, text in zip(column.to_pylist(), texts, strict=True)
    ]


def _fits(value: Any) -> bool:
    if isinstance(value, datetime.datetime):
        return value.date() >= _FIRST_DAY and not value.microsecond
    if isinstance(value, datetime.date):
        return value >= _FIRST_DAY
    return abs(value) < _EXACT_DIGITS if isinstance(value, int) else value is None or math.isfinite(value)
