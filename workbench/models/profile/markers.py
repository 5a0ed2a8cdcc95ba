"""Finding numbers that stand for missing values, such as -200 among concentrations or 999 among ages."""

import re
from typing import NamedTuple

import numpy as np

from workbench.core.base.kernels import Floats

_HIGH = re.compile(r"9{2,}(\.9+)?|255|32767|65535|2147483647|4294967295|1e\+\d\d")
_NEIGHBOURS = 10
_FAR = 10
"""A marker is this many times further from the other values than those nearest to it are from each other."""


class Marker(NamedTuple):
    value: float
    rows: float
    is_sure: bool


def markers_in(values: Floats, counts: Floats) -> list[Marker]:
    """Of a column's different values in ascending order, those at either end that recur and stand apart."""
    found = []
    if len(values) > 3 and counts[-1] > 1 and _HIGH.fullmatch(f"{values[-1]:.15g}") and _is_apart(-values[::-1]):
        found.append(Marker(values[-1], counts[-1], bool(values[-1] > 2 * values[-2] and counts[-1] > counts[-2])))
        values, counts = values[:-1], counts[:-1]
    if len(values) > 3 and counts[0] > 1 and (is_sure := _low_marker(values, counts)) is not None:
        found.append(Marker(values[0], counts[0], is_sure))
    return found


def _low_marker(values: Floats, counts: Floats) -> bool | None:
    """Whether the least value is sure to be a marker, or None if it does not seem one."""
    least, rest = values[0], values[1:]
    is_nines = bool(_HIGH.fullmatch(f"{-least:.15g}"))
    if least > 0 or not (least.is_integer() or is_nines):
        return None
    if least == 0:
        low, high = np.quantile(rest, [0.25, 0.75], weights=counts[1:], method="inverted_cdf")
        return False if len(rest) >= _NEIGHBOURS and _is_apart(values) and low > 2 * (high - low) else None
    is_alone = rest[0] >= 0 or rest[0] - least > rest[-1] - rest[0]
    if is_alone and _is_apart(values):
        return bool(least <= -99 and (is_nines or counts[0] > counts[1]))
    return False if rest[0] >= 0 and len(rest) >= _NEIGHBOURS and counts[0] > counts[1:4].max() else None


def _is_apart(values: Floats) -> bool:
    gaps = np.diff(values[: _NEIGHBOURS + 2])
    return bool(gaps[0] > _FAR * np.median(gaps[1:]))
