"""The k_median boxes: the disk-aware paper's hierarchy, after Guha, Mishra, Motwani and O'Callaghan (2000).

A leaf reduces each n rows to 2k weighted medians. The root does the same to whatever reaches it, keeps those medians,
and finds k of them. So the root by itself is a hierarchy over one stream.
"""

from dataclasses import replace

import numpy as np
import pyarrow as pa

from workbench.core.base.errors import BoxError
from workbench.core.base.figures import count, listing
from workbench.core.base.kernels import Floats, Floats2, load_kernels
from workbench.core.box.box import Batches, Box, Output, Port, Site, in_steps, total_bytes
from workbench.core.box.params import param, seed_param, slide_param, weight_param
from workbench.core.box.roles import RunsNearInput, Sheddable
from workbench.core.rows import draws
from workbench.core.rows.batch import Batch, Kind, Stream, concatenate
from workbench.core.rows.columns import as_matrix, followed_by, is_number
from workbench.core.rows.tail import Tail
from workbench.core.rows.windows import Extent, Spans, Windows
from workbench.models.cluster import features, kmeans, nearest
from workbench.models.cluster.clusterer import SHOWN, Clusterer, warm_up_for
from workbench.models.cluster.clustering import NOISE, Clustering
from workbench.models.cluster.features import Features
from workbench.models.cluster.params import (
    MOST_CLUSTERS,
    ColumnsParams,
    centres_slide_param,
    clusters_param,
    columns_param,
    half_life_param,
    ignore_param,
    scale_param,
)
from workbench.models.cluster.points import Points

STANDS_FOR = "stands_for"
"""The column that gives a median's weight."""

_PER_CLUSTER = 2
_KEPT_PER_CLUSTER = 10
"""The root reduces its medians to so many, whenever it has over twice that."""

_WITHIN_RADIUS = 2 / 3
"""The share of a cluster's recent rows that its radius covers. Unlike a mean, that is not stretched by outliers."""

_FEW_ROWS = 5


class _Weights:
    """How many rows each record stands for: one, unless it is a median."""

    def __init__(self, stream: Stream) -> None:
        are_given = STANDS_FOR in stream.schema.names and is_number(stream.schema.field(STANDS_FOR).type)
        self.columns = [STANDS_FOR] * are_given
        self._values = Tail(np.float64)

    @property
    def nbytes(self) -> int:
        return self._values.nbytes

    def add(self, batch: Batch, needed_from: int) -> None:
        weights = np.ones(len(batch))
        if self.columns:
            weights = np.nan_to_num(as_matrix(batch.rows, self.columns)[:, 0], nan=1.0)
            if weights.min() <= 0:
                row = int(np.argmax(weights <= 0))
                raise BoxError(f"{STANDS_FOR} must be above 0, but is {weights[row]:g} in row {batch.position[row]:,}")
        self._values.forget(needed_from)
        self._values.append(weights)

    def of(self, points: Points, first: int, stop: int) -> Floats:
        return self._values.between(first, stop)[points.are_complete(first, stop)]


def _scales(rows: Features, *, scaled: bool) -> Floats:
    return features.standard_scales(rows) if scaled else np.ones(rows.means.shape[1])


class KMedianLeafParams(ColumnsParams):
    clusters: int = param(5, "How many clusters the root is to find.", least=1, most=MOST_CLUSTERS)
    columns: list[str] | None = columns_param()
    ignore: list[str] = ignore_param()
    slide: Extent = slide_param(1000, "How many rows to reduce at a time. With a duration, that follows their rate.")
    scale: bool = scale_param()
    seed: int = seed_param()


class KMedianLeaf(RunsNearInput, Box[KMedianLeafParams]):
    """Reduces each slide of one stream to a few weighted medians, for k_median.

    It gives two medians for each of `clusters`. Put one on each stream, merge them with a union, and wire that to a
    k_median, or to another leaf for a deeper tree. With a `slide` of time, a faster stream is reduced more, so a burst
    sends no more medians than a lull.
    """

    name = "k_median_leaf"
    family = "Cluster"
    icon = "leaf"
    params_model = KMedianLeafParams
    inputs = Clusterer.inputs
    outputs = (Port("medians", f"{STANDS_FOR} (so many rows) and the median, after every slide.", (Kind.ROWS,)),)

    def __init__(self, params: KMedianLeafParams, site: Site) -> None:
        super().__init__(params, site)
        stream = site.inputs["rows"]
        self._weights, self._positions = _Weights(stream), Tail(np.int64)
        self._points = Points(stream, params, self._weights.columns)
        self._windows = windows = Windows(params.slide, params.slide, stream)
        self.notes |= self._points.notes
        ours = [pa.field(STANDS_FOR, pa.float64()), *windows.columns]
        median = list(followed_by(ours, [pa.field(name, pa.float64()) for name in self._points.columns]))[len(ours) :]
        schema = pa.schema([ours[0], *median, *windows.columns])
        self.streams["medians"] = Stream(schema, bookkeeping=tuple(each.name for each in ours), time=windows.time)
        self._search = kmeans.Search(params.seed, by_medians=True)
        self._reduced = self._medians = 0

    def open(self) -> None:
        load_kernels(draws.__name__, features.__name__, kmeans.__name__)

    def process(self, arrived: Batches) -> Output:
        return in_steps(self._take, arrived, _work_per_row(self.params.clusters, self._points, self._windows))

    def finish(self) -> Batches:
        return self._reduce(self._windows.flush())

    def held_from(self, output: str) -> int | None:
        return self._windows.held_from

    def state_bytes(self) -> int:
        return total_bytes(self._points, self._weights, self._positions, self._windows)

    def summary(self) -> str:
        rows = f"{count(self._reduced, 'row')} of {listing(self._points.columns)}"
        return f"reduced {rows} to {count(self._medians, 'median')}"

    def _take(self, arrived: Batches) -> Batches:
        if not len(batch := arrived["rows"]):
            return {}
        self._points.forget(self._reduced)
        self._positions.forget(self._reduced)
        self._points.add(batch, self._reduced)
        self._weights.add(batch, self._reduced)
        self._positions.append(batch.position)
        due = self._windows.add(batch)
        self.notes |= self._windows.notes | self._points.notes
        return self._reduce(due)

    def _reduce(self, due: Spans) -> Batches:
        """Unlike other last windows, a leaf's does not overlap the one before, or rows would count twice."""
        reports = []
        for index, stop in enumerate(due.stop.tolist()):
            first, self._reduced = self._reduced, stop
            points, weights = self._points.between(first, stop), self._weights.of(self._points, first, stop)
            if len(points):
                scales = _scales(Features.of(points, weights), scaled=self.params.scale)
                points, weights = self._search.once(points, weights, scales, _PER_CLUSTER * self.params.clusters)
            span = replace(due[index], first=np.array([first]), start=self._positions.between(first, first + 1).copy())
            reports.append(span.report(self.streams["medians"].schema, [weights, *points.T], len(points)))
            self._medians += len(points)
        return {"medians": concatenate(reports)} if reports else {}


