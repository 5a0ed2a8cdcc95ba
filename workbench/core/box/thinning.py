"""Choosing which points to draw, so that no extreme is lost."""

import numpy as np

from workbench.core.base.kernels import Floats, Floats2, Ints


def extremes(x: Floats, y: Floats | Floats2, stretches: int) -> Ints:
    """The places of the first, last, lowest and highest point in each of some equal stretches of x, which must rise.

    If y has several columns, each keeps its own extremes. A stretch in which one is missing keeps such a gap too.
    """
    if len(x) <= 2:
        return np.arange(len(x))
    along = np.minimum(((x - x[0]) / (x[-1] - x[0] or 1) * stretches).astype(np.int64), stretches - 1)
    starts = np.flatnonzero(np.diff(along, prepend=-1))
    lengths = np.diff(starts, append=len(x))
    kept = [starts, starts + lengths - 1]
    for values in y.reshape(len(x), -1).T:
        lowest, highest = (pick.reduceat(values, starts).repeat(lengths) for pick in (np.fmin, np.fmax))
        for is_wanted in (values == lowest, values == highest, np.isnan(values)):
            places = np.flatnonzero(is_wanted)
            kept.append(places[np.diff(along[places], prepend=-1) > 0])
    return np.unique(np.concatenate(kept))


def spread(points: Floats2, weights: Floats, most: int) -> Ints:
    """The places of up to `most` points in a plane: one from each occupied square of a grid, which keeps the strays,
    and then a sample by weight, which keeps the crowds."""
    if len(points) <= most:
        return np.arange(len(points))
    low = points.min(axis=0)
    shares = (points - low) / np.maximum(points.max(axis=0) - low, 1e-300)
    for side in (256, 128, 64, int((most / 2) ** 0.5) - 1):
        across, up = (shares * side).astype(np.int64).T
        owners = np.full((side + 1) ** 2, -1)
        owners[across * (side + 1) + up] = np.arange(len(points))
        if len(owners := owners[owners >= 0]) <= most / 2:
            break
    edges = np.concatenate((points.argmin(axis=0), points.argmax(axis=0)))
    so_far = np.cumsum(weights)
    marks = np.random.default_rng(0).uniform(0, so_far[-1], most - len(owners) - len(edges))
    return np.unique(np.concatenate((owners, edges, np.searchsorted(so_far, np.sort(marks)))))
