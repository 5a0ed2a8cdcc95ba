"""One run of a flow: compile it, drive the engine, obey commands and publish snapshots."""

import math
import queue
import threading
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, ExitStack, nullcontext, suppress
from dataclasses import replace
from typing import Any

from workbench.core.box import Box, Catalog, Ending
from workbench.core.checkpoints.checkpointer import Checkpointer, Checkpoints, unsavable
from workbench.core.checkpoints.store import CannotResume
from workbench.core.compiler import Plan, compile_flow
from workbench.core.composites import expand
from workbench.core.engine import DEFAULT_BATCH_ROWS, Abandoned, Engine
from workbench.core.errors import FlowError, Problem, RunError, explain
from workbench.core.flow import Flow, Terms
from workbench.core.folding import folded
from workbench.core.forecast import Forecaster
from workbench.core.monitor import Monitor
from workbench.core.queues import DEFAULT_MEMORY
from workbench.core.shedding import DEFAULT_RESPONSE
from workbench.core.snapshot import Phase, Snapshot, State
from workbench.core.spill import MAX_SPILL_BYTES, Disk

RUN_THREAD = "run"

_PATIENCE = 0.3
"""How long Stop waits for a box to end its step."""

SAVING_PATIENCE = 30.0
"""How long a first Stop waits for the queues to drain, so that there can be a checkpoint."""

_PUBLISH_SECONDS = 0.1
_LIVE_PUBLISH_SECONDS = 0.04
"""Rows of a live feed are shown as soon as the flow has dealt with them, but no more often than this."""

_left_behind: list[threading.Thread] = []


def is_box_at_work() -> bool:
    """One that Stop did not wait for. Its library may abort the process if Python shuts down under it."""
    return any(thread.is_alive() for thread in _left_behind)


