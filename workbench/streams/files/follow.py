"""Watching files as they grow, appear, and are rotated."""

import os
import re
import time
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, BinaryIO, NamedTuple

from workbench.core.base.state import Field, after_restore, insist, record
from workbench.streams.files.paths import Paths
from workbench.streams.files.text_files import is_plain_text
from workbench.streams.reading.splitting import text
from workbench.streams.sources.inbox import Inbox
from workbench.streams.sources.pieces import Piece

_POLL_SECONDS = 0.015
_GRACE_SECONDS = 5.0
"""How long a file that was moved away is still read, since its writer may not have noticed."""

_MOST_HELD = 0 if os.name == "nt" else 100
"""Files are held open, to be read after a rename. On Windows that would forbid the rename."""

_MARK_BYTES = 256


@record("followed file")
class FilePlace(NamedTuple):
    """What a checkpoint has of a file. The fields are as in `_Tail`; an inode is text since it may need 128 bits."""

    inode: Annotated[str, Field("inode")]
    offset: Annotated[int, Field("offset")]
    mark: Annotated[bytes, Field("mark")]
    lacks_header: Annotated[bool, Field("lacks_header")]

    @after_restore
    def _check_mark(self) -> None:
        insist(len(self.mark) <= self.offset, "mark")


@dataclass(eq=False)
class _Tail:
    """`mark` is what stands just before `offset`. If that changes, the file has been rewritten."""

    path: Path
    origin: str
    offset: int = 0
    mark: bytes = b""
    seen: tuple[int, int] = (0, 0)
    """Its size and time of change when it was last read to the end."""
    file: BinaryIO | None = None
    active_at: float = 0.0
    lacks_header: bool = False
    is_gone: bool = False
    last_read: tuple[tuple[int, bytes], ...] = ()
    """Its offset and mark now and the time before, by which to know a copy of it."""
    inode: int = 0

    @property
    def places(self) -> dict[str, FilePlace]:
        return {self.origin: FilePlace(str(self.inode), self.offset, self.mark, self.lacks_header)}

    @property
    def end(self) -> Piece:
        return Piece(self.origin, b"", is_last=True, is_cut=True, places={self.origin: None})


