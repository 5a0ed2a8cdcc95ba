"""The open flows, after the start screen. Nothing here loses unsaved work."""

from collections.abc import Callable
from functools import partial
from itertools import count
from pathlib import Path

from PySide6.QtCore import QPointF, Qt, Signal
from PySide6.QtGui import QDragEnterEvent, QDropEvent, QIcon
from PySide6.QtWidgets import QTabBar, QTabWidget

from workbench.core.base.errors import FlowError
from workbench.core.base.figures import shortened
from workbench.core.base.files import same_file
from workbench.core.flow.flow import Flow
from workbench.core.run.snapshot import State
from workbench.documents import is_text, looks_like_flow
from workbench.gui.canvas.view import take_files
from workbench.gui.editing import recovery
from workbench.gui.editing.document import FlowDocument
from workbench.gui.storage import places
from workbench.gui.widgets import dialogs, theme
from workbench.gui.widgets.dialogs import Button
from workbench.gui.widgets.focus import commit_typing
from workbench.gui.widgets.tasks import with_progress
from workbench.gui.window.start import StartScreen
from workbench.gui.window.tab import FlowTab
from workbench.sharing.unpacking import is_archive, unpack

_RECOVERED = "These unsaved changes were recovered after the workbench ended unexpectedly. Save them to keep them."
_LONGEST_TITLE = 32
_KINDS = {"Flows (*.json)": ".json", "MMDL text (*.mmdl)": ".mmdl"}


