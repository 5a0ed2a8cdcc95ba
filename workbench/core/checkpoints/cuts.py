"""Taking a consistent cut of a running flow, without holding it up.

A cut falls after one arrival. The sources are saved there and then. Whatever k is, a box takes its work in the order
of arrivals, so it is saved just before its first work of a later one, or once no earlier work is left anywhere.
Nothing that is queued needs saving: it is either dealt with before the cut is complete, or read again after a resume.
"""

import time
from collections.abc import Callable
from dataclasses import dataclass, field

from workbench.core.base.errors import Problem, RunError
from workbench.core.base.state_tree import snapshot
from workbench.core.box.roles import Recovers, as_role
from workbench.core.box.source import Source
from workbench.core.checkpoints.likeness import columns_of
from workbench.core.checkpoints.packing import Keep, pack
from workbench.core.checkpoints.store import Entry
from workbench.core.engine.engine import Engine
from workbench.core.engine.node import Node


@dataclass
class Cut:
    """A cut `is_final` if the last source is about to end. `cost` is the seconds that it has taken to make."""

    seconds: float
    rows: int
    has_begun: bool
    is_final: bool = False
    cost: float = 0.0
    boxes: dict[str, Entry] = field(default_factory=dict)
    states: dict[str, bytes] = field(default_factory=dict)

    def add(self, node: Node, keep: Keep) -> None:
        """Raises RunError."""
        began = time.perf_counter()
        try:
            as_role(node.box, Recovers).at_checkpoint(is_final=self.is_final)
            tree = {"box": snapshot(node.box), "node": snapshot(node.progress())}
            self.states[node.name], bulk = pack(tree, keep)
        except RunError:
            raise
        except Exception as error:
            raise RunError(Problem.of(node.name, error)) from error
        self.cost += time.perf_counter() - began
        recovery = as_role(node.box, Recovers).recovery
        self.boxes[node.name] = Entry(
            columns=columns_of(node.box),
            rows=node.meter.rows_in,
            has_ended=node.is_finished,
            bulk=bulk,
            claim=recovery.claim if recovery else None,
        )


class Cuts:
    """Each cut is handed to `complete`, in order. A cut that is under way at a failure or an edit is dropped."""

    def __init__(self, engine: Engine, keep: Keep, complete: Callable[[Cut], None]) -> None:
        self._engine, self._keep, self._complete = engine, keep, complete
        self._open: list[tuple[int, Cut, set[Node]]] = []
        self._when_saved: list[list[Callable[[], None]]] = []
        """For each open cut."""
        engine.before_work = self._before

    @property
    def is_busy(self) -> bool:
        return bool(self._open)

    def begin(self, *, is_final: bool = False) -> bool:
        """Returns false if there can be no cut just now."""
        engine = self._engine
        if not engine.is_settled:
            return False
        cut = Cut(engine.now if engine.reader.arrivals else engine.began, engine.rows, engine.has_begun, is_final)
        sources = [node for node in engine.nodes.values() if isinstance(node.box, Source)]
        for node in sources:
            cut.add(node, self._keep)
        self._when_saved.append([as_role(node.box, Recovers).when_saved() for node in sources])
        self._open.append(
            (engine.reader.arrivals, cut, {it for it in engine.nodes.values() if it.name not in cut.boxes})
        )
        self.advance()
        return True

    def advance(self) -> None:
        """Call this between steps."""
        if self._open and not self._engine.is_settled:
            self.drop()
        while self._open:
            arrival, cut, waiting = self._open[0]
            head = self._engine.scheduler.head()
            if cut.has_begun and head and head.key and head.key[0][0] <= arrival:
                return
            for node in sorted(waiting, key=lambda node: node.edges.rank):
                cut.add(node, self._keep)
            del self._open[0]
            when_saved = self._when_saved.pop(0)
            self._complete(cut)
            for call in when_saved:
                call()

    def drop(self) -> None:
        self._open.clear()
        self._when_saved.clear()

    def _before(self, node: Node) -> None:
        for arrival, cut, waiting in self._open:
            if node in waiting and node.key and node.key[0][0] > arrival:
                waiting.remove(node)
                cut.add(node, self._keep)
