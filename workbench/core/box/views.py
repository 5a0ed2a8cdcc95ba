"""What a box shows. Views are immutable, so the engine thread can hand them to the window.

Each can give all that it shows as a table, which is how it is exported.
"""

from collections.abc import Callable, Hashable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import Annotated, NamedTuple

import numpy as np
import pyarrow as pa
from numpy.typing import ArrayLike, NDArray

from workbench.core.base.figures import cell
from workbench.core.base.kernels import Floats, Floats2, Ints, Ints2
from workbench.core.base.state import Field, stateful
from workbench.core.box.axis import Axis, Ranges
from workbench.core.box.chart import Chart
from workbench.core.box.marks import Marks
from workbench.core.box.network import Network
from workbench.core.box.reasons import Behind, Explainer
from workbench.core.box.thinning import extremes, spread
from workbench.core.rows.columns import TIME, followed_by

COLOURS = ("#0072b2", "#e69f00", "#009e73", "#cc79a7", "#56b4e9", "#d55e00", "#8c8c8c", "#b8a800")
"""Okabe and Ito's colours, which people with colour blindness can tell apart."""

SHADES = ("#5560c8", "#1f8fb0", "#3aa868", "#e69f00", "#d5401f")
"""Shades from low to high, for a light ground or a dark one."""

CHANGE_COLOUR, ALARM_COLOUR = "#9470dc", "#d5401f"

MOST_PLOTTED = 5000
MOST_KEYS = 250
MANY_CHANGES = 50
"""More than this are marked along the foot of a chart, or they would hide its curves."""

_PROJECTION_ROUNDS = 12


@dataclass(frozen=True)
class Table:
    """If a table `is_result`, its first rows belong in the summary of a run.

    A table of the latest rows of an `output` says how many `earlier` ones it has let go of. `linked` makes,
    on any thread, the same result as several named tables that refer to each other.
    """

    title: str
    rows: pa.RecordBatch | pa.Table
    is_result: bool = False
    output: str = ""
    earlier: int = 0
    linked: Mapping[str, Callable[[], pa.Table]] | None = None
    behind: Behind | None = field(default=None, kw_only=True)
    explainer: Explainer | None = field(default=None, kw_only=True, compare=False)
    """The model whose predictions the rows are."""
    is_shared: bool = True
    """It may go on a page, unlike the rows of a source."""
    latest: int = 0
    """How many of an output's last rows came as one answer, such as a ranking, which is read from its top."""
    lead: pa.Table | None = None
    """The first rows of that answer, if it is long."""
    every_row: Callable[[], Iterator[pa.RecordBatch]] | None = None
    """Reads the earlier rows and then these, on any thread, if the earlier ones were kept on disk."""

    def table(self) -> pa.Table:
        return self.rows if isinstance(self.rows, pa.Table) else pa.Table.from_batches([self.rows])


class Line(NamedTuple):
    """An array of (x, y). On the `right` axis it has a scale of its own, so that it does not flatten smaller lines.

    If its points are means, `band` has an x with the least and the greatest value for each stretch of rows.
    """

    label: str
    points: Floats2
    colour: int = 0
    dashed: bool = False
    right: bool = False
    band: Floats2 | None = None


