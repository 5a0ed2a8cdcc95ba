"""Telling the type of each column from the tally of its cells."""

import math
import re
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from enum import IntEnum
from typing import Annotated, NamedTuple

import pyarrow as pa

from workbench.core.base.errors import BoxError
from workbench.core.base.figures import listing
from workbench.core.base.state import Field, record
from workbench.core.rows.columns import (
    EXACT_LIMIT,
    ITEMS,
    NO_NUMBER,
    TIME,
    blank,
    is_number,
    is_time,
    of_digits,
    type_name,
)
from workbench.streams.reading.options import Options, ValueOptions
from workbench.streams.reading.values import spellings
from workbench.streams.reading.values.column import NO_TEXT, QUOTED, Column, as_list, clock_column, with_missing
from workbench.streams.reading.values.dates import Calendar, Dates, can_be, clock_dates, guess_dates
from workbench.streams.reading.values.numerals import COMMA, PADDED, POINT, UNITS, Numerals, guess_numerals, is_numeric
from workbench.streams.reading.values.tally import NINES, Tally

TYPE_PARAMETERS = ("text_columns", "number_columns", "whole_columns", "date_columns")
_NUMBERS = TYPE_PARAMETERS[1:3]
_WHOLE = re.compile(r"[+-]?[0-9]+")
_DIGIT = re.compile(r"[+-]?[0-9]")
_IDENTIFIER = re.compile(rf"{PADDED}|\+[0-9]{{7,}}")
_PART_NUMBER = re.compile(r"[0-9]+[eE][0-9]+")
_KEY_NAME = re.compile(r"(?i:(\b|_)(id|key|no|nr|ref|sku|zip|plz|isbn|ean|upc)|code|\w.?number)\.?$|[a-z](I[dD]|No)$")
_FAULT = re.compile(
    r"(?i)\W|err|fail|fault|miss|unk|inv|bad|off|over|under|low?$|hi(gh)?$|cal|time|no|n[acdr]$|nil|tb[acd]|dn[fs]|.*\s"
)
"""The start of what stands where there is no measurement, as against a code such as POST."""
_CODE = re.compile(r"(?=.*[0-9])(?:[^\W_]+(?:[-_/.][^\W_]+)*|[A-Z0-9]+(?: [A-Z0-9]+)+)")
_AMOUNT = re.compile(rf"-?[{UNITS}]? ?(?:{POINT.pattern}|{COMMA.pattern})(?: ?[{UNITS}°]| [^\W\d]{{1,3}})?")
_TIME_NAME = re.compile(r"(?i)time|clock|zeit|heure|hora")
_SPAN_NAME = re.compile(r"(?i)duration|elapsed|length|spent|total|lap\b|pace|wait|dauer")
_NO_AMOUNT = re.compile(r"\D*|[<>≤≥].*|(?i:e|err|error|f|fault)[-_ :]?\d+")
"""A word, a bound such as <5, or an error code such as E01."""
_STRAY_SHARE, _STRAY_SHARE_OF_DATES, _WORD_SHARE = 0.05, 0.1, 0.1
_SPREADSHEET_ERRORS = ("#DIV/0!", "#VALUE!", "#REF!", "#NUM!")
NO_VALUE = frozenset((*NO_NUMBER, *_SPREADSHEET_ERRORS, ".", "--", "–", "—", "n.a.", "N.A.", "none", "NaT", "<NA>"))


class MayBe(IntEnum):
    """What the way that a column is written allows it to be. Each includes those before it."""

    TEXT = 0
    DATES = 1
    NUMBERS = 2
    ANYTHING = 3


class Sample(NamedTuple):
    name: str
    tally: Tally
    may_be: MayBe = MayBe.ANYTHING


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

    def add_encoding(self, encoding: str) -> None:
        is_utf8 = encoding.startswith("utf-8")
        self.add("" if is_utf8 else encoding, encoding="utf-8" if is_utf8 else encoding)


def asked_types(options: ValueOptions) -> dict[str, str]:
    """For each column whose type is given, the parameter that gives it."""
    asked: dict[str, str] = {}
    for parameter in TYPE_PARAMETERS:
        for name in getattr(options, parameter):
            if asked.setdefault(name, parameter) != parameter:
                raise BoxError(f'column "{name}" is in both {asked[name]} and {parameter}', parameter)
    return (dict.fromkeys(options.time[:1], "time") if isinstance(options, Options) else {}) | asked


