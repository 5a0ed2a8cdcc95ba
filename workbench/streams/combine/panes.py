"""Statistics of groups over sliding windows.

A pane is a stretch of rows in which no window begins. Each row is folded once, into the entry of its group and pane,
and a report merges the entries of its window. Nothing is ever subtracted, so no rounding error outlives its rows.
"""

import bisect
from typing import Annotated, NamedTuple

import numpy as np

from workbench.core.base.kernels import Floats, Floats2, Ints, Ints2, inlined, kernel, load_kernels
from workbench.core.base.state import Field, record

COUNT, SUM, MEAN, SQUARES, LEAST, MOST = range(6)
STATISTICS = 6
"""Of each column. An entry has them for one column after another, and last the count of its rows."""

_GROUP, _BORN = range(2)
_HEAD, _TAIL, _FOLDED, _PANE, _PANE_BEGAN = range(5)
_MOST_LINES, _MOST_WORK = 50_000, 10_000_000


class Entries(NamedTuple):
    """The entries from head to tail are in use. `labels` has each one's group and first record."""

    statistics: Floats2
    labels: Ints2
    cursor: Ints
    newest: Ints
    """Each group's latest entry."""
    line_of: Ints
    """Each group's line in the report being made, and otherwise -1."""


@record("panes")
class SavedPanes(NamedTuple):
    """The entries in use. Those from `pane_began` on are of the newest pane, whose number is `pane`."""

    statistics: Annotated[Floats2, Field("statistics", shape=("entries", ...))]
    groups: Annotated[Ints, Field("groups", shape=("entries",), below="groups")]
    first_records: Annotated[Ints, Field("first_records", shape=("entries",))]
    pane: Annotated[int, Field("pane", least=None)]
    pane_began: Annotated[int, Field("pane_began", most="entries")]


class PaneRows(NamedTuple):
    """Consecutive records, from number `origin` on."""

    origin: int
    groups: Ints
    values: Floats2
    weights: Floats
    panes: Ints


@inlined
def _clear(statistics: Floats2, entry: int) -> None:
    for at in range(statistics.shape[1]):
        statistics[entry, at] = np.inf if at % STATISTICS == LEAST else -np.inf if at % STATISTICS == MOST else 0.0


@inlined
def _join(
    into: Floats2,
    entry: int,
    at: int,
    count: float,
    total: float,
    mean: float,
    squares: float,
    least: float,
    most: float,
) -> None:
    """Chan's rule for the moments of two sets together."""
    before, offset = into[entry, at + COUNT], mean - into[entry, at + MEAN]
    share = count / (before + count)
    into[entry, at + COUNT] += count
    into[entry, at + SUM] += total
    into[entry, at + MEAN] += offset * share
    into[entry, at + SQUARES] += squares + offset * before * share * offset
    into[entry, at + LEAST] = min(into[entry, at + LEAST], least)
    into[entry, at + MOST] = max(into[entry, at + MOST], most)


@inlined
def _add_row(statistics: Floats2, entry: int, values: Floats2, row: int, weight: float) -> None:
    statistics[entry, -1] += weight
    for column in range(values.shape[1]):
        x = values[row, column]
        if not np.isnan(x):
            _join(statistics, entry, column * STATISTICS, weight, weight * x, x, 0.0, x, x)


@kernel
def _fold(entries: Entries, rows: PaneRows, stop: int) -> None:
    statistics, labels, cursor, newest, _ = entries
    for row in range(cursor[_FOLDED] - rows.origin, stop - rows.origin):
        if rows.panes[row] != cursor[_PANE]:
            cursor[_PANE], cursor[_PANE_BEGAN] = rows.panes[row], cursor[_TAIL]
        group, weight = rows.groups[row], rows.weights[row]
        if newest[group] < max(cursor[_PANE_BEGAN], cursor[_HEAD]):
            newest[group] = cursor[_TAIL]
            labels[newest[group], _GROUP], labels[newest[group], _BORN] = group, rows.origin + row
            _clear(statistics, newest[group])
            cursor[_TAIL] += 1
        _add_row(statistics, newest[group], rows.values, row, weight)
    cursor[_FOLDED] = max(cursor[_FOLDED], stop)


@kernel
def fold_each(statistics: Floats2, entries: Ints, values: Floats2, weights: Floats) -> None:
    """Fold each row into the entry that is given for it."""
    for row in range(len(entries)):
        _add_row(statistics, entries[row], values, row, weights[row])


def blank(entries: int, columns: int) -> Floats2:
    """The statistics of no rows."""
    one = np.zeros(STATISTICS)
    one[[LEAST, MOST]] = np.inf, -np.inf
    return np.tile(np.append(np.tile(one, columns), 0.0), (entries, 1))


