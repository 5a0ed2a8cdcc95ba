"""What each k would cost in response time and save in memory or work, on the load that a run has lately had."""

import time
import warnings
from collections.abc import Generator, Sequence
from dataclasses import dataclass

from workbench.core.engine.engine import Engine
from workbench.core.engine.parking import LEAST_BACKLOG
from workbench.core.engine.scheduler import reach_of
from workbench.core.flow.flow import Policy
from workbench.core.run.replay import MOST_STEPS, Load, Outcome, Recorder, replay

KS = (0, 1, 3, 10, 20, 40, 80, 160, 320, 640, 1000)
_WORTHWHILE, _TRIFLE = 0.05, 100_000
"""A smaller share of the queues or of the work, or fewer bytes, is not worth waiting for."""

_LEAST_REST, _REST_FOR_WORK = 1.5, 6
"""The rest between forecasts: this many seconds, or this many times as long as the last one took to work out."""

_CALM_REST_FOR_WORK, _CALM_SECONDS = 50, 0.1
"""While k is set and the engine is never busy for this long, forecasts are rarer, or they would use what k saves."""

_FIRST_STEPS, _FIRST_KS = 600, (0, 10, 160, 1000)
"""While there is no forecast of the present load, one is made from so few batches and values of k, to have it soon."""

_SLICE, _BUSY_GAP = 0.002, 0.06
"""A forecast is worked on for this long at a time, and if the engine is never idle, this far apart."""


@dataclass(frozen=True)
class Forecast:
    """An outcome for some of `KS`, with the first and the last."""

    outcomes: tuple[Outcome, ...]

    @property
    def helps(self) -> bool:
        return self.best().k > 0

    @property
    def saves_memory(self) -> bool:
        return self._least_memory(self.outcomes).k > 0

    def best(self, within: float = float("inf")) -> Outcome:
        """The least k that saves about as much as any whose worst response is `within` these seconds, or else 0.

        What is to be saved is memory if any can be, and otherwise work.
        """
        allowed = [outcome for outcome in self.outcomes if outcome.worst_response <= within] or [self.outcomes[0]]
        if self.saves_memory:
            return self._least_memory(allowed)
        enough = min(outcome.work for outcome in allowed) + _WORTHWHILE * self.outcomes[0].work
        return next(outcome for outcome in allowed if outcome.work <= enough)

    def _least_memory(self, allowed: Sequence[Outcome]) -> Outcome:
        least = min(outcome.peak_queue_bytes for outcome in allowed)
        enough = least + max(_WORTHWHILE * self.outcomes[0].peak_queue_bytes, _TRIFLE)
        return next(outcome for outcome in allowed if outcome.peak_queue_bytes <= enough)


def forecast(load: Load, k: int, policy: Policy, ks: Sequence[int] = KS) -> Generator[None, None, Forecast]:
    """`k` is the run's own. A backlog older than the replay can explain is added to every response.

    It is added to the queues too, less the share that each k would park.
    """
    fifo = yield from replay(load, 0, policy)
    greatest, outcomes = (yield from replay(load, ks[-1], policy)), [fifo]
    for each in ks[1:-1]:  # if the greatest k finds no use, no other does
        outcomes.append(fifo._replace(k=each) if greatest[1:] == fifo[1:] else (yield from replay(load, each, policy)))
    outcomes.append(greatest)
    if load.backlog > max(LEAST_BACKLOG, fifo.peak_queue_bytes):
        unexplained = load.backlog - fifo.peak_queue_bytes
        outcomes = [
            o._replace(peak_queue_bytes=o.peak_queue_bytes + round(unexplained * (1 - reach_of(o.k)))) for o in outcomes
        ]
    older = max(0.0, load.waited - max(outcome.worst_response for outcome in outcomes if outcome.k <= k))
    return Forecast(
        tuple(
            o._replace(mean_response=o.mean_response + older, worst_response=o.worst_response + older) for o in outcomes
        )
    )


class Forecaster:
    """Keeps `latest` up to date in the engine's spare time. On a thread, it would take the GIL in mid-burst."""

    def __init__(self, engine: Engine) -> None:
        self.latest: Forecast | None = None
        self._engine, self._recorder = engine, Recorder(engine)
        self._work: Generator[None, None, Forecast] | None = None
        self._due, self._spent, self._worked_at = _LEAST_REST, 0.0, 0.0
        self._idle_at = self._calm_until = 0.0
        self._is_hurried = False

    def use(self, spare: float) -> float:
        """Given how long the engine has nothing to do, returns how long it may now wait."""
        engine, began = self._engine, time.perf_counter()
        if engine.shedder.is_active:  # a replay would shed nothing, and so tell of another load
            self._finish(None)
        if self.latest and not self._is_hurried and self._is_outgrown(self.latest):
            self.latest = self.latest if self.latest.saves_memory else None  # or it would say that k is of no use
            self._is_hurried, self._work, self._due, self._calm_until = True, None, 0.0, 0.0
        if spare:
            self._idle_at = engine.now + spare
        if not engine.scheduler.k or engine.now > self._idle_at + _CALM_SECONDS:
            self._calm_until = 0.0
        if self._work is None and engine.now >= max(self._due, self._calm_until) and engine.response.rows:
            steps, ks = (_FIRST_STEPS, _FIRST_KS) if self._is_hurried or not self.latest else (MOST_STEPS, KS)
            load = self._recorder.recent(steps)
            self._work, self._spent = forecast(load, engine.scheduler.k, engine.scheduler.policy, ks), 0.0
        if self._work is None or (not spare and began < self._worked_at + _BUSY_GAP):
            return spare
        try:
            while time.perf_counter() < began + min(spare or _SLICE, _SLICE):
                next(self._work)
        except StopIteration as done:
            self._finish(done.value)
        except Exception as error:  # the run matters more than its forecast
            warnings.warn(f"cannot forecast k: {error!r}", stacklevel=1)
            self._finish(None)
        self._worked_at = time.perf_counter()
        self._spent += self._worked_at - began
        return min(max(0.0, spare - (self._worked_at - began)), _SLICE)

    def _is_outgrown(self, latest: Forecast) -> bool:
        """Whether it is of a far lighter load than the present."""
        waiting = self._engine.queue_bytes + self._engine.queues.parked
        return waiting > 3 * max(latest.outcomes[0].peak_queue_bytes, LEAST_BACKLOG)

    def _finish(self, found: Forecast | None) -> None:
        self.latest, self._work, self._is_hurried = found, None, False
        self._due = self._engine.now + max(_LEAST_REST, _REST_FOR_WORK * self._spent)
        if found is not None and not found.saves_memory:
            self._calm_until = self._engine.now + _CALM_REST_FOR_WORK * self._spent
