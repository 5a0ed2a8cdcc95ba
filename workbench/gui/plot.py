"""A titled pyqtgraph plot of named curves, with a legend that gives each one's latest value."""

import html
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import pyqtgraph as pg
from PySide6.QtCore import Qt
from PySide6.QtWidgets import QFrame, QLabel, QScrollArea, QSizePolicy, QVBoxLayout, QWidget

from workbench.core.kernels import Floats, Floats2
from workbench.gui import theme

_SIDES = ("left", "bottom", "right")
_HEADROOM = 1.14
"""Keeps the labels of k clear of the curves."""

_LEGEND_HEIGHTS = (44, 96)
_MOST_POINTS = 600
_LABELLED_MARK_GAP = 0.12


class Line(NamedTuple):
    """A line on the `right` axis has a scale of its own, so that it does not flatten much smaller ones."""

    label: str
    points: Floats2
    colour: int
    dashed: bool = False
    right: bool = False


def new_plot() -> pg.PlotWidget:
    colours = theme.colours()
    plot = pg.PlotWidget(background=colours.card, enableMenu=False, axisItems={side: _Axis(side) for side in _SIDES})
    plot.hideButtons()
    plot.getPlotItem().hideAxis("right")
    plot.setMouseEnabled(False, False)
    plot.setMinimumSize(120, 90)
    plot.getPlotItem().layout.setContentsMargins(2, 8, 8, 0)
    for side in _SIDES:
        axis = plot.getAxis(side)
        axis.setPen(colours.line)
        axis.setTextPen(colours.muted)
        axis.enableAutoSIPrefix(False)
        axis.setStyle(maxTickLevel=1, hideOverlappingLabels=8 if side == "bottom" else False)
    return plot


def _figure(value: float) -> str:
    return f"{value:,.0f}" if abs(value) >= 100 else f"{value:.1f}" if abs(value) >= 1 else f"{round(value, 3):g}"


class _Axis(pg.AxisItem):
    def tickStrings(self, values: Sequence[float], scale: float, spacing: float) -> list[str]:
        """Never in scientific notation."""
        step = spacing * scale
        unit, suffix = (1e6, "M") if step >= 1e5 else (1e3, "k") if step >= 5e3 else (1, "")
        return [f"{value * scale / unit:,.6f}".rstrip("0").rstrip(".") + (suffix if value else "") for value in values]


def _round_up(value: float) -> float:
    power = 10.0 ** np.floor(np.log10(value)) if value > 0 else 1.0
    return next(step * power for step in (1, 1.5, 2, 2.5, 3, 4, 5, 6, 8, 10.001) if step * power >= value)


class Legend(QScrollArea):
    """Grows to hold its entries, and then scrolls. It shrinks only when emptied, so that the plot does not jump."""

    def __init__(self) -> None:
        super().__init__()
        self._label = QLabel()
        self._label.setTextFormat(Qt.TextFormat.RichText)
        self._label.setWordWrap(True)
        self._label.setAlignment(Qt.AlignmentFlag.AlignTop)
        self._label.setStyleSheet("font-size: 11px")
        self.setWidget(self._label)
        self.setWidgetResizable(True)
        self.setFrameShape(QFrame.Shape.NoFrame)
        self.setSizePolicy(QSizePolicy.Policy.Ignored, QSizePolicy.Policy.Fixed)

    def show_entries(self, entries: Sequence[str]) -> None:
        """Each entry is markup."""
        self._label.setText(" &nbsp;".join(entries))
        least, most = _LEGEND_HEIGHTS
        wanted = max(self.height(), self._label.heightForWidth(self.viewport().width())) if entries else least
        self.setFixedHeight(min(wanted, most))


