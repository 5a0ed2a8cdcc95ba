"""The interface between an engine and the other engines that share its flow.

Every engine has a node for every box, so that all of them wire, halt and edit the graph alike. The node of a box that
runs elsewhere is a proxy. The engine calls `Peers`, always on its own thread and never inside a box.

The other way, whoever implements `Peers` may read any node, and may call `Node.block` and the engine's public methods.
Those under "For peers" in `Engine` exist for that alone.
"""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

from workbench.core.box.box import Batches
from workbench.core.box.source import Source
from workbench.core.engine.node import Node

if TYPE_CHECKING:
    from workbench.core.engine.intake import Inlet


class Delivery(NamedTuple):
    """What one step of a remote box gave. The times are on this engine's clock."""

    batches: Batches
    frontiers: Mapping[str, int]
    sent: float
    due: float
    arrived: float
    is_last: bool
    has_retired: bool
    """The box has retired after an edit, and the delivery brings nothing else."""


class Peers:
    """This base class is for an engine that runs its whole flow, and so has no proxies."""

    lag = 0.0
    """The seconds by which the other engines are behind. Paced sources make larger batches for their sake too."""

    def is_local(self, name: str) -> bool:
        """Whether the box of this name is to run on this engine."""
        return True

    def on_added(self, node: Node) -> None:
        """A box of the plan has been given a node. The first calls come from within the engine's constructor."""

    def on_retired(self, node: Node) -> None:
        """A node is leaving the graph. It may be one that played the past, of which `on_added` was never told."""

    def before_step(self, inlets: Sequence["Inlet"]) -> None:
        """The time to block and unblock nodes. A proxy without one of the `inlets` will never be read again."""

    def send(self, node: Node, output: Batches, due: float) -> None:
        """A local node has taken a step or has ended, and its local readers are about to get this output."""

    def source_for(self, proxy: Node) -> Source[Any]:
        """A source by which the intake can tell when the proxy has a delivery, and how urgently. It is never read."""
        raise NotImplementedError

    def receive(self, proxy: Node) -> Delivery:
        """The proxy's next delivery, which its source has said is ready."""
        raise NotImplementedError

    def barred(self, held: set[Node], awaited: set[Node], is_shut: bool) -> set[Node]:
        """The sources and proxies whose rows would only pile up, and that are not to be read on demand just now.

        A merge on this engine holds rows of the `held` nodes, and waits for rows of the `awaited`.
        While the intake `is_shut`, only proxies are read, so that the queues of every engine drain.
        """
        return held - awaited


NO_PEERS = Peers()