class Run:
    """The engine has a thread of its own. `execute` waits for it, and after `start` another thread does.

    Any thread, or a signal handler, may give commands and read `snapshot`. Commands apply between engine steps.
    Its views have up to `kept_rows` of each output. The run takes place within `admit`, which may refuse its plan,
    and is entered again for each edit.
    Its snapshots have a forecast if it `forecasts`, or if it starts with a response time to keep.
    """

    def __init__(
        self,
        flow: Flow,
        catalog: Catalog,
        *,
        batch_rows: int = DEFAULT_BATCH_ROWS,
        kept_rows: int = 0,
        forecasts: bool = False,
        admit: Callable[[Plan], AbstractContextManager[object]] = nullcontext,
        checkpoints: Checkpoints | None = None,
        spill: int = MAX_SPILL_BYTES,
    ) -> None:
        self.snapshot = Snapshot(activity="checking the flow")
        self.is_open_ended = False
        self._is_live = False
        self._flow = flow
        self._catalog = catalog
        self._batch_rows = batch_rows
        self._kept_rows = kept_rows
        self._admit = admit
        self._checkpoints, self._spill = checkpoints, spill
        self._checkpointer: Checkpointer | None = None
        self._commands: queue.SimpleQueue[Callable[[], None]] = queue.SimpleQueue()
        self._thread: threading.Thread | None = None
        self._terms = flow.terms
        self._forecasts = forecasts or flow.terms.respond_within_ms is not None
        self._kept: object = None
        self._watched: list[str] = []
        self._askers: list[queue.SimpleQueue[Snapshot]] = []
        self._stopping = False
        self._stopped_at = math.inf
        self._edits: list[tuple[Flow, Catalog]] = []
        self._edits_done, self._refusal = 0, tuple[Problem, ...]()
        self._preparer = ThreadPoolExecutor(1, "preparer")
        self._admitted = ExitStack()
        self._engine: Engine | None = None
        self._monitor: Monitor | None = None
        self._paused_at: float | None = None
        self._paused_for = 0.0

    def start(self) -> None:
        self._thread = threading.Thread(target=self.execute, name=RUN_THREAD)
        self._thread.start()

    def join(self) -> None:
        if self._thread is not None:
            self._thread.join()

    def steer(self, terms: Terms) -> None:
        self._commands.put(lambda: setattr(self, "_terms", terms))

    def edit(self, flow: Flow, catalog: Catalog | None = None) -> None:
        """Run this flow from now on, if it can be. Snapshots tell how that went."""

        def prepare() -> None:
            for box in _kinds(flow, known) - _kinds(self._flow, self._catalog):
                with suppress(Exception):  # it will be told when the box opens
                    box.warm_up()
            self._commands.put(lambda: self._edits.append((flow, known)))

        known = catalog or self._catalog
        with suppress(RuntimeError):  # the run is over
            self._preparer.submit(prepare)

    def watch(self, box: str | None) -> None:
        """Choose the box whose views go into snapshots. The last snapshot has those of every box."""
        self._commands.put(lambda: setattr(self, "_watched", [] if box is None else [box]))

    def in_full(self) -> Snapshot:
        """Waits for a snapshot with the views of every box."""
        asked: queue.SimpleQueue[Snapshot] = queue.SimpleQueue()
        self._commands.put(lambda: self._askers.append(asked))
        while not self.snapshot.state.is_over:
            with suppress(queue.Empty):
                return asked.get(timeout=_PUBLISH_SECONDS)
        return self.snapshot

    def pause(self, paused: bool) -> None:
        """Stop or restart the run's clock, so that paced sources wait too."""
        self._commands.put(lambda: self._set_paused(paused))

    def stop(self) -> None:
        """End the run now, and abandon the rows still queued. With checkpoints, that takes a second call."""
        may_wait = self._checkpoints is not None and self._monitor is not None and self._stopped_at == math.inf
        self._stopped_at = min(self._stopped_at, time.perf_counter() + SAVING_PATIENCE * may_wait)
        self._commands.put(lambda: setattr(self, "_stopping", True))

    def execute(self, on_snapshot: Callable[[Snapshot], None] = lambda snapshot: None) -> Snapshot:
        """Run to the end and return the last snapshot, whose state and problems say how it went."""

        def publish(snapshot: Snapshot) -> None:
            if (keeping := self._checkpointer) is not None and snapshot.boxes:
                snapshot = replace(snapshot, remarks=keeping.remarks(snapshot.problems), saved_at=keeping.saved_at)
            self.snapshot = replace(snapshot, edits=self._edits_done, refusal=self._refusal)
            on_snapshot(self.snapshot)

        ends: queue.SimpleQueue[Snapshot] = queue.SimpleQueue()
        worker = threading.Thread(target=self._work, args=(publish, ends.put), name="engine", daemon=True)
        worker.start()
        try:
            last = self._supervise(worker, ends)
        except KeyboardInterrupt:
            self.stop()
            self._supervise(worker, ends)
            raise
        finally:
            if self._checkpointer is not None:
                self._checkpointer.end(self._engine)
            self._admitted.close()
            self._preparer.shutdown(wait=False, cancel_futures=True)
        publish(last)
        self._obey(0)  # a command left in the queue would keep this run and its rows alive
        self._engine = self._monitor = self._checkpointer = None
        return self.snapshot

    def _supervise(self, worker: threading.Thread, ends: queue.SimpleQueue[Snapshot]) -> Snapshot:
        """A kernel cannot be interrupted, so one that holds up Stop is left to end by itself."""
        while True:
            with suppress(queue.Empty):
                return ends.get(timeout=_PUBLISH_SECONDS / 2)
            if time.perf_counter() > self._stopped_at + _PATIENCE and self._engine and self._engine.abandon():
                _left_behind[:] = [*filter(threading.Thread.is_alive, _left_behind), worker]
                return self._conclude(self._engine, Ending.STOPPED if self._monitor else Ending.FAILED)

    def _work(self, publish: Callable[[Snapshot], None], end: Callable[[Snapshot], None]) -> None:
        try:
            plan = compile_flow(self._flow, self._catalog).checked()
            self._admitted.enter_context(self._admit(plan))
            if self._checkpoints is not None:
                self._checkpointer = Checkpointer(self._checkpoints, plan)
            engine = Engine(
                plan,
                origin=self._checkpointer.origin if self._checkpointer else None,
                disk=Disk(self._spill),
                k=self._terms.k,
                batch_rows=self._batch_rows,
                memory=self._terms.memory or DEFAULT_MEMORY,
                clock=self._clock,
                wake=self._wake,
            )
            self._note_sources(engine)
            self._engine = engine
            end(self._drive(engine, publish))
        except Abandoned:
            with suppress(Exception):
                assert engine.abandoned is not None
                engine.abandoned.box.close(Ending.STOPPED if engine.abandoned.meter.rows_in else Ending.FAILED)
        except FlowError as error:
            end(Snapshot(State.REFUSED, problems=error.problems, unresumable=isinstance(error, CannotResume)))
        except Exception as error:  # the window must hear of it, or it would wait for ever
            halted = {name: replace(status, phase=Phase.HALTED) for name, status in self.snapshot.boxes.items()}
            problems = (Problem(None, explain(error)),)
            end(replace(self.snapshot, state=State.FAILED, problems=problems, boxes=halted, queues={}))

    def _drive(self, engine: Engine, publish: Callable[[Snapshot], None]) -> Snapshot:
        try:
            for name in engine.open():
                publish(Snapshot(activity=f"preparing {name}"))
                self._obey(0)
                if self._stopping:
                    return self._conclude(engine, Ending.FAILED)
            if self._checkpointer is not None:
                publish(Snapshot(activity="resuming" if self._checkpointer.origin.head else "saving a checkpoint"))
                self._checkpointer.begin(engine)
            self._monitor = Monitor(engine, self._kept_rows)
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

    def _note_sources(self, engine: Engine) -> None:
        self._is_live = any(source.live for source in engine.sources)
        self.is_open_ended = self._is_live or any(source.endless for source in engine.sources)

    def _apply(self, flow: Flow, catalog: Catalog, engine: Engine, monitor: Monitor) -> None:
        try:
            revision, before = engine.revise(flow, catalog), dict(engine.nodes)
            if self._checkpoints is not None and (problems := unsavable(revision.plan)):
                raise FlowError(*problems)
            self._admitted.enter_context(self._admit(revision.plan))
        except FlowError as error:
            self._refusal = tuple(map(engine.plan.expansion.blame, error.problems))
        else:
            engine.apply(revision)
            if self._checkpointer is not None:
                self._checkpointer.after_edit()
            monitor.after_edit(before)
            self._note_sources(engine)
            self._flow, self._catalog, self._refusal = flow, catalog, ()
        self._edits_done += 1

    def _loop(self, engine: Engine, monitor: Monitor, publish: Callable[[Snapshot], None]) -> Ending:
        forecaster = Forecaster(engine) if self._forecasts else None
        published_at = shown_to = -_PUBLISH_SECONDS
        monitor.sample(last=True)
        publish(_shown(engine, monitor, State.RUNNING, []))  # the first step may be a long one
        while not self._stopping:
            if self._edits:
                self._apply(*self._edits.pop(0), engine, monitor)
                publish(_shown(engine, monitor, State.PAUSED if self._paused_at else State.RUNNING, self._watched))
            self._keep_terms(engine, monitor)
            paused = self._paused_at is not None
            wait = _PUBLISH_SECONDS if paused else engine.step()
            if wait is None:
                return Ending.DONE
            if self._checkpointer is not None:
                self._checkpointer.tend(engine)
            monitor.sample()
            state = State.PAUSED if paused else State.RUNNING
            while self._askers:
                self._askers.pop().put(_shown(engine, monitor, state, None))
            has_news = self._is_live and wait > 0 and engine.last_active > shown_to
            until_due = published_at + (_LIVE_PUBLISH_SECONDS if has_news else _PUBLISH_SECONDS) - time.perf_counter()
            if until_due <= 0:
                publish(_shown(engine, monitor, state, self._watched))
                published_at, shown_to = time.perf_counter(), engine.last_active
            if forecaster is not None:
                wait, monitor.forecast = forecaster.use(wait), forecaster.latest
            self._obey(min(wait, _PUBLISH_SECONDS / 2, max(0.0, until_due)))
        if self._checkpointer is not None:
            publish(replace(_shown(engine, monitor, State.RUNNING, self._watched), activity="saving a checkpoint"))
            self._checkpointer.save_at_stop(engine, lambda: time.perf_counter() > self._stopped_at)
        return Ending.STOPPED

    def _keep_terms(self, engine: Engine, monitor: Monitor) -> None:
        """Until there is a forecast, only k = 0 is sure to keep a response time if any k does."""
        if self._kept == (self._terms, monitor.forecast):
            return
        self._kept = (self._terms, forecast := monitor.forecast)
        k, engine.scheduler.policy, within, memory, sheds = self._terms
        engine.queues.budget = memory or DEFAULT_MEMORY
        engine.shedder.within = (within / 1000 if within else DEFAULT_RESPONSE) if sheds else None
        if within is not None:
            k = forecast.best(within / 1000).k if forecast else 0
        if k != engine.scheduler.k:
            engine.scheduler.k = k
            monitor.mark_k(k)

    def _wake(self) -> None:
        if self._commands.empty():
            self._commands.put(lambda: None)

    def _obey(self, wait: float) -> None:
        """Apply the commands that have come, waiting up to `wait` seconds for the first."""
        while wait > 0 or not self._commands.empty():
            try:
                self._commands.get(timeout=wait)()
            except queue.Empty:
                return
            wait = 0

    def _clock(self) -> float:
        return (time.perf_counter() if self._paused_at is None else self._paused_at) - self._paused_for

    def _set_paused(self, paused: bool) -> None:
        if paused and self._paused_at is None:
            self._paused_at = time.perf_counter()
        elif not paused and self._paused_at is not None:
            self._paused_for += time.perf_counter() - self._paused_at
            self._paused_at = None


