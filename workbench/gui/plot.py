"""A titled pyqtgraph plot of named curves, with a legend that gives each one's latest value."""

import html
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import pyqtgraph as pg
from PySide6.QtCore import Qt
from PySide6.QtWidgets import QLabel, QSizePolicy, QVBoxLayout, QWidget

from workbench.core.kernels import Floats2
from workbench.gui import theme

_MOST_POINTS = 600
_LABELLED_MARK_GAP = 0.12


class Line(NamedTuple):
    label: str
    points: Floats2
    colour: int
    dashed: bool = False


def new_plot() -> pg.PlotWidget:
    colours = theme.colours()
    plot = pg.PlotWidget(background=colours.card, enableMenu=False)
    plot.hideButtons()
    plot.setMouseEnabled(False, False)
    plot.setMinimumSize(120, 90)
    plot.getPlotItem().layout.setContentsMargins(2, 8, 8, 0)
    for side in ("left", "bottom"):
        axis = plot.getAxis(side)
        axis.setPen(colours.line)
        axis.setTextPen(colours.muted)
        axis.enableAutoSIPrefix(False)
        axis.setStyle(maxTickLevel=1, hideOverlappingLabels=False if side == "left" else 8)
    return plot


class CurvePlot(QWidget):
    """Values are multiplied by `scale` to be in `unit`. The y axis always includes 0, and 100 if the unit is %."""

    def __init__(self, title: str, unit: str, scale: float, x_label: str) -> None:
        super().__init__()
        self.curves: dict[Any, pg.PlotCurveItem] = {}
        self.marks: dict[tuple[float, int], pg.InfiniteLine] = {}
        self.plot = new_plot()
        self.plot.setLabel("bottom", x_label)
        self._unit, self._scale = unit, scale
        self._legend = QLabel()
        self._legend.setTextFormat(Qt.TextFormat.RichText)
        self._legend.setWordWrap(True)
        self._legend.setAlignment(Qt.AlignmentFlag.AlignTop)
        self._legend.setStyleSheet("font-size: 11px")
        self._legend.setSizePolicy(QSizePolicy.Policy.Ignored, QSizePolicy.Policy.Fixed)
        self._legend.setFixedHeight(44)
        self.column = QVBoxLayout(self)
        self.column.setContentsMargins(4, 4, 4, 0)
        self.column.setSpacing(2)
        if title:
            self.column.addWidget(theme.label(f"{title} ({unit})", bold=True))
        self.column.addWidget(self.plot, 1)
        self.column.addWidget(self._legend)
        self.show_lines({})

    def show_lines(self, lines: Mapping[Any, Line], until: float = 0.0) -> None:
        for name in self.curves.keys() - lines.keys():
            self.plot.removeItem(self.curves.pop(name))
        entries, low, high = [], 0.0, 100.0 if self._unit == "%" else 0.0
        for name, (label, points, colour_index, dashed) in lines.items():
            colour = theme.series_colour(colour_index)
            if name not in self.curves:
                self.curves[name] = pg.PlotCurveItem(connect="finite")
                self.plot.addItem(self.curves[name])
            x, y = points[::-1][:: len(points) // _MOST_POINTS + 1][::-1].T * [[1], [self._scale]]
            if len(x) == 1:  # a single score would otherwise draw nothing
                x, y = np.append(0, x), np.append(y, y)
            self.curves[name].setData(
                x, y, connect="finite", pen=pg.mkPen(colour, width=1 if dashed else 2, dash=[4, 3] if dashed else None)
            )
            known = y[np.isfinite(y)]
            low, high, until = known.min(initial=low), known.max(initial=high), x.max(initial=until)
            latest = f" {known[-1]:,.{0 if abs(known[-1]) >= 100 else 1}f}" if len(known) else ""
            text = html.escape(label + latest).replace(" ", "&nbsp;")
            entries.append(f'<b style="color: {colour.name()}">{"╌" if dashed else "━"}</b>&nbsp;{text}')
        self._legend.setText(" &nbsp;".join(entries))
        self._legend.setToolTip("<br>".join(entries))
        self.plot.setRange(xRange=(0, until or 1), yRange=(low, 1.05 * (high or 1)), padding=0)

    def show_marks(self, marks: Sequence[tuple[float, int]]) -> None:
        """A line at each change of k. Of several close together, only the last is labelled."""
        for mark in self.marks.keys() - set(marks):
            self.plot.removeItem(self.marks.pop(mark))
        colour, span = theme.colours().muted, self.plot.viewRange()[0][1]
        for mark, following in zip(marks, [*(at for at, _ in marks[1:]), np.inf], strict=False):
            if mark not in self.marks:
                pen = pg.mkPen(colour, dash=[2, 3])
                options = {"position": 0.93, "color": colour, "fill": theme.colours().card}
                self.marks[mark] = pg.InfiniteLine(mark[0], pen=pen, label=f"k={mark[1]}", labelOpts=options)
                self.plot.addItem(self.marks[mark], ignoreBounds=True)
            self.marks[mark].label.setVisible(bool(following - mark[0] > _LABELLED_MARK_GAP * span))
