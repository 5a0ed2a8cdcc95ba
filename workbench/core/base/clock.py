"""The clock of a run, which stands still while that is paused."""

import time


class PausableClock:
    def __init__(self) -> None:
        self._paused_at: float | None = None
        self._paused_for = 0.0

    def __call__(self) -> float:
        return (time.perf_counter() if self._paused_at is None else self._paused_at) - self._paused_for

    @property
    def is_paused(self) -> bool:
        return self._paused_at is not None

    def set_paused(self, paused: bool) -> None:
        if paused and self._paused_at is None:
            self._paused_at = time.perf_counter()
        elif not paused and self._paused_at is not None:
            self._paused_for += time.perf_counter() - self._paused_at
            self._paused_at = None
