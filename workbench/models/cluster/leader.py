"""The leader box."""

from workbench.core.base.figures import count
from workbench.core.base.kernels import Floats, Floats2, Ints
from workbench.core.box.box import Site
from workbench.core.box.params import param, slide_param, weight_param
from workbench.core.box.roles import Sheddable
from workbench.core.rows.windows import Extent, Windows
from workbench.models.cluster.clusterer import Clusterer, warm_up_for
from workbench.models.cluster.methods.clustering import Clustering
from workbench.models.cluster.methods.leader import INSIDE, LIKELY_CLUSTERS, Leader, leaders_of_all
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
)


class LeaderParams(ClustererParams):
    radius: float | None = radius_param("A row that is this far from every leader, or further, starts a cluster.")
    columns: list[str] | None = columns_param()
    ignore: list[str] = ignore_param()
    fit: Fit | None = fit_param()
    slide: Extent = slide_param(1000, "How often the clusters port reports.")
    max_clusters: int = param(
        1000, "With so many, a new cluster replaces the one that has gone longest without a row.", least=1, most=100_000
    )
    scale: bool | None = radius_scale_param()
    weight: float | None = weight_param()


class LeaderBox(Sheddable, Clusterer[LeaderParams, Leader]):
    """Puts each row with the nearest leader within a radius, or makes it a new leader.

    Of an input that ends, the most central rows lead, so their order does not matter. On a stream, the first
    do, and a row that becomes a leader is an outlier. With a `radius` in the columns' own units it then labels rows
    from the first. Otherwise it waits for 500 to 1,000 rows, from which it takes the radius and the columns' scales for
    good. The summary gives that radius.
    """

    name = "leader"
    icon = "account-supervisor-circle-outline"
    params_model = LeaderParams
    sampled_port, sensitivity = "rows", 0.25
    reach = INSIDE

    def __init__(self, params: LeaderParams, site: Site) -> None:
        windows, scaled = Windows(None, params.slide, site.inputs["rows"]), is_scaled(params.scale, params.radius)
        warm_up = warm_up_for(LIKELY_CLUSTERS, windows, site.inputs["rows"]) if scaled or params.radius is None else 0
        super().__init__(params, site, windows, warm_up=warm_up, scaled=scaled)

    def new_method(self) -> Leader:
        return Leader(len(self.points.columns), self.params.max_clusters, self.params.radius, scaled=self.scaled)

    @property
    def prefers_whole(self) -> bool:
        """A radius that is given may make more leaders than any sample has rows."""
        return self.params.radius is None

    def fit_whole(self, points: Floats2) -> Clustering:
        return leaders_of_all(self.points.usual(points), self.params.radius, scaled=self.scaled)

    def update(self, first: int, stop: int) -> None:
        """The method takes in points as it labels them."""
        if not self.is_ready:
            if not len(points := self.points.between(first, stop)):
                return
            self.method.calibrate(points)
        self.label_to(stop)
        found, numbers = self.method.clusters()
        if found is not None:
            self.adopt(found, numbers)

    @property
    def is_ready(self) -> bool:
        return self.method.scales is not None

    def label(self, points: Floats2) -> tuple[Ints, Floats]:
        labels = super().label(points) if self.is_whole else self.method.follow(points)
        if replaced := self.method.replaced:
            cure = "Raise radius or max_clusters to keep them all."
            self.notes["full"] = f"{count(replaced, 'cluster')} made way for new ones. {cure}"
        return labels

    def standing(self) -> tuple[Clustering | None, Ints]:
        return self.method.clusters() if self.labelled and not self.is_whole else super().standing()

    def work_per_row(self) -> int:
        return 2 * (self.method.size + 100) * len(self.points.columns) + 100_000 // (self.windows.every or 200)

    def details(self, found: Clustering) -> list[str]:
        derived = ""
        if self.params.radius is None:
            derived = ", derived" if self.is_whole else ", derived from the first rows"
        return [radius_in_words(found.radii[0], scaled=self.scaled) + derived]
