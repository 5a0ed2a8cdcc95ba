"""What the front ends have asked of a run, on its way to the thread that drives the run."""

import math
import queue
import time
from collections.abc import Callable, Iterable
from functools import partial

from workbench.core.base.clock import PausableClock
from workbench.core.base.errors import Problem
from workbench.core.box.box import Catalog
from workbench.core.flow.flow import Flow, Terms
from workbench.core.run.snapshot import Snapshot


class Requests:
    """Any thread, or a signal handler, may make a request. It takes effect when the run's thread calls `obey`.

    `flow` and `catalog` are the ones now running, and `edits` has those that wait to replace them, oldest first.
    """

    def __init__(self, flow: Flow, catalog: Catalog) -> None:
        self.flow, self.catalog, self.terms = flow, catalog, flow.terms
        self.clock = PausableClock()
        self.watched: list[str] = []
        self.edits: list[tuple[Flow, Catalog]] = []
        self.edits_done, self.refusal = 0, tuple[Problem, ...]()
        self.effect = ""
        self.is_stopping = False
        self.stop_deadline = math.inf
        """From this reading of `perf_counter` on, Stop no longer waits for the queues to drain. It is set at once."""
        self._askers: list[queue.SimpleQueue[Snapshot]] = []
        self._pending: queue.SimpleQueue[Callable[[], None]] = queue.SimpleQueue()

    # For any thread

    def steer(self, terms: Terms) -> None:
        self._pending.put(partial(setattr, self, "terms", terms))

    def edit(self, flow: Flow, catalog: Catalog) -> None:
        self._pending.put(partial(self.edits.append, (flow, catalog)))

    def watch(self, boxes: list[str]) -> None:
        self._pending.put(partial(setattr, self, "watched", boxes))

    def pause(self, paused: bool) -> None:
        self._pending.put(partial(self.clock.set_paused, paused))

    def ask_for_snapshot(self) -> queue.SimpleQueue[Snapshot]:
        reply: queue.SimpleQueue[Snapshot] = queue.SimpleQueue()
        self._pending.put(partial(self._askers.append, reply))
        return reply

    def stop(self, patience: float) -> None:
        """Only a first Stop has any `patience`."""
        is_first = self.stop_deadline == math.inf
        self.stop_deadline = min(self.stop_deadline, time.perf_counter() + (patience if is_first else 0.0))
        self._pending.put(partial(setattr, self, "is_stopping", True))

    def are_waiting(self) -> bool:
        return not self._pending.empty()

    def wake(self) -> None:
        """End a wait in `obey`."""
        if self._pending.empty():
            self._pending.put(lambda: None)

    def is_past_deadline(self) -> bool:
        return time.perf_counter() > self.stop_deadline

    # For the run's thread

    def obey(self, wait: float) -> None:
        """Apply the requests that have come, waiting up to `wait` seconds for the first."""
        while wait > 0 or not self._pending.empty():
            try:
                self._pending.get(timeout=wait)()
            except queue.Empty:
                return
            wait = 0

    def answer(self, full_snapshot: Callable[[], Snapshot]) -> None:
        """Reply to each thread that has asked for a snapshot."""
        while self._askers:
            self._askers.pop().put(full_snapshot())

    def accept_edit(self, effect: str = "") -> None:
        """The oldest edit has been applied."""
        (self.flow, self.catalog), self.refusal, self.effect = self.edits.pop(0), (), effect
        self.edits_done += 1

    def refuse_edit(self, problems: Iterable[Problem]) -> None:
        del self.edits[0]
        self.refusal = tuple(problems)
        self.edits_done += 1
