"""Rules by support and confidence, shaded by lift."""

from typing import Any

import numpy as np
import pyarrow as pa
import pyqtgraph as pg
from pyqtgraph.GraphicsScene.mouseEvents import MouseClickEvent
from PySide6.QtCore import Qt
from PySide6.QtGui import QColor
from PySide6.QtWidgets import QWidget

from workbench.core.box.views import SHADES, RulePlot
from workbench.gui.results.export import Offer, as_drawing
from workbench.gui.results.legend import Legend, entry
from workbench.gui.results.pane import Pane
from workbench.gui.results.plot import Plot
from workbench.gui.results.rows_behind import RowsDrawer, baskets_of, can_open
from workbench.gui.widgets import theme

_NEAR_PIXELS = 12
_FEW = 200
_MEASURES = ("support", "confidence", "lift")


class RulePlotPane(Pane[RulePlot]):
    def __init__(self) -> None:
        super().__init__()
        self.plot, self.legend = Plot(), Legend()
        self.shades = {shade: pg.ScatterPlotItem(pen=None, brush=shade) for shade in SHADES}
        self._ring = pg.ScatterPlotItem(size=13, brush=None)
        for item in (*self.shades.values(), self._ring):
            self.plot.addItem(item, ignoreBounds=item is self._ring)
        self.plot.setLabels(bottom="support", left="confidence")
        self.plot.pointed.connect(self._read_out)
        self._drawn = pa.table({})
        self._points = np.empty((0, 2))
        self._key: list[str] = []
        self._pointed: dict[str, Any] | None = None
        self.column.addWidget(above := theme.stack(QWidget(), (self.plot, 1), (self.legend, 0)), 1)
        self.behind = RowsDrawer()
        self.behind.attach(self, above, Qt.Orientation.Vertical)
        self.plot.scene().sigMouseClicked.connect(self._open)

    def start_afresh(self, *, is_running: bool) -> None:
        self.behind.shut()

    def offers(self) -> list[Offer]:
        return as_drawing(self.view) if self.view else []

    def draw(self, view: RulePlot) -> None:
        bands = view.bands()
        for item in self.shades.values():
            item.clear()
        for _, shade, rules in bands:
            self.shades[shade].setData(*_places(rules).T, size=7 if len(view.rows) <= _FEW else 4)
        self._drawn = pa.Table.from_batches([rules for *_, rules in reversed(bands)], view.rows.schema)
        self._points = _places(self._drawn)
        key = [entry(label, "●", QColor(shade)) for label, shade, _ in bands]
        self._key = [entry("lift"), *key] if key else []
        if view.caveat:
            self._key.append(entry(f"({view.caveat})"))
        self._read_out()

    def _open(self, click: MouseClickEvent) -> None:
        self.plot.pointer = self.plot.plotItem.vb.mapSceneToView(click.scenePos())
        self._read_out()
        if self._pointed is not None and self.view and self.view.behind and can_open(self.view):
            self.behind.show_rows(self.view.behind, baskets_of(self._pointed))

    def _read_out(self) -> None:
        """Name the rule under the pointer in the legend. Of rules on one spot, that is the one drawn on top."""
        self._ring.clear()
        self._pointed = None
        if (pointer := self.plot.pointer) is not None and len(self._points):
            offsets = (self._points - (pointer.x(), pointer.y())) / self.plot.plotItem.vb.viewPixelSize()
            distances = np.hypot(*offsets.T)
            if distances[nearest := int(distances.argmin())] <= _NEAR_PIXELS:
                (rule,) = self._drawn.slice(nearest, 1).to_pylist()
                self._pointed = rule
                others = int((self._points == self._points[nearest]).all(axis=1).sum()) - 1
                self._ring.setData(pos=self._points[[nearest]], pen=theme.colours().text)
                words = " ".join(map(entry, rule["rule"].split(" ")))  # so that a long rule wraps
                values = [entry(f"{name} {rule[name]:.3g}") for name in _MEASURES]
                if others:
                    values.append(entry(f"(and {others:,} more)"))
                self.legend.show_entries([f"<b>{words}</b>", *values])
                return
        self.legend.show_entries(self._key)


def _places(rules: pa.RecordBatch | pa.Table) -> np.ndarray:
    return np.column_stack([rules.column(name).to_numpy() for name in _MEASURES[:2]])
