"""The itemsets box."""

from contextlib import suppress
from typing import Self

from workbench.core.base.figures import count, size
from workbench.core.box.box import Port, Site
from workbench.core.box.by import ByParams
from workbench.core.box.params import param
from workbench.core.history.store import parse_quota, quota_param
from workbench.core.rows.batch import Kind
from workbench.core.rows.windows import Extent, extents_for
from workbench.models.patterns.answers import FoundSets, Work
from workbench.models.patterns.baskets import MAX_ITEMSETS, TooManyItemsets
from workbench.models.patterns.border import Border
from workbench.models.patterns.miner import SO_FAR, Miner, baskets_port, whole_slide_param
from workbench.models.patterns.query import ConstraintParams, MiningTerms, ReportKind, report_param, support_param
from workbench.models.patterns.support import MOST_SPLITS

_MOST_PENDING = 32_768


class ItemsetsParams(ConstraintParams, ByParams):
    support: float | None = support_param("The least share of all the baskets so far that an itemset must be in.")
    slide: Extent = whole_slide_param()
    exact: bool = param(False, "At each slide, count new candidates in all of the past, not in a sample.", live=True)
    report: ReportKind = report_param()
    quota: str = quota_param(rare=True)


class Itemsets(Miner[ItemsetsParams]):
    """Finds the frequent itemsets of a whole file, or of all baskets so far, kept on disk.

    An input that ends gets one report, with exact counts. With a `slide`, or on a live or endless stream, it holds only
    the frequent sets and those just above them. When a set turns frequent, or you lower the support, the new candidates
    are counted in ever larger samples of the past, until it is clear which of them are frequent. Such counts are marked
    `estimated`. The past is kept in a temporary folder, within `quota`, until the run ends.
    """

    name = "itemsets"
    icon = "harddisk"
    params_model = ItemsetsParams
    inputs = (baskets_port(),)
    outputs = (
        Port("itemsets", "items, count, support, estimated, window_start and window_end.", (Kind.ITEMSETS,)),
        SO_FAR,
    )
    estimates = True

    def __init__(self, params: ItemsetsParams, site: Site) -> None:
        terms = MiningTerms.of(params, params.support, params.report)
        extents = extents_for(site.inputs["baskets"], None, params.slide)
        super().__init__(params, site, terms, extents, chooses=params.support is None)
        self._quota = parse_quota(params.quota)

    def retune(self, fresh: Self) -> None:
        super().retune(fresh)
        self._quota = fresh._quota

    def summary(self) -> str:
        if self._latest is None or not isinstance(self.method, Border):
            return super().summary()
        past, estimates = self.method.past, self._latest.column("estimated").true_count
        return (
            f"{super().summary()}, {estimates:,} of them estimated; counts {count(self.method.sets_held, 'set')}; "
            f"has {size(past.history.nbytes)} on disk, and has read back {count(past.baskets_read, 'basket')}"
        )

    def _streaming_method(self) -> Border:
        return Border(self._quota, is_exact=self.params.exact)

    def _digest(self, stop: int) -> Work[None]:
        """Between reports that are far apart it mines unasked, so that few baskets wait in memory."""
        while isinstance(self.method, Border) and stop - (past := self.method.past).total > _MOST_PENDING:
            with suppress(TooManyItemsets):  # only a report can be too large
                yield from self._mine(0, past.total + _MOST_PENDING)
            yield

    def _mine(self, first: int, stop: int) -> Work[FoundSets]:
        if not isinstance(border := self.method, Border):
            return (yield from super()._mine(first, stop))
        border.past.history.quota, border.is_exact = self._quota, self.params.exact
        border.most_sets = MOST_SPLITS if self._query.is_chosen and self._terms.report == "all" else MAX_ITEMSETS
        found = yield from super()._mine(first, stop)
        self.notes.pop("scratch", None)
        if border.is_from_scratch:
            self.notes["scratch"] = "The frequent sets are too many to hold, so each report mines all of the past."
        if dropped := border.past.history.dropped:
            self.notes["dropped"] = (
                f"The oldest {dropped:,} baskets did not fit in quota. New candidates are estimated from the rest."
            )
        return found
