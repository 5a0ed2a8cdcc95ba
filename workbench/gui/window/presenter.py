"""Shows what checks and runs have found: on the canvas, in the banner, in the charts and in the result."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from functools import partial

from PySide6.QtCore import QEvent, QObject, QTimer, Signal
from PySide6.QtWidgets import QApplication

from workbench.core.base.errors import Problem
from workbench.core.base.figures import listing
from workbench.core.box.views import Table
from workbench.core.run.snapshot import Phase, Snapshot, State
from workbench.gui.canvas.diagram import Diagram
from workbench.gui.editing.document import FlowDocument
from workbench.gui.editing.findings import WAITING, FlowFindings
from workbench.gui.results.charts import Charts
from workbench.gui.results.panel import ResultPanel
from workbench.gui.running.controls import RunControls
from workbench.gui.widgets import dialogs
from workbench.gui.widgets.banner import Banner
from workbench.gui.window.pins import Pins
from workbench.gui.window.redraws import Redraw, RedrawLoop
from workbench.gui.window.source_profiles import SourceProfiles

_COMPLAINT_MS = 6000
_SLOW_EDIT_SECONDS = 0.7
_BOXES_AT_ONCE = 12


class Presenter(QObject):
    """Keeps one tab's widgets up to date with its document and its run. It draws nothing while the tab is hidden."""

    alerted = Signal()
    """There is a new alert, or none any more."""

    def __init__(
        self,
        document: FlowDocument,
        controls: RunControls,
        diagram: Diagram,
        charts: Charts,
        results: ResultPanel,
        banner: Banner,
        pins: Pins,
    ) -> None:
        super().__init__(document)
        self._document, self._controls, self._diagram = document, controls, diagram
        self._charts, self._results, self._banner, self._pins = charts, results, banner, pins
        self._notice = self._complaint = ""
        self._dismissed = self._announced = (0, 0)
        """The run and the number of the last alert that was dismissed, and of the last that was announced."""
        self._is_closed = self._is_stale = False
        self._compared: tuple[object, object] = (None, None)
        """The version and the flow of which `_is_stale` was worked out."""
        self._state: tuple[State, tuple[Problem, ...], int] | None = None
        self._redraws = RedrawLoop(self, self._pieces, lambda: controls.shown.is_saturated)
        self._complaint_timer = QTimer(self, singleShot=True, interval=_COMPLAINT_MS)
        self._complaint_timer.timeout.connect(self.complain)
        controls.updated.connect(self._show_run)
        controls.installEventFilter(self)
        charts.changed.connect(self._show_all)
        pins.changed.connect(self._show_selection)
        diagram.selected.connect(self._show_selection)
        document.changed.connect(self._show_flow)
        document.checked.connect(self._show_findings)
        self.profiles = SourceProfiles(document, diagram)
        self.profiles.changed.connect(self._show_result)

    def close(self) -> None:
        self._is_closed = True
        self._redraws.stop()
        self.profiles.close()

    def notify(self, notice: str) -> None:
        """Show a notice in the banner until the flow is saved or run."""
        self._notice = notice
        self._show_banner()

    def complain(self, reason: str = "") -> None:
        """Show an error in the banner for a few seconds."""
        self._complaint = reason
        if reason:
            self._complaint_timer.start()
        self._show_banner()

    def eventFilter(self, watched: QObject, event: QEvent) -> bool:
        if event.type() in (QEvent.Type.Show, QEvent.Type.PaletteChange):
            self._show_all()
        return False

    @property
    def has_alerts(self) -> bool:
        return bool(self._new_alerts(self._dismissed))

    @property
    def _last_alert(self) -> tuple[int, int]:
        alerts = self._controls.shown.alerts
        return self._controls.runs, alerts[-1].number if alerts else 0

    def _new_alerts(self, since: tuple[int, int]) -> int:
        run, number = self._last_alert
        return number - (since[1] if since[0] == run else 0)

    def _dismiss(self) -> None:
        self._dismissed = self._last_alert
        self._show_banner()
        self.alerted.emit()

    @property
    def _is_seen(self) -> bool:
        return not self._is_closed and self._controls.isVisible()

    def _show_all(self) -> None:
        self._redraws.stop()
        if self._is_seen:
            if self._controls.is_running:
                self._redraws.start()
            self._show_flow()
            self._show_result()
            self._charts.under.setEnabled(self._controls.last is not None)
            for draw in self._charts.pieces():
                self._show_chart(draw)
            self._pins.show_all()

    def _show_chart(self, draw: Callable[[Snapshot, Snapshot | None], None]) -> None:
        draw(self._controls.shown, self._controls.last if self._charts.under.isChecked() else None)

    def _show_run(self) -> None:
        snapshot = self._controls.snapshot
        state = (snapshot.state, snapshot.problems, snapshot.edits) if snapshot else None
        self._notice = ""
        if self._new_alerts(self._announced):
            self._announced = self._last_alert
            QApplication.alert(self._controls.window())
            self.alerted.emit()
        if state != self._state or not self._controls.is_running:
            self._state = state
            self._show_all()
        elif self._is_seen:
            self._show_banner()
            if not self._controls.shown.is_saturated or self._results.pane is None:
                self._show_result()

    def _pieces(self) -> Iterator[Redraw]:
        if self._is_seen and self._pins.is_seen:
            yield from self._pins.pieces()
        elif self._is_seen:
            yield self._show_result
            yield from (partial(self._show_chart, draw) for draw in self._charts.pieces())
            names = self._diagram.boxes_in_sight()
            for first in range(0, len(names), _BOXES_AT_ONCE):
                yield partial(self._show_boxes, names[first : first + _BOXES_AT_ONCE])

    def _show_flow(self) -> None:
        self._charts.measure.setVisible(bool(self._document.unscored_models()))
        self._show_boxes()
        self.complain()

    def _show_findings(self) -> None:
        self._show_boxes()
        self._show_banner()
        self._show_result()

    def _show_selection(self) -> None:
        arrow = self._diagram.selected_arrow()
        self._controls.watch(arrow.source if arrow else self._diagram.selection(), *self._pins.watched())
        self._show_result()

    def _problems_of_run(self) -> list[Problem]:
        """The run's problems, under the boxes' present names, for the boxes that have not changed since."""
        snapshot, ran = self._controls.snapshot, self._controls.ran
        if snapshot is None or not snapshot.problems:
            return []
        changed = self._document.changed_since(ran)
        now = {then: name for name, then in self._document.names_in(ran).items() if name not in changed}
        return [
            replace(p, box=p.box and now[p.box]) for p in snapshot.problems if p.box in now or not (p.box or changed)
        ]

    def _show_boxes(self, names: Iterable[str] | None = None) -> None:
        snapshot, document = self._controls.snapshot, self._document
        failures = self._problems_of_run() if snapshot and snapshot.state is not State.REFUSED else []
        problems = {problem.box: problem.message for problem in (*document.findings.problems, *failures)}
        then = document.names_in(self._controls.shown_version)
        self._diagram.show_states(self._controls.shown, then, problems, self._diagram.boxes if names is None else names)

    def _show_banner(self) -> None:
        snapshot, say, missing = self._controls.snapshot, self._banner.say, self._document.findings.missing
        self._note_changes()
        if self._complaint:
            say(self._complaint, is_error=True)
        elif (lacks := _lacks(self._document.findings)) and not self._controls.is_running:
            say(lacks, is_error=True, offer=("Locate…", self._relink) if missing else None)
        elif alerts := self._new_alerts(self._dismissed):
            _, seconds, box, text = self._controls.shown.alerts[-1]
            others = f"  ·  {alerts - 1:,} earlier" if alerts > 1 else ""
            say(
                f"Alert from {box} at {seconds:,.0f} s: {text}{others}", is_error=True, offer=("Dismiss", self._dismiss)
            )
        elif (edits := self._controls.edits) and edits.refusal:
            say(f"The run goes on without your change. {edits.refusal[0]}")
        elif edits and edits.waited > _SLOW_EDIT_SECONDS:
            say("Preparing your change… The first use of each kind of box compiles it, which takes a few seconds.")
        elif snapshot and (problems := self._problems_of_run()):
            afresh = ("Start afresh", self._controls.setup.afresh.trigger) if snapshot.unresumable else None
            say(_complaint(snapshot, problems), is_error=True, offer=afresh)
        elif snapshot and snapshot.why_full and self._controls.is_running:
            say(f"The queues cannot spill, so every source has to wait: {snapshot.why_full}.", is_error=True)
        elif snapshot and snapshot.state is State.PREPARING:
            doing = snapshot.activity[:1].upper() + snapshot.activity[1:]
            slow = " The first run of each kind of box compiles it, which takes a few seconds."
            say(f"{doing}…{slow}" if doing.startswith(("Preparing", "Checking")) else f"{doing}…")
        elif snapshot and snapshot.activity and self._controls.is_running:
            again = " Press Stop again not to wait for it." if snapshot.activity.startswith("saving") else ""
            say(f"{snapshot.activity[:1].upper()}{snapshot.activity[1:]}…{again}")
        elif self._is_stale:
            stale = "The flow has changed since this run. Run it again to bring the results up to date."
            say("" if self._controls.is_running else stale)
        elif snapshot and snapshot.remarks:
            say(" ".join(snapshot.remarks[-3:]))
        elif snapshot and snapshot.state is State.STOPPED and snapshot.saved_at is not None:
            say("Run goes on from the checkpoint.", offer=("Start afresh", self._controls.setup.afresh.trigger))
        else:
            say("" if self._document.history.isClean() else self._notice)

    def _note_changes(self) -> None:
        controls, key = self._controls, (self._controls.shown_version, self._document.flow)
        if self._compared[0] is not key[0] or self._compared[1] is not key[1]:
            self._compared = key
            self._is_stale = bool(controls.shown.boxes and self._document.changed_since(controls.shown_version))

    def _show_result(self) -> None:
        box, arrow, results = self._diagram.selection(), self._diagram.selected_arrow(), self._results
        controls, document, shown = self._controls, self._document, self._controls.shown
        then = document.names_in(controls.shown_version).get(arrow.source if arrow else box or "", "")
        views, subject = shown.views.get(then, []), (controls.runs, then)
        profile, about_profile = self.profiles.of(box)
        self._note_changes()
        if arrow is not None:
            tables = [view for view in views if isinstance(view, Table) and view.output == arrow.output]
            nothing = "No row has come this way." if then in shown.boxes else self._how_to_see("its rows")
            results.show_words(f"Rows from {arrow.source} to {arrow.target}", [] if tables else [nothing])
            results.show_views(tables, subject, is_running=controls.is_running)
        elif profile and box is not None and then not in shown.boxes:
            notes = document.findings.notes.get(box, ())
            results.show_words(f"Profile of {box}", [" ".join([about_profile, *notes[:1]])])
            results.show_views(profile, (controls.runs, box))
        elif box is None or then not in shown.boxes:
            lines = ["Click a box to see its settings and its result, or an arrow to see its rows."]
            if then in shown.waiting and controls.is_running:
                lines = [WAITING]
            elif box is not None:
                lines = [*document.findings.notes.get(box, ()), about_profile or self._how_to_see("its result")]
            results.show_words("Result", lines)
            results.show_views(())
        else:
            status, before = shown.boxes[then], document.names_in(controls.last_version).get(box, "")
            summary = f"Before your change: {status.summary}" if self._is_stale and status.summary else status.summary
            failed = [f"Failed: {problem.message}" for problem in shown.problems if problem.box == then]
            last = controls.last.views.get(before, ()) if controls.last and self._charts.under.isChecked() else ()
            results.show_words(f"Result of {box}", [*failed, summary, *status.notes])
            results.show_views([*views, *profile], subject, last, is_running=controls.is_running)
        self._pins.show_button(arrow.source if arrow else box)

    def _how_to_see(self, what: str) -> str:
        is_left_out = self._controls.is_running and self._controls.shows_this_run
        return "It joins the run once it is wired and has no error." if is_left_out else f"Press Run to see {what}."

    def _relink(self) -> None:
        title, start = f"Locate {self._document.findings.missing[0].path.name}", self._document.flow.folder
        if chosen := dialogs.file_to_open(self._banner, title, start, dialogs.DATA_FILES):
            self._document.relink(chosen)


def _lacks(findings: FlowFindings) -> str:
    files = list(dict.fromkeys(it.path.name for it in findings.missing))
    needed = (
        f"This flow needs {', '.join(findings.uninstalled)}; its red boxes say more. " if findings.uninstalled else ""
    )
    return (needed + (f"Cannot find {listing(files, 12)}." if files else "")).strip()


def _complaint(snapshot: Snapshot, problems: list[Problem]) -> str:
    first, *others = problems
    if snapshot.state is State.REFUSED:
        lead = "Cannot run"
    elif not snapshot.state.is_over:
        lead = "A branch failed; the rest go on"
    else:
        phases = {status.phase for status in snapshot.boxes.values()}
        lead = "A branch failed" if phases - {Phase.FAILED, Phase.HALTED} else "The run failed"
    return f"{lead}. {first}" + (f" (and {len(others)} more)" if others else "")
