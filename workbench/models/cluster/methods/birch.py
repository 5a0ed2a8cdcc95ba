"""BIRCH: a tree of cluster features takes in the points, and k-means groups its microclusters."""

from typing import Annotated

import numpy as np

from workbench.core.base.kernels import Floats2
from workbench.core.base.state import Field, stateful
from workbench.models.cluster.methods import features, kmeans
from workbench.models.cluster.methods.cf_tree import CFTree
from workbench.models.cluster.methods.clustering import Clustering, ClusteringMethod
from workbench.models.cluster.methods.features import Features


@stateful("birch")
class Birch(ClusteringMethod):
    tree: Annotated[CFTree, Field("tree")]
    _search: Annotated[kmeans.CentreSearch, Field("search")]

    def __init__(self, tree: CFTree, clusters: int | None, half_life: int | None, seed: int, *, scaled: bool) -> None:
        self._clusters, self._half_life, self._scaled = clusters, half_life, scaled
        self.tree, self._search = tree, kmeans.CentreSearch(seed)

    @property
    def nbytes(self) -> int:
        return self.tree.nbytes

    def learn(self, points: Floats2) -> Clustering:
        tree, rows = self.tree, Features.of(points)
        if self._half_life:
            tree.fade(0.5 ** (len(points) / self._half_life))
        scales = features.standard_scales(tree.total().followed_by(rows)) if self._scaled else np.ones(points.shape[1])
        tree.insert(rows, scales)
        leaves = tree.microclusters()
        centres = self._search.follow(leaves, scales, self._clusters)
        return Clustering.around(centres, leaves, scales)
