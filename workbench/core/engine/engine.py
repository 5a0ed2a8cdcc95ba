"""The engine: one synchronous `step` over a compiled flow, on a clock that it is given."""

import time
from collections.abc import Callable, Collection, Iterator
from typing import Any, Protocol

from workbench.core.base.errors import FlowError, Problem, RunError
from workbench.core.box.box import Box, Catalog, Ending
from workbench.core.box.roles import Alerts, Ticks
from workbench.core.box.source import Source
from workbench.core.engine.alerts import AlertLog
from workbench.core.engine.circuit import Circuit
from workbench.core.engine.gathering import plan_hold
from workbench.core.engine.guard import Guard
from workbench.core.engine.intake import Inlet, Intake
from workbench.core.engine.node import BoxFailed, Node
from workbench.core.engine.parking import Parking
from workbench.core.engine.peers import NO_PEERS, Peers
from workbench.core.engine.queues import DEFAULT_MEMORY, Queues
from workbench.core.engine.quiet_inputs import QuietInputs
from workbench.core.engine.reading import Reader
from workbench.core.engine.rounds import Rounds, Steps, has_room
from workbench.core.engine.scheduler import Scheduler
from workbench.core.engine.shedding import Shedder
from workbench.core.engine.stepping import Stepper
from workbench.core.engine.threads import Threads
from workbench.core.flow.compiler import Plan
from workbench.core.flow.flow import Flow, Policy
from workbench.core.flow.revision import BoxStages, Revision, revise
from workbench.core.history.spill import Disk

DEFAULT_BATCH_ROWS = 32_768
MAX_BATCH_ROWS = 10_000_000

_TICK_SECONDS = 0.1
_LONGEST_WAIT = 3600.0

_LONGEST_INTAKE = 0.05
"""After this many seconds of taking in overdue rows, a step does some work, so that a source cannot starve the flow."""


class StartingPoint(Protocol):
    """What a run that saves checkpoints starts from."""

    @property
    def seconds(self) -> float: ...

    @property
    def rows(self) -> int: ...

    @property
    def caught_up(self) -> set[str]: ...

    def tell(self, node: Node) -> None:
        """The node's box is about to open."""


class _Stopwatch:
    def __init__(self, clock: Callable[[], float], seconds: float) -> None:
        self._clock = clock
        self.set_to(seconds)

    def set_to(self, seconds: float) -> None:
        self._zero = self._clock() - seconds

    def now(self) -> float:
        return self._clock() - self._zero


