"""The k_median box, and k_median_leaf, which reduces a stream for it."""

from dataclasses import replace
from typing import Annotated

import numpy as np
import pyarrow as pa

from workbench.core.base.errors import BoxError
from workbench.core.base.figures import count, listing
from workbench.core.base.kernels import load_kernels
from workbench.core.base.state import Field, after_restore, insist, sizes, stateful
from workbench.core.box.box import Batches, Box, Output, Port, Site, in_steps, total_bytes
from workbench.core.box.params import param, seed_param, slide_param, weight_param
from workbench.core.box.roles import ReadsColumns, RunsNearInput, Sheddable
from workbench.core.rows import draws
from workbench.core.rows.batch import Kind, Stream, concatenate
from workbench.core.rows.columns import followed_by
from workbench.core.rows.tail import Tail
from workbench.core.rows.windows import AUTO, Extent, Spans, Windows
from workbench.models.cluster.clusterer import SHOWN, Clusterer
from workbench.models.cluster.methods import features, kmeans, strays
from workbench.models.cluster.methods.counting import MOST_FOUND
from workbench.models.cluster.methods.k_median import FOR_ANY_NUMBER, PER_CLUSTER, KMedian
from workbench.models.cluster.params import (
    MOST_CLUSTERS,
    ClustererParams,
    Clusters,
    ColumnsParams,
    Fit,
    centres_slide_param,
    clusters_param,
    columns_param,
    fit_param,
    half_life_param,
    ignore_param,
    number_in,
    scale_param,
)
from workbench.models.cluster.points import STANDS_FOR, Points, has_weights


class KMedianLeafParams(ColumnsParams):
    clusters: Clusters = param(AUTO, "How many clusters the root is to find.", least=1, most=MOST_CLUSTERS)
    columns: list[str] | None = columns_param()
    ignore: list[str] = ignore_param()
    slide: Extent = slide_param(1000, "How many rows to reduce at a time. With a duration, that follows their rate.")
    scale: bool = scale_param()
    seed: int = seed_param()


@stateful("k median leaf")
class KMedianLeafBox(ReadsColumns, RunsNearInput, Box[KMedianLeafParams]):
    """Reduces each slide of one stream to a few weighted medians, for k_median.

    It gives two medians for each of `clusters`, or 100 if the root is to find their number.
    Put one on each stream, merge them with a union, and wire that to a
    k_median, or to another leaf for a deeper tree. With a `slide` of time, a faster stream is reduced more, so a burst
    sends no more medians than a lull.
    """

    name = "k_median_leaf"
    family = "Cluster"
    icon = "leaf"
    params_model = KMedianLeafParams
    inputs = Clusterer.inputs
    outputs = (Port("medians", f"{STANDS_FOR} (so many rows) and the median, after every slide.", (Kind.ROWS,)),)

    _windows: Annotated[Windows, Field("windows")]
    _points: Annotated[Points, Field("points")]
    _positions: Annotated[Tail, Field("positions")]
    _method: Annotated[KMedian, Field("method")]
    _reduced: Annotated[int, Field("reduced")]
    _medians: Annotated[int, Field("medians")]

    def __init__(self, params: KMedianLeafParams, site: Site) -> None:
        super().__init__(params, site)
        stream = site.inputs["rows"]
        self._points, self._positions = Points(stream, params, takes_weights=True), Tail(np.int64)
        self._windows = windows = Windows(params.slide, params.slide, stream)
        self.notes |= self._points.notes
        self.columns_read = {"rows": self._points.columns_read}
        ours = [pa.field(STANDS_FOR, pa.float64()), *windows.columns]
        median = list(followed_by(ours, [pa.field(name, pa.float64()) for name in self._points.columns]))[len(ours) :]
        schema = pa.schema([ours[0], *median, *windows.columns])
        self.streams["medians"] = Stream(schema, bookkeeping=tuple(each.name for each in ours), time=windows.time)
        self._method = KMedian(
            len(self._points.columns), number_in(params.clusters), None, params.seed, scaled=params.scale
        )
        self._reduced = self._medians = 0

    @sizes
    def _sizes(self) -> dict[str, int]:
        return {"columns": len(self._points.columns)}

    @after_restore
    def _check(self) -> None:
        reduced, seen = self._reduced, self._windows.seen
        insist((reduced < seen) == (self._windows.held_from is not None), "reduced")
        insist(self._points.covers(reduced, reduced, seen), "points")
        insist(self._positions.covers(reduced, seen) and (self._positions.kept() >= 0).all(), "positions")

    def open(self) -> None:
        load_kernels(draws.__name__, features.__name__, kmeans.__name__, strays.__name__)

    def process(self, arrived: Batches) -> Output:
        return in_steps(
            self._take,
            arrived,
            _work_per_row(number_in(self.params.clusters) or MOST_FOUND, self._points, self._windows),
        )

    def finish(self) -> Batches:
        return self._reduce(self._windows.flush())

    def held_from(self, output: str) -> int | None:
        return self._windows.held_from

    def state_bytes(self) -> int:
        return total_bytes(self._points, self._positions, self._windows)

    def summary(self) -> str:
        rows = f"{count(self._reduced, 'row')} of {listing(self._points.columns)}"
        return f"reduced {rows} to {count(self._medians, 'median')}"

    def _take(self, arrived: Batches) -> Batches:
        if not len(batch := arrived["rows"]):
            return {}
        self._points.forget(self._reduced)
        self._positions.forget(self._reduced)
        self._points.add(batch, self._reduced)
        self._positions.append(batch.position)
        due = self._windows.add(batch)
        self.notes |= self._windows.notes | self._points.notes
        return self._reduce(due)

    def _reduce(self, due: Spans) -> Batches:
        """Unlike other last windows, a leaf's does not overlap the one before, or rows would count twice."""
        reports = []
        for index, stop in enumerate(due.stop.tolist()):
            first, self._reduced = self._reduced, stop
            points, weights = self._points.between(first, stop), self._points.weights(first, stop)
            if len(points):
                self._points.judge(points)
                points = self._points.screened(points)
                is_stray = strays.strays_among(points) if self._points.screens else np.zeros(len(points), np.bool_)
                points, weights = self._method.reduce(points, weights, ~is_stray)
                self.notes |= self._points.notes
            span = replace(due[index], first=np.array([first]), start=self._positions.between(first, first + 1).copy())
            reports.append(span.report(self.streams["medians"].schema, [weights, *points.T], len(points)))
            self._medians += len(points)
        return {"medians": concatenate(reports)} if reports else {}


