"""The list of boxes to drag onto the canvas."""

from PySide6.QtCore import QPoint, QSize, Qt, Signal
from PySide6.QtGui import QColor, QKeyEvent, QMouseEvent
from PySide6.QtWidgets import QApplication, QFrame, QLineEdit, QListWidget, QListWidgetItem

from workbench.core.box.model_types import FAMILY
from workbench.gui.canvas.titles import STARTERS, is_generator, rank, title
from workbench.gui.editing.document import FlowDocument
from workbench.gui.widgets import theme

_HINT = "Drag a box onto the canvas, or double-click it."
_WIDEST = 240
_STARTERS, _GENERATORS = "Start here", "Generators"
RUN = Qt.ItemDataRole.UserRole
"""The role of an item's kind of box. A heading has none."""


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
        self._folded = {_GENERATORS}
        self.setFrameShape(QFrame.Shape.NoFrame)
        self.setIconSize(QSize(18, 18))
        self.setMouseTracking(True)
        self.setHorizontalScrollBarPolicy(Qt.ScrollBarPolicy.ScrollBarAlwaysOff)
        self.search = QLineEdit(placeholderText="Search the boxes", clearButtonEnabled=True)
        self.help = theme.label(_HINT, theme.MUTED, points=-1)
        """The palette's owner places `search` above the list, and `help` below it."""
        self.help.setMargin(5)
        self.help.setAlignment(Qt.AlignmentFlag.AlignTop)
        self.help.setFixedHeight(5 * self.help.fontMetrics().lineSpacing() + 10)
        self.itemSelectionChanged.connect(self._explain_selection)
        self.itemClicked.connect(self._fold)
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
        for item in self.selectedItems():
            if item.data(RUN):
                self.chosen.emit(item.data(RUN))
            else:
                self._fold(item)

    def _explain(self, run: str | None) -> None:
        self.help.setText(f"{run}: {self._catalog[run].help()}" if run in self._catalog and run else _HINT)

    def _explain_selection(self) -> None:
        self._explain(next((item.data(RUN) for item in self.selectedItems()), None))

    def _groups(self) -> dict[str, list[str]]:
        """The boxes under each heading. The flow's own model types come first, and the generators last."""
        groups: dict[str, list[str]] = {FAMILY: [], _STARTERS: list(STARTERS)}
        for run in sorted(self._catalog, key=is_generator):
            groups.setdefault(_GENERATORS if is_generator(run) else self._catalog[run].family, []).append(run)
        return groups

    def _fill(self, query: str) -> None:
        """List the boxes. A search lists each match once, folded or not, and selects the best."""
        groups = self._groups()
        ranks: dict[str, int] = {}
        if query.strip():
            del groups[_STARTERS]
            found = {run: rank(query, title(run), self._catalog[run]) for runs in groups.values() for run in runs}
            ranks = {run: at for run, at in found.items() if at is not None}
            groups = {heading: [run for run in runs if run in ranks] for heading, runs in groups.items()}
        best = min(ranks, key=ranks.__getitem__, default=None)
        self.clear()
        for heading, runs in groups.items():
            if runs:
                self._add_heading(heading)
            for run in runs:
                box = self._catalog[run]
                item = QListWidgetItem(theme.icon(box.icon, theme.family_colour(box.family)), title(run), self)
                item.setData(RUN, run)
                if run == best:
                    self.setCurrentItem(item)
        self._show_folds()

    def _add_heading(self, text: str) -> None:
        heading = QListWidgetItem(text, self)
        heading.setForeground(QColor(theme.SERIES[6]))
        font = heading.font()
        font.setBold(True)
        heading.setFont(font)

    def _fold(self, item: QListWidgetItem) -> None:
        """Fold or unfold the boxes under a heading."""
        if not item.data(RUN) and not self.search.text().strip():
            self._folded ^= {item.text()}
            self._show_folds()
            self.doItemsLayout()
            if item.text() == _GENERATORS:  # they are last, and would unfold out of sight
                self.scrollToBottom()

    def _show_folds(self) -> None:
        is_folded = False
        for item in map(self.item, range(self.count())):
            if item.data(RUN):
                item.setHidden(is_folded)
            else:
                is_folded = item.text() in self._folded and not self.search.text().strip()
                item.setIcon(theme.icon("chevron-right" if is_folded else "chevron-down", theme.SERIES[6]))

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
        return item.data(RUN) if item else None
