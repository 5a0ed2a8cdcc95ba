"""Sharing out work that splits exactly: over this machine's cores, or over a cluster's idle workers.

The parts' results are put together in a fixed order, so no output depends on who did what.
"""

import functools
import os
import threading
import time
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor, wait
from typing import Annotated, Any, Generic, Protocol, TypeVar

from workbench.core.base.state import UNSAVED, Field, stateful

T = TypeVar("T")
R = TypeVar("R")

_MOST_THREADS = 8
_LEAST_SECONDS = 0.0005
"""A smaller part is not worth waking a thread for."""


class Shard(Protocol):
    """The members of a `ShardedList` that one worker holds, by their numbers."""

    def call(self, function: Callable[..., R], arguments: Sequence[Any], version: Hashable) -> Future[dict[int, R]]: ...

    def fetch(self, numbers: Iterable[int]) -> dict[int, Any]: ...


class Worker(Protocol):
    def submit(self, function: Callable[..., R], /, *arguments: Any) -> Future[R]: ...

    def hold(self, members: Mapping[int, Any], shared: object) -> Shard: ...


class Pool:
    """The workers that a thread may share its work with. This base class has none."""

    is_remote = False
    """Its workers are other processes, so they can share work that holds the GIL."""

    def workers(self, seconds: float) -> Sequence[Worker]:
        """The workers that are worth asking to share so many seconds of work."""
        return ()

    def still_has(self, workers: Sequence[Worker]) -> bool:
        """Whether shards that these workers hold should stay there, however little there is to do."""
        return False


class _Threads(Pool):
    def workers(self, seconds: float) -> Sequence[Worker]:
        return [_Thread()] * (min(cores(), _MOST_THREADS, int(seconds / _LEAST_SECONDS)) - 1)


class _Thread:
    def __init__(self, members: Mapping[int, Any] | None = None) -> None:
        self._members = members or {}

    def submit(self, function: Callable[..., R], /, *arguments: Any) -> Future[R]:
        return _executor().submit(function, *arguments)

    def hold(self, members: Mapping[int, Any], shared: object) -> Shard:
        return _Thread(members)

    def call(self, function: Callable[..., R], arguments: Sequence[Any], version: Hashable) -> Future[dict[int, R]]:
        return self.submit(call_each, self._members, function, arguments)

    def fetch(self, numbers: Iterable[int]) -> dict[int, Any]:
        return {number: self._members[number] for number in numbers}


_own, _threads = threading.local(), _Threads()


def current() -> Pool:
    return getattr(_own, "pool", _threads)


def use(pool: Pool) -> None:
    """Set the calling thread's pool."""
    _own.pool = pool


def call_each(members: Mapping[int, Any], function: Callable[..., R], arguments: Sequence[Any]) -> dict[int, R]:
    return {number: function(member, number, *arguments) for number, member in members.items()}


@stateful("sharded list")
class ShardedList(Generic[T]):
    """Members that never look at each other, and only read what is `shared`. They may be elsewhere between calls."""

    _seconds: Annotated[float, UNSAVED] = 0.0
    _workers: Annotated[Sequence[Worker], UNSAVED] = ()
    _shards: Annotated[Sequence[tuple[range, Shard]], UNSAVED] = ()

    def __init__(self, members: Iterable[T], shared: object, *, can_move: bool = True) -> None:
        self._members, self._shared, self._can_move = list(members), shared, can_move

    def __len__(self) -> int:
        return len(self._members)

    def __getitem__(self, number: int) -> T:
        """The member may be a copy, so it is to be read and not changed."""
        return next((it.fetch([number])[number] for own, it in self._shards if number in own), self._members[number])

    @property
    def held_here(self) -> list[T]:
        """Its own members, and old copies of the others."""
        return self._members

    def gathered(self) -> list[T]:
        """All the members. Some may be copies, so they are to be read and not changed."""
        for own, shard in self._shards:
            self._members[own.start : own.stop] = shard.fetch(own).values()
        return self._members

    def each(self, function: Callable[..., R], *arguments: Any, version: Hashable) -> list[R]:
        """`function(member, its number, *arguments)` for each. `version` changes when what is shared does."""
        if self._can_move and not (pool := current()).still_has(self._workers):
            self._deal(pool.workers(self._seconds)[: len(self) - 1])
        others, began = [it.call(function, arguments, version) for _, it in self._shards], time.thread_time()
        own = self._members[: self._shards[0][0].start if self._shards else None]
        before = current()
        try:
            if others and not before.is_remote:  # a member's own parts would wait for the threads that have the others
                use(Pool())
            results = call_each(dict(enumerate(own)), function, arguments)
            self._seconds = (time.thread_time() - began) * len(self) / len(own)
        finally:
            use(before)
            wait(others)
        return [*results.values(), *(result for each in others for result in each.result().values())]

    @property
    def _saved(self) -> Annotated[list[T], Field("members")]:
        return self.gathered()

    @_saved.setter
    def _saved(self, members: list[T]) -> None:
        self._members = members

    def _deal(self, workers: Sequence[Worker]) -> None:
        members, parts = self.gathered(), len(workers) + 1
        edges = [len(members) * part // parts for part in range(1, parts + 1)]
        shares = map(range, edges, edges[1:])
        self._workers, self._shards = workers, []
        self._shards = [
            (own, worker.hold({number: members[number] for number in own}, self._shared))
            for worker, own in zip(workers, shares, strict=True)
        ]


@functools.cache
def cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


@functools.cache
def _executor() -> ThreadPoolExecutor:
    return ThreadPoolExecutor(max(1, min(cores(), _MOST_THREADS) - 1), "pool", use, (Pool(),))


if hasattr(os, "register_at_fork"):  # a child would wait for its parent's threads
    os.register_at_fork(after_in_child=_executor.cache_clear)
