"""The clustream box."""

from dataclasses import replace
from typing import Annotated, Self

import numpy as np
import pyarrow as pa

from workbench.core.base.errors import BoxError
from workbench.core.base.figures import count, size
from workbench.core.base.state import Field, after_restore, insist, stateful
from workbench.core.box.box import Ending, Site
from workbench.core.box.params import param, seed_param, weight_param
from workbench.core.box.roles import Sheddable
from workbench.core.history.store import parse_quota
from workbench.core.rows.batch import Batch
from workbench.core.rows.columns import BEFORE_ALL_TIME
from workbench.core.rows.tail import Tail
from workbench.core.rows.timeline import require_time, time_column, time_type, times_of
from workbench.core.rows.windows import Extent, Spans, Windows, span_of
from workbench.models.cluster.clusterer import Clusterer, warm_up_for
from workbench.models.cluster.methods.clustering import Clustering
from workbench.models.cluster.methods.clustream import CluStream
from workbench.models.cluster.methods.counting import DETAIL, MOST_FOUND
from workbench.models.cluster.methods.features import Features
from workbench.models.cluster.methods.snapshots import Moment
from workbench.models.cluster.params import (
    ClustererParams,
    Clusters,
    Fit,
    centres_slide_param,
    check_microclusters,
    clusters_param,
    columns_param,
    fit_param,
    ignore_param,
    microclusters_param,
    number_in,
    scale_param,
)

_EACH, _LEAST = 10, 100


class CluStreamParams(ClustererParams):
    clusters: Clusters = clusters_param(live=True)
    columns: list[str] | None = columns_param()
    ignore: list[str] = ignore_param()
    fit: Fit | None = fit_param()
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


@stateful("clustream box")
class CluStreamBox(Sheddable, Clusterer[CluStreamParams, CluStream]):
    """Finds clusters over any horizon, which can be changed while it runs.

    Rows are summarised in microclusters, of which a snapshot goes to disk after every slide. Old snapshots are thinned
    out. To look back over `horizon`, it subtracts the last snapshot before that and runs k-means on what is left. A
    change of `horizon` or `clusters` is answered at once, without reading any row again. An input that ends is
    clustered as a whole, unless `horizon` is set.
    """

    name = "clustream"
    icon = "history"
    params_model = CluStreamParams
    sampled_port, sensitivity = "rows", 0.25
    shows_microclusters = True

    _warm_up: Annotated[int, Field("warm_up")]
    """It stays as it was through a live edit of `clusters`, so the parameters do not tell it."""
    _marks: Annotated[Tail, Field("marks")]
    """The latest time so far and the position of each record that the method has yet to take."""

    def __init__(self, params: CluStreamParams, site: Site) -> None:
        stream = site.inputs["rows"]
        windows = Windows(None, params.slide, stream)
        clusters = number_in(params.clusters)
        self._first_size = params.microclusters or (max(_EACH * clusters, _LEAST) if clusters else DETAIL)
        """The microclusters of a run that starts afresh."""
        warm_up = max(warm_up_for(clusters, windows, stream), 2 * self._first_size)
        super().__init__(params, site, windows, warm_up=warm_up, scaled=params.scale)
        check_microclusters(params.microclusters, clusters)
        if span_of(params.horizon):
            require_time(stream, "horizon")
        self._has_time, self._time_column = time_type(stream) is not None, time_column(stream)
        self._quota = parse_quota(params.quota)
        if self._quota < (least := 2 * Features.blank(self._first_size, len(self.points.columns) + 1).nbytes):
            raise BoxError(f"quota must be at least {size(least)}, to hold two snapshots", "quota")
        self._marks = Tail(np.int64, 2)

    @after_restore
    def _check_marks(self) -> None:
        if self.is_whole and self.lineage.current is not None:
            return
        insist(self._marks.covers(self.updated, self.windows.seen) and (self._marks.kept()[:, 1] >= 0).all(), "marks")
        insist(self.method.has_points == (self.lineage.current is not None), "method")

    def new_method(self) -> CluStream:
        params = self.params
        return CluStream(
            len(self.points.columns),
            self._first_size,
            self._quota,
            clusters=number_in(params.clusters),
            horizon=params.horizon,
            stale_after=params.stale_after,
            seed=params.seed,
            scaled=self.scaled,
        )

    def close(self, ending: Ending) -> None:
        super().close(ending)
        if self._method is not None:
            self._method.close()

    def retune(self, fresh: Self) -> None:
        super().retune(fresh)
        self.is_whole &= fresh.is_whole or self.lineage.current is not None
        method, wanted = self._method, (self.clusters, self.params.horizon)
        if method is not None and (method.clusters, method.horizon) != wanted:
            method.clusters, method.horizon = wanted
            if method.has_points:
                self.adopt(method.look_back())

    def arrive(self, batch: Batch) -> None:
        times = times_of(batch, self._time_column) if self._has_time else np.full(len(batch), BEFORE_ALL_TIME)
        times = np.maximum.accumulate(np.maximum(times, self._marks.kept()[-1:, 0].max(initial=BEFORE_ALL_TIME)))
        self._marks.forget(self.updated)
        self._marks.append(np.column_stack((times, batch.position)))

    def update(self, first: int, stop: int) -> None:
        points, usual = self.points.without_strays(first, stop)
        if not len(points):
            return
        records, marks = first + np.flatnonzero(self.points.are_complete(first, stop)), self._marks.between(first, stop)
        if self.method.insert(points, records[usual], int(marks[0, 1]), Moment(stop, int(marks[-1, 0]), 0)):
            self.notes["quota"] = "The oldest snapshots did not fit in quota, so a long horizon is met only roughly."
        self.adopt(self.method.look_back())

    def covered(self, span: Spans) -> Spans:
        if (then := self.method.since) is None:
            return span
        span = replace(span, first=np.array([then.records]), start=np.array([then.position]))
        if span.times is None or self.windows.timeline is None:
            return span
        since = pa.array([then.time], pa.int64(), mask=np.array([then.time == BEFORE_ALL_TIME]))
        times = [since.cast(self.windows.timeline.type), span.times.field("until")]
        return replace(span, times=pa.StructArray.from_arrays(times, ["since", "until"]))

    def work_per_row(self) -> int:
        cells = self.method.microclusters.size * (len(self.points.columns) + 4)
        return cells // 2 + (100_000 + 5 * (self.clusters or MOST_FOUND) * cells) // (self.windows.every or 200)

    def state_bytes(self) -> int:
        return super().state_bytes() + self._marks.nbytes

    def details(self, found: Clustering) -> list[str]:
        if self.is_whole:
            return []
        snapshots, since = self.method.snapshots, self.method.since
        rows = count(round(found.weights.sum()), "row") + (f", since row {since.position:,}" if since else "")
        kept = f"{count(len(snapshots.moments), 'snapshot')} on disk ({size(snapshots.disk_bytes)})"
        return [f"the horizon has {rows}", kept]
