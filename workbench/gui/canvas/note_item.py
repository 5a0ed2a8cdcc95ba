"""A note on the canvas, which is edited where it stands."""

from PySide6.QtCore import Qt, Signal
from PySide6.QtGui import QColor, QFocusEvent, QGuiApplication, QKeyEvent, QKeySequence, QPainter, QTextCursor
from PySide6.QtWidgets import (
    QGraphicsItem,
    QGraphicsSceneMouseEvent,
    QGraphicsTextItem,
    QStyle,
    QStyleOptionGraphicsItem,
    QWidget,
)

from workbench.core.flow.flow import Note
from workbench.gui.canvas.box_item import font
from workbench.gui.widgets import theme

_WIDTH = 220
_PAPER, _INK = "#f7e9a8", "#3b3413"


class NoteItem(QGraphicsTextItem):
    edited = Signal(object)
    """Emitted at each keystroke and at the end, with a token for the edits that are undone together."""

    def __init__(self) -> None:
        super().__init__()
        self.setFlags(QGraphicsItem.GraphicsItemFlag.ItemIsMovable | QGraphicsItem.GraphicsItemFlag.ItemIsSelectable)
        self.setFont(font(12))
        self.setDefaultTextColor(QColor(_INK))
        self.document().setDocumentMargin(8)
        self.setTextWidth(_WIDTH)
        self.setAcceptDrops(False)
        self.setZValue(1)
        self._undo_group = object()

    @property
    def is_editing(self) -> bool:
        return self.textInteractionFlags() != Qt.TextInteractionFlag.NoTextInteraction

    def note(self) -> Note:
        return Note(self.toPlainText(), (self.x(), self.y()))

    def show_note(self, note: Note) -> None:
        self.setPos(*note.at)
        if not self.is_editing and note.text != self.toPlainText():
            self.setPlainText(note.text)

    def edit(self) -> None:
        self._undo_group = object()
        self.setTextInteractionFlags(Qt.TextInteractionFlag.TextEditorInteraction)
        self.setFocus()
        self._cursor_to_end()

    def mouseDoubleClickEvent(self, event: QGraphicsSceneMouseEvent) -> None:
        if self.is_editing:
            super().mouseDoubleClickEvent(event)
        else:
            self.edit()

    def keyPressEvent(self, event: QKeyEvent) -> None:
        if event.key() == Qt.Key.Key_Escape:
            self.clearFocus()
        elif event.matches(QKeySequence.StandardKey.Paste):  # never as rich text
            self.textCursor().insertText(QGuiApplication.clipboard().text())
        else:
            super().keyPressEvent(event)
        if self.is_editing:
            self.edited.emit(self._undo_group)

    def focusOutEvent(self, event: QFocusEvent) -> None:
        super().focusOutEvent(event)
        if self.is_editing:
            self.setTextInteractionFlags(Qt.TextInteractionFlag.NoTextInteraction)
            self._cursor_to_end()
            self.edited.emit(self._undo_group)

    def paint(self, painter: QPainter, option: QStyleOptionGraphicsItem, widget: QWidget | None = None) -> None:
        painter.setPen(QColor(theme.colours().accent if self.isSelected() else _PAPER))
        painter.setBrush(QColor(_PAPER))
        painter.drawRoundedRect(self.boundingRect().adjusted(1, 1, -1, -1), 4, 4)
        option.state &= ~(QStyle.StateFlag.State_Selected | QStyle.StateFlag.State_HasFocus)
        super().paint(painter, option, widget)  # type: ignore[arg-type]

    def _cursor_to_end(self) -> None:
        cursor = self.textCursor()
        cursor.movePosition(QTextCursor.MoveOperation.End)
        self.setTextCursor(cursor)
