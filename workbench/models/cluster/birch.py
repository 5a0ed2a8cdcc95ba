"""The birch box."""

from workbench.core.base.figures import count
from workbench.core.box.box import Site
from workbench.core.box.params import param, seed_param, weight_param
from workbench.core.box.roles import Sheddable
from workbench.core.rows.windows import Extent, Windows
from workbench.models.cluster.clusterer import Clusterer
from workbench.models.cluster.methods.birch import Birch
from workbench.models.cluster.methods.cf_tree import CFTree
from workbench.models.cluster.methods.clustering import Clustering
from workbench.models.cluster.methods.counting import DETAIL, MOST_FOUND
from workbench.models.cluster.params import (
    ClustererParams,
    Clusters,
    Fit,
    centres_slide_param,
    check_microclusters,
    clusters_param,
    columns_param,
    fit_param,
    half_life_param,
    ignore_param,
    is_scaled,
    microclusters_param,
    number_in,
    radius_in_words,
    radius_param,
    radius_scale_param,
)

_EACH, _LEAST = 20, 200


class BirchParams(ClustererParams):
    clusters: Clusters = clusters_param()
    columns: list[str] | None = columns_param()
    ignore: list[str] = ignore_param()
    fit: Fit | None = fit_param()
    slide: Extent = centres_slide_param(1000)
    half_life: int | None = half_life_param()
    microclusters: int | None = microclusters_param(_EACH, _LEAST)
    radius: float | None = radius_param("How wide a microcluster may grow. It is raised if they become too many.")
    branching: int = param(15, "The most entries in a node of the tree.", least=3, most=200, rare=True)
    scale: bool | None = radius_scale_param()
    seed: int = seed_param()
    weight: float | None = weight_param()


class BirchBox(Sheddable, Clusterer[BirchParams, Birch]):
    """Sorts rows into a tree of microclusters, and groups those into clusters.

    A row goes down the tree to the nearest microcluster, and joins it if that stays within `radius`. Otherwise it
    starts a new one, and full nodes split. With too many microclusters, the tree is rebuilt with a larger radius.
    After every slide, k-means on the microclusters gives the centres by which later rows are labelled.
    """

    name = "birch"
    icon = "file-tree-outline"
    params_model = BirchParams
    sampled_port, sensitivity = "rows", 0.25
    shows_microclusters = True

    def __init__(self, params: BirchParams, site: Site) -> None:
        windows, scaled = Windows(None, params.slide, site.inputs["rows"]), is_scaled(params.scale, params.radius)
        super().__init__(params, site, windows, scaled=scaled)
        check_microclusters(params.microclusters, self.clusters)
        self._most = params.microclusters or (max(_EACH * self.clusters, _LEAST) if self.clusters else DETAIL)

    def new_method(self) -> Birch:
        params = self.params
        tree = CFTree(len(self.points.columns), params.branching, self._most, params.radius or 0.0)
        return Birch(tree, number_in(params.clusters), params.half_life, params.seed, scaled=self.scaled)

    def work_per_row(self) -> int:
        width = len(self.points.columns) + 4
        global_step = 100_000 + 5 * (self.clusters or MOST_FOUND) * self._most * width
        return 3 * self.params.branching * width + global_step // (self.windows.every or 200)

    def details(self, found: Clustering) -> list[str]:
        if self.is_whole:
            return []
        tree, leaves = self.method.tree, count(len(found.evidence.weights), "microcluster")
        radius = radius_in_words(tree.radius, scaled=self.scaled)
        return [f"{leaves} within {radius}, after {count(tree.rebuilds, 'rebuild')}"]
