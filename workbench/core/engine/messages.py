"""What passes from node to node, and the order in which it is taken."""

from collections.abc import Callable
from typing import NamedTuple

from workbench.core.engine.queues import QueuedBatch

Stamp = tuple[int, ...]
"""The number of the newest arrival that a piece of work waited for.

When a box spreads its work over several steps, each later step extends the stamp, in such a way that everything
downstream of one step sorts before the next. So a large result drains as it is made.
"""

Key = tuple[Stamp, int]
"""A stamp and the number of a box, which is topological until an edit. FIFO is the order of keys."""


class EdgeMessage(NamedTuple):
    """A batch, or just a frontier. `due` is when its rows were due, and `arrived` when the arrival behind them was.

    A message with a `callback` is not for the box. The callback runs once the box has dealt with all earlier messages.
    """

    payload: QueuedBatch | None
    frontier: int
    due: float
    arrived: float
    callback: Callable[[], None] | None = None
    heartbeat: int = 0
    """That of a live source, which follows the batch."""


class Task(NamedTuple):
    """A message in a node's inbox. Tasks sort in the order in which the node must take them."""

    stamp: Stamp
    port_rank: int
    serial: int
    port: str
    message: EdgeMessage
