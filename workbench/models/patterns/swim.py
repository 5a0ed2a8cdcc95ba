"""The swim box, after section V of the Stream Mill Miner paper."""

import pyarrow as pa

from workbench.core.base.figures import count
from workbench.core.box.box import Port, Site
from workbench.core.box.by import ByParams
from workbench.core.box.params import slide_param, weight_param, window_param
from workbench.core.box.roles import Sheddable
from workbench.core.rows.batch import Kind
from workbench.core.rows.windows import Extent, Extents
from workbench.models.patterns.miner import Miner, baskets_port
from workbench.models.patterns.query import ConstraintParams, MiningTerms, ReportKind, report_param, support_param
from workbench.models.patterns.sliding import SlidingMiner


class SwimParams(ConstraintParams, ByParams):
    support: float | None = support_param("The least share of a window's baskets that an itemset must be in.")
    window: Extent | None = window_param(10_000, "How many recent baskets each report covers.")
    slide: Extent = slide_param(1000, "How often to report. If it is left unset, a window of time is its own slide.")
    report: ReportKind = report_param()
    weight: float | None = weight_param()


class Swim(Sheddable, Miner[SwimParams]):
    """Finds the frequent itemsets of a sliding window, exactly, at every slide.

    Each report covers only its window: for the itemsets of a whole file, use `itemsets`. Reports start with the first
    slide. Until the window is full they cover fewer baskets, so a low support that you set may mean a count of 5 or
    less and a flood of sets; such an early report is left out, with a note, if it has over 2,000,000. Any other report
    with that many stops the run.
    """

    name = "swim"
    icon = "set-center"
    params_model = SwimParams
    inputs = (baskets_port(),)
    outputs = (Port("itemsets", "items, count, support, window_start and window_end.", (Kind.ITEMSETS,)),)
    sampled_port, sensitivity = "baskets", 2.0
    method: SlidingMiner

    def __init__(self, params: SwimParams, site: Site) -> None:
        is_guessed = isinstance(params.window, str) and "slide" not in params.model_fields_set
        slide = str(params.window) if is_guessed else params.slide
        extents = Extents(params.window, slide, {"slide": str(slide)} if is_guessed else {})
        terms = MiningTerms.of(params, params.support, params.report)
        super().__init__(params, site, terms, extents, chooses=params.support is None)

    def summary(self) -> str:
        if self._covered is None:
            return super().summary()
        first, stop = self._covered
        return f"{super().summary()}, and covers {'only ' if first else ''}baskets {first + 1:,} to {stop:,}"

    def _streaming_method(self) -> SlidingMiner:
        return SlidingMiner(self._windows.rows, is_open_ended=self.site.inputs["baskets"].is_open_ended)

    def _take(self, baskets: pa.ListArray) -> None:
        super()._take(baskets)
        if evicted := self.method.baskets.evicted:
            self.notes["evicted"] = f"Evicted {count(evicted, 'item')} that had left the window."
