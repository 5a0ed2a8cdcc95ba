"""When a paced source's rows are due. Pacing changes when rows come, never which."""

import math
import random
from typing import Any

from workbench.core.base.errors import BoxError
from workbench.core.box.params import Params, at_most_one, param

TICK = 0.01
"""A paced source delivers what has come this often, in seconds, while the flow keeps up."""

_LONGEST_TICK = 0.25

_PROBE_SECONDS = 0.5
_MEMORY = 0.85
"""The share of its old value that the measured cost of a row keeps at each batch."""


def seconds_param(*, live: bool = False) -> Any:
    return param(None, "The stream ends after this long.", above=0, null="no time limit", rare=True, live=live)


def worker_param() -> Any:
    return param(None, "On a cluster: the name or host of the worker to run on.", null="any", rare=True)


class PacedParams(Params):
    """The parameters of a source whose rows can be made to come at any pace."""

    rate: float | None = param(
        None,
        "How fast rows come.",
        unit="rows/s",
        least=0.000001,
        most=10**9,
        null="as fast as the flow takes them",
        live=True,
    )
    load: float | None = param(
        None,
        "Sets the rate to this multiple of what the flow is measured to manage. Above 1, a backlog builds.",
        least=0.001,
        most=100,
        null="use rate",
        live=True,
        rare=True,
    )
    burst: float | None = param(
        None,
        "Rows come in bursts this long, with gaps between.",
        unit="seconds",
        least=0.001,
        most=10**9,
        null="steady",
        live=True,
        rare=True,
    )
    gap: float = param(
        1.0,
        "The mean gap between bursts. Gaps are Gaussian.",
        unit="seconds",
        least=0,
        most=10**9,
        rare=True,
        live=True,
    )
    gap_deviation: float = param(
        0.2, "The standard deviation of the gaps.", unit="seconds", least=0, most=10**9, rare=True, live=True
    )
    seconds: float | None = seconds_param(live=True)
    can_wait: bool = param(
        True,
        "Over the queue budget, hold its rows back. Otherwise they come on time, like a feed's, and spill to disk.",
        rare=True,
        live=True,
    )
    worker: str | None = worker_param()


def check_pace(params: PacedParams) -> None:
    at_most_one(params, "rate", "load")
    if params.burst is not None and params.rate is None and params.load is None:
        raise BoxError("bursts need a rate or a load", "burst")


class Pace:
    """The timetable of one source: `rows` are due at `due`, in seconds from the start. None means on demand.

    The timetable does not depend on when the engine looks at it, so a busy engine finds a backlog. With `load`, the
    source first runs on demand for half a second to measure the flow, and then keeps to the latest measure.
    """

    def __init__(self, params: PacedParams, batch_rows: int, seed: int) -> None:
        self._params = params
        self.batch_rows = batch_rows
        """The most in a batch. A change applies from the next delivery."""
        self.may_gather = params.load is None
        """Larger batches would change the capacity that a `load` follows."""
        self._random = random.Random(seed)
        self._rate = params.rate
        self._start = 0.0
        self._sent = 0
        self.tick = TICK
        self._first_read = math.inf
        self._spell = params.burst or 1.0
        """The seconds from `_start` to the end of the burst, or of a stretch of a steady stream."""
        self._recent_rows = self._recent_seconds = 0.0
        self.due: float | None = None
        self.rows = batch_rows if params.load is None else min(batch_rows, 1024)
        if self._rate is not None:
            self._schedule(self._rate)

    def begin_at(self, now: float) -> None:
        self._start = now
        if self._rate is not None:
            self._schedule(self._rate)

    def gather(self, until: float) -> None:
        """Add to the next delivery the later ones that are due by then, as far as a batch and the burst allow."""
        if self._rate is not None and self.due is not None:
            deliveries = min(1 + int((until - self.due) * self._rate / self.rows), self.batch_rows // self.rows)
            self.rows = min(max(1, deliveries) * self.rows, self._spell_rows(self._rate) - self._sent)

    def span(self, rows: int) -> float | None:
        """The seconds in which these rows came, if the timetable says."""
        return None if self._rate is None else max(1, rows) / self._rate

    def delivered(self, rows: int, lag: float) -> None:
        """Move on by `rows`. When the flow lags, batches grow, since large ones cost less a row.

        With `load` they do not, because that would change the capacity that it follows.
        """
        self.tick = TICK if self._params.load else min(max(TICK, lag / 2), _LONGEST_TICK)
        if self._rate is None:
            self.rows = self.rows if self._params.load else self.batch_rows
            return
        self._sent += rows
        if self._sent >= self._spell_rows(self._rate):
            self._start += self._sent / self._rate + self._gap()
            self._sent, self._spell = 0, self._params.burst or 1.0
        self._schedule(self._rate)

    def measured(self, rows: int, seconds: float, now: float) -> None:
        """The rows just delivered should cost the flow this many seconds, by which a `load` sets the rate."""
        assert self._params.load is not None
        self._recent_rows = _MEMORY * self._recent_rows + rows
        self._recent_seconds = _MEMORY * self._recent_seconds + seconds
        self._first_read = min(self._first_read, now)
        rate = self._params.load * max(self._recent_rows, 1) / max(self._recent_seconds, 1e-6)
        if self._rate is not None:
            elapsed, self._sent = self._sent / self._rate, 0
            self._start, self._spell = self._start + elapsed, self._spell - elapsed
        elif now >= self._first_read + _PROBE_SECONDS:
            self._start = now + self._gap() / 2
        else:
            self.rows = min(2 * self.rows, self._batch_size(rate))
            return
        self._rate = rate
        self._schedule(rate)

    def _gap(self) -> float:
        params = self._params
        return 0.0 if params.burst is None else max(0.0, self._random.gauss(params.gap, params.gap_deviation))

    def _spell_rows(self, rate: float) -> int:
        return max(1, round(rate * self._spell))

    def _batch_size(self, rate: float) -> int:
        return max(1, min(self.batch_rows, int(rate * self.tick)))

    def _schedule(self, rate: float) -> None:
        self.rows = min(self._batch_size(rate), self._spell_rows(rate) - self._sent)
        self.due = self._start + (self._sent + self.rows - 1) / rate