class Engine:
    """Runs a plan once: `open`, then `step` until it returns None, then `close`. Only `abandon` is for other threads.

    `memory` is the queue budget in bytes. Each of the `listeners` is told of every batch emitted. Live
    sources call `wake`, from any thread, when rows come. `nodes` grows when one of them learns its columns.
    With `peers`, the engine runs only some of the plan's boxes. Unless it `is_watched`, an output has only the columns
    that later boxes need, so its rows are not for showing or for a checkpoint, and the flow cannot be edited.

    It runs boxes on up to so many `threads`. None is running between steps, and a step ends early when the caller
    `is_needed` elsewhere.

    A box that fails joins `failures`. It is `halted`, with the boxes after it and those that served only these, and
    the rest go on. `close` raises the first failure.
    """

    def __init__(
        self,
        plan: Plan,
        *,
        k: int = 0,
        policy: Policy = Policy.POOL,
        batch_rows: int = DEFAULT_BATCH_ROWS,
        memory: int = DEFAULT_MEMORY,
        disk: Disk | None = None,
        clock: Callable[[], float] = time.perf_counter,
        wake: Callable[[], None] = lambda: None,
        origin: StartingPoint | None = None,
        peers: Peers = NO_PEERS,
        is_watched: bool = True,
        threads: int = 1,
        is_needed: Callable[[], bool] = lambda: False,
    ) -> None:
        self.is_watched = is_watched
        self.queues = Queues(memory, disk)
        self.shedder = Shedder()
        self.alerts = AlertLog()
        self.before_work: Callable[[Node], None] | None = None
        self.began = origin.seconds if origin else 0.0
        self.has_begun = bool(origin and origin.caught_up)
        self._wake, self._peers, self._origin = wake, peers, origin
        self._watch = watch = _Stopwatch(clock, self.began)
        self._ticked_at, self._quiet = 0.0, QuietInputs()
        self._guard, self._intake = Guard(), Intake(batch_rows, self.queues, peers)
        caught_up = origin.caught_up if origin else set()
        self._circuit = Circuit(
            plan.checked(), self.queues, self._intake, self._guard, peers, self.began, caught_up, is_watched=is_watched
        )
        self.scheduler = Scheduler(self._circuit.working, k, policy)
        self.parking = Parking(self.queues, self.scheduler, clock)
        self.threads = Threads(threads, self._guard)
        self._rounds = Rounds(self.scheduler, self.threads, is_needed)
        circuit, guard, rows = self._circuit, self._guard, origin.rows if origin else 0
        self._stepper = stepper = Stepper(
            circuit, self.queues, self.scheduler, self.threads, guard, peers, watch.now, self.began
        )
        self.reader = Reader(circuit, self._intake, stepper, self.queues, self.shedder, guard, peers, watch.now, rows)
        self.listeners, self.response = stepper.listeners, stepper.response

    @property
    def now(self) -> float:
        """Seconds since the run began."""
        return self._watch.now()

    @property
    def rows(self) -> int:
        return self.reader.rows

    @property
    def last_active(self) -> float:
        return self._stepper.last_active

    @property
    def reached_budget(self) -> bool:
        return self._stepper.reached_budget

    @property
    def is_settled(self) -> bool:
        """No box has failed, is being replaced or is on its way through the past, so there can be a checkpoint."""
        circuit = self._circuit
        return not (circuit.failures or circuit.is_changing or (self.has_begun and circuit.catching_up))

    @property
    def nodes(self) -> dict[str, Node]:
        """The nodes of the boxes that run on this engine."""
        nodes = self._circuit.nodes
        return nodes if self._peers is NO_PEERS else {name: it for name, it in nodes.items() if not it.is_proxy}

    @property
    def nodes_and_proxies(self) -> dict[str, Node]:
        return self._circuit.nodes

    @property
    def plan(self) -> Plan:
        return self._circuit.plan

    @property
    def failures(self) -> dict[str | None, Problem]:
        return self._circuit.failures

    @property
    def halted(self) -> set[str]:
        return self.plan.given_up

    @property
    def abandoned(self) -> frozenset[Node]:
        return self._guard.abandoned

    @property
    def queue_bytes(self) -> int:
        return self.queues.nbytes

    @property
    def peak_queue_bytes(self) -> int:
        return self.queues.peak

    @property
    def sources(self) -> list[Source[Any]]:
        return [node.box for node in self.nodes.values() if isinstance(node.box, Source)]

    @property
    def inlets(self) -> list[Inlet]:
        return self._intake.inlets

    @property
    def speed_up(self) -> float:
        """What its threads have lately gained over one."""
        return self._rounds.speed_up

    @property
    def may_gather(self) -> bool:
        """Rows that are held would look like a backlog to the shedder, and like a silence to an alert."""
        return self.shedder.within is None and not self._circuit.minds_silence

    def progress(self) -> dict[str, float]:
        """How far each source has got, or each box with the past, of those that are still going and can tell."""
        now = self.now
        shares = ((inlet.node.name, inlet.progress(now)) for inlet in self._intake.inlets)
        return {name.partition(".")[0]: share for name, share in shares if share is not None}

    # A run's stages

    def open(self) -> Iterator[str]:
        """Open the boxes, yielding each one's name first, since compiling its kernels may take a while."""
        yield from self._circuit.open(self._prepare)
        self.restart_clock()

    def restart_clock(self) -> None:
        """Call this before the first step, so that no row is late for what was done to prepare."""
        self._watch.set_to(self.began)

    def settle(self) -> None:
        """Build and open the boxes whose input columns have become known."""
        self._circuit.settle(self.now if self.reader.arrivals else self.began)

    def step(self) -> float | None:
        """Take in the rows that are due and do one piece of work.

        Returns how many seconds there will be nothing to do, or None when the run is complete.
        """
        self.has_begun = True
        try:
            return self._step()
        except BoxFailed as failure:
            self._circuit.fail(failure.node, failure.problem)
            return 0.0

    def release_held_rows(self, gives_up: Callable[[], bool]) -> None:
        """Before a stop, deal with the live rows that k is holding, which would otherwise be lost for its sake,
        and with those that are yet to be acknowledged, which would come again.
        """
        while [each for each in self.inlets if each.source.wind_down()] and not gives_up():
            if self.step() != 0:
                break
        now = self.now
        held = [each for each in self.inlets if each.source.live and each.gathers_for and each.due(now) <= now]
        if held and self.scheduler.head() is None:
            self._intake.gather_for(0.0)
            self.step()
            self.shut_intake()
            while self.scheduler.head() and not gives_up():
                self.step()

    def empty_sources(self, names: Collection[str]) -> None:
        """Take the rows that these sources have in hand, if they are live. They must not be listening for more."""
        for inlet in [it for it in self.inlets if it.node.name in names and it.source.live]:
            inlet.source.gives_heartbeats = False
            try:
                self.reader.poll(inlet, self.now)
                while inlet in self.inlets and not inlet.is_held and inlet.ready <= self.now:
                    self.reader.read(inlet, self.scheduler.head())
            except BoxFailed as failure:
                self._circuit.fail(failure.node, failure.problem)

    def shut_intake(self, is_shut: bool = True) -> None:
        self._intake.shut(is_shut)

    def stages(self) -> BoxStages:
        begun = {name for name, node in self.nodes.items() if node.meter.rows_out}
        ended = {name for name, node in self.nodes.items() if node.is_finished}
        loading = {name for name, node in self.nodes.items() if node.merge.is_loading}
        failed = set(filter(None, self.failures))
        return BoxStages(begun, loading, ended, failed, self._circuit.catching_up)

    def revise(self, flow: Flow, catalog: Catalog | None = None) -> Revision:
        """What it would take to run this flow from now on. Raises FlowError."""
        if not self.is_watched:
            raise FlowError("this run was started to go on as it is, so an edit takes a new run")
        return revise(self.plan, flow, catalog or self.plan.catalog, self.stages())

    def apply(self, revision: Revision) -> None:
        """There must have been no step since the revision was made."""
        self._circuit.apply(revision, self.now)

    def abandon(self) -> bool:
        """Give up the boxes that are running. If this returns true, the caller may close the engine."""
        return self._guard.abandon()

    def close(self, ending: Ending) -> None:
        """Close every box that is open, but for one that was abandoned."""
        self._rounds.close()
        self._circuit.close(ending)
        self.before_work = self.reader.at_end = self._origin = None
        self.listeners.clear()
        self.reader.listeners.clear()
        self.queues.close()
        for node in self._circuit.working:  # or each would keep the run's rows alive until a collection
            vars(node.box).pop("alert", None)
        if self.failures:
            raise RunError(next(iter(self.failures.values())))

    # For peers

    def live_nodes(self) -> list[Node]:
        """Every node that has not been halted, with proxies and those that are retiring."""
        return [node for node in self._circuit.working if node.is_retiring or node.name not in self.halted]

    def awaited_nodes(self) -> set[Node]:
        """The nodes whose rows a merge on this engine is waiting for."""
        return self._intake.held_and_awaited()[1]

    def note_failure(self, problem: Problem) -> None:
        """A box has failed on some engine, so its branch halts on this one too."""
        if problem.box in self.plan.flow.boxes and problem.box not in self.failures:
            self._circuit.give_up(problem)
        self.failures.setdefault(problem.box, problem)

    def relocate(self, node: Node) -> None:
        """`Peers.is_local` has changed for this box, while nothing is queued on any engine.

        A box that leaves is suspended. One that comes is opened afresh, and the caller must restore its state.
        """
        self._circuit.relocate(node)

    # One step

    def _step(self) -> float | None:
        if (head := self._take_in()) is not None:
            steps = Steps(
                self._watch.now, self._read_ahead, self._take_in, self._choose, self._begin, self._stepper.collect
            )
            is_timed = self.threads.count > 1 and self._is_timed()
            if self._may_share_out(is_timed):
                self._rounds.run(steps, is_timed=is_timed)
            elif (node := self._choose(head)) in self._rounds.failures:
                raise self._rounds.failures.pop(node)
            else:
                self._rounds.take_turn(steps, node, head)
            return 0.0
        if not self._intake.inlets:
            return None
        now = self.now
        if self._intake.next_wake(now) > now:
            self._rest(now)
        wait = min(max(0.0, self._intake.next_wake(now) - now), _LONGEST_WAIT)
        return min(wait, _TICK_SECONDS) if self._circuit.has_alert_boxes else wait

    def _take_in(self) -> Node | None:
        """Returns FIFO's head."""
        now = self.now
        for inlet in self._intake.inlets:
            if inlet.node.name not in self.halted:  # polling an earlier one may have led to a failure
                self.reader.poll(inlet, now)
        if now - self._ticked_at >= _TICK_SECONDS and not self.threads.busy:
            self._tick(now)
        self._peers.before_step(self._intake.inlets)
        head = self._take_due_rows(now)
        if unpaced := self._intake.next_unpaced(head, now):
            self.reader.take(unpaced, head)
            head = self.scheduler.head()
        if self.shedder.is_due(now, reached := head.next_message.arrived if head else now):
            self.shedder.update(self.nodes.values(), now, reached)
        return head

    def _choose(self, head: Node) -> Node:
        self._spend_on_backlog(head)
        return self.scheduler.choose(head)

    def _is_timed(self) -> bool:
        return any(it.is_paced or it.source.live for it in self.inlets) or any(
            it.is_paced for it in self._circuit.working
        )

    def _may_share_out(self, is_timed: bool) -> bool:
        """Shedding, and a pace that is set by `load`, both measure the flow against one thread."""
        circuit = self._circuit
        if self.threads.count < 2 or self._rounds.is_failure_waiting or circuit.is_changing or circuit.catching_up:
            return False
        if is_timed and (self.shedder.within is not None or self.shedder.is_active or self.plan.waiting):
            return False
        if any(isinstance(it.box, Source) and it.box.pacing.load for it in circuit.working):
            return False
        return sum(map(self.threads.suits, circuit.working)) > is_timed

    def _read_ahead(self, head: Node | None) -> bool:
        if inlet := self._intake.next_unpaced(head, self.now) or self._intake.next_ahead(has_room, self.now):
            self.reader.read(inlet, head)
        return inlet is not None

    def _begin(self, node: Node, may_hand_over: bool) -> float:
        if self.before_work is not None:
            self.before_work(node)
        self._fetch(node)
        return self._stepper.work(node, may_hand_over)

    def _rest(self, now: float) -> None:
        """Idle time repays what k has spent, but for the rows that are being held."""
        inlets, scheduler = self._intake.inlets, self.scheduler
        waited = max((now - inlet.due(now) for inlet in inlets if inlet.hold), default=0.0)
        hold, delay = plan_hold(inlets, scheduler) if scheduler.k and self.may_gather else (0.0, 0.0)
        self._intake.gather_for(hold)
        scheduler.rest(delay + max(0.0, waited - hold))
        self.parking.rest()

    def _spend_on_backlog(self, head: Node) -> None:
        if self.scheduler.k:
            self.parking.park(head)
        else:
            self._intake.gather_for(0.0)

    def _fetch(self, node: Node) -> None:
        try:
            self.parking.fetch(node)
        except OSError as error:
            raise BoxFailed(node, error) from error

    def _prepare(self, box: Box[Any], node: Node | None = None) -> None:
        """Give a box what it needs before it opens. A watchdog has no node."""
        if isinstance(box, Alerts):
            box.alert = lambda text: self.alerts.add(self.now, box.site.name, text)
        if self._origin is not None and node is not None:
            self._origin.tell(node)
        if isinstance(box, Source):
            box.wake = self._wake

    def _tick(self, now: float) -> None:
        self._ticked_at = now
        for node in self._circuit.opened:
            if isinstance(node.box, Ticks):
                try:
                    node.box.tick(now)
                except Exception as error:
                    raise BoxFailed(node, error) from error
        self._circuit.tick_watchdogs(now)
        for node, port in self._quiet.overdue(self._intake.merges, self.inlets, now):
            self.reader.arrivals += 1
            node.pass_over(port, self.reader.arrivals, now)
        self._stepper.keep_budget()

    def _take_due_rows(self, now: float) -> Node | None:
        """Returns FIFO's head as it then stands."""
        head = self.scheduler.head()
        while self.now - now <= _LONGEST_INTAKE:
            inlet = self._intake.next_paced(head)
            if inlet is None or inlet.wake > now:
                break
            self.reader.take(inlet, head)
            if (head := self.scheduler.head()) is not None:
                self._spend_on_backlog(head)
        return head
