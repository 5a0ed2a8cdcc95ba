"""Standard input and named pipes."""

import os
import select
import sys
import time
import zlib
from collections.abc import Iterator
from pathlib import Path

from workbench.core.base.errors import BoxError
from workbench.streams.reading.splitting import text
from workbench.streams.sources.inbox import Inbox
from workbench.streams.sources.pieces import Piece

_GZIP = 16 + zlib.MAX_WBITS
_READ_AT_ONCE = os.O_RDONLY | getattr(os, "O_NONBLOCK", 0) | getattr(os, "O_BINARY", 0)
_NOT_STREAMS = (b"PK\x03\x04", b"PAR1", b"SQLite format 3\0")


def pump(path: Path | None, inbox: Inbox) -> None:
    """Without a path, standard input."""
    name = "standard input" if path is None else path.name
    if path is None and sys.stdin is None:
        raise BoxError("there is no standard input to read", "path")
    descriptor = os.dup(sys.stdin.fileno()) if path is None else os.open(path, _READ_AT_ONCE)
    origin = f"{name}\0{time.time_ns()}"  # the log may hold what an earlier run read
    try:
        held = b""
        for data, more_is_there in _unpacked(_pieces(descriptor, inbox), name):
            # What is there at once goes on together, so that a short file comes with its end, as if it were on disk.
            held += data
            if not more_is_there or len(held) > text.BLOCK_BYTES:
                inbox.put(Piece(origin, held))
                held = b""
        inbox.put(Piece(origin, held, is_last=True, is_cut=inbox.closing.is_set()))
    finally:
        os.close(descriptor)


def _pieces(descriptor: int, inbox: Inbox) -> Iterator[tuple[bytes, bool]]:
    """Each with whether more, or the end, follows at once. Windows cannot tell, nor stop waiting."""

    def is_ready(seconds: float) -> bool:
        return os.name != "nt" and bool(select.select([descriptor], [], [], seconds)[0])

    while not inbox.closing.is_set():
        if os.name == "nt" or is_ready(0.05):
            if not (data := os.read(descriptor, text.BLOCK_BYTES)):
                return
            yield data, is_ready(0.0)


def _unpacked(pieces: Iterator[tuple[bytes, bool]], name: str) -> Iterator[tuple[bytes, bool]]:
    unpacker, is_first = None, True
    for data, more_is_there in pieces:
        if is_first and data.startswith(_NOT_STREAMS):
            raise BoxError(f"{name} is not text or gzip; Parquet, SQLite, zip and workbooks must be files", "path")
        unpacker, is_first = zlib.decompressobj(_GZIP) if is_first and data[:2] == b"\x1f\x8b" else unpacker, False
        if unpacker is None:
            yield data, more_is_there
        while unpacker is not None and data:
            unpacker = zlib.decompressobj(_GZIP) if unpacker.eof else unpacker
            try:
                plain = unpacker.decompress(data, text.BLOCK_BYTES)
            except zlib.error as error:
                raise BoxError(f"{name} is damaged: {error}", "path") from None
            data = unpacker.unused_data if unpacker.eof else unpacker.unconsumed_tail
            yield plain, more_is_there or bool(data)
    if unpacker is not None and not unpacker.eof:
        raise BoxError(f"{name} is cut short", "path")
