"""One run of a flow: compile it, drive the engine, obey commands and publish snapshots."""

import queue
import threading
import time
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext, suppress
from dataclasses import replace
from typing import Any

from workbench.core.box import Catalog, Ending, Source
from workbench.core.compiler import Plan, compile_flow
from workbench.core.engine import DEFAULT_BATCH_ROWS, DEFAULT_MEMORY, Engine
from workbench.core.errors import FlowError, Problem, RunError, explain
from workbench.core.flow import Flow, Terms
from workbench.core.forecast import Forecaster
from workbench.core.monitor import Monitor
from workbench.core.snapshot import Phase, Snapshot, State

_PUBLISH_SECONDS = 0.1
_LIVE_PUBLISH_SECONDS = 0.04
"""Rows of a live feed are shown as soon as the flow has dealt with them, but no more often than this."""


class Run:
    """`execute` runs the flow on the calling thread, and `start` on a new one.

    Any thread, or a signal handler, may give commands and read `snapshot`. Commands apply between engine steps.
    Its views have up to `kept_rows` of each output. The run takes place within `admit`, which may refuse its plan.
    Its snapshots have a forecast if it `forecasts`, or if it starts with a response time to keep.
    """

    def __init__(
        self,
        flow: Flow,
        catalog: Catalog,
        *,
        batch_rows: int = DEFAULT_BATCH_ROWS,
        memory: int = DEFAULT_MEMORY,
        kept_rows: int = 0,
        forecasts: bool = False,
        admit: Callable[[Plan], AbstractContextManager[object]] = nullcontext,
    ) -> None:
        self.snapshot = Snapshot(activity="checking the flow")
        self.is_open_ended = False
        self._is_live = False
        self._flow = flow
        self._catalog = catalog
        self._batch_rows = batch_rows
        self._memory = memory
        self._kept_rows = kept_rows
        self._admit = admit
        self._commands: queue.SimpleQueue[Callable[[], None]] = queue.SimpleQueue()
        self._thread: threading.Thread | None = None
        self._terms = flow.terms
        self._forecasts = forecasts or flow.terms.respond_within_ms is not None
        self._kept: object = None
        self._watched: list[str] = []
        self._askers: list[queue.SimpleQueue[Snapshot]] = []
        self._stopping = False
        self._paused_at: float | None = None
        self._paused_for = 0.0

    def start(self) -> None:
        self._thread = threading.Thread(target=self.execute, name="engine")
        self._thread.start()

    def join(self) -> None:
        if self._thread is not None:
            self._thread.join()

    def steer(self, terms: Terms) -> None:
        self._commands.put(lambda: setattr(self, "_terms", terms))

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
        """End the run now. Rows still queued are abandoned."""
        self._commands.put(lambda: setattr(self, "_stopping", True))

    def execute(self, on_snapshot: Callable[[Snapshot], None] = lambda snapshot: None) -> Snapshot:
        """Run to the end and return the last snapshot, whose state and problems say how it went."""

        def publish(snapshot: Snapshot) -> None:
            self.snapshot = snapshot
            on_snapshot(snapshot)

        try:
            plan = compile_flow(self._flow, self._catalog)
            engine = Engine(
                plan,
                k=self._terms.k,
                batch_rows=self._batch_rows,
                memory=self._memory,
                clock=self._clock,
                wake=self._wake,
            )
            sources = [box for box in plan.boxes.values() if isinstance(box, Source)]
            self._is_live = any(source.live for source in sources)
            self.is_open_ended = self._is_live or any(source.endless for source in sources)
            with self._admit(plan):
                last = self._drive(engine, publish)
        except FlowError as error:
            last = Snapshot(State.REFUSED, problems=error.problems)
        except Exception as error:  # the window must hear of it, or it would wait for ever
            halted = {name: replace(status, phase=Phase.HALTED) for name, status in self.snapshot.boxes.items()}
            problems = (Problem(None, explain(error)),)
            last = replace(self.snapshot, state=State.FAILED, problems=problems, boxes=halted, queues={})
        publish(last)
        self._obey(0)  # a command left in the queue would keep this run and its rows alive
        return last

    def _drive(self, engine: Engine, publish: Callable[[Snapshot], None]) -> Snapshot:
        ending = Ending.FAILED
        try:
            for name in engine.open():
                publish(Snapshot(activity=f"preparing {name}"))
                self._obey(0)
                if self._stopping:
                    return Snapshot(State.STOPPED)
            monitor = Monitor(engine, self._kept_rows)
            ending = self._loop(engine, monitor, publish)
        finally:
            with suppress(RunError):  # the snapshot has every failure
                engine.close(ending)
        monitor.sample(last=True)
        return monitor.snapshot(State.FAILED if engine.failures else State(ending), list(engine.nodes))

    def _loop(self, engine: Engine, monitor: Monitor, publish: Callable[[Snapshot], None]) -> Ending:
        forecaster = Forecaster(engine) if self._forecasts else None
        published_at = shown_to = -_PUBLISH_SECONDS
        while not self._stopping:
            self._keep_terms(engine, monitor)
            paused = self._paused_at is not None
            wait = _PUBLISH_SECONDS if paused else engine.step()
            if wait is None:
                return Ending.DONE
            monitor.sample()
            state = State.PAUSED if paused else State.RUNNING
            while self._askers:
                self._askers.pop().put(monitor.snapshot(state, list(engine.nodes)))
            has_news = self._is_live and wait > 0 and engine.last_active > shown_to
            until_due = published_at + (_LIVE_PUBLISH_SECONDS if has_news else _PUBLISH_SECONDS) - time.perf_counter()
            if until_due <= 0:
                publish(monitor.snapshot(state, self._watched))
                published_at, shown_to = time.perf_counter(), engine.last_active
            if forecaster is not None:
                wait, monitor.forecast = forecaster.use(wait), forecaster.latest
            self._obey(min(wait, _PUBLISH_SECONDS / 2, max(0.0, until_due)))
        return Ending.STOPPED

    def _keep_terms(self, engine: Engine, monitor: Monitor) -> None:
        """Until there is a forecast, only k = 0 is sure to keep a response time if any k does."""
        if self._kept == (self._terms, monitor.forecast):
            return
        self._kept = (self._terms, forecast := monitor.forecast)
        k, engine.scheduler.policy, within = self._terms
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


def report(snapshot: Snapshot) -> dict[str, Any]:
    """The figures of a run, as `workbench run --report` writes them. No box sheds rows, so `shed` is 0."""
    return {
        "rows": snapshot.rows,
        "seconds": snapshot.seconds,
        "response_ms": dict(snapshot.response_ms),
        "peak_queue_bytes": snapshot.peak_queue_bytes,
        "boxes": {
            name: {
                "rows_in": box.rows_in,
                "rows_out": box.rows_out,
                "rejected": box.rejected,
                "shed": 0,
                "seconds": box.seconds,
                "state_bytes": box.state_bytes,
            }
            for name, box in snapshot.boxes.items()
        },
    }
