"""The items that stand for a document's flow, kept in line with it."""

from collections.abc import Collection, Iterable, Mapping
from dataclasses import replace

from PySide6.QtCore import QObject, QPointF, QSignalBlocker, Signal
from PySide6.QtWidgets import QGraphicsScene

from workbench.core.flow.flow import Arrow, Flow, Note, rounded
from workbench.core.run.snapshot import Snapshot
from workbench.gui.canvas.arrow_item import ArrowItem
from workbench.gui.canvas.box_item import BoxItem
from workbench.gui.canvas.face import face_of
from workbench.gui.canvas.note_item import NoteItem
from workbench.gui.editing.document import FlowDocument
from workbench.gui.editing.drawing import spliced, with_room_for
from workbench.layout.cards import cards_of

_REACH = 3_000_000


class Diagram(QGraphicsScene):
    """The scene of a flow's items. `notes` are in the flow's order, followed by any that is still being written."""

    selected = Signal()

    def __init__(self, document: FlowDocument, parent: QObject) -> None:
        super().__init__(-_REACH, -_REACH, 2 * _REACH, 2 * _REACH, parent)
        self.boxes: dict[str, BoxItem] = {}
        self.arrows: dict[Arrow, ArrowItem] = {}
        self.arrows_of: dict[str, list[ArrowItem]] = {}
        """The arrows into and out of each box."""
        self.notes: list[NoteItem] = []
        self._document = document
        self.setItemIndexMethod(QGraphicsScene.ItemIndexMethod.NoIndex)
        self.selectionChanged.connect(self.selected)
        document.changed.connect(self._redraw)
        self._redraw()

    def selected_boxes(self) -> list[str]:
        return [name for name, box in self.boxes.items() if box.isSelected()]

    def selected_notes(self) -> list[int]:
        return [index for index, note in enumerate(self.notes) if note.isSelected()]

    def selection(self) -> str | None:
        """The selected box, if exactly one is selected."""
        names = self.selected_boxes()
        return names[0] if len(names) == 1 else None

    def selected_arrow(self) -> Arrow | None:
        items = self.selectedItems()
        return items[0].arrow if len(items) == 1 and isinstance(items[0], ArrowItem) else None

    def select(self, *names: str, notes: Collection[int] = ()) -> None:
        with QSignalBlocker(self):
            self.clearSelection()
            for item in (*(self.boxes[name] for name in self.boxes.keys() & names), *(self.notes[n] for n in notes)):
                item.setSelected(True)
        self.selected.emit()

    def show_states(
        self, snapshot: Snapshot, then: Mapping[str, str], problems: Mapping[str | None, str], names: Iterable[str]
    ) -> None:
        """Show a snapshot on the boxes with these `names` and on their arrows. `then` has each box's name in it."""
        bottleneck = snapshot.bottleneck
        for name in self.boxes.keys() & names:
            box, problem, old = self.boxes[name], problems.get(name, ""), then.get(name, "")
            box.show_face(
                face_of(old, snapshot, problem, has_output=bool(box.outputs), is_bottleneck=old == bottleneck)
            )
            for item in self.arrows_of[name]:
                source, output, target, port = item.arrow
                queued = snapshot.queues.get(Arrow(then.get(source, ""), output, then.get(target, ""), port))
                item.show_queue(queued, snapshot.budget)

    def boxes_in_sight(self) -> list[str]:
        return [item.name for view in self.views() for item in view.items(view.rect()) if isinstance(item, BoxItem)]

    def add_note(self, at: QPointF) -> None:
        """Start a note, which joins the flow once something is written in it."""
        self._new_note().setPos(at)
        self.select(notes=[len(self.notes) - 1])
        self.notes[-1].edit()

    def delete_selection(self) -> None:
        flow, notes = self._document.flow, self.selected_notes()
        for arrow, item in self.arrows.items():
            flow = flow.without_arrow(arrow, self._document.catalog) if item.isSelected() else flow
        for name in self.selected_boxes():
            flow = flow.without_box(name, self._document.catalog)
        kept = tuple(note for index, note in enumerate(flow.canvas_notes) if index not in notes)
        self.select()
        self._document.edit("delete", replace(flow, canvas_notes=kept))

    def follow_drag(self) -> None:
        names = self.selected_boxes()
        for name in names:
            for arrow in self.arrows_of[name]:
                arrow.follow()
        if len(names) == 1:
            self.splice(self._document.flow, names[0], self.boxes[names[0]])

    def commit_moves(self, *, may_splice: bool) -> None:
        """Make an edit of where the items now stand."""
        flow = self._document.flow
        moved = {
            name: (box.x(), box.y()) for name, box in self.boxes.items() if box.pos() != QPointF(*flow.canvas[name])
        }
        notes = tuple(
            note if item.pos() == QPointF(*note.at) else note._replace(at=rounded(item.note().at))
            for note, item in zip(flow.canvas_notes, self.notes, strict=False)
        )
        flow = replace(flow.with_positions(moved), canvas_notes=notes)
        if len(moved) == 1 and may_splice:
            flow = self.splice(flow, name := next(iter(moved)), self.boxes[name])
        self.light(None)
        self._document.edit("move", flow)

    def splice(self, flow: Flow, name: str, box: BoxItem) -> Flow:
        """The flow with this box put into the arrow that it covers, if it fits there. That arrow lights up."""
        for item in () if self.arrows_of.get(name) else box.collidingItems():
            if isinstance(item, ArrowItem) and (
                changed := spliced(flow, name, item.arrow, self._document.findings.outputs)
            ):
                self.light(item)
                return with_room_for(changed, name)
        self.light(None)
        return flow

    def light(self, arrow: ArrowItem | None) -> None:
        for item in self.arrows.values():
            if item.is_lit != (item is arrow):
                item.is_lit = item is arrow
                item.update()

    def _new_note(self) -> NoteItem:
        self.notes.append(note := NoteItem())
        note.edited.connect(self._commit_notes)
        self.addItem(note)
        return note

    def _commit_notes(self, undo_group: object) -> None:
        """Make an edit of what the notes now say. A note that is left empty is removed."""
        flow = self._document.flow
        notes = list(flow.canvas_notes)
        notes += [Note("", rounded(item.note().at)) for item in self.notes[len(notes) :]]
        written = tuple(
            note._replace(text=item.toPlainText())
            for note, item in zip(notes, self.notes, strict=True)
            if item.is_editing or item.toPlainText().strip()
        )
        self._document.edit("write a note", replace(flow, canvas_notes=written), part_of=undo_group)
        self._redraw_notes()

    def _redraw(self) -> None:
        """Bring the items in line with the flow. Those that still look the same are kept."""
        flow = self._document.flow
        arrows = [arrow for arrow in flow.arrows(self._document.catalog) if arrow.source in flow.boxes]
        with QSignalBlocker(self):
            self._redraw_boxes()
            self._redraw_arrows(arrows)
            self._redraw_notes()
        self.selected.emit()

    def _redraw_boxes(self) -> None:
        flow, old, self.boxes = self._document.flow, self.boxes, {}
        catalog = self._document.catalog
        for name, card in cards_of(flow).items():
            run, box = flow.boxes[name].run, old.get(name)
            looks = (catalog.get(run), run, card)
            if box is None or (box.kind, box.run, box.card) != looks:
                was_selected, box = box is not None and box.isSelected(), BoxItem(name, *looks)
                box.setSelected(was_selected)
                self.addItem(box)
            else:
                del old[name]
            box.setPos(*flow.canvas[name])
            self.boxes[name] = box
        for box in old.values():
            self.removeItem(box)

    def _redraw_arrows(self, arrows: list[Arrow]) -> None:
        old, self.arrows = self.arrows, {}
        self.arrows_of = {name: [] for name in self.boxes}
        for arrow in dict.fromkeys(arrows):
            start, end = self.boxes[arrow.source].outputs[arrow.output], self.boxes[arrow.target].inputs[arrow.input]
            is_same = arrow in old and old[arrow].start is start and old[arrow].end is end
            item = self.arrows[arrow] = old.pop(arrow) if is_same else ArrowItem(arrow, start, end)
            item.follow()
            self.arrows_of[arrow.source].append(item)
            self.arrows_of[arrow.target].append(item)
            if not is_same:
                self.addItem(item)
        for item in old.values():
            self.removeItem(item)

    def _redraw_notes(self) -> None:
        notes = self._document.flow.canvas_notes
        while len(self.notes) > len(notes) and not self.notes[-1].is_editing:
            self.notes[-1].hide()
            self.notes.pop().deleteLater()  # later, because its own loss of focus may have led here
        for index, note in enumerate(notes):
            (self.notes[index] if index < len(self.notes) else self._new_note()).show_note(note)
