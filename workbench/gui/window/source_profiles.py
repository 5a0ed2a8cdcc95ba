"""Keeps the profile of the selected source, which is made in the background whenever that source has changed."""

from functools import partial

from PySide6.QtCore import QObject, QTimer, Signal

from workbench.core.box.views import View
from workbench.gui.canvas.diagram import Diagram
from workbench.gui.editing.document import FlowDocument
from workbench.gui.editing.mending import target_of
from workbench.gui.editing.source_profile import Request, SourceProfile, can_profile, profiled
from workbench.gui.widgets.tasks import BackgroundTask
from workbench.models.profile.box import ProfileColumns
from workbench.sharing.extracts import as_read
from workbench.sharing.progress import Progress

_DELAY_MS = 100
"""A source that is selected only in passing is not read."""
_MOST_KEPT = 4


class SourceProfiles(QObject):
    """`box` is the selected source, if it can be profiled. Its profile is `found`, or else `status` says why not."""

    changed = Signal()
    _found_early = Signal(object, object)

    def __init__(self, document: FlowDocument, diagram: Diagram) -> None:
        super().__init__(document)
        self._document, self._diagram = document, diagram
        self.box: str | None = None
        self.found: SourceProfile | None = None
        self.status = ""
        self._is_outdated = False
        self._kept: dict[str, SourceProfile] = {}
        self._targets: dict[str, str | None] = {}
        self._asked: tuple[str, str | None] | None = None
        """The source as it is read, and the target."""
        self._task: BackgroundTask[SourceProfile | None] | None = None
        self._timer = QTimer(self, singleShot=True, interval=_DELAY_MS)
        self._timer.timeout.connect(self._start)
        self._found_early.connect(self._show_early)
        diagram.selected.connect(self._follow)
        document.checked.connect(self._follow)
        document.rank_wanted.connect(self._rank)

    def of(self, box: str | None) -> tuple[list[View], str]:
        """A box's profile, if it has one, and a line to go with it."""
        if box is None or box != self.box:
            return [], ""
        return ([self.found.view], self.found.words) if self.found else ([], self.status)

    @property
    def is_current(self) -> bool:
        """Whether what was `found` is of the source as it now stands."""
        return self._document.is_checked and not self._is_outdated

    @property
    def is_settled(self) -> bool:
        return self._document.is_checked and self._task is None and not self._timer.isActive()

    def close(self) -> None:
        self._stop()
        self._kept, self.found, self._asked = {}, None, None

    def _stop(self) -> None:
        self._timer.stop()
        if self._task is not None:
            self._task.cancel()
            self._task = None

    def _rank(self, box: str, target: str | None) -> None:
        """A profile box keeps its target in the flow, and a source only for as long as the flow is open."""
        flow = self._document.flow
        if flow.boxes[box].run == ProfileColumns.name:
            ranked = flow.without_param(box, "target") if target is None else flow.with_param(box, "target", target)
            self._document.edit("set target", ranked)
        else:
            self._targets[box] = target
            self._follow()

    def _follow(self) -> None:
        """The last profile stays on show while the same source is read again after an edit."""
        document, box = self._document, self._diagram.selection()
        flow, findings = document.flow, document.findings
        if box == self.box and not document.is_checked:
            return
        asked = None
        if box is not None and box in flow.boxes and document.is_checked and can_profile(flow, findings, box):
            asked = repr((box, as_read(flow.boxes[box]), flow.folder)), self._target_for(box)
        if asked != self._asked:
            self._stop()
            self._is_outdated = asked is not None and self.found is not self._kept.get(asked[0]) and box == self.box
            if asked is None or box != self.box:
                self.found = self._kept.get(asked[0]) if asked else None
            self.box, self._asked, self.status = box if asked else None, asked, "Profiling…" if asked else ""
            if asked:
                self._timer.start()
            self.changed.emit()

    def _target_for(self, box: str) -> str | None:
        """The one that was chosen, or else that of the first model after the source."""
        if box in self._targets:
            return self._targets[box]
        flow, findings = self._document.flow, self._document.findings
        after = flow.graph(self._document.catalog).downstream(box)
        return next(filter(None, (target_of(flow, findings, name) for name in flow.boxes if name in after)), None)

    def _start(self) -> None:
        document, asked, box = self._document, self._asked, self.box
        if asked is None or box is None or not document.is_checked or box not in document.flow.boxes:
            self._asked = None  # so the next check asks again
            return
        flow, known = document.flow, self._kept.get(asked[0])
        request = Request(flow, box, next(iter(document.findings.outputs[box].values())), asked[1])

        def work(progress: Progress) -> SourceProfile | None:
            return profiled(request, known, progress, lambda early: self._found_early.emit(asked, early))

        self._task = BackgroundTask(self, work, partial(self._accept, asked), partial(self._fail, asked))

    def _show_early(self, asked: object, found: SourceProfile) -> None:
        if asked == self._asked and self._task is not None:
            self.found, self._is_outdated = found, False
            self.changed.emit()

    def _accept(self, asked: tuple[str, str | None], found: SourceProfile | None) -> None:
        if found is not None:
            self._kept.pop(asked[0], None)
            self._kept = dict([*self._kept.items(), (asked[0], found)][-_MOST_KEPT:])
        self._conclude(asked, found, "" if found else "It has no rows to profile.")

    def _fail(self, asked: object, reason: str) -> None:
        self._conclude(asked, None, f"It cannot be profiled: {reason}")

    def _conclude(self, asked: object, found: SourceProfile | None, status: str) -> None:
        if asked is self._asked:
            self._task, self.found, self.status, self._is_outdated = None, found, status, False
            self.changed.emit()
