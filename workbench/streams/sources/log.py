"""The pieces that a source cannot ask for again, on disk until a checkpoint has them.

The log is one sequence of bytes, cut into files that are named after where they begin. Each run starts a new file, so
nothing is ever written after a torn record.
"""

import os
import struct
import threading
import time
import zlib
from collections.abc import Callable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import BinaryIO

from workbench.core.base.errors import BoxError
from workbench.core.base.files import Replacement, sync, sync_folder, sync_handle
from workbench.streams.sources.pieces import HEARTBEAT, Piece

_FRAME = struct.Struct("<II")
"""The length and the checksum of the record that follows."""
_HEAD = struct.Struct("<qIIH????")
"""A piece's stamp, the lengths of its origin and topic, its serial and its flags. Those texts and its data follow."""

_LARGEST_FILE = 1 << 24
_REST_SECONDS = 0.05
"""Between two flushes to the disk, unless a sender is waiting for one."""
_LEAST_REST_SECONDS = 0.01
"""Even then, since a flush for every few messages would cost more than reading them."""


class Log:
    """A thread of its own flushes what has been added, all at once, and then calls those pieces' receipts.

    `start` is where a source that has no saved state is to read from. Raises BoxError if the disk fails.
    """

    def __init__(self, folder: Path, quota: int) -> None:
        self.quota = quota
        self.on_change: Callable[[], None] = lambda: None
        self.error: BoxError | None = None
        self._folder = folder
        self._starts = sorted(int(it.stem) for it in folder.glob("*.log") if it.stem.isdecimal())
        self.end = self._starts[-1] + self._path(self._starts[-1]).stat().st_size if self._starts else 0
        self.start = int(start) if (start := self._recall("start")).isdecimal() else 0
        self._noted = self._needed_from = self.start
        self._file: BinaryIO | None = None
        self._receipts: list[Callable[[], object]] = []
        self._lock, self._is_due, self._is_urgent = threading.Lock(), threading.Event(), threading.Event()
        self._is_closing = self._is_closed = False
        self._thread = threading.Thread(target=self._tend, name="log", daemon=True)

    @property
    def nbytes(self) -> int:
        return self.end - min(self._starts[:1], default=self.end)

    @property
    def is_full(self) -> bool:
        """An eighth of the quota is kept for the piece that fills it, whose size is not known beforehand."""
        return self.nbytes >= self.quota - self.quota // 8

    def first(self, name: str, value: str) -> str:
        """The value that was first given for this name, by any run on the folder."""
        if not (known := self._recall(name)):
            self._note(name, value)
        return known or value

    def open(self, start: int, on_loss: Callable[[], None]) -> Iterator[Piece]:
        """Returns the pieces that follow `start`. Those that are added from now on are not among them."""
        files = [at for at, stop in zip(self._starts, [*self._starts[1:], self.end], strict=False) if stop > start]
        if files and files[0] > start:
            on_loss()
        self.start = self._needed_from = start
        self.end = max(self.end, start)  # a power cut may have taken records that a checkpoint has
        self._thread.start()
        return (piece for at in files for piece in self._read(at, max(at, start), on_loss))

    def add(self, piece: Piece, stamp: int) -> int:
        """Returns where it ends. A piece that has no receipt will not be sent again, so it is written at once."""
        origin, topic = piece.origin.encode(errors="replace"), piece.topic.encode()
        flags = (piece.is_last, piece.is_cut, piece.is_resent, piece.is_retained)
        record = b"".join((_HEAD.pack(stamp, len(origin), len(topic), piece.serial, *flags), origin, topic, piece.data))
        with self._lock:
            if self.error is not None or self._is_closed:
                raise self.error or BoxError("its log is closed")
            try:
                file = self._file or self._next_file()
                self.end += file.write(_FRAME.pack(len(record), zlib.crc32(record)) + record)
                if piece.receipt is None:
                    file.flush()
                else:
                    self._receipts.append(piece.receipt)
            except OSError as error:
                raise self._failed(error) from None
        if piece.receipt is not None and not self._is_urgent.is_set():
            self._is_urgent.set()
        if not self._is_due.is_set() and (piece.origin != HEARTBEAT or self.is_full):
            self._is_due.set()
        return self.end

    def trim(self, saved: int) -> None:
        """A checkpoint has all before `saved`. While there is room, the one before it can be resumed from too."""
        self._needed_from, self.start = saved if 2 * self.nbytes > self.quota else self.start, saved
        self._is_due.set()

    def hand_over(self, taken: int) -> None:
        """An edit is replacing the source, whose successor is to read on from here."""
        self.start = taken

    def close(self) -> None:
        self._is_closing = True
        self._is_urgent.set()
        self._is_due.set()
        if self._thread.is_alive():
            self._thread.join()

    def _tend(self) -> None:
        is_last = False
        while not is_last and self.error is None:
            self._is_due.wait()
            self._is_urgent.wait(_REST_SECONDS)
            self._is_due.clear()
            self._is_urgent.clear()
            is_last = self._is_closing
            try:
                self._flush(is_last)
                self._tidy()
            except OSError as error:
                self._failed(error)
            except BoxError:  # it is kept as `error`
                pass
            self.on_change()
            time.sleep(0 if self._is_closing else _LEAST_REST_SECONDS)
        with self._lock, suppress(OSError):
            self._is_closed = True
            if self._file is not None:
                self._file.close()

    def _flush(self, is_last: bool) -> None:
        with self._lock:
            file, receipts, self._receipts = self._file, self._receipts, []
            if file is None:
                return
            if is_last or self.end - self._starts[-1] > min(_LARGEST_FILE, self.quota // 8):
                self._file = None
                with file:
                    sync(file)
            else:
                file.flush()
        if not file.closed:
            sync_handle(file.fileno())
        for receipt in receipts:
            receipt()

    def _tidy(self) -> None:
        if (start := self.start) != self._noted:
            self._note("start", str(start))
            self._noted = start
        while self._starts:
            with self._lock:
                stop = self._starts[1] if self._starts[1:] else None if self._file else self.end
                if stop is None or stop > self._needed_from:
                    return
                self._path(self._starts.pop(0)).unlink()

    def _next_file(self) -> BinaryIO:
        self._folder.mkdir(parents=True, exist_ok=True)
        self._file = file = self._path(self.end).open("wb", buffering=1 << 16)
        if self.end not in self._starts[-1:]:
            self._starts.append(self.end)
        for folder in (self._folder, *self._folder.parents[:2]):
            sync_folder(folder)
        return file

    def _read(self, start: int, at: int, on_loss: Callable[[], None]) -> Iterator[Piece]:
        """A record that is torn was never acknowledged. One that is damaged, with more behind it, may have been."""
        with self._path(start).open("rb") as file:
            stop = start + os.fstat(file.fileno()).st_size
            file.seek(at - start)
            while len(frame := file.read(_FRAME.size)) == _FRAME.size:
                length, checksum = _FRAME.unpack(frame)
                if (at := at + _FRAME.size + length) > stop or length < _HEAD.size:
                    return
                if zlib.crc32(record := file.read(length)) == checksum:
                    yield _piece_in(record, at)
                elif at < stop:
                    on_loss()

    def _recall(self, name: str) -> str:
        try:
            return (self._folder / name).read_text("utf-8")
        except (OSError, ValueError):
            return ""

    def _note(self, name: str, text: str) -> None:
        try:
            self._folder.mkdir(parents=True, exist_ok=True)
            with Replacement(self._folder / name) as file:
                file.write(text.encode())
        except OSError as error:
            raise self._failed(error) from None

    def _failed(self, error: OSError) -> BoxError:
        self.error = BoxError(f"cannot log its rows in {self._folder}: {error.strerror}; the run can be resumed")
        return self.error

    def _path(self, start: int) -> Path:
        return self._folder / f"{start:016}.log"


def _piece_in(record: bytes, end: int) -> Piece:
    stamp, origin_bytes, topic_bytes, serial, is_last, is_cut, is_resent, is_retained = _HEAD.unpack_from(record)
    data_at = (topic_at := _HEAD.size + origin_bytes) + topic_bytes
    return Piece(
        record[_HEAD.size : topic_at].decode(errors="replace"),
        record[data_at:],
        is_last,
        is_cut,
        topic=record[topic_at:data_at].decode(errors="replace"),
        serial=serial,
        is_resent=is_resent,
        is_retained=is_retained,
        stamp=stamp,
        logged_to=end,
    )
