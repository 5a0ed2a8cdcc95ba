"""k-means over a small weighted summary of the stream, in the manner of STREAM."""

from typing import Annotated

import numpy as np

from workbench.core.base.kernels import Floats, Floats2, kernel
from workbench.core.base.state import Field, stateful
from workbench.models.cluster.methods import counting, features, kmeans
from workbench.models.cluster.methods.clustering import Clustering, ClusteringMethod
from workbench.models.cluster.methods.features import Features

POINTS_PER_CLUSTER = 8


@kernel
def _fold(
    weights: Floats, means: Floats2, squares: Floats2, rows: Floats2, share: float, scaled: bool, size: int
) -> tuple[tuple[Floats, Floats2, Floats2], Floats]:
    """Fade the parts of a summary to a `share`, add rows and reduce it to `size`. Returns its parts, and the scales."""
    old, (new, width) = len(weights), rows.shape
    both = Features(np.ones(old + new), np.empty((old + new, width)), np.zeros((old + new, width)))
    summary = Features(weights, means, squares)
    for line in range(old):
        features.copy(both, line, summary, line)
    features.fade(Features(both.weights[:old], both.means[:old], both.squares[:old]), share)
    for row in range(new):
        for column in range(width):
            both.means[old + row, column] = rows[row, column]
    scales = features.standard_scales(both) if scaled else np.ones(width)
    return kmeans.reduce(both, scales, size), scales


@stateful("stream kmeans")
class StreamKMeans(ClusteringMethod):
    _summary: Annotated[Features, Field("summary")]
    _search: Annotated[kmeans.CentreSearch, Field("search")]

    def __init__(self, width: int, clusters: int | None, half_life: int | None, seed: int, *, scaled: bool) -> None:
        self._clusters, self._half_life, self._scaled = clusters, half_life, scaled
        self._summary, self._search = Features.blank(0, width), kmeans.CentreSearch(seed, trials=1)

    def learn(self, points: Floats2) -> Clustering:
        share = 0.5 ** (len(points) / self._half_life) if self._half_life else 1.0
        size = POINTS_PER_CLUSTER * self._clusters if self._clusters else counting.DETAIL
        parts, scales = _fold(*self._summary, points, share, self._scaled, size)
        summary = self._summary = Features(*parts)
        return Clustering.around(self._search.follow(summary, scales, self._clusters), summary, scales)