class Follower:
    """A file is known by its inode, so a new name does not make it new.

    With `lines_above`, which tells how long a file's header is, rows that are there already are passed over.
    """

    def __init__(self, paths: Paths, lines_above: Callable[[Path], int] | None, notes: dict[str, str]) -> None:
        self._paths, self._lines_above, self._notes = paths, lines_above, notes
        self._tails: dict[tuple[int, int], _Tail] = {}
        for tail, _ in self._look() if lines_above else ():
            with tail.path.open("rb") as file:
                start = file.seek(max(0, os.fstat(file.fileno()).st_size - text.START_BYTES))
                last = file.read()
                end = last.rfind(b"\n") + 1
                end += last[end : end + 1] == b"\0" and (start + end) % 2  # the other half of a UTF-16 line feed
                tail.offset, tail.mark, tail.lacks_header = start + end, last[:end][-_MARK_BYTES:], end > 0

    @property
    def files(self) -> int:
        return len(self._tails)

    @property
    def places(self) -> dict[str, FilePlace]:
        return {origin: it for tail in self._tails.values() for origin, it in tail.places.items()}

    def go_on_from(self, places: Mapping[str, FilePlace]) -> list[Piece]:
        """Returns the ends of the files that have gone. One that was rotated within its folder is read to its end."""
        self._tails, ends = {}, []
        for origin, place in places.items():
            name = origin.partition("\0")[0]
            tail = _Tail(self._paths.path, origin, place.offset, place.mark, lacks_header=place.lacks_header)
            if (path := self._find(name, place)) is None:
                self._notes["replaced"] = f"{name} was replaced or removed after the checkpoint, so its end is unread."
                ends.append(tail.end)
                continue
            tail.path, tail.inode, tail.active_at = path, (stat := path.stat()).st_ino, time.perf_counter()
            tail.file = None if self._paths.would_match(path.resolve()) else path.open("rb", buffering=0)
            self._tails[stat.st_dev, stat.st_ino] = tail
        return ends

    def _find(self, name: str, place: FilePlace) -> Path | None:
        """A file by its inode, or else by its name, as in a folder that has been copied.

        A checkpoint is not trusted, so the file must be one that is followed, or be named as a rotation of one.
        """
        if (usual := self._paths.named(name)) is None:
            return None
        whole, stem, ending = map(re.escape, (usual.name, usual.stem, usual.suffix))
        is_rotation = re.compile(rf"{whole}([._~-].*)?|{stem}[._-]\d.*{ending}").fullmatch
        with suppress(OSError):
            same = [Path(it) for it in os.scandir(usual.parent) if str(it.inode()) == place.inode]
            same = [it for it in same if is_rotation(it.name) or self._paths.would_match(it.resolve())]
            for path in filter(Path.is_file, (*same, usual)):
                with path.open("rb") as file:
                    file.seek(place.offset - len(place.mark))
                    if file.read(len(place.mark)) == place.mark:
                        return path
        return None

    def pump(self, inbox: Inbox) -> None:
        try:
            while not inbox.closing.is_set():
                began = time.perf_counter()
                found = self._look()
                pause = max(_POLL_SECONDS, 3 * (time.perf_counter() - began))
                for tail, stat in found:
                    if (stat.st_size, stat.st_mtime_ns) != tail.seen:
                        self._read(tail, stat, inbox)
                self._tidy(inbox)
                inbox.closing.wait(pause)
        finally:
            for tail in self._tails.values():
                _release(tail)

    def _look(self) -> list[tuple[_Tail, os.stat_result]]:
        """Those that were moved away come first, then the rest in the order in which they were found."""
        stats = {}
        for path in self._paths.found():
            try:
                stat = path.stat()
            except OSError:
                continue
            key = (stat.st_dev, stat.st_ino)
            if key not in self._tails:
                self._tails[key] = _Tail(path, f"{self._paths.name_of(path)}\0{stat.st_ino}", inode=stat.st_ino)
            stats[key], self._tails[key].path = stat, path
        for key, tail in self._tails.items():
            if key not in stats and not tail.is_gone:
                tail.active_at = time.perf_counter()
            tail.is_gone = key not in stats
            if tail.is_gone and tail.file is not None:
                stats[key] = os.fstat(tail.file.fileno())
        return sorted(
            ((tail, stats[key]) for key, tail in self._tails.items() if key in stats), key=lambda f: not f[0].is_gone
        )

    def _read(self, tail: _Tail, stat: os.stat_result, inbox: Inbox) -> None:
        try:
            file = tail.file = tail.file or tail.path.open("rb", buffering=0)
        except FileNotFoundError:
            return
        if os.fstat(file.fileno()).st_ino != stat.st_ino:  # it was rotated just now
            _release(tail)
            return
        tail.seen, tail.active_at = (stat.st_size, stat.st_mtime_ns), time.perf_counter()
        if not tail.offset and not tail.is_gone and (reason := self._why_not(tail, file)):
            self._notes["passed over"] = f"{tail.path.name} is not followed, because it is {reason}."
            _release(tail)
            return
        file.seek(tail.offset - len(tail.mark))
        if file.read(len(tail.mark)) != tail.mark:
            inbox.put(tail.end)
            tail.offset, tail.mark, tail.lacks_header = file.seek(0), b"", False
        while tail.offset < stat.st_size and not inbox.closing.is_set():
            if not (data := file.read(min(text.BLOCK_BYTES, stat.st_size - tail.offset))):
                break
            header = self._header(tail) if tail.lacks_header else b""
            tail.offset, tail.mark = tail.offset + len(data), (tail.mark + data[-_MARK_BYTES:])[-_MARK_BYTES:]
            tail.lacks_header = False
            inbox.put(Piece(tail.origin, header + data, places=tail.places))
        tail.last_read = (*tail.last_read[-1:], (tail.offset, tail.mark))
        held = sorted((each for each in self._tails.values() if each.file), key=lambda each: -each.active_at)
        for each in held[_MOST_HELD:]:
            _release(each)

    def _why_not(self, tail: _Tail, file: BinaryIO) -> str:
        """Some rotate a log by copying it to a longer name and emptying it. A copy may be seen half made."""
        with suppress(FileNotFoundError):
            if not is_plain_text(tail.path):
                return "not plain text"
        for other in self._tails.values():
            is_named_after = other is not tail and re.match(rf"{re.escape(other.path.name)}[._-]\d", tail.path.name)
            for offset, mark in other.last_read if is_named_after else ():
                file.seek(offset - len(mark))
                if mark and mark.startswith(file.read(len(mark))):
                    return f"a copy of {other.path.name}"
        return ""

    def _header(self, tail: _Tail) -> bytes:
        if tail.is_gone or self._lines_above is None:
            return b""
        with tail.path.open("rb") as file:
            header = b"".join(file.readline() for _ in range(self._lines_above(tail.path)))
            if len(header) % 2 and file.read(1) == b"\0":  # the other half of a UTF-16 line feed
                header += b"\0"
            return header[: tail.offset]

    def _tidy(self, inbox: Inbox) -> None:
        quiet = {key: t for key, t in self._tails.items() if time.perf_counter() > t.active_at + _GRACE_SECONDS}
        for key, tail in quiet.items():
            if tail.is_gone:
                _release(self._tails.pop(key))
                inbox.put(tail.end)
        unfinished = [t for t in quiet.values() if not t.is_gone and t.mark.rstrip(b"\0")[-1:] not in b"\n]"]
        if unfinished:
            self._notes["unfinished"] = (
                f"The last line of {unfinished[0].path.name} has no line end, so it is not read yet."
            )
        else:
            self._notes.pop("unfinished", None)


def _release(tail: _Tail) -> None:
    if tail.file is not None:
        tail.file.close()
        tail.file = None
