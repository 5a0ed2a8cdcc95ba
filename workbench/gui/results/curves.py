"""Named curves, with those of the last run laid under them."""

import html
from collections.abc import Hashable

import numpy as np
import pyqtgraph as pg
from PySide6.QtGui import QColor

from workbench.core.base.figures import listing
from workbench.core.base.kernels import Floats, Floats2
from workbench.core.box.views import CHANGE_COLOUR, Curves, Line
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


def _thinned(points: Floats2, scale: float) -> tuple[Floats, Floats]:
    x, y = points[::-1][:: len(points) // _MOST_POINTS + 1][::-1].T
    if len(x) == 1:  # a single score would otherwise draw nothing
        x, y = np.append(0, x), np.append(y, y)
    return x, y * scale


def _value(points: Floats2, at: float | None) -> float | None:
    """A curve's value nearest to `at`, or its latest value if `at` is None."""
    x, y = points.T
    if at is None:
        known = y[np.isfinite(y)]
        return known[-1] if len(known) else None
    value = y[np.abs(x - at).argmin()] if len(x) and at <= 1.02 * x[-1] else np.nan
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
        self._ranges = (0.0, 0.0, 0.0, 0.0)
        self._labels = ("", "")
        self.changes = pg.PlotCurveItem(pen=pg.mkPen(CHANGE_COLOUR), connect="pairs")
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
        now, before = (
            {name: _thinned(line.points, view.scale) for name, line in lines.items()} for lines in (view.lines, last)
        )
        drawn = [
            (line, points[name])
            for lines, points in ((view.lines, now), (last, before))
            for name, line in lines.items()
        ]
        left, right = (
            np.concatenate([[0.0], *(y[np.isfinite(y)] for line, (_, y) in drawn if line.right == side)])
            for side in (False, True)
        )
        top = 100.0 if view.unit == "%" else _round_up(max(left.max(), 0.01) if drawn else 0)
        right_top = _round_up(right.max()) if right.max() else 0.0
        until = _round_up(max((x[-1] for _, (x, _) in drawn if len(x)), default=0))
        bottom = -_round_up(-left.min()) if left.min() else 0.0
        bottom = max(bottom, -top) if view.unit == "%" else bottom
        if not view.from_zero and len(left) > 1:
            bottom, top = _around(left[1:].min(), left[1:].max())
        self._set_axes(view, until, bottom, top, right_top)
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
        self._draw_marks(view, until)
        changes = np.array([at for at, _ in view.changes], np.float64)
        self.changes.setData(changes.repeat(2), np.tile([bottom, top], len(changes)), connect="pairs")
        self._read_out()

    def _last_lines(self, view: Curves) -> dict[Hashable, Line]:
        """The last run's lines, each in the colour that it has now, or else in one that is free."""
        lines = self._last.lines if self._last else {}
        free = 1 + max((line.colour for line in view.lines.values()), default=-1)
        return {
            name: line._replace(colour=view.lines[name].colour if name in view.lines else free + line.colour)
            for name, line in lines.items()
        }

    def _set_axes(self, view: Curves, until: float, bottom: float, top: float, right_top: float) -> None:
        """Set the axes. Their ranges move in round steps, so the chart holds still and they are seldom redrawn."""
        if (until, bottom, top, right_top) != self._ranges:
            self._ranges, height = (until, bottom, top, right_top), top if view.from_zero else top - bottom
            self.plot.setRange(xRange=(0, until), yRange=(bottom, top + _HEADROOM * height), padding=0)
            self.plot.plotItem.showAxis("right", bool(right_top))
            self.plot.getAxis("right").setScale(right_top / top if right_top else 1)
        if (view.x_label, view.unit) != self._labels:
            self._labels = (view.x_label, view.unit)
            self.plot.setLabel("bottom", html.escape(view.x_label))
            if self.names_unit:
                self.plot.setLabel("left", html.escape(view.unit))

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
        entries = [] if at is None else [entry(f"{view.x_label} {_figure(at)}:")]
        owners: dict[int, str] = {}
        for name, line in {**view.lines, **{n: line for n, line in last.items() if n not in view.lines}}.items():
            now, before = (_value(lines[name].points, at) if name in lines else None for lines in (view.lines, last))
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
            if line.right:
                text += " (right axis)"
            if before is not None:
                text += f" (last run {_figure(before * view.scale)})"
            entries.append(entry(text, "╌" if line.dashed else "━", theme.series_colour(line.colour)))
        if view.changes:
            near = [name for x, name in view.changes if at is not None and abs(x - at) < _NEAR * self._ranges[0]]
            names = f": {listing(list(dict.fromkeys(near)))}" if near else ""
            entries.append(entry(f"change{names}", "│", QColor(CHANGE_COLOUR)))
        self.legend.show_entries(entries)
