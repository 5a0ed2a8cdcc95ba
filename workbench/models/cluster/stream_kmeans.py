"""The stream_kmeans box: k-means over a small weighted summary of the stream, in the manner of STREAM."""

import numpy as np

from workbench.core.base.kernels import Floats, Floats2, kernel
from workbench.core.box.box import Site
from workbench.core.box.params import seed_param, weight_param
from workbench.core.box.roles import Sheddable
from workbench.core.rows.windows import Extent, Windows
from workbench.models.cluster import features, kmeans
from workbench.models.cluster.clusterer import Clusterer, warm_up_for
from workbench.models.cluster.clustering import Clustering
from workbench.models.cluster.features import Features
from workbench.models.cluster.params import (
    ColumnsParams,
    centres_slide_param,
    clusters_param,
    columns_param,
    half_life_param,
    ignore_param,
    scale_param,
)

_POINTS_PER_CLUSTER = 8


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


class StreamKMeansParams(ColumnsParams):
    clusters: int = clusters_param()
    columns: list[str] | None = columns_param()
    ignore: list[str] = ignore_param()
    slide: Extent = centres_slide_param(200)
    half_life: int | None = half_life_param()
    scale: bool = scale_param()
    seed: int = seed_param()
    weight: float | None = weight_param()


class StreamKMeans(Sheddable, Clusterer[StreamKMeansParams]):
    """Groups rows into clusters that follow the stream.

    It waits for the first slide (up to 1,000 rows) and at least 20 rows a cluster, and from then on labels each row
    at once with its nearest centre. After every slide it folds the new rows into a summary of 8 weighted points a
    cluster and runs k-means on that, from the current centres and from fresh starts, so a new group is found even far
    from every centre. Clusters are numbered from 0 and keep their numbers. A row with a missing value gets no cluster.
    """

    name = "stream_kmeans"
    icon = "chart-bubble"
    params_model = StreamKMeansParams
    sampled_port, sensitivity = "rows", 0.25
    shows_microclusters = True

    def __init__(self, params: StreamKMeansParams, site: Site) -> None:
        windows = Windows(None, params.slide, site.inputs["rows"])
        super().__init__(params, site, windows, warm_up=warm_up_for(params.clusters, windows), scaled=params.scale)
        self._summary = Features.blank(0, len(self.points.columns))
        self._search = kmeans.Search(params.seed, trials=1)

    def update(self, first: int, stop: int) -> None:
        params, rows = self.params, self.points.between(self.updated, stop)
        if not len(rows):
            return
        share = 0.5 ** (len(rows) / params.half_life) if params.half_life else 1.0
        parts, scales = _fold(*self._summary, rows, share, self.scaled, _POINTS_PER_CLUSTER * params.clusters)
        summary = self._summary = Features(*parts)
        centres = self._search.follow(summary.means, summary.weights, scales, params.clusters)
        self.adopt(Clustering.around(centres, summary, scales))

    def work_per_row(self) -> int:
        each = _POINTS_PER_CLUSTER * self.params.clusters * (len(self.points.columns) + 4)
        return each + 100_000 // (self.windows.every or 200)
