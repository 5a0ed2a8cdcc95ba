"""Converting a column of text to its type, without losing anything in silence."""

import functools
import json
import re
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from workbench.core.base.kernels import Floats, Ints
from workbench.core.rows.columns import ITEMS, TIME, is_number, is_time, text_scalar
from workbench.streams.conventions import FORMULA
from workbench.streams.reading.options import ValueOptions
from workbench.streams.reading.splitting.grid import Mask, json_text
from workbench.streams.reading.values import spellings
from workbench.streams.reading.values.dates import Calendar, Dates, clock_dates
from workbench.streams.reading.values.numerals import PADDED, POINT, Numerals

NO_TEXT = ("", "?", "\\N", "#N/A", "NULL")
"""A text column keeps the likes of NA and None, which may be real values."""

QUOTED = re.compile(r'^="([^"]+)"$')
"""A formula by which an export keeps a spreadsheet from taking text for a number."""

_TRUTHS = ("false", "true", "0", "1")


@dataclass(frozen=True)
class Column:
    """How the cells of one column are read. Any of `marks` is missing, and so is any spelling of `no_numbers`."""

    field: pa.Field
    marks: Sequence[str] = ("",)
    numerals: Numerals = POINT
    dates: Dates | None = None
    drops_zeros: bool = False
    no_numbers: Sequence[float] = ()

    @functools.cached_property
    def reads_plainly(self) -> bool:
        """Whether a cell such as -12.5 is that number, unless it is one of `no_numbers`."""
        spelt = not self.no_numbers and any(map(self.numerals.matches, self.marks))
        return self.field.type == pa.float64() and self.numerals.units != "%" and not spelt

    def convert(
        self, cells: pa.Array, verbatim: Mask | None = None, *, is_clean: bool = False
    ) -> tuple[pa.Array, Mask]:
        """The values, and which cells did not fit. Text marked `verbatim` keeps its spaces and is never missing.

        If the column `is_clean`, no cell is a mark or has spaces around it.
        """
        clean = cells
        if not is_clean:
            clean = pc.utf8_trim_whitespace(cells)
            if (absent := pc.is_in(clean, pa.array(self.marks, pa.string()))).true_count:
                clean = pc.if_else(absent, text_scalar(None), clean)
            if self.field.type == pa.string() and verbatim is not None and verbatim.any():
                clean = pc.if_else(pa.array(verbatim), cells, clean)
        values = clean if self.field.type == pa.string() else self._parse(clean)
        misfits = np.zeros(len(cells), np.bool_)
        if values.null_count > clean.null_count:
            misfits = pc.and_(clean.is_valid(), values.is_null()).to_numpy(zero_copy_only=False)
        if self.no_numbers:
            is_mark = np.isin(values.to_numpy(zero_copy_only=False), self.no_numbers)
            values = pc.if_else(pa.array(is_mark), pa.scalar(None, values.type), values)
        return values, misfits

    def completed(self, plain: Floats, others: Ints, cells: pa.Array) -> tuple[pa.Array, Ints]:
        """From the values of the plain cells and the `cells` of the `others`. Also which of those did not fit."""
        values, misfits = self.convert(cells)
        plain[others] = values.to_numpy(zero_copy_only=False)
        return pa.array(plain, mask=np.isnan(plain) | np.isin(plain, self.no_numbers)), others[misfits]

    def with_marks_of(self, other: Numerals) -> "Column":
        """For a file that marks decimals and thousands in another way."""
        return replace(self, numerals=replace(self.numerals, decimal=other.decimal, thousands=other.thousands))

    def misfit(self, cell: str) -> str:
        """Why a cell that did not fit did not."""
        cell = cell.strip()
        if not is_number(self.field.type):
            wanted = {pa.bool_(): "true or false", ITEMS: "a list"}.get(self.field.type, "a date of the kind expected")
            problem = f"is not {wanted}"
        elif re.fullmatch(PADDED, cell):
            problem = "would lose its leading zero"
        elif self.field.type == pa.int64() and self.numerals.matches(cell) and not cell.lstrip("+-").isdigit():
            problem = "is not written as a whole number"
        else:
            problem = "would not be held exactly" if self.numerals.matches(cell) else "is not a number"
        return f'"{cell[:40]}" in column "{self.field.name}" {problem}'

    def _parse(self, cells: pa.Array) -> pa.Array:
        if self.dates is not None:
            return self.dates.parse(cells)
        if self.field.type == pa.bool_():
            return pc.take(
                pa.array([False, True] * 2), pc.index_in(pc.ascii_lower(cells), pa.array(_TRUTHS, pa.string()))
            )
        if self.field.type == ITEMS:
            return _lists(cells)
        if not self.drops_zeros and (from_zero := pc.starts_with(cells, "0")).true_count:
            padded = pc.and_(from_zero, pc.ascii_is_decimal(cells))
            padded = pc.and_(padded, pc.greater(pc.binary_length(cells), pa.scalar(1, pa.int32())))
            cells = pc.if_else(padded, text_scalar(None), cells)
        return self.numerals.parse(cells, self.field.type)


