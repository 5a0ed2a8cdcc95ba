"""The dbscan box."""

from workbench.core.base.figures import count
from workbench.core.base.kernels import Floats2
from workbench.core.box.box import Site
from workbench.core.box.params import param, window_param
from workbench.core.rows.windows import Extent, Windows
from workbench.models.cluster.clusterer import Clusterer
from workbench.models.cluster.methods.clustering import Clustering
from workbench.models.cluster.methods.dbscan import Dbscan, DenseClustering
from workbench.models.cluster.params import (
    ClustererParams,
    Fit,
    columns_param,
    fit_param,
    ignore_param,
    is_scaled,
    radius_in_words,
    radius_param,
    radius_scale_param,
    slide_within,
    window_slide_param,
)

_USUAL_SLIDE = 1000
_SAMPLED, _SAMPLED_IF_NARROW, _NARROW = 10_000, 200_000, 3
"""A given radius is meant for all the rows, and in few columns the tree can cope with many."""


class DbscanParams(ClustererParams):
    radius: float | None = radius_param("Rows this close, or closer, are neighbours.")
    columns: list[str] | None = columns_param()
    ignore: list[str] = ignore_param()
    fit: Fit | None = fit_param()
    min_points: int = param(
        10, "A row with so many neighbours, itself among them, is at the core of a cluster.", least=1, most=10_000
    )
    window: Extent | None = window_param(5000, "How many recent rows to cluster.")
    slide: Extent | None = window_slide_param(_USUAL_SLIDE)
    scale: bool | None = radius_scale_param()
    part_peaks: bool = param(True, "Lower a derived radius, if that parts dense groups whose fringes touch.", rare=True)


class DbscanBox(Clusterer[DbscanParams, Dbscan]):
    """Finds dense clusters of any shape, and marks noise.

    Core rows that are neighbours share a cluster, and any other row joins its nearest core neighbour. A row without
    one is noise: its cluster is -1, and it is an outlier. An input that ends is clustered as a whole. On a stream, each
    row is held until the end of its slide, and labelled by the window that ends there. Unless `radius` is set, it is
    derived from the rows, and the summary gives it.
    """

    name = "dbscan"
    icon = "blur"
    params_model = DbscanParams
    keeps_window = labels_late = True
    reuses_numbers = False
    reach = DenseClustering.reach

    def __init__(self, params: DbscanParams, site: Site) -> None:
        slide = slide_within(params.window, params.slide, _USUAL_SLIDE)
        windows = Windows(params.window, slide, site.inputs["rows"], repeats=False)
        super().__init__(params, site, windows, warm_up=0, scaled=is_scaled(params.scale, params.radius))
        self.sampled_rows = _SAMPLED_IF_NARROW if params.radius and len(self.points.columns) <= _NARROW else _SAMPLED

    def new_method(self) -> Dbscan:
        return Dbscan(
            self.params.min_points, self.params.radius, scaled=self.scaled, parts_peaks=self.params.part_peaks
        )

    def fit_whole(self, points: Floats2) -> Clustering:
        return self.method.learn(points)

    def work_per_row(self) -> int:
        each = 100 * (len(self.points.columns) + 4) * len(self.points.columns)
        return each + (200_000 + each * self.window_rows()) // (self.windows.every or _USUAL_SLIDE)

    def details(self, found: Clustering) -> list[str]:
        assert isinstance(found, DenseClustering)
        derived = ""
        if self.params.radius is None:
            derived = ", derived" if self.is_whole else ", derived from the window"
        if self.is_whole and len(found.core_clusters) == self.sampled_rows < self.windows.seen:
            derived += f", among {count(self.sampled_rows, 'row')} drawn at random"
        return [radius_in_words(found.radius, scaled=self.scaled) + derived]
