"""The k slider, what each k is forecast to do, and the offer to choose it."""

import numpy as np
from PySide6.QtCore import QPointF, QSignalBlocker, Qt, Signal
from PySide6.QtGui import QAction, QPainter, QPaintEvent, QPen
from PySide6.QtWidgets import QCheckBox, QHBoxLayout, QSizePolicy, QSlider, QSpinBox, QWidget

from workbench.core.base import figures
from workbench.core.engine.queues import DEFAULT_MEMORY
from workbench.core.flow.flow import MAX_K, MAX_RESPONSE_MS, Policy, Terms
from workbench.core.run.forecast import Forecast
from workbench.core.run.snapshot import Snapshot
from workbench.gui.widgets import dialogs, theme

_TRAVEL, _CURVE = 1000, 3
_K_HELP = (
    "No result comes more than k time steps later than at k = 0, and none changes. A time step is the costliest "
    "box's time for 1,000 rows. Under a backlog the engine spends that delay on smaller queues, and under a light "
    "load on larger batches, which take less work."
)
_SHED_HELP = (
    "When rows come faster than the flow can take them, give models and aggregates a sample, so as to respond within "
    "the time set here, or else a second. Counts are scaled up, and results are marked."
)


def _k_at(position: int) -> int:
    """The k at a position of the slider. Small values get most of it, because they make the most difference."""
    return round(MAX_K * (position / _TRAVEL) ** _CURVE)


def _share_of_travel(k: int) -> float:
    return (k / MAX_K) ** (1 / _CURVE)


class _ForecastChart(QWidget):
    """The forecast mean response time and what k saves, along the slider's scale, each from zero to its most."""

    def __init__(self) -> None:
        super().__init__()
        self.forecast: Forecast | None = None
        self.k = 0
        self.setFixedSize(72, 28)

    def paintEvent(self, event: QPaintEvent) -> None:
        if self.forecast is None:
            return
        ks, responses, _, queues, work = zip(*self.forecast.outcomes, strict=True)
        width, height = self.width() - 4, self.height() - 4
        with QPainter(self) as painter:
            painter.setRenderHint(QPainter.RenderHint.Antialiasing)
            painter.fillRect(self.rect(), theme.colours().card)
            painter.fillRect(round(1 + width * _share_of_travel(self.k)), 0, 2, self.height(), theme.colours().line)
            for colour, values in enumerate((responses, queues if self.forecast.saves_memory else work)):
                painter.setPen(QPen(theme.series_colour(colour), 1.8))
                heights = 2 + height * (1 - np.array(values) / (max(values) or 1))
                painter.drawPolyline(
                    [QPointF(2 + width * _share_of_travel(k), y) for k, y in zip(ks, heights, strict=True)]
                )


