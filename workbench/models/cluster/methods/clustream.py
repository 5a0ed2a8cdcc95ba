"""CluStream (Aggarwal, Han, Wang and Yu, 2003): microclusters online, and clusters over any horizon offline."""

from typing import Annotated

import numpy as np

from workbench.core.base.kernels import Floats, Floats2, Ints
from workbench.core.base.state import Field, after_restore, insist, sizes, stateful
from workbench.core.rows.columns import BEFORE_ALL_TIME
from workbench.core.rows.windows import Extent, span_of
from workbench.models.cluster.methods import features, kmeans
from workbench.models.cluster.methods.clustering import Clustering, ClusteringMethod
from workbench.models.cluster.methods.features import Features
from workbench.models.cluster.methods.microclusters import Microclusters
from workbench.models.cluster.methods.snapshots import Moment, Snapshots


@stateful("clustream")
class CluStream(ClusteringMethod):
    """`clusters` and `horizon` may be changed before any `look_back`. It has a temporary file until it is closed."""

    microclusters: Annotated[Microclusters, Field("microclusters")]
    snapshots: Annotated[Snapshots, Field("snapshots")]
    _search: Annotated[kmeans.CentreSearch, Field("search")]
    _origin: Annotated[Floats | None, Field("origin", shape=("columns",))]
    """Subtracting snapshots magnifies the rounding of means, so they are kept as offsets from the first point."""
    _now: Annotated[Moment, Field("now")]

    def __init__(
        self,
        width: int,
        size: int,
        quota: int,
        *,
        clusters: int | None,
        horizon: Extent | None,
        stale_after: int | None,
        seed: int,
        scaled: bool,
    ) -> None:
        self.clusters, self.horizon, self._stale_after, self._scaled = clusters, horizon, stale_after, scaled
        self.microclusters, self.snapshots = Microclusters(size, width), Snapshots(size, width + 1, quota)
        self._search, self._origin, self._now = kmeans.CentreSearch(seed), None, Moment(0, BEFORE_ALL_TIME, 0)
        self.since: Moment | None = None
        """The snapshot that the clusters are since."""
        self._recent = Features.blank(0, width + 1)
        """The part of each microcluster that has come since."""

    @sizes
    def _sizes(self) -> dict[str, int]:
        return {"microclusters": self.microclusters.size}

    @after_restore
    def _check(self) -> None:
        insist(self.has_points == self.microclusters.features.weights.any(), "origin")
        self._find_recent()

    @property
    def nbytes(self) -> int:
        return self.microclusters.nbytes + self.snapshots.nbytes

    @property
    def has_points(self) -> bool:
        return self._origin is not None

    def close(self) -> None:
        self.snapshots.close()

    def insert(self, points: Floats2, records: Ints, first_position: int, now: Moment) -> bool:
        """The online part: take a snapshot, and then a slide's points, which are these `records` and end `now`.

        Returns whether the oldest snapshot had to go, to keep within the quota.
        """
        is_full = False
        if self._origin is None:
            self._origin = points[0].copy()
        else:
            is_full = self.snapshots.take(self.microclusters.features, self._now._replace(position=first_position))
        rows, scales = Features.of(np.column_stack((points - self._origin, records))), np.ones(points.shape[1])
        if self._scaled:
            scales = features.standard_scales(self._recent.followed_by(rows))[:-1]
        self._now = now
        self.snapshots.pass_on(self.microclusters.insert(rows, scales, self._patience()))
        return is_full

    def look_back(self) -> Clustering:
        """The offline part: k-means on what the microclusters have taken in over the horizon."""
        assert self._origin is not None
        self._find_recent()
        weights, means, squares = self._recent
        recent = Features(weights, means[:, :-1] + self._origin, squares[:, :-1].copy())
        scales = features.scales_of(recent, scaled=self._scaled)
        centres = self._search.follow(recent, scales, self.clusters)
        return Clustering.around(centres, recent, scales)

    def _patience(self) -> float:
        """For how many records a microcluster may go without a point before it can be dropped."""
        if self._stale_after is None or self.horizon is None:
            return np.inf
        return float(max(self._stale_after, self._now.records - (self.since.records if self.since else 0)))

    def _find_recent(self) -> None:
        now, moments, held = self._now, self.snapshots.moments, self.microclusters.features
        if isinstance(self.horizon, str):
            latest = now.time - span_of(self.horizon)
            self.since = max((then for then in moments if then.time <= latest), default=None)
        else:
            latest = now.records - (self.horizon or now.records)
            self.since = max((then for then in moments if then.records <= latest), default=None)
        recent = held.without(self.snapshots.read(self.since)) if self.since else None
        # Only a damaged snapshot leaves nothing, but k-means must have a point.
        self._recent = recent if recent is not None and len(recent.weights) else held.take(held.weights > 0)
