"""A text field for MMDL and SQL, with colours, line numbers and marks."""

import re
from collections.abc import Mapping

from PySide6.QtCore import QEvent, QMimeData, QRect, Qt, Signal
from PySide6.QtGui import (
    QColor,
    QFocusEvent,
    QFont,
    QFontDatabase,
    QGuiApplication,
    QKeyEvent,
    QPainter,
    QPaintEvent,
    QResizeEvent,
    QSyntaxHighlighter,
    QTextCharFormat,
    QTextCursor,
)
from PySide6.QtWidgets import QPlainTextEdit, QTextEdit, QWidget

from workbench.gui.widgets import theme

_KEYWORDS = """
    AGGREGATE AND AS BETWEEN BOXES BY CANVAS CASE CREATE DEFINE DELETE DISTINCT ELSE END EXISTS EXPIRE FALSE FLOW FROM
    GROUP HAVING IN INITIALIZE INPUTS INSERT INSTANCE INTO IS ITERATE JOIN KEY LEFT LIKE LIMIT MATCH_RECOGNIZE MEASURES
    MODEL MODELTYPE NOT NULL OF ON OR ORDER OUTPUTS OVER PARAMETERS PARTABLES PARTITION PATTERN PRECEDING PRIMARY RANGE
    RETURN ROWS RUN SELECT SET SHAREDTABLES SLIDE SOURCE STREAM TABLE TERMINATE THEN TRUE TYPE UDA UNBOUNDED UNION
    UPDATE USING VALUES VIEW WHEN WHERE WINDOW WITH
"""
_KEYWORD = rf"\b(?i:{'|'.join(_KEYWORDS.split())})\b(?!\s*=)"
_PIECE = re.compile(rf"""(?P<opener>--|/\*|['"])|(?P<number>\b\d[\w.]*)|(?P<keyword>{_KEYWORD})""")
_CLOSERS = {"--": "\n", "/*": "*/", "'": "'", '"': '"'}


def _units(text: str) -> int:
    """The length of a text in UTF-16 units, which is how Qt counts."""
    return len(text.encode("utf-16-le", "surrogatepass")) // 2


class _Highlighter(QSyntaxHighlighter):
    """A line's state is the number of the opener that it leaves unclosed."""

    def highlightBlock(self, text: str) -> None:
        openers, line, at = ["", *_CLOSERS], text + "\n", 0
        opener, start = openers[max(0, self.previousBlockState())], 0
        while True:
            if opener:
                found = line.find(_CLOSERS[opener], at)
                at = len(line) if found < 0 else found + len(_CLOSERS[opener])
                self._paint(line, start, at, opener)
                if found < 0:
                    break
            if (piece := _PIECE.search(line, at)) is None:
                opener = ""
                break
            opener, (start, at) = piece["opener"] or "", piece.span()
            self._paint(line, start, at, piece.lastgroup or "")
        self.setCurrentBlockState(openers.index(opener))

    def _paint(self, line: str, start: int, stop: int, kind: str) -> None:
        colours, look = theme.colours(), QTextCharFormat()
        inks = {"keyword": colours.accent, "number": colours.warning, "'": colours.quotation}
        look.setForeground(QColor(colours.muted if kind in ("--", "/*") else inks.get(kind, colours.text)))
        look.setFontWeight(QFont.Weight.Bold if kind == "keyword" else QFont.Weight.Normal)
        first = start if line.isascii() else _units(line[:start])
        self.setFormat(first, _units(line[start:stop]), look)


class _Gutter(QWidget):
    def __init__(self, code: "CodeEdit") -> None:
        super().__init__(code)
        self._code = code

    def paintEvent(self, event: QPaintEvent) -> None:
        code, block, colours = self._code, self._code.firstVisibleBlock(), theme.colours()
        with QPainter(self) as painter:
            painter.fillRect(self.rect(), QColor(colours.canvas))
            painter.setFont(code.font())
            while block.isValid():
                top = round(code.blockBoundingGeometry(block).translated(code.contentOffset()).top())
                if top > self.height():
                    break
                is_marked = block.blockNumber() in code.marked_lines
                painter.setPen(QColor(colours.error if is_marked else colours.muted))
                area = QRect(0, top, self.width() - 5, code.fontMetrics().height())
                painter.drawText(area, Qt.AlignmentFlag.AlignRight, str(block.blockNumber() + 1))
                block = block.next()


