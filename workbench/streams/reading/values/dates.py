"""Telling how a column spells its dates, and converting them."""

import datetime
import re
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from workbench.core.base.errors import BoxError
from workbench.core.base.kernels import Ints
from workbench.core.rows.columns import TIME, text_scalar
from workbench.streams.reading.options import ValueOptions
from workbench.streams.reading.values import spellings
from workbench.streams.reading.values.numerals import POINT

_NONE = np.iinfo(np.int64).min
_SECOND, _DAY = 10**6, 86_400 * 10**6
_MONTH_NAMES = {name: month for month, names in enumerate(spellings.MONTHS, 1) for name in names.split()}
_EPOCH_UNITS = {"seconds": 1e6, "milliseconds": 1e3, "microseconds": 1.0, "nanoseconds": 1e-3, "days": _DAY}
_SERIAL_OF_1970 = 25_569
"""In a spreadsheet's count of days."""

_TRIED_DAYS = 1000


@dataclass(frozen=True)
class Calendar:
    """What dates may leave unsaid. One without a year falls in the twelve months that end with `latest`'s."""

    zone: str | None = None
    latest: datetime.date | None = None


@dataclass(frozen=True)
class Dates:
    """How one column spells its dates: in any of `spellings`, or as a count of `epoch` units.

    If it `is_clock`, its cells are times of day, and are read as on the first day of 1970.
    """

    type: pa.DataType
    spellings: Sequence[str] = ()
    calendar: Calendar = Calendar()
    order: str | None = None
    epoch: str | None = None
    is_iso: bool = False
    is_clock: bool = False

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
        if self.is_clock:
            cells = pc.binary_join_element_wise(text_scalar("1970-01-01"), cells, text_scalar(" "))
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


def clock_dates() -> Dates:
    return Dates(TIME, spellings.CLEAR[:1], is_iso=True, is_clock=True)


def guess_dates(
    name: str,
    cells: Counter[str],
    days: Sequence[str],
    other_days: Sequence[str],
    options: ValueOptions,
    calendar: Calendar,
    *,
    asked: bool,
) -> Dates | None:
    """For a column that is mostly spelt as dates, or is `asked` to be dates. None if too many of its days cannot be.

    `cells` are weighted examples. `other_days`, from the table's other dates, may settle what its own `days` do not.
    """
    own = [] if options.date_format is None else [spellings.from_format(options.date_format, "date_format")]
    is_monthly = are_months(cells, days)
    rare = [*own, *(spellings.ON_REQUEST if asked else spellings.MONTHLY if is_monthly else ())]

    def is_settled(cell: str) -> bool:
        return spellings.is_clear(cell) or any(re.fullmatch(spelling, cell) for spelling in rare)

    dated = [cell for cell, _ in cells.most_common() if is_settled(cell) or spellings.looks_like_date(cell)]
    counts = [cell for cell in cells if _is_count(cell)]
    if asked and counts and 2 * sum(map(cells.__getitem__, dated)) < cells.total():
        sizes = [abs(float(cell)) for cell in counts]
        if name in options.date_columns and min(sizes) > 10_000 and max(sizes) < 80_000:
            return Dates(TIME, epoch="days")
        usual_size = abs(float(max(counts, key=cells.__getitem__)))
        unit = list(_EPOCH_UNITS)[int(np.searchsorted([1e11, 1e14, 1e17], usual_size))]
        return Dates(pa.timestamp("us", calendar.zone or "UTC"), epoch=unit)
    doubtful = [cell for cell in dated if not is_settled(cell)]
    order = options.date_order or (_order(name, [*days, *doubtful], other_days) if doubtful else None)
    usual = [*([spellings.BY_ORDER[order]] if order else []), *spellings.CLEAR, *rare[len(own) :]]
    usual.sort(key=lambda spelling: not (dated and re.fullmatch(spelling, dated[0])))
    dates = typed(Dates(TIME, [*own, *usual], calendar, order if doubtful else None), dated)
    tried = [cell for cell in days[:_TRIED_DAYS] if spellings.may_be_time(cell)] or dated
    return dates if asked or can_be(dates, tried) else None


