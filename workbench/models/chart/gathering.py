"""From rows to the cells of a grid, and from those to a `Chart`."""

from dataclasses import replace
from typing import Annotated

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from workbench.core.base.errors import BoxError
from workbench.core.base.figures import count, listing, period
from workbench.core.base.kernels import Floats, Floats2, Ints
from workbench.core.base.state import Field, after_restore, insist, stateful, within
from workbench.core.box.axis import Axis, spell_number
from workbench.core.box.chart import OTHERS, Chart
from workbench.core.rows.batch import Batch, Kind, Stream
from workbench.core.rows.columns import as_matrix, is_number, is_time
from workbench.core.rows.timeline import wall_seconds
from workbench.models.chart.cells import GROUP, HIGHEST, MOST_NAMES, ROWS, TOTAL, X_OF_HIGHEST, Cells, Scale, X, Y
from workbench.models.chart.choice import MOST_GROUPS, Choice
from workbench.models.chart.names import Names, arranged
from workbench.models.chart.params import ChartParams

_MOST_BARS, _MOST_ON_AXIS = 1000, 30


@stateful("chart gathering")
class Gathering:
    """With several columns as y, a group is one of those together with a colour."""

    rows: Annotated[int, Field("rows")]
    lacking: Annotated[int, Field("lacking")]
    """Values that could not be drawn."""
    _names: Annotated[list[Names], Field("names")]
    """For each axis of the grid."""
    _cells: Annotated[Cells, Field("cells")]

    def __init__(self, choice: Choice, params: ChartParams, stream: Stream) -> None:
        self._choice, self._params, self._stream = choice, params, stream
        kind, x, y, _ = choice
        self._has_bars = kind in ("bar", "histogram")
        self._x_scale = self._scale(x, "log_x")
        self._y_scale = self._scale(y[0], "log_y") if kind in ("scatter", "heatmap") else Scale.IGNORED
        self._is_report = "window_end" in stream.schema.names or stream.kind in (Kind.ITEMSETS, Kind.RULES)
        has_lists = x is not None and pa.types.is_list(stream.schema.field(x).type)
        self._counts_items = has_lists and stream.kind not in (Kind.ITEMSETS, Kind.RULES)
        self._names, self._cells = [Names(), Names(), Names()], Cells((Scale.NAMES, self._x_scale, self._y_scale))
        self.rows = self.lacking = 0

    def _scale(self, column: str | None, log: str) -> Scale:
        if column is None:
            scale = Scale.NUMBERS if self._stream.hidden_time is None else Scale.TIMES
        else:
            field = self._stream.schema.field(column)
            is_amount = is_number(field.type) or (log == "log_y" and len(self._choice.y) > 1)
            scale = Scale.TIMES if is_time(field.type) else Scale.NUMBERS if is_amount else Scale.NAMES
        if getattr(self._params, log) and scale is not Scale.NUMBERS:
            raise BoxError(f"a log scale needs numbers, which {column or 'time'} does not have", log)
        return Scale.LOGS if getattr(self._params, log) else scale

    @after_restore
    def _check(self) -> None:
        cells = self._cells.occupied
        for axis, scale in enumerate((Scale.NAMES, self._x_scale, self._y_scale)):
            insist(scale is not Scale.NAMES or within(cells[:, axis], 0, MOST_GROUPS * (MOST_NAMES + 1)), "cells")

    @property
    def nbytes(self) -> int:
        return self._cells.nbytes + sum(it.nbytes for it in self._names)

    def add(self, batch: Batch) -> None:
        kind, x, ys, colour = self._choice
        self.rows += len(batch)
        if self._counts_items:
            lists = batch.rows.column(x)
            owners = pc.list_parent_indices(lists).to_numpy()
            place = batch.rows.schema.get_field_index(x)
            batch = batch.derived(batch.rows.take(owners).set_column(place, x, pc.list_flatten(lists)), owners)
        rows, weights, width = batch.rows, batch.weights(), max(1, len(ys))
        across = self._values(batch, x, self._x_scale, X)
        up = np.column_stack([self._values(batch, it, self._y_scale, Y) for it in ys] or [np.ones(len(batch))])
        is_coloured = colour is not None and kind != "heatmap"
        groups = self._names[GROUP].numbers(rows.column(colour)) if is_coloured else np.zeros(len(batch))
        groups, across, up = (groups[:, None] * width + np.arange(width)).ravel(), across.repeat(width), up.ravel()
        values = up if kind != "heatmap" else _numbers(rows, colour) if colour else np.ones(len(up))
        usable = np.isfinite(across) & np.isfinite(up) & np.isfinite(values)
        if self._params.log_x:
            usable &= across > 0
        if self._params.log_y and not self._has_bars:
            usable &= up > 0
        self.lacking += len(usable) - int(usable.sum())
        weights = weights.repeat(width)
        self._cells.add(*(it[usable] for it in (groups, across, up, weights, values * weights)))

    def _values(self, batch: Batch, column: str | None, scale: Scale, axis: int) -> Floats:
        if scale is Scale.TIMES:
            return wall_seconds(batch, self._stream, column)
        if column is None:
            return batch.row_numbers.astype(np.float64)
        if scale is Scale.NAMES:
            return self._names[axis].numbers(batch.rows.column(column))
        return _numbers(batch.rows, column)

    def chart(self) -> Chart:
        (kind, x, ys, colour), cells = self._choice, self._cells.occupied
        measure = self._params.measure or ("mean" if kind == "heatmap" or self._repeats(cells) else "sum")
        measured = [colour] if colour and kind == "heatmap" else ys if self._has_bars else []
        is_mean, amount = bool(measured) and measure == "mean", listing(measured) or "rows"
        if measured and (self._x_scale is not Scale.NAMES or kind == "heatmap" or (cells[:, ROWS] != 1).any()):
            amount = f"{measure} of {amount}"
        groups, group = self._groups(cells)
        across = self._axis(cells, X, x or ("time" if self._x_scale is Scale.TIMES else "row"), is_mean=is_mean)
        if self._y_scale is Scale.IGNORED:
            up = Axis(amount if self._has_bars else listing(ys), is_log=self._params.log_y)
        else:
            up = self._axis(cells, Y, listing(ys))
        if kind == "line" and self._params.measure:
            cells[:, Y] = cells[:, HIGHEST] = cells[:, TOTAL] / (cells[:, ROWS] if measure == "mean" else 1)
            cells[:, X_OF_HIGHEST] = cells[:, X]
            up = replace(up, label=f"{measure} of {up.label}" + (f" in each {_width(across)}" if across.lumped else ""))
        if kind == "line":
            group, cells = _through_extremes(group, cells)
        colour = colour if kind != "heatmap" else None
        chart = Chart("", kind, across, up, groups, group, cells[:, X : Y + 1], cells[:, ROWS], cells[:, TOTAL])
        chart = replace(chart, colour=colour or "", shade=amount, is_mean=is_mean, caveat=self._caveat(across))
        return replace(chart, title=_title(chart), is_stacked=not is_mean and len(ys) < 2)

    def _repeats(self, cells: Floats2) -> bool:
        """Whether a bar's rows are reports on one thing from several windows, which may overlap or hold shares."""
        return self._is_report and self._x_scale is Scale.NAMES and bool((cells[:, ROWS] != 1).any())

    def _groups(self, cells: Floats2) -> tuple[tuple[str, ...], Ints]:
        kind, _, ys, colour = self._choice
        width, numbers = max(1, len(ys)), cells[:, GROUP].astype(np.int64)
        if colour is None or kind == "heatmap":
            return tuple(ys or ["rows"]), np.minimum(numbers, width - 1)
        values = self._names[GROUP].known
        names = [f"{value}: {y}" for value in values for y in ys] if width > 1 else values
        names = names[: int(self._cells.steps[GROUP])]
        return arranged(names, numbers, _sums(numbers, cells[:, ROWS]), MOST_GROUPS)

    def _axis(self, cells: Floats2, axis: int, label: str, *, is_mean: bool = False) -> Axis:
        """On an axis of names, this changes each of the cells' numbers to its place among those that are shown."""
        scale, step = (self._x_scale if axis == X else self._y_scale), float(self._cells.steps[axis])
        values = cells[:, axis]
        if scale is Scale.NAMES:
            numbers, known = values.astype(np.int64), self._names[axis].known[: int(step)]
            rows, totals = (_sums(numbers, cells[:, it]) for it in (ROWS, TOTAL))
            if self._choice.kind == "line":
                names, places = (
                    (*known, *([OTHERS] if (numbers >= step).any() else [])),
                    np.minimum(numbers, len(known)),
                )
            elif self._has_bars:
                sizes = totals / np.maximum(rows, 1e-300) if is_mean else totals
                names, places = arranged(known, numbers, sizes, _MOST_BARS, by_size=True)
            else:
                names, places = arranged(known, numbers, rows, _MOST_ON_AXIS)
            cells[:, axis] = places
            cells[:, X_OF_HIGHEST] = cells[:, X]
            return Axis(label, names=names)
        is_log = scale is Scale.LOGS
        gaps = np.diff(np.unique(np.log10(values) if is_log else values))
        grain = step or (float(gaps.min()) if len(gaps) > MOST_GROUPS or (len(gaps) and scale is Scale.TIMES) else 0.0)
        is_whole = bool((values == np.rint(values)).all())
        return Axis(label, scale is Scale.TIMES, is_log=is_log, is_whole=is_whole, grain=grain, lumped=step)

    def _caveat(self, across: Axis) -> str:
        columns = (self._choice.colour, self._choice.x, *self._choice.y[:1])
        for column, names, step in zip(columns, self._names, self._cells.steps, strict=False):
            if names.nbytes and len(names.known) >= step:
                return f"Only the first {count(int(step), 'value')} of {column} are told apart."
        if self._choice.kind == "line" and not self._params.measure and across.lumped and not across.is_log:
            return f"The line goes through the lowest and highest value in each {_width(across)}."
        return ""


