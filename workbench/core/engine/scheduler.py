"""RTOS-k: save memory and work, while no output comes more than k time steps later than it would under FIFO.

Tickets are loans. To run work ahead of its FIFO turn borrows its cost, which is repaid when FIFO's head passes that
work. When any output is made, the only work done that FIFO would not yet have done is the work on loan, so the delay
is at most the loans outstanding, and those are kept within k time steps.

Parking and gathering draw on the same allowance. What they have `spent` is time that FIFO does not lose at all, so it
stays owed until the engine is idle.
"""

import heapq
import math
from collections import defaultdict
from collections.abc import Collection, Iterable

from workbench.core.engine.messages import Key
from workbench.core.engine.node import Node
from workbench.core.engine.quotas import Quotas
from workbench.core.flow.flow import MAX_K, Policy
from workbench.core.rows.batch import END

REFERENCE_ROWS = 1000
"""A time step is the costliest box's time for a batch of this many rows."""

LEAST_SELECTIVITY = 0.01
"""Without this floor, a box that emits nothing would weigh infinitely much."""

_WASTE = 4
"""Parking adds work, so it goes before work ahead of its turn only if it frees bytes this many times as fast."""


def reach_of(k: int) -> float:
    """How far k is along its range, from 0 to 1. Small values get most of it, as they do on the slider."""
    return math.cbrt(k / MAX_K)


class Scheduler:
    """Chooses the next node to step. A choice takes time linear in the number of boxes, times the depth if k > 0."""

    def __init__(self, nodes: Iterable[Node], k: int, policy: Policy) -> None:
        self.k, self.policy = k, policy
        self.quotas = Quotas()
        self.on_loan = self.spent = 0.0
        self._nodes = nodes
        self._loans: list[tuple[Key, float]] = []
        self._owed: dict[int, float] = defaultdict(float)

    @property
    def time_step(self) -> float:
        return max((node.meter.cost(REFERENCE_ROWS)[0] for node in self._nodes if node.meter.measured), default=0.0)

    @property
    def allowance(self) -> float:
        return self.k * self.time_step

    @property
    def reach(self) -> float:
        return reach_of(self.k)

    def head(self) -> Node | None:
        """The node that FIFO would step."""
        return min((node for node in self._nodes if node.key), key=lambda node: node.key or (), default=None)

    def ready(self, but_for: Collection[Node]) -> list[Node]:
        """The nodes that could step now without changing what any box is given, in FIFO order."""
        nodes = (node for node in self._nodes if node.key and node not in but_for and _may_go(node))
        return sorted(nodes, key=lambda node: node.key or ())

    def choose(self, head: Node) -> Node:
        return self._steepest(head)[0]

    def may_spend(self, head: Node, seconds: float, nbytes: int) -> bool:
        """Whether to free these bytes by work that FIFO would never do."""
        node, slope = self._steepest(head)
        is_best = node is head or nbytes > _WASTE * slope * seconds
        return is_best and seconds <= self.allowance - self.on_loan - self.spent

    def spend(self, seconds: float) -> None:
        self.spent += seconds

    def rest(self, held: float) -> None:
        """The engine is idle, so it is behind FIFO only by what holding rows at their sources may cost."""
        self.spent = held

    def _steepest(self, head: Node) -> tuple[Node, float]:
        assert head.key is not None
        while self._loans and self._loans[0][0] < head.key:
            (_, borrower), seconds = heapq.heappop(self._loans)
            self.on_loan -= seconds
            self._owed[borrower] -= seconds
        if not self._loans:
            self.on_loan = 0.0
            self._owed.clear()
        if not self.k:
            return head, 0.0
        step, has_quotas = self.time_step, self.policy is Policy.QUOTAS
        if has_quotas:
            self.quotas.update(self.k, {node.index: weight for node in self._nodes if (weight := _weight(node))})
        best, steepest = head, self._slope(head, math.inf)
        for node in self._nodes:
            # Only a source's first readers go before a box that is yet to be measured, which might outrank all others.
            if node.key and node is not head and (head.meter.measured or len(node.edges.ancestors) == 1):
                credit = self.k * step - self.on_loan - self.spent
                if has_quotas:  # the pool still binds, since a box may owe more than a quota that has shrunk
                    credit = min(
                        credit, self.quotas.tickets.get(node.index, 0) * step - self._owed.get(node.index, 0.0)
                    )
                if (slope := self._slope(node, credit)) > steepest and _may_go(node):
                    best, steepest = node, slope
        return best, steepest

    def borrow(self, key: Key, seconds: float) -> None:
        """Record work that was run ahead of its turn."""
        heapq.heappush(self._loans, (key, seconds))
        self.on_loan += seconds
        self._owed[key[1]] += seconds

    def on_loan_to(self, node: Node) -> float:
        """The seconds that a node owes. With nothing queued, FIFO's head has passed every loan."""
        owed = self._owed.get(node.index, 0.0)
        return owed if owed > 0 and self.head() else 0.0

    def _slope(self, node: Node, credit: float) -> float:
        """Bytes freed a second by a node's next work; 0 unless that step itself frees some, within `credit`."""
        if node.job is not None or credit <= 0:
            return 0.0
        _, _, _, port, message = node.inbox.tasks[0]
        if message.frontier == END:  # what finishing will cost has never been measured
            return 0.0
        if (payload := message.payload) is None:  # a bare frontier is free, and hides the batches behind it
            return 0.0 if node.merge.rows else math.inf
        is_parked = payload.fetch_seconds is not None and not node.is_merge  # it would bar the way to those behind it
        if (payload.batch is None and not is_parked) or payload.readers > 1:
            return 0.0
        if not node.meter.measured:
            # A source's first reader is tried once, or its backlog would stand untouched. No box takes over a time
            # step for the reference rows, so that much credit is enough.
            is_first = len(node.edges.ancestors) == 1 and not node.is_merge
            return math.inf if is_first and credit >= math.ceil(payload.rows / REFERENCE_ROWS) * self.time_step else 0.0
        if node.meter.selectivity >= 1:
            return 0.0
        would_hold = payload.batch is not None and node.merge.would_hold(port, payload.batch)
        if would_hold or node.meter.cost(payload.rows + node.merge.rows)[1] > credit:
            return 0.0
        return _steepest_descent(node)


