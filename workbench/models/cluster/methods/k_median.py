"""The disk-aware paper's hierarchy of medians, after Guha, Mishra, Motwani and O'Callaghan (2000).

A leaf reduces each n rows to 2k weighted medians. The root does the same to whatever reaches it, keeps those medians,
and finds k of them. So the root by itself is a hierarchy over one stream.
"""

from typing import Annotated

import numpy as np
from numpy.typing import NDArray

from workbench.core.base.kernels import Floats, Floats2
from workbench.core.base.state import Field, stateful
from workbench.models.cluster.methods import counting, features, kmeans, nearest
from workbench.models.cluster.methods.clustering import NOISE, Clustering, ClusteringMethod
from workbench.models.cluster.methods.features import Features

PER_CLUSTER = 2
FOR_ANY_NUMBER = 100
"""A leaf's medians if the root is to find the number of clusters. Two a cluster would look like clusters themselves."""
_KEPT_PER_CLUSTER = 10
"""The root reduces its medians to so many, whenever it has over twice that."""

_WITHIN_RADIUS = 2 / 3
"""The share of a cluster's recent rows that its radius covers. Unlike a mean, that is not stretched by outliers."""

_FEW_ROWS = 5


@stateful("k median")
class KMedian(ClusteringMethod):
    """A leaf needs only `reduce`, and the root only `learn_weighted`."""

    kept: Annotated[Features, Field("kept")]
    """The medians."""
    _total: Annotated[Features, Field("total")]
    """One feature of all the rows, since medians do not have their variance."""
    _search: Annotated[kmeans.CentreSearch, Field("search")]

    def __init__(self, width: int, clusters: int | None, half_life: int | None, seed: int, *, scaled: bool) -> None:
        self._clusters, self._half_life, self._scaled = clusters, half_life, scaled
        self.kept = self._total = Features.blank(0, width)
        self._search = kmeans.CentreSearch(seed, by_medians=True)

    def reduce(self, points: Floats2, weights: Floats, is_usual: NDArray[np.bool_]) -> tuple[Floats2, Floats]:
        """A few medians that stand for these points, and their weights. The usual points set the scales."""
        scales = features.scales_of(Features.of(points, weights).take(is_usual), scaled=self._scaled)
        size = PER_CLUSTER * self._clusters if self._clusters else FOR_ANY_NUMBER
        return self._search.once(points, weights, scales, size)

    def learn_weighted(self, points: Floats2, weights: Floats, recent: Floats2) -> Clustering:
        """The clusters' radii are measured on the `recent` points."""
        search, clusters, kept = self._search, self._clusters, self.kept.faded(weights.sum(), self._half_life)
        both = self._total.faded(weights.sum(), self._half_life).followed_by(Features.of(points, weights))
        self._total = both.grouped(np.zeros(len(both.weights), np.int64), 1)
        scales = features.scales_of(self._total, scaled=self._scaled)
        if clusters is None:  # finding their number takes the spread, which medians lack
            kept = Features(*kmeans.reduce(kept.followed_by(Features.of(points, weights)), scales, counting.DETAIL))
        else:
            kept = kept.followed_by(Features.of(*search.once(points, weights, scales, PER_CLUSTER * clusters)))
            if len(kept.weights) > 2 * _KEPT_PER_CLUSTER * clusters:
                kept = Features.of(*search.once(kept.means, kept.weights, scales, _KEPT_PER_CLUSTER * clusters))
        self.kept, centres = kept, search.follow(kept, scales, clusters, None if (weights == 1).all() else len(recent))
        radii = _radii(recent, centres, scales)
        owners, gaps = nearest.nearest(kept.means, centres, scales)
        members = np.where(np.sqrt(gaps) > Clustering.reach * radii[owners], NOISE, owners)
        return Clustering(centres, kept.grouped(owners, len(centres)).weights, scales, radii, kept, members)


def _radii(points: Floats2, centres: Floats2, scales: Floats) -> Floats:
    """A cluster with few of the points has the radius of them all."""
    owners, gaps = nearest.nearest(points, centres, scales)
    order, sizes = np.argsort(gaps), np.bincount(owners, minlength=len(centres))
    usual = gaps[order[int(_WITHIN_RADIUS * len(gaps))]]
    order = order[np.argsort(owners[order].astype(np.uint8), kind="stable")]
    ranks = np.cumsum(sizes) - sizes + (_WITHIN_RADIUS * sizes).astype(np.int64)
    return np.sqrt(np.where(sizes > _FEW_ROWS, gaps[order[np.minimum(ranks, len(gaps) - 1)]], usual))
