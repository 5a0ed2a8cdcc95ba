"""Exact quantiles of each group in a window, in time linear in its rows, and counts of different values."""

import numpy as np

from workbench.core.base.kernels import Floats, Floats2, Ints, inlined, kernel

DISTINCT = -1.0
"""In place of a share."""


@inlined
def _select(values: Floats, low: int, high: int, rank: int) -> float:
    """Hoare's selection among `low` to `high` inclusive. Nothing after `rank` is then less than its value."""
    draw = rank + 1
    while low < high:
        draw = (draw * 48271) % 2147483647  # so that no order of the data makes every pivot a bad one
        pivot, left, right = values[low + draw % (high - low + 1)], low, high
        while left <= right:
            while values[left] < pivot:
                left += 1
            while values[right] > pivot:
                right -= 1
            if left <= right:
                values[left], values[right] = values[right], values[left]
                left, right = left + 1, right - 1
        low, high = left if right < rank else low, right if rank < left else high
    return values[rank]


@inlined
def _quantile(values: Floats, first: int, stop: int, share: float) -> float:
    """Linear between the two nearest ranks."""
    if first == stop:
        return np.nan
    place = share * (stop - first - 1)
    rank = first + int(place)
    lower = _select(values, first, stop - 1, rank)
    upper = values[min(rank + 1, stop - 1)]
    for at in range(rank + 2, stop):
        upper = min(upper, values[at])
    return lower + (place - int(place)) * (upper - lower)


@kernel
def _distinct(values: Floats) -> float:
    values.sort()
    found = 0
    for at in range(len(values)):
        found += not at or values[at] != values[at - 1]
    return float(found)


@kernel
def quantiles(
    values: Floats2, groups: Ints, firsts: Ints, stops: Ints, owners: Ints, ends: Ints, shares: Floats, codes: int
) -> Floats2:
    """For each line of a report, each share of one column after another.

    A window has the rows `firsts` to `stops`, and the lines up to `ends`, whose groups are `owners`. A row whose
    group has no line, as only a damaged checkpoint can bring about, is passed over.
    """
    out, line_of = np.empty((len(owners), values.shape[1] * len(shares))), np.full(codes, -1)
    starts, filled = np.zeros(len(owners) + 1, np.int64), np.empty(len(owners), np.int64)
    for window in range(len(ends)):
        began, gathered = ends[window - 1] if window else 0, np.empty(stops[window] - firsts[window])
        for line in range(began, ends[window]):
            line_of[owners[line]] = line
        for row in range(firsts[window], stops[window]):
            if line_of[groups[row]] >= began:
                starts[line_of[groups[row]] + 1] += 1
        starts[began] = 0
        for line in range(began, ends[window]):
            starts[line + 1] += starts[line]
        for column in range(values.shape[1]):
            for line in range(began, ends[window]):
                filled[line] = starts[line]
            for row in range(firsts[window], stops[window]):
                line = line_of[groups[row]]
                if line >= began and not np.isnan(values[row, column]):
                    gathered[filled[line]] = values[row, column]
                    filled[line] += 1
            for line in range(began, ends[window]):
                for at, share in enumerate(shares):
                    if share == DISTINCT:
                        found = _distinct(gathered[starts[line] : filled[line]])
                    else:
                        found = _quantile(gathered, starts[line], filled[line], share)
                    out[line, column * len(shares) + at] = found
    return out
