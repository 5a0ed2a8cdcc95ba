"""A strip under the canvas that says what the analyst should know or do next."""

from collections.abc import Callable

from PySide6.QtGui import QColor
from PySide6.QtWidgets import QHBoxLayout, QPushButton, QWidget

from workbench.gui.widgets import theme

_LONGEST = 500


class Banner(QWidget):
    def __init__(self) -> None:
        super().__init__()
        self.setAutoFillBackground(True)
        self.label, self.button = theme.label(), QPushButton()
        self._act: Callable[[], object] | None = None
        self.button.clicked.connect(lambda: self._act and self._act())
        row = QHBoxLayout(self)
        row.setContentsMargins(8, 5, 8, 5)
        row.addWidget(self.label, 1)
        row.addWidget(self.button)

    def text(self) -> str:
        return self.label.text()

    def say(self, text: str, *, is_error: bool = False, offer: tuple[str, Callable[[], object]] | None = None) -> None:
        """Show a message, or hide the banner if the text is empty. An `offer` is a button's label and action."""
        colours, palette = theme.colours(), self.palette()
        if (ground := QColor(colours.error_ground if is_error else colours.card)) != palette.color(theme.Role.Window):
            palette.setColor(theme.Role.Window, ground)
            self.setPalette(palette)
        self.label.setForegroundRole(theme.ERROR if is_error else theme.TEXT)
        self.label.setText(text[:_LONGEST])
        words, self._act = offer or ("", None)
        self.button.setText(words)
        self.button.setVisible(bool(words))
        self.setVisible(bool(text))
