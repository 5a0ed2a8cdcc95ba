"""Telling how a column spells its dates, and converting them."""

import datetime
import re
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from workbench.core.base.errors import BoxError
from workbench.core.base.kernels import Ints
from workbench.core.rows.columns import TIME, text_scalar
from workbench.streams.reading import spellings
from workbench.streams.reading.numerals import POINT
from workbench.streams.reading.options import ValueOptions

_NONE = np.iinfo(np.int64).min
_SECOND, _DAY = 10**6, 86_400 * 10**6
_MONTH_NAMES = {name: month for month, names in enumerate(spellings.MONTHS, 1) for name in names.split()}
_ANY = re.compile("|".join(re.sub(r"\(\?P<\w>", "(?:", spelling) for spelling in spellings.CLEAR))
_EPOCH_UNITS = {"seconds": 1e6, "milliseconds": 1e3, "microseconds": 1.0, "nanoseconds": 1e-3, "days": _DAY}
_SERIAL_OF_1970 = 25_569
"""In a spreadsheet's count of days."""


@dataclass(frozen=True)
class Calendar:
    """What dates may leave unsaid. One without a year falls in the twelve months that end with `latest`'s."""

    zone: str | None = None
    latest: datetime.date | None = None
    more_text: Callable[[], str] = str
    """Text from further on in the file, to settle whether days or months come first."""


