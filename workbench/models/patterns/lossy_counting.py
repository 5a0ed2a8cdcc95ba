"""The lossy_counting box."""

from fractions import Fraction
from typing import Self

from workbench.core.base.errors import BoxError
from workbench.core.base.figures import count
from workbench.core.base.kernels import load_kernels
from workbench.core.box.box import Port, Site
from workbench.core.box.by import ByParams
from workbench.core.box.params import param
from workbench.core.rows.batch import Kind
from workbench.core.rows.windows import MAX_WINDOW, Extent, Windows, extents_for
from workbench.models.patterns import counting
from workbench.models.patterns.answers import FoundSets, Work
from workbench.models.patterns.baskets import BasketTail
from workbench.models.patterns.lossy import BUCKETS, LossyCounter
from workbench.models.patterns.miner import SO_FAR, Miner, baskets_port, whole_slide_param
from workbench.models.patterns.query import (
    ConstraintParams,
    MiningTerms,
    ReportKind,
    report_param,
    support_param,
)

_LEAST_ERROR = BUCKETS / MAX_WINDOW


class LossyCountingParams(ConstraintParams, ByParams):
    support: float | None = support_param(
        "Every itemset in at least this share of all the baskets so far is reported. With a slide, the default is 0.01."
    )
    error: float | None = param(
        None,
        "ε: the most by which a support may fall short of the truth. A smaller one takes more memory.",
        least=_LEAST_ERROR,
        most=1,
        null="a tenth of support",
        live=True,
    )
    slide: Extent = whole_slide_param()
    report: ReportKind = report_param()


class LossyCounting(Miner[LossyCountingParams]):
    """Finds the frequent items and itemsets so far in one pass, within a stated error.

    It misses no set with at least `support`, and reports none with less than `support` minus `error`. A count is never
    too high, and is too low by at most `error` times the baskets so far; it is marked `estimated` if it may be low at
    all. For single items, set `max_length` to 1.

    An input that ends needs no error. Unless you set a `slide`, it is held on disk and gets one exact report, as in
    `itemsets`.
    """

    name = "lossy_counting"
    icon = "counter"
    params_model = LossyCountingParams
    inputs = (baskets_port(),)
    outputs = (
        Port("itemsets", "items, count, support, estimated, window_start and window_end.", (Kind.ITEMSETS,)),
        SO_FAR,
    )
    estimates = True

    def __init__(self, params: LossyCountingParams, site: Site) -> None:
        terms = MiningTerms.of(params, params.support, params.report)
        extents = extents_for(site.inputs["baskets"], None, params.slide)
        super().__init__(params, site, terms, extents, chooses=params.support is None and extents.is_whole)
        support = Fraction(repr(terms.support))
        error = Fraction(repr(params.error)) if params.error else max(support / 10, Fraction(BUCKETS, MAX_WINDOW))
        if error >= support:
            field, lowest = ("error", params.error) if params.error else ("support", f"{_LEAST_ERROR:f}")
            raise BoxError(f"support must be above error, which is {lowest}", field)
        if not params.error:
            self.guesses["error"] = "none" if extents.is_whole else f"{float(error):g}"
        self._counter = LossyCounter(error, terms)

    def retune(self, fresh: Self) -> None:
        super().retune(fresh)
        self._counter.error = fresh._counter.error

    def summary(self) -> str:
        held = f"; counts {count(self._counter.synopsis.sets_held, 'set')}" if self._counter.digested else ""
        return super().summary() + held

    def _streaming_method(self) -> LossyCounter:
        load_kernels(BasketTail.__module__, counting.__name__)
        return self._counter

    def _change_to(self, terms: MiningTerms) -> None:
        if not self._counter.covers(terms):
            self.notes["afresh"] = (
                f"Began counting afresh after row {self._position:,}, since the change asks for sets that it had not "
                "been counting. The itemsets box can go back over the past instead."
            )
            self._windows = Windows(None, self._query.slide, self.site.inputs["baskets"])
            self._counter.clear()
        super()._change_to(terms)

    def _mine(self, first: int, stop: int) -> Work[FoundSets]:
        self.notes.pop("forgotten", None)
        if (floor := self._counter.synopsis.floor) > self._counter.allowed_slack(stop):  # the error has been lowered
            self.notes["forgotten"] = f"Sets with a support up to {floor / stop:.3g} were let go, and may be missing."
        return super()._mine(first, stop)
