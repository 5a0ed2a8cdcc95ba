"""The contrast box."""

from collections.abc import Iterator
from dataclasses import replace
from fractions import Fraction
from typing import Literal, Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from workbench.core.base.errors import BoxError
from workbench.core.base.figures import count
from workbench.core.base.kernels import Ints, load_kernels
from workbench.core.box.box import Batches, Box, Order, Port, Site, total_bytes
from workbench.core.box.params import param, slide_param, window_param
from workbench.core.box.roles import NumbersRows
from workbench.core.box.views import Table, View
from workbench.core.rows.batch import Batch, Kind, Stream, by_position
from workbench.core.rows.columns import ITEMS
from workbench.core.rows.tail import Tail
from workbench.core.rows.timeline import require_time, time_column, times_of
from workbench.core.rows.windows import Extent, Spans, Windows
from workbench.models.patterns import fisher, recount
from workbench.models.patterns.answers import Answer, as_sets, best, keys_of
from workbench.models.patterns.baskets import MAX_ITEMSETS, TooManyItemsets
from workbench.models.patterns.miner import EARLY_COUNT, Unseen, baskets_port
from workbench.models.patterns.query import ConstraintParams, Terms, support_param
from workbench.models.patterns.sliding import Sliding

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


class _Side:
    """`turns` has the place of each recent basket among those of both sides."""

    def __init__(self, window: int | None, stream: Stream) -> None:
        self.sliding = Sliding(window, is_open_ended=stream.is_open_ended)
        self.turns, self.positions = Tail(np.int64), Tail(np.int64)
        self._window = window

    @property
    def nbytes(self) -> int:
        return total_bytes(self.sliding, self.turns, self.positions)

    def move(self, span: Spans) -> tuple[int, int]:
        """Its own baskets in this report."""
        first, stop = (self.turns.first + np.searchsorted(self.turns.kept(), [span.first[0], span.stop[0]])).tolist()
        first = max(first, stop - (self._window or stop))
        self.turns.forget(first)
        self.positions.forget(first)
        return first, stop

    def counts(self, sets: pa.ListArray, mined: Answer, first: int, stop: int) -> Ints:
        places = pc.index_in(keys_of(sets), keys_of(mined.items)).fill_null(-1).to_numpy()
        counts, missing = np.append(mined.counts, 0)[places], np.flatnonzero(places < 0)
        counts[missing] = recount.counts_of(self.sliding.baskets, first, stop, sets.take(missing))
        return counts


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

    def __init__(self, params: ContrastParams, site: Site) -> None:
        super().__init__(params, site)
        self._terms = replace(Terms.of(params, params.support), top=None)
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
        self._latest: pa.RecordBatch | None = None
        self._tested = self._reports_left_out = 0

    def open(self) -> None:
        load_kernels(fisher.__name__)
        rows = self.params.window if isinstance(self.params.window, int) else None
        self._sides = [_Side(rows, self.site.inputs[port]) for port in _PORTS]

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
            side.sliding.add(baskets)
            side.turns.append(seen + places)
            side.positions.append(both.position[places])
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
        ranges, terms = [side.move(span) for side in self._sides], self._terms
        sizes = [stop - first for first, stop in ranges]
        self.notes.pop("empty", None)
        if 0 in sizes:
            self.notes["empty"] = f"Nothing to compare: the window has no basket on the {_PORTS[sizes.index(0)]}."
            for side, (first, _) in zip(self._sides, ranges, strict=True):
                side.sliding.skip_to(first)
            return {}
        try:
            mined = [side.sliding.mine(*each, terms) for side, each in zip(self._sides, ranges, strict=True)]
        except TooManyItemsets:
            if is_last or min(sizes) == self.params.window or terms.least_count(min(sizes)) > EARLY_COUNT:
                raise TooManyItemsets("raise support, or set max_length") from None
            self._reports_left_out += 1
            self.notes["early"] = f"Left out {count(self._reports_left_out, 'early report')} with too many itemsets."
            return {}
        only_right = pc.invert(pc.is_in(keys_of(mined[1].items), keys_of(mined[0].items)))
        sets = pa.concat_arrays([mined[0].items, mined[1].items.filter(only_right)])
        left, right = (
            side.counts(sets, found, *each) for side, found, each in zip(self._sides, mined, ranges, strict=True)
        )
        chances = fisher.holm(fisher.p_values(left, sizes[0], right, sizes[1]))
        gaps = left * sizes[1] - right * sizes[0]
        least_gap = -(-Fraction(repr(self.params.difference)) * sizes[0] * sizes[1] // 1)
        is_accepted = np.asarray(pc.is_in(keys_of(sets), keys_of(as_sets(terms.accepted))))
        places = np.flatnonzero((chances <= self.params.significance) & (np.abs(gaps) >= max(1, least_gap)))
        places = places[best(sets.take(places), np.abs(gaps[places]), self.params.top or len(sets))]
        places = np.append(np.flatnonzero(is_accepted), places[~is_accepted[places]])
        measures = (left / sizes[0], right / sizes[1], gaps / (sizes[0] * sizes[1]), chances, left, right)
        start = min(side.positions.kept()[0] for side in self._sides)
        covered = replace(span, first=span.stop - sum(sizes), start=np.array([start]))
        batch = covered.report(self._schema, [sets.take(places), *(each[places] for each in measures)], len(places))
        self._unseen.tell(self.notes)
        self._latest, self._tested = batch.rows.select(_CONTRASTS.names), len(sets)
        return {"contrasts": batch}
