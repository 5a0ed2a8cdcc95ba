"""Places for boxes that have none."""

import networkx as nx

from workbench.catalog import CATALOG
from workbench.core.flow import Flow

COLUMN, ROW = 240, 140


def laid_out(flow: Flow) -> Flow:
    """Each box without a position goes right of what it reads, at the first free height."""
    unplaced = {name for name in flow.boxes if name not in flow.canvas}
    if not unplaced:
        return flow
    graph = nx.DiGraph()
    graph.add_nodes_from(flow.boxes)
    graph.add_edges_from((a.source, a.target) for a in flow.arrows(CATALOG) if a.source in flow.boxes)
    groups = nx.condensation(graph)  # a flow with a cycle must still be drawn
    order = {name: index for index, name in enumerate(flow.boxes)}
    placed = {name: at for name, at in flow.canvas.items() if name in flow.boxes}
    for group in nx.lexicographical_topological_sort(
        groups, lambda g: min(map(order.__getitem__, groups.nodes[g]["members"]))
    ):
        for name in sorted(groups.nodes[group]["members"] & unplaced, key=order.__getitem__):
            x, y = max(
                (placed[source] for source in graph.predecessors(name) if source in placed), default=(-COLUMN, 0)
            )
            x += COLUMN
            while any(
                abs(x - other_x) < COLUMN - 40 and abs(y - other_y) < ROW - 20 for other_x, other_y in placed.values()
            ):
                y += ROW
            placed[name] = (x, y)
    return flow.with_positions({name: at for name, at in placed.items() if name in unplaced})
