"""The leader algorithm (Späth, 1980): a point joins the nearest leader within a radius, or becomes one."""

from dataclasses import replace
from typing import Annotated, NamedTuple

import numpy as np

from workbench.core.base.kernels import Floats, Floats2, Ints, kernel, load_kernels
from workbench.core.base.state import Field, insist, record, stateful
from workbench.models.cluster.methods import features, kd_tree, kmeans, nearest
from workbench.models.cluster.methods.clustering import OUTLIER_RADII, Clustering, ClusteringMethod
from workbench.models.cluster.methods.features import HEAVIEST, Features

LIKELY_CLUSTERS = 25
"""The number of clusters that the search for a radius is sized for."""

_MOST_SAMPLED, _NEIGHBOURS, _ISOLATED = 2000, 5, 0.05
_CROWD = 20
_LEADERS, _FOUNDED, _ROWS = range(3)
"""The tally: how many leaders there are, how many there have been, and how many rows have come."""
INSIDE = np.nextafter(1.0, 0.0)


@record("leaders")
class Leaders(NamedTuple):
    """A line for each leader: its row, how many rows it has had, its cluster's number, and when it last had one."""

    points: Annotated[Floats2, Field("points", shape=("leaders", "columns"))]
    weights: Annotated[Floats, Field("weights", shape=("leaders",), least=0, most=HEAVIEST)]
    numbers: Annotated[Ints, Field("numbers", shape=("leaders",), below=2**62)]
    latest: Annotated[Ints, Field("latest", shape=("leaders",), below=2**62)]


@kernel
def _follow(leaders: Leaders, tally: Ints, points: Floats2, scales: Floats, radius: float) -> tuple[Ints, Floats]:
    numbers, distances = np.empty(len(points), np.int64), np.empty(len(points))
    for row in range(len(points)):
        line, least = 0, np.inf
        for each in range(tally[_LEADERS]):
            gap = features.distance(points, row, leaders.points, each, scales)
            if gap < least:
                line, least = each, gap
        distances[row] = np.sqrt(least) / radius if least else 0.0
        if distances[row] > INSIDE:
            line = tally[_LEADERS] if tally[_LEADERS] < len(leaders.weights) else int(leaders.latest.argmin())
            for column in range(points.shape[1]):
                leaders.points[line, column] = points[row, column]
            leaders.weights[line], leaders.numbers[line] = 0, tally[_FOUNDED]
            tally[_LEADERS] = max(tally[_LEADERS], line + 1)
            tally[_FOUNDED] += 1
        tally[_ROWS] += 1
        leaders.weights[line] += 1
        numbers[row], leaders.latest[line] = leaders.numbers[line], tally[_ROWS]
    return numbers, distances


