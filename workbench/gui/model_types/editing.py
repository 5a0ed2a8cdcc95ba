"""A model type is edited where an instance stands, so that its boxes have real rows to be tried on."""

from itertools import count

from PySide6.QtCore import QObject, Signal

from workbench.core.base.errors import FlowError
from workbench.core.flow.composites import Instance
from workbench.core.flow.flow import Composite
from workbench.gui.canvas.view import Canvas
from workbench.gui.editing.document import FlowDocument, Version
from workbench.gui.model_types.dialog import TypeDialog
from workbench.gui.model_types.grouping import InterfaceItem, OpenedInstance, grouped, interface_items, ungrouped
from workbench.gui.widgets.banner import Banner
from workbench.gui.widgets.focus import commit_typing


class TypeEditing(QObject):
    """Makes and opens model types. Its owner places `banner`, which shows while a type is open on the canvas."""

    refused = Signal(str)

    def __init__(self, document: FlowDocument, canvas: Canvas) -> None:
        super().__init__(document)
        self._document, self._canvas = document, canvas
        self._last: tuple[OpenedInstance, Version] | None = None
        self.banner = Banner()
        document.changed.connect(self._show_banner)
        self._show_banner()

    @property
    def open_type(self) -> str:
        return opened.spec.run if (opened := self._opened()) else ""

    def can_open(self, box: str) -> bool:
        kind = self._document.catalog[self._document.flow.boxes[box].run]
        return issubclass(kind, Instance)

    def open(self, box: str) -> None:
        flow, opened = ungrouped(self._document.flow, box)
        self._document.edit("open the model type", flow)
        self._last = (opened, self._document.version)
        self._show_banner()
        self._canvas.diagram.select(*opened.names)
        self._canvas.fit()

    def make(self) -> None:
        """Make a model type of the selected boxes."""
        commit_typing()
        document, boxes, opened = self._document, self._canvas.diagram.selected_boxes(), self._opened()
        opened = opened if opened and opened.names.keys() & set(boxes) else None
        flow = document.flow

        def make(name: str, notes: str, chosen: list[InterfaceItem]) -> None:
            made, instance = grouped(flow, boxes, name, notes, chosen, opened)
            document.edit("make a model type", made)
            self._canvas.diagram.select(instance)

        try:
            if not boxes:
                raise FlowError("select its boxes first")
            offered = interface_items(flow, boxes, opened)
        except FlowError as error:
            self.refused.emit(f"Cannot make a model type: {error}.")
            return
        name = opened.spec.run if opened else next(it for n in count(1) if (it := f"Model{n}") not in flow.model_types)
        notes = former.notes if isinstance(former := flow.model_types.get(name), Composite) else ""
        TypeDialog(self._canvas, name, notes, offered, make).is_agreed()

    def _opened(self) -> OpenedInstance | None:
        """The instance that is open, if any, under the names that its boxes have now."""
        if self._last is None:
            return None
        opened, version = self._last
        names = {
            now: opened.names[then] for now, then in self._document.names_in(version).items() if then in opened.names
        }
        is_defined = isinstance(self._document.flow.model_types.get(opened.spec.run), Composite)
        return opened._replace(names=names) if names and is_defined else None

    def _show_banner(self) -> None:
        if (opened := self._opened()) is None:
            self.banner.say("")
        else:
            words = f"{opened.spec.run} is open. Change its boxes, then close it to update every instance."
            self.banner.say(words, offer=("Close it…", self._close))

    def _close(self) -> None:
        """Close the open model type. Boxes that have been added since it was opened go into it."""
        if (opened := self._opened()) and self._last:
            older = self._document.names_in(self._last[1])
            self._canvas.diagram.select(
                *(box for box in self._document.flow.boxes if box in opened.names or box not in older)
            )
            self.make()
