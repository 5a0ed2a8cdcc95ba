"""Keeping every core busy: which steps run side by side, and when all must stop.

The engine's thread begins and concludes every step, so only a box's own code runs elsewhere. A node takes its messages
in FIFO order on any schedule, so no output depends on the number of threads.
"""

import time
from collections.abc import Callable
from typing import Any

from workbench.core.engine.node import BoxFailed, Node
from workbench.core.engine.scheduler import Scheduler
from workbench.core.engine.threads import Outcome, Threads

_SECONDS = 0.25
_MOST_AHEAD = 2


def has_room(node: Node) -> bool:
    """Out of its turn, a node gives nothing to a reader that already has a few messages waiting."""
    return all(len(edge.node.inbox.tasks) < _MOST_AHEAD for edges in node.edges.readers.values() for edge in edges)


class Rounds:
    """No box is running between rounds, so the flow can then be looked at, saved or edited as with one thread."""

    def __init__(self, scheduler: Scheduler, threads: Threads, is_needed: Callable[[], bool]) -> None:
        self.failures: dict[Node, BoxFailed] = {}
        """Each is to be raised at its node's FIFO turn, so that the boxes after it have had all the earlier rows."""
        self._scheduler, self._threads, self._is_needed = scheduler, threads, is_needed

    def run(
        self,
        read: Callable[[Node | None], bool],
        begin: Callable[[Node, bool], object],
        conclude: Callable[[Outcome], None],
    ) -> None:
        """`read` is given FIFO's head, and says whether a source could deliver. `begin` may hand over if told so."""
        threads, until = self._threads, time.perf_counter() + _SECONDS
        try:
            while True:
                head = self._scheduler.head()
                if outcome := threads.finished(waits=False):
                    self._attempt(conclude, outcome)
                elif ready := [it for it in self._scheduler.ready(threads.busy) if it is head or has_room(it)]:
                    node = next(filter(threads.suits, ready), ready[0])
                    self._attempt(begin, node, threads.suits(node))
                elif not read(head):
                    if not (outcome := threads.finished(waits=True)):
                        break
                    self._attempt(conclude, outcome)
                if self.failures or time.perf_counter() > until or self._is_needed():
                    break
        except Exception:
            self._join(conclude)
            raise
        self._join(conclude)

    def close(self) -> None:
        self._threads.close()
        self.failures.clear()

    def _join(self, conclude: Callable[[Outcome], None]) -> None:
        while outcome := self._threads.finished(waits=True):
            self._attempt(conclude, outcome)

    def _attempt(self, work: Callable[..., object], *arguments: Any) -> None:
        try:
            work(*arguments)
        except BoxFailed as failure:
            self.failures[failure.node] = failure
