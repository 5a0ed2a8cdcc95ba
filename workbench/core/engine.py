"""The engine: one synchronous `step` over a compiled flow, on a clock that it is given."""

import time
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import networkx as nx

from workbench.core.batch import END, Batch
from workbench.core.box import Batches, Ending, Source
from workbench.core.compiler import Plan
from workbench.core.errors import BoxError, Problem, RunError, explain
from workbench.core.merge import Merge
from workbench.core.meter import ResponseTimes
from workbench.core.node import Node, Parcel, Reader, Stamp
from workbench.core.pacing import Pace
from workbench.core.scheduler import Scheduler

DEFAULT_BATCH_ROWS = 16_384
MAX_BATCH_ROWS = 10_000_000
DEFAULT_MEMORY = 1_000_000_000
MAX_HELD_BYTES = 2_000_000_000
"""The most that one box may hold back while it waits for another of its inputs."""

_LONGEST_INTAKE = 0.05
"""After this many seconds of taking in overdue rows, a step does some work, so that a source cannot starve the flow."""

Listener = Callable[[Node, str, Batch], None]


@dataclass(eq=False)
class _Feed:
    """A source that has not ended. `reach` is it and every box downstream."""

    node: Node
    source: Source[Any]
    pace: Pace
    reach: list[Node]
    last_stamp: Stamp = ()

    def workload(self) -> tuple[int, float]:
        """The rows read so far, and the seconds that they will have cost the flow once the queues are empty."""
        return self.node.meter.rows_in, sum(node.meter.seconds + node.seconds_queued() for node in self.reach)


