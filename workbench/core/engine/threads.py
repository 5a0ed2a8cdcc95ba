"""The threads on which boxes run beside the engine's own."""

import itertools
import queue
import re
import threading
import time
from collections.abc import Callable
from typing import Any, NamedTuple

from workbench.core.box.box import Batches, Box, Catalog
from workbench.core.box.keyed import Keyed
from workbench.core.box.roles import Ticks, has_effects
from workbench.core.engine.guard import Guard
from workbench.core.engine.job import Job
from workbench.core.engine.node import Node
from workbench.core.rows.batch import END

_LEAST_SECONDS = 0.003
"""A shorter step is mostly Python, and loses more to handing over the GIL than it gains from another thread."""
_BUILT_IN = ("workbench.core.", "workbench.models.", "workbench.streams.")


class Outcome(NamedTuple):
    """What came of a step."""

    node: Node
    job: Job
    output: Batches | Exception
    seconds: float


def may_leave_its_thread(box: Box[Any], catalog: Catalog) -> bool:
    """A box that touches the world, or runs code of the user's, may hold things that only one thread can use."""
    if has_effects(box) or isinstance(box, Ticks):
        return False
    named = (catalog[word] for word in re.findall(r"\w+", box.params.model_dump_json()) if word in catalog)
    kinds = [box.kind if isinstance(box, Keyed) else type(box), *named]
    return all(kind.__module__.startswith(_BUILT_IN) for kind in kinds)


class Threads:
    """Only the engine's thread calls these methods. Of the steps that wait for a thread, FIFO's first goes first."""

    def __init__(self, count: int, guard: Guard) -> None:
        self.count, self._guard = count, guard
        self.busy = guard.elsewhere
        self.processor_seconds = self.step_seconds = 0.0
        """The first is of its own threads, and the second the sum of the lengths of all steps."""
        self._waiting: queue.PriorityQueue[Any] = queue.PriorityQueue()
        self._done: queue.SimpleQueue[tuple[Outcome, float]] = queue.SimpleQueue()
        self._threads: list[threading.Thread] = []
        self._turns, self._awaited = itertools.count(), 0
        self._lately: dict[Node, float] = {}
        self._may_leave: dict[Node, tuple[object, bool]] = {}

    def note(self, node: Node, seconds: float) -> None:
        self.step_seconds += seconds
        self._lately[node] = max(seconds, self.lately(node) * 0.7)

    def lately(self, node: Node) -> float:
        """About the longest of its last few steps."""
        return self._lately.get(node, 0.0)

    def suits(self, node: Node) -> bool:
        if self.lately(node) < _LEAST_SECONDS:
            return False
        box = node.box
        if self._may_leave.get(node, (None,))[0] is not box.params:
            self._may_leave[node] = box.params, may_leave_its_thread(box, box.site.catalog)
        return self._may_leave[node][1]

    def start(self, node: Node, job: Job, work: Callable[[], Batches]) -> None:
        self.busy.add(node)
        self._awaited += 1
        self._waiting.put((node.key, next(self._turns), (node, job, work)))
        if len(self._threads) < min(self.count, len(self.busy)):
            # A daemon, since a box that Stop has abandoned must not keep the process alive.
            self._threads.append(threading.Thread(target=self._serve, name="engine's box", daemon=True))
            self._threads[-1].start()

    def finished(self, *, waits: bool) -> Outcome | None:
        if not self.busy or (not waits and self._done.empty()):
            return None
        with self._guard.waiting():
            outcome, seconds = self._done.get()
            self._awaited -= 1
        self.busy.remove(outcome.node)
        self.processor_seconds += seconds
        return outcome

    def outlast(self) -> None:
        """Wait for boxes that have been abandoned."""
        for _ in range(self._awaited):
            self._done.get()

    def close(self) -> None:
        for _ in self._threads:
            self._waiting.put((((END,), 0), next(self._turns), None))
        threads, self._threads = self._threads, []
        if not self._guard.abandoned:
            for thread in threads:
                thread.join()
        self._lately.clear()
        self._may_leave.clear()

    def _serve(self) -> None:
        while step := self._waiting.get()[-1]:
            self._done.put(_carried_out(*step))
            del step


def _carried_out(node: Node, job: Job, work: Callable[[], Batches]) -> tuple[Outcome, float]:
    began, worked = time.perf_counter(), time.thread_time()
    output: Batches | Exception
    try:
        output = work()
    except Exception as error:
        output = error
    return Outcome(node, job, output, time.perf_counter() - began), time.thread_time() - worked
