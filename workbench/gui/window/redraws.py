"""Redrawing a running flow one piece at a time, so that no pause is long and the engine keeps most of the GIL."""

import time
from collections import deque
from collections.abc import Callable, Iterable

from PySide6.QtCore import QObject, QTimer

Redraw = Callable[[], None]

_SHORTEST_MS, _LONGEST_MS = 60, 400
_SHARE = 0.035
"""The largest share of the time to spend on drawing while the engine is saturated."""
_SLOWING = 1.3
"""Ticks grow apart by at most this factor each, so the charts stay lively through a short burst."""


class RedrawLoop(QObject):
    """Redraws one piece at each tick of a timer, and asks for the pieces afresh after the last."""

    def __init__(
        self, parent: QObject, pieces: Callable[[], Iterable[Redraw]], is_engine_busy: Callable[[], bool]
    ) -> None:
        super().__init__(parent)
        self._pieces, self._is_engine_busy = pieces, is_engine_busy
        self._left: deque[Redraw] = deque()
        self._worked = self._cost = 0.0
        self._timer = QTimer(self)
        self._timer.timeout.connect(self._redraw_next)

    def start(self) -> None:
        self._left.clear()
        self._worked, self._cost = time.thread_time(), 0.0
        self._timer.start(_SHORTEST_MS)

    def stop(self) -> None:
        self._timer.stop()

    def _redraw_next(self) -> None:
        """Redraw the next piece. A tick's cost is all of this thread's work since the last, as painting comes later."""
        worked = time.thread_time()
        self._worked, self._cost = worked, 0.7 * self._cost + 0.3 * (worked - self._worked)
        wanted = 1000 * self._cost / _SHARE if self._is_engine_busy() else 0
        self._timer.setInterval(round(min(max(wanted, _SHORTEST_MS), _SLOWING * self._timer.interval(), _LONGEST_MS)))
        if not self._left:
            self._left.extend(self._pieces())
        if self._left:
            self._left.popleft()()
