"""Which source may deliver, and when.

- A paced source delivers when its timetable says. While the queues are crowded it is treated as unpaced, and its
  rows keep their due times. One that cannot wait goes on, for as long as the queues can spill.
- An unpaced source delivers one batch once its last has been dealt with. It builds no backlog, so the budget never
  holds it back, and another source's backlog cannot starve it.
- A source whose rows would only pile up at a merge waits, unless a merge is waiting for it.
- A live source delivers nothing before its rows are ready. One that pushes them counts as paced.
- Rows that follow each other closely may be held, so that they gather into one batch.
- A source waits while any box downstream of it waits to learn its columns.
"""

import math
import zlib
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

from workbench.core.box.pacing import Pace, PacedParams
from workbench.core.box.roles import HearsHeartbeats, as_role
from workbench.core.box.source import Source
from workbench.core.engine.node import Node
from workbench.core.engine.peers import Peers
from workbench.core.engine.queues import Queues
from workbench.core.flow.compiler import Plan

_TIMETABLE = {"rate", "load", "burst", "gap", "gap_deviation"}
_GUESSED_ROW_BYTES = 1000
_LEAST_ROWS = 100
_PACED_SHARE, _UNPACED_SHARE = 0.1, 0.25
"""The share of the budget that one batch from every source may take, so that one more seldom passes it."""


class Read(NamedTuple):
    """One read from a source: when it began, and what it cost and gave. Its rows came within `span` seconds."""

    began: float
    seconds: float
    rows: int
    nbytes: dict[str, int]
    span: float
    was_held: bool


@dataclass(eq=False)
class Inlet:
    """A source, or a proxy, that has not ended. `ready` is when its next rows are there to be read."""

    node: Node
    source: Source[Any]
    pace: Pace
    pacing: PacedParams
    began: float
    ready: float = 0.0
    rests_until: float = 0.0
    """Rows that trickle in before this are gathered into one batch."""
    is_held: bool = False
    hold: float = 0.0
    """How long k lets rows gather."""
    last_read: Read | None = None

    @property
    def ends_at(self) -> float:
        return self.began + (self.pacing.seconds or math.inf)

    @property
    def is_paced(self) -> bool:
        return self.pace.due is not None or self.source.pushes

    @property
    def wake(self) -> float:
        """When the inlet next needs attention: for its rows, or to end."""
        if (self.is_held and self.source.streams) or self.source.asks_for_checkpoint:
            return math.inf
        return min(max(self.due(0.0) + self.gathers_for, self.rests_until), self.ends_at)

    @property
    def may_gather(self) -> bool:
        """A proxy's batches are made elsewhere."""
        return self.is_paced and self.pace.may_gather and not self.node.is_proxy

    @property
    def gathers_for(self) -> float:
        """Rows that come after a lull are not held, since no others may follow."""
        return self.hold if self.hold and self.last_read and self.due(0.0) < self.last_read.began + self.hold else 0.0

    def due(self, now: float) -> float:
        """When the next rows should be delivered. Rows that are read on demand are due when they are asked for."""
        return max(self.pace.due or 0.0, self.ready, 0.0 if self.is_paced else now)

    def progress(self, now: float) -> float | None:
        """The share of its rows or of its time that the source has got through, if it can tell."""
        seconds = self.pacing.seconds
        known = [self.source.progress(), (now - self.began) / seconds if seconds else None]
        return None if known == [None, None] else min(1.0, max(share or 0.0 for share in known))

    def poll(self, now: float) -> None:
        self.ready = self.began + self.source.ready_at(now - self.began)

    def rest(self, read_at: float) -> None:
        """After a read that has emptied a source that pushes, let its next rows gather for a tick."""
        self.rests_until = read_at + self.pace.tick if self.source.pushes and self.ready > read_at else 0.0

    def retune(self, timetable: Callable[[], Pace]) -> None:
        """A new timetable starts now, so rows that were overdue by the old one no longer are."""
        before, self.pacing = self.pacing, self.source.pacing
        if before.model_dump(include=_TIMETABLE) != self.pacing.model_dump(include=_TIMETABLE):
            self.pace, self.hold, self.last_read = timetable(), 0.0, None

    def hold_for(self, waiting: list[str]) -> None:
        """Deliver nothing while any of these boxes is yet to be built."""
        self.is_held = bool(waiting)
        self.source.notes.pop("held", None)
        if waiting and self.source.streams:
            self.source.notes["held"] = f"Waits until the other inputs of {waiting[0]} have shown their columns."


