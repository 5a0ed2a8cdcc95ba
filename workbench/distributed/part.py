"""One worker's part of a run. It has a thread of its own, which obeys the coordinator between engine steps."""

import math
import queue
import threading
import time
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from workbench.core.base.clock import Clock
from workbench.core.base.errors import RunError
from workbench.core.box.box import Ending
from workbench.core.box.source import Source
from workbench.core.engine.engine import Abandoned
from workbench.core.engine.meter import ResponseTimes
from workbench.core.engine.queues import DEFAULT_MEMORY
from workbench.core.flow.flow import Terms
from workbench.core.rows import pool
from workbench.core.run.forecast import Forecaster
from workbench.core.run.snapshot import Snapshot, State
from workbench.core.run.steerable import PUBLISH_SECONDS, STOP_PATIENCE
from workbench.distributed.links import Links
from workbench.distributed.orders import Orders
from workbench.distributed.remote_pool import RemotePool, WorkerLost
from workbench.distributed.stand_ins import Description

LEASE = 15.0
"""With no word from the coordinator for this long it does nothing, since another may be about to take its place."""

_FORSAKEN = 300.0


class Controls(NamedTuple):
    """What every poll brings. `helpers` are the workers with time to spare, and `lag` is the longest of any."""

    terms: Terms
    is_paused: bool = False
    watched: tuple[str, ...] = ()
    awaited: frozenset[str] = frozenset()
    helpers: tuple[str, ...] = ()
    lag: float = 0.0


@dataclass
class Status:
    """`learnt` has its sources that began without columns, and `ending` those that wait for leave to end."""

    snapshot: Snapshot
    response: ResponseTimes = field(default_factory=ResponseTimes)
    awaited: set[str] = field(default_factory=set)
    learnt: dict[str, Description] = field(default_factory=dict)
    ending: list[str] = field(default_factory=list)
    bytes_out: Mapping[tuple[str, str], int] = field(default_factory=dict)
    has_ended: bool = False
    lag: float = 0.0


Order = tuple[int, str, tuple[Any, ...]]
"""Its number, a method of `Orders`, and the arguments."""


class Part:
    def __init__(
        self, here: str, remote: RemotePool, rouse: Callable[[str], None], replied: Callable[[], None]
    ) -> None:
        self.links = Links(rouse, self._wake)
        self.replies: dict[int, Any] = {}
        """A result or an exception for each order."""
        self.status: Status | None = None
        """The newest, until it is taken."""
        self.is_over = False
        self.fault: BaseException | None = None
        self._clock, self._pool, self._replied = Clock(), remote, replied
        self._orders = Orders(here, self.links, self._clock, self._wake, self._report)
        self._inbox: queue.SimpleQueue[Order | None] = queue.SimpleQueue()
        self._controls, self._heard_at = Controls(Terms()), time.perf_counter()
        self._closing_since, self._published_at = math.inf, 0.0
        self._forecaster: Forecaster | None = None
        self._news: object = None
        threading.Thread(target=self._work, name="engine", daemon=True).start()

    def hear(self, controls: Controls, orders: list[Order]) -> None:
        """On the transport's thread. A box that holds up the end of the run is left behind, as on one machine."""
        is_news, self._controls, self._heard_at = controls != self._controls, controls, time.perf_counter()
        for order in orders:
            self._inbox.put(order)
            self._closing_since = self._heard_at if order[1] == "close" else self._closing_since
        if is_news:
            self._wake()
        engine = self._orders.engine
        if (
            self._heard_at > self._closing_since + STOP_PATIENCE
            and engine
            and not engine.abandoned
            and engine.abandon()
        ):
            threading.Thread(target=self._work, name="engine", daemon=True).start()

    def _wake(self) -> None:
        if self._inbox.empty():
            self._inbox.put(None)

    def _work(self) -> None:
        pool.use(self._pool)
        with suppress(Abandoned):
            while not self._orders.is_closed:
                try:
                    self._obey(self._step())
                except (WorkerLost, Exception) as error:
                    self._orders.is_running = False
                    self.fault = error
            self.is_over = True

    def _step(self) -> float:
        """Returns how long it may wait."""
        orders, controls, silence = self._orders, self._controls, time.perf_counter() - self._heard_at
        if silence > _FORSAKEN:
            with suppress(RunError):
                orders.close(Ending.SUSPENDED)
        if not orders.is_running or silence > LEASE or self._closing_since < math.inf:
            return PUBLISH_SECONDS
        engine, monitor = orders.running
        self._clock.set_paused(controls.is_paused)
        self._pool.helpers = controls.helpers
        engine.hear_awaited(controls.awaited)
        engine.lag_elsewhere = controls.lag
        engine.scheduler.policy, engine.queues.budget = controls.terms.policy, controls.terms.memory or DEFAULT_MEMORY
        if controls.terms.k != engine.scheduler.k:
            engine.scheduler.k = controls.terms.k
            monitor.mark_k(controls.terms.k)
        wait = None if controls.is_paused and not orders.is_draining else engine.step()
        monitor.sample()
        news = (len(orders.ending), len(engine.failures), len(engine.plan.waiting), wait != 0 and engine.has_ended)
        if news != self._news or time.perf_counter() >= self._published_at + PUBLISH_SECONDS:
            self._news, self.status = news, self._report(State.RUNNING, controls.watched)
            if news[0] or news[3]:
                self._replied()
        wait = min(PUBLISH_SECONDS / 2, math.inf if wait is None else wait)
        if orders.forecasts:
            self._forecaster = self._forecaster or Forecaster(engine)
            wait, monitor.forecast = self._forecaster.use(wait), self._forecaster.latest
        return wait

    def _obey(self, wait: float) -> None:
        while wait > 0 or not self._inbox.empty():
            try:
                order, wait = self._inbox.get(timeout=wait), 0
            except queue.Empty:
                return
            if order is not None:
                number, method, arguments = order
                try:
                    self.replies[number] = getattr(self._orders, method)(*arguments)
                except (WorkerLost, Exception) as error:
                    self.replies[number] = error
                self._replied()

    def _report(self, state: State, watched: tuple[str, ...] | None) -> Status:
        orders, self._published_at = self._orders, time.perf_counter()
        engine, monitor = orders.running
        nodes, owner = engine.nodes, engine.plan.expansion.owner
        learnt = {
            name: Description.of(box, is_silent=not box.streams)
            for name in orders.unknown & nodes.keys()
            if isinstance(box := nodes[name].box, Source) and (box.streams or nodes[name].is_finished)
        }
        return Status(
            monitor.snapshot(state, [name for name in nodes if watched is None or owner(name) in watched]),
            engine.response.copy(),
            engine.awaited(),
            learnt,
            [node.name for node in orders.ending],
            dict(engine.bytes_out),
            engine.has_ended,
            engine.lag,
        )
