"""Scoring clustered rows."""

from collections.abc import Iterator
from typing import Annotated

import numpy as np
import pyarrow as pa

from workbench.core.base.figures import count
from workbench.core.base.kernels import Floats, Floats2, Ints, kernel, load_kernels
from workbench.core.base.state import Field, after_restore, insist, stateful
from workbench.core.box.box import Batches, total_bytes
from workbench.core.rows import draws, hashes
from workbench.core.rows.batch import Stream
from workbench.core.rows.columns import as_matrix, require
from workbench.core.rows.tail import Tail
from workbench.core.rows.vocabulary import MISSING
from workbench.core.rows.windows import AT_END, AUTO, Spans, Windows
from workbench.models.cluster.clusterer import Clustered
from workbench.models.cluster.methods import features
from workbench.models.cluster.methods.clustering import NOISE
from workbench.models.cluster.methods.features import Features
from workbench.models.cluster.points import identifiers_among
from workbench.models.scoring import EvaluateParams, Report, Scorer, amount, percent, window_of

_MEASURES = ("purity", "silhouette", "adjusted_rand", "squared_error")
_FEW_LABELS = 10
_NO_CLUSTER = NOISE - 1

SILHOUETTE_ROWS = 1000
"""The silhouette takes time in the square of its rows, so a larger window is sampled."""

SCORED_ROWS = 100_000
"""A whole input with more is scored on a random sample of so many."""


@kernel
def _silhouette(columns: Floats2, ends: Ints) -> float:
    """The mean silhouette of points sorted by cluster. `columns` has a line each; `ends` says where clusters stop."""
    count = columns.shape[1]
    totals, squares = np.zeros((len(ends), count)), np.empty(count)
    own = 0
    for point in range(count):
        own += point == ends[own]
        squares[:] = 0
        for column in columns:
            for other in range(count):
                squares[other] += (column[other] - column[point]) ** 2
        for other in range(count):
            totals[own, other] += np.sqrt(squares[other])
    score, own = 0.0, 0
    for point in range(count):
        own += point == ends[own]
        within, nearest = 0.0, np.inf
        for cluster in range(len(ends)):
            size = ends[cluster] - (ends[cluster - 1] if cluster else 0)
            if cluster == own:
                within = totals[cluster, point] / (size - 1) if size > 1 else np.nan
            else:
                nearest = min(nearest, totals[cluster, point] / size)
        if not np.isnan(within) and max(within, nearest) > 0:
            score += (nearest - within) / max(within, nearest)
    return score / count


