"""One worker's part of a run. It has a thread of its own, which obeys the coordinator between engine steps."""

import math
import queue
import threading
import time
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from workbench.core.base.clock import PausableClock
from workbench.core.base.errors import RunError
from workbench.core.box.box import Ending, Stopped
from workbench.core.box.source import Source
from workbench.core.engine.guard import Abandoned
from workbench.core.engine.meter import ResponseTimes
from workbench.core.engine.queues import DEFAULT_MEMORY
from workbench.core.flow.flow import Terms
from workbench.core.rows import pool
from workbench.core.run.forecast import Forecaster
from workbench.core.run.snapshot import Snapshot, State, surveying
from workbench.core.run.steerable import PUBLISH_SECONDS, STOP_PATIENCE
from workbench.distributed.commands import Commands
from workbench.distributed.links import Links
from workbench.distributed.remote_pool import RemotePool, WorkerLost
from workbench.distributed.remote_sources import SourceDescription

LEASE = 15.0
"""A worker that hears nothing from the coordinator for this long does nothing, since it may be about to be replaced."""

_ORPHANED_SECONDS = 300.0


class WorkerControls(NamedTuple):
    """What every poll brings. `spare_workers` may be asked to share work, and `lag` is the longest of any worker."""

    terms: Terms
    is_paused: bool = False
    watched: tuple[str, ...] = ()
    awaited: frozenset[str] = frozenset()
    spare_workers: tuple[str, ...] = ()
    lag: float = 0.0


@dataclass
class WorkerStatus:
    """`learnt` has the worker's sources that began without columns, and `ending` those that wait for leave to end."""

    snapshot: Snapshot
    response: ResponseTimes = field(default_factory=ResponseTimes)
    awaited: set[str] = field(default_factory=set)
    learnt: dict[str, SourceDescription] = field(default_factory=dict)
    ending: list[str] = field(default_factory=list)
    bytes_out: Mapping[tuple[str, str], int] = field(default_factory=dict)
    has_ended: bool = False
    lag: float = 0.0


Command = tuple[int, str, tuple[Any, ...]]
"""A serial number, a method of `Commands`, and the arguments."""


class Partition:
    def __init__(
        self, here: str, remote: RemotePool, notify: Callable[[str], None], replied: Callable[[], None]
    ) -> None:
        self.links = Links(notify, self._wake)
        self.replies: dict[int, Any] = {}
        """A result or an exception for each command."""
        self.status: WorkerStatus | None = None
        """The newest status, until it is taken."""
        self.is_over = False
        self.fault: BaseException | None = None
        self._clock, self._pool, self._replied = PausableClock(), remote, replied
        self._commands = Commands(here, self.links, self._clock, self._wake, self._report, self._on_progress)
        self._inbox: queue.SimpleQueue[Command | None] = queue.SimpleQueue()
        self._controls, self._heard_at = WorkerControls(Terms()), time.perf_counter()
        self._closing_since, self._published_at = math.inf, 0.0
        self._forecaster: Forecaster | None = None
        self._news: object = None
        threading.Thread(target=self._work, name="engine", daemon=True).start()

    def receive(self, controls: WorkerControls, commands: list[Command]) -> None:
        """Runs on the transport's thread. A box that holds up the end of the run is abandoned, as on one machine."""
        is_news, self._controls, self._heard_at = controls != self._controls, controls, time.perf_counter()
        for command in commands:
            self._inbox.put(command)
            if command[1] == "close":
                self._closing_since = self._heard_at
        if is_news:
            self._wake()
        engine = self._commands.engine
        if (
            self._heard_at > self._closing_since + STOP_PATIENCE
            and engine
            and not engine.abandoned
            and engine.abandon()
        ):
            threading.Thread(target=self._work, name="engine", daemon=True).start()

    def _on_progress(self, name: str, share: float | None) -> None:
        """A source is surveying its input. While a run is under way, its status must not be lost."""
        if self._closing_since < math.inf:
            raise Stopped
        if self._commands.engine is None:
            self.status = WorkerStatus(Snapshot(activity="" if share == 1 else surveying(name, share)))

    def _wake(self) -> None:
        if self._inbox.empty():
            self._inbox.put(None)

    def _work(self) -> None:
        pool.use(self._pool)
        with suppress(Abandoned):
            while not self._commands.is_closed:
                try:
                    self._obey(self._step())
                except (WorkerLost, Exception) as error:
                    self._commands.is_running = False
                    self.fault = error
            self.is_over = True

    def _step(self) -> float:
        """Returns how long the thread may now wait."""
        commands, controls, silence = self._commands, self._controls, time.perf_counter() - self._heard_at
        if silence > _ORPHANED_SECONDS:
            with suppress(RunError):
                commands.close(Ending.SUSPENDED)
        if not commands.is_running or silence > LEASE or self._closing_since < math.inf:
            return PUBLISH_SECONDS
        engine, monitor = commands.running
        self._clock.set_paused(controls.is_paused)
        self._pool.spare_workers = controls.spare_workers
        commands.exchange.update(controls.awaited, controls.lag)
        engine.scheduler.policy, engine.queues.budget = controls.terms.policy, controls.terms.memory or DEFAULT_MEMORY
        if controls.terms.k != engine.scheduler.k:
            engine.scheduler.k = controls.terms.k
            monitor.mark_k(controls.terms.k)
        wait = None if controls.is_paused and not commands.is_draining else engine.step()
        monitor.sample()
        has_ended = wait != 0 and commands.exchange.has_ended
        news = (len(commands.ending), len(engine.failures), len(engine.plan.waiting), has_ended)
        if news != self._news or time.perf_counter() >= self._published_at + PUBLISH_SECONDS:
            self._news, self.status = news, self._report(State.RUNNING, controls.watched)
            if commands.ending or has_ended:
                self._replied()
        wait = min(PUBLISH_SECONDS / 2, math.inf if wait is None else wait)
        if commands.forecasts:
            self._forecaster = self._forecaster or Forecaster(engine)
            wait, monitor.forecast = self._forecaster.use(wait), self._forecaster.latest
        return wait

    def _obey(self, wait: float) -> None:
        while wait > 0 or not self._inbox.empty():
            try:
                command, wait = self._inbox.get(timeout=wait), 0
            except queue.Empty:
                return
            if command is not None:
                number, method, arguments = command
                try:
                    self.replies[number] = getattr(self._commands, method)(*arguments)
                except (WorkerLost, Stopped, Exception) as error:
                    self.replies[number] = error
                self._replied()

    def _report(self, state: State, watched: tuple[str, ...] | None) -> WorkerStatus:
        commands, self._published_at = self._commands, time.perf_counter()
        engine, monitor = commands.running
        nodes, owner = engine.nodes, engine.plan.expansion.owner
        learnt = {
            name: SourceDescription.of(box, is_silent=not box.streams)
            for name in commands.unknown & nodes.keys()
            if isinstance(box := nodes[name].box, Source) and (box.streams or nodes[name].is_finished)
        }
        return WorkerStatus(
            monitor.snapshot(state, [name for name in nodes if watched is None or owner(name) in watched]),
            engine.response.copy(),
            commands.exchange.awaited(),
            learnt,
            [node.name for node in commands.ending],
            dict(commands.exchange.bytes_out),
            commands.exchange.has_ended,
            commands.exchange.own_lag,
        )
