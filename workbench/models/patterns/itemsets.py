"""The itemsets box."""

from contextlib import suppress
from typing import Self

import numpy as np
import pyarrow as pa

from workbench.core.base.figures import count, size
from workbench.core.box.box import Ending, Port, Site
from workbench.core.box.params import param, slide_param
from workbench.core.history.store import parse_quota, quota_param
from workbench.core.rows.batch import Kind
from workbench.core.rows.windows import Extent
from workbench.models.patterns.answers import Answer, Work
from workbench.models.patterns.baskets import Pending, TooManyItemsets, places_in
from workbench.models.patterns.border import Border
from workbench.models.patterns.miner import Miner, baskets_port
from workbench.models.patterns.query import ConstraintParams, Report, Terms, report_param, support_param

_MOST_PENDING = 32_768


class ItemsetsParams(ConstraintParams):
    support: float = support_param("The least share of all the baskets so far that an itemset must be in.")
    slide: Extent = slide_param(1000, "How often to report.")
    exact: bool = param(False, "Count new candidates in all of the past, not in a sample.", live=True)
    report: Report = report_param()
    quota: str = quota_param(rare=True)


class Itemsets(Miner[ItemsetsParams]):
    """Finds the frequent itemsets of everything so far, keeping the baskets on disk.

    It holds only the frequent sets and those just above them. When a set turns frequent, or you lower the support, the
    new candidates are counted in ever larger samples of the past, until it is clear which of them are frequent. Such
    counts are marked `estimated`. The past is kept in a temporary folder until the run ends.
    """

    name = "itemsets"
    icon = "harddisk"
    params_model = ItemsetsParams
    inputs = (baskets_port(),)
    outputs = (Port("itemsets", "items, count, support, estimated, window_start and window_end.", (Kind.ITEMSETS,)),)
    estimates = True

    def __init__(self, params: ItemsetsParams, site: Site) -> None:
        super().__init__(params, site, Terms.of(params, params.support, params.report), None, params.slide)
        self._quota, self._pending = parse_quota(params.quota), Pending()
        self._border: Border | None = None

    @property
    def border(self) -> Border:
        assert self._border is not None
        return self._border

    def open(self) -> None:
        self._border = Border(self._quota)

    def retune(self, fresh: Self) -> None:
        super().retune(fresh)
        self._quota = fresh._quota

    def close(self, ending: Ending) -> None:
        if self._border is not None:
            self._border.past.close()

    def state_bytes(self) -> int:
        return self._pending.nbytes + self.border.nbytes

    def summary(self) -> str:
        if self._latest is None:
            return super().summary()
        past, estimates = self.border.past, self._latest.column("estimated").true_count
        return (
            f"{super().summary()}, {estimates:,} of them estimated; counts {count(self.border.sets_held, 'set')}; "
            f"has {size(past.history.nbytes)} on disk, and has read back {count(past.baskets_read, 'basket')}"
        )

    def _take(self, baskets: pa.ListArray) -> None:
        self._pending.add(baskets)

    def _digest(self, stop: int) -> Work[None]:
        while stop - self.border.past.total > _MOST_PENDING:
            with suppress(TooManyItemsets):  # only a report can be too large
                yield from self._mine(0, self.border.past.total + _MOST_PENDING)
            yield

    def _mine(self, first: int, stop: int) -> Work[Answer]:
        border, past = self.border, self.border.past
        baskets, past.history.quota = self._pending.take(stop - past.total), self._quota
        try:
            found = yield from border.advance(baskets, self._terms, is_exact=self.params.exact)
        except TooManyItemsets:
            past.place(baskets)
            raise
        past.place(baskets)
        self.notes.pop("scratch", None)
        if border.is_from_scratch:
            self.notes["scratch"] = "The frequent sets are too many to hold, so each report mines all of the past."
        if dropped := past.history.dropped:
            self.notes["dropped"] = (
                f"The oldest {dropped:,} baskets did not fit in quota. New candidates are estimated from the rest."
            )
        return found

    def _highest_count(self) -> int:
        singles = self.border.singles
        is_counted = places_in(singles.names, pa.array(self._terms.left_out, pa.string())) < 0
        return int(np.max(singles.counts[is_counted], initial=0))
