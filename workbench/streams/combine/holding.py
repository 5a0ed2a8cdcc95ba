"""Rows that wait for earlier ones, and are let go in order of time."""

from dataclasses import replace
from typing import Annotated, Any

import numpy as np

from workbench.core.base.kernels import Ints
from workbench.core.base.state import Field, after_restore, insist, stateful
from workbench.core.box.box import total_bytes
from workbench.core.rows.batch import Batch, Stream, are_consecutive, by_position
from workbench.core.rows.columns import BEFORE_ALL_TIME
from workbench.core.rows.lateness import NO_SILENCE, SECOND, Leaps, Silence, no_leaps
from workbench.core.rows.timeline import times_of

_WITNESSES = 3
_FAR, _DAY = 600 * SECOND, 86_400 * SECOND


def holding_of(runs: list[Any], latest: int) -> dict[str, Any]:
    """The state of a `Holding`, for upgrades."""
    times = dict.fromkeys(("frontier", "reached", "marked"), BEFORE_ALL_TIME) | {"latest": latest, "learnt": 0}
    return {"holding/1": times | {"runs": runs, "rows": 0, "silence": NO_SILENCE, "leaps": no_leaps(_WITNESSES)}}


@stateful("holding")
class Holding:
    """A row is let go once time is `lateness` past it, or never if that is None. One that is later goes at once.

    On a live stream, silence moves time on too, and a lone time far ahead does not. The lateness grows to twice the
    worst disorder, up to `most`. With `most_rows`, no row waits for over twice so many others, unless it is far ahead.
    """

    _latest: Annotated[int, Field("latest", least=BEFORE_ALL_TIME)]
    frontier: Annotated[int, Field("frontier", least=BEFORE_ALL_TIME)]
    """The time up to which rows are let go."""
    _reached: Annotated[int, Field("reached", least=BEFORE_ALL_TIME)]
    """How far silence has moved time."""
    _learnt: Annotated[int, Field("learnt")]
    _rows: Annotated[int, Field("rows")]
    _marked: Annotated[int, Field("marked", least=BEFORE_ALL_TIME)]
    """The latest time at the last multiple of `most_rows`."""
    _silence: Annotated[Silence, Field("silence")]
    _leaps: Annotated[Leaps, Field("leaps")]

    def __init__(
        self, stream: Stream, column: str | None, lateness: int | None, *, most: int = 0, most_rows: int = 0
    ) -> None:
        self._stream, self._column, self._least, self._most, self._most_rows = stream, column, lateness, most, most_rows
        self.runs: list[Batch] = []
        """Each is sorted, with its rows' times for positions, and is less than half as long as the one before."""
        self._latest = self.frontier = self._reached = self._marked = BEFORE_ALL_TIME
        self._learnt = self._rows = 0
        self._silence, self._leaps = Silence(), Leaps(max(_FAR, most, 10 * (lateness or 0)), _WITNESSES)

    @property
    def _saved_runs(
        self,
    ) -> Annotated[list[tuple[int, Batch]], Field("runs", least=BEFORE_ALL_TIME, schema=lambda it: it._stream.schema)]:
        """Each run's first time, and the run with its times counted from that, since no position may be negative."""
        return [(int(run.position[0]), replace(run, position=run.position - run.position[0])) for run in self.runs]

    @_saved_runs.setter
    def _saved_runs(self, runs: list[tuple[int, Batch]]) -> None:
        self.runs = [replace(run, position=first + run.position) for first, run in runs]

    @after_restore
    def _check(self) -> None:
        insist([are_consecutive([run]) and run.fits(self._stream) for run in self.runs], "runs")

    def __len__(self) -> int:
        return sum(map(len, self.runs))

    @property
    def nbytes(self) -> int:
        return total_bytes(*self.runs)

    @property
    def lateness(self) -> int:
        return max(self._least or 0, self._learnt)

    def add(self, batch: Batch) -> tuple[Ints, Ints]:
        """Returns how far each row is behind the newest, and the same of those that are too late to be put in order."""
        times = believed = times_of(batch, self._column)
        if self._stream.live and (self._column or not self._stream.by_arrival):
            believed = np.where(self._leaps.doubts(times, moves_on=True), BEFORE_ALL_TIME, times)
        latest = np.maximum.accumulate(np.maximum(believed, self._latest))
        now = np.maximum(latest, self._reached)
        times, self._latest = np.where(times == BEFORE_ALL_TIME, now, times), int(latest[-1])
        behind, places = now - times, times
        if self._least is not None:
            places = np.maximum(times, self._frontiers(latest, behind))
        parts = [replace(batch, position=places)]
        while self.runs and len(self.runs[-1]) < 2 * sum(map(len, parts)):
            parts.insert(0, self.runs.pop())
        self.runs.append(by_position(parts))
        self._silence.end()
        return latest - times, behind[places > times]

    def hear(self, stamp: int) -> None:
        """The last row's time is believed if no other comes in time to gainsay it, unless it is still to come."""
        silence, leaps, latest = self._silence.hear(stamp), self._leaps, self._latest
        slack = _DAY if latest == BEFORE_ALL_TIME else leaps.far  # the times may be those of another zone
        if silence >= self.lateness and leaps.recent[-1] <= stamp + slack:
            latest = max(latest, int(leaps.recent[-1]))
        if latest > BEFORE_ALL_TIME:
            self._reached = max(self._reached, latest + silence)
            self.frontier, leaps.floor = (
                max(self.frontier, self._reached - self.lateness),
                max(leaps.floor, self._reached),
            )

    def release(self, *, is_all: bool = False) -> Batch | None:
        halves = [(run, run.part(0, 0)) if is_all else run.split(self.frontier + 1) for run in self.runs]
        self.runs, due = [later for _, later in halves if len(later)], [now for now, _ in halves if len(now)]
        return by_position(due) if due else None

    def _frontiers(self, latest: Ints, behind: Ints) -> Ints:
        lessons = np.where(behind <= self._most, 2 * np.clip(behind, 0, self._most // 2), 0)
        lateness = np.maximum.accumulate(np.maximum(lessons, self.lateness))
        frontiers = np.maximum(latest - lateness, self.frontier)
        for at in range(-self._rows % self._most_rows, len(latest), self._most_rows) if self._most_rows else ():
            frontiers[at], self._marked = max(frontiers[at], self._marked), int(latest[at])
        frontiers = np.maximum.accumulate(frontiers)
        self._rows, self._learnt, self.frontier = self._rows + len(latest), int(lateness[-1]), int(frontiers[-1])
        return frontiers
