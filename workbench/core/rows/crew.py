"""Sharing out work that splits exactly: over this machine's cores, or over a cluster's idle workers.

The parts' results are put together in a fixed order, so no output depends on who did what.
"""

import functools
import os
import threading
import time
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor, wait
from typing import Any, Generic, Protocol, TypeVar

from workbench.core.base.restorable import Restorable, Saved

T = TypeVar("T")
R = TypeVar("R")

_MOST_THREADS = 8
_LEAST_SECONDS = 0.0005
"""A smaller part is not worth waking a thread for."""


class Lodging(Protocol):
    """Members of a team that are with a hand, by their numbers."""

    def call(self, function: Callable[..., R], arguments: Sequence[Any], version: Hashable) -> Future[dict[int, R]]: ...

    def fetch(self, numbers: Iterable[int]) -> dict[int, Any]: ...


class Hand(Protocol):
    def submit(self, function: Callable[..., R], /, *arguments: Any) -> Future[R]: ...

    def lodge(self, members: Mapping[int, Any], shared: object) -> Lodging: ...


class Crew:
    """This one is alone."""

    def hands(self, seconds: float) -> Sequence[Hand]:
        """The others that are worth asking to share so much work."""
        return ()

    def still_has(self, hands: Sequence[Hand]) -> bool:
        """Whether members that are lodged with these should stay there, however little there is to do."""
        return False


class _Threads(Crew):
    def hands(self, seconds: float) -> Sequence[Hand]:
        return [_Thread()] * (min(_cores(), int(seconds / _LEAST_SECONDS)) - 1)


class _Thread:
    def __init__(self, members: Mapping[int, Any] | None = None) -> None:
        self._members = members or {}

    def submit(self, function: Callable[..., R], /, *arguments: Any) -> Future[R]:
        return _pool().submit(function, *arguments)

    def lodge(self, members: Mapping[int, Any], shared: object) -> Lodging:
        return _Thread(members)

    def call(self, function: Callable[..., R], arguments: Sequence[Any], version: Hashable) -> Future[dict[int, R]]:
        return self.submit(call_each, self._members, function, arguments)

    def fetch(self, numbers: Iterable[int]) -> dict[int, Any]:
        return {number: self._members[number] for number in numbers}


_own, _threads = threading.local(), _Threads()


def current() -> Crew:
    return getattr(_own, "crew", _threads)


def use(crew: Crew) -> None:
    """On this thread."""
    _own.crew = crew


def call_each(members: Mapping[int, Any], function: Callable[..., R], arguments: Sequence[Any]) -> dict[int, R]:
    return {number: function(member, number, *arguments) for number, member in members.items()}


class Team(Restorable, Generic[T]):
    """Members that never look at each other, and only read what is `shared`. They may be elsewhere between calls."""

    _seconds = 0.0
    _hands: Sequence[Hand] = ()
    _lodged: Sequence[tuple[range, Lodging]] = ()

    def __init__(self, members: Iterable[T], shared: object) -> None:
        self._members, self._shared = list(members), shared

    def __len__(self) -> int:
        return len(self._members)

    def __getitem__(self, number: int) -> T:
        """To look at, not to change."""
        return next((it.fetch([number])[number] for own, it in self._lodged if number in own), self._members[number])

    def gathered(self) -> list[T]:
        """To look at, not to change."""
        for own, lodging in self._lodged:
            self._members[own.start : own.stop] = lodging.fetch(own).values()
        return self._members

    def each(self, function: Callable[..., R], *arguments: Any, version: Hashable) -> list[R]:
        """`function(member, its number, *arguments)` for each. `version` changes when what is shared does."""
        if not (crew := current()).still_has(self._hands):
            self._deal(crew.hands(self._seconds)[: len(self) - 1])
        others, began = [it.call(function, arguments, version) for _, it in self._lodged], time.thread_time()
        own = self._members[: self._lodged[0][0].start if self._lodged else None]
        try:
            results = call_each(dict(enumerate(own)), function, arguments)
            self._seconds = (time.thread_time() - began) * len(self) / len(own)
        finally:
            wait(others)
        return [*results.values(), *(result for each in others for result in each.result().values())]

    def snapshot(self) -> Saved:
        return {"_members": self.gathered(), "_shared": self._shared}

    def _deal(self, hands: Sequence[Hand]) -> None:
        members, parts = self.gathered(), len(hands) + 1
        edges = [len(members) * part // parts for part in range(1, parts + 1)]
        shares = map(range, edges, edges[1:])
        self._hands, self._lodged = hands, []
        self._lodged = [
            (own, hand.lodge({number: members[number] for number in own}, self._shared))
            for hand, own in zip(hands, shares, strict=True)
        ]


@functools.cache
def _cores() -> int:
    return min(_MOST_THREADS, len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1)


@functools.cache
def _pool() -> ThreadPoolExecutor:
    return ThreadPoolExecutor(max(1, _cores() - 1), "crew", use, (Crew(),))


if hasattr(os, "register_at_fork"):  # a child would wait for its parent's threads
    os.register_at_fork(after_in_child=_pool.cache_clear)
