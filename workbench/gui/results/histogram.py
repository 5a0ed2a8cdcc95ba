"""Bars for the ranges of one chosen column."""

import numpy as np
import pyqtgraph as pg
from PySide6.QtWidgets import QComboBox

from workbench.core.base import figures
from workbench.core.base.kernels import Floats
from workbench.core.box.axis import Axis, spell_days
from workbench.core.box.views import Histogram
from workbench.gui.results.export import Offer, as_drawing
from workbench.gui.results.legend import Legend, entry
from workbench.gui.results.named_bars import NamedBars
from workbench.gui.results.pane import Pane
from workbench.gui.results.plot import Plot
from workbench.gui.widgets import theme

_GAP = 0.004
"""The gap between bars that are drawn to scale, as a share of the axis."""


class HistogramPane(Pane[Histogram]):
    def __init__(self) -> None:
        super().__init__()
        self.choice, self.plot, self.legend = QComboBox(), Plot(), Legend()
        self.choice.setMinimumWidth(60)
        self.bars = pg.BarGraphItem(x=[0], height=[0], width=0.9, brush=theme.SERIES[0], pen=theme.SERIES[0])
        self._names: list[str] = []
        self._edges = np.arange(2.0)
        self.named = NamedBars()
        self.named.pointed.connect(self._read_out)
        self.plot.addItem(self.bars)
        self.plot.pointed.connect(self._read_out)
        self.choice.activated.connect(self.redraw)
        self.choice.activated.connect(self.chose)
        for widget in (self.choice, self.plot, self.named, self.legend):
            self.column.addWidget(widget, int(widget in (self.plot, self.named)))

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
        scale = view.scale_of(column := self.choice.currentText())
        self.plot.setVisible(scale is not None)
        self.named.setVisible(scale is None)
        if scale is None:
            chart = view.named_bars(column)
            self.named.show_bars(chart.x.names or (), chart.bars(), [0])
        else:
            self._draw_to_scale(*scale)
        self._read_out()

    def _draw_to_scale(self, axis: Axis, edges: Floats, heights: Floats, measure: str) -> None:
        """Each bar has an outline, so that the least can be seen. An empty range has no bar."""
        self._edges, widths, is_filled = edges, np.diff(edges), heights > 0
        middles, widths = edges[:-1] + widths / 2, widths - np.minimum(0.1 * widths, _GAP * (edges[-1] - edges[0]))
        is_filled[0] |= not is_filled.any()
        self.bars.setOpts(x=middles[is_filled], width=widths[is_filled], height=heights[is_filled])
        top = heights.max(initial=1)
        self.plot.setRange(xRange=(edges[0], edges[-1]), yRange=(-0.015 * top, 1.05 * top), padding=0)
        self.plot.describe("left", Axis(""), measure)
        self.plot.describe("bottom", axis, spell_days(edges[0], edges[-1] - 1e-3) if axis.is_time else "")

    def _read_out(self) -> None:
        if self.view is None:
            return
        column, at = self.choice.currentText(), self.named.pointer
        (ranges, counts), undrawn = self.view.columns[column], self.view.undrawn(column)
        if self.named.isHidden():
            place = np.inf if self.plot.pointer is None else self.plot.pointer.x()
            at = (
                int(np.searchsorted(self._edges, place, "right")) - 1
                if self._edges[0] <= place < self._edges[-1]
                else None
            )
        text = f"{int(counts.sum()):,} in all{undrawn and f', with {undrawn}'}. Point at a bar for its count."
        if at is not None and at < len(counts):
            share = counts[at] / max(1, counts.sum())
            text = f"{ranges[at].as_py()[:60]}: {figures.count(counts[at], 'row')} ({share:.1%})"
        self.legend.show_entries([entry(text)])