def _numbers(rows: pa.RecordBatch, name: str) -> Floats:
    values = rows.column(name)
    if pa.types.is_boolean(values.type):
        return values.cast(pa.float64()).to_numpy(zero_copy_only=False)
    return as_matrix(rows, [name])[:, 0]


def _width(axis: Axis) -> str:
    return period(axis.lumped) if axis.is_time else f"{spell_number(axis.lumped)} of {axis.label}"


def _sums(numbers: Ints, values: Floats) -> Floats:
    return np.bincount(numbers, values).astype(np.float64)


def _through_extremes(group: Ints, cells: Floats2) -> tuple[Ints, Floats2]:
    """Each cell's lowest point, and its highest if that is another, in order of group and x."""
    is_two = (cells[:, X] != cells[:, X_OF_HIGHEST]) | (cells[:, Y] != cells[:, HIGHEST])
    owners = np.arange(len(cells)).repeat(1 + is_two)
    group, points, seconds = group[owners], cells[owners], np.flatnonzero(np.diff(owners, prepend=-1) == 0)
    points[seconds, X : Y + 1] = points[seconds, X_OF_HIGHEST : HIGHEST + 1]
    order = np.lexsort((points[:, X], group))
    return group[order], points[order]


def _title(chart: Chart) -> str:
    if chart.kind == "heatmap":
        return f"{chart.shade} by {chart.x.label} and {chart.y.label}"
    if chart.x.is_time:
        what = f"{chart.y.label} over time"
    else:
        what = f"{chart.y.label} {'against' if chart.kind == 'scatter' else 'by'} {chart.x.label}"
    if chart.colour:
        what += f" and {chart.colour}" if " by " in what else f", by {chart.colour}"
    return what
