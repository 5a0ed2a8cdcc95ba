"""The engine's charts folded to one line: a small curve and the latest figure of each."""

import numpy as np
from PySide6.QtCore import QPointF, QRectF, Qt, Signal
from PySide6.QtGui import QColor, QMouseEvent, QPainter, QPaintEvent
from PySide6.QtWidgets import QWidget

from workbench.core.base.figures import rough
from workbench.core.box.views import Curves
from workbench.gui.widgets import theme

_CURVE, _FIGURE, _POINTS = 22, 64, 22


class Sparks(QWidget):
    """`figures` has the latest value on the first line of each chart that has one."""

    clicked = Signal()

    def __init__(self) -> None:
        super().__init__()
        self.figures: dict[str, str] = {}
        self._heights: list[np.ndarray] = []
        self.setFont(theme.label(points=-1).font())
        self.setFixedWidth(4 * (_CURVE + _FIGURE))

    def show_charts(self, charts: tuple[Curves, ...]) -> None:
        self.figures, self._heights = {}, []
        for chart in charts:
            values = next((line.points[:, 1] * chart.scale for line in chart.lines.values()), np.empty(0))
            if len(values := values[np.isfinite(values)]):
                unit = chart.unit if chart.unit == "%" else f" {chart.unit}"
                self.figures[chart.title] = rough(values[-1], max(abs(values[-1]), 0.1)) + unit
                peaks = np.maximum.reduceat(values, np.arange(0, len(values), len(values) // _POINTS + 1))
                self._heights.append(np.clip(peaks / (peaks.max() or 1), 0, 1))
        self.setToolTip(theme.tip("\n".join(f"{title}: {figure}" for title, figure in self.figures.items())))
        self.update()

    def mouseReleaseEvent(self, event: QMouseEvent) -> None:
        self.clicked.emit()

    def paintEvent(self, event: QPaintEvent) -> None:
        left, room = self.width() - len(self.figures) * (_CURVE + _FIGURE), self.height() - 10
        with QPainter(self) as painter:
            painter.setRenderHint(QPainter.RenderHint.Antialiasing)
            for figure, heights in zip(self.figures.values(), self._heights, strict=True):
                across = np.linspace(left, left + _CURVE, len(heights))
                painter.setPen(theme.series_colour(0))
                painter.drawPolyline(list(map(QPointF, across, 5 + room * (1 - heights))))
                painter.setPen(QColor(theme.colours().muted))
                area = QRectF(left + _CURVE + 4, 0, _FIGURE - 4, self.height())
                painter.drawText(area, Qt.AlignmentFlag.AlignVCenter, figure)
                left += _CURVE + _FIGURE
