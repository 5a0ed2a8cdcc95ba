"""A box as the engine holds it: with its queue, its place in the graph and its measurements."""

import heapq
import itertools
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from typing import Any, ClassVar, NamedTuple

import numpy as np
import pyarrow as pa

from workbench.core.base.state import insist
from workbench.core.box.box import Batches, Box, Output
from workbench.core.box.roles import NumbersRows, ReadsUpstream, Sheddable, as_role
from workbench.core.engine.merge import Merge, Release
from workbench.core.engine.meter import Meter
from workbench.core.engine.progress import Progress
from workbench.core.engine.queues import Cargo, Queues
from workbench.core.rows.batch import END, Batch, concatenate
from workbench.core.rows.sampling import marked, thinned

Stamp = tuple[int, ...]
"""The number of the newest arrival that a piece of work waited for.

When a box spreads its work over several steps, each later step extends the stamp, in such a way that everything
downstream of one step sorts before the next. So a large result drains as it is made.
"""

Key = tuple[Stamp, int]
"""A stamp and the number of a box, which is topological until an edit. FIFO is the order of keys."""


FROM_DISK = -1
"""The `edits` of an arrow that brings the past, which goes before any other."""


class Parcel(NamedTuple):
    """A batch, or just a frontier. `due` is that of its rows, and `arrived` that of the arrival that set them going.

    One with an `errand` is not for the box: that is run instead, once the box has dealt with all that came before.
    """

    cargo: Cargo | None
    frontier: int
    due: float
    arrived: float
    errand: Callable[[], None] | None = None


class Work(NamedTuple):
    stamp: Stamp
    port_rank: int
    serial: int
    port: str
    parcel: Parcel


class Reader(NamedTuple):
    """It was wired after so many `edits`. If it `is_parting`, it has a newer writer, which must wait for this one."""

    node: "Node"
    port: str
    edits: int = 0
    is_parting: bool = False

    def send(self, parcel: Parcel, stamp: Stamp) -> None:
        if self.port in self.node.shut and self.edits != FROM_DISK:
            self.node.free(parcel)
        elif self.node.parting and any(
            each.port == self.port and each.edits < self.edits for each in self.node.parting
        ):
            self.node.deferred.append((self, parcel, stamp))
        else:
            self.node.enqueue(self.port, parcel, stamp)


@dataclass(slots=True)
class Job:
    """Work that a box has begun.

    `due` is when the rows now in hand were due, which for rows that a merge held is before the work's own time.
    `taken` has the due time and size of each batch that came by an arrow.
    """

    work: Work
    stamp: Stamp
    due: float
    rank: int
    taken: list[tuple[float, int]] = field(default_factory=list)
    pieces: Iterator[Batches] | None = None
    steps: int = 0
    rows_in: int = 0
    bytes_in: int = 0
    bytes_out: int = 0
    seconds: float = 0.0
    weight: float = 1.0
    """How many rows each of those in hand stands for."""


