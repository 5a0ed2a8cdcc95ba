"""The picture of a network of rules, which says what the pointer is on."""

import math

import numpy as np
from PySide6.QtCore import QEvent, QPointF, QRectF, Qt, Signal
from PySide6.QtGui import QColor, QMouseEvent, QPainter, QPaintEvent, QPen, QPolygonF
from PySide6.QtWidgets import QWidget

from workbench.core.base.kernels import Floats2
from workbench.core.box.network import Link, Ring, short_name
from workbench.core.box.views import RulePlot
from workbench.gui.widgets import theme

_DOT, _GAP, _NEAR_PIXELS = 4, 9, 7
_DIMMED = 0.15


class RingPicture(QWidget):
    """`item` and `rule` are the places of those under the pointer."""

    pointed = Signal()
    clicked = Signal()

    def __init__(self) -> None:
        super().__init__(mouseTracking=True)
        self.setMinimumSize(120, 70)
        self.ring: Ring | None = None
        self.item: int | None = None
        self.rule: int | None = None
        self._shades: list[str] = []
        self._asked: tuple[str, ...] = ()

    def show_ring(self, ring: Ring | None, asked: tuple[str, ...] = ()) -> None:
        self.ring, self._asked, self.item, self.rule = ring, asked, None, None
        self._shades = RulePlot("", ring.rules).shades() if ring else []
        self.update()

    def placed(self, points: Floats2) -> Floats2:
        """In pixels."""
        radii = (max(self.width() / 2 - self._room_for_names() - _GAP, 10), -(self.height() / 2 - 4))
        return points * radii + (self.width() / 2, self.height() / 2)

    def paintEvent(self, event: QPaintEvent) -> None:
        with QPainter(self) as painter:
            painter.fillRect(self.rect(), theme.colours().card)
            painter.setRenderHint(QPainter.RenderHint.Antialiasing)
            if (ring := self.ring) is not None:
                for link in reversed(ring.links):
                    self._paint_link(painter, ring, link)
                for at in range(len(ring.items)):
                    self._paint_item(painter, ring, at)

    def mouseMoveEvent(self, event: QMouseEvent) -> None:
        self._point_at(event.position())

    def mousePressEvent(self, event: QMouseEvent) -> None:
        self._point_at(event.position())
        if event.button() == Qt.MouseButton.LeftButton:
            self.clicked.emit()

    def leaveEvent(self, event: QEvent) -> None:
        self._point_at(None)

    def _room_for_names(self) -> float:
        names = map(short_name, self.ring.items if self.ring else ())
        return min(max(map(self.fontMetrics().horizontalAdvance, names), default=0) * 1.1 + 4, self.width() / 3)

    def _name_area(self, ring: Ring, at: int) -> QRectF:
        """From its dot to the edge, or for a hub, its frame."""
        (x, y), height = self.placed(ring.places[at]), self.fontMetrics().height()
        if at < ring.hubs:
            width = min(1.1 * self.fontMetrics().horizontalAdvance(short_name(ring.items[at])) + 16, self.width() / 4)
            return QRectF(x - width / 2, y - 0.7 * height, width, 1.4 * height)
        left, right = (x + _GAP, self.width()) if ring.places[at, 0] > 0 else (0, x - _GAP)
        return QRectF(left, y - height / 2, right - left, height)

    def _point_at(self, point: QPointF | None) -> None:
        ring, item, rule = self.ring, None, None
        if ring is not None and ring.links and point is not None:
            areas = (
                self._name_area(ring, at).adjusted(-_GAP - _DOT, 0, _GAP + _DOT, 0) for at in range(len(ring.items))
            )
            item = next((at for at, area in enumerate(areas) if area.contains(point)), None)
            gaps = [min(_gap(self.placed(it), point) for it in (*link.tails, *link.heads)) for link in ring.links]
            rule = int(np.argmin(gaps)) if item is None and min(gaps) <= _NEAR_PIXELS else None
        if (item, rule) != (self.item, self.rule):
            self.item, self.rule = item, rule
            is_on_nothing = item is None and rule is None
            self.setCursor(Qt.CursorShape.ArrowCursor if is_on_nothing else Qt.CursorShape.PointingHandCursor)
            self.update()
            self.pointed.emit()

    def _paint_link(self, painter: QPainter, ring: Ring, link: Link) -> None:
        is_lit = self.rule in (None, link.rule) and (self.item is None or self.item in (*link.starts, *link.ends))
        colour = theme.faded(self._shades[link.rule], 0.9 if is_lit else _DIMMED)
        painter.setPen(QPen(colour, width := link.width, c=Qt.PenCapStyle.FlatCap))
        for curve in map(self.placed, link.tails):
            painter.drawPolyline(_polygon(curve))
        size = 5 + 1.5 * width
        tips = [self._outside(ring, end, self.placed(it)) for end, it in zip(link.ends, link.heads, strict=True)]
        heads = [_shortened(it, size) for it in tips]
        for curve in heads:
            painter.drawPolyline(_polygon(curve))
        painter.setPen(Qt.PenStyle.NoPen)
        painter.setBrush(colour)
        for curve, whole in zip(heads, tips, strict=True):
            base, ahead = curve[-1], whole[-1] - curve[-1]
            ahead = size * ahead / (math.hypot(*ahead) or 1)
            aside = 0.45 * np.array([-ahead[1], ahead[0]])
            painter.drawPolygon(_polygon(np.array([base + aside, base + ahead, base - aside])))
        if link.is_joint:
            painter.drawEllipse(QPointF(*self.placed(link.heads[0][0])), width + 1, width + 1)

    def _outside(self, ring: Ring, item: int, curve: Floats2) -> Floats2:
        """A curve to an item, as far as its dot or the frame of its name."""
        if item >= ring.hubs:
            return _shortened(curve, _DOT + 2)
        frame = self._name_area(ring, item)
        fine = np.linspace(curve[:-1], curve[1:], 5, endpoint=False, axis=1).reshape(-1, 2)
        is_out = (np.abs(fine - curve[-1]) > (frame.width() / 2 + 1, frame.height() / 2 + 1)).any(axis=1)
        return fine[is_out] if is_out.any() else curve[:1]

    def _paint_item(self, painter: QPainter, ring: Ring, at: int) -> None:
        font, area = self.font(), self._name_area(ring, at)
        font.setBold(at == self.item or ring.items[at] in self._asked)
        if (crowding := self.fontMetrics().height() * (len(ring.items) - ring.hubs + 1) / 2 / self.height()) > 1:
            font.setPointSizeF(max(5.0, font.pointSizeF() / crowding))
        painter.setFont(font)
        painter.setPen(QColor(theme.colours().text))
        if at < ring.hubs:
            painter.setBrush(QColor(theme.colours().card))
            painter.drawRoundedRect(area, _GAP, _GAP)
            side = Qt.AlignmentFlag.AlignHCenter
        else:
            painter.setBrush(QColor(theme.colours().text))
            painter.drawEllipse(QPointF(*self.placed(ring.places[at])), _DOT - 1, _DOT - 1)
            side = Qt.AlignmentFlag.AlignLeft if ring.places[at, 0] > 0 else Qt.AlignmentFlag.AlignRight
        name = painter.fontMetrics().elidedText(ring.items[at], Qt.TextElideMode.ElideRight, int(area.width()))
        painter.drawText(area, int(side | Qt.AlignmentFlag.AlignVCenter | Qt.TextFlag.TextSingleLine), name)


def _polygon(points: Floats2) -> QPolygonF:
    return QPolygonF([QPointF(x, y) for x, y in points.tolist()])


def _shortened(curve: Floats2, by: float) -> Floats2:
    """The curve as far as where it comes within so many pixels of its end."""
    left = np.hypot(*(curve - curve[-1]).T)
    if (last := int(np.count_nonzero(left > by)) - 1) < 0:
        return curve[:1]
    share = (left[last] - by) / ((left[last] - left[last + 1]) or 1)
    return np.vstack((curve[: last + 1], curve[last] + share * (curve[last + 1] - curve[last])))


def _gap(curve: Floats2, point: QPointF) -> float:
    starts, steps, offsets = curve[:-1], np.diff(curve, axis=0), np.array([point.x(), point.y()]) - curve[:-1]
    along = np.clip((offsets * steps).sum(axis=1) / np.maximum((steps**2).sum(axis=1), 1e-9), 0, 1)
    return float(np.hypot(*(starts + along[:, None] * steps - (point.x(), point.y())).T).min())
