"""Scoring reported itemsets against an exact recount of the same baskets."""

from collections.abc import Iterator

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from workbench.core.batch import Batch, Stream
from workbench.core.box import Batches
from workbench.core.figures import count
from workbench.core.kernels import load_kernels
from workbench.core.windows import Spans, Tail
from workbench.models.patterns import recount
from workbench.models.patterns.baskets import Baskets, Query
from workbench.models.scoring import EvaluateParams, Scorer, percent

_MEASURES = ("precision", "recall")


class ItemsetScorer(Scorer):
    """Reads the miner's own input as well as its reports, and recounts the first, the last and a sample between."""

    def __init__(self, params: EvaluateParams, stream: Stream) -> None:
        super().__init__(stream.of, _MEASURES, _MEASURES)
        assert isinstance(stream.about, Query)
        self._query, self._is_open_ended = stream.about, stream.is_open_ended
        self.extra_inputs = {"baskets": self._query.baskets}
        self._every = max(1, params.slide // self._query.slide) if params.slide else 10
        self._positions = Tail(np.int64)
        self._unscored: tuple[Spans, pa.ListArray] | None = None
        self._reports = self._recounts = 0
        self._lowest = np.ones(2)

    @property
    def nbytes(self) -> int:
        return self._baskets.nbytes + self._positions.nbytes

    @property
    def held_from(self) -> int | None:
        return None if self._unscored is None else int(self._unscored[0].end[0])

    def open(self) -> None:
        load_kernels(recount.__name__)
        self._baskets = Baskets(is_open_ended=self._is_open_ended)

    def add(self, arrived: Batches) -> list[Batch] | Iterator[Batch]:
        if "baskets" in arrived:
            self._baskets.add(arrived["baskets"].rows.column("items"))
            self._positions.append(arrived["baskets"].position)
        return self._sample(arrived["results"]) if "results" in arrived else []

    def finish(self) -> list[Batch]:
        return [] if self._unscored is None else [self._score(*self._unscored)]

    def summary(self) -> str:
        if not self._recounts:
            return "no report to recount yet"
        precision, recall = map(percent, self._lowest)
        return f"recounted {count(self._recounts, 'window')}; lowest precision {precision}, lowest recall {recall}"

    def _sample(self, results: Batch) -> Iterator[Batch]:
        for start, end, records in results.windows.tolist():
            stop = self._positions.first + int(np.searchsorted(self._positions.kept(), end, "right"))
            span = Spans(*(np.array([value]) for value in (stop - records, stop, start, end)))
            low, high = np.searchsorted(results.position, [end, end + 1])
            self._unscored = (span, results.rows.column("items")[low:high])
            self._baskets.forget(stop - records)
            self._positions.forget(stop - records)
            self._reports += 1
            if (self._reports - 1) % self._every == 0:
                yield self._score(*self._unscored)

    def _score(self, span: Spans, reported: pa.ListArray) -> Batch:
        self._unscored = None
        true, _ = recount.recount(self._baskets, int(span.first[0]), int(span.stop[0]), self._query)
        right = pc.is_in(pc.binary_join(true, "\0"), pc.binary_join(reported, "\0")).true_count
        scores = np.array([right / len(sets) if len(sets) else 1.0 for sets in (reported, true)])
        self._recounts += 1
        self._lowest = np.minimum(self._lowest, scores)
        return self.report(span, scores[None])
