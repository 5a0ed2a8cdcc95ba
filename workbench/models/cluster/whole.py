"""What a clusterer needs to know of a whole input."""

from collections.abc import Callable

import numpy as np

from workbench.core.base.kernels import Floats2
from workbench.core.history.held_rows import HeldRows
from workbench.core.rows.batch import Batch
from workbench.core.rows.columns import as_matrix
from workbench.models.cluster.lineage import Lineage
from workbench.models.cluster.methods.clustering import NOISE, Clustering
from workbench.models.cluster.points import Points, identifiers_among

_WORTH_A_REFIT = 1.05
_FEWEST_TO_MOVE = 5000
_MOVING_STEPS = 0.94
"""Four standard errors below what chance gives so many points."""


class Sample:
    """`points` has the complete rows in their order, or an even random choice of `most` of them."""

    def __init__(self, held: HeldRows, columns: list[str], most: int) -> None:
        self._columns, self._most, self._chance = columns, most, np.random.default_rng(0)
        self.points, self._keys, self.seen = np.empty((0, len(columns))), np.empty(0), 0
        for batch in held:
            self.add(batch)

    def add(self, batch: Batch) -> None:
        values = as_matrix(batch.rows, self._columns)
        values = values[~np.isnan(values).any(axis=1)]
        points, keys = np.concatenate((self.points, values)), np.append(self._keys, self._chance.random(len(values)))
        if len(keys) > self._most:
            kept = np.sort(np.argpartition(keys, self._most)[: self._most])
            points, keys = points[kept], keys[kept]
        self.points, self._keys, self.seen = points, keys, self.seen + len(values)


class Preview:
    """Clusters of a sample of the rows so far, to be drawn until the input ends. No output depends on them."""

    def __init__(self, held: HeldRows, source: Points, most: int) -> None:
        self._sample, self._source, self._fitted = Sample(held, source.columns, most), source, 0
        self.lineage, self.used = Lineage(reuses=True), source.used

    @property
    def points(self) -> Floats2:
        return np.where(np.isin(np.arange(len(self._source.columns)), self.used), self._sample.points, 0.0)

    def add(self, batch: Batch) -> None:
        self._sample.add(batch)

    def refresh(self, fit: Callable[[Floats2], Clustering]) -> None:
        if self._sample.seen > _WORTH_A_REFIT * self._fitted:
            source, self._fitted = self._source, self._sample.seen
            left_out = identifiers_among(source.columns, self._sample.points) if source.judges else ()
            self.used = [at for at in self.used if at not in left_out] or self.used
            self.lineage.follow(fit(self.points))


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
