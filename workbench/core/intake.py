"""Which source may deliver, and when.

- A paced source delivers when its timetable says. Over the queue budget it waits, and its rows keep their due times.
- An unpaced source delivers one batch once its last has been dealt with. It builds no backlog, so the budget never
  holds it back, and another source's backlog cannot starve it.
- A source whose rows would only pile up at a merge waits, unless a merge is waiting for it.
"""

import zlib
from dataclasses import dataclass
from typing import Any

from workbench.core.box import Source
from workbench.core.node import Node, Stamp
from workbench.core.pacing import Pace


@dataclass(eq=False)
class Feed:
    """A source that has not ended."""

    node: Node
    source: Source[Any]
    pace: Pace
    last_stamp: Stamp = ()


class Intake:
    """`head` is the node that FIFO would step next, or None when nothing is queued."""

    def __init__(self, nodes: list[Node], batch_rows: int) -> None:
        self.feeds = [_feed(node, node.box, batch_rows) for node in nodes if isinstance(node.box, Source)]
        self._merges = [node for node in nodes if node.is_merge]

    def next_paced(self, head: Node | None, over_budget: bool) -> Feed | None:
        """The paced source that is due first, of those that may deliver."""
        if over_budget and head is not None:
            return None
        barred = self._piling_up() if over_budget else set()
        paced = (feed for feed in self.feeds if feed.pace.due is not None and feed.node not in barred)
        return min(paced, key=lambda feed: feed.pace.wake, default=None)

    def next_unpaced(self, head: Node | None) -> Feed | None:
        """The unpaced source that has waited longest, of those that may deliver now."""
        oldest = head.key[0][:1] if head and head.key else None
        idle = [feed for feed in self.feeds if feed.pace.due is None and (oldest is None or feed.last_stamp < oldest)]
        barred = self._piling_up() if idle else set()
        return min((feed for feed in idle if feed.node not in barred), key=lambda feed: feed.last_stamp, default=None)

    def _piling_up(self) -> set[Node]:
        """The boxes whose rows a merge holds, less those that any merge is waiting for."""
        held: set[Node] = set()
        awaited: set[Node] = set()
        for node in self._merges:
            for ports, upstream in ((node.merge.holding(), held), (node.merge.awaited(), awaited)):
                for port in ports:
                    upstream.update((node.writers[port], *node.writers[port].ancestors))
        return held - awaited


def _feed(node: Node, source: Source[Any], batch_rows: int) -> Feed:
    seed = zlib.crc32(node.name.encode()) + getattr(source.params, "seed", 0)
    return Feed(node, source, Pace(source.params, batch_rows, seed))
