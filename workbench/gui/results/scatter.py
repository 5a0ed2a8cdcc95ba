"""Points coloured by group, in two chosen columns or a projection, with the model's centres and microclusters."""

import numpy as np
import pyqtgraph as pg
from pyqtgraph.GraphicsScene.mouseEvents import MouseClickEvent
from PySide6.QtCore import Qt
from PySide6.QtWidgets import QCheckBox, QComboBox, QHBoxLayout, QWidget

from workbench.core.base import figures
from workbench.core.base.kernels import Floats2
from workbench.core.box.views import COLOURS, Scatter
from workbench.gui.results.export import Offer, as_drawing
from workbench.gui.results.legend import Legend, entry
from workbench.gui.results.pane import Pane
from workbench.gui.results.plot import Plot
from workbench.gui.results.rows_behind import RowsDrawer, can_open, rows_of_cluster
from workbench.gui.widgets import theme

_NEAR_PIXELS = 12
_MOST_NAMED = 24
_UNDER_RINGS = 0.25
"""The opacity of points that would otherwise hide the microclusters."""
_SHADES = 3 * len(COLOURS)
"""The number of groups after which the theme's colours come again."""


class ScatterPane(Pane[Scatter]):
    """A scatter plot. `shown` is the view as it is drawn, which may be a projection of it."""

    def __init__(self) -> None:
        super().__init__()
        self.plot, self.legend = Plot(), Legend()
        self.shown: Scatter | None = None
        self.groups: list[pg.ScatterPlotItem] = []
        """An item for each colour, which pyqtgraph draws much faster than a colour for each point."""
        self.outliers = pg.ScatterPlotItem(size=7, symbol="x", pen=None)
        self.microclusters = pg.ScatterPlotItem(brush=None)
        self.centres = pg.ScatterPlotItem(size=14, symbol="+")
        self._numbers: list[pg.TextItem] = []
        for height, item in enumerate((self.microclusters, self.outliers, self.centres), 1):
            item.setZValue(height)
            self.plot.addItem(item)
        self.plot.pointed.connect(self._read_out)
        self.plot.recoloured.connect(self.redraw)
        self._columns: tuple[str, ...] = ()
        self._plane: Floats2 | None = None
        self._axes = (QComboBox(), QComboBox())
        self.column.addLayout(pickers := QHBoxLayout())
        for name, axis in zip("xy", self._axes, strict=True):
            axis.setMinimumWidth(60)
            axis.activated.connect(self.redraw)
            axis.activated.connect(self.chose)
            pickers.addWidget(theme.label(name, wraps=False))
            pickers.addWidget(axis, 1)
        self.projection = QCheckBox("Projection")
        self.projection.setToolTip("Show all the columns at once, by their first two principal components")
        self.projection.clicked.connect(self.redraw)
        self.projection.clicked.connect(self.chose)
        pickers.addWidget(self.projection)
        self.column.addWidget(above := theme.stack(QWidget(), (self.plot, 1), (self.legend, 0)), 1)
        self.behind = RowsDrawer()
        self.behind.attach(self, above, Qt.Orientation.Vertical)
        self.plot.scene().sigMouseClicked.connect(self._open)

    def start_afresh(self, *, is_running: bool) -> None:
        self._plane = None
        self.behind.shut()

    def chosen(self) -> tuple[str, ...]:
        return () if self._is_projected() else tuple(axis.currentText() for axis in self._axes)

    def show_as_pinned(self, chosen: tuple[str, ...]) -> None:
        self.projection.setChecked(len(chosen) != 2 or not set(chosen) <= set(self._columns))
        for axis, column in zip(self._axes, chosen, strict=False):
            axis.setCurrentText(column)
        self.redraw()

    def offers(self) -> list[Offer]:
        if self.view is None or self.shown is None:
            return []
        _, picture = as_drawing(self.shown, [self.shown.columns[at] for at in self._places()])
        return [*super().offers(), picture]

    def draw(self, view: Scatter) -> None:
        self._offer_columns(view.columns)
        if self._is_projected():
            self._plane = view.plane(self._plane)
            view = view.projected(self._plane)
        self.shown, (x, y), colours = view, self._places(), theme.colours()
        shades = np.where(view.outliers, -1, view.groups % _SHADES)
        while len(self.groups) <= shades.max(initial=-1):
            self.groups.append(pg.ScatterPlotItem(size=4, pen=None, brush=theme.series_colour(len(self.groups))))
            self.plot.addItem(self.groups[-1])
        for shade, item in enumerate(self.groups):
            item.setData(*view.points[shades == shade][:, [x, y]].T)
            item.setOpacity(_UNDER_RINGS if len(view.weights) else 1)
        self.outliers.setData(*view.points[view.outliers][:, [x, y]].T, brush=colours.text)
        rings = {"size": view.diameters().round(), "pen": pg.mkPen(colours.text, width=1.2)}
        self.microclusters.setData(*view.microclusters[:, [x, y]].T, **rings if len(view.weights) else {})
        self.centres.setData(*view.centres[:, [x, y]].T, pen=colours.card, brush=colours.text)
        self._number_centres(view.numbers.tolist(), view.centres[:, [x, y]])
        self._read_out()

    def _offer_columns(self, columns: tuple[str, ...]) -> None:
        if columns != self._columns:
            self._columns, self._plane = columns, None
            self.projection.setVisible(len(columns) > 2)
            for index, axis in enumerate(self._axes):
                axis.clear()
                axis.addItems(columns)
                axis.setCurrentIndex(min(index, len(columns) - 1))
        for axis in self._axes:
            axis.setEnabled(not self._is_projected())

    def _is_projected(self) -> bool:
        return self.projection.isChecked() and len(self._columns) > 2

    def _places(self) -> list[int]:
        """The places of the two columns on show, among those of `shown`."""
        return [0, 1] if self._is_projected() else [axis.currentIndex() for axis in self._axes]

    def _number_centres(self, numbers: list[int], centres: Floats2) -> None:
        named = len(numbers) if len(numbers) <= _MOST_NAMED else 0
        while len(self._numbers) < named:
            self._numbers.append(item := pg.TextItem(anchor=(-0.4, 1.2)))
            item.textItem.document().setDocumentMargin(1)
            item.setZValue(4)
            self.plot.addItem(item, ignoreBounds=True)
        for at, item in enumerate(self._numbers):
            item.setVisible(at < named)
            if at < named:
                item.setText(str(numbers[at]), theme.colours().text)
                item.fill = pg.mkBrush(theme.faded(theme.colours().card, 0.9))
                item.setPos(*centres[at])

    def _nearest(self, points: Floats2) -> int | None:
        """The place of the point that the pointer is on."""
        if (pointer := self.plot.pointer) is None or not len(points):
            return None
        offsets = (points[:, self._places()] - (pointer.x(), pointer.y())) / self.plot.plotItem.vb.viewPixelSize()
        distances = np.hypot(*offsets.T)
        return int(distances.argmin()) if distances.min() <= _NEAR_PIXELS else None

    def _open(self, click: MouseClickEvent) -> None:
        self.plot.pointer = self.plot.plotItem.vb.mapSceneToView(click.scenePos())
        view = self.shown
        if view is None or view.behind is None or not can_open(view):
            return
        if (nearest := self._nearest(np.concatenate((view.centres, view.points)))) is not None:
            group = int(np.append(view.numbers, view.groups)[nearest])
            self.behind.show_rows(view.behind, rows_of_cluster(group, view.descriptions.get(group)))

    def _read_out(self) -> None:
        if (view := self.shown) is None:
            return
        if (nearest := self._nearest(view.points)) is not None:
            group, is_outlier = int(view.groups[nearest]), view.outliers[nearest]
            name = "noise" if group < 0 else f"{group}, outlier" if is_outlier else str(group)
            mark = entry(f"✖ {name}:") if is_outlier else entry(f"{name}:", "●", theme.series_colour(group))
            values = (entry(f"{view.columns[at]} {figures.cell(view.points[nearest, at])}") for at in self._places())
            self.legend.show_entries([mark, *values])
            return
        numbers = np.sort(view.numbers)[:_MOST_NAMED].tolist()
        marks = ["…"] if len(view.numbers) > _MOST_NAMED else []
        marks += ["✚ centres", "✖ outliers"]
        if len(view.weights):
            marks.append("○ microclusters")
        self.legend.show_entries([*(entry(str(n), "●", theme.series_colour(n)) for n in numbers), *map(entry, marks)])