class Engine:
    """Runs a plan once: `open`, then `step` until it returns None, then `close`. Not safe to share between threads.

    `memory` is the queue budget in bytes. Over it, sources are held back; their rows keep the times they were due.
    Each of the `listeners` is told of every batch emitted.
    """

    def __init__(
        self,
        plan: Plan,
        *,
        k: int = 0,
        batch_rows: int = DEFAULT_BATCH_ROWS,
        memory: int = DEFAULT_MEMORY,
        clock: Callable[[], float] = time.perf_counter,
    ) -> None:
        self.nodes = _nodes(plan.checked())
        self.scheduler = Scheduler(list(self.nodes.values()), k)
        self.listeners: list[Listener] = []
        self.response = ResponseTimes()
        self.rows = 0
        self.queue_bytes = 0
        self.peak_queue_bytes = 0
        self.reached_budget = False
        self.last_active = 0.0
        self._memory = memory
        self._clock = clock
        self._origin = clock()
        self._arrivals = 0
        self._opened: list[Node] = []
        self._merges = [node for node in self.nodes.values() if node.is_merge]
        self._feeds = [
            _Feed(
                node,
                node.box,
                Pace(node.box.params, batch_rows, seed=zlib.crc32(name.encode()) + getattr(node.box.params, "seed", 0)),
                [other for other in self.nodes.values() if other is node or node in other.ancestors],
            )
            for name, node in self.nodes.items()
            if isinstance(node.box, Source)
        ]

    @property
    def now(self) -> float:
        """Seconds since the run began."""
        return self._clock() - self._origin

    def open(self) -> Iterator[str]:
        """Open the boxes, yielding each one's name first, since compiling its kernels may take a while."""
        for node in self.nodes.values():
            yield node.name
            with _blame(node):
                self._opened.append(node)
                node.box.open()
        self._origin = self._clock()

    def step(self) -> float | None:
        """Take in the rows that are due and do one piece of work.

        Returns how many seconds there will be nothing to do, or None when the run is complete.
        """
        self._take_due_rows()
        head = self.scheduler.head()
        if self._pull(head):
            head = self.scheduler.head()
        if head is not None:
            node = self.scheduler.choose(head)
            key = node.key
            assert key is not None
            seconds = self._work(node)
            if node is not head:
                self.scheduler.borrow(key, seconds)
            return 0.0
        if not self._feeds:
            return None
        waits = (0.0 if feed.pace.due is None else feed.pace.wake - self.now for feed in self._ready_feeds())
        return max(0.0, min(waits, default=0.0))

    def close(self, ending: Ending) -> None:
        """Close every box that was opened. If one fails to, the rest are told that the run has failed."""
        failure: RunError | None = None
        while self._opened:
            node = self._opened.pop(0)
            try:
                with _blame(node):
                    node.box.close(Ending.FAILED if failure else ending)
            except RunError as error:
                failure = failure or error
        if failure:
            raise failure

    def _take_due_rows(self) -> None:
        now = self.now
        while True:
            due = [feed for feed in self._ready_feeds() if feed.pace.wake <= now]
            if not due or self.now - now > _LONGEST_INTAKE:
                return
            self._read(min(due, key=lambda feed: feed.pace.wake))

    def _pull(self, head: Node | None) -> bool:
        """Read from an unpaced source whose last batch has been dealt with, so that it builds no backlog."""
        oldest = head.key[0][:1] if head and head.key else None
        idle = [f for f in self._ready_feeds() if f.pace.due is None and (oldest is None or f.last_stamp < oldest)]
        if idle:
            self._read(min(idle, key=lambda feed: feed.last_stamp))
        return bool(idle)

    def _ready_feeds(self) -> list[_Feed]:
        """The sources that may deliver. One that a merge is waiting for is held back only while work remains."""
        over_budget = self.queue_bytes > self._memory
        if over_budget and self.scheduler.head() is not None:
            self.reached_budget |= any(feed.pace.wake <= self.now for feed in self._feeds)
            return []
        piling: set[Node] = set()
        awaited: set[Node] = set()
        for node in self._merges:
            for ports, behind in ((node.merge.holding(), piling), (node.merge.awaited(), awaited)):
                for port in ports:
                    behind |= _upstream_of(node, port)
        return [
            feed
            for feed in self._feeds
            if feed.node in awaited or feed.node not in piling or (feed.pace.due is not None and not over_budget)
        ]

    def _read(self, feed: _Feed) -> None:
        node, pace, began = feed.node, feed.pace, self.now
        with _blame(node):
            output = None if pace.is_over(began) else feed.source.read(pace.rows)
        self.last_active = self.now
        node.meter.seconds += self.last_active - began
        self._arrivals += 1
        feed.last_stamp = (self._arrivals,)
        due = began if pace.due is None else min(pace.due, began)
        if output is None:
            node.frontier = END
            self._feeds.remove(feed)
            self._emit(node, {}, feed.last_stamp, due)
            return
        rows = sum(map(len, output.values()))
        self.rows += rows
        node.meter.rows_in += rows
        node.frontier = max([node.frontier, *(batch.last_position + 1 for batch in output.values())])
        self._emit(node, output, feed.last_stamp, due)
        pace.delivered(rows, self.last_active, feed.workload)

    def _work(self, node: Node) -> float:
        began, held = self.now, node.merge.nbytes
        with _blame(node):
            job, stamp, output = node.step()
            if node.merge.nbytes > max(self._memory, MAX_HELD_BYTES):
                waiting, awaited = node.merge.holding()[0], node.merge.awaited()[0]
                raise BoxError(
                    f'holds {node.merge.nbytes // 10**6:,} MB on port "{waiting}" while it waits for "{awaited}"'
                )
        self.last_active = self.now
        seconds = self.last_active - began
        node.meter.seconds += seconds
        job.seconds += seconds
        parcel = job.work.parcel
        self.queue_bytes += node.merge.nbytes - held
        if node.job is None:
            parcel.readers -= 1
            self.queue_bytes -= 0 if parcel.readers else parcel.nbytes
        job.bytes_out += self._emit(node, output, stamp, parcel.due)
        if node.job is None:
            node.meter.rows_in += job.rows_drawn
            if job.rows_in and not node.merge.ended:
                node.meter.record(job.rows_in, job.seconds, job.bytes_in, job.bytes_out)
            if node.is_last and job.rows_drawn:
                self.response.record(self.last_active - parcel.due, job.rows_drawn)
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
                frontier = batch.last_position if node.job is not None and batch is not None else node.frontier
                parcel = Parcel(batch, frontier, due, 0 if batch is None else batch.nbytes, len(readers))
                queued += parcel.nbytes
                for reader in readers:
                    reader.node.enqueue(reader.port, parcel, stamp)
        self.queue_bytes += queued
        self.peak_queue_bytes = max(self.peak_queue_bytes, self.queue_bytes)
        return queued


def _nodes(plan: Plan) -> dict[str, Node]:
    nodes: dict[str, Node] = {}
    for index, (name, box) in enumerate(plan.boxes.items()):
        arrows = [arrow for _, _, arrow in plan.graph.in_edges(name, data="arrow")]
        merge = Merge(box.order, [arrow.input for arrow in arrows])
        ancestors = [nodes[ancestor] for ancestor in nx.ancestors(plan.graph, name)]
        node = nodes[name] = Node(name, box, index, merge, {port.name: [] for port in box.outputs}, ancestors)
        for arrow in arrows:
            nodes[arrow.source].readers[arrow.output].append(Reader(node, arrow.input))
            node.writers[arrow.input] = nodes[arrow.source]
    return nodes


def _upstream_of(node: Node, port: str) -> set[Node]:
    return {node.writers[port], *node.writers[port].ancestors}


@contextmanager
def _blame(node: Node) -> Iterator[None]:
    try:
        yield
    except Exception as error:
        raise RunError(Problem(node.name, explain(error), getattr(error, "field", None))) from error
