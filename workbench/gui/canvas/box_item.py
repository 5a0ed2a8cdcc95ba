"""How a box and its ports look on the canvas."""

import functools
from typing import Any

from PySide6.QtCore import QPointF, QRect, QRectF, Qt
from PySide6.QtGui import QColor, QFont, QFontMetricsF, QPainter, QPen, QPixmap
from PySide6.QtWidgets import QGraphicsItem, QGraphicsRectItem, QStyleOptionGraphicsItem, QWidget

from workbench.core.box.box import Box
from workbench.gui.canvas.face import Face
from workbench.gui.canvas.titles import title
from workbench.gui.widgets import theme
from workbench.layout.cards import FOOT, HEAD, Card

WIDTH = 176
_NAME_WIDTH = WIDTH - 48
_INSET, _TAG = 11, 12
_LEGIBLE = 0.4
"""Below this zoom, only names are written."""


@functools.cache
def font(pixels: int, *, bold: bool = False) -> QFont:
    made = QFont()
    made.setPixelSize(pixels)
    made.setBold(bold)
    return made


@functools.cache
def _glyph(name: str, colour: str) -> QPixmap:
    return theme.icon(name, colour).pixmap(96)


def _font_to_fit(name: str) -> QFont:
    """The font for a box's name. A long name is set smaller before it is cut short."""
    fonts = [font(pixels, bold=True) for pixels in (13, 12, 11, 10)]
    return next((each for each in fonts if QFontMetricsF(each).horizontalAdvance(name) <= _NAME_WIDTH), fonts[-1])


class PortItem(QGraphicsRectItem):
    """The part of a box that takes a press on a port. `fits` is None unless an arrow is being drawn."""

    def __init__(self, box: "BoxItem", name: str, *, is_output: bool) -> None:
        super().__init__(QRectF(-12, -7, 24, 14), box)
        self.box, self.name, self.is_output = box, name, is_output
        self.fits: bool | None = None
        self.setFlag(QGraphicsItem.GraphicsItemFlag.ItemHasNoContents)
        self.setCursor(Qt.CursorShape.CrossCursor)


