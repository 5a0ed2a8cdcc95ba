"""The selected box's live result, drawn from whichever views it gives."""

from collections.abc import Callable, Hashable, Sequence
from typing import Any

from PySide6.QtCore import Qt
from PySide6.QtGui import QResizeEvent
from PySide6.QtWidgets import QHBoxLayout, QStackedWidget, QTabBar, QVBoxLayout, QWidget

from workbench.core.box.chart import Chart
from workbench.core.box.network import Network
from workbench.core.box.profiles import Profile
from workbench.core.box.views import (
    ByKey,
    Confusion,
    Curves,
    Histogram,
    OverTime,
    Ranking,
    RulePlot,
    Scatter,
    Table,
    Tree,
    View,
)
from workbench.gui.results.by_key import ByKeyPane
from workbench.gui.results.chart import ChartPane
from workbench.gui.results.confusion import ConfusionPane
from workbench.gui.results.curves import CurvesPane
from workbench.gui.results.export import export_button
from workbench.gui.results.histogram import HistogramPane
from workbench.gui.results.network import NetworkPane
from workbench.gui.results.over_time import OverTimePane
from workbench.gui.results.pane import Pane
from workbench.gui.results.profile import ProfilePane
from workbench.gui.results.rows_behind import OpeningTablePane
from workbench.gui.results.rule_plot import RulePlotPane
from workbench.gui.results.scatter import ScatterPane
from workbench.gui.results.tree import TreePane
from workbench.gui.results.why import RankingPane
from workbench.gui.widgets import theme

_PANES: dict[type, Callable[[], Pane[Any]]] = {
    Chart: ChartPane,
    Table: OpeningTablePane,
    Curves: CurvesPane,
    OverTime: OverTimePane,
    ByKey: lambda: ByKeyPane(_PANES),
    Scatter: ScatterPane,
    RulePlot: RulePlotPane,
    Histogram: HistogramPane,
    Profile: ProfilePane,
    Tree: TreePane,
    Confusion: ConfusionPane,
    Network: NetworkPane,
    Ranking: RankingPane,
}
_LONGEST_LINE = 400
_WIDE = 760
"""From this width on, the tabs stand beside the title."""


class ResultPanel(QWidget):
    """A box's result, with a tab for each view. It remembers the chosen tab by title. `pane` is the one on show."""

    def __init__(self) -> None:
        super().__init__()
        self.pane: Pane[Any] | None = None
        self.title, self.summary = theme.label("Result", bold=True), theme.label(points=-1)
        self.summary.setTextInteractionFlags(Qt.TextInteractionFlag.TextSelectableByMouse)
        self.export = export_button(lambda: self.pane.offers() if self.pane else [])
        self.pin = theme.tool_button("pin-outline", "Pin this view to the Results tab (Ctrl+Shift+P)")
        self.pin.setCheckable(True)
        self.enlarge = theme.tool_button("arrow-expand", "Enlarge the result (Ctrl+M)")
        self.enlarge.setCheckable(True)
        self.tabs = QTabBar(expanding=False, drawBase=False)
        self.tabs.currentChanged.connect(self._choose)
        self._stack = QStackedWidget()
        self._stack.addWidget(QWidget())
        self._panes: dict[type, Pane[Any]] = {}
        self._views: Sequence[View] = ()
        self._last: Sequence[View] = ()
        self._chosen = ""
        self._subject: Hashable = None
        self._drawn: Hashable = None
        self._is_running = False
        self.column, self.head = QVBoxLayout(self), QHBoxLayout()
        self.column.setContentsMargins(9, 0, 6, 2)
        self.column.setSpacing(3)
        self.column.addLayout(self.head)
        for widget in (self.title, self.pin, self.export, self.enlarge):
            self.head.addWidget(widget, int(widget is self.title))
        for part in (self.summary, self.tabs, self._stack):
            self.column.addWidget(part, int(part is self._stack))

    def resizeEvent(self, event: QResizeEvent) -> None:
        if (is_wide := self.width() >= _WIDE) != (self.head.indexOf(self.tabs) >= 0):
            (self.column if is_wide else self.head).removeWidget(self.tabs)
            (self.head if is_wide else self.column).insertWidget(1 if is_wide else 2, self.tabs)

    def show_words(self, title: str, lines: Sequence[str]) -> None:
        self.title.setText(title)
        self.summary.setText("\n".join(line[:_LONGEST_LINE] for line in lines if line))

    def show_views(
        self, views: Sequence[View], subject: Hashable = None, last: Sequence[View] = (), *, is_running: bool = False
    ) -> None:
        """Show views. `subject` says whose they are. `last` has its views from the last run, to lay under these."""
        if [view.title for view in views] != [view.title for view in self._views]:
            self.tabs.blockSignals(True)
            while self.tabs.count():
                self.tabs.removeTab(0)
            for view in views:
                self.tabs.addTab(theme.caption(view.title))
            self.tabs.setCurrentIndex(next((at for at, view in enumerate(views) if view.title == self._chosen), 0))
            self.tabs.blockSignals(False)
        self._views, self._subject, self._last, self._is_running = views, subject, last, is_running
        self.tabs.setVisible(len(views) > 1)
        self.export.setEnabled(bool(views))
        self._draw()

    def prefer(self, title: str) -> None:
        """Open the next result at the view with this title, if it has one."""
        self._chosen = title

    def _make_room(self) -> None:
        self.enlarge.setChecked(True)

    def _choose(self, index: int) -> None:
        self._chosen = self._views[index].title
        self._draw()

    def _draw(self) -> None:
        view = self._views[self.tabs.currentIndex()] if self._views else None
        if self._drawn != (drawn := (self._subject, view.title) if view else None):
            self._drawn = drawn
            for each in self._panes.values():
                each.start_afresh(is_running=self._is_running)
        if view is None:
            self.pane = None
            self._stack.setCurrentIndex(0)
            return
        if type(view) not in self._panes:
            self._stack.addWidget(made := self._panes.setdefault(type(view), _PANES[type(view)]()))
            made.start_afresh(is_running=self._is_running)
            made.wants_room.connect(self._make_room)
        self.pane = pane = self._panes[type(view)]
        self._stack.setCurrentWidget(pane)
        if isinstance(pane, CurvesPane):
            pane.lay_under(
                next((old for old in self._last if isinstance(old, Curves) and old.title == view.title), None)
            )
        pane.show_view(view)
