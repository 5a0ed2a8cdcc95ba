"""The box that gives a method of mining its baskets and windows, and reports and shows what it finds."""

from collections.abc import Generator, Iterator
from contextlib import closing, suppress
from copy import copy
from dataclasses import replace
from typing import Annotated, Any, ClassVar, Self, TypeVar

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from workbench.core.base.errors import BoxError
from workbench.core.base.figures import count, listing
from workbench.core.base.kernels import Ints, load_kernels
from workbench.core.base.state import UNSAVED, Field, after_restore, insist, stateful
from workbench.core.box.box import Batches, Box, Ending, Output, Port, Site, total_bytes
from workbench.core.box.keyed import GoesByKey
from workbench.core.box.params import slide_param
from workbench.core.box.roles import AnswersOnce, HearsHeartbeats, ReadsColumns
from workbench.core.box.views import View
from workbench.core.rows.batch import Batch, Kind, Stream
from workbench.core.rows.columns import ITEMS
from workbench.core.rows.windows import AUTO, Extents, Spans, Windows
from workbench.models.patterns import levels, recount
from workbench.models.patterns.answers import FoundSets, MiningMethod, Work, finished
from workbench.models.patterns.baskets import TooManyItemsets
from workbench.models.patterns.preview import GROWTH, PREVIEW_BASKETS, PREVIEW_TITLE, Preview
from workbench.models.patterns.query import ConstraintParams, ItemsetQuery, MiningTerms
from workbench.models.patterns.support import MOST_SETS, NOT_CHOSEN, SupportChooser, support_within
from workbench.models.patterns.views import itemset_views
from workbench.models.patterns.whole import WholeMiner

P = TypeVar("P", bound=ConstraintParams)
T = TypeVar("T")

_ITEMSETS = pa.schema({"items": ITEMS, "count": pa.int64(), "support": pa.float64(), "estimated": pa.bool_()})
_HINT = "; put a baskets box between, or for a file with one basket a line, set its format to baskets"
EARLY_COUNT = 5
"""While a window fills, a least count as low as this may mean a flood of sets that will pass."""
_FIRST_SO_FAR = 1000
SO_FAR = Port("so_far", "On the way through a whole input: reports of the baskets so far.", (Kind.ITEMSETS,), rare=True)


def whole_slide_param() -> Any:
    return slide_param(
        AUTO, "How often to report. By default that is once, or every 1,000 baskets of a live or endless stream."
    )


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


_ADDED_IN_2 = {"chooser": NOT_CHOSEN, "covered": None}


