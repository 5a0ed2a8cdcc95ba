"""What runs in a Dask worker's event loop: polls from the coordinator, and calls to and from other workers."""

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

from workbench.core.rows import pool
from workbench.distributed import dask_internals
from workbench.distributed.partition import Command, Partition, WorkerControls, WorkerStatus
from workbench.distributed.remote_pool import RemotePool, Shards, WorkerLost

_UNREACHED = 120.0
"""After this many seconds of trying, a worker that cannot be reached is given up."""

_LINGER_SECONDS = 15.0
_PROBE_BYTES, _PROBES = 1_000_000, 3
_SWITCH_SECONDS = 0.0005
"""With Python's usual switch interval, the engine's thread would hold up every message for 5 ms."""

_services: dict[tuple[str, str], "_Service"] = {}
"""Keyed by run and worker, since workers may share a process."""


async def poll(run: str, peers: dict[str, str] | None, request: bytes, patience: float, dask_worker: Any) -> bytes:
    """The first poll has the addresses of the `peers`. Each waits up to `patience` for a command to be done."""
    if peers is not None:
        _services[run, dask_worker.address] = _Service(run, dask_worker, peers)
    controls, commands = pickle.loads(request)
    return await _services[run, dask_worker.address].poll(controls, commands, patience)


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
        self._executor = ThreadPoolExecutor(1, "pool", pool.use, (pool.Pool(),))
        self._run = run
        self.partition = Partition(
            self.here, RemotePool(self._ask), lambda to: self._set(self._news[to]), lambda: self._set(self._replied)
        )
        self._senders = [asyncio.create_task(self._send(peer)) for peer in self._news]
        self._ending = asyncio.create_task(self._outlive_partition())
        dask_internals.add_handler(worker, self._route, self._handle)
        sys.setswitchinterval(min(sys.getswitchinterval(), _SWITCH_SECONDS))
        gc.set_threshold(max(gc.get_threshold()[0], 50_000))

    async def poll(self, controls: WorkerControls, commands: list[Command], patience: float) -> bytes:
        partition = self.partition
        partition.receive(controls, commands)
        if not partition.replies:
            with suppress(TimeoutError):
                await asyncio.wait_for(self._replied.wait(), patience)
        self._replied.clear()
        replies = {number: partition.replies.pop(number) for number in list(partition.replies)}
        status: WorkerStatus | None
        status, partition.status = partition.status, None
        return cloudpickle.dumps((status, replies, partition.fault))

    async def probe(self, peer: str) -> float:
        times = []
        for _ in range(_PROBES):
            began = time.perf_counter()
            await self._call(peer, "probe", [pickle.dumps(bytes(_PROBE_BYTES))])
            times.append(time.perf_counter() - began)
        return min(times) / _PROBE_BYTES

    async def _outlive_partition(self) -> None:
        """Close a while after the run is over, since other workers may yet fetch their shards back."""
        while not self.partition.is_over:
            await asyncio.sleep(_LINGER_SECONDS)
        await asyncio.sleep(_LINGER_SECONDS)
        _services.pop((self._run, self._worker.address), None)
        for sender in self._senders:
            sender.cancel()
        dask_internals.remove_handler(self._worker, self._route)
        self._executor.shutdown(wait=False, cancel_futures=True)

    def _set(self, event: asyncio.Event) -> None:
        with suppress(RuntimeError):  # the worker is closing
            self._loop.call_soon_threadsafe(event.set)

    async def _call(self, peer: str, kind: str, data: list[bytes], *facts: Any) -> Any:
        frames = list(map(dask_internals.as_frame, data))
        return await dask_internals.call_handler(
            self._worker, self.peers[peer], self._route, kind=kind, sender=self.here, data=frames, facts=facts
        )

    async def _handle(self, kind: str, sender: str, data: list[bytes], facts: Any) -> Any:
        if kind == "rows":
            return self.partition.links.receive(sender, facts[0], facts[1], data)
        if kind == "work":
            return dask_internals.as_frame(await self._loop.run_in_executor(self._executor, self._work, data[0]))
        return len(pickle.loads(data[0]))

    async def _send(self, peer: str) -> None:
        """Half of the last round trip stands for the time on the way, since two hosts' clocks may differ."""
        links, news, way, reached_at = self.partition.links, self._news[peer], 0.0, time.perf_counter()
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
                if self.partition.is_over:
                    return
                if began > reached_at + _UNREACHED:
                    self.partition.fault = WorkerLost(f"worker {self.here} cannot reach worker {peer}")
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
