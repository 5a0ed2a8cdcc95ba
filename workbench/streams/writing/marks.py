"""How far a text file had got at a checkpoint, and taking it back there."""

import os
from pathlib import Path
from typing import NamedTuple

from workbench.core.base import files

_TAIL_BYTES, _PIECE_BYTES = 256, 1 << 20


class Mark(NamedTuple):
    """`length` is in bytes, or for a table in rows. `tail` is what stood last, by which to know it again."""

    length: int = 0
    tail: bytes = b""


def mark_of(path: Path) -> Mark:
    """It also gets the file onto the disk, so that no checkpoint counts on bytes that a power cut would take."""
    if not path.exists():
        return Mark()
    with path.open("r+b") as file:
        files.sync(file)
        file.seek(max(0, (length := file.seek(0, os.SEEK_END)) - _TAIL_BYTES))
        return Mark(length, file.read(_TAIL_BYTES))


def holds(path: Path, mark: Mark) -> bool:
    if not path.is_file() or path.stat().st_size < mark.length:
        return False
    with path.open("rb") as file:
        file.seek(mark.length - len(mark.tail))
        return file.read(len(mark.tail)) == mark.tail


def drop_torn_line(path: Path, whole: int) -> None:
    """A crash may have left half of one, after the first `whole` bytes."""
    with path.open("r+b") as file:
        stop = file.seek(0, os.SEEK_END)
        while stop > whole:
            first = file.seek(max(whole, stop - _PIECE_BYTES))
            if end := file.read(stop - first).rfind(b"\n") + 1:
                stop = first + end
                break
            stop = first
        file.truncate(stop)
