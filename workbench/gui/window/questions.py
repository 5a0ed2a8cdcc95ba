"""The offer of jobs for a source that nothing reads yet. It lies over the foot of the canvas, and holds nothing up."""

from functools import partial

from PySide6.QtCore import QEvent, QObject, Qt, Signal
from PySide6.QtWidgets import QBoxLayout, QFrame, QHBoxLayout, QMenu, QSizePolicy, QToolButton

from workbench.gui.canvas.view import Canvas
from workbench.gui.editing.document import FlowDocument
from workbench.gui.editing.jobs import Built, Job, Jobs
from workbench.gui.running.controls import RunControls
from workbench.gui.widgets import theme
from workbench.gui.widgets.tasks import BackgroundTask
from workbench.gui.window.source_profiles import SourceProfiles

_ICONS = {
    "predict": "target",
    "forecast": "chart-bell-curve-cumulative",
    "incidents": "alert-decagram-outline",
    "together": "basket-outline",
    "groups": "scatter-plot-outline",
}
_HELP = {
    "predict": "Trains a model to predict this column from the others, and scores it.",
    "forecast": "Forecasts the coming steps, with a band.",
    "incidents": "Finds the spikes, falls and shifts that the past does not explain.",
    "together": "Finds rules such as tea → scone: what is sold, or occurs, together.",
    "groups": "Finds clusters of rows that are alike, and how many there are.",
}
_MARGIN, _WIDEST_WORDS, _MOST_CHOICES = 8, 230, 200


class Questions(QFrame):
    """A click on one of its `buttons` adds that job's boxes, as one edit, and runs them."""

    view_wanted = Signal(str)
    failed = Signal(str)

    def __init__(self, document: FlowDocument, canvas: Canvas, profiles: SourceProfiles, controls: RunControls) -> None:
        super().__init__(canvas, frameShape=QFrame.Shape.StyledPanel)
        self.setAutoFillBackground(True)
        self._document, self._canvas, self._profiles, self._controls = document, canvas, profiles, controls
        self.buttons: list[QToolButton] = []
        self._offered: list[list[Job]] = []
        self._dismissed: set[str | None] = set()
        self._is_building = False
        self.label = theme.label("Start from a question:", theme.MUTED, wraps=False)
        self.dismiss = theme.tool_button("close", "No, thank you")
        self.dismiss.clicked.connect(self._dismiss)
        self._row = QHBoxLayout(self)
        self._row.setContentsMargins(10, 4, 4, 4)
        self._row.addWidget(self.label)
        self._row.addWidget(self.dismiss, 0, Qt.AlignmentFlag.AlignRight)
        self.hide()
        canvas.installEventFilter(self)
        profiles.changed.connect(self._offer)
        document.changed.connect(self._offer)
        document.checked.connect(self._offer)

    def eventFilter(self, watched: QObject, event: QEvent) -> bool:
        if event.type() == QEvent.Type.Resize and self.isVisible():
            self._place()
        return False

    def _jobs(self) -> Jobs | None:
        flow, box, found = self._document.flow, self._profiles.box, self._profiles.found
        if found is None or box is None or box not in flow.boxes or box in self._dismissed:
            return None
        return None if flow.graph(self._document.catalog).readers(box) else found.jobs

    def _offer(self) -> None:
        """A column that the analyst has ranked the others by is the likeliest to be predicted or forecast."""
        target = self._profiles.found.view.target if self._profiles.found else None
        offered = jobs.offered if (jobs := self._jobs()) else []
        if target is not None:
            offered = [sorted(each, key=lambda job: job.column != target) for each in offered]
        if offered != self._offered:
            for button in self.buttons:
                self._row.removeWidget(button)
                button.hide()
                button.deleteLater()
            self._offered, self.buttons = offered, list(map(self._button, offered))
        for button in self.buttons:
            button.setEnabled(self._profiles.is_current)
        self.setVisible(bool(offered))
        self._place()

    def _button(self, jobs: list[Job]) -> QToolButton:
        """It does the first of these jobs, and its menu has them all."""
        first, button = jobs[0], QToolButton(toolButtonStyle=Qt.ToolButtonStyle.ToolButtonTextBesideIcon)
        button.setIcon(theme.icon(_ICONS[first.question]))
        button.setText(
            theme.caption(self.fontMetrics().elidedText(first.words, Qt.TextElideMode.ElideRight, _WIDEST_WORDS))
        )
        button.setToolTip(theme.tip(f"{first.words}\n{_HELP[first.question]}"))
        button.setSizePolicy(QSizePolicy.Policy.Preferred, QSizePolicy.Policy.Fixed)
        button.clicked.connect(lambda: self._build(first))
        if len(jobs) > 1:
            button.setPopupMode(QToolButton.ToolButtonPopupMode.MenuButtonPopup)
            button.setMenu(menu := QMenu(button))
            for job in jobs[:_MOST_CHOICES]:
                menu.addAction(theme.caption(job.words[:80]), partial(self._build, job))
        self._row.insertWidget(self._row.count() - 1, button)
        button.show()
        return button

    def _place(self) -> None:
        """On a narrow canvas the label gives way, and then the buttons shrink. On a tall one they stand in a column."""
        room, ways = self._canvas.width() - 2 * _MARGIN, QBoxLayout.Direction
        self._row.setDirection(ways.TopToBottom if self._canvas.height() > room else ways.LeftToRight)
        self.label.show()
        self.label.setVisible(self._row.sizeHint().width() <= room)
        self.resize(min(self._row.sizeHint().width(), room), self.sizeHint().height())
        self.move((self._canvas.width() - self.width()) // 2, self._canvas.height() - self.height() - _MARGIN)

    def _dismiss(self) -> None:
        self._dismissed.add(self._profiles.box)
        self._offer()

    def _build(self, job: Job) -> None:
        flow, source = self._document.flow, self._profiles.box
        if (jobs := self._jobs()) is None or source is None or self._is_building or not self._profiles.is_current:
            return

        def accept(built: Built) -> None:
            self._is_building = False
            if self._document.flow is flow:
                self._run(job, built)
            else:  # it was edited meanwhile
                self._build(job)

        def fail(reason: str) -> None:
            self._is_building = False
            self.failed.emit(f"Cannot build that: {reason}")

        self._is_building = True
        BackgroundTask(self, lambda _: jobs.built(job, flow, source), accept, fail)

    def _run(self, job: Job, built: Built) -> None:
        self._document.edit(job.words[0].lower() + job.words[1:], built.flow)
        self.view_wanted.emit(built.view)
        self._canvas.diagram.select(built.answer)
        self._canvas.fit()
        self._canvas.setFocus()
        if not self._controls.is_running:
            self._controls.start()