@kernel
def _report(entries: Entries, rows: PaneRows, firsts: Ints, stops: Ints, lines: Floats2) -> tuple[Ints, Ints]:
    """Fill `lines` for as many windows as make one step. Returns each line's group, and each window's end."""
    statistics, labels, cursor, _, line_of = entries
    groups, ends = np.empty(len(lines), np.int64), np.empty(len(stops), np.int64)
    filled = work = done = 0
    while done < len(stops) and filled + len(line_of) <= len(lines) and work < _MOST_WORK:
        _fold(entries, rows, stops[done])
        while cursor[_HEAD] < cursor[_TAIL] and labels[cursor[_HEAD], _BORN] < firsts[done]:
            cursor[_HEAD] += 1
        began = filled
        for entry in range(cursor[_HEAD], cursor[_TAIL]):
            group = labels[entry, _GROUP]
            if line_of[group] < 0:
                line_of[group], groups[filled] = filled, group
                _clear(lines, filled)
                filled += 1
            its = statistics[entry]
            lines[line_of[group], -1] += its[-1]
            for at in range(0, len(its) - 1, STATISTICS):
                if its[at + COUNT]:
                    count, total, mean, squares = its[at + COUNT], its[at + SUM], its[at + MEAN], its[at + SQUARES]
                    _join(lines, line_of[group], at, count, total, mean, squares, its[at + LEAST], its[at + MOST])
        for line in range(began, filled):
            line_of[groups[line]] = -1
        work += (cursor[_TAIL] - cursor[_HEAD]) * (1 + rows.values.shape[1])
        ends[done] = filled
        done += 1
    return groups[:filled], ends[:done]


class Panes:
    """A report takes time in the entries of its window: at most its rows, and at most its panes times its groups."""

    def __init__(self, columns: int, first: int = 0) -> None:
        load_kernels(__name__)
        cursor, none = np.array([0, 0, first, 0, 0]), np.empty(0, np.int64)
        self._entries = Entries(np.empty((0, columns * STATISTICS + 1)), np.empty((0, 2), np.int64), cursor, none, none)

    @property
    def nbytes(self) -> int:
        return sum(array.nbytes for array in self._entries)

    @property
    def groups(self) -> Ints:
        """The group of each entry in use."""
        cursor = self._entries.cursor
        return self._entries.labels[cursor[_HEAD] : cursor[_TAIL], _GROUP]

    def saved(self) -> SavedPanes:
        statistics, labels, cursor, _, _ = self._entries
        head, tail, _, pane, pane_began = cursor.tolist()
        return SavedPanes(statistics[head:tail], self.groups, labels[head:tail, _BORN], pane, max(pane_began - head, 0))

    def load(self, saved: SavedPanes, records: int, groups: int) -> None:
        """Go on from the entries that so many records made."""
        labels, newest = np.column_stack((saved.groups, saved.first_records)), np.full(groups, -1)
        np.maximum.at(newest, saved.groups, np.arange(len(labels)))
        cursor = np.array([0, len(labels), records, saved.pane, saved.pane_began])
        self._entries = Entries(saved.statistics, labels, cursor, newest, np.full(groups, -1))

    def make_room(self, rows: PaneRows, groups: int) -> None:
        statistics, labels, cursor, newest, line_of = self._entries
        if groups > len(newest):
            newest, line_of = (np.pad(each, (0, groups - len(each)), constant_values=-1) for each in (newest, line_of))
        head, tail = cursor[_HEAD], cursor[_TAIL]
        wanted = min(len(rows.panes), groups * (1 + np.count_nonzero(np.diff(rows.panes))))
        if tail + wanted > len(labels):
            size = (tail - head + wanted) * 3 // 2
            statistics, labels = (np.resize(each[head:tail], (size, each.shape[1])) for each in (statistics, labels))
            newest, cursor[[_HEAD, _TAIL, _PANE_BEGAN]] = newest - head, cursor[[_HEAD, _TAIL, _PANE_BEGAN]] - head
        self._entries = Entries(statistics, labels, cursor, newest, line_of)

    def report(self, rows: PaneRows, firsts: Ints, stops: Ints) -> tuple[Floats2, Ints, Ints]:
        """For one or more of these windows: a line for each group in them, its group, and where each one ends."""
        groups = len(self._entries.newest)
        lines = np.empty((groups + min(_MOST_LINES, groups * (len(stops) - 1)), self._entries.statistics.shape[1]))
        owners, ends = _report(self._entries, rows, firsts, stops, lines)
        return lines[: len(owners)], owners, ends

    def fold_rest(self, rows: PaneRows, oldest: int) -> None:
        """Fold the rows that no report has, and drop the entries from before the record `oldest`."""
        _fold(self._entries, rows, rows.origin + len(rows.groups))
        cursor = self._entries.cursor
        cursor[_HEAD] += bisect.bisect_left(self._entries.labels[cursor[_HEAD] : cursor[_TAIL], _BORN], oldest)

    def renumber(self, codes: Ints) -> None:
        """`codes` has each group's new number, or -1, and then one more."""
        self.groups[:] = codes[self.groups]
        kept, entries = codes[:-1] >= 0, self._entries
        self._entries = entries._replace(newest=entries.newest[kept], line_of=entries.line_of[kept])
