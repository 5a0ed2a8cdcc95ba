"""One open flow, with its own canvas, run and results."""

import pyqtgraph as pg
from PySide6.QtCore import Qt, QTimer
from PySide6.QtGui import QKeyEvent
from PySide6.QtWidgets import QMenu, QSplitter, QTabWidget, QWidget

from workbench.gui.canvas.edit_menu import EditMenu
from workbench.gui.canvas.palette import Palette
from workbench.gui.canvas.view import Canvas
from workbench.gui.editing.document import FlowDocument
from workbench.gui.editing.recovery import Autosave, RecoveryCopy
from workbench.gui.forms.preview import Preview
from workbench.gui.forms.settings import SettingsPanel, can_preview
from workbench.gui.model_types.editing import TypeEditing
from workbench.gui.results.charts import Charts
from workbench.gui.results.panel import ResultPanel
from workbench.gui.running.controls import RunControls
from workbench.gui.widgets import theme
from workbench.gui.widgets.banner import Banner
from workbench.gui.widgets.focus import commit_typing
from workbench.gui.window.presenter import Presenter
from workbench.gui.window.text_view import TextView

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
        self._arrange()
        self.presenter = Presenter(document, self.controls, self.diagram, self.charts, self.results, self.banner)
        self.setFocusProxy(self.canvas)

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
        self.edit_menu.type_wanted.connect(self.types.make)
        self.text.box_chosen.connect(self.diagram.select)
        self.views.currentChanged.connect(self._show_view)
        self.controls.updated.connect(self._show_running)
        self.charts.measure.clicked.connect(self._measure_precision)
        self.results.enlarge.toggled.connect(self._enlarge)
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
        self.results.show_views(())
        self._autosave.close(keep=keep_copy)
        self.document.close()
        self.document.history.blockSignals(True)
        self.diagram.blockSignals(True)
        for plot in self.findChildren(pg.PlotWidget):  # one that is still open at exit crashes PySide
            if plot.plotItem is not None:
                plot.close()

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
        self.views.tabBar().setFocusPolicy(Qt.FocusPolicy.NoFocus)
        drawing = theme.stack(
            QWidget(), (self.views, 1), (self.text.banner, 0), (self.types.banner, 0), (self.banner, 0)
        )
        middle = _split(Qt.Orientation.Vertical, (drawing, 355, 1), (self.charts, 250, 1))
        side = _split(Qt.Orientation.Vertical, (self.settings, 265, 1), (self.results, 340, 1))
        self._columns = _split(Qt.Orientation.Horizontal, (self._boxes, 170, 0), (middle, 820, 1), (side, 355, 0))
        self._usual_sizes = self._columns.sizes()
        theme.stack(self, (self.controls, 0), (self._columns, 1))

    def _enlarge(self, is_large: bool) -> None:
        """The result takes the room of all but a strip of the canvas, on which to pick another box."""
        if is_large:
            self._usual_sizes = self._columns.sizes()
        for widget in (self._boxes, self.settings, self.charts):
            widget.setVisible(not is_large)
        self._columns.setSizes([0, self.width() // 3, 2 * self.width() // 3] if is_large else self._usual_sizes)
        self.canvas.reveal()

    def _show_settings(self) -> None:
        self.settings.show_box(self.diagram.selection())

    def _show_running(self) -> None:
        self.settings.show_running(self.controls.is_running)
        self.charts.setHidden(self.results.enlarge.isChecked())

    def _show_view(self) -> None:
        """The text takes the room of the palette, and until there is a run, that of the charts."""
        is_canvas = self.views.currentWidget() is self.canvas
        if not self.results.enlarge.isChecked():
            self._boxes.setVisible(is_canvas)
            self.charts.setVisible(is_canvas or self.controls.snapshot is not None)
        if is_canvas:
            self.canvas.reveal()
        (self.canvas if is_canvas else self.text).setFocus()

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

    def _measure_precision(self) -> None:
        self.document.score_models()
        self.canvas.reveal()


def _split(orientation: Qt.Orientation, *parts: tuple[QWidget, int, int]) -> QSplitter:
    """A splitter of these parts, each of which is a widget, its size and its stretch."""
    splitter = QSplitter(orientation, childrenCollapsible=False)
    for index, (widget, _, stretch) in enumerate(parts):
        splitter.addWidget(widget)
        splitter.setStretchFactor(index, stretch)
    splitter.setSizes([size for _, size, _ in parts])
    return splitter