class KMedianParams(ClustererParams):
    clusters: Clusters = clusters_param()
    columns: list[str] | None = columns_param()
    ignore: list[str] = ignore_param()
    fit: Fit | None = fit_param()
    slide: Extent = centres_slide_param(500)
    half_life: int | None = half_life_param()
    scale: bool = scale_param()
    seed: int = seed_param()
    weight: float | None = weight_param()


class KMedianBox(Sheddable, Clusterer[KMedianParams, KMedian]):
    """Finds clusters around medians, which outliers hardly move, on one stream or many.

    It makes the sum of distances small, where k-means does so for their squares. Each slide is reduced to two weighted
    medians a cluster, and the centres are found from those. Wired to rows, it labels each with its nearest centre. For
    several streams, wire it to a union of k_median_leaf boxes: it then takes each median for as many rows as its
    `stands_for` says, and `slide` counts medians.
    """

    name = "k_median"
    icon = "vector-triangle"
    params_model = KMedianParams
    sampled_port, sensitivity = "rows", 0.25
    shows_microclusters = by_medians = True

    def __init__(self, params: KMedianParams, site: Site) -> None:
        stream = site.inputs["rows"]
        windows = Windows(None, params.slide, stream)
        clusters, warm_up = number_in(params.clusters), None
        if has_weights(stream):
            warm_up = PER_CLUSTER * clusters if clusters else FOR_ANY_NUMBER
        super().__init__(params, site, windows, warm_up=warm_up, scaled=params.scale, takes_weights=True)
        if self.is_whole and has_weights(stream):
            raise BoxError('medians have weights, so fit cannot be "whole"; set half_life to null instead', "fit")

    @property
    def prefers_whole(self) -> bool:
        return not has_weights(self.site.inputs["rows"])

    def new_method(self) -> KMedian:
        params = self.params
        return KMedian(len(self.points.columns), self.clusters, params.half_life, params.seed, scaled=self.scaled)

    def update(self, first: int, stop: int) -> None:
        points, usual = self.points.without_strays(first, stop)
        if len(points):
            weights, recent = self.points.weights(first, stop)[usual], self.points.latest(SHOWN, stop)
            self.adopt(self.method.learn_weighted(points, weights, recent if len(recent) else points))

    def work_per_row(self) -> int:
        return _work_per_row(
            (self.clusters or MOST_FOUND), self.points, self.windows, kept=len(self.method.kept.weights)
        )


def _work_per_row(clusters: int, points: Points, windows: Windows, *, kept: int = 0) -> int:
    """A root also works on the medians that it has `kept`, at every slide."""
    each = 4 * PER_CLUSTER * clusters * (len(points.columns) + 4)
    return each + (300_000 + kept * each) // (windows.every or 200)
