"""The canvas: a view of the diagram that turns gestures into edits."""

from pathlib import Path

from PySide6.QtCore import QEvent, QPoint, QPointF, QRectF, Qt, Signal
from PySide6.QtGui import (
    QColor,
    QContextMenuEvent,
    QDragEnterEvent,
    QDragLeaveEvent,
    QDragMoveEvent,
    QDropEvent,
    QKeyEvent,
    QMouseEvent,
    QPainter,
    QPaintEvent,
    QResizeEvent,
    QTransform,
    QWheelEvent,
)
from PySide6.QtWidgets import QFrame, QGraphicsView

from workbench.core.flow.flow import BoxSpec, Flow
from workbench.gui.canvas.box_item import WIDTH, BoxItem, PortItem
from workbench.gui.canvas.diagram import Diagram
from workbench.gui.canvas.note_item import NoteItem
from workbench.gui.canvas.wiring import WiringGesture
from workbench.gui.editing.document import FlowDocument
from workbench.gui.editing.drawing import ArrowEnd, with_new_box
from workbench.gui.widgets import theme
from workbench.layout.cards import Card
from workbench.layout.places import moved_clear

_ZOOM_RANGE = (0.1, 2.5)
_NUDGE = 20
_HINT = (
    "Drop a data file here, or double-click to add a box.\nThen drag from its round port to an empty spot for the next."
)
_DIRECTIONS = {Qt.Key.Key_Right: 1 + 0j, Qt.Key.Key_Left: -1 + 0j, Qt.Key.Key_Down: 1j, Qt.Key.Key_Up: -1j}


def take_files(event: QDropEvent) -> list[Path]:
    """Accept a drag or a drop if it has files."""
    paths = [Path(url.toLocalFile()) for url in event.mimeData().urls() if url.isLocalFile()]
    event.setDropAction(Qt.DropAction.CopyAction)  # after a move, a file manager would delete the file
    event.setAccepted(bool(paths))
    return paths


