"""The canvas: it draws the document's flow, and turns gestures into edits."""

from collections.abc import Mapping

from PySide6.QtCore import QPoint, QPointF, QRectF, Qt, Signal
from PySide6.QtGui import QColor, QKeyEvent, QMouseEvent, QPainter, QPaintEvent, QResizeEvent, QTransform, QWheelEvent
from PySide6.QtWidgets import QFrame, QGraphicsScene, QGraphicsView

from workbench.catalog import CATALOG
from workbench.core.figures import count
from workbench.core.flow import Arrow
from workbench.core.monitor import BoxStatus, Snapshot
from workbench.gui import theme
from workbench.gui.document import Document
from workbench.gui.items import WIDTH, ArrowItem, BoxItem, PortItem
from workbench.gui.wiring import Wiring

_ZOOM_RANGE = (0.2, 2.5)
_REACH = 3_000_000
_HINT = "Drag a box here from the left, starting with a source.\nThen drag from its round port to the next box."


class Canvas(QGraphicsView):
    selected = Signal(object)
    """The name of the one box selected, or None."""
    refused = Signal(str)
    double_clicked = Signal(str)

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
        self.setScene(self._scene)
        self.setRenderHints(QPainter.RenderHint.Antialiasing | QPainter.RenderHint.SmoothPixmapTransform)
        self.setBackgroundBrush(QColor(theme.colours().canvas))
        self.setFrameShape(QFrame.Shape.NoFrame)
        self.setDragMode(QGraphicsView.DragMode.RubberBandDrag)
        self.setTransformationAnchor(QGraphicsView.ViewportAnchor.AnchorUnderMouse)
        self.setHorizontalScrollBarPolicy(Qt.ScrollBarPolicy.ScrollBarAlwaysOff)
        self.setVerticalScrollBarPolicy(Qt.ScrollBarPolicy.ScrollBarAlwaysOff)
        self._scene.selectionChanged.connect(self._announce_selection)
        document.changed.connect(self._redraw)
        document.opened.connect(self.fit)

    def selection(self) -> str | None:
        names = [name for name, box in self.boxes.items() if box.isSelected()]
        return names[0] if len(names) == 1 else None

    def select(self, name: str | None) -> None:
        self._scene.clearSelection()
        if name in self.boxes:
            self.boxes[name].setSelected(True)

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

    def drop(self, run: str, screen_point: QPoint) -> None:
        self.hover(run, screen_point)
        assert self._ghost is not None
        at = self._ghost.pos()
        self._scene.removeItem(self._ghost)
        self._ghost = None
        if self.viewport().rect().contains(self.viewport().mapFromGlobal(screen_point)):
            self._is_fitted = False
            self.select(self._document.add_box(run, (at.x(), at.y())))
            self.setFocus()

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

    def mouseMoveEvent(self, event: QMouseEvent) -> None:
        point = event.position().toPoint()
        if self._wiring is not None:
            self._wiring.move(self.mapToScene(point))
        elif self._panned_from is not None:
            self._pan(point - self._panned_from)
            self._panned_from = point
        else:
            super().mouseMoveEvent(event)

    def mouseReleaseEvent(self, event: QMouseEvent) -> None:
        wiring, self._wiring, self._panned_from = self._wiring, None, None
        if wiring is not None:
            if reason := wiring.drop(self._item_at(event.position())):
                self.refused.emit(f"Cannot wire that: {reason}.")
            return
        super().mouseReleaseEvent(event)
        flow = self._document.flow
        moved = {
            name: (box.x(), box.y()) for name, box in self.boxes.items() if box.pos() != QPointF(*flow.canvas[name])
        }
        if moved:
            self._document.edit("move", flow.with_positions(moved))

    def keyPressEvent(self, event: QKeyEvent) -> None:
        if event.key() == Qt.Key.Key_Escape:
            self._cancel_wiring()
        elif event.key() in (Qt.Key.Key_Delete, Qt.Key.Key_Backspace):
            self.delete_selection()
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
