"""The leader box (Späth, 1980)."""

from typing import NamedTuple

import numpy as np

from workbench.core.base.figures import count
from workbench.core.base.kernels import Floats, Floats2, Ints, kernel, load_kernels
from workbench.core.box.box import Site
from workbench.core.box.params import param, slide_param, weight_param
from workbench.core.box.roles import Sheddable
from workbench.core.rows.windows import Extent, Windows
from workbench.models.cluster import features, kd_tree, nearest
from workbench.models.cluster.clusterer import Clusterer, warm_up_for
from workbench.models.cluster.clustering import Clustering
from workbench.models.cluster.features import Features
from workbench.models.cluster.params import (
    ColumnsParams,
    columns_param,
    ignore_param,
    is_scaled,
    radius_in_words,
    radius_param,
    radius_scale_param,
)

_LIKELY_CLUSTERS = 25
"""What the wait for a radius is sized for."""

_MOST_SAMPLED, _NEIGHBOURS, _ISOLATED = 2000, 5, 0.05
_LEADERS, _FOUNDED, _ROWS = range(3)
_INSIDE = np.nextafter(1.0, 0.0)


class Leaders(NamedTuple):
    """A slot for each leader: its row, how many rows it has had, its cluster's number, and when it last had one."""

    points: Floats2
    weights: Floats
    numbers: Ints
    latest: Ints
    tally: Ints


@kernel
def _follow(leaders: Leaders, points: Floats2, scales: Floats, radius: float) -> tuple[Ints, Floats]:
    """Each point's cluster, and its distance in radii from the nearest leader that there was."""
    numbers, distances, tally = np.empty(len(points), np.int64), np.empty(len(points)), leaders.tally
    for row in range(len(points)):
        slot, least = 0, np.inf
        for each in range(tally[_LEADERS]):
            gap = features.distance(points, row, leaders.points, each, scales)
            if gap < least:
                slot, least = each, gap
        distances[row] = np.sqrt(least) / radius if least else 0.0
        if distances[row] > _INSIDE:
            slot = tally[_LEADERS] if tally[_LEADERS] < len(leaders.weights) else int(leaders.latest.argmin())
            for column in range(points.shape[1]):
                leaders.points[slot, column] = points[row, column]
            leaders.weights[slot], leaders.numbers[slot] = 0, tally[_FOUNDED]
            tally[_LEADERS] = max(tally[_LEADERS], slot + 1)
            tally[_FOUNDED] += 1
        tally[_ROWS] += 1
        leaders.weights[slot] += 1
        numbers[row], leaders.latest[slot] = leaders.numbers[slot], tally[_ROWS]
    return numbers, distances


