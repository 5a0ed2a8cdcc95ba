"""The coordinator's side of Dask: starting or joining a cluster, and a line to each of its workers."""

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
from workbench.distributed.addresses import local_workers
from workbench.distributed.part import Controls, Order, Status
from workbench.distributed.remote_pool import WorkerLost

T = TypeVar("T")

SILENCE = 60.0
"""A worker that has not answered for this long is given up, even if Dask has not done so."""

_POLL_SECONDS, _LATE_SECONDS, _CONNECT_SECONDS = 0.1, 1.0, 10.0
_LOOPBACK = "127.0.0.1"
_LOCAL_SETTINGS = {
    "distributed.worker.profile.enabled": False,
    "distributed.admin.tick.limit": "1h",
    "distributed.worker.daemon": False,
    "distributed.nanny.pre-spawn-environ.MALLOC_TRIM_THRESHOLD_": None,
}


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
                stack.enter_context(dask.config.set(_LOCAL_SETTINGS))
                where = _local(distributed, count)
                stack.callback(_quietly, where.close)
            client = distributed.Client(where, timeout=_CONNECT_SECONDS, set_as_default=False)
        except (OSError, RuntimeError, ValueError, TypeError) as error:
            cause = f"{error}{f' ({error.__cause__})' if error.__cause__ else ''}"
            raise FlowError(f"cannot {'start' if count else 'reach'} the cluster {spelt}: {cause}") from None
        stack.callback(_quietly, client.close)
        yield client


def _local(distributed: Any, count: int) -> Any:
    """Its workers ignore Ctrl-C, which the terminal sends them too, so that the run can stop in good order."""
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


class Line:
    """To one worker. A poll is always on the way, and is answered at once when an order has been carried out."""

    def __init__(self, name: str, address: str, host: str) -> None:
        self.name, self.address, self.host = name, address, host
        self.status: Status | None = None
        self.orders: list[Order] = []
        self.replies: dict[int, Any] = {}
        self.polls: dict[Future[Any], float] = {}
        self.is_open = self.is_closed = False


class Workers:
    """Those of one attempt at a run, by name. `meanwhile` is called often while it waits for any."""

    def __init__(self, client: Any, meanwhile: Callable[[], None], controls: Callable[[str], Controls]) -> None:
        self._client, self._meanwhile, self._run = client, meanwhile, secrets.token_hex(8)
        self._number, self._listed_at = 0, 0.0
        self._listing: Future[Any] | None = None
        self._controls = controls
        try:
            found = client.scheduler_info(n_workers=-1)["workers"]
            names = {address: str(it["name"]) for address, it in found.items()}
            self.lines = {
                names[address]: Line(names[address], address, found[address]["host"])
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
            name for name, it in self.lines.items() if any(now > at + 3 * _LATE_SECONDS for at in it.polls.values())
        ]

    def tell(self, method: str, *arguments: Any) -> dict[str, Any]:
        return self.tell_each(method, dict.fromkeys(self.lines, arguments))

    def tell_each(self, method: str, arguments: Mapping[str, tuple[Any, ...]]) -> dict[str, Any]:
        """Waits for them all. Raises the first exception that any has, or WorkerLost."""
        self._number += 1
        number, lines = self._number, [self.lines[name] for name in arguments]
        for line in lines:
            line.orders.append((number, method, arguments[line.name]))
        while any(number not in line.replies for line in lines):
            self.listen()
        replies = {line.name: line.replies.pop(number) for line in lines}
        for error in (reply for reply in replies.values() if isinstance(reply, BaseException)):
            raise error
        return replies

    def probe(self) -> dict[tuple[str, str], float]:
        """The seconds that a byte takes from each to each."""
        from workbench.distributed import service

        found: dict[tuple[str, str], float] = {}
        for name, line in self.lines.items():
            asked = self._soon(self._on(line, service.probe, self._run))
            while not asked.done():
                self.listen(asked)
            found |= {(name, peer): each for peer, each in self._result(line, asked).items()}
        return found

    def close(self, ending: Any, patience: float = SILENCE) -> dict[str, Any]:
        """The replies of those that give one."""
        self._number += 1
        gives_up_at, lines = time.perf_counter() + patience, [it for it in self.lines.values() if it.is_open]
        for line in lines:
            line.orders = [(self._number, "close", (ending,))]
        while time.perf_counter() < gives_up_at and (rest := [it for it in lines if not it.is_closed]):
            with suppress(WorkerLost):
                self.listen(is_closing=True)
            for line in rest:
                line.is_closed |= self._number in line.replies
        replies = {line.name: line.replies.get(self._number) for line in lines}
        return {name: reply for name, reply in replies.items() if isinstance(reply, tuple)}

    def listen(self, *others: Future[Any], is_closing: bool = False) -> None:
        """Until any answers, which each does at least ten times a second."""
        lines = [it for it in self.lines.values() if not it.is_closed and (it.is_open or not is_closing)]
        for line in lines:
            if not line.polls or (line.orders and line.is_open):
                self._poll(line)
        wait([*others, *(poll for line in lines for poll in line.polls)], _POLL_SECONDS, FIRST_COMPLETED)
        for line in lines:
            for poll in [poll for poll in line.polls if poll.done()]:
                del line.polls[poll]
                status, replies, fault = pickle.loads(self._result(line, poll))
                line.status, line.is_open = status or line.status, True
                line.replies |= replies
                if fault is not None and not is_closing:
                    raise fault
        self._look_for_the_late(lines)
        if not is_closing:
            self._meanwhile()

    def _poll(self, line: Line) -> None:
        from workbench.distributed import service

        peers = None if line.is_open else {name: each.address for name, each in self.lines.items()}
        letter, line.orders = pickle.dumps((self._controls(line.name), line.orders)), []
        line.polls[self._soon(self._on(line, service.poll, self._run, peers, letter, _POLL_SECONDS))] = (
            time.perf_counter()
        )

    def _look_for_the_late(self, lines: list[Line]) -> None:
        async def listing() -> Any:
            return await self._client.nthreads()

        now, known = time.perf_counter(), None
        waits = {line: now - min(line.polls.values(), default=now) for line in lines}
        if self._listing is not None and self._listing.done():
            known, self._listing = None if self._listing.exception() else self._listing.result(), None
        elif self._listing is None and max(waits.values(), default=0) > _LATE_SECONDS and now > self._listed_at + 0.5:
            self._listing, self._listed_at = self._soon(listing()), now
        for line, waited in waits.items():
            if waited > SILENCE or (known is not None and line.address not in known):
                line.is_closed = True
                raise WorkerLost(f"worker {line.name} was lost")

    async def _on(self, line: Line, function: Callable[..., Any], *arguments: Any) -> Any:
        return (await self._client.run(function, *arguments, workers=[line.address]))[line.address]

    def _soon(self, work: Coroutine[Any, Any, T]) -> Future[T]:
        return asyncio.run_coroutine_threadsafe(work, self._client.loop.asyncio_loop)

    def _result(self, line: Line, call: Future[T]) -> T:
        try:
            return call.result()
        except Exception as error:
            line.is_closed = True
            raise WorkerLost(
                f"worker {line.name} was lost" + f" ({error!r})" * (not isinstance(error, OSError))
            ) from error