@dataclass(eq=False)
class Node:
    """Whatever the schedule, a node takes its work in FIFO order, so its box sees the same batches at every k."""

    is_remote: ClassVar[bool] = False
    """It stands for a box on another worker."""
    name: str
    box: Box[Any]
    index: int
    merge: Merge
    queues: Queues
    rank: int = 0
    """Its topological position."""
    ancestors: list["Node"] = field(default_factory=list)
    writers: dict[str, "Node"] = field(default_factory=dict)
    meter: Meter = field(default_factory=Meter)
    queue: list[Work] = field(default_factory=list)
    job: Job | None = None
    key: Key | None = None
    """The place in FIFO order of its next step, or None when it has nothing to do."""
    is_finished: bool = False
    is_paced: bool = False
    is_retiring: bool = False
    is_blocked: bool = False
    """A reader on another worker has no room for more."""
    is_unfinished: bool = False
    """It is a copy of a box that goes on, so the end of its input is not the end of the stream."""
    shut: set[str] = field(default_factory=set)
    """Ports that drop live rows, since these will come from the disk."""
    awaits: "Node | None" = None
    """Its predecessor, while that is still at work."""
    parting: list[Reader] = field(default_factory=list)
    """The arrows from retiring boxes that still have rows for it."""
    deferred: list[tuple[Reader, Parcel, Stamp]] = field(default_factory=list)
    stamp: Stamp = (0,)
    arrived: float = 0.0
    """Those of its last step."""
    share: float = 1.0
    """Of the rows for its sampled port, how many it is to take."""
    shed: int = 0
    batches_out: Counter[str] = field(default_factory=Counter)
    marks: dict[str, pa.Field] = field(default_factory=dict)
    readers: dict[str, list[Reader]] = field(init=False)
    frontiers: dict[str, int] = field(init=False)
    _newest: dict[str, Stamp] = field(default_factory=dict)
    _reached: Counter[str] = field(default_factory=Counter)
    _shifts: Counter[str] = field(default_factory=Counter)
    _rows_on: Counter[str] = field(default_factory=Counter)
    _bytes_on: Counter[str] = field(default_factory=Counter)
    _serials: Iterator[int] = field(default_factory=itertools.count)

    def __post_init__(self) -> None:
        self.numbering, self.shedding = as_role(self.box, NumbersRows), as_role(self.box, Sheddable)
        self.extra_inputs = as_role(self.box, ReadsUpstream).extra_inputs
        self.readers = {port.name: [] for port in self.box.outputs}
        self.frontiers = dict.fromkeys(self.readers, 0)

    @property
    def next_parcel(self) -> Parcel:
        """It must have work."""
        return self.queue[0].parcel if self.job is None else self.job.work.parcel

    @property
    def all_readers(self) -> list[Reader]:
        return [reader for readers in self.readers.values() for reader in readers]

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

    def retune(self, fresh: Box[Any]) -> None:
        self.box.retune(fresh)

    def block(self, is_blocked: bool) -> None:
        if is_blocked != self.is_blocked:
            self.is_blocked = is_blocked
            self._place()

    def succeed(self, predecessor: "Node") -> None:
        """Go on from where it stopped, in the numbering of rows too."""
        self.awaits = None
        if self.numbering.renumbers and predecessor.numbering.renumbers:
            self._shifts, self._reached = predecessor._reached.copy(), predecessor._reached.copy()
        self._place()

    def progress(self) -> Progress:
        """What a checkpoint needs beside the state of its box. It must be between jobs."""
        meter, merge = self.meter, self.merge
        return Progress(
            taken_to=merge.frontiers,
            held=merge.held_batches(),
            given_to=self.frontiers,
            has_ended=self.is_finished,
            shifts=self._shifts,
            reached=self._reached,
            rows_in=meter.rows_in,
            rows_out=meter.rows_out,
            seconds=meter.seconds,
            shed=self.shed,
            batches_out=self.batches_out,
        )

    def resume(self, saved: Progress) -> None:
        """Raises Misfit."""
        insist(saved.taken_to.keys() == saved.held.keys() == set(self.merge.ports), "inputs")
        insist(saved.given_to.keys() == self.frontiers.keys(), "outputs")
        for port, batches in saved.held.items():
            stream = self.box.site.inputs.get(port)
            insist(all(not it.is_empty and (stream is None or it.fits(stream)) for it in batches), "held")
        self.merge.resume(saved.taken_to, saved.held, self.arrived)
        self.frontiers, self.is_finished = saved.given_to, saved.has_ended
        self._shifts, self._reached = Counter(saved.shifts), Counter(saved.reached)
        self.meter.rows_in, self.meter.rows_out, self.meter.seconds = saved.rows_in, saved.rows_out, saved.seconds
        self.shed, self.batches_out = saved.shed, Counter(saved.batches_out)

    def part_from(self, arrow: Reader) -> None:
        """Its writer has sent its last."""
        self.parting.remove(arrow)
        deferred, self.deferred = self.deferred, []
        for reader, parcel, stamp in sorted(deferred, key=lambda each: each[0].edits):
            reader.send(parcel, stamp)

    def halt(self) -> None:
        """Forget all its work, and its readers."""
        for work in (*self.queue, *([self.job.work] if self.job else [])):
            self.free(work.parcel)
        for _, parcel, _ in self.deferred:
            self.free(parcel)
        self.queue, self.deferred, self.parting, self.job, self.key = [], [], [], None, None
        self.merge.clear()
        self.readers = {port: [] for port in self.readers}
        self._rows_on.clear()
        self._bytes_on.clear()

    def cost_onward(self, port: str) -> float:
        """The seconds that a byte emitted on a port has lately cost all the boxes downstream."""
        seconds = 0.0
        for node, *_ in self.readers[port]:
            if node.meter.measured:
                further = max(map(node.cost_onward, node.readers), default=0.0)
                seconds += node.meter.seconds_per_byte + node.meter.selectivity * further
        return seconds

    def enqueue(self, port: str, parcel: Parcel, stamp: Stamp) -> None:
        stamp = self._newest[port] = max(stamp, self._newest.get(port, ()))  # a new writer may be behind the old
        heapq.heappush(self.queue, Work(stamp, self.merge.ports.index(port), next(self._serials), port, parcel))
        self._count(port, parcel, 1)
        self._place()

    def take_errand(self) -> Callable[[], None] | None:
        """If that is its next work."""
        if self.job is not None or self.queue[0].parcel.errand is None:
            return None
        work = heapq.heappop(self.queue)
        self.stamp = max(self.stamp, work.stamp)
        self._place()
        return work.parcel.errand

    def step(self) -> tuple[Job, Batches | None]:
        """Run the box for one step, which `end_step` must then conclude."""
        assert self.key is not None
        self.stamp = self.key[0]
        job = self.job
        if job is None:
            work = heapq.heappop(self.queue)
            self._count(work.port, work.parcel, -1)
            job = self.job = Job(work, self.stamp, work.parcel.due, self.rank)
        self.arrived = job.work.parcel.arrived
        output: Batches | None = None
        if job.pieces is None:
            begun = self._begin(job)
            output, job.pieces = (begun, None) if isinstance(begun, dict) else (None, begun)
        if job.pieces is not None:
            output = next(job.pieces, None)
        job.steps += 1
        return job, output

    def end_step(self, job: Job, output: Batches | None) -> Batches:
        """Returns what its readers are to get. `self.job` is None if that was the last step of the job."""
        batches = {port: self._stamped(port, batch, job) for port, batch in (output or {}).items()}
        if job.pieces is None or output is None:
            self.is_finished = self.merge.ended
            for port in self.frontiers:
                held = None if self.merge.ended else self.box.held_from(port)
                taken_to = (
                    END
                    if self.numbering.renumbers or self.merge.ended
                    else self.numbering.number_for(self.merge.frontier)
                )
                self.frontiers[port] = min(taken_to, END if held is None else held + self._shifts[port])
            self.job = None
            self.free(job.work.parcel)
        self._place()
        return batches

    def _stamped(self, port: str, batch: Batch, job: Job) -> Batch:
        """A windowed result has had its counts scaled. Any other row stands for as many as those that it came from."""
        if self.numbering.renumbers and len(batch):
            batch = replace(batch, position=batch.position + self._shifts[port]) if self._shifts[port] else batch
            self._reached[port] = batch.last_position
        if port in self.marks:
            shares = [each.share for each in self.ancestors if each.shedding.sensitivity]
            batch = marked(batch, self.marks[port], min(shares, default=1.0 if len(batch.windows) else self.share))
        if len(batch.windows):
            return batch if batch.weight is None else replace(batch, weight=None)
        if job.weight > 1 and batch.weight is None and not self.is_merge:
            return replace(batch, weight=np.full(len(batch), job.weight))
        return batch

    def free(self, parcel: Parcel) -> None:
        if parcel.cargo is not None:
            self.queues.free(parcel.cargo)

    def _count(self, port: str, parcel: Parcel, sign: int) -> None:
        if parcel.cargo is not None:
            self._rows_on[port] += sign * parcel.cargo.rows
            self._bytes_on[port] += sign * parcel.cargo.nbytes

    def _begin(self, job: Job) -> Output:
        port, parcel = job.work.port, job.work.parcel
        batch = None if parcel.cargo is None else self.queues.read(parcel.cargo)
        if batch is not None and port == self.shedding.sampled_port and self.share < 1:
            rows, batch = len(batch), thinned(batch, self.share)
            self.shed, self.meter.rows_in = self.shed + rows - len(batch), self.meter.rows_in + rows - len(batch)
        first = self.merge.push(port, batch, parcel.frontier, parcel.due)
        if self.merge.ended or self.merge.can_release:
            return self._in_turn(job, first)
        return self._process(job, first) if first else {}

    def _process(self, job: Job, release: Release) -> Output:
        parcel, dues = job.work.parcel, []
        for port, held in release.items():
            for batch, due in held:
                job.rows_in += len(batch)
                job.bytes_in += parcel.cargo.nbytes if parcel.cargo and batch is parcel.cargo.batch else batch.nbytes
                if batch.weight is not None and len(batch):
                    job.weight = float(batch.weight.mean())
                if port not in self.extra_inputs and len(batch):
                    job.taken.append((due, len(batch)))
                    dues.append(due)
        job.due = min(dues, default=parcel.due)
        return self.box.process({port: concatenate([batch for batch, _ in held]) for port, held in release.items()})

    def _in_turn(self, job: Job, release: Release) -> Iterator[Batches]:
        while release:
            yield from _pieces(self._process(job, release))
            release = self.merge.release()
        if self.merge.ended and not self.is_unfinished:
            yield from _pieces(self.box.finish())

    def _place(self) -> None:
        if self.is_blocked:
            self.key = None
        elif self.job is not None:
            self.key = ((*self.job.stamp, -self.job.rank, self.job.steps), self.index)
        else:
            self.key = (max(self.queue[0].stamp, self.stamp), self.index) if self.queue and not self.awaits else None


def _pieces(output: Output) -> Iterator[Batches]:
    return iter([output]) if isinstance(output, dict) else output
