"""Rows of an Arrow table in a Qt table. Only the cells in sight are ever looked at."""

from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from PySide6.QtCore import QAbstractTableModel, QEvent, QModelIndex, QPersistentModelIndex, QRect, Qt, Signal
from PySide6.QtGui import QFontMetrics, QGuiApplication, QKeyEvent, QKeySequence, QPainter, QResizeEvent
from PySide6.QtWidgets import (
    QHeaderView,
    QStyle,
    QStyledItemDelegate,
    QStyleOptionHeader,
    QStyleOptionViewItem,
    QTableView,
)

from workbench.core.base.kernels import Ints
from workbench.core.rows.columns import holds_rules, is_number, to_show
from workbench.core.rows.shown import Speller, reading_order, spellers
from workbench.gui.widgets import theme
from workbench.streams.writing import lines

ModelIndex = QModelIndex | QPersistentModelIndex
TOP = QModelIndex()
DISPLAY, TIP, ALIGNMENT = Qt.ItemDataRole.DisplayRole, Qt.ItemDataRole.ToolTipRole, Qt.ItemDataRole.TextAlignmentRole
RIGHT = Qt.AlignmentFlag.AlignRight | Qt.AlignmentFlag.AlignVCenter
_SELECTED, _ELIDE = QStyle.StateFlag.State_Selected, Qt.TextElideMode.ElideRight
_FLAGS = tuple(int(side | Qt.TextFlag.TextSingleLine) for side in (Qt.AlignmentFlag.AlignVCenter, RIGHT))
"""The flags for drawing a text, and a number."""
_WIDEST_COLUMN, _NARROWEST_RULE = 180, 140
_WIDEST_TEXT = 600
"""A column of text may be this wide where the table has room to spare."""
COLUMNS_SIZED = 30
_LONGEST_TEXT = 1000
MOST_COPIED = 100_000


class RowsModel(QAbstractTableModel):
    """Qt's model of an Arrow table. `order` has the places of the rows shown, or is None for all as they stand."""

    rows = pa.table({})
    order: Ints | None = None
    length = 0
    numeric: tuple[bool, ...] = ()
    rule_column: int | None = None
    _spellers: tuple[Speller, ...] = ()

    def show(self, rows: pa.Table, order: Ints | None) -> bool:
        """Show a table, and return whether its columns differ from the last one's. If not, the selection stays."""
        length = len(rows if order is None else order)
        is_other = not rows.schema.equals(self.rows.schema, check_metadata=True)
        if is_other:
            self.beginResetModel()
            self.rule_column = rows.schema.names.index("rule") if holds_rules(rows.schema) else None
            self.numeric, finish = tuple(map(is_number, rows.schema.types)), self.endResetModel
        elif length > self.length:
            self.beginInsertRows(TOP, self.length, length - 1)
            finish = self.endInsertRows
        elif length < self.length:
            self.beginRemoveRows(TOP, length, self.length - 1)
            finish = self.endRemoveRows
        else:
            finish = None
        self.rows, self.order, self.length, self._spellers = rows, order, length, tuple(spellers(rows))
        if finish:
            finish()
        return is_other

    def value(self, row: int, column: int) -> Any:
        return to_show(self.rows.column(column).slice(row if self.order is None else int(self.order[row]), 1))[0]

    def text(self, row: int, column: int, *, has_bar: bool = False) -> str:
        value = self.value(row, column)
        if has_bar and isinstance(value, float):
            return f"{value:,.0f}" if abs(value) >= 1e4 else f"{value:,.5g}"
        return self._spellers[column](value)[:_LONGEST_TEXT]

    def rowCount(self, parent: ModelIndex = TOP) -> int:
        return self.length

    def columnCount(self, parent: ModelIndex = TOP) -> int:
        return len(self.numeric)

    def data(self, index: ModelIndex, role: int = DISPLAY) -> Any:
        if role in (DISPLAY, TIP):
            text = self.text(index.row(), index.column())
            return text if role == DISPLAY else theme.tip(text)
        return None

    def headerData(self, section: int, orientation: Qt.Orientation, role: int = DISPLAY) -> Any:
        is_name = role == DISPLAY and orientation == Qt.Orientation.Horizontal
        return self.rows.field(section).name if is_name else None


def _wrapping(text: str, metrics: QFontMetrics, width: int) -> int:
    """The flags that break a text between words, or anywhere if one is too long."""
    fits = all(metrics.horizontalAdvance(word) <= width for word in text.split())
    return int(Qt.AlignmentFlag.AlignVCenter | (Qt.TextFlag.TextWordWrap if fits else Qt.TextFlag.TextWrapAnywhere))


