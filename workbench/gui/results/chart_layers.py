"""What each kind of chart puts on a plot, and says of the point under the pointer. Coordinates are places on axes."""

from collections.abc import Callable
from typing import Any

import numpy as np
import pyqtgraph as pg
from PySide6.QtCore import QPointF
from PySide6.QtGui import QColor

from workbench.core.base.kernels import Floats, Floats2
from workbench.core.box.axis import spell_briefly, spell_number
from workbench.core.box.chart import OTHERS, Bars, Chart, Span
from workbench.gui.results.legend import entry
from workbench.gui.results.plot import Plot
from workbench.gui.widgets import theme

_NEAR_PIXELS, _FEW_DOTS, _FEW_POINTS, _SHADES = 12, 1000, 300, 32


def colour_of(chart: Chart, group: int) -> QColor:
    return theme.series_colour(chart.colour_of(group))


def key(chart: Chart, sign: str) -> list[str]:
    if not chart.colour and len(chart.groups) < 2:
        return []
    names = [entry(name[:40], sign, colour_of(chart, group)) for group, name in enumerate(chart.groups)]
    return [entry(f"{chart.colour}:"), *names] if chart.colour else names


def bar_words(chart: Chart, bars: Bars, at: int) -> list[str]:
    words = [entry(f"{chart.x.spell_range(bars.ranges, at)[:100]}:")]
    for group, value in zip(bars.group[bars.at == at].tolist(), bars.value[bars.at == at].tolist(), strict=True):
        name = chart.groups[group][:40] if len(chart.groups) > 1 else chart.y.label
        words.append(entry(f"{name} {spell_number(value)}", "■", colour_of(chart, group)))
    return words if words[1:] else [*words, entry("no rows")]


def _padded(places: Floats, share: float = 0.05) -> Span:
    if not len(places := places[np.isfinite(places)]):
        return 0.0, 1.0
    low, high = float(places.min()), float(places.max())
    margin = share * (high - low) or abs(high) * 1e-6 + 0.5
    return low - margin, high + margin


class Layer:
    """`zooms_up` says whether the wheel zooms y as well as x. Otherwise y is fitted to what is in sight."""

    sign = "■"
    zooms_up = False

    def __init__(self, plot: Plot) -> None:
        self.plot, self.per = plot, ""
        self.items: dict[object, Any] = {}

    def draw(self, chart: Chart, across: Span | None, up: Span | None) -> tuple[Span, Span]:
        """Draw this part of the chart, or else all. Returns the spans that suit what was drawn."""
        raise NotImplementedError

    def words(self, chart: Chart, pointer: QPointF) -> list[str]:
        raise NotImplementedError

    def key(self, chart: Chart) -> list[str]:
        return key(chart, self.sign)

    def hide(self) -> None:
        for item in self.items.values():
            item.hide()

    def _item(self, name: object, make: Callable[[], Any]) -> Any:
        if name not in self.items:
            self.items[name] = make()
            self.plot.addItem(self.items[name], ignoreBounds=True)
        self.items[name].show()
        return self.items[name]


