"""The view of the chart box. It holds more than a screen can show, and gives what to draw of any part of it.

The window and the pictures both draw from `lines`, `dots`, `bars` and `tiles`. Each takes time linear in the points.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Literal, NamedTuple

import numpy as np
import pyarrow as pa

from workbench.core.base.kernels import Floats, Floats2, Ints
from workbench.core.box.axis import Axis, Ranges
from workbench.core.box.thinning import extremes, spread
from workbench.core.rows.columns import followed_by

ChartKind = Literal["line", "bar", "scatter", "histogram", "heatmap"]
Span = tuple[float, float]
"""From one place on an axis to another."""

OTHERS = "(others)"
LOG, PLAIN = "log scale", "plain scale"
_GREY = 6
_MOST_DOTS, _MOST_RANGES, _FEW_POINTS = 8000, 60, 50
_GAP_STEPS, _GAP_SHARE = 5, 0.004
"""A line breaks at a gap that is longer than so many of its long steps, and than this share of the width."""


class Stroke(NamedTuple):
    """A group's line, with NaN at each gap, and the points on it that need a dot to be seen."""

    group: int
    points: Floats2
    dots: Floats2


class Bars(NamedTuple):
    """A bar for each group that has rows in each range. It runs from `left` to `right`, as places on the x axis."""

    ranges: Ranges
    at: Ints
    group: Ints
    left: Floats
    right: Floats
    base: Floats
    value: Floats


class Tiles(NamedTuple):
    """`values` has a line for each range `across`, with NaN where there are no rows."""

    across: Ranges
    up: Ranges
    values: Floats2

    def shading(self, *, is_count: bool) -> tuple[float, float, bool]:
        """The values of the lowest and highest shade, and whether to go by logs, lest one crowd hide all the rest."""
        known = self.values[~np.isnan(self.values)]
        low, high = (float(known.min()), float(known.max())) if len(known) else (0.0, 1.0)
        return low, high if high > low else low + 1, is_count and len(known) > 0 and high > 30 * float(np.median(known))


