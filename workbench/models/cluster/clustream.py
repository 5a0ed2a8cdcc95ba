"""The clustream box."""

from dataclasses import replace
from typing import Self

import numpy as np
import pyarrow as pa

from workbench.core.base.errors import BoxError
from workbench.core.base.figures import count, size
from workbench.core.base.kernels import Floats, load_kernels
from workbench.core.box.box import Ending, Site, total_bytes
from workbench.core.box.params import param, seed_param, weight_param
from workbench.core.box.roles import Sheddable
from workbench.core.history.store import parse_quota
from workbench.core.rows.batch import Batch
from workbench.core.rows.columns import BEFORE_ALL_TIME
from workbench.core.rows.tail import Tail
from workbench.core.rows.timeline import require_time, time_column, time_type, times_of
from workbench.core.rows.windows import Extent, Spans, Windows, span_of
from workbench.models.cluster import features, kmeans, microclusters
from workbench.models.cluster.clusterer import Clusterer, warm_up_for
from workbench.models.cluster.clustering import Clustering
from workbench.models.cluster.features import Features
from workbench.models.cluster.microclusters import Microclusters
from workbench.models.cluster.params import (
    ColumnsParams,
    centres_slide_param,
    check_microclusters,
    clusters_param,
    columns_param,
    ignore_param,
    microclusters_param,
    scale_param,
)
from workbench.models.cluster.snapshots import Moment, Snapshots

_EACH, _LEAST = 10, 100


class CluStreamParams(ColumnsParams):
    clusters: int = clusters_param(live=True)
    columns: list[str] | None = columns_param()
    ignore: list[str] = ignore_param()
    horizon: Extent | None = param(
        5000,
        "How far back the clusters look.",
        unit="rows",
        least=1,
        most=2**53,
        null="everything so far",
        or_duration=True,
        live=True,
    )
    slide: Extent = centres_slide_param(1000)
    microclusters: int | None = microclusters_param(_EACH, _LEAST)
    stale_after: int | None = param(
        100_000,
        "A microcluster that has had no row for so long, nor within the horizon, may be dropped to make room.",
        unit="rows",
        least=1,
        most=2**53,
        null="never drop one",
        rare=True,
    )
    scale: bool = scale_param()
    seed: int = seed_param()
    weight: float | None = weight_param()
    quota: str = param("1GB", "The most disk that snapshots may take. Beyond it, the oldest go.", rare=True)


