"""The engine: one synchronous `step` over a compiled flow, on a clock that it is given."""

import threading
import time
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from typing import Any, NamedTuple, Protocol

from workbench.core.base import figures
from workbench.core.base.errors import BoxError, Problem, RunError
from workbench.core.box.box import Batches, Box, Catalog, Ending
from workbench.core.box.roles import Alerts, Interruptible, Ticks, WritesFiles, as_role
from workbench.core.box.source import Source
from workbench.core.engine.circuit import Circuit
from workbench.core.engine.intake import Feed, Intake
from workbench.core.engine.meter import ResponseTimes
from workbench.core.engine.node import Node, Parcel
from workbench.core.engine.queues import DEFAULT_MEMORY, Queues
from workbench.core.engine.scheduler import Scheduler
from workbench.core.engine.shedding import Shedder
from workbench.core.flow.compiler import Plan
from workbench.core.flow.flow import Flow, Policy
from workbench.core.flow.revision import Progress, Revision, revise
from workbench.core.history.spill import Disk
from workbench.core.rows.batch import END, Batch

DEFAULT_BATCH_ROWS = 16_384
MAX_BATCH_ROWS = 10_000_000
MAX_OVER_BUDGET = 2_000_000_000
"""How far rows that a box holds for another of its inputs may pass the budget, once they cannot spill."""

KEPT_ALERTS = 200

_TICK_SECONDS = 0.1
_LONGEST_WAIT = 3600.0

_LONGEST_INTAKE = 0.05
"""After this many seconds of taking in overdue rows, a step does some work, so that a source cannot starve the flow."""

Listener = Callable[[Node, str, Batch], None]


class Alert(NamedTuple):
    """`number` counts from 1 in a run."""

    number: int
    seconds: float
    box: str
    text: str


class Origin(Protocol):
    """What a run that saves checkpoints starts from."""

    @property
    def seconds(self) -> float: ...

    @property
    def rows(self) -> int: ...

    @property
    def caught_up(self) -> set[str]: ...

    def tell(self, node: Node) -> None:
        """Its box is about to open."""


class Abandoned(BaseException):
    """Raised on the engine's thread when a box returns to it after `abandon`."""


class _Failure(Exception):
    def __init__(self, node: Node, problem: Problem) -> None:
        self.node, self.problem = node, problem


