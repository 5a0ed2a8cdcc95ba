"""One run of a flow: compile it, drive the engine, obey commands and publish snapshots."""

import queue
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from typing import Any

from workbench.core.base.errors import FlowError, Problem, RunError, explain
from workbench.core.box.box import Box, Catalog, Ending, Occasion, Stopped
from workbench.core.box.source import Source
from workbench.core.checkpoints.checkpointer import Checkpointer
from workbench.core.checkpoints.edited import Edit
from workbench.core.checkpoints.store import CannotResume
from workbench.core.engine.engine import Engine
from workbench.core.engine.guard import Abandoned
from workbench.core.engine.queues import DEFAULT_MEMORY
from workbench.core.engine.shedding import DEFAULT_RESPONSE
from workbench.core.flow.compiler import Plan, compile_flow
from workbench.core.flow.composites import expand
from workbench.core.flow.flow import Flow
from workbench.core.history.spill import Disk
from workbench.core.rows.pool import cores
from workbench.core.run.folding import folded
from workbench.core.run.forecast import Forecaster
from workbench.core.run.monitor import Monitor
from workbench.core.run.snapshot import Snapshot, State, surveying
from workbench.core.run.steerable import PUBLISH_SECONDS, STOP_PATIENCE, Steerable

_LIVE_PUBLISH_SECONDS = 0.04
"""Rows of a live feed are shown as soon as the flow has dealt with them, but no more often than this."""

_left_behind: list[threading.Thread] = []


def is_box_at_work() -> bool:
    """Whether a box that Stop abandoned is still running. Its library may abort the process if Python shuts down."""
    return any(thread.is_alive() for thread in _left_behind)


