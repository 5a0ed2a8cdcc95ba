"""A box's work on one message, which may take several steps."""

from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass, field
from functools import partial
from typing import Any

from workbench.core.box.box import Batches, Box, Output, each_piece
from workbench.core.box.roles import HearsHeartbeats, as_role
from workbench.core.engine.merge import Merge, Release
from workbench.core.engine.messages import Stamp, Task
from workbench.core.engine.row_times import RowTimes
from workbench.core.engine.time_sorter import TimeSorter
from workbench.core.engine.unread import filled_in
from workbench.core.rows.batch import END, Batch, concatenate


@dataclass(slots=True)
class Job:
    """`stamp` and `rank` are the node's when the job began.

    Rows that the merge releases on `uncounted` ports came by no arrow, or were counted when a sorter took them.
    """

    task: Task
    stamp: Stamp
    rank: int
    box: Box[Any]
    merge: Merge
    row_times: RowTimes
    uncounted: Collection[str]
    may_finish: bool
    """If false, the end of the input is not the end of the stream, so the box's `finish` is not called."""
    due: float
    """When the rows now in hand were due. For rows that the merge held, that is before the message's own time."""
    taken: list[tuple[float, int]] = field(default_factory=list)
    """The due time and the size of each batch that came by an arrow."""
    weight: float = 1.0
    """How many rows each of those in hand stands for."""
    is_done: bool = False
    steps: int = 0
    rows_in: int = 0
    bytes_in: int = 0
    bytes_out: int = 0
    seconds: float = 0.0
    uses_queues: bool = False
    """Its steps may take rows that a merge or a sorter holds, so only the engine's thread may run them."""
    _pieces: Iterator[Batches] | None = None

    def first_step(self, batch: Batch | None) -> Callable[[], Batches]:
        """`batch` has the message's rows. Returns the part of the step that runs the box."""
        release = self.merge.push(self.task.port, batch, self.task.message.frontier, self.task.message.due)
        self.uses_queues = self.merge.can_release
        return partial(self._process_first, release)

    def _process_first(self, release: Release) -> Batches:
        merge, message = self.merge, self.task.message
        output: Output = {}
        if merge.ended or merge.can_release:
            output = self._process_all(release)
        elif release:
            output = self._process(release)
        if message.heartbeat and (hearer := as_role(self.box, HearsHeartbeats)).wants_heartbeats:
            output = self._then_hear(output, hearer)
        return self._begin(output)

    @property
    def heartbeat(self) -> int:
        """The message's, unless rows that came before it are still held in the merge."""
        return 0 if self.merge.ended or self.merge.holding() else self.task.message.heartbeat

    def first_step_of_sort(self, sorter: TimeSorter, rows: int) -> Callable[[], Batches]:
        """The message's `rows` have gone to a sorter that holds them."""
        message = self.task.message
        if rows and self.task.port in self.box.site.inputs:
            self.taken.append((message.due, rows))
        is_complete = message.frontier == END and sorter.end(self.task.port)
        self.uses_queues = True
        return partial(self._begin, self._process_sorted(sorter) if is_complete else {})

    def next_step(self) -> Batches:
        assert self._pieces is not None
        output = next(self._pieces, None)
        self.steps, self.is_done = self.steps + 1, output is None
        return output or {}

    def charge(self, seconds: float, bytes_out: int) -> None:
        self.seconds += seconds
        self.bytes_out += bytes_out

    def _begin(self, output: Output) -> Batches:
        if isinstance(output, dict):
            self.steps, self.is_done = 1, True
            return output
        self._pieces = output
        return self.next_step()

    def _then_hear(self, output: Output, hearer: HearsHeartbeats) -> Iterator[Batches]:
        yield from each_piece(output)
        if self.heartbeat:
            yield from each_piece(hearer.hear_heartbeat(self.heartbeat))

    def _process_sorted(self, sorter: TimeSorter) -> Iterator[Batches]:
        due = self.task.message.due
        for stretch in sorter.drain():
            yield {}
            if stretch is None:
                continue
            for port in sorter.order.columns:
                batch = stretch.batches.get(port)
                yield from self._process_all(self.merge.push_sorted(port, batch, stretch.time, stretch.position, due))
        for port in [port for port in sorter.order.columns if self.merge.frontiers[port] != END]:
            yield from self._process_all(self.merge.push(port, None, END, due))

    def _process(self, release: Release) -> Output:
        payload, dues = self.task.message.payload, []
        for port, held in release.items():
            for batch, due in held:
                self.rows_in += len(batch)
                self.bytes_in += payload.nbytes if payload and batch is payload.batch else batch.nbytes
                if batch.weight is not None and len(batch):
                    self.weight = float(batch.weight.mean())
                if port not in self.uncounted and len(batch):
                    self.taken.append((due, len(batch)))
                    dues.append(due)
        self.due = min(dues, default=self.task.message.due)
        inputs = self.box.site.inputs
        whole = {port: [filled_in(batch, inputs.get(port)) for batch, _ in held] for port, held in release.items()}
        self.row_times.note(arrived := {port: concatenate(batches) for port, batches in whole.items()})
        return self.box.process(arrived)

    def _process_all(self, release: Release) -> Iterator[Batches]:
        while release:
            yield from each_piece(self._process(release))
            release = self.merge.release()
        if self.merge.ended and self.may_finish:
            yield from each_piece(self.box.finish())
