"""Spending k under a light load: rows wait at their source, since much of what a small batch costs is fixed.

A row that is held comes later by the hold, and by the work on the rows that come meanwhile, which may go before it.
"""

from collections.abc import Sequence

from workbench.core.box.pacing import TICK
from workbench.core.engine.intake import Inlet
from workbench.core.engine.scheduler import Scheduler

LONGEST_HOLD = 0.5
"""In seconds, at the greatest k."""

ENOUGH_ROWS = 2000
"""Larger batches save little more, and take memory."""

_SHARE = 0.8
"""The rest of the allowance is kept for a backlog that may come."""


def plan_hold(inlets: Sequence[Inlet], scheduler: Scheduler) -> tuple[float, float]:
    """For an idle engine: how long rows may gather, and how much later that can make an output."""
    hold, busy, one_each = LONGEST_HOLD * scheduler.reach, 0.0, 0.0
    for inlet in inlets:
        if inlet.is_paced and (read := inlet.last_read) is not None:
            seconds = read.seconds + sum(nbytes * inlet.node.cost_onward(port) for port, nbytes in read.nbytes.items())
            busy, one_each = busy + seconds / read.span, one_each + seconds
            hold = min(hold, read.span * min(ENOUGH_ROWS, inlet.pace.batch_rows) / max(1, read.rows))
    hold = min(hold, (_SHARE * scheduler.allowance - one_each) / (1 + busy))
    return (hold, hold * (1 + busy) + one_each) if hold > 1.5 * TICK and busy < 1 else (0.0, 0.0)