class Intake:
    """`head` is the node that FIFO would step next, or None when nothing is queued."""

    def __init__(self, batch_rows: int, queues: Queues, peers: Peers) -> None:
        self.inlets: list[Inlet] = []
        self._is_shut = False
        self.merges: list[Node] = []
        self._batch_rows, self._queues, self._peers = batch_rows, queues, peers

    def add(self, node: Node, now: float) -> None:
        if node.is_proxy:  # `add_proxy` must wait until it is wired
            return
        if isinstance(source := node.box, Source):
            self.inlets.append(Inlet(node, source, self._timetable(node, source, now), source.pacing, now, ready=now))
        elif node.is_merge:
            self.merges.append(node)

    def add_proxy(self, proxy: Node) -> None:
        self.remove(proxy)
        source, pacing = self._peers.source_for(proxy), PacedParams()
        self.inlets.append(Inlet(proxy, source, Pace(pacing, 1, 0), pacing, 0.0, ready=math.inf))

    def shut(self, is_shut: bool) -> None:
        """While the intake is shut only proxies deliver, so that the queues drain."""
        self._is_shut = is_shut

    def gather_for(self, hold: float) -> None:
        for inlet in self.inlets:
            inlet.hold = hold if inlet.may_gather else 0.0

    def retune(self, node: Node, now: float) -> None:
        for inlet in self.inlets:
            if inlet.node is node:
                inlet.retune(partial(self._timetable, node, inlet.source, now))

    def hold_for(self, plan: Plan) -> None:
        """Hold the sources of boxes that are yet to be built, and tell each source whether to give heartbeats."""
        hearers = [name for name, box in plan.boxes.items() if as_role(box, HearsHeartbeats).wants_heartbeats]
        for inlet in self.inlets:
            inlet.source.gives_heartbeats = any(inlet.node.name in plan.graph.upstream(name) for name in hearers)
            inlet.hold_for([name for name in plan.waiting if inlet.node.name in plan.graph.upstream(name)])

    def measured(self, inlet: Inlet, rows: int, nbytes: int) -> None:
        if rows and nbytes:
            inlet.pace.batch_rows = self._most_rows(nbytes / rows, _PACED_SHARE if inlet.is_paced else _UNPACED_SHARE)

    def remove(self, node: Node) -> None:
        self.inlets = [inlet for inlet in self.inlets if inlet.node is not node]
        self.merges = [merge for merge in self.merges if merge is not node]

    def next_paced(self, head: Node | None) -> Inlet | None:
        """The paced source that is due first, of those that may deliver."""
        paced = [inlet for inlet in self._open if inlet.is_paced]
        if paced and self._queues.is_crowded:
            pressing = [] if self._queues.why_full else [inlet for inlet in paced if not inlet.source.can_wait]
            paced = pressing + self._on_demand(paced, head)
        return min(paced, key=lambda inlet: (inlet.wake, inlet.source.replays_from), default=None)

    def next_unpaced(self, head: Node | None, now: float) -> Inlet | None:
        """The unpaced source that has waited longest, of those that may deliver now."""
        ready = [inlet for inlet in self._open if not inlet.is_paced and inlet.wake <= now]
        return min(self._on_demand(ready, head), key=lambda inlet: inlet.node.stamp, default=None)

    def next_ahead(self, has_room: Callable[[Node], bool], now: float) -> Inlet | None:
        """An unpaced source that may deliver before its last rows have been dealt with, to keep other cores busy."""
        ready = [inlet for inlet in self._open if inlet.wake <= now and has_room(inlet.node)]
        if self._queues.is_crowded:
            return None
        return min(self._on_demand(ready, None), key=lambda inlet: inlet.node.stamp, default=None)

    def next_wake(self, now: float) -> float:
        """When there will be rows to take in, with nothing queued."""
        if self.next_unpaced(None, now):
            return now
        paced = self.next_paced(None)
        later = (inlet.wake for inlet in self._open if not inlet.is_paced and inlet.wake > now)
        return min((*later, math.inf if paced is None else paced.wake))

    @property
    def _open(self) -> list[Inlet]:
        return [inlet for inlet in self.inlets if inlet.node.is_proxy] if self._is_shut else self.inlets

    def _on_demand(self, inlets: list[Inlet], head: Node | None) -> list[Inlet]:
        """The inlets whose last rows have been dealt with, and whose next would not just pile up."""
        oldest = head.key[0][:1] if head and head.key else None
        idle = [inlet for inlet in inlets if oldest is None or inlet.node.stamp[:1] < oldest]
        barred = self._peers.barred(*self.held_and_awaited(), self._is_shut) if idle else set()
        return [inlet for inlet in idle if inlet.node not in barred]

    def _most_rows(self, row_bytes: float, share: float) -> int:
        nbytes = share * self._queues.budget / max(1, len(self.inlets))
        return min(self._batch_rows, max(_LEAST_ROWS, int(nbytes / row_bytes)))

    def _timetable(self, node: Node, source: Source[Any], now: float) -> Pace:
        seed = zlib.crc32(node.name.encode()) + getattr(source.params, "seed", 0)
        pace = source.timetable(self._most_rows(_GUESSED_ROW_BYTES, _UNPACED_SHARE), seed)
        pace.begin_at(now)
        return pace

    def held_and_awaited(self) -> tuple[set[Node], set[Node]]:
        """The boxes whose rows a merge holds, and those that a merge is waiting for."""
        held: set[Node] = set()
        awaited: set[Node] = set()
        for node in (node for node in self.merges if not node.is_retiring):
            for ports, upstream in ((node.merge.holding(), held), (node.merge.awaited(), awaited)):
                for port in ports:
                    upstream.update(node.edges.writers[port].lineage)
        return held, awaited
