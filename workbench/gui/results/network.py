"""Rules as a network of named items, which can be asked what goes with some of them."""

from PySide6.QtCore import Qt
from PySide6.QtGui import QColor
from PySide6.QtWidgets import QHBoxLayout, QLineEdit, QWidget

from workbench.core.box.network import Network, Ring
from workbench.core.box.views import RulePlot
from workbench.gui.results import item_filter
from workbench.gui.results.bars import Bar, Bars
from workbench.gui.results.export import Offer, as_drawing
from workbench.gui.results.legend import Legend, entry
from workbench.gui.results.pane import Pane
from workbench.gui.results.ring_picture import RingPicture
from workbench.gui.results.rows_behind import RowsDrawer, baskets_of, can_open
from workbench.gui.widgets import theme
from workbench.gui.widgets.tasks import BackgroundTask


class NetworkPane(Pane[Network]):
    """A click on an item asks what goes with it, and one on an arrow opens its baskets. `shown` is what is drawn."""

    def __init__(self) -> None:
        super().__init__()
        self.question = QLineEdit(placeholderText="What goes with…", clearButtonEnabled=True)
        self.question.setToolTip("Whole items, in any case, with commas between them. Or click them in the picture.")
        self.completer = item_filter.ItemCompleter(self)
        self.question.setCompleter(self.completer)
        self.picture, self.answers, self.legend, self.behind = RingPicture(), Bars(), Legend(), RowsDrawer()
        self.shown: Network | None = None
        self._is_working, self._answered = False, (self.view, "")
        halves = QHBoxLayout(both := QWidget())
        halves.setContentsMargins(0, 0, 0, 0)
        halves.addWidget(self.picture, 3)
        halves.addWidget(self.answers, 2)
        self.answers.hide()
        self.column.addWidget(self.question)
        self.column.addWidget(above := theme.stack(QWidget(), (both, 1), (self.legend, 0)), 1)
        self.behind.attach(self, above, Qt.Orientation.Vertical)
        self.question.textChanged.connect(self.redraw)
        self.picture.pointed.connect(self._read_out)
        self.picture.clicked.connect(self._follow_click)

    @property
    def is_settled(self) -> bool:
        return self._answered[0] is self.view and self._answered[1] == self.question.text()

    def start_afresh(self, *, is_running: bool) -> None:
        self.view = self.shown = None
        self.question.clear()
        self.completer.forget()
        self.picture.show_ring(None)
        self.behind.shut()

    def chosen(self) -> tuple[str, ...]:
        return self.shown.asked if self.shown else ()

    def show_as_pinned(self, chosen: tuple[str, ...]) -> None:
        if chosen != self.chosen():
            self.question.setText(", ".join(chosen))

    def offers(self) -> list[Offer]:
        return as_drawing(self.shown) if self.shown else []

    def draw(self, view: Network) -> None:
        typed = self.question.text()

        def work(_: object) -> tuple[Network, Ring, list[str]]:
            items = item_filter.items_in(view.table()) if typed else []
            shown = view.about(item_filter.named(typed, items)) if typed.strip(", ") else view
            return shown, shown.ring, items

        def show(found: tuple[Network, Ring, list[str]] | str) -> None:
            self._is_working, self._answered = False, (view, typed)
            if isinstance(found, str):
                self.legend.show_entries([entry(found)])
            elif self.view is not None:
                self._show(*found)
            if not self.is_settled:
                self.redraw()

        if not self._is_working:
            self._is_working = True
            BackgroundTask(self, work, show, show)

    def _show(self, shown: Network, ring: Ring, items: list[str]) -> None:
        if self.shown is None or shown.asked != self.shown.asked or shown.rows is not self.shown.rows:
            self.picture.show_ring(ring, shown.asked)
            rules = shown.rows[:200].to_pylist() if shown.asked else []
            bars = [Bar(it["consequent"][0], it["confidence"], f"{it['confidence']:.0%}") for it in rules]
            self.answers.show_bars(bars)
            self.answers.setVisible(bool(bars))
        before, self.shown = self.shown, shown
        if before is not None and before.asked != shown.asked and set(shown.asked) <= set(items):
            self.chose.emit()
        if items:
            self.completer.offer(items)
        self._read_out()

    def _read_out(self) -> None:
        if (view := self.shown) is None:
            return
        if self.picture.rule is not None:
            (rule,) = view.ring.rules.slice(self.picture.rule, 1).to_pylist()
            measures = (
                f"confidence {rule['confidence']:.0%}",
                f"lift {rule['lift']:.3g}",
                f"support {rule['support']:.2%}",
            )
            words = " ".join(map(entry, rule["rule"].split(" ")))
            self.legend.show_entries([f"<b>{words}</b>", *map(entry, measures)])
            return
        key = [entry(label, "●", QColor(shade)) for label, shade, _ in RulePlot("", view.ring.rules).bands()]
        caption = " ".join(map(entry, f"{view.caption}.".split(" ")))
        self.legend.show_entries([caption, *([entry("Thicker is surer."), entry("Lift"), *key] if key else [])])

    def _follow_click(self) -> None:
        view, picture = self.shown, self.picture
        if view is not None and picture.item is not None:
            item = view.ring.items[picture.item]
            asked = [it for it in view.asked if it != item] if item in view.asked else [*view.asked, item]
            self.question.setText(", ".join(asked))
        elif view is not None and view.behind is not None and picture.rule is not None and can_open(view):
            self.behind.show_rows(view.behind, baskets_of(view.ring.rules.slice(picture.rule, 1).to_pylist()[0]))
