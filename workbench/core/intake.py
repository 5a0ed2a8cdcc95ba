"""Which source may deliver, and when.

- A paced source delivers when its timetable says. Over the queue budget it waits, and its rows keep their due times.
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

from workbench.core.box import Source
from workbench.core.node import Node, Stamp
from workbench.core.pacing import Pace


@dataclass(eq=False)
class Feed:
    """A source that has not ended. `ready` is when its next rows are there to be read."""

    node: Node
    source: Source[Any]
    pace: Pace
    ends_at: float
    last_stamp: Stamp = ()
    ready: float = 0.0
    rests_until: float = 0.0
    """Rows that trickle in before this are gathered into one batch."""
    is_held: bool = False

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

    def __init__(self, batch_rows: int) -> None:
        self.feeds: list[Feed] = []
        self._merges: list[Node] = []
        self._batch_rows = batch_rows

    def add(self, node: Node) -> None:
        if isinstance(source := node.box, Source):
            seed = zlib.crc32(node.name.encode()) + getattr(source.params, "seed", 0)
            pace = source.timetable(self._batch_rows, seed)
            self.feeds.append(Feed(node, source, pace, source.pacing.seconds or math.inf))
        elif node.is_merge:
            self._merges.append(node)

    def remove(self, node: Node) -> None:
        self.feeds = [feed for feed in self.feeds if feed.node is not node]
        self._merges = [merge for merge in self._merges if merge is not node]

    def next_paced(self, head: Node | None, over_budget: bool) -> Feed | None:
        """The paced source that is due first, of those that may deliver."""
        if over_budget and head is not None:
            return None
        barred = self._piling_up() if over_budget else set()
        paced = (feed for feed in self.feeds if feed.is_paced and feed.node not in barred)
        return min(paced, key=lambda feed: feed.wake, default=None)

    def next_unpaced(self, head: Node | None, now: float) -> Feed | None:
        """The unpaced source that has waited longest, of those that may deliver now."""
        oldest = head.key[0][:1] if head and head.key else None
        ready = (feed for feed in self.feeds if not feed.is_paced and feed.wake <= now)
        idle = [feed for feed in ready if oldest is None or feed.last_stamp < oldest]
        barred = self._piling_up() if idle else set()
        return min((feed for feed in idle if feed.node not in barred), key=lambda feed: feed.last_stamp, default=None)

    def next_wake(self, now: float, over_budget: bool) -> float:
        """When there will be rows to take in, with nothing queued."""
        if self.next_unpaced(None, now):
            return now
        paced = self.next_paced(None, over_budget)
        later = (feed.wake for feed in self.feeds if not feed.is_paced and feed.wake > now)
        return min((*later, math.inf if paced is None else paced.wake))

    def _piling_up(self) -> set[Node]:
        """The boxes whose rows a merge holds, less those that any merge is waiting for."""
        held: set[Node] = set()
        awaited: set[Node] = set()
        for node in self._merges:
            for ports, upstream in ((node.merge.holding(), held), (node.merge.awaited(), awaited)):
                for port in ports:
                    upstream.update((node.writers[port], *node.writers[port].ancestors))
        return held - awaited