def _kinds(flow: Flow, catalog: Catalog) -> set[type[Box[Any]]]:
    with suppress(FlowError):  # it will be refused when it is compiled
        flow = expand(flow, catalog).flow
    return {catalog[spec.run] for spec in flow.boxes.values() if spec.run in catalog}


def _shown(engine: Engine, monitor: Monitor, state: State, watched: list[str] | None) -> Snapshot:
    """With the views of the `watched` boxes, or of all."""
    expansion = engine.plan.expansion
    names = [name for name in engine.nodes if watched is None or expansion.owner(name) in watched]
    return folded(monitor.snapshot(state, names), expansion)


def report(snapshot: Snapshot) -> dict[str, Any]:
    """The figures of a run, as `workbench run --report` writes them."""
    return {
        "rows": snapshot.rows,
        "seconds": snapshot.seconds,
        "response_ms": dict(snapshot.response_ms),
        "peak_queue_bytes": snapshot.peak_queue_bytes,
        "peak_spill_bytes": snapshot.peak_spill_bytes,
        "boxes": {
            name: {
                "rows_in": box.rows_in,
                "rows_out": box.rows_out,
                "rejected": box.rejected,
                "shed": box.shed,
                "seconds": box.seconds,
                "state_bytes": box.state_bytes,
            }
            for name, box in snapshot.boxes.items()
        },
    }
