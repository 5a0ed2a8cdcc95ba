"""Which box reads which. networkx is slow to import, so that waits until a graph is needed."""

from collections.abc import Iterable, Iterator


class Graph:
    """Edges to or from a box that is not among `boxes` are left out."""

    def __init__(self, boxes: Iterable[str], edges: Iterable[tuple[str, str]]) -> None:
        import networkx

        self._nx, self._graph = networkx, networkx.DiGraph()
        self._place = {name: index for index, name in enumerate(boxes)}
        self._graph.add_nodes_from(self._place)
        self._graph.add_edges_from(edge for edge in edges if self._place.keys() >= set(edge))

    def writers(self, box: str) -> set[str]:
        return set(self._graph.predecessors(box))

    def readers(self, box: str) -> set[str]:
        return set(self._graph.successors(box))

    def upstream(self, box: str) -> set[str]:
        return self._nx.ancestors(self._graph, box)

    def downstream(self, box: str) -> set[str]:
        return self._nx.descendants(self._graph, box)

    def in_order(self) -> list[str]:
        """Each box after those that it reads, unless they share a cycle, and otherwise in the order given."""
        groups = self._nx.condensation(self._graph)
        members = {group: sorted(names, key=self._place.__getitem__) for group, names in groups.nodes("members")}
        order = self._nx.lexicographical_topological_sort(groups, lambda group: self._place[members[group][0]])
        return [name for group in order for name in members[group]]

    def components(self) -> list[set[str]]:
        """The groups of boxes that arrows join, in the order of their first boxes."""
        groups = self._nx.weakly_connected_components(self._graph)
        return sorted(groups, key=lambda group: min(map(self._place.__getitem__, group)))

    def cycles(self) -> Iterator[tuple[set[str], list[str]]]:
        """Each group of boxes that all lead to each other, with one cycle through it."""
        for group in self._nx.strongly_connected_components(self._graph):
            start = min(group)
            if len(group) > 1 or self._graph.has_edge(start, start):
                yield group, [edge[0] for edge in self._nx.find_cycle(self._graph.subgraph(group), start)]
