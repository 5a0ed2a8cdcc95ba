"""Scoring reported itemsets against an exact recount of the same baskets."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Annotated, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from workbench.core.base.errors import BoxError
from workbench.core.base.figures import count
from workbench.core.base.kernels import Floats, load_kernels
from workbench.core.base.state import Field, after_restore, insist, record, stateful
from workbench.core.box.box import Batches
from workbench.core.rows.batch import Batch, Stream, concatenate
from workbench.core.rows.columns import ITEMS
from workbench.core.rows.tail import Tail
from workbench.core.rows.windows import Extent, Spans, clock_span, window_columns
from workbench.models.patterns import counting, recount
from workbench.models.patterns.answers import as_sets, keys_of
from workbench.models.patterns.baskets import BasketTail
from workbench.models.patterns.miner import SO_FAR
from workbench.models.patterns.query import ItemsetQuery, MiningTerms
from workbench.models.scoring import EvaluateParams, Report, Scorer, percent

_MEASURES = ("precision", "recall")
_USUAL_GAP = 10
_GROWTH = 1.05
"""Unless told how often, it recounts a window that only grows when it has grown this much, so the cost stays linear."""


@record("unscored itemsets")
class _Unscored(NamedTuple):
    """The newest report, which is recounted if it turns out to be the last."""

    span: Annotated[Spans, Field("span")]
    reported: Annotated[pa.Array, Field("reported", schema=lambda _: ITEMS)]
    terms: Annotated[MiningTerms, Field("terms")]


@stateful("itemset scorer")
class ItemsetScorer(Scorer):
    """Reads the miner's own input as well as its reports, and recounts the first, the last and a sample between."""

    subject = "finds itemsets"

    _baskets: Annotated[BasketTail, Field("baskets")]
    _positions: Annotated[Tail, Field("positions")]
    _unscored: Annotated[_Unscored | None, Field("unscored", schema=lambda self: pa.struct(list(self.schema)[-2:]))]
    _recounts: Annotated[int, Field("recounts")]
    _due_in: Annotated[int, Field("due_in", least=None)]
    _since_change: Annotated[int, Field("since_change", least=None)]
    _scored: Annotated[tuple[int, int], Field("scored", least=-1)]
    _lowest: Annotated[Floats, Field("lowest", shape=(2,), least=0, most=1)]

    def __init__(self, params: EvaluateParams, stream: Stream) -> None:
        time = stream.schema.field(stream.time).type if stream.time else None
        super().__init__(stream.of, _MEASURES, _MEASURES, window_columns(time))
        assert isinstance(stream.about, ItemsetQuery)
        self._query, self._is_open_ended = stream.about, stream.is_open_ended
        self.extra_inputs = {"baskets": self._query.baskets}
        self._every = None if params.slide is None else _slides_in(params.slide, self._query.slide)
        if self._query.is_whole and f"{stream.name}.{SO_FAR.name}" == self._query.so_far:
            self.extra_inputs[SO_FAR.name], self._query.is_scored, self._every = self._query.so_far, True, 1
        self._asked = [self._query]
        """The query of the next report, and any that are still to come into force."""
        self._is_timed = time is not None
        self._positions = Tail(np.int64)
        self._unscored = None
        self._recounts = self._due_in = self._since_change = 0
        self._scored = (-1, 0)
        self._lowest = np.ones(2)

    @property
    def nbytes(self) -> int:
        return self._baskets.nbytes + self._positions.nbytes

    @property
    def held_from(self) -> int | None:
        return None if self._unscored is None else int(self._unscored.span.end[0])

    @property
    def _terms_asked(self) -> Annotated[list[tuple[MiningTerms, int]], Field("asked")]:
        return [(query.terms, query.since) for query in self._asked]

    @_terms_asked.setter
    def _terms_asked(self, asked: list[tuple[MiningTerms, int]]) -> None:
        self._asked = [replace(self._query, terms=terms, since=since) for terms, since in asked]

    @after_restore
    def _check(self) -> None:
        held, positions = self._baskets.held, self._positions
        insist(bool(self._asked), "asked")
        insist((positions.first, positions.stop) == (held.start, held.stop), "positions")
        insist(np.diff(positions.kept()) >= 0, "positions")
        if self._unscored is not None:
            span = self._unscored.span
            insist(len(span) == 1 and held.start <= span.first[0] <= span.stop[0] <= held.stop, "unscored")
            insist((span.times is not None) == self._is_timed, "unscored")

    def open(self) -> None:
        load_kernels(recount.__name__, counting.__name__)
        self._baskets = BasketTail(is_open_ended=self._is_open_ended)

    def retune(self, stream: Stream) -> None:
        assert isinstance(stream.about, ItemsetQuery)
        if (stream.about.terms, stream.about.is_chosen) != (self._asked[-1].terms, self._asked[-1].is_chosen):
            self._asked.append(stream.about)

    def add(self, arrived: Batches) -> list[Report] | Iterator[Report]:
        if "baskets" in arrived:
            self._baskets.add(arrived["baskets"].rows.column("items"))
            self._positions.append(arrived["baskets"].position)
        reports = [arrived[port] for port in (SO_FAR.name, "results") if port in arrived]
        return self._sample(concatenate(reports)) if reports else []

    def finish(self) -> list[Report]:
        return [] if self._unscored is None else [self._score(*self._unscored)]

    def summary(self) -> str:
        if not self._recounts:
            return "no report to recount yet"
        precision, recall = map(percent, self._lowest)
        return f"recounted {count(self._recounts, 'window')}; lowest precision {precision}, lowest recall {recall}"

    def _sample(self, results: Batch) -> Iterator[Report]:
        starts = results.rows.column("window_start").to_numpy()
        for start, end, records in results.windows.tolist():
            positions = self._positions.kept()
            begin, stop = (self._positions.first + np.searchsorted(positions, [start, end], "right")).tolist()
            first = min(stop - records, begin - 1)  # the miner has fewer if it was given a sample
            if first < self._positions.first:  # it began before this box did
                continue
            rows = results.rows.filter(pa.array((results.position == end) & (starts == start)))
            span = Spans(*(np.array([value]) for value in (first, stop, start, end)))
            if self._is_timed:
                times = rows.select(self.schema.names[-2:]).take(pa.array([0 if len(rows) else None], pa.int64()))
                rows = rows.filter(pc.equal(rows.column("window_end_time"), times.column(1)[0]))
                span = replace(span, times=times.to_struct_array())
            while len(self._asked) > 1 and end > self._asked[1].since:
                self._asked, self._since_change = self._asked[1:], _USUAL_GAP
            query = self._asked[0]
            terms = _as_chosen(query.terms, rows, records) if query.is_chosen else query.terms
            self._unscored = _Unscored(span, rows.column("items"), terms)
            self._baskets.forget(first)
            self._positions.forget(first)
            if self._is_due(first, stop):
                self._scored, self._due_in = (first, stop), self._every or _USUAL_GAP
                yield self._score(*self._unscored)

    def _is_due(self, first: int, stop: int) -> bool:
        self._due_in, self._since_change = self._due_in - 1, self._since_change - 1
        if self._every:
            return self._due_in <= 0
        has_moved = first != self._scored[0] or stop - first >= _GROWTH * (self._scored[1] - first)
        return self._since_change >= 0 or (self._due_in <= 0 and has_moved)

    def _score(self, span: Spans, reported: pa.ListArray, terms: MiningTerms) -> Report:
        self._unscored = None
        true = recount.recount(self._baskets, int(span.first[0]), int(span.stop[0]), terms).items
        right = pc.is_in(keys_of(true), keys_of(reported)).true_count
        scores = np.array([right / len(sets) if len(sets) else 1.0 for sets in (reported, true)])
        self._recounts += 1
        self._lowest = np.minimum(self._lowest, scores)
        return self.report(span, scores[None])


def _as_chosen(terms: MiningTerms, report: pa.RecordBatch, baskets: int) -> MiningTerms:
    """A report does not carry the terms that were chosen for it, so they are those of its rarest and longest sets."""
    found = report.filter(pc.invert(pc.is_in(keys_of(report["items"]), keys_of(as_sets(terms.accepted)))))
    if not len(found):
        return replace(terms, support=1.0)
    support = (round(pc.min(found["support"]).as_py() * baskets) - 0.5) / baskets
    return replace(terms, support=support, max_length=pc.max(pc.list_value_length(found["items"])).as_py())


def _slides_in(slide: Extent, miners: Extent) -> int:
    if isinstance(slide, int) and isinstance(miners, int):
        return max(1, slide // miners)
    if isinstance(slide, str) and isinstance(miners, str):
        return max(1, clock_span(slide) // clock_span(miners))
    raise BoxError(f"slide must be {'a duration' if isinstance(miners, str) else 'rows'}, as the miner's is", "slide")