def can_be(dates: Dates, cells: Sequence[str]) -> bool:
    """Whether all but a few slips are real dates."""
    slips = dates.parse(pa.array(cells, pa.string())).null_count
    return slips < 0.2 * len(cells) or (slips == 1 and len(cells) > 3)


def are_months(cells: Iterable[str], days: Sequence[str]) -> bool:
    """Whether there are some such as 2019-04, and all are months. A run of 2009-10, 2010-11 and so on is of seasons."""
    if not any(map(spellings.is_monthly, cells)):
        return False
    spelt = list(filter(spellings.is_monthly, days))
    months = Dates(pa.date32(), spellings.MONTHLY).parse(pa.array(spelt, pa.string())).to_pylist()
    are_seasons = all(
        it and cell[:4].isdigit() and (it.year + 1) % 100 == it.month for cell, it in zip(spelt, months, strict=True)
    )
    return all(it and 1700 <= it.year < 2200 for it in months) and not are_seasons


def typed(dates: Dates, cells: Sequence[str]) -> Dates:
    """With the narrowest type that holds cells that are spelt as these are, the commonest first."""
    parts = [match.groupdict() for cell in cells for it in dates.spellings if (match := re.fullmatch(it, cell))]
    has_clock, has_zone = (any(each.get(group) for each in parts) for group in "Hz")
    zone = dates.calendar.zone or ("UTC" if has_zone else None)
    is_iso = all(re.fullmatch(spellings.ISO, cell) for cell in cells[:1]) and dates.spellings[0] in spellings.CLEAR
    return replace(dates, type=pa.timestamp("us", zone) if has_clock or not cells else pa.date32(), is_iso=is_iso)


def _is_count(cell: str) -> bool:
    return re.fullmatch(r"-?[0-9]{1,19}(\.[0-9]*)?([eE]\+?[0-9]{1,2})?", cell) is not None


def _order(name: str, cells: Sequence[str], other_days: Sequence[str]) -> str:
    """By a number above 12, here or in another column of dates. Dots mean day first wherever they are used."""
    found = list({match[0]: match for cell in cells if (match := spellings.NUMERIC.search(cell))}.values())
    seen = _orders_shown(match[0] for match in found)
    firsts, lasts = ({match[part] for match in found} for part in (1, 4))
    if (
        len(lasts) > len(firsts)
        and "month first" not in seen
        and all(len(a) == len(b) == 2 and b <= "31" for a in firsts for b in lasts)
    ):
        doubt = f'the day or the year comes first in {found[0][0]} in column "{name}"'
        raise BoxError(f'cannot tell whether {doubt}; set date_order to "day first" or "year first"', "date_order")
    if not seen and all(match[2] == "." for match in found):
        return "day first"
    if len(further := seen or _orders_shown(other_days)) == 1:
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
    valid &= (hour < np.where(half < 0, 24 + (minute + second == 0), 13)) & (minute < 60) & (second < 61)
    hour = np.where(half < 0, hour, hour % 12 + half)
    wall = (first + day - 1) * _DAY + (hour * 3600 + minute * 60 + second) * _SECOND
    if parts.type.get_field_index("f") >= 0:
        digits = pc.binary_join_element_wise(parts.field("f"), text_scalar("000000"), text_scalar(""))
        wall += pc.utf8_slice_codeunits(digits, 0, 6).cast(pa.int64()).to_numpy()
    return np.where(valid, wall, _NONE), part("z", _NONE, _offset)


def _offset(zone: str) -> int:
    digits = re.sub(r"\D", "", zone).ljust(4, "0")
    return (-1 if "-" in zone else 1) * (int(digits[:2]) * 3600 + int(digits[2:]) * 60) * _SECOND
