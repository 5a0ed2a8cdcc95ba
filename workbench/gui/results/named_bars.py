"""Bars that lie across, each beside its name. Those that do not fit are reached by scrolling, so none goes unnamed."""

from collections.abc import Sequence

import numpy as np
from PySide6.QtCore import QEvent, QRectF, Qt, Signal
from PySide6.QtGui import QMouseEvent, QPainter, QPaintEvent, QResizeEvent
from PySide6.QtWidgets import QAbstractScrollArea, QFrame

from workbench.core.base.kernels import Floats
from workbench.core.box.axis import spell_briefly
from workbench.core.box.chart import Bars
from workbench.gui.widgets import theme

_MARGIN, _TALLEST, _PIXELS_A_BAR = 6, 44, 8
_SHARE_FOR_NAMES = 0.45


class NamedBars(QAbstractScrollArea):
    """`pointer` is the number of the name that the mouse is on, or None."""

    pointed = Signal()

    def __init__(self) -> None:
        super().__init__()
        self.setFrameShape(QFrame.Shape.NoFrame)
        self.setMinimumSize(120, 70)
        self.viewport().setMouseTracking(True)
        self.names: Sequence[str] = ()
        self.pointer: int | None = None
        self._bars: Bars | None = None
        self._colours: Sequence[int] = ()
        self._ends: tuple[Floats, Floats] = (np.empty(0), np.empty(0))
        """The lower and the upper of each bar."""
        self._side_by_side = 1

    def show_bars(self, names: Sequence[str], bars: Bars, colours: Sequence[int], *, is_log: bool = False) -> None:
        """`colours` has one for each group."""
        self.names, self._bars, self._colours = names, bars, colours
        self._side_by_side = round(0.8 / (bars.right - bars.left).min(initial=0.8))
        ends = np.array([bars.base, bars.base + bars.value])
        if is_log:
            floor = ends[ends > 0].min(initial=np.inf) / 2 if (ends > 0).any() else 1.0
            ends = np.log10(np.maximum(ends, floor) / floor)
        self._ends = (ends.min(axis=0), ends.max(axis=0))
        self._fit()

    def in_sight(self) -> range:
        """The names that are drawn, with their bars."""
        first = self.verticalScrollBar().value()
        return range(first, min(len(self.names), first + self.verticalScrollBar().pageStep()))

    def _least_height(self) -> int:
        return max(self.fontMetrics().height(), _PIXELS_A_BAR * self._side_by_side)

    def _height(self) -> float:
        room = self.viewport().height() - 2 * _MARGIN
        return max(self._least_height(), min(_TALLEST * self._side_by_side**0.5, room / max(1, len(self.in_sight()))))

    def _fit(self) -> None:
        fitting = max(1, (self.viewport().height() - 2 * _MARGIN) // self._least_height())
        self.verticalScrollBar().setPageStep(fitting)
        self.verticalScrollBar().setRange(0, max(0, len(self.names) - fitting))
        self.viewport().update()

    def resizeEvent(self, event: QResizeEvent) -> None:
        self._fit()

    def paintEvent(self, event: QPaintEvent) -> None:
        with QPainter(self.viewport()) as painter:
            painter.fillRect(self.viewport().rect(), theme.colours().card)
            if self._bars is not None:
                self._paint(painter, self._bars)

    def _paint(self, painter: QPainter, bars: Bars) -> None:
        metrics, colours, height, shown = self.fontMetrics(), theme.colours(), self._height(), self.in_sight()
        widest = max((metrics.horizontalAdvance(self.names[at]) for at in shown), default=0) + 2
        widest = min(widest, int(_SHARE_FOR_NAMES * self.viewport().width()))
        longest = spell_briefly(-float(np.abs(bars.base + bars.value).max(initial=0)))
        start = widest + 2 * _MARGIN
        width = self.viewport().width() - start - max(45, metrics.horizontalAdvance(longest)) - 2 * _MARGIN
        so_far = bars.at < shown.stop  # a last bar for all the rest would dwarf the first
        low, high = self._ends[0][so_far].min(initial=0), self._ends[1][so_far].max(initial=0)
        for line, at in enumerate(shown):
            top, own = _MARGIN + line * height, np.flatnonzero(bars.at == at)
            if at == self.pointer:
                painter.fillRect(QRectF(0, top, self.viewport().width(), height), theme.faded(colours.line, 0.25))
            name = metrics.elidedText(" ".join(self.names[at].split()), Qt.TextElideMode.ElideRight, widest)
            painter.setPen(colours.text)
            beside = Qt.AlignmentFlag.AlignRight | Qt.AlignmentFlag.AlignVCenter
            painter.drawText(QRectF(_MARGIN, top, widest, height), beside, name)
            painter.setPen(colours.muted)
            left, right = (start + width * (it[own] - low) / (high - low or 1) for it in self._ends)
            for bar, x, until in zip(own.tolist(), left.tolist(), right.tolist(), strict=True):
                y, thickness = top + (bars.left[bar] - at + 0.5) * height, (bars.right[bar] - bars.left[bar]) * height
                colour = theme.series_colour(self._colours[bars.group[bar]])
                painter.fillRect(QRectF(x, y, max(until - x, float(bars.value[bar] != 0)), thickness), colour)
                if self._side_by_side > 1 and thickness >= 0.8 * metrics.height():
                    place = QRectF(until + 4, y - 4, 200, thickness + 8)
                    painter.drawText(place, Qt.AlignmentFlag.AlignVCenter, spell_briefly(float(bars.value[bar])))
            if len(own) and self._side_by_side == 1:
                words = spell_briefly(float(bars.value[own].sum()))
                painter.drawText(QRectF(right.max() + 4, top, 200, height), Qt.AlignmentFlag.AlignVCenter, words)

    def mouseMoveEvent(self, event: QMouseEvent) -> None:
        at = self.in_sight().start + int((event.position().y() - _MARGIN) // self._height())
        self._point_at(at if at in self.in_sight() else None)

    def leaveEvent(self, event: QEvent) -> None:
        self._point_at(None)

    def _point_at(self, at: int | None) -> None:
        if at != self.pointer:
            self.pointer = at
            self.viewport().update()
            self.pointed.emit()
