"""How boxes, ports and arrows look on the canvas."""

from collections.abc import Sequence
from typing import Any

from PySide6.QtCore import QPointF, QRect, QRectF, Qt
from PySide6.QtGui import QColor, QFont, QFontMetricsF, QPainter, QPainterPath, QPainterPathStroker, QPen
from PySide6.QtWidgets import QGraphicsItem, QGraphicsPathItem, QStyleOptionGraphicsItem, QWidget

from workbench.catalog import CATALOG
from workbench.core.flow import Arrow
from workbench.gui import theme

WIDTH = 176
_NAME_WIDTH = WIDTH - 48
_HEAD, _PORT_STEP, _FOOT = 42, 16, 22
_PROBLEM_WIDTH, _PROBLEM_HEIGHT = 210, 110
_WRAP = Qt.TextFlag.TextWordWrap | Qt.AlignmentFlag.AlignLeft


def _font(pixels: int, *, bold: bool = False) -> QFont:
    font = QFont()
    font.setPixelSize(pixels)
    font.setBold(bold)
    return font


def _font_to_fit(name: str) -> QFont:
    """A long name is set smaller before it is cut short."""
    fonts = [_font(pixels, bold=True) for pixels in (13, 12, 11, 10)]
    return next((font for font in fonts if QFontMetricsF(font).horizontalAdvance(name) <= _NAME_WIDTH), fonts[-1])


class PortItem(QGraphicsItem):
    """`fits` is true or false while an arrow is being drawn, and None otherwise."""

    def __init__(self, box: "BoxItem", name: str, *, is_output: bool) -> None:
        super().__init__(box)
        self.box, self.name, self.is_output = box, name, is_output
        self.fits: bool | None = None
        self.setCursor(Qt.CursorShape.CrossCursor)

    def boundingRect(self) -> QRectF:
        return QRectF(-12, -8, 24, 16)

    def paint(self, painter: QPainter, option: QStyleOptionGraphicsItem, widget: QWidget | None = None) -> None:
        colours = theme.colours()
        painter.setPen(QPen(QColor(colours.line if self.fits is False else colours.muted), 1.5))
        painter.setBrush(QColor(colours.accent if self.fits else colours.card))
        radius = 7 if self.fits else 5
        painter.drawEllipse(QPointF(), radius, radius)


