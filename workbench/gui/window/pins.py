"""Pins the view on show, and keeps the Results tab up to date with the flow and its run."""

from collections.abc import Iterator
from functools import partial

from PySide6.QtCore import QEvent, QObject, Qt, Signal

from workbench.core.base.errors import FlowError
from workbench.core.box.profiles import Profile
from workbench.core.flow.flow import Flow, Pin
from workbench.core.run.pinned import heading, pinned_view
from workbench.gui.editing import pinning
from workbench.gui.editing.document import FlowDocument
from workbench.gui.results.board import Board
from workbench.gui.results.panel import ResultPanel
from workbench.gui.running.controls import RunControls
from workbench.gui.window.redraws import Redraw
from workbench.models.patterns.preview import PREVIEW_TITLE

_NOT_RUN = "."
"""Stands for a box that the run did not have. No box has a dot in its name."""


class Pins(QObject):
    """Nothing is drawn, and the run is asked for no pinned view, while the Results tab is out of sight."""

    changed = Signal()
    """Other boxes may now be `watched`."""
    refused = Signal(str)

    def __init__(self, document: FlowDocument, controls: RunControls, board: Board, results: ResultPanel) -> None:
        super().__init__(document)
        self._document, self._controls, self._board, self._results = document, controls, board, results
        self._box: str | None = None
        board.installEventFilter(self)
        results.pin.clicked.connect(self._toggle)
        results.tabs.currentChanged.connect(self._check_button)
        document.changed.connect(self._follow)

    @property
    def is_seen(self) -> bool:
        return self._board.isVisible()

    def eventFilter(self, watched: QObject, event: QEvent) -> bool:
        if event.type() == QEvent.Type.Show:
            self._follow()
        return False

    def watched(self) -> list[str]:
        return [pin.box for pin in self._document.flow.pins if self.is_seen]

    def as_run(self) -> tuple[Pin, ...]:
        """The pins under the names that their boxes have in the run on show, and titled by their present names."""
        then = self._document.names_in(self._controls.shown_version) | {"": ""}
        pins = []
        for pin in self._document.flow.pins:
            if then.get(pin.box) != pin.box:
                pin = pin._replace(box=then.get(pin.box, _NOT_RUN), title=pin.title or heading(pin, None))
            pins.append(pin)
        return tuple(pins)

    def pieces(self) -> Iterator[Redraw]:
        tiles = enumerate(self._board.tiles)
        return (partial(self._show_tile, at) for at, tile in tiles if not tile.visibleRegion().isEmpty())

    def show_all(self) -> None:
        if not self.is_seen:
            self._board.let_go(unless_of=self._controls.runs)
            return
        self._board.show_pins()
        for at in range(len(self._board.tiles)):
            self._show_tile(at)

    def show_button(self, box: str | None) -> None:
        """Say whose result is on show."""
        self._box = box
        self._check_button()

    def pin_chart(self, title: str) -> None:
        if pinning.place_of(self._document.flow, pin := Pin(view=title)) is None:
            self._add(pin, self._document.flow)

    def _on_show(self) -> Pin | None:
        pane = self._results.pane
        if self._box is None or pane is None or pane.view is None:
            return None
        if isinstance(pane.view, Profile) and self._is_source(self._box):
            return Pin(pinning.with_profile(self._document.flow, self._box, pane.view.target)[1], pane.view.title)
        is_passing = pane.view.title == PREVIEW_TITLE  # the answer takes its place as the box's first view
        return Pin(self._box, "" if is_passing else pane.view.title, chosen=pane.chosen())

    def _is_source(self, box: str) -> bool:
        spec = self._document.flow.boxes.get(box)
        return spec is not None and not spec.on

    def _place_of(self, pin: Pin) -> int | None:
        """A pin that names no view has its box's first."""
        at = pinning.place_of(self._document.flow, pin)
        if at is None and self._results.tabs.currentIndex() == 0:
            return pinning.place_of(self._document.flow, pin._replace(view=""))
        return at

    def _check_button(self) -> None:
        pin, pane = self._on_show(), self._results.pane
        self._results.pin.setEnabled(pin is not None)
        self._results.pin.setChecked(pin is not None and self._place_of(pin) is not None)
        if pane is not None:
            pane.chose.connect(self._check_button, Qt.ConnectionType.UniqueConnection)

    def _toggle(self) -> None:
        if (pin := self._on_show()) is None or self._results.pane is None:
            return
        if (at := self._place_of(pin)) is not None:
            self._document.edit("unpin", pinning.without_pin(self._document.flow, at))
        elif reason := self._results.pane.why_not_pinned():
            self.refused.emit(reason)
        elif self._box and pin.box != self._box and isinstance(view := self._results.pane.view, Profile):
            self._add(pin, pinning.with_profile(self._document.flow, self._box, view.target)[0])
        else:
            self._add(pin, self._document.flow)
        self._check_button()

    def _add(self, pin: Pin, flow: Flow) -> None:
        try:
            self._document.edit("pin", pinning.with_pin(flow, pin))
        except FlowError as error:
            self.refused.emit(str(error))

    def _follow(self) -> None:
        if self.is_seen:
            self.changed.emit()
        self.show_all()
        self._check_button()

    def _show_tile(self, at: int) -> None:
        """A box's summary stands over the first of its pins."""
        pins, controls, shown = self.as_run(), self._controls, self._controls.shown
        if at >= min(len(pins), len(self._board.tiles)):
            return
        pin, tile = pins[at], self._board.tiles[at]
        view, status = pinned_view(pin, shown) if shown.boxes else None, shown.boxes.get(pin.box)
        if status and pin.box not in shown.views and not shown.state.is_over:  # the run has yet to be asked for it
            return
        if tile.shown_pin.box and tile.shown_pin.box not in self._document.flow.boxes:
            words = f"The flow has no box called {tile.shown_pin.box}."
        elif not shown.boxes or (pin.box and status is None):
            words = "Nothing yet." if controls.is_running else "Press Run to see it."
        elif view is None:
            words = "Nothing yet." if controls.is_running else "This run gave no such view."
        else:
            words = status.summary if status and all(other.box != pin.box for other in pins[:at]) else ""
        failed = [f"Failed: {problem.message}" for problem in shown.problems if problem.box == pin.box]
        tile.show_pinned(view, next(iter(failed), words), controls.runs, is_running=controls.is_running)
