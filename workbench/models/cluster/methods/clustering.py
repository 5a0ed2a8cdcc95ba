"""What a clustering method is, the clusters that it has found at one moment, and how they tell a point's cluster."""

from dataclasses import dataclass, field
from typing import Annotated, ClassVar

import numpy as np

from workbench.core.base.kernels import Floats, Floats2, Ints, kernel
from workbench.core.base.state import UNSAVED, Field, after_restore, insist, record
from workbench.models.cluster.methods import features, nearest
from workbench.models.cluster.methods.features import HEAVIEST, Features

NOISE = -1

OUTLIER_RADII = 3.0

_PRIOR_ROWS = 5.0
"""A cluster's radius is reckoned as if it had so many more rows, with the spread of all clusters together."""


@record("clustering")
@dataclass(slots=True)
class Clustering:
    """Never changed once made. Clusters are known here by their index in `centres`, not by the numbers that rows get.

    `evidence` has the weighted points that it was made from, and `members` the cluster of each, or NOISE for an
    outlier. A cluster without weight is only a spare centre.
    """

    centres: Annotated[Floats2, Field("centres", shape=("clusters", "columns"))]
    weights: Annotated[Floats, Field("weights", shape=("clusters",), least=0, most=HEAVIEST)]
    scales: Annotated[Floats, Field("scales", shape=("columns",))]
    radii: Annotated[Floats, Field("radii", shape=("clusters",))]
    evidence: Annotated[Features, Field("evidence")]
    members: Annotated[Ints, UNSAVED] = field(default_factory=lambda: np.empty(0, np.int64))
    """Only a clustering that is new needs these, to be matched with the one before."""

    reach = OUTLIER_RADII
    """In radii. A point that is further from its cluster is an outlier."""
    fewest_clusters = 1

    @after_restore
    def _check(self) -> None:
        insist(len(self.centres) >= self.fewest_clusters, "centres")

    @classmethod
    def around(cls, centres: Floats2, evidence: Features, scales: Floats) -> "Clustering":
        """Each cluster's radius is the root mean square of its points' distances from its centre."""
        weights, radii, members = _describe(evidence, centres, scales)
        return cls(centres, weights, scales, radii, evidence, members)

    @property
    def nbytes(self) -> int:
        return self.centres.nbytes + self.evidence.nbytes + self.members.nbytes

    def assign(self, points: Floats2) -> tuple[Ints, Floats]:
        """Each point's cluster, and its distance in radii."""
        return _assign(points, self.centres, self.scales, self.radii)

    def holders(self, points: Floats2) -> Ints:
        """Each point's cluster, or NOISE for an outlier."""
        return _within(*self.assign(points), self.reach)


class ClusteringMethod:
    """Declared state, and a way from points to clusters. It is built when its box opens, and so may allocate."""

    finds: ClassVar[type[Clustering]] = Clustering

    @property
    def nbytes(self) -> int:
        """Beyond its latest clustering."""
        return 0

    def learn(self, points: Floats2) -> Clustering:
        """Take in the points of a slide or a window, which are only lent, and find the clusters.

        A method that needs more than points has other ways in, and its box overrides `update` to use them.
        """
        raise NotImplementedError


@kernel
def _assign(points: Floats2, centres: Floats2, scales: Floats, radii: Floats) -> tuple[Ints, Floats]:
    owners, gaps = nearest.nearest(points, centres, scales)
    for row in range(len(points)):
        gaps[row] = np.sqrt(gaps[row]) / radii[owners[row]] if gaps[row] else 0.0
    return owners, gaps


@kernel
def _within(owners: Ints, distances: Floats, reach: float) -> Ints:
    for row in range(len(owners)):
        if distances[row] > reach:
            owners[row] = NOISE
    return owners


@kernel
def _describe(evidence: Features, centres: Floats2, scales: Floats) -> tuple[Floats, Floats, Ints]:
    owners, gaps = nearest.nearest(evidence.means, centres, scales)
    weights, radii, all_weight, all_errors = np.zeros(len(centres)), np.zeros(len(centres)), 0.0, 0.0
    for line in range(len(owners)):
        error = evidence.weights[line] * gaps[line] + features.spread(evidence, line, scales)
        weights[owners[line]] += evidence.weights[line]
        radii[owners[line]] += error
        all_weight, all_errors = all_weight + evidence.weights[line], all_errors + error
    for centre in range(len(centres)):
        radii[centre] = np.sqrt(
            (radii[centre] + _PRIOR_ROWS * all_errors / all_weight) / (weights[centre] + _PRIOR_ROWS)
        )
    for line in range(len(owners)):
        if np.sqrt(gaps[line]) > OUTLIER_RADII * radii[owners[line]]:
            owners[line] = NOISE
    return weights, radii, owners
