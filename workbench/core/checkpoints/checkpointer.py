"""A run's checkpoints: what it starts from, and when the next is due."""

import secrets
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from workbench.core.base.errors import FlowError, Problem, RunError
from workbench.core.base.figures import count
from workbench.core.box.box import RUN, Catalog, Occasion
from workbench.core.box.roles import Connects, LogRoom, ReadsFiles, Recovers, WritesFiles, as_role, why_unsavable
from workbench.core.box.source import Source
from workbench.core.checkpoints import resuming
from workbench.core.checkpoints.claims import Claims
from workbench.core.checkpoints.cuts import Cut, Cuts
from workbench.core.checkpoints.earlier_defaults import EDITION
from workbench.core.checkpoints.edited import Edit, edit_since
from workbench.core.checkpoints.likeness import outline, types_in
from workbench.core.checkpoints.resuming import Growth, Start
from workbench.core.checkpoints.store import DEFAULT_QUOTA, CannotResume, Damaged, Head, Store, newest_head
from workbench.core.engine.engine import Engine
from workbench.core.engine.node import Node
from workbench.core.flow.compiler import Plan, compile_flow
from workbench.core.flow.flow import Flow

DEFAULT_SECONDS = 10.0

_LOGS_IN_QUOTA = 10
"""The log of each source may take this fraction of the checkpoints' quota, beside them."""

_SHARE = 0.04
"""Checkpoints come less often than asked if they would take more of the time than this."""


class Checkpoints(NamedTuple):
    """What the analyst asks for. With `afresh`, those in the folder are discarded."""

    folder: Path
    seconds: float = DEFAULT_SECONDS
    quota: int = DEFAULT_QUOTA
    afresh: bool = False

    def edition(self) -> int:
        """Of the defaults that a run on this folder is to have."""
        head = None if self.afresh else newest_head(self.folder)
        return head.edition if head else EDITION

    def kept_columns(self) -> dict[str, dict[str, str]]:
        """For the `Occasion` of a run on this folder."""
        head = None if self.afresh else newest_head(self.folder)
        return {name: types_in(head.boxes[name].columns) for name in head.sources if name in head.boxes} if head else {}

    def plan_for(self, flow: Flow, catalog: Catalog, occasion: Occasion = RUN) -> tuple[Plan, Edit | None]:
        """The plan that a run on this folder is to open, and the edit that then makes it this flow, if it needs one."""
        occasion = replace(occasion, kept=self.kept_columns())
        head = None if self.afresh else newest_head(self.folder)
        edit = edit_since(head, flow, catalog, occasion) if head else None
        return edit.earlier if edit else compile_flow(flow, catalog, occasion=occasion).checked(), edit

    def check(self, plan: Plan) -> None:
        """Raises FlowError if the plan's checkpoints cannot be kept here."""
        if problems := unsavable(plan):
            raise FlowError(*problems)
        for name, box in plan.known.items():
            lock = self.folder.resolve() / "lock"
            if as_role(box, ReadsFiles).would_read(lock) or as_role(box, WritesFiles).would_write(lock):
                raise FlowError(f"{self.folder} cannot hold checkpoints, because {name} uses its files")


def unsavable(plan: Plan) -> list[Problem]:
    reasons = {
        name: why_unsavable(plan.catalog[spec.run], spec.using, plan.catalog) for name, spec in plan.flow.boxes.items()
    }
    return [Problem(name, f"cannot be saved in a checkpoint, since {why}") for name, why in reasons.items() if why]


class Keeping:
    """What checkpointing has in common on one machine and on many. `notes` say how the run began."""

    def __init__(self, asked: Checkpoints, plan: Plan, *, lasts: bool = True) -> None:
        asked.check(plan)
        self.store = Store(asked.folder, asked.quota, afresh=asked.afresh)
        self.notes: list[str] = []
        self.saved_at: float | None = None
        self._asked, self.lasts = asked, lasts
        self._token, self._edition = secrets.token_hex(4), asked.edition()
        self._number: int | None = None
        self._due = 0.0

    def start(self, plan: Plan, growth_of: Callable[[str, bytes], Growth], edit: Edit | None = None) -> Start:
        store = self.store
        with self.explained():
            if self.saved_at is None:
                self._number, self.notes = resuming.choose(store, plan, growth_of, edit)
            else:  # a worker has been lost
                self._number = max(store.heads)
            if self._number is None:
                return Start(self._token, self.lasts, discarded=self._discarded(plan))
            states = store.states(self._number)
        self._token = (head := store.heads[self._number]).token
        at_end = ", where the last run ended. To run them again, start afresh" if head.is_final else ""
        self.notes = [f"Resumed after {count(head.rows, 'row')}{at_end}.", *self.notes]
        claims = Claims.of(head, extents := store.extents(), head.flow["boxes"])
        return Start(self._token, self.lasts, head, states, store.fetch, extents, claims, edit=edit)

    def _discarded(self, plan: Plan) -> Claims | None:
        if not (heads := list(self.store.last_heads())):
            return None
        return Claims.of(next(filter(None, heads), None), self.store.extents(), outline(plan)["boxes"])

    def commit_to_start(self) -> None:
        self.store.go_on_from(self._number)

    def remarks(self, problems: Sequence[Problem]) -> tuple[str, ...]:
        if self.lasts and any(problem.box for problem in problems):
            return (*self.notes, "No checkpoint is saved after a box has failed.")
        return tuple(self.notes)

    def is_due(self, now: float) -> bool:
        return now >= self._due

    def make_due(self) -> None:
        self._due = 0.0

    def forget(self) -> None:
        """The flow has become one that cannot be saved."""
        self.store.go_on_from(None)

    def save(self, cut: Cut, plan: Plan) -> None:
        head = Head(
            token=self._token,
            edition=self._edition,
            flow=outline(plan),
            seconds=cut.seconds,
            rows=cut.rows,
            has_begun=cut.has_begun,
            is_final=cut.is_final,
            sources=[name for name in cut.boxes if isinstance(plan.boxes[name], Source)],
            boxes=cut.boxes,
        )
        began = time.perf_counter()
        self.store.add(head, cut.states)
        cost = cut.cost + time.perf_counter() - began
        self.saved_at, self._due = cut.seconds, cut.seconds + max(self._asked.seconds, cost / _SHARE)

    def close(self, extents: Mapping[str, int]) -> None:
        self.store.note_extents(extents)
        self.store.close()

    @contextmanager
    def explained(self) -> Iterator[None]:
        try:
            yield
        except CannotResume as error:
            cure = "start afresh" if isinstance(error, Damaged) else "undo that, or start afresh"
            cure = f"so the run cannot resume from {self.store.folder}; {cure}"
            *others, last = error.problems
            raise CannotResume(*others, Problem(last.box, f"{last.message}, {cure}", last.field)) from error


