"""The legend under a plot, which is also its read-out."""

import html
from collections.abc import Sequence

from PySide6.QtCore import Qt
from PySide6.QtGui import QColor
from PySide6.QtWidgets import QFrame, QScrollArea, QSizePolicy

from workbench.gui.widgets import theme

_MOST_LINES = 6


def entry(text: str, mark: str = "", colour: QColor | None = None) -> str:
    """The markup of one entry of a legend, which is kept on one line."""
    sign = f'<b style="color: {colour.name()}">{mark}</b>&nbsp;' if colour else ""
    return sign + html.escape(text).replace(" ", "&nbsp;")


class Legend(QScrollArea):
    """A legend that grows to hold its entries, then scrolls. It shrinks only when emptied, so the plot holds still."""

    def __init__(self) -> None:
        super().__init__(widgetResizable=True)
        self.setFrameShape(QFrame.Shape.NoFrame)
        self.setFocusPolicy(Qt.FocusPolicy.NoFocus)
        self.label = theme.label(points=-1)
        self.label.setTextFormat(Qt.TextFormat.RichText)
        self.label.setAlignment(Qt.AlignmentFlag.AlignTop)
        self.setWidget(self.label)
        for part in (self.viewport(), self.label):
            part.setAutoFillBackground(False)
        self.setSizePolicy(QSizePolicy.Policy.Ignored, QSizePolicy.Policy.Fixed)
        self.show_entries([])

    def show_entries(self, entries: Sequence[str]) -> None:
        self.label.setText(" &nbsp;".join(entries))
        line = self.label.fontMetrics().lineSpacing() + 1
        wanted = max(self.height(), self.label.heightForWidth(self.viewport().width())) if entries else 2 * line
        self.setFixedHeight(min(wanted, _MOST_LINES * line))
