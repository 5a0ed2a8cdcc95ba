"""Passing the analyst's edits on to the run."""

import time
from dataclasses import replace
from operator import is_

from workbench.core.base.errors import Problem
from workbench.core.flow.flow import Flow
from workbench.core.run.snapshot import Snapshot
from workbench.core.run.steerable import Steerable
from workbench.gui.editing.document import FlowDocument, Version
from workbench.gui.editing.drawing import wired_boxes


class LiveEdits:
    """Sends a run one edit at a time. `refusal` says why the run could not take the last one.

    A run knows each box by the name that it first had there, so that a change of name restarts nothing.
    """

    def __init__(self, document: FlowDocument, run: Steerable) -> None:
        self.refusal: tuple[Problem, ...] = ()
        self._document, self._run = document, run
        self._sent: Version | None = None
        self._offered = _substance(document.flow)
        self._count, self._sent_at = 0, 0.0

    @property
    def waited(self) -> float:
        """The seconds for which the run has had an edit that it has yet to take, or 0."""
        return 0.0 if self._sent is None else time.perf_counter() - self._sent_at

    def offer(self, ran: Version, snapshot: Snapshot, *, again: bool = False) -> None:
        """Send what has changed since the run was last told, if anything has."""
        document = self._document
        if (
            self._sent is not None
            or not snapshot.boxes
            or (all(map(is_, self._offered, _substance(document.flow))) and not again)
        ):
            return
        self._offered, self.refusal = _substance(document.flow), ()
        if document.changed_since(ran):
            self._sent, self._count = _under_old_names(document, ran), self._count + 1
            self._sent_at = time.perf_counter()
            flow = _without_new_strays(self._sent.flow, {*snapshot.boxes, *snapshot.waiting})
            self._run.edit(document.restrained(flow), document.catalog)

    def outcome(self, snapshot: Snapshot) -> Version | None:
        """The flow that now runs, if this snapshot is the first to show it."""
        if self._sent is None or snapshot.edits < self._count:
            return None
        sent, self._sent = self._sent, None
        now = {then: name for name, then in self._document.names_in(sent).items()}
        self.refusal = tuple(replace(each, box=now.get(each.box or "", each.box)) for each in snapshot.refusal)
        return None if self.refusal else sent


def _substance(flow: Flow) -> tuple[object, ...]:
    return flow.boxes, flow.aggregates, flow.model_types


def _under_old_names(document: FlowDocument, ran: Version) -> Version:
    (flow, identities, moves), names = document.version, document.names_in(ran)
    for name in (name for name in flow.boxes if name not in names):
        names[name] = Flow(dict.fromkeys(names.values(), flow.boxes[name])).free_name(name)
    catalog = document.catalog
    boxes = {names[name]: spec.after_renaming(names, catalog) for name, spec in flow.boxes.items()}
    return Version(replace(flow, boxes=boxes), {names[name]: it for name, it in identities.items()}, moves)


def _without_new_strays(flow: Flow, running: set[str]) -> Flow:
    """The flow without boxes that have just been dropped. Even a source waits for its first arrow."""
    wanted = running | wired_boxes(flow)
    return replace(flow, boxes={name: spec for name, spec in flow.boxes.items() if name in wanted})
