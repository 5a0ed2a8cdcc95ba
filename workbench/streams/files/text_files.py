"""Text files, compressed or not."""

import bz2
import gzip
import io
import lzma
import re
import zipfile
import zlib
from collections.abc import Callable, Generator, Iterator
from contextlib import ExitStack, contextmanager, nullcontext, suppress
from dataclasses import replace
from pathlib import Path
from typing import IO, Any

from workbench.core.base.errors import BoxError
from workbench.core.base.files import guess_encoding
from workbench.core.base.zips import ZipReader
from workbench.core.box.box import Site
from workbench.streams.files.contents import Files, binary_format, read_ahead
from workbench.streams.files.survey import Survey, Tables
from workbench.streams.reading.options import Options
from workbench.streams.reading.splitting import text
from workbench.streams.reading.tables.layout import Job
from workbench.streams.reading.values.dates import Calendar
from workbench.streams.sources.channel import Channel

_OPENERS: dict[bytes, Any] = {rb"\x1f\x8b": gzip.open, rb"BZh\d(1AY|\x17rE)": bz2.open, rb"\xfd7zXZ\0": lzma.open}
_SHOWN_BYTES = 1 << 15
_LAST_LINES = 1000


class TextFiles(Tables):
    """If the file `is_growing`, its last line may be unfinished."""

    def __init__(
        self, path: Path, options: Options, calendar: Calendar, format: str | None, *, is_growing: bool = False
    ) -> None:
        super().__init__(options, calendar)
        self.first, self.is_growing = path, is_growing
        self._late: dict[str, str] = {}
        """The encoding of each file that starts as ASCII, and has been seen to leave it."""
        with _opened(path) as file:
            channel = self._started(file, path.name)
        self.layout, self._encoding = channel.guess(calendar, format, with_types=False), channel.encoding

    def fit(self, files: Files, site: Site) -> None:
        super().fit(files, site)
        self._late = dict(self.survey.encodings)
        self.findings.add_encoding(self._late.get(next(iter(files)), self._encoding))

    def surveyed(self, files: Files, site: Site) -> Survey:
        """A file that starts as ASCII is surveyed as UTF-8, and once more if the survey finds another encoding."""
        found = super().surveyed(files, site)
        if any(not it.startswith("utf-8") for it in self._late.values()):
            found = super().surveyed(files, site)
        return replace(found, encodings=dict(self._late))

    def jobs(self, path: Path, name: str, *, start_only: bool = False) -> Iterator[tuple[Job, float]]:
        jobs = self._jobs(path, name, start_only)
        return jobs if start_only else read_ahead(jobs)

    def _jobs(self, path: Path, name: str, start_only: bool) -> Generator[tuple[Job, float], None, None]:
        is_excused = self.is_growing and path != self.first  # a follower has its own way with such a file
        original = self.originals.get(name)
        with (
            suppress(BoxError, OSError) if is_excused else nullcontext(),
            original.open(has_lines=is_plain_text(path)) if original else path.open("rb") as raw,
            unpacked(raw, path) as file,
        ):
            channel, size = (
                self._laid_out(file, path, name),
                max(1, original.length if original else path.stat().st_size),
            )
            is_read = start_only or channel.has_ended
            pieces = [(b"", 1.0, channel.has_ended)] if is_read else _pieces(file, lambda: raw.tell() / size, size)
            for data, share, is_last in pieces if channel.layout else ():
                channel.gather(data, is_last=is_last and not self.is_growing)
                for job in channel.take():
                    if (
                        channel.is_ascii
                        and not self.survey.share
                        and name not in self._late
                        and not job.block.data.isascii()
                    ):
                        self._late[name] = guess_encoding(job.block.data)
                    yield self.as_surveyed(job), share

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
        channel = Channel(name, self.options, is_live=self.is_growing, encoding=self._late.get(name, ""))
        while not text.is_enough(channel.gathered) and (
            data := file.read(max(text.START_BYTES, len(channel.gathered)))
        ):
            channel.gather(data)
        channel.gather(data := file.read(1), is_last=not data and not self.is_growing)
        return channel


def _pieces(file: IO[bytes], share: Callable[[], float], size: int) -> Iterator[tuple[bytes, float, bool]]:
    """The rest of a file that has `size` on disk. With each piece come the share read, and whether it is the last.

    The first are small, so that rows come soon. The last is slow to parse, but must show what is a footer.
    """
    for nbytes in (0, text.BLOCK_BYTES // 8, text.BLOCK_BYTES // 4, text.BLOCK_BYTES // 2):
        if (1 - share()) * size > nbytes + text.BLOCK_BYTES:
            yield file.read(nbytes), share(), False
    before, data = share(), _lines(file)
    while True:
        reached, following = share(), _lines(file)
        if len(following) < text.BLOCK_BYTES:
            break
        yield data, reached, False
        before, data = reached, following
    data += following
    if (body := len(data) - text.BLOCK_BYTES // 8) > 0 and data.count(b"\n", body) >= _LAST_LINES:
        yield data[:body], 1 - (1 - before) * (len(data) - body) / len(data), False
        data = data[body:]
    yield data, 1.0, True


def _lines(file: IO[bytes]) -> bytes:
    """A block, up to a line end if that is quick to find. It then need not be copied to be cut."""
    size = text.BLOCK_BYTES
    if isinstance(file, io.BufferedReader):
        file.seek((at := file.tell()) + size)
        size += len(file.readline(1 << 12))
        file.seek(at)
    return file.read(size)


def first_lines(path: Path, options: Options) -> list[str]:
    """As they are written, for the analyst to compare. Empty for a file that is not text."""
    if binary_format(path):
        return []
    with _opened(path) as file:
        start = file.read(_SHOWN_BYTES)
    decoder = text.Decoder(start, path.name, options.encoding or guess_encoding(start), options.line_end)
    decoded = decoder.decode(start, False).decode(errors="replace")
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
                archive = stack.enter_context(ZipReader(raw))
                yield stack.enter_context(archive.open(_only_member(archive, path)))
            else:
                opener = next((opener for mark, opener in _OPENERS.items() if re.match(mark, start)), None)
                yield file if opener is None else stack.enter_context(opener(raw))
        except (EOFError, OSError, zlib.error, lzma.LZMAError, zipfile.BadZipFile) as error:
            if not _is_compressed(start):
                raise
            raise BoxError(f"{path.name} is damaged or cut short: {error}", "path") from None


def _only_member(archive: zipfile.ZipFile, path: Path) -> zipfile.ZipInfo:
    members = [m for m in archive.infolist() if not m.is_dir() and not re.search(r"(^|/)(\.|__MACOSX)", m.filename)]
    if len(members) != 1 or members[0].flag_bits & 1:
        raise BoxError(f"{path.name} must hold one file and have no password; unpack it first", "path")
    return members[0]
