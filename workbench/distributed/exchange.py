"""One worker's engine, joined to those of the others: it sends what its boxes emit, and receives for its proxies."""

import math
import time
from collections import Counter, deque
from collections.abc import Collection, Mapping, Sequence
from typing import Any

from workbench.core.box.box import Batches
from workbench.core.box.params import Params
from workbench.core.box.source import Source
from workbench.core.engine.engine import Engine
from workbench.core.engine.intake import Inlet
from workbench.core.engine.node import Node
from workbench.core.engine.peers import Delivery, Peers
from workbench.core.flow.compiler import Plan
from workbench.core.history.spill import packed, unpacked
from workbench.distributed.links import Emission, Links, NodeId, Received


class Exchange(Peers):
    """`sites` has the worker of each box. This worker is `here`, and `others` are the rest. `options` are the engine's.

    `bytes_out` counts what each local output has given to readers.
    """

    def __init__(
        self, plan: Plan, links: Links, here: str, sites: Mapping[str, str], others: list[str], **options: Any
    ) -> None:
        self.bytes_out: Counter[tuple[str, str]] = Counter()
        self._links, self._here, self._sites, self._others = links, here, dict(sites), others
        self._generations: Counter[str] = Counter()
        self._ids: dict[Node, NodeId] = {}
        self._workers: dict[Node, str] = {}
        """A node that is retiring may be on another worker than the box that now has its name."""
        self._awaited: frozenset[str] = frozenset()
        self.engine = Engine(plan, peers=self, **options)

    # What the engine calls

    def is_local(self, name: str) -> bool:
        return self._sites[name] == self._here

    def on_added(self, node: Node) -> None:
        self._generations[node.name] += 1
        self._ids[node], self._workers[node] = (node.name, self._generations[node.name]), self._sites[node.name]

    def on_retired(self, node: Node) -> None:
        self._workers.pop(node, None)
        if (node_id := self._ids.pop(node, None)) and not node.is_proxy:
            for worker in self._others:
                self._links.send(worker, Emission(node_id, {}, {}, 0.0, 0.0, has_retired=True))

    def before_step(self, inlets: Sequence[Inlet]) -> None:
        links, being_read = self._links, {inlet.node for inlet in inlets}
        for node, node_id in self._ids.items():
            if not node.is_proxy:
                node.block(any(links.is_full(node_id, worker) for worker in self._destinations(node)))
            elif node not in being_read:  # it has ended or been halted, but its sender still needs the credit
                while links.inbox(node_id):
                    links.take(node_id)

    def send(self, node: Node, output: Batches, due: float) -> None:
        filled = {port: batch for port, batch in output.items() if not batch.is_empty}
        for port, batch in filled.items():
            self.bytes_out[node.name, port] += batch.nbytes if node.edges.readers[port] else 0
        if not (destinations := self._destinations(node)) or not (filled or node.job is None):
            return
        frontiers, now = dict(node.outputs.frontiers), self.engine.now
        if node.job is not None:
            frontiers |= {port: batch.last_position for port, batch in filled.items()}
        sent = {port: filled[port] for port in filled.keys() & set().union(*destinations.values())}
        if not self.engine.is_watched:  # or an edit might give them a new reader while they are on their way
            sent = {port: node.narrowed(port, batch) for port, batch in sent.items()}
        parts = {port: packed(batch) for port, batch in sent.items()}
        is_last = node.is_finished and node.job is None
        for worker, ports in destinations.items():
            own = {port: parts[port] for port in parts if port in ports}
            self._links.send(worker, Emission(self._ids[node], own, frontiers, now - due, now - node.arrived, is_last))

    def source_for(self, proxy: Node) -> Source[Any]:
        return _ProxySource(proxy, self._links.inbox(self._ids[proxy]))

    def receive(self, proxy: Node) -> Delivery:
        _, since, emission = self._links.take(self._ids[proxy])
        sent = self.engine.now - max(0.0, time.perf_counter() - since)
        return Delivery(
            {port: unpacked(parts) for port, parts in emission.batches.items()},
            {port: max(at, emission.frontiers.get(port, at)) for port, at in proxy.outputs.frontiers.items()},
            sent,
            sent - emission.age,
            sent - emission.lag,
            emission.is_last,
            emission.has_retired,
        )

    def barred(self, held: set[Node], awaited: set[Node], is_shut: bool) -> set[Node]:
        """To bar a proxy bars its sources in the end, so it is not barred if a merge anywhere waits for any of them."""
        wanted = self._awaited | {node.name for node in awaited}
        barred = {each for node in self._ids if node.is_blocked for each in node.lineage}
        if not is_shut:
            for node in held:
                if wanted.isdisjoint(each.name for each in (node.lineage if node.is_proxy else [node])):
                    barred.add(node)
        return barred

    # What the worker asks and tells

    @property
    def is_drained(self) -> bool:
        return not any(
            self._links.inbox(self._ids[node]) if node.is_proxy else node.inbox.tasks or node.job
            for node in self.engine.live_nodes()
        )

    @property
    def has_ended(self) -> bool:
        is_waiting = any(map(self.is_local, self.engine.plan.waiting))
        return not is_waiting and all(node.is_finished or node.is_proxy for node in self.engine.live_nodes())

    @property
    def own_lag(self) -> float:
        """How long the oldest rows have waited, in this worker's queues or to be sent."""
        head = self.engine.scheduler.head()
        return max(self._links.longest_wait(), 0.0 if head is None else self.engine.now - head.next_message.due)

    def awaited(self) -> set[str]:
        """The boxes that a merge on this worker is waiting for."""
        return {node.name for node in self.engine.awaited_nodes()}

    def update(self, awaited: frozenset[str], lag: float) -> None:
        """Take what the coordinator has gathered from all the workers."""
        self._awaited, self.lag = awaited, lag

    def update_proxies(self, frontiers: Mapping[str, dict[str, int]], ended: Collection[str]) -> None:
        for name, node in self.engine.nodes_and_proxies.items():
            if node.is_proxy:
                self.engine.reader.update_proxy(node, frontiers.get(name), has_ended=name in ended)

    def place(self, sites: Mapping[str, str]) -> None:
        """Say where the boxes will run that an edit is about to start."""
        self._sites |= sites

    def move(self, name: str, worker: str) -> Node | None:
        """Nothing may be queued anywhere. If the box comes here, this returns its node, which is yet to be restored."""
        node = self.engine.nodes_and_proxies[name]
        self._sites[name] = self._workers[node] = worker
        if not node.is_proxy or worker == self._here:
            self.engine.relocate(node)
        return None if node.is_proxy else node

    def _destinations(self, node: Node) -> dict[str, set[str]]:
        """The other workers that read a node, and which of its outputs each reads."""
        found: dict[str, set[str]] = {}
        for port, edges in node.edges.readers.items():
            for edge in edges:
                if edge.node.is_proxy:
                    found.setdefault(self._workers[edge.node], set()).add(port)
        return found


class _ProxySource(Source[Params]):
    """A proxy as the intake sees it. Rows that began at a paced source join the queues at once, as they would there."""

    def __init__(self, proxy: Node, inbox: deque[Received]) -> None:
        super().__init__(Params(), proxy.box.site)
        self._inbox, self.streams = inbox, {"rows": None}  # type: ignore[dict-item]
        sources = [it.box for it in proxy.lineage if isinstance(it.box, Source)]
        self.pushes = any(it.pushes or it.pacing.rate or it.pacing.load for it in sources)
        self._can_wait = all(it.can_wait for it in sources)

    @property
    def can_wait(self) -> bool:
        return self._can_wait

    def ready_at(self, now: float) -> float:
        return now - max(0.0, time.perf_counter() - self._inbox[0].since) if self._inbox else math.inf
