"""The stream_kmeans box: k-means over a small weighted summary of the stream, in the manner of STREAM."""

from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from workbench.core import draws
from workbench.core.batch import Batch, Kind, Stream, concatenate
from workbench.core.box import Batches, Box, Output, Port, Site, in_steps, total_bytes
from workbench.core.columns import as_matrix, choose_numbers, followed_by
from workbench.core.errors import BoxError
from workbench.core.figures import count, listing
from workbench.core.kernels import Floats2, load_kernels
from workbench.core.params import Params, param, seed_param, slide_param, weight_param
from workbench.core.tail import Tail
from workbench.core.views import Scatter, Table, View
from workbench.core.windows import MAX_WINDOW, Extent, Spans, Windows
from workbench.models.cluster import kmeans
from workbench.models.cluster.summary import POINTS_PER_CLUSTER, Summary

_WARM_UP_PER_CLUSTER = 20
_LONGEST_FIRST_SLIDE = 1000
_LONGEST_TIMED_WAIT = 200
"""In rows, for the first centres when slides are times."""
_SHOWN = 2000


@dataclass(frozen=True)
class Clustered:
    """Which columns of a clusterer's output it used, whether it scaled them, and which passed through as text."""

    columns: tuple[str, ...]
    scaled: bool
    texts: tuple[str, ...]


class StreamKMeansParams(Params):
    clusters: int = param(5, "How many clusters to find.", least=1, most=200)
    columns: list[str] | None = param(None, "The columns to cluster on.", null="all that are numbers", role="column")
    ignore: list[str] = param([], "Columns to leave out.", role="column")
    slide: Extent = slide_param(200, "How often the centres move, and the clusters port reports.")
    half_life: int | None = param(
        5000, "A row counts half as much after this many more.", unit="rows", least=1, null="never forget"
    )
    scale: bool = param(True, "Measure each column in its standard deviations, so that units do not matter.")
    seed: int = seed_param()
    weight: float | None = weight_param()


