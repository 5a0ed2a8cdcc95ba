"""The engine: one synchronous `step` over a compiled flow, on a clock that it is given."""

import math
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from workbench.core import figures
from workbench.core.batch import END, Batch
from workbench.core.box import Batches, Ending, Source
from workbench.core.compiler import Plan
from workbench.core.errors import BoxError, Problem, RunError
from workbench.core.flow import Policy
from workbench.core.intake import Feed, Intake
from workbench.core.merge import Merge
from workbench.core.meter import ResponseTimes
from workbench.core.node import Node, Parcel, Reader, Stamp
from workbench.core.scheduler import Scheduler

DEFAULT_BATCH_ROWS = 16_384
MAX_BATCH_ROWS = 10_000_000
DEFAULT_MEMORY = 1_000_000_000
MAX_HELD_BYTES = 2_000_000_000
"""The most that one box may hold back while it waits for another of its inputs."""

_BATCH_OVERHEAD = 4096
"""About what a queued batch costs beyond its buffers. It counts towards the budget, which tiny batches would evade."""

_TICK_SECONDS = 0.1
_LONGEST_WAIT = 3600.0

_LONGEST_INTAKE = 0.05
"""After this many seconds of taking in overdue rows, a step does some work, so that a source cannot starve the flow."""

Listener = Callable[[Node, str, Batch], None]


