"""Converting a column of text to its type, without losing anything in silence."""

import json
import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from workbench.core.rows.columns import ITEMS, is_number, is_time, text_scalar
from workbench.streams.conventions import FORMULA
from workbench.streams.reading import spellings
from workbench.streams.reading.dates import Calendar, Dates
from workbench.streams.reading.numerals import PADDED, POINT, Numerals

Mask = NDArray[np.bool_]

NO_TEXT = ("", "?", "\\N", "#N/A", "NULL")
"""A text column keeps the likes of NA and None, which may be real values."""

_TRUTHS = ("false", "true", "0", "1")


@dataclass(frozen=True)
class Column:
    """How the cells of one column are read. `is_plain` says that pyarrow's parser reads its numbers as we do."""

    field: pa.Field
    marks: Sequence[str] = ("",)
    numerals: Numerals = POINT
    dates: Dates | None = None
    is_plain: bool = False
    drops_zeros: bool = False

    def convert(self, cells: pa.Array, verbatim: Mask | None = None) -> tuple[pa.Array, Mask]:
        """The values, and which cells did not fit. Text marked `verbatim` keeps its spaces and is never missing."""
        clean = pc.utf8_trim_whitespace(cells)
        absent = pc.is_in(clean, pa.array(self.marks, pa.string()))
        if absent.true_count:
            clean = pc.if_else(absent, text_scalar(None), clean)
        if self.field.type == pa.string():
            if verbatim is not None and verbatim.any():
                clean = pc.if_else(pa.array(verbatim), cells, clean)
            return clean, np.zeros(len(cells), np.bool_)
        values = self._parse(clean)
        return values, pc.and_(clean.is_valid(), values.is_null()).to_numpy(zero_copy_only=False)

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


def unguarded(cells: pa.Array) -> pa.Array:
    if not pc.starts_with(cells, "'").true_count:
        return cells
    return pc.replace_substring_regex(cells, f"(?s)^'({FORMULA})", r"\1")


def json_text(value: Any) -> str | None:
    """A JSON value as a cell."""
    return value if value is None or isinstance(value, str) else json.dumps(value, ensure_ascii=False, default=str)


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