def _natural_radius(places: Floats2) -> float:
    """One that lies between the width of groups and the gaps between them, if the points have such groups.

    Taking each time the point that is furthest from those taken, that distance falls sharply once every group has
    one. The radius is a little short of the distance before the sharpest fall. Isolated points would mislead, so they
    are set aside first.
    """
    isolation, _ = kd_tree.neighbours(kd_tree.tree_of(places), places, min(_NEIGHBOURS, len(places)))
    places = places[isolation <= np.quantile(isolation, 1 - _ISOLATED, method="higher")]
    gaps, furthest = ((places - places[0]) ** 2).sum(axis=1), []
    for _ in range(max(2, min(2 * _LIKELY_CLUSTERS, len(places) // 10))):
        furthest.append(np.sqrt(gaps.max()))
        gaps = np.minimum(gaps, ((places - places[gaps.argmax()]) ** 2).sum(axis=1))
    before, after = np.array(furthest[:-1]), np.array(furthest[1:])
    taken = np.arange(1, len(before) + 1)
    even_fall = (taken / (taken + 1)) ** (1 / places.shape[1])  # what points without groups would show
    sharpest = np.divide(after, before * even_fall, out=np.full_like(after, np.inf), where=before > 0).argmin()
    return float(0.75 * before[sharpest] + 0.25 * after[sharpest])


class LeaderParams(ColumnsParams):
    radius: float | None = radius_param("A row that is this far from every leader, or further, starts a cluster.")
    columns: list[str] | None = columns_param()
    ignore: list[str] = ignore_param()
    slide: Extent = slide_param(1000, "How often the clusters port reports.")
    max_clusters: int = param(
        1000, "With so many, a new cluster replaces the one that has gone longest without a row.", least=1, most=100_000
    )
    scale: bool | None = radius_scale_param()
    weight: float | None = weight_param()


class Leader(Sheddable, Clusterer[LeaderParams]):
    """Puts each row with the nearest leader within a radius, or makes it a new leader.

    A leader never moves, so the result depends on the order of the rows. A row that becomes one is an outlier. With a
    `radius` in the columns' own units it labels rows from the first. Otherwise it waits for 500 to 1,000 rows, from
    which it takes the radius and the columns' scales for good. The summary gives that radius.
    """

    name = "leader"
    icon = "account-supervisor-circle-outline"
    params_model = LeaderParams
    sampled_port, sensitivity = "rows", 0.25
    reach = _INSIDE
    _leaders: Leaders

    def __init__(self, params: LeaderParams, site: Site) -> None:
        windows, scaled = Windows(None, params.slide, site.inputs["rows"]), is_scaled(params.scale, params.radius)
        warm_up = warm_up_for(_LIKELY_CLUSTERS, windows) if scaled or params.radius is None else 0
        super().__init__(params, site, windows, warm_up=warm_up, scaled=scaled)
        self._scales: Floats | None = None if warm_up else np.ones(len(self.points.columns))
        self._radius = params.radius or 0.0

    def open(self) -> None:
        super().open()
        load_kernels(kd_tree.__name__)
        most, width = self.params.max_clusters, len(self.points.columns)
        numbers, latest, tally = (np.zeros(size, np.int64) for size in (most, most, 3))
        self._leaders = Leaders(np.zeros((most, width)), np.zeros(most), numbers, latest, tally)

    def update(self, first: int, stop: int) -> None:
        if self._scales is None:
            if not len(points := self.points.between(self.updated, stop)[:_MOST_SAMPLED]):
                return
            self._calibrate(points)
        self.label_to(stop)
        found, numbers = self.standing()
        if found is not None:
            self.adopt(found, numbers)

    @property
    def is_ready(self) -> bool:
        return self._scales is not None

    def label(self, points: Floats2) -> tuple[Ints, Floats]:
        assert self._scales is not None
        labels = _follow(self._leaders, points, self._scales, self._radius)
        if replaced := self._leaders.tally[_FOUNDED] - self._leaders.tally[_LEADERS]:
            cure = "Raise radius or max_clusters to keep them all."
            self.notes["full"] = f"{count(replaced, 'cluster')} made way for new ones. {cure}"
        return labels

    def standing(self) -> tuple[Clustering | None, Ints]:
        if self._scales is None or not self.labelled or not (size := self._leaders.tally[_LEADERS]):
            return None, self.lineage.numbers
        points, weights = self._leaders.points[:size].copy(), self._leaders.weights[:size].copy()
        numbers = self._leaders.numbers[:size].copy()
        evidence = Features.blank(0, points.shape[1])
        return Clustering(points, weights, self._scales, np.full(size, self._radius), evidence, numbers[:0]), numbers

    def work_per_row(self) -> int:
        each = 2 * (self._leaders.tally[_LEADERS] + 100) * len(self.points.columns)
        return int(each) + 100_000 // (self.windows.every or 200)

    def state_bytes(self) -> int:
        return super().state_bytes() + 8 * self.params.max_clusters * (len(self.points.columns) + 3)

    def details(self) -> list[str]:
        derived = ", derived from the first rows" * (self.params.radius is None)
        return [radius_in_words(self._radius, scaled=self.scaled) + derived]

    def _calibrate(self, points: Floats2) -> None:
        """A column that has not varied yet is left in its own units, since it may vary later."""
        scales = features.robust_scales(points) if self.scaled else np.ones(points.shape[1])
        self._scales = np.where(scales > 0, scales, 1.0)
        self._radius = self._radius or _natural_radius(nearest.placed(points, points[0], self._scales))
