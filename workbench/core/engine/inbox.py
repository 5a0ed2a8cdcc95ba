"""The messages that wait for one node."""

import heapq
import itertools
from collections.abc import Iterable

from workbench.core.engine.edges import FROM_DISK, Edge
from workbench.core.engine.messages import EdgeMessage, Stamp, Task
from workbench.core.engine.queues import Queues


class NodeInbox:
    """`tasks` is a heap in FIFO order. Ports that are `shut` drop live rows, since these will come from the disk."""

    def __init__(self, ports: list[str], queues: Queues, shut: Iterable[str] = ()) -> None:
        self.tasks: list[Task] = []
        self.shut = set(shut)
        self.rows_on, self.bytes_on = dict.fromkeys(ports, 0), dict.fromkeys(ports, 0)
        self._ports, self._queues = ports, queues
        self._newest: dict[str, Stamp] = dict.fromkeys(ports, ())
        self._serials = itertools.count()
        self._parting: list[Edge] = []
        self._deferred: list[tuple[Edge, EdgeMessage, Stamp]] = []

    def intercepts(self, edge: Edge, message: EdgeMessage, stamp: Stamp) -> bool:
        """Drop a message for a shut port, or defer one that must wait for a parting edge. False if it may be queued."""
        if edge.port in self.shut and edge.generation != FROM_DISK:
            self._queues.free(message.payload)
            return True
        if self._parting and any(it.port == edge.port and it.generation < edge.generation for it in self._parting):
            self._deferred.append((edge, message, stamp))
            return True
        return False

    def push(self, port: str, message: EdgeMessage, stamp: Stamp) -> None:
        stamp = self._newest[port] = max(stamp, self._newest[port])  # a new writer may be behind the old
        heapq.heappush(self.tasks, Task(stamp, self._ports.index(port), next(self._serials), port, message))
        if (payload := message.payload) is not None:
            self.rows_on[port] += payload.rows
            self.bytes_on[port] += payload.nbytes

    def pop(self) -> Task:
        task = heapq.heappop(self.tasks)
        if (payload := task.message.payload) is not None:
            self.rows_on[task.port] -= payload.rows
            self.bytes_on[task.port] -= payload.nbytes
        return task

    def open_port(self, port: str) -> None:
        self.shut.remove(port)

    def wait_for(self, parting: Edge) -> None:
        """Defer the messages of newer edges to the same port, until this edge has ended."""
        self._parting.append(parting)

    def stop_waiting_for(self, parting: Edge) -> list[tuple[Edge, EdgeMessage, Stamp]]:
        """Returns all the deferred messages, those of the oldest edge first, to be offered again."""
        self._parting.remove(parting)
        deferred, self._deferred = self._deferred, []
        return sorted(deferred, key=lambda each: each[0].generation)

    def clear(self) -> None:
        while self.tasks:
            self._queues.free(self.pop().message.payload)
        for _, message, _ in self._deferred:
            self._queues.free(message.payload)
        self._parting, self._deferred = [], []