@dataclass(frozen=True, eq=False)
class Chart:
    """Each of the `points` is an x and a y, and has a `group`, the `rows` that it stands for, and their `totals`.

    A line's points are in order of group and then x. A bar or a tile shows the sum of its totals, or their mean if it
    `is_mean`. `shade` says what that is in a heat map. `colour` names what tells the `groups` apart.
    """

    title: str
    kind: ChartKind
    x: Axis
    y: Axis
    groups: tuple[str, ...]
    group: Ints
    points: Floats2
    rows: Floats
    totals: Floats
    colour: str = ""
    shade: str = ""
    is_mean: bool = False
    is_stacked: bool = False
    caveat: str = ""
    zoom: tuple[Span, Span] | None = None
    """The part that a picture shows, across and up."""

    @property
    def has_bars(self) -> bool:
        return self.kind in ("bar", "histogram")

    @property
    def has_named_bars(self) -> bool:
        return self.has_bars and self.x.names is not None

    def scaled(self, chosen: Sequence[str]) -> "Chart":
        """With the scale of y that the analyst chose in the window, if any: LOG or PLAIN."""
        is_log = LOG in chosen or (self.y.is_log and PLAIN not in chosen)
        return replace(self, y=replace(self.y, is_log=is_log)) if self.can_rescale and is_log != self.y.is_log else self

    @property
    def can_rescale(self) -> bool:
        return self.y.is_amount and self.kind != "heatmap"

    def colour_of(self, group: int) -> int:
        """Grey is kept for the rest."""
        return _GREY if self.groups[group] == OTHERS else group + (group >= _GREY)

    @cached_property
    def places(self) -> Floats2:
        """Where the points are drawn."""
        return np.column_stack((self.x.placed(self.points[:, 0]), self.y.placed(self.points[:, 1])))

    def span(self, axis: int = 0) -> Span:
        places = self.places[:, axis]
        low, high = float(np.fmin.reduce(places, initial=np.inf)), float(np.fmax.reduce(places, initial=-np.inf))
        return (low, high) if low <= high else (0.0, 1.0)

    def within(self, axis: int, span: Span | None) -> Span:
        """As much of a span as has points, or else all that has."""
        low, high = self.span(axis)
        if span is None or span[0] >= high or span[1] <= low:
            return low, high
        return max(low, span[0]), min(high, span[1])

    def line_of(self, group: int) -> Floats2:
        first, stop = np.searchsorted(self.group, (group, group + 1))
        return self.places[first:stop]

    def lines(self, span: Span, pixels: int) -> list[Stroke]:
        """As places, with the neighbour on either side of the span."""
        strokes = []
        for group in range(len(self.groups)):
            own = self.line_of(group)
            first, stop = np.searchsorted(own[:, 0], (span[0], np.nextafter(span[1], np.inf))).tolist()
            inside = first + extremes(own[first:stop, 0], own[first:stop, 1], pixels)
            kept = np.concatenate((np.arange(max(0, first - 1), first), inside, np.arange(stop, len(own))[:1]))
            shortest = max(_GAP_STEPS * self._long_step(own[:, 0]), _GAP_SHARE * (span[1] - span[0]))
            gaps = np.flatnonzero((np.diff(own[kept, 0]) > shortest) & (np.diff(kept) == 1)) + 1
            points = np.insert(own[kept], gaps, np.nan, axis=0)
            dots = points[~np.isnan(points[:, 1])] if len(kept) <= _FEW_POINTS else _lone(points)
            strokes.append(Stroke(group, points, dots))
        return strokes

    def _long_step(self, x: Floats) -> float:
        steps = np.diff(x[len(x) // 2 - min(len(x) // 2, 1000) :][:2000])
        steps = steps[steps > 0]
        return max(float(np.quantile(steps, 0.9)), self.x.lumped) if len(steps) else np.inf

    def dots(self, across: Span, up: Span) -> Ints:
        """Which points to draw."""
        x, y = self.places.T
        inside = np.flatnonzero((x >= across[0]) & (x <= across[1]) & (y >= up[0]) & (y <= up[1]))
        return inside[spread(self.places[inside], self.rows[inside], _MOST_DOTS)]

    def bars(self, span: Span | None = None) -> Bars:
        ranges = self._ranges(0, span)
        values = self._measured(ranges.of(self.points[:, 0]), len(ranges), self.group, len(self.groups))
        at, group = np.nonzero(~np.isnan(values))
        edges = self.x.placed(ranges.edges)
        margin = 0.1 if ranges.are_single_values or (len(self.groups) > 1 and not self.is_stacked) else 0.04
        left, width = edges[at] + margin * np.diff(edges)[at], (1 - 2 * margin) * np.diff(edges)[at]
        base = np.zeros(len(at))
        if self.is_stacked:
            rises, falls = (np.cumsum(pick(values, 0), axis=1) for pick in (np.fmax, np.fmin))
            base = (np.where(values < 0, falls, rises) - values)[at, group]
        else:
            width = width / max(1, len(self.groups))
            left = left + group * width
        return Bars(ranges, at, group, left, left + width, base, values[at, group])

    def tiles(self, across: Span | None = None, up: Span | None = None) -> Tiles:
        columns, rows = self._ranges(0, across), self._ranges(1, up)
        x, y = self.points.T
        return Tiles(columns, rows, self._measured(columns.of(x), len(columns), rows.of(y), len(rows)))

    def _ranges(self, axis: int, span: Span | None) -> Ranges:
        """A histogram of few rows has few ranges, or it would show only noise."""
        low, high = self.within(axis, span)
        most = _MOST_RANGES if self.kind == "bar" else int(np.clip(2 * self.rows.sum() ** 0.5, 12, _MOST_RANGES))
        return (self.x, self.y)[axis].ranges(low, high, most)

    def _measured(self, first: Ints, firsts: int, second: Ints, seconds: int) -> Floats2:
        inside = (first >= 0) & (second >= 0)
        places = (first * seconds + second)[inside]
        rows, totals = (np.bincount(places, it[inside], firsts * seconds) for it in (self.rows, self.totals))
        values = totals / np.where(rows > 0, rows if self.is_mean else 1, np.nan)
        return values.reshape(firsts, seconds)

    def table(self) -> pa.Table:
        """All the points that it holds; or else its bars or tiles, before any zoom."""
        group = self.group
        if self.has_bars:
            bars = self.bars()
            group, columns = bars.group, [*_bounds(self.x, bars.ranges, bars.at), (self.y.label, pa.array(bars.value))]
        elif self.kind == "heatmap":
            across, up, values = self.tiles()
            x, y = np.nonzero(~np.isnan(values))
            columns = [*_bounds(self.x, across, x), *_bounds(self.y, up, y), (self.shade, pa.array(values[x, y]))]
        else:
            columns = [(it.label, it.column(own)) for it, own in zip((self.x, self.y), self.points.T, strict=True)]
        if self.colour or len(self.groups) > 1:
            columns.insert(0, (self.colour or "column", pa.array(self.groups, pa.string()).take(group)))
        schema = pa.schema([])
        for name, values in columns:
            schema = followed_by(list(schema), [pa.field(name, values.type)], "_2")
        return pa.table([values for _, values in columns], schema=schema)


def _bounds(axis: Axis, ranges: Ranges, at: Ints) -> list[tuple[str, pa.Array]]:
    low, high = ranges.edges[at], ranges.edges[at + 1]
    if ranges.are_single_values:
        return [(axis.label, axis.column((low + high) / 2))]
    return [(f"{axis.label} from", axis.column(low)), (f"{axis.label} below", axis.column(high))]


def _lone(points: Floats2) -> Floats2:
    """The points that have a gap or an end on both sides."""
    is_gap = np.concatenate(([True], np.isnan(points[:, 1]), [True]))
    return points[is_gap[:-2] & ~is_gap[1:-1] & is_gap[2:]]
