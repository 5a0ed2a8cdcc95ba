"""Bytes on their way from a thread that waits for them to the engine, which never waits."""

import math
import threading
import time
from collections import deque
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

from workbench.streams.reading.splitting import text

_CAPACITY = 1 << 23
_PIECE_OVERHEAD = 200


class Piece(NamedTuple):
    """Some of what one file, client or topic has sent. With `is_last`, it will send no more.

    An origin is a name, followed by a null character and anything else if the name is not unique.
    """

    origin: str
    data: bytes
    is_last: bool = False
    is_cut: bool = False
    """It ended abruptly, so an unfinished line is not a row."""
    receipt: Callable[[], object] | None = None
    """To call once the flow has dealt with it."""
    arrived: float = 0.0
    places: Mapping[Any, Any] | None = None
    """Where its pump would go on, in each file or partition that has moved. None is for one that has gone."""


class Inbox:
    """From `start` on, runs `pump` on a thread of its own. When it is full, `put` waits, which holds a sender back."""

    def __init__(self, pump: Callable[["Inbox"], None], wake: Callable[[], None]) -> None:
        self.closing = threading.Event()
        self.has_ended = False
        self._pieces: deque[Piece] = deque()
        self._bytes = 0
        self._room = threading.Condition()
        self._error: Exception | None = None
        self._wake = wake
        self._thread = threading.Thread(target=self._run, args=(pump,), name="feed", daemon=True)

    def start(self) -> None:
        self._thread.start()

    def put(self, piece: Piece) -> None:
        with self._room:
            self._room.wait_for(lambda: self._bytes < _CAPACITY or self.closing.is_set())
            self._pieces.append(piece._replace(arrived=time.perf_counter()))
            self._bytes += len(piece.data) + _PIECE_OVERHEAD
            is_first = len(self._pieces) == 1
        if is_first:
            self._wake()

    @property
    def age(self) -> float:
        """How long the oldest piece has waited, or minus infinity. Raises the pump's error once none is left."""
        if self._error is not None and not self._pieces:
            raise self._error
        return time.perf_counter() - self._pieces[0].arrived if self._pieces else -math.inf

    def take(self) -> list[Piece]:
        """About a block's worth."""
        taken, size = [], 0
        with self._room:
            while self._pieces and size < text.BLOCK_BYTES:
                taken.append(self._pieces.popleft())
                size += len(taken[-1].data) + _PIECE_OVERHEAD
            self._bytes -= size
            self._room.notify_all()
        return taken

    def close(self) -> None:
        with self._room:
            self.closing.set()
            self._room.notify_all()
        if self._thread.is_alive():
            self._thread.join(5)

    def _run(self, pump: Callable[["Inbox"], None]) -> None:
        try:
            pump(self)
            self.has_ended = True
        except Exception as error:
            self._error = error
        self._wake()
