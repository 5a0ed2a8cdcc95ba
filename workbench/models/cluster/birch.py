"""The birch box."""

import numpy as np

from workbench.core.base.figures import count
from workbench.core.base.kernels import load_kernels
from workbench.core.box.box import Site
from workbench.core.box.params import param, seed_param, weight_param
from workbench.core.box.roles import Sheddable
from workbench.core.rows.windows import Extent, Windows
from workbench.models.cluster import cf_tree, features, kmeans
from workbench.models.cluster.clusterer import Clusterer, warm_up_for
from workbench.models.cluster.clustering import Clustering
from workbench.models.cluster.features import Features
from workbench.models.cluster.params import (
    ColumnsParams,
    centres_slide_param,
    check_microclusters,
    clusters_param,
    columns_param,
    half_life_param,
    ignore_param,
    is_scaled,
    microclusters_param,
    radius_in_words,
    radius_param,
    radius_scale_param,
)

_EACH, _LEAST = 20, 200


class BirchParams(ColumnsParams):
    clusters: int = clusters_param()
    columns: list[str] | None = columns_param()
    ignore: list[str] = ignore_param()
    slide: Extent = centres_slide_param(1000)
    half_life: int | None = half_life_param()
    microclusters: int | None = microclusters_param(_EACH, _LEAST)
    radius: float | None = radius_param("How wide a microcluster may grow. It is raised if they become too many.")
    branching: int = param(15, "The most entries in a node of the tree.", least=3, most=200, rare=True)
    scale: bool | None = radius_scale_param()
    seed: int = seed_param()
    weight: float | None = weight_param()


class Birch(Sheddable, Clusterer[BirchParams]):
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
        super().__init__(params, site, windows, warm_up=warm_up_for(params.clusters, windows), scaled=scaled)
        check_microclusters(params.microclusters, params.clusters)
        self._most = params.microclusters or max(_EACH * params.clusters, _LEAST)
        self._search = kmeans.Search(params.seed)
        self.tree: cf_tree.CFTree | None = None

    def open(self) -> None:
        super().open()
        load_kernels(cf_tree.__name__)
        self.tree = cf_tree.CFTree(len(self.points.columns), self.params.branching, self._most, self.params.radius or 0)

    def update(self, first: int, stop: int) -> None:
        params, tree, points = self.params, self.tree, self.points.between(self.updated, stop)
        if tree is None or not len(points):
            return
        if params.half_life:
            tree.fade(0.5 ** (len(points) / params.half_life))
        rows = Features.of(points)
        scales = features.standard_scales(tree.total().followed_by(rows)) if self.scaled else np.ones(points.shape[1])
        tree.insert(rows, scales)
        leaves = tree.microclusters()
        centres = self._search.follow(leaves.means, leaves.weights, scales, params.clusters)
        self.adopt(Clustering.around(centres, leaves, scales))

    def work_per_row(self) -> int:
        width = len(self.points.columns) + 4
        global_step = 100_000 + 5 * self.params.clusters * self._most * width
        return 3 * self.params.branching * width + global_step // (self.windows.every or 200)

    def state_bytes(self) -> int:
        return super().state_bytes() + (self.tree.nbytes if self.tree else 0)

    def details(self) -> list[str]:
        assert self.tree is not None and self.lineage.current is not None
        leaves = count(len(self.lineage.current.members), "microcluster")
        radius = radius_in_words(self.tree.radius, scaled=self.scaled)
        return [f"{leaves} within {radius}, after {count(self.tree.rebuilds, 'rebuild')}"]
