"""Rules as a network of named items, laid out once for the window and for pictures alike."""

import functools
import math
from collections.abc import Collection
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from workbench.core.base.figures import count, shortened
from workbench.core.base.kernels import Floats2, Ints
from workbench.core.box.reasons import Behind
from workbench.core.rows.columns import SIDES

MOST_ITEMS, MOST_RULES = 24, 40
LONGEST_NAME = 32

_MOST_TRIED, _FEW_RULES = 2000, 8
_MOST_HUBS, _LEAST_SPOKES = 3, 6
_CURVE_POINTS = 48


class Link(NamedTuple):
    """A rule and its items, by their places. Its `tails` meet at a point, from which `heads` go to its consequent.

    Its `width`, in points, follows its confidence.
    """

    rule: int
    starts: list[int]
    ends: list[int]
    width: float
    tails: list[Floats2]
    heads: list[Floats2]

    @property
    def is_joint(self) -> bool:
        return len(self.tails) + len(self.heads) > 2


class Ring(NamedTuple):
    """Items stand on a circle of radius 1, evenly from top to bottom on each side, so that no two names overlap.

    But the first few may be `hubs`, which share rules with many others, and stand down the middle.
    """

    items: list[str]
    places: Floats2
    hubs: int
    rules: pa.RecordBatch
    links: list[Link]


@dataclass(frozen=True)
class Network:
    """`rows` has rules, the strongest first. It draws the shortest of them, and among those the strongest.

    If it is `asked` about some items, they are only the rules that say what goes with those.
    """

    title: str
    rows: pa.RecordBatch
    behind: Behind | None = None
    asked: tuple[str, ...] = ()

    def table(self) -> pa.Table:
        return pa.Table.from_batches([self.rows])

    @property
    def caption(self) -> str:
        drawn, rules = len(self.ring.rules), count(len(self.rows), "rule")
        if self.asked:
            found = count(len(self.rows), "item") + (f", of which {drawn} are drawn" if drawn < len(self.rows) else "")
            return f"With {' and '.join(self.asked)}: {found if len(self.rows) else 'no rule says'}"
        return rules if drawn == len(self.rows) else f"{drawn} of {rules}: the shortest, and of those the strongest"

    def about(self, items: Collection[str]) -> "Network":
        """For each other item, the surest rule that leads to it from some of these, the surest first.

        A rule whose lift is 1 or less says that the item is no likelier for them, and is left out.
        """
        rows, (left, right) = self.rows, (self.rows.column(side) for side in SIDES)
        is_other = pc.invert(pc.is_in(left.flatten(), pa.array(list(items), pa.string())))
        fits = (_lengths(right) == 1) & (rows.column("lift").to_numpy() > 1)
        fits[pc.list_parent_indices(left).filter(is_other).to_numpy()] = False
        rows = rows.filter(pa.array(fits)).sort_by([("confidence", "descending")])
        firsts: dict[str, int] = {}
        for at, item in enumerate(rows.column(SIDES[1]).flatten().to_pylist()):
            if item not in items:
                firsts.setdefault(item, at)
        return Network(self.title, rows.take(np.array([*firsts.values()], np.int64)), self.behind, tuple(items))

    @functools.cached_property
    def ring(self) -> Ring:
        rules = self._drawn()
        sides = list(zip(*(rules.column(side).to_pylist() for side in SIDES), strict=True))
        hubs, places = _placed([[*left, *right] for left, right in sides])
        items, points, links = list(places), np.array([*places.values()]).reshape(-1, 2), []
        for rule, confidence in enumerate(rules.column("confidence").to_pylist()):
            starts, ends = ([items.index(it) for it in side] for side in sides[rule])
            links.append(Link(rule, starts, ends, 0.6 + 2.6 * confidence, *_curves(points[starts], points[ends])))
        return Ring(items, points, hubs, rules, links)

    def _drawn(self) -> pa.RecordBatch:
        """A rule of three items or more is hard to follow, so among many it must bring a new item."""
        sizes = sum(_lengths(self.rows.column(side)) for side in SIDES)
        order = np.arange(len(self.rows)) if self.asked else np.argsort(sizes, kind="stable")
        tried, chosen, met = self.rows.take(order[:_MOST_TRIED]), list[int](), set[str]()
        for at, (left, right) in enumerate(zip(*(tried.column(side).to_pylist() for side in SIDES), strict=True)):
            more = met | {*left, *right}
            is_clear = len(left) + len(right) == 2 or len(chosen) < _FEW_RULES or more != met
            if is_clear and len(chosen) < MOST_RULES and len(more) <= MOST_ITEMS:
                chosen, met = [*chosen, at], more
        return tried.take(np.array(chosen, np.int64))


