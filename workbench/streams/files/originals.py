"""A run's input files as it first found them, so that it reads just that, and fails if that changes.

A file may grow meanwhile: its new rows are left for the next run. Telling growth from a rewrite takes a hash of each
file at the start, and another of a file whose stamp changes.
"""

import io
import os
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import xxhash

from workbench.core.base.errors import BoxError

_PIECE_BYTES, _LONGEST_LINE = 1 << 20, 16 << 20
_COARSEST_CLOCK = 2.0
"""Within this many seconds of one write, another may leave a file's stamp as it was."""
_SHARE = 0.1
"""The most of the time that goes on hashing a file that keeps growing."""
_MOST_REMEMBERED = 10_000

Stamp = tuple[tuple[int, ...], ...]

_digests: dict[tuple[object, Stamp], tuple[int, str]] = {}


class Original:
    """`digest` is that of the first `length` bytes. `on_step` is called now and then while that is worked out."""

    def __init__(self, path: Path, on_step: Callable[[], None] = lambda: None) -> None:
        self.path, stamp = path, self._stamp_of(path)
        self.size_and_time = (stamp[0][0], stamp[0][1])
        is_settled = all(time.time() - changed / 1e9 > _COARSEST_CLOCK for _, _, changed, _ in stamp)
        self._stamp, self._is_sure, self._due = stamp, is_settled, 0.0
        if (known := _digests.get(key := (self._identity(), stamp))) is None:
            known = self.digest_of(self._whole_length(), on_step)
        if len(_digests) > _MOST_REMEMBERED:
            _digests.clear()
        if is_settled:
            _digests[key] = known
        self.length, self.digest = known

    def digest_of(self, length: int, on_step: Callable[[], None] = lambda: None) -> tuple[int, str]:
        """How much of this length the file has now, and the digest of that."""
        hashed, found = xxhash.xxh3_128(), 0
        for units, data in self._pieces(length):
            hashed.update(data)
            found += units
            on_step()
        return found, hashed.hexdigest()

    def check(self, *, is_last: bool) -> None:
        """Raises BoxError if it has changed. Until the check that `is_last`, it may put off looking."""
        try:
            stamp = self._stamp_of(self.path)
            has_grown = stamp[0][0] > self._stamp[0][0] or len(stamp) > 1
            if stamp == self._stamp and (self._is_sure or not is_last):
                return
            if has_grown and not is_last and time.monotonic() < self._due:
                return
            began = time.monotonic()
            length, digest = self.digest_of(self.length)
        except BoxError:  # it is no longer a file of its kind
            raise self.changed("rewritten") from None
        except FileNotFoundError:  # what has been opened can still be read, and what has not will be missed
            return
        self._stamp, self._due = stamp, began + (time.monotonic() - began) / _SHARE
        if digest != self.digest:
            raise self.changed("emptied" if not length else "cut short" if length < self.length else "rewritten")

    def open(self, *, has_lines: bool) -> io.BufferedReader:
        """The file as far as it went. If it `has_lines`, and its last was being written, all of that or none."""
        return io.BufferedReader(_Beginning(self, has_lines))

    def is_mid_line(self, at: int) -> bool:
        with suppress(OSError), self.path.open("rb") as file:
            file.seek(max(0, at - 4))
            return file.read(min(4, at)).rstrip(b"\0")[-1:] not in (b"\n", b"\r", b"")
        return False

    def changed(self, how: str) -> BoxError:
        return BoxError(f"{self.path.name} was {how} while it was being read; run it again once it is whole", "path")

    def _identity(self) -> object:
        return self.path.resolve()

    def _stamp_of(self, path: Path) -> Stamp:
        stat = path.stat()
        return ((stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns, stat.st_ino),)

    def _whole_length(self) -> int:
        return self.size_and_time[0]

    def _pieces(self, length: int) -> Iterator[tuple[int, Any]]:
        with self.path.open("rb", buffering=0) as file:
            room = memoryview(bytearray(min(length, _PIECE_BYTES)))
            while length and (size := file.readinto(room[:length])):
                length -= size
                yield size, room[:size]


class _Beginning(io.RawIOBase):
    """An original's bytes. The end of its last line is settled only when that line is reached."""

    def __init__(self, original: Original, has_lines: bool) -> None:
        self._original, self._file = original, original.path.open("rb", buffering=0)
        self._end, self._is_settled = original.length, not has_lines
        if has_lines and original.is_mid_line(original.length):
            self._file.seek(start := max(0, original.length - _PIECE_BYTES))
            end = self._line_end(self._file.read(original.length - start), bytes.rfind)
            self._end = start + end if end else original.length
            self._file.seek(0)

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        return self._file.seek(offset, whence)

    def close(self) -> None:
        self._file.close()
        super().close()

    def readinto(self, buffer: Any) -> int:
        at, room = self._file.tell(), memoryview(buffer)
        if not self._is_settled and at + len(room) > self._end:
            self._settle()
            self._file.seek(at)
        if not (wanted := max(0, min(len(room), self._end - at))):
            return 0
        if not (size := self._file.readinto(room[:wanted])):
            raise self._original.changed("cut short" if at else "emptied")
        return size

    def _settle(self) -> None:
        length, self._is_settled = self._original.length, True
        if self._end < length:
            self._file.seek(length)
            added = self._file.read(_LONGEST_LINE)
            if (end := self._line_end(added, bytes.find)) or not added:
                self._end = length + end

    def _line_end(self, data: bytes, find: Callable[[bytes, bytes], int]) -> int:
        """Just after a line break, or 0. In UTF-16 with the low byte first, a zero follows that."""
        end = find(data, b"\n") + 1 or find(data, b"\r") + 1
        return end and end + (data[end : end + 1] == b"\0" and (self._file.tell() - len(data) + end) % 2 == 1)


def check_all(originals: Mapping[str, Original]) -> None:
    for original in originals.values():
        original.check(is_last=True)


@contextmanager
def blaming_changes(originals: Mapping[str, Original]) -> Iterator[None]:
    """If reading fails because a file has changed, say that."""
    try:
        yield
    except Exception:
        check_all(originals)
        raise
