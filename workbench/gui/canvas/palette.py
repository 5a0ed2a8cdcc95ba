"""The list of boxes to drag onto the canvas."""

from itertools import groupby

from PySide6.QtCore import QPoint, QSize, Qt, Signal
from PySide6.QtGui import QColor, QKeyEvent, QMouseEvent
from PySide6.QtWidgets import QApplication, QFrame, QLineEdit, QListWidget, QListWidgetItem

from workbench.core.box.model_types import FAMILY
from workbench.gui.canvas.picker import rank
from workbench.gui.editing.document import FlowDocument
from workbench.gui.widgets import theme

_HINT = "Drag a box onto the canvas, or double-click it."
_WIDEST = 240


class Palette(QListWidget):
    """The list of boxes. It follows the mouse itself, so a drag needs no system service and shows the real box."""

    dragged = Signal(str, QPoint)
    dropped = Signal(str, QPoint)
    chosen = Signal(str)

    def __init__(self, document: FlowDocument) -> None:
        super().__init__()
        self._document, self._catalog = document, dict(document.catalog)
        self._pressed: tuple[str, QPoint] | None = None
        self._is_dragging = False
        self.setFrameShape(QFrame.Shape.NoFrame)
        self.setIconSize(QSize(18, 18))
        self.setMouseTracking(True)
        self.setHorizontalScrollBarPolicy(Qt.ScrollBarPolicy.ScrollBarAlwaysOff)
        self.search = QLineEdit(placeholderText="Search the boxes", clearButtonEnabled=True)
        self.help = theme.label(_HINT, theme.MUTED, points=-1)
        """The palette's owner places `search` above the list, and `help` below it."""
        self.help.setMargin(5)
        self.help.setAlignment(Qt.AlignmentFlag.AlignTop)
        self.help.setFixedHeight(4 * self.help.fontMetrics().lineSpacing() + 10)
        self.itemSelectionChanged.connect(self._explain_selection)
        self.search.textChanged.connect(self._fill)
        self.search.returnPressed.connect(self._choose)
        document.changed.connect(self._follow_catalog)
        self._fill("")
        wanted = self.sizeHintForColumn(0) + self.verticalScrollBar().sizeHint().width()
        self.setMinimumWidth(min(wanted, _WIDEST))

    def _follow_catalog(self) -> None:
        if self._catalog != self._document.catalog:
            self._catalog = dict(self._document.catalog)
            self._fill(self.search.text())

    def _choose(self) -> None:
        if self.selectedItems():
            self.chosen.emit(self.selectedItems()[0].text())

    def _explain(self, run: str | None) -> None:
        self.help.setText(self._catalog[run].help() if run in self._catalog and run else _HINT)

    def _explain_selection(self) -> None:
        self._explain(next((item.text() for item in self.selectedItems()), None))

    def _fill(self, query: str) -> None:
        """List the boxes that match, the flow's own model types first, and select the best match."""
        kinds = sorted(self._catalog.items(), key=lambda it: it[1].family != FAMILY)
        ranks = {name: at for name, kind in kinds if (at := rank(query, name, kind)) is not None}
        best = min(ranks, key=ranks.__getitem__, default=None) if query.strip() else None
        self.clear()
        for family, boxes in groupby(map(self._catalog.__getitem__, ranks), lambda box: box.family):
            heading = QListWidgetItem(family, self)
            heading.setFlags(Qt.ItemFlag.NoItemFlags)
            heading.setForeground(QColor(theme.SERIES[6]))
            font = heading.font()
            font.setBold(True)
            heading.setFont(font)
            for box in boxes:
                item = QListWidgetItem(theme.icon(box.icon, theme.family_colour(family)), box.name, self)
                item.setSelected(box.name == best)

    def mousePressEvent(self, event: QMouseEvent) -> None:
        super().mousePressEvent(event)
        run = self._box_at(event)
        self._pressed = (
            (run, event.position().toPoint()) if run and event.button() == Qt.MouseButton.LeftButton else None
        )

    def mouseMoveEvent(self, event: QMouseEvent) -> None:
        if self._pressed is None:
            self._explain(self._box_at(event))
        else:
            run, start = self._pressed
            self._is_dragging |= (
                event.position().toPoint() - start
            ).manhattanLength() >= QApplication.startDragDistance()
            if self._is_dragging:
                self.viewport().setCursor(Qt.CursorShape.ClosedHandCursor)
                self.dragged.emit(run, event.globalPosition().toPoint())

    def mouseReleaseEvent(self, event: QMouseEvent) -> None:
        super().mouseReleaseEvent(event)
        if self._pressed is not None and self._is_dragging:
            self.dropped.emit(self._pressed[0], event.globalPosition().toPoint())
        self._pressed, self._is_dragging = None, False
        self.viewport().unsetCursor()

    def mouseDoubleClickEvent(self, event: QMouseEvent) -> None:
        if run := self._box_at(event):
            self.chosen.emit(run)

    def keyPressEvent(self, event: QKeyEvent) -> None:
        if event.key() in (Qt.Key.Key_Return, Qt.Key.Key_Enter):
            self._choose()
        else:
            super().keyPressEvent(event)

    def _box_at(self, event: QMouseEvent) -> str | None:
        item = self.itemAt(event.position().toPoint())
        return item.text() if item and item.flags() & Qt.ItemFlag.ItemIsEnabled else None
