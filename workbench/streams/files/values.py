"""Cells of text as typed columns: which type a column has, and converting to it without losing anything in silence."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from workbench.core.columns import EXACT_LIMIT, NO_NUMBER

MISSING_TEXT = ("", "?")
"""A text column keeps the likes of NA and None, which may be real values."""

FORMULA = r"'*(?:[=@\t\r].|[+-].*[^0-9.eE+-]|[+-].*[0-9.][+-])"
"""Text that a spreadsheet would evaluate. It is written after an apostrophe, which reading takes off again."""

_WHOLE = re.compile(r"[+-]?\d+", re.ASCII)
_PADDED = re.compile(r"0\d+", re.ASCII)
_STRAY_SHARE = 0.05


@dataclass(frozen=True)
class Numerals:
    """How a file writes numbers."""

    decimal: str = "."

    @property
    def thousands(self) -> str:
        return "[ \u00a0\u202f'\u2019" + ("," if self.decimal == "." else ".") + "]"

    @property
    def pattern(self) -> str:
        point = re.escape(self.decimal)
        whole = rf"(?:[1-9][0-9]{{0,2}}(?:{self.thousands}[0-9]{{3}})+|[0-9]+)"
        return rf"[+−-]?(?:{whole}(?:{point}[0-9]*)?|{point}[0-9]+)(?:[eE][+-]?[0-9]+)?"

    def matches(self, cell: str) -> bool:
        return re.fullmatch(self.pattern, cell) is not None


POINT, COMMA = Numerals("."), Numerals(",")


def is_numeric(cell: str) -> bool:
    return POINT.matches(cell) or COMMA.matches(cell)


def infer_type(cells: Sequence[str], numerals: Numerals) -> pa.DataType:
    """float64 for numbers, int64 if some are too large for that, and text for the rest, such as 007.

    Up to one cell in twenty may be something else; the rows of those are rejected when they are read.
    """
    present = [cell for cell in cells if cell not in NO_NUMBER]
    is_number = re.compile(numerals.pattern).fullmatch
    numbers = [cell for cell in present if is_number(cell)]
    if not numbers or len(present) - len(numbers) > _STRAY_SHARE * len(present) or any(map(_PADDED.fullmatch, numbers)):
        return pa.string()
    large = [cell for cell in numbers if len(cell) > 15 and _WHOLE.fullmatch(cell) and abs(float(cell)) >= EXACT_LIMIT]
    if not large:
        return pa.float64()
    fits = all(_WHOLE.fullmatch(cell) and len(cell) < 21 and abs(int(cell)) < 2**63 for cell in numbers)
    return pa.int64() if fits else pa.string()


def why_not_numbers(cells: Sequence[str], numerals: Numerals) -> str | None:
    """For a text column that is mostly numbers, or amounts such as $5 or 3 kg, a cell that is not a plain number."""
    present = [cell for cell in cells if cell not in NO_NUMBER]
    is_amount = re.compile(rf"-?[$€£¥]? ?{numerals.pattern}(?: ?[%$€£°]| [^\W\d]{{1,3}})?").fullmatch
    if 2 * sum(bool(is_amount(cell)) for cell in present) <= len(present):
        return None
    return next((cell for cell in present if not numerals.matches(cell) or _PADDED.fullmatch(cell)), None)


def unguarded(cell: str) -> str:
    return cell[1:] if re.match(f"(?s)'{FORMULA}", cell) else cell


def clean_text(cells: pa.Array, missing: Sequence[str], *, unguard: bool) -> pa.Array:
    """Without spaces around it, and null where it is a mark of a missing value."""
    cells = pc.utf8_trim_whitespace(cells)
    if unguard:
        cells = pc.replace_substring_regex(cells, f"(?s)^'({FORMULA})", r"\1")
    absent = pc.is_in(cells, pa.array(missing, pa.string()))
    return pc.if_else(absent, pa.scalar(None, pa.string()), cells) if absent.true_count else cells


def to_numbers(cells: pa.Array, column_type: pa.DataType, numerals: Numerals) -> tuple[pa.Array, NDArray[np.bool_]]:
    """Clean text as numbers, and which cells did not fit. Those come back null."""
    valid = pc.match_substring_regex(cells, f"^(?:{numerals.pattern})$")
    plain = pc.replace_substring_regex(pc.if_else(valid, cells, None), rf"{numerals.thousands}|^\+", "")
    plain = pc.replace_substring(pc.replace_substring(plain, numerals.decimal, "."), "−", "-")
    floats = plain.cast(pa.float64())
    size = np.abs(floats.to_numpy(zero_copy_only=False))
    whole = pc.match_substring_regex(plain, "^-?[0-9]+$").fill_null(False).to_numpy(zero_copy_only=False)
    if column_type == pa.int64():
        fits = whole & (size < 2.0**63)
        for index in np.flatnonzero(whole & (size == 2.0**63)):
            fits[index] = abs(int(plain[index].as_py())) < 2**63
    else:
        fits = np.isfinite(size) & ~(whole & (size >= EXACT_LIMIT))
    numbers = pc.if_else(fits, plain, None).cast(column_type)
    return numbers, ~fits & cells.is_valid().to_numpy(zero_copy_only=False)
