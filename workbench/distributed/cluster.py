"""The coordinator's side of Dask: starting or joining a cluster, and a handle on each of its workers."""

import asyncio
import logging
import pickle
import secrets
import time
from collections.abc import Callable, Coroutine, Iterator, Mapping
from concurrent.futures import FIRST_COMPLETED, Future, wait
from contextlib import ExitStack, contextmanager, suppress
from importlib.metadata import version
from typing import Any, TypeVar

from workbench.core.base.errors import FlowError
from workbench.core.base.extras import DISTRIBUTION, how_to_install
from workbench.distributed import dask_internals
from workbench.distributed.addresses import local_workers
from workbench.distributed.partition import Command, WorkerControls, WorkerStatus
from workbench.distributed.remote_pool import WorkerLost

T = TypeVar("T")

SILENCE = 60.0
"""A worker that has not answered for this long is given up, even if Dask has not done so."""

_POLL_SECONDS, _LATE_SECONDS, _CONNECT_SECONDS = 0.1, 1.0, 10.0
_LOOPBACK = "127.0.0.1"


@contextmanager
def connected(spelt: str) -> Iterator[Any]:
    """A Dask client. TLS is as Dask's own configuration has it."""
    count = local_workers(spelt)
    try:
        import dask
        import distributed
    except ImportError:
        raise FlowError(f"a cluster needs the cluster extra; {how_to_install('cluster')}") from None
    logging.getLogger("distributed").setLevel(logging.CRITICAL)
    with ExitStack() as stack:
        try:
            where: Any = spelt
            if count is not None:
                stack.enter_context(dask.config.set(dask_internals.LOCAL_SETTINGS))
                where = _local(distributed, count)
                stack.callback(_quietly, where.close)
            client = distributed.Client(where, timeout=_CONNECT_SECONDS, set_as_default=False)
        except (OSError, RuntimeError, ValueError, TypeError) as error:
            cause = f"{error}{f' ({error.__cause__})' if error.__cause__ else ''}"
            raise FlowError(f"cannot {'start' if count else 'reach'} the cluster {spelt}: {cause}") from None
        stack.callback(_quietly, client.close)
        yield client


def _local(distributed: Any, count: int) -> Any:
    """Local workers ignore Ctrl-C, which the terminal sends them too, so that the run can stop in good order."""
    quiet = {"host": _LOOPBACK, "dashboard": False, "dashboard_address": f"{_LOOPBACK}:0"}
    own = {
        "nthreads": 1,
        "memory_limit": 0,
        "silence_logs": logging.CRITICAL,
        "preload": "workbench.distributed.preload",
    }
    workers = {str(name): {"cls": distributed.Nanny, "options": quiet | own} for name in range(1, count + 1)}
    scheduler = {"cls": distributed.Scheduler, "options": quiet | {"port": 0}}
    return distributed.SpecCluster(workers, scheduler, silence_logs=logging.CRITICAL)


def _quietly(close: Callable[..., object]) -> None:
    with suppress(Exception):
        close(timeout=5)


def _version() -> str:
    return version(DISTRIBUTION)


class WorkerHandle:
    """A poll is always on its way to the worker, and is answered as soon as a command has been carried out."""

    def __init__(self, name: str, address: str, host: str) -> None:
        self.name, self.address, self.host = name, address, host
        self.status: WorkerStatus | None = None
        self.commands: list[Command] = []
        self.replies: dict[int, Any] = {}
        self.polls: dict[Future[Any], float] = {}
        self.is_open = self.is_closed = False


