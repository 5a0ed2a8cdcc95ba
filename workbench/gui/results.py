"""The selected box's live result, drawn from whichever views it gives."""

import html
from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import pyqtgraph as pg
from PySide6.QtCore import QAbstractTableModel, QModelIndex, QPersistentModelIndex, Qt
from PySide6.QtWidgets import (
    QComboBox,
    QHBoxLayout,
    QStackedWidget,
    QStyledItemDelegate,
    QTabBar,
    QTableView,
    QVBoxLayout,
    QWidget,
)

from workbench.core import figures
from workbench.core.columns import is_number
from workbench.core.views import Curves, Scatter, Table, View
from workbench.gui import theme
from workbench.gui.plot import CurvePlot, Line, new_plot

Index = QModelIndex | QPersistentModelIndex
_TOP = QModelIndex()
_WIDEST_COLUMN = 190
_COLUMNS_SIZED = 30


class _Rows(QAbstractTableModel):
    rows = pa.record_batch({})

    def rowCount(self, parent: Index = _TOP) -> int:
        return self.rows.num_rows

    def columnCount(self, parent: Index = _TOP) -> int:
        return self.rows.num_columns

    def data(self, index: Index, role: int = Qt.ItemDataRole.DisplayRole) -> Any:
        if role in (Qt.ItemDataRole.DisplayRole, Qt.ItemDataRole.ToolTipRole):
            text = figures.cell(self.rows.column(index.column())[index.row()].as_py())
            return text if role == Qt.ItemDataRole.DisplayRole else theme.tip(text)
        if role == Qt.ItemDataRole.TextAlignmentRole and is_number(self.rows.schema.field(index.column()).type):
            return Qt.AlignmentFlag.AlignRight | Qt.AlignmentFlag.AlignVCenter
        return None

    def headerData(self, section: int, orientation: Qt.Orientation, role: int = Qt.ItemDataRole.DisplayRole) -> Any:
        is_name = role == Qt.ItemDataRole.DisplayRole and orientation == Qt.Orientation.Horizontal
        return self.rows.schema.field(section).name if is_name else None


class _Padded(QStyledItemDelegate):
    """Keeps a number clear of the text in the next column."""

    def displayText(self, value: Any, locale: Any) -> str:
        return f" {super().displayText(value, locale)} "


class TablePane(QTableView):
    def __init__(self) -> None:
        super().__init__()
        self._rows = _Rows(self)
        self.setModel(self._rows)
        self.setShowGrid(False)
        self.setAlternatingRowColors(True)
        self.setWordWrap(False)
        self.setItemDelegate(_Padded(self))
        self.verticalHeader().hide()
        self.verticalHeader().setDefaultSectionSize(self.fontMetrics().height() + 5)
        self.horizontalHeader().setResizeContentsPrecision(20)
        self.horizontalHeader().setMaximumSectionSize(4 * _WIDEST_COLUMN)

    def show_view(self, view: Table) -> None:
        """New rows with the same columns leave the scroll position alone."""
        is_other = view.rows.schema != self._rows.rows.schema or not self._rows.rows.num_rows
        scrolled = 0 if is_other else self.verticalScrollBar().value()
        if is_other or view.rows.num_rows != self._rows.rows.num_rows:
            self._rows.beginResetModel()
            self._rows.rows = view.rows
            self._rows.endResetModel()
            self.verticalScrollBar().setValue(scrolled)
        self._rows.rows = view.rows
        self.viewport().update()
        for column in range(min(view.rows.num_columns, _COLUMNS_SIZED) if view.rows.num_rows else 0):
            self._size(column, afresh=is_other)

    def _size(self, column: int, *, afresh: bool) -> None:
        """A column of whole numbers goes on widening as they grow."""
        values = self._rows.rows.column(column)
        if pa.types.is_list(values.type) and afresh:
            self.setColumnWidth(column, _WIDEST_COLUMN)
        elif afresh:
            wanted = max(self.sizeHintForColumn(column), self.horizontalHeader().sectionSizeHint(column))
            self.setColumnWidth(column, min(wanted + 8, _WIDEST_COLUMN))
        elif pa.types.is_integer(values.type):
            wanted = self.fontMetrics().horizontalAdvance(f" {values[-1].as_py()} ") + 12
            self.setColumnWidth(column, max(wanted, self.columnWidth(column)))


