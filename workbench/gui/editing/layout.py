"""Places for boxes that have none."""

from workbench.catalog import catalog_of
from workbench.core.flow.flow import Flow

COLUMN, ROW = 240, 140
NEAR_X, NEAR_Y = COLUMN - 40, ROW - 20
"""Boxes closer than this both ways are in each other's way."""


def laid_out(flow: Flow) -> Flow:
    """The flow with a place for every box. A new place is right of what the box reads, at the first free height."""
    unplaced = {name for name in flow.boxes if name not in flow.canvas}
    if not unplaced:
        return flow
    graph = flow.graph(catalog_of(flow))
    placed = {name: at for name, at in flow.canvas.items() if name in flow.boxes}
    for name in filter(unplaced.__contains__, graph.in_order()):
        x, y = max((placed[source] for source in graph.writers(name) if source in placed), default=(-COLUMN, 0))
        x += COLUMN
        neighbours = [other_y for other_x, other_y in placed.values() if abs(x - other_x) < NEAR_X]
        while any(abs(y - other_y) < NEAR_Y for other_y in neighbours):
            y += ROW
        placed[name] = (x, y)
    return flow.with_positions({name: at for name, at in placed.items() if name in unplaced})
