"""A layered layout of a whole flow, after Sugiyama: columns, an order in each by barycentres, and then heights.

Parts of the flow that no arrow joins are laid out apart, and set side by side.
"""

from bisect import bisect_right, insort
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import pairwise
from statistics import fmean

from workbench.core.base.graph import Graph
from workbench.core.flow.flow import Arrow
from workbench.layout.cards import COLUMN, GAP, Card, Point

_SWEEPS = 4
_LONGEST_LANE = 8
"""An arrow over more columns than this gets no room of its own, which keeps the work in proportion to the arrows."""
_MOST_COLUMNS = 60
"""No more parts join a row that is this long."""
_CANVAS_SHAPE = 2.5
"""About how many times wider than high the canvas is."""


@dataclass(eq=False)
class _Slot:
    """A place in a column: a box, or without a name, the lane of an arrow that passes by."""

    name: str | None
    height: float
    y: float = 0.0
    before: list["_Link"] = field(default_factory=list)
    after: list["_Link"] = field(default_factory=list)


_Link = tuple[float, _Slot, float]
"""The depth of a port below its slot's top, the slot at the arrow's other end, and the depth of the port there."""
_Columns = list[list[_Slot]]


def tidy_places(cards: Mapping[str, Card], arrows: Iterable[Arrow], graph: Graph) -> dict[str, Point]:
    turn = {name: at for at, name in enumerate(graph.in_order())}
    leaving: dict[str, list[Arrow]] = defaultdict(list)
    for arrow in arrows:
        if arrow.source in turn and turn[arrow.source] < turn[arrow.target]:  # not one that closes a cycle
            leaving[arrow.source].append(arrow)
    parts = []
    for names in graph.components():
        columns = _ordered(_in_columns(sorted(names, key=turn.__getitem__), cards, leaving))
        _align(columns)
        top = min(slot.y for column in columns for slot in column)
        parts.append(
            {
                slot.name: (at * COLUMN, round(slot.y - top))
                for at, column in enumerate(columns)
                for slot in column
                if slot.name is not None
            }
        )
    return _side_by_side(parts, cards)


def _in_columns(names: Sequence[str], cards: Mapping[str, Card], leaving: Mapping[str, list[Arrow]]) -> _Columns:
    """Each box stands right of all that it reads, and a source just left of its first reader."""
    depth = dict.fromkeys(names, 0)
    for arrow in (arrow for name in names for arrow in leaving[name]):
        depth[arrow.target] = max(depth[arrow.target], depth[arrow.source] + 1)
    for name in (name for name in names if depth[name] == 0):
        depth[name] = min((depth[arrow.target] for arrow in leaving[name]), default=1) - 1
    slots = {name: _Slot(name, cards[name].height) for name in names}
    columns: _Columns = [[] for _ in range(max(depth.values()) + 1)]
    for name in names:
        columns[depth[name]].append(slots[name])
        for arrow in leaving[name]:
            if len(passed := columns[depth[name] + 1 : depth[arrow.target]]) > _LONGEST_LANE:
                continue
            way = [(slots[name], cards[name].depth_of(arrow.output, is_output=True))]
            for column in passed:
                column.append(lane := _Slot(None, 0))
                way.append((lane, 0))
            way.append((slots[arrow.target], cards[arrow.target].depth_of(arrow.input, is_output=False)))
            for (left, start), (right, end) in pairwise(way):
                left.after.append((start, right, end))
                right.before.append((end, left, start))
    return columns


def _ordered(columns: _Columns) -> _Columns:
    """Sort each column by where its arrows come from, then by where they go, and keep the order that crosses least."""
    tried = []
    for column in columns:
        _stack(column)
    for sweep in range(2 * _SWEEPS):
        is_forward = sweep % 2 == 0
        for column in columns[1:] if is_forward else columns[-2::-1]:
            linked = [slot for slot in column if (slot.before if is_forward else slot.after)]
            centres = {it: fmean(far.y + at for _, far, at in (it.before if is_forward else it.after)) for it in linked}
            in_turn = iter(sorted(linked, key=centres.__getitem__))
            column[:] = [next(in_turn) if slot in centres else slot for slot in column]
            _stack(column)
        tried.append((sum(map(_crossings, columns)), [column.copy() for column in columns]))
    return min(tried, key=lambda it: it[0])[1]


def _stack(column: list[_Slot]) -> None:
    y = 0.0
    for slot in column:
        slot.y, y = y, y + slot.height + GAP


def _crossings(column: list[_Slot]) -> int:
    """How many pairs cross, of the arrows that leave a column."""
    count, ends = 0, list[float]()
    for _, end in sorted((slot.y + start, far.y + end) for slot in column for start, far, end in slot.after):
        count += len(ends) - bisect_right(ends, end)
        insort(ends, end)
    return count


def _align(columns: _Columns) -> None:
    """Make the arrows as level as the order allows, working outwards from the fullest column."""
    for column in columns:
        _stack(column)
    fullest = max(range(len(columns)), key=lambda at: columns[at][-1].y + columns[at][-1].height)
    for column in reversed(columns[:fullest]):
        _level(column, [slot.after for slot in column])
    for column in columns[fullest + 1 :]:
        _level(column, [slot.before for slot in column])


def _level(column: list[_Slot], links: list[list[_Link]]) -> None:
    """Shift the slots of a stacked column towards their links. Those that would overlap move as one run."""
    runs: list[tuple[list[_Slot], list[float]]] = []
    for slot, own in zip(column, links, strict=True):
        slots, shifts = [slot], [far.y + there - here - slot.y for here, far, there in own]
        while runs and not (shifts and runs[-1][1] and fmean(runs[-1][1]) <= fmean(shifts)):
            above, their_shifts = runs.pop()
            slots, shifts = above + slots, their_shifts + shifts
        runs.append((slots, shifts))
    for slots, shifts in runs:
        shift = fmean(shifts or [0])
        for slot in slots:
            slot.y += shift


def _side_by_side(parts: Sequence[Mapping[str, Point]], cards: Mapping[str, Card]) -> dict[str, Point]:
    """The parts in rows, of the length at which the whole flow can be drawn largest."""
    sizes = [
        (max(x for x, _ in part.values()) + COLUMN, max(y + cards[name].height for name, (_, y) in part.items()) + GAP)
        for part in parts
    ]

    def in_rows(length: float) -> tuple[float, list[Point]]:
        corners, x, y, right, bottom = list[Point](), 0.0, 0.0, 0.0, 0.0
        for width, height in sizes:
            if x + width > length:
                x, y = 0, bottom
            corners.append((x, y))
            x += width
            right, bottom = max(right, x), max(bottom, y + height)
        return max(right, bottom * _CANVAS_SHAPE), corners

    lengths = range(_MOST_COLUMNS * COLUMN, 0, -COLUMN)
    _, corners = min(map(in_rows, lengths), key=lambda it: it[0])
    return {
        name: (left + x, top + y)
        for part, (left, top) in zip(parts, corners, strict=True)
        for name, (x, y) in part.items()
    }
