"""The box that gives a method of mining its baskets and windows, and reports and shows what it finds."""

from collections.abc import Iterator
from typing import Annotated, ClassVar, Self, TypeVar

import pyarrow as pa
import pyarrow.compute as pc

from workbench.core.base.errors import BoxError
from workbench.core.base.figures import count, listing
from workbench.core.base.state import UNSAVED, Field, after_restore, insist, stateful
from workbench.core.box.box import Batches, Box, Output, Port, Site, total_bytes
from workbench.core.box.views import View
from workbench.core.rows.batch import Batch, Kind, Stream
from workbench.core.rows.columns import ITEMS
from workbench.core.rows.windows import Extent, Spans, Windows
from workbench.models.patterns.answers import FoundSets, MiningMethod, Work
from workbench.models.patterns.baskets import TooManyItemsets
from workbench.models.patterns.query import ConstraintParams, ItemsetQuery, MiningTerms
from workbench.models.patterns.views import itemset_views

P = TypeVar("P", bound=ConstraintParams)

_ITEMSETS = pa.schema({"items": ITEMS, "count": pa.int64(), "support": pa.float64(), "estimated": pa.bool_()})
_HINT = "; put a baskets box between, or for a file with one basket a line, set its format to baskets"
EARLY_COUNT = 5
"""While a window fills, a least count as low as this may mean a flood of sets that will pass."""


def baskets_port(name: str = "baskets", help: str = "Rows with a list of items.") -> Port:
    return Port(name, help, (Kind.BASKETS,), hint=_HINT)


@stateful("unseen items")
class Unseen:
    """Watches for the items that the terms name, since a misspelt one would silently do nothing."""

    _named: Annotated[set[str], Field("named")]
    _unseen: Annotated[set[str], Field("unseen")]

    def __init__(self) -> None:
        self._named, self._unseen = set[str](), set[str]()

    def watch(self, terms: MiningTerms, baskets: pa.ListArray) -> None:
        self._named, self._unseen = terms.items, terms.items - (self._named - self._unseen)
        if self._unseen:
            names = pa.array(self._unseen, pa.string())
            self._unseen -= set(names.filter(pc.is_in(names, baskets.flatten())).to_pylist())

    def tell(self, notes: dict[str, str]) -> None:
        notes.pop("unseen", None)
        if self._unseen:
            notes["unseen"] = f"In no basket since they were named: {listing(sorted(self._unseen))}."


@stateful("miner")
class Miner(Box[P]):
    """Reports at every slide. New terms hold from the next batch on. A subclass sets `method` by the time it opens."""

    family = "Patterns"
    estimates: ClassVar[bool] = False

    method: Annotated[MiningMethod, Field("method")]
    _terms: Annotated[MiningTerms, Field("terms")]
    _windows: Annotated[Windows, Field("windows")]
    _unseen: Annotated[Unseen, Field("unseen")]
    _position: Annotated[int, Field("position")]
    _latest: Annotated[pa.RecordBatch | None, Field("latest", schema=lambda self: self._schema)]
    _reports: Annotated[int, Field("reports")]
    _reports_left_out: Annotated[int, Field("reports_left_out")]
    _overdue: Annotated[str, Field("overdue")]
    """Why the newest report was left out, if it was. That is an error if no other follows."""
    _views: Annotated[list[View], UNSAVED]

    def __init__(self, params: P, site: Site, terms: MiningTerms, window: Extent | None, slide: Extent) -> None:
        super().__init__(params, site)
        baskets = site.inputs["baskets"]
        self._terms, self._query = terms, ItemsetQuery(baskets.name, slide, terms)
        self._windows = windows = Windows(window, slide, baskets)
        self._schema = pa.schema([*list(_ITEMSETS)[: 3 + self.estimates], *windows.columns])
        self._latest, self._views, self._unseen, self._overdue = None, [], Unseen(), ""
        self._reports = self._reports_left_out = self._position = 0
        self.streams["itemsets"] = Stream(self._schema, Kind.ITEMSETS, self._query, of=site.name, time=windows.time)

    @after_restore
    def _check(self) -> None:
        held = self.method.held
        insist(held.start <= self._windows.oldest and held.stop == self._windows.seen, "method")
        if (rows := self._latest) is not None:
            insist(not any(it.null_count for it in (rows["count"], rows["items"], rows["items"].flatten())), "latest")

    def retune(self, fresh: Self) -> None:
        super().retune(fresh)
        self._query = fresh._query
        self._query.since = self._position

    def process(self, arrived: Batches) -> Output:
        batch = arrived["baskets"]
        if self._query.terms != self._terms:
            self._change_to(self._query.terms)
        self._position = max(self._position, batch.last_position)
        self._take(baskets := batch.rows.column("items"))
        self._unseen.watch(self._terms, baskets)
        return self._steps(batch)

    def finish(self) -> Output:
        if len(last := self._windows.flush()):
            return self._report(last, is_last=True)
        if self._overdue:
            raise BoxError(self._overdue, "support")
        return {}

    def held_from(self, output: str) -> int | None:
        return self._windows.held_from

    def state_bytes(self) -> int:
        return total_bytes(self._windows, self.method)

    def views(self) -> list[View]:
        if self._latest is not None and not self._views:
            self._views = itemset_views(self._latest)
        return self._views

    def summary(self) -> str:
        if self._latest is None:
            return "no report yet"
        return f"{count(self._reports, 'report')}; the last has {count(self._latest.num_rows, 'itemset')}"

    def _change_to(self, terms: MiningTerms) -> None:
        self._terms = terms

    def _take(self, baskets: pa.ListArray) -> None:
        self.method.add(baskets)

    def _digest(self, stop: int) -> Work[None]:
        return self.method.digest(stop, self._terms)

    def _mine(self, first: int, stop: int) -> Work[FoundSets]:
        return self.method.mine(first, stop, self._terms)

    def _steps(self, batch: Batch) -> Iterator[Batches]:
        for part in self._windows.parts(batch):
            due = self._windows.add(part)
            self.notes |= self._windows.notes
            for index in range(len(due)):
                yield from self._report(due[index])
        yield from ({} for _ in self._digest(self._windows.seen))

    def _report(self, span: Spans, *, is_last: bool = False) -> Iterator[Batches]:
        first, stop = int(span.first[0]), int(span.stop[0])
        yield from ({} for _ in self._digest(stop))
        work = self._mine(first, stop)
        try:
            while True:
                next(work)
                yield {}
        except StopIteration as done:
            found: FoundSets = done.value
        except TooManyItemsets as error:
            if is_last or stop - first == self._windows.rows or self._terms.least_count(stop - first) > EARLY_COUNT:
                raise
            self._overdue = str(error)
            self._reports_left_out += 1
            self.notes["early"] = f"Left out {count(self._reports_left_out, 'early report')} with too many itemsets."
            return
        self._overdue = ""
        self._reports += 1
        self._unseen.tell(self.notes)
        self.notes.pop("empty", None)
        if not len(found.counts):
            highest = self.method.highest_count(stop, self._terms)
            self.notes["empty"] = (
                f"No itemset to report; the commonest item is in {highest:,} of {stop - first:,} baskets."
            )
            if self._terms.min_length > 1 or self._terms.rejected:
                self.notes["empty"] += " Some may have been left out by min_length or reject."
        columns = [found.items, span.scaled(found.counts), found.counts / (stop - first), found.estimated]
        batch = span.report(self._schema, columns[: 3 + self.estimates], len(found.counts))
        self._latest, self._views = batch.rows, []
        yield {"itemsets": batch}
