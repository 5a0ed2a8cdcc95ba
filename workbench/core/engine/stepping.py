"""Running one step of a box, and passing on what it gives."""

from collections.abc import Callable

from workbench.core.base import figures
from workbench.core.base.errors import BoxError
from workbench.core.box.box import Batches
from workbench.core.engine.circuit import Circuit
from workbench.core.engine.guard import Guard
from workbench.core.engine.job import Job
from workbench.core.engine.meter import ResponseTimes
from workbench.core.engine.node import BoxFailed, Node
from workbench.core.engine.peers import Peers
from workbench.core.engine.queues import Queues
from workbench.core.engine.scheduler import Scheduler
from workbench.core.engine.threads import Outcome, Threads
from workbench.core.rows.batch import Batch

MAX_OVER_BUDGET = 2_000_000_000
"""How far rows that a box holds for another of its inputs may pass the budget, once they cannot spill."""

Listener = Callable[[Node, str, Batch], None]


class Stepper:
    """Its methods raise BoxFailed. Those that return a number give the seconds that were charged to the node."""

    def __init__(
        self,
        circuit: Circuit,
        queues: Queues,
        scheduler: Scheduler,
        threads: Threads,
        guard: Guard,
        peers: Peers,
        now: Callable[[], float],
        began: float,
    ) -> None:
        self._circuit, self._queues, self._scheduler, self._threads = circuit, queues, scheduler, threads
        self._guard, self._peers, self._now = guard, peers, now
        self.listeners: list[Listener] = []
        self.response = ResponseTimes()
        self.last_active, self.reached_budget = began, False

    def work(self, node: Node, may_hand_over: bool) -> float:
        began = self._now()
        if callback := node.take_callback():
            callback()
            return self._now() - began
        try:
            with self._guard.inside(node):
                job, work = node.begin_step()
                output = None if may_hand_over and not job.uses_queues else work()
        except Exception as error:
            raise BoxFailed(node, error) from error
        if output is None:
            self._threads.start(node, job, work)
            return 0.0
        return self._conclude(node, job, output, began)

    def collect(self, outcome: Outcome) -> None:
        node, job, output, seconds = outcome
        if isinstance(output, Exception):
            raise BoxFailed(node, output) from output
        self._conclude(node, job, output, self._now() - seconds)

    def _conclude(self, node: Node, job: Job, output: Batches, began: float) -> float:
        try:
            output = node.end_step(job, output)
            if self._queues.why_full and self._queues.nbytes > self._queues.budget + MAX_OVER_BUDGET:
                _refuse_to_hold(node, self._queues.why_full)
        except Exception as error:
            raise BoxFailed(node, error) from error
        seconds = self.charge(node, began)
        self._threads.note(node, seconds)
        job.charge(seconds, sum(self.emit(node, output, job.due, job.heartbeat if job.is_done else 0).values()))
        if job.is_done:
            node.meter.count_in(sum(rows for _, rows in job.taken))
            if job.rows_in and not node.merge.ended:
                node.meter.record(job.rows_in, job.seconds, job.bytes_in, job.bytes_out, job.steps)
            if node.edges.is_leaf:
                for due, rows in job.taken:
                    self.response.record(self.last_active - due, rows)
            if node.is_retiring and node.is_finished:
                self._circuit.retire(node)
        self.keep_budget()
        return seconds

    def charge(self, node: Node, began: float) -> float:
        self.last_active = self._now()
        node.meter.charge(seconds := self.last_active - began)
        return seconds

    def emit(self, node: Node, output: Batches, due: float, heartbeat: int = 0) -> dict[str, int]:
        """Give a step's output to the peers, the listeners and the node's readers. Returns what `send` does."""
        self._peers.send(node, output, due)
        for index, port in enumerate(node.edges.readers):
            if (batch := output.get(port)) is not None and not batch.is_empty:
                if index == 0:
                    node.meter.count_out(len(batch))
                node.outputs.count(port)
                for listener in self.listeners:
                    listener(node, port, batch)
        return node.send(output, due, heartbeat)

    def keep_budget(self) -> None:
        queues = self._queues
        if queues.is_over_budget or queues.why_full:
            head = self._scheduler.head()
            queues.spill(head.key[0][0] if head and head.key else None)
            self.reached_budget |= queues.on_disk > queues.parked
        queues.note_peak()


def _refuse_to_hold(node: Node, why_full: str) -> None:
    if (holding := node.merge.holding()) and (awaited := node.merge.awaited()):
        held = figures.size(node.merge.bytes_on[holding[0]])
        raise BoxError(f'holds {held} on port "{holding[0]}" while it waits for "{awaited[0]}", and {why_full}')
