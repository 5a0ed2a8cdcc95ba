"""The commands that a run takes and the snapshots that it gives, on one machine or many."""

import math
import queue
import threading
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, ExitStack, nullcontext, suppress
from dataclasses import replace
from typing import Any

from workbench.core.base.clock import Clock
from workbench.core.base.errors import Problem
from workbench.core.box.box import Catalog
from workbench.core.box.source import Source
from workbench.core.checkpoints.checkpointer import Checkpoints
from workbench.core.engine.engine import DEFAULT_BATCH_ROWS
from workbench.core.flow.compiler import Plan
from workbench.core.flow.flow import Flow, Terms
from workbench.core.history.spill import MAX_SPILL_BYTES
from workbench.core.run.snapshot import Phase, Snapshot, State

RUN_THREAD = "run"
PUBLISH_SECONDS = 0.1
STOP_PATIENCE = 0.3
"""How long Stop waits for a box to end its step."""

SAVING_PATIENCE = 30.0
"""How long a first Stop waits for the queues to drain, so that there can be a checkpoint."""


class Steerable:
    """A run as its front ends see it. `execute` waits for its end, and after `start` another thread does.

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
        self._commands: queue.SimpleQueue[Callable[[], None]] = queue.SimpleQueue()
        self._thread: threading.Thread | None = None
        self._terms = flow.terms
        self._forecasts = forecasts or flow.terms.respond_within_ms is not None
        self._watched: list[str] = []
        self._askers: list[queue.SimpleQueue[Snapshot]] = []
        self._stopping = False
        self._stopped_at = math.inf
        self._edits: list[tuple[Flow, Catalog]] = []
        self._edits_done, self._refusal = 0, tuple[Problem, ...]()
        self._preparer = ThreadPoolExecutor(1, "preparer")
        self._admitted = ExitStack()
        self._clock, self._has_begun = Clock(), False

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
            self._prepare(flow, known)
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
                return asked.get(timeout=PUBLISH_SECONDS)
        return self.snapshot

    def pause(self, paused: bool) -> None:
        """Stop or restart the run's clock, so that paced sources wait too."""
        self._commands.put(lambda: self._clock.set_paused(paused))

    def stop(self) -> None:
        """End the run now, and abandon the rows still queued. With checkpoints, that takes a second call."""
        may_wait = self._checkpoints is not None and self._has_begun and self._stopped_at == math.inf
        self._stopped_at = min(self._stopped_at, time.perf_counter() + SAVING_PATIENCE * may_wait)
        self._commands.put(lambda: setattr(self, "_stopping", True))

    def execute(self, on_snapshot: Callable[[Snapshot], None] = lambda snapshot: None) -> Snapshot:
        """Run to the end and return the last snapshot, whose state and problems say how it went."""

        def publish(snapshot: Snapshot) -> None:
            self.snapshot = replace(snapshot, edits=self._edits_done, refusal=self._refusal)
            on_snapshot(self.snapshot)

        try:
            last = self._execute(publish)
        finally:
            self._admitted.close()
            self._preparer.shutdown(wait=False, cancel_futures=True)
        publish(last)
        self._obey(0)  # a command left in the queue would keep this run and its rows alive
        return self.snapshot

    def _execute(self, publish: Callable[[Snapshot], None]) -> Snapshot:
        raise NotImplementedError

    def _prepare(self, flow: Flow, catalog: Catalog) -> None:
        """For an edit, on a thread of its own."""

    def _note_sources(self, sources: Sequence[Source[Any]]) -> None:
        self._is_live = any(source.live for source in sources)
        self.is_open_ended = self._is_live or any(source.endless for source in sources)

    def _failed(self, *problems: Problem) -> Snapshot:
        halted = {name: replace(status, phase=Phase.HALTED) for name, status in self.snapshot.boxes.items()}
        return replace(self.snapshot, state=State.FAILED, activity="", problems=problems, boxes=halted, queues={})

    def _obey(self, wait: float) -> None:
        """Apply the commands that have come, waiting up to `wait` seconds for the first."""
        while wait > 0 or not self._commands.empty():
            try:
                self._commands.get(timeout=wait)()
            except queue.Empty:
                return
            wait = 0
