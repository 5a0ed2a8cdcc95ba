"""Telling the type of each column from a sample of its cells."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Annotated, NamedTuple

import pyarrow as pa

from workbench.core.base.errors import BoxError
from workbench.core.base.figures import listing
from workbench.core.base.state import Field, record
from workbench.core.rows.batch import Stream
from workbench.core.rows.columns import EXACT_LIMIT, ITEMS, NO_NUMBER, blank, is_number, require
from workbench.streams.reading.column import NO_TEXT, Column, as_list
from workbench.streams.reading.dates import Calendar, guess_dates
from workbench.streams.reading.numerals import COMMA, PADDED, POINT, UNITS, Numerals, guess_numerals, is_numeric
from workbench.streams.reading.options import Options, ValueOptions

_WHOLE = re.compile(r"[+-]?[0-9]+")
TYPE_PARAMETERS = ("text_columns", "number_columns", "whole_columns", "date_columns")
_NUMBERS = TYPE_PARAMETERS[1:3]
_IDENTIFIER = re.compile(rf"{PADDED}|\+[0-9]{{7,}}")
_PART_NUMBER = re.compile(r"[0-9]+E[0-9]+")
_STRAY_SHARE = 0.05
_SPREADSHEET_ERRORS = ("#DIV/0!", "#VALUE!", "#REF!", "#NUM!")
_NO_VALUE = frozenset((*NO_NUMBER, *_SPREADSHEET_ERRORS, ".", "--", "–", "—", "n.a.", "N.A.", "none", "NaT", "<NA>"))


class Sample(NamedTuple):
    """The first cells of a column. `is_text` if the file says so; then only `may_be_dates` lets it be anything else."""

    name: str
    cells: Sequence[str]
    is_text: bool = False
    may_be_dates: bool = False


@record("findings")
@dataclass
class Findings:
    """What was decided, in words for the analyst and as the values of the parameters that would override it."""

    remarks: Annotated[list[str], Field("remarks")] = field(default_factory=list)
    guesses: Annotated[dict[str, str], Field("guesses")] = field(default_factory=dict)

    def add(self, remark: str, **guesses: object) -> None:
        if remark and remark not in self.remarks:
            self.remarks.append(remark)
        self.guesses |= {
            name: str(value).lower() if isinstance(value, bool) else str(value) for name, value in guesses.items()
        }


def asked_types(options: ValueOptions) -> dict[str, str]:
    """For each column whose type is given, the parameter that gives it."""
    asked: dict[str, str] = {}
    for parameter in TYPE_PARAMETERS:
        for name in getattr(options, parameter):
            if asked.setdefault(name, parameter) != parameter:
                raise BoxError(f'column "{name}" is in both {asked[name]} and {parameter}', parameter)
    return (dict.fromkeys(options.time[:1], "time") if isinstance(options, Options) else {}) | asked


def require_asked(options: ValueOptions, stream: Stream) -> None:
    for name, parameter in asked_types(options).items():
        require(stream, [name], parameter)


def infer_columns(
    samples: Sequence[Sample],
    options: ValueOptions,
    calendar: Calendar,
    findings: Findings,
    *,
    delimiter: str = ",",
) -> list[Column]:
    asked = asked_types(options)
    open_samples = [s for s in samples if asked.get(s.name, "" if s.is_text else "number_columns") in _NUMBERS]
    cells = (cell for sample in open_samples for cell in sample.cells[:1000])
    numerals = guess_numerals(cells, options, delimiter)
    findings.add("", decimal=numerals.decimal, thousands="none")
    columns = [_infer(sample, asked.get(sample.name), numerals, options, calendar, findings) for sample in samples]
    quoted = [
        s.name for s in samples if s.is_text and s.name not in asked and s.cells and all(map(is_numeric, s.cells[:20]))
    ]
    findings.add(f"{listing(quoted)} as text, as written" if quoted else "")
    seen = [set(sample.cells).intersection(column.marks) for sample, column in zip(samples, columns, strict=True)]
    marks = sorted(set().union(*seen) - {""})
    if marks:
        findings.add(f"{listing(marks)} as missing", missing=", ".join(marks))
    # A file that writes NA for a missing number means the same by it in text.
    shared = tuple(mark for mark in marks if mark not in NO_TEXT and len(mark) > 1 and mark.lower() != "none")
    return [replace(c, marks=(*c.marks, *shared)) if c.field.type == pa.string() else c for c in columns]


def _infer(
    sample: Sample, asked: str | None, numerals: Numerals, options: ValueOptions, calendar: Calendar, findings: Findings
) -> Column:
    name = sample.name
    marks = tuple(sorted(_NO_VALUE)) if options.missing is None else ("", *options.missing)
    text = Column(pa.field(name, pa.string()), NO_TEXT if options.missing is None else marks)
    absent = set(marks)
    present = [cell for cell in sample.cells if cell not in absent]
    if asked == "text_columns" or (sample.is_text and not sample.may_be_dates and not asked):
        return text
    if not present and not asked:
        return text if sample.is_text else replace(text, field=blank(name))
    if asked not in _NUMBERS and (dates := guess_dates(name, present, options, calendar, asked=bool(asked))):
        findings.add(
            f'"{name}" {dates.order}' if dates.order else "", **({"date_order": dates.order} if dates.order else {})
        )
        findings.add(f'"{name}" as {dates.epoch} since {dates.first_year}' if dates.epoch else "")
        if dates.lacks_years and calendar.latest:
            findings.add(f"dates as of the year up to {calendar.latest:%B %Y}", year=calendar.latest.year)
        return Column(pa.field(name, dates.type), marks, dates=dates)
    if sample.is_text and not asked:
        return text
    if not asked and set(present) <= {"true", "false"}:
        return Column(pa.field(name, pa.bool_()), marks)
    if not asked and all(as_list(cell) is not None for cell in present):
        return Column(pa.field(name, ITEMS), marks)
    column = _numbers(name, present, numerals, marks, asked=bool(asked))
    if asked == "whole_columns":
        column = replace(column, field=pa.field(name, pa.int64()), is_plain=False)
    if not is_number(column.field.type):
        if stray := _why_not_numbers(present[:1000], numerals):
            findings.add(f'"{name}" as text because of values like "{stray[:20]}"')
        return text
    _describe(column, present, findings)
    return column


def _numbers(name: str, present: Sequence[str], numerals: Numerals, marks: Sequence[str], *, asked: bool) -> Column:
    """float64, or int64 if some are too large for that, or else text, as for 007.

    Up to one cell in twenty may be something else; the rows of those are rejected when they are read.
    """
    units = set(UNITS).intersection("".join(present))
    readings = [numerals, *(replace(numerals, units=unit) for unit in units if len(units) == 1)]
    if any(map(numerals.matches, present)) and any(cell[-1] in ")-" for cell in present):
        readings.append(replace(numerals, is_accounting=True))
    numerals, numbers = max(((way, list(filter(way.matches, present))) for way in readings), key=lambda w: len(w[1]))
    column_type = pa.float64()
    if any(len(cell) > 15 and _WHOLE.fullmatch(cell) and abs(float(cell)) >= EXACT_LIMIT for cell in numbers):
        fits = all(_WHOLE.fullmatch(cell) and len(cell) < 21 and -(2**63) <= int(cell) < 2**63 for cell in numbers)
        column_type = pa.int64() if fits else pa.float64() if asked else pa.string()
    is_code = any(map(_IDENTIFIER.fullmatch, numbers)) or all(map(_PART_NUMBER.fullmatch, numbers))
    if not asked and (len(present) - len(numbers) > _STRAY_SHARE * len(present) or is_code):
        column_type = pa.string()
    is_plain = column_type == pa.float64() and not set("".join(numbers)) - set(f"0123456789eE+-{numerals.decimal}")
    return Column(pa.field(name, column_type), marks, numerals, is_plain=is_plain, drops_zeros=asked)


def _describe(column: Column, cells: Sequence[str], findings: Findings) -> None:
    numerals, name = column.numerals, column.field.name
    characters = set("".join(filter(numerals.matches, cells[:1000])))
    if "," in characters and numerals.decimal == ",":
        findings.add("decimal commas")
    for mark in sorted(characters.intersection(numerals.thousands)):
        if not (mark.isspace() and numerals.units):
            mark = "space" if mark.isspace() else mark
            findings.add(f'"{mark}" between thousands', thousands=mark)
    findings.add("(5) and 5- as negative" if numerals.is_accounting else "")
    if numerals.units:
        findings.add(f'"{name}" as fractions' if numerals.units == "%" else f'"{name}" without its {numerals.units}')


def _why_not_numbers(cells: Sequence[str], numerals: Numerals) -> str | None:
    """For a text column that is mostly numbers, or amounts such as 3 kg, a cell that is not a plain number."""
    is_amount = re.compile(
        rf"-?[{UNITS}]? ?(?:{POINT.pattern}|{COMMA.pattern})(?: ?[{UNITS}°]| [^\W\d]{{1,3}})?"
    ).fullmatch
    if 2 * sum(bool(is_amount(cell)) for cell in cells) <= len(cells):
        return None
    odd = [c for c in cells if not numerals.matches(c) or _IDENTIFIER.fullmatch(c) or _PART_NUMBER.fullmatch(c)]
    return min(odd, key=lambda cell: bool(is_amount(cell)), default=None)
