"""A series over real time, with what was expected of it, what is to come, and marks."""

import numpy as np
import pyqtgraph as pg
from PySide6.QtGui import QColor

from workbench.core.base.figures import count, rough
from workbench.core.base.kernels import Floats2
from workbench.core.box.axis import Axis
from workbench.core.box.views import ALARM_COLOUR, OverTime
from workbench.gui.results.export import Offer, as_drawing
from workbench.gui.results.legend import Legend, entry
from workbench.gui.results.pane import Pane
from workbench.gui.results.plot import Plot
from workbench.gui.widgets import theme

_VALUES, _FORECAST, _EXPECTED = 0, 1, 6
"""Colours."""
_NEAR = 0.015


def _figure(value: float) -> str:
    return rough(value, value / 100)


class _Band:
    """An expected value between its low and its high."""

    def __init__(self, plot: Plot, colour: int, *, must_fit: bool) -> None:
        self.middle, self._low, self._high = pg.PlotCurveItem(), pg.PlotCurveItem(), pg.PlotCurveItem()
        self._fill, self._colour = pg.FillBetweenItem(self._low, self._high), colour
        plot.addItem(self._fill, ignoreBounds=not must_fit)
        plot.addItem(self.middle)

    def show(self, lines: Floats2) -> None:
        x, expected, low, high = lines.T
        colour = theme.series_colour(self._colour)
        self._low.setData(x, np.where(np.isnan(low), expected, low))
        self._high.setData(x, np.where(np.isnan(high), expected, high))
        self._fill.setBrush(theme.faded(colour, 0.25))
        self._fill.setVisible(len(x) > 1)  # an empty one would draw the axes out to zero
        self.middle.setData(x, expected, pen=pg.mkPen(colour))


class OverTimePane(Pane[OverTime]):
    """The wheel zooms in time and a drag pans, until another series is shown. The legend reads out the pointer."""

    def __init__(self) -> None:
        super().__init__()
        self.plot = plot = Plot()
        self.legend = Legend()
        self.band = _Band(plot, _EXPECTED, must_fit=False)  # a young series has a very wide one
        self.ahead, self.values = _Band(plot, _FORECAST, must_fit=True), pg.PlotCurveItem()
        self.marks = pg.ScatterPlotItem(size=11, pen=pg.mkPen(ALARM_COLOUR, width=2), brush=None)
        plot.addItem(self.values)
        plot.addItem(self.marks)
        plot.setMouseEnabled(True, False)
        plot.setAutoVisible(y=True)
        plot.pointed.connect(self._read_out)
        plot.recoloured.connect(self.redraw)
        plot.double_clicked.connect(plot.enableAutoRange)
        self.column.addWidget(plot, 1)
        self.column.addWidget(self.legend)

    def start_afresh(self, *, is_running: bool) -> None:
        self.plot.enableAutoRange()

    def offers(self) -> list[Offer]:
        return as_drawing(self.view) if self.view and len(self.view.points) + len(self.view.ahead) else []

    def draw(self, view: OverTime) -> None:
        self.band.show(view.band())
        self.ahead.show(view.ahead)
        self.values.setData(*view.line(), pen=pg.mkPen(theme.series_colour(_VALUES)))
        self.marks.setData([x for x, _, _ in view.marks], [y for _, y, _ in view.marks])
        self.plot.describe("bottom", Axis("", view.is_timed), view.span())
        self._read_out()

    def _read_out(self) -> None:
        if (view := self.view) is None:
            return
        values, expected, forecast = (theme.series_colour(it) for it in (_VALUES, _EXPECTED, _FORECAST))
        if self.plot.pointer is None or not len(view.points) + len(view.ahead):
            entries = [entry(view.column, "━", values) if len(view.points) else entry(f"{view.column}:")]
            entries += [entry("expected", "━", expected)] if len(view.band()) else []
            entries += [entry("forecast", "━", forecast)] if len(view.ahead) else []
            marks = count(max(len(view.marks), view.marked), view.marks_are)
            marks += f", of which {len(view.marks):,} are marked" if view.marked > len(view.marks) else ""
            entries += [entry(marks, "○", QColor(ALARM_COLOUR))] if view.marks or view.marked else []
            self.legend.show_entries(entries)
            return
        at, (left, right) = self.plot.pointer.x(), self.plot.viewRange()[0]
        lines = np.vstack((view.points, np.insert(view.ahead, [1, 1], np.nan, axis=1)))
        x, least, greatest, middle, low, high = lines[np.abs(lines[:, 0] - at).argmin()]
        entries = [entry(f"{view.spell(x)}:")]
        if not np.isnan(least):
            entries.append(entry(" to ".join(dict.fromkeys(map(_figure, (least, greatest)))), "━", values))
        if not np.isnan(middle):
            band = "" if np.isnan(low) else f" ({_figure(low)} to {_figure(high)})"
            entries.append(entry(_figure(middle) + band, "━", forecast if np.isnan(least) else expected))
        for _, _, words in [mark for mark in view.marks if abs(mark[0] - at) < _NEAR * (right - left)][:2]:
            entries.append(entry(words, "○", QColor(ALARM_COLOUR)))
        self.legend.show_entries(entries)
