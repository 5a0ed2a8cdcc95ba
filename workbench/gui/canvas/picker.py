"""A list that pops up and narrows as one types."""

from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple

from PySide6.QtCore import QPoint, Qt
from PySide6.QtGui import QKeyEvent
from PySide6.QtWidgets import QFrame, QLineEdit, QListWidget, QListWidgetItem, QVBoxLayout, QWidget

from workbench.core.box.box import Box
from workbench.gui.canvas.titles import rank
from workbench.gui.widgets import theme

_STEPS = {Qt.Key.Key_Down: 1, Qt.Key.Key_Up: -1, Qt.Key.Key_PageDown: 8, Qt.Key.Key_PageUp: -8}


class Option(NamedTuple):
    """One line of a picker. The `kind` of box that it concerns gives it an icon and help."""

    label: str
    kind: type[Box[Any]]
    choose: Callable[[], object]


class Picker(QFrame):
    def __init__(self, parent: QWidget, prompt: str, options: Iterable[Option]) -> None:
        super().__init__(parent, Qt.WindowType.Popup)
        self.setAttribute(Qt.WidgetAttribute.WA_DeleteOnClose)
        self.setFrameShape(QFrame.Shape.StyledPanel)
        self._options = list(options)
        self._shown: Sequence[Option] = ()
        self.search, self.list = QLineEdit(placeholderText=prompt), QListWidget()
        self.help = theme.label(role=theme.MUTED)
        self.help.setFixedHeight(2 * self.fontMetrics().lineSpacing() + 4)
        self.list.setFocusPolicy(Qt.FocusPolicy.NoFocus)
        self.list.setMouseTracking(True)
        self.list.itemEntered.connect(self.list.setCurrentItem)
        self.list.currentRowChanged.connect(self._explain)
        self.list.itemClicked.connect(self._choose)
        self.search.textChanged.connect(self._narrow)
        self.search.returnPressed.connect(self._choose)
        column = QVBoxLayout(self)
        column.setContentsMargins(6, 6, 6, 6)
        for widget in (self.search, self.list, self.help):
            column.addWidget(widget)
        self.resize(300, 420)
        self._narrow()

    def pop_up(self, at: QPoint) -> None:
        screen = self.screen().availableGeometry()
        self.move(min(at.x(), screen.right() - self.width()), min(at.y(), screen.bottom() - self.height()))
        self.show()
        self.search.setFocus()

    def keyPressEvent(self, event: QKeyEvent) -> None:
        if (step := _STEPS.get(Qt.Key(event.key()))) and self._shown:
            self.list.setCurrentRow(min(max(self.list.currentRow() + step, 0), len(self._shown) - 1))
        else:
            super().keyPressEvent(event)

    def _narrow(self) -> None:
        ranks = {option: rank(self.search.text(), option.label, option.kind) for option in self._options}
        self.list.clear()
        self._shown = sorted((o for o in ranks if ranks[o] is not None), key=lambda option: ranks[option] or 0)
        for option in self._shown:
            box = option.kind
            QListWidgetItem(theme.icon(box.icon, theme.family_colour(box.family)), option.label, self.list)
        self.list.setCurrentRow(0)
        self._explain(self.list.currentRow())

    def _explain(self, row: int) -> None:
        self.help.setText(self._shown[row].kind.help() if 0 <= row < len(self._shown) else "Nothing fits.")

    def _choose(self) -> None:
        if (row := self.list.currentRow()) >= 0:
            self.close()
            self._shown[row].choose()
