"""Named curves, with those of the last run laid under them."""

from collections.abc import Hashable
from dataclasses import replace

import numpy as np
import pyqtgraph as pg
from PySide6.QtGui import QColor

from workbench.core.base.figures import listing
from workbench.core.base.kernels import Floats, Floats2
from workbench.core.box.axis import Axis, spell_days, spell_time
from workbench.core.box.chart import Span
from workbench.core.box.thinning import extremes
from workbench.core.box.views import CHANGE_COLOUR, MANY_CHANGES, Curves, Line
from workbench.gui.results.export import Offer, as_drawing
from workbench.gui.results.legend import Legend, entry
from workbench.gui.results.pane import Pane
from workbench.gui.results.plot import Plot
from workbench.gui.widgets import theme

_HEADROOM = 0.14
"""The share of the height that is left free at the top, which keeps the labels of marks clear of the curves."""

_MOST_POINTS = 600
_LABELLED_MARK_GAP = 0.12
_NEAR = 0.015


def _figure(value: float, is_level: bool = False) -> str:
    if 0 < abs(value) < 0.001 and is_level:
        return f"{value:.3g}"
    return f"{value:,.0f}" if abs(value) >= 100 else f"{value:.1f}" if abs(value) >= 1 else f"{round(value, 3):g}"


def _round_up(value: float) -> float:
    power = 10.0 ** np.floor(np.log10(value)) if value > 0 else 1.0
    return next(step * power for step in (1, 1.5, 2, 2.5, 3, 4, 5, 6, 8, 10.001) if step * power >= value)


def _around(least: float, most: float) -> tuple[float, float]:
    step = _round_up(max(most - least, 1e-9 * abs(most)) / 8 if most > least else abs(most) / 10)
    return np.floor(least / step) * step, (np.floor(most / step) + 1) * step


def _round_times(first: float, last: float) -> Span:
    edges = Axis("", is_time=True).ranges(first, last, 40).edges
    return float(edges[0]), float(edges[-1])


