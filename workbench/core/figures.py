"""Values and figures as people read them, for the terminal and the window alike."""

from collections.abc import Sequence
from typing import Any


def cell(value: Any) -> str:
    if value is None:
        return ""
    if isinstance(value, float):
        return (
            f"{value:.0f}"
            if value.is_integer() and abs(value) < 1e16
            else f"{value:.6g}"
            if abs(value) < 1e5
            else f"{value:.12g}"
        )
    return ", ".join(map(cell, value)) if isinstance(value, list) else str(value)


def count(number: int, one: str, many: str = "") -> str:
    return f"{number:,} {one if number == 1 else many or one + 's'}"


def listing(names: Sequence[str], most: int = 6) -> str:
    return ", ".join([*(name[:30] for name in names[:most]), *(["…"] if len(names) > most else [])])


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
