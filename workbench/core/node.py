"""A box as the engine holds it: with its queue, its place in the graph and its measurements."""

import heapq
import itertools
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from workbench.core.batch import END, Batch, concatenate
from workbench.core.box import Batches, Box, Output
from workbench.core.merge import Merge, Release
from workbench.core.meter import Meter

Stamp = tuple[int, ...]
"""The number of the newest arrival that a piece of work waited for.

When a box spreads its work over several steps, each later step extends the stamp, in such a way that everything
downstream of one step sorts before the next. So a large result drains as it is made.
"""

Key = tuple[Stamp, int]
"""A stamp and a topological position. FIFO is the order of keys."""


@dataclass(slots=True)
class Parcel:
    """One batch, or just a frontier, shared by all the boxes that read a port. Its last reader frees it."""

    batch: Batch | None
    frontier: int
    due: float
    nbytes: int
    readers: int


class Work(NamedTuple):
    stamp: Stamp
    port_rank: int
    serial: int
    port: str
    parcel: Parcel


class Reader(NamedTuple):
    node: "Node"
    port: str


@dataclass(slots=True)
class Job:
    """Work that a box has begun.

    `due` is when the rows now in hand were due, which for rows that a merge held is before the work's own time.
    `taken` has the due time and size of each batch that came by an arrow.
    """

    work: Work
    stamp: Stamp
    due: float
    taken: list[tuple[float, int]] = field(default_factory=list)
    pieces: Iterator[Batches] | None = None
    steps: int = 0
    rows_in: int = 0
    bytes_in: int = 0
    bytes_out: int = 0
    seconds: float = 0.0


@dataclass(eq=False)
class Node:
    """Whatever the schedule, a node takes its work in FIFO order, so its box sees the same batches at every k."""

    name: str
    box: Box[Any]
    index: int
    merge: Merge
    readers: dict[str, list[Reader]]
    ancestors: list["Node"]
    writers: dict[str, "Node"] = field(default_factory=dict)
    meter: Meter = field(default_factory=Meter)
    queue: list[Work] = field(default_factory=list)
    job: Job | None = None
    key: Key | None = None
    """The place in FIFO order of its next step, or None when it has nothing to do."""
    is_finished: bool = False
    frontiers: dict[str, int] = field(init=False)
    _rows_on: Counter[str] = field(default_factory=Counter)
    _bytes_on: Counter[str] = field(default_factory=Counter)
    _stamp: Stamp = ()
    _serials: Iterator[int] = field(default_factory=itertools.count)

    def __post_init__(self) -> None:
        self.frontiers = dict.fromkeys(self.readers, 0)

    @property
    def due(self) -> float:
        """When its next work was due. It must have some."""
        return self.queue[0].parcel.due if self.job is None else self.job.work.parcel.due

    @property
    def is_merge(self) -> bool:
        return len(self.merge.ports) > 1

    @property
    def is_last(self) -> bool:
        """Nothing reads it, so response time is measured here."""
        return not any(self.readers.values())

    def queued(self, port: str) -> tuple[int, int]:
        """The rows and bytes that wait on an input port, in the queue or in the merge."""
        return self._rows_on[port] + self.merge.rows_on[port], self._bytes_on[port] + self.merge.bytes_on[port]

    def parcels(self) -> list[Parcel]:
        """Those that it has yet to free."""
        return [work.parcel for work in (*self.queue, *([self.job.work] if self.job else []))]

    def halt(self) -> None:
        """Forget all its work, and its readers."""
        self.queue, self.job, self.key = [], None, None
        self.merge.clear()
        self.readers = {port: [] for port in self.readers}
        self._rows_on.clear()
        self._bytes_on.clear()

    def cost_onward(self, port: str) -> float:
        """The seconds that a byte emitted on a port has lately cost all the boxes downstream."""
        seconds = 0.0
        for node, _ in self.readers[port]:
            if node.meter.measured:
                further = max(map(node.cost_onward, node.readers), default=0.0)
                seconds += node.meter.seconds_per_byte + node.meter.selectivity * further
        return seconds

    def enqueue(self, port: str, parcel: Parcel, stamp: Stamp) -> None:
        heapq.heappush(self.queue, Work(stamp, self.merge.ports.index(port), next(self._serials), port, parcel))
        self._count(port, parcel, 1)
        self._place()

    def step(self) -> tuple[Job, Stamp, Batches]:
        """Run one step. Returns its job, its stamp and what the box emitted; `self.job` is None if that ended it."""
        assert self.key is not None
        self._stamp = self.key[0]
        job = self.job
        if job is None:
            work = heapq.heappop(self.queue)
            self._count(work.port, work.parcel, -1)
            job = Job(work, self._stamp, work.parcel.due)
        output: Batches | None = None
        if job.pieces is None:
            begun = self._begin(job)
            output, job.pieces = (begun, None) if isinstance(begun, dict) else (None, begun)
        if job.pieces is not None:
            output = next(job.pieces, None)
        job.steps += 1
        self.job = job if job.pieces is not None and output is not None else None
        if self.job is None:
            self.is_finished = self.merge.ended
            for port in self.frontiers:
                held = None if self.merge.ended else self.box.held_from(port)
                taken_to = END if self.box.renumbers else self.merge.frontier
                self.frontiers[port] = min(taken_to, END if held is None else held)
        self._place()
        return job, self._stamp, output or {}

    def _count(self, port: str, parcel: Parcel, sign: int) -> None:
        if parcel.batch is not None:
            self._rows_on[port] += sign * len(parcel.batch)
            self._bytes_on[port] += sign * parcel.nbytes

    def _begin(self, job: Job) -> Output:
        parcel = job.work.parcel
        releases = self.merge.push(job.work.port, parcel.batch, parcel.frontier, parcel.due)
        if self.merge.ended or len(releases) > 1:
            return self._in_turn(job, releases)
        return self._process(job, releases[0]) if releases else {}

    def _process(self, job: Job, release: Release) -> Output:
        parcel, dues = job.work.parcel, []
        for port, held in release.items():
            for batch, due in held:
                job.rows_in += len(batch)
                job.bytes_in += parcel.nbytes if batch is parcel.batch else batch.nbytes
                if port not in self.box.extra_inputs and len(batch):
                    job.taken.append((due, len(batch)))
                    dues.append(due)
        job.due = min(dues, default=parcel.due)
        return self.box.process({port: concatenate([batch for batch, _ in held]) for port, held in release.items()})

    def _in_turn(self, job: Job, releases: list[Release]) -> Iterator[Batches]:
        for release in releases:
            yield from _pieces(self._process(job, release))
        if self.merge.ended:
            yield from _pieces(self.box.finish())

    def _place(self) -> None:
        if self.job is not None:
            self.key = ((*self.job.stamp, -self.index, self.job.steps), self.index)
        else:
            self.key = (max(self.queue[0].stamp, self._stamp), self.index) if self.queue else None


def _pieces(output: Output) -> Iterator[Batches]:
    return iter([output]) if isinstance(output, dict) else output