@stateful("cluster scorer", version=2, upgrade=lambda fields, _: fields | {"lots": np.empty(0)})
class ClusterScorer(Scorer):
    """Rows without a cluster are not scored. Noise is one more group against labels, but has no distances to score.

    Distances are scaled within the window if the clusterer scaled its own.
    """

    subject = "finds clusters"
    amounts = ("squared_error",)

    _windows: Annotated[Windows, Field("windows")]
    _points: Annotated[Tail, Field("points")]
    _clusters: Annotated[Tail, Field("clusters")]
    _labels: Annotated[Tail, Field("labels")]
    _latest: Annotated[Floats | None, Field("latest", shape=(len(_MEASURES),))]
    _lots: Annotated[Floats, Field("lots", shape=(None,), least=0, most=1)]
    """Of a whole input, the three tails have only the rows that may be in the sample. This has a draw for each."""

    def __init__(self, params: EvaluateParams, stream: Stream) -> None:
        assert isinstance(stream.about, Clustered)
        self._about = stream.about
        require(stream, [params.target] if params.target else [], "target")
        self._target = params.target or next(reversed(self._about.texts), None)
        self._is_guess = params.target is None
        charted = [*(["purity"] if self._target else []), *(["silhouette"] if self._is_guess else [])]
        self.is_whole = params.window == AUTO and params.slide is None and not stream.is_open_ended
        window = None if self.is_whole else window_of(params)
        slide = AT_END if self.is_whole else params.slide or window or 1000
        self.windows = self._windows = Windows(window, slide, stream)
        super().__init__(stream.of, _MEASURES, charted, self._windows.columns)
        self.columns_read = ["cluster", *self._about.columns, *filter(None, [self._target])]
        self.drawn = (*charted, "adjusted_rand") if self._target else tuple(charted)
        self._points = Tail(np.float64, len(self._about.columns))
        self._clusters, self._labels = Tail(np.int64), Tail(np.int64)
        self._latest, self._lots = None, np.empty(0)

    @after_restore
    def _check(self) -> None:
        first, stop = (0, len(self._lots)) if self.is_whole else (self._windows.oldest, self._windows.seen)
        for name, tail in (("points", self._points), ("clusters", self._clusters), ("labels", self._labels)):
            insist(tail.covers(first, stop), name)

    @property
    def nbytes(self) -> int:
        return total_bytes(self._windows, self._points, self._clusters, self._labels, self._lots)

    @property
    def held_from(self) -> int | None:
        return self._windows.held_from

    def open(self) -> None:
        load_kernels(__name__, draws.__name__, features.__name__, hashes.__name__)

    def add(self, arrived: Batches) -> list[Report] | Iterator[Report]:
        batch = arrived["results"]
        if not self.is_whole:
            self._windows.check_size()
        for tail in (self._points, self._clusters, self._labels):
            tail.forget(self._windows.oldest)
        self._points.append(as_matrix(batch.rows, self._about.columns))
        self._clusters.append(batch.rows.column("cluster").fill_null(_NO_CLUSTER).to_numpy())
        self._labels.append(
            _fingerprints(batch.rows.column(self._target)) if self._target else np.full(len(batch), MISSING)
        )
        if self.is_whole:
            self._lots = np.append(self._lots, draws.for_positions(self._windows.seen + np.arange(len(batch))))
            if len(self._lots) > 2 * SCORED_ROWS:
                self._thin()
        due = self._windows.add(batch)
        return (self._score(due[index]) for index in range(len(due))) if len(due) else []

    def finish(self) -> list[Report]:
        if len(self._lots) > SCORED_ROWS:
            self._thin()
        last = self._windows.flush()
        return [self._score(last)] if len(last) else []

    def summary(self) -> str:
        if self._latest is None:
            return "scores the whole input, at its end" if self.is_whole else "no window scored yet"
        purity, silhouette, adjusted_rand, squared_error = self._latest
        labelled = f'purity {percent(purity)} against "{self._target}", adjusted Rand index {_index(adjusted_rand)}, '
        distances = f"squared error {amount(squared_error)} and silhouette {_index(silhouette)}"
        scope = f"over {count(self._windows.seen, 'row')}" if self.is_whole else "in the last window"
        if 0 < len(self._lots) < self._windows.seen:
            scope += f", from a sample of {len(self._lots):,}"
        return f"{'' if np.isnan(purity) else labelled}{distances} {scope}"

    def latest(self) -> dict[str, float]:
        return dict(zip(_MEASURES, [np.nan] * len(_MEASURES) if self._latest is None else self._latest, strict=True))

    def _thin(self) -> None:
        """The sample is the rows with the lowest lots."""
        kept = np.sort(np.argpartition(self._lots, SCORED_ROWS)[:SCORED_ROWS])
        tails = Tail(np.float64, len(self._about.columns)), Tail(np.int64), Tail(np.int64)
        for new, old in zip(tails, (self._points, self._clusters, self._labels), strict=True):
            new.append(old.kept()[kept])
        (self._points, self._clusters, self._labels), self._lots = tails, self._lots[kept]

    def _score(self, span: Spans) -> Report:
        first, stop = (0, len(self._lots)) if self.is_whole else (span.first[0], span.stop[0])
        points, clusters, labels = (tail.between(first, stop) for tail in (self._points, self._clusters, self._labels))
        both = (clusters != _NO_CLUSTER) & (labels != MISSING)
        distinct, labels = np.unique(labels, return_inverse=True)
        if self._is_guess and len(distinct) > max(_FEW_LABELS, len(labels) / 2):  # names or identifiers, not groups
            both[:] = False
        purity, adjusted_rand = _agreement(np.unique(clusters[both], return_inverse=True)[1], labels[both])
        placed = (clusters >= 0) & ~np.isnan(points.sum(axis=1))
        silhouette, squared_error = self._compactness(points[placed], clusters[placed], seed=span.stop[0])
        self._latest = np.array([purity, silhouette, adjusted_rand, squared_error])
        return self.report(span, self._latest[None])

    def _compactness(self, points: Floats2, clusters: Ints, seed: int) -> tuple[float, float]:
        """The silhouette, and the mean squared distance of a point from the mean of its cluster."""
        if not len(points):
            return np.nan, np.nan
        numbers, clusters = np.unique(clusters, return_inverse=True)
        points = points - points[0]
        if self._about.omits_identifiers:
            points[:, identifiers_among(self._about.columns, points)] = 0
        groups = Features.of(points).grouped(clusters, len(numbers))
        scales = features.standard_scales(groups) if self._about.scaled else np.ones(points.shape[1])
        squared_error = groups.squares.sum(axis=0) @ scales / len(points)
        if len(points) > SILHOUETTE_ROWS:
            sample = np.random.default_rng(seed).choice(len(points), SILHOUETTE_ROWS, replace=False)
            points, clusters = points[sample], clusters[sample]
        _, sizes = np.unique(clusters, return_counts=True)
        columns = np.ascontiguousarray((points[np.argsort(clusters, kind="stable")] * np.sqrt(scales)).T)
        return _silhouette(columns, np.cumsum(sizes)) if len(sizes) > 1 else np.nan, squared_error


def _index(score: float) -> str:
    return "not defined" if np.isnan(score) else f"{score:.3f}"


def _fingerprints(labels: pa.Array) -> Ints:
    """Labels need only be told apart, and unlike a vocabulary, hashes take no memory beyond the window."""
    return np.nan_to_num(hashes.hashed(labels), nan=MISSING).astype(np.int64)


def _agreement(clusters: Ints, labels: Ints) -> tuple[float, float]:
    """The share of rows that have the commonest label of their cluster, and the adjusted Rand index.

    Clusters and labels are numbered from 0.
    """
    if not len(clusters):
        return np.nan, np.nan
    cells, counts = np.unique(clusters << 32 | labels, return_counts=True)
    _, starts = np.unique(cells >> 32, return_index=True)
    purity = np.maximum.reduceat(counts, starts).sum() / len(clusters)
    in_both, in_clusters, in_labels, in_all = (
        int(sizes @ (sizes - 1)) for sizes in (counts, np.bincount(clusters), np.bincount(labels), counts.sum()[None])
    )
    by_chance = 2 * in_clusters * in_labels
    at_best = (in_clusters + in_labels) * in_all - by_chance
    return purity, (2 * in_both * in_all - by_chance) / at_best if at_best else 1.0
