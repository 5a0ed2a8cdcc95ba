"""A chart as a PNG or SVG file. Matplotlib is slow to import, so import this only to use it."""

from functools import partial
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import LogNorm, Normalize
from matplotlib.patches import Patch
from matplotlib.ticker import FuncFormatter, LogLocator, MaxNLocator, NullFormatter

from workbench.core.box.axis import spell_briefly
from workbench.core.box.chart import OTHERS, Chart, Span
from workbench.core.box.pictures import MUTED, group_colour, label_times, printable, rendered

_WIDTH, _HEIGHT, _HEIGHT_OF_A_BAR = 8.0, 4.5, 0.19
"""In inches."""
_PIXELS, _MOST_BARS, _MOST_TICKS, _MOST_FIGURES = 1000, 40, 30, 150
_GRID = "#e3e6ea"


def picture(chart: Chart, format: str, width: float = _WIDTH) -> bytes:
    bars = min(len(chart.x.names or ()), _MOST_BARS) if chart.has_named_bars else 0
    height = max(_HEIGHT if not bars else 2.5, 1.2 + _HEIGHT_OF_A_BAR * bars * (1 if chart.is_stacked else 1.5))
    return rendered(partial(_paint, chart), format, (width, height))


def _paint(chart: Chart, axes: Axes) -> None:
    axes.set_title(printable(chart.title, 85), fontsize=11, pad=10)
    axes.set_axisbelow(True)
    axes.spines[["left", "bottom"]].set_color("#9aa3af")
    axes.tick_params(which="both", color="#9aa3af")
    caveats = [chart.caveat]
    heights = chart.bars().value if chart.has_bars else chart.points[:, 1]
    if not len(heights) or (chart.y.is_log and heights.max() <= 0):
        axes.text(
            0.5,
            0.5,
            "Nothing above 0" if len(heights) else "No rows",
            color=MUTED,
            ha="center",
            transform=axes.transAxes,
        )
        axes.set(xticks=[], yticks=[])
        return
    if chart.has_named_bars:
        caveats.append(_named_bars(chart, axes))
    else:
        {"line": _lines, "scatter": _dots, "heatmap": _tiles}.get(chart.kind, _bars)(chart, axes)
    if chart.colour or len(chart.groups) > 1:
        patches = [Patch(color=_colour(chart, group)) for group in range(len(chart.groups))]
        labels = [printable(name, 28) for name in chart.groups]
        look: Any = {"loc": "upper left", "bbox_to_anchor": (1, 1), "alignment": "left", "handlelength": 1}
        axes.legend(patches, labels, title=printable(chart.colour, 28), **look)
    if caveat := " ".join(filter(None, caveats)):
        axes.figure.supxlabel(printable(caveat, 140), x=0.01, ha="left", color=MUTED, fontsize=8)


def _spans(chart: Chart) -> tuple[Span, Span]:
    return chart.zoom or (chart.span(0), chart.span(1))


def _colour(chart: Chart, group: int) -> tuple[float, float, float]:
    return group_colour(chart.colour_of(group))