def short_name(item: str) -> str:
    return shortened(item, LONGEST_NAME)


def _lengths(lists: pa.Array) -> Ints:
    return np.asarray(pc.list_value_length(lists))


def _placed(sets: list[list[str]]) -> tuple[int, dict[str, tuple[float, float]]]:
    """How many hubs there are, and the place of each item, the hubs first.

    Items that share rules stand together on the ring, at about the height of their hubs.
    """
    partners = {item: {it: None for own in sets if item in own for it in own} for each in sets for item in each}
    busiest = sorted(partners, key=lambda item: -len(partners[item]))[:_MOST_HUBS]
    hubs = [item for item in busiest if len(partners[item]) > _LEAST_SPOKES]
    hubs = hubs if len(partners) >= 3 * len(hubs) else []
    places = {hub: (0.0, 0.75 * y) for hub, y in zip(hubs, _heights(len(hubs)), strict=True)}
    groups: list[list[str]] = []
    for item in partners:
        if item not in hubs and not any(item in group for group in groups):
            groups.append(group := [item])
            for member in group:
                group += [it for it in partners[member] if it not in hubs and it not in group]

    def height(group: list[str]) -> float:
        heights = [places[it][1] for item in group for it in partners[item] if it in hubs]
        return sum(heights) / len(heights) if heights else -1.0

    sides, most = (list[str](), list[str]()), (len(partners) - len(hubs) + 1) // 2
    for group in sorted(groups, key=height, reverse=True):
        shorter, longer = sorted(sides, key=len)
        room = most - len(shorter)
        shorter += group[:room]
        longer += group[room:]
    for side, sign in zip(sides, (-1, 1), strict=True):
        places |= {item: (sign * math.sqrt(1 - y * y), y) for item, y in zip(side, _heights(len(side)), strict=True)}
    return len(hubs), places


def _heights(items: int) -> list[float]:
    return [1 - (2 * at + 1) / items for at in range(items)]


def _curves(starts: Floats2, ends: Floats2) -> tuple[list[Floats2], list[Floats2]]:
    if len(starts) == len(ends) == 1:
        whole = _curve(starts[0], ends[0])
        return [whole[: _CURVE_POINTS // 2 + 1]], [whole[_CURVE_POINTS // 2 :]]
    joint = 0.7 * (0.7 * starts.mean(axis=0) + 0.3 * ends.mean(axis=0))
    return [_curve(it, joint) for it in starts], [_curve(joint, it) for it in ends]


def _curve(start: Floats2, end: Floats2) -> Floats2:
    """It keeps to its right, so that a rule and its reverse can both be seen. Along the ring it bends inwards."""
    (across, up), bend = end - start, (start + end) / 2
    if min(math.hypot(*start), math.hypot(*end)) > 0.99:
        bend = bend * max(0.45, 0.9 - 0.4 * math.hypot(across, up))
    bend = bend + 0.07 * np.array([up, -across]) / (math.hypot(across, up) or 1)
    along = np.linspace(0, 1, _CURVE_POINTS + 1)[:, None]
    return np.asarray((1 - along) ** 2 * start + 2 * along * (1 - along) * bend + along**2 * end)
