"""Whether two shares differ by more than chance."""

import math

import numpy as np

from workbench.core.base.kernels import Floats, Ints, inlined, kernel


@inlined
def _log_ways(total: int, chosen: int) -> float:
    return math.lgamma(total + 1.0) - math.lgamma(chosen + 1.0) - math.lgamma(total - chosen + 1.0)


@kernel
def p_values(left: Ints, left_total: int, right: Ints, right_total: int) -> Floats:
    """Fisher's exact test of each pair of counts: twice the chance of a split as uneven, in the same direction."""
    chances = np.empty(len(left))
    for at in range(len(left)):
        high, highs, low, lows = left[at], left_total, right[at], right_total
        if high * lows < low * highs:
            high, highs, low, lows = low, lows, high, highs
        first = _log_ways(highs, high) + _log_ways(lows, low) - _log_ways(highs + lows, high + low)
        term = tail = 1.0
        while term > 1e-17 * tail:
            term *= (highs - high) / (high + 1) * low / (lows - low + 1)
            high, low, tail = high + 1, low - 1, tail + term
        chances[at] = min(1.0, 2 * math.exp(first + math.log(tail)))
    return chances


def holm(chances: Floats) -> Floats:
    """Each p-value adjusted for how many were tested, by Holm's method."""
    order, adjusted = np.argsort(chances), np.empty_like(chances)
    adjusted[order] = np.maximum.accumulate(chances[order] * np.arange(len(chances), 0, -1))
    return np.minimum(adjusted, 1.0)
