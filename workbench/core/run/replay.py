"""A run's recent load, played again through the real engine on a virtual clock.

Each box has a stand-in that takes as long as it lately has, and passes on as large a share of rows and bytes. Rows
are only counted, never made. A box with several inputs takes them as they come. Rows that k let gather are recorded
as they would have come without it.
"""

import copy
import math
from collections import Counter, deque
from collections.abc import Generator, Mapping, Sequence
from dataclasses import dataclass
from itertools import takewhile
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from workbench.core.base.graph import Graph
from workbench.core.box.box import Batches, Box, Ending, Order, Output, Port, Site
from workbench.core.box.pacing import TICK, Pace, PacedParams
from workbench.core.box.source import Source
from workbench.core.engine.engine import Engine
from workbench.core.engine.intake import Inlet
from workbench.core.engine.meter import Meter
from workbench.core.engine.node import Node
from workbench.core.flow.compiler import Plan
from workbench.core.flow.composites import Expansion
from workbench.core.flow.flow import Flow, Policy
from workbench.core.history.spill import Disk
from workbench.core.rows.batch import Batch, Stream

RECENT_SECONDS = 10.0
MOST_STEPS = 2000
"""The most arrivals at boxes that are replayed, which bounds what one replay costs."""

_MOST_PIECES = 4
_NO_ROWS = pa.record_batch({})


class Arrival(NamedTuple):
    """`seconds` is what reading it cost, and `sizes` has the rows and bytes on each port.

    Reading n arrivals at once is taken to cost the root of n times as much as reading one.
    """

    source: str
    due: float
    seconds: float
    sizes: Mapping[str, tuple[int, int]]


class _Costs(NamedTuple):
    """`yields` has the rows out on each port that is read, for each row in."""

    meter: Meter
    wiring: Mapping[str, tuple[str, str]]
    yields: Mapping[str, float]
    can_wait: bool
    may_gather: bool


@dataclass(frozen=True)
class Load:
    """A copy of a run's recent load. `waited` is how long the oldest work then queued had been due.

    `parking` has what the disk costs, unless no source is paced, so that nothing would be parked.
    `backlog` is the bytes that were then parked, or could have been.
    The replay has one thread, which is as many times as fast as the run's threads have had a `speed_up`.
    """

    arrivals: Sequence[Arrival]
    boxes: Mapping[str, _Costs]
    memory: int
    waited: float
    parking: Meter | None
    backlog: int
    speed_up: float = 1.0


class Outcome(NamedTuple):
    """Response times are in seconds. So is `work`, the time taken by the boxes and by parking."""

    k: int
    mean_response: float
    worst_response: float
    peak_queue_bytes: int
    work: float