class StreamKMeans(Box[StreamKMeansParams]):
    """Groups rows into clusters that follow the stream.

    It waits for the first slide (up to 1,000 rows) and at least 20 rows a cluster, and from then on labels each row
    at once with its nearest centre. After every slide it folds the new rows into a summary of 8 weighted points a
    cluster and runs k-means on that, from the current centres and from fresh starts, so a new group is found even far
    from every centre. Clusters are numbered from 0 and keep their numbers. A row with a missing value gets no cluster.
    """

    name = "stream_kmeans"
    family = "Cluster"
    icon = "chart-bubble"
    params_model = StreamKMeansParams
    inputs = (Port("rows", "A table with numbers.", (Kind.ROWS, Kind.CLUSTERS)),)
    outputs = (
        Port("rows", "row, cluster and the input's columns.", (Kind.CLUSTERS,)),
        Port("clusters", "cluster, weight and the centre, after every slide.", (Kind.ROWS,)),
    )
    sampled_port, sensitivity = "rows", 0.25

    def __init__(self, params: StreamKMeansParams, site: Site) -> None:
        super().__init__(params, site)
        stream = site.inputs["rows"]
        self._columns = choose_numbers(stream, params.columns, params.ignore)
        used = {*params.ignore, *stream.bookkeeping, *self._columns}
        others = [] if params.columns else [column for column in stream.schema if column.name not in used]
        if others:
            self.notes["text"] = f"Left out, not being numbers: {listing([column.name for column in others])}."
        schema = followed_by([pa.field("row", pa.int64()), pa.field("cluster", pa.int64())], list(stream.schema))
        renamed = dict(zip(stream.schema.names, schema.names[2:], strict=True))
        passed_texts = tuple(renamed[column.name] for column in stream.schema if column.type == pa.string())
        about = Clustered(tuple(renamed[name] for name in self._columns), params.scale, passed_texts)
        self._windows = windows = Windows(None, params.slide, stream)
        own = [pa.field("cluster", pa.int64()), pa.field("weight", pa.float64()), *windows.columns]
        centre = list(followed_by(own, [pa.field(name, pa.float64()) for name in self._columns]))[len(own) :]
        self.streams["rows"] = Stream(
            schema,
            Kind.CLUSTERS,
            about,
            ("row", "cluster", *map(renamed.__getitem__, stream.bookkeeping)),
            of=site.name,
            time=renamed.get(stream.time or ""),
        )
        self.streams["clusters"] = Stream(pa.schema([*own[:2], *centre, *windows.columns]), time=windows.time)
        self._summary = Summary(len(self._columns), params.clusters, params.half_life, params.scale, params.seed)
        self._slide_rows = params.slide if isinstance(params.slide, int) else _LONGEST_TIMED_WAIT
        self._points = Tail(np.float64, len(self._columns))
        self._absorbed = self._incomplete = 0
        self._unlabelled: list[Batch] = []
        self._warm_up = max(_WARM_UP_PER_CLUSTER * params.clusters, min(self._slide_rows, _LONGEST_FIRST_SLIDE))

    def open(self) -> None:
        load_kernels(kmeans.__name__, draws.__name__)

    def process(self, arrived: Batches) -> Output:
        params = self.params
        work_per_row = POINTS_PER_CLUSTER * params.clusters * (len(self._columns) + 4) + 100_000 // self._slide_rows
        return in_steps(self._take, arrived, work_per_row)

    def finish(self) -> Batches:
        self._absorb(self._windows.seen, is_last=True)
        last = self._windows.flush()
        labelled = self._release()
        reports = [self._report(last)] if len(last) and self._summary.centres is not None else []
        return {port: concatenate(parts) for port, parts in (("rows", labelled), ("clusters", reports)) if parts}

    def held_from(self, output: str) -> int | None:
        if output == "clusters":
            return self._windows.held_from
        return int(self._unlabelled[0].position[0]) if self._unlabelled else None

    def state_bytes(self) -> int:
        summary = self._summary
        return total_bytes(summary.points, summary.weights, self._points, self._windows, *self._unlabelled)

    def views(self) -> list[View]:
        centres = self._summary.centres
        if centres is None:
            return []
        points = _complete(self._points.kept()[-_SHOWN:])
        groups = kmeans.nearest(points, centres, self._summary.scales)
        names = self.streams["clusters"].schema.names[: -len(self._windows.columns)]
        table = pa.record_batch(self._centre_columns(), names=names)
        return [
            Scatter("Recent points", tuple(self._columns), points, groups, centres),
            Table("Centres", table, is_result=True),
        ]

    def summary(self) -> str:
        clusters, rows = count(self.params.clusters, "cluster"), count(self._windows.seen, "row")
        return f"{clusters} over {rows} of {listing(self._columns)}"

    def _take(self, arrived: Batches) -> Batches:
        """Label rows with the centres as they stand, moving them at the end of the warm-up and of each slide."""
        batch = arrived["rows"]
        if not len(batch):
            return {}
        summary, seen = self._summary, self._windows.seen
        points = as_matrix(batch.rows, self._columns)
        self._points.append(points)
        due = self._windows.add(batch)
        self.notes |= self._windows.notes
        if self._windows.seen - self._absorbed > MAX_WINDOW + len(batch):
            raise BoxError(f"a slide has over {MAX_WINDOW:,} rows; set a shorter one", "slide")
        reports_at = {stop: index for index, stop in enumerate(due.stop.tolist())}
        stops = {*reports_at, *([self._warm_up] if seen < self._warm_up <= self._windows.seen else [])}
        clusters, done = np.full(len(batch), -1), 0
        labelled, reports = [], []
        for stop in sorted(stops | {self._windows.seen}):
            had_centres = summary.centres is not None
            if stop in stops and not had_centres:
                self._absorb(stop)
            if summary.centres is not None:
                labelled += self._release()
                clusters[done : stop - seen] = kmeans.nearest(
                    points[done : stop - seen], summary.centres, summary.scales
                )
                done = stop - seen
            if stop in stops and had_centres:
                self._absorb(stop)
            if stop in reports_at and summary.centres is not None and "clusters" in self.site.wired:
                reports.append(self._report(due[reports_at[stop]]))
        self._points.forget(min(self._absorbed, self._windows.seen - _SHOWN))
        if summary.centres is None and (self._unlabelled or len(_complete(points))):
            self._unlabelled.append(batch)
        else:
            labelled.append(self._labelled(batch, points, clusters))
        return {port: concatenate(parts) for port, parts in (("rows", labelled), ("clusters", reports)) if parts}

    def _absorb(self, stop: int, *, is_last: bool = False) -> None:
        if stop >= self._warm_up or is_last:
            rows = _complete(self._points.between(self._absorbed, stop))
            self._absorbed = stop
            if len(rows):
                self._summary.absorb(rows)

    def _release(self) -> list[Batch]:
        """Label the rows that came before there were centres."""
        centres, held = self._summary.centres, self._unlabelled
        if not held or centres is None:
            return []
        batch, self._unlabelled = concatenate(held), []
        points = as_matrix(batch.rows, self._columns)
        return [self._labelled(batch, points, kmeans.nearest(points, centres, self._summary.scales))]

    def _labelled(self, batch: Batch, points: Floats2, clusters: np.typing.NDArray[np.int64]) -> Batch:
        incomplete = np.isnan(points.sum(axis=1))
        if incomplete.any():
            self._incomplete += int(incomplete.sum())
            self.notes["missing"] = f"{count(self._incomplete, 'row')} had a missing value, and so no cluster."
        columns = [batch.position, pa.array(clusters, mask=incomplete), *batch.rows.columns]
        return batch.part(0).derived(pa.record_batch(columns, schema=self.streams["rows"].schema))

    def _report(self, span: Spans) -> Batch:
        numbers, weights, *centres = self._centre_columns()
        weights = weights if span.scale is None else weights.to_numpy() * span.scale[0]
        return span.report(self.streams["clusters"].schema, [numbers, weights, *centres], self.params.clusters)

    def _centre_columns(self) -> list[pa.Array]:
        summary, clusters = self._summary, self.params.clusters
        assert summary.centres is not None
        weights = np.bincount(
            kmeans.nearest(summary.points, summary.centres, summary.scales), summary.weights, clusters
        )
        return list(map(pa.array, (np.arange(clusters), weights, *summary.centres.T)))


def _complete(points: Floats2) -> Floats2:
    return points[~np.isnan(points.sum(axis=1))]
