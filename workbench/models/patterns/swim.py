"""The swim box, after section V of the Stream Mill Miner paper."""

from collections.abc import Iterator
from typing import Self

import pyarrow as pa

from workbench.core.batch import Batch, Kind, Stream
from workbench.core.box import Batches, Box, Port, Site
from workbench.core.columns import ITEMS
from workbench.core.figures import count
from workbench.core.kernels import load_kernels
from workbench.core.params import Params, param, slide_param, weight_param, window_param
from workbench.core.views import View
from workbench.core.windows import Extent, Spans, Windows
from workbench.models.patterns import recount
from workbench.models.patterns.baskets import Baskets, Query, Report, TooManyItemsets
from workbench.models.patterns.lattice import Lattice
from workbench.models.patterns.views import itemset_views
from workbench.models.patterns.window_index import WindowIndex

_ITEMSETS = pa.schema({"items": ITEMS, "count": pa.int64(), "support": pa.float64()})
_HINT = "; put a baskets box between, or for a file with one basket a line, set its format to baskets"
_EARLY_COUNT = 5


class SwimParams(Params):
    support: float = param(
        0.01, "The least share of a window's baskets that an itemset must be in.", above=0, most=1, live=True
    )
    window: Extent | None = window_param(10_000, "How many recent baskets each report covers.")
    slide: Extent = slide_param(1000, "How often to report. If it is left unset, a window of time is its own slide.")
    max_length: int | None = param(None, "The most items in a set.", least=1, most=10**6, null="no limit", live=True)
    report: Report = param(
        "all", "Closed sets have no superset with the same count. Maximal sets have no frequent superset.", live=True
    )
    weight: float | None = weight_param()


class Swim(Box[SwimParams]):
    """Finds the frequent itemsets of a sliding window, exactly, at every slide.

    Reports start with the first slide. Until the window is full they cover fewer baskets, so a low support may mean
    a count of 5 or less and a flood of sets; such an early report is left out, with a note, if it has over 2,000,000.
    Any other report with that many stops the run.
    """

    name = "swim"
    family = "Patterns"
    icon = "set-center"
    params_model = SwimParams
    inputs = (Port("baskets", "Rows with a list of items.", (Kind.BASKETS,), hint=_HINT),)
    outputs = (Port("itemsets", "items, count, support, window_start and window_end.", (Kind.ITEMSETS,)),)
    sampled_port, sensitivity = "baskets", 2.0

    def __init__(self, params: SwimParams, site: Site) -> None:
        super().__init__(params, site)
        baskets, slide = site.inputs["baskets"], params.slide
        if isinstance(params.window, str) and "slide" not in params.model_fields_set:
            slide = self.guesses["slide"] = params.window
        self._query = Query(baskets.name, params.support, params.max_length, params.report, slide)
        self._windows = windows = Windows(params.window, slide, baskets)
        self._schema = pa.schema([*_ITEMSETS, *windows.columns])
        self._latest: pa.RecordBatch | None = None
        self._views: list[View] = []
        self._lattice: Lattice | None = None
        self._is_overdue = False
        self._reports = self._reports_left_out = 0
        self.streams["itemsets"] = Stream(self._schema, Kind.ITEMSETS, self._query, of=site.name, time=windows.time)

    def open(self) -> None:
        load_kernels(recount.__name__)
        self._baskets = Baskets(is_open_ended=self.site.inputs["baskets"].is_open_ended)
        load_kernels(Lattice.__module__, WindowIndex.__module__)

    def retune(self, fresh: Self) -> None:
        super().retune(fresh)
        if fresh._query != self._query:
            self._query = fresh._query
            self._lattice = None

    def process(self, arrived: Batches) -> Batches | Iterator[Batches]:
        batch = arrived["baskets"]
        evicted = self._baskets.evicted
        self._baskets.add(batch.rows.column("items"))
        if self._baskets.evicted > evicted:
            self._lattice = None
            self.notes["evicted"] = f"Evicted {count(self._baskets.evicted, 'item')} that had left the window."
        if self._windows.timeline:
            return (report for part in self._windows.parts(batch) for report in self._reports_in(self._add(part)))
        return self._reports_in(due) if len(due := self._add(batch)) else {}

    def finish(self) -> Batches:
        last = self._windows.flush()
        if not len(last) and self._is_overdue:
            raise TooManyItemsets
        return self._report(last, is_last=True) if len(last) else {}

    def held_from(self, output: str) -> int | None:
        return self._windows.held_from

    def state_bytes(self) -> int:
        return self._windows.nbytes + self._baskets.nbytes + (self._lattice.nbytes if self._lattice else 0)

    def views(self) -> list[View]:
        if self._latest is not None and not self._views:
            self._views = itemset_views(self._latest)
        return self._views

    def summary(self) -> str:
        if self._latest is None:
            return "no report yet"
        return f"{count(self._reports, 'report')}; the last has {count(self._latest.num_rows, 'itemset')}"

    def _add(self, batch: Batch) -> Spans:
        due = self._windows.add(batch)
        self.notes |= self._windows.notes
        return due

    def _reports_in(self, due: Spans) -> Iterator[Batches]:
        return (self._report(due[index]) for index in range(len(due)))

    def _report(self, span: Spans, *, is_last: bool = False) -> Batches:
        first, stop = int(span.first[0]), int(span.stop[0])
        lattice = self._lattice = self._lattice or Lattice(self._baskets, self._query, self._windows.rows)
        try:
            items, counts = lattice.mine(first, stop) or recount.recount(self._baskets, first, stop, self._query)
        except TooManyItemsets:
            if is_last or stop - first == self._windows.rows or self._query.least_count(stop - first) > _EARLY_COUNT:
                raise
            self._is_overdue = True
            self._reports_left_out += 1
            self.notes["early"] = f"Left out {count(self._reports_left_out, 'early report')} with too many itemsets."
            return {}
        self._baskets.forget(first)
        self._is_overdue = False
        self._reports += 1
        self.notes.pop("empty", None)
        if not len(counts):
            highest = lattice.index.item_counts.max(initial=0)
            self.notes["empty"] = (
                f"No itemset to report; the commonest item is in {highest:,} of {stop - first:,} baskets."
            )
        batch = span.report(self._schema, [items, span.scaled(counts), counts / (stop - first)], len(counts))
        self._latest, self._views = batch.rows, []
        return {"itemsets": batch}
