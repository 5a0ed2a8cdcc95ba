"""One open flow, with its own canvas, run and results."""

import pyqtgraph as pg
from PySide6.QtCore import Qt, QTimer
from PySide6.QtGui import QKeyEvent
from PySide6.QtWidgets import QMenu, QSplitter, QTabWidget, QWidget

from workbench.core.flow.flow import Flow, Terms
from workbench.gui.canvas.edit_menu import EditMenu
from workbench.gui.canvas.palette import Palette
from workbench.gui.canvas.view import Canvas
from workbench.gui.editing.document import FlowDocument
from workbench.gui.editing.recovery import Autosave, RecoveryCopy
from workbench.gui.forms.preview import Preview
from workbench.gui.forms.settings import SettingsPanel, can_preview
from workbench.gui.model_types.editing import TypeEditing
from workbench.gui.results.board import Board
from workbench.gui.results.charts import Charts
from workbench.gui.results.panel import ResultPanel
from workbench.gui.running.controls import RunControls
from workbench.gui.widgets import theme
from workbench.gui.widgets.banner import Banner
from workbench.gui.widgets.focus import commit_typing
from workbench.gui.window.pins import Pins
from workbench.gui.window.presenter import Presenter
from workbench.gui.window.questions import Questions
from workbench.gui.window.text_view import TextView
from workbench.gui.window.tuning_dialog import TuningDialog

_FIRST_CHECK_MS = 30
"""The delay before the first check, which would otherwise take the GIL from the tab's first painting."""


