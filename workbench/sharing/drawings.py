"""Views as SVG or PNG. Matplotlib is slow to import, so import this only to use it."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import FuncFormatter

from workbench.core.base.kernels import Floats2
from workbench.core.box.chart import Chart
from workbench.core.box.network import Network
from workbench.core.box.pictures import USUAL_INCHES, group_colour, label_times, printable, rendered
from workbench.core.box.views import (
    ALARM_COLOUR,
    CHANGE_COLOUR,
    COLOURS,
    MANY_CHANGES,
    Curves,
    Drawn,
    Histogram,
    OverTime,
    RulePlot,
    Scatter,
)
from workbench.models.chart.picture import picture
from workbench.sharing.network_drawing import INCHES, paint_network

_MOST_NAMED = 16
_MOST_NUMBERED = 24
_LABEL_GROUND = {"fc": "white", "ec": "none", "pad": 0.5, "alpha": 0.9}
_DATES = 7
_FEW_RULES = 200


def draw(view: Drawn, format: str, columns: Sequence[str] = (), inches: tuple[float, float] | None = None) -> bytes:
    """A picture of a view, as the bytes of a file.

    `columns` are the two of a scatter, or the one of a histogram. The default is a projection, or the first column.
    """
    if isinstance(view, Histogram) and not view.scale_of(column := columns[0] if columns else next(iter(view.columns))):
        view = replace(view.named_bars(column), title=f"{view.title}: {column}" if view.title else column)
    if isinstance(view, Chart):
        return picture(view, format, inches[0]) if inches else picture(view, format)
    if isinstance(view, Network):
        return rendered(partial(paint_network, view), format, inches or INCHES)
    return rendered(partial(_paint, view, columns), format, inches or USUAL_INCHES)


def _paint(view: Drawn, columns: Sequence[str], axes: Axes) -> None:
    axes.set_title(printable(view.title))
    axes.yaxis.set_major_formatter(FuncFormatter(_tick))
    if isinstance(view, Curves):
        _curves(view, axes)
    elif isinstance(view, OverTime):
        _over_time(view, axes)
    elif isinstance(view, Scatter):
        view = view if columns or len(view.columns) < 3 else view.projected(view.plane())
        _scatter(view, axes, *(columns or (view.columns * 2)[:2]))
    elif isinstance(view, RulePlot):
        _rules(view, axes)
    elif isinstance(view, Histogram):
        _histogram(view, axes, columns[0] if columns else next(iter(view.columns)))


def _tick(value: float, _: int) -> str:
    return f"{value:,.10g}"


def _legend(axes: Axes, named: list[tuple[Any, str]], across: int = 4) -> None:
    if named := named[:_MOST_NAMED]:
        handles, labels = zip(*named, strict=True)
        columns = 2 if max(map(len, labels)) > 14 else across
        axes.figure.legend(handles, list(map(printable, labels)), loc="outside lower left", ncols=columns)


def _curves(view: Curves, axes: Axes) -> None:
    right = axes.twinx() if any(line.right for line in view.lines.values()) else axes
    named: list[tuple[Any, str]] = []
    for line in view.lines.values():
        x, y = line.points.T
        (drawn,) = (right if line.right else axes).plot(
            x,
            y * view.scale,
            color=COLOURS[line.colour % len(COLOURS)],
            linestyle="--" if line.dashed else "-",
            linewidth=1 if line.dashed else 1.5,
            marker="o" if len(x) == 1 else "",
        )
        if line.band is not None:
            x, least, greatest = (line.band * (1, view.scale, view.scale)).T
            axes.fill_between(x, least, greatest, fc=(drawn.get_color(), 0.25), ec=drawn.get_color(), linewidth=0.5)
        named.append((drawn, f"{line.label} (right axis)" if line.right else line.label))
    if view.changes:
        look: Any = {
            "color": CHANGE_COLOUR,
            "alpha": 0.5,
            "linewidth": 0.7,
            "zorder": 0,
            "transform": axes.get_xaxis_transform(),
        }
        named.append(
            (
                axes.vlines(
                    [at for at, _ in view.changes], 0, 1 if len(view.changes) <= MANY_CHANGES else 0.06, **look
                ),
                "change",
            )
        )
    for at, label in view.marks:
        axes.axvline(at, color="grey", linestyle=":", linewidth=1)
        axes.annotate(label, (at, 0.96), xycoords=("data", "axes fraction"), color="grey")
    for each in (axes, right):
        own = [line.points[:, 1] for line in view.lines.values() if (right if line.right else axes) is each]
        values = np.concatenate([[0.0], *own]) * view.scale
        values = values[np.isfinite(values)]
        least, most = values.min(), 1.08 * values.max() or 1
        if view.from_zero:
            each.set_ylim((max(least, -100), 102) if view.unit == "%" else (least, most))
    right.spines["right"].set_visible(right is not axes)
    axes.set(xlabel=printable(view.x_label), ylabel=view.unit)
    if view.is_timed:
        label_times(axes, "x", view.span(), _DATES)
    else:
        axes.set(xlim=(0, None))
        axes.xaxis.set_major_formatter(FuncFormatter(_tick))
        axes.locator_params("x", nbins=5)
    _legend(axes, named)


def _over_time(view: OverTime, axes: Axes) -> None:
    x, y = view.line()
    named: list[tuple[Any, str]] = []
    if len(x):
        named.append((axes.plot(x, y, color=COLOURS[0], linewidth=0.7)[0], view.column))
    else:
        axes.set(ylabel=printable(view.column))
    values = np.concatenate((y, view.ahead[:, 1:].ravel()))
    if len(values := values[np.isfinite(values)]) and (margin := np.ptp(values) / 10):
        axes.set_ylim(values.min() - margin, values.max() + margin)  # a young series has a very wide band
    for (x, expected, low, high), colour, label in ((view.band().T, 6, "expected"), (view.ahead.T, 1, "forecast")):
        if len(x):
            axes.fill_between(x, low, high, color=COLOURS[colour], alpha=0.25, linewidth=0)
            named.append((axes.plot(x, expected, color=COLOURS[colour], linewidth=1, zorder=1)[0], label))
    if view.marks:
        x, y = np.array([mark[:2] for mark in view.marks]).T
        named.append((axes.scatter(x, y, s=40, fc="none", ec=ALARM_COLOUR, zorder=3), view.marks_are))
    axes.set(xlabel="row")
    if view.is_timed and len(times := np.concatenate((view.points[:, 0], view.ahead[:, 0]))):
        label_times(axes, "x", (times.min(), times.max()), _DATES)
    _legend(axes, named)


def _scatter(view: Scatter, axes: Axes, x: str, y: str) -> None:
    places, named = [view.columns.index(x), view.columns.index(y)], []
    opacity = 0.4 if len(view.weights) else 1.0  # or the points would hide the microclusters
    for group in np.unique(view.groups[~view.outliers]).tolist():
        across, up = view.points[(view.groups == group) & ~view.outliers][:, places].T
        dots = axes.scatter(across, up, s=6, color=group_colour(group), alpha=opacity, linewidths=0)
        named.append((dots, str(group)))
    marks: list[tuple[str, Floats2, dict[str, Any]]] = [
        (
            "microclusters",
            view.microclusters,
            {"s": (0.6 * view.diameters()) ** 2, "fc": "none", "ec": "black", "lw": 0.6},
        ),
        ("outliers", view.points[view.outliers], {"marker": "x", "s": 10, "color": "black", "lw": 0.5}),
        ("centres", view.centres, {"marker": "+", "s": 90, "color": "black"}),
    ]
    for label, points, style in marks:
        if len(points):
            across, up = points[:, places].T
            named.insert(0, (axes.scatter(across, up, **style), label))
    if len(view.numbers) <= _MOST_NUMBERED:
        for number, centre in zip(view.numbers.tolist(), view.centres[:, places], strict=True):
            look: Any = {"color": group_colour(number), "fontweight": "bold", "bbox": _LABEL_GROUND}
            axes.annotate(str(number), centre, xytext=(5, 5), textcoords="offset points", **look)
    axes.set(xlabel=printable(x), ylabel=printable(y))
    _legend(axes, named)


def _rules(view: RulePlot, axes: Axes) -> None:
    named, size = [], 6 if len(view.rows) > _FEW_RULES else 20
    for label, shade, rules in view.bands():
        x, y = (rules.column(name).to_numpy() for name in ("support", "confidence"))
        named.append((axes.scatter(x, y, s=size, color=shade, linewidths=0), f"lift {label}"))
    axes.set_title(view.caveat, loc="right", fontsize="small", fontweight="normal")
    axes.set(xlabel="support", ylabel="confidence")
    axes.locator_params("x", nbins=5)
    _legend(axes, named, 3)


def _histogram(view: Histogram, axes: Axes, column: str) -> None:
    scale = view.scale_of(column)
    assert scale is not None
    axis, edges, heights, measure = scale
    axes.bar(edges[:-1], heights, np.diff(edges), align="edge", color=COLOURS[0], ec="white", lw=0.3)
    axes.hlines(heights[heights > 0], edges[:-1][heights > 0], edges[1:][heights > 0], COLOURS[0], zorder=3)
    axes.set(xlabel=printable(column), ylabel=measure)
    axes.set_title(view.undrawn(column), loc="right", fontsize="small", fontweight="normal")
    if axis.is_time:
        label_times(axes, "x", (edges[0], edges[-1] - 1e-3), _DATES)
