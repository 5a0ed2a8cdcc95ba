"""Spending k under a backlog: batches that must wait anyway do so on disk.

FIFO never does this work, so only idle time repays it. It is so cheap that a small k could park everything. To give
the whole range of k a use, the share of a backlog that is parked grows with k, and is all of it only at the greatest.
"""

from collections.abc import Callable

from workbench.core.engine.meter import Meter
from workbench.core.engine.node import Node
from workbench.core.engine.queues import Queues
from workbench.core.engine.scheduler import Scheduler

LEAST_BACKLOG = 200_000
"""Queues of fewer bytes are left in memory."""

_GUESS = (250_000, 0.001)
"""So many bytes are taken to need so many seconds to write, until that has been measured."""

_STRETCH = 0.8
"""Parking goes on down to this share of what may stay, since neighbouring batches may share their buffers."""

_RETRY_SECONDS = 1.0


class Parking:
    """`meter` has what writing costs, with bytes for rows. Reading back is taken to cost no more."""

    def __init__(self, queues: Queues, scheduler: Scheduler, clock: Callable[[], float]) -> None:
        self.meter = Meter()
        self.meter.record(*_GUESS, 1, 0, 1)
        self.least_backlog: float = LEAST_BACKLOG
        self._queues, self._scheduler, self._clock = queues, scheduler, clock
        self._backlog = 0
        """The most bytes that have waited since the engine was last idle."""
        self._failed_at = -_RETRY_SECONDS

    def rest(self) -> None:
        self._backlog = 0

    def park(self, head: Node) -> None:
        """Park the newest batches, as far as k asks and allows."""
        queues, scheduler = self._queues, self._scheduler
        self._backlog = max(self._backlog, queues.nbytes + queues.parked)
        stays = max(self.least_backlog, (1 - scheduler.reach) * self._backlog)
        if queues.nbytes <= stays or self._clock() < self._failed_at + _RETRY_SECONDS:
            return
        assert head.key is not None
        while queues.nbytes > _STRETCH * stays and (queued := queues.next_to_park(head.key[0][0])):
            expected = self.meter.cost(queued.nbytes)[1]
            if not scheduler.may_spend(head, 2 * expected, queued.nbytes):
                return
            began = self._clock()
            try:
                queues.park(queued, expected)
            except OSError:  # the rows are still in memory, as they would be at k = 0
                self._failed_at = began
                return
            seconds = self._clock() - began
            self.meter.record(queued.nbytes, seconds, queued.nbytes, 0, 1)
            scheduler.spend(seconds + expected)

    def fetch(self, node: Node) -> None:
        """Read back the node's next batch if it is parked, once for all its readers and at the cost of none."""
        if (queued := node.next_message.payload) is not None and (expected := queued.fetch_seconds) is not None:
            began = self._clock()
            self._queues.fetch(queued)
            self._scheduler.spend(self._clock() - began - expected)
