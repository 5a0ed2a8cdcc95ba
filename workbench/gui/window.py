"""The main window, which only puts the parts together."""

from pathlib import Path

import pyqtgraph as pg
from PySide6.QtCore import QPointF, Qt, QTimer, Signal
from PySide6.QtGui import QCloseEvent, QKeyEvent, QKeySequence
from PySide6.QtWidgets import QMainWindow, QSplitter, QVBoxLayout, QWidget

from workbench.core import figures
from workbench.core.errors import Problem
from workbench.core.flow_file import looks_like_flow
from workbench.core.monitor import Snapshot, State
from workbench.gui import theme
from workbench.gui.canvas import Canvas
from workbench.gui.charts import Charts
from workbench.gui.controls import Controls, commit_typing
from workbench.gui.document import WAITING, Document
from workbench.gui.edit_menu import EditMenu
from workbench.gui.flow_menu import FlowMenu
from workbench.gui.palette import Palette
from workbench.gui.preview import Preview
from workbench.gui.results import Results
from workbench.gui.settings import Settings, can_preview

_REFUSAL_MS = 6000


class Window(QMainWindow):
    closed = Signal()

    def __init__(self) -> None:
        super().__init__()
        self.document = document = Document(self)
        self.canvas, self.settings, self.controls = Canvas(document), Settings(document), Controls(document)
        self.box_list, self.charts, self.results = Palette(), Charts(), Results()
        self.flow_menu = FlowMenu(self, document, self.canvas.scene())
        self.edit_menu = EditMenu(self, document, self.canvas)
        self.banner = theme.label()
        self.status = theme.label(colour=theme.colours().muted)
        self._refusal = ""
        self._refusal_timer = QTimer(self, singleShot=True, interval=_REFUSAL_MS)
        self._arrange()
        self._fill_menus()

        self.box_list.dragged.connect(self.canvas.hover)
        self.box_list.dropped.connect(self.canvas.drop)
        self.box_list.chosen.connect(self.edit_menu.add_box)
        self.canvas.selected.connect(self._show_selection)
        self.canvas.refused.connect(self._show_refusal)
        self.canvas.entered.connect(self.settings.edit_parameters)
        self.canvas.files_dropped.connect(self._take_files, Qt.ConnectionType.QueuedConnection)
        self.edit_menu.refused.connect(self._show_refusal)
        self.edit_menu.rename_wanted.connect(self.settings.edit_name)
        self._refusal_timer.timeout.connect(self._show_refusal)
        self.settings.renamed.connect(self.canvas.select)
        self.settings.preview_wanted.connect(self._preview)
        self.canvas.double_clicked.connect(self._preview, Qt.ConnectionType.QueuedConnection)
        self.charts.measure.clicked.connect(self._measure_precision)
        self.controls.updated.connect(self._show_run)
        document.changed.connect(self._show_flow)
        document.checked.connect(self._show_states)
        document.history.cleanChanged.connect(self._show_title)
        document.new()
        self.canvas.setFocus()

    def keyPressEvent(self, event: QKeyEvent) -> None:
        if event.key() == Qt.Key.Key_Escape:
            self.canvas.setFocus()
        else:
            super().keyPressEvent(event)

    def closeEvent(self, event: QCloseEvent) -> None:
        if not self.flow_menu.may_leave():
            event.ignore()
            return
        self.hide()
        self.controls.end_run()
        self.document.close()
        self.document.history.blockSignals(True)
        self.canvas.scene().blockSignals(True)
        for plot in self.findChildren(pg.PlotWidget):  # one that is still open at exit crashes PySide
            if plot.plotItem is not None:
                plot.close()
        self.closed.emit()

    def _arrange(self) -> None:
        def split(orientation: Qt.Orientation, *parts: tuple[QWidget, int, int]) -> QSplitter:
            splitter = QSplitter(orientation, childrenCollapsible=False)
            for index, (widget, _, stretch) in enumerate(parts):
                splitter.addWidget(widget)
                splitter.setStretchFactor(index, stretch)
            splitter.setSizes([size for _, size, _ in parts])
            return splitter

        def stack(*parts: tuple[QWidget, int]) -> QWidget:
            column = QVBoxLayout(stacked := QWidget())
            column.setContentsMargins(0, 0, 0, 0)
            column.setSpacing(0)
            for widget, stretch in parts:
                column.addWidget(widget, stretch)
            return stacked

        drawing, boxes = stack((self.canvas, 1), (self.banner, 0)), stack((self.box_list.search, 0), (self.box_list, 1))
        self.banner.setMargin(8)
        middle = split(Qt.Orientation.Vertical, (drawing, 370, 1), (self.charts, 270, 1))
        side = split(Qt.Orientation.Vertical, (self.settings, 280, 1), (self.results, 360, 1))
        self.setCentralWidget(split(Qt.Orientation.Horizontal, (boxes, 175, 0), (middle, 820, 1), (side, 350, 0)))
        self.addToolBar(self.controls)
        self.status.setWordWrap(False)
        self.statusBar().addWidget(self.status, 1)
        self.setContextMenuPolicy(Qt.ContextMenuPolicy.NoContextMenu)
        self.setWindowIcon(theme.icon("waves", theme.SERIES[0]))
        self.resize(1346, 710)

    def _fill_menus(self) -> None:
        keys, bar = QKeySequence.StandardKey, self.menuBar()
        bar.addMenu(self.flow_menu)
        bar.addMenu(self.edit_menu)
        view = bar.addMenu("&View")
        view.addAction("Zoom &in", lambda: self.canvas.zoom(1.2)).setShortcuts(keys.ZoomIn)
        view.addAction("Zoom &out", lambda: self.canvas.zoom(1 / 1.2)).setShortcuts(keys.ZoomOut)
        view.addAction("&Fit the flow", self.canvas.fit).setShortcut("Ctrl+0")
        view.addAction("&Search the boxes", self.box_list.search.setFocus).setShortcuts(keys.Find)
        bar.addMenu("&Run").addActions(
            [self.controls.run_action, self.controls.pause_action, self.controls.stop_action]
        )

    def _take_files(self, paths: list[Path], at: QPointF) -> None:
        if flows := list(filter(looks_like_flow, paths)):
            self.flow_menu.open(flows[0])
        else:
            self.edit_menu.add_readers(paths, at)

    def _preview(self, box: str) -> None:
        if box in self.document.flow.boxes and can_preview(self.document.flow.boxes[box].run):
            commit_typing()
            Preview(self.document, box, self).show()

    def _measure_precision(self) -> None:
        self.document.score_models()
        self.canvas.reveal()

    def _show_title(self) -> None:
        document = self.document
        name = document.path.name if document.path else document.flow.name or "Untitled"
        self.setWindowTitle(f"{name.replace('[*]', '')}[*] – Stream Mining Workbench")
        self.setWindowModified(not document.history.isClean())

    def _show_flow(self) -> None:
        self._show_title()
        self.charts.measure.setVisible(bool(self.document.unscored_models()))
        self._show_refusal()

    def _show_refusal(self, reason: str = "") -> None:
        self._refusal = reason
        if reason:
            self._refusal_timer.start()
        self._show_states()

    def _show_selection(self, box: str | None) -> None:
        self.settings.show_box(box)
        self.controls.watch(box)
        self._show_result()

    def _show_run(self) -> None:
        self.charts.show_snapshot(self.controls.shown)
        self._show_states()

    def _show_states(self) -> None:
        """Problems and counts on the boxes, the banner, the status line and the result."""
        snapshot, flow = self.controls.snapshot, self.document.flow
        is_as_run = self.controls.ran.boxes == flow.boxes
        failures = snapshot.problems if snapshot and snapshot.state is State.FAILED and is_as_run else ()
        problems = (*self.document.findings.problems, *failures)
        self.canvas.show_states(self.controls.shown, {problem.box: problem.message for problem in problems})
        self.status.setText(_progress(snapshot))
        if self._refusal:
            self._announce(self._refusal, is_error=True)
        elif snapshot and snapshot.problems and is_as_run:
            self._announce(_complaint(snapshot.state, snapshot.problems), is_error=True)
        elif snapshot and snapshot.state is State.PREPARING:
            doing = snapshot.activity[:1].upper() + snapshot.activity[1:]
            self._announce(f"{doing}… The first run of each kind of box compiles it, which takes a few seconds.")
        elif self._is_stale():
            self._announce("The flow has changed since this run began. Run it again to bring the results up to date.")
        else:
            self._announce("")
        self._show_result()

    def _announce(self, text: str, *, is_error: bool = False) -> None:
        if text != self.banner.text():
            colours = theme.colours()
            ink, ground = (colours.error, colours.error_ground) if is_error else (colours.text, colours.card)
            self.banner.setStyleSheet(f"color: {ink}; background: {ground}")
            self.banner.setText(text)
        self.banner.setVisible(bool(text))

    def _is_stale(self) -> bool:
        return bool(self.controls.shown.boxes) and self.controls.shown_flow.boxes != self.document.flow.boxes

    def _show_result(self) -> None:
        box, shown = self.canvas.selection(), self.controls.shown
        if box is None:
            self.results.show_views(["Click a box to see its settings and its result."], ())
        elif box in shown.waiting and self.controls.is_running:
            self.results.show_views([WAITING], ())
        elif box not in shown.boxes:
            self.results.show_views([*self.document.findings.notes.get(box, ()), "Press Run to see its result."], ())
        else:
            status, is_edited = shown.boxes[box], self.controls.shown_flow.boxes[box] != self.document.flow.boxes[box]
            summary = f"Before your change: {status.summary}" if self._is_stale() and status.summary else status.summary
            notes = self.document.findings.notes.get(box, ()) if is_edited else status.notes
            self.results.show_views([line for line in (summary, *notes) if line], shown.views.get(box, ()))


def _complaint(state: State, problems: tuple[Problem, ...]) -> str:
    more = f" (and {len(problems) - 1} more)" if len(problems) > 1 else ""
    return f"{'The run failed' if state is State.FAILED else 'Cannot run'}. {problems[0]}{more}"


def _progress(snapshot: Snapshot | None) -> str:
    if snapshot is None or not snapshot.boxes:
        return "Ready" if snapshot is None or snapshot.state is State.REFUSED else snapshot.state.capitalize()
    parts = [
        snapshot.state.capitalize(),
        f"{figures.count(snapshot.rows, 'row')} in {figures.duration(snapshot.seconds)}",
        f"mean response {figures.duration(snapshot.response_ms['mean'] / 1000)}",
        f"peak queues {figures.size(snapshot.peak_queue_bytes)}",
    ]
    if rejected := sum(status.rejected for status in snapshot.boxes.values()):
        parts.append(f"{rejected:,} rejected")
    return "  ·  ".join(parts + (["the queues reached their budget"] if snapshot.reached_budget else []))
