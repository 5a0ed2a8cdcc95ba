"""The Results tab: the flow's pinned views, in rows."""

from functools import partial

import pyqtgraph as pg
from PySide6.QtCore import QPoint, QRect, Qt
from PySide6.QtWidgets import QFrame, QHBoxLayout, QScrollArea, QVBoxLayout, QWidget

from workbench.core.flow.flow import Pin
from workbench.gui.editing import pinning
from workbench.gui.editing.document import FlowDocument
from workbench.gui.editing.pinning import Side
from workbench.gui.results.tile import Tile
from workbench.gui.widgets import theme

_GAP, _MARK = 8, 4
_EDGE = 0.25
"""The share of a tile's height, at its top and at its bottom, in which a drop makes a new row."""
_HINT = (
    "Nothing is pinned yet.\n\nOn the canvas, click a box and press the pin above its result.\n"
    "Pinned views stay live here, are saved with the flow, and make its page."
)


class Board(QScrollArea):
    """`tiles` are in the order of the flow's pins. They are made only once the board has been seen."""

    def __init__(self, document: FlowDocument) -> None:
        super().__init__(widgetResizable=True)
        self.setFrameShape(QFrame.Shape.NoFrame)
        self.tiles: list[Tile] = []
        self._document = document
        self._shape: list[int] = []
        self._whole = whole = QWidget()
        self.setWidget(whole)
        self.hint = theme.label(_HINT, theme.MUTED, points=1)
        self.hint.setAlignment(Qt.AlignmentFlag.AlignCenter)
        self._rows = QVBoxLayout(whole)
        self._rows.setContentsMargins(_GAP, _GAP, _GAP, _GAP)
        self._rows.setSpacing(_GAP)
        self._rows.addWidget(self.hint)
        self.mark = QWidget(whole, autoFillBackground=True, visible=False)
        self.mark.setBackgroundRole(theme.Role.Highlight)

    def show_pins(self) -> None:
        """A tile stays with its view through edits, so that it keeps its zoom and its place in a table."""
        flow, spare, tiles = self._document.flow, list(self.tiles), []
        for pin in flow.pins:
            alike = [tile for tile in spare if tile.shown_pin[:2] == pin[:2]]
            tile = min(alike, key=partial(_differences, pin)) if alike else self._new_tile(pin)
            spare = [other for other in spare if other is not tile]
            tile.show_pin(pin)
            tiles.append(tile)
        for tile in spare:
            _discard(tile)
        if (tiles, shape := list(map(len, flow.pin_rows()))) != (self.tiles, self._shape):
            self.tiles, self._shape = tiles, shape
            self._lay_out()

    def let_go(self, unless_of: int | None = None) -> None:
        """Free the rows that the tiles show, unless they are of the run with this number."""
        for tile in self.tiles:
            if tile.run != unless_of:
                tile.show_views(())

    def _new_tile(self, pin: Pin) -> Tile:
        tile = Tile(pin)
        tile.edited.connect(partial(self._change, tile))
        tile.unpin.clicked.connect(partial(self._unpin, tile))
        tile.dragged.connect(self._show_mark)
        tile.dropped.connect(partial(self._drop, tile))
        tile.nudged.connect(partial(self._nudge, tile))
        return tile

    def _lay_out(self) -> None:
        while self._rows.count() > 1:
            item = self._rows.takeAt(1)
            if item is not None and (old := item.layout()) is not None:
                while old.count():
                    old.takeAt(0)
                old.deleteLater()
        self.hint.setVisible(not self.tiles)
        tiles = iter(self.tiles)
        for length in self._shape:
            self._rows.addLayout(row := QHBoxLayout(), 1)
            for _ in range(length):
                row.addWidget(next(tiles), 1)

    def _change(self, tile: Tile, pin: Pin, field: object) -> None:
        flow = pinning.with_pin_changed(self._document.flow, self.tiles.index(tile), pin)
        self._document.edit("change a pinned view", flow, part_of=field)

    def _unpin(self, tile: Tile) -> None:
        self._document.edit("unpin", pinning.without_pin(self._document.flow, self.tiles.index(tile)))

    def _landing(self, screen_point: QPoint) -> tuple[Side, Tile]:
        """The nearest tile, and the side of it at which a tile would land."""
        point = self._whole.mapFromGlobal(screen_point)
        tile = min(self.tiles, key=lambda it: _distance(it.geometry(), point))
        down = (point.y() - tile.y()) / tile.height()
        if _EDGE < down < 1 - _EDGE:
            return "left" if point.x() < tile.geometry().center().x() else "right", tile
        return "above" if down < 0.5 else "below", tile

    def _show_mark(self, screen_point: QPoint) -> None:
        (side, tile), whole = self._landing(screen_point), self._whole
        area, before, after = tile.geometry(), -(_GAP + _MARK) // 2, (_GAP - _MARK) // 2 + 1
        if side in ("left", "right"):
            x = area.left() + before if side == "left" else area.right() + after
            self.mark.setGeometry(x, area.top(), _MARK, area.height())
        else:
            y = area.top() + before if side == "above" else area.bottom() + after
            self.mark.setGeometry(_GAP, y, whole.width() - 2 * _GAP, _MARK)
        self.mark.show()
        self.mark.raise_()
        point = whole.mapFromGlobal(screen_point)
        self.ensureVisible(point.x(), point.y(), 0, 2 * _GAP)

    def _drop(self, tile: Tile, screen_point: QPoint) -> None:
        """A click on the grip, or a drag that ends on it, moves nothing."""
        self.mark.hide()
        if not tile.grip.rect().adjusted(-_GAP, -_GAP, _GAP, _GAP).contains(tile.grip.mapFromGlobal(screen_point)):
            self._move(tile, *self._landing(screen_point))

    def _nudge(self, tile: Tile, side: Side) -> None:
        """Up and down give a tile a row of its own, and then take that past the next. Sideways joins the next row."""
        at, step = self.tiles.index(tile), -1 if side in ("left", "above") else 1
        neighbour = self.tiles[at + step] if 0 <= at + step < len(self.tiles) else tile
        if side in ("above", "below"):
            self._move(tile, side, tile if sum(it.y() == tile.y() for it in self.tiles) > 1 else neighbour)
        elif neighbour.y() == tile.y():
            self._move(tile, side, neighbour)
        else:
            self._move(tile, "right" if side == "left" else "left", neighbour)

    def _move(self, tile: Tile, side: Side, target: Tile) -> None:
        flow = pinning.with_pin_moved(self._document.flow, self.tiles.index(tile), side, self.tiles.index(target))
        self._document.edit("move a pinned view", flow)


def _differences(pin: Pin, tile: Tile) -> int:
    return sum(one != other for one, other in zip(pin, tile.shown_pin, strict=True))


def _distance(area: QRect, point: QPoint) -> int:
    across = max(area.left() - point.x(), 0, point.x() - area.right())
    return across + max(area.top() - point.y(), 0, point.y() - area.bottom())


def _discard(tile: Tile) -> None:
    tile.show_views(())
    tile.blockSignals(True)
    tile.hide()
    for plot in tile.findChildren(pg.PlotWidget):  # one that is still open at exit crashes PySide
        if plot.plotItem is not None:
            plot.close()
    tile.deleteLater()
