"""The stream_kmeans box."""

from workbench.core.box.box import Site
from workbench.core.box.params import seed_param, weight_param
from workbench.core.box.roles import Sheddable
from workbench.core.rows.windows import Extent, Windows
from workbench.models.cluster.clusterer import Clusterer
from workbench.models.cluster.methods.counting import MOST_FOUND
from workbench.models.cluster.methods.stream_kmeans import POINTS_PER_CLUSTER, StreamKMeans
from workbench.models.cluster.params import (
    ClustererParams,
    Clusters,
    Fit,
    centres_slide_param,
    clusters_param,
    columns_param,
    fit_param,
    half_life_param,
    ignore_param,
    scale_param,
)


class StreamKMeansParams(ClustererParams):
    clusters: Clusters = clusters_param()
    columns: list[str] | None = columns_param()
    ignore: list[str] = ignore_param()
    fit: Fit | None = fit_param()
    slide: Extent = centres_slide_param(200)
    half_life: int | None = half_life_param()
    scale: bool = scale_param()
    seed: int = seed_param()
    weight: float | None = weight_param()


class StreamKMeansBox(Sheddable, Clusterer[StreamKMeansParams, StreamKMeans]):
    """Groups rows into clusters that fit a file or follow a stream.

    It finds their number, and labels an input that ends by one model of all of it. On a stream, it labels each row at
    once with its nearest centre, after a warm-up. After every slide it folds the new rows into a summary of weighted
    points and runs k-means on that, so a new group is found even far from every centre. Clusters are numbered from 0
    and keep their numbers. A row with a missing value gets no cluster.
    """

    name = "stream_kmeans"
    icon = "chart-bubble"
    params_model = StreamKMeansParams
    sampled_port, sensitivity = "rows", 0.25
    shows_microclusters = True

    def __init__(self, params: StreamKMeansParams, site: Site) -> None:
        windows = Windows(None, params.slide, site.inputs["rows"])
        super().__init__(params, site, windows, scaled=params.scale)

    def new_method(self) -> StreamKMeans:
        params, width = self.params, len(self.points.columns)
        return StreamKMeans(width, self.clusters, params.half_life, params.seed, scaled=self.scaled)

    def work_per_row(self) -> int:
        each = POINTS_PER_CLUSTER * (self.clusters or MOST_FOUND) * (len(self.points.columns) + 4)
        return each + 100_000 // (self.windows.every or 200)