class Steering(QWidget):
    changed = Signal(object)
    """The terms, when the analyst has changed them."""

    def __init__(self, terms: Terms) -> None:
        super().__init__()
        self._forecast: Forecast | None = None
        self._time_step, self._shedding = 0.0, ""
        self.slider = QSlider(Qt.Orientation.Horizontal)
        self.slider.setRange(0, _TRAVEL)
        self.slider.setSingleStep(25)
        self.slider.setPageStep(100)
        self.slider.setFixedWidth(140)
        self.number = QSpinBox(maximum=MAX_K, prefix="k = ")
        self.keeps = QCheckBox("Respond within")
        self.within = QSpinBox(minimum=1, maximum=MAX_RESPONSE_MS, suffix=" ms", singleStep=100)
        self.quotas = QAction("Share k out as &quotas (K-ASSIGN)", self, checkable=True)
        self.budget = QAction(self)
        self.budget.triggered.connect(self._ask_budget)
        self.sheds = QCheckBox("Shed load")
        self.curves, self.words = _ForecastChart(), theme.label(role=theme.MUTED, wraps=False, points=-1.5)
        self.words.setSizePolicy(QSizePolicy.Policy.Ignored, QSizePolicy.Policy.Preferred)
        self.setSizePolicy(QSizePolicy.Policy.Expanding, QSizePolicy.Policy.Preferred)
        ends = [
            theme.label(text, theme.MUTED, wraps=False, points=-1.5) for text in ("faster\nresponse", "less\nmemory")
        ]
        row = QHBoxLayout(self)
        row.setContentsMargins(6, 0, 4, 0)
        for widget in (ends[0], self.slider, ends[1], self.number, self.curves, self.words, self.keeps, self.within):
            row.addWidget(widget, int(widget is self.words))
            widget.setToolTip(theme.tip(_K_HELP))
        row.addWidget(self.sheds)
        self.sheds.setToolTip(theme.tip(_SHED_HELP))
        for widget in (self.keeps, self.within):
            widget.setToolTip(
                theme.tip(
                    "Choose the k that saves most memory, or else work, with no response forecast to take longer."
                )
            )
        self.show_terms(terms)
        for spin in (self.number, self.within):
            spin.setKeyboardTracking(False)
        self.slider.valueChanged.connect(lambda position: self.number.setValue(_k_at(position)))
        ticks = (self.keeps, self.quotas, self.sheds)
        for signal in (self.number.valueChanged, self.within.valueChanged, *(each.toggled for each in ticks)):
            signal.connect(self._announce)

    @property
    def terms(self) -> Terms:
        policy = Policy.QUOTAS if self.quotas.isChecked() else Policy.POOL
        within = self.within.value() if self.keeps.isChecked() else None
        return Terms(self.number.value(), policy, within, self._memory, self.sheds.isChecked())

    def show_terms(self, terms: Terms) -> None:
        with QSignalBlocker(self):
            self._memory = terms.memory
            self._show_k(terms.k)
            self.within.setValue(terms.respond_within_ms or 1000)
            self.keeps.setChecked(terms.respond_within_ms is not None)
            self.quotas.setChecked(terms.policy is Policy.QUOTAS)
            self.sheds.setChecked(terms.shed)
            self._explain()

    def show_run(self, snapshot: Snapshot, *, is_running: bool) -> None:
        self._forecast, self._time_step = snapshot.forecast, snapshot.time_step
        least = min((status.share for status in snapshot.boxes.values()), default=1.0)
        self._shedding = f"Shedding: the least that a box takes is {100 * least:.2g}%." if least < 0.995 else ""
        if is_running and self.keeps.isChecked() and snapshot.boxes:
            self._show_k(snapshot.k)
        self._explain()

    def _ask_budget(self) -> None:
        asked, text = "The most memory for queues. Beyond it, sources wait or rows go to disk.", self._budget_text
        while (answer := dialogs.line_of_text(self, "Queue budget", asked, text)) is not None:
            if size := figures.parse_size(answer):
                self._memory = None if size == DEFAULT_MEMORY else size
                self._announce()
                return
            asked, text = "That is no size. Write it like 64MB or 2GB.", answer

    @property
    def _budget_text(self) -> str:
        return figures.exact_size(self._memory or DEFAULT_MEMORY)

    def _announce(self) -> None:
        self._show_k(self.number.value())
        self._explain()
        self.changed.emit(self.terms)

    def _show_k(self, k: int) -> None:
        with QSignalBlocker(self.slider), QSignalBlocker(self.number):
            self.number.setValue(k)
            if _k_at(self.slider.value()) != k:
                self.slider.setValue(round(_TRAVEL * _share_of_travel(k)))

    def _explain(self) -> None:
        (k, _, within, _, _), forecast = self.terms, self._forecast
        for widget in (self.slider, self.number):
            widget.setEnabled(within is None)
        self.within.setEnabled(within is not None)
        delay = k * self._time_step
        lines = [f"Results may come up to {1000 * delay:,.0f} ms later."] if delay else []
        verdict = self._shedding or (_verdict(forecast, k, within) if forecast else "")
        self.words.setText("\n".join(filter(None, [*lines, verdict])))
        self.budget.setText(f"Queue &budget: {self._budget_text}…")
        if (self.curves.forecast, self.curves.k) != (forecast, k):
            self.curves.forecast, self.curves.k = forecast, k
            self.curves.setToolTip(theme.tip(_table(forecast) if forecast else ""))
            self.curves.update()


def _verdict(forecast: Forecast, k: int, within_ms: int | None) -> str:
    fifo = forecast.outcomes[0]
    if within_ms is not None and 1000 * fifo.worst_response > within_ms:
        return f"Even at k = 0, a response takes up to {figures.duration(fifo.worst_response)}."
    if all(each[1:] == fifo[1:] for each in forecast.outcomes):
        return "On the recent load, k would change nothing."
    if not forecast.helps:
        return "On the recent load, k would save little."
    ks, responses, _, queues, work = zip(*forecast.outcomes, strict=True)
    at = k or forecast.best().k
    what, amounts = ("queues", queues) if forecast.saves_memory else ("work", work)
    later, change = np.interp(at, ks, responses) - fifo.mean_response, np.interp(at, ks, amounts) / amounts[0] - 1
    return f"Forecast for k = {at}: {what} {change:+.0%}, mean response {1000 * later:+,.0f} ms."


def _table(forecast: Forecast) -> str:
    lines = (
        f"k = {each.k}: response {figures.duration(each.mean_response)}, at worst "
        f"{figures.duration(each.worst_response)}; queues {figures.size(each.peak_queue_bytes)}; "
        f"work {figures.duration(each.work)}"
        for each in forecast.outcomes
    )
    saved = "peak queues" if forecast.saves_memory else "work"
    return "\n".join([f"Mean response (blue) and {saved} (orange), from replaying the recent load:", *lines])
