"""Text files, compressed or not."""

import bz2
import gzip
import io
import lzma
import re
import zipfile
import zlib
from collections.abc import Callable, Generator, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from itertools import repeat
from pathlib import Path
from typing import IO, Any

from workbench.core.base.errors import BoxError
from workbench.core.base.files import guess_encoding
from workbench.streams.files.contents import Contents, Stretch, binary_format, read_ahead
from workbench.streams.reading import text
from workbench.streams.reading.channel import Channel
from workbench.streams.reading.dates import Calendar
from workbench.streams.reading.options import Options

_OPENERS: dict[bytes, Any] = {rb"\x1f\x8b": gzip.open, rb"BZh\d(1AY|\x17rE)": bz2.open, rb"\xfd7zXZ\0": lzma.open}
_PROBES, _PROBE_BYTES = 32, 1 << 15
_LAST_LINES = 1000


class TextFiles(Contents):
    """If the file `is_growing`, its last line may be unfinished."""

    def __init__(
        self, path: Path, options: Options, calendar: Calendar, format: str | None, *, is_growing: bool = False
    ) -> None:
        super().__init__()
        self.first, self._options, self._is_growing = path, options, is_growing
        with _opened(path) as file:
            channel = self._started(file, path.name)
        self.layout = channel.guess(replace(calendar, more_text=lambda: _probe(path)), format)
        self.schema, self.findings = self.layout.schema, self.layout.findings

    def jobs(self, path: Path, name: str, *, start_only: bool = False) -> Iterator[Stretch]:
        jobs = self._jobs(path, name, start_only)
        return jobs if start_only else read_ahead(jobs)

    def _jobs(self, path: Path, name: str, start_only: bool) -> Generator[Stretch, None, None]:
        with path.open("rb") as raw, unpacked(raw, path) as file:
            channel, size = self._laid_out(file, path, name), max(1, path.stat().st_size)
            pieces = () if start_only or channel.has_ended else _pieces(file, lambda: raw.tell() / size, size)
            for data, share, is_last in pieces:
                channel.gather(data, is_last=is_last)
                yield from () if is_last else zip(channel.take(), repeat(share))
            yield from zip(channel.take(), repeat(1.0))

    def lines_above(self, path: Path) -> int:
        """How many lines of a file come before its rows."""
        with _opened(path) as file:
            layout = self._laid_out(file, path, path.name).layout
        return 0 if layout is None else layout.skip_lines

    def _laid_out(self, file: IO[bytes], path: Path, name: str) -> Channel:
        channel = self._started(file, name)
        channel.adopt(self.layout, as_it_is=path == self.first)
        return channel

    def _started(self, file: IO[bytes], name: str) -> Channel:
        channel = Channel(name, self._options, is_live=self._is_growing)
        while not text.is_enough(channel.gathered) and (
            data := file.read(max(text.START_BYTES, len(channel.gathered)))
        ):
            channel.gather(data)
        channel.gather(data := file.read(1), is_last=not data and not self._is_growing)
        return channel


def _pieces(file: IO[bytes], share: Callable[[], float], size: int) -> Iterator[tuple[bytes, float, bool]]:
    """The rest of a file that has `size` on disk. With each piece come the share read, and whether it is the last.

    The first are small, so that rows come soon. The last is slow to parse, but must show what is a footer.
    """
    for nbytes in (0, text.BLOCK_BYTES // 8, text.BLOCK_BYTES // 4, text.BLOCK_BYTES // 2):
        if (1 - share()) * size > nbytes + text.BLOCK_BYTES:
            yield file.read(nbytes), share(), False
    before, data = share(), file.read(text.BLOCK_BYTES)
    while True:
        reached, following = share(), file.read(text.BLOCK_BYTES)
        if len(following) < text.BLOCK_BYTES:
            break
        yield data, reached, False
        before, data = reached, following
    data += following
    if (body := len(data) - text.BLOCK_BYTES // 8) > 0 and data.count(b"\n", body) >= _LAST_LINES:
        yield data[:body], 1 - (1 - before) * (len(data) - body) / len(data), False
        data = data[body:]
    yield data, 1.0, True


def first_lines(path: Path, options: Options) -> list[str]:
    """As they are written, for the analyst to compare. Empty for a file that is not text."""
    if binary_format(path):
        return []
    with _opened(path) as file:
        start = file.read(_PROBE_BYTES)
    decoded = text.Decoder(start, path.name, options, is_live=False).decode(start, False).decode(errors="replace")
    return [line[:1000].rstrip("\r") for line in decoded.removesuffix("\n").split("\n")[:100]]


def is_plain_text(path: Path) -> bool:
    with path.open("rb") as file:
        return not _is_compressed(file.read(10)) and binary_format(path) is None


def _is_compressed(start: bytes) -> bool:
    return start.startswith(b"PK\x03\x04") or any(re.match(signature, start) for signature in _OPENERS)


@contextmanager
def _opened(path: Path) -> Iterator[IO[bytes]]:
    with path.open("rb") as raw, unpacked(raw, path) as file:
        yield file


@contextmanager
def unpacked(raw: io.BufferedReader, path: Path) -> Iterator[IO[bytes]]:
    with ExitStack() as stack:
        start, file = raw.peek(10)[:10], raw
        try:
            if start.startswith(b"PK\x03\x04"):
                archive = stack.enter_context(zipfile.ZipFile(raw))
                yield stack.enter_context(archive.open(_only_member(archive, path)))
            else:
                opener = next((opener for mark, opener in _OPENERS.items() if re.match(mark, start)), None)
                yield file if opener is None else stack.enter_context(opener(raw))
        except (EOFError, OSError, zlib.error, lzma.LZMAError, zipfile.BadZipFile, NotImplementedError) as error:
            if not _is_compressed(start):
                raise
            raise BoxError(f"{path.name} is damaged or cut short: {error}", "path") from None


def _only_member(archive: zipfile.ZipFile, path: Path) -> zipfile.ZipInfo:
    members = [m for m in archive.infolist() if not m.is_dir() and not re.search(r"(^|/)(\.|__MACOSX)", m.filename)]
    if len(members) != 1 or members[0].flag_bits & 1:
        raise BoxError(f"{path.name} must hold one file and have no password; unpack it first", "path")
    return members[0]


def _probe(path: Path) -> str:
    """A megabyte from all over the file, or from its start if it is compressed."""
    with _opened(path) as file:
        size, pieces = path.stat().st_size, []
        for number in range(_PROBES):
            if isinstance(file, io.BufferedReader) and size > _PROBES * _PROBE_BYTES:
                file.seek((size - _PROBE_BYTES) * number // (_PROBES - 1) // 4 * 4)
            pieces.append(file.read(_PROBE_BYTES))
    encoding = guess_encoding(pieces[0])
    return "\n".join(piece.decode(encoding, "replace").partition("\n")[2].rpartition("\n")[0] for piece in pieces)
