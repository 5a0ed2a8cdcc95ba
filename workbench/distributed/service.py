"""What runs in a Dask worker's event loop: polls from the coordinator, and calls to and from other workers.

Those calls use the worker's own connections, as Dask's shuffle does, and so its TLS.
"""

import asyncio
import gc
import pickle
import sys
import time
from collections.abc import Callable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from typing import Any

import cloudpickle
from distributed.protocol import to_serialize

from workbench.core.rows import pool
from workbench.distributed.part import Controls, Order, Part, Status
from workbench.distributed.remote_pool import RemotePool, Shards, WorkerLost

_UNREACHED = 120.0
"""After this many seconds of trying, a worker that cannot be reached is given up."""

_LINGER_SECONDS = 15.0
_PROBE_BYTES, _PROBES = 1_000_000, 3
_SWITCH_SECONDS = 0.0005
"""Or the engine's thread would hold up every message for 5 ms."""

_services: dict[tuple[str, str], "_Service"] = {}
"""By run and worker, since workers may share a process."""


async def poll(run: str, peers: dict[str, str] | None, letter: bytes, patience: float, dask_worker: Any) -> bytes:
    """The first has the addresses of the `peers`. It waits up to `patience` for an order to be carried out."""
    if peers is not None:
        _services[run, dask_worker.address] = _Service(run, dask_worker, peers)
    controls, orders = pickle.loads(letter)
    return await _services[run, dask_worker.address].poll(controls, orders, patience)


async def probe(run: str, dask_worker: Any) -> dict[str, float]:
    """The seconds that a byte takes to each peer."""
    service = _services[run, dask_worker.address]
    return {peer: await service.probe(peer) for peer in service.peers if peer != service.here}


class _Service:
    def __init__(self, run: str, worker: Any, peers: dict[str, str]) -> None:
        self.peers, self.here = peers, next(name for name, address in peers.items() if address == worker.address)
        self._worker, self._loop, self._route = worker, asyncio.get_running_loop(), f"workbench_{run}"
        self._replied = asyncio.Event()
        self._news = {peer: asyncio.Event() for peer in peers if peer != self.here}
        self._shards: Shards = {}
        self._helper = ThreadPoolExecutor(1, "helper", pool.use, (pool.Pool(),))
        self._run = run
        self.part = Part(
            self.here, RemotePool(self._ask), lambda to: self._set(self._news[to]), lambda: self._set(self._replied)
        )
        self._senders = [asyncio.create_task(self._send(peer)) for peer in self._news]
        self._ending = asyncio.create_task(self._outlive_part())
        worker.handlers[self._route] = self._handle
        sys.setswitchinterval(min(sys.getswitchinterval(), _SWITCH_SECONDS))
        gc.set_threshold(max(gc.get_threshold()[0], 50_000))

    async def poll(self, controls: Controls, orders: list[Order], patience: float) -> bytes:
        part = self.part
        part.hear(controls, orders)
        if not part.replies:
            with suppress(TimeoutError):
                await asyncio.wait_for(self._replied.wait(), patience)
        self._replied.clear()
        replies = {number: part.replies.pop(number) for number in list(part.replies)}
        status: Status | None
        status, part.status = part.status, None
        return cloudpickle.dumps((status, replies, part.fault))

    async def probe(self, peer: str) -> float:
        times = []
        for _ in range(_PROBES):
            began = time.perf_counter()
            await self._call(peer, "probe", [pickle.dumps(bytes(_PROBE_BYTES))])
            times.append(time.perf_counter() - began)
        return min(times) / _PROBE_BYTES

    async def _outlive_part(self) -> None:
        """By a while, since other workers may yet fetch their members back."""
        while not self.part.is_over:
            await asyncio.sleep(_LINGER_SECONDS)
        await asyncio.sleep(_LINGER_SECONDS)
        _services.pop((self._run, self._worker.address), None)
        for sender in self._senders:
            sender.cancel()
        self._worker.handlers.pop(self._route, None)
        self._helper.shutdown(wait=False, cancel_futures=True)

    def _set(self, event: asyncio.Event) -> None:
        with suppress(RuntimeError):  # the worker is closing
            self._loop.call_soon_threadsafe(event.set)

    async def _call(self, peer: str, kind: str, data: list[bytes], *facts: Any) -> Any:
        call = getattr(self._worker.rpc(self.peers[peer]), self._route)
        return await call(kind=kind, sender=self.here, data=list(map(to_serialize, data)), facts=facts)

    async def _handle(self, kind: str, sender: str, data: list[bytes], facts: Any) -> Any:
        if kind == "rows":
            return self.part.links.receive(sender, facts[0], facts[1], data)
        if kind == "work":
            return to_serialize(await self._loop.run_in_executor(self._helper, self._work, data[0]))
        return len(pickle.loads(data[0]))

    async def _send(self, peer: str) -> None:
        """Half of the last round trip stands for the time on the way, since two hosts' clocks may differ."""
        links, news, way, reached_at = self.part.links, self._news[peer], 0.0, time.perf_counter()
        while True:
            news.clear()
            first, waits, messages = links.unconfirmed(peer)
            if not messages:
                await news.wait()
                reached_at = time.perf_counter()
                continue
            began = time.perf_counter()
            try:
                links.confirm(peer, await self._call(peer, "rows", messages, first, [it + way for it in waits]))
            except Exception:
                if self.part.is_over:
                    return
                if began > reached_at + _UNREACHED:
                    self.part.fault = WorkerLost(f"worker {self.here} cannot reach worker {peer}")
                await asyncio.sleep(0.2)
            else:
                reached_at = time.perf_counter()
                way = min((reached_at - began) / 2, 2 * way + 0.001)

    def _ask(self, peer: str, function: Callable[..., Any], arguments: Sequence[Any]) -> Future[Any]:
        async def ask() -> None:
            try:
                is_done, result = pickle.loads(await self._call(peer, "work", [data]))
            except BaseException:
                is_done, result = False, WorkerLost(f"worker {self.here} cannot reach worker {peer}")
            (answer.set_result if is_done else answer.set_exception)(result)

        data, answer = cloudpickle.dumps((function, arguments)), Future[Any]()
        if not self._loop.is_closed():
            asyncio.run_coroutine_threadsafe(ask(), self._loop)
        return answer

    def _work(self, data: bytes) -> bytes:
        try:
            function, arguments = pickle.loads(data)
            return cloudpickle.dumps((True, function(self._shards, *arguments)))
        except Exception as error:
            return cloudpickle.dumps((False, error))
