"""Mining-aware load shedding: how large a sample of its input each box gets, so that the flow keeps up.

A box's error is taken to be its weight times its sensitivity, over its sampling rate. Within a budget of time, the sum
of the errors is least when each rate is in proportion to the root of that product over the box's cost, and at most 1.
"""

import math
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

from workbench.core.box.roles import NeedsEveryRow, as_role
from workbench.core.engine.node import Node

DEFAULT_RESPONSE = 1.0
LEAST_SHARE = 0.001

_PERIOD = 0.05
_MEMORY_SECONDS = 1.0
_AIM, _ONSET = 1 / 4, 1 / 12
"""As shares of the response time to keep: the backlog that it steers towards, and that at which it starts."""
_GAIN, _LEAST_EASE = 0.7, 0.2
"""To clear an old backlog, the boxes take no less than this part of what they could keep up with."""
_LEAST_BUDGET = 0.05
"""Of the engine's time, even when what cannot be sampled takes it all."""


@dataclass
class Block:
    """Boxes that are sampled at one rate. `load` is the share of the engine's time that they would take unsampled."""

    members: list[Any]
    load: float
    worth: float = 0.0
    feeds: list["Block"] = field(default_factory=list)
    """The blocks that read it, which can have no more rows than it has."""

    @property
    def claim(self) -> float:
        return math.sqrt(self.worth / max(self.load, 1e-9))


def pooled(block: Block) -> list[Block]:
    """A tree of blocks as a list. One that would get fewer rows than a reader joins the neediest, which pays for it."""
    readers = sorted((each for reader in block.feeds for each in pooled(reader)), key=lambda each: each.claim)
    block = Block(block.members, block.load, block.worth)
    while readers and readers[-1].claim >= block.claim:
        neediest = readers.pop()
        block = Block(block.members + neediest.members, block.load + neediest.load, block.worth + neediest.worth)
    return [block, *readers]


def allot(trees: Iterable[Block], budget: float) -> dict[Any, float]:
    """The rate of each member."""
    blocks = sorted((block for tree in trees for block in pooled(tree)), key=lambda block: -block.claim)
    shares: dict[Any, float] = {}
    demand = sum(block.claim * block.load for block in blocks)
    for block in blocks:
        share = min(1.0, max(LEAST_SHARE, block.claim * budget / max(demand, 1e-12)))
        budget, demand = budget - share * block.load, demand - block.claim * block.load
        shares |= dict.fromkeys(block.members, share)
    return shares


class Shedder:
    """Sets each node's `share`. The budget shrinks as the backlog ages, which makes up for any cost misjudged."""

    def __init__(self) -> None:
        self.within: float | None = None
        """The response time to keep, or None to shed nothing."""
        self.is_active = False
        self._looked_at = self._reached = self._lag = 0.0
        self._seconds: dict[Node, float] = {}
        self._recent: dict[Node, tuple[float, float]] = {}
        """The seconds that each has lately worked, and how many seconds' worth of its rows it took in them."""
        self._shares: dict[Node, float] = {}

    def is_due(self, now: float, reached: float) -> bool:
        """Only between arrivals, so that every box takes each batch at rates that were chosen together."""
        if self.within is None:
            return self.is_active
        return now - self._looked_at >= min(_PERIOD, self.within / 10) and reached != self._reached

    def update(self, nodes: Iterable[Node], now: float, reached: float) -> None:
        """The flow has dealt with what was due before `reached`."""
        self._looked_at, self._lag = now, (self._lag + now - reached) / 2
        loads, self._shares = self._measure(list(nodes), reached), {}
        if self.within is not None and self._lag > _ONSET * self.within:
            trees = list(_trees(loads))
            sampled = {member for tree in trees for block in pooled(tree) for member in block.members}
            fixed = sum(load for node, load in loads.items() if node not in sampled)
            ease = max(_LEAST_EASE, math.exp(_GAIN * (1 - self._lag / (_AIM * self.within))))
            self._shares = allot(trees, max(_LEAST_BUDGET, 1 - fixed) * ease)
        for node in loads:
            node.share = (
                self._shares.get(node, 1.0) if node.shedding.sampled_port and not _follows_a_query(node) else 1.0
            )
        self.is_active = any(node.share < 1 for node in loads)

    def _measure(self, nodes: list[Node], reached: float) -> dict[Node, float]:
        """Load is work over the time in which its rows came, which under overload is less than it took."""
        elapsed = max(0.0, reached - self._reached)
        decay = math.exp(-elapsed / _MEMORY_SECONDS)
        self._reached, recent = reached, {}
        for node in nodes:
            worked, taken = self._recent.get(node, (0.0, 0.0))
            worked = worked * decay + node.meter.seconds - self._seconds.get(node, 0.0)
            recent[node] = (worked, taken * decay + elapsed * self._shares.get(node, 1.0))
        self._recent, self._seconds = recent, {node: node.meter.seconds for node in nodes}
        return {node: worked / max(taken, 1e-4) for node, (worked, taken) in recent.items()}


def _follows_a_query(node: Node) -> bool:
    return any(each.shedding.sensitivity for each in node.ancestors)


def _trees(loads: Mapping[Node, float]) -> Iterator[Block]:
    """Each has boxes whose accuracy can be traded for time, behind the boxes that serve only them."""
    blocks: dict[Node, Block] = {}
    claimed: set[Node] = set()
    for node in sorted(loads, key=lambda node: -node.rank):
        if not _may_be_sampled(node):
            continue
        if node.shedding.sensitivity:
            after = [each for each in loads if node in each.ancestors]
            weights = [each.box.params.weight for each in (node, *after) if each.shedding.sensitivity]
            writers = [each.writers[port] for each in after for port in as_role(each.box, NeedsEveryRow).whole_ports]
            if None not in weights and not any(node in (each, *each.ancestors) for each in writers):
                members = [node, *(each for each in after if each not in claimed)]
                worth = sum(
                    each.box.params.weight * each.shedding.sensitivity for each in members if each.shedding.sensitivity
                )
                blocks[node] = Block(members, sum(map(loads.__getitem__, members)), worth)
                claimed.update(after)
            continue
        readers = node.all_readers
        if readers and all(each.node in blocks and each.port == each.node.shedding.sampled_port for each in readers):
            blocks[node] = Block([node], loads[node], feeds=[blocks.pop(each.node) for each in readers])
    yield from blocks.values()


def _may_be_sampled(node: Node) -> bool:
    """Rows that are read on demand are never overdue, so there is no call to shed them."""
    if node.shedding.sampled_port is None or node.is_finished or _follows_a_query(node):
        return False
    writer = node.writers[node.shedding.sampled_port]
    return any(each.is_paced for each in (writer, *writer.ancestors))
