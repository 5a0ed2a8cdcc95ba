"""Runs that crash and resume, on a virtual clock."""

import math
from collections import defaultdict
from collections.abc import Callable
from pathlib import Path
from typing import Any

from workbench.conformance.bench import Clock, Recording
from workbench.core.box.box import Ending
from workbench.core.checkpoints.checkpointer import Checkpointer, Checkpoints
from workbench.core.checkpoints.earlier_defaults import EDITION, as_in
from workbench.core.checkpoints.edited import Edit
from workbench.core.engine.engine import Engine
from workbench.core.flow.compiler import Plan
from workbench.core.rows.batch import Batch


def as_resumed(plan: Plan, asked: Checkpoints) -> tuple[Plan, Edit | None]:
    """As `plan_for`, with the defaults of the run that it would resume."""
    if not asked.kept_columns() and asked.edition() == EDITION:
        return plan.checked(), None
    return asked.plan_for(as_in(asked.edition(), plan.flow, plan.catalog), plan.catalog)


class Story:
    """Runs of one flow on one folder. Each recording begins with what the runs before emitted up to its checkpoint."""

    def __init__(self, plan: Callable[[], Plan], folder: Path) -> None:
        self._plan, self._folder = plan, folder
        self.notes: list[str] = []
        """How the last run began."""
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
        plan, edit = as_resumed(self._plan(), asked)
        keeping = Checkpointer(asked, plan, edit)
        run = Recording(engine := Engine(plan, clock=clock, origin=keeping.origin, **options))
        try:
            list(engine.open())
            keeping.begin(engine)
            self.notes = keeping.notes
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
