"""Points so far from the rest that they would flatten a column's scale, or take a centre for themselves."""

import numpy as np
from numpy.typing import NDArray

from workbench.core.base.kernels import Floats2, kernel

_DEVIATIONS = 4.5


def strays_among(points: Floats2) -> NDArray[np.bool_]:
    """A stray lies beyond a column's range from the 1st to the 99th percentile, by over the length of that range."""
    is_stray = np.zeros(len(points), np.bool_)
    if len(points) and len(columns := np.flatnonzero(_have_far_values(points))):
        values, rank = points[:, columns], max(1, len(points) // 100)
        low, high = np.sort(values, axis=0)[[rank, -1 - rank]]
        room = np.where(high > low, high - low, np.inf)
        is_stray = ((values < low - room) | (values > high + room)).any(axis=1)
    return ~is_stray if is_stray.all() else is_stray


@kernel
def _have_far_values(points: Floats2) -> NDArray[np.bool_]:
    """For each column. This one pass usually spares the sorting."""
    count, width = points.shape
    sums, squares, lows, highs = np.zeros(width), np.zeros(width), np.zeros(width), np.zeros(width)
    for row in range(count):
        for column in range(width):
            offset = points[row, column] - points[0, column]
            sums[column] += offset
            squares[column] += offset * offset
            lows[column], highs[column] = min(lows[column], offset), max(highs[column], offset)
    are_far = np.zeros(width, np.bool_)
    for column in range(width):
        mean = sums[column] / count
        furthest = max(highs[column] - mean, mean - lows[column])
        are_far[column] = furthest**2 > _DEVIATIONS**2 * (squares[column] / count - mean**2)
    return are_far