class Tabs(QTabWidget):
    changed = Signal()
    """Emitted when another tab comes to the front, or a tab's title or state changes."""
    _dropped = Signal(list, object)

    def __init__(self) -> None:
        super().__init__(documentMode=True)
        self.setAcceptDrops(True)
        self.start = StartScreen()
        self._marks: dict[FlowTab, tuple[str, str]] = {}
        self.addTab(self.start, theme.icon("home-outline"), "Start")
        self.start.chosen.connect(self.open, Qt.ConnectionType.QueuedConnection)
        self._dropped.connect(self.take, Qt.ConnectionType.QueuedConnection)  # so that the drag ends first
        self.currentChanged.connect(self.changed)

    @property
    def flows(self) -> list[FlowTab]:
        return [tab for tab in map(self.widget, range(self.count())) if isinstance(tab, FlowTab)]

    @property
    def tab(self) -> FlowTab | None:
        return tab if isinstance(tab := self.currentWidget(), FlowTab) else None

    def new(self) -> FlowTab:
        document, taken = FlowDocument(Flow()), {tab.document.title for tab in self.flows}
        titles = (f"Untitled {number}" if number > 1 else "Untitled" for number in count(1))
        document.untitled = next(title for title in titles if title not in taken)
        return self.add(document)

    def open(self, path: Path) -> None:
        """Open a flow or an archive. One that is open already is brought to the front."""
        if is_archive(path):
            with_progress(self, f"Unpacking {path.name}", partial(unpack, path, path.absolute().parent), self.open)
        elif opened := [tab for tab in self.flows if tab.document.path and same_file(tab.document.path, path)]:
            self.setCurrentWidget(opened[0])
        else:
            spare = self.tab if self.tab and self.tab.is_untouched else None
            if self._attempt(lambda: self.add(FlowDocument.opened(path))) and spare:
                self.close_tab(spare)

    def take(self, paths: list[Path], at: QPointF | None) -> None:
        """Take files that were dropped or chosen: flows are opened, and data files and models become boxes."""
        flows = [path for path in paths if looks_like_flow(path) or is_archive(path)]
        for path in flows:
            self.open(path)
        if not flows:
            (self.tab or self.new()).edit_menu.add_files(paths, at)

    def recover(self) -> None:
        """Open the unsaved flows that a crash has left."""
        for copy in recovery.orphans():
            try:
                self.add(copy.read(), copy).presenter.notify(_RECOVERED)
            except FlowError as error:
                copy.release()
                dialogs.mention(self.window(), str(error))

    def save(self, tab: FlowTab) -> bool:
        commit_typing()
        document = tab.document
        if document.path is None:
            return self.save_as(tab)
        question = f"{document.path.name} has been changed by another program. Replace it?"
        if document.has_changed_on_disk and dialogs.ask(self, question, Button.Yes | Button.No) != Button.Yes:
            return False
        question = f"{document.path.name} would be written afresh from the canvas, without its comments. Go on?"
        is_lossy = is_text(document.path) and document.has_lost_words
        if is_lossy and dialogs.ask(self, question, Button.Yes | Button.No) != Button.Yes:
            return False
        return self._save(tab, document.path)

    def save_as(self, tab: FlowTab) -> bool:
        commit_typing()
        suggestion = tab.document.path or tab.document.flow.folder / "untitled.json"
        path = dialogs.file_to_write(self, "Save the flow", suggestion, _KINDS)
        return path is not None and self._save(tab, path)

    def may_close(self, tab: FlowTab, *, spares: float = 0.0) -> bool:
        """Ask about a tab's run and unsaved changes. A run of less than `spares` seconds is stopped unasked."""
        commit_typing()
        if tab.controls.is_running and tab.controls.shown.seconds >= spares:
            self.setCurrentWidget(tab)
            if dialogs.ask(self, f"{tab.document.title} is running. Stop it?", Button.Yes | Button.No) != Button.Yes:
                return False
        if tab.document.history.isClean() and not tab.document.draft_error:
            return True
        self.setCurrentWidget(tab)
        question = f"Save the changes to {tab.document.title}?"
        answer = dialogs.ask(self, question, Button.Save | Button.Discard | Button.Cancel)
        return self.save(tab) if answer == Button.Save else answer == Button.Discard

    def close_tab(self, tab: FlowTab) -> None:
        if self.may_close(tab):
            tab.shut(keep_copy=False)
            self.removeTab(self.indexOf(tab))
            del self._marks[tab]
            tab.deleteLater()

    def dragEnterEvent(self, event: QDragEnterEvent) -> None:
        take_files(event)

    def dropEvent(self, event: QDropEvent) -> None:
        if paths := take_files(event):
            self._dropped.emit(paths, None)

    def add(self, document: FlowDocument, copy: recovery.RecoveryCopy | None = None) -> FlowTab:
        tab = FlowTab(document, copy)
        tab.canvas.files_dropped.connect(self._dropped.emit)
        for signal in (tab.document.changed, tab.document.history.cleanChanged, tab.controls.updated):
            signal.connect(self._mark)
        tab.presenter.alerted.connect(self._mark)
        closer = theme.tool_button("close", "Close the flow (Ctrl+W)")
        closer.setFixedSize(18, 18)
        closer.setFocusPolicy(Qt.FocusPolicy.NoFocus)
        closer.clicked.connect(partial(self.close_tab, tab))
        self.tabBar().setTabButton(self.addTab(tab, ""), QTabBar.ButtonPosition.RightSide, closer)
        self._mark()
        self.setCurrentWidget(tab)
        tab.setFocus()
        return tab

    def _save(self, tab: FlowTab, path: Path) -> bool:
        document, opened = tab.document, tab.types.open_type
        question = f"{opened} is open, so its boxes would be saved in place of its instance. Go on?"
        if opened and dialogs.ask(self, question, Button.Yes | Button.No) != Button.Yes:
            return False
        if document.draft_error:
            dialogs.tell(
                self, f"The flow cannot be saved until its text is mended or discarded: {document.draft_error}."
            )
            return False
        return self._attempt(partial(document.save, path))

    def _attempt(self, act: Callable[[], object]) -> bool:
        """Open or save a flow, and say whether that worked. The flow then in front joins the recent ones."""
        try:
            act()
        except FlowError as error:
            dialogs.tell(self, str(error))
            return False
        if self.tab and self.tab.document.path:
            places.remember_flow(self.tab.document.path)
        return True

    def _mark(self) -> None:
        """Each tab says whether its flow is unsaved, and whether it is running, has failed or has an alert."""
        for index, tab in enumerate(self.flows, 1):
            document, icon = tab.document, "bell-ring" if tab.presenter.has_alerts else _state_icon(tab)
            title = shortened(document.title, _LONGEST_TITLE) + ("" if document.history.isClean() else " •")
            if self._marks.get(tab) != (title, icon):
                self._marks[tab] = (title, icon)
                self.setTabText(index, theme.caption(title))
                self.setTabIcon(
                    index,
                    theme.icon(icon, theme.SERIES[5 if icon in ("alert-circle", "bell-ring") else 2])
                    if icon
                    else QIcon(),
                )
                self.setTabToolTip(index, theme.tip(str(document.path or document.title)))
        self.changed.emit()


def _state_icon(tab: FlowTab) -> str:
    snapshot = tab.controls.snapshot
    if snapshot and snapshot.problems and snapshot.state is not State.REFUSED:
        return "alert-circle"
    if not tab.controls.is_running:
        return ""
    return "pause" if snapshot and snapshot.state is State.PAUSED else "play"