class CluStream(Sheddable, Clusterer[CluStreamParams]):
    """Finds clusters over any horizon, which can be changed while it runs.

    Rows are summarised in microclusters, of which a snapshot goes to disk after every slide. Old snapshots are thinned
    out. To look back over `horizon`, it subtracts the last snapshot before that and runs k-means on what is left. A
    change of `horizon` or `clusters` is answered at once, without reading any row again.
    """

    name = "clustream"
    icon = "history"
    params_model = CluStreamParams
    sampled_port, sensitivity = "rows", 0.25
    shows_microclusters = True
    _micro: Microclusters
    snapshots: Snapshots | None = None

    def __init__(self, params: CluStreamParams, site: Site) -> None:
        stream = site.inputs["rows"]
        windows = Windows(None, params.slide, stream)
        self._size = params.microclusters or max(_EACH * params.clusters, _LEAST)
        warm_up = max(warm_up_for(params.clusters, windows), 2 * self._size)
        super().__init__(params, site, windows, warm_up=warm_up, scaled=params.scale)
        check_microclusters(params.microclusters, params.clusters)
        if isinstance(params.horizon, str):
            require_time(stream, "horizon")
        self._has_time, self._time_column = time_type(stream) is not None, time_column(stream)
        self._quota = parse_quota(params.quota)
        if self._quota < (least := 2 * Features.blank(self._size, len(self.points.columns) + 1).nbytes):
            raise BoxError(f"quota must be at least {size(least)}, to hold two snapshots", "quota")
        self._search = kmeans.Search(params.seed)
        self._origin: Floats | None = None
        """Subtracting snapshots magnifies the rounding of means, so they are kept as offsets from the first point."""
        self._marks = Tail(np.int64, 2)
        """The latest time so far and the position of each record that the microclusters have yet to take."""
        self._latest_time = BEFORE_ALL_TIME
        self._now = Moment(0, BEFORE_ALL_TIME, 0)
        self._since: Moment | None = None
        """The snapshot that the clusters are since."""
        self._recent = Features.blank(0, len(self.points.columns) + 1)
        """The part of each microcluster that has come since."""

    def open(self) -> None:
        super().open()
        load_kernels(microclusters.__name__)
        self._micro = Microclusters(self._size, len(self.points.columns))
        self.snapshots = Snapshots(self._size, len(self.points.columns) + 1, self._quota)

    def close(self, ending: Ending) -> None:
        if self.snapshots is not None:
            self.snapshots.close()

    def retune(self, fresh: Self) -> None:
        before = self.params
        super().retune(fresh)
        has_changed = (before.clusters, before.horizon) != (self.params.clusters, self.params.horizon)
        if has_changed and self.lineage.current is not None:
            self._look_back()

    def arrive(self, batch: Batch) -> None:
        times = times_of(batch, self._time_column) if self._has_time else np.full(len(batch), BEFORE_ALL_TIME)
        times = np.maximum.accumulate(np.maximum(times, self._latest_time))
        self._latest_time = int(times[-1])
        self._marks.forget(self.updated)
        self._marks.append(np.column_stack((times, batch.position)))

    def update(self, first: int, stop: int) -> None:
        points, marks = self.points.between(self.updated, stop), self._marks.between(self.updated, stop)
        assert self.snapshots is not None
        if not len(points):
            return
        if self._origin is None:
            self._origin = points[0].copy()
        else:
            self.snapshots.take(self._micro.features, self._now._replace(position=int(marks[0, 1])))
        if self.snapshots.is_full:
            self.notes["quota"] = "The oldest snapshots did not fit in quota, so a long horizon is met only roughly."
        records = self.updated + np.flatnonzero(self.points.are_complete(self.updated, stop))
        rows = Features.of(np.column_stack((points - self._origin, records)))
        scales = (
            features.standard_scales(self._recent.followed_by(rows))[:-1] if self.scaled else np.ones_like(points[0])
        )
        self.snapshots.pass_on(self._micro.insert(rows, scales, self._patience(stop)))
        self._now = Moment(stop, int(marks[-1, 0]), 0)
        self._look_back()

    def covered(self, span: Spans) -> Spans:
        if self._since is None:
            return span
        span = replace(span, first=np.array([self._since.records]), start=np.array([self._since.position]))
        if span.times is None or self.windows.timeline is None:
            return span
        since = pa.array([self._since.time], pa.int64(), mask=np.array([self._since.time == BEFORE_ALL_TIME]))
        times = [since.cast(self.windows.timeline.type), span.times.field("until")]
        return replace(span, times=pa.StructArray.from_arrays(times, ["since", "until"]))

    def work_per_row(self) -> int:
        width = len(self.points.columns) + 4
        macro = 100_000 + 5 * self.params.clusters * self._size * width
        return self._size * width // 2 + macro // (self.windows.every or 200)

    def state_bytes(self) -> int:
        return super().state_bytes() + (total_bytes(self._micro, self.snapshots, self._marks) if self.snapshots else 0)

    def details(self) -> list[str]:
        assert self.snapshots is not None and self.lineage.current is not None
        rows = count(round(self.lineage.current.weights.sum()), "row")
        kept = f"{count(len(self.snapshots.moments), 'snapshot')} on disk ({size(self.snapshots.disk_bytes)})"
        return [f"the horizon has {rows}" + (f", since row {self._since.position:,}" if self._since else ""), kept]

    def _patience(self, stop: int) -> float:
        if self.params.stale_after is None or self.params.horizon is None:
            return np.inf
        return float(max(self.params.stale_after, stop - (self._since.records if self._since else 0)))

    def _look_back(self) -> None:
        """The offline part."""
        assert self.snapshots is not None and self._origin is not None
        horizon, now, moments, held = self.params.horizon, self._now, self.snapshots.moments, self._micro.features
        if isinstance(horizon, str):
            latest = now.time - span_of(horizon)
            self._since = max((then for then in moments if then.time <= latest), default=None)
        else:
            latest = now.records - (horizon or now.records)
            self._since = max((then for then in moments if then.records <= latest), default=None)
        self._recent = held.without(self.snapshots.read(self._since)) if self._since else held.take(held.weights > 0)
        weights, means, squares = self._recent
        recent = Features(weights, means[:, :-1] + self._origin, squares[:, :-1].copy())
        scales = features.standard_scales(recent) if self.scaled else np.ones(len(self._origin))
        centres = self._search.follow(recent.means, recent.weights, scales, self.params.clusters)
        self.adopt(Clustering.around(centres, recent, scales))