@dataclass(frozen=True)
class Curves:
    """Lines against a shared x, whose values are in `unit` once multiplied by `scale`. `marks` label points of x."""

    title: str
    x_label: str
    lines: Mapping[Hashable, Line]
    unit: str = "%"
    scale: float = 100.0
    marks: tuple[tuple[float, str], ...] = ()
    from_zero: bool = True
    """If false, the y axis spans only the values."""
    changes: tuple[tuple[float, str], ...] = ()
    """Points of x at which a change was found. They may be many, so each is named only under the pointer."""
    has_latest: bool = True
    """If false, x is not a time, and a line's last value says no more than any other."""
    is_timed: bool = False
    """x is in seconds since 1970 on the wall clock."""

    def by_time(self, knots: Floats2 | None) -> "Curves":
        """These curves by time, if they go by row, and the `knots` have the time of their rows from the first on."""
        starts = [line.points[0, 0] for line in self.lines.values() if len(line.points)]
        if knots is None or not self.x_label.startswith("row") or min(starts, default=-1) < knots[0, 0] - 1:
            return self

        def timed(points: Floats2) -> Floats2:
            return np.column_stack((np.interp(points[:, 0], knots[:, 0], knots[:, 1]), points[:, 1:]))

        def timed_marks(marks: Marks) -> Marks:
            times = timed(np.array([at for at, _ in marks], np.float64)[:, None])[:, 0].tolist()
            return tuple(zip(times, (words for _, words in marks), strict=True))

        lines = {
            name: line._replace(points=timed(line.points), band=None if line.band is None else timed(line.band))
            for name, line in self.lines.items()
        }
        marks, changes = timed_marks(self.marks), timed_marks(self.changes)
        return replace(self, x_label="time", lines=lines, marks=marks, changes=changes, is_timed=True)

    def span(self) -> tuple[float, float]:
        """The least and the greatest x."""
        arrays = [it for line in self.lines.values() for it in (line.points, line.band) if it is not None and len(it)]
        x = np.concatenate([it[:, 0] for it in arrays] or [np.zeros(1)])
        return float(x.min()), float(x.max())

    def table(self) -> pa.Table:
        curves = []
        for line in self.lines.values():
            curves.append((line.label, line.points))
            if line.band is not None:
                curves += [(f"{line.label}: least", line.band[:, :2]), (f"{line.label}: greatest", line.band[:, ::2])]
        x, y = np.concatenate([np.empty((0, 2)), *(points for _, points in curves)]).T
        labels = pa.array([label for label, _ in curves], pa.string())
        owners = np.repeat(np.arange(len(curves)), [len(points) for _, points in curves])
        columns = [labels.take(owners), Axis("", self.is_timed).column(x), pa.array(y * self.scale, from_pandas=True)]
        return pa.table(columns, names=["curve", self.x_label, f"value ({self.unit})" if self.unit else "value"])


@dataclass(frozen=True)
class OverTime:
    """A series by its time, in seconds since 1970 on the wall clock, or else by row.

    A line of `points` is a stretch of rows: its x, the least and greatest value, and the expected value, low and high.
    A line of `ahead` is an x with those last three. Each of the `marks` is an x, a value, and what happened there.
    """

    title: str
    column: str
    is_timed: bool
    points: Floats2
    ahead: Floats2 = field(default_factory=lambda: np.empty((0, 4)))
    marks: tuple[tuple[float, float, str], ...] = ()
    marks_are: str = "incident"
    marked: int = 0
    """How many there have been, if that is more than the marks. One mark then stands for those close to it."""

    def line(self) -> tuple[Floats, Floats]:
        """The x and y of a line through both extremes of each stretch, so that no spike is thinned away."""
        x, least, greatest = self.points[:, :3].T
        rises = np.diff(least + greatest, prepend=0) >= 0
        return x.repeat(2), np.where(rises, (least, greatest), (greatest, least)).T.ravel()

    def band(self) -> Floats2:
        """Each x that has an expected value, with that, the low and the high."""
        return self.points[:, [0, 3, 4, 5]][~np.isnan(self.points[:, 3])]

    def spell(self, x: float) -> str:
        return str(np.datetime64(round(x), "s")).replace("T", " ") if self.is_timed else f"row {x:,.0f}"

    def span(self) -> str:
        """A label for the x axis, whose ticks may show only days or hours."""
        x = np.append(self.points[:, 0], self.ahead[:, 0])
        days = (self.spell(end)[:10] for end in (*x[:1], *x[-1:]))
        return " to ".join(dict.fromkeys(days)) if self.is_timed else "row"

    def table(self) -> pa.Table:
        x, *values = np.vstack((self.points, np.insert(self.ahead, [1, 1], np.nan, axis=1))).T
        first = {"time": pa.array((x * 1e6).astype(np.int64), TIME)} if self.is_timed else {"row": x.astype(np.int64)}
        names = ("least", "greatest", "expected", "low", "high")
        return pa.table(first | {name: pa.array(it, from_pandas=True) for name, it in zip(names, values, strict=True)})


