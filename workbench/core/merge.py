"""Lining up the inputs of a box, so that it sees their rows in an order that does not depend on timing."""

from collections import deque
from typing import NamedTuple

from workbench.core.batch import END, Batch
from workbench.core.box import Order
from workbench.core.columns import BEFORE_ALL_TIME, latest_times


class Held(NamedTuple):
    batch: Batch
    due: float


Release = dict[str, list[Held]]
"""Rows of some ports that belong together, to be taken in order of position."""


class Merge:
    """Holds each port's rows until the other ports' frontiers show that nothing can still come before them."""

    def __init__(self, order: Order, ports: list[str]) -> None:
        self._by = order.by
        self._times = order.times
        self.ports = [*(port for port in order.ports if port in ports), *(p for p in ports if p not in order.ports)]
        self._frontier = dict.fromkeys(self.ports, 0)
        self._held: dict[str, deque[Held]] = {port: deque() for port in self.ports}
        self.rows_on = dict.fromkeys(self.ports, 0)
        self.bytes_on = dict.fromkeys(self.ports, 0)

    @property
    def rows(self) -> int:
        return sum(self.rows_on.values())

    @property
    def nbytes(self) -> int:
        return sum(self.bytes_on.values())

    @property
    def ended(self) -> bool:
        return all(frontier == END for frontier in self._frontier.values())

    @property
    def frontier(self) -> int:
        """No row below this position will be released later."""
        return min(
            min(self._frontier[port], _first_position(held[0].batch) if held else END)
            for port, held in self._held.items()
        )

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
            if other != port and self._limit_from(other, port) <= _first_position(self._held[port][0].batch)
        ]

    def push(self, port: str, batch: Batch | None, frontier: int, due: float) -> list[Release]:
        """Take a batch, and release what may now go."""
        if self._by == "time":
            batch = None if batch is None or not len(batch) else self._by_time(port, batch)
            if frontier != END:
                frontier = self._frontier[port] if batch is None else batch.last_position
        self._frontier[port] = frontier
        if batch is not None:
            if len(self.ports) == 1:
                return [{port: [Held(batch, due)]}]
            self._hold(port, Held(batch, due))
        released = {port: going for port in self.holding() if (going := self._release(port))}
        if self._by in ("port", "arrival"):
            return [{port: [held]} for port, going in released.items() for held in going]
        return [released] if released else []

    def clear(self) -> None:
        for port, held in self._held.items():
            held.clear()
            self.rows_on[port] = self.bytes_on[port] = 0

    def _by_time(self, port: str, batch: Batch) -> Batch:
        """A row that is late, or has no time, stays right behind the one before it."""
        times = latest_times(batch.rows.column(self._times[port]), self._frontier[port] + BEFORE_ALL_TIME)
        return Batch(batch.rows, times - BEFORE_ALL_TIME)

    def _limit(self, port: str) -> int:
        """Rows of `port` below this position may go."""
        return min((self._limit_from(other, port) for other in self.ports if other != port), default=END)

    def _limit_from(self, other: str, port: str) -> int:
        frontier = self._frontier[other]
        other_first = self.ports.index(other) < self.ports.index(port)
        if frontier == END or self._by == "arrival":
            return END
        if self._by == "port":
            return 0 if other_first else END
        return frontier if other_first else frontier + 1

    def _hold(self, port: str, held: Held, *, oldest: bool = False) -> None:
        (self._held[port].appendleft if oldest else self._held[port].append)(held)
        self.rows_on[port] += len(held.batch)
        self.bytes_on[port] += held.batch.nbytes

    def _release(self, port: str) -> list[Held]:
        limit, held, released = self._limit(port), self._held[port], []
        while held and _first_position(held[0].batch) < limit:
            batch, due = held.popleft()
            self.rows_on[port] -= len(batch)
            self.bytes_on[port] -= batch.nbytes
            if batch.last_position >= limit:
                batch, rest = batch.split(limit)
                self._hold(port, Held(rest, due), oldest=True)
            released.append(Held(batch, due))
        return released


def _first_position(batch: Batch) -> int:
    return int(min((*batch.position[:1], *batch.windows[:1, 1])))
