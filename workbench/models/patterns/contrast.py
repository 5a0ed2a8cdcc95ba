"""The contrast box."""

from collections.abc import Iterator
from contextlib import ExitStack, closing, suppress
from dataclasses import replace
from typing import Annotated, Literal, Self

import numpy as np
import pyarrow as pa

from workbench.core.base.errors import BoxError
from workbench.core.base.figures import count
from workbench.core.base.kernels import load_kernels
from workbench.core.base.state import UNSAVED, Field, after_restore, insist, stateful, within
from workbench.core.box.box import Batches, Box, Ending, Order, Output, Port, Site, total_bytes
from workbench.core.box.params import param, quiet_param, slide_param, window_param
from workbench.core.box.roles import AnswersOnce, NumbersRows, ReadsColumns
from workbench.core.box.views import Table, View
from workbench.core.rows.batch import Batch, Kind, Stream, by_position
from workbench.core.rows.columns import ITEMS
from workbench.core.rows.timeline import require_time, time_column, times_of
from workbench.core.rows.windows import AUTO, Extent, Spans, Windows, extents_for
from workbench.models.patterns import fisher
from workbench.models.patterns.answers import MiningMethod, Work, finished
from workbench.models.patterns.baskets import MAX_ITEMSETS, TooManyItemsets
from workbench.models.patterns.differences import ContrastSide, Differences, differences
from workbench.models.patterns.miner import EARLY_COUNT, Unseen, as_steps, baskets_port
from workbench.models.patterns.preview import GROWTH, PREVIEW_BASKETS, PREVIEW_TITLE
from workbench.models.patterns.query import USUAL_SUPPORT, ConstraintParams, MiningTerms, support_param
from workbench.models.patterns.sides import MORE_IN, PORTS, Sides
from workbench.models.patterns.support import MOST_SETS, support_within
from workbench.models.patterns.whole import WholeMiner

_MEASURES = ("support_left", "support_right", "difference", "p_value")
_CONTRASTS = pa.schema(
    {"items": ITEMS, **dict.fromkeys(_MEASURES, pa.float64()), "count_left": pa.int64(), "count_right": pa.int64()}
)
_USUAL_SLIDE, _MOST_TESTED = 1000, 20_000
_Windows = list[tuple[MiningMethod, range]]
_TURNS = pa.schema({"side": pa.int64()})


class ContrastParams(ConstraintParams):
    split: str | None = param(
        None, "A column of left that tells two sides apart, in place of wiring right.", null="none", role="column"
    )
    sides: list[str] = param(
        [], "With split: two of its values, or one to compare with the rest. Otherwise, names for left and right."
    )
    support: float | None = support_param(
        "The least share of the baskets, on either side, that a set must be in. By default that is 0.01, or more if "
        "the sets would be too many."
    )
    significance: float = param(
        0.05, "The most chance that a report has any set that does not really differ.", above=0, most=1, live=True
    )
    difference: float = param(0.0, "The least gap between a set's two supports.", least=0, most=1, live=True)
    window: Extent | None = window_param(
        AUTO,
        "How many baskets of each side a report covers. By default that is all of inputs that end, or else 10,000.",
    )
    slide: Extent = slide_param(
        AUTO,
        "How often to report, counting both sides. By default that is once for whole inputs, a window of time, "
        "or else 1,000.",
    )
    top: int | None = param(
        None, "Report only this many sets, those that differ most.", least=1, most=MAX_ITEMSETS, null="all", live=True
    )
    order: Literal["row", "time", "arrival"] | None = param(
        None, "How the sides take turns: by row number, by time, or as they come.", null="what suits them", rare=True
    )
    wait_for_quiet: bool = quiet_param()


