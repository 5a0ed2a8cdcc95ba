"""The gesture of drawing an arrow, from either end."""

from collections.abc import Iterable

from PySide6.QtCore import QPointF, Qt
from PySide6.QtGui import QColor, QPen
from PySide6.QtWidgets import QGraphicsScene

from workbench.core.flow.flow import Arrow
from workbench.gui.canvas.arrow_item import curve
from workbench.gui.canvas.box_item import BoxItem, PortItem
from workbench.gui.editing.document import FlowDocument
from workbench.gui.editing.drawing import ArrowEnd, why_not
from workbench.gui.widgets import theme


class WiringGesture:
    """One drag of an arrow, from the press on a port to the release. Ports that would fit light up meanwhile."""

    def __init__(
        self, scene: QGraphicsScene, document: FlowDocument, origin: PortItem, boxes: Iterable[BoxItem]
    ) -> None:
        self._scene, self._document, self._origin = scene, document, origin
        self.end = ArrowEnd(origin.box.name, origin.name, origin.is_output)
        self._line = scene.addPath(curve(origin.scenePos(), origin.scenePos()))
        self._line.setPen(QPen(QColor(theme.colours().accent), 2, Qt.PenStyle.DashLine))
        ports = [port for box in boxes for port in self._opposite_ports(box)]
        flow, graph, outputs = document.flow, document.flow.graph(document.catalog), document.findings.outputs
        self._refusals = {port: why_not(self._arrow(port), flow, graph, outputs) for port in ports}
        for port, reason in self._refusals.items():
            port.fits = reason is None
            port.box.update()

    def move(self, to: QPointF) -> None:
        start = self._origin.scenePos()
        self._line.setPath(curve(start, to) if self._origin.is_output else curve(to, start))

    def cancel(self) -> None:
        self._scene.removeItem(self._line)
        for port in self._refusals:
            port.fits = None
            port.box.update()

    def drop(self, on: PortItem | BoxItem | None) -> str | None:
        """Wire the arrow, or return why it cannot be. On a box's body, the first free port that fits is meant."""
        self.cancel()
        if on is None or on is self._origin or on is self._origin.box:
            return None
        if isinstance(on, PortItem) and on in self._refusals:
            ports = [on]
        else:
            box = on.box if isinstance(on, PortItem) else on
            wired = {(arrow.target, arrow.input) for arrow in self._document.flow.arrows(self._document.catalog)}
            ports = sorted(
                self._opposite_ports(box), key=lambda port: not port.is_output and (box.name, port.name) in wired
            )
            if not ports:
                return f"{box.name} has no {'input' if self._origin.is_output else 'output'}"
        port = next((port for port in ports if self._refusals[port] is None), ports[0])
        if self._refusals[port] is None:
            self._document.edit("wire", self._document.flow.with_arrow(self._arrow(port), self._document.catalog))
        return self._refusals[port]

    def _opposite_ports(self, box: BoxItem) -> list[PortItem]:
        return box.shown(box.inputs if self._origin.is_output else box.outputs)

    def _arrow(self, other: PortItem) -> Arrow:
        return self.end.arrow_to(other.box.name, other.name)
