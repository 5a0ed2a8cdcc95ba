"""Which source may deliver, and when.

- A paced source delivers when its timetable says. While the queues are crowded it is treated as unpaced, and its
  rows keep their due times. One that cannot wait goes on, for as long as the queues can spill.
- An unpaced source delivers one batch once its last has been dealt with. It builds no backlog, so the budget never
  holds it back, and another source's backlog cannot starve it.
- A source whose rows would only pile up at a merge waits, unless a merge is waiting for it.
- A live source delivers nothing before its rows are ready. One that pushes them counts as paced.
- A source waits while any box downstream of it waits to learn its columns.
"""

import math
import zlib
from dataclasses import dataclass
from typing import Any

from workbench.core.box.pacing import Pace, PacedParams
from workbench.core.box.source import Source
from workbench.core.engine.node import Node
from workbench.core.engine.queues import Queues
from workbench.core.flow.compiler import Plan

_TIMETABLE = {"rate", "load", "burst", "gap", "gap_deviation"}
_GUESSED_ROW_BYTES = 1000
_LEAST_ROWS = 100
_PACED_SHARE, _UNPACED_SHARE = 0.1, 0.25
"""Of the budget, for one batch from every source. So one more seldom passes it."""


@dataclass(eq=False)
class Feed:
    """A source that has not ended. `ready` is when its next rows are there to be read."""

    node: Node
    source: Source[Any]
    pace: Pace
    pacing: PacedParams
    began: float
    ready: float = 0.0
    rests_until: float = 0.0
    """Rows that trickle in before this are gathered into one batch."""
    is_held: bool = False

    @property
    def ends_at(self) -> float:
        return self.began + (self.pacing.seconds or math.inf)

    @property
    def is_paced(self) -> bool:
        return self.pace.due is not None or self.source.pushes

    @property
    def wake(self) -> float:
        """When it next needs attention: for its rows, or to end."""
        if self.is_held and self.source.streams:
            return math.inf
        return min(max(self.pace.due or 0.0, self.ready, self.rests_until), self.ends_at)

    def due(self, now: float) -> float:
        """When its next rows should be delivered. Those that are read on demand are due when they are asked for."""
        return max(self.pace.due or 0.0, self.ready, 0.0 if self.is_paced else now)


class Intake:
    """`head` is the node that FIFO would step next, or None when nothing is queued."""

    def __init__(self, batch_rows: int, queues: Queues) -> None:
        self.feeds: list[Feed] = []
        self.is_shut = False
        """No source delivers, so that the queues drain."""
        self._merges: list[Node] = []
        self._batch_rows, self._queues = batch_rows, queues

    def add(self, node: Node, now: float) -> None:
        if isinstance(source := node.box, Source):
            self.feeds.append(Feed(node, source, self._timetable(node, source, now), source.pacing, now, ready=now))
        elif node.is_merge:
            self._merges.append(node)

    def retune(self, node: Node, now: float) -> None:
        """A new timetable starts now, so rows that were overdue by the old one no longer are."""
        for feed in (feed for feed in self.feeds if feed.node is node):
            before, feed.pacing = feed.pacing, feed.source.pacing
            if before.model_dump(include=_TIMETABLE) != feed.pacing.model_dump(include=_TIMETABLE):
                feed.pace = self._timetable(node, feed.source, now)

    def hold_for(self, plan: Plan) -> None:
        """Hold the sources of boxes that are yet to be built."""
        for feed in self.feeds:
            waiting = [name for name in plan.waiting if feed.node.name in plan.graph.upstream(name)]
            feed.is_held = bool(waiting)
            feed.source.notes.pop("held", None)
            if waiting and feed.source.streams:
                feed.source.notes["held"] = f"Waits until the other inputs of {waiting[0]} have shown their columns."

    def measured(self, feed: Feed, rows: int, nbytes: int) -> None:
        if rows and nbytes:
            feed.pace.batch_rows = self._most_rows(nbytes / rows, _PACED_SHARE if feed.is_paced else _UNPACED_SHARE)

    def remove(self, node: Node) -> None:
        self.feeds = [feed for feed in self.feeds if feed.node is not node]
        self._merges = [merge for merge in self._merges if merge is not node]

    def next_paced(self, head: Node | None) -> Feed | None:
        """The paced source that is due first, of those that may deliver."""
        paced = [feed for feed in self._open if feed.is_paced]
        if paced and self._queues.is_crowded:
            pressing = [] if self._queues.why_full else [feed for feed in paced if not feed.source.can_wait]
            paced = pressing + self._on_demand(paced, head)
        return min(paced, key=lambda feed: feed.wake, default=None)

    def next_unpaced(self, head: Node | None, now: float) -> Feed | None:
        """The unpaced source that has waited longest, of those that may deliver now."""
        ready = [feed for feed in self._open if not feed.is_paced and feed.wake <= now]
        return min(self._on_demand(ready, head), key=lambda feed: feed.node.stamp, default=None)

    def next_wake(self, now: float) -> float:
        """When there will be rows to take in, with nothing queued."""
        if self.next_unpaced(None, now):
            return now
        paced = self.next_paced(None)
        later = (feed.wake for feed in self._open if not feed.is_paced and feed.wake > now)
        return min((*later, math.inf if paced is None else paced.wake))

    @property
    def _open(self) -> list[Feed]:
        return [] if self.is_shut else self.feeds

    def _on_demand(self, feeds: list[Feed], head: Node | None) -> list[Feed]:
        """Those whose last rows have been dealt with, and whose next would not just pile up."""
        oldest = head.key[0][:1] if head and head.key else None
        idle = [feed for feed in feeds if oldest is None or feed.node.stamp[:1] < oldest]
        barred = self._piling_up() if idle else set()
        return [feed for feed in idle if feed.node not in barred]

    def _most_rows(self, row_bytes: float, share: float) -> int:
        nbytes = share * self._queues.budget / max(1, len(self.feeds))
        return min(self._batch_rows, max(_LEAST_ROWS, int(nbytes / row_bytes)))

    def _timetable(self, node: Node, source: Source[Any], now: float) -> Pace:
        seed = zlib.crc32(node.name.encode()) + getattr(source.params, "seed", 0)
        pace = source.timetable(self._most_rows(_GUESSED_ROW_BYTES, _UNPACED_SHARE), seed)
        pace.begin_at(now)
        return pace

    def _piling_up(self) -> set[Node]:
        held, awaited = self.held_and_awaited()
        return held - awaited

    def held_and_awaited(self) -> tuple[set[Node], set[Node]]:
        """The boxes whose rows a merge holds, and those that a merge is waiting for."""
        held: set[Node] = set()
        awaited: set[Node] = set()
        for node in (node for node in self._merges if not node.is_retiring):
            for ports, upstream in ((node.merge.holding(), held), (node.merge.awaited(), awaited)):
                for port in ports:
                    upstream.update((node.writers[port], *node.writers[port].ancestors))
        return held, awaited
