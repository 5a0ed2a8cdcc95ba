"""A profile: a small picture and a few facts for each column, and remarks that one click mends."""

from collections.abc import Callable, Iterator
from typing import NamedTuple

from PySide6.QtCore import QEvent, QPoint, QRect, QRectF, QSignalBlocker, QSize, QStringListModel, Qt, Signal
from PySide6.QtGui import QFont, QFontMetrics, QHelpEvent, QKeyEvent, QMouseEvent, QPainter
from PySide6.QtWidgets import (
    QComboBox,
    QHBoxLayout,
    QListView,
    QStyle,
    QStyledItemDelegate,
    QStyleOptionViewItem,
    QToolTip,
    QWidget,
)

from workbench.core.box.profiles import Mend, Portrait, Profile
from workbench.gui.editing.document import FlowDocument
from workbench.gui.editing.mending import Mending, mending
from workbench.gui.results.pane import Pane
from workbench.gui.widgets import theme
from workbench.gui.widgets.grid import ModelIndex

_MARGIN, _RELEVANCE_WIDTH, _WIDE = 5, 84, 700
_WRAPPED = int(Qt.AlignmentFlag.AlignLeft | Qt.TextFlag.TextWordWrap)
_ELIDE = Qt.TextElideMode.ElideRight


class _Places(NamedTuple):
    name: QRect
    picture: QRect
    relevance: QRect
    words: QRect


class _Words(NamedTuple):
    """A stretch of text under a column's name. One with a `mend` is a link."""

    area: QRect
    text: str
    colour: str
    mend: Mend | None = None