class BoxItem(QGraphicsRectItem):
    """A card with a name, ports, and two lines for its figures or its problem."""

    def __init__(self, name: str, box: type[Box[Any]] | None, run: str, card: Card) -> None:
        super().__init__()
        self.name, self.kind, self.run, self.card = name, box, run, card
        self.face = Face()
        self._name_font = _font_to_fit(name)
        self.inputs = {port: PortItem(self, port, is_output=False) for port in card.inputs}
        self.outputs = {port: PortItem(self, port, is_output=True) for port in card.outputs}
        self._outline = QRectF(0, 0, WIDTH, card.height)
        self.setRect(self._outline.adjusted(-8, -_TAG, 8, 2))
        self._show_ports()
        self._icon = _glyph(box.icon if box else "help-box-outline", theme.family_colour(box.family if box else ""))
        for ports, x, declared in (
            (self.inputs, 0, box.inputs if box else ()),
            (self.outputs, WIDTH, box.outputs if box else ()),
        ):
            helps = {port.name: f"{port.name}: {port.help}" for port in declared}
            for port in ports.values():
                port.setPos(x, card.depth_of(port.name, is_output=port.is_output))
                port.setToolTip(theme.tip(helps.get(port.name, port.name)))
        self.setFlags(QGraphicsItem.GraphicsItemFlag.ItemIsMovable | QGraphicsItem.GraphicsItemFlag.ItemIsSelectable)
        self.setCacheMode(QGraphicsItem.CacheMode.DeviceCoordinateCache)

    def itemChange(self, change: QGraphicsItem.GraphicsItemChange, value: Any) -> Any:
        if change == QGraphicsItem.GraphicsItemChange.ItemSelectedHasChanged and self.card.folded:
            self._show_ports()
        return value

    def shown(self, *sides: dict[str, PortItem]) -> list[PortItem]:
        ports = (port for side in sides or (self.inputs, self.outputs) for port in side.values())
        return [port for port in ports if self.isSelected() or port.name not in self.card.folded]

    def _show_ports(self) -> None:
        self.setZValue(self.isSelected())
        for port in (*self.inputs.values(), *self.outputs.values()):
            port.setVisible(port in self.shown())

    def show_face(self, face: Face) -> None:
        if face != self.face:
            if face.tip != self.face.tip:
                self.setToolTip(theme.tip(face.tip))
            self.face = face
            self.update()

    def paint(self, painter: QPainter, option: QStyleOptionGraphicsItem, widget: QWidget | None = None) -> None:
        colours, face, is_selected = theme.colours(), self.face, self.isSelected()
        edge = colours.error if face.problem else colours.warning if face.is_bottleneck else colours.line
        painter.setPen(QPen(QColor(colours.accent if is_selected else edge), 2.2 if is_selected else 1.3))
        painter.setBrush(QColor(colours.error_ground if face.problem else colours.card))
        painter.drawRoundedRect(self._outline, 8, 8)
        painter.drawPixmap(QRect(9, 8, 26, 26), self._icon)
        _write(painter, self.name, QRectF(42, 5, _NAME_WIDTH, 18), self._name_font, colours.text)
        for port in self.shown():
            painter.setPen(QPen(QColor(colours.line if port.fits is False else colours.muted), 1.5))
            painter.setBrush(QColor(colours.accent if port.fits else colours.card))
            painter.drawEllipse(QPointF(port.pos()), *[7 if port.fits else 5] * 2)
        _bar(painter, HEAD - 3, face.progress, colours.accent)
        _bar(painter, self._outline.bottom() - 7, face.busy, colours.warning if face.is_bottleneck else colours.muted)
        if painter.worldTransform().m11() >= _LEGIBLE or widget is None:
            self._paint_words(painter)
        if face.worker:
            self._paint_worker(painter)

    def _paint_worker(self, painter: QPainter) -> None:
        """Paint a tag on the box's top edge, in a colour that the boxes of one worker share."""
        worker, colours = self.face.worker, theme.colours()
        painter.setFont(font(11))
        text = painter.fontMetrics().elidedText(f"on {worker}", Qt.TextElideMode.ElideMiddle, WIDTH - 40)
        width = painter.fontMetrics().horizontalAdvance(text) + 14
        tag = QRectF(WIDTH - width - 8, 1 - _TAG, width, _TAG + 4)
        painter.setPen(QPen(theme.series_colour(int(worker) - 1 if worker.isdecimal() else sum(worker.encode())), 2))
        painter.setBrush(QColor(colours.card))
        painter.drawRoundedRect(tag, 6, 6)
        _write(painter, text, tag.adjusted(7, 0, 0, 0), font(11), colours.text)

    def _paint_words(self, painter: QPainter) -> None:
        colours, face, small = theme.colours(), self.face, font(11)
        link_colour = colours.error if face.link.endswith("retrying") else colours.accent
        kind = QRectF(42, 22, _NAME_WIDTH - 14 if face.icon else _NAME_WIDTH, 15)
        _write(painter, face.link or title(self.run), kind, small, link_colour if face.link else colours.muted)
        if face.icon:
            painter.drawPixmap(QRect(WIDTH - 21, 22, 15, 15), _glyph(face.icon, getattr(colours, face.tone)))
        upper = QRectF(_INSET, self._outline.bottom() - FOOT, WIDTH - 2 * _INSET, 15)
        lower = upper.translated(0, 15)
        by_foot = [port for port in self.shown() if port.y() > upper.top()]
        # Ports beside the foot are named while it has nothing else to say, or an arrow is looking for them.
        names_foot = any(port.fits for port in by_foot) or not (face.problem or face.count)
        for port in (port for port in self.shown() if names_foot or port not in by_foot):
            area = QRectF(WIDTH / 2 if port.is_output else _INSET, port.y() - 8, WIDTH / 2 - _INSET, 16)
            _write(painter, port.name, area, small, colours.muted, right=port.is_output)
        if names_foot:
            return
        if face.problem:
            for area, text in zip((upper, lower), _two_lines(face.problem, upper.width()), strict=True):
                _write(painter, text, area, small, colours.error)
            return
        _write(painter, face.count, upper, small, colours.error if face.warns else colours.text)
        _write(painter, face.left, upper, small, colours.accent, right=True)
        _write(painter, face.rate, lower, small, colours.muted)
        stress = (font(11, bold=True), colours.warning) if face.is_bottleneck else (small, colours.muted)
        _write(painter, "" if face.busy is None else f"busy {face.busy:.0%}", lower, *stress, right=True)


def _write(painter: QPainter, text: str, area: QRectF, face: QFont, colour: str, *, right: bool = False) -> None:
    if text:
        painter.setFont(face)
        painter.setPen(QColor(colour))
        side = Qt.AlignmentFlag.AlignRight if right else Qt.AlignmentFlag.AlignLeft
        shown = QFontMetricsF(face).elidedText(text, Qt.TextElideMode.ElideRight, area.width())
        painter.drawText(area, side | Qt.AlignmentFlag.AlignVCenter, shown)


def _bar(painter: QPainter, y: float, share: float | None, colour: str) -> None:
    if share is not None:
        painter.fillRect(QRectF(_INSET, y, WIDTH - 2 * _INSET, 3), theme.faded(theme.colours().line, 0.35))
        painter.fillRect(QRectF(_INSET, y, (WIDTH - 2 * _INSET) * share, 3), QColor(colour))


def _two_lines(text: str, width: float) -> tuple[str, str]:
    words, metrics = text[:300].split(), QFontMetricsF(font(11))
    fitting = max(1, sum(metrics.horizontalAdvance(" ".join(words[: n + 1])) <= width for n in range(len(words))))
    return " ".join(words[:fitting]), " ".join(words[fitting:])