class CurvesPane(CurvePlot):
    def __init__(self) -> None:
        super().__init__("", "%", 100, "")

    def show_view(self, view: Curves) -> None:
        self.plot.setLabel("bottom", html.escape(view.x_label))
        self.show_lines(
            {name: Line(name, points, 0, dashed=index > 0) for index, (name, points) in enumerate(view.lines.items())}
        )


class ScatterPane(QWidget):
    def __init__(self) -> None:
        super().__init__()
        self.plot = new_plot()
        self.points = pg.ScatterPlotItem(size=4, pen=None)
        self._centres = pg.ScatterPlotItem(size=14, symbol="+", pen=theme.colours().card, brush=theme.colours().text)
        self.plot.addItem(self.points)
        self.plot.addItem(self._centres)
        self._brushes = np.empty(0, object)
        self._view: Scatter | None = None
        self._axes = (QComboBox(), QComboBox())
        pickers = QHBoxLayout()
        for name, axis in zip("xy", self._axes, strict=True):
            axis.activated.connect(self._draw)
            pickers.addWidget(theme.label(name))
            pickers.addWidget(axis, 1)
        column = QVBoxLayout(self)
        column.setContentsMargins(0, 4, 0, 0)
        column.addLayout(pickers)
        column.addWidget(self.plot, 1)

    def show_view(self, view: Scatter) -> None:
        if self._view is None or view.columns != self._view.columns:
            for index, axis in enumerate(self._axes):
                axis.clear()
                axis.addItems(view.columns)
                axis.setCurrentIndex(min(index, len(view.columns) - 1))
        if len(self._brushes) != len(view.centres):
            self._brushes = np.array([pg.mkBrush(theme.series_colour(index)) for index in range(len(view.centres))])
        self._view = view
        self._draw()

    def _draw(self) -> None:
        assert self._view is not None
        x, y = (axis.currentIndex() for axis in self._axes)
        self.points.setData(self._view.points[:, x], self._view.points[:, y], brush=self._brushes[self._view.groups])
        self._centres.setData(self._view.centres[:, x], self._view.centres[:, y])


class Results(QWidget):
    """A tab for each view. It remembers the tab chosen, by title."""

    def __init__(self) -> None:
        super().__init__()
        self.summary = theme.label()
        self.summary.setTextInteractionFlags(Qt.TextInteractionFlag.TextSelectableByMouse)
        self.tabs = QTabBar(expanding=False, drawBase=False)
        self.tabs.tabBarClicked.connect(self._choose)
        self.panes: dict[type, Any] = {Table: TablePane(), Curves: CurvesPane(), Scatter: ScatterPane()}
        self.stack = QStackedWidget()
        for pane in (QWidget(), *self.panes.values()):
            self.stack.addWidget(pane)
        self._views: Sequence[View] = ()
        self._chosen = ""
        column = QVBoxLayout(self)
        column.setSpacing(4)
        for widget in (theme.label("Result", bold=True), self.summary, self.tabs):
            column.addWidget(widget)
        column.addWidget(self.stack, 1)

    def show_views(self, lines: Sequence[str], views: Sequence[View]) -> None:
        self.summary.setText("\n".join(lines))
        if [view.title for view in views] != [view.title for view in self._views]:
            while self.tabs.count():
                self.tabs.removeTab(0)
            for view in views:
                self.tabs.addTab(view.title)
        self._views = views
        self._draw()

    def _choose(self, index: int) -> None:
        if index >= 0:
            self._chosen = self._views[index].title
            self._draw()

    def _draw(self) -> None:
        if not self._views:
            self.stack.setCurrentIndex(0)
            return
        index = next((index for index, view in enumerate(self._views) if view.title == self._chosen), 0)
        pane = self.panes[type(self._views[index])]
        self.tabs.setCurrentIndex(index)
        self.stack.setCurrentWidget(pane)
        pane.show_view(self._views[index])
