"""What stands under the canvas: the live charts, the operator chart, and models side by side."""

from collections.abc import Callable
from functools import partial

from PySide6.QtCore import Qt, Signal
from PySide6.QtWidgets import (
    QCheckBox,
    QComboBox,
    QHBoxLayout,
    QPushButton,
    QStackedWidget,
    QTabBar,
    QVBoxLayout,
    QWidget,
)

from workbench.core.box.views import Curves
from workbench.core.run import charts
from workbench.core.run.snapshot import Snapshot
from workbench.gui.results.curves import CurvesPane
from workbench.gui.results.export import export_button
from workbench.gui.results.pane import Pane
from workbench.gui.results.strip import Sparks
from workbench.gui.results.table import TablePane
from workbench.gui.widgets import theme

_OPERATORS = (
    "Rate is over the time spent working. Selectivity is rows out for each row in. "
    "Tickets are time steps of work done ahead of its turn, and add up to at most k."
)


def _titled(title: QWidget, pane: Pane[Curves] | TablePane, pin: Callable[[str], object]) -> QWidget:
    pins = theme.tool_button("pin-outline", "Pin this chart to the Results tab")
    pins.clicked.connect(lambda: pane.view and pane.view.title and pin(pane.view.title))
    column = QVBoxLayout(whole := QWidget())
    column.setContentsMargins(0, 0, 0, 0)
    column.setSpacing(0)
    column.addLayout(head := QHBoxLayout())
    head.addWidget(title, 0 if isinstance(title, QComboBox) else 100)
    head.addStretch(1)
    head.setSpacing(0)
    head.addWidget(pins)
    head.addWidget(export_button(pane.offers))
    column.addWidget(pane, 1)
    return whole


def _side_by_side(parts: dict[QWidget, int]) -> QWidget:
    row = QHBoxLayout(page := QWidget())
    row.setContentsMargins(6, 2, 6, 0)
    row.setSpacing(10)
    for part, share in parts.items():
        row.addWidget(part, share)
    return page


class Charts(QWidget):
    """The `strip` stands elsewhere, and is all that shows of the charts unless `unfold` is checked."""

    changed = Signal()
    """The analyst wants something else drawn."""
    pin_wanted = Signal(str)

    def __init__(self) -> None:
        super().__init__()
        self.response, self.memory, self.precision, self.processor, self.compared = (CurvesPane() for _ in range(5))
        self._live = (self.response, self.memory, self.precision, self.processor)
        self.operators, self.scores = TablePane(bars=True), TablePane(bars=True)
        self.scores_title = theme.label(charts.latest_scores(Snapshot()).title, bold=True)
        self.measure = QPushButton(theme.icon("bullseye-arrow"), "Measure precision")
        self.measure.setToolTip("Add an evaluate box to each model that has none")
        self.in_full = QCheckBox("More curves")
        self.in_full.setToolTip("Add the models' state, the whole process, and each model's second measure")
        self.under = QCheckBox("Show the last run")
        self.under.setToolTip("Lay the last run's curves faintly under this one's")
        self.compared_by = QComboBox(sizeAdjustPolicy=QComboBox.SizeAdjustPolicy.AdjustToContents)
        self.compared_by.setPlaceholderText("No model has been scored yet")
        self.tabs, pages = QTabBar(expanding=False, drawBase=False), QStackedWidget()
        self.strip, self.sparks, self._is_fold_chosen = QWidget(), Sparks(), False
        self.unfold = theme.tool_button("chart-line", "Show or fold the charts of the run (Ctrl+J)")
        self.unfold.setText("Charts")
        self.unfold.setToolButtonStyle(Qt.ToolButtonStyle.ToolButtonTextBesideIcon)
        self.unfold.setCheckable(True)
        self.unfold.toggled.connect(self.sparks.setHidden)
        self.sparks.clicked.connect(self.unfold.click)
        self.unfold.clicked.connect(lambda: setattr(self, "_is_fold_chosen", True))
        line = QHBoxLayout(self.strip)
        line.setContentsMargins(0, 0, 4, 0)
        for part in (self.sparks, self.measure, self.unfold):
            line.addWidget(part)
        titled, pin = [], self.pin_wanted.emit
        for pane, view in zip(self._live, charts.run_charts(Snapshot()), strict=True):
            pane.names_unit = False
            titled.append(_titled(theme.label(f"{view.title} ({view.unit})", bold=True), pane, pin))
        for name, parts in {
            "Charts": dict.fromkeys(titled, 1),
            "Operators": {_titled(theme.label(_OPERATORS, theme.MUTED, points=-1), self.operators, pin): 1},
            "Compare models": {
                _titled(self.compared_by, self.compared, pin): 3,
                _titled(self.scores_title, self.scores, pin): 5,
            },
        }.items():
            self.tabs.addTab(name)
            pages.addWidget(_side_by_side(parts))
        self.tabs.currentChanged.connect(pages.setCurrentIndex)
        toggles = (self.in_full.toggled, self.under.toggled, self.unfold.toggled)
        for signal in (self.tabs.currentChanged, self.compared_by.activated, *toggles):
            signal.connect(self.changed)
        column = QVBoxLayout(self)
        column.setContentsMargins(0, 0, 0, 0)
        column.setSpacing(0)
        column.addLayout(head := QHBoxLayout())
        head.setContentsMargins(6, 0, 6, 0)
        head.setSpacing(10)
        for widget in (self.tabs, self.in_full, self.under):
            head.addWidget(widget, int(widget is self.tabs))
        column.addWidget(pages, 1)

    def offer(self) -> None:
        """Unfold, unless the analyst has folded or unfolded the charts before."""
        if not self._is_fold_chosen:
            self.unfold.setChecked(True)

    def pieces(self) -> list[Callable[[Snapshot, Snapshot | None], None]]:
        """Functions that each redraw one part of the page on show, given this run's snapshot and the last run's."""
        if not self.unfold.isChecked():
            return [self._draw_sparks]
        if self.tabs.currentIndex() == 0:
            return [partial(self._draw_live, index) for index in range(len(self._live))]
        return [self._draw_operators if self.tabs.currentIndex() == 1 else self._draw_comparison]

    def _draw_sparks(self, snapshot: Snapshot, last: Snapshot | None) -> None:
        self.sparks.show_charts(charts.run_charts(snapshot, in_full=False))

    def _draw_live(self, index: int, snapshot: Snapshot, last: Snapshot | None) -> None:
        views = partial(charts.run_charts, in_full=self.in_full.isChecked())
        self._live[index].lay_under(views(last)[index] if last else None)
        self._live[index].show_view(views(snapshot)[index])

    def _draw_operators(self, snapshot: Snapshot, last: Snapshot | None) -> None:
        self.operators.show_view(charts.operators(snapshot))

    def _draw_comparison(self, snapshot: Snapshot, last: Snapshot | None) -> None:
        measure = self._measure(charts.measures(snapshot))
        self.compared.lay_under(charts.comparison(last, measure) if last else None)
        self.compared.show_view(charts.comparison(snapshot, measure))
        self.scores.show_view(latest := charts.latest_scores(snapshot))
        self.scores_title.setText(latest.title)

    def _measure(self, known: list[str]) -> str:
        choice, chosen = self.compared_by, self.compared_by.currentText()
        if known != [choice.itemText(index) for index in range(choice.count())]:
            choice.clear()
            choice.addItems(known)
            choice.setCurrentIndex(max(0, choice.findText(chosen)))
        return choice.currentText()
