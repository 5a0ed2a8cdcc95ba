"""How far a text file had got at a checkpoint, and taking it back there."""

import os
import shutil
from pathlib import Path
from typing import Annotated, NamedTuple

from workbench.core.base import files
from workbench.core.base.errors import BoxError
from workbench.core.base.state import Field, record

_TAIL_BYTES, _PIECE_BYTES = 256, 1 << 20


@record("output mark")
class Mark(NamedTuple):
    """`length` is in bytes, or for a table in rows. `tail` is what stood last, by which to know it again."""

    length: Annotated[int, Field("length")] = 0
    tail: Annotated[bytes, Field("tail")] = b""


def mark_of(path: Path) -> Mark:
    """The file's mark now. Taking it gets the file onto the disk, so that no checkpoint counts on unwritten bytes."""
    if not path.exists():
        return Mark()
    with path.open("r+b") as file:
        files.sync(file)
        file.seek(max(0, (length := file.seek(0, os.SEEK_END)) - _TAIL_BYTES))
        return Mark(length, file.read(_TAIL_BYTES))


def holds(path: Path, mark: Mark) -> bool:
    if not path.is_file() or not len(mark.tail) <= mark.length <= path.stat().st_size:
        return False
    with path.open("rb") as file:
        file.seek(mark.length - len(mark.tail))
        return file.read(len(mark.tail)) == mark.tail


def cut(path: Path, length: int, stop: int | None = None) -> None:
    """Take out the bytes that follow `length`, up to `stop`, which must be the end of a line."""
    if stop is None or stop >= path.stat().st_size:
        os.truncate(path, min(length, path.stat().st_size))
    elif length < stop:
        with path.open("rb") as old, files.Replacement(path) as new:
            while piece := old.read(min(_PIECE_BYTES, length - old.tell())):
                new.write(piece)
            old.seek(stop - 1)
            if old.read(1) != b"\n":
                raise BoxError(f"{path.name} has been edited among the rows that the last run wrote", "path")
            shutil.copyfileobj(old, new)


def drop_torn_line(path: Path, whole: int) -> None:
    """A crash may have left half a line, after the first `whole` bytes."""
    with path.open("r+b") as file:
        stop = file.seek(0, os.SEEK_END)
        while stop > whole:
            first = file.seek(max(whole, stop - _PIECE_BYTES))
            if end := file.read(stop - first).rfind(b"\n") + 1:
                stop = first + end
                break
            stop = first
        file.truncate(stop)
