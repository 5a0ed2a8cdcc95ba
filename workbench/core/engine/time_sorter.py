"""Putting the rows of an input that ends in order of time, before its box sees them."""

from collections.abc import Iterable, Iterator
from contextlib import ExitStack
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from workbench.core.base.errors import BoxError
from workbench.core.base.kernels import Ints
from workbench.core.box.params import SORT_FIELD
from workbench.core.engine.progress import SortedPort
from workbench.core.flow.time_order import TimeOrder
from workbench.core.history.held_rows import HeldRows
from workbench.core.history.sorting import ExternalSort, aligned, in_pieces, key_of, keyed, only_keys, unkeyed
from workbench.core.rows import draws
from workbench.core.rows.batch import Batch, Stream
from workbench.core.rows.timeline import NO_KEY, sort_keys

_NONE: Ints = np.empty(0, np.int64)


class Stretch(NamedTuple):
    """The next rows of some ports. No later row of any port is before this `time`, or this `position`."""

    batches: dict[str, Batch]
    time: int
    position: int


class TimeSorter:
    """Holds the rows of some ports until all have ended, or lets them through if they are known to be in order.

    Positions never decrease along a stream, so the nth row in time takes the nth position that came, and keeps its own
    as its `source_row`. Rows that were in order are therefore unchanged. Rows of equal time keep their order, and a
    row without a time goes with the newest before it.
    """

    def __init__(self, order: TimeOrder) -> None:
        self.order, self.is_holding = order, not order.known
        self._held = {port: HeldRows(stream) for port, stream in order.streams.items()}
        self._passed = dict.fromkeys(order.columns, NO_KEY)
        """The latest time that the box has been given on each port."""
        self._passed_before = dict(self._passed)
        """The same, when the checkpoint that this run began from was saved."""
        self._ended: set[str] = set()

    @property
    def rows(self) -> int:
        return sum(held.rows for held in self._held.values())

    @property
    def nbytes(self) -> int:
        return sum(held.nbytes for held in self._held.values())

    @property
    def is_open(self) -> bool:
        """None of the ports has ended."""
        return not self._ended

    def take(self, port: str, batch: Batch) -> None:
        """Hold the rows if the sorter `is_holding`, and otherwise note how far they have got."""
        if self.is_holding:
            self._held[port].add(batch)
            if self._passed_before[port] == NO_KEY or self.order.is_random:
                return
        times = self._keys(port, batch)
        if ((times < self._passed_before[port]) & (times != NO_KEY)).any():
            raise BoxError(
                f"new rows of {self.order.streams[port].name} are older than some that were dealt with before the "
                f"checkpoint; start afresh, and all will be put in order",
                SORT_FIELD,
            )
        if not self.is_holding:
            self._passed[port] = int(times.max(initial=self._passed[port]))

    def end(self, port: str) -> bool:
        """Returns whether all the ports have now ended."""
        self._ended.add(port)
        return len(self._ended) == len(self._held)

    def drain(self) -> Iterator[Stretch | None]:
        """All the rows, in order. None stands for a step of work that gives none."""
        ports = list(self._held)
        with ExitStack() as stack:
            sorts = [stack.enter_context(ExternalSort()) for _ in ports]
            places = [HeldRows(Stream(only_keys(_NONE, _NONE).rows.schema)) for _ in ports]
            for port, sort, own in zip(ports, sorts, places, strict=True):
                stack.callback(own.clear)
                latest = self._passed[port]
                for batch in in_pieces(self._held[port].drain()):
                    times = self._keys(port, batch)
                    newest = np.maximum.accumulate(np.maximum(times, latest))
                    times, latest = np.where(times == NO_KEY, newest, times), int(newest[-1])
                    sort.add(keyed(batch, times, batch.position))
                    own.add(only_keys(batch.position, times))
                    yield None
            positions = _Positions([in_pieces(own.drain()) for own in places])
            for parts in aligned([sort.merged() for sort in sorts], 2, whole_ties=True):
                ranks = _ranks(list(parts.values()))
                given = positions.take(1 + max(int(each[-1]) for each in ranks))
                batches = {
                    ports[at]: replace(
                        unkeyed(part, self.order.streams[ports[at]].schema),
                        position=given[own],
                        source_row=part.row_numbers,
                    )
                    for (at, part), own in zip(parts.items(), ranks, strict=True)
                }
                yield Stretch(batches, max(int(key_of(part)[-1]) for part in parts.values()), int(given[-1]))

    def _keys(self, port: str, batch: Batch) -> Ints:
        if self.order.is_random:
            return (draws.for_positions(batch.position) * 2.0**52).astype(np.int64)
        return sort_keys(batch, self.order.columns[port])

    def clear(self) -> None:
        for held in self._held.values():
            held.clear()

    def saved(self) -> dict[str, SortedPort]:
        return {port: SortedPort(it.saved, self._passed[port], port in self._ended) for port, it in self._held.items()}

    def resume(self, saved: dict[str, SortedPort]) -> None:
        """Rows that are held stay held, even if their source is now in order."""
        for port in self._held.keys() & saved.keys():
            self._held[port].saved = saved[port].held
            self._passed[port] = self._passed_before[port] = saved[port].passed
            if saved[port].has_ended:
                self._ended.add(port)
        self.is_holding |= bool(self.rows)


class _Positions:
    """The positions that came, ascending. One comes once for each distinct time among its rows."""

    def __init__(self, places: list[Iterable[Batch]]) -> None:
        self._stretches, self._next = aligned(places, 1, whole_ties=True), _NONE

    def take(self, count: int) -> Ints:
        while len(self._next) < count:
            parts = list(next(self._stretches).values())
            ranks = np.concatenate(_ranks(parts))
            more = np.empty(ranks.max() + 1, np.int64)
            more[ranks] = np.concatenate(list(map(key_of, parts)))
            self._next = np.concatenate([self._next, more])
        taken, self._next = self._next[:count], self._next[count:]
        return taken


def _ranks(parts: list[Batch]) -> list[Ints]:
    """For each row of each part, the rank of its two keys among the distinct pairs of all the parts."""
    firsts, seconds = (np.concatenate([key_of(part, at) for part in parts]) for at in (0, 1))
    order = np.argsort(firsts, kind="stable")  # quick, since each part is in order of this key
    is_tied = firsts[order[1:]] == firsts[order[:-1]]
    if (is_tied & (seconds[order[1:]] < seconds[order[:-1]])).any():
        order = np.lexsort((seconds, firsts))
    ranks = np.zeros(len(order), np.int64)
    ranks[order[1:]] = np.cumsum(~is_tied | (seconds[order[1:]] != seconds[order[:-1]]))
    return np.split(ranks, np.cumsum([len(part) for part in parts[:-1]], dtype=np.int64))
