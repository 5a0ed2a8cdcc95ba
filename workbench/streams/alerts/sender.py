"""Delivering alerts on a thread of their own, so that a slow or absent receiver never holds up the flow."""

import threading
from collections import deque
from collections.abc import Callable, Iterable
from typing import Any

from workbench.core.base.errors import explain
from workbench.streams.feeds.web import Transient

MOST_WAITING = 1000
LONGEST_RETRY_SECONDS = 3600.0

Message = dict[str, Any]


class AlertSender:
    """Delivers in order. After a `Transient` error it tries again, once for each of `pauses`.

    If the receiver says how long to wait, it waits that long instead, as often as it is asked to, for up to an hour.
    """

    def __init__(self, deliver: Callable[[Message], None], pauses: Iterable[float] = ()) -> None:
        self.failed = self.refused = 0
        """`refused` found too many waiting. Only the engine's thread counts those."""
        self.error, self.is_retrying = "", False
        self._deliver, self._pauses = deliver, tuple(pauses)
        self._waiting: deque[Message] = deque()
        self._changed = threading.Condition()
        self._is_closed = False
        threading.Thread(target=self._run, name="alert sender", daemon=True).start()

    @property
    def waiting(self) -> int:
        return len(self._waiting)

    def pending(self) -> list[Message]:
        with self._changed:
            return list(self._waiting)

    def post(self, messages: list[Message]) -> None:
        with self._changed:
            self._waiting.extend(messages)
            self._changed.notify_all()

    def wait(self, seconds: float) -> None:
        with self._changed:
            self._changed.wait_for(lambda: not self._waiting, seconds)

    def close(self) -> None:
        with self._changed:
            self._is_closed = True
            self._changed.notify_all()

    def _run(self) -> None:
        while True:
            with self._changed:
                self._changed.wait_for(lambda: self._waiting or self._is_closed)
                if self._is_closed:
                    return
            is_delivered = self._try(self._waiting[0])
            with self._changed:
                self.failed, self.is_retrying = self.failed + (not is_delivered), False
                self._waiting.popleft()
                self._changed.notify_all()

    def _try(self, message: Message) -> bool:
        pauses, patience = iter(self._pauses), LONGEST_RETRY_SECONDS
        while True:
            try:
                self._deliver(message)
            except Exception as error:
                self.error, pause = explain(error), None
                if isinstance(error, Transient) and error.seconds is None:
                    pause = next(pauses, None)
                elif isinstance(error, Transient) and error.seconds is not None and patience > 0:
                    pause = min(max(error.seconds, *self._pauses[:1]), LONGEST_RETRY_SECONDS)
                    patience -= pause
                with self._changed:
                    self.is_retrying = pause is not None
                    if pause is None or self._changed.wait_for(lambda: self._is_closed, pause):
                        return False
            else:
                return True
