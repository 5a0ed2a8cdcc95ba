"""A worker's circuit. It has the whole graph, in which a ghost stands for each box that runs elsewhere.

A ghost takes no rows, and emits what its box has sent. So every worker wires, halts and edits the graph alike.
"""

import math
import time
from collections import Counter, deque
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

from workbench.core.box.box import Box, Ending
from workbench.core.box.pacing import Pace, PacedParams
from workbench.core.box.params import Params
from workbench.core.box.source import Source
from workbench.core.engine.circuit import Circuit
from workbench.core.engine.intake import Feed, Intake
from workbench.core.engine.merge import Merge
from workbench.core.engine.node import Node, Parcel, Stamp
from workbench.core.engine.queues import Queues
from workbench.core.flow.compiler import Plan
from workbench.distributed.links import Key, Letter, Links


@dataclass(eq=False)
class Ghost(Node):
    worker: str = ""
    inbox: deque[Letter] = field(default_factory=deque)
    is_remote = True

    def enqueue(self, port: str, parcel: Parcel, stamp: Stamp) -> None:
        self.free(parcel)

    def retune(self, fresh: Box[Any]) -> None:
        (type(self.box) if isinstance(self.box, Source) else Box).retune(self.box, fresh)


class _Inlet(Source[Params]):
    """A ghost as the intake sees it. Rows that began at a paced source join the queues at once, as they would there."""

    def __init__(self, ghost: Ghost) -> None:
        super().__init__(Params(), ghost.box.site)
        self._ghost, self.streams = ghost, {"rows": None}  # type: ignore[dict-item]
        sources = [it.box for it in (ghost, *ghost.ancestors) if isinstance(it.box, Source)]
        self.pushes = any(it.pushes or it.pacing.rate or it.pacing.load for it in sources)
        self._can_wait = all(it.can_wait for it in sources)

    @property
    def can_wait(self) -> bool:
        return self._can_wait

    def ready_at(self, now: float) -> float:
        inbox = self._ghost.inbox
        return now - max(0.0, time.perf_counter() - inbox[0].since) if inbox else math.inf


class PartIntake(Intake):
    """`awaited` names the boxes that a merge on any worker is waiting for."""

    awaited: frozenset[str] = frozenset()
    clogged: frozenset[Node] = frozenset()

    def add_ghost(self, ghost: Ghost) -> None:
        self.remove(ghost)
        self.feeds.append(Feed(ghost, _Inlet(ghost), Pace(PacedParams(), 1, 0), PacedParams(), 0.0, ready=math.inf))

    @property
    def _open(self) -> list[Feed]:
        return [feed for feed in self.feeds if feed.node.is_remote or not self.is_shut]

    def _piling_up(self) -> set[Node]:
        """To hold a ghost holds its sources in the end, so it is not held if a merge waits for any of those."""
        held, awaited = self.held_and_awaited()
        wanted = self.awaited | {node.name for node in awaited}
        piling = {
            node
            for node in (() if self.is_shut else held)
            if not any(it.name in wanted for it in (node, *(node.ancestors if node.is_remote else ())))
        }
        return piling.union(*((node, *node.ancestors) for node in self.clogged))


class PartCircuit(Circuit):
    """`workers` says where each box runs, and `here` which this is. `retired` is told of each of its own that has."""

    def __init__(
        self,
        plan: Plan,
        queues: Queues,
        intake: PartIntake,
        now: float,
        caught_up: set[str],
        links: Links,
        here: str,
        workers: Mapping[str, str],
    ) -> None:
        self.workers, self.keys = dict(workers), dict[Node, Key]()
        self.retired: Callable[[Node], None] = lambda node: None
        self._links, self._here, self._generations = links, here, Counter[str]()
        self._part_intake = intake
        super().__init__(plan, queues, intake, now, caught_up)

    def is_here(self, name: str) -> bool:
        return self.workers[name] == self._here

    def retire(self, node: Node, ending: Ending = Ending.STOPPED) -> None:
        if not node.is_remote and node in self.keys:
            self.retired(node)
        super().retire(node, ending)
        self.keys.pop(node, None)

    def retire_ghost(self, ghost: Node) -> None:
        self._end_readers(ghost)
        self.retire(ghost)

    def move(self, name: str, worker: str) -> Node | None:
        """With nothing queued anywhere. If the box comes here, this returns its node, which is yet to be restored."""
        old, self.workers[name] = self.nodes[name], worker
        if isinstance(old, Ghost) and worker != self._here:
            old.worker = worker
            return None
        if old in self.opened:
            self._close(old, Ending.SUSPENDED)
        box = type(old.box)(old.box.params, old.box.site)
        box.streams, self.plan.boxes[name] = old.box.streams, box
        new = self._node(name, box, old.index, Merge(box.order, list(self.plan.wiring[name]), self._queues), old)
        for each in ("rank", "ancestors", "writers", "readers", "frontiers", "is_finished", "stamp", "arrived"):
            setattr(new, each, getattr(old, each))
        self.nodes[name] = self.working[self.working.index(old)] = new
        for node in self.working:
            node.ancestors = [new if it is old else it for it in node.ancestors]
            node.writers = {port: new if it is old else it for port, it in node.writers.items()}
            for readers in node.readers.values():
                readers[:] = [it._replace(node=new) if it.node is old else it for it in readers]
        old.halt()
        self._intake.remove(old)
        self._admit(new, new.arrived)
        self._feed_ghosts()
        self._open(new)
        return None if new.is_remote else new

    def _node(self, name: str, box: Box[Any], index: int, merge: Merge, before: Node | None = None) -> Node:
        self._generations[name] += before is None
        key = (name, self._generations[name])
        node = Node(name, box, index, merge, self._queues)
        if not self.is_here(name):
            node = Ghost(name, box, index, merge, self._queues, worker=self.workers[name], inbox=self._links.inbox(key))
        self.keys = {it: each for it, each in self.keys.items() if it is not before} | {node: key}
        return node

    def _admit(self, node: Node, now: float) -> None:
        if node.is_remote:
            node.shut = set()
        else:
            super()._admit(node, now)

    def _add_nodes(self, now: float, *, rewire: bool = False) -> list[Node]:
        added = super()._add_nodes(now, rewire=rewire)
        self._feed_ghosts()
        return added

    def _feed_ghosts(self) -> None:
        for name, node in self.nodes.items():
            if isinstance(node, Ghost) and not node.is_finished and name not in self.plan.given_up:
                self._part_intake.add_ghost(node)
        self._intake.hold_for(self.plan)

    def _has_rows_to_pass_on(self, node: Node) -> bool:
        """A ghost goes when it hears that its box has."""
        return not node.is_finished if node.is_remote else super()._has_rows_to_pass_on(node)

    def _open(self, node: Node) -> None:
        if not node.is_remote:
            super()._open(node)