class Engine:
    """Runs a plan once: `open`, then `step` until it returns None, then `close`. Not safe to share between threads.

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
        clock: Callable[[], float] = time.perf_counter,
        wake: Callable[[], None] = lambda: None,
    ) -> None:
        self.plan = plan.checked()
        self.nodes: dict[str, Node] = {}
        self.scheduler = Scheduler(self.nodes.values(), k, policy)
        self.listeners: list[Listener] = []
        self.arrival_listeners: list[Callable[[Node, float, float, Batches], None]] = []
        """Told when each read from a source was due, how long it took, and what it gave."""
        self.response = ResponseTimes()
        self.failures: dict[str | None, Problem] = {}
        self.memory = memory
        self.rows = 0
        self.queue_bytes = 0
        self.peak_queue_bytes = 0
        self.reached_budget = False
        self._queued_batches = 0
        self.last_active = 0.0
        self._clock = clock
        self._origin = clock()
        self._arrivals = 0
        self._opened: list[Node] = []
        self._ticked_at = 0.0
        self._intake = Intake(batch_rows)
        self._add_nodes()
        for feed in self._intake.feeds:
            feed.source.wake = wake

    @property
    def now(self) -> float:
        """Seconds since the run began."""
        return self._clock() - self._origin

    @property
    def halted(self) -> set[str]:
        return self.plan.given_up

    def open(self) -> Iterator[str]:
        """Open the boxes, yielding each one's name first, since compiling its kernels may take a while."""
        for name, box_type in list(self.plan.waiting.items()):
            yield name
            box_type.warm_up()
        for node in sorted(self.nodes.values(), key=lambda node: isinstance(node.box, Source) and node.box.live):
            yield node.name  # live sources are last, so that no row waits for a compiler
            self._open(node)
        self._origin = self._clock()

    def step(self) -> float | None:
        """Take in the rows that are due and do one piece of work.

        Returns how many seconds there will be nothing to do, or None when the run is complete.
        """
        try:
            return self._step()
        except RunError as error:
            self._fail(error.problem)
            return 0.0

    def close(self, ending: Ending) -> None:
        """Close every box that is open. If one fails to, the rest are told that the run has failed."""
        ending = Ending.FLAWED if self.failures and ending is not Ending.FAILED else ending
        for node in sorted(self._opened, key=lambda node: not node.box.closes_first):
            if not self._close(node, ending):
                ending = Ending.FAILED
        self.listeners.clear()
        self.arrival_listeners.clear()
        for node in self.nodes.values():  # they refer to each other, so their rows would wait for a collection
            node.halt()
        if self.failures:
            raise RunError(next(iter(self.failures.values())))

    def progress(self) -> dict[str, float]:
        """How far each source has got, of those that are still going and can tell."""
        shares = {}
        for feed in self._intake.feeds:
            known = [feed.source.progress(), self.now / feed.ends_at if math.isfinite(feed.ends_at) else None]
            if known != [None, None]:
                shares[feed.node.name] = min(1.0, max(share or 0.0 for share in known))
        return shares

    def _step(self) -> float | None:
        now = self.now
        self._look_around(now)
        head = self._take_due_rows(now)
        if feed := self._intake.next_unpaced(head, now):
            self._read(feed, head)
            head = self.scheduler.head()
        if head is not None:
            node = self.scheduler.choose(head)
            key = node.key
            assert key is not None
            seconds = self._work(node)
            if node is not head:
                self.scheduler.borrow(key, seconds)
            return 0.0
        if not self._intake.feeds:
            return None
        now = self.now
        return min(max(0.0, self._intake.next_wake(now, self._is_over_budget) - now), _LONGEST_WAIT)

    @property
    def _is_over_budget(self) -> bool:
        return self.queue_bytes + _BATCH_OVERHEAD * self._queued_batches > self.memory

    def _open(self, node: Node) -> None:
        if node.name in self.halted:
            return
        self._opened.append(node)
        try:
            node.box.open()
        except Exception as error:
            self._fail(Problem.of(node.name, error))

    def _close(self, node: Node, ending: Ending) -> bool:
        self._opened.remove(node)
        try:
            node.box.close(ending)
        except Exception as error:
            self.failures[node.name] = Problem.of(node.name, error)  # it may say where earlier rows have gone
            return False
        return True

    def _fail(self, problem: Problem) -> None:
        assert problem.box is not None
        self.failures.setdefault(problem.box, problem)
        self.plan.give_up(problem.box)
        for node in self.nodes.values():
            for readers in node.readers.values():
                readers[:] = [reader for reader in readers if reader.node.name not in self.halted]
            if node.name in self.halted:
                node.halt()
                self._intake.remove(node)
                if node in self._opened:
                    self._close(node, Ending.FAILED)
        self._hold_sources()
        self._recount()

    def _recount(self) -> None:
        """Work out the queues afresh, since a box may have failed at any point of its step."""
        waiting = [parcel for node in self.nodes.values() for parcel in node.parcels()]
        for parcel in waiting:
            parcel.readers = 0
        self.queue_bytes, self._queued_batches = sum(node.merge.nbytes for node in self.nodes.values()), 0
        for parcel in waiting:
            parcel.readers += 1
            if parcel.readers == 1 and parcel.batch is not None:
                self.queue_bytes += parcel.nbytes
                self._queued_batches += 1

    def _add_nodes(self) -> list[Node]:
        """Give a node to each box of the plan that has none."""
        plan, added = self.plan, []
        for name in [name for name in plan.boxes if name not in self.nodes and name not in self.halted]:
            box, wiring = plan.boxes[name], plan.wiring[name]
            ancestors = [self.nodes[ancestor] for ancestor in plan.graph.upstream(name)]
            readers: dict[str, list[Reader]] = {port.name: [] for port in box.outputs}
            node = self.nodes[name] = Node(
                name, box, len(self.nodes), Merge(box.order, list(wiring)), readers, ancestors
            )
            for port, (source, output) in wiring.items():
                self.nodes[source].readers[output].append(Reader(node, port))
                node.writers[port] = self.nodes[source]
            self._intake.add(node)
            added.append(node)
        self._hold_sources()
        return added

    def _hold_sources(self) -> None:
        """Those of boxes that are yet to be built."""
        plan = self.plan
        for feed in self._intake.feeds:
            waiting = [name for name in plan.waiting if feed.node.name in plan.graph.upstream(name)]
            feed.is_held = bool(waiting)
            feed.source.notes.pop("held", None)
            if waiting and feed.source.streams:
                feed.source.notes["held"] = f"Waits until the other inputs of {waiting[0]} have shown their columns."

    def _settle(self) -> None:
        """Build and open the boxes whose input columns have just become known."""
        self.plan.build()
        while self.plan.problems:
            self._fail(self.plan.problems.pop(0))
        for node in self._add_nodes():
            self._open(node)

    def _look_around(self, now: float) -> None:
        for feed in self._intake.feeds:
            if feed.node.name not in self.halted:  # as it may be, by what another has just led to
                self._ask(feed, now)
        if now - self._ticked_at >= _TICK_SECONDS:
            self._ticked_at = now
            for node in self._opened:
                with _blame(node):
                    node.box.tick(now)

    def _ask(self, feed: Feed, now: float) -> None:
        was_known = bool(feed.source.streams)
        with _blame(feed.node):
            feed.ready = feed.source.ready_at(now)
        if feed.source.streams and not was_known:
            self._settle()

    def _take_due_rows(self, now: float) -> Node | None:
        """Returns FIFO's head as it then stands."""
        head = self.scheduler.head()
        while self.now - now <= _LONGEST_INTAKE:
            feed = self._intake.next_paced(head, self._is_over_budget)
            if feed is None or feed.wake > now:
                break
            self._read(feed, head)
            head = self.scheduler.head()
        return head

    def _read(self, feed: Feed, head: Node | None) -> None:
        node, pace, source, began = feed.node, feed.pace, feed.source, self.now
        with _blame(node):
            output = None if feed.due(began) > feed.ends_at else source.read(pace.rows)
        seconds = self._charge(node, began)
        self._arrivals += 1
        feed.last_stamp = (self._arrivals,)
        due = min(feed.due(began), began)
        if output is not None:
            rows = sum(map(len, output.values()))
            self.rows += rows
            node.meter.rows_in += rows
            reached = max([*node.frontiers.values(), *(batch.last_position + 1 for batch in output.values())])
            node.frontiers = dict.fromkeys(node.frontiers, reached)
            self._emit(node, output, feed.last_stamp, due)
            for listener in self.arrival_listeners:
                listener(node, due, seconds, output)
            pace.delivered(rows, lag=began - (due if head is None else head.due))
            if source.pacing.load is not None:
                seconds += sum(batch.nbytes * node.cost_onward(port) for port, batch in output.items())
                pace.measured(rows, seconds, self.last_active)
            self._ask(feed, self.last_active)
            feed.rests_until = began + pace.tick if source.pushes and feed.ready > began else 0.0
        if node.name not in self.halted and (output is None or source.is_spent):
            self._arrivals += 1
            node.frontiers, node.is_finished = dict.fromkeys(node.frontiers, END), True
            self._intake.remove(node)
            self._emit(node, {}, (self._arrivals,), due)
            if not source.streams:
                self.plan.silent.add(node.name)
                self._settle()

    def _work(self, node: Node) -> float:
        began, held = self.now, node.merge.nbytes
        with _blame(node):
            job, stamp, output = node.step()
            if node.merge.nbytes > max(self.memory, MAX_HELD_BYTES):
                waiting, awaited = node.merge.holding()[0], node.merge.awaited()[0]
                raise BoxError(
                    f'holds {figures.size(node.merge.nbytes)} on port "{waiting}" while it waits for "{awaited}"'
                )
        parcel = job.work.parcel
        seconds = self._charge(node, began)
        job.seconds += seconds
        self.queue_bytes += node.merge.nbytes - held
        if node.job is None:
            parcel.readers -= 1
            if not parcel.readers and parcel.batch is not None:
                self.queue_bytes -= parcel.nbytes
                self._queued_batches -= 1
        job.bytes_out += self._emit(node, output, stamp, job.due)
        if node.job is None:
            node.meter.rows_in += sum(rows for _, rows in job.taken)
            if job.rows_in and not node.merge.ended:
                node.meter.record(job.rows_in, job.seconds, job.bytes_in, job.bytes_out, job.steps)
            for due, rows in job.taken if node.is_last else ():
                self.response.record(self.last_active - due, rows)
        return seconds

    def _charge(self, node: Node, began: float) -> float:
        self.last_active = self.now
        seconds = self.last_active - began
        node.meter.seconds += seconds
        return seconds

    def _emit(self, node: Node, output: Batches, stamp: Stamp, due: float) -> int:
        """Queue a node's output, or its bare frontier, for each of its readers. Returns the bytes queued."""
        queued = 0
        for index, (port, readers) in enumerate(node.readers.items()):
            batch = output.get(port)
            if batch is not None and batch.is_empty:
                batch = None
            if batch is not None:
                node.meter.rows_out += 0 if index else len(batch)
                for listener in self.listeners:
                    listener(node, port, batch)
            if readers and (batch is not None or node.job is None):
                frontier = batch.last_position if node.job is not None and batch is not None else node.frontiers[port]
                parcel = Parcel(batch, frontier, due, 0 if batch is None else batch.nbytes, len(readers))
                queued += parcel.nbytes
                self._queued_batches += batch is not None
                for reader in readers:
                    reader.node.enqueue(reader.port, parcel, stamp)
        self.queue_bytes += queued
        self.peak_queue_bytes = max(self.peak_queue_bytes, self.queue_bytes)
        self.reached_budget |= self._is_over_budget
        return queued


@contextmanager
def _blame(node: Node) -> Iterator[None]:
    try:
        yield
    except Exception as error:
        raise RunError(Problem.of(node.name, error)) from error
