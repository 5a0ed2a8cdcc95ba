"""Choosing which points to draw, so that no extreme is lost."""

import numpy as np

from workbench.core.base.kernels import Floats, Floats2, Ints


def extremes(x: Floats, y: Floats | Floats2, stretches: int) -> Ints:
    """The places of the first, last, lowest and highest point in each of some equal stretches of x, which is in order.

    If y has several columns, each keeps its own extremes. A stretch in which one is missing keeps such a gap too.
    """
    if len(x) <= 2:
        return np.arange(len(x))
    along = np.clip((x - x[0]) / (x[-1] - x[0] or 1) * stretches, 0, stretches - 1).astype(np.int64)
    starts = np.flatnonzero(np.diff(along, prepend=-1))
    lengths = np.diff(starts, append=len(x))
    kept = [starts, starts + lengths - 1]
    for values in y.reshape(len(x), -1).T:
        lowest, highest = (pick.reduceat(values, starts).repeat(lengths) for pick in (np.fmin, np.fmax))
        for is_wanted in (values == lowest, values == highest, np.isnan(values)):
            places = np.flatnonzero(is_wanted)
            kept.append(places[np.diff(along[places], prepend=-1) != 0])
    return np.unique(np.concatenate(kept))


def spread(points: Floats2, weights: Floats, most: int) -> Ints:
    """The places of `most` points, or all if they are fewer.

    They are the extremes of each column; one from each occupied square of a grid over the first two columns, which
    keeps the strays; and a sample by weight, which keeps the crowds.
    """
    if len(points) <= most:
        return np.arange(len(points))
    plane = points[:, [0, min(1, points.shape[1] - 1)]].T.copy()
    low, high = plane.min(axis=1, keepdims=True), plane.max(axis=1, keepdims=True)
    shares = (plane - low) / np.maximum(high - low, 1e-300)
    for side in (256, 128, int((most / 2) ** 0.5) - 1):
        across, up = (shares * side).astype(np.int64)
        owners = np.full((side + 1) ** 2, -1)
        owners[across * (side + 1) + up] = np.arange(len(points))
        if len(owners := owners[owners >= 0]) <= most / 2:
            break
    turns = np.random.default_rng(0).standard_exponential(len(points)) / weights
    turns[owners] = -1
    turns[[pick(column) for column in points.T for pick in (np.argmin, np.argmax)]] = -2
    return np.sort(np.argpartition(turns, most)[:most])


def one_in_each(x: Floats, series: Ints, most: int) -> Ints:
    """The places of up to `most` marks: the first of each series in each stretch of x, with stretches as short as
    that allows. So wherever a series had a mark, one is left nearby. With too many series, the last to come stay."""
    shares = (x - x.min()) / (np.ptp(x) or 1)
    for stretches in 2 ** np.arange(12, -1, -1):
        cells = series * stretches + np.minimum(shares * stretches, stretches - 1).astype(np.int64)
        if len(kept := np.unique(cells, return_index=True)[1]) <= most:
            break
    return np.sort(kept)[-most:]
