"""The dialog that tries several values of a parameter, and keeps the best."""

from collections.abc import Iterator
from contextlib import contextmanager

import pyarrow as pa
from PySide6.QtCore import Qt, QTimer
from PySide6.QtWidgets import (
    QComboBox,
    QDialog,
    QHBoxLayout,
    QLineEdit,
    QProgressBar,
    QPushButton,
    QVBoxLayout,
    QWidget,
)

from workbench.catalog import catalog_of
from workbench.core.base.errors import FlowError
from workbench.core.flow.compiler import Plan
from workbench.core.run.run import Run
from workbench.core.run.snapshot import Snapshot, State
from workbench.gui.editing import tuning
from workbench.gui.editing.document import FlowDocument
from workbench.gui.running.admission import Admission
from workbench.gui.widgets import theme
from workbench.gui.widgets.grid import RowGrid

_POLL_MS = 200


class TuningDialog(QDialog):
    """The flow cannot be edited while it is open. Closing it stops a trial, and keeps nothing."""

    def __init__(self, document: FlowDocument, box: str, parent: QWidget) -> None:
        super().__init__(parent, modal=True)
        self.setAttribute(Qt.WidgetAttribute.WA_DeleteOnClose)
        self.setWindowTitle("Try several values")
        self.resize(840, 380)
        self._document, self._box, self._declared = document, box, tuning.tunable(document.flow, box)
        self._running: tuple[Run, tuning.Trial] | None = None
        self.parameter, self.values, self.go = QComboBox(), QLineEdit(), QPushButton("Try them and keep the best")
        self.parameter.addItems(list(self._declared))
        self.go.setDefault(True)
        self.help, self.verdict, self.grid = theme.label(role=theme.MUTED), theme.label(bold=True), RowGrid()
        self.progress = QProgressBar()
        self.progress.hide()
        close = QPushButton("Close", autoDefault=False)
        column, first, last = QVBoxLayout(self), QHBoxLayout(), QHBoxLayout()
        for widget in (self.parameter, self.values, self.go):
            first.addWidget(widget, int(widget is self.values))
        for part in (self.verdict, self.progress, close):
            last.addWidget(part, int(part is not close))
        column.addLayout(first)
        column.addWidget(self.help)
        column.addWidget(self.grid, 1)
        column.addLayout(last)
        self._timer = QTimer(self, interval=_POLL_MS)
        self._timer.timeout.connect(self._poll)
        self.parameter.currentIndexChanged.connect(self._suggest)
        self.go.clicked.connect(self._start)
        close.clicked.connect(self.reject)
        self.finished.connect(self.stop)
        self._suggest()

    def stop(self) -> None:
        if self._running is not None:
            self._running[0].stop()
        self._running = None
        self._show_state()

    def _suggest(self) -> None:
        parameter = self._declared[self.parameter.currentText()]
        present = self._document.flow.boxes[self._box].using.get(parameter.name, parameter.default)
        guess = self._document.findings.guesses.get(self._box, {}).get(parameter.name, "")
        self.values.setText(", ".join(map(tuning.spelt, tuning.usual_values(parameter, present, guess))))
        self.help.setText(f"{self._box} now has {tuning.spelt(present)}. {parameter.help}")

    def _start(self) -> None:
        document, parameter = self._document, self._declared[self.parameter.currentText()]
        values = [parameter.parse(text.strip()) for text in self.values.text().split(",") if text.strip()]
        try:
            trial = tuning.Trial(document.flow, self._box, parameter.name, values)
        except FlowError as error:
            self._say(str(error), is_error=True)
            return
        admission = Admission(document)

        @contextmanager
        def admit(plan: Plan) -> Iterator[None]:
            tuning.check_repeatable(plan)
            with admission.admit(plan):
                yield

        run = Run(document.restrained(trial.flow), catalog_of(trial.flow), admit=admit, takes_edits=False)
        run.watch(trial.scorer)
        run.start()
        self._running = (run, trial)
        self.grid.show_rows(pa.table({}))
        self._say("")
        self._show_state()

    def _poll(self) -> None:
        if self._running is None:
            return
        run, trial = self._running
        if outcome := trial.outcome(snapshot := run.snapshot):
            self.grid.show_rows(outcome.rows)
        shares = [it.progress for it in snapshot.boxes.values() if it.progress is not None]
        self.progress.setRange(0, 100 if shares else 0)
        self.progress.setValue(round(100 * min(shares, default=0)))
        if snapshot.state.is_over:
            self._running = None
            self._show_state()
            self._conclude(trial, snapshot, outcome)

    def _conclude(self, trial: tuning.Trial, snapshot: Snapshot, outcome: tuning.Outcome | None) -> None:
        if snapshot.state is not State.DONE or outcome is None or outcome.best is None:
            reason = str(snapshot.problems[0]) if snapshot.problems else "no value got a score"
            self._say(f"Nothing was changed: {reason}", is_error=True)
            return
        value = trial.values[outcome.best]
        self._document.edit(f"set {trial.name}", tuning.with_value(self._document.flow, self._box, trial.name, value))
        change = "is now" if outcome.best else "stays"
        self._say(f"{trial.name} {change} {tuning.spelt(value)}, which has the best {outcome.measure}.")
        self.help.setText(f"{self._box} now has {tuning.spelt(value)}. {self._declared[trial.name].help}")

    def _say(self, text: str, *, is_error: bool = False) -> None:
        self.verdict.setForegroundRole(theme.ERROR if is_error else theme.TEXT)
        self.verdict.setText(text)

    def _show_state(self) -> None:
        is_running = self._running is not None
        for widget in (self.parameter, self.values, self.go):
            widget.setEnabled(not is_running)
        self.progress.setVisible(is_running)
        if is_running:
            self._timer.start()
        else:
            self._timer.stop()
