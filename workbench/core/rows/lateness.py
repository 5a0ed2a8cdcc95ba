"""How far time has got on a live stream, whose rows may pause, come out of order, or bear a wrong time."""

from typing import Annotated

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

from workbench.core.base.kernels import Ints
from workbench.core.base.state import AS_OPENED, Field, stateful
from workbench.core.rows.batch import Stream
from workbench.core.rows.columns import BEFORE_ALL_TIME

SECOND = 1_000_000
WEEK = 604_800 * SECOND


def usual_lateness(stream: Stream, slide: int) -> int:
    """How long to wait for the stragglers of a window, in microseconds. By arrival, only feeds can be out of step."""
    return SECOND // 2 if stream.by_arrival else min(max(slide // 2, 5 * SECOND), 60 * SECOND)


@stateful("silence")
class Silence:
    """How long no row has come, by the heartbeats. Time without those, as when a source is cut off, does not count."""

    _heard: Annotated[int, Field("heard")]
    _length: Annotated[int, Field("length")]

    def __init__(self) -> None:
        self.end()

    def end(self) -> None:
        self._heard = self._length = 0

    def hear(self, stamp: int) -> int:
        if self._heard:
            self._length += min(max(0, stamp - self._heard), SECOND)
        self._heard = max(self._heard, stamp)
        return self._length


NO_SILENCE = {"silence/1": {"heard": 0, "length": 0}}


@stateful("leaps")
class Leaps:
    """A time that is `far` ahead is doubted, until so many `witnesses` in a row, itself among them, are as far on."""

    recent: Annotated[Ints, Field("recent", shape=AS_OPENED, least=BEFORE_ALL_TIME)]
    """The times of the last rows that had one."""
    floor: Annotated[int, Field("floor", least=BEFORE_ALL_TIME)]
    """The latest time that is beyond doubt."""

    def __init__(self, far: int, witnesses: int) -> None:
        self.far, self.floor = far, BEFORE_ALL_TIME
        self.recent = np.full(witnesses - 1, BEFORE_ALL_TIME)

    def doubts(self, times: Ints, *, moves_on: bool) -> NDArray[np.bool_]:
        doubted, has_time = np.zeros(len(times), np.bool_), times != BEFORE_ALL_TIME
        if has_time.any():
            run = np.append(self.recent, own := times[has_time])
            lowest = np.minimum.reduce(list(sliding_window_view(run, len(own))))
            floors = np.maximum.accumulate(np.maximum(lowest, self.floor))
            doubted[has_time] = own > floors + self.far
            if moves_on:
                self.recent, self.floor = run[len(own) :].copy(), int(floors[-1])
        return doubted

    def believed(self, times: Ints) -> Ints:
        """Move on past these times, and leave out the doubted ones. The first of all has nothing to be ahead of."""
        if self.floor == BEFORE_ALL_TIME and len(times):
            self.floor = int(times[np.argmax(times != BEFORE_ALL_TIME)])
        return np.where(self.doubts(times, moves_on=True), BEFORE_ALL_TIME, times)


def no_leaps(witnesses: int) -> dict[str, object]:
    """For upgrades, as is NO_SILENCE."""
    return {"leaps/1": {"recent": np.full(witnesses - 1, BEFORE_ALL_TIME), "floor": BEFORE_ALL_TIME}}
