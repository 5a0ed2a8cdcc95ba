"""The canvas: it draws the document's flow, and turns gestures into edits."""

from collections.abc import Mapping
from pathlib import Path

from PySide6.QtCore import QPoint, QPointF, QRectF, QSignalBlocker, Qt, Signal
from PySide6.QtGui import (
    QColor,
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
from PySide6.QtWidgets import QFrame, QGraphicsScene, QGraphicsView

from workbench.catalog import CATALOG
from workbench.core.figures import count
from workbench.core.flow import Arrow, BoxSpec, Flow
from workbench.core.monitor import BoxStatus, Snapshot
from workbench.gui import theme
from workbench.gui.document import Document
from workbench.gui.drawing import spliced, with_new_box
from workbench.gui.items import WIDTH, ArrowItem, BoxItem, PortItem
from workbench.gui.wiring import Wiring

_ZOOM_RANGE = (0.2, 2.5)
_REACH = 3_000_000
_HINT = (
    "Drop a data file here, or double-click to add a box.\nThen drag from its round port to an empty spot for the next."
)
_DIRECTIONS = {Qt.Key.Key_Right: 1 + 0j, Qt.Key.Key_Left: -1 + 0j, Qt.Key.Key_Down: 1j, Qt.Key.Key_Up: -1j}


class Canvas(QGraphicsView):
    selected = Signal(object)
    """The name of the one box selected, or None."""
    refused = Signal(str)
    double_clicked = Signal(str)
    entered = Signal()
    box_wanted = Signal(object, object)
    """Where, and the End that it is to be wired to, or None."""
    files_dropped = Signal(list, QPointF)

    def __init__(self, document: Document) -> None:
        super().__init__()
        self.boxes: dict[str, BoxItem] = {}
        self._document = document
        self._scene = QGraphicsScene(-_REACH, -_REACH, 2 * _REACH, 2 * _REACH, self)
        self._scene.setItemIndexMethod(QGraphicsScene.ItemIndexMethod.NoIndex)
        self._arrows: list[ArrowItem] = []
        self._wiring: Wiring | None = None
        self._ghost: BoxItem | None = None
        self._panned_from: QPoint | None = None
        self._is_fitted = True
        self._wanted_at: QPointF | None = None
        self.setScene(self._scene)
        self.setRenderHints(QPainter.RenderHint.Antialiasing | QPainter.RenderHint.SmoothPixmapTransform)
        self.setBackgroundBrush(QColor(theme.colours().canvas))
        self.setFrameShape(QFrame.Shape.NoFrame)
        self.setDragMode(QGraphicsView.DragMode.RubberBandDrag)
        self.setTransformationAnchor(QGraphicsView.ViewportAnchor.AnchorUnderMouse)
        self.setHorizontalScrollBarPolicy(Qt.ScrollBarPolicy.ScrollBarAlwaysOff)
        self.setVerticalScrollBarPolicy(Qt.ScrollBarPolicy.ScrollBarAlwaysOff)
        self.setAcceptDrops(True)
        self._scene.selectionChanged.connect(self._announce_selection)
        document.changed.connect(self._redraw)
        document.opened.connect(self.fit)

    def selected_boxes(self) -> list[str]:
        return [name for name, box in self.boxes.items() if box.isSelected()]

    def selection(self) -> str | None:
        names = self.selected_boxes()
        return names[0] if len(names) == 1 else None

    def select(self, *names: str) -> None:
        with QSignalBlocker(self._scene):
            self._scene.clearSelection()
            for name in self.boxes.keys() & names:
                self.boxes[name].setSelected(True)
        self._announce_selection()

    def show_states(self, snapshot: Snapshot, problems: Mapping[str | None, str]) -> None:
        is_running = not snapshot.state.is_over
        for name, box in self.boxes.items():
            status = snapshot.boxes.get(name)
            waits = "waiting for rows" if name in snapshot.waiting and is_running else ""
            counts = _counts(status, has_output=bool(box.outputs)) if status else waits
            link = status.link if status and is_running else ""
            box.show_state(counts, problems.get(name, ""), link, warns=bool(status and status.rejected))

    def fit(self) -> None:
        """Show the whole flow, and keep doing so as the window is resized, until the analyst zooms or pans."""
        area = self._scene.itemsBoundingRect().adjusted(-20, -20, 20, 50) if self.boxes else QRectF(0, 0, 1, 1)
        zoom = max(
            _ZOOM_RANGE[0], min(1.0, self.viewport().width() / area.width(), self.viewport().height() / area.height())
        )
        self.setTransform(QTransform.fromScale(zoom, zoom))
        self.centerOn(area.center())
        self._is_fitted = True

    def reveal(self) -> None:
        """Fit the flow if any of it is out of sight."""
        if not self.mapToScene(self.viewport().rect()).boundingRect().contains(self._scene.itemsBoundingRect()):
            self.fit()

    def zoom(self, factor: float) -> None:
        factor = min(max(self.transform().m11() * factor, _ZOOM_RANGE[0]), _ZOOM_RANGE[1]) / self.transform().m11()
        self.scale(factor, factor)
        self._is_fitted = False

    def delete_selection(self) -> None:
        flow = self._document.flow
        for arrow in self._arrows:
            flow = flow.without_arrow(arrow.arrow, CATALOG) if arrow.isSelected() else flow
        for name, box in self.boxes.items():
            flow = flow.without_box(name, CATALOG) if box.isSelected() else flow
        self._document.edit("delete", flow)

    def hover(self, run: str, screen_point: QPoint) -> None:
        """Show where a box that is being dragged from the palette would land."""
        if self._ghost is None:
            self._ghost = BoxItem(
                run, run, *([port.name for port in ports] for ports in (CATALOG[run].inputs, CATALOG[run].outputs))
            )
            self._ghost.setOpacity(0.6)
            self._scene.addItem(self._ghost)
        self._ghost.setPos(self.mapToScene(self.viewport().mapFromGlobal(screen_point)) - QPointF(WIDTH / 2, 30))
        flow = self._document.flow
        self._splice(flow.with_box(name := flow.free_name(run), BoxSpec(run)), name, self._ghost)

    def drop(self, run: str, screen_point: QPoint) -> None:
        self.hover(run, screen_point)
        assert self._ghost is not None
        name = self._document.flow.free_name(run)
        flow = with_new_box(self._document.flow, BoxSpec(run), (self._ghost.x(), self._ghost.y()), None, {})
        flow = self._splice(flow, name, self._ghost)
        self._scene.removeItem(self._ghost)
        self._ghost = None
        self._light(None)
        if self.viewport().rect().contains(self.viewport().mapFromGlobal(screen_point)):
            self._is_fitted = False
            self._document.edit(f"add {run}", flow)
            self.select(name)
            self.setFocus()

    def dragEnterEvent(self, event: QDragEnterEvent) -> None:
        self.dragMoveEvent(event)

    def dragMoveEvent(self, event: QDragMoveEvent) -> None:
        event.setDropAction(Qt.DropAction.CopyAction)  # after a move, a file manager would delete the file
        event.setAccepted(any(url.isLocalFile() for url in event.mimeData().urls()))

    def dragLeaveEvent(self, event: QDragLeaveEvent) -> None:
        event.accept()

    def dropEvent(self, event: QDropEvent) -> None:
        if paths := [Path(url.toLocalFile()) for url in event.mimeData().urls() if url.isLocalFile()]:
            event.setDropAction(Qt.DropAction.CopyAction)
            event.accept()
            self.files_dropped.emit(paths, self.mapToScene(event.position().toPoint()))

    def mousePressEvent(self, event: QMouseEvent) -> None:
        item = self._item_at(event.position())
        if self._wiring is not None:
            self._cancel_wiring()
        elif event.button() == Qt.MouseButton.MiddleButton:
            self._panned_from = event.position().toPoint()
        elif event.button() == Qt.MouseButton.LeftButton and isinstance(item, PortItem):
            self._wiring = Wiring(self._scene, self._document, item, self.boxes.values())
        else:
            super().mousePressEvent(event)

    def mouseDoubleClickEvent(self, event: QMouseEvent) -> None:
        super().mouseDoubleClickEvent(event)
        if isinstance(item := self._item_at(event.position()), BoxItem):
            self.double_clicked.emit(item.name)
        elif item is None and event.button() == Qt.MouseButton.LeftButton:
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
            if self._scene.mouseGrabberItem() is not None and (name := self.selection()):
                self._splice(self._document.flow, name, self.boxes[name])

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
        flow = self._document.flow
        moved = {
            name: (box.x(), box.y()) for name, box in self.boxes.items() if box.pos() != QPointF(*flow.canvas[name])
        }
        flow = flow.with_positions(moved)
        if len(moved) == 1:
            flow = self._splice(flow, name := next(iter(moved)), self.boxes[name])
        self._light(None)
        if moved:
            self._document.edit("move", flow)

    def keyPressEvent(self, event: QKeyEvent) -> None:
        if event.key() == Qt.Key.Key_Escape:
            self._cancel_wiring()
        elif event.key() in (Qt.Key.Key_Delete, Qt.Key.Key_Backspace):
            self.delete_selection()
        elif event.key() in (Qt.Key.Key_Return, Qt.Key.Key_Enter):
            self.entered.emit()
        elif direction := _DIRECTIONS.get(Qt.Key(event.key())):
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
        if not self.boxes:
            with QPainter(self.viewport()) as painter:
                painter.setPen(QColor(theme.colours().muted))
                painter.drawText(self.viewport().rect(), Qt.AlignmentFlag.AlignCenter, _HINT)

    def _select_towards(self, direction: complex) -> None:
        """The nearest box that way, or the first if none is selected."""
        places = {name: complex(box.x(), box.y()) for name, box in self.boxes.items()}
        here = places.get(self.selection() or "")
        ahead = {name: 1 if here is None else (place - here) / direction for name, place in places.items()}
        costs = {name: step.real + 2 * abs(step.imag) for name, step in ahead.items() if step.real > 0}
        if costs:
            self.select(nearest := min(costs, key=costs.__getitem__))
            self.ensureVisible(self.boxes[nearest])

    def _splice(self, flow: Flow, name: str, box: BoxItem) -> Flow:
        """The flow with this box put into the arrow that it covers, if it fits there. That arrow lights up."""
        for item in self._arrows if not box.arrows else ():
            if item.collidesWithItem(box) and (
                changed := spliced(flow, name, item.arrow, self._document.findings.outputs)
            ):
                self._light(item)
                return changed
        self._light(None)
        return flow

    def _light(self, arrow: ArrowItem | None) -> None:
        for item in self._arrows:
            if item.is_lit != (item is arrow):
                item.is_lit = item is arrow
                item.update()

    def _announce_selection(self) -> None:
        self.selected.emit(self.selection())

    def _pan(self, by: QPoint) -> None:
        self.horizontalScrollBar().setValue(self.horizontalScrollBar().value() - by.x())
        self.verticalScrollBar().setValue(self.verticalScrollBar().value() - by.y())
        self._is_fitted = False

    def _cancel_wiring(self) -> None:
        if self._wiring is not None:
            self._wiring.cancel()
            self._wiring = None

    def _item_at(self, point: QPointF) -> PortItem | BoxItem | None:
        return next((item for item in self.items(point.toPoint()) if isinstance(item, PortItem | BoxItem)), None)

    def _redraw(self) -> None:
        """Bring the items into line with the flow, keeping those of boxes that still look the same."""
        self._cancel_wiring()
        flow = self._document.flow
        arrows = [arrow for arrow in flow.arrows(CATALOG) if arrow.source in flow.boxes]
        self._scene.blockSignals(True)
        for item in self._arrows:
            self._scene.removeItem(item)
        old, self.boxes = self.boxes, {}
        for name, spec in flow.boxes.items():
            inputs, outputs = _ports(name, spec.run, arrows)
            box = old.get(name)
            if box is None or (box.run, list(box.inputs), list(box.outputs)) != (spec.run, inputs, outputs):
                box = BoxItem(name, spec.run, inputs, outputs)
                self._scene.addItem(box)
            else:
                del old[name]
            box.arrows.clear()
            box.setPos(*flow.canvas[name])
            self.boxes[name] = box
        for box in old.values():
            self._scene.removeItem(box)
        self._arrows = [
            ArrowItem(a, self.boxes[a.source].outputs[a.output], self.boxes[a.target].inputs[a.input]) for a in arrows
        ]
        for item in self._arrows:
            self._scene.addItem(item)
        self._scene.blockSignals(False)
        self._announce_selection()
        self.viewport().update()


def _counts(status: BoxStatus, *, has_output: bool) -> str:
    if status.rejected:
        return f"{status.rejected:,} rejected of {status.rows_in:,}"
    is_plain = status.rows_in == status.rows_out or not has_output
    return count(status.rows_in, "row") if is_plain else f"{status.rows_in:,} → {status.rows_out:,}"


def _ports(name: str, run: str, arrows: list[Arrow]) -> tuple[list[str], list[str]]:
    """A box's declared ports, and any others that the flow wires, so that a wrong arrow can be seen and deleted."""
    box = CATALOG.get(run)
    inputs = [*(port.name for port in (box.inputs if box else ())), *(a.input for a in arrows if a.target == name)]
    outputs = [*(port.name for port in (box.outputs if box else ())), *(a.output for a in arrows if a.source == name)]
    return list(dict.fromkeys(inputs)), list(dict.fromkeys(outputs))
