"""A pyqtgraph plot in the theme's colours, which says where the pointer is."""

import html
import math
from collections.abc import Sequence
from dataclasses import replace

import pyqtgraph as pg
from PySide6.QtCore import QEvent, QPointF, Signal
from PySide6.QtGui import QMouseEvent

from workbench.core.box.axis import Axis, time_ticks
from workbench.gui.widgets import theme

_SIDES = ("left", "bottom", "right")
_PIXELS_A_LOG_TICK, _PIXELS_A_DATE = 45, 62


class _Axis(pg.AxisItem):
    """An axis of numbers, of their logs, or of seconds since 1970 on the wall clock."""

    def __init__(self, side: str) -> None:
        super().__init__(side)
        self.kind = Axis("")
        self._dates: dict[float, str] = {}
        self._least_step = 1.0

    def tickValues(self, low: float, high: float, pixels: float) -> list[tuple[float, list[float]]]:
        low, high = sorted((low, high))
        if self.kind.is_time:
            self._dates = time_ticks(low, high, pixels / _PIXELS_A_DATE)
            return [(1.0, list(self._dates))]
        if not self.kind.is_log:
            levels = super().tickValues(low, high, pixels)
            levels = [it for it in levels if it[0] >= 1 or not self.kind.is_whole] or levels
            self._least_step = min((step for step, _ in levels), default=1.0)
            return levels
        low, high = max(low, -300), min(high, 300)
        if high - low < 1:
            _, values = super().tickValues(10**low, 10**high, pixels)[0]
            return [(1.0, [math.log10(it) for it in values])]
        decades_a_tick = _PIXELS_A_LOG_TICK * (high - low) / max(1, pixels)
        powers = range(math.floor(low), math.ceil(high) + 1, math.ceil(decades_a_tick))
        leads = (1, 2, 5) if decades_a_tick < 0.4 else (1,)
        return [(1.0, [at for power in powers for lead in leads if low <= (at := power + math.log10(lead)) <= high])]

    def tickStrings(self, values: Sequence[float], scale: float, spacing: float) -> list[str]:
        """The labels of the ticks, which on a plain scale are never in scientific notation."""
        if self.kind.is_time:
            return [self._dates.get(value, "") for value in values]
        if self.kind.is_log:
            return [f"{10**value:,.9g}" for value in values]
        if self.kind.is_years:
            return [f"{value:g}" for value in values]
        step = self._least_step * scale
        unit, suffix = (1e6, "M") if step >= 1e5 else (1e3, "k") if step >= 5e3 else (1, "")
        decimals = max(6, 1 - math.floor(math.log10(step))) if step > 0 else 6
        texts = (f"{value * scale / unit:,.{decimals}f}".rstrip("0").rstrip(".") for value in values)
        return [text + (suffix if value else "") for text, value in zip(texts, values, strict=True)]


class Plot(pg.PlotWidget):
    """A plot. `pointer` is the mouse's place in the coordinates of the data, or None while it is elsewhere."""

    pointed = Signal()
    recoloured = Signal()
    double_clicked = Signal()
    plotItem: pg.PlotItem = None

    def __init__(self) -> None:
        super().__init__(enableMenu=False, axisItems={side: _Axis(side) for side in _SIDES})
        self.pointer: QPointF | None = None
        self.hideButtons()
        self.plotItem.hideAxis("right")
        self.setMouseEnabled(False, False)
        self.setMinimumSize(120, 70)
        self.plotItem.layout.setContentsMargins(2, 8, 8, 3)
        for side in _SIDES:
            self.getAxis(side).enableAutoSIPrefix(False)
            self.getAxis(side).setStyle(maxTickLevel=1, hideOverlappingLabels=8 if side == "bottom" else False)
        self._recolour()

    def describe(self, side: str, kind: Axis, label: str) -> None:
        """Say what an axis has, and label it in plain text. It is redrawn only if that changes it."""
        axis, label = self.getAxis(side), html.escape(label)
        kind = replace(kind, names=None, grain=0.0, lumped=0.0)
        if (kind, label) != (axis.kind, axis.labelText):
            axis.kind = kind
            axis.setLabel(label)

    def mouseDoubleClickEvent(self, event: QMouseEvent) -> None:
        self.double_clicked.emit()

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
