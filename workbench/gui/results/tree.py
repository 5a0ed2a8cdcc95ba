"""A tree whose branches open on a click, and stay open as it changes."""

from PySide6.QtCore import Qt
from PySide6.QtWidgets import QHeaderView, QTreeWidget, QTreeWidgetItem

from workbench.core.box.views import Tree
from workbench.core.rows.columns import is_number
from workbench.core.rows.shown import cell_texts
from workbench.gui.results.pane import Pane
from workbench.gui.widgets.grid import RIGHT

_NODE = Qt.ItemDataRole.UserRole
_OPEN_LEVELS = 4
"""How many levels start open in a tree that has a single root."""


def _path(item: QTreeWidgetItem | None) -> tuple[str, ...]:
    return () if item is None else (*_path(item.parent()), item.text(0))


class TreePane(Pane[Tree]):
    """A tree of rows. Only the nodes that can be seen are made."""

    def __init__(self) -> None:
        super().__init__()
        self.tree = QTreeWidget()
        self.tree.setUniformRowHeights(True)
        self.tree.header().setStretchLastSection(False)
        self.tree.header().setSectionResizeMode(QHeaderView.ResizeMode.ResizeToContents)
        self.tree.itemExpanded.connect(self._open)
        self.tree.itemCollapsed.connect(lambda item: self._is_open.update({_path(item): False}))
        self._is_open: dict[tuple[str, ...], bool] = {}
        self._children: dict[int, list[int]] = {}
        self.column.addWidget(self.tree)

    def start_afresh(self, *, is_running: bool) -> None:
        self._is_open.clear()

    def draw(self, view: Tree) -> None:
        scrolled, self._children = self.tree.verticalScrollBar().value(), view.children()
        self.tree.clear()
        self.tree.setColumnCount(view.rows.num_columns)
        self.tree.setHeaderLabels(view.rows.schema.names)
        self._fill(self.tree.invisibleRootItem(), -1)
        self.tree.doItemsLayout()
        self.tree.verticalScrollBar().setValue(scrolled)

    def _open(self, item: QTreeWidgetItem) -> None:
        self._is_open[_path(item)] = True
        if not item.childCount():
            self._fill(item, item.data(0, _NODE))

    def _fill(self, parent: QTreeWidgetItem, node: int) -> None:
        assert self.view is not None
        if not (nodes := self._children[node]):
            return
        rows = self.view.rows.take(nodes)
        numeric = [at for at, kind in enumerate(rows.schema.types) if is_number(kind)]
        for child, texts in zip(nodes, cell_texts(rows), strict=True):
            item = QTreeWidgetItem(parent, list(texts))
            item.setData(0, _NODE, child)
            for at in numeric:
                item.setTextAlignment(at, RIGHT)
            if self._children[child]:
                item.setChildIndicatorPolicy(QTreeWidgetItem.ChildIndicatorPolicy.ShowIndicator)
                is_usual = len(self._children[-1]) == 1 and len(_path(item)) <= _OPEN_LEVELS
                item.setExpanded(self._is_open.get(_path(item), is_usual))
