"""The Edit menu, and the gestures on the canvas that add boxes."""

from collections.abc import Callable
from functools import partial
from pathlib import Path

from PySide6.QtCore import QPoint, QPointF, Qt, Signal
from PySide6.QtGui import QGuiApplication, QKeySequence
from PySide6.QtWidgets import QMenu, QWidget

from workbench.catalog import CATALOG
from workbench.core.errors import FlowError
from workbench.core.flow import Arrow, BoxSpec, Flow
from workbench.gui import drawing
from workbench.gui.canvas import Canvas
from workbench.gui.document import Document
from workbench.gui.drawing import End
from workbench.gui.items import WIDTH
from workbench.gui.layout import ROW
from workbench.gui.picker import Option, Picker
from workbench.streams.files.read_file import ReadFile


class EditMenu(QMenu):
    """A field that is being typed in keeps Copy, Paste and the like for its own text."""

    refused = Signal(str)
    rename_wanted = Signal()

    def __init__(self, window: QWidget, document: Document, canvas: Canvas) -> None:
        super().__init__("&Edit", window)
        self._document, self._canvas = document, canvas
        keys, history = QKeySequence.StandardKey, document.history
        for action, key in ((history.createUndoAction(self), keys.Undo), (history.createRedoAction(self), keys.Redo)):
            action.setShortcuts(key)
            self.addAction(action)
        self.addSeparator()
        self._add("&Add a box…", "Ctrl+B", self._add_after_selection)
        self._add("&Wire to…", "Ctrl+L", self._wire_selection)
        self._add("Re&name", "F2", self.rename_wanted.emit)
        self.addSeparator()
        self._add("Cu&t", keys.Cut, self._cut)
        self._add("&Copy", keys.Copy, self._copy)
        self._add("&Paste", keys.Paste, self._paste)
        self._add("D&uplicate", "Ctrl+D", self._duplicate)
        self.addAction("&Delete\tDel", canvas.delete_selection)
        self.addSeparator()
        self._add("&Select all", keys.SelectAll, lambda: canvas.select(*canvas.boxes))
        self._add("T&idy the layout", "Ctrl+T", self._tidy)
        canvas.box_wanted.connect(self._offer_boxes, Qt.ConnectionType.QueuedConnection)

    def add_box(self, run: str, at: drawing.Point | None = None, end: End | None = None) -> None:
        document = self._document
        self._grow(f"add {run}", drawing.with_new_box(document.flow, BoxSpec(run), at, end, document.findings.outputs))

    def add_readers(self, paths: list[Path], at: QPointF) -> None:
        """Each is named after its file."""
        document = self._document
        flow = document.flow
        for row, path in enumerate(paths):
            spec = BoxSpec(ReadFile.name, using={"path": document.spelling(path)})
            name = "".join(filter(str.isprintable, path.name.partition(".")[0])).strip()
            flow = drawing.with_new_box(flow, spec, (at.x() - WIDTH / 2, at.y() - 30 + row * ROW), None, {}, name)
        self._grow("add a file", flow)

    def _add(self, text: str, keys: str | QKeySequence.StandardKey, slot: Callable[[], object]) -> None:
        self.addAction(text, lambda: slot()).setShortcut(QKeySequence(keys))

    def _grow(self, what: str, flow: Flow) -> None:
        """Make an edit that adds boxes, and select them."""
        added = [name for name in flow.boxes if name not in self._document.flow.boxes]
        self._document.edit(what, flow)
        self._canvas.select(*added)
        self._canvas.reveal()
        self._canvas.setFocus()

    def _selected_output(self) -> End | None:
        name = self._canvas.selection()
        ports = self._canvas.boxes[name].outputs if name else {}
        return End(name, next(iter(ports)), True) if name and ports else None

    def _add_after_selection(self) -> None:
        self._offer_boxes(None, self._selected_output())

    def _offer_boxes(self, at: QPointF | None, end: End | None) -> None:
        document = self._document
        runs = CATALOG if end is None else drawing.kinds_that_fit(end, document.flow, document.findings.outputs)
        left = WIDTH / 2 if end is None else 0 if end.is_output else WIDTH
        place = None if at is None else (at.x() - left, at.y() - 50)
        prompt = "Add a box" if end is None else f"Add a box {'after' if end.is_output else 'before'} {end.box}"
        self._pick(prompt, [Option(run, run, partial(self.add_box, run, place, end)) for run in runs], at)

    def _wire_selection(self) -> None:
        flow, name, outputs = self._document.flow, self._canvas.selection(), self._document.findings.outputs
        if name is None:
            self.refused.emit("Select the box that the arrow is to start from.")
            return
        ends = [End(name, port, True) for port in self._canvas.boxes[name].outputs]
        arrows = [a for end in ends for box in flow.boxes for a in drawing.arrows_that_fit(end, box, flow, outputs)]
        drawn = set(flow.arrows(CATALOG))
        options = [
            Option(f"{a.target}: {a.output} → {a.input}", flow.boxes[a.target].run, partial(self._wire, a))
            for a in arrows
            if a not in drawn
        ]
        self._pick(f"Wire {name} to", options, None)

    def _wire(self, arrow: Arrow) -> None:
        self._document.edit("wire", self._document.flow.with_arrow(arrow, CATALOG))
        self._canvas.setFocus()

    def _pick(self, prompt: str, options: list[Option], at: QPointF | None) -> None:
        view = self._canvas.viewport()
        point = QPoint(view.width() // 2 - 150, 20) if at is None else self._canvas.mapFromScene(at)
        Picker(self._canvas, prompt, options).pop_up(view.mapToGlobal(point))

    def _copy(self) -> None:
        if boxes := self._canvas.selected_boxes():
            QGuiApplication.clipboard().setText(drawing.copied(self._document.flow, boxes))

    def _cut(self) -> None:
        self._copy()
        self._canvas.delete_selection()

    def _paste(self) -> None:
        try:
            self._grow("paste", drawing.pasted(self._document.flow, QGuiApplication.clipboard().text()))
        except FlowError as error:
            self.refused.emit(f"Cannot paste that: {error}.")

    def _duplicate(self) -> None:
        try:
            self._grow("duplicate", drawing.duplicated(self._document.flow, self._canvas.selected_boxes()))
        except FlowError as error:
            self.refused.emit(f"Cannot duplicate that: {error}.")

    def _tidy(self) -> None:
        self._document.edit("tidy the layout", drawing.tidied(self._document.flow))
        self._canvas.fit()