def _weight(node: Node) -> float:
    """Rate over selectivity, or 0 for a box that could not use a ticket.

    A box that ends a branch has a backlog of its own only if it reads a source.
    """
    meter = node.meter
    if not meter.measured or meter.selectivity >= 1 or (node.edges.is_leaf and len(node.edges.ancestors) > 1):
        return 0.0
    return 1 / max(meter.seconds_per_byte, 1e-18) / max(meter.selectivity, LEAST_SELECTIVITY)


def _may_go(node: Node) -> bool:
    """A merge must not run ahead of earlier work that is still on its way to another of its ports."""
    key = node.key
    assert key is not None
    return not node.is_merge or all(other.key is None or other.key > key for other in node.edges.ancestors)


def _steepest_descent(node: Node) -> float:
    """Chain scheduling's priority: follow one byte downstream, and take the best ratio of bytes freed to time spent."""
    shares: dict[Node, float] = {node: 1.0}
    seconds = steepest = 0.0
    while shares and all(each.meter.measured for each in shares):
        onward: dict[Node, float] = defaultdict(float)
        alive = 0.0
        for each, share in shares.items():
            seconds += share * each.meter.seconds_per_byte
            alive += share * each.meter.selectivity
            for edges in each.edges.readers.values():
                for edge in edges:
                    onward[edge.node] += share * each.meter.selectivity
        steepest = max(steepest, (1 - alive) / max(seconds, 1e-18))
        shares = onward
    return steepest
