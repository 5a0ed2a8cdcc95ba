"""Asks for a model type's name, ports and parameters."""

from collections.abc import Callable, Sequence

from PySide6.QtCore import QModelIndex, Qt
from PySide6.QtWidgets import QHeaderView, QLineEdit, QTreeWidget, QTreeWidgetItem, QWidget

from workbench.core.base.errors import FlowError
from workbench.gui.model_types.grouping import SIDES, InterfaceItem
from workbench.gui.widgets import dialogs, theme

_WORDS = (
    "Tick the ports and parameters that its instances show, and name them. Those with one name act as one. "
    "The present values become the defaults, except for files and what an opened instance had set."
)


class TypeDialog(dialogs.Question):
    """The dialog that makes a model type. It stays open, and says why, if `make` raises FlowError."""

    def __init__(
        self,
        parent: QWidget,
        name: str,
        notes: str,
        offered: Sequence[InterfaceItem],
        make: Callable[[str, str, list[InterfaceItem]], None],
    ) -> None:
        title, about = QLineEdit(name, placeholderText="Its name"), QLineEdit(notes, placeholderText="What it does")
        tree, problem = QTreeWidget(columnCount=2), theme.label(role=theme.ERROR)
        super().__init__(parent, _WORDS, [title, about, tree, problem], "Make the model type", is_risky=False)
        self.name, self.notes, self.tree, self.problem, self._make = title, about, tree, problem, make
        self.items: dict[InterfaceItem, QTreeWidgetItem] = {}
        tree.setHeaderLabels(["In the boxes", "Is called"])
        tree.header().setSectionResizeMode(QHeaderView.ResizeMode.Stretch)
        tree.setEditTriggers(QTreeWidget.EditTrigger.NoEditTriggers)
        tree.setMinimumHeight(340)
        tree.clicked.connect(self._edit_name)
        tree.activated.connect(self._edit_name)
        for side in SIDES:
            heading = QTreeWidgetItem(tree, [side.capitalize()])
            heading.setFont(0, theme.label(bold=True).font())
            for it in (it for it in offered if it.side == side):
                item = self.items[it] = QTreeWidgetItem(heading, [f"{it.box}: {it.own}", it.name])
                item.setCheckState(0, Qt.CheckState.Checked if it.is_chosen else Qt.CheckState.Unchecked)
                item.setFlags(item.flags() | Qt.ItemFlag.ItemIsEditable)
                if it.is_needed:
                    item.setFlags(item.flags() & ~Qt.ItemFlag.ItemIsUserCheckable)
                    item.setText(0, f"{item.text(0)} (in use)")
            heading.setHidden(not heading.childCount())
        tree.expandAll()
        problem.hide()
        title.selectAll()
        title.setFocus()

    def accept(self) -> None:
        ticked = ((it, item) for it, item in self.items.items() if item.checkState(0) == Qt.CheckState.Checked)
        try:
            self._make(
                self.name.text().strip(),
                self.notes.text(),
                [it._replace(name=item.text(1).strip()) for it, item in ticked],
            )
        except FlowError as error:
            self.problem.setText(f"Cannot make it: {error}.")
            self.problem.show()
        else:
            super().accept()

    def _edit_name(self, index: QModelIndex) -> None:
        if index.column() == 1 and index.parent().isValid():
            self.tree.edit(index)