class Engine:
    """Runs a plan once: `open`, then `step` until it returns None, then `close`. Only `abandon` is for other threads.

    `memory` is the queue budget in bytes. Each of the `listeners` is told of every batch emitted. Live
    sources call `wake`, from any thread, when rows come. `nodes` grows when one of them learns its columns.

    A box that fails joins `failures`. It is `halted`, with the boxes after it and those that served only these, and
    the rest go on. `close` raises the first failure.
    """

    def __init__(
        self,
        plan: Plan,
        *,
        k: int = 0,
        policy: Policy = Policy.POOL,
        batch_rows: int = DEFAULT_BATCH_ROWS,
        memory: int = DEFAULT_MEMORY,
        disk: Disk | None = None,
        clock: Callable[[], float] = time.perf_counter,
        wake: Callable[[], None] = lambda: None,
        origin: Origin | None = None,
    ) -> None:
        self.queues = Queues(memory, disk)
        self.shedder = Shedder()
        self.listeners: list[Listener] = []
        self.arrival_listeners: list[Callable[[Node, float, float, Batches], None]] = []
        """Told when each read from a source was due, how long it took, and what it gave."""
        self.response = ResponseTimes()
        self.alerts: deque[Alert] = deque(maxlen=KEPT_ALERTS)
        self.before_work: Callable[[Node], None] | None = None
        self.at_end: Callable[[Node], None] | None = None
        """It is told of a source that has no more rows, and must see to `end_source`."""
        self.rows, self.began = (origin.rows, origin.seconds) if origin else (0, 0.0)
        self.arrivals = 0
        self.lag_elsewhere = 0.0
        """The seconds by which other workers are behind. Paced sources make larger batches for them too."""
        self.has_begun = bool(origin and origin.caught_up)
        self.reached_budget = False
        self.last_active = self.began
        self.abandoned: Node | None = None
        self._clock, self._wake = clock, wake
        self._origin, self._zero = origin, clock() - self.began
        self._ticked_at = 0.0
        self._inside: Node | None = None
        self._door = threading.Lock()
        self._intake, self._circuit = self._wire(plan.checked(), batch_rows, origin.caught_up if origin else set())
        self.scheduler = Scheduler(self._circuit.working, k, policy)

    @property
    def now(self) -> float:
        """Seconds since the run began."""
        return self._clock() - self._zero

    @property
    def is_settled(self) -> bool:
        """No box has failed, is being replaced or is on its way through the past, so there can be a checkpoint."""
        circuit = self._circuit
        return not (circuit.failures or circuit.is_changing or (self.has_begun and circuit.catching_up))

    @property
    def nodes(self) -> dict[str, Node]:
        return self._circuit.nodes

    @property
    def whole_graph(self) -> dict[str, Node]:
        """With those that stand for boxes on other workers."""
        return self._circuit.nodes

    @property
    def plan(self) -> Plan:
        return self._circuit.plan

    @property
    def failures(self) -> dict[str | None, Problem]:
        return self._circuit.failures

    @property
    def halted(self) -> set[str]:
        return self.plan.given_up

    @property
    def queue_bytes(self) -> int:
        return self.queues.nbytes

    @property
    def peak_queue_bytes(self) -> int:
        return self.queues.peak

    @property
    def sources(self) -> list[Source[Any]]:
        return [node.box for node in self.nodes.values() if isinstance(node.box, Source)]

    def open(self) -> Iterator[str]:
        """Open the boxes, yielding each one's name first, since compiling its kernels may take a while."""
        self._circuit.opening = self._opening
        yield from self._circuit.open()
        self.restart_clock()

    def restart_clock(self) -> None:
        """Before the first step, so that no row is late for what was done to prepare."""
        self._zero = self._clock() - self.began

    def settle(self) -> None:
        """Build and open the boxes whose input columns have become known."""
        self._circuit.settle(self.now if self.arrivals else self.began)

    def shut_intake(self, is_shut: bool = True) -> None:
        self._intake.is_shut = is_shut

    def forget_source(self, node: Node) -> None:
        self._intake.remove(node)
        if not node.box.streams:
            self.plan.silent.add(node.name)

    def end_source(self, node: Node) -> None:
        self.arrivals += 1
        node.frontiers, node.is_finished = dict.fromkeys(node.frontiers, END), True
        node.stamp = (self.arrivals,)
        self.forget_source(node)
        self._emit(node, {}, node.arrived)
        if not node.box.streams:
            self.settle()
        if node.is_retiring:
            self._circuit.retire(node)

    def step(self) -> float | None:
        """Take in the rows that are due and do one piece of work.

        Returns how many seconds there will be nothing to do, or None when the run is complete.
        """
        self.has_begun = True
        try:
            return self._step()
        except _Failure as failure:
            self._circuit.fail(failure.node, failure.problem)
            return 0.0

    def revise(self, flow: Flow, catalog: Catalog | None = None) -> Revision:
        """What it would take to run this flow from now on. Raises FlowError."""
        return revise(self.plan, flow, catalog or self.plan.catalog, self.standing())

    def standing(self) -> Progress:
        begun = {name for name, node in self.nodes.items() if node.meter.rows_out}
        ended = {name for name, node in self.nodes.items() if node.is_finished}
        loading = {name for name, node in self.nodes.items() if node.merge.is_loading}
        failed = set(filter(None, self.failures))
        return Progress(begun, loading, ended, failed, self._circuit.catching_up)

    def apply(self, revision: Revision) -> None:
        """There must have been no step since it was made."""
        self._circuit.apply(revision, self.now)

    def abandon(self) -> bool:
        """If the engine's thread is inside a box, that box is given up, and the calling thread may close the rest.

        One that writes a file never is, since the file would be lost.
        """
        with self._door:
            if self._inside is not None and not as_role(self._inside.box, WritesFiles).writes:
                self.abandoned = self._inside
                self._circuit.opened.remove(self._inside)
                as_role(self._inside.box, Interruptible).interrupt()
            return self.abandoned is not None

    def close(self, ending: Ending) -> None:
        """Close every box that is open."""
        self._circuit.close(ending, self.abandoned)
        self.before_work = self.at_end = self._origin = None
        self.listeners.clear()
        self.arrival_listeners.clear()
        self.queues.close()
        for node in self._circuit.working:  # or each would keep the run's rows alive until a collection
            vars(node.box).pop("alert", None)
        if self.failures:
            raise RunError(next(iter(self.failures.values())))

    def progress(self) -> dict[str, float]:
        """How far each source has got, or each box with the past, of those that are still going and can tell."""
        shares = {}
        for feed in self._intake.feeds:
            seconds = feed.pacing.seconds
            known = [feed.source.progress(), (self.now - feed.began) / seconds if seconds else None]
            if known != [None, None]:
                shares[feed.node.name.partition(".")[0]] = min(1.0, max(share or 0.0 for share in known))
        return shares

    def _wire(self, plan: Plan, batch_rows: int, caught_up: set[str]) -> tuple[Intake, Circuit]:
        return (intake := Intake(batch_rows, self.queues)), Circuit(plan, self.queues, intake, self.began, caught_up)

    def _step(self) -> float | None:
        now = self.now
        self._look_around(now)
        head = self._take_due_rows(now)
        if feed := self._intake.next_unpaced(head, now):
            self._read(feed, head)
            head = self.scheduler.head()
        if self.shedder.is_due(now, reached := head.next_parcel.arrived if head else now):
            self.shedder.update(self.nodes.values(), now, reached)
        if head is not None:
            node = self.scheduler.choose(head)
            if self.before_work is not None:
                self.before_work(node)
            key = node.key
            assert key is not None
            seconds = self._work(node)
            if node is not head:
                self.scheduler.borrow(key, seconds)
            return 0.0
        if not self._intake.feeds:
            return None
        now = self.now
        wait = min(max(0.0, self._intake.next_wake(now) - now), _LONGEST_WAIT)
        watches = self._circuit.sentries or any(isinstance(node.box, Alerts) for node in self._circuit.opened)
        return min(wait, _TICK_SECONDS) if watches else wait

    def _opening(self, box: Box[Any], node: Node | None) -> AbstractContextManager[None]:
        def alert(text: str) -> None:
            self.alerts.append(Alert(self.alerts[-1].number + 1 if self.alerts else 1, self.now, box.site.name, text))

        if isinstance(box, Alerts):
            box.alert = alert
        if self._origin is not None and node is not None:
            self._origin.tell(node)
        if isinstance(box, Source):
            box.wake = self._wake
        return nullcontext() if node is None else self._within(node)

    @contextmanager
    def _within(self, node: Node) -> Iterator[None]:
        self._inside = node
        try:
            yield
        finally:
            with self._door:
                self._inside = None
                if self.abandoned is not None:
                    raise Abandoned

    def _look_around(self, now: float) -> None:
        for feed in self._intake.feeds:
            if feed.node.name not in self.halted:  # as it may be, by what another has just led to
                self._ask(feed, now)
        if now - self._ticked_at >= _TICK_SECONDS:
            self._ticked_at = now
            for node in self._circuit.opened:
                if isinstance(node.box, Ticks):
                    with _blame(node):
                        node.box.tick(now)
            self._circuit.tick_sentries(now)
            self._keep_budget()

    def _ask(self, feed: Feed, now: float) -> None:
        was_known = bool(feed.source.streams)
        with _blame(feed.node):
            feed.ready = feed.began + feed.source.ready_at(now - feed.began)
        if feed.source.streams and not was_known:
            self._circuit.settle(now)

    def _take_due_rows(self, now: float) -> Node | None:
        """Returns FIFO's head as it then stands."""
        head = self.scheduler.head()
        while self.now - now <= _LONGEST_INTAKE:
            feed = self._intake.next_paced(head)
            if feed is None or feed.wake > now:
                break
            self._read(feed, head)
            head = self.scheduler.head()
        return head

    def _read(self, feed: Feed, head: Node | None) -> None:
        node, pace, source, began = feed.node, feed.pace, feed.source, self.now
        with _blame(node), self._within(node):
            output = None if feed.due(began) > feed.ends_at else source.read(pace.rows)
        seconds = self._charge(node, began)
        self.arrivals += 1
        node.stamp, node.is_paced = (self.arrivals,), feed.is_paced
        due = node.arrived = min(feed.due(began), began)
        if output is not None:
            rows = sum(map(len, output.values()))
            self.rows += 0 if node.is_retiring else rows
            node.meter.rows_in += rows
            reached = max([*node.frontiers.values(), *(batch.last_position + 1 for batch in output.values())])
            node.frontiers = dict.fromkeys(node.frontiers, reached)
            self._intake.measured(feed, rows, self._emit(node, output, due))
            for listener in self.arrival_listeners:
                listener(node, due, seconds, output)
            pace.delivered(rows, max(self.lag_elsewhere, began - (due if head is None else head.next_parcel.due)))
            if source.pacing.load is not None and not self.shedder.is_active:
                seconds += sum(batch.nbytes * node.cost_onward(port) for port, batch in output.items())
                pace.measured(rows, seconds, self.last_active)
            self._ask(feed, self.last_active)
            feed.rests_until = began + pace.tick if source.pushes and feed.ready > began else 0.0
        if node.name not in self.halted and (output is None or source.is_spent):
            self._intake.remove(node)
            (self.end_source if self.at_end is None or node.is_retiring else self.at_end)(node)
        self._keep_budget()
        self.reached_budget |= feed.is_paced and source.can_wait and self.queues.is_crowded

    def _work(self, node: Node) -> float:
        began = self.now
        if errand := node.take_errand():
            errand()
            return self.now - began
        with _blame(node):
            with self._within(node):
                job, pieces = node.step()
            output = node.end_step(job, pieces)
            if self.queues.why_full and self.queues.nbytes > self.queues.budget + MAX_OVER_BUDGET:
                _refuse_to_hold(node, self.queues.why_full)
        seconds = self._charge(node, began)
        job.seconds += seconds
        job.bytes_out += self._emit(node, output, job.due)
        if node.job is None:
            node.meter.rows_in += sum(rows for _, rows in job.taken)
            if job.rows_in and not node.merge.ended:
                node.meter.record(job.rows_in, job.seconds, job.bytes_in, job.bytes_out, job.steps)
            for due, rows in job.taken if node.is_last else ():
                self.response.record(self.last_active - due, rows)
            if node.is_retiring and node.is_finished:
                self._circuit.retire(node)
        self._keep_budget()
        return seconds

    def _charge(self, node: Node, began: float) -> float:
        self.last_active = self.now
        seconds = self.last_active - began
        node.meter.seconds += seconds
        return seconds

    def _emit(self, node: Node, output: Batches, due: float) -> int:
        for index, port in enumerate(node.readers):
            if (batch := output.get(port)) is not None and not batch.is_empty:
                node.meter.rows_out += 0 if index else len(batch)
                node.batches_out[port] += 1
                for listener in self.listeners:
                    listener(node, port, batch)
        return self._queue(node, output, due)

    def _queue(self, node: Node, output: Batches, due: float) -> int:
        """Queue a node's output, or its bare frontier, for each of its readers. Returns the bytes queued."""
        queued = 0
        for port, readers in node.readers.items():
            if (batch := output.get(port)) is not None and batch.is_empty:
                batch = None
            if readers and (batch is not None or node.job is None):
                cargo = None if batch is None else self.queues.put(batch, len(readers), node.stamp[0])
                queued += cargo.nbytes if cargo else 0
                for reader in readers:
                    is_open = node.job is not None or reader.is_parting
                    frontier = node.frontiers[port] if not is_open else 0 if batch is None else batch.last_position
                    reader.send(Parcel(cargo, frontier, due, node.arrived), node.stamp)
        return queued

    def _keep_budget(self) -> None:
        queues = self.queues
        if queues.is_over_budget or queues.why_full:
            head = self.scheduler.head()
            queues.spill(head.key[0][0] if head and head.key else None)
            self.reached_budget |= bool(queues.on_disk)
        queues.peak = max(queues.peak, queues.nbytes)


def _refuse_to_hold(node: Node, why_full: str) -> None:
    if (holding := node.merge.holding()) and (awaited := node.merge.awaited()):
        held = figures.size(node.merge.bytes_on[holding[0]])
        raise BoxError(f'holds {held} on port "{holding[0]}" while it waits for "{awaited[0]}", and {why_full}')


@contextmanager
def _blame(node: Node) -> Iterator[None]:
    try:
        yield
    except Exception as error:
        raise _Failure(node, Problem.of(node.name, error)) from error
