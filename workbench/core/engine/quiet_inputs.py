"""Noticing that a box holds rows only for a live input that has nothing to give."""

from collections.abc import Iterable, Sequence

from workbench.core.box.params import QUIET_FIELD
from workbench.core.box.roles import Connects, as_role
from workbench.core.engine.intake import Inlet
from workbench.core.engine.node import Node

PATIENCE = 0.3
"""For so many seconds, an input that has no rows ready may only be between two deliveries of a backlog."""


class QuietInputs:
    """Only a box that goes by time unasked stops waiting. Inputs that all have rows are still merged by time."""

    def __init__(self) -> None:
        self._since: dict[tuple[Node, str], float] = {}

    def overdue(self, nodes: Iterable[Node], inlets: Sequence[Inlet], now: float) -> list[tuple[Node, str]]:
        """Call this at each tick, for the ports that have been waited for long enough."""
        quiet = [(node, port) for node in nodes if _may_pass_over(node) for port in node.merge.awaited()]
        self._since = {it: self._since.get(it, now) for it in quiet if _is_quiet(*it, inlets, now)}
        return [it for it, since in self._since.items() if now - since >= PATIENCE]


def _may_pass_over(node: Node) -> bool:
    params = node.box.params
    return node.box.order.by == "time" and not (getattr(params, "order", None) or getattr(params, QUIET_FIELD, False))


def _is_quiet(node: Node, port: str, inlets: Sequence[Inlet], now: float) -> bool:
    lineage, stream = node.edges.writers[port].lineage, node.box.site.inputs.get(port)
    if stream is None or not stream.live or node.inbox.rows_on[port] or any(it.key for it in lineage):
        return False
    own = [inlet for inlet in inlets if inlet.node in lineage]
    return all(inlet.ready > now and as_role(inlet.source, Connects).link != "connecting" for inlet in own)
