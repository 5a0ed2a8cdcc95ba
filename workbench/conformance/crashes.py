"""Runs that crash and resume, on a virtual clock."""

import math
from collections import defaultdict
from collections.abc import Callable
from pathlib import Path
from typing import Any

from workbench.conformance.bench import Clock, Recording
from workbench.core.box.box import Ending, Occasion
from workbench.core.box.roles import ReadsFiles
from workbench.core.checkpoints.checkpointer import Checkpointer, Checkpoints
from workbench.core.checkpoints.earlier_defaults import as_in
from workbench.core.engine.engine import Engine
from workbench.core.flow.compiler import Plan, compile_flow
from workbench.core.rows.batch import Batch


def as_resumed(plan: Plan, asked: Checkpoints) -> Plan:
    """The plan with the defaults and the columns of the run that it would resume, checked."""
    flow, kept = as_in(asked.edition(), plan.flow, plan.catalog), asked.kept_columns()
    has_changed = (
        flow != plan.flow or any(isinstance(plan.boxes.get(name), ReadsFiles) for name in kept) or plan.problems
    )
    return (compile_flow(flow, plan.catalog, occasion=Occasion(kept=kept)) if has_changed else plan).checked()


class Story:
    """Runs of one flow on one folder. Each recording begins with what the runs before emitted up to its checkpoint."""

    def __init__(self, plan: Callable[[], Plan], folder: Path) -> None:
        self._plan, self._folder = plan, folder
        self._emitted: dict[str, list[Batch]] = defaultdict(list)

    def run(
        self,
        *,
        saves_at: float = math.inf,
        crashes_at: float = math.inf,
        stops_at: float = math.inf,
        tick: float = 0.0,
        afresh: bool = False,
        **options: Any,
    ) -> Recording:
        """The moments are in rows read. At a crash, the boxes let go of their files and tidy nothing."""
        asked, clock, ending = Checkpoints(self._folder, math.inf, afresh=afresh), Clock(tick), Ending.SUSPENDED
        keeping = Checkpointer(asked, plan := as_resumed(self._plan(), asked))
        run = Recording(engine := Engine(plan, clock=clock, origin=keeping.origin, **options))
        try:
            list(engine.open())
            keeping.begin(engine)
            run.batches = self._emitted = self._up_to_checkpoint(engine)
            while engine.rows < min(crashes_at, stops_at) and (wait := engine.step()) is not None:
                clock.time += wait + 1e-12
                if engine.rows >= saves_at:
                    keeping.make_due()
                    saves_at = math.inf
                keeping.tend(engine)
            if engine.rows >= stops_at:
                keeping.save_at_stop(engine)
            ending = Ending.STOPPED if engine.rows >= stops_at else Ending.DONE if engine.rows < crashes_at else ending
        finally:
            try:
                engine.close(ending)
            finally:
                keeping.end(None if ending is Ending.SUSPENDED else engine)
        return run

    def _up_to_checkpoint(self, engine: Engine) -> dict[str, list[Batch]]:
        kept: dict[str, list[Batch]] = defaultdict(list)
        for node in engine.nodes.values():
            for port, stream in node.box.streams.items():
                kept[stream.name] = self._emitted[stream.name][: node.outputs.batches[port]]
        return kept
