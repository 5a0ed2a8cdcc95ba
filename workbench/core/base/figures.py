"""Values and figures as people read them, for the terminal and the window alike."""

import math
import re
from collections.abc import Sequence
from typing import Any

_BYTES = {"": 1, "K": 10**3, "M": 10**6, "G": 10**9, "KI": 2**10, "MI": 2**20, "GI": 2**30}
_SECONDS = {
    "ms": 0.001,
    "s|secs?|seconds?": 1,
    "mins?|minutes?": 60,
    "h|hrs?|hours?": 3600,
    "d|days?": 86_400,
    "weeks?": 604_800,
}
_MONTHS = {"months?": 1, "quarters?": 3, "years?": 12}
_AMOUNT = r"([0-9]{1,15}(?:\.[0-9]+)?) ?"

SIZE_PATTERN = f" *{_AMOUNT}(?:{'|'.join(_BYTES)})B? *"
DURATION_PATTERN = f"{_AMOUNT}(?:{'|'.join(_SECONDS)})"
"""What `parse_size` and `parse_duration` accept, in either case."""
MONTHS_PATTERN = f"([1-9][0-9]?) ?({'|'.join(_MONTHS)})"


def parse_size(text: str) -> int | None:
    """The bytes meant by the likes of 64MB."""
    match = re.fullmatch(_AMOUNT + "([KMG]I?|)B?", text.strip().upper())
    return int(float(match[1]) * _BYTES[match[2]]) if match else None


def exact_size(nbytes: int) -> str:
    """A size in the form that `parse_size` reads."""
    unit, scale = max(((unit, scale) for unit, scale in _BYTES.items() if not nbytes % scale), key=lambda each: each[1])
    return f"{nbytes // scale}{unit.replace('I', 'i')}B"


def parse_duration(text: str) -> float | None:
    """The seconds meant by the likes of 10 min."""
    matches = ((re.fullmatch(f"{_AMOUNT}(?:{unit})", text.lower()), seconds) for unit, seconds in _SECONDS.items())
    return next((float(match[1]) * seconds for match, seconds in matches if match), None)


def parse_months(text: str) -> int:
    """The calendar months meant by the likes of 1 quarter, or 0."""
    match = re.fullmatch(MONTHS_PATTERN, text.lower())
    return int(match[1]) * _MONTHS[f"{match[2].removesuffix('s')}s?"] if match else 0


def cell(value: Any) -> str:
    if value is None:
        return ""
    if isinstance(value, bool):
        return str(value).lower()
    if isinstance(value, float):
        return (
            f"{value:.0f}"
            if value.is_integer() and abs(value) < 1e16
            else f"{value:.6g}"
            if abs(value) < 1e5
            else f"{value:.12g}"
        )
    return ", ".join(map(cell, value)) if isinstance(value, list) else str(value)


def percentage(share: float) -> str:
    """With one decimal, or as many more as tell it from 0% and from 100%."""
    if not math.isfinite(share):
        return str(share)
    decimals = 1
    if 0 < abs(share) < 0.01:
        decimals = -1 - math.floor(math.log10(abs(share)))
    elif 0.999 < share < 1:
        decimals = -2 - math.floor(math.log10(1 - share))
    return f"{share:.{min(decimals, 5)}%}"


def rough(value: float, gap: float) -> str:
    """A number with just the digits that show a gap of this size."""
    decimals = 1 - math.floor(math.log10(abs(gap))) if 0 < abs(gap) < math.inf else 6
    return f"{round(value, max(0, decimals)) + 0.0:,.15g}"


def count(number: int, one: str, many: str = "") -> str:
    return f"{number:,} {one if number == 1 else many or one + 's'}"


def brief(number: float) -> str:
    """A number in about three digits, as 12.3k."""
    for suffix, scale in (("G", 1e9), ("M", 1e6), ("k", 1e3)):
        if number >= 0.9995 * scale:
            return f"{number / scale:.3g}{suffix}"
    return f"{number:.0f}" if number >= 10 else f"{round(number, 1):g}"


def time_left(seconds: float) -> str:
    unit, scale = next(((u, s) for u, s in (("days", 86_400), ("h", 3600), ("min", 60)) if seconds >= 2 * s), ("s", 1))
    return f"{max(1, round(seconds / scale)):,} {unit} left"


def period(seconds: float) -> str:
    """A duration as a parameter would spell it, rounded up."""
    units = (("days", 86_400), ("h", 3600), ("min", 60), ("s", 1))
    fitting = ((unit, scale) for unit, scale in units if seconds >= 2 * scale or seconds == scale != 86_400)
    unit, scale = next(fitting, ("ms", 0.001))
    return f"{math.ceil(round(seconds / scale, 6))} {unit}"


def shortened(text: str, most: int = 30) -> str:
    """At most so many characters, the last of which is an ellipsis if any were cut."""
    return text if len(text) <= most else text[: most - 1].rstrip() + "…"


def listing(names: Sequence[str], most: int = 6) -> str:
    return ", ".join([*map(shortened, names[:most]), *(["…"] if len(names) > most else [])])


def size(nbytes: float) -> str:
    for unit, scale in (("GB", 1e9), ("MB", 1e6), ("kB", 1e3)):
        if nbytes >= scale:
            return f"{nbytes / scale:.1f} {unit}"
    return f"{nbytes:.0f} B"


def duration(seconds: float) -> str:
    return (
        f"{seconds:,.2f} s"
        if seconds >= 1
        else f"{1000 * seconds:.0f} ms"
        if seconds >= 0.01
        else f"{1000 * seconds:.1f} ms"
    )
