"""Run, Pause and Stop, and the run that they control."""

from collections.abc import Callable
from dataclasses import replace

from PySide6.QtCore import QSize, Qt, QTimer, Signal
from PySide6.QtGui import QAction, QKeySequence
from PySide6.QtWidgets import QToolBar

from workbench.core.base.errors import FlowError
from workbench.core.box.views import Curves
from workbench.core.flow import trust
from workbench.core.flow.flow import Flow, Terms
from workbench.core.run.recent import EVERY_ROW
from workbench.core.run.snapshot import Snapshot
from workbench.core.run.steerable import Steerable
from workbench.distributed import new_run
from workbench.gui.editing.document import FlowDocument, Version
from workbench.gui.editing.drawing import without_strays
from workbench.gui.running.admission import Admission
from workbench.gui.running.file_pace import FilePace
from workbench.gui.running.live_edits import LiveEdits
from workbench.gui.running.setup import RunSetup
from workbench.gui.running.steering import Steering
from workbench.gui.widgets import dialogs, theme
from workbench.gui.widgets.focus import commit_typing

_POLL_MS = 10


def _only_curves(snapshot: Snapshot) -> Snapshot:
    """The snapshot with no views but its curves, so that its rows can be freed."""
    return replace(
        snapshot, views={box: [v for v in own if isinstance(v, Curves)] for box, own in snapshot.views.items()}
    )


