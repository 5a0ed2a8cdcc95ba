"""A box as the engine holds it.

A message passes through the node's parts in this order:

    edges of the writer → inbox → sampler → sorter → merge → job (the box) → outputs → edges to the readers

The meter measures it. Each part changes only its own fields, and the node itself keeps only its place in FIFO order
and its stage in life.
"""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import pyarrow as pa

from workbench.core.base.errors import BoxError, Problem
from workbench.core.base.state import insist
from workbench.core.box.box import Batches, Box
from workbench.core.box.roles import NoticesRemoval, ReadsUpstream, as_role
from workbench.core.box.source import Source
from workbench.core.engine.edges import Edge, Edges
from workbench.core.engine.inbox import NodeInbox
from workbench.core.engine.job import Job
from workbench.core.engine.merge import Merge
from workbench.core.engine.messages import EdgeMessage, Key, Stamp
from workbench.core.engine.meter import Meter
from workbench.core.engine.outputs import Outputs
from workbench.core.engine.progress import Progress
from workbench.core.engine.queues import Queues
from workbench.core.engine.row_times import RowTimes
from workbench.core.engine.sampler import InputSampler
from workbench.core.engine.time_sorter import TimeSorter
from workbench.core.engine.unread import Unread, filled_in, without
from workbench.core.flow.time_order import TimeOrder
from workbench.core.rows import shared_texts
from workbench.core.rows.batch import END, Batch


class BoxFailed(Exception):
    def __init__(self, node: "Node", error: Exception) -> None:
        self.node, self.problem = node, Problem.of(node.name, error)