@dataclass
class Inference:
    """Decides types, and adds what it decided to `findings`. `delimiter` is None where numbers are not stored as text.

    A run that resumes has `kept` the name of each column's type. A column keeps that type if it still fits. If the
    types are guessed from the start, it keeps it whatever the cells.
    """

    options: ValueOptions
    calendar: Calendar
    findings: Findings
    delimiter: str | None = ","
    kept: Mapping[str, str] = field(default_factory=dict)
    has_seen_all: bool = False

    def __post_init__(self) -> None:
        self._asked = asked_types(self.options)
        self._marks = tuple(sorted(NO_VALUE)) if self.options.missing is None else ("", *self.options.missing)
        self._is_bound = bool(self.kept) and getattr(self.options, "guess_from", "") == "the start"

    def in_order(self, names: Sequence[str]) -> list[str]:
        """The columns to read, of those found and those kept. The kept ones come first."""
        kept = [name for name in self.kept if name != getattr(self.options, "origin", None)]
        return kept if self._is_bound else list(dict.fromkeys([*kept, *names]))

    def columns(self, samples: Sequence[Sample]) -> list[Column]:
        numerals = self._numerals([it for it in samples if self._asked.get(it.name) in _NUMBERS or self._is_open(it)])
        dated = [
            it.tally for it in samples if self._fitting(it.tally, spellings.looks_like_date, _STRAY_SHARE_OF_DATES)
        ]
        days = [day for tally in dated for day in tally.days.values() if not spellings.TIME_OF_DAY.fullmatch(day)]
        columns = [with_missing(self._column(it, numerals, days), self.options) for it in samples]
        for sample, column in zip(samples, columns, strict=True):
            if self.has_seen_all and sample.name in self._asked:
                self._refuse_if_nothing_fits(column, sample.tally)
        if (clock := self.find_clock(samples, [it.field.type for it in columns])) is not None:
            columns[clock] = clock_column(samples[clock].name, self._marks)
        texts = [it for it, column in zip(samples, columns, strict=True) if column.field.type == pa.string()]
        quoted = [it.name for it in texts if it.may_be < MayBe.NUMBERS and self._fitting(it.tally, is_numeric, 0)]
        if quoted := [name for name in quoted if name not in self._asked]:
            self.findings.add(f"{listing(quoted)} as text, as written")
        seen = [it.tally.cells().keys() & column.marks for it, column in zip(samples, columns, strict=True)]
        if marks := sorted(set().union(*seen, filter(is_numeric, self.options.missing or ())) - {""}):
            self.findings.add(f"{listing(marks)} as missing", missing=", ".join(marks))
        for mark in sorted({it for column in columns for it in column.no_numbers if self.options.missing is None}):
            names = listing([f'"{it.field.name}"' for it in columns if mark in it.no_numbers])
            stated = filter(None, [self.findings.guesses.get("missing"), f"{mark:.15g}"])
            self.findings.add(f"{mark:.15g} in {names} as missing (set missing to keep it)", missing=", ".join(stated))
        return [self._with_marks(column, it.tally, marks) for it, column in zip(samples, columns, strict=True)]

    def _refuse_if_nothing_fits(self, column: Column, tally: Tally) -> None:
        cells = [cell for cell in (*tally.cells(), *tally.days.values()) if cell not in self._marks]
        if cells and column.convert(pa.array(cells, pa.string()))[1].all():
            parameter = self._asked[column.field.name]
            raise BoxError(f"{column.misfit(cells[0])}, nor does any other value fit; change {parameter}", parameter)

    def _is_open(self, sample: Sample) -> bool:
        return sample.name not in self._asked and sample.may_be >= MayBe.NUMBERS

    def _numerals(self, samples: Sequence[Sample]) -> Numerals:
        """Only columns that are mostly numbers have a say. A number that is stored as such has a point."""
        cells, options = Counter[str](), self.options
        for sample in samples:
            cells.update(self._fitting(sample.tally, lambda cell: is_numeric(cell.strip("()-")), 0.5))
        if self.delimiter is None and any("." in cell for it in samples for cell in it.tally.cells(quoted=False)):
            options = options.model_copy(update={"decimal": options.decimal or "."})
        numerals = guess_numerals(cells, options, self.delimiter or ",")
        self.findings.add("", decimal=numerals.decimal, thousands="none")
        return numerals

    def _sorted(self, tally: Tally, fits: Callable[[str], object]) -> tuple[Counter[str], Counter[str]]:
        """The cells that fit, and the strays. Missing values are neither."""
        fitting, strays = Counter[str](), Counter[str]()
        for cell, times in tally.cells().items():
            is_mark = cell in self._marks
            if fits(cell) and not (is_mark and cell.startswith("0")):  # or it may stand for others of its shape
                fitting[cell] = times
            elif not is_mark:
                strays[cell] = times
        return fitting, strays

    def _fitting(self, tally: Tally, fits: Callable[[str], object], share: float, *, but: bool = False) -> Counter[str]:
        """The cells that fit, if strays are no more than this share. That is all `but` the commonest word and a
        tenth of other words, if the strays are the fewer.
        """
        fitting, strays = self._sorted(tally, fits)
        words = [times for cell, times in strays.items() if _NO_AMOUNT.fullmatch(cell)]
        cells, excused = fitting.total() + strays.total(), 0.0
        if but and fitting.total() > strays.total():
            excused = min(sum(words), max(words) + max(1, _WORD_SHARE * cells)) if words else fitting.total() > 3
        return fitting if strays.total() - excused <= share * cells else Counter()

    def _column(self, sample: Sample, numerals: Numerals, other_days: Sequence[str]) -> Column:
        name, tally, may_be = sample
        asked, kept = self._asked.get(name), self.kept.get(name, "")
        text = Column(pa.field(name, pa.string()), NO_TEXT if self.options.missing is None else self._marks)
        present = sum(self._sorted(tally, is_numeric), Counter[str]())
        if kept == "empty" and self._is_bound:
            return replace(text, field=blank(name))
        if asked == "text_columns" or kept == "text" or (may_be == MayBe.TEXT and not asked):
            return text
        if not present and not asked and kept in ("", "empty"):
            return replace(text, field=blank(name)) if may_be == MayBe.ANYTHING else text
        bound = kept if self._is_bound or not present else ""
        if asked == "time" and self._is_clock(tally):
            return clock_column(name, self._marks)
        if asked not in _NUMBERS and bound != "number" and (dates := self._dates(sample, other_days, bound)):
            return Column(pa.field(name, dates.type), self._marks, dates=dates)
        for column_type, fits in (
            (pa.bool_(), ("true", "false").__contains__),
            (ITEMS, lambda it: as_list(it) is not None),
        ):
            if bound == type_name(column_type) or (
                self._is_open(sample) and may_be == MayBe.ANYTHING and present and all(map(fits, present))
            ):
                return Column(pa.field(name, column_type), self._marks)
        if not asked and may_be < MayBe.NUMBERS:
            return text
        column = self._numbers(sample, present, numerals, is_certain=bool(asked or bound))
        if not is_number(column.field.type) and (stray := _why_not_numbers(present, numerals)):
            self.findings.add(f'"{name}" as text because of values like "{stray[:20]}"')
        if not is_number(column.field.type):
            return text
        is_digits = self.has_seen_all and all(map(_DIGIT.fullmatch, self._sorted(tally, is_numeric)[0]))
        return replace(column, field=of_digits(column.field)) if is_digits else column

    def _dates(self, sample: Sample, other_days: Sequence[str], bound: str) -> Dates | None:
        name, tally, options = sample.name, sample.tally, self.options
        own = options.date_format and spellings.from_format(options.date_format, "date_format")

        def is_date(cell: str) -> object:
            return spellings.looks_like_date(cell) or spellings.is_monthly(cell) or (own and re.fullmatch(own, cell))

        asked, days = name in self._asked or bound.startswith("date"), list(tally.days.values())
        cells = self._fitting(tally, is_date, _STRAY_SHARE_OF_DATES, but=True)
        if asked:
            cells = sum(self._sorted(tally, lambda cell: is_date(cell) or is_numeric(cell)), Counter[str]())
        elif not cells or (self._is_clock(tally) and not can_be(Dates(TIME, [spellings.BY_ORDER["day first"]]), days)):
            return None
        if not (dates := guess_dates(name, cells, days, other_days, options, self.calendar, asked=asked)):
            return None
        if dates.order:
            self.findings.add(f'"{name}" {dates.order}', date_order=dates.order)
        self.findings.add(f'"{name}" as {dates.epoch} since {dates.first_year}' if dates.epoch else "")
        if dates.lacks_years and (latest := self.calendar.latest):
            self.findings.add(f"dates as of the year up to {latest:%B %Y}", year=latest.year)
        if (kept := self.kept.get(name, "")).startswith("date and time") and (bound or dates.type == pa.date32()):
            zone = self.calendar.zone or ("UTC" if "(" in kept else None)
            return replace(dates, type=pa.timestamp("us", zone))
        return replace(dates, type=pa.date32()) if bound == "date" else dates

    def _numbers(self, sample: Sample, present: Counter[str], numerals: Numerals, *, is_certain: bool) -> Column:
        """float64, or int64 if some are too large for that, or else text, as for 007 or A1234 among whole numbers."""
        name, asked = sample.name, self._asked.get(sample.name)
        units = set(UNITS).intersection("".join(present))
        readings = [numerals, *(replace(numerals, units=unit) for unit in units)]
        if any(map(numerals.matches, present)) and any(cell[-1] in ")-" for cell in present):
            readings.append(replace(numerals, is_accounting=True))
        if (
            len(units) > 1
            and sum(any(map(way.matches, present.keys() - filter(numerals.matches, present))) for way in readings) > 1
        ):
            readings = [numerals]  # amounts in several currencies cannot be compared
        numerals = max(readings, key=lambda way: sum(present[cell] for cell in filter(way.matches, present)))
        numbers, strays = self._sorted(sample.tally, numerals.matches)
        column_type, are_whole = pa.float64(), all(map(_WHOLE.fullmatch, numbers))
        if any(len(cell) > 15 and _WHOLE.fullmatch(cell) and abs(int(cell)) >= EXACT_LIMIT for cell in numbers):
            fits = are_whole and all(-(2**63) <= int(cell) < 2**63 for cell in numbers)
            column_type = pa.int64() if fits else pa.float64() if is_certain else pa.string()
        is_measured = any(len(cell) > 1 for cell in numbers)  # as against grades such as 2, 4 and "more"
        if not is_certain and (
            _are_codes(name, numbers, strays)
            or not self._fitting(sample.tally, numerals.matches, _STRAY_SHARE, but=is_measured)
        ):
            return Column(pa.field(name, pa.string()))
        self._describe(name, numerals, set("".join(numbers)))
        column_type = pa.int64() if asked == "whole_columns" else column_type
        column = Column(pa.field(name, column_type), self._marks, numerals, drops_zeros=bool(asked))
        is_open = self.has_seen_all and self.options.missing is None and self.options.marks == "by meaning"
        return replace(column, no_numbers=_far_nines(numbers, numerals)) if is_open else column

    def _describe(self, name: str, numerals: Numerals, characters: set[str]) -> None:
        findings = self.findings
        findings.add("decimal commas" if "," in characters and numerals.decimal == "," else "")
        for mark in sorted(characters.intersection(numerals.thousands)):
            if not (mark.isspace() and numerals.units):
                mark = "space" if mark.isspace() else mark
                findings.add(f'"{mark}" between thousands', thousands=mark)
        findings.add("(5) and 5- as negative" if numerals.is_accounting else "")
        if unit := numerals.units:
            findings.add(f'"{name}" as fractions' if unit == "%" else f'"{name}" without its {unit}')

    def _is_clock(self, tally: Tally) -> bool:
        hours = list(filter(spellings.TIME_OF_DAY.fullmatch, tally.days.values()))[:1000]
        is_spelt_so = self._fitting(tally, spellings.TIME_OF_DAY.fullmatch, _STRAY_SHARE_OF_DATES, but=True)
        return bool(is_spelt_so) and can_be(clock_dates(), hours)

    def find_clock(self, samples: Sequence[Sample], types: Sequence[pa.DataType]) -> int | None:
        """If the only dates have no time of day, a column beside them or named as a time may have it."""
        dated = [place for place, it in enumerate(types) if is_time(it)]
        if getattr(self.options, "time", True) or len(dated) != 1 or types[dated[0]] != pa.date32():
            return None
        clocks = {
            place: name
            for place, (name, tally, may_be) in enumerate(samples)
            if place not in dated and may_be > MayBe.TEXT and name not in self._asked and self._is_clock(tally)
            if self.kept.get(name) != "text" and not _SPAN_NAME.search(name)
        }
        named = [place for place, name in clocks.items() if _TIME_NAME.search(name)] or list(clocks)
        beside = [place for place in named if abs(place - dated[0]) == 1]
        if len(chosen := beside or named) == 1 and (len(clocks) == len(beside) or _TIME_NAME.search(clocks[chosen[0]])):
            name, date = clocks[chosen[0]], samples[dated[0]].name
            self.findings.add(f'"{name}" on the day in "{date}" as the time', time=f"{name}, {date}")
            return chosen[0]
        return None

    def _with_marks(self, column: Column, tally: Tally, marks: Sequence[str]) -> Column:
        """A file that writes N/A for a missing number means the same by it in text. NA may be a name, unless it alone
        is not in quotes, as R writes it.
        """
        if column.field.type != pa.string():
            return column
        is_bare = (
            tally.cells(quoted=False).keys() == {"NA"} and len(tally.counts) > 1 and ("NA", True) not in tally.counts
        )
        names = ["none"] if is_bare or self.options.marks == "by spelling" else ["none", "na"]
        shared = [mark for mark in marks if mark not in column.marks and len(mark) > 1 and mark.lower() not in names]
        return replace(column, marks=(*column.marks, *shared))