class Lines(Layer):
    sign = "━"

    def draw(self, chart: Chart, across: Span | None, up: Span | None) -> tuple[Span, Span]:
        across = across or _padded(np.array(chart.span()), 0.01)
        self.strokes = chart.lines(across, max(100, self.plot.width() // (1 + len(chart.groups) // 4)))
        is_smoothed = sum(float(np.nansum(np.abs(np.diff(it.points[:, 1])))) for it in self.strokes) < _most_ink(chart)
        for group, points, dots in self.strokes:
            line, colour = self._item(group, pg.PlotCurveItem), colour_of(chart, group)
            is_sparse = len(points) < _FEW_POINTS
            line.setData(*points.T, connect="finite", pen=pg.mkPen(colour, width=1 + is_sparse), antialias=is_smoothed)
            line.setZValue(chart.groups[group] != OTHERS)
            self._item((group, "dots"), pg.ScatterPlotItem).setData(*dots.T, size=5, pen=None, brush=colour)
        x, y = np.concatenate([np.empty((0, 2)), *(it.points for it in self.strokes)]).T
        is_inside = (x >= across[0]) & (x <= across[1])
        return across, _padded(y[is_inside] if is_inside.sum() > 1 else y)

    def words(self, chart: Chart, pointer: QPointF) -> list[str]:
        """Of the drawn point that is nearest on the screen, so that a spike is easy to hit, and then of the rest."""
        scale, place = np.array(self.plot.plotItem.vb.viewPixelSize()) * (1, 8), (pointer.x(), pointer.y())
        drawn = [(group, points[~np.isnan(points[:, 1])]) for group, points, _ in self.strokes]
        nearest = [(group, own[_distances(own, place, scale).argmin()]) for group, own in drawn if len(own)]
        if not nearest:
            return []
        nearest.sort(key=lambda it: _distances(it[1][None], place, scale)[0])
        x = nearest[0][1][0]
        words = [entry(f"{'' if chart.x.is_time else f'{chart.x.label} '}{chart.x.spell(chart.x.value_at(x))}:")]
        for group, near in nearest:
            own = chart.line_of(group)
            there = near if near[0] == x else own[np.abs(own[:, 0] - x).argmin()]
            if abs(there[0] - x) <= _NEAR_PIXELS * scale[0] and not np.isnan(there[1]):
                value = spell_number(chart.y.value_at(there[1]))
                words.append(entry(f"{chart.groups[group][:40]} {value}", self.sign, colour_of(chart, group)))
        return words


def _most_ink(chart: Chart) -> float:
    """Lines that travel further up and down than this, in all, are too slow to smooth."""
    low, high = chart.span(1)
    return 200 * (high - low)


def _distances(points: Floats2, place: tuple[float, float], scale: Floats) -> Floats:
    return np.hypot(*((points - place) / scale).T)


class Dots(Layer):
    sign = "●"
    zooms_up = True

    def draw(self, chart: Chart, across: Span | None, up: Span | None) -> tuple[Span, Span]:
        across, up = across or _padded(np.array(chart.span(0))), up or _padded(np.array(chart.span(1)))
        self.shown = shown = chart.dots(across, up)
        size, opacity = (7, 0.85) if len(shown) < _FEW_DOTS else (4, 0.7)
        for group in np.unique(chart.group[shown]).tolist():
            places, brush = chart.places[shown[chart.group[shown] == group]], colour_of(chart, group)
            dots = self._item(group, pg.ScatterPlotItem)
            dots.setData(*places.T, size=size, pen=None, brush=theme.faded(brush, opacity))
            dots.setZValue(-len(places))
        return across, up

    def words(self, chart: Chart, pointer: QPointF) -> list[str]:
        scale = np.array(self.plot.plotItem.vb.viewPixelSize())
        distances = _distances(chart.places[self.shown], (pointer.x(), pointer.y()), scale)
        if distances.min(initial=np.inf) > _NEAR_PIXELS:
            return []
        at = self.shown[distances.argmin()]
        (x, y), group = chart.points[at].tolist(), int(chart.group[at])
        words = [entry(chart.groups[group][:40], self.sign, colour_of(chart, group))] if self.key(chart) else []
        words += [entry(f"{chart.x.label} {chart.x.spell(x)}"), entry(f"{chart.y.label} {chart.y.spell(y)}")]
        return [*words, entry(f"({chart.rows[at]:,.0f} rows)")] if chart.rows[at] > 1 else words


class Columns(Layer):
    """Bars over ranges of numbers or of time. Each has an outline, so that the least can be seen."""

    def draw(self, chart: Chart, across: Span | None, up: Span | None) -> tuple[Span, Span]:
        self.bars = bars = chart.bars(across)
        self.per = chart.x.per(bars.ranges)
        base, top = chart.y.placed(bars.base), chart.y.placed(bars.base + bars.value)
        floor = np.fmin.reduce(top, initial=np.inf) - 0.3 if chart.y.is_log else 0.0
        floor = floor if np.isfinite(floor) else 0.0
        base, top = np.nan_to_num(base, nan=floor), np.nan_to_num(top, nan=floor)
        for group in np.unique(bars.group).tolist():
            own, colour = bars.group == group, colour_of(chart, group)
            item = self._item(group, lambda: pg.BarGraphItem(x0=[0], x1=[0], y0=[0], y1=[0]))
            item.setOpts(x0=bars.left[own], x1=bars.right[own], y0=base[own], y1=top[own], brush=colour, pen=colour)
        low, high = _padded(np.append(top, floor))
        return _padded(chart.x.placed(bars.ranges.edges), 0.01), (
            low + 0.8 * (min(floor, top.min(initial=floor)) - low),
            high,
        )

    def words(self, chart: Chart, pointer: QPointF) -> list[str]:
        (at,) = self.bars.ranges.of(chart.x.value_at(np.array([pointer.x()]))).tolist()
        return bar_words(chart, self.bars, at) if at >= 0 else []


class Shades(Layer):
    zooms_up = True

    def draw(self, chart: Chart, across: Span | None, up: Span | None) -> tuple[Span, Span]:
        self.tiles = tiles = chart.tiles(across, up)
        low, high, is_log = tiles.shading(is_count=chart.shade == "rows")
        self._levels = (np.geomspace if is_log else np.linspace)(low, high, _SHADES)
        self._colours = pg.colormap.get("viridis").getLookupTable(nPts=_SHADES, mode="qcolor")
        x, y = chart.x.placed(tiles.across.edges), chart.y.placed(tiles.up.edges)
        column, row = np.nonzero(~np.isnan(tiles.values))
        shades = np.searchsorted((self._levels[1:] + self._levels[:-1]) / 2, tiles.values[column, row])
        for shade in np.unique(shades).tolist():
            i, j, colour = column[shades == shade], row[shades == shade], self._colours[shade]
            item = self._item(shade, lambda: pg.BarGraphItem(x0=[0], x1=[0], y0=[0], y1=[0]))
            item.setOpts(x0=x[i], x1=x[i + 1], y0=y[j], y1=y[j + 1], brush=colour, pen=colour)
        return (x[0], x[-1]), (y[0], y[-1])

    def key(self, chart: Chart) -> list[str]:
        steps = np.linspace(0, _SHADES - 1, 5).round().astype(int).tolist()
        levels = self._levels.round() if chart.shade == "rows" else self._levels
        return [entry(f"{chart.shade}:"), *(entry(spell_briefly(levels[at]), "■", self._colours[at]) for at in steps)]

    def words(self, chart: Chart, pointer: QPointF) -> list[str]:
        across, up, values = self.tiles
        (x,), (y,) = (
            across.of(chart.x.value_at(np.array([pointer.x()]))),
            up.of(chart.y.value_at(np.array([pointer.y()]))),
        )
        if x < 0 or y < 0:
            return []
        where = f"{chart.x.label} {chart.x.spell_range(across, x)}, {chart.y.label} {chart.y.spell_range(up, y)}:"
        return [
            entry(where),
            entry("no rows" if np.isnan(values[x, y]) else f"{chart.shade} {spell_number(values[x, y])}"),
        ]