@stateful("contrast", version=3, upgrade=lambda fields, _: {"wholes": [], "split": None} | fields)
class Contrast(ReadsColumns, AnswersOnce, NumbersRows, Box[ContrastParams]):
    """Finds the itemsets whose support differs between two streams, or two parts of one.

    Inputs that end are compared once and whole. Every set that is frequent on either side gets Fisher's exact test, and
    `p_value` is adjusted for how many were tested, by Holm's method. `difference` is the left's support less the
    right's, and the widest gaps come first. In any order but `row`, `window_start` and `window_end` count the baskets
    of both sides. With `split` or `sides` set, `more_in` names the side that has more of each set.
    """

    name = "contrast"
    family = "Patterns"
    icon = "compare-horizontal"
    params_model = ContrastParams
    inputs = (baskets_port("left"), replace(baskets_port("right", "Others to compare them with."), required=False))
    outputs = (Port("contrasts", f"{', '.join(_CONTRASTS.names)} and the window.", (Kind.ROWS,)),)

    _windows: Annotated[Windows, Field("windows")]
    _sides: Annotated[list[ContrastSide], Field("sides")]
    _wholes: Annotated[list[WholeMiner], Field("wholes")]
    """For whole inputs, in place of the sides."""
    _split: Annotated[Sides | None, Field("split")]
    """The sides again, if they are parts of one stream, since only then do rows change them."""
    _unseen: Annotated[Unseen, Field("unseen")]
    _latest: Annotated[pa.RecordBatch | None, Field("latest", schema=lambda _: _CONTRASTS)]
    _tested: Annotated[int, Field("tested")]
    _reports_left_out: Annotated[int, Field("reports_left_out")]
    _preview: Annotated[list[View], UNSAVED]
    _previewed: Annotated[int, UNSAVED]

    def __init__(self, params: ContrastParams, site: Site) -> None:
        super().__init__(params, site)
        self._terms = MiningTerms.of(params, params.support)
        self._named = named = Sides(params.split, params.sides, site)
        self._split = named if params.split else None
        if not params.sides:
            self.guesses["sides"] = "its two values" if params.split else ", ".join(named.names)
        window, slide = params.window, params.slide
        if slide == AUTO and window != AUTO:
            slide = window if isinstance(window, str) else _USUAL_SLIDE
            self.guesses["slide"] = str(slide)
        longer = max(site.inputs.values(), key=lambda stream: stream.is_open_ended)
        window, slide, guesses = extents = extents_for(
            longer, window, slide, usual_window=10_000, usual_slide=_USUAL_SLIDE
        )
        self.guesses |= guesses | ({} if params.support else {"support": f"{USUAL_SUPPORT:g}"})
        self._rows, self.is_whole = window if isinstance(window, int) else None, extents.is_whole
        is_timed = isinstance(window, str) or isinstance(slide, str)
        by = self.guesses["order"] = params.order or (
            "row" if extents.is_whole else "time" if is_timed and not site.has_one_source else site.usual_order()
        )
        if params.split and by != "row":
            raise BoxError("with split, the baskets come in their own order; unset order", "order")
        field = "window" if isinstance(window, str) else "slide" if is_timed else "order"
        types = [require_time(named.streams[port], field) for port in PORTS if is_timed or by == "time"]
        if len({bool(each.tz) for each in types}) > 1:
            raise BoxError("only one side's times have a zone; set timezone on both sources", field)
        self.columns_read = dict.fromkeys(site.inputs, ("items",))
        self._times = {port: time_column(named.streams[port]) for port in PORTS}
        self.order, self.renumbers = Order() if params.split else Order(by, PORTS, self._times), by != "row"
        both = Stream(_TURNS, hidden_time=types[0] if is_timed else None)
        self._windows = windows = Windows(window if isinstance(window, str) else None, slide, both)
        self._schema = pa.schema([*_CONTRASTS, *([MORE_IN] if params.split or params.sides else []), *windows.columns])
        self.streams["contrasts"] = Stream(self._schema, time=windows.time)
        self._unseen = Unseen()
        self._latest, self._preview, self._sides, self._wholes = None, [], [], []
        self._tested = self._reports_left_out = self._previewed = 0

    def open(self) -> None:
        load_kernels(fisher.__name__)
        if self.is_whole:
            self._wholes = [WholeMiner() for _ in PORTS]
        else:
            self._sides = [
                ContrastSide(self._rows, is_open_ended=it.is_open_ended) for it in self._named.streams.values()
            ]

    def close(self, ending: Ending) -> None:
        for miner in self._wholes:
            miner.close()

    @after_restore
    def _check(self) -> None:
        seen = self._windows.seen
        insist(sum(side.turns.stop for side in self._sides) + sum(len(it.held) for it in self._wholes) == seen, "sides")
        insist([within(side.turns.kept(), 0, seen) for side in self._sides], "sides")

    def retune(self, fresh: Self) -> None:
        super().retune(fresh)
        self._terms, self._previewed = fresh._terms, 0

    def process(self, arrived: Batches) -> Iterator[Batches]:
        arrived = self._named.of(arrived)
        if self._named.has_left_out:
            self.notes["neither"] = f'Left out the baskets whose "{self.params.split}" is of neither side.'
        ports = [port for port in PORTS if port in arrived]
        both = by_position([self._turns(port, arrived[port]) for port in ports])
        both, seen = both.numbered_after(self._windows.seen) if self.renumbers else both, self._windows.seen
        for port in ports:
            side, baskets = PORTS.index(port), arrived[port].rows.column("items")
            self._unseen.watch(self._terms, baskets)
            if self.is_whole:
                self._wholes[side].add(baskets)
            else:
                places = np.flatnonzero(both.rows.column("side").to_numpy() == side)
                self._sides[side].add(baskets, seen + places, both.position[places])
        for part in self._windows.parts(both):
            due = self._windows.add(part)
            self.notes |= self._windows.notes
            for index in range(len(due)):
                yield from self._report(due[index])

    def finish(self) -> Output:
        return self._report(last, is_last=True) if len(last := self._windows.flush()) else {}

    def held_from(self, output: str) -> int | None:
        held = self._windows.held_from
        return self._windows.seen + 1 if held is None and self.renumbers else held

    def state_bytes(self) -> int:
        return total_bytes(self._windows, *self._sides, *self._wholes)

    def views(self) -> list[View]:
        if self._latest is not None:
            named = Table("Differences", self._named.named(self._latest), is_result=True)
            return [named, Table("Last report", self._latest)]
        if self._wholes and all(it.held for it in self._wholes) and self._windows.seen > GROWTH * self._previewed:
            self._previewed = self._windows.seen
            with suppress(TooManyItemsets):
                self._preview = [Table(PREVIEW_TITLE, self._named.named(self._estimate()), is_result=True)]
        return self._preview

    def summary(self) -> str:
        baskets = " and ".join(f"{len(miner.held):,}" for miner in self._wholes) + " baskets"
        if self._latest is None:
            return f"{baskets} so far; it reports at the end" if self._wholes else "no report yet"
        found = f"{len(self._latest):,} of the {count(self._tested, 'itemset')} tested"
        if not self._wholes:
            return f"the last report has {found}"
        return f"{found} differ between {' and '.join(self._named.names)}, in all {baskets}"

    def _estimate(self) -> pa.RecordBatch:
        """The differences so far between samples of two whole inputs, without their counts."""
        with ExitStack() as stack:
            samples = [stack.enter_context(closing(miner.thinned(PREVIEW_BASKETS))) for miner in self._wholes]
            sides: _Windows = [(miner, miner.held) for miner in samples]
            found = finished(self._differences(sides, self._terms_within(sides, MOST_SETS)))
        return pa.record_batch([found.sets, *found.measures[:-2]], names=["items", *_MEASURES])

    def _terms_within(self, sides: _Windows, most: int) -> MiningTerms:
        samples = [miner.sample(window.start, window.stop, self._terms) for miner, window in sides]
        return replace(self._terms, support=support_within(samples, self._terms, most))

    def _differences(self, sides: _Windows, terms: MiningTerms) -> Work[Differences]:
        return differences(sides, terms, self.params.significance, self.params.difference)

    def _compare(self, sides: _Windows) -> Work[Differences]:
        """A support that is not set is raised if it must be."""
        self.notes.pop("support", None)
        try:
            return (yield from self._differences(sides, self._terms))
        except TooManyItemsets:
            if self.params.support:
                raise
        terms = self._terms_within(sides, _MOST_TESTED)
        self.notes["support"] = (
            f"Chose a support of {terms.support:g}, since {USUAL_SUPPORT:g} gives too many itemsets."
        )
        return (yield from self._differences(sides, terms))

    def _turns(self, port: str, batch: Batch) -> Batch:
        sides = pa.record_batch([np.full(len(batch), PORTS.index(port))], schema=_TURNS)
        return Batch(sides, batch.position, time=times_of(batch, self._times[port]) if self._windows.timeline else None)

    def _report(self, span: Spans, *, is_last: bool = False) -> Iterator[Batches]:
        sides: _Windows = [(miner, miner.held) for miner in self._wholes]
        sides += [(side.miner, side.move(span.first[0], span.stop[0])) for side in self._sides]
        sizes = [len(window) for _, window in sides]
        self.notes.pop("empty", None)
        if 0 in sizes:
            empty = sizes.index(0)
            where = f'of "{self._named.names[empty]}"' if self.params.split else f"on the {PORTS[empty]}"
            self.notes["empty"] = f"Nothing to compare: the window has no basket {where}."
            for side in self._sides:
                side.miner.skip_to(side.turns.first)
            return
        try:
            found = yield from as_steps(self._compare(sides))
        except TooManyItemsets:
            if is_last or min(sizes) == self._rows or self._terms.least_count(min(sizes)) > EARLY_COUNT:
                raise TooManyItemsets("raise support, or set max_length") from None
            self._reports_left_out += 1
            self.notes["early"] = f"Left out {count(self._reports_left_out, 'early report')} with too many itemsets."
            return
        start = min((side.positions.kept()[0] for side in self._sides), default=span.start[0])
        covered = replace(span, first=span.stop - sum(sizes), start=np.array([start]))
        columns = [found.sets, *found.measures]
        if MORE_IN in self._schema:
            columns.append(self._named.more_in(found.measures[_MEASURES.index("difference")]))
        batch = covered.report(self._schema, columns, len(found.sets))
        self._unseen.tell(self.notes)
        self._latest, self._tested = batch.rows.select(_CONTRASTS.names), found.tested
        yield {"contrasts": batch}
