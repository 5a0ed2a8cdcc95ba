"""Bars for the ranges of one chosen column."""

import numpy as np
import pyqtgraph as pg
from PySide6.QtWidgets import QComboBox

from workbench.core.base import figures
from workbench.core.box.views import Histogram
from workbench.gui.results.export import Offer, as_drawing
from workbench.gui.results.legend import Legend, entry
from workbench.gui.results.pane import Pane
from workbench.gui.results.plot import Plot
from workbench.gui.widgets import theme

_MOST_LABELS = 30
_GAP = 0.004
"""The gap between bars that are drawn to scale, as a share of the axis."""


class HistogramPane(Pane[Histogram]):
    def __init__(self) -> None:
        super().__init__()
        self.choice, self.plot, self.legend = QComboBox(), Plot(), Legend()
        self.choice.setMinimumWidth(60)
        self.bars = pg.BarGraphItem(x=[0], height=[0], width=0.9, brush=theme.SERIES[0], pen=pg.mkPen(None))
        self._names: list[str] = []
        self._edges, self._measure = np.arange(2.0), ""
        self.plot.addItem(self.bars)
        self.plot.getAxis("bottom").setStyle(textFillLimits=[(0, 1)])
        self.plot.pointed.connect(self._read_out)
        self.choice.activated.connect(self.redraw)
        self.choice.activated.connect(self.chose)
        for widget in (self.choice, self.plot, self.legend):
            self.column.addWidget(widget, int(widget is self.plot))

    def chosen(self) -> tuple[str, ...]:
        return (self.choice.currentText(),)

    def show_as_pinned(self, chosen: tuple[str, ...]) -> None:
        self.choice.setCurrentIndex(max(0, self.choice.findText(chosen[0])) if chosen else 0)
        self.redraw()

    def offers(self) -> list[Offer]:
        return as_drawing(self.view, [self.choice.currentText()]) if self.view else []

    def draw(self, view: Histogram) -> None:
        if list(view.columns) != self._names:
            self._names = list(view.columns)
            self.choice.clear()
            self.choice.addItems(self._names)
        ranges, counts = view.columns[self.choice.currentText()]
        if view.edges is None:
            self._edges, heights, measure = np.arange(max(1, len(counts)) + 1.0), counts.astype(np.float64), "rows"
        else:
            self._edges, (heights, measure) = view.edges, view.heights()
        edges, widths = self._edges, np.diff(self._edges)
        gaps = np.minimum(0.1 * widths, 0.1 if view.edges is None else _GAP * (edges[-1] - edges[0]))
        self.bars.setOpts(x=edges[:-1] + widths / 2, width=widths - gaps, height=heights if len(counts) else [0])
        self.plot.setRange(xRange=(edges[0], edges[-1]), yRange=(0, 1.05 * heights.max(initial=1)), padding=0)
        if measure != self._measure:
            self._measure = measure
            self.plot.setLabel("left", measure)
        self.plot.getAxis("bottom").setTicks([self._ticks(ranges.to_pylist())] if view.edges is None else None)
        self._read_out()

    def _ticks(self, ranges: list[str]) -> list[tuple[float, str]]:
        labels = [label[:20] for label in ranges]
        widest = max(map(self.fontMetrics().horizontalAdvance, labels[:_MOST_LABELS]), default=0) + 8
        step = -(-len(labels) * widest // max(1, self.width() - 70)) or 1
        return [(at + 0.5, labels[at]) for at in range(step // 2, len(labels), step)]

    def _read_out(self) -> None:
        if self.view is None:
            return
        (ranges, counts), pointer = self.view.columns[self.choice.currentText()], self.plot.pointer
        text = f"{int(counts.sum()):,} in all. Point at a bar for its count."
        if pointer is not None and 0 <= (at := int(np.searchsorted(self._edges, pointer.x(), "right")) - 1) < len(
            counts
        ):
            share = counts[at] / max(1, counts.sum())
            text = f"{ranges[at].as_py()[:60]}: {figures.count(counts[at], 'row')} ({share:.1%})"
        self.legend.show_entries([entry(text)])