class ColumnList(QListView):
    """The columns of a profile, one under the other. Enter follows the current column's first link."""

    mend_wanted = Signal(object)

    def __init__(self, offer: Callable[[Mend], tuple[str, bool]]) -> None:
        """`offer` gives the words for a mend, if any, and whether it is yet to be done."""
        super().__init__(resizeMode=QListView.ResizeMode.Adjust, wordWrap=True)
        self.setAlternatingRowColors(True)
        self.portraits: tuple[Portrait, ...] = ()
        self._offer, self._names = offer, QStringListModel(self)
        self.setModel(self._names)
        self.setItemDelegate(_Lines(self))
        self.setMouseTracking(True)
        self.setEditTriggers(QListView.EditTrigger.NoEditTriggers)
        self.setVerticalScrollMode(QListView.ScrollMode.ScrollPerPixel)
        self.setHorizontalScrollBarPolicy(Qt.ScrollBarPolicy.ScrollBarAlwaysOff)
        self.setVerticalScrollBarPolicy(Qt.ScrollBarPolicy.ScrollBarAlwaysOn)  # or wrapping could make it flicker
        self._is_ranked, self._longest_name = False, 0
        self.small, self.bold = QFont(self.font()), QFont(self.font())
        self.bold.setBold(True)
        self.small.setPointSizeF(self.small.pointSizeF() - 0.5)

    def show_columns(self, portraits: tuple[Portrait, ...]) -> None:
        self.portraits, place = portraits, self.verticalScrollBar().value()
        if (names := [it.column for it in portraits]) != self._names.stringList():
            self._names.setStringList(names)
        self._is_ranked = any(it.relevance is not None for it in portraits)
        bold, small = QFontMetrics(self.bold).horizontalAdvance, QFontMetrics(self.small).horizontalAdvance
        self._longest_name = max((bold(it.column) + small(it.type) + 12 for it in portraits), default=0)
        self.doItemsLayout()
        self.verticalScrollBar().setValue(place)

    def places_in(self, area: QRect) -> _Places:
        """A wide list has everything on one line. A narrow one has the words under the name."""
        left, top, right, line = area.x() + _MARGIN, area.y() + 3, area.right() - _MARGIN, self.fontMetrics().height()
        ranked = _RELEVANCE_WIDTH if self._is_ranked else 0
        if area.width() >= _WIDE:
            name = QRect(left, top + 1, min(self._longest_name, area.width() // 4), line)
            picture = QRect(name.right() + 2 * _MARGIN, top, 120, line + 3)
            relevance = QRect(picture.right() + 2 * _MARGIN, top + 2, ranked, line - 1)
            words_from = QPoint(relevance.right() + (2 * _MARGIN if ranked else 1), top + 2)
        else:
            picture = QRect(left, top + 2, 60, 2 * line - 4)
            relevance = QRect(right - ranked, top + 1, ranked, line - 1)
            name = QRect(QPoint(picture.right() + 2 * _MARGIN, top), QPoint(relevance.left() - _MARGIN, top + line))
            words_from = QPoint(name.left(), top + line)
        return _Places(name, picture, relevance, QRect(words_from, QSize(right - words_from.x(), 0)))

    def words_in(self, area: QRect, portrait: Portrait) -> Iterator[_Words]:
        """The facts, and then each remark with its link after it or under it."""
        metrics, colours, room = QFontMetrics(self.small), theme.colours(), self.places_in(area).words
        yield _Words(last := metrics.boundingRect(room, _WRAPPED, portrait.facts), portrait.facts, colours.muted)
        for remark in portrait.remarks:
            room.moveTop(last.bottom() + 2)
            yield _Words(last := metrics.boundingRect(room, _WRAPPED, remark.words), remark.words, colours.warning)
            words, is_open = self._offer(remark.mend) if remark.mend else ("", False)
            if words:
                link = QRect(last.right() + 8, last.top(), metrics.horizontalAdvance(words) + 2, metrics.height())
                if link.right() > room.right() or last.height() > link.height() + 2:
                    link.moveTopLeft(QPoint(room.left(), last.bottom() + 1))
                last = link
                yield (
                    _Words(link, words, colours.accent, remark.mend) if is_open else _Words(link, words, colours.muted)
                )

    def links(self, row: int) -> list[_Words]:
        area = self.visualRect(self._names.index(row))
        return [it for it in self.words_in(area, self.portraits[row]) if it.mend]

    def mouseMoveEvent(self, event: QMouseEvent) -> None:
        is_on_link = self._mend_at(event.position().toPoint()) is not None
        self.viewport().setCursor(Qt.CursorShape.PointingHandCursor if is_on_link else Qt.CursorShape.ArrowCursor)
        super().mouseMoveEvent(event)

    def mousePressEvent(self, event: QMouseEvent) -> None:
        if event.button() == Qt.MouseButton.LeftButton and (mend := self._mend_at(event.position().toPoint())):
            self.mend_wanted.emit(mend)
        else:
            super().mousePressEvent(event)

    def keyPressEvent(self, event: QKeyEvent) -> None:
        row = self.currentIndex().row()
        if event.key() in (Qt.Key.Key_Return, Qt.Key.Key_Enter) and row >= 0 and (links := self.links(row)):
            self.mend_wanted.emit(links[0].mend)
        else:
            super().keyPressEvent(event)

    def viewportEvent(self, event: QEvent) -> bool:
        if event.type() == QEvent.Type.ToolTip and isinstance(event, QHelpEvent):
            QToolTip.showText(event.globalPos(), theme.tip(self.tip_at(event.pos())), self)
            return True
        return super().viewportEvent(event)

    def tip_at(self, point: QPoint) -> str:
        if not (index := self.indexAt(point)).isValid():
            return ""
        portrait, picture = self.portraits[index.row()], self.places_in(self.visualRect(index)).picture
        for at, (left, width, _) in enumerate(portrait.shapes(picture.width(), picture.height())):
            if left - 1 <= point.x() - picture.x() <= left + width:
                return portrait.about_bar(at)
        if portrait.relevance is None:
            return portrait.column
        return f"By itself, {portrait.column} explains {portrait.relevance:.0%} of the target's variation."

    def _mend_at(self, point: QPoint) -> Mend | None:
        index = self.indexAt(point)
        return (
            next((it.mend for it in self.links(index.row()) if it.area.contains(point)), None)
            if index.isValid()
            else None
        )


class _Lines(QStyledItemDelegate):
    def __init__(self, columns: ColumnList) -> None:
        super().__init__(columns)
        self._list = columns

    def sizeHint(self, option: QStyleOptionViewItem, index: ModelIndex) -> QSize:
        area = QRect(0, 0, self._list.viewport().width(), 0)
        *_, last = self._list.words_in(area, self._list.portraits[index.row()])
        return QSize(area.width(), max(last.area.bottom(), self._list.places_in(area).picture.bottom()) + _MARGIN)

    def paint(self, painter: QPainter, option: QStyleOptionViewItem, index: ModelIndex) -> None:
        portrait, area, colours = self._list.portraits[index.row()], option.rect, theme.colours()
        painter.save()
        if QStyle.StateFlag.State_Selected in option.state:
            painter.fillRect(area, theme.faded(colours.accent, 0.12))
        picture = (places := self._list.places_in(area)).picture
        painter.fillRect(QRect(picture.x(), picture.bottom() + 1, picture.width(), 1), colours.line)
        for left, width, height in portrait.shapes(picture.width(), picture.height()):
            bar = QRectF(picture.x() + left, picture.bottom() + 1 - height, width, height)
            painter.fillRect(bar, theme.series_colour(portrait.colour))
        self._paint_head(painter, places, portrait)
        for words in self._list.words_in(area, portrait):
            font = QFont(self._list.small)
            font.setUnderline(words.mend is not None)
            painter.setFont(font)
            painter.setPen(words.colour)
            painter.drawText(words.area.adjusted(0, 0, 1, 0), _WRAPPED, words.text)
        painter.restore()

    def _paint_head(self, painter: QPainter, places: _Places, portrait: Portrait) -> None:
        colours, bold, head = theme.colours(), self._list.bold, places.name
        painter.setPen(colours.text)
        if portrait.relevance is not None:
            track = QRectF(places.relevance)
            painter.fillRect(track, theme.faded(colours.line, 0.25))
            filled = QRectF(track.x(), track.y(), track.width() * portrait.relevance, track.height())
            painter.fillRect(filled, theme.faded(theme.SERIES[4], 0.55))
            painter.setFont(self._list.small)
            painter.drawText(track.adjusted(0, 0, -3, 0), Qt.AlignmentFlag.AlignRight, f"{portrait.relevance:.0%}")
        painter.setFont(bold)
        painter.drawText(head, 0, name := QFontMetrics(bold).elidedText(portrait.column, _ELIDE, head.width()))
        rest = head.adjusted(QFontMetrics(bold).horizontalAdvance(name) + 8, 1, 0, 0)
        painter.setFont(self._list.small)
        painter.setPen(colours.muted)
        painter.drawText(rest, 0, QFontMetrics(self._list.small).elidedText(portrait.type, _ELIDE, rest.width()))


class ProfilePane(Pane[Profile]):
    """Its mends and its choice of target go to the document of the tab that it stands in."""

    def __init__(self) -> None:
        super().__init__()
        self.list, self.target = ColumnList(self._offer), QComboBox(minimumContentsLength=8)
        self.target.setSizeAdjustPolicy(QComboBox.SizeAdjustPolicy.AdjustToMinimumContentsLengthWithIcon)
        self.target.setMaximumWidth(260)
        self._document: FlowDocument | None = None
        self._mendings: dict[Mend, Mending | None] = {}
        self.column.addLayout(row := QHBoxLayout())
        row.addWidget(theme.label("Rank by relevance to", theme.MUTED, wraps=False))
        row.addSpacing(4)
        row.addWidget(self.target, 3)
        row.addStretch(0)
        self.column.addWidget(self.list, 1)
        self.list.mend_wanted.connect(self._mend)
        self.target.activated.connect(self._rank)

    def start_afresh(self, *, is_running: bool) -> None:
        self.list.scrollToTop()

    def draw(self, view: Profile) -> None:
        if self._document is None and (document := _document_above(self)):
            self._document = document
            document.changed.connect(self._offer_again)
            document.checked.connect(self._offer_again)
        names = sorted((it.column for it in view.portraits if it.type != "list"), key=str.casefold)
        with QSignalBlocker(self.target):
            if names != [self.target.itemText(at) for at in range(1, self.target.count())] or not names:
                self.target.clear()
                self.target.addItems(["nothing", *names])
            if not self.target.view().isVisible():
                self.target.setCurrentIndex(names.index(view.target) + 1 if view.target in names else 0)
        self._offer_again()

    def _offer_again(self) -> None:
        self._mendings.clear()
        self.list.show_columns(self.view.portraits if self.view else ())

    def _mending(self, mend: Mend) -> Mending | None:
        if mend not in self._mendings and self._document is not None and self.view is not None:
            self._mendings[mend] = mending(self._document.flow, self._document.findings, self.view.box, mend)
        return self._mendings.get(mend)

    def _offer(self, mend: Mend) -> tuple[str, bool]:
        if (found := self._mending(mend)) is None:
            return "", False
        return f"✓ {found.words}" if found.is_done else found.words, not found.is_done

    def _mend(self, mend: Mend) -> None:
        self._mendings.clear()  # k may have been steered since
        if (found := self._mending(mend)) and self._document is not None:
            self._document.edit(found.words[0].lower() + found.words[1:], found.flow)

    def _rank(self, index: int) -> None:
        document, target = self._document, self.target.itemText(index) if index else None
        if document is not None and self.view is not None and self.view.box in document.flow.boxes:
            document.rank_wanted.emit(self.view.box, target)
            self.list.scrollToTop()


def _document_above(widget: QWidget | None) -> FlowDocument | None:
    while widget is not None:
        if document := next((it for it in widget.children() if isinstance(it, FlowDocument)), None):
            return document
        widget = widget.parentWidget()
    return None
