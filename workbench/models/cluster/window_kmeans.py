"""The window_kmeans box."""

from workbench.core.box.box import Site
from workbench.core.box.params import seed_param, weight_param, window_param
from workbench.core.box.roles import Sheddable
from workbench.core.rows.windows import Extent, Windows, in_words
from workbench.models.cluster.clusterer import Clusterer
from workbench.models.cluster.methods.clustering import Clustering
from workbench.models.cluster.methods.counting import MOST_FOUND
from workbench.models.cluster.methods.window_kmeans import WindowKMeans
from workbench.models.cluster.params import (
    ClustererParams,
    Clusters,
    Fit,
    clusters_param,
    columns_param,
    fit_param,
    ignore_param,
    scale_param,
    slide_within,
    window_slide_param,
)

_USUAL_SLIDE = 500


class WindowKMeansParams(ClustererParams):
    clusters: Clusters = clusters_param()
    columns: list[str] | None = columns_param()
    ignore: list[str] = ignore_param()
    fit: Fit | None = fit_param()
    window: Extent | None = window_param(2000, "How many recent rows to cluster.")
    slide: Extent | None = window_slide_param(_USUAL_SLIDE)
    scale: bool = scale_param()
    seed: int = seed_param()
    weight: float | None = weight_param()


class WindowKMeansBox(Sheddable, Clusterer[WindowKMeansParams, WindowKMeans]):
    """Runs k-means on the most recent rows, and forgets older ones entirely.

    After every slide it clusters the window, from the current centres and from fresh starts. Once a slide has ended
    with 20 rows a cluster, it labels each row at once with its nearest centre. It keeps the rows of the window.
    """

    name = "window_kmeans"
    icon = "dock-window"
    params_model = WindowKMeansParams
    sampled_port, sensitivity = "rows", 0.25
    keeps_window = True

    def __init__(self, params: WindowKMeansParams, site: Site) -> None:
        slide = slide_within(params.window, params.slide, _USUAL_SLIDE)
        windows = Windows(params.window, slide, site.inputs["rows"], repeats=False)
        super().__init__(params, site, windows, scaled=params.scale)

    def new_method(self) -> WindowKMeans:
        return WindowKMeans(self.clusters, self.params.seed, scaled=self.scaled)

    def work_per_row(self) -> int:
        each = 5 * (self.clusters or MOST_FOUND) * (len(self.points.columns) + 4)
        return each + (100_000 + each * self.window_rows()) // (self.windows.every or _USUAL_SLIDE)

    def details(self, found: Clustering) -> list[str]:
        return [] if self.is_whole else [f"from {in_words(self.params.window)}"]
