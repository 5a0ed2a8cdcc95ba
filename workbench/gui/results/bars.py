"""A list of named figures, each with a bar that may point either way."""

from collections.abc import Sequence
from typing import NamedTuple

from PySide6.QtCore import QRect, Qt
from PySide6.QtGui import QPainter, QResizeEvent
from PySide6.QtWidgets import QHeaderView, QStyledItemDelegate, QStyleOptionViewItem, QTreeWidget, QTreeWidgetItem

from workbench.gui.widgets import theme
from workbench.gui.widgets.grid import RIGHT, ModelIndex

MOST_BARS = 200
_SPAN = Qt.ItemDataRole.UserRole
_NAME, _BAR, _FIGURE = range(3)


class Bar(NamedTuple):
    name: str
    size: float
    figure: str


class _BarCell(QStyledItemDelegate):
    def paint(self, painter: QPainter, option: QStyleOptionViewItem, index: ModelIndex) -> None:
        (zero, end), area = index.data(_SPAN), option.rect.adjusted(2, 3, -2, -3)
        left, right = (area.x() + round(at * area.width()) for at in sorted((zero, end)))
        painter.fillRect(QRect(left, area.y(), right - left, area.height()), theme.series_colour(int(end < zero)))


class Bars(QTreeWidget):
    def __init__(self) -> None:
        super().__init__(columnCount=3)
        self.setHeaderHidden(True)
        self.setRootIsDecorated(False)
        self.setUniformRowHeights(True)
        self.setSelectionMode(QTreeWidget.SelectionMode.NoSelection)
        self.setFocusPolicy(Qt.FocusPolicy.NoFocus)
        self.setItemDelegateForColumn(_BAR, _BarCell(self))
        self.header().setStretchLastSection(False)
        self.header().setSectionResizeMode(_BAR, QHeaderView.ResizeMode.Stretch)
        self.header().setSectionResizeMode(_FIGURE, QHeaderView.ResizeMode.ResizeToContents)
        self.bars: Sequence[Bar] = ()

    def show_bars(self, bars: Sequence[Bar]) -> None:
        self.bars, scrolled = bars[:MOST_BARS], self.verticalScrollBar().value()
        sizes = [0.0, *(bar.size for bar in self.bars)]
        least, span = min(sizes), (max(sizes) - min(sizes)) or 1
        self.clear()
        for name, size, figure in self.bars:
            item = QTreeWidgetItem(self, [name[:200], "", figure])
            item.setData(_BAR, _SPAN, (-least / span, (size - least) / span))
            item.setToolTip(_NAME, theme.tip(name[:1000]))
            item.setTextAlignment(_FIGURE, RIGHT)
        self._fit_names()
        self.doItemsLayout()
        self.verticalScrollBar().setValue(scrolled)

    def resizeEvent(self, event: QResizeEvent) -> None:
        super().resizeEvent(event)
        self._fit_names()

    def _fit_names(self) -> None:
        widest = max((self.fontMetrics().horizontalAdvance(bar.name[:200]) for bar in self.bars), default=0)
        self.setColumnWidth(_NAME, min(widest + 16, round(0.55 * self.viewport().width())))