class CurvePlot(QWidget):
    """Values are multiplied by `scale` to be in `unit`. The y axis includes 0, and ends at 100 if the unit is %."""

    def __init__(self, title: str, unit: str, scale: float, x_label: str) -> None:
        super().__init__()
        self.curves: dict[Any, pg.PlotCurveItem] = {}
        self.marks: dict[tuple[float, int], pg.InfiniteLine] = {}
        self.plot = new_plot()
        self.plot.setLabel("bottom", x_label)
        self._unit, self._scale = unit, scale
        self._ranges = (0.0, 0.0, 0.0, 0.0)
        self.legend = Legend()
        self.column = QVBoxLayout(self)
        self.column.setContentsMargins(4, 4, 4, 0)
        self.column.setSpacing(2)
        if title:
            self.column.addWidget(theme.label(f"{title} ({unit})", bold=True))
        self.column.addWidget(self.plot, 1)
        self.column.addWidget(self.legend)
        self.show_lines({})

    def show_lines(self, lines: Mapping[Any, Line], until: float = 0.0) -> None:
        for name in self.curves.keys() - lines.keys():
            self.plot.removeItem(self.curves.pop(name))
        shown = {name: self._thinned(line.points) for name, line in lines.items()}
        known = {name: y[np.isfinite(y)] for name, (_, y) in shown.items()}
        left, right = (
            np.concatenate([[0.0], *(known[name] for name in lines if lines[name].right == side)])
            for side in (False, True)
        )
        top = 100.0 if self._unit == "%" else _round_up(max(left.max(), 0.01) if lines else 0)
        right_top = _round_up(right.max()) if right.max() else 0.0
        self._set_ranges(
            _round_up(max([until, *(x[-1] for x, _ in shown.values() if len(x))])),
            -_round_up(-left.min()) if left.min() else 0.0,
            top,
            right_top,
        )
        entries = []
        for name, line in lines.items():
            colour = theme.series_colour(line.colour)
            if name not in self.curves:
                self.curves[name] = pg.PlotCurveItem()
                self.plot.addItem(self.curves[name], ignoreBounds=True)
            pen = pg.mkPen(colour, width=1, dash=[4, 3]) if line.dashed else pg.mkPen(colour, width=2)
            x, y = shown[name]
            self.curves[name].setData(
                x, y * top / right_top if line.right and right_top else y, connect="finite", pen=pen
            )
            latest = f" {_figure(known[name][-1])}" if len(known[name]) else " (nothing to measure)" if len(x) else ""
            text = html.escape(line.label + latest + (" (right axis)" if line.right else "")).replace(" ", "&nbsp;")
            entries.append(f'<b style="color: {colour.name()}">{"╌" if line.dashed else "━"}</b>&nbsp;{text}')
        self.legend.show_entries(entries)

    def _thinned(self, points: Floats2) -> tuple[Floats, Floats]:
        x, y = points[::-1][:: len(points) // _MOST_POINTS + 1][::-1].T
        if len(x) == 1:  # a single score would otherwise draw nothing
            x, y = np.append(0, x), np.append(y, y)
        return x, y * self._scale

    def _set_ranges(self, until: float, bottom: float, top: float, right_top: float) -> None:
        """Ranges move in round steps: the chart holds still, and its axes are seldom drawn anew."""
        if (until, bottom, top, right_top) != self._ranges:
            self._ranges = (until, bottom, top, right_top)
            self.plot.setRange(xRange=(0, until), yRange=(bottom, _HEADROOM * top), padding=0)
            self.plot.getPlotItem().showAxis("right", bool(right_top))
            self.plot.getAxis("right").setScale(right_top / top or 1)

    def show_marks(self, marks: Sequence[tuple[float, int]]) -> None:
        """A line at each change of k. Of several close together, only the last is labelled."""
        for mark in self.marks.keys() - set(marks):
            self.plot.removeItem(self.marks.pop(mark))
        colour, span = theme.colours().muted, self.plot.viewRange()[0][1]
        for mark, following in zip(marks, [*(at for at, _ in marks[1:]), np.inf], strict=False):
            if mark not in self.marks:
                pen = pg.mkPen(colour, dash=[2, 3])
                options = {"position": 0.95, "color": colour}
                self.marks[mark] = pg.InfiniteLine(mark[0], pen=pen, label=f"k={mark[1]}", labelOpts=options)
                self.plot.addItem(self.marks[mark], ignoreBounds=True)
            self.marks[mark].label.setVisible(bool(following - mark[0] > _LABELLED_MARK_GAP * span))