class Node:
    """Whatever the schedule, a node takes its messages in FIFO order, so its box sees the same batches at every k.

    A node that `is_proxy` stands for a box on another engine. It takes no rows, and emits what that box has sent.
    """

    def __init__(
        self,
        name: str,
        box: Box[Any],
        index: int,
        ports: list[str],
        queues: Queues,
        *,
        now: float = 0.0,
        shut: Iterable[str] = (),
        marks: Mapping[str, pa.Field] | None = None,
        time_orders: Iterable[TimeOrder] = (),
        unread: Unread | None = None,
        predecessor: "Node | None" = None,
        is_proxy: bool = False,
        is_retiring: bool = False,
    ) -> None:
        self.name, self.index, self._queues = name, index, queues
        self.edges = Edges(port.name for port in box.outputs)
        self.unread = unread or {}
        self.job: Job | None = None
        self.key: Key | None = None
        """The place in FIFO order of the node's next step, or None when it has nothing to do."""
        self.stamp: Stamp = (0,)
        self.arrived = now
        """The stamp and the arrival time of the node's last step."""
        self.predecessor = predecessor
        """The node that this one replaces, while that is still at work."""
        self.is_proxy, self.is_retiring, self.is_paced, self.is_blocked = is_proxy, is_retiring, False, False
        self._may_finish = True
        self.sorters = list(map(TimeSorter, time_orders))
        self._has_handed_over = False
        """The node's successor has its sorters, and will give their rows to its own box."""
        self._build_parts(box, ports, shut, marks or {})

    def _build_parts(self, box: Box[Any], ports: list[str], shut: Iterable[str], marks: Mapping[str, pa.Field]) -> None:
        self.box, self.extra_inputs = box, as_role(box, ReadsUpstream).extra_inputs
        live = [port for port, stream in box.site.inputs.items() if stream.live]
        self.merge = Merge(box.order, ports, self._queues, live)
        self.row_times = RowTimes(box)
        self.inbox = NodeInbox(self.merge.ports, self._queues, shut)
        self.sampler, self.outputs, self.meter = InputSampler(box, marks), Outputs(box), Meter()

    @property
    def lineage(self) -> tuple["Node", ...]:
        """This node and its ancestors."""
        return (self, *self.edges.ancestors)

    @property
    def next_message(self) -> EdgeMessage:
        """The node must have work."""
        return self.inbox.tasks[0].message if self.job is None else self.job.task.message

    @property
    def is_merge(self) -> bool:
        return len(self.merge.ports) > 1

    @property
    def is_finished(self) -> bool:
        return self.outputs.have_ended

    @property
    def rows_to_sort(self) -> int:
        return sum(sorter.rows for sorter in self.sorters)

    def queued(self, port: str) -> tuple[int, int]:
        """The rows and bytes that wait on an input port, in the inbox or in the merge."""
        inbox, merge = self.inbox, self.merge
        return inbox.rows_on[port] + merge.rows_on[port], inbox.bytes_on[port] + merge.bytes_on[port]

    def cost_onward(self, port: str) -> float:
        """The seconds that a byte emitted on a port has lately cost all the boxes downstream."""
        seconds = 0.0
        for node, *_ in self.edges.readers[port]:
            if node.meter.measured:
                further = max(map(node.cost_onward, node.edges.readers), default=0.0)
                seconds += node.meter.seconds_per_byte + node.meter.selectivity * further
        return seconds

    # Taking messages in

    def receive(self, edge: Edge, message: EdgeMessage, stamp: Stamp) -> None:
        if not self.inbox.intercepts(edge, message, stamp):
            self.enqueue(edge.port, message, stamp)

    def enqueue(self, port: str, message: EdgeMessage, stamp: Stamp) -> None:
        if self.is_proxy:
            self._queues.free(message.payload)
        else:
            self.inbox.push(port, message, stamp)
            self._update_key()

    def pass_over(self, port: str, arrival: int, now: float) -> None:
        """Let go of the rows that wait for a quiet input."""
        self.merge.pass_over(port)
        self.enqueue(port, EdgeMessage(None, 0, now, now), (arrival,))

    def part_from(self, edge: Edge) -> None:
        """A parting edge has brought its last message."""
        for deferred in self.inbox.stop_waiting_for(edge):
            self.receive(*deferred)

    def note_arrival(self, number: int, arrived: float, is_paced: bool) -> None:
        """For a source or a proxy, whose rows come from outside the engine."""
        self.stamp, self.arrived, self.is_paced = (number,), arrived, is_paced

    def block(self, is_blocked: bool) -> None:
        """A node takes no step while it is blocked, as when a reader on another engine has no room for more."""
        if is_blocked != self.is_blocked:
            self.is_blocked = is_blocked
            self._update_key()

    # Stepping

    def take_callback(self) -> Callable[[], None] | None:
        """Remove and return the callback of the next message, if it has one."""
        if self.job is not None or self.inbox.tasks[0].message.callback is None:
            return None
        task = self.inbox.pop()
        self.stamp = max(self.stamp, task.stamp)
        self._update_key()
        return task.message.callback

    def begin_step(self) -> tuple[Job, Callable[[], Batches]]:
        """Returns the job, and what runs the box for one step, which `end_step` must then conclude.

        Running it changes no other node. Unless the job `uses_queues`, any thread may do it.
        """
        assert self.key is not None
        self.stamp = self.key[0]
        if (job := self.job) is not None:
            return job, job.next_step
        task = self.inbox.pop()
        message, sampler = task.message, self.sampler
        self.arrived = message.arrived
        sorted_ports = [port for each in self.sorters if each.is_holding for port in each.order.columns]
        uncounted = (*self.extra_inputs, *sorted_ports)
        job = self.job = Job(
            task,
            self.stamp,
            self.edges.rank,
            self.box,
            self.merge,
            self.row_times,
            uncounted,
            self._may_finish,
            message.due,
        )
        batch = None if message.payload is None else self._queues.read(message.payload)
        if batch is not None and sampler.share < 1 and task.port == sampler.port and task.port not in sorted_ports:
            rows, batch = len(batch), sampler.sample(batch)
            self.meter.count_in(rows - len(batch))
        for sorter in (each for each in self.sorters if task.port in each.order.columns):
            if batch is not None:
                sorter.take(task.port, batch := filled_in(batch, self.box.site.inputs.get(task.port)))
            if sorter.is_holding and self._has_handed_over:
                return job, job.first_step(None)
            if sorter.is_holding:
                return job, job.first_step_of_sort(sorter, len(batch or ()))
            if message.frontier == END:
                sorter.end(task.port)
        return job, job.first_step(batch)

    def end_step(self, job: Job, output: Batches) -> Batches:
        """Returns the batches to `send`. `self.job` is None if that was the last step of the job."""
        batches = {port: self._completed(port, batch, job) for port, batch in output.items()}
        if job.is_done:
            if self.merge.ended:
                self.check_yield(self.meter.rows_in + sum(rows for _, rows in job.taken))
            self.outputs.follow(self.merge)
            self.job = None
            self._queues.free(job.task.message.payload)
        self._update_key()
        return batches

    def check_yield(self, rows_in: int) -> None:
        """At the end of its input, a box that has rejected every row fails, unless only its rejections are wanted."""
        box, wired = self.box, self.box.site.wired
        if 0 < rows_in <= box.rejected and not self.is_retiring and (not wired or box.outputs[0].name in wired):
            why = box.notes.get("rejected", "")
            raise BoxError(f"it rejected every row that it was given ({rows_in:,}). {why}".rstrip(". "))

    def send(self, output: Batches, due: float, heartbeat: int = 0) -> dict[str, int]:
        """Queue each port's batch, or its bare frontier, for the port's readers. Returns the bytes queued on each."""
        queued = {}
        for port, edges in self.edges.readers.items():
            if (batch := output.get(port)) is not None and batch.is_empty:
                batch = None
            if not edges or (batch is None and self.job is not None):
                continue
            payload = None
            if batch is not None:
                is_paced = any(each.is_paced for each in self.lineage)  # or there is no backlog to park
                batch = self.narrowed(port, batch)
                if len(edges) > 1:
                    shared_texts.share(batch.rows)
                payload = self._queues.put(batch, len(edges), self.stamp[0], may_park=is_paced)
                queued[port] = payload.nbytes
            for edge in edges:
                if self.job is None and not edge.is_parting:
                    frontier = self.outputs.frontiers[port]
                else:  # more rows may follow, from this job or from the port's next writer
                    frontier = 0 if batch is None else batch.last_position
                message = EdgeMessage(payload, frontier, due, self.arrived, heartbeat=heartbeat)
                edge.node.receive(edge, message, self.stamp)
        return queued

    def narrowed(self, port: str, batch: Batch) -> Batch:
        """An output's batch without the columns that none of its readers needs."""
        unread = (edge.node.unread.get(edge.port, frozenset()) for edge in self.edges.readers[port])
        return without(batch, frozenset.intersection(*unread))

    def send_end(self, edge: Edge) -> None:
        edge.node.receive(edge, EdgeMessage(None, END, self.arrived, self.arrived), self.stamp)

    def _completed(self, port: str, batch: Batch, job: Job) -> Batch:
        """A windowed result has had its counts scaled. Any other row stands for as many as those that it came from."""
        batch = self.outputs.numbered(port, batch)
        if port in self.sampler.marks:
            batch = self.sampler.marked(port, batch, (each.sampler for each in self.edges.ancestors))
        if len(batch.windows):
            return batch if batch.weight is None else replace(batch, weight=None)
        if job.weight > 1 and batch.weight is None and not self.is_merge:
            return replace(batch, weight=np.full(len(batch), job.weight))
        return batch

    def _update_key(self) -> None:
        if self.is_blocked:
            self.key = None
        elif (job := self.job) is not None:
            self.key = ((*job.stamp, -job.rank, job.steps), self.index)
        elif (tasks := self.inbox.tasks) and self.predecessor is None:
            self.key = (max(tasks[0].stamp, self.stamp), self.index)
        else:
            self.key = None

    # Edits, moves and failures

    def retune(self, fresh: Box[Any]) -> None:
        if self.is_proxy and not isinstance(self.box, Source):
            Box.retune(self.box, fresh)  # the box was never opened, so nothing derives from its parameters
        else:
            self.box.retune(fresh)

    def begin_retiring(self) -> None:
        self.is_retiring = as_role(self.box, NoticesRemoval).is_cut_short = True

    def take_over_sorting(self, predecessor: "Node") -> bool:
        """Take the rows that the predecessor holds for sorting, if they are of these streams and its box has none."""

        def inputs(node: Node) -> object:
            sources = {each for each in node.edges.ancestors if isinstance(each.box, Source)}
            return sources, [(it.order.columns, it.order.streams, it.is_holding) for it in node.sorters]

        is_untouched = not any(predecessor.merge.frontiers.values()) and not self.inbox.shut
        if not (self.sorters and is_untouched and inputs(self) == inputs(predecessor)):
            return False
        if self.is_proxy or predecessor.is_proxy or not all(it.is_holding and it.is_open for it in predecessor.sorters):
            return False
        self.sorters, predecessor._has_handed_over = predecessor.sorters, True
        return True

    def succeed(self, predecessor: "Node") -> None:
        """Go on from where the predecessor stopped, in the numbering of rows too."""
        self.predecessor = None
        self.outputs.continue_from(predecessor.outputs)
        self._update_key()

    def imitate(self, original: "Node", ancestors: list["Node"], *, may_finish: bool) -> None:
        """Make this node a copy of `original`, through which the past is played."""
        self.sampler, self._may_finish = InputSampler(self.box, original.sampler.marks), may_finish
        self.edges.set_rank(original.edges.rank)
        self.edges.set_upstream(ancestors, {})

    def relocate(self, box: Box[Any], *, is_proxy: bool) -> None:
        """Take a fresh box, as the old one has moved to or from this engine. The edges and the frontiers stay."""
        before = self.outputs
        self._drop_work()
        self._build_parts(box, self.merge.ports, (), self.sampler.marks)
        self.sorters = [TimeSorter(sorter.order) for sorter in self.sorters]
        self.is_proxy, self.is_paced, self.is_blocked = is_proxy, False, False
        self.outputs.move_to(before.frontiers)
        if before.have_ended:
            self.outputs.end()

    def halt(self) -> None:
        """Forget all the node's work, and its readers."""
        self._drop_work()
        self.edges.drop_all_readers()

    def _drop_work(self) -> None:
        if self.job is not None:
            self._queues.free(self.job.task.message.payload)
        self.job = self.key = None
        self.inbox.clear()
        self.merge.clear()
        if not self._has_handed_over:
            for sorter in self.sorters:
                sorter.clear()

    # Checkpoints

    def progress(self) -> Progress:
        """What a checkpoint needs beside the state of the box. The node must be between jobs."""
        meter, outputs, inputs = self.meter, self.outputs, self.box.site.inputs
        held = self.merge.held_batches()
        return Progress(
            taken_to=self.merge.frontiers,
            held={port: [filled_in(batch, inputs.get(port)) for batch in held[port]] for port in held},
            given_to=outputs.frontiers,
            has_ended=outputs.have_ended,
            shifts=outputs.shifts,
            reached=outputs.reached,
            rows_in=meter.rows_in,
            rows_out=meter.rows_out,
            seconds=meter.seconds,
            shed=self.sampler.shed,
            batches_out=outputs.batches,
            sorting={port: saved for sorter in self.sorters for port, saved in sorter.saved().items()},
        )

    def resume(self, saved: Progress) -> None:
        """Raises Misfit."""
        insist(saved.taken_to.keys() == saved.held.keys() == set(self.merge.ports), "inputs")
        insist(bool(saved.given_to) == bool(self.outputs.frontiers), "outputs")
        insist(saved.given_to.keys() <= self.outputs.frontiers.keys(), "outputs")
        insist(self.box.rejected <= saved.rows_in, "rejected")
        for port, batches in saved.held.items():
            stream = self.box.site.inputs.get(port)
            insist(all(not it.is_empty and (stream is None or it.fits(stream)) for it in batches), "held")
        holding = {port for port, it in saved.sorting.items() if it.held}
        insist(holding <= {port for sorter in self.sorters for port in sorter.order.columns}, "sorting")
        for sorter in self.sorters:
            sorter.resume(saved.sorting)
        self.merge.resume(saved.taken_to, saved.held, self.arrived)
        for part in (self.outputs, self.sampler, self.meter):
            part.resume(saved)