class KMedianParams(ColumnsParams):
    clusters: int = clusters_param()
    columns: list[str] | None = columns_param()
    ignore: list[str] = ignore_param()
    slide: Extent = centres_slide_param(500)
    half_life: int | None = half_life_param()
    scale: bool = scale_param()
    seed: int = seed_param()
    weight: float | None = weight_param()


class KMedian(Sheddable, Clusterer[KMedianParams]):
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
    shows_microclusters = True

    def __init__(self, params: KMedianParams, site: Site) -> None:
        stream = site.inputs["rows"]
        windows, self._weights = Windows(None, params.slide, stream), _Weights(stream)
        warm_up = _PER_CLUSTER * params.clusters if self._weights.columns else warm_up_for(params.clusters, windows)
        super().__init__(params, site, windows, warm_up=warm_up, scaled=params.scale, spare=self._weights.columns)
        self._kept = self._total = Features.blank(0, len(self.points.columns))
        """The medians, and one feature of all the rows, since medians do not have their variance."""
        self._search = kmeans.Search(params.seed, by_medians=True)

    def arrive(self, batch: Batch) -> None:
        self._weights.add(batch, self.updated)

    def update(self, first: int, stop: int) -> None:
        points, weights = self.points.between(self.updated, stop), self._weights.of(self.points, self.updated, stop)
        if not len(points):
            return
        clusters, kept = self.params.clusters, self._kept.faded(weights.sum(), self.params.half_life)
        both = self._total.faded(weights.sum(), self.params.half_life).followed_by(Features.of(points, weights))
        self._total = both.grouped(np.zeros(len(both.weights), np.int64), 1)
        scales = _scales(self._total, scaled=self.scaled)
        kept = kept.followed_by(Features.of(*self._search.once(points, weights, scales, _PER_CLUSTER * clusters)))
        if len(kept.weights) > 2 * _KEPT_PER_CLUSTER * clusters:
            kept = Features.of(*self._search.once(kept.means, kept.weights, scales, _KEPT_PER_CLUSTER * clusters))
        self._kept, centres = kept, self._search.follow(kept.means, kept.weights, scales, clusters)
        radii = _radii(self.points.latest(SHOWN, stop), centres, scales)
        owners, gaps = nearest.nearest(kept.means, centres, scales)
        members = np.where(np.sqrt(gaps) > Clustering.reach * radii[owners], NOISE, owners)
        self.adopt(Clustering(centres, kept.grouped(owners, clusters).weights, scales, radii, kept, members))

    def work_per_row(self) -> int:
        return _work_per_row(self.params.clusters, self.points, self.windows, kept=len(self._kept.weights))

    def state_bytes(self) -> int:
        return super().state_bytes() + self._weights.nbytes


def _radii(points: Floats2, centres: Floats2, scales: Floats) -> Floats:
    """A cluster with few of the points has the radius of them all."""
    owners, gaps = nearest.nearest(points, centres, scales)
    order, sizes = np.argsort(gaps), np.bincount(owners, minlength=len(centres))
    usual = gaps[order[int(_WITHIN_RADIUS * len(gaps))]]
    order = order[np.argsort(owners[order].astype(np.uint8), kind="stable")]
    ranks = np.cumsum(sizes) - sizes + (_WITHIN_RADIUS * sizes).astype(np.int64)
    return np.sqrt(np.where(sizes > _FEW_ROWS, gaps[order[np.minimum(ranks, len(gaps) - 1)]], usual))


def _work_per_row(clusters: int, points: Points, windows: Windows, *, kept: int = 0) -> int:
    """A root also works on the medians that it has `kept`, at every slide."""
    each = 4 * _PER_CLUSTER * clusters * (len(points.columns) + 4)
    return each + (300_000 + kept * each) // (windows.every or 200)
