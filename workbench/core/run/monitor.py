"""Watching an engine: chart histories, each box's state and latest rows, and snapshots of them."""

import time
from collections import Counter, deque
from collections.abc import Callable, Collection, Iterator, Mapping
from dataclasses import replace
from functools import partial
from typing import Any, TypeVar

import numpy as np
import psutil

from workbench.core.base.errors import explain
from workbench.core.base.figures import count, listing
from workbench.core.base.kernels import Floats2, Ints
from workbench.core.box.marks import Changes, told_apart
from workbench.core.box.roles import Connects, as_role, has_effects
from workbench.core.box.source import Source
from workbench.core.box.views import ByKey, Curves, Series, Table, View
from workbench.core.engine.engine import Engine
from workbench.core.engine.node import Node
from workbench.core.flow.flow import Arrow
from workbench.core.rows.batch import Batch
from workbench.core.run.branches import slowest_progress
from workbench.core.run.charts import changes_by_row
from workbench.core.run.discretion import Discretion
from workbench.core.run.forecast import Forecast
from workbench.core.run.openings import Openings
from workbench.core.run.recent import RecentRows
from workbench.core.run.score_history import ScoreHistory, scored_in
from workbench.core.run.shares import view_with_shares
from workbench.core.run.snapshot import BoxStatus, Phase, Queued, Scores, Snapshot, State

T = TypeVar("T")
_Totals = dict[str, tuple[int, float]]
"""The rows that each box has taken, and the seconds that it has worked."""

MAX_K_MARKS = 200
_ONE_DRAG_SECONDS = 0.25
_RECENT_SECONDS = 2.0
_PROCESSOR_SECONDS = 0.4
_IDLE_SECONDS = 0.2
"""After this long with nothing to do, the response time curve gets a gap."""


def _engine_notes(node: Node, engine: Engine) -> Iterator[str]:
    """What the engine has to say of a box."""
    sampler = node.sampler
    if node in engine.abandoned:
        yield "It was stopped in the middle of a long step, so it has no result to show."
    if node.predecessor is not None:
        yield "It starts once the rows that came before the edit have been dealt with."
    if sampler.shed:
        yield f"Shed {sampler.shed:,} of {count(node.meter.rows_in, 'row')} to keep up."
    shedders = sorted(each.name for each in node.edges.ancestors if each.sampler.shed)
    if shedders or (sampler.shed and sampler.sensitivity):
        before = f", as rows were shed at {listing(shedders)}" if shedders else ""
        scaled = " Any counts in them are scaled up." if sampler.sensitivity else ""
        yield f"Its results are from a sample{before}.{scaled}"


def _by_time(view: View, knots: Floats2) -> View:
    if isinstance(view, ByKey) and view.views and isinstance(view.views[0], Curves):
        return replace(view, views=tuple(_by_time(own, knots) for own in view.views))
    return view.by_time(knots) if isinstance(view, Curves) else view


