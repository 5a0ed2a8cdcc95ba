"""A crew of other workers. A team's members lodge with them, so that only rows and votes cross the network."""

import io
import pickle
import secrets
import weakref
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from concurrent.futures import Future
from typing import Any, TypeVar

from workbench.core.rows import crew

R = TypeVar("R")

_LEAST_SECONDS = 0.004
"""A smaller part is not worth the call."""

Ask = Callable[[str, Callable[..., Any], Sequence[Any]], Future[Any]]
"""Runs a function on a worker, with that worker's lodgers as its first argument."""

Lodgers = dict[str, tuple[Any, dict[int, Any]]]


class WorkerLost(BaseException):
    """It is no fault of the box that finds out, so that must not take it for its own."""


class Hands(crew.Crew):
    def __init__(self, ask: Ask) -> None:
        self.helpers: Sequence[str] = ()
        self._ask = ask

    def hands(self, seconds: float) -> Sequence[crew.Hand]:
        return [_Hand(worker, self._ask) for worker in self.helpers[: max(0, int(seconds / _LEAST_SECONDS) - 1)]]

    def still_has(self, hands: Sequence[crew.Hand]) -> bool:
        return bool(hands) and all(isinstance(it, _Hand) and it.worker in self.helpers for it in hands)


class _Hand:
    def __init__(self, worker: str, ask: Ask) -> None:
        self.worker, self._ask = worker, ask

    def submit(self, function: Callable[..., R], /, *arguments: Any) -> Future[R]:
        return self._ask(self.worker, _apply, (function, arguments))

    def lodge(self, members: Mapping[int, Any], shared: object) -> crew.Lodging:
        return _Lodging(self.worker, self._ask, members, shared)


class _Lodging:
    def __init__(self, worker: str, ask: Ask, members: Mapping[int, Any], shared: object) -> None:
        self._worker, self._ask, self._shared = worker, ask, shared
        self._key = secrets.token_hex(8)
        self._version: Hashable = None
        ask(worker, _lodge, (self._key, shared, dict(members))).result()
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


def _apply(lodgers: Lodgers, function: Callable[..., R], arguments: Sequence[Any]) -> R:
    return function(*arguments)


def _lodge(lodgers: Lodgers, key: str, shared: object, members: dict[int, Any]) -> None:
    lodgers[key] = (shared, members)


def _evict(lodgers: Lodgers, key: str) -> None:
    lodgers.pop(key, None)


def _call(
    lodgers: Lodgers, key: str, news: dict[str, Any], function: Callable[..., R], arguments: Sequence[Any]
) -> dict[int, R]:
    shared, members = lodgers[key]
    shared.__dict__.update(news)
    return crew.call_each(members, function, arguments)


def _fetch(lodgers: Lodgers, key: str, numbers: list[int]) -> bytes:
    """They go home without what they share, to be joined to the one that is there."""
    import cloudpickle

    shared, members = lodgers[key]

    class Pickler(cloudpickle.Pickler):
        def persistent_id(self, value: object) -> str | None:
            return "shared" if value is shared else None

    Pickler(data := io.BytesIO()).dump({number: members[number] for number in numbers})
    return data.getvalue()
