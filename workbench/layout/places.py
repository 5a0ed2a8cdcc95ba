"""Places for boxes that have none."""

from collections.abc import Mapping

from workbench.catalog import catalog_of
from workbench.core.flow.flow import Flow
from workbench.layout.cards import COLUMN, Card, Point, cards_of
from workbench.layout.tidy import tidy_places

ROW = 140
NEAR_X, NEAR_Y = COLUMN - 40, ROW - 20
"""Boxes closer than this both ways are in each other's way."""
_LEAST_GAP = 15


def laid_out(flow: Flow) -> Flow:
    """The flow with a place for every box.

    If no box has one, the whole flow is tidied. Otherwise a new place is right of what the box reads, at the first
    free height.
    """
    unplaced = {name for name in flow.boxes if name not in flow.canvas}
    if not unplaced:
        return flow
    graph, cards = flow.graph(catalog := catalog_of(flow)), cards_of(flow)
    if len(unplaced) == len(flow.boxes):
        return flow.with_positions(tidy_places(cards, flow.arrows(catalog), graph))
    placed = {name: at for name, at in flow.canvas.items() if name in flow.boxes}
    for name in filter(unplaced.__contains__, graph.in_order()):
        x, y = max((placed[source] for source in graph.writers(name) if source in placed), default=(-COLUMN, 0))
        placed[name] = _first_free((x + COLUMN, y), cards[name], placed, cards, ROW)
    return flow.with_positions({name: at for name, at in placed.items() if name in unplaced})


def moved_clear(flow: Flow, box: str) -> Flow:
    """The flow with a box moved down just far enough to cover no other."""
    cards, others = cards_of(flow), {name: at for name, at in flow.canvas.items() if name != box and name in flow.boxes}
    return flow.with_positions({box: _first_free(flow.canvas[box], cards[box], others, cards, _LEAST_GAP)})


def _first_free(start: Point, card: Card, placed: Mapping[str, Point], cards: Mapping[str, Card], step: int) -> Point:
    x, y = start
    neighbours = [(top, top + cards[name].height) for name, (left, top) in placed.items() if abs(x - left) < NEAR_X]
    for top, bottom in sorted(neighbours):
        while top - card.height - _LEAST_GAP < y < bottom + _LEAST_GAP:
            y += step
    return x, y
