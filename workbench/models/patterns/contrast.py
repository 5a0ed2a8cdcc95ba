"""The contrast box."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Annotated, Literal, Self

import numpy as np
import pyarrow as pa

from workbench.core.base.errors import BoxError
from workbench.core.base.figures import count
from workbench.core.base.kernels import load_kernels
from workbench.core.base.state import Field, after_restore, insist, stateful, within
from workbench.core.box.box import Batches, Box, Order, Port, Site, total_bytes
from workbench.core.box.params import param, slide_param, window_param
from workbench.core.box.roles import NumbersRows
from workbench.core.box.views import Table, View
from workbench.core.rows.batch import Batch, Kind, Stream, by_position
from workbench.core.rows.columns import ITEMS
from workbench.core.rows.timeline import require_time, time_column, times_of
from workbench.core.rows.windows import Extent, Spans, Windows
from workbench.models.patterns import fisher
from workbench.models.patterns.baskets import MAX_ITEMSETS, TooManyItemsets
from workbench.models.patterns.differences import ContrastSide, differences
from workbench.models.patterns.miner import EARLY_COUNT, Unseen, baskets_port
from workbench.models.patterns.query import ConstraintParams, MiningTerms, support_param

_PORTS = ("left", "right")
_MEASURES = ("support_left", "support_right", "difference", "p_value")
_CONTRASTS = pa.schema(
    {"items": ITEMS, **dict.fromkeys(_MEASURES, pa.float64()), "count_left": pa.int64(), "count_right": pa.int64()}
)
_TURNS = pa.schema({"side": pa.int64()})


class ContrastParams(ConstraintParams):
    support: float = support_param("The least share of the baskets, on either side, that a set must be in.")
    significance: float = param(
        0.05, "The most chance that a report has any set that does not really differ.", above=0, most=1, live=True
    )
    difference: float = param(0.0, "The least gap between a set's two supports.", least=0, most=1, live=True)
    window: Extent | None = window_param(10_000, "How many recent baskets of each side a report covers.")
    slide: Extent = slide_param(
        1000, "How often to report, counting both sides. If it is left unset, a window of time is its own slide."
    )
    top: int | None = param(
        None, "Report only this many sets, those that differ most.", least=1, most=MAX_ITEMSETS, null="all", live=True
    )
    order: Literal["row", "time", "arrival"] | None = param(
        None, "How the sides take turns: by row number, by time, or as they come.", null="what suits them", rare=True
    )


@stateful("contrast")
class Contrast(NumbersRows, Box[ContrastParams]):
    """Finds the itemsets whose support differs significantly between two streams of baskets.

    Every set that is frequent on either side gets Fisher's exact test, and `p_value` is adjusted for how many were
    tested, by Holm's method. `difference` is the left's support less the right's, and the widest gaps come first. In
    any order but `row`, `window_start` and `window_end` count the baskets of both sides.
    """

    name = "contrast"
    family = "Patterns"
    icon = "compare-horizontal"
    params_model = ContrastParams
    inputs = (baskets_port("left"), baskets_port("right", "Others to compare them with."))
    outputs = (Port("contrasts", f"{', '.join(_CONTRASTS.names)} and the window.", (Kind.ROWS,)),)

    _windows: Annotated[Windows, Field("windows")]
    _sides: Annotated[list[ContrastSide], Field("sides")]
    _unseen: Annotated[Unseen, Field("unseen")]
    _latest: Annotated[pa.RecordBatch | None, Field("latest", schema=lambda _: _CONTRASTS)]
    _tested: Annotated[int, Field("tested")]
    _reports_left_out: Annotated[int, Field("reports_left_out")]

    def __init__(self, params: ContrastParams, site: Site) -> None:
        super().__init__(params, site)
        self._terms = MiningTerms.of(params, params.support)
        window, slide = params.window, params.slide
        if isinstance(window, str) and "slide" not in params.model_fields_set:
            slide = self.guesses["slide"] = window
        is_timed = isinstance(window, str) or isinstance(slide, str)
        by = self.guesses["order"] = params.order or (
            "time" if is_timed and not site.has_one_source else site.usual_order()
        )
        field = "window" if isinstance(window, str) else "slide" if is_timed else "order"
        types = [require_time(site.inputs[port], field) for port in _PORTS if is_timed or by == "time"]
        if len({bool(each.tz) for each in types}) > 1:
            raise BoxError("only one side's times have a zone; set timezone on both sources", field)
        self._times = {port: time_column(site.inputs[port]) for port in _PORTS}
        self.order, self.renumbers = Order(by, _PORTS, self._times), by != "row"
        both = Stream(_TURNS, hidden_time=types[0] if is_timed else None)
        self._windows = windows = Windows(window if isinstance(window, str) else None, slide, both)
        self._schema = pa.schema([*_CONTRASTS, *windows.columns])
        self.streams["contrasts"] = Stream(self._schema, time=windows.time)
        self._unseen = Unseen()
        self._latest = None
        self._tested = self._reports_left_out = 0

    def open(self) -> None:
        load_kernels(fisher.__name__)
        rows = self.params.window if isinstance(self.params.window, int) else None
        self._sides = [ContrastSide(rows, is_open_ended=self.site.inputs[port].is_open_ended) for port in _PORTS]

    @after_restore
    def _check(self) -> None:
        seen = self._windows.seen
        insist(sum(side.turns.stop for side in self._sides) == seen, "sides")
        insist([within(side.turns.kept(), 0, seen) for side in self._sides], "sides")

    def retune(self, fresh: Self) -> None:
        super().retune(fresh)
        self._terms = fresh._terms

    def process(self, arrived: Batches) -> Iterator[Batches]:
        ports = [port for port in _PORTS if port in arrived]
        both = by_position([self._turns(port, arrived[port]) for port in ports])
        both, seen = both.numbered_after(self._windows.seen) if self.renumbers else both, self._windows.seen
        for port in ports:
            side, baskets = self._sides[_PORTS.index(port)], arrived[port].rows.column("items")
            places = np.flatnonzero(both.rows.column("side").to_numpy() == _PORTS.index(port))
            side.add(baskets, seen + places, both.position[places])
            self._unseen.watch(self._terms, baskets)
        for part in self._windows.parts(both):
            due = self._windows.add(part)
            self.notes |= self._windows.notes
            yield from (self._report(due[index]) for index in range(len(due)))

    def finish(self) -> Batches:
        return self._report(last, is_last=True) if len(last := self._windows.flush()) else {}

    def held_from(self, output: str) -> int | None:
        held = self._windows.held_from
        return self._windows.seen + 1 if held is None and self.renumbers else held

    def state_bytes(self) -> int:
        return total_bytes(self._windows, *self._sides)

    def views(self) -> list[View]:
        return [] if self._latest is None else [Table("Last report", self._latest, is_result=True)]

    def summary(self) -> str:
        if self._latest is None:
            return "no report yet"
        return f"the last report has {len(self._latest):,} of the {count(self._tested, 'itemset')} tested"

    def _turns(self, port: str, batch: Batch) -> Batch:
        sides = pa.record_batch([np.full(len(batch), _PORTS.index(port))], schema=_TURNS)
        return Batch(sides, batch.position, time=times_of(batch, self._times[port]) if self._windows.timeline else None)

    def _report(self, span: Spans, *, is_last: bool = False) -> Batches:
        windows = [side.move(span.first[0], span.stop[0]) for side in self._sides]
        sizes, terms, params = list(map(len, windows)), self._terms, self.params
        self.notes.pop("empty", None)
        if 0 in sizes:
            self.notes["empty"] = f"Nothing to compare: the window has no basket on the {_PORTS[sizes.index(0)]}."
            for side, window in zip(self._sides, windows, strict=True):
                side.miner.skip_to(window.start)
            return {}
        try:
            found = differences(self._sides, windows, terms, params.significance, params.difference)
        except TooManyItemsets:
            if is_last or min(sizes) == params.window or terms.least_count(min(sizes)) > EARLY_COUNT:
                raise TooManyItemsets("raise support, or set max_length") from None
            self._reports_left_out += 1
            self.notes["early"] = f"Left out {count(self._reports_left_out, 'early report')} with too many itemsets."
            return {}
        start = min(side.positions.kept()[0] for side in self._sides)
        covered = replace(span, first=span.stop - sum(sizes), start=np.array([start]))
        batch = covered.report(self._schema, [found.sets, *found.measures], len(found.sets))
        self._unseen.tell(self.notes)
        self._latest, self._tested = batch.rows.select(_CONTRASTS.names), found.tested
        return {"contrasts": batch}