@dataclass(frozen=True)
class Scatter:
    """Points in the named columns, and the group of each, which is negative for noise.

    `numbers` has the group of each of the `centres`. `outliers` says of each point whether it is one. A model that
    summarises its points has `microclusters`, with their `weights`. `factors` make the columns' units comparable.
    """

    title: str
    columns: tuple[str, ...]
    points: Floats2
    groups: Ints
    centres: Floats2
    numbers: Ints
    outliers: NDArray[np.bool_]
    microclusters: Floats2
    weights: Floats
    factors: Floats
    descriptions: Mapping[int, str] = field(default_factory=dict)
    """What sets each group apart."""
    behind: Behind | None = None

    def table(self) -> pa.Table:
        schema = followed_by([pa.field("group", pa.int64())], [pa.field(name, pa.float64()) for name in self.columns])
        return pa.table([self.groups, *self.points.T], schema=schema)

    def diameters(self) -> Floats:
        """The diameters of the microclusters' rings, in points of type. Their areas follow the weights."""
        return 4 + 12 * np.sqrt(self.weights / self.weights.max(initial=1e-300))

    def plane(self, earlier: Floats2 | None = None) -> Floats2:
        """Two directions that span the points' first two principal components. There must be three columns or more.

        Given the `earlier` plane, it is turned to match that, so that a live picture neither flips nor spins.
        """
        points = self._standardized(self.points)
        points = points / (np.abs(points).max(initial=0) or 1)
        start = np.random.default_rng(0).normal(size=(len(self.columns), 3))
        basis = start if earlier is None else np.column_stack((earlier, start[:, 0]))
        for _ in range(_PROJECTION_ROUNDS):
            basis = np.linalg.qr(points.T @ (points @ basis) + 1e-9 * basis)[0]
        seen = points @ basis
        plane = basis @ np.linalg.eigh(seen.T @ seen)[1][:, :0:-1]
        if earlier is None:
            return plane * np.sign(plane[np.abs(plane).argmax(axis=0), [0, 1]])
        left, _, right = np.linalg.svd(plane.T @ earlier)
        return plane @ left @ right

    def projected(self, plane: Floats2) -> "Scatter":
        points, centres, microclusters = (
            self._standardized(each) @ plane for each in (self.points, self.centres, self.microclusters)
        )
        columns = ("projection 1", "projection 2")
        return replace(self, columns=columns, points=points, centres=centres, microclusters=microclusters)

    def _standardized(self, places: Floats2) -> Floats2:
        middle = self.points.mean(axis=0) if len(self.points) else 0.0
        return (places - middle) * self.factors


@dataclass(frozen=True)
class RulePlot:
    """Rules by their support and confidence, shaded by lift. `rows` has those columns and `rule`, among others."""

    title: str
    rows: pa.RecordBatch
    behind: Behind | None = None

    def table(self) -> pa.Table:
        return pa.Table.from_batches([self.rows.select(["rule", "support", "confidence", "lift"])])

    @property
    def caveat(self) -> str:
        return f"{MOST_PLOTTED:,} of {len(self.rows):,} rules" if len(self.rows) > MOST_PLOTTED else ""

    def bands(self) -> list[tuple[str, str, pa.RecordBatch]]:
        """A label, a shade and the rules to draw, for like-sized ranges of lift. Thinning keeps the strays."""
        rows = self.rows
        if len(rows) > MOST_PLOTTED:
            measures = np.column_stack([rows.column(it).to_numpy() for it in ("support", "confidence", "lift")])
            rows = rows.take(spread(measures, np.ones(len(rows)), MOST_PLOTTED))
        if not len(lift := rows.column("lift").to_numpy()):
            return []
        bands, labelled = _bands_of(lift), []
        for band in np.unique(bands).tolist():
            within = lift[bands == band]
            label = "–".join(dict.fromkeys(cell(_rounded(end)) for end in (within.min(), within.max())))
            labelled.append((label, SHADES[band], rows.filter(pa.array(bands == band))))
        return labelled

    def shades(self) -> list[str]:
        """Of each rule, as `bands` has them if there are not too many."""
        return [SHADES[it] for it in _bands_of(self.rows.column("lift").to_numpy())] if len(self.rows) else []


def _bands_of(lift: Floats) -> Ints:
    edges = [_rounded(edge) for edge in np.quantile(lift, np.arange(1, len(SHADES)) / len(SHADES))]
    return np.searchsorted(edges, lift, "right")


def _rounded(number: float) -> float:
    return float(f"{number:.3g}")


