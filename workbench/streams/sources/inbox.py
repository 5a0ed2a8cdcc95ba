"""Bytes on their way from a thread that waits for them to the engine, which never waits."""

import math
import threading
import time
from collections import deque
from collections.abc import Callable, Iterator

from workbench.core.rows.timeline import SECOND
from workbench.streams.reading.splitting import text
from workbench.streams.sources.log import Log
from workbench.streams.sources.pieces import HEARTBEAT, Piece

HEARTBEAT_SECONDS = 0.25

_CAPACITY = 1 << 23
_PIECE_OVERHEAD = 200


class Inbox:
    """From `start` on, runs `pump` on a thread of its own. It stamps each piece, and adds it to any `log`.

    When it or the log is full, `put` waits, which holds a sender back.
    """

    def __init__(self, pump: Callable[["Inbox"], None], wake: Callable[[], None], log: Log | None = None) -> None:
        self.closing = threading.Event()
        self.has_ended = False
        self.log = log
        self.replayed: Piece | None = None
        """The next of the pieces that an earlier run logged. They all come before any new one."""
        self._past: Iterator[Piece] = iter(())
        self._pieces: deque[Piece] = deque()
        self._bytes = self._stamp = 0
        self._room = threading.Condition()
        self._error: Exception | None = None
        self._wake = wake
        self._thread = threading.Thread(target=self._run, args=(pump,), name="feed", daemon=True)
        if log is not None:
            log.on_change = self._make_room

    def replay(self, past: Iterator[Piece]) -> None:
        began = time.perf_counter() - time.time()
        self._past = (piece._replace(arrived=min(began + piece.stamp / SECOND, time.perf_counter())) for piece in past)
        self.replayed = next(self._past, None)

    def start(self) -> None:
        self._thread.start()

    @property
    def is_log_full(self) -> bool:
        return self.log is not None and self.log.is_full and self.log.error is None

    def put(self, piece: Piece) -> None:
        with self._room:
            while (self._bytes >= _CAPACITY or self.is_log_full) and not self.closing.is_set():
                self._room.wait()
            is_first = self.add(piece)
        if is_first:
            self._wake()

    def add(self, piece: Piece) -> bool:
        """As `put`, for the engine's thread, which must not wait. Returns whether there is no other new piece."""
        with self._room:
            stamp = self._stamp = max(self._stamp, time.time_ns() // 1000)
            logged_to = 0 if self.log is None else self.log.add(piece, stamp)
            self._pieces.append(Piece(*piece[:-3], stamp, time.perf_counter(), logged_to))
            self._bytes += len(piece.data) + _PIECE_OVERHEAD
            return len(self._pieces) == 1

    def beat(self) -> None:
        """Mark that all which has arrived by now is in, unless a sender is being held back."""
        with self._room:
            is_held = self._bytes >= _CAPACITY or self.is_log_full
            if not (is_held or self.has_ended or (self._pieces and self._pieces[-1].origin == HEARTBEAT)):
                self.add(Piece(HEARTBEAT, b""))

    @property
    def age(self) -> float:
        """How long the oldest piece has waited, or minus infinity. Raises the pump's error once none is left."""
        if (oldest := self.replayed or (self._pieces[0] if self._pieces else None)) is not None:
            return time.perf_counter() - oldest.arrived
        if error := (self.log and self.log.error) or self._error:
            raise error
        return -math.inf

    def take(self) -> list[Piece]:
        """About a block's worth, up to the next heartbeat. Of the past, it is no more than came between two, so that
        the replays of several sources keep in step.
        """
        taken, size = list[Piece](), 0
        if self.replayed is not None:
            until = self.replayed.stamp + HEARTBEAT_SECONDS * SECOND
            while (piece := self.replayed) is not None and size < text.BLOCK_BYTES and piece.stamp < until:
                taken.append(piece)
                size, self.replayed = size + len(piece.data) + _PIECE_OVERHEAD, next(self._past, None)
                if piece.origin == HEARTBEAT:
                    break
            return taken
        with self._room:
            while self._pieces and size < text.BLOCK_BYTES:
                taken.append(piece := self._pieces.popleft())
                size += len(piece.data) + _PIECE_OVERHEAD
                if piece.origin == HEARTBEAT:
                    break
            self._bytes -= size
            self._room.notify_all()
        return taken

    def close(self) -> None:
        self.closing.set()
        self._make_room()
        if self._thread.is_alive():
            self._thread.join(5)
        if self.log is not None:
            self.log.close()
        self.replay(iter(()))

    def _make_room(self) -> None:
        with self._room:
            self._room.notify_all()

    def _run(self, pump: Callable[["Inbox"], None]) -> None:
        try:
            pump(self)
            self.has_ended = True
        except Exception as error:
            self._error = error
        self._wake()