def of_type(name: str, column_type: pa.DataType, calendar: Calendar) -> Column:
    """For a file that states a column's type, and writes the values as we do."""
    dates = Dates(column_type, spellings.CLEAR, calendar, is_iso=True) if is_time(column_type) else None
    return Column(pa.field(name, column_type), dates=dates)


def clock_column(name: str, marks: Sequence[str]) -> Column:
    """Times of day, to which `Timing` will add their dates."""
    return Column(pa.field(name, TIME, metadata={"clock": ""}), marks, dates=clock_dates())


def is_clock(column: pa.Field) -> bool:
    return b"clock" in (column.metadata or {})


def with_missing(column: Column, options: ValueOptions) -> Column:
    """With the numbers that `missing` names. They may be spelt with a point, whatever the file's decimal mark."""
    if not options.missing or options.marks == "by spelling" or not is_number(column.field.type):
        return column
    marks = pa.array(options.missing, pa.string())
    meant = pc.coalesce(*(way.parse(marks, pa.float64()) for way in (column.numerals, POINT)))
    return replace(column, no_numbers=meant.drop_null().to_pylist())


def unguarded(cells: pa.Array, is_guard: Mask | bool) -> pa.Array:
    """Without the apostrophe before a formula. One that another closes, as in '-1', stays unless it `is_guard`."""
    if not pc.starts_with(cells, "'").true_count:
        return cells
    is_label = pc.match_substring_regex(cells, "(?s)^'[^'].*'$").fill_null(False).to_numpy(zero_copy_only=False)
    bare = pc.replace_substring_regex(cells, f"(?s)^'({FORMULA})", r"\1")
    return pc.if_else(pa.array(is_label & np.logical_not(is_guard)), cells, bare)


def unwrapped(cells: pa.Array) -> pa.Array:
    """With ="02134" as 02134, and ="" as missing."""
    if not pc.starts_with(cells, '="').true_count:
        return cells
    bare = pc.replace_substring_regex(cells, QUOTED.pattern, r"\1")
    return pc.if_else(pc.equal(cells, text_scalar('=""')), text_scalar(None), bare)


def as_list(cell: str) -> list[str | None] | None:
    """The items of a JSON array of plain values, or None if the cell is anything else."""
    try:
        items = json.loads(cell) if cell.startswith("[") else None
        if not isinstance(items, list) or any(isinstance(item, list | dict) for item in items):
            return None
        texts = list(map(json_text, items))
        "".join(filter(None, texts)).encode()
    except (ValueError, RecursionError):
        return None
    return texts


def _lists(cells: pa.Array) -> pa.Array:
    """Those with only simple strings are split all at once, and the rest one by one."""
    is_simple = pc.match_substring_regex(cells, r'^\["[^"\\]*"(?:,"[^"\\]*")*\]$')
    simple = pc.split_pattern(pc.utf8_slice_codeunits(pc.if_else(is_simple, cells, text_scalar(None)), 2, -2), '","')
    if not is_simple.false_count:
        return simple
    others = pc.if_else(is_simple, text_scalar(None), cells).dictionary_encode()
    parsed = pa.array(map(as_list, others.dictionary.to_pylist()), ITEMS, size=len(others.dictionary))
    return pc.if_else(is_simple, simple, parsed.take(others.indices))