class BoxItem(QGraphicsItem):
    """A card with a name, ports and a line of status. Its problem, if it has one, hangs below it.

    The state of its connection, while it has one, stands in place of its kind.
    """

    def __init__(self, name: str, run: str, inputs: Sequence[str], outputs: Sequence[str]) -> None:
        super().__init__()
        self.name, self.run = name, run
        self.status = self.problem = self.link = ""
        self._warns = False
        self._name_font = _font_to_fit(name)
        self.arrows: list[ArrowItem] = []
        self.inputs = {port: PortItem(self, port, is_output=False) for port in inputs}
        self.outputs = {port: PortItem(self, port, is_output=True) for port in outputs}
        self._card = QRectF(0, 0, WIDTH, _HEAD + _PORT_STEP * max(2, len(inputs), len(outputs)) + _FOOT - 4)
        self._bubble = QRectF()
        box = CATALOG.get(run)
        self._colour = theme.family_colour(box.family if box else "")
        self._icon = theme.icon(box.icon if box else "help-box-outline", self._colour).pixmap(64)
        for ports, x, declared in (
            (self.inputs, 0, box.inputs if box else ()),
            (self.outputs, WIDTH, box.outputs if box else ()),
        ):
            helps = {port.name: f"{port.name}: {port.help}" for port in declared}
            for index, port in enumerate(ports.values()):
                port.setPos(x, _HEAD + _PORT_STEP * (index + 0.5))
                port.setToolTip(theme.tip(helps.get(port.name, port.name)))
        flags = QGraphicsItem.GraphicsItemFlag
        self.setFlags(flags.ItemIsMovable | flags.ItemIsSelectable | flags.ItemSendsGeometryChanges)

    def show_state(self, status: str, problem: str, link: str, *, warns: bool) -> None:
        self._warns = warns
        if problem != self.problem:
            self.prepareGeometryChange()
            text = QFontMetricsF(_font(11)).boundingRect(QRectF(0, 0, _PROBLEM_WIDTH - 12, 0), _WRAP, problem)
            height = min(text.height() + 8, _PROBLEM_HEIGHT)
            self._bubble = (
                QRectF((WIDTH - _PROBLEM_WIDTH) / 2, self._card.bottom() + 5, _PROBLEM_WIDTH, height)
                if problem
                else QRectF()
            )
            self.setToolTip(theme.tip(problem))
            self.setZValue(1 if problem else 0)
        if (status, problem, link) != (self.status, self.problem, self.link):
            self.status, self.problem, self.link = status, problem, link
            self.update()

    def boundingRect(self) -> QRectF:
        return self._card.united(self._bubble).adjusted(-2, -2, 2, 2)

    def shape(self) -> QPainterPath:
        path = QPainterPath()
        path.addRect(self._card)
        return path

    def itemChange(self, change: QGraphicsItem.GraphicsItemChange, value: Any) -> Any:
        if change == QGraphicsItem.GraphicsItemChange.ItemPositionHasChanged:
            for arrow in self.arrows:
                arrow.follow()
        return value

    def paint(self, painter: QPainter, option: QStyleOptionGraphicsItem, widget: QWidget | None = None) -> None:
        colours = theme.colours()

        def write(text: str, area: QRectF, font: QFont, colour: str, *, right: bool = False) -> None:
            painter.setFont(font)
            painter.setPen(QColor(colour))
            side = Qt.AlignmentFlag.AlignRight if right else Qt.AlignmentFlag.AlignLeft
            shown = QFontMetricsF(font).elidedText(text, Qt.TextElideMode.ElideRight, area.width())
            painter.drawText(area, side | Qt.AlignmentFlag.AlignVCenter, shown)

        edge = colours.accent if self.isSelected() else colours.error if self.problem else colours.line
        painter.setPen(QPen(QColor(edge), 2.2 if self.isSelected() else 1.2))
        painter.setBrush(QColor(colours.card))
        painter.drawRoundedRect(self._card, 8, 8)
        painter.drawPixmap(QRect(9, 8, 26, 26), self._icon)
        write(self.name, QRectF(42, 5, _NAME_WIDTH, 18), self._name_font, colours.text)
        link_colour = colours.error if self.link.endswith("retrying") else colours.accent
        write(
            self.link or self.run,
            QRectF(42, 22, _NAME_WIDTH, 15),
            _font(11),
            link_colour if self.link else colours.muted,
        )
        for port in (*self.inputs.values(), *self.outputs.values()):
            area = QRectF(WIDTH / 2 if port.is_output else 11, port.y() - 8, WIDTH / 2 - 11, 16)
            write(port.name, area, _font(11), colours.muted, right=port.is_output)
        write(
            self.status,
            QRectF(11, self._card.bottom() - 19, WIDTH - 22, 16),
            _font(11),
            colours.error if self._warns else colours.accent,
        )
        if self.problem:
            painter.setPen(Qt.PenStyle.NoPen)
            painter.setBrush(QColor(colours.error_ground))
            painter.drawRoundedRect(self._bubble, 5, 5)
            painter.setPen(QColor(colours.error))
            painter.drawText(self._bubble.adjusted(6, 4, -6, -4), _WRAP, self.problem)


def curve(start: QPointF, end: QPointF) -> QPainterPath:
    pull = QPointF(max(30.0, abs(end.x() - start.x()) / 2), 0)
    path = QPainterPath(start)
    path.cubicTo(start + pull, end - pull, end)
    return path


class ArrowItem(QGraphicsPathItem):
    def __init__(self, arrow: Arrow, start: PortItem, end: PortItem) -> None:
        super().__init__()
        self.arrow, self._start, self._end = arrow, start, end
        start.box.arrows.append(self)
        end.box.arrows.append(self)
        self.setFlag(QGraphicsItem.GraphicsItemFlag.ItemIsSelectable)
        self.setPen(QPen(Qt.GlobalColor.black, 14))  # only its width counts: it sizes the item
        self.setZValue(-1)
        self.is_lit = False
        """The box being dragged would be put into it."""
        self.follow()

    def follow(self) -> None:
        self.setPath(curve(self._start.scenePos(), self._end.scenePos() - QPointF(12, 0)))

    def shape(self) -> QPainterPath:
        return QPainterPathStroker(self.pen()).createStroke(self.path())

    def paint(self, painter: QPainter, option: QStyleOptionGraphicsItem, widget: QWidget | None = None) -> None:
        stands_out = self.isSelected() or self.is_lit
        colour = QColor(theme.colours().accent if stands_out else theme.colours().muted)
        painter.strokePath(self.path(), QPen(colour, 3 if stands_out else 1.6))
        tip = self.path().currentPosition()
        painter.setPen(Qt.PenStyle.NoPen)
        painter.setBrush(colour)
        painter.drawPolygon([tip + QPointF(7, 0), tip + QPointF(-2, -4.5), tip + QPointF(-2, 4.5)])