@dataclass(frozen=True)
class Dates:
    """How one column spells its dates: in any of `spellings`, or as a count of `epoch` units."""

    type: pa.DataType
    spellings: Sequence[str] = ()
    calendar: Calendar = Calendar()
    order: str | None = None
    epoch: str | None = None
    is_iso: bool = False

    @property
    def lacks_years(self) -> bool:
        return bool(self.spellings) and "<y>" not in self.spellings[0] and "<d>" in self.spellings[0]

    @property
    def first_year(self) -> int:
        return 1900 if self.epoch == "days" else 1970

    def check_order(self, cells: Sequence[str], source: str) -> None:
        """That another file does not put days and months the other way round."""
        if self.order in ("day first", "month first") and (shown := _orders_shown(cells)) and self.order not in shown:
            raise BoxError(
                f"{source} has its dates {shown[0]}, but the first file {self.order}; read them apart", "path"
            )

    def parse(self, cells: pa.Array) -> pa.Array:
        """Null for a cell that is no date, or says more than the type can hold."""
        if self.epoch:
            counts = POINT.parse(cells, pa.int64() if self.epoch == "nanoseconds" else pa.float64())
            micros = np.round(counts.to_numpy(zero_copy_only=False) * _EPOCH_UNITS[self.epoch])
            if self.epoch == "days":
                micros = np.round(micros - _SERIAL_OF_1970 * _DAY, -3)
            fits = (micros > -6e16) & (micros < 2.5e17)
            return pa.array(np.where(fits, micros, 0).astype(np.int64), self.type, mask=~fits)
        if self.is_iso:
            try:
                return cells.cast(self.type)
            except pa.ArrowInvalid:
                pass
        distinct = cells.dictionary_encode()
        wall, offset = self._read(distinct.dictionary)
        bad, is_zoned = wall == _NONE, offset != _NONE
        if self.type == pa.date32():
            days = (np.where(bad, 0, wall) // _DAY).astype(np.int32)
            return pa.array(days, self.type, mask=bad | is_zoned | (wall % _DAY != 0)).take(distinct.indices)
        if not self.type.tz:
            return pa.array(wall, self.type, mask=bad | is_zoned).take(distinct.indices)
        assumed = in_zone(pa.array(wall, TIME, mask=bad), self.type.tz)
        stated = pa.array(wall - np.where(is_zoned, offset, 0), self.type, mask=bad)
        return pc.if_else(pa.array(is_zoned), stated, assumed).take(distinct.indices)

    def _read(self, cells: pa.Array) -> tuple[Ints, Ints]:
        """Each cell's reading of the wall clock and its offset from UTC, in microseconds."""
        wall, offset = np.full(len(cells), _NONE), np.full(len(cells), _NONE)
        left = np.arange(len(cells))
        for spelling in self.spellings:
            parts = pc.extract_regex(cells.take(left), f"^(?:{spelling})$")
            matched = parts.is_valid().to_numpy(zero_copy_only=False)
            if matched.any():
                wall[left[matched]], offset[left[matched]] = _assemble(parts.drop_null(), self.calendar.latest)
            if not len(left := left[wall[left] == _NONE]):
                break
        return wall, offset


def in_zone(times: pa.Array, zone: str) -> pa.Array:
    """Of an hour that the clocks repeat, the first is meant."""
    if times.type.tz or zone == "UTC":
        return times.cast(pa.timestamp("us", zone))
    return pc.assume_timezone(times, zone, ambiguous="earliest", nonexistent="latest")


def looks_like_date(cell: str) -> bool:
    if _ANY.fullmatch(cell):
        return True
    return bool(spellings.NUMERIC.search(cell) and re.fullmatch(spellings.BY_ORDER["day first"], cell))


def guess_dates(
    name: str, cells: Sequence[str], options: ValueOptions, calendar: Calendar, *, asked: bool
) -> Dates | None:
    """None unless nine in ten of the cells are dates. If `asked`, the column is dates whatever it holds."""
    own = [] if options.date_format is None else [spellings.from_format(options.date_format, "date_format")]
    rare = [*own, *(spellings.ON_REQUEST if asked else ())]

    def is_date(cell: str) -> bool:
        return looks_like_date(cell) or any(re.fullmatch(spelling, cell) for spelling in rare)

    if not asked and not any(map(is_date, cells[:5])):
        return None
    cells = list(dict.fromkeys(cells))
    dated = list(filter(is_date, cells))
    if asked and 2 * len(dated) < len(cells) and (numbers := [abs(float(c)) for c in cells if _is_count(c)]):
        if name in options.date_columns and min(numbers) > 10_000 and max(numbers) < 80_000:
            return Dates(TIME, epoch="days")
        unit = list(_EPOCH_UNITS)[int(np.searchsorted([1e11, 1e14, 1e17], np.median(numbers)))]
        return Dates(pa.timestamp("us", calendar.zone or "UTC"), epoch=unit)
    if not asked and len(cells) - len(dated) > max(1, len(cells) // 10):
        return None
    doubtful = [c for c in dated if not _ANY.fullmatch(c) and not any(re.fullmatch(s, c) for s in rare)]
    order = options.date_order or (_order(name, doubtful, calendar) if doubtful else None)
    usual = [*([spellings.BY_ORDER[order]] if order else []), *spellings.CLEAR, *rare[len(own) :]]
    usual.sort(key=lambda spelling: not (dated and re.fullmatch(spelling, dated[0])))
    dates = typed(Dates(TIME, [*own, *usual], calendar, order if doubtful else None), dated)
    good = set(dated) - {
        cell for cell, at in zip(dated, dates.parse(pa.array(dated, pa.string())), strict=True) if not at.is_valid
    }
    return dates if asked or len(good) > 0.8 * len(cells) or (len(cells) > 3 and len(good) == len(cells) - 1) else None


def typed(dates: Dates, cells: Sequence[str]) -> Dates:
    """With the narrowest type that holds these cells."""
    wall, offset = dates._read(pa.array(cells, pa.string()))
    has_clock = any(":" in cell for cell in cells) or (wall[wall != _NONE] % _DAY).any() or not cells
    zone = dates.calendar.zone or ("UTC" if (offset != _NONE).any() else None)
    is_iso = all(re.fullmatch(spellings.ISO, cell) for cell in cells[:20]) and dates.spellings[0] in spellings.CLEAR
    return replace(dates, type=pa.timestamp("us", zone) if has_clock else pa.date32(), is_iso=is_iso)


def _is_count(cell: str) -> bool:
    return re.fullmatch(r"-?[0-9]{1,19}(\.[0-9]*)?([eE]\+?[0-9]{1,2})?", cell) is not None


def _order(name: str, cells: Sequence[str], calendar: Calendar) -> str:
    """By a number above 12, here or further on. Dots mean day first wherever they are used."""
    seen, found = _orders_shown(cells), [match for cell in cells if (match := spellings.NUMERIC.search(cell))]
    firsts, lasts = ({match[part] for match in found} for part in (1, 4))
    if (
        len(lasts) > len(firsts)
        and "month first" not in seen
        and all(len(a) == len(b) == 2 and b <= "31" for a in firsts for b in lasts)
    ):
        doubt = f'the day or the year comes first in {cells[0]} in column "{name}"'
        raise BoxError(f'cannot tell whether {doubt}; set date_order to "day first" or "year first"', "date_order")
    if not seen and all(match[2] == "." for match in found):
        return "day first"
    if len(further := seen or _orders_shown([calendar.more_text()])) == 1:
        return further[0]
    examples = [
        max(found, key=lambda match: (match[1] != match[3], int(match[part]) > 12))[0]
        for part in (1, 3)[: len(seen) or 1]
    ]
    raise BoxError(
        f'cannot tell whether the day or the month comes first in {" and ".join(examples)} in column "{name}"; '
        'set date_order to "day first" or "month first"',
        "date_order",
    )


def _orders_shown(texts: Iterable[str]) -> list[str]:
    """Those that the texts give evidence of. One date in fifty may be a slip."""
    pairs = [(int(match[1]), int(match[3])) for text in texts for match in spellings.NUMERIC.finditer(text)]
    votes = {"day first": sum(b <= 12 < a for a, b in pairs), "month first": sum(a <= 12 < b for a, b in pairs)}
    return [order for order, times in votes.items() if times > max(votes.values()) // 50]


def _assemble(parts: pa.StructArray, latest: datetime.date | None) -> tuple[Ints, Ints]:
    def part(group: str, default: int, meaning: Callable[[str], int] = int) -> Ints:
        if parts.type.get_field_index(group) < 0:
            return np.full(len(parts), default)
        distinct = parts.field(group).dictionary_encode()
        table = [meaning(text) if text else default for text in distinct.dictionary.to_pylist()]
        return np.array(table, np.int64)[distinct.indices.to_numpy()]

    month, day = part("m", 1, lambda text: _MONTH_NAMES.get(text.lower()) or int(text)), part("d", 1)
    year = part("y", -1, lambda text: int(text) + (0 if len(text) > 2 else 2000 if int(text) < 69 else 1900))
    latest = latest or datetime.date.today()
    year = np.where(year < 0, latest.year - (month > latest.month), year)
    hour, minute, second = part("H", 0), part("M", 0), part("S", 0)
    half = part("p", -1, lambda text: 12 * (text[0] in "Pp"))
    months = ((year - 1970) * 12 + month - 1).astype("datetime64[M]")
    first, following = (each.astype("datetime64[D]").astype(np.int64) for each in (months, months + 1))
    valid = (year > 0) & (month >= 1) & (month <= 12) & (day >= 1) & (day <= following - first)
    valid &= (hour < np.where(half < 0, 24, 13)) & (minute < 60) & (second < 61)
    hour = np.where(half < 0, hour, hour % 12 + half)
    wall = (first + day - 1) * _DAY + (hour * 3600 + minute * 60 + second) * _SECOND
    if parts.type.get_field_index("f") >= 0:
        digits = pc.binary_join_element_wise(parts.field("f"), text_scalar("000000"), text_scalar(""))
        wall += pc.utf8_slice_codeunits(digits, 0, 6).cast(pa.int64()).to_numpy()
    return np.where(valid, wall, _NONE), part("z", _NONE, _offset)


def _offset(zone: str) -> int:
    digits = re.sub(r"\D", "", zone).ljust(4, "0")
    return (-1 if "-" in zone else 1) * (int(digits[:2]) * 3600 + int(digits[2:]) * 60) * _SECOND
