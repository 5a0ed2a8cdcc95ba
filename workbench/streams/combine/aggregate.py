"""The aggregate box."""

from collections.abc import Generator, Iterator
from dataclasses import replace
from typing import Annotated, Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from workbench.core.base.errors import BoxError
from workbench.core.base.figures import count, period, size
from workbench.core.base.kernels import Floats2, Ints, load_kernels
from workbench.core.base.state import UNSAVED, Field, after_restore, insist, sizes, stateful, within
from workbench.core.box.box import Batches, Box, Ending, Port, Site, total_bytes
from workbench.core.box.params import (
    LastWindow,
    Params,
    duration_param,
    last_window_param,
    param,
    seconds_in,
    slide_param,
    weight_param,
    window_param,
)
from workbench.core.box.roles import AnswersOnce, GoesByTime, HearsHeartbeats, ReadsColumns, Sheddable
from workbench.core.box.views import Table, View
from workbench.core.history import held_rows
from workbench.core.history.held_rows import NONE_HELD, HeldRows
from workbench.core.history.sorting import (
    ExternalSort,
    exact_quantiles,
    in_pieces,
    key_of,
    only_keys,
)
from workbench.core.rows.batch import NOT_VERTICAL, Batch, Kind, Stream, no_rows
from workbench.core.rows.columns import (
    BEFORE_ALL_TIME,
    as_matrix,
    as_text,
    choose,
    choose_numbers,
    followed_by,
    is_number,
    require,
)
from workbench.core.rows.keys import Keys, first_appearances
from workbench.core.rows.tail import RowTail, Tail
from workbench.core.rows.timeline import SECOND, time_column
from workbench.core.rows.windows import AUTO, Extent, Spans, Windows, clock_span, extents_for
from workbench.streams.combine import quantiles
from workbench.streams.combine.measures import OFFERED, GroupMeasures, highest
from workbench.streams.combine.panes import PaneRows, Panes, SavedPanes
from workbench.streams.combine.sessions import EndedSessions, Sessions
from workbench.streams.combine.stragglers import Stragglers

MAX_GROUPS = 1_000_000
MAX_BYTES = 2_000_000_000

_QUANTILE_WORK = 2_000_000
_LEAST_ROOM = 200
"""Groups that have left the window are evicted once there are this many in all."""
_GROUPS_SHOWN = 2000
"""The most groups that are shown before the end of an input that is reported whole."""
_ROWS_SHOWN = 10_000


class AggregateParams(Params):
    by: list[str] = param([], "The columns to group by.", role="column")
    measures: list[str] = param(
        ["count", "mean"],
        "Any of count, sum, mean, deviation, min, max, distinct, median, and percentiles such as p95.",
        role="offered",
    )
    columns: list[str] | None = param(None, "The columns to measure.", null="all that are numbers", role="column")
    top: int | None = param(
        None,
        "Of each report, keep the groups that are highest in its first measure: so many for each value of the columns "
        "of by before the last.",
        least=1,
        null="all",
    )
    ignore: list[str] = param([], "Columns to leave out.", role="column", rare=True)
    window: Extent | None = window_param(
        AUTO, "What each report covers. By default that is all of an input that ends, or else 1,000 rows."
    )
    slide: Extent | None = slide_param(
        None,
        "How often to report. Without a window, that is by default at the end, or every 1,000 rows of a live or "
        "endless stream.",
        null="the window",
    )
    gap: float | str | None = duration_param(
        None, "Report sessions: a group's ends once it has had no row for longer than this.", least=0.001, null="none"
    )
    last_window: LastWindow = last_window_param()
    lateness: float | str | None = duration_param(
        None,
        "How long a window of time waits for the late rows of a live stream.",
        null="half a slide, from 5 s to 1 min, and longer if rows prove later",
    )
    weight: float | None = weight_param()


_ADDED: dict[str, Any] = {"held": NONE_HELD, "shown": None, "unshown": 0, "stragglers": None, "sessions": None}


