"""What a clusterer needs to know of a whole input."""

import numpy as np

from workbench.core.base.kernels import Floats2
from workbench.core.history.held_rows import HeldRows
from workbench.core.rows.columns import as_matrix
from workbench.models.cluster.methods.clustering import NOISE, Clustering

_FEWEST_TO_MOVE = 5000
_MOVING_STEPS = 0.94
"""Four standard errors below what chance gives so many points."""


def sample_of(held: HeldRows, columns: list[str], most: int) -> Floats2:
    """The complete rows in their order, or an even random choice of `most` of them."""
    chance, points, keys = np.random.default_rng(0), np.empty((0, len(columns))), np.empty(0)
    for batch in held:
        values = as_matrix(batch.rows, columns)
        values = values[~np.isnan(values).any(axis=1)]
        points, keys = np.concatenate((points, values)), np.append(keys, chance.random(len(values)))
        if len(keys) > most:
            kept = np.sort(np.argpartition(keys, most)[:most])
            points, keys = points[kept], keys[kept]
    return points


def has_moving_groups(found: Clustering) -> bool:
    """Whether the points that it was made from take turns among groups that move, so that no one model fits them.

    A point is then nearer to the last one of its cluster than chance would have it, in most columns. That is so in a
    sorted file too, but there the clusters do not take turns, or a column is in order.
    """
    is_member, is_used = found.members != NOISE, found.scales > 0
    owners, points = found.members[is_member], found.evidence.means[is_member]
    if len(found.members) < _FEWEST_TO_MOVE or is_used.sum() < 2 or np.count_nonzero(np.diff(owners)) < len(owners) / 4:
        return False
    rises = np.diff(points[:, is_used], axis=0)
    if ((rises >= 0).all(axis=0) | (rises <= 0).all(axis=0)).any():
        return False
    offsets = (points - found.centres[owners])[np.argsort(owners, kind="stable")][:, is_used]
    steps, spreads = (np.diff(offsets, axis=0) ** 2).sum(axis=0) / 2, (offsets**2).sum(axis=0)
    return bool(np.mean(steps < _MOVING_STEPS * spreads) > 0.5)