class _Cells(QStyledItemDelegate):
    """Paints each cell with one call into Python, where Qt's own delegate would make seven."""

    cut = Signal(int, int)
    """A column in which a cell did not fit, and the width that it needs."""

    def __init__(self, grid: QTableView, rows: RowsModel, *, has_bars: bool) -> None:
        super().__init__(grid)
        self.rows, self.has_bars, self._metrics = rows, has_bars, grid.fontMetrics()

    def paint(self, painter: QPainter, option: QStyleOptionViewItem, index: ModelIndex) -> None:
        rows, area, column, colours = self.rows, option.rect, index.column(), theme.colours()
        if is_selected := _SELECTED in option.state:
            painter.fillRect(area, colours.accent)
        text = rows.text(index.row(), column, has_bar=self.has_bars)
        if self.has_bars and isinstance(value := rows.value(index.row(), column), float):
            share = value / pc.max(rows.rows.column(column)).as_py() if value > 0 else 0
            bar = QRect(area.x() + 4, area.y() + 2, round((area.width() - 8) * share), area.height() - 4)
            painter.fillRect(bar, theme.faded(theme.SERIES[4], 0.45))
        area.adjust(6, 0, -6, 0)
        painter.setPen(colours.card if is_selected else colours.text)
        if column == rows.rule_column:
            painter.drawText(area, _wrapping(text, self._metrics, area.width()), text)
            return
        painter.drawText(
            area, _FLAGS[rows.numeric[column]], shown := self._metrics.elidedText(text, _ELIDE, area.width())
        )
        if shown != text:
            self.cut.emit(column, self._metrics.horizontalAdvance(text) + 16)


class _Header(QHeaderView):
    def paintSection(self, painter: QPainter, rect: QRect, logicalIndex: int) -> None:
        """Paint a heading. Qt's own method would ask, row by row, whether whole columns are selected."""
        option = QStyleOptionHeader()
        self.initStyleOption(option)
        option.rect, option.textAlignment = rect, Qt.AlignmentFlag.AlignCenter
        option.text = theme.caption(self.model().headerData(logicalIndex, Qt.Orientation.Horizontal))
        if self.isSortIndicatorShown() and logicalIndex == self.sortIndicatorSection():
            rises, arrows = self.sortIndicatorOrder() == Qt.SortOrder.AscendingOrder, QStyleOptionHeader.SortIndicator
            option.sortIndicator = arrows.SortDown if rises else arrows.SortUp
        self.style().drawControl(QStyle.ControlElement.CE_Header, option, painter, self)