def _label(axes: Axes, side: str, chart: Chart, index: int, per: str = "") -> None:
    own, axis = getattr(axes, f"{side}axis"), (chart.x, chart.y)[index]
    if axis.is_time:
        label_times(axes, side, chart.within(index, chart.zoom[index] if chart.zoom else None), 10)
        return
    own.set_label_text(printable(axis.label) + per, color=MUTED)
    if axis.names is not None:
        places = range(0, len(axis.names), -(-len(axis.names) // _MOST_TICKS))
        labels = [printable(axis.names[at], 24) for at in places]
        is_crowded = side == "x" and len(labels) * max(map(len, labels)) > 70
        own.set_ticks(
            places, labels, **{"rotation": 45, "ha": "right", "rotation_mode": "anchor"} if is_crowded else {}
        )
        return
    if axis.is_log:
        axes.set(**{f"{side}scale": "log"})
        low, high = own.get_view_interval()
        own.set_major_locator(LogLocator(subs=(1.0,) if max(low, high) > 300 * min(low, high) else (1.0, 2.0, 5.0)))
        own.set_minor_formatter(NullFormatter())
    else:
        own.set_major_locator(MaxNLocator(8, steps=[1, 2, 5, 10], integer=axis.is_whole))
    own.set_major_formatter(FuncFormatter(lambda value, _: f"{value:.0f}" if axis.is_years else f"{value:,.10g}"))


def _lines(chart: Chart, axes: Axes) -> None:
    for group, points, dots in chart.lines(_spans(chart)[0], _PIXELS):
        look: Any = {"color": _colour(chart, group), "zorder": 2 - (chart.groups[group] == OTHERS) / 2}
        for (x, y), style in (
            (points.T, {"lw": 0.7 if len(points) > 400 else 1.5}),
            (dots.T, {"ls": "", "marker": "."}),
        ):
            axes.plot(chart.x.value_at(x), chart.y.value_at(y), **look, **style)
    axes.margins(x=0.01)
    if chart.zoom:
        axes.set_xlim(*chart.x.value_at(np.array(chart.zoom[0])))
    axes.grid(axis="y", color=_GRID)
    _label(axes, "x", chart, 0)
    _label(axes, "y", chart, 1)


def _dots(chart: Chart, axes: Axes) -> None:
    shown = chart.dots(*_spans(chart))
    size, opacity = (5, 0.85) if len(shown) < 1000 else (2.8, 0.6)
    for group in np.argsort(-np.bincount(chart.group[shown], minlength=len(chart.groups)), kind="stable").tolist():
        x, y = chart.points[shown[chart.group[shown] == group]].T
        axes.plot(x, y, "o", color=_colour(chart, group), markersize=size, markeredgewidth=0, alpha=opacity)
    across, up = (np.array(chart.within(index, span)) for index, span in enumerate(_spans(chart)))
    axes.update_datalim(np.column_stack((chart.x.value_at(across), chart.y.value_at(up))))
    axes.grid(color=_GRID)
    _label(axes, "x", chart, 0)
    _label(axes, "y", chart, 1)


def _bars(chart: Chart, axes: Axes) -> None:
    bars = chart.bars(_spans(chart)[0])
    left, right = (chart.x.value_at(it) for it in (bars.left, bars.right))
    colours = [_colour(chart, group) for group in bars.group.tolist()]
    axes.bar(left, bars.value, right - left, bars.base, align="edge", color=colours, ec=colours, lw=0.5, zorder=3)
    axes.margins(x=0.01)
    axes.grid(axis="y", color=_GRID)
    _label(axes, "x", chart, 0)
    _label(axes, "y", chart, 1, chart.x.per(bars.ranges))


def _named_bars(chart: Chart, axes: Axes) -> str:
    """Returns a caveat if some are left out."""
    bars, names = chart.bars(), chart.x.names or ()
    shown = bars.at < _MOST_BARS
    left, right, base, value = (it[shown] for it in (bars.left, bars.right, bars.base, bars.value))
    colours = [_colour(chart, group) for group in bars.group[shown].tolist()]
    drawn = axes.barh(left, value, right - left, base, align="edge", color=colours)
    if len(chart.groups) == 1:
        axes.bar_label(drawn, list(map(spell_briefly, value)), padding=3)
    labels = [printable(name, 60) for name in names[:_MOST_BARS]]
    axes.set_yticks(range(len(labels)), labels)
    axes.tick_params("y", length=0)
    axes.margins(x=0.1)
    axes.set_ylim(len(labels) - 0.4, -0.6)
    axes.grid(axis="x", color=_GRID)
    _label(axes, "x", chart, 1)
    more = " or more" if names[-1] == OTHERS else ""
    return f"The first {len(labels)} bars of {len(names):,}{more}." if len(names) > len(labels) else ""


def _tiles(chart: Chart, axes: Axes) -> None:
    tiles = chart.tiles(*_spans(chart))
    low, high, is_log = tiles.shading(is_count=chart.shade == "rows")
    norm = (LogNorm if is_log else Normalize)(low, high)
    x, y = tiles.across.edges, tiles.up.edges
    mesh = axes.pcolormesh(x, y, tiles.values.T, norm=norm, cmap="viridis", ec="face", lw=0.2)
    scale = axes.figure.colorbar(mesh, ax=axes, format=FuncFormatter(lambda value, _: f"{value:,.10g}"), pad=0.02)
    scale.set_label(printable(chart.shade), color=MUTED)
    scale.minorticks_off()
    if scale.solids is not None:
        scale.solids.set(rasterized=False, edgecolor="face")  # a page may not load an image, even one within it
    if tiles.values.size <= _MOST_FIGURES and len(tiles.across) <= 12:
        for across, up in np.argwhere(~np.isnan(tiles.values)):
            value, middle = tiles.values[across, up], (x[across : across + 2].mean(), y[up : up + 2].mean())
            words = spell_briefly(value)
            axes.text(*middle, words, ha="center", va="center", color="black" if norm(value) > 0.6 else "white")
    _label(axes, "x", chart, 0)
    _label(axes, "y", chart, 1)
    if chart.y.names is not None:
        axes.invert_yaxis()