class Run(Steerable):
    """A run on one engine, which has a thread of its own."""

    _engine: Engine | None = None
    _monitor: Monitor | None = None
    _checkpointer: Checkpointer | None = None
    _kept: object = None
    _is_compiling = False

    def carry_out(self, publish: Callable[[Snapshot], None]) -> Snapshot:
        def remarked(snapshot: Snapshot) -> Snapshot:
            if (keeping := self._checkpointer) is None or not snapshot.boxes:
                return snapshot
            return replace(snapshot, remarks=keeping.remarks(snapshot.problems), saved_at=keeping.saved_at)

        ends: queue.SimpleQueue[Snapshot] = queue.SimpleQueue()
        arguments = (lambda snapshot: publish(remarked(snapshot)), ends.put)
        worker = threading.Thread(target=self._work, args=arguments, name="engine", daemon=True)
        worker.start()
        try:
            return remarked(self._supervise(worker, ends))
        except KeyboardInterrupt:
            self.stop()
            self._supervise(worker, ends)
            raise
        finally:
            if self._checkpointer is not None:
                self._checkpointer.end(self._engine)
            self._engine = self._monitor = self._checkpointer = None

    def prepare_edit(self, flow: Flow, catalog: Catalog) -> None:
        for box in _kinds(flow, catalog) - _kinds(self.requests.flow, self.requests.catalog):
            with suppress(Exception):  # it will be told when the box opens
                box.warm_up()
        with suppress(FlowError, Stopped):  # a new source surveys its input here, and finds that done when it joins
            old, new = (expand(*each).flow for each in ((self.requests.flow, self.requests.catalog), (flow, catalog)))
            boxes = {name: it for name, it in new.boxes.items() if issubclass(catalog.get(it.run, Box), Source)}
            boxes = {
                name: it for name, it in boxes.items() if name not in old.boxes or old.boxes[name].using != it.using
            }
            compile_flow(replace(new, boxes=boxes), catalog, occasion=Occasion(on_progress=self._heed_stop))

    def _heed_stop(self, *_: object) -> None:
        if self.is_stopped or self.snapshot.state.is_over:
            raise Stopped

    def _supervise(self, worker: threading.Thread, ends: queue.SimpleQueue[Snapshot]) -> Snapshot:
        """A kernel cannot be interrupted, so a box that holds up Stop is left to end by itself."""
        while True:
            with suppress(queue.Empty):
                last = ends.get(timeout=PUBLISH_SECONDS / 2)
                worker.join()  # it is freeing its boxes, and DuckDB aborts the process if Python shuts down meanwhile
                return last
            is_overdue = time.perf_counter() > self.requests.stop_deadline + STOP_PATIENCE
            if is_overdue and (self._is_compiling or (self._engine and self._engine.abandon())):
                _left_behind[:] = [*filter(threading.Thread.is_alive, _left_behind), worker]
                if self._engine is None:
                    return Snapshot(State.STOPPED)
                return self._conclude(self._engine, Ending.STOPPED if self._monitor else Ending.FAILED)

    def _compiled(self, publish: Callable[[Snapshot], None]) -> tuple[Plan, Edit | None]:
        """Sources may take long over this. Nothing is open yet, so Stop need not wait for them."""
        due = time.perf_counter() + PUBLISH_SECONDS

        def on_progress(name: str, share: float | None) -> None:
            nonlocal due
            self._heed_stop()
            if time.perf_counter() >= due:
                publish(Snapshot(activity=surveying(name, share)))
                due = time.perf_counter() + PUBLISH_SECONDS

        self._is_compiling = True
        try:
            flow, catalog, occasion = self.requests.flow, self.requests.catalog, Occasion(on_progress=on_progress)
            if (asked := self.options.checkpoints) is None:
                compiled: tuple[Plan, Edit | None] = compile_flow(flow, catalog, occasion=occasion).checked(), None
            else:
                compiled = asked.plan_for(flow, catalog, occasion)
        finally:
            self._is_compiling = False
        if self.requests.is_past_deadline():
            raise Stopped
        return compiled

    def _work(self, publish: Callable[[Snapshot], None], end: Callable[[Snapshot], None]) -> None:
        try:
            plan, edit = self._compiled(publish)
            self.admit(plan)
            if self.options.checkpoints is not None:
                self._checkpointer = Checkpointer(self.options.checkpoints, plan, edit)
            engine = Engine(
                plan,
                origin=self._checkpointer.origin if self._checkpointer else None,
                disk=Disk(self.options.spill),
                k=self.requests.terms.k,
                batch_rows=self.options.batch_rows,
                memory=self.requests.terms.memory or DEFAULT_MEMORY,
                clock=self.requests.clock,
                wake=self.requests.wake,
                is_watched=self.options.is_watched,
                threads=cores(),
                is_needed=self.requests.are_waiting,
            )
            self.note_sources(engine.sources)
            self._engine = engine
            end(self._drive(engine, publish))
        except Stopped:
            end(Snapshot(State.STOPPED))
        except Abandoned:
            engine.threads.outlast()
            for node in engine.abandoned:
                with suppress(Exception):
                    node.box.close(Ending.STOPPED if node.meter.rows_in else Ending.FAILED)
        except FlowError as error:
            end(Snapshot(State.REFUSED, problems=error.problems, unresumable=isinstance(error, CannotResume)))
        except Exception as error:  # the window must hear of it, or it would wait for ever
            end(self.failed(Problem(None, explain(error))))

    def _drive(self, engine: Engine, publish: Callable[[Snapshot], None]) -> Snapshot:
        try:
            for name in engine.open():
                publish(Snapshot(activity=f"preparing {name}"))
                self.requests.obey(0)
                if self.requests.is_stopping:
                    return self._conclude(engine, Ending.FAILED)
            if self._checkpointer is not None:
                publish(Snapshot(activity="resuming" if self._checkpointer.origin.head else "saving a checkpoint"))
                self._checkpointer.begin(engine, self.admit)
                self.note_sources(engine.sources)
            self._monitor, self.has_begun = Monitor(engine, self.options.kept_rows), True
            ending = self._loop(engine, self._monitor, publish)
        except RunError as error:  # there can be no checkpoint
            engine.failures[error.problem.box], ending = error.problem, Ending.FAILED
        except Exception:
            with suppress(RunError):
                engine.close(Ending.FAILED)
            raise
        return self._conclude(engine, ending)

    def _conclude(self, engine: Engine, ending: Ending) -> Snapshot:
        with suppress(RunError):  # the snapshot has every failure
            engine.close(ending)
        if self._monitor is None:
            return Snapshot(State.FAILED if engine.failures else State.STOPPED, problems=(*engine.failures.values(),))
        self._monitor.sample(last=True)
        return _shown(engine, self._monitor, State.FAILED if engine.failures else State(ending), None)

    def _apply_edit(self, engine: Engine, monitor: Monitor) -> None:
        try:
            revision, before = engine.revise(*self.requests.edits[0]), dict(engine.nodes)
            if self.options.checkpoints is not None:
                self.options.checkpoints.check(revision.plan)
            self.admit(revision.plan)
        except FlowError as error:
            self.requests.refuse_edit(map(engine.plan.expansion.blame, error.problems))
        else:
            engine.apply(revision)
            if self._checkpointer is not None:
                self._checkpointer.after_edit()
            monitor.after_edit(before)
            self.note_sources(engine.sources)
            self.requests.accept_edit(revision.in_words())

    def _loop(self, engine: Engine, monitor: Monitor, publish: Callable[[Snapshot], None]) -> Ending:
        def shown(boxes: list[str] | None = None) -> Snapshot:
            return _shown(engine, monitor, State.PAUSED if requests.clock.is_paused else State.RUNNING, boxes)

        requests, forecaster = self.requests, Forecaster(engine) if self.options.forecasts else None
        published_at = shown_to = -PUBLISH_SECONDS
        monitor.sample(last=True)
        publish(_shown(engine, monitor, State.RUNNING, []))  # the first step may be a long one
        while not requests.is_stopping:
            if requests.edits:
                self._apply_edit(engine, monitor)
                publish(shown(requests.watched))
            self._keep_terms(engine, monitor)
            wait = PUBLISH_SECONDS if requests.clock.is_paused else engine.step()
            if wait is None:
                return Ending.DONE
            if self._checkpointer is not None:
                self._checkpointer.tend(engine)
            monitor.sample()
            requests.answer(shown)
            has_news = self.is_live and wait > 0 and engine.last_active > shown_to
            until_due = published_at + (_LIVE_PUBLISH_SECONDS if has_news else PUBLISH_SECONDS) - time.perf_counter()
            if until_due <= 0:
                publish(shown(requests.watched))
                published_at, shown_to = time.perf_counter(), engine.last_active
            if forecaster is not None:
                wait, monitor.forecast = forecaster.use(wait), forecaster.latest
            requests.obey(min(wait, PUBLISH_SECONDS / 2, max(0.0, until_due)))
        if not requests.clock.is_paused:
            engine.release_held_rows(requests.is_past_deadline)
        if self._checkpointer is not None:
            publish(replace(_shown(engine, monitor, State.RUNNING, requests.watched), activity="saving a checkpoint"))
            self._checkpointer.save_at_stop(engine, requests.is_past_deadline)
        return Ending.STOPPED

    def _keep_terms(self, engine: Engine, monitor: Monitor) -> None:
        """Until there is a forecast, only k = 0 is sure to keep a response time if any k does."""
        if self._kept == (self.requests.terms, monitor.forecast):
            return
        self._kept = (self.requests.terms, forecast := monitor.forecast)
        k, engine.scheduler.policy, within, memory, sheds = self.requests.terms
        engine.queues.budget = memory or DEFAULT_MEMORY
        engine.shedder.within = (within / 1000 if within else DEFAULT_RESPONSE) if sheds else None
        if within is not None:
            k = forecast.best(within / 1000).k if forecast else 0
        if k != engine.scheduler.k:
            engine.scheduler.k = k
            monitor.mark_k(k)


def _kinds(flow: Flow, catalog: Catalog) -> set[type[Box[Any]]]:
    with suppress(FlowError):  # it will be refused when it is compiled
        flow = expand(flow, catalog).flow
    return {catalog[spec.run] for spec in flow.boxes.values() if spec.run in catalog}


def _shown(engine: Engine, monitor: Monitor, state: State, watched: list[str] | None) -> Snapshot:
    """A snapshot with the views of the `watched` boxes, or of all."""
    expansion = engine.plan.expansion
    names = [name for name in engine.nodes if watched is None or expansion.owner(name) in watched]
    return folded(monitor.snapshot(state, names), expansion)