@dataclass(frozen=True)
class Histogram:
    """For each column, the names of its ranges and how many rows fell in each."""

    title: str
    columns: Mapping[str, tuple[pa.Array, Ints]]
    edges: NDArray[np.float64] | None = None
    """The edges of a lone column's ranges, to draw them to scale. They ascend strictly."""
    scales: Mapping[str, tuple[Axis, Ranges]] = field(default_factory=dict)
    """Instead, for each column of numbers or times: its first ranges. Any others, such as "(missing)", have no bar."""

    def scale_of(self, column: str) -> tuple[Axis, Floats, Floats, str] | None:
        """The axis, the edges and heights of the bars, and what those measure; or None if each bar needs its name."""
        if self.edges is not None:
            return Axis(column), self.edges, *self.heights()
        if column not in self.scales:
            return None
        axis, ranges = self.scales[column]
        return axis, ranges.edges, self.columns[column][1][: len(ranges)].astype(np.float64), f"rows{axis.per(ranges)}"

    def named_bars(self, column: str) -> Chart:
        names, counts = self.columns[column]
        axis, rows = Axis(column, names=tuple(names.to_pylist())), counts.astype(np.float64)
        points, group = np.column_stack((np.arange(len(rows), dtype=np.float64), rows)), np.zeros(len(rows), np.int64)
        return Chart(self.title, "bar", axis, Axis("rows"), ("rows",), group, points, np.ones(len(rows)), rows)

    def undrawn(self, column: str) -> str:
        (names, counts), scale = self.columns[column], self.scale_of(column)
        rest = range(len(counts) if scale is None else len(scale[2]), len(counts))
        return ", ".join(f"{counts[at]:,} {names[at].as_py().strip('()')}" for at in rest)

    def heights(self) -> tuple[NDArray[np.float64], str]:
        """The heights of bars between the `edges`, whose areas stand for their rows, and what they measure."""
        assert self.edges is not None
        ((_, counts),), widths = self.columns.values(), np.diff(self.edges)
        if np.allclose(widths, widths[0], 0.01, 0):
            return counts.astype(np.float64), "rows"
        unit = 10.0 ** np.round(np.log10(np.median(widths)))
        return counts * (unit / widths), f"rows per {cell(float(unit))}"

    def table(self) -> pa.Table:
        return pa.concat_tables(
            pa.table({"column": pa.array([name] * len(counts), pa.string()), "range": ranges, "rows": counts})
            for name, (ranges, counts) in self.columns.items()
        )


@dataclass(frozen=True)
class Tree:
    """A row for each node, named by its first column. `parents` has the place of each one's parent, or -1."""

    title: str
    rows: pa.RecordBatch
    parents: Ints

    def table(self) -> pa.Table:
        schema = followed_by([pa.field("node", pa.int64()), pa.field("parent", pa.int64())], list(self.rows.schema))
        numbers = [np.arange(1, len(self.parents) + 1), pa.array(self.parents + 1, mask=self.parents < 0)]
        return pa.table([*numbers, *self.rows.columns], schema=schema)

    def children(self) -> dict[int, list[int]]:
        """The children of every node, and those of -1, which are the roots."""
        children: dict[int, list[int]] = {node: [] for node in range(-1, len(self.parents))}
        for node, parent in enumerate(self.parents.tolist()):
            children[parent].append(node)
        return children


@dataclass(frozen=True)
class Confusion:
    """Rows counted by actual class (down) and prediction (across). One more column counts those not predicted."""

    title: str
    classes: tuple[str, ...]
    counts: Ints2
    behind: Behind | None = None

    def table(self) -> pa.Table:
        actual, predicted = np.nonzero(self.counts)
        names = pa.array([*self.classes, None], pa.string())
        return pa.table(
            {"actual": names.take(actual), "prediction": names.take(predicted), "rows": self.counts[actual, predicted]}
        )


@dataclass(frozen=True)
class Ranking:
    """A model's columns, by how much they move its answers. Making its table takes a while."""

    title: str
    explainer: Explainer

    def table(self) -> pa.Table:
        return self.explainer.ranking()


Drawn = Chart | Curves | OverTime | Scatter | RulePlot | Network | Histogram
"""The views that can be exported as pictures."""


@dataclass(frozen=True)
class ByKey:
    """A row for each of up to MOST_KEYS of a box's `keys`, the worst first. The first column names the key.

    `views` has one view for each of the first rows.
    """

    title: str
    rows: pa.RecordBatch
    views: tuple["View", ...]
    keys: int
    keys_are: str = "key"

    def table(self) -> pa.Table:
        return pa.Table.from_batches([self.rows])


View = Table | Drawn | Tree | Confusion | Ranking | ByKey


@stateful("series")
class Series:
    """The history of `width` values against x, in bounded memory. When full, it is thinned to its extremes."""

    points: Annotated[Floats2, Field("points", shape=(None, ...))]
    """Replaced at each change and never altered, so it is safe to share."""

    def __init__(self, capacity: int = 2000, width: int = 1) -> None:
        self._capacity = capacity
        self.points = np.empty((0, 1 + width))

    def extend(self, x: ArrayLike, y: ArrayLike) -> None:
        points = np.concatenate((self.points, np.column_stack((x, y))))
        if len(points) > self._capacity:
            stretches = max(1, self._capacity // (2 * points.shape[1]))  # each has two ends, and two points a value
            while (
                len(kept := extremes(points[:, 0], points[:, 1:], stretches)) > 0.7 * self._capacity and stretches > 1
            ):
                stretches = stretches * 2 // 3
            points = points[kept]
        self.points = points
