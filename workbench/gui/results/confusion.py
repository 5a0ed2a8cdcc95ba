"""A confusion matrix, shaded by each count's share of its actual class."""

from typing import Any

import numpy as np
from PySide6.QtCore import QAbstractTableModel, QModelIndex, Qt
from PySide6.QtWidgets import QTableView

from workbench.core.box.reasons import Pick
from workbench.core.box.views import Confusion
from workbench.gui.results.pane import Pane
from workbench.gui.results.rows_behind import RowsDrawer, can_open
from workbench.gui.widgets import theme
from workbench.gui.widgets.grid import ALIGNMENT, COLUMNS_SIZED, DISPLAY, RIGHT, TIP, TOP, ModelIndex


class _ConfusionModel(QAbstractTableModel):
    view = Confusion("", (), np.zeros((0, 1), np.int64))

    def rowCount(self, parent: ModelIndex = TOP) -> int:
        return len(self.view.classes)

    def columnCount(self, parent: ModelIndex = TOP) -> int:
        return len(self.view.classes) + 1

    def data(self, index: ModelIndex, role: int = DISPLAY) -> Any:
        if role not in (DISPLAY, TIP, Qt.ItemDataRole.BackgroundRole):
            return RIGHT if role == ALIGNMENT else None
        actual, predicted = index.row(), index.column()
        rows, total = int(self.view.counts[actual, predicted]), int(self.view.counts[actual].sum())
        if role == DISPLAY:
            return f"{rows:,} "
        share = rows / max(1, total)
        if role == TIP:
            what = self.headerData(predicted, Qt.Orientation.Horizontal)
            return theme.tip(
                f"{share:.1%} of the {total:,} rows of {self.view.classes[actual]} were predicted as {what}"
            )
        return theme.faded(theme.SERIES[0 if actual == predicted else 1], 0.6 * share)

    def headerData(self, section: int, orientation: Qt.Orientation, role: int = DISPLAY) -> Any:
        classes = self.view.classes
        return None if role != DISPLAY else classes[section][:30] if section < len(classes) else "(nothing)"


class ConfusionPane(Pane[Confusion]):
    def __init__(self) -> None:
        super().__init__()
        self.table, self._counts = QTableView(wordWrap=False), _ConfusionModel(self)
        self.table.setTabKeyNavigation(False)
        self.table.setModel(self._counts)
        self.table.setSelectionMode(QTableView.SelectionMode.NoSelection)
        self.remark, self.behind = theme.label(role=theme.MUTED, points=-1), RowsDrawer()
        self.column.addWidget(self.remark)
        self.column.addWidget(self.table, 1)
        self.behind.attach(self, self.table, Qt.Orientation.Vertical)
        self.table.clicked.connect(self._open_cell)
        self.table.activated.connect(self._open_cell)
        self.table.verticalHeader().sectionClicked.connect(self._open_mistakes)

    def start_afresh(self, *, is_running: bool) -> None:
        self.behind.shut()

    def _open_cell(self, index: QModelIndex) -> None:
        view = self._counts.view
        actual, predicted = view.classes[index.row()], (*view.classes, None)[index.column()]
        words = f"Rows of {actual} " + ("with no prediction" if predicted is None else f"predicted as {predicted}")
        rows = int(view.counts[index.row(), index.column()])
        self._open(Pick(words, {"actual": actual, "prediction": predicted}, counted=rows))

    def _open_mistakes(self, place: int) -> None:
        view = self._counts.view
        actual, rows = view.classes[place], int(view.counts[place].sum() - view.counts[place, place])
        self._open(
            Pick(f"Rows of {actual} not predicted as such", {"actual": actual}, {"prediction": actual}, counted=rows)
        )

    def _open(self, pick: Pick) -> None:
        if can_open(view := self._counts.view) and view.behind is not None:
            self.behind.show_rows(view.behind, pick)

    def draw(self, view: Confusion) -> None:
        hint = " Click a cell for its rows, or a class on the left for its mistakes." if can_open(view) else ""
        self.remark.setText(f"Actual ↓, predicted →.{hint}")
        if view.classes != self._counts.view.classes:
            self._counts.beginResetModel()
            self._counts.view = view
            self._counts.endResetModel()
        self._counts.view = view
        self.table.viewport().update()
        for column, most in enumerate(view.counts[:, :COLUMNS_SIZED].max(axis=0).tolist()):
            wanted = self.fontMetrics().horizontalAdvance(f"{most:,}") + 16
            self.table.setColumnWidth(column, max(wanted, self.table.horizontalHeader().sectionSizeHint(column)))