class Checkpointer(Keeping):
    """The checkpoints of a run on one engine, which must be made with this `origin`. Used on that engine's thread."""

    def __init__(self, asked: Checkpoints, plan: Plan, edit: Edit | None = None) -> None:
        def growth_of(name: str, state: bytes) -> Growth:
            source = plan.boxes[name]
            assert isinstance(source, Source)
            return resuming.growth_since(source, state)

        super().__init__(asked, plan)
        self._cuts: Cuts | None = None
        self._boxes = 0
        try:
            self.origin = self.start(plan, growth_of, edit)
        except BaseException:
            self.store.close()
            raise
        self.origin.logs = self._logs = LogRoom(asked.folder / "logs", asked.quota // _LOGS_IN_QUOTA, asked.afresh)

    def begin(self, engine: Engine, admit: Callable[[Plan], None] = lambda plan: None) -> None:
        """Call this once the engine is open. The first checkpoint precedes any row, so all output can be undone.

        `admit` may refuse the plan of a flow that has been edited.
        """

        def at_end(node: Node) -> None:
            sources = [it for it in engine.nodes.values() if isinstance(it.box, Source)]
            goes_on = isinstance(node.box, Source) and node.box.live and node.box.asks_for_checkpoint
            cuts.begin(is_final=not goes_on and all(it.is_finished or it is node for it in sources))
            engine.reader.end_source(node)

        if self.origin.head is not None:
            _fail_if_out_of_reach(engine)
        with self.explained():
            restored = self.origin.restore_sources(engine) + self.origin.restore_others(engine)
            self.origin.take_back(engine)
            if edit := self.origin.edit:
                self._asked.check(plan := engine.revise(edit.flow).plan)
                admit(plan)
            self.commit_to_start()
            resuming.go_on(restored)
        if edit:
            self._apply(edit, engine)
        cuts = self._cuts = Cuts(engine, self.store.keep, lambda cut: self.save(cut, engine.plan))
        engine.reader.at_end = at_end
        self.origin.logs = self._logs._replace(is_afresh=False)
        self.tend(engine)
        engine.restart_clock()

    def _apply(self, edit: Edit, engine: Engine) -> None:
        """The boxes that leave do their last work now. A fault in that may be just what the edit mends."""
        self.origin.states.clear()
        self.origin.edit = None
        engine.empty_sources(edit.replaced)
        revision = engine.revise(edit.flow)
        self.notes.append(f"The flow has been edited since. {revision.in_words()}")
        engine.apply(revision)
        engine.shut_intake()
        while engine.scheduler.head():
            engine.step()
        engine.shut_intake(False)
        for name in [name for name in engine.failures if name not in engine.plan.flow.boxes]:
            self.notes.append(f"What a box held from before the edit is lost: {engine.failures.pop(name)}.")

    def tend(self, engine: Engine) -> None:
        """Call this between steps. A checkpoint is also due when boxes have joined or left."""
        cuts = self._cuts
        assert cuts is not None
        cuts.advance()
        if not cuts.is_busy and (self.is_due(engine.now) or len(engine.nodes) != self._boxes) and cuts.begin():
            self._boxes = len(engine.nodes)

    def after_edit(self) -> None:
        assert self._cuts is not None
        self._cuts.drop()
        self.make_due()

    def save_at_stop(self, engine: Engine, gives_up: Callable[[], bool] = lambda: False) -> None:
        """Deal with the rows that are queued, and take in no more."""
        cuts = self._cuts
        assert cuts is not None
        engine.shut_intake()
        cuts.begin()
        while cuts.is_busy and not gives_up():
            engine.step()
            cuts.advance()
        if cuts.is_busy:
            self.notes.append("The queues were not dealt with in time, so the last checkpoint is an earlier one.")

    def end(self, engine: Engine | None) -> None:
        """Call this once the engine is closed."""
        self.close(extents_of(engine) if engine and self._cuts else {})
        self._cuts = None


def _fail_if_out_of_reach(engine: Engine) -> None:
    """A server that is away, or a port that is taken, may pass. So it fails a resume, and does not refuse the flow."""
    boxes = [engine.plan.boxes.get(name or "") for name in engine.failures]
    if boxes and all(box is not None and as_role(box, Connects).is_networked for box in boxes):
        raise RunError(next(iter(engine.failures.values())))


def extents_of(engine: Engine) -> dict[str, int]:
    boxes = {name: as_role(node.box, Recovers) for name, node in engine.nodes.items()}
    extents = {name: box.extent() for name, box in boxes.items() if box.recovery}
    return {name: extent for name, extent in extents.items() if extent is not None}
