"""Points in two chosen columns, coloured by group."""

import numpy as np
import pyqtgraph as pg
from PySide6.QtWidgets import QComboBox, QHBoxLayout

from workbench.core import figures
from workbench.core.views import Scatter
from workbench.gui import theme
from workbench.gui.results.export import Offer, as_drawing
from workbench.gui.results.legend import Legend, entry
from workbench.gui.results.pane import Pane
from workbench.gui.results.plot import Plot

_NEAR_PIXELS = 12
_MOST_NAMED = 24


class ScatterPane(Pane[Scatter]):
    def __init__(self) -> None:
        super().__init__()
        self.plot, self.legend = Plot(), Legend()
        self.groups: list[pg.ScatterPlotItem] = []
        """An item for each colour, which pyqtgraph draws much faster than a colour for each point."""
        self._centres = pg.ScatterPlotItem(size=14, symbol="+")
        self._centres.setZValue(1)
        self.plot.addItem(self._centres)
        self.plot.pointed.connect(self._read_out)
        self.plot.recoloured.connect(self.redraw)
        self._columns: tuple[str, ...] = ()
        self._axes = (QComboBox(), QComboBox())
        self.column.addLayout(pickers := QHBoxLayout())
        for name, axis in zip("xy", self._axes, strict=True):
            axis.setMinimumWidth(60)
            axis.activated.connect(self.redraw)
            pickers.addWidget(theme.label(name, wraps=False))
            pickers.addWidget(axis, 1)
        self.column.addWidget(self.plot, 1)
        self.column.addWidget(self.legend)

    def offers(self) -> list[Offer]:
        return as_drawing(self.view, [axis.currentText() for axis in self._axes]) if self.view else []

    def draw(self, view: Scatter) -> None:
        if view.columns != self._columns:
            self._columns = view.columns
            for index, axis in enumerate(self._axes):
                axis.clear()
                axis.addItems(view.columns)
                axis.setCurrentIndex(min(index, len(view.columns) - 1))
        while len(self.groups) < min(len(view.centres), _MOST_NAMED):
            self.groups.append(pg.ScatterPlotItem(size=4, pen=None, brush=theme.series_colour(len(self.groups))))
            self.plot.addItem(self.groups[-1])
        x, y = (axis.currentIndex() for axis in self._axes)
        for group, item in enumerate(self.groups):
            points = view.points[view.groups % _MOST_NAMED == group]
            item.setData(points[:, x], points[:, y])
        colours = theme.colours()
        self._centres.setData(view.centres[:, x], view.centres[:, y], pen=colours.card, brush=colours.text)
        self._read_out()

    def _read_out(self) -> None:
        if (view := self.view) is None:
            return
        places, pointer = [axis.currentIndex() for axis in self._axes], self.plot.pointer
        if pointer is not None and len(view.points):
            offsets = (view.points[:, places] - (pointer.x(), pointer.y())) / self.plot.plotItem.vb.viewPixelSize()
            distances = np.hypot(*offsets.T)
            if distances[nearest := distances.argmin()] <= _NEAR_PIXELS:
                group = int(view.groups[nearest])
                values = (entry(f"{view.columns[at]} {figures.cell(view.points[nearest, at])}") for at in places)
                self.legend.show_entries([entry(f"{group}:", "●", theme.series_colour(group)), *values])
                return
        groups = range(min(len(view.centres), _MOST_NAMED))
        self.legend.show_entries([*(entry(str(n), "●", theme.series_colour(n)) for n in groups), entry("✚ centres")])
