"""The commands that a run takes and the snapshots that it gives, on one machine or many."""

import math
import queue
import threading
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, ExitStack, nullcontext, suppress
from dataclasses import replace
from typing import Any, NamedTuple

from workbench.core.base.errors import Problem
from workbench.core.box.box import Catalog
from workbench.core.box.source import Source
from workbench.core.checkpoints.checkpointer import Checkpoints
from workbench.core.checkpoints.earlier_defaults import EDITION, as_in
from workbench.core.engine.engine import DEFAULT_BATCH_ROWS
from workbench.core.flow.compiler import Plan
from workbench.core.flow.flow import Flow, Terms
from workbench.core.history.spill import MAX_SPILL_BYTES
from workbench.core.run.requests import Requests
from workbench.core.run.snapshot import Phase, Snapshot, State

RUN_THREAD = "run"
PUBLISH_SECONDS = 0.1
STOP_PATIENCE = 0.3
"""How long Stop waits for a box to end its step."""

SAVING_PATIENCE = 30.0
"""How long a first Stop waits for the queues to drain, so that there can be a checkpoint."""


class RunOptions(NamedTuple):
    """Views have up to `kept_rows` of each output. `spill` is the most bytes that the queues may keep on disk."""

    batch_rows: int
    kept_rows: int
    forecasts: bool
    checkpoints: Checkpoints | None
    spill: int
    is_watched: bool
    """The run may be edited or resumed, or the rows of its outputs shown."""


class Steerable:
    """A run as its front ends see it. `execute` waits for its end, and after `start` another thread does.

    Any thread, or a signal handler, may give commands and read `snapshot`. Commands apply between engine steps.
    The run takes place within `admit`, which may refuse its plan, and is entered again for each edit.
    Snapshots have a forecast if the run `forecasts`, or if it starts with a response time to keep.
    One that never `takes_edits` can leave more columns out of its queues.

    A subclass drives the run in `carry_out`. It follows `options` and `requests`, and sets `has_begun`.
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
        takes_edits: bool = True,
    ) -> None:
        forecasts = forecasts or flow.terms.respond_within_ms is not None
        is_watched = takes_edits or kept_rows > 0 or checkpoints is not None
        self.options = RunOptions(batch_rows, kept_rows, forecasts, checkpoints, spill, is_watched)
        self._edition = checkpoints.edition() if checkpoints else EDITION
        self.requests = Requests(as_in(self._edition, flow, catalog), catalog)
        self.snapshot = Snapshot(activity="checking the flow")
        self.has_begun = self.is_live = self.is_open_ended = False
        self._admit, self._admitted = admit, ExitStack()
        self._thread: threading.Thread | None = None
        self._preparer = ThreadPoolExecutor(1, "preparer")

    @property
    def is_stopped(self) -> bool:
        """Stop has been asked for."""
        return self.requests.stop_deadline < math.inf

    def start(self) -> None:
        self._thread = threading.Thread(target=self.execute, name=RUN_THREAD)
        self._thread.start()

    def join(self) -> None:
        if self._thread is not None:
            self._thread.join()

    def steer(self, terms: Terms) -> None:
        self.requests.steer(terms)

    def edit(self, flow: Flow, catalog: Catalog | None = None) -> None:
        """Run this flow from now on, if it can be. Snapshots tell how that went."""

        def prepare() -> None:
            self.prepare_edit(flow, known)
            self.requests.edit(flow, known)

        known = catalog or self.requests.catalog
        flow = as_in(self._edition, flow, known)
        with suppress(RuntimeError):  # the run is over
            self._preparer.submit(prepare)

    def watch(self, *boxes: str | None) -> None:
        """Choose the boxes whose views go into snapshots. The last snapshot has those of every box."""
        self.requests.watch([box for box in boxes if box is not None])

    def in_full(self) -> Snapshot:
        """Waits for a snapshot with the views of every box."""
        reply = self.requests.ask_for_snapshot()
        while not self.snapshot.state.is_over:
            with suppress(queue.Empty):
                return reply.get(timeout=PUBLISH_SECONDS)
        return self.snapshot

    def pause(self, paused: bool) -> None:
        """Stop or restart the run's clock, so that paced sources wait too."""
        self.requests.pause(paused)

    def stop(self) -> None:
        """End the run now, and abandon the rows still queued. With checkpoints, that takes a second call."""
        may_save = self.options.checkpoints is not None and self.has_begun
        self.requests.stop(SAVING_PATIENCE if may_save else 0.0)

    def execute(self, on_snapshot: Callable[[Snapshot], None] = lambda snapshot: None) -> Snapshot:
        """Run to the end and return the last snapshot, whose state and problems say how it went."""

        def publish(snapshot: Snapshot) -> None:
            requests = self.requests
            self.snapshot = replace(
                snapshot, edits=requests.edits_done, refusal=requests.refusal, effect=requests.effect
            )
            on_snapshot(self.snapshot)

        try:
            last = self.carry_out(publish)
        finally:
            self._admitted.close()
            self._preparer.shutdown(wait=False, cancel_futures=True)
        publish(last)
        self.requests.obey(0)  # a request left in the queue would keep this run and its rows alive
        return self.snapshot

    # For subclasses

    def carry_out(self, publish: Callable[[Snapshot], None]) -> Snapshot:
        """Drive the run to its end, publishing snapshots on the way, and return the last."""
        raise NotImplementedError

    def prepare_edit(self, flow: Flow, catalog: Catalog) -> None:
        """Do the slow work that an edit needs, on a thread of its own, before the edit joins `requests`."""

    def admit(self, plan: Plan) -> None:
        """Call this for the first plan and for each edit's, before any of its boxes opens. Raises FlowError."""
        self._admitted.enter_context(self._admit(plan))

    def note_sources(self, sources: Sequence[Source[Any]]) -> None:
        self.is_live = any(source.live for source in sources)
        self.is_open_ended = self.is_live or any(source.endless for source in sources)

    def failed(self, *problems: Problem) -> Snapshot:
        """The last snapshot of a run that has failed as a whole."""
        halted = {name: replace(status, phase=Phase.HALTED) for name, status in self.snapshot.boxes.items()}
        return replace(self.snapshot, state=State.FAILED, activity="", problems=problems, boxes=halted, queues={})
