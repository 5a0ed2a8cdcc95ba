"""A pyqtgraph plot in the theme's colours, which says where the pointer is."""

import math
from collections.abc import Sequence

import pyqtgraph as pg
from PySide6.QtCore import QEvent, QPointF, Signal
from PySide6.QtGui import QMouseEvent

from workbench.gui.widgets import theme

_SIDES = ("left", "bottom", "right")


class _Axis(pg.AxisItem):
    def tickStrings(self, values: Sequence[float], scale: float, spacing: float) -> list[str]:
        """The labels of the ticks, which are never in scientific notation."""
        step = spacing * scale
        unit, suffix = (1e6, "M") if step >= 1e5 else (1e3, "k") if step >= 5e3 else (1, "")
        decimals = max(6, 1 - math.floor(math.log10(step))) if step > 0 else 6
        texts = (f"{value * scale / unit:,.{decimals}f}".rstrip("0").rstrip(".") for value in values)
        return [text + (suffix if value else "") for text, value in zip(texts, values, strict=True)]


class Plot(pg.PlotWidget):
    """A plot. `pointer` is the mouse's place in the coordinates of the data, or None while it is elsewhere."""

    pointed = Signal()
    recoloured = Signal()
    plotItem: pg.PlotItem = None

    def __init__(self, *, is_timed: bool = False) -> None:
        """If it `is_timed`, x is in seconds since 1970 on the wall clock."""
        axes = {side: _Axis(side) for side in _SIDES} | ({"bottom": pg.DateAxisItem(utcOffset=0)} if is_timed else {})
        super().__init__(enableMenu=False, axisItems=axes)
        self.pointer: QPointF | None = None
        self.hideButtons()
        self.plotItem.hideAxis("right")
        self.setMouseEnabled(False, False)
        self.setMinimumSize(120, 70)
        self.plotItem.layout.setContentsMargins(2, 8, 8, 0)
        for side in _SIDES:
            self.getAxis(side).enableAutoSIPrefix(False)
            self.getAxis(side).setStyle(maxTickLevel=1, hideOverlappingLabels=8 if side == "bottom" else False)
        self._recolour()

    def mouseMoveEvent(self, event: QMouseEvent) -> None:
        super().mouseMoveEvent(event)
        point, box = self.mapToScene(event.position().toPoint()), self.plotItem.vb
        self.pointer = box.mapSceneToView(point) if box.sceneBoundingRect().contains(point) else None
        self.pointed.emit()

    def leaveEvent(self, event: QEvent) -> None:
        self.pointer = None
        if self.plotItem is not None:
            self.pointed.emit()

    def changeEvent(self, event: QEvent) -> None:
        super().changeEvent(event)
        if event.type() == QEvent.Type.PaletteChange and self.plotItem is not None:
            self._recolour()
            self.recoloured.emit()

    def _recolour(self) -> None:
        colours = theme.colours()
        self.setBackground(colours.card)
        for side in _SIDES:
            self.getAxis(side).setPen(colours.line)
            self.getAxis(side).setTextPen(colours.muted)