@stateful("aggregate", version=5, upgrade=lambda fields, _: _ADDED | fields)
class AggregateGroups(ReadsColumns, AnswersOnce, GoesByTime, HearsHeartbeats, Sheddable, Box[AggregateParams]):
    """Counts, sums and averages groups of rows over a whole file or a window.

    Each report has a row for each group, sorted by group, with `count` and a column such as `price_mean` for each
    column and measure. Missing values are passed over, but are a group of their own in `by`. `deviation` is that of a
    sample. Quantiles are exact, and linear between ranks. With windows of time, a row that has no time, or is later on
    a live stream than `lateness`, is left out and goes to `late`. With a `gap`, each row is a session.
    """

    name = "aggregate"
    family = "Combine"
    icon = "sigma"
    params_model = AggregateParams
    inputs = (Port("rows", "Any stream but vertical rows.", NOT_VERTICAL),)
    outputs = (
        Port("groups", "The columns of by, the measures, window_start and window_end.", (Kind.ROWS,)),
        Port("late", "Rows that were left out, with the input's columns.", (Kind.ROWS,)),
    )
    sampled_port, sensitivity = "rows", 1.0

    _windows: Annotated[Windows, Field("windows")]
    _stragglers: Annotated[Stragglers | None, Field("stragglers")]
    _sessions: Annotated[Sessions | None, Field("sessions")]
    """With a gap, these take the place of the windows."""
    _keys: Annotated[Keys, Field("keys")]
    _key_rows: Annotated[RowTail, Field("key_rows")]
    """Each group's values of `by`."""
    _kept: Annotated[tuple[Tail, Tail, Tail], Field("kept")]
    """The group, values and weight of each row in the window, if panes are not enough."""
    _held: Annotated[HeldRows, Field("held")]
    """The groups and values before those that are kept, if the input is reported whole."""
    _latest: Annotated[pa.RecordBatch | None, Field("latest", schema=lambda self: self._schema)]
    _shown: Annotated[pa.RecordBatch | None, Field("shown", schema=lambda self: self._schema)]
    """The newest rows of all the reports, if the input ends and has several, and next how many came before those."""
    _unshown: Annotated[int, Field("unshown")]
    _reports: Annotated[int, Field("reports")]
    _panes: Annotated[Panes, UNSAVED]
    _room: Annotated[int, UNSAVED]

    def __init__(self, params: AggregateParams, site: Site) -> None:
        super().__init__(params, site)
        stream = site.inputs["rows"]
        require(stream, params.by, "by")
        self.choices["measures"] = list(OFFERED)
        self._by, self._measures = list(dict.fromkeys(params.by)), GroupMeasures(params.measures)
        self._shares = self._measures.shares
        self._columns = self._measured(stream)
        window, slide, guesses = extents = extents_for(stream, params.window, params.slide)
        in_order, gap = replace(stream, live=False), round(seconds_in(params.gap or 0) * SECOND)
        if params.top and (gap or not self._by):
            raise BoxError("top ranks the groups of a report, so it needs by, and no gap", "top")
        if gap and (params.window not in (AUTO, None) or params.slide is not None):
            raise BoxError("sessions end by themselves, so set gap or else window and slide", "gap")
        self.guesses |= {} if gap else guesses
        self.is_whole = extents.is_whole and not gap
        self._sessions = Sessions(gap, in_order, self._by, len(self._columns), self._shares) if gap else None
        self._windows = windows = Windows(window, slide, in_order, ends_full=params.last_window == "full")
        self._stragglers, cutter = None, self._cutter
        self.timed_ports = {"rows": time_column(stream)} if cutter.timeline else {}
        if stream.live and cutter.timeline and params.lateness != 0:
            lateness = None if params.lateness is None else round(seconds_in(params.lateness) * SECOND)
            self._stragglers, self.wants_heartbeats = Stragglers(stream, gap or clock_span(slide), lateness), True
            self._tell_lateness()
        own, keys = (
            self._measures.fields(list(map(stream.schema.field, self._columns))),
            [stream.schema.field(name) for name in self._by],
        )
        renamed = list(followed_by([*own, *cutter.columns], keys))[len(own) + len(cutter.columns) :]
        self._schema, self._key_schema = pa.schema([*renamed, *own, *cutter.columns]), pa.schema(keys)
        bounds, names = (tuple(column.name for column in it) for it in (cutter.columns, renamed))
        self.streams["groups"] = Stream(self._schema, bookkeeping=bounds, time=cutter.time, keys=names)
        self.streams["late"] = replace(stream, kind=Kind.ROWS, about=None, charted=())
        self.columns_read, self.passing_outputs = {"rows": self._columns}, ("late",) if cutter.timeline else ()
        # A last window of rows may begin in the middle of a pane.
        self._keeps_rows = bool(len(self._shares) or windows.rows)
        self._keys, self._key_rows = Keys(nulls_match=True), RowTail(self._key_schema)
        self._kept = (Tail(np.int64), Tail(np.float64, len(self._columns)), Tail(np.float64))
        self._held = HeldRows(Stream(only_keys(np.empty(0, np.int64), *self._kept[1].kept().T).rows.schema))
        self._latest, self._unshown = None, 0
        self._shown = None if self.is_whole or stream.is_open_ended else no_rows(self._schema)
        self._reports, self._room = 0, _LEAST_ROOM

    @property
    def _cutter(self) -> Windows | Sessions:
        return self._windows if self._sessions is None else self._sessions

    def _measured(self, stream: Stream) -> list[str]:
        params = self.params
        if "distinct" in self._measures.names:
            return choose(stream, params.columns, [*params.ignore, *([] if params.columns else self._by)])
        has_numbers = any(
            is_number(c.type) and c.name not in (*self._by, *params.ignore, *stream.bookkeeping) for c in stream.schema
        )
        if not self._measures.names or not (has_numbers or params.columns or "measures" in params.model_fields_set):
            if "count" not in params.measures:
                raise BoxError("choose at least one measure", "measures")
            return []
        return choose_numbers(stream, params.columns, [*params.ignore, *([] if params.columns else self._by)])

    def open(self) -> None:
        self._panes = Panes(len(self._columns))
        if len(self._shares):
            load_kernels(quantiles.__name__)
        if self._sessions is not None:
            load_kernels(Sessions.__module__)

    def close(self, ending: Ending) -> None:
        self._held.clear()

    @sizes
    def _sizes(self) -> dict[str, int]:
        return {"groups": len(self._keys)}

    @property
    def _saved_panes(self) -> Annotated[SavedPanes, Field("panes")]:
        return self._panes.saved()

    @_saved_panes.setter
    def _saved_panes(self, saved: SavedPanes) -> None:
        self._panes.load(saved, self._windows.seen, len(self._keys))

    @after_restore
    def _check(self) -> None:
        windows, groups = self._windows, len(self._keys)
        insist(self._by or groups <= 1, "keys")
        insist((self._key_rows.first, self._key_rows.stop) == (0, groups if self._by else 0), "key_rows")
        needed = (windows.oldest + self._held.rows, windows.seen) if self._keeps_rows else (0, 0)
        insist([tail.first == self._kept[0].first and tail.covers(*needed) for tail in self._kept], "kept")
        insist(within(self._kept[0].kept(), 0, groups), "kept")
        insist(all(within(key_of(batch), 0, groups) for batch in self._held), "held")

    def process(self, arrived: Batches) -> Iterator[Batches]:
        if self._stragglers is None or not len(batch := arrived["rows"].part(0)):
            return self._count(arrived["rows"].part(0))
        self._stragglers.add(batch)
        self._tell_lateness()
        if self._stragglers.nbytes > MAX_BYTES:
            raise BoxError(f"it would have to hold over {size(MAX_BYTES)}; set a shorter lateness", "lateness")
        return self._count(self._stragglers.release())

    def hear_heartbeat(self, stamp: int) -> Iterator[Batches]:
        timeline = self._cutter.timeline
        assert self._stragglers is not None and timeline is not None
        self._stragglers.holding.hear(stamp)
        yield from self._count(self._stragglers.release())
        if self._sessions is not None:
            yield self._report_sessions(self._sessions.end_by(self._stragglers.holding.frontier))
        elif not self._windows.every:
            due = self._windows.close_before(timeline.reading_at(self._stragglers.holding.frontier))
            if len(due):
                yield from self._reports_of(self._kept_from(self._windows.seen), due)

    def _tell_lateness(self) -> None:
        if self._stragglers is not None and self.params.lateness is None:
            self.guesses["lateness"] = period(self._stragglers.holding.lateness / SECOND)

    def _count(self, batch: Batch | None) -> Iterator[Batches]:
        if batch is None:
            return
        timeline = self._cutter.timeline
        if timeline and len(batch) and (is_late := timeline.read(batch)[1]).any():
            timeline.count_late(batch, is_late)
            self.rejected += int(is_late.sum())
            self.notes |= timeline.note("left out", "raise lateness" if self._stragglers else "put a reorder box first")
            yield {"late": batch.keep(is_late)}
            batch = batch.keep(~is_late)
        if len(batch) and self._sessions is not None:
            yield self._report_sessions(self._sessions.add(batch, self._measures.matrix(batch.rows)))
        elif len(batch):
            for part in self._windows.parts(batch):
                yield from self._take(part)

    def finish(self) -> Iterator[Batches]:
        if self._stragglers is not None:
            yield from self._count(self._stragglers.release(is_all=True))
        if self._sessions is not None:
            yield self._report_sessions(self._sessions.end_by(-BEFORE_ALL_TIME))
            return
        ranked = (yield from self._quantiles_on_disk()) if self._held.rows else None
        last, first = self._windows.flush(), self._windows.seen
        if len(last) and self._windows.rows:
            first = int(last.first[0])
            self._panes = Panes(len(self._columns), first)
        yield from self._reports_of(self._kept_from(first), last, ranked)

    def _kept_from(self, first: int) -> PaneRows:
        groups, values, weights = (tail.kept()[first - tail.first :] for tail in self._kept)
        self._panes.make_room(rows := PaneRows(first, groups, values, weights, np.zeros_like(groups)), len(self._keys))
        return rows

    def held_from(self, output: str) -> int | None:
        waiting = self._stragglers.held_from if self._stragglers else None
        return (self._cutter.held_from if output == "groups" else None) or waiting

    def state_bytes(self) -> int:
        waiting = self._stragglers.nbytes if self._stragglers else 0
        return waiting + total_bytes(self._cutter, self._panes, self._keys, self._key_rows, self._held, *self._kept)

    def views(self) -> list[View]:
        rows = self._so_far() if self.is_whole and self._latest is None and self._windows.seen else self._latest
        if rows is None:
            return []
        if self.is_whole:
            return [Table("All rows", rows, is_result=True)]
        names = sorted(self._schema.names, key=lambda name: name != self._cutter.time)
        last = Table("Last window", rows.select(names), is_result=self._shown is None)
        if self._shown is None:
            return [last]
        return [Table("Windows", self._shown.select(names), is_result=True, earlier=self._unshown), last]

    def summary(self) -> str:
        rows = count(self._cutter.seen + len(self._stragglers.holding if self._stragglers else ()), "row")
        if self._sessions is not None:
            return f"{count(self._reports, 'session')} in {rows}; {len(self._sessions):,} open"
        if self.is_whole:
            return f"{count(len(self._keys), 'group')} in {f'{rows} so far' if self._latest is None else f'all {rows}'}"
        if self._latest is None:
            return f"no report yet, after {rows}"
        return f"{count(self._reports, 'report')}; the last has {count(len(self._latest), 'group')}"

    def _so_far(self) -> pa.RecordBatch:
        """The first groups, without their quantiles, which would take a pass over the rows."""
        saved = self._panes.saved()
        lines, groups = saved.statistics[:_GROUPS_SHOWN], saved.groups[:_GROUPS_SHOWN]
        unknown = np.full((len(groups), len(self._columns) * len(self._shares)), np.nan)
        columns = self._in_order(lines, groups, unknown, np.array([len(groups)]))
        return pa.record_batch(columns, names=self._schema.names[: len(columns)])

    def _take(self, batch: Batch) -> Iterator[Batches]:
        windows, known = self._windows, len(self._keys)
        groups = self._keys.encode(batch.rows, self._by)
        if self._by and len(self._keys) > known:
            self._key_rows.append(batch.rows.select(self._by).take(first_appearances(groups, known)))
        origin, due = windows.seen, windows.add(batch)
        rows = PaneRows(origin, groups, self._measures.matrix(batch.rows), batch.weights(), windows.panes(len(batch)))
        if self._keeps_rows:
            for tail, entries in zip(self._kept, (rows.groups, rows.values, rows.weights), strict=True):
                tail.append(entries)
        self._panes.make_room(rows, len(self._keys))
        yield from self._reports_of(rows, due)
        self._panes.fold_rest(rows, windows.oldest)
        for tail in self._kept:
            tail.forget(windows.oldest)
        if not self.is_whole:
            self._stay_in_bounds()
        elif self._kept[0].kept().nbytes * (2 + len(self._columns)) > held_rows.BUDGET:
            self._hold_kept()
        if self.state_bytes() > MAX_BYTES:
            cure = "group by less" if self.is_whole else "set a smaller window"
            raise BoxError(f"it would have to keep over {size(MAX_BYTES)}; {cure}, or set columns", "window")

    def _hold_kept(self) -> None:
        groups, values, _ = (tail.kept() for tail in self._kept)
        self._held.add(only_keys(groups.copy(), *values.T.copy()))
        for tail in self._kept:
            tail.forget(tail.stop)

    def _quantiles_on_disk(self) -> Generator[Batches, None, Floats2]:
        """For each group, each share of one column after another."""
        self._hold_kept()
        width, slots = len(self._columns), len(self._keys) * len(self._columns)
        counts = np.zeros(slots, np.int64)
        with ExternalSort(2) as sort:
            for batch in in_pieces(self._held.drain()):
                values = as_matrix(batch.rows, batch.rows.schema.names[1:])
                rows, columns = np.nonzero(~np.isnan(values))
                slot = key_of(batch)[rows] * width + columns
                np.add.at(counts, slot, 1)
                sort.add(only_keys(slot.astype(np.min_scalar_type(slots)), values[rows, columns]))
                yield {}
            found = yield from exact_quantiles(sort, counts, self._shares)
        return found.reshape(len(self._keys), -1)

    def _stay_in_bounds(self) -> None:
        if len(self._keys) > self._room:
            kept = np.zeros(len(self._keys), np.bool_)
            kept[self._panes.groups] = kept[self._kept[0].kept()] = True
            if kept.sum() > MAX_GROUPS:
                raise BoxError(f"a window has over {MAX_GROUPS:,} groups; group by less, or set a smaller window", "by")
            codes, keys = self._keys.keep(kept), self._key_rows.take(np.flatnonzero(kept))
            self._panes.renumber(codes)
            self._kept[0].kept()[:] = codes[self._kept[0].kept()]
            self._key_rows, self._room = RowTail(self._key_schema), max(_LEAST_ROOM, 2 * len(keys))
            self._key_rows.append(keys)
        if self._keeps_rows:
            self._windows.check_size()

    def _reports_of(self, rows: PaneRows, due: Spans, ranked: Floats2 | None = None) -> Iterator[Batches]:
        """`ranked` has the quantiles of each group, if they are known already."""
        while len(due):
            work = (due.stop - due.first)[:10_000].cumsum() * len(self._shares) * len(self._columns)
            most = max(1, int(np.searchsorted(work, _QUANTILE_WORK)))
            lines, groups, ends = self._panes.report(rows, due.first[:most], due.stop[:most])
            done, due, lengths = due[: len(ends)], due[len(ends) :], np.diff(ends, prepend=0)
            own = self._quantiles(done, groups, ends) if ranked is None else ranked[groups]
            columns = self._in_order(lines, groups, own, lengths)
            if self.params.top:
                columns, lengths = highest(columns, lengths, len(self._by), self._measures.first, self.params.top)
            report = done.report(self._schema, columns, lengths)
            self._reports, self._latest = self._reports + len(done), report.rows.slice(len(report) - lengths[-1])
            yield self._show(report)

    def _report_sessions(self, ended: EndedSessions) -> Batches:
        if not len(ended.position):
            return {}
        columns = [*ended.keys, *self._measures.of(ended.statistics, ended.ranked), *ended.bounds]
        rows = pa.record_batch(columns, schema=self._schema)
        self._reports, self._latest = self._reports + len(rows), rows[-1:]
        return self._show(Batch(rows, ended.position))

    def _show(self, report: Batch) -> Batches:
        if self._shown is not None:
            self._unshown += max(0, len(self._shown) + len(report) - _ROWS_SHOWN)
            self._shown = pa.concat_batches([self._shown, report.rows[-_ROWS_SHOWN:]])[-_ROWS_SHOWN:]
        return {"groups": report}

    def _in_order(self, lines: Floats2, groups: Ints, ranked: Floats2, lengths: Ints) -> list[pa.Array]:
        """The keys and the measures of reports with so many lines each, sorted by group within a report."""
        columns = self._measures.of(lines, ranked)
        if not self._by:
            return columns
        keys = self._key_rows.take(groups).columns
        sortable = [
            np.repeat(np.arange(len(lengths)), lengths),
            *(as_text(k) if k.type.num_fields else k for k in keys),
        ]
        names = list(map(str, range(len(sortable))))
        order = pc.sort_indices(pa.record_batch(sortable, names=names), [(name, "ascending") for name in names])
        return [column.take(order) for column in (*keys, *columns)]

    def _quantiles(self, spans: Spans, groups: Ints, ends: Ints) -> Floats2:
        if not len(self._shares):
            return np.empty((0, 0))
        codes, values, _ = self._kept
        bounds = (np.maximum(spans.first - codes.first, 0), spans.stop - codes.first)
        return quantiles.quantiles(values.kept(), codes.kept(), *bounds, groups, ends, self._shares, len(self._keys))
