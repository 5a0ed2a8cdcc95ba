"""The Edit menu, and the gestures on the canvas that add boxes."""

from collections.abc import Callable
from functools import partial, reduce
from pathlib import Path

from PySide6.QtCore import QPoint, QPointF, Qt, Signal
from PySide6.QtGui import QCursor, QGuiApplication, QKeySequence
from PySide6.QtWidgets import QMenu, QWidget

from workbench.core.base.errors import FlowError
from workbench.core.flow import trust
from workbench.core.flow.flow import Arrow, BoxSpec, Flow
from workbench.core.flow.flow_file import to_text
from workbench.core.flow.withholding import without_secrets
from workbench.gui.canvas.box_item import WIDTH
from workbench.gui.canvas.picker import Option, Picker
from workbench.gui.canvas.titles import STARTERS, is_generator, title
from workbench.gui.canvas.view import Canvas
from workbench.gui.editing import drawing
from workbench.gui.editing.document import FlowDocument
from workbench.gui.editing.drawing import ArrowEnd
from workbench.gui.widgets.dialogs import MODEL_FILES
from workbench.layout.cards import Point
from workbench.layout.places import ROW, moved_clear
from workbench.streams.files.read_file import ReadFile


class EditMenu(QMenu):
    """A tab's Edit menu. A field that is being typed in keeps Copy, Paste and the like for its own text."""

    refused = Signal(str)
    rename_wanted = Signal()
    type_wanted = Signal()

    def __init__(self, window: QWidget, document: FlowDocument, canvas: Canvas) -> None:
        super().__init__("&Edit", window)
        self._document, self._canvas, self._diagram = document, canvas, canvas.diagram
        self._pointed: QPointF | None = None
        keys, history = QKeySequence.StandardKey, document.history
        for action, key in ((history.createUndoAction(self), keys.Undo), (history.createRedoAction(self), keys.Redo)):
            action.setShortcuts(key)
            self.addAction(action)
        self.addSeparator()
        self._add("&Add a box…", "Ctrl+B", self._add_after_selection)
        self._add("Add a n&ote", "Ctrl+Shift+N", self._add_note)
        self._add("&Wire or unwire…", "Ctrl+L", self._wire_selection)
        self._add("Re&name", "F2", self.rename_wanted.emit)
        self.addSeparator()
        self._add("Cu&t", keys.Cut, self._cut)
        self._add("&Copy", keys.Copy, self._copy)
        self._add("&Paste", keys.Paste, self._paste)
        self._add("D&uplicate", "Ctrl+D", self._duplicate)
        self.addAction("&Delete\tDel", canvas.diagram.delete_selection)
        self.addSeparator()
        self._add("Make a &model type…", "Ctrl+G", self.type_wanted.emit)
        self.prune = self.addAction("Remove unused model types and aggre&gates", self._prune)
        self.aboutToShow.connect(self._offer_pruning)
        self.addSeparator()
        self._add("&Select all", keys.SelectAll, self._select_all)
        self._add("T&idy the layout", "Ctrl+T", self._tidy)
        canvas.box_wanted.connect(self._offer_boxes, Qt.ConnectionType.QueuedConnection)
        canvas.menu_wanted.connect(self._pop_up)

    def add_box(self, run: str, at: Point | None = None, end: ArrowEnd | None = None) -> None:
        document = self._document
        self._grow(f"add {run}", drawing.with_new_box(document.flow, BoxSpec(run), at, end, document.findings.outputs))

    def add_files(self, paths: list[Path], at: QPointF | None) -> None:
        """Add a box for each path, named after its file. A .names file among tables names their columns.

        A saved model is wired after the last table that came with it, or else after the selected box.
        """
        document = self._document
        flow, end = document.flow, self._selected_output()
        models = [path for path in paths if path.suffix.lower() in MODEL_FILES.values()]
        others = [path for path in paths if path not in models]
        tables = [path for path in others if path.suffix.lower() != ".names"] or others
        lists = [path for path in others if path not in tables]
        for row, path in enumerate(tables):
            using = {"path": document.spelling(path)}
            for names in (it for it in lists if it.stem == path.name.partition(".")[0] or len(lists) == 1):
                using["names_from"] = document.spelling(names)
            place = None if at is None else (at.x() - WIDTH / 2, at.y() - 30 + row * ROW)
            flow = drawing.with_new_box(flow, BoxSpec(ReadFile.name, using=using), place, None, {}, _name_for(path))
            end = drawing.last_output(flow)
        for path in models:
            spec = BoxSpec("saved_model", using={"path": document.spelling(path)})
            flow = drawing.with_new_box(flow, spec, None, end, document.findings.outputs, _name_for(path))
        self._grow("add a file", flow)

    def _add(self, text: str, keys: str | QKeySequence.StandardKey, slot: Callable[[], object]) -> None:
        self.addAction(text, lambda: slot()).setShortcut(QKeySequence(keys))

    def _grow(self, what: str, flow: Flow, *, keeps_shape: bool = False) -> None:
        """Make an edit that adds boxes or notes, and select them. Each box makes way, unless they keep their shape."""
        before = self._document.flow
        added = [name for name in flow.boxes if name not in before.boxes]
        self._document.edit(what, flow if keeps_shape else reduce(moved_clear, added, flow))
        self._diagram.select(*added, notes=range(len(before.canvas_notes), len(flow.canvas_notes)))
        self._canvas.reveal()
        self._canvas.setFocus()

    def _pop_up(self, at: QPoint) -> None:
        self._pointed = self._canvas.mapToScene(self._canvas.viewport().mapFromGlobal(at))
        self.exec(at)
        self._pointed = None

    def _add_note(self) -> None:
        """Add a note where the menu was asked for, or else at the pointer, or else in the corner."""
        view = self._canvas.viewport()
        point = view.mapFromGlobal(QCursor.pos())
        self._canvas.setFocus()
        self._diagram.clearFocus()
        self._diagram.setFocus()
        self._diagram.add_note(
            self._pointed or self._canvas.mapToScene(point if view.rect().contains(point) else QPoint(12, 12))
        )

    def _select_all(self) -> None:
        self._diagram.select(*self._diagram.boxes, notes=range(len(self._document.flow.canvas_notes)))

    def _selected(self) -> Flow:
        return drawing.part_of(self._document.flow, self._diagram.selected_boxes(), self._diagram.selected_notes())

    def _selected_output(self) -> ArrowEnd | None:
        name = self._diagram.selection()
        ports = self._diagram.boxes[name].outputs if name else {}
        return ArrowEnd(name, next(iter(ports)), True) if name and ports else None

    def _add_after_selection(self) -> None:
        end = self._selected_output()
        self._offer_boxes(None if end else self._pointed, end)

    def _offer_boxes(self, at: QPointF | None, end: ArrowEnd | None) -> None:
        document = self._document
        catalog = document.catalog
        if end is None:
            runs = sorted(dict.fromkeys([*STARTERS, *catalog]), key=is_generator)
        else:
            runs = drawing.kinds_that_fit(end, document.flow, document.findings.outputs)
        left = WIDTH / 2 if end is None else 0 if end.is_output else WIDTH
        place = None if at is None else (at.x() - left, at.y() - 50)
        prompt = "Add a box" if end is None else f"Add a box {'after' if end.is_output else 'before'} {end.box}"
        options = [Option(title(run), catalog[run], partial(self.add_box, run, place, end)) for run in runs]
        if end is not None:
            options += [
                Option(
                    f"{title(run)}, via {', '.join(way)}",
                    catalog[run],
                    partial(self._add_chain, (*way, run), place, end),
                )
                for run, way in drawing.detours(end, document.flow, document.findings.outputs).items()
            ]
        self._pick(prompt, options, at)

    def _add_chain(self, runs: tuple[str, ...], at: Point | None, end: ArrowEnd) -> None:
        """Add a chain of boxes. The first is selected, since its settings decide what the others see."""
        document = self._document
        flow = drawing.with_new_chain(document.flow, runs, at, end, document.findings.outputs)
        self._grow(f"add {runs[-1]}", flow)
        self._diagram.select(list(flow.boxes)[-len(runs)])

    def _wire_selection(self) -> None:
        flow, name, outputs = self._document.flow, self._diagram.selection(), self._document.findings.outputs
        if name is None:
            self.refused.emit("Select the box that the arrow is to start from.")
            return
        ends = [ArrowEnd(name, port, True) for port in self._diagram.boxes[name].outputs]
        arrows = [a for end in ends for a in drawing.arrows_that_fit(end, flow.boxes, flow, outputs, is_any=True)]
        drawn = list(flow.arrows(catalog := self._document.catalog))
        options = [
            Option(f"{a.target}: {a.output} → {a.input}", catalog[flow.boxes[a.target].run], partial(self._wire, a))
            for a in arrows
            if a not in drawn
        ]
        options += [
            Option(
                f"Unwire {a.source} → {a.target}: {a.input}", catalog[flow.boxes[name].run], partial(self._unwire, a)
            )
            for a in drawn
            if name in (a.source, a.target) and flow.boxes[name].run in catalog
        ]
        self._pick(f"Wire {name} to", options, None)

    def _wire(self, arrow: Arrow) -> None:
        self._document.edit("wire", self._document.flow.with_arrow(arrow, self._document.catalog))
        self._canvas.setFocus()

    def _unwire(self, arrow: Arrow) -> None:
        self._document.edit("unwire", self._document.flow.without_arrow(arrow, self._document.catalog))
        self._canvas.setFocus()

    def _pick(self, prompt: str, options: list[Option], at: QPointF | None) -> None:
        view = self._canvas.viewport()
        point = QPoint(view.width() // 2 - 150, 20) if at is None else self._canvas.mapFromScene(at)
        Picker(self._canvas, prompt, options).pop_up(view.mapToGlobal(point))

    def _copy(self) -> None:
        part = without_secrets(drawing.detached(self._selected()), self._document.catalog, keep=True)
        if part.boxes or part.canvas_notes:
            QGuiApplication.clipboard().setText(to_text(part))
            if not self._document.is_foreign:
                trust.mark_own(part)

    def _cut(self) -> None:
        self._copy()
        self._diagram.delete_selection()

    def _paste(self) -> None:
        try:
            part = drawing.parsed(QGuiApplication.clipboard().text(), self._document.flow.folder)
            self._grow("paste", drawing.pasted(self._document.flow, part), keeps_shape=True)
            self._document.is_foreign |= not trust.is_own(part)
        except FlowError as error:
            self.refused.emit(f"Cannot paste that: {error}.")

    def _duplicate(self) -> None:
        """Copy the selected boxes. The copies read the same streams, so other settings can be tried beside them."""
        try:
            self._grow("duplicate", drawing.joined(self._document.flow, self._selected()), keeps_shape=True)
        except FlowError as error:
            self.refused.emit(f"Cannot duplicate that: {error}.")

    def _offer_pruning(self) -> None:
        self.prune.setVisible(drawing.without_unused_definitions(self._document.flow) != self._document.flow)

    def _prune(self) -> None:
        self._document.edit("remove unused definitions", drawing.without_unused_definitions(self._document.flow))

    def _tidy(self) -> None:
        self._document.edit("tidy the layout", drawing.tidied(self._document.flow))
        self._canvas.fit()


def _name_for(path: Path) -> str:
    return "".join(filter(str.isprintable, path.name.partition(".")[0])).strip()
