"""The engine on one worker: it sends what its boxes emit to the workers that read it, and plays back what they send."""

import time
from collections import Counter
from collections.abc import Mapping
from typing import Any

from workbench.core.base.errors import Problem
from workbench.core.box.box import Batches
from workbench.core.engine.engine import Engine
from workbench.core.engine.intake import Feed
from workbench.core.engine.node import Node
from workbench.core.flow.compiler import Plan
from workbench.core.history.spill import packed, unpacked
from workbench.core.rows.batch import END
from workbench.distributed.ghosts import Ghost, PartCircuit, PartIntake
from workbench.distributed.links import Emission, Links


class PartEngine(Engine):
    """`nodes` has only its own boxes. `bytes_out` counts what each of their outputs has given to readers."""

    _circuit: PartCircuit
    _intake: PartIntake

    def __init__(
        self, plan: Plan, links: Links, here: str, workers: Mapping[str, str], peers: list[str], **options: Any
    ) -> None:
        self.bytes_out: Counter[tuple[str, str]] = Counter()
        self._links, self._here, self._workers, self._peers = links, here, workers, peers
        super().__init__(plan, **options)
        self._circuit.retired = self._tell_of_retirement

    @property
    def nodes(self) -> dict[str, Node]:
        return {name: node for name, node in self._circuit.nodes.items() if not node.is_remote}

    @property
    def is_drained(self) -> bool:
        return not any(node.queue or node.job or (isinstance(node, Ghost) and node.inbox) for node in self._alive)

    @property
    def has_ended(self) -> bool:
        is_waiting = any(map(self._circuit.is_here, self.plan.waiting))
        return not is_waiting and all(node.is_finished or node.is_remote for node in self._alive)

    @property
    def lag(self) -> float:
        """How long the oldest rows have waited, in its queues or to be sent."""
        head = self.scheduler.head()
        return max(self._links.longest_wait(), 0.0 if head is None else self.now - head.next_parcel.due)

    def awaited(self) -> set[str]:
        return {node.name for node in self._intake.held_and_awaited()[1]}

    def hear_awaited(self, names: frozenset[str]) -> None:
        self._intake.awaited = names

    def hear_failure(self, problem: Problem) -> None:
        """Of a box on another worker."""
        if problem.box in self.plan.flow.boxes and problem.box not in self.failures:
            self._circuit.give_up(problem)
        self.failures.setdefault(problem.box, problem)

    def hear_standing(self, frontiers: Mapping[str, Mapping[str, int]], ended: set[str]) -> None:
        """A ghost that nothing here reads has been sent nothing."""
        for name, node in self._circuit.nodes.items():
            if node.is_remote:
                node.frontiers = dict(frontiers.get(name, node.frontiers))
                if name in ended:
                    node.frontiers, node.is_finished = dict.fromkeys(node.frontiers, END), True
                    self._intake.remove(node)

    def place(self, workers: Mapping[str, str]) -> None:
        """The boxes that an edit is about to start."""
        self._circuit.workers |= workers

    def move(self, name: str, worker: str) -> Node | None:
        return self._circuit.move(name, worker)

    def _wire(self, plan: Plan, batch_rows: int, caught_up: set[str]) -> tuple[PartIntake, PartCircuit]:
        intake, where = PartIntake(batch_rows, self.queues), (self._links, self._here, self._workers)
        return intake, PartCircuit(plan, self.queues, intake, self.began, caught_up, *where)

    @property
    def _alive(self) -> list[Node]:
        return [node for node in self._circuit.working if node.is_retiring or node.name not in self.halted]

    def _look_around(self, now: float) -> None:
        super()._look_around(now)
        keys, links, fed = self._circuit.keys, self._links, {feed.node for feed in self._intake.feeds}
        for node, key in keys.items():
            if not node.is_remote:
                node.block(any(links.is_clogged(key, peer) for peer in _destinations(node)))
            elif node not in fed:  # it has ended or been halted
                while links.inboxes[key]:
                    links.take(key)
        self._intake.clogged = frozenset(node for node in keys if node.is_blocked)

    def _read(self, feed: Feed, head: Node | None) -> None:
        if not (ghost := feed.node).is_remote:
            super()._read(feed, head)
            return
        letter = self._links.take(self._circuit.keys[ghost])
        emission, sent_at = letter.emission, self.now - max(0.0, time.perf_counter() - letter.since)
        self.arrivals += 1
        ghost.stamp, ghost.is_paced, ghost.arrived = (self.arrivals,), feed.is_paced, sent_at - emission.lag
        if emission.has_retired:
            self._circuit.retire_ghost(ghost)
            return
        ghost.frontiers = {port: max(at, emission.frontiers[port]) for port, at in ghost.frontiers.items()}
        output = {port: unpacked(parts) for port, parts in emission.batches.items()}
        self._queue(ghost, output, sent_at - emission.age)
        for listener in self.arrival_listeners:
            listener(ghost, sent_at, 0.0, output)
        if emission.is_last:
            ghost.is_finished = True
            self._intake.remove(ghost)
            if ghost.is_retiring:
                self._circuit.retire(ghost)
        else:
            self._ask(feed, self.now)
        self._keep_budget()

    def _emit(self, node: Node, output: Batches, due: float) -> int:
        filled = {port: batch for port, batch in output.items() if not batch.is_empty}
        for port, batch in filled.items():
            self.bytes_out[node.name, port] += batch.nbytes if node.readers[port] else 0
        if (destinations := _destinations(node)) and (filled or node.job is None):
            frontiers = dict(node.frontiers)
            if node.job is not None:
                frontiers |= {port: batch.last_position for port, batch in filled.items()}
            parts = {port: packed(filled[port]) for port in filled.keys() & set().union(*destinations.values())}
            ages, is_last = (self.now - due, self.now - node.arrived), node.is_finished and node.job is None
            for peer, ports in destinations.items():
                own = {port: parts[port] for port in parts if port in ports}
                self._links.send(peer, Emission(self._circuit.keys[node], own, frontiers, *ages, is_last))
        return super()._emit(node, output, due)

    def _tell_of_retirement(self, node: Node) -> None:
        for peer in self._peers:
            self._links.send(peer, Emission(self._circuit.keys[node], {}, {}, 0.0, 0.0, has_retired=True))


def _destinations(node: Node) -> dict[str, set[str]]:
    """The other workers that read it, and which of its outputs."""
    found: dict[str, set[str]] = {}
    for port, readers in node.readers.items():
        for reader in readers:
            if isinstance(reader.node, Ghost):
                found.setdefault(reader.node.worker, set()).add(port)
    return found
