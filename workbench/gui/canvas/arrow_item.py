"""How an arrow looks, with the gauge of its queue."""

import math

from PySide6.QtCore import QPointF, QRectF, Qt
from PySide6.QtGui import QColor, QPainter, QPainterPath, QPen
from PySide6.QtWidgets import QGraphicsItem, QGraphicsPathItem, QStyleOptionGraphicsItem, QWidget

from workbench.core.base import figures
from workbench.core.flow.flow import Arrow
from workbench.core.run.snapshot import Queued
from workbench.gui.canvas.box_item import PortItem, font
from workbench.gui.widgets import theme

_GAUGE = QRectF(-17, -7, 34, 14)
_GAUGE_DECADES = 3
"""A gauge is empty at a thousandth of the queue budget, and fills by a third at each factor of ten."""


def curve(start: QPointF, end: QPointF) -> QPainterPath:
    pull = QPointF(max(30.0, abs(end.x() - start.x()) / 2), 0)
    path = QPainterPath(start)
    path.cubicTo(start + pull, end - pull, end)
    return path


class ArrowItem(QGraphicsPathItem):
    """An arrow on the canvas. While the flow runs, `gauge` has the rows queued on it and how full its queue is."""

    def __init__(self, arrow: Arrow, start: PortItem, end: PortItem) -> None:
        super().__init__()
        self.arrow, self.start, self.end = arrow, start, end
        self.gauge: tuple[str, float] | None = None
        self.is_lit = False
        """Whether the box being dragged would be put into this arrow."""
        self.setFlag(QGraphicsItem.GraphicsItemFlag.ItemIsSelectable)
        self.setPen(QPen(Qt.GlobalColor.black, 20))  # only its width counts: it sizes the item
        self.setZValue(-1)
        self._ends: tuple[QPointF, QPointF] | None = None
        self._bounds = QRectF()

    def follow(self) -> None:
        ends = (self.start.scenePos(), self.end.scenePos() - QPointF(12, 0))
        if ends != self._ends:
            self.prepareGeometryChange()
            self._ends, path = ends, curve(*ends)
            self._bounds = path.boundingRect().adjusted(-20, -10, 20, 10)
            self.setPath(path)

    def boundingRect(self) -> QRectF:
        return self._bounds

    def show_queue(self, queued: Queued | None, budget: int) -> None:
        gauge, tip = None, "Click to see its rows."
        if queued is not None:
            share = queued.nbytes / budget
            fullness = min(1.0, max(0.0, 1 + math.log10(share or 1e-9) / _GAUGE_DECADES))
            gauge = (figures.brief(queued.rows), round(fullness, 2))
            waiting = f"{figures.count(queued.rows, 'row')} queued, in {figures.size(queued.nbytes)}"
            tip = f"{waiting}: {share:.1%} of the queue budget. {tip}"
        if gauge != self.gauge or not self.toolTip():
            self.gauge = gauge
            self.setToolTip(tip)
            self.update()

    def paint(self, painter: QPainter, option: QStyleOptionGraphicsItem, widget: QWidget | None = None) -> None:
        colours, path, stands_out = theme.colours(), self.path(), self.isSelected() or self.is_lit
        colour = QColor(colours.accent if stands_out else colours.muted)
        painter.strokePath(path, QPen(colour, 3 if stands_out else 1.6))
        tip = path.currentPosition()
        painter.setPen(Qt.PenStyle.NoPen)
        painter.setBrush(colour)
        painter.drawPolygon([tip + QPointF(7, 0), tip + QPointF(-2, -4.5), tip + QPointF(-2, 4.5)])
        if self.gauge is not None:
            rows, fullness = self.gauge
            area = _GAUGE.translated(path.pointAtPercent(0.5) + QPointF(2, 0))
            painter.setPen(QPen(colour, 1))
            painter.setBrush(QColor(colours.card))
            painter.drawRoundedRect(area, 3, 3)
            painter.fillRect(area.adjusted(0, 0, area.width() * (fullness - 1), 0), theme.faded(theme.SERIES[1], 0.6))
            painter.setFont(font(10))
            painter.setPen(QColor(colours.text))
            painter.drawText(area, Qt.AlignmentFlag.AlignCenter, rows)