class CodeEdit(QPlainTextEdit):
    """An editor of code. Its offsets count Python's characters, not Qt's UTF-16 units."""

    finished = Signal()
    """Emitted on Ctrl+Enter, and when the cursor leaves the editor."""
    imported = Signal()
    """Text has been pasted or dropped in from another program."""

    def __init__(self, *, is_numbered: bool) -> None:
        super().__init__()
        self.marked_lines: set[int] = set()
        font = QFontDatabase.systemFont(QFontDatabase.SystemFont.FixedFont)
        font.setPointSizeF(self.font().pointSizeF())
        self.setFont(font)
        self.setTabStopDistance(2 * self.fontMetrics().horizontalAdvance(" "))
        self._highlighter, self._gutter = _Highlighter(self.document()), _Gutter(self)
        self._gutter.setVisible(is_numbered)
        self._gutter.setFixedWidth(self.fontMetrics().horizontalAdvance("9999") + 8 if is_numbered else 0)
        self.setViewportMargins(self._gutter.width(), 0, 0, 0)
        self.updateRequest.connect(self._repaint_gutter)

    def text(self) -> str:
        """The text as typed. `toPlainText` would change non-breaking spaces."""
        return self.document().toRawText().replace("\u2029", "\n")

    def show_text(self, text: str) -> None:
        """Replace the text, keeping the cursor and the scroll position."""
        if text != self.text():
            offset, scrolled = self.offset, self.verticalScrollBar().value()
            self.setPlainText(text)
            self.go_to(offset)
            self.verticalScrollBar().setValue(scrolled)
        self.document().setModified(False)

    @property
    def offset(self) -> int:
        before = self.text().encode("utf-16-le", "surrogatepass")[: 2 * self.textCursor().position()]
        return len(before.decode("utf-16-le", "surrogatepass"))

    def go_to(self, offset: int) -> None:
        self.setTextCursor(self._cursor_at(offset))
        self.centerCursor()

    def mark(self, errors: Mapping[int, str]) -> None:
        """Underline the word at each offset, and tint its line."""
        selections, colours = [], theme.colours()
        self.marked_lines = set()
        for offset in errors:
            line, word = QTextEdit.ExtraSelection(), QTextEdit.ExtraSelection()
            tint, squiggle, cursor = QTextCharFormat(), QTextCharFormat(), self._cursor_at(offset)
            tint.setBackground(QColor(colours.error_ground))
            tint.setProperty(QTextCharFormat.Property.FullWidthSelection, True)
            squiggle.setUnderlineStyle(QTextCharFormat.UnderlineStyle.WaveUnderline)
            squiggle.setUnderlineColor(QColor(colours.error))
            line.cursor, line.format = QTextCursor(cursor), tint
            cursor.movePosition(QTextCursor.MoveOperation.EndOfWord, QTextCursor.MoveMode.KeepAnchor)
            word.cursor, word.format = cursor, squiggle
            selections += [line, word]
            self.marked_lines.add(cursor.blockNumber())
        self.setExtraSelections(selections)
        self._gutter.update()

    def keyPressEvent(self, event: QKeyEvent) -> None:
        if event.key() not in (Qt.Key.Key_Return, Qt.Key.Key_Enter):
            super().keyPressEvent(event)
        elif event.modifiers() & Qt.KeyboardModifier.ControlModifier:
            self.finished.emit()
        else:
            before = (cursor := self.textCursor()).block().text()[: cursor.positionInBlock()]
            self.insertPlainText("\n" + before[: len(before) - len(before.lstrip())])
            self.ensureCursorVisible()

    def event(self, event: QEvent) -> bool:
        is_shortcut = event.type() == QEvent.Type.ShortcutOverride and isinstance(event, QKeyEvent)
        if is_shortcut and isinstance(event, QKeyEvent) and event.key() in (Qt.Key.Key_U, Qt.Key.Key_E):
            return False  # the window's, though some desktops edit lines with them
        if event.type() == QEvent.Type.PaletteChange and hasattr(self, "_highlighter"):
            self._highlighter.rehighlight()
        return super().event(event)

    def focusOutEvent(self, event: QFocusEvent) -> None:
        super().focusOutEvent(event)
        if event.reason() not in (Qt.FocusReason.PopupFocusReason, Qt.FocusReason.ActiveWindowFocusReason):
            self.finished.emit()

    def resizeEvent(self, event: QResizeEvent) -> None:
        super().resizeEvent(event)
        self._gutter.setGeometry(self.contentsRect())

    def createMimeDataFromSelection(self) -> QMimeData:
        data = super().createMimeDataFromSelection()
        if (text := self.for_copying(data.text())) != data.text():
            data.clear()
            data.setText(text)
        return data

    def for_copying(self, text: str) -> str:
        return text

    def insertFromMimeData(self, source: QMimeData) -> None:
        if not (QGuiApplication.clipboard().ownsClipboard() and source.text() == QGuiApplication.clipboard().text()):
            self.imported.emit()
        super().insertFromMimeData(source)

    def _repaint_gutter(self) -> None:
        self._gutter.update()

    def _cursor_at(self, offset: int) -> QTextCursor:
        cursor = QTextCursor(self.document())
        cursor.setPosition(_units(self.text()[:offset]))
        return cursor
