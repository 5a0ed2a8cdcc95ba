"""The lossy_counting box."""

from fractions import Fraction
from typing import Self

from workbench.core.base.errors import BoxError
from workbench.core.base.figures import count
from workbench.core.base.kernels import load_kernels
from workbench.core.box.box import Port, Site
from workbench.core.box.params import param, slide_param
from workbench.core.rows.batch import Kind
from workbench.core.rows.windows import MAX_WINDOW, Extent, Windows
from workbench.models.patterns import counting, levels, recount
from workbench.models.patterns.answers import FoundSets, Work
from workbench.models.patterns.baskets import BasketTail
from workbench.models.patterns.lossy import BUCKETS, LossyCounter
from workbench.models.patterns.miner import Miner, baskets_port
from workbench.models.patterns.query import (
    ConstraintParams,
    MiningTerms,
    ReportKind,
    report_param,
    support_param,
)

_LEAST_ERROR = BUCKETS / MAX_WINDOW


class LossyCountingParams(ConstraintParams):
    support: float = support_param("Every itemset in at least this share of all the baskets so far is reported.")
    error: float | None = param(
        None,
        "ε: the most by which a support may fall short of the truth. A smaller one takes more memory.",
        least=_LEAST_ERROR,
        most=1,
        null="a tenth of support",
        live=True,
    )
    slide: Extent = slide_param(1000, "How often to report.")
    report: ReportKind = report_param()


class LossyCounting(Miner[LossyCountingParams]):
    """Finds the frequent items and itemsets so far in one pass, within a stated error.

    It misses no set with at least `support`, and reports none with less than `support` minus `error`. A count is never
    too high, and is too low by at most `error` times the baskets so far; it is marked `estimated` if it may be low at
    all. For single items, set `max_length` to 1.
    """

    name = "lossy_counting"
    icon = "counter"
    params_model = LossyCountingParams
    inputs = (baskets_port(),)
    outputs = (Port("itemsets", "items, count, support, estimated, window_start and window_end.", (Kind.ITEMSETS,)),)
    estimates = True
    method: LossyCounter

    def __init__(self, params: LossyCountingParams, site: Site) -> None:
        super().__init__(params, site, MiningTerms.of(params, params.support, params.report), None, params.slide)
        support = Fraction(repr(params.support))
        error = Fraction(repr(params.error)) if params.error else max(support / 10, Fraction(BUCKETS, MAX_WINDOW))
        if error >= support:
            field, lowest = ("error", params.error) if params.error else ("support", f"{_LEAST_ERROR:f}")
            raise BoxError(f"support must be above error, which is {lowest}", field)
        if not params.error:
            self.guesses["error"] = f"{float(error):g}"
        self.method = LossyCounter(error, self._terms)

    def open(self) -> None:
        load_kernels(BasketTail.__module__, counting.__name__, levels.__name__, recount.__name__)

    def retune(self, fresh: Self) -> None:
        super().retune(fresh)
        self.method.error = fresh.method.error

    def summary(self) -> str:
        held = f"; counts {count(self.method.synopsis.sets_held, 'set')}" if self.method.digested else ""
        return super().summary() + held

    def _change_to(self, terms: MiningTerms) -> None:
        if not self.method.covers(terms):
            self.notes["afresh"] = (
                f"Began counting afresh after row {self._position:,}, since the change asks for sets that it had not "
                "been counting. The itemsets box can go back over the past instead."
            )
            self._windows = Windows(None, self.params.slide, self.site.inputs["baskets"])
            self.method.clear()
        super()._change_to(terms)

    def _mine(self, first: int, stop: int) -> Work[FoundSets]:
        self.notes.pop("forgotten", None)
        if (floor := self.method.synopsis.floor) > self.method.allowed_slack(stop):  # the error has been lowered
            self.notes["forgotten"] = f"Sets with a support up to {floor / stop:.3g} were let go, and may be missing."
        return super()._mine(first, stop)