class RowGrid(QTableView):
    """A table of rows. With `bars`, each number also has a bar, in proportion to the greatest of its column."""

    def __init__(self, *, bars: bool = False) -> None:
        super().__init__(showGrid=False, wordWrap=False)
        self.setAlternatingRowColors(True)
        self.setTabKeyNavigation(False)
        self.rows, self._has_bars = RowsModel(self), bars
        self.setHorizontalHeader(header := _Header(Qt.Orientation.Horizontal, self))
        self.setModel(self.rows)
        self.setItemDelegate(cells := _Cells(self, self.rows, has_bars=bars))
        self._needed: dict[int, int] = {}
        """The width that each column was last widened to."""
        cells.cut.connect(self._widen, Qt.ConnectionType.QueuedConnection)
        self.setSelectionBehavior(QTableView.SelectionBehavior.SelectRows)
        self.setSelectionMode(QTableView.SelectionMode.ContiguousSelection)
        self.setHorizontalScrollMode(QTableView.ScrollMode.ScrollPerPixel)
        self.verticalHeader().hide()
        self.verticalHeader().setMinimumSectionSize(1)
        self.verticalHeader().setDefaultSectionSize(self.fontMetrics().height() + 5)
        header.setSectionsClickable(True)
        header.setResizeContentsPrecision(20)
        self.verticalScrollBar().valueChanged.connect(self._fit_rules)

    def show_rows(self, rows: pa.Table, order: Ints | None = None) -> None:
        was_empty = not self.rows.length
        is_other = self.rows.show(rows, order)
        self.viewport().update()
        if is_other:
            header = self.horizontalHeader()
            for place, column in enumerate(reading_order(rows.schema)):
                header.moveSection(header.visualIndex(column), place)
        if is_other or was_empty:
            self._needed.clear()
            if self.rows.length:
                for column in range(min(rows.num_columns, COLUMNS_SIZED)):
                    self._size(column)
            self.horizontalHeader().setStretchLastSection(any(map(pa.types.is_list, rows.schema.types[-1:])))
            self._spread()
        self._fit_rules()

    def resizeEvent(self, event: QResizeEvent) -> None:
        super().resizeEvent(event)
        self._spread()
        self._fit_rules()

    def event(self, event: QEvent) -> bool:
        keys = (QKeySequence.StandardKey.Copy, QKeySequence.StandardKey.SelectAll)
        if (
            event.type() == QEvent.Type.ShortcutOverride
            and isinstance(event, QKeyEvent)
            and any(map(event.matches, keys))
        ):
            event.accept()  # or the canvas would get them
            return True
        return super().event(event)

    def keyPressEvent(self, event: QKeyEvent) -> None:
        if not event.matches(QKeySequence.StandardKey.Copy):
            super().keyPressEvent(event)
        elif not (selection := self.selectionModel().selection()).isEmpty():
            self._copy(np.arange(selection.first().top(), selection.last().bottom() + 1)[:MOST_COPIED])

    def _spread(self) -> None:
        """Share the spare width among the columns, if they have bars."""
        if not self._has_bars or not self.rows.length:
            return
        columns = range(self.rows.columnCount())
        for column in columns:
            self._size(column)
        spare = max(0, self.viewport().width() - self.horizontalHeader().length())
        for column in columns:
            self.setColumnWidth(column, self.columnWidth(column) + spare // len(columns))

    def _fit_rules(self) -> None:
        """Show all of each rule in sight, and its first measures too. A rule that is too long for that is wrapped."""
        rows, top, metrics = self.rows, self.verticalScrollBar().value(), self.fontMetrics()
        if (column := rows.rule_column) is None:
            return
        usual = self.verticalHeader().defaultSectionSize()
        in_sight = range(top, rows.length)[: self.height() // usual + 1]
        texts = {row: rows.text(row, column) for row in in_sight}
        edges = np.cumsum([self.columnWidth(it) for it in range(rows.columnCount()) if it != column][: column + 3])
        rooms = self.viewport().width() - edges[-2:]
        room = int(rooms[-1] if rooms[-1] >= 2 * _WIDEST_COLUMN else max(rooms[0], _NARROWEST_RULE))
        needed = max([self.columnWidth(column), *(metrics.horizontalAdvance(text) + 16 for text in texts.values())])
        self.setColumnWidth(column, width := min(needed, room))
        for row, text in texts.items():
            wrapped = metrics.boundingRect(QRect(0, 0, width - 12, 0), _wrapping(text, metrics, width - 12), text)
            self.setRowHeight(row, max(usual, wrapped.height() + 5))

    def _copy(self, places: Ints) -> None:
        """Copy rows as a spreadsheet takes them: tabs between cells, and nothing that it would evaluate."""
        rows = self.rows.rows.take(places if self.rows.order is None else self.rows.order[places])
        body = (bytes(lines.characters(lines.csv_lines(part, "\t", True))) for part in rows.to_batches() if len(part))
        QGuiApplication.clipboard().setText((lines.csv_header(rows.schema, "\t", True) + b"".join(body)).decode())

    def _size(self, column: int) -> None:
        """Size a column to fit its first rows and its last."""
        rows, field, measure = self.rows, self.rows.rows.field(column), self.fontMetrics().horizontalAdvance
        sampled = [*range(min(20, rows.length)), rows.length - 1]
        texts = (rows.text(row, column, has_bar=self._has_bars)[:60] for row in sampled)
        wanted = _WIDEST_COLUMN if pa.types.is_list(field.type) else max(map(measure, texts))
        heading = max(map(measure, field.name.split("\n"))) + (10 if self._has_bars else 24)
        self.setColumnWidth(column, max(min(wanted + 16, _WIDEST_COLUMN), heading))
        self._needed.pop(column, None)

    def _widen(self, column: int, width: int) -> None:
        """Widen a column whose cell was cut short. Each width is set once, so the analyst can still narrow it.

        A number gets what it needs. Text gets the room that is spare, or else up to half of the table.
        """
        if column >= self.rows.columnCount():
            return
        most, room = 2 * _WIDEST_COLUMN, self.viewport().width()
        if not (self.rows.numeric[column] or self._has_bars):
            spare = room - self.horizontalHeader().length()
            most = min(max(self.columnWidth(column) + spare, room // 2), _WIDEST_TEXT)
        if (width := min(width, most)) > self._needed.get(column, 0):
            self._needed[column] = width
            self.setColumnWidth(column, max(width, self.columnWidth(column)))