class RunControls(QToolBar):
    """The toolbar that starts, pauses and stops a tab's run.

    `snapshot` is the newest from the current or last run, and `ran` is that run's flow, edits included.
    `shown` and `shown_version` are those of the last run that gave results, so a refused run erases none.
    `last` and `last_version` have the curves of the run before that. `runs` counts the runs that gave results.
    """

    updated = Signal()

    def __init__(self, document: FlowDocument) -> None:
        super().__init__("Run", movable=False, toolButtonStyle=Qt.ToolButtonStyle.ToolButtonTextBesideIcon)
        self.setIconSize(QSize(20, 20))
        self.snapshot: Snapshot | None = None
        self.shown = Snapshot()
        self.last: Snapshot | None = None
        self.runs = 0
        self.ran = self.shown_version = self.last_version = Version(Flow(), {}, 0)
        self._document = document
        self._run: Steerable | None = None
        self.edits: LiveEdits | None = None
        self._watched: tuple[str | None, ...] = ()
        self._is_paused = self._is_afresh = False
        self.setup = RunSetup(document, self)
        self.setup.afresh.triggered.connect(lambda: self.start(afresh=True))
        self.setup.changed.connect(self._show_state)
        self.run_action = self._action("Run", "play", "Ctrl+R", theme.SERIES[2])
        self.pause_action = self._action("Pause", "pause", "Ctrl+P", None)
        self.stop_action = self._action("Stop", "stop", "Ctrl+.", theme.SERIES[5])
        self.run_action.triggered.connect(lambda: self.start())
        self.pause_action.triggered.connect(self._pause)
        self.stop_action.triggered.connect(self._stop)
        self.pace = FilePace(document)
        self.addWidget(self.pace)
        self.addSeparator()
        self.steering = Steering(document.flow.terms)
        self.steering.changed.connect(self._steer)
        self.addWidget(self.steering)
        self._timer = QTimer(self, interval=_POLL_MS)
        self._timer.timeout.connect(self._poll)
        document.changed.connect(self._offer_edits)
        self._show_state()

    @property
    def is_running(self) -> bool:
        return self._run is not None

    @property
    def shows_this_run(self) -> bool:
        return self.shown_version is self.ran

    def watch(self, *boxes: str | None) -> None:
        self._watched = boxes
        if self._run is not None:
            names = self._document.names_in(self.ran)
            self._run.watch(*(names.get(box or "") for box in boxes))

    def in_full(self) -> Callable[[], Snapshot]:
        """A function that gives every box's results. It may wait for the engine, so call it on another thread."""
        run, shown = self._run, self.shown
        return run.in_full if run is not None and self.shows_this_run else lambda: shown

    def abandon(self) -> None:
        """Stop the run without waiting for it. It winds down by itself, and Python waits for its thread at exit."""
        self._stop()
        self._timer.stop()
        self._run, self.edits, self.snapshot, self.shown = None, None, None, Snapshot()

    def _action(self, text: str, icon: str, shortcut: str, colour: str | None) -> QAction:
        action = self.addAction(theme.icon(icon, colour), text)
        action.setShortcut(QKeySequence(shortcut))
        action.setToolTip(f"{text} ({action.shortcut().toString(QKeySequence.SequenceFormat.NativeText)})")
        return action

    def start(self, *, afresh: bool = False) -> None:
        """Start a run, or resume a paused one. With `afresh`, the checkpoints are discarded first."""
        if self._run is None:
            commit_typing()
            self._document.recheck()
            self.ran, self._is_afresh = self._document.version, afresh
            self._admission = Admission(self._document)
            self._run = new_run(
                self._document.restrained(without_strays(self.ran.flow)),
                self._document.catalog,
                self.setup.cluster,
                checkpoints=self.setup.checkpoints(afresh=afresh),
                kept_rows=EVERY_ROW,
                forecasts=True,
                admit=self._admission.admit,
            )
            self.edits = LiveEdits(self._document, self._run)
            self._run.watch(*self._watched)
            self._run.start()
            self._timer.start()
        self._run.pause(False)
        self._is_paused = False
        self._show_state()
        self._poll()

    def _pause(self) -> None:
        if self._run is not None:
            self._run.pause(True)
            self._is_paused = True
            self._show_state()

    def _stop(self) -> None:
        if self._run is not None:
            self._run.stop()

    def set_terms(self, terms: Terms) -> None:
        self.steering.show_terms(terms)
        self._steer(terms)

    def _steer(self, terms: Terms) -> None:
        self._document.set_terms(terms)
        if self._run is not None:
            self._run.steer(terms)

    def _poll(self) -> None:
        if self._run is None or self._run.snapshot is self.snapshot:
            return
        self.snapshot = self._run.snapshot
        if self.edits is not None and (edited := self.edits.outcome(self.snapshot)):
            self.ran = self.shown_version = edited
            self.watch(*self._watched)
        if self.snapshot.boxes:
            if not self.shows_this_run:
                self.runs += 1
                self.last = _only_curves(self.shown) if self.shown.boxes else None
                self.last_version = self.shown_version
            self.shown, self.shown_version = self.snapshot, self.ran
        if self.snapshot.state.is_over:
            self._run.join()
            self._run = self.edits = None
            self._timer.stop()
        self._show_state()
        self._offer_edits()
        self.updated.emit()
        if self._run is None or (self.edits is not None and self.edits.refusal):
            self._ask_permission()

    def _ask_permission(self) -> None:
        asked, self._admission.to_ask, was_running = self._admission.to_ask, {}, self.is_running
        if asked and dialogs.may_reach(self, list(asked.values())):
            try:
                trust.allow(self._document.path, asked)
            except FlowError as error:
                dialogs.tell(self, str(error))
                return
            if was_running:
                self._offer_edits(again=True)
            else:
                self.start(afresh=self._is_afresh)

    def _offer_edits(self, *, again: bool = False) -> None:
        if self.edits is not None and self.shows_this_run:
            self._admission.follow(self._document)
            self.edits.offer(self.ran, self.shown, again=again)

    def _show_state(self) -> None:
        self._is_paused &= self.is_running
        self.run_action.setEnabled(not self.is_running or self._is_paused)
        self.run_action.setText("Resume" if self._is_paused else "Run")
        self.pause_action.setEnabled(self.is_running and not self._is_paused)
        self.stop_action.setEnabled(self.is_running)
        self.setup.show_running(self.is_running)
        self.steering.show_run(self.shown, is_running=self.is_running)
