"""The ways that people write numbers."""

import re
from collections import Counter
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Annotated

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from workbench.core.base.errors import BoxError
from workbench.core.base.state import Field, after_restore, insist, record
from workbench.core.rows.columns import EXACT_LIMIT, text_scalar
from workbench.streams.reading.options import ValueOptions

PADDED = r"0[0-9]+"
"""An identifier such as 007, which would lose its zeros as a number."""

UNITS = "$€£¥₹%"
_SPACES = " \u00a0\u202f"
_MARKS = {"space": _SPACES, "'": "'\u2019", "none": ""}


@record("number spelling")
@dataclass(frozen=True)
class Numerals:
    """`thousands` holds each mark allowed between groups of digits, and `units` each sign that may go with a number."""

    decimal: Annotated[str, Field("decimal")] = "."
    thousands: Annotated[str, Field("thousands")] = f",'\u2019{_SPACES}"
    units: Annotated[str, Field("units")] = ""
    is_accounting: Annotated[bool, Field("is_accounting")] = False
    """Whether (5) and 5- mean -5."""

    @after_restore
    def check_marks(self) -> None:
        """They go into regular expressions as they are."""
        insist(self.decimal in (".", ",") and self.units in ("", *UNITS), "decimal")
        insist(set(self.thousands) <= {*POINT.thousands, *COMMA.thousands}, "thousands")

    @cached_property
    def pattern(self) -> str:
        point, mark, sign = re.escape(self.decimal), f"[{self.thousands}]", "[+−-]?"
        groups = rf"[1-9][0-9]{{0,2}}(?:{mark}[0-9]{{3}})+|[1-9][0-9]?(?:{mark}[0-9]{{2}})+{mark}[0-9]{{3}}|"
        amount = rf"(?:(?:{groups if self.thousands else ''}[0-9]+)(?:{point}[0-9]*)?|{point}[0-9]+)"
        plain = rf"{sign}(?:{amount}(?:[eE][+-]?[0-9]+)?|(?i:inf|infinity))"
        plain += rf"|\({amount}\)|{amount}-" if self.is_accounting else ""
        if not self.units:
            return plain
        unit, gap = f"[{self.units}]", f"[{_SPACES}]?"
        marked = rf"{sign}{unit}{gap}{amount}|{unit}{gap}{sign}{amount}|{sign}{amount}{gap}{unit}|\({unit}{amount}\)"
        return f"{marked}|{unit} *-|{'0' if self.units == '%' else plain}"

    @cached_property
    def _compiled(self) -> re.Pattern[str]:
        return re.compile(self.pattern)

    def _wary(self) -> "Numerals":
        """For text that has not shown its decimal mark: a late 1,250 is a misfit, not taken for a thousand."""
        return replace(self, thousands=self.thousands.replace(",", "").replace(".", ""))

    def matches(self, cell: str) -> bool:
        return self._compiled.fullmatch(cell) is not None

    def parse(self, cells: pa.Array, column_type: pa.DataType) -> pa.Array:
        """Null for a cell that is not a number, or that the type would not hold exactly. 5% is 0.05."""
        if column_type == pa.float64() and self.decimal == "." and not self.units:
            try:
                if is_exact(floats := cells.cast(column_type)):
                    return floats
            except pa.ArrowInvalid:
                pass
        plain = pc.if_else(pc.match_substring_regex(cells, f"^(?:{self.pattern})$"), cells, text_scalar(None))
        plain = pc.replace_substring_regex(plain, rf"[{self.thousands}{self.units}{_SPACES})]|^\+", "")
        plain = pc.replace_substring_regex(pc.replace_substring(plain, self.decimal, "."), r"[−(]", "-")
        if self.units:  # as a spreadsheet shows an amount of 0
            plain = pc.replace_substring_regex(plain, "^-$", "0")
        if self.is_accounting:
            plain = pc.replace_substring_regex(plain, "^(.*)-$", r"-\1")
        if self.units == "%":
            plain = pc.binary_join_element_wise(plain, text_scalar("e-2"), text_scalar(""))
        size = np.abs(plain.cast(pa.float64()).to_numpy(zero_copy_only=False))
        whole = _matching(plain, "^-?[0-9]+$")
        if column_type == pa.int64():
            fits = whole & (size < 2.0**63)
            for index in np.flatnonzero(whole & (size == 2.0**63)):
                fits[index] = -(2**63) <= int(plain[index].as_py()) < 2**63
        else:
            fits = (np.isfinite(size) & ~(whole & (size >= EXACT_LIMIT))) | _matching(plain, "(?i)inf")
        return pc.if_else(pa.array(fits), plain, text_scalar(None)).cast(column_type)


POINT, COMMA = Numerals(), Numerals(",", f".'\u2019{_SPACES}")


def is_numeric(cell: str) -> bool:
    bare = cell.strip(UNITS + _SPACES)
    return POINT.matches(bare) or COMMA.matches(bare)


def is_exact(numbers: pa.Array) -> bool:
    """False if any is infinite, not a number, or so large that it may have been rounded."""
    values = (numbers.drop_null() if numbers.null_count else numbers).to_numpy()
    return not len(values) or bool(values.min() > -EXACT_LIMIT and values.max() < EXACT_LIMIT)


def guess_numerals(cells: Counter[str], options: ValueOptions, delimiter: str) -> Numerals:
    """By the cells that make sense only one way. Failing those, commas between cells make 1,234 a thousand, and
    semicolons leave even 1.234 in doubt.
    """
    decimal = options.decimal or {",": ".", ".": ","}.get(options.thousands or "")
    is_open = False
    if decimal is None:
        marked = {cell.strip(f"{UNITS}{_SPACES}()-"): times for cell, times in cells.items() if {*cell} & {*",."}}
        readings = Counter[tuple[bool, bool]]()
        for cell, times in marked.items():
            readings[POINT.matches(cell), COMMA.matches(cell)] += times
        decimal = "," if readings[False, True] > readings[True, False] else "."
        if is_open := readings[False, True] == readings[True, False]:
            _refuse_if_unsure([cell for cell in marked if POINT.matches(cell) and COMMA.matches(cell)], delimiter)
    if options.thousands == decimal:
        raise BoxError("decimal and thousands cannot be the same mark", "thousands")
    if options.thousands is None:
        return POINT._wary() if is_open and delimiter != "," else POINT if decimal == "." else COMMA
    return Numerals(decimal, _MARKS.get(options.thousands, options.thousands))


def _refuse_if_unsure(either_way: list[str], delimiter: str) -> None:
    unsure = next((cell for cell in either_way if "," in cell or delimiter == ";"), None)
    if unsure and delimiter != ",":
        mark = "comma" if "," in unsure else "point"
        raise BoxError(
            f'cannot tell whether the {mark} in {unsure} marks decimals or thousands; set decimal to "," or "."',
            "decimal",
        )


def _matching(cells: pa.Array, pattern: str) -> np.ndarray:
    matches = pc.match_substring_regex(cells, pattern)
    return matches.fill_null(pa.scalar(False, pa.bool_())).to_numpy(zero_copy_only=False)
