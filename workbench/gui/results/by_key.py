"""A box's keys, the worst first, beside the view of the one that is chosen."""

from collections.abc import Callable, Mapping
from typing import Any

from PySide6.QtCore import QModelIndex, QSignalBlocker, Qt
from PySide6.QtGui import QResizeEvent
from PySide6.QtWidgets import QSplitter, QStackedWidget, QWidget

from workbench.core.base.figures import count
from workbench.core.box.views import ByKey
from workbench.gui.results.export import Offer, as_data
from workbench.gui.results.pane import Pane
from workbench.gui.widgets import theme
from workbench.gui.widgets.grid import RowGrid


class ByKeyPane(Pane[ByKey]):
    """It shows the worst key until the analyst chooses one, and then follows that one up and down the list."""

    def __init__(self, makers: Mapping[type, Callable[[], Pane[Any]]]) -> None:
        super().__init__()
        self.grid, self.count = RowGrid(), theme.label(role=theme.MUTED, wraps=False, points=-1)
        self.pane: Pane[Any] | None = None
        self._makers, self._panes = makers, dict[type, Pane[Any]]()
        self._chosen: object = None
        self._stack, self._blank = QStackedWidget(), QWidget()
        self._stack.addWidget(self._blank)
        self.grid.setSelectionMode(RowGrid.SelectionMode.SingleSelection)
        self.grid.selectionModel().currentRowChanged.connect(self._choose)
        self._halves = QSplitter(Qt.Orientation.Horizontal, childrenCollapsible=False)
        self._halves.addWidget(theme.stack(QWidget(), (self.grid, 1), (self.count, 0)))
        self._halves.addWidget(self._stack)
        self._halves.setSizes([3300, 6700])
        self._is_split_by_hand = False
        self._halves.splitterMoved.connect(lambda: setattr(self, "_is_split_by_hand", True))
        self.column.addWidget(self._halves)

    def resizeEvent(self, event: QResizeEvent) -> None:
        self._split()

    def start_afresh(self, *, is_running: bool) -> None:
        self._chosen = None
        for pane in self._panes.values():
            pane.start_afresh(is_running=is_running)

    def chosen(self) -> tuple[str, ...]:
        return () if self._chosen is None else (str(self._chosen),)

    def show_as_pinned(self, chosen: tuple[str, ...]) -> None:
        self._chosen = chosen[0] if chosen else None
        self.redraw()

    def offers(self) -> list[Offer]:
        keys = [as_data(self.view.title, self.view.table, "The list of keys…")] if self.view else []
        return keys + (self.pane.offers() if self.pane else [])

    def draw(self, view: ByKey) -> None:
        keys = view.rows.column(0).to_pylist()
        row = keys.index(self._chosen) if self._chosen in keys else 0
        self.grid.show_rows(view.table())
        self._split()
        if self.grid.currentIndex().row() != row:
            with QSignalBlocker(self.grid.selectionModel()):
                self.grid.selectRow(row)
        self.count.setText((f"{len(keys):,} of " if len(keys) < view.keys else "") + count(view.keys, view.keys_are))
        own = view.views[row] if row < len(view.views) else None
        if own is not None and type(own) not in self._panes:
            self._stack.addWidget(self._panes.setdefault(type(own), self._makers[type(own)]()))
            self._panes[type(own)].wants_room.connect(self.wants_room)
        self.pane = self._panes.get(type(own))
        self._stack.setCurrentWidget(self.pane or self._blank)
        if self.pane is not None:
            self.pane.show_view(own)

    def _split(self) -> None:
        """The list is as wide as its columns, up to two fifths of the pane."""
        if not self._is_split_by_hand:
            wanted = self.grid.horizontalHeader().length() + self.grid.verticalScrollBar().sizeHint().width() + 6
            width = min(wanted, 2 * self.width() // 5)
            self._halves.setSizes([width, self.width() - width - self._halves.handleWidth()])

    def _choose(self, current: QModelIndex) -> None:
        if self.view is not None and current.isValid():
            self.start_afresh(is_running=False)
            self._chosen = self.view.rows.column(0)[current.row()].as_py()
            self.redraw()
            self.chose.emit()
