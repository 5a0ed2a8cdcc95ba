"""A bounded, fading summary of a stream of points, and the k-means centres of it."""

import numpy as np

from workbench.core import draws
from workbench.core.kernels import Floats, Floats2
from workbench.models.cluster import kmeans

POINTS_PER_CLUSTER = 8
_FIRST_STARTS, _LATER_STARTS = 10, 3


class Summary:
    """A few weighted points that stand for all rows so far, and the centres that fit them."""

    def __init__(self, width: int, clusters: int, half_life: int | None, scale: bool, seed: int) -> None:
        self.points: Floats2 = np.empty((0, width))
        self.weights: Floats = np.empty(0)
        self.scales: Floats = np.ones(width)
        self.centres: Floats2 | None = None
        self._clusters = clusters
        self._half_life = half_life
        self._scale = scale
        self._seed = seed
        self._variance: Floats = np.zeros(width)
        self._updates = 0

    def absorb(self, rows: Floats2) -> None:
        old = np.maximum(self.weights * (0.5 ** (len(rows) / self._half_life) if self._half_life else 1.0), 1e-12)
        points, weights = np.concatenate((self.points, rows)), np.concatenate((old, np.ones(len(rows))))
        if self._scale:
            self._rescale(points, weights, len(old))
        self.points, self.weights = kmeans.reduce(points, weights, self.scales, POINTS_PER_CLUSTER * self._clusters)
        starts = _FIRST_STARTS if self.centres is None else _LATER_STARTS
        chance = draws.uniform(self._seed, self._updates, 0, starts, self._clusters)
        self.centres = kmeans.cluster(self.points, self.weights, self.scales, chance, self.centres)
        self._updates += 1

    def _rescale(self, points: Floats2, weights: Floats, old: int) -> None:
        """The old points have the mean of the rows that they stand for, but not their variance, so that is kept."""
        offsets = points - points[0]
        mean = weights @ offsets / weights.sum()
        squares = ((offsets[old:] - mean) ** 2).sum(axis=0)
        if old:
            old_weight = weights[:old].sum()
            squares += old_weight * (self._variance + (weights[:old] @ offsets[:old] / old_weight - mean) ** 2)
        self._variance = squares / weights.sum()
        self.scales = np.divide(1, self._variance, out=np.zeros_like(squares), where=self._variance > 1e-280)
