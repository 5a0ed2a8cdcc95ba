"""The chart box's view, redrawn in more detail as it is zoomed."""

from dataclasses import replace

import pyqtgraph as pg
from PySide6.QtCore import Qt, QTimer
from PySide6.QtWidgets import QCheckBox, QHBoxLayout

from workbench.core.base.figures import count
from workbench.core.box.axis import Axis, spell_days
from workbench.core.box.chart import LOG, PLAIN, Chart, Span
from workbench.gui.results.chart_layers import Columns, Dots, Layer, Lines, Shades, bar_words, key
from workbench.gui.results.export import Offer, as_drawing
from workbench.gui.results.legend import Legend, entry
from workbench.gui.results.named_bars import NamedBars
from workbench.gui.results.pane import Pane
from workbench.gui.results.plot import Plot
from workbench.gui.widgets import theme

_SETTLE_MS = 30


class ChartPane(Pane[Chart]):
    """The wheel zooms, a drag pans, and a double click shows all again. `shown` is the view with the chosen scale."""

    def __init__(self) -> None:
        super().__init__()
        self.plot, self.named, self.legend = Plot(), NamedBars(), Legend()
        self.title, self.log = theme.label(bold=True), QCheckBox("Log scale")
        self.whole = theme.tool_button("magnify-minus-outline", "Show all (or double-click the chart)")
        self.shown: Chart | None = None
        columns = Columns(self.plot)
        self._layers = {"line": Lines(self.plot), "scatter": Dots(self.plot), "heatmap": Shades(self.plot)}
        self._layers |= {"bar": columns, "histogram": columns}
        self.layer: Layer = columns
        self._zoom: tuple[Span, Span] | None = None
        self._subject: object = None
        self._has_title = True
        self._whole = ((0.0, 1.0), (0.0, 1.0))
        self.log.clicked.connect(self.chose)
        self._cursor = pg.InfiniteLine(pen=theme.SERIES[6])
        self._soon = QTimer(self, singleShot=True, interval=_SETTLE_MS)
        self.plot.addItem(self._cursor, ignoreBounds=True)
        self.plot.disableAutoRange()
        self.plot.getAxis("bottom").setStyle(textFillLimits=[(0, 0.9)], hideOverlappingLabels=20)
        self.plot.plotItem.layout.setContentsMargins(2, 8, 20, 3)
        self.title.setTextInteractionFlags(Qt.TextInteractionFlag.TextSelectableByMouse)
        for signal in (self._soon.timeout, self.plot.recoloured):
            signal.connect(self.redraw)
        for signal in (self.plot.double_clicked, self.whole.clicked, self.log.clicked):
            signal.connect(self._show_all)
        for signal in (self.plot.pointed, self.named.pointed):
            signal.connect(self._read_out)
        self.plot.plotItem.vb.sigRangeChangedManually.connect(self._zoomed)
        self.plot.plotItem.vb.sigResized.connect(self._redraw_soon)
        self.column.addLayout(head := QHBoxLayout())
        for widget in (self.title, self.whole, self.log):
            head.addWidget(widget, int(widget is self.title))
        for part in (self.plot, self.named, self.legend):
            self.column.addWidget(part, int(part is not self.legend))

    def start_afresh(self, *, is_running: bool) -> None:
        self._subject = None

    def chosen(self) -> tuple[str, ...]:
        if self.view is None or self.log.isChecked() == self.view.y.is_log:
            return ()
        return (LOG if self.log.isChecked() else PLAIN,)

    def show_as_pinned(self, chosen: tuple[str, ...]) -> None:
        """A pin has a heading of its own."""
        self._has_title = False
        self.log.setChecked(self.view is not None and self.view.scaled(chosen).y.is_log)
        self.redraw()

    def offers(self) -> list[Offer]:
        return as_drawing(replace(self.shown, zoom=self._zoom)) if self.shown else []

    def draw(self, view: Chart) -> None:
        if self._subject != (subject := (view.kind, view.x.label, view.x.is_log, view.y.is_log, view.shade)):
            self._subject, self._zoom = subject, None
            self.log.setChecked(view.y.is_log)
        self.shown = chart = view.scaled(self.chosen())
        self.title.setText(chart.title if self._has_title else "")
        self.log.setVisible(chart.can_rescale)
        self.whole.setEnabled(self._zoom is not None)
        for widget in (self.plot, self.whole, self.named):
            widget.setVisible(chart.has_named_bars == (widget is self.named))
        if chart.has_named_bars:
            self._bars, colours = chart.bars(), list(map(chart.colour_of, range(len(chart.groups))))
            self.named.show_bars(chart.x.names or (), self._bars, colours, is_log=chart.y.is_log)
        else:
            self._plot(chart)
        self._read_out()

    def _plot(self, chart: Chart) -> None:
        self.layer.hide()
        self.layer = layer = self._layers[chart.kind]
        across, up = layer.draw(chart, *self._zoom or (None, None))
        if self._zoom is None:
            self._whole = (across, up)
        self._limit_zoom(chart, layer)
        if self._zoom is not None:
            across, up = self._zoom[0], self._zoom[1] if layer.zooms_up else up
        self.plot.setMouseEnabled(True, layer.zooms_up)
        self.plot.showGrid(y=chart.kind != "heatmap", alpha=0.25)
        self.plot.invertY(chart.y.names is not None)
        self.plot.setRange(xRange=across, yRange=up, padding=0)
        for side, axis, span, index in (("bottom", chart.x, across, 0), ("left", chart.y, up, 1)):
            label = axis.label + (layer.per if index else "")
            if axis.is_time and len(chart.points):
                label += f", {spell_days(*chart.within(index, span))}"
            self.plot.describe(side, axis, label)
            self.plot.getAxis(side).setTicks(self._names_on(side, axis, span))

    def _limit_zoom(self, chart: Chart, layer: Layer) -> None:
        """It goes no wider than the points, which may have spread since it began, and no finer than can be drawn."""
        limits: dict[str, float | None] = dict.fromkeys(("yMin", "yMax", "minYRange"))
        for index, name in enumerate("xy" if layer.zooms_up else "x"):
            (low, high), (first, last) = self._whole[index], chart.span(index)
            low, high = min(low, first), max(high, last)
            finest = 1.0 if (chart.x, chart.y)[index].names is not None else max(1e-7 * (high - low), 1e-11 * abs(high))
            limits |= {f"{name}Min": low, f"{name}Max": high, f"min{name.upper()}Range": min(finest, high - low)}
        self.plot.setLimits(**limits)

    def _names_on(self, side: str, axis: Axis, span: Span) -> list[list[tuple[int, str]]] | None:
        """All that are in sight, cut short if need be; or as many as there is room for, until a zoom makes more."""
        if axis.names is None:
            return None
        metrics, box = self.fontMetrics(), self.plot.plotItem.vb
        room = (box.width() if side == "bottom" else box.height()) / (span[1] - span[0])
        step = 1 + int((45 if side == "bottom" else 0.85 * metrics.height()) / max(room, 1e-3))
        width = int(0.8 * room * step) if side == "bottom" else 150
        places = range(max(0, int(span[0])), min(len(axis.names), int(span[1]) + 1), step)
        return [[(at, metrics.elidedText(axis.names[at], Qt.TextElideMode.ElideRight, width)) for at in places]]

    def _zoomed(self) -> None:
        (left, right), (bottom, top) = self.plot.viewRange()
        is_whole = all(
            now[1] - now[0] >= 0.999 * (limits[1] - limits[0])
            for now, limits in zip(self.plot.viewRange(), self._limits(), strict=False)
        )
        self._zoom = None if is_whole else ((left, right), (bottom, top))
        self._redraw_soon()

    def _limits(self) -> list[Span]:
        limits = self.plot.plotItem.vb.state["limits"]
        return [limits["xLimits"], limits["yLimits"]] if self.layer.zooms_up else [limits["xLimits"]]

    def _redraw_soon(self) -> None:
        if not self._soon.isActive():
            self._soon.start()

    def _show_all(self) -> None:
        self._zoom = None
        self.redraw()

    def _read_out(self) -> None:
        if (chart := self.shown) is None:
            return
        pointer, at = self.plot.pointer, self.named.pointer
        if chart.has_named_bars:
            is_pointed = at is not None and at < len(self._bars.ranges) and len(chart.points)
            words, usual = bar_words(chart, self._bars, at or 0) if is_pointed else [], key(chart, "■")
            usual.append(entry(f"{count(len(chart.x.names or ()), 'bar')}: {chart.y.label} for each {chart.x.label}"))
        else:
            words = self.layer.words(chart, pointer) if pointer is not None and len(chart.points) else []
            usual = self.layer.key(chart) if len(chart.points) else [entry("No rows to draw")]
            self._cursor.setVisible(pointer is not None and chart.kind == "line")
            self._cursor.setValue(0 if pointer is None else pointer.x())
        self.legend.show_entries(words or [*usual, entry(chart.caveat)])
