"""An axis of a chart: how its values are spelt, placed and cut into ranges with round edges."""

import math
from dataclasses import dataclass
from datetime import datetime, time, timedelta
from typing import TypeVar

import numpy as np
import pyarrow as pa

from workbench.core.base.kernels import Floats, Ints
from workbench.core.rows.columns import TIME

V = TypeVar("V", float, Floats)

DAY = 86_400.0
_WEEK, _MONTH, _FIRST_MONDAY = 7 * DAY, 30.436875 * DAY, 4 * DAY
CLOCK_STEPS = (1e-6, 1e-5, 1e-4, 1e-3, 0.01, 0.1, 1, 5, 10, 30, 60, 300, 600, 1800, 3600, 10_800, 21_600, 43_200, DAY)
"""In seconds. Each is a multiple of the one before."""
_FIRST_DATE, _LAST_DATE = -6.2e10, 2.5e11
"""Nearly those of Python's calendar."""
_MONTH_NAMES = ("Jan", "Feb", "Mar", "Apr", "May", "Jun", "Jul", "Aug", "Sep", "Oct", "Nov", "Dec")
_MONTH_STEPS = (1, 3, 6, *(12 * lead * 10**power for power in range(6) for lead in (1, 2, 5)))
_UNITS = {"year": 12 * _MONTH, "month": _MONTH, "week": _WEEK, "day": DAY, "hour": 3600, "minute": 60, "second": 1}
NUDGE = 1e-9
"""A share of a range's width, by which 0.3 falls in the range from 0.3 although 0.3 / 0.1 is below 3."""


def spell_time(seconds: float, grain: float = 1.0) -> str:
    """Without what is finer than the `grain`."""
    unit = "D" if grain >= DAY and not seconds % DAY else "m" if grain >= 60 and not seconds % 60 else "s"
    moment = np.datetime64(round(seconds * 1000), "ms")
    return str(moment if grain < 1 and seconds % 1 else moment.astype(f"datetime64[{unit}]")).replace("T", " ")