def _natural_radius(places: Floats2) -> float:
    """A radius that lies between the width of groups and the gaps between them, if the points have such groups.

    Taking each time the point that is furthest from those taken, that distance falls sharply once every group has
    one. The radius is a little short of the distance before the sharpest fall. Isolated points would mislead, so they
    are set aside first.
    """
    isolation, _ = kd_tree.neighbours(kd_tree.tree_of(places), places, min(_NEIGHBOURS, len(places)))
    places = places[isolation <= np.quantile(isolation, 1 - _ISOLATED, method="higher")]
    gaps, furthest = ((places - places[0]) ** 2).sum(axis=1), []
    for _ in range(max(2, min(2 * LIKELY_CLUSTERS, len(places) // 10))):
        furthest.append(np.sqrt(gaps.max()))
        gaps = np.minimum(gaps, ((places - places[gaps.argmax()]) ** 2).sum(axis=1))
    before, after = np.array(furthest[:-1]), np.array(furthest[1:])
    taken = np.arange(1, len(before) + 1)
    even_fall = (taken / (taken + 1)) ** (1 / places.shape[1])  # what points without groups would show
    sharpest = np.divide(after, before * even_fall, out=np.full_like(after, np.inf), where=before > 0).argmin()
    return float(0.75 * before[sharpest] + 0.25 * after[sharpest])


def leaders_of_all(points: Floats2, radius: float | None, *, scaled: bool) -> Clustering:
    """One model of all these points, whatever their order.

    Those in the thickest crowds lead, as in Butina's (1999). Without a `radius`, the most central of each group does.
    """
    points = points[np.lexsort(points.T)]
    rows = Features.of(points)
    scales = features.scales_of(rows, scaled=scaled)
    if radius is None:
        centres = kmeans.CentreSearch(0).follow(rows, scales, None)
        leaders = points[np.unique(nearest.nearest(centres, points, scales)[0])]
        radius = OUTLIER_RADII * float(np.sqrt(nearest.nearest(points, leaders, scales)[1].mean()))
    else:
        places = nearest.placed(points, points[0], scales)
        crowd = kd_tree.tree_of(places[:: len(places) // _MOST_SAMPLED + 1].copy())
        points = points[np.argsort(kd_tree.neighbours(crowd, places, _CROWD)[0], kind="stable")]
        method = Leader(len(scales), len(points), radius, scaled=False)
        method.scales = scales
        leaders = points[method.follow(points)[1] > INSIDE]
    return replace(Clustering.around(leaders, rows, scales), radii=np.full(len(leaders), radius))


@stateful("leader")
class Leader(ClusteringMethod):
    """It has up to `most` leaders. Unless it has a `radius` in the columns' own units, it must first `calibrate`."""

    scales: Annotated[Floats | None, Field("scales", shape=("columns",))]
    radius: Annotated[float, Field("radius")]

    def __init__(self, width: int, most: int, radius: float | None, *, scaled: bool) -> None:
        load_kernels(kd_tree.__name__)
        self._scaled, self.radius = scaled, radius or 0.0
        self.scales = None if scaled or radius is None else np.ones(width)
        numbers, latest, self._tally = (np.zeros(size, np.int64) for size in (most, most, _ROWS + 1))
        self._leaders = Leaders(np.zeros((most, width)), np.zeros(most), numbers, latest)

    @property
    def _in_use(self) -> Annotated[Leaders, Field("leaders")]:
        points, weights, numbers, latest = self._leaders
        return Leaders(points[: self.size], weights[: self.size], numbers[: self.size], latest[: self.size])

    @_in_use.setter
    def _in_use(self, leaders: Leaders) -> None:
        size = len(leaders.weights)
        insist(size <= (0 if self.scales is None else len(self._leaders.weights)), "weights")
        for mine, given in zip(self._leaders, leaders, strict=True):
            mine[:size] = given
        self._tally[:] = size, leaders.numbers.max(initial=-1) + 1, leaders.latest.max(initial=0)

    @property
    def nbytes(self) -> int:
        return sum(part.nbytes for part in self._leaders)

    @property
    def size(self) -> int:
        return int(self._tally[_LEADERS])

    @property
    def replaced(self) -> int:
        """How many leaders have made way for new ones."""
        return int(self._tally[_FOUNDED]) - self.size

    def calibrate(self, points: Floats2) -> None:
        """Fix the scales and the radius. A column that has not varied yet is left in its own units, since it may."""
        points = points[:_MOST_SAMPLED]
        scales = features.robust_scales(points) if self._scaled else np.ones(points.shape[1])
        self.scales = np.where(scales > 0, scales, 1.0)
        self.radius = self.radius or _natural_radius(nearest.placed(points, points[0], self.scales))

    def follow(self, points: Floats2) -> tuple[Ints, Floats]:
        """Take in points. Returns each one's cluster, and its distance in radii from the nearest earlier leader."""
        assert self.scales is not None
        return _follow(self._leaders, self._tally, points, self.scales, self.radius)

    def clusters(self) -> tuple[Clustering | None, Ints]:
        """The leaders as they stand, if there are any, and their numbers."""
        points, weights, numbers, _ = self._in_use
        if self.scales is None or not self.size:
            return None, numbers
        radii, evidence = np.full(self.size, self.radius), Features.blank(0, points.shape[1])
        return Clustering(points.copy(), weights.copy(), self.scales, radii, evidence), numbers.copy()