def _thinned(points: Floats2, scale: float, since: float) -> tuple[Floats, Floats]:
    x, y = (
        points if len(points) <= _MOST_POINTS else points[extremes(points[:, 0], points[:, 1], _MOST_POINTS // 4)]
    ).T
    if len(x) == 1:  # a single score would otherwise draw nothing
        x, y = np.append(since, x), np.append(y, y)
    return x, y * scale


def _value(points: Floats2, at: float | None, near: float) -> float | None:
    """A curve's value nearest to `at`, or its latest value if `at` is None."""
    x, y = points.T
    if at is None:
        known = y[np.isfinite(y)]
        return known[-1] if len(known) else None
    value = y[np.abs(x - at).argmin()] if len(x) and at <= x.max() + near else np.nan
    return value if np.isfinite(value) else None


class CurvesPane(Pane[Curves]):
    """A chart of curves. The y axis stays within ±100 if the unit is %. The legend has the values under the pointer."""

    def __init__(self) -> None:
        super().__init__()
        self.curves: dict[Hashable, pg.PlotCurveItem] = {}
        self.last_curves: dict[Hashable, pg.PlotCurveItem] = {}
        self.marks: dict[tuple[float, str], pg.InfiniteLine] = {}
        self.plot, self.legend = Plot(), Legend()
        self._last: Curves | None = None
        self.names_unit = True
        self._cursor = pg.InfiniteLine(pen=theme.SERIES[6])
        self._cursor.hide()
        self._ranges = (0.0, 0.0, 0.0, 0.0, 0.0)
        self.bands: list[pg.GraphicsItem] = []
        self.changes = pg.PlotCurveItem(pen=pg.mkPen(theme.faded(CHANGE_COLOUR, 0.55)), connect="pairs")
        self.changes.setZValue(-2)
        self.plot.addItem(self.changes, ignoreBounds=True)
        self.plot.addItem(self._cursor, ignoreBounds=True)
        self.plot.pointed.connect(self._read_out)
        self.column.addWidget(self.plot, 1)
        self.column.addWidget(self.legend)

    def lay_under(self, last: Curves | None) -> None:
        """Lay the last run's curves under those of the next view that the pane is shown."""
        if last is not self._last:
            self._last, self.view = last, None

    def offers(self) -> list[Offer]:
        return as_drawing(self.view) if self.view and self.view.lines else []

    def draw(self, view: Curves) -> None:
        last = self._last_lines(view)
        since, until = replace(view, lines=dict(enumerate([*view.lines.values(), *last.values()]))).span()
        since, until = _round_times(since, until) if view.is_timed else (0.0, _round_up(until))
        now, before = (
            {name: _thinned(line.points, view.scale, since) for name, line in lines.items()}
            for lines in (view.lines, last)
        )
        drawn = [
            (line, points[name])
            for lines, points in ((view.lines, now), (last, before))
            for name, line in lines.items()
        ]
        drawn += [
            (it, (it.band[:, 0], it.band[:, 1:].ravel() * view.scale))
            for it in view.lines.values()
            if it.band is not None
        ]
        left, right = (
            np.concatenate([[0.0], *(y[np.isfinite(y)] for line, (_, y) in drawn if line.right == side)])
            for side in (False, True)
        )
        top = 100.0 if view.unit == "%" else _round_up(max(left.max(), 0.01) if drawn else 0)
        right_top = _round_up(right.max()) if right.max() else 0.0
        bottom = -_round_up(-left.min()) if left.min() else 0.0
        bottom = max(bottom, -top) if view.unit == "%" else bottom
        if not view.from_zero and len(left) > 1:
            bottom, top = _around(left[1:].min(), left[1:].max())
        self._set_axes(view, (since, until), bottom, top, right_top)
        self._draw_bands(view)
        for items, lines, points in ((self.last_curves, last, before), (self.curves, view.lines, now)):
            for name in items.keys() - lines.keys():
                self.plot.removeItem(items.pop(name))
            for name, line in lines.items():
                if name not in items:
                    items[name] = pg.PlotCurveItem()
                    items[name].setZValue(items is self.curves)
                    self.plot.addItem(items[name], ignoreBounds=True)
                colour = theme.faded(theme.series_colour(line.colour), 1 if items is self.curves else 0.3)
                pen = pg.mkPen(colour, width=1, dash=[4, 3]) if line.dashed else pg.mkPen(colour, width=2)
                x, y = points[name]
                items[name].setData(
                    x, y * top / right_top if line.right and right_top else y, connect="finite", pen=pen
                )
        self._draw_marks(view, until - since)
        changes = np.array([at for at, _ in view.changes], np.float64)
        tip = top if len(changes) <= MANY_CHANGES else bottom + 0.06 * (top - bottom)
        self.changes.setData(changes.repeat(2), np.tile([bottom, tip], len(changes)), connect="pairs")
        self._read_out()

    def _last_lines(self, view: Curves) -> dict[Hashable, Line]:
        """The last run's lines, each in the colour that it has now, or else in one that is free."""
        lines = self._last.lines if self._last and self._last.is_timed == view.is_timed else {}
        free = 1 + max((line.colour for line in view.lines.values()), default=-1)
        return {
            name: line._replace(colour=view.lines[name].colour if name in view.lines else free + line.colour)
            for name, line in lines.items()
        }

    def _set_axes(self, view: Curves, span: Span, bottom: float, top: float, right_top: float) -> None:
        """Set the axes. Their ranges move in round steps, so the chart holds still and they are seldom redrawn."""
        if (*span, bottom, top, right_top) != self._ranges:
            self._ranges, height = (*span, bottom, top, right_top), top if view.from_zero else top - bottom
            self.plot.setRange(xRange=span, yRange=(bottom, top + _HEADROOM * height), padding=0)
            self.plot.plotItem.showAxis("right", bool(right_top))
            self.plot.getAxis("right").setScale(right_top / top if right_top else 1)
        self.plot.describe(
            "bottom", Axis("", view.is_timed), spell_days(*view.span()) if view.is_timed else view.x_label
        )
        if self.names_unit:
            self.plot.describe("left", Axis(""), view.unit)

    def _draw_bands(self, view: Curves) -> None:
        """Each has an outline, so that the extreme of a single stretch can be seen."""
        for item in self.bands:
            self.plot.removeItem(item)
        self.bands = []
        for line in view.lines.values():
            if line.band is not None:
                colour, (x, *ends) = theme.series_colour(line.colour), line.band.T
                edges = [pg.PlotCurveItem(x, y * view.scale, pen=colour) for y in ends]
                self.bands += [*edges, pg.FillBetweenItem(*edges, brush=theme.faded(colour, 0.2))]
        for item in self.bands:
            self.plot.addItem(item, ignoreBounds=True)

    def _draw_marks(self, view: Curves, span: float) -> None:
        """Draw the view's marks. Of several close together, only the last is labelled."""
        for mark in self.marks.keys() - set(view.marks):
            self.plot.removeItem(self.marks.pop(mark))
        colour = QColor(theme.SERIES[6])
        for mark, following in zip(view.marks, [*(at for at, _ in view.marks[1:]), np.inf], strict=False):
            if mark not in self.marks:
                pen, options = pg.mkPen(colour, dash=[2, 3]), {"position": 0.95, "color": colour}
                label = mark[1].replace("{", "{{").replace("}", "}}")
                self.marks[mark] = pg.InfiniteLine(mark[0], pen=pen, label=label, labelOpts=options)
                self.plot.addItem(self.marks[mark], ignoreBounds=True)
            self.marks[mark].label.setVisible(bool(following - mark[0] > _LABELLED_MARK_GAP * span))

    def _read_out(self) -> None:
        """Fill the legend. After "model: one", a label "model: other" in the same colour is shown as "other"."""
        if (view := self.view) is None:
            return
        last = self._last_lines(view)
        at = self.plot.pointer.x() if self.plot.pointer is not None and view.lines else None
        self._cursor.setVisible(at is not None)
        self._cursor.setValue(at or 0)
        reach, entries = _NEAR * (self._ranges[1] - self._ranges[0]), []
        if at is not None:
            entries = [entry(f"{spell_time(round(at))}:" if view.is_timed else f"{view.x_label} {_figure(at)}:")]
        owners: dict[int, str] = {}
        for name, line in {**view.lines, **{n: line for n, line in last.items() if n not in view.lines}}.items():
            now, before = (
                _value(lines[name].points, at, reach) if name in lines else None for lines in (view.lines, last)
            )
            is_undefined = at is None and name in view.lines and len(line.points)
            label = line.label.removeprefix(owners.get(line.colour, ""))
            owners[line.colour] = "".join(line.label.rpartition(": ")[:2])
            text = label
            if at is None and not view.has_latest:
                now, before, is_undefined = None, None, False
            if now is not None:
                text += f" {_figure(now * view.scale, not view.from_zero)}"
            elif is_undefined:
                text += " (nothing to measure)"
            if line.band is not None and at is not None:
                _, least, greatest = line.band[np.abs(line.band[:, 0] - at).argmin()] * view.scale
                text += f", from {_figure(least, True)} to {_figure(greatest, True)}"
            if line.right:
                text += " (right axis)"
            if before is not None:
                text += f" (last run {_figure(before * view.scale)})"
            entries.append(entry(text, "╌" if line.dashed else "━", theme.series_colour(line.colour)))
        if view.changes:
            near = [name for x, name in view.changes if at is not None and abs(x - at) < reach]
            names = f": {listing(list(dict.fromkeys(near)))}" if near else ""
            entries.append(entry(f"change{names}", "│", QColor(CHANGE_COLOUR)))
        self.legend.show_entries(entries)
