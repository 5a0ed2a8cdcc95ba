"""Lining up the inputs of a box, so that it sees their rows in an order that does not depend on timing."""

from collections import deque
from collections.abc import Iterable
from dataclasses import replace
from time import time_ns
from typing import NamedTuple

import numpy as np

from workbench.core.box.box import Order
from workbench.core.engine.queues import QueuedBatch, Queues
from workbench.core.rows.batch import END, Batch
from workbench.core.rows.columns import BEFORE_ALL_TIME
from workbench.core.rows.lateness import WEEK, Leaps
from workbench.core.rows.timeline import times_of

_RELEASE_BYTES = 4_000_000
"""About the most of one port that is let go at once, since a merge may hold more than fits in memory."""


class _Held(NamedTuple):
    queued: QueuedBatch
    due: float
    first: int
    last: int


Release = dict[str, list[tuple[Batch, float]]]
"""Batches of some ports, with their due times, that belong together and are to be taken in order of position."""


class Merge:
    """Holds each port's rows until the other ports' frontiers show that nothing can still come before them."""

    def __init__(self, order: Order, ports: list[str], queues: Queues, live: Iterable[str] = ()) -> None:
        self._by, self._times, self._queues = order.by, order.times, queues
        self.ports = [port for port in dict.fromkeys((*order.loaded, *order.ports, *ports)) if port in ports]
        self._first = set(self.ports[:-1] if order.by == "port" else order.loaded)
        self._frontier = dict.fromkeys(self.ports, 0)
        self._held: dict[str, deque[_Held]] = {port: deque() for port in self.ports}
        self._passed_over: set[str] = set()
        self._leaps = {port: Leaps(WEEK, 2) for port in live}
        self.rows_on = dict.fromkeys(self.ports, 0)
        self.bytes_on = dict.fromkeys(self.ports, 0)

    @property
    def rows(self) -> int:
        return sum(self.rows_on.values())

    @property
    def ended(self) -> bool:
        return all(frontier == END for frontier in self._frontier.values())

    @property
    def frontier(self) -> int:
        """No row below this position will be released later."""
        return min(min(self._frontier[port], held[0].first if held else END) for port, held in self._held.items())

    @property
    def is_loading(self) -> bool:
        """A port that is read first has not ended."""
        return any(self._frontier[port] != END for port in self._first)

    @property
    def can_release(self) -> bool:
        return any(held and held[0].first < self._limit(port) for port, held in self._held.items())

    def would_hold(self, port: str, batch: Batch) -> bool:
        return self._by == "time" or batch.last_position >= self._limit(port)

    def holding(self) -> list[str]:
        return [port for port, held in self._held.items() if held]

    def awaited(self) -> list[str]:
        """The ports that must move on before held rows can."""
        return [
            other
            for port in self.holding()
            for other in self.ports
            if other != port and self._limit_from(other, port) <= self._held[port][0].first
        ]

    def pass_over(self, port: str) -> None:
        """Hold no rows for this port until it has caught up with the others. Till then its own may come late."""
        self._passed_over.add(port)

    def push(self, port: str, batch: Batch | None, frontier: int, due: float) -> Release:
        """Take a batch, and release the first of what may now go."""
        reached = self._frontier[port]
        if self._by == "time":
            batch = None if batch is None or not len(batch) else self._by_time(port, batch)
            if frontier != END:
                frontier = reached if batch is None else batch.last_position
        elif batch is not None and len(batch) and batch.position[0] < reached:  # its writer has just been replaced
            batch = replace(batch, position=np.maximum(batch.position, reached))
        self._frontier[port] = max(frontier, reached)
        if batch is not None and all(it <= self._frontier[port] or it == END for it in self._frontier.values()):
            self._passed_over.discard(port)
        if batch is not None and not batch.is_empty:
            if len(self.ports) == 1:
                return {port: [(batch, due)]}
            self._hold(port, batch, due)
        return self.release()

    def push_sorted(self, port: str, batch: Batch | None, time: int, position: int, due: float) -> Release:
        """As `push`, for a port whose later rows will be before neither this time nor this position."""
        released = self.push(port, batch, position, due)
        if self._by == "time":
            self._frontier[port] = max(self._frontier[port], time - BEFORE_ALL_TIME)
        return released or self.release()

    def release(self) -> Release:
        limits = {port: limit for port in self.holding() if self._held[port][0].first < (limit := self._limit(port))}
        if self._by in ("port", "arrival") or self._first & limits.keys():
            return {port: [self._pop(port, END)] for port in list(limits)[:1]}
        cut = min((self._cut(port) for port in limits), default=END)
        released: Release = {}
        for port, limit in limits.items():
            while self._held[port] and self._held[port][0].first < min(limit, cut):
                released.setdefault(port, []).append(self._pop(port, min(limit, cut)))
        return released

    @property
    def frontiers(self) -> dict[str, int]:
        return self._frontier

    def held_batches(self) -> dict[str, list[Batch]]:
        return {port: [self._queues.read(it.queued) for it in each] for port, each in self._held.items()}

    def resume(self, frontiers: dict[str, int], held: dict[str, list[Batch]], now: float) -> None:
        self._frontier = frontiers
        for port, batches in held.items():
            for batch in batches:
                self._hold(port, batch, now)

    def clear(self) -> None:
        for port, held in self._held.items():
            while held:
                self._queues.free(held.pop().queued)
            self.rows_on[port] = self.bytes_on[port] = 0

    def _by_time(self, port: str, batch: Batch) -> Batch:
        """A row that is late, or has no time, stays right behind the one before it.

        So does a live row with a lone time far in the future, behind which all the rest would wait.
        """
        times = times_of(batch, self._times[port])
        if (leaps := self._leaps.get(port)) is not None:
            leaps.floor = max(leaps.floor, time_ns() // 1000)
            times = leaps.believed(times)
        times = times - BEFORE_ALL_TIME
        return replace(batch.part(0), position=np.maximum.accumulate(np.maximum(times, self._frontier[port])))

    def _limit(self, port: str) -> int:
        """Rows of `port` below this position may go."""
        return min((self._limit_from(other, port) for other in self.ports if other != port), default=END)

    def _limit_from(self, other: str, port: str) -> int:
        frontier = self._frontier[other]
        other_first = self.ports.index(other) < self.ports.index(port)
        if frontier != END and (other in self._first or port in self._first):
            return 0 if other_first else END
        if frontier == END or self._by == "arrival" or other in self._passed_over:
            return END
        return frontier if other_first else frontier + 1

    def _cut(self, port: str) -> int:
        nbytes = 0
        for held in self._held[port]:
            if (nbytes := nbytes + held.queued.nbytes) > _RELEASE_BYTES:
                return held.last + 1
        return END

    def _hold(self, port: str, batch: Batch, due: float, *, oldest: bool = False) -> None:
        held = _Held(self._queues.put(batch), due, batch.first_position, batch.last_position)
        (self._held[port].appendleft if oldest else self._held[port].append)(held)
        self.rows_on[port] += held.queued.rows
        self.bytes_on[port] += held.queued.nbytes

    def _pop(self, port: str, limit: int) -> tuple[Batch, float]:
        batch = self._queues.read(self._held[port][0].queued)
        queued, due, _, last = self._held[port].popleft()
        self._queues.free(queued)
        self.rows_on[port] -= queued.rows
        self.bytes_on[port] -= queued.nbytes
        if last >= limit:
            batch, rest = batch.split(limit)
            self._hold(port, rest, due, oldest=True)
        return batch, due