class Recorder:
    """Records an engine's recent load, on that engine's thread."""

    def __init__(self, engine: Engine) -> None:
        self._engine = engine
        self._arrivals: deque[Arrival] = deque(maxlen=MOST_STEPS)
        self._gathering: set[str] = set()
        self._rows_out: Counter[tuple[int, str]] = Counter()
        engine.listeners.append(self._count)
        engine.reader.listeners.append(self._arrive)

    def recent(self, most_steps: int = MOST_STEPS) -> Load:
        engine, head = self._engine, self._engine.scheduler.head()
        nodes = {name: node for name, node in engine.nodes_and_proxies.items() if name not in engine.halted}
        latest = max((arrival.due for arrival in self._arrivals), default=0.0)
        arrivals = [each for each in self._arrivals if each.due >= latest - RECENT_SECONDS and each.source in nodes]
        served = Counter(each.name for node in nodes.values() for each in node.lineage)
        steps = np.cumsum([served[each.source] for each in reversed(arrivals)])
        return Load(
            arrivals[-max(1, int(np.searchsorted(steps, most_steps, "right"))) :],
            {name: self._costs(node) for name, node in nodes.items()},
            engine.queues.budget,
            engine.now - head.next_message.due if head else 0.0,
            copy.deepcopy(engine.parking.meter) if any(node.is_paced for node in nodes.values()) else None,
            engine.queues.backlog(head.key[0][0] if head and head.key else 0),
            engine.speed_up,
        )

    def _costs(self, node: Node) -> _Costs:
        read = [port for port, readers in node.edges.readers.items() if readers]
        yields = {port: self._rows_out[node.index, port] / max(1, node.meter.rows_in) for port in read}
        can_wait = not isinstance(node.box, Source) or node.box.can_wait
        wiring = {} if node.is_proxy else dict(self._engine.plan.wiring[node.name])
        may_gather = node.name in self._gathering and self._engine.may_gather
        return _Costs(copy.deepcopy(node.meter), wiring, yields, can_wait, may_gather)

    def _count(self, node: Node, port: str, batch: Batch) -> None:
        self._rows_out[node.index, port] += len(batch)

    def _arrive(self, node: Node, due: float, seconds: float, output: Batches) -> None:
        sizes = {
            port: (len(batch), batch.nbytes)
            for port, batch in output.items()
            if node.edges.readers[port] and len(batch)
        }
        inlet = next(each for each in self._engine.inlets if each.node is node)
        (self._gathering.add if inlet.may_gather else self._gathering.discard)(node.name)
        parts, apart = _deliveries(inlet)
        for part in range(parts):
            own = {port: (_part(rows, part, parts), nbytes // parts) for port, (rows, nbytes) in sizes.items()}
            self._arrivals.append(Arrival(node.name, due + part * apart, seconds / math.sqrt(parts), own))


def _deliveries(inlet: Inlet) -> tuple[int, float]:
    """In how many deliveries the rows of the last read would have come at k = 0, and how far apart."""
    if (read := inlet.last_read) is None or not read.was_held:
        return 1, 0.0
    parts = max(1, min(read.rows, round(read.span / TICK)))
    return parts, read.span / parts


def _part(whole: int, part: int, parts: int) -> int:
    return whole * (part + 1) // parts - whole * part // parts


def replay(load: Load, k: int, policy: Policy) -> Generator[None, None, Outcome]:
    """Play a load from empty queues until its last arrival has been dealt with, yielding after every step."""
    clock, start = _VirtualTime(load.speed_up), min((arrival.due for arrival in load.arrivals), default=0.0)
    edges = [(source, name) for name, costs in load.boxes.items() for source, _ in costs.wiring.values()]
    plan = Plan(Flow(), {}, Graph(load.boxes, edges), Expansion(Flow()))
    plan.wiring = {name: dict(costs.wiring) for name, costs in load.boxes.items()}
    for name, costs in load.boxes.items():
        own = [each._replace(due=each.due - start) for each in load.arrivals if each.source == name]
        plan.boxes[name] = _SimulatedBox(costs, clock) if costs.wiring else _SimulatedSource(costs, clock, own)
    disk = _NoDisk(load.parking, clock)
    engine = Engine(plan, k=k, policy=policy, memory=load.memory, disk=disk, clock=lambda: clock.time)
    if load.parking is None:
        engine.parking.least_backlog = math.inf
    else:
        engine.parking.meter.copy_from(load.parking)
    for name, node in engine.nodes.items():
        node.meter.copy_from(load.boxes[name].meter)
    list(engine.open())
    idle = 0.0
    while (wait := engine.step()) is not None:
        if wait:
            clock.time, idle = clock.time + wait + 1e-9, idle + wait + 1e-9
        yield
    engine.close(Ending.DONE)
    work = (clock.time - idle) * load.speed_up
    return Outcome(k, engine.response.mean, engine.response.longest, engine.peak_queue_bytes, work)


class _NoDisk(Disk):
    """A disk that never fills, and takes as long to read as the real one has lately taken to write."""

    def __init__(self, meter: Meter | None, clock: "_VirtualTime") -> None:
        super().__init__()
        self._meter, self._clock = meter, clock

    def write(self, batch: Batch) -> Batch:
        self._clock.time += self._meter.likely_cost(batch.nbytes) if self._meter else 0.0
        return batch

    def read(self, place: Batch) -> Batch:
        return self.write(place)

    def free(self, place: Batch) -> None:
        pass


@dataclass
class _VirtualTime:
    speed_up: float
    time: float = 0.0

    def work(self, seconds: float) -> None:
        self.time += seconds / self.speed_up


@dataclass(frozen=True, slots=True)
class _Counted(Batch):
    """Rows that take no memory, and say that they take `size`."""

    size: int = 0

    @property
    def nbytes(self) -> int:
        return self.size


def _batch(rows: int, nbytes: float) -> Batch:
    return _Counted(_NO_ROWS, np.broadcast_to(np.int64(1), rows), size=round(nbytes))


class _Simulated(Box[Any]):
    def __init__(self, costs: _Costs, clock: _VirtualTime) -> None:
        super().__init__(PacedParams(can_wait=costs.can_wait), Site("", Path(), {}))
        self.outputs = tuple(Port(port, "") for port in costs.yields or ["unread"])  # type: ignore[misc]
        self.streams, self.order = dict.fromkeys(costs.yields, Stream(_NO_ROWS.schema)), Order("arrival")
        self.costs, self.clock = costs, clock


class _SimulatedBox(_Simulated):
    """Shares of a row are carried over, so that a box which reports now and then does so here too."""

    def open(self) -> None:
        self._owed = dict.fromkeys(self.costs.yields, 0.0)

    def process(self, arrived: Batches) -> Output:
        """Work in pieces takes one more step, to find that there are no more."""
        meter, rows = self.costs.meter, sum(map(len, arrived.values()))
        if not meter.measured:
            return {}
        seconds, nbytes = meter.likely_cost(rows), sum(batch.nbytes for batch in arrived.values())
        if not (pieces := min(round(meter.steps) - 1, _MOST_PIECES)):
            return self._piece(rows, nbytes, seconds)
        return (self._piece(rows / pieces, nbytes / pieces, seconds / pieces) for _ in range(pieces))

    def _piece(self, rows: float, nbytes: float, seconds: float) -> Batches:
        meter, yields, output = self.costs.meter, self.costs.yields, {}
        self.clock.work(seconds)
        for port, share in yields.items():
            made, self._owed[port] = divmod(self._owed[port] + share * rows, 1)
            made_bytes = made * nbytes * meter.selectivity / rows / sum(yields.values()) if made else 0.0
            output[port] = _batch(int(made), made_bytes)
        return output


class _Timetable(Pace):
    """Its `rows` count arrivals."""

    def __init__(self, arrivals: deque[Arrival], may_gather: bool) -> None:
        super().__init__(PacedParams(), 1, 0)
        self.may_gather = may_gather
        self._arrivals, self.due = arrivals, arrivals[0].due if arrivals else 0.0

    def gather(self, until: float) -> None:
        self.rows = max(1, len(list(takewhile(lambda each: each.due <= until, self._arrivals))))

    def delivered(self, rows: int, lag: float) -> None:
        self.rows = 1
        self.due = self._arrivals[0].due if self._arrivals else self.due


class _SimulatedSource(_Simulated, Source[Any]):
    def __init__(self, costs: _Costs, clock: _VirtualTime, arrivals: Sequence[Arrival]) -> None:
        super().__init__(costs, clock)
        self._arrivals = deque(arrivals)

    def timetable(self, batch_rows: int, seed: int) -> Pace:
        return _Timetable(self._arrivals, self.costs.may_gather)

    @property
    def is_spent(self) -> bool:
        return not self._arrivals

    def read(self, limit: int) -> Batches | None:
        if not self._arrivals:
            return None
        arrivals = [self._arrivals.popleft() for _ in range(limit)]
        self.clock.work(sum(each.seconds for each in arrivals) / math.sqrt(limit))
        sizes = {port: [each.sizes[port] for each in arrivals if port in each.sizes] for port in self.costs.yields}
        return {port: _batch(*map(sum, zip(*each, strict=True))) for port, each in sizes.items() if each}