class Canvas(QGraphicsView):
    refused = Signal(str)
    double_clicked = Signal(str)
    entered = Signal()
    box_wanted = Signal(object, object)
    """Emitted with the place for a new box, and the ArrowEnd that it is to be wired to, or None."""
    menu_wanted = Signal(QPoint)
    files_dropped = Signal(list, QPointF)

    def __init__(self, document: FlowDocument) -> None:
        super().__init__()
        self._document = document
        self.diagram = Diagram(document, self)
        self._wiring: WiringGesture | None = None
        self._dragged_box: BoxItem | None = None
        self._panned_from: QPoint | None = None
        self._is_fitted = True
        self._wanted_at: QPointF | None = None
        self.setScene(self.diagram)
        self.setRenderHints(QPainter.RenderHint.Antialiasing | QPainter.RenderHint.SmoothPixmapTransform)
        self.setBackgroundBrush(QColor(theme.colours().canvas))
        self.setFrameShape(QFrame.Shape.NoFrame)
        self.setDragMode(QGraphicsView.DragMode.RubberBandDrag)
        self.setTransformationAnchor(QGraphicsView.ViewportAnchor.AnchorUnderMouse)
        self.setHorizontalScrollBarPolicy(Qt.ScrollBarPolicy.ScrollBarAlwaysOff)
        self.setVerticalScrollBarPolicy(Qt.ScrollBarPolicy.ScrollBarAlwaysOff)
        self.setAcceptDrops(True)
        document.changed.connect(self._cancel_wiring)
        document.changed.connect(self.viewport().update)  # for the hint

    def fit(self) -> None:
        """Show the whole flow, and keep doing so as the window is resized, until the analyst zooms or pans."""
        area = (
            self.diagram.itemsBoundingRect().adjusted(-12, -12, 12, 12) if self.diagram.items() else QRectF(0, 0, 1, 1)
        )
        zoom = max(
            _ZOOM_RANGE[0], min(1.0, self.viewport().width() / area.width(), self.viewport().height() / area.height())
        )
        self.setTransform(QTransform.fromScale(zoom, zoom))
        self.centerOn(area.center())
        self._is_fitted = True

    def reveal(self) -> None:
        """Fit the flow if any of it is out of sight."""
        if not self.mapToScene(self.viewport().rect()).boundingRect().contains(self.diagram.itemsBoundingRect()):
            self.fit()

    def zoom(self, factor: float) -> None:
        factor = min(max(self.transform().m11() * factor, _ZOOM_RANGE[0]), _ZOOM_RANGE[1]) / self.transform().m11()
        self.scale(factor, factor)
        self._is_fitted = False

    def hover(self, run: str, screen_point: QPoint) -> Flow:
        """Show where a box that is being dragged from the palette would land. Returns the flow as it would then be.

        Over another box, it goes after that one, wired to its first output.
        """
        if self._dragged_box is None:
            kind = self._document.catalog[run]
            inputs, outputs = ([port.name for port in side if not port.rare] for side in (kind.inputs, kind.outputs))
            self._dragged_box = BoxItem(run, kind, run, Card(inputs, outputs))
            self._dragged_box.setOpacity(0.6)
            self.diagram.addItem(self._dragged_box)
        self._dragged_box.setPos(self.mapToScene(self.viewport().mapFromGlobal(screen_point)) - QPointF(WIDTH / 2, 30))
        flow, at = self._document.flow, (self._dragged_box.x(), self._dragged_box.y())
        under = self._item_at(QPointF(self.viewport().mapFromGlobal(screen_point)))
        if isinstance(under, BoxItem) and under.outputs:
            end = ArrowEnd(under.name, next(iter(under.outputs)), True)
            after = with_new_box(flow, BoxSpec(run), None, end, self._document.findings.outputs)
            if after.boxes[flow.free_name(run)].on:
                self.diagram.light(None)
                return after
        return self.diagram.splice(
            with_new_box(flow, BoxSpec(run), at, None, {}), flow.free_name(run), self._dragged_box
        )

    def drop(self, run: str, screen_point: QPoint) -> None:
        name, flow = self._document.flow.free_name(run), self.hover(run, screen_point)
        assert self._dragged_box is not None
        self.diagram.removeItem(self._dragged_box)
        self._dragged_box = None
        self.diagram.light(None)
        if self.viewport().rect().contains(self.viewport().mapFromGlobal(screen_point)):
            self._is_fitted = False
            self._document.edit(f"add {run}", moved_clear(flow, name))
            self.diagram.select(name)
            self.setFocus()
            if flow.boxes[name].on:
                self.reveal()

    def dragEnterEvent(self, event: QDragEnterEvent) -> None:
        take_files(event)

    def dragMoveEvent(self, event: QDragMoveEvent) -> None:
        take_files(event)

    def dragLeaveEvent(self, event: QDragLeaveEvent) -> None:
        event.accept()

    def dropEvent(self, event: QDropEvent) -> None:
        if paths := take_files(event):
            self.files_dropped.emit(paths, self.mapToScene(event.position().toPoint()))

    def contextMenuEvent(self, event: QContextMenuEvent) -> None:
        item = self.itemAt(event.pos())
        if item is not None and not item.topLevelItem().isSelected():
            self.diagram.clearSelection()
            item.topLevelItem().setSelected(True)
        self.menu_wanted.emit(event.globalPos())

    def changeEvent(self, event: QEvent) -> None:
        super().changeEvent(event)
        if event.type() == QEvent.Type.PaletteChange:
            self.setBackgroundBrush(QColor(theme.colours().canvas))
            for item in self.items():
                item.update()

    def mousePressEvent(self, event: QMouseEvent) -> None:
        item = self._item_at(event.position())
        if self._wiring is not None:
            self._cancel_wiring()
        elif event.button() == Qt.MouseButton.MiddleButton:
            self._panned_from = event.position().toPoint()
        elif event.button() == Qt.MouseButton.LeftButton and isinstance(item, PortItem):
            self._wiring = WiringGesture(self.diagram, self._document, item, self.diagram.boxes.values())
        elif event.button() == Qt.MouseButton.LeftButton:
            super().mousePressEvent(event)

    def mouseDoubleClickEvent(self, event: QMouseEvent) -> None:
        super().mouseDoubleClickEvent(event)
        if isinstance(item := self._item_at(event.position()), BoxItem):
            self.double_clicked.emit(item.name)
        elif self.itemAt(event.position().toPoint()) is None and event.button() == Qt.MouseButton.LeftButton:
            self._wanted_at = self.mapToScene(event.position().toPoint())

    def mouseMoveEvent(self, event: QMouseEvent) -> None:
        point = event.position().toPoint()
        if self._wiring is not None:
            self._wiring.move(self.mapToScene(point))
        elif self._panned_from is not None:
            self._pan(point - self._panned_from)
            self._panned_from = point
        else:
            super().mouseMoveEvent(event)
            if self.diagram.mouseGrabberItem() is not None:
                self.diagram.follow_drag()

    def mouseReleaseEvent(self, event: QMouseEvent) -> None:
        wiring, self._wiring, self._panned_from = self._wiring, None, None
        if wiring is not None:
            item, point = self._item_at(event.position()), event.position().toPoint()
            if reason := wiring.drop(item):
                self.refused.emit(f"Cannot wire that: {reason}.")
            elif item is None and self.viewport().rect().contains(point):
                self.box_wanted.emit(self.mapToScene(point), wiring.end)
            return
        super().mouseReleaseEvent(event)
        wanted_at, self._wanted_at = self._wanted_at, None
        if wanted_at is not None:  # only now, or the list that pops up would take the release
            self.box_wanted.emit(wanted_at, None)
        self.diagram.commit_moves(may_splice=True)

    def keyPressEvent(self, event: QKeyEvent) -> None:
        diagram, direction = self.diagram, _DIRECTIONS.get(Qt.Key(event.key()))
        if isinstance(note := diagram.focusItem(), NoteItem) and note.is_editing:
            super().keyPressEvent(event)
        elif event.key() == Qt.Key.Key_Escape:
            self._cancel_wiring()
        elif event.key() in (Qt.Key.Key_Delete, Qt.Key.Key_Backspace):
            diagram.delete_selection()
        elif event.key() in (Qt.Key.Key_Return, Qt.Key.Key_Enter):
            notes = diagram.selected_notes()
            (diagram.notes[notes[0]].edit if notes and not diagram.selection() else self.entered.emit)()
        elif direction and event.modifiers() & Qt.KeyboardModifier.ShiftModifier:
            for item in diagram.selectedItems():
                if isinstance(item, BoxItem | NoteItem):
                    item.moveBy(_NUDGE * direction.real, _NUDGE * direction.imag)
            diagram.commit_moves(may_splice=False)
        elif direction:
            self._select_towards(direction)
        else:
            super().keyPressEvent(event)

    def wheelEvent(self, event: QWheelEvent) -> None:
        if event.modifiers() & Qt.KeyboardModifier.ControlModifier:
            self.zoom(1.0015 ** event.angleDelta().y())
        else:
            step = event.angleDelta() / 2 if event.pixelDelta().isNull() else event.pixelDelta()
            self._pan(step.transposed() if event.modifiers() & Qt.KeyboardModifier.ShiftModifier else step)

    def resizeEvent(self, event: QResizeEvent) -> None:
        super().resizeEvent(event)
        if self._is_fitted:
            self.fit()

    def paintEvent(self, event: QPaintEvent) -> None:
        super().paintEvent(event)
        if not self.diagram.boxes and not self.diagram.notes:
            with QPainter(self.viewport()) as painter:
                painter.setPen(QColor(theme.colours().muted))
                painter.drawText(self.viewport().rect(), Qt.AlignmentFlag.AlignCenter, _HINT)

    def _select_towards(self, direction: complex) -> None:
        """Select the nearest box or note in a direction, or the first if none is selected."""
        places = {item: complex(item.x(), item.y()) for item in (*self.diagram.boxes.values(), *self.diagram.notes)}
        here = next((place for item, place in places.items() if item.isSelected()), None)
        ahead = {item: 1 if here is None else (place - here) / direction for item, place in places.items()}
        costs = {item: step.real + 2 * abs(step.imag) for item, step in ahead.items() if step.real > 0}
        if costs:
            nearest = min(costs, key=costs.__getitem__)
            if isinstance(nearest, BoxItem):
                self.diagram.select(nearest.name)
            else:
                self.diagram.select(notes=[at for at, note in enumerate(self.diagram.notes) if note is nearest])
            self.ensureVisible(nearest, 0, 0)

    def _pan(self, by: QPoint) -> None:
        self.horizontalScrollBar().setValue(self.horizontalScrollBar().value() - by.x())
        self.verticalScrollBar().setValue(self.verticalScrollBar().value() - by.y())
        self._is_fitted = False

    def _cancel_wiring(self) -> None:
        if self._wiring is not None:
            self._wiring.cancel()
            self._wiring = None

    def _item_at(self, point: QPointF) -> PortItem | BoxItem | None:
        items = (item for item in self.items(point.toPoint()) if item.topLevelItem() is not self._dragged_box)
        return next((item for item in items if isinstance(item, PortItem | BoxItem)), None)
