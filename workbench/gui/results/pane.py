"""What every kind of view is shown in."""

from typing import Generic, TypeVar

from PySide6.QtCore import Signal
from PySide6.QtWidgets import QVBoxLayout, QWidget

from workbench.core.box.views import View
from workbench.gui.results.export import Offer, as_data

V = TypeVar("V", bound=View)


class Pane(QWidget, Generic[V]):
    """The widget that draws one kind of view. A subclass fills `column` and implements `draw`."""

    chose = Signal()
    """The analyst has changed what is `chosen`."""
    wants_room = Signal()
    """It has opened a drawer."""

    def __init__(self) -> None:
        super().__init__()
        self.view: V | None = None
        self.column = QVBoxLayout(self)
        self.column.setContentsMargins(0, 0, 0, 0)
        self.column.setSpacing(3)

    def show_view(self, view: V) -> None:
        if view is not self.view:
            self.view = view
            self.draw(view)

    def draw(self, view: V) -> None:
        raise NotImplementedError

    def redraw(self) -> None:
        if self.view is not None:
            self.draw(self.view)

    def start_afresh(self, *, is_running: bool) -> None:
        """Forget what the analyst chose, since the next view is another box's or another run's."""

    def chosen(self) -> tuple[str, ...]:
        """What the analyst has picked within the view, for a pin to keep."""
        return ()

    def show_as_pinned(self, chosen: tuple[str, ...]) -> None:
        """Pick these again, as far as the view still has them."""

    def why_not_pinned(self) -> str:
        """A pin must not share more than is on show."""
        return ""

    def offers(self) -> list[Offer]:
        return [] if self.view is None else [as_data(self.view.title, self.view.table)]
