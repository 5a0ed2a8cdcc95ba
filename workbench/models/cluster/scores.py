"""Scoring clustered rows."""

from collections.abc import Iterator

import numpy as np
import pyarrow as pa

from workbench.core.batch import Stream
from workbench.core.box import Batches, total_bytes
from workbench.core.columns import as_matrix, as_text, require
from workbench.core.kernels import Floats, Floats2, Ints, kernel, load_kernels
from workbench.core.tail import Tail
from workbench.core.vocabulary import MISSING
from workbench.core.windows import Spans, Windows
from workbench.models.cluster.clusterer import Clustered
from workbench.models.scoring import EvaluateParams, Report, Scorer, percent

_FEW_LABELS = 10

SILHOUETTE_ROWS = 1000
"""The silhouette takes time in the square of its rows, so a larger window is sampled."""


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


class ClusterScorer(Scorer):
    """Rows without a cluster are not scored. Distances are scaled within the window if the clusterer scaled its own."""

    subject = "finds clusters"

    def __init__(self, params: EvaluateParams, stream: Stream) -> None:
        assert isinstance(stream.about, Clustered)
        self._about = stream.about
        require(stream, [params.target] if params.target else [], "target")
        self._target = params.target or next(reversed(self._about.texts), None)
        self._is_guess = params.target is None
        charted = [*(["purity"] if self._target else []), *(["silhouette"] if self._is_guess else [])]
        self.windows = self._windows = Windows(params.window, params.slide or params.window or 1000, stream)
        super().__init__(stream.of, ("purity", "silhouette"), charted, self._windows.columns)
        self._points = Tail(np.float64, len(self._about.columns))
        self._clusters, self._labels = Tail(np.int64), Tail(np.int64)
        self._latest: Floats | None = None

    @property
    def nbytes(self) -> int:
        return total_bytes(self._windows, self._points, self._clusters, self._labels)

    @property
    def held_from(self) -> int | None:
        return self._windows.held_from

    def open(self) -> None:
        load_kernels(__name__)

    def add(self, arrived: Batches) -> list[Report] | Iterator[Report]:
        batch = arrived["results"]
        self._windows.check_size()
        for tail in (self._points, self._clusters, self._labels):
            tail.forget(self._windows.oldest)
        self._points.append(as_matrix(batch.rows, self._about.columns))
        self._clusters.append(batch.rows.column("cluster").fill_null(MISSING).to_numpy())
        self._labels.append(
            _fingerprints(as_text(batch.rows.column(self._target))) if self._target else np.full(len(batch), MISSING)
        )
        due = self._windows.add(batch)
        return (self._score(due[index]) for index in range(len(due))) if len(due) else []

    def finish(self) -> list[Report]:
        last = self._windows.flush()
        return [self._score(last)] if len(last) else []

    def summary(self) -> str:
        if self._latest is None:
            return "no window scored yet"
        purity, silhouette = self._latest
        labelled = f'purity {percent(purity)} against "{self._target}" and ' if not np.isnan(purity) else ""
        return (
            f"{labelled}silhouette {'not defined' if np.isnan(silhouette) else f'{silhouette:.3f}'} in the last window"
        )

    def _score(self, span: Spans) -> Report:
        points, clusters, labels = (
            tail.between(span.first[0], span.stop[0]) for tail in (self._points, self._clusters, self._labels)
        )
        scored = np.flatnonzero(clusters >= 0)
        if len(scored) > SILHOUETTE_ROWS:
            scored = scored[np.random.default_rng(span.stop[0]).choice(len(scored), SILHOUETTE_ROWS, replace=False)]
        both = (clusters >= 0) & (labels >= 0)
        distinct, labels = np.unique(labels, return_inverse=True)
        if self._is_guess and len(distinct) > max(_FEW_LABELS, len(labels) / 2):  # names or identifiers, not groups
            both[:] = False
        self._latest = np.array(
            [_purity(clusters[both], labels[both]), self._silhouette(points[scored], clusters[scored])]
        )
        return self.report(span, self._latest[None])

    def _silhouette(self, points: Floats2, clusters: Ints) -> float:
        _, sizes = np.unique(clusters, return_counts=True)
        if len(sizes) < 2:
            return np.nan
        points = points[np.argsort(clusters, kind="stable")] - points[0]
        if self._about.scaled:
            deviations = points.std(axis=0)
            points /= np.where(deviations > 0, deviations, 1)
        return _silhouette(np.ascontiguousarray(points.T), np.cumsum(sizes))


def _fingerprints(labels: pa.Array) -> Ints:
    """Labels need only be told apart, and unlike a vocabulary, hashes take no memory beyond the window."""
    distinct = labels.dictionary_encode(null_encoding="encode")
    hashes = [MISSING if text is None else abs(hash(text)) for text in distinct.dictionary.to_pylist()]
    return np.array(hashes, np.int64)[distinct.indices.to_numpy()]


def _purity(clusters: Ints, labels: Ints) -> float:
    """The share of rows that have the commonest label of their cluster."""
    if not len(clusters):
        return np.nan
    cells, counts = np.unique(clusters << 32 | labels, return_counts=True)
    _, starts = np.unique(cells >> 32, return_index=True)
    return np.maximum.reduceat(counts, starts).sum() / len(clusters)
