"""A node's place in the graph."""

from collections.abc import Collection, Iterable
from typing import TYPE_CHECKING, NamedTuple

if TYPE_CHECKING:
    from workbench.core.engine.node import Node

FROM_DISK = -1
"""The `generation` of an edge that brings the past, which goes before any other edge."""


class Edge(NamedTuple):
    """The way to an input port of a node. `generation` counts the edits that came before the edge was wired.

    The port of an edge that `is_parting` has a newer edge too, whose messages must wait until this one has ended.
    """

    node: "Node"
    port: str
    generation: int = 0
    is_parting: bool = False


class Edges:
    """`writers` has the node behind each input port, and `readers` the edges from each output port."""

    def __init__(self, outputs: Iterable[str]) -> None:
        self.rank = 0
        """The node's topological position."""
        self.ancestors: list[Node] = []
        self.writers: dict[str, Node] = {}
        self.readers: dict[str, list[Edge]] = {port: [] for port in outputs}

    @property
    def outgoing(self) -> list[Edge]:
        return [edge for edges in self.readers.values() for edge in edges]

    @property
    def is_leaf(self) -> bool:
        """Nothing reads the node, so response time is measured there."""
        return not any(self.readers.values())

    def set_rank(self, rank: int) -> None:
        self.rank = rank

    def set_upstream(self, ancestors: list["Node"], writers: dict[str, "Node"]) -> None:
        self.ancestors, self.writers = ancestors, writers

    def add_reader(self, output: str, edge: Edge) -> None:
        self.readers[output].append(edge)

    def drop_readers(self, gone: Collection["Node"]) -> None:
        for edges in self.readers.values():
            edges[:] = [edge for edge in edges if edge.node not in gone]

    def drop_all_readers(self) -> None:
        self.readers = {port: [] for port in self.readers}

    def mark_parting(self) -> list[Edge]:
        """The node is retiring. Returns its edges to the nodes that stay, which are now parting."""
        for edges in self.readers.values():
            edges[:] = [edge._replace(is_parting=not edge.node.is_retiring) for edge in edges]
        return [edge for edge in self.outgoing if edge.is_parting]
