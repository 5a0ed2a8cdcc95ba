"""Keeping every core busy: which steps run side by side, and when all must stop.

The engine's thread begins and concludes every step, so only a box's own code runs elsewhere. A node takes its messages
in FIFO order on any schedule, so no output depends on the number of threads.

When rows come on a timetable, FIFO's head never waits for a thread, and other steps get only the threads that it
leaves free. So those steps delay nothing, and k's bound on one thread holds on any number.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

from workbench.core.engine.node import BoxFailed, Node
from workbench.core.engine.scheduler import Scheduler
from workbench.core.engine.threads import Outcome, Threads

_SECONDS, _TIMED_SECONDS = 0.25, 0.1
_MOST_AHEAD = 2
_MEMORY = 0.9
"""The share of their weight that earlier rounds keep in the speed-up, for each second of a new one."""


class Steps(NamedTuple):
    """What the engine does for a round. A step that is begun with True may be handed to a thread."""

    now: Callable[[], float]
    read_ahead: Callable[[Node | None], bool]
    """It is given FIFO's head, and says whether a source could deliver."""
    take_in: Callable[[], Node | None]
    """It takes the rows that are due, and returns FIFO's head."""
    choose: Callable[[Node], Node]
    begin: Callable[[Node, bool], float]
    conclude: Callable[[Outcome], None]


def has_room(node: Node) -> bool:
    """Out of its turn, a node gives nothing to a reader that already has a few messages waiting."""
    return all(len(edge.node.inbox.tasks) < _MOST_AHEAD for edges in node.edges.readers.values() for edge in edges)


class Rounds:
    """No box is running between rounds, so the flow can then be looked at, saved or edited as with one thread."""

    def __init__(self, scheduler: Scheduler, threads: Threads, is_needed: Callable[[], bool]) -> None:
        self.failures: dict[Node, BoxFailed] = {}
        """Each is to be raised at its node's FIFO turn, so that the boxes after it have had all the earlier rows."""
        self._scheduler, self._threads, self._is_needed = scheduler, threads, is_needed
        self._worked = self._elapsed = 0.0

    @property
    def is_failure_waiting(self) -> bool:
        return any(node.key for node in self.failures)

    @property
    def speed_up(self) -> float:
        """How many seconds of the boxes' work have lately been done in each second of a round."""
        return max(1.0, self._worked / self._elapsed) if self._elapsed else 1.0

    def run(self, steps: Steps, *, is_timed: bool) -> None:
        began, worked = steps.now(), self._threads.step_seconds
        until = began + (_TIMED_SECONDS if is_timed else _SECONDS)
        try:
            while self._advance(steps, self._begin_in_turn if is_timed else self._begin_any):
                if self.is_failure_waiting or steps.now() > until or self._is_needed():
                    break
            while is_timed and self._threads.busy and not self.is_failure_waiting:
                self._advance(steps, self._begin_head)
        except Exception:
            self._join(steps)
            raise
        self._join(steps)
        kept = _MEMORY ** (elapsed := steps.now() - began)
        self._worked = kept * self._worked + self._threads.step_seconds - worked
        self._elapsed = kept * self._elapsed + elapsed

    def take_turn(self, steps: Steps, node: Node, head: Node, *, may_hand_over: bool = False) -> None:
        """Work ahead of its turn is a loan."""
        key = node.key
        assert key is not None
        seconds = steps.begin(node, may_hand_over and node is head)
        if node is not head:
            self._scheduler.borrow(key, seconds)

    def close(self) -> None:
        self._threads.close()
        self.failures.clear()

    def _advance(self, steps: Steps, begin: Callable[[Steps], bool]) -> bool:
        """Conclude a step, or else begin one, or else wait for one. False if there is none."""
        if not (outcome := self._threads.finished(waits=False)):
            if begin(steps):
                return True
            if not (outcome := self._threads.finished(waits=True)):
                return False
        self._attempt(steps.conclude, outcome)
        return True

    def _begin_any(self, steps: Steps) -> bool:
        threads, head = self._threads, self._scheduler.head()
        if not (ready := [it for it in self._scheduler.ready(threads.busy) if it is head or has_room(it)]):
            return steps.read_ahead(head)
        node = max(filter(threads.suits, ready), key=threads.lately, default=ready[0])  # it sets the pace
        self._attempt(steps.begin, node, threads.suits(node))
        return True

    def _begin_in_turn(self, steps: Steps) -> bool:
        if (head := steps.take_in()) is None:
            return False
        threads, is_one_free = self._threads, len(self._threads.busy) < self._threads.count
        if (node := steps.choose(head)) not in threads.busy:
            self._attempt(self.take_turn, steps, node, head, may_hand_over=is_one_free and threads.suits(node))
            return True
        for node in self._scheduler.ready(threads.busy) if is_one_free else ():
            if threads.suits(node) and has_room(node) and not (node.is_merge or node.sorters):  # those may not leave
                self._attempt(steps.begin, node, True)
                return True
        return False

    def _begin_head(self, steps: Steps) -> bool:
        if (head := self._scheduler.head()) is None or head in self._threads.busy:
            return False
        self._attempt(steps.begin, head, False)
        return True

    def _join(self, steps: Steps) -> None:
        while outcome := self._threads.finished(waits=True):
            self._attempt(steps.conclude, outcome)

    def _attempt(self, work: Callable[..., object], *arguments: Any, **named: Any) -> None:
        try:
            work(*arguments, **named)
        except BoxFailed as failure:
            self.failures[failure.node] = failure
