"""A pool of a cluster's other workers. They hold a model's members, so that only rows and votes cross the network."""

import io
import pickle
import secrets
import weakref
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from concurrent.futures import Future
from typing import Any, TypeVar

from workbench.core.rows import pool

R = TypeVar("R")

_LEAST_SECONDS = 0.004
"""A smaller part is not worth the call."""

Ask = Callable[[str, Callable[..., Any], Sequence[Any]], Future[Any]]
"""Runs a function on a worker, with that worker's shards as its first argument."""

Shards = dict[str, tuple[Any, dict[int, Any]]]


class WorkerLost(BaseException):
    """A worker has gone. This is no fault of the box that finds out, so it passes by that box's handlers."""


class RemotePool(pool.Pool):
    is_remote = True

    def __init__(self, ask: Ask) -> None:
        self.spare_workers: Sequence[str] = ()
        self._ask = ask

    def workers(self, seconds: float) -> Sequence[pool.Worker]:
        return [
            _RemoteWorker(worker, self._ask)
            for worker in self.spare_workers[: max(0, int(seconds / _LEAST_SECONDS) - 1)]
        ]

    def still_has(self, workers: Sequence[pool.Worker]) -> bool:
        return bool(workers) and all(
            isinstance(it, _RemoteWorker) and it.worker in self.spare_workers for it in workers
        )


class _RemoteWorker:
    def __init__(self, worker: str, ask: Ask) -> None:
        self.worker, self._ask = worker, ask

    def submit(self, function: Callable[..., R], /, *arguments: Any) -> Future[R]:
        return self._ask(self.worker, _apply, (function, arguments))

    def hold(self, members: Mapping[int, Any], shared: object) -> pool.Shard:
        return _RemoteShard(self.worker, self._ask, members, shared)


class _RemoteShard:
    def __init__(self, worker: str, ask: Ask, members: Mapping[int, Any], shared: object) -> None:
        self._worker, self._ask, self._shared = worker, ask, shared
        self._key = secrets.token_hex(8)
        self._version: Hashable = None
        ask(worker, _hold, (self._key, shared, dict(members))).result()
        weakref.finalize(self, ask, worker, _evict, (self._key,)).atexit = False

    def call(self, function: Callable[..., R], arguments: Sequence[Any], version: Hashable) -> Future[dict[int, R]]:
        news, self._version = vars(self._shared) if version != self._version else {}, version
        return self._ask(self._worker, _call, (self._key, news, function, arguments))

    def fetch(self, numbers: Iterable[int]) -> dict[int, Any]:
        shared = self._shared

        class Unpickler(pickle.Unpickler):
            def persistent_load(self, _: object) -> object:
                return shared

        return Unpickler(io.BytesIO(self._ask(self._worker, _fetch, (self._key, list(numbers))).result())).load()


def _apply(shards: Shards, function: Callable[..., R], arguments: Sequence[Any]) -> R:
    return function(*arguments)


def _hold(shards: Shards, key: str, shared: object, members: dict[int, Any]) -> None:
    shards[key] = (shared, members)


def _evict(shards: Shards, key: str) -> None:
    shards.pop(key, None)


def _call(
    shards: Shards, key: str, news: dict[str, Any], function: Callable[..., R], arguments: Sequence[Any]
) -> dict[int, R]:
    shared, members = shards[key]
    shared.__dict__.update(news)
    return pool.call_each(members, function, arguments)


def _fetch(shards: Shards, key: str, numbers: list[int]) -> bytes:
    """Members are pickled without what they share, and are joined to the caller's own copy of it."""
    import cloudpickle

    shared, members = shards[key]

    class Pickler(cloudpickle.Pickler):
        def persistent_id(self, value: object) -> str | None:
            return "shared" if value is shared else None

    Pickler(data := io.BytesIO()).dump({number: members[number] for number in numbers})
    return data.getvalue()