class FlowTab(QWidget):
    """The tab of one flow. It only creates, arranges and connects the parts."""

    def __init__(self, document: FlowDocument, copy: RecoveryCopy | None = None) -> None:
        super().__init__()
        self.document = document
        document.setParent(self)
        self.canvas, self.settings, self.controls = Canvas(document), SettingsPanel(document), RunControls(document)
        self.diagram = self.canvas.diagram
        self.box_list, self.charts, self.results, self.banner = Palette(document), Charts(), ResultPanel(), Banner()
        self.edit_menu, self.run_menu = EditMenu(self, document, self.canvas), QMenu("&Run", self)
        self.run_menu.addActions([self.controls.run_action, self.controls.pause_action, self.controls.stop_action])
        self.run_menu.addSeparator()
        self.run_menu.addMenu(self.controls.pace.choices)
        self.run_menu.addAction(self.controls.steering.quotas)
        self.run_menu.addAction(self.controls.steering.budget)
        self.run_menu.addSeparator()
        self.run_menu.addActions([self.controls.setup.choose, self.controls.setup.afresh])
        self.text, self.types = TextView(document, self.controls), TypeEditing(document, self.canvas)
        self._autosave = Autosave(document, copy or RecoveryCopy())
        self.board = Board(document)
        self.pins = Pins(document, self.controls, self.board, self.results)
        self._offer_charts()
        self._arrange()
        self.presenter = Presenter(
            document, self.controls, self.diagram, self.charts, self.results, self.banner, self.pins
        )
        self.setFocusProxy(self.canvas)
        self.questions = Questions(document, self.canvas, self.presenter.profiles, self.controls)
        self.questions.view_wanted.connect(self.results.prefer)
        self.questions.failed.connect(self.presenter.complain)

        self.box_list.dragged.connect(self.canvas.hover)
        self.box_list.dropped.connect(self.canvas.drop)
        self.box_list.chosen.connect(self.edit_menu.add_box)
        self.diagram.selected.connect(self._show_settings)
        self.canvas.entered.connect(self.settings.edit_parameters)
        self.canvas.double_clicked.connect(self._look_inside, Qt.ConnectionType.QueuedConnection)
        for signal in (self.canvas.refused, self.edit_menu.refused, self.types.refused, self._autosave.failed):
            signal.connect(self.presenter.complain)
        self.edit_menu.rename_wanted.connect(self.settings.edit_name)
        self.settings.renamed.connect(self.diagram.select)
        self.settings.inside_wanted.connect(self._look_inside)
        self.settings.tuning_wanted.connect(self._tune)
        self.edit_menu.type_wanted.connect(self.types.make)
        self.text.box_chosen.connect(self.diagram.select)
        self.views.currentChanged.connect(self._show_view)
        self.controls.updated.connect(self._show_running)
        self.charts.measure.clicked.connect(self._measure_precision)
        self.results.enlarge.toggled.connect(self._enlarge)
        self.charts.unfold.toggled.connect(self._share_room)
        self.charts.pin_wanted.connect(self.pins.pin_chart)
        self.pins.refused.connect(self.presenter.complain)
        document.changed.connect(self._count_pins)
        document.changed.connect(self._offer_charts)
        self.controls.steering.changed.connect(self._offer_charts)
        QTimer.singleShot(_FIRST_CHECK_MS, document, document.recheck)
        self._show_settings()

    @property
    def is_untouched(self) -> bool:
        return self.document.path is None and not self.document.flow.boxes and self.document.history.isClean()

    def shut(self, *, keep_copy: bool) -> None:
        """Close the tab's parts. Its run is told to stop, and winds down by itself."""
        self.presenter.close()
        self.text.shut()
        self.controls.abandon()
        for dialog in self.findChildren(TuningDialog):
            dialog.stop()
        self.results.show_views(())
        self.board.let_go()
        self._autosave.close(keep=keep_copy)
        self.document.close()
        self.document.history.blockSignals(True)
        self.diagram.blockSignals(True)
        for plot in self.findChildren(pg.PlotWidget):  # one that is still open at exit crashes PySide
            if plot.plotItem is not None:
                plot.close()

    def show_or_leave(self, view: QWidget) -> None:
        self.views.setCurrentWidget(self.canvas if self.views.currentWidget() is view else view)

    def keyPressEvent(self, event: QKeyEvent) -> None:
        if event.key() == Qt.Key.Key_Escape:
            self.results.enlarge.setChecked(False)
            self.canvas.setFocus()
        else:
            super().keyPressEvent(event)

    def _arrange(self) -> None:
        self._boxes = theme.stack(QWidget(), (self.box_list.search, 0), (self.box_list, 1), (self.box_list.help, 0))
        self.views = QTabWidget(documentMode=True, tabPosition=QTabWidget.TabPosition.South)
        self.views.addTab(self.canvas, "Canvas")
        self.views.addTab(self.text, "Text")
        self.views.addTab(self.board, "Results")
        self.views.setCornerWidget(self.charts.strip, Qt.Corner.BottomRightCorner)
        self.views.setUsesScrollButtons(False)
        self.views.tabBar().setFocusPolicy(Qt.FocusPolicy.NoFocus)
        drawing = theme.stack(
            QWidget(), (self.views, 1), (self.text.banner, 0), (self.types.banner, 0), (self.banner, 0)
        )
        self._upper = _split(Qt.Orientation.Horizontal, (self._boxes, 170, 0), (drawing, 820, 1))
        self._lower, self._beside = theme.stack(QWidget(), (self.charts, 1)), theme.stack(QWidget())
        self._left = _split(Qt.Orientation.Vertical, (self._upper, 340, 1), (self._lower, 275, 1))
        self._side = _split(Qt.Orientation.Vertical, (self.settings, 265, 1), (self._beside, 340, 1))
        self._columns = _split(Qt.Orientation.Horizontal, (self._left, 1000, 1), (self._side, 345, 0))
        self._usual_sizes = [1000, 345]
        self._columns.splitterMoved.connect(self._note_sizes)
        theme.stack(self, (self.controls, 0), (self._columns, 1))
        self._share_room()
        self._count_pins()

    def _share_room(self) -> None:
        """The result stands under the canvas. It moves to the side to be enlarged, or if the charts are unfolded.

        The Results tab takes all the room. The text takes that of the palette, and until there is a run, that below.
        """
        shown, is_large = self.views.currentWidget(), self.results.enlarge.isChecked()
        is_aside = is_large or self.charts.unfold.isChecked()
        holder = self._beside if is_aside else self._lower
        if self.results.parentWidget() is not holder and (layout := holder.layout()) is not None:
            layout.addWidget(self.results)
        has_lower = shown is self.canvas or (shown is self.text and self.controls.snapshot is not None)
        for widget, is_shown in (
            (self._boxes, shown is self.canvas and not is_large),
            (self.settings, not is_large),
            (self.charts, is_aside),
            (self.charts.strip, shown is not self.board and not is_large),
            (self._lower, has_lower and not is_large),
            (self._beside, is_aside),
            (self._side, shown is not self.board),
        ):
            widget.setVisible(is_shown)

    def _enlarge(self, is_large: bool) -> None:
        """The result takes the room of all but a strip of the canvas, on which to pick another box."""
        self._share_room()
        self._columns.setSizes([self.width() // 3, 2 * self.width() // 3] if is_large else self._usual_sizes)
        self.canvas.reveal()

    def _note_sizes(self) -> None:
        if not self.results.enlarge.isChecked():
            self._usual_sizes = self._columns.sizes()

    def _offer_charts(self) -> None:
        if _is_about_speed(self.document.flow):
            self.charts.offer()

    def _count_pins(self) -> None:
        pins = len(self.document.flow.pins)
        self.views.setTabText(self.views.indexOf(self.board), f"Results ({pins})" if pins else "Results")

    def _show_settings(self) -> None:
        self.settings.show_box(self.diagram.selection())

    def _show_running(self) -> None:
        self.settings.show_running(self.controls.is_running)
        self._share_room()

    def _show_view(self) -> None:
        self._share_room()
        self.pins.changed.emit()
        if self.views.currentWidget() is self.canvas:
            self.canvas.reveal()
        self.views.currentWidget().setFocus()

    def _look_inside(self, box: str) -> None:
        """Show a reader's first rows, or an instance's model type."""
        commit_typing()
        flow = self.document.flow
        if box not in flow.boxes:
            return
        if can_preview(run := flow.boxes[box].run):
            Preview(self.document, box, self).show()
        elif run in flow.model_types and self.types.can_open(box):
            self.views.setCurrentWidget(self.canvas)
            self.types.open(box)
        elif run in flow.model_types:
            self.views.setCurrentWidget(self.text)
            self.text.show_type(run)

    def _tune(self, box: str) -> None:
        commit_typing()
        if box in self.document.flow.boxes:
            TuningDialog(self.document, box, self).show()

    def _measure_precision(self) -> None:
        self.document.score_models()
        self.charts.offer()
        self.canvas.reveal()


def _is_about_speed(flow: Flow) -> bool:
    """Whether the charts of the engine matter to a flow, since it is steered or its rows come at a set pace."""
    return flow.terms != Terms() or any(spec.using.keys() & {"rate", "load", "speed"} for spec in flow.boxes.values())


def _split(orientation: Qt.Orientation, *parts: tuple[QWidget, int, int]) -> QSplitter:
    """A splitter of these parts, each of which is a widget, its size and its stretch."""
    splitter = QSplitter(orientation, childrenCollapsible=False)
    for index, (widget, _, stretch) in enumerate(parts):
        splitter.addWidget(widget)
        splitter.setStretchFactor(index, stretch)
    splitter.setSizes([size for _, size, _ in parts])
    return splitter
