"""A text file as blocks of whole records, in UTF-8 with plain line feeds, whatever it was saved as."""

import codecs
from collections.abc import Generator
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from workbench.core.errors import BoxError
from workbench.core.files import guess_encoding
from workbench.core.kernels import Bytes, kernel

START_BYTES = 1 << 18
"""Every guess about a file is made from this much of its start."""

BLOCK_BYTES = 1 << 21
MAX_RECORD_BYTES = 1 << 24

_QUOTE, _LINE_FEED, _SPACE = b'"\n '
_BINARY = {b"PK\x03\x04": "a zip archive or a spreadsheet", b"\x1f\x8b": "compressed", b"PAR1": "a Parquet file"}


@dataclass(frozen=True)
class Block:
    """Whole records. `tidy` is false if its quotes are used in a way that only the careful parser handles."""

    data: bytes
    first_line: int
    tidy: bool = True


def read_start(path: Path, encoding: str | None) -> tuple[list[str], str]:
    """The first whole lines of a file, and its encoding."""
    with path.open("rb") as file:
        data = file.read(START_BYTES)
        while (
            data.count(b"\n") + data.count(b"\r") < 100
            and len(data) < MAX_RECORD_BYTES
            and (more := file.read(START_BYTES))
        ):
            data += more
        is_whole = not file.read(1)
    encoding = encoding or guess_encoding(data)
    for signature, what in _BINARY.items():
        if data.startswith(signature):
            raise BoxError(f"{path.name} is {what}; save it as CSV first", "path")
    try:
        if not isinstance(b"    ".decode(encoding, "ignore"), str):
            raise LookupError
    except (LookupError, ValueError):
        raise BoxError(f'unknown encoding "{encoding}"; try utf-8, cp1252 or utf-16', "encoding") from None
    text = codecs.getincrementaldecoder(encoding)("replace").decode(data, is_whole)
    if text.count("\0") > len(text) // 100:
        raise BoxError(f"{path.name} is not a text file", "path")
    lines = text.lstrip("\ufeff").replace("\r\n", "\n").replace("\r", "\n").split("\n")
    if not is_whole and len(lines) == 1:
        raise BoxError(f"{path.name}: line 1 is longer than {MAX_RECORD_BYTES >> 20} MiB", "path")
    return lines if is_whole and lines[-1] else lines[:-1], encoding


def blocks(path: Path, encoding: str, skip_lines: int, quoted_after: str | None) -> Generator[Block, None, None]:
    """The file after its first `skip_lines` lines.

    If `quoted_after` is a delimiter, a double quote that follows it opens a value that may hold line ends.
    """
    pending, line = b"", 1
    for data, is_last in _normalised(path, encoding):
        pending += data
        if line <= skip_lines:
            *skipped, pending = pending.split(b"\n", skip_lines - line + 1)
            line += len(skipped)
        if is_last and pending and not pending.endswith(b"\n"):
            pending += b"\n"
        cut, tidy = pending.rfind(b"\n") + 1, True
        if quoted_after is not None and _QUOTE in pending:
            cut, tidy = _last_record_end(np.frombuffer(bytearray(pending), np.uint8), ord(quoted_after))
        if is_last and cut < len(pending):
            cut, tidy = len(pending), False
        if cut and line > skip_lines:
            yield Block(pending[:cut], line, tidy)
            line += int(np.count_nonzero(np.frombuffer(pending, np.uint8, cut) == _LINE_FEED))
            pending = pending[cut:]
        if len(pending) > MAX_RECORD_BYTES:
            raise BoxError(
                f"{path.name}, line {line}: a row is longer than {MAX_RECORD_BYTES >> 20} MiB; is a quote left open?"
            )


def _normalised(path: Path, encoding: str) -> Generator[tuple[bytes, bool], None, None]:
    """Pieces of the file, and whether each is the last. UTF-8 is passed on unchecked, for the parsers to judge."""
    is_utf8 = codecs.lookup(encoding).name in ("utf-8", "utf-8-sig")
    decoder = codecs.getincrementaldecoder(encoding)("surrogateescape")
    carried, is_first = b"", True
    with path.open("rb") as file:
        while True:
            data = file.read(BLOCK_BYTES)
            is_last = not data
            if not is_utf8:
                try:
                    data = decoder.decode(data, is_last).encode(errors="surrogateescape")
                except UnicodeError:
                    raise BoxError(f"{path.name} is not valid {encoding}; set encoding", "encoding") from None
            while is_first and data.startswith(codecs.BOM_UTF8):
                data = data.removeprefix(codecs.BOM_UTF8)
            data, carried, is_first = carried + data, b"", False
            if data.endswith(b"\r") and not is_last:
                data, carried = data[:-1], b"\r"
            yield data.replace(b"\r\n", b"\n").replace(b"\r", b"\n") if b"\r" in data else data, is_last
            if is_last:
                return


@kernel
def _last_record_end(data: Bytes, delimiter: int) -> tuple[int, bool]:
    """Just past the last line feed outside quotes, and whether every quoted value before it fills its whole field."""
    end, tidy, tidy_to_end = 0, True, True
    quoted, field_is_blank, field_start, index = False, True, 0, 0
    while index < len(data):
        byte = data[index]
        index += 1
        if quoted:
            if byte == _QUOTE and index < len(data):
                quoted = data[index] == _QUOTE
                tidy = tidy and (quoted or data[index] == delimiter or data[index] == _LINE_FEED)
                index += quoted
        elif byte in (delimiter, _LINE_FEED):
            field_is_blank, field_start = True, index
            if byte == _LINE_FEED:
                end, tidy_to_end = index, tidy
        elif byte != _SPACE:
            quoted, field_is_blank = byte == _QUOTE and field_is_blank, False
            tidy = tidy and not (quoted and index - 1 > field_start)
    return end, tidy_to_end