@stateful("miner", version=2, upgrade=lambda fields, _: fields | _ADDED_IN_2)
class Miner(ReadsColumns, GoesByKey, HearsHeartbeats, AnswersOnce, Box[P]):
    """Reports at every slide, or once for a whole input. New terms hold from the next batch on."""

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
    _chooser: Annotated[SupportChooser, Field("chooser")]
    _covered: Annotated[tuple[int, int] | None, Field("covered")]
    """The baskets of the latest report, counted from 0."""
    _views: Annotated[list[View], UNSAVED]
    _preview: Annotated[Batch | None, UNSAVED]
    _previewed: Annotated[int, UNSAVED]
    """How many baskets had come when the preview was made."""

    def __init__(self, params: P, site: Site, terms: MiningTerms, extents: Extents, *, chooses: bool) -> None:
        """If it `chooses`, the terms' support is only a start. With `top`, their number of sets is settled anyway."""
        super().__init__(params, site)
        baskets, is_chosen = site.inputs["baskets"], chooses and not terms.top
        self.columns_read = {"baskets": ["items"]}
        self.guesses |= extents.guesses
        if getattr(params, "support", None) is None:
            self.guesses["support"] = "chosen for the baskets" if is_chosen else f"{terms.support:g}"
        self._terms, self._chooser, self.is_whole = terms, SupportChooser(), extents.is_whole
        self._query = ItemsetQuery(
            baskets.name, extents.slide, terms, is_chosen, Preview(site.name), f"{site.name}.{SO_FAR.name}"
        )
        self._windows = windows = Windows(extents.window, extents.slide, baskets)
        self.wants_heartbeats = windows.wants_heartbeats
        self._schema = pa.schema([*list(_ITEMSETS)[: 3 + self.estimates], *windows.columns])
        self._latest, self._views, self._unseen, self._overdue = None, [], Unseen(), ""
        self._covered = self._preview = None
        self._reports = self._reports_left_out = self._position = self._previewed = 0
        stream = Stream(self._schema, Kind.ITEMSETS, self._query, of=site.name, time=windows.time)
        self.streams = {port.name: stream for port in self.outputs}

    def open(self) -> None:
        load_kernels(levels.__name__, recount.__name__)
        self.method = WholeMiner() if self.is_whole else self._streaming_method()
        self._query.preview.offer(self._estimate)

    def close(self, ending: Ending) -> None:
        if hasattr(self, "method"):
            self.method.close()

    @after_restore
    def _check(self) -> None:
        held = self.method.held
        insist(held.start <= self._windows.oldest and held.stop == self._windows.seen, "method")
        if (rows := self._latest) is not None:
            insist(not any(it.null_count for it in (rows["count"], rows["items"], rows["items"].flatten())), "latest")

    def retune(self, fresh: Self) -> None:
        super().retune(fresh)
        self._query = fresh._query
        self._query.since, self._previewed = self._position, 0
        self._query.preview.offer(self._estimate)

    def process(self, arrived: Batches) -> Output:
        batch = arrived["baskets"]
        if self._query.terms != self._terms:
            self._change_to(self._query.terms)
        self._position = max(self._position, batch.last_position)
        self._unseen.watch(self._terms, baskets := batch.rows.column("items"))
        if self.is_whole:
            return self._hold(batch)
        self._take(baskets)
        return self._steps(batch)

    def releases(self, arrived: Batches) -> Ints:
        batch = arrived["baskets"]
        if self.is_whole:
            return batch.position[-self._windows.seen % _FIRST_SO_FAR :: _FIRST_SO_FAR]
        return self._windows.turning_points(batch)

    def hear_heartbeat(self, stamp: int) -> Output:
        due = self._windows.hear(stamp)
        return (piece for index in range(len(due)) for piece in self._report(due[index])) if len(due) else {}

    def finish(self) -> Output:
        if self.is_whole:
            self._change_to(self._query.terms)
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
        preview = self._estimate()
        if not self._views and self._latest is not None:
            self._views = itemset_views("Last report", self._latest)
        elif not self._views and preview is not None:
            self._views = itemset_views(PREVIEW_TITLE, preview.rows)
        return self._views

    def summary(self) -> str:
        baskets = count(self._windows.seen, "basket")
        if self._latest is None:
            return f"{baskets} so far; it reports at the end" if self.is_whole else "no report yet"
        found, chosen = count(self._latest.num_rows, "itemset"), self._chosen()
        found += f" at a chosen support of {_percent(chosen.support)}" if chosen else ""
        if self.is_whole:
            return f"{found}, in all {baskets}"
        return f"{count(self._reports, 'report')}; the last has {found}"

    def _streaming_method(self) -> MiningMethod:
        raise NotImplementedError

    def _chosen(self) -> MiningTerms | None:
        return self._chooser.terms if self._query.is_chosen else None

    def _change_to(self, terms: MiningTerms) -> None:
        self._terms = terms

    def _take(self, baskets: pa.ListArray) -> None:
        self.method.add(baskets)

    def _digest(self, stop: int) -> Work[None]:
        return self.method.digest(stop, self._terms)

    def _mine(self, first: int, stop: int) -> Work[FoundSets]:
        return self._answer(self.method, self._chooser, range(first, stop), self._terms)

    def _answer(
        self, method: MiningMethod, chooser: SupportChooser, window: range, terms: MiningTerms
    ) -> Work[FoundSets]:
        if self._query.is_chosen:
            return chooser.mine(method, window.start, window.stop, terms)
        return method.mine(window.start, window.stop, terms)

    def _hold(self, batch: Batch) -> Iterator[Batches]:
        """Take baskets of a whole input. Reports so far come ever further apart, so that their cost stays linear."""
        while len(batch):
            due, seen = _FIRST_SO_FAR, self._windows.seen
            while due < seen:
                due += max(1, due // 4 // _FIRST_SO_FAR) * _FIRST_SO_FAR
            is_heard = self._query.is_scored or SO_FAR.name in self.site.wired
            if is_heard and due == seen:
                with suppress(TooManyItemsets):  # only the one report can be too large
                    work = self._answer(self.method, SupportChooser(), range(seen), self._terms)
                    found = yield from as_steps(work)
                    yield {SO_FAR.name: self._rows_of(found, self._span_so_far())}
            size = max(1, due - seen) if is_heard else len(batch)
            part, batch = batch.part(0, size), batch.part(size)
            self._take(part.rows.column("items"))
            self._windows.add(part)

    def _span_so_far(self) -> Spans:
        return copy(self._windows).flush()

    def _estimate(self) -> Batch | None:
        """What a report of a whole input would have now, judged from a sample, and with no more sets than are quick."""
        seen, terms = self._windows.seen, self._query.terms
        if self._latest is not None or not self.is_whole:
            return None
        if seen > GROWTH * self._previewed and len(span := self._span_so_far()):
            assert isinstance(self.method, WholeMiner)
            self._previewed = seen
            with closing(self.method.thinned(PREVIEW_BASKETS)) as sample, suppress(TooManyItemsets):
                size = len(sample.held)
                if not self._query.is_chosen:
                    terms = replace(terms, support=support_within([sample.sample(0, size, terms)], terms, MOST_SETS))
                found = finished(self._answer(sample, SupportChooser(), range(size), terms))
                found.estimated[:] = size < seen
                span = replace(span, stop=np.array([size]), scale=np.array([seen / size]))
                self._preview, self._views = self._rows_of(found, span), []
        return self._preview

    def _rows_of(self, found: FoundSets, span: Spans) -> Batch:
        columns = [found.items, span.scaled(found.counts), found.counts / (span.stop - span.first), found.estimated]
        return span.report(self._schema, columns[: 3 + self.estimates], len(found.counts))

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
        try:
            found = yield from as_steps(self._mine(first, stop))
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
        self._tell_choice(stop - first)
        batch = self._rows_of(found, span)
        self._latest, self._covered, self._preview, self._views = batch.rows, (first, stop), None, []
        yield {"itemsets": batch}

    def _tell_choice(self, baskets: int) -> None:
        self.notes.pop("support", None)
        if chosen := self._chosen():
            least = count(chosen.least_count(baskets), "basket")
            length = "" if chosen.max_length == self._terms.max_length else f" and a max_length of {chosen.max_length}"
            self.notes["support"] = (
                f"Chose a support of {chosen.support:g} ({least}){length}, for a readable number of rules. "
                "Set support to choose for yourself."
            )


def as_steps(work: Work[T]) -> Generator[Batches, None, T]:
    """Work as a box yields it."""
    while True:
        try:
            next(work)
        except StopIteration as done:
            return done.value
        yield {}


def _percent(share: float) -> str:
    return f"{100 * share:g}%"
