"""The File menu: new, open, examples and save, none of which loses unsaved work."""

from collections.abc import Callable
from functools import partial
from pathlib import Path

from PySide6.QtCore import QSettings, Qt
from PySide6.QtGui import QKeySequence
from PySide6.QtWidgets import QFileDialog, QGraphicsScene, QMenu, QMessageBox, QWidget

from workbench import examples
from workbench.core.errors import FlowError
from workbench.gui import theme
from workbench.gui.controls import commit_typing
from workbench.gui.document import Document
from workbench.gui.picture import save_picture

_FLOW_FILES = "Flows (*.json);;All files (*)"
_LAST_FLOW = "last flow"
_Button = QMessageBox.StandardButton


class FlowMenu(QMenu):
    def __init__(self, window: QWidget, document: Document, scene: QGraphicsScene) -> None:
        super().__init__("&File", window)
        self._window, self._document, self._scene = window, document, scene
        keys = QKeySequence.StandardKey
        self._add("&New", "file-outline", keys.New, self.new)
        self._add("&Open…", "folder-open-outline", keys.Open, self.open)
        shipped = self.addMenu(theme.icon("lightbulb-outline"), "Open an &example")
        for name, path in examples.examples().items():
            shipped.addAction(name, partial(self.open, path))
        self.addSeparator()
        self._add("&Save", "content-save-outline", keys.Save, self.save)
        self._add("Save &as…", "content-save-edit-outline", QKeySequence("Ctrl+Shift+S"), self.save_as)
        self._add("Export a &picture…", "image-outline", QKeySequence("Ctrl+E"), self.export_picture)
        self.addSeparator()
        self._add("&Quit", "exit-to-app", QKeySequence("Ctrl+Q"), window.close)

    def open_at_start(self, path: Path | None) -> None:
        """The flow asked for, or else the last one used, or else the first example."""
        last = QSettings().value(_LAST_FLOW)
        for candidate in filter(None, (path, last, examples.locate(examples.FIRST))):
            try:
                self._document.open(Path(str(candidate)))
            except FlowError:
                continue
            self._remember()
            return

    def new(self) -> None:
        if self.may_leave():
            self._document.new()

    def open(self, path: Path | None = None) -> None:
        if not self.may_leave():
            return
        if (
            chosen := path
            or QFileDialog.getOpenFileName(self._window, "Open a flow", str(self._document.flow.folder), _FLOW_FILES)[0]
        ):
            self._attempt(self._document.open, Path(chosen))

    def save(self) -> bool:
        commit_typing()
        return self._attempt(self._document.save, self._document.path) if self._document.path else self.save_as()

    def save_as(self) -> bool:
        commit_typing()
        suggestion = self._document.path or self._document.flow.folder / "flow.json"
        chosen, _ = QFileDialog.getSaveFileName(self._window, "Save the flow", str(suggestion), _FLOW_FILES)
        if not chosen:
            return False
        path = Path(chosen)
        if not path.suffix:  # the dialog has asked about replacing only the name as typed
            path = path.with_suffix(".json")
            if path.exists() and self._ask(f"Replace {path.name}?", _Button.Yes | _Button.No) != _Button.Yes:
                return False
        return self._attempt(self._document.save, path)

    def export_picture(self) -> None:
        suggestion = (self._document.path or self._document.flow.folder / "flow").with_suffix(".png")
        chosen, _ = QFileDialog.getSaveFileName(
            self._window, "Export a picture", str(suggestion), "PNG or SVG (*.png *.svg)"
        )
        if chosen:
            self._scene.clearSelection()
            self._attempt(partial(save_picture, self._scene), Path(chosen))

    def may_leave(self) -> bool:
        commit_typing()
        if self._document.history.isClean():
            return True
        answer = self._ask("Save the changes to this flow?", _Button.Save | _Button.Discard | _Button.Cancel)
        return self.save() if answer == _Button.Save else answer == _Button.Discard

    def _add(
        self, text: str, icon: str, keys: QKeySequence | QKeySequence.StandardKey, slot: Callable[[], object]
    ) -> None:
        action = self.addAction(theme.icon(icon), text, lambda: slot())
        action.setShortcut(keys)

    def _attempt(self, act: Callable[[Path], None], path: Path) -> bool:
        try:
            act(path)
        except FlowError as error:
            self._ask(str(error), _Button.Ok)
            return False
        self._remember()
        return True

    def _remember(self) -> None:
        if self._document.path is not None:
            QSettings().setValue(_LAST_FLOW, str(self._document.path))

    def _ask(self, text: str, buttons: QMessageBox.StandardButton) -> int:
        box = QMessageBox(QMessageBox.Icon.Warning, "Stream Mining Workbench", text, buttons, self._window)
        box.setTextFormat(Qt.TextFormat.PlainText)
        return box.exec()
