"""The part of a pane that opens on a click: the rows behind a figure, or the reasons for a prediction."""

from collections.abc import Callable
from typing import Any, Generic, TypeVar

from PySide6.QtCore import Qt, Signal
from PySide6.QtWidgets import QHBoxLayout, QSplitter, QVBoxLayout, QWidget

from workbench.gui.results.pane import Pane
from workbench.gui.widgets import theme
from workbench.gui.widgets.tasks import BackgroundTask

T = TypeVar("T")


class Drawer(QWidget, Generic[T]):
    """A heading over whatever a subclass adds to `column`. Its contents are worked out off the window's thread."""

    wants_room = Signal()

    def __init__(self) -> None:
        super().__init__()
        self.heading, self.remark = theme.label(bold=True), theme.label(role=theme.MUTED, points=-1)
        self.close_button = theme.tool_button("close", "Close")
        self.close_button.clicked.connect(self.shut)
        self.is_settled = True
        self._next: Callable[[], T] | None = None
        self.column, self.head = QVBoxLayout(self), QHBoxLayout()
        self.column.setContentsMargins(4, 0, 0, 0)
        self.column.setSpacing(3)
        self.column.addLayout(self.head)
        self.head.addWidget(self.heading, 1)
        self.head.addWidget(self.close_button, 0, Qt.AlignmentFlag.AlignTop)
        self.column.addWidget(self.remark)

    def attach(self, pane: Pane[Any], beside: QWidget, orientation: Qt.Orientation) -> None:
        """Share the place of one of a pane's widgets."""
        halves = QSplitter(orientation, childrenCollapsible=False)
        pane.column.replaceWidget(beside, halves)
        pane.column.setStretchFactor(halves, 1)
        halves.addWidget(beside)
        halves.addWidget(self)
        self.halves = halves
        self.wants_room.connect(pane.wants_room)
        self.hide()

    def open(self, heading: str, work: Callable[[], T]) -> None:
        """Of clicks that come while it works, only the last is answered."""
        self.heading.setText(heading)
        self.remark.setText("Working…")
        self.clear()
        if self.isHidden():
            self.show()
            self.halves.setSizes([10_000 * share for share in self.shares()])
            self.wants_room.emit()
        self._next = work
        if self.is_settled:
            self._work()

    def shut(self) -> None:
        if not self.isHidden():
            self.hide()
            self.clear()
            self._next = None

    def shares(self) -> tuple[int, int]:
        """Of the room: what stood there, and the drawer."""
        return 1, 1

    def fill(self, found: T) -> None:
        raise NotImplementedError

    def clear(self) -> None:
        raise NotImplementedError

    def _work(self) -> None:
        work, self._next, self.is_settled = self._next, None, self._next is None
        if work is not None:
            BackgroundTask(self, lambda _: work(), self._accept, self._fail)

    def _accept(self, found: T) -> None:
        if self._next is None and not self.isHidden():
            self.fill(found)
        self._work()

    def _fail(self, reason: str) -> None:
        if self._next is None:
            self.remark.setText(f"Cannot tell: {reason.rstrip('.')}.")
        self._work()