def spell_days(first: float, last: float) -> str:
    """A label for an axis of time, whose ticks may show only days or hours."""
    return " to ".join(dict.fromkeys(spell_time(it // DAY * DAY, DAY) for it in (first, last)))


def spell_number(value: float) -> str:
    return (
        f"{value:,.0f}" if 1e5 <= abs(value) < 1e16 and value == round(value) else f"{value + 0.0:,.{_digits(value)}g}"
    )


def spell_briefly(value: float) -> str:
    """For a figure on a bar or a tile."""
    return spell_number(float(f"{value:.3g}") if abs(value) < 100 else float(round(value)))


def _digits(value: float) -> int:
    return 6 if abs(value) < 1e4 else 12 if abs(value) >= 1e9 else int(math.log10(abs(value))) + 3


@dataclass(frozen=True)
class Ranges:
    """Neighbouring ranges, each with its lower edge but not its upper. `step` is their width, or that of their logs."""

    edges: Floats
    step: float
    are_single_values: bool = False

    def of(self, values: Floats) -> Ints:
        """The range of each value, or -1."""
        nudges = NUDGE * np.diff(self.edges)
        places = np.searchsorted(self.edges - np.append(nudges, nudges[-1]), values, "right") - 1
        return np.where(places < len(self), places, -1)

    def __len__(self) -> int:
        return len(self.edges) - 1


@dataclass(frozen=True)
class Axis:
    """Values are numbers, seconds since 1970 on the wall clock if it `is_time`, or places among its `names`.

    No two values are told apart that are closer than `grain`. `lumped` is the width of the ranges whose values have
    been lumped together, if any have. On a log scale both are differences of logs.
    """

    label: str
    is_time: bool = False
    names: tuple[str, ...] | None = None
    is_log: bool = False
    is_whole: bool = False
    grain: float = 0.0
    lumped: float = 0.0

    @property
    def is_years(self) -> bool:
        """Such numbers have no commas."""
        return self.is_whole and "year" in self.label.lower()

    @property
    def is_amount(self) -> bool:
        return self.names is None and not self.is_time

    def placed(self, values: Floats) -> Floats:
        """Where values are drawn. On a log scale, those that are not above 0 have NaN."""
        return np.log10(np.where(values > 0, values, np.nan)) if self.is_log else values

    def value_at(self, place: V) -> V:
        return 10.0 ** np.clip(place, -300, 300) if self.is_log else place

    def spell(self, value: float) -> str:
        if self.names is not None:
            return self.names[round(value)]
        if self.is_years:
            return f"{value:g}"
        return spell_time(value, self.grain) if self.is_time else spell_number(value)

    def column(self, values: Floats) -> pa.Array:
        if self.names is not None:
            return pa.array(self.names, pa.string()).take(values.astype(np.int64))
        return pa.array(np.rint(values * 1e6).astype(np.int64), TIME) if self.is_time else pa.array(values)

    def ranges(self, low: float, high: float, most: int) -> Ranges:
        """About `most` or fewer, which cover these places. Each name is a range of its own."""
        if self.names is not None:
            return Ranges(np.arange(max(1, len(self.names)) + 1, dtype=float) - 0.5, 1.0, are_single_values=True)
        grain = self.grain
        if self.is_time and DAY < grain < 28 * DAY and not self.lumped:
            grain = _WEEK if grain >= _WEEK else DAY
        least = max((high - low) / most, grain * (1 - 1e-6), 1e-12 * max(abs(low), abs(high)))
        if self.is_time and self.lumped > DAY:  # weeks and months would cut through what has been lumped together
            return _even(low, high, self.lumped * math.ceil(least / self.lumped))
        if self.is_time:
            return _of_time(low, high, least or DAY)
        least = max(least, 1.0) if self.is_whole and not self.is_log else least or 1.0
        steps = (lead * 10.0 ** (math.floor(math.log10(least)) + power) for power in (0, 1, 2) for lead in (1, 2, 5))
        step = next(it for it in steps if it >= least and _is_multiple(it, self.lumped))
        edges = np.arange(math.floor(low / step + NUDGE), math.floor(high / step + NUDGE) + 2, dtype=float) * step
        if self.is_whole and step == 1 and not self.is_log:
            return Ranges(edges - 0.5, step, are_single_values=True)
        return Ranges(self.value_at(edges), step)

    def spell_range(self, ranges: Ranges, at: int) -> str:
        low, high = ranges.edges[at : at + 2].tolist()
        if ranges.are_single_values:
            return self.spell((low + high) / 2)
        if not self.is_time:
            return f"{spell_number(low)} to {spell_number(high)}"
        if ranges.step in (DAY, _MONTH, 12 * _MONTH):
            return spell_time(low, DAY)[: {DAY: None, _MONTH: -3, 12 * _MONTH: -6}[ranges.step]]
        last = high - DAY if ranges.step > DAY else high
        return f"{spell_time(low, ranges.step)} to {spell_time(last, ranges.step)}"

    def per(self, ranges: Ranges) -> str:
        """The likes of " per day", on an axis of time."""
        if not self.is_time:
            return ""
        unit = next(
            (name for name, it in _UNITS.items() if ranges.step >= it and _is_multiple(ranges.step, it)), "second"
        )
        number = round(ranges.step / _UNITS[unit], 6)
        return f" per {unit}" if number == 1 else f" per {number:g} {unit}s"


def time_ticks(low: float, high: float, most: float) -> dict[float, str]:
    """About `most` round times with their labels. The first of a day names that day, and so on for years."""
    low, high = max(low, _FIRST_DATE), min(high, _LAST_DATE)
    if low >= high:
        return {}
    least = max((high - low) / max(2, most), 1e-3)
    if DAY < least <= 15 * DAY:  # the same days of each month
        days = _of_time(low, high, DAY).edges
        every = next(it for it in (2, 4, 7, 15) if it * DAY >= least)
        dates = np.array([_moment(it).day for it in days.tolist()])
        times, step = days[((dates - 1) % every == 0) & (dates + every * 0.7 <= 31)], every * DAY
    else:
        ranges = _of_time(low, high, least)
        times, step = ranges.edges, ranges.step
    return {it: _tick_label(_moment(it), step) for it in times.tolist() if low <= it <= high}


def _moment(seconds: float) -> datetime:
    return datetime(1970, 1, 1) + timedelta(seconds=round(seconds, 4))


def _tick_label(moment: datetime, step: float) -> str:
    month = _MONTH_NAMES[moment.month - 1]
    if step >= _MONTH:
        return month if moment.month > 1 else str(moment.year)
    if moment.time() == time(0):
        return f"{moment.day} {month}"
    return moment.time().isoformat("minutes" if step >= 60 else "seconds" if step >= 1 else "milliseconds")


def _is_multiple(step: float, of: float) -> bool:
    return not of or abs(step / of - round(step / of)) < 1e-6


def _even(low: float, high: float, step: float, origin: float = 0.0) -> Ranges:
    return Ranges(origin + step * np.arange((low - origin) // step, (high - origin) // step + 2), step)


def _of_time(low: float, high: float, least: float) -> Ranges:
    if least <= _WEEK:
        step = next(it for it in (*CLOCK_STEPS, _WEEK) if it >= least)
        return _even(low, high, step, _FIRST_MONDAY if step == _WEEK else 0.0)
    months = next(it for it in _MONTH_STEPS if it * 31 * DAY >= least)
    first, last = np.floor([low, high]).astype("datetime64[s]").astype("datetime64[M]").view(np.int64) + 12 * 1970
    starts = np.arange(first // months, last // months + 2) * months - 12 * 1970
    return Ranges(starts.astype("datetime64[M]").astype("datetime64[s]").astype(np.float64), months * _MONTH)
