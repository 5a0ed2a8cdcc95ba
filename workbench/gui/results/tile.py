"""One pinned view on the Results tab, with its title and its note."""

from PySide6.QtCore import QEvent, QObject, QPoint, QSignalBlocker, Qt, Signal
from PySide6.QtGui import QColor, QKeyEvent, QKeySequence, QMouseEvent, QPainter, QPaintEvent, QResizeEvent
from PySide6.QtWidgets import QFrame, QPlainTextEdit, QSizePolicy

from workbench.core.box.views import View
from workbench.core.flow.flow import Pin
from workbench.core.run.pinned import heading
from workbench.gui.results.panel import ResultPanel
from workbench.gui.widgets import theme

_SIDES = {Qt.Key.Key_Left: "left", Qt.Key.Key_Right: "right", Qt.Key.Key_Up: "above", Qt.Key.Key_Down: "below"}
_MOST_LINES = 5
_LEAST_WIDTH, _LEAST_HEIGHT = 300, 270


class Caption(QPlainTextEdit):
    """Text that is typed in place, and grows to a few lines. Undo and redo are the flow's."""

    def __init__(self, *, is_title: bool) -> None:
        super().__init__(tabChangesFocus=True, undoRedoEnabled=False)
        self.setFrameShape(QFrame.Shape.NoFrame)
        self._is_title = is_title
        self.setFont(theme.label(bold=is_title, points=int(is_title)).font())
        self.setSizePolicy(QSizePolicy.Policy.Ignored, QSizePolicy.Policy.Fixed)
        self.document().setDocumentMargin(1)
        self.document().documentLayout().documentSizeChanged.connect(self._fit)
        self._fit()

    def show_text(self, text: str) -> None:
        if text != self.toPlainText():
            with QSignalBlocker(self):
                self.setPlainText(text)

    def event(self, event: QEvent) -> bool:
        keys, is_shortcut = QKeySequence.StandardKey, event.type() == QEvent.Type.ShortcutOverride
        if is_shortcut and isinstance(event, QKeyEvent) and any(map(event.matches, (keys.Undo, keys.Redo))):
            return False
        return super().event(event)

    def keyPressEvent(self, event: QKeyEvent) -> None:
        if self._is_title and event.key() in (Qt.Key.Key_Return, Qt.Key.Key_Enter):
            self.clearFocus()
        else:
            super().keyPressEvent(event)

    def resizeEvent(self, event: QResizeEvent) -> None:
        super().resizeEvent(event)
        self._fit()

    def _fit(self) -> None:
        lines = max(1, round(self.document().documentLayout().documentSize().height()))
        self.setFixedHeight(min(lines, _MOST_LINES) * (self.fontMetrics().lineSpacing() + 1) + 5)


class Tile(ResultPanel):
    """It only says what the analyst does. The board makes the edits."""

    edited = Signal(object, object)
    """Emitted with the pin as it should be, and the field that was typed in, if any."""
    dragged = Signal(QPoint)
    dropped = Signal(QPoint)
    nudged = Signal(str)

    def __init__(self, pin: Pin) -> None:
        super().__init__()
        self.shown_pin, self.run, self._subject_shown = pin, 0, object()
        self.setMinimumSize(_LEAST_WIDTH, _LEAST_HEIGHT)
        self.setSizePolicy(QSizePolicy.Policy.Ignored, QSizePolicy.Policy.Ignored)
        self.grip = theme.tool_button("drag", "Drag to move it, or press the arrow keys")
        self.grip.setCursor(Qt.CursorShape.OpenHandCursor)
        self.grip.setFocusPolicy(Qt.FocusPolicy.StrongFocus)
        self.grip.installEventFilter(self)
        self.unpin = theme.tool_button("pin-off-outline", "Take it off the Results tab")
        self.heading, self.note = Caption(is_title=True), Caption(is_title=False)
        self.note.setPlaceholderText("Add a note")
        self.heading.textChanged.connect(self._store_title)
        self.note.textChanged.connect(self._store_note)
        self.summary.setForegroundRole(theme.MUTED)
        for widget in (self.title, self.pin, self.enlarge):
            widget.hide()
        self.head.insertWidget(0, self.grip)
        self.head.insertWidget(1, self.heading, 1)
        self.head.addWidget(self.unpin)
        self.column.addWidget(self.note)
        self.column.setContentsMargins(8, 6, 8, 4)

    def show_pin(self, pin: Pin) -> None:
        self.shown_pin = pin
        self.note.show_text(pin.note)
        self._show_heading()

    def show_pinned(self, view: View | None, words: str, run: int, *, is_running: bool) -> None:
        self.run = run
        self.show_words("", [words])
        self.summary.setVisible(bool(words))
        self.show_views([view] if view else [], run, is_running=is_running)
        if self.pane is not None and (subject := (run, self.pane, self.shown_pin.chosen)) != self._subject_shown:
            self._subject_shown = subject
            self.pane.show_as_pinned(self.shown_pin.chosen)
            self.pane.chose.connect(self._store_choice, Qt.ConnectionType.UniqueConnection)
        self._show_heading()

    def hasHeightForWidth(self) -> bool:
        """Or its wrapped summary would make the board give it all the height that its view could use."""
        return False

    def paintEvent(self, event: QPaintEvent) -> None:
        with QPainter(self) as painter:
            painter.setRenderHint(QPainter.RenderHint.Antialiasing)
            painter.setPen(theme.faded(theme.colours().line, 0.6))
            painter.setBrush(QColor(theme.colours().card))
            painter.drawRoundedRect(self.rect().toRectF().adjusted(0.5, 0.5, -0.5, -0.5), 6, 6)

    def eventFilter(self, watched: QObject, event: QEvent) -> bool:
        if isinstance(event, QMouseEvent) and event.type() == QEvent.Type.MouseMove and event.buttons():
            self.dragged.emit(event.globalPosition().toPoint())
        elif isinstance(event, QMouseEvent) and event.type() == QEvent.Type.MouseButtonRelease:
            self.dropped.emit(event.globalPosition().toPoint())
        elif isinstance(event, QKeyEvent) and event.type() == QEvent.Type.KeyPress and event.key() in _SIDES:
            self.nudged.emit(_SIDES[Qt.Key(event.key())])
            return True
        return False

    def _show_heading(self) -> None:
        """A title that the analyst has just emptied stays so while it is being typed in."""
        usual = heading(self.shown_pin._replace(title=""), self.pane.view if self.pane else None)
        is_emptied = self.heading.hasFocus() and not self.heading.toPlainText()
        self.heading.setPlaceholderText(usual)
        self.heading.show_text(self.shown_pin.title or ("" if is_emptied else usual))

    def _store_title(self) -> None:
        self.edited.emit(self.shown_pin._replace(title=self.heading.toPlainText()), self.heading)

    def _store_note(self) -> None:
        self.edited.emit(self.shown_pin._replace(note=self.note.toPlainText()), self.note)

    def _store_choice(self) -> None:
        if self.pane is not None:
            self.edited.emit(self.shown_pin._replace(chosen=self.pane.chosen()), None)