class Workers:
    """The workers of one attempt at a run. `meanwhile` is called often during any wait for them."""

    def __init__(self, client: Any, meanwhile: Callable[[], None], controls: Callable[[str], WorkerControls]) -> None:
        self._client, self._meanwhile, self._run = client, meanwhile, secrets.token_hex(8)
        self._number, self._listed_at = 0, 0.0
        self._listing: Future[Any] | None = None
        self._controls = controls
        try:
            found = client.scheduler_info(n_workers=-1)["workers"]
            names = {address: str(it["name"]) for address, it in found.items()}
            self.handles = {
                names[address]: WorkerHandle(names[address], address, found[address]["host"])
                for address in sorted(found, key=lambda it: (len(names[it]), names[it]))
            }
            versions = client.run(_version, workers=list(found), on_error="return") if found else {}
        except (OSError, KeyError) as error:
            raise FlowError(f"the cluster's scheduler does not answer: {error}") from None
        if not found:
            raise FlowError("the cluster has no workers")
        for address, theirs in versions.items():
            if isinstance(theirs, OSError):
                raise WorkerLost(f"worker {names[address]} does not answer")
            if theirs != _version():
                raise FlowError(f"worker {names[address]} needs version {_version()} of the workbench installed")

    @property
    def late(self) -> list[str]:
        now = time.perf_counter()
        return [
            name for name, it in self.handles.items() if any(now > at + 3 * _LATE_SECONDS for at in it.polls.values())
        ]

    def tell(self, method: str, *arguments: Any) -> dict[str, Any]:
        return self.tell_each(method, dict.fromkeys(self.handles, arguments))

    def tell_each(self, method: str, arguments: Mapping[str, tuple[Any, ...]]) -> dict[str, Any]:
        """Waits for every reply. Raises the first exception among them, or WorkerLost."""
        self._number += 1
        number, handles = self._number, [self.handles[name] for name in arguments]
        for handle in handles:
            handle.commands.append((number, method, arguments[handle.name]))
        while any(number not in handle.replies for handle in handles):
            self.listen()
        replies = {handle.name: handle.replies.pop(number) for handle in handles}
        for error in (reply for reply in replies.values() if isinstance(reply, BaseException)):
            raise error
        return replies

    def probe(self) -> dict[tuple[str, str], float]:
        """The seconds that a byte takes from each worker to each other."""
        from workbench.distributed import service

        found: dict[tuple[str, str], float] = {}
        for name, handle in self.handles.items():
            asked = self._soon(self._on(handle, service.probe, self._run))
            while not asked.done():
                self.listen(asked)
            found |= {(name, peer): each for peer, each in self._result(handle, asked).items()}
        return found

    def close(self, ending: Any, patience: float = SILENCE) -> dict[str, Any]:
        """Returns the replies of the workers that give one."""
        self._number += 1
        gives_up_at, handles = time.perf_counter() + patience, [it for it in self.handles.values() if it.is_open]
        for handle in handles:
            handle.commands = [(self._number, "close", (ending,))]
        while time.perf_counter() < gives_up_at and (rest := [it for it in handles if not it.is_closed]):
            with suppress(WorkerLost):
                self.listen(is_closing=True)
            for handle in rest:
                handle.is_closed |= self._number in handle.replies
        replies = {handle.name: handle.replies.get(self._number) for handle in handles}
        return {name: reply for name, reply in replies.items() if isinstance(reply, tuple)}

    def listen(self, *others: Future[Any], is_closing: bool = False) -> None:
        """Wait until any worker answers, which each does at least ten times a second."""
        handles = [it for it in self.handles.values() if not it.is_closed and (it.is_open or not is_closing)]
        for handle in handles:
            if not handle.polls or (handle.commands and handle.is_open):
                self._poll(handle)
        wait([*others, *(poll for handle in handles for poll in handle.polls)], _POLL_SECONDS, FIRST_COMPLETED)
        for handle in handles:
            for poll in [poll for poll in handle.polls if poll.done()]:
                del handle.polls[poll]
                status, replies, fault = pickle.loads(self._result(handle, poll))
                handle.status, handle.is_open = status or handle.status, True
                handle.replies |= replies
                if fault is not None and not is_closing:
                    raise fault
        self._look_for_the_late(handles)
        if not is_closing:
            self._meanwhile()

    def _poll(self, handle: WorkerHandle) -> None:
        from workbench.distributed import service

        peers = None if handle.is_open else {name: each.address for name, each in self.handles.items()}
        request, handle.commands = pickle.dumps((self._controls(handle.name), handle.commands)), []
        handle.polls[self._soon(self._on(handle, service.poll, self._run, peers, request, _POLL_SECONDS))] = (
            time.perf_counter()
        )

    def _look_for_the_late(self, handles: list[WorkerHandle]) -> None:
        async def listing() -> Any:
            return await self._client.nthreads()

        now, known = time.perf_counter(), None
        waits = {handle: now - min(handle.polls.values(), default=now) for handle in handles}
        if self._listing is not None and self._listing.done():
            known, self._listing = None if self._listing.exception() else self._listing.result(), None
        elif self._listing is None and max(waits.values(), default=0) > _LATE_SECONDS and now > self._listed_at + 0.5:
            self._listing, self._listed_at = self._soon(listing()), now
        for handle, waited in waits.items():
            if waited > SILENCE or (known is not None and handle.address not in known):
                handle.is_closed = True
                raise WorkerLost(f"worker {handle.name} was lost")

    async def _on(self, handle: WorkerHandle, function: Callable[..., Any], *arguments: Any) -> Any:
        return (await self._client.run(function, *arguments, workers=[handle.address]))[handle.address]

    def _soon(self, work: Coroutine[Any, Any, T]) -> Future[T]:
        return asyncio.run_coroutine_threadsafe(work, dask_internals.event_loop_of(self._client))

    def _result(self, handle: WorkerHandle, call: Future[T]) -> T:
        try:
            return call.result()
        except Exception as error:
            handle.is_closed = True
            cause = "" if isinstance(error, OSError) else f" ({error!r})"
            raise WorkerLost(f"worker {handle.name} was lost{cause}") from error