class Monitor:
    """A monitor lives on the engine's thread, and keeps up to `kept_rows` of each output.

    Views are given the rows and models behind them only if it `is_local`, since those are too large to send.
    """

    def __init__(self, engine: Engine, kept_rows: int, *, is_local: bool = True) -> None:
        self._engine = engine
        self.forecast: Forecast | None = None
        self._discretion = Discretion(engine.plan)
        self._process = psutil.Process()
        self._response, self._mean_response = Series(), Series()
        self._responses_before_k = (0, 0.0)
        self._memory = {name: Series() for name in ("queues", "model state", "process")}
        self._processor = {"engine": Series(), "process": Series()}
        self._clocks = self._read_clocks()
        self._scores: dict[tuple[str, str], tuple[str, ScoreHistory]] = {}
        """A label and a history for each stream of scores and model in it."""
        self._find_scores()
        self._recent = RecentRows(kept_rows) if kept_rows else None
        self._openings = Openings(engine, self._recent) if self._recent and is_local else None
        self._totals: deque[tuple[float, _Totals]] = deque([(engine.began, self._totals_now())])
        self._k_marks: deque[tuple[float, int]] = deque(maxlen=MAX_K_MARKS)
        self._changes: dict[str, Ints] = {}
        """For each detector, the rows of the changes that are marked."""
        self._marked: dict[str, list[tuple[View, View]]] = {}
        """Each box's last views, as it gave them and with their shares marked."""
        self._sampled_at = -1.0
        self._responses_sampled = (0, 0.0)
        self._highest_queue = self._unbroken_samples = 0
        self._first_rows_at: dict[str, float] = {}
        self._last_rows = {name: (node.meter.rows_in, engine.began) for name, node in engine.nodes.items()}
        """How many rows each box had taken at the last snapshot, and when that number last changed."""
        self._first_shares = engine.progress() if engine.began else {}
        engine.listeners.append(self._note)

    def mark_k(self, k: int) -> None:
        """Changes that follow each other closely, as in one drag of the slider, leave one mark."""
        now = self._engine.now
        if self._k_marks and now - self._k_marks[-1][0] < _ONE_DRAG_SECONDS:
            self._k_marks.pop()
        self._k_marks.append((now, k))
        self._responses_before_k = (self._engine.response.rows, self._engine.response.total)

    def histories_of(self, boxes: Collection[str]) -> dict[tuple[str, str], Any]:
        """These boxes' scores so far, for `after_edit` on the worker that they move to."""
        return {key: each for key, each in self._scores.items() if key[0].partition(".")[0] in boxes}

    def after_edit(self, before: Mapping[str, Node], histories: Mapping[tuple[str, str], Any] | None = None) -> None:
        """Forget the rows and rates of boxes that have gone or started afresh. Their curves go on."""
        nodes = self._engine.nodes
        for name in (name for name, node in before.items() if nodes.get(name) is not node):
            self._first_rows_at.pop(name, None)
            self._changes.pop(name, None)
            self._marked.pop(name, None)
            self._first_shares.pop(name, None)
            for _, totals in self._totals:
                totals.pop(name, None)
            if self._recent is not None:
                self._recent.forget(name)
            if self._openings is not None:
                self._openings.forget(name)
        streams = {stream.name: stream for node in nodes.values() for stream in node.box.streams.values()}
        known = {**self._scores, **(histories or {})}
        self._scores = {key: each for key, each in known.items() if each[1].suits(streams.get(key[0]))}
        for _, totals in self._totals:
            totals |= {
                name: it for name, it in self._totals_now().items() if histories is not None and name not in totals
            }
        self._find_scores()

    def sample(self, *, last: bool = False) -> None:
        """Add a point to the charts if one is due. They come fast at first, so that a short run draws a curve too."""
        engine, now = self._engine, self._engine.now
        self._highest_queue = max(self._highest_queue, engine.queue_bytes)
        if now - self._sampled_at < min(0.05, max(0.002, (now - engine.began) / 50)) and not last:
            return
        self._sampled_at = now
        if engine.response.rows > self._responses_sampled[0]:
            self._response.extend(now, engine.response.mean_since(*self._responses_sampled))
            self._mean_response.extend(now, engine.response.mean_since(*self._responses_before_k))
            self._responses_sampled = (engine.response.rows, engine.response.total)
            self._unbroken_samples += 1
        elif self._unbroken_samples > 1 and now - engine.last_active > _IDLE_SECONDS:
            self._response.extend(now, np.nan)
            self._unbroken_samples = 0
        state_bytes = sum(map(self._state_bytes, engine.nodes.values()))
        self._memory["queues"].extend(now, self._highest_queue)
        self._memory["model state"].extend(now, state_bytes)
        if engine.queues.peak_on_disk:
            self._memory.setdefault("on disk", Series()).extend(now, engine.queues.on_disk)
        self._memory["process"].extend(now, self._process.memory_info().rss)
        self._highest_queue = 0
        if last or time.perf_counter() - self._clocks[0] >= min(_PROCESSOR_SECONDS, max(0.02, now - engine.began)):
            self._sample_processor(now)

    def _read_clocks(self) -> tuple[float, float, float]:
        return time.perf_counter(), time.thread_time() + self._engine.threads.processor_seconds, time.process_time()

    def _sample_processor(self, now: float) -> None:
        """The cores in use since the last such sample. That goes by the wall's clock, which a pause does not stop."""
        before, self._clocks = self._clocks, self._read_clocks()
        elapsed, *used = np.subtract(self._clocks, before)
        for series, seconds in zip(self._processor.values(), used, strict=True):
            series.extend(now, max(0.0, seconds) / max(elapsed, 0.02))

    def snapshot(self, state: State, viewed: list[str]) -> Snapshot:
        engine = self._engine
        if not self._discretion.suits(engine.plan):
            self._discretion = Discretion(engine.plan)
        seconds = engine.last_active if state is State.DONE else engine.now
        scores = {
            key: history.scores(self._changes_behind(*key))._replace(knots=self._knots_of(key[0]))
            for key, (_, history) in self._scores.items()
        }
        views = {name: self._views(engine.nodes[name], scores) for name in viewed if name in engine.nodes}
        if self._openings is not None:
            for name, own in views.items():
                opened = partial(self._openings.added_to, engine.nodes[name], own, is_last=state.is_over)
                views[name] = self._ask(engine.nodes[name], opened, own)
            self._openings.let_go()
        return Snapshot(
            state=state,
            problems=tuple(engine.failures.values()),
            seconds=seconds,
            rows=engine.rows,
            k=engine.scheduler.k,
            forecast=self.forecast,
            time_step=engine.scheduler.time_step,
            budget=engine.queues.budget,
            peak_spill_bytes=engine.queues.peak_on_disk,
            why_full=engine.queues.why_full,
            is_shedding=engine.shedder.is_active and not state.is_over,
            alerts=tuple(engine.alerts),
            peak_queue_bytes=engine.peak_queue_bytes,
            reached_budget=engine.reached_budget,
            response_ms=engine.response.in_milliseconds(),
            boxes=self._statuses(state, seconds),
            queues={} if state.is_over else self._queues(),
            waiting=tuple(engine.plan.waiting if not state.is_over else self._unstarted()),
            views=views,
            response={"latest": self._response.points, "mean at this k": self._mean_response.points},
            memory={name: series.points for name, series in self._memory.items()},
            processor={name: series.points for name, series in self._processor.items()},
            scores={label: scores[key] for key, (label, _) in self._scores.items()},
            k_marks=tuple(self._k_marks),
        )

    def _unstarted(self) -> list[str]:
        engine = self._engine
        return [name for name in engine.plan.flow.boxes if name not in engine.nodes and name not in engine.halted]

    def _statuses(self, state: State, now: float) -> dict[str, BoxStatus]:
        engine, statuses = self._engine, {}
        since, before = (0.0, _Totals()) if state.is_over else self._totals_a_while_ago(now)
        elapsed, step = max(now - since, 1e-9), engine.scheduler.time_step
        shares = {} if state.is_over else slowest_progress(engine)
        for name, node in engine.nodes.items():
            box, meter, (rows, seconds) = node.box, node.meter, before.get(name, (0, 0.0))
            share, reading = shares.get(name), now - self._first_rows_at.get(name, now)
            gained = (share or 0.0) - self._first_shares.get(name, 0.0)
            if self._last_rows.get(name, (None,))[0] != meter.rows_in:
                self._last_rows[name] = (meter.rows_in, now)
            statuses[name] = BoxStatus(
                phase=self._phase(node, state, is_active=meter.rows_in > rows or node.key is not None),
                rows_in=meter.rows_in,
                rows_out=meter.rows_out,
                rejected=box.rejected,
                seconds=meter.seconds,
                rate=(meter.rows_in - rows) / elapsed,
                busy=min(1.0, (meter.seconds - seconds) / elapsed),
                queued=Queued(*map(sum, zip(Queued(), *map(node.queued, node.merge.ports), strict=True))),
                tickets=engine.scheduler.on_loan_to(node) / step if step and not state.is_over else 0.0,
                state_bytes=self._state_bytes(node),
                summary=self._summary(node),
                notes=(notes := (*_engine_notes(node, engine), *box.notes.copy().values())),  # a feed may be adding one
                shared_notes=tuple(self._discretion.note(name, note) for note in notes),
                link=as_role(box, Connects).link,
                share=node.sampler.share if state is State.RUNNING else 1.0,
                shed=node.sampler.shed,
                is_sampled=any(each.sampler.shed for each in node.lineage),
                late=box.late,
                last_row_at=self._last_rows[name][1],
                is_source=isinstance(box, Source),
                is_output=bool(box.inputs) and has_effects(box),
                progress=share,
                seconds_left=reading * (1 - share) / gained if share and gained > 0 and reading else None,
            )
        return statuses

    def _summary(self, node: Node) -> str:
        if rows := node.rows_to_sort:
            order = "a random order" if node.sorters[0].order.is_random else "order of time"
            return f"putting {count(rows, 'row')} in {order}"
        return self._ask(node, node.box.summary, "")

    def _state_bytes(self, node: Node) -> int:
        return self._ask(node, node.box.state_bytes, 0) + sum(sorter.nbytes for sorter in node.sorters)

    def _totals_now(self) -> _Totals:
        return {name: (node.meter.rows_in, node.meter.seconds) for name, node in self._engine.nodes.items()}

    def _totals_a_while_ago(self, now: float) -> tuple[float, _Totals]:
        totals = self._totals
        if now > totals[-1][0]:
            totals.append((now, self._totals_now()))
        while len(totals) > 1 and totals[1][0] <= now - _RECENT_SECONDS:
            totals.popleft()
        return totals[0]

    def _phase(self, node: Node, state: State, *, is_active: bool) -> Phase:
        if node.name in self._engine.failures:
            return Phase.FAILED
        if node.name in self._engine.halted:
            return Phase.HALTED
        if node.is_finished:
            return Phase.DONE
        if state is not State.RUNNING:
            return Phase.PAUSED if state is State.PAUSED else Phase.STOPPED
        return Phase.RUNNING if is_active else Phase.IDLE

    def _queues(self) -> dict[Arrow, Queued]:
        """A port that takes many streams is known to the engine as "NAME 1", "NAME 2" and so on."""
        return {
            Arrow(*self._engine.plan.wiring[name][port], name, port.partition(" ")[0]): Queued(*node.queued(port))
            for name, node in self._engine.nodes.items()
            for port in node.merge.ports
            if port not in node.extra_inputs and name not in self._engine.halted
        }

    def _ask(self, node: Node, question: Callable[[], T], otherwise: T) -> T:
        """A fault in showing a box must not end the run. A halted box may not even have been opened."""
        if node.predecessor is not None or node in self._engine.abandoned:
            return otherwise
        try:
            return question()
        except Exception as error:
            if node.name not in self._engine.halted:
                node.box.notes["unshown"] = f"Part of its result cannot be shown: {explain(error)}."
            return otherwise

    def _find_scores(self) -> None:
        """Give a history to each scored model that has none."""
        streams = [stream for node in self._engine.nodes.values() for stream in node.box.streams.values()]
        scored = [(stream, model) for stream in streams if stream.charted for model in scored_in(stream).models]
        times_scored = Counter(model for _, model in scored)
        for stream, model in scored:
            if (stream.name, model) not in self._scores:
                label = model if times_scored[model] == 1 else f"{model} ({stream.name})"
                self._scores[stream.name, model] = (label, ScoreHistory(stream, model, self._engine.now))

    def _knots_of(self, scores: str) -> Floats2 | None:
        node = self._engine.nodes.get(scores.partition(".")[0])
        return None if node is None else node.row_times.knots()

    def _changes_behind(self, scores: str, model: str) -> list[tuple[int, str]]:
        """The changes that were found in rows of the same source as a scored model's."""
        nodes = self._engine.nodes
        if not self._changes or (node := nodes.get(scores.partition(".")[0])) is None:
            return []
        site = node.box.site
        own = {site.sources[port] for port, stream in site.inputs.items() if model in (stream.of, stream.name)}
        return [
            (row, detector)
            for detector, rows in self._changes.items()
            if detector in nodes and own & set(nodes[detector].box.site.sources.values())
            for row in rows.tolist()
        ]

    def _views(self, node: Node, scores: Mapping[tuple[str, str], Scores]) -> list[View]:
        """A box's results and drawings first, then each output's latest rows, then the tables of its model."""
        own = self._own_views(node)
        outputs = {stream.name for stream in node.box.streams.values()}
        if changes := changes_by_row(each for (stream, _), each in scores.items() if stream in outputs):
            own = [replace(view, changes=changes) if isinstance(view, Curves) else view for view in own]
        if any(isinstance(view, Curves | ByKey) for view in own) and (knots := node.row_times.knots()) is not None:
            own = [_by_time(view, knots) for view in own]
        if not node.box.inputs:
            own = [replace(view, is_shared=False) if isinstance(view, Table) else view for view in own]
        details: list[View] = [view for view in own if isinstance(view, Table) and not view.is_result]
        latest: list[View] = [
            view
            for port in node.edges.readers
            if self._recent
            and (view := self._recent.view(node.name, port, is_shared=self._discretion.is_result(node.name, port)))
        ]
        return [view for view in own if not isinstance(view, Table) or view.is_result] + latest + details

    def _own_views(self, node: Node) -> list[View]:
        """A view that the box gives again stays the same object, so that the window does not draw it again."""
        known, streams = {id(given): it for given, it in self._marked.get(node.name, ())}, node.box.streams.values()
        views = self._ask(node, node.box.views, list[View]())
        self._marked[node.name] = [(view, known.get(id(view)) or view_with_shares(view, streams)) for view in views]
        return [marked for _, marked in self._marked[node.name]]

    def _note(self, node: Node, port: str, batch: Batch) -> None:
        if node.is_retiring:
            return
        if node.name not in self._first_rows_at:
            self._first_rows_at[node.name] = self._engine.now
        stream = node.box.streams[port]
        if self._recent is not None:
            self._recent.add(node.name, port, batch, stream)
        if isinstance(stream.about, Changes) and stream.about.box == node.name:
            rows = np.append(self._changes.get(node.name, batch.position[:0]), batch.position)
            self._changes[node.name] = rows[told_apart(rows)]
        if stream.charted and len(batch):
            for model in (models := scored_in(stream).models):
                if (stream.name, model) not in self._scores:
                    self._find_scores()
                self._scores[stream.name, model][1].add(batch, self._engine.now, is_shared=len(models) > 1)
