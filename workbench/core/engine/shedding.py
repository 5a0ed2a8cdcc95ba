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
"""As shares of the response time to keep: the backlog to steer towards, and the backlog at which shedding starts."""
_GAIN, _LEAST_EASE = 0.7, 0.2
"""To clear an old backlog, the boxes take no less than this part of what they could keep up with."""
_LEAST_BUDGET = 0.05
"""The share of the engine's time that sampled boxes get, even when the others would take it all."""


@dataclass
class SampleGroup:
    """Boxes that are sampled at one rate. `load` is the share of the engine's time that they would take unsampled."""

    members: list[Any]
    load: float
    worth: float = 0.0
    readers: list["SampleGroup"] = field(default_factory=list)
    """The groups that read this one, and so can have no more rows than it has."""

    @property
    def claim(self) -> float:
        return math.sqrt(self.worth / max(self.load, 1e-9))


def pooled(group: SampleGroup) -> list[SampleGroup]:
    """A tree of groups as a list. A group that would get fewer rows than its readers joins the neediest of them."""
    readers = sorted((each for reader in group.readers for each in pooled(reader)), key=lambda each: each.claim)
    group = SampleGroup(group.members, group.load, group.worth)
    while readers and readers[-1].claim >= group.claim:
        neediest = readers.pop()
        group = SampleGroup(group.members + neediest.members, group.load + neediest.load, group.worth + neediest.worth)
    return [group, *readers]


def allot(trees: Iterable[SampleGroup], budget: float) -> dict[Any, float]:
    """The rate of each member."""
    groups = sorted((group for tree in trees for group in pooled(tree)), key=lambda group: -group.claim)
    shares: dict[Any, float] = {}
    demand = sum(group.claim * group.load for group in groups)
    for group in groups:
        share = min(1.0, max(LEAST_SHARE, group.claim * budget / max(demand, 1e-12)))
        budget, demand = budget - share * group.load, demand - group.claim * group.load
        shares |= dict.fromkeys(group.members, share)
    return shares


class Shedder:
    """Sets each sampler's share. The budget shrinks as the backlog ages, which makes up for any cost misjudged."""

    def __init__(self) -> None:
        self.within: float | None = None
        """The response time to keep, or None to shed nothing."""
        self.is_active = False
        self._looked_at = self._reached = self._lag = 0.0
        self._seconds: dict[Node, float] = {}
        self._recent: dict[Node, tuple[float, float]] = {}
        """The seconds that each node has lately worked, and how many seconds' worth of its rows it took in them."""
        self._shares: dict[Node, float] = {}

    def is_due(self, now: float, reached: float) -> bool:
        """An update is due only between arrivals, so that all boxes take a batch at rates chosen together."""
        if self.within is None:
            return self.is_active
        return now - self._looked_at >= min(_PERIOD, self.within / 10) and reached != self._reached

    def update(self, nodes: Iterable[Node], now: float, reached: float) -> None:
        """The flow has dealt with what was due before `reached`."""
        self._looked_at, self._lag = now, (self._lag + now - reached) / 2
        loads, self._shares = self._measure(list(nodes), reached), {}
        if self.within is not None and self._lag > _ONSET * self.within:
            trees = list(_trees(loads))
            sampled = {member for tree in trees for group in pooled(tree) for member in group.members}
            fixed = sum(load for node, load in loads.items() if node not in sampled)
            ease = max(_LEAST_EASE, math.exp(_GAIN * (1 - self._lag / (_AIM * self.within))))
            self._shares = allot(trees, max(_LEAST_BUDGET, 1 - fixed) * ease)
        for node in loads:
            may_shed = node.sampler.port and not _follows_a_query(node)
            node.sampler.set_share(self._shares.get(node, 1.0) if may_shed else 1.0)
        self.is_active = any(node.sampler.share < 1 for node in loads)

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
    return any(each.sampler.sensitivity for each in node.edges.ancestors)


def _trees(loads: Mapping[Node, float]) -> Iterator[SampleGroup]:
    """Each tree has boxes whose accuracy can be traded for time, behind the boxes that serve only them."""
    groups: dict[Node, SampleGroup] = {}
    claimed: set[Node] = set()
    for node in sorted(loads, key=lambda node: -node.edges.rank):
        if not _may_be_sampled(node):
            continue
        if node.sampler.sensitivity:
            after = [each for each in loads if node in each.edges.ancestors]
            weights = [each.box.params.weight for each in (node, *after) if each.sampler.sensitivity]
            writers = [
                each.edges.writers[port] for each in after for port in as_role(each.box, NeedsEveryRow).whole_ports
            ]
            if None not in weights and not any(node in each.lineage for each in writers):
                members = [node, *(each for each in after if each not in claimed)]
                worth = sum(
                    each.box.params.weight * each.sampler.sensitivity for each in members if each.sampler.sensitivity
                )
                groups[node] = SampleGroup(members, sum(map(loads.__getitem__, members)), worth)
                claimed.update(after)
            continue
        readers = node.edges.outgoing
        if readers and all(each.node in groups and each.port == each.node.sampler.port for each in readers):
            groups[node] = SampleGroup([node], loads[node], readers=[groups.pop(each.node) for each in readers])
    yield from groups.values()


def _may_be_sampled(node: Node) -> bool:
    """Rows that are read on demand are never overdue, so there is no call to shed them."""
    if node.sampler.port is None or node.is_finished or _follows_a_query(node):
        return False
    writer = node.edges.writers[node.sampler.port]
    return any(each.is_paced for each in writer.lineage)
