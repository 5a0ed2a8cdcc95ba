"""Keeping one wild value from inflating a deviation, which would blind a detector for good."""

import numpy as np

from workbench.core.base.kernels import Floats, kernel

PROBES = 8
"""The first values only show the range, as there is nothing yet to judge them by."""
_BLOCK = 512
_LARGEST = 1e140
_SEEN, _LOW, _HIGH, _EARLIER_LOW, _EARLIER_HIGH = range(5)


def start() -> Floats:
    return np.array([0, np.inf, -np.inf, np.inf, -np.inf])


@kernel
def tame(values: Floats, extremes: Floats) -> None:
    """Pull each value in to within one range of the range of the last block or two. Those to pass over become NaN."""
    for at in range(len(values)):
        value = values[at]
        if not abs(value) <= _LARGEST:
            values[at] = np.nan
            continue
        low, high = min(extremes[_LOW], extremes[_EARLIER_LOW]), max(extremes[_HIGH], extremes[_EARLIER_HIGH])
        if extremes[_SEEN] < PROBES:
            values[at] = np.nan
        elif high > low:
            values[at] = min(max(value, low - (high - low)), high + (high - low))
        extremes[_LOW], extremes[_HIGH] = min(extremes[_LOW], value), max(extremes[_HIGH], value)
        extremes[_SEEN] += 1
        if not int(extremes[_SEEN]) % _BLOCK:
            extremes[_EARLIER_LOW], extremes[_EARLIER_HIGH] = extremes[_LOW], extremes[_HIGH]
            extremes[_LOW], extremes[_HIGH] = np.inf, -np.inf
