"""Running an engine to its end on a virtual clock, and keeping all that it emits."""

from collections import defaultdict
from collections.abc import Callable
from typing import Any

import pyarrow as pa

from workbench.core.box.box import Box, Ending
from workbench.core.engine.engine import Engine
from workbench.core.engine.node import Node
from workbench.core.rows.batch import Batch, Stream


class Clock:
    """A virtual clock. With a `tick`, every look at it takes that long, so that boxes have a cost."""

    def __init__(self, tick: float = 0.0) -> None:
        self.time, self.tick = 0.0, tick

    def __call__(self) -> float:
        self.time += self.tick
        return self.time


def drive(
    engine: Engine,
    clock: Clock | None = None,
    after_step: Callable[[], object] = lambda: None,
    until: Callable[[], bool] = lambda: False,
) -> None:
    """Open an engine, step it to its end and close it. If any source is paced, this needs the engine's `clock`."""
    ending = Ending.FAILED
    try:
        list(engine.open())
        while not until() and (wait := engine.step()) is not None:
            if wait:
                assert clock is not None
                clock.time += wait + 1e-12
            after_step()
        ending = Ending.STOPPED if until() else Ending.DONE
    finally:
        engine.close(ending)


class Recording:
    """All that an engine has emitted, indexed by stream, as an `on` spells it."""

    def __init__(self, engine: Engine) -> None:
        self.engine = engine
        self.batches: dict[str, list[Batch]] = defaultdict(list)
        engine.listeners.append(self._hear)

    def _hear(self, node: Node, port: str, batch: Batch) -> None:
        if "." not in node.name:  # the hidden nodes that play the past have a dot
            self.batches[node.box.streams[port].name].append(batch)

    @property
    def streams(self) -> dict[str, Stream]:
        return {s.name: s for node in self.engine.nodes.values() for s in node.box.streams.values()}

    def __getitem__(self, stream: str) -> pa.Table:
        rows = [batch.rows for batch in self.batches[stream]]
        return pa.Table.from_batches(rows, None if rows else self.streams[stream].schema)

    def windows(self, stream: str) -> list[tuple[int, ...]]:
        return [tuple(window) for batch in self.batches[stream] for window in batch.windows.tolist()]

    def box(self, name: str) -> Box[Any]:
        return self.engine.nodes[name].box
