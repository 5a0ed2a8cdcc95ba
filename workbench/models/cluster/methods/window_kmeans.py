"""k-means on the points of a sliding window, as in the Stream Mill library."""

from typing import Annotated

from workbench.core.base.kernels import Floats2
from workbench.core.base.state import Field, stateful
from workbench.models.cluster.methods import features, kmeans
from workbench.models.cluster.methods.clustering import Clustering, ClusteringMethod
from workbench.models.cluster.methods.features import Features


@stateful("window kmeans")
class WindowKMeans(ClusteringMethod):
    _search: Annotated[kmeans.CentreSearch, Field("search")]

    def __init__(self, clusters: int | None, seed: int, *, scaled: bool, by_medians: bool = False) -> None:
        self._clusters, self._scaled, self._search = clusters, scaled, kmeans.CentreSearch(seed, by_medians=by_medians)

    def learn(self, points: Floats2) -> Clustering:
        rows = Features.of(points.copy())
        scales = features.scales_of(rows, scaled=self._scaled)
        return Clustering.around(self._search.follow(rows, scales, self._clusters), rows, scales)