def _are_codes(name: str, numbers: Counter[str], strays: Counter[str]) -> bool:
    """Whether a column's numbers name things, so that what is not a plain number does too."""
    parts = list(filter(_PART_NUMBER.fullmatch, numbers))
    if any(map(_IDENTIFIER.fullmatch, numbers)) or any(map(QUOTED.fullmatch, strays)):
        return True
    if (strays or parts) and _KEY_NAME.search(name):
        return True
    if not all(_WHOLE.fullmatch(cell) or cell in parts for cell in numbers):
        return False
    if any(map(_CODE.fullmatch, strays)) or any(not re.fullmatch(r"\de\d\d?", cell) for cell in parts):
        return True
    words = [cell for cell in strays if cell.isupper() and not _FAULT.match(cell)]
    is_one_width = any(len(cell) > 3 and times > 0.9 * numbers.total() for cell, times in numbers.items())
    return 2 * len(words) > len(strays) and (len(words) > 1 or is_one_width)


def _far_nines(numbers: Counter[str], numerals: Numerals) -> list[float]:
    """Numbers such as -999 that recur among ten or more others, with no other negative number as long.

    Where values have either sign, as in a ledger, no positive one may be as long either.
    """
    if not any(map(NINES.fullmatch, numbers)):
        return []
    values = dict(zip(numbers, numerals.parse(pa.array(list(numbers)), pa.float64()).to_pylist(), strict=True))
    nines = [cell for cell in numbers if NINES.fullmatch(cell) and re.match("-9{3,9}[.]", str(values[cell]))]
    marks, times = {values.pop(cell) for cell in nines}, sum(numbers[cell] for cell in nines)
    if times < 2 or numbers.total() - times < 10 or None in values.values():
        return []
    length = 10 ** int(math.log10(-max(marks)))
    is_far = min(values.values()) >= 0 or max(map(abs, values.values())) < length
    return sorted(marks) if is_far else []


def _why_not_numbers(cells: Counter[str], numerals: Numerals) -> str | None:
    """For a text column that is mostly numbers, or amounts such as 3 kg, a cell that is not a plain number."""
    if 2 * sum(times for cell, times in cells.items() if _AMOUNT.fullmatch(cell)) <= cells.total():
        return None
    odd = [c for c in cells if not numerals.matches(c) or _IDENTIFIER.fullmatch(c) or _PART_NUMBER.fullmatch(c)]
    return min(odd, key=lambda cell: (bool(_AMOUNT.fullmatch(cell)), not _CODE.fullmatch(cell)), default=None)
