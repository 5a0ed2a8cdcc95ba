"""Text as UTF-8 with plain line feeds, whatever it was saved as."""

import codecs
import re
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import takewhile
from typing import Annotated, Literal, NamedTuple

from workbench.core.base.errors import BoxError
from workbench.core.base.files import GUESSED_ENCODINGS
from workbench.core.base.state import Field, insist, record

START_BYTES = 1 << 18
"""The layout of a file is guessed from this much of its start, or from its first lines if they are longer."""

START_LINES = 100
BLOCK_BYTES = 1 << 21
MAX_RECORD_BYTES = 1 << 24

NOT_TEXT = "it has bytes that are not text in the file's encoding; set encoding"


class NeedsMore(BoxError):
    """What has come so far does not show what the columns are. It is an error only if no more can come."""


@dataclass(frozen=True)
class Start:
    """The first of some text. `is_whole` if no more follows, and `is_live` if more may, but cannot be waited for."""

    text: str
    name: str
    is_whole: bool
    is_live: bool = False

    @cached_property
    def lines(self) -> list[str]:
        """Those that are complete."""
        lines = self.text.split("\n")
        return lines if self.is_whole and lines[-1] else lines[:-1]


def count_comments(lines: Sequence[str]) -> int:
    """Of the lines at the top, blank ones included."""
    return len(list(takewhile(lambda line: line.startswith("# ") or not line.strip(), lines)))


def is_enough(start: bytes) -> bool:
    """Whether it has enough records to guess from."""
    if not START_BYTES <= len(start) < MAX_RECORD_BYTES:
        return len(start) >= MAX_RECORD_BYTES
    is_in_arff_header = (lower := start.lower()).count(b"\n@attribute") > 1 and b"\n@data" not in lower
    line_ends = (b"\n{",) if re.match(rb'\W{0,3}\{\s*\n\s*"', start) else (b"\n", b"\r")  # one JSON object may go on
    return max(map(start.count, (*line_ends, b"},", b"],"))) >= START_LINES and not is_in_arff_header


def check_encoding(encoding: str | None) -> None:
    try:
        if not isinstance(b"    ".decode(encoding or "utf-8", "ignore"), str):
            raise LookupError
    except (LookupError, ValueError):
        raise BoxError(f'unknown encoding "{encoding}"; try utf-8, cp1252 or utf-16', "encoding") from None


@record("decoding")
class Decoding(NamedTuple):
    """How a live text is encoded, and what is left over from its last piece."""

    encoding: Annotated[str, Field("encoding")]
    line_end: Annotated[Literal["LF", "CRLF", "CR"], Field("line_end")]
    has_begun: Annotated[bool, Field("has_begun")]
    ends_in_return: Annotated[bool, Field("ends_in_return")]
    undecoded: Annotated[bytes, Field("undecoded")]
    mode: Annotated[int, Field("mode")]
    """The codec's own state, such as the order of bytes."""


class Decoder:
    """Takes one text in pieces. UTF-8 is passed on unchecked, for the parsers to judge row by row."""

    def __init__(self, start: bytes, name: str, encoding: str, line_end: str | None) -> None:
        self._name = name
        self._is_first = True
        self._carried = b""
        self._use(encoding)
        first = re.search("\r\n|\n|\r(?=.)", start[:START_BYTES].decode(encoding, "replace"), re.DOTALL)
        self.line_end = line_end or {"\r\n": "CRLF", "\r": "CR"}.get(first[0] if first else "", "LF")

    def decode(self, data: bytes, is_last: bool) -> bytes:
        if self._decoder is not None:
            try:
                data = self._decoder.decode(data, is_last).encode(errors="surrogateescape")
            except UnicodeError:
                raise BoxError(f"{self._name} is not valid {self.encoding}; set encoding", "encoding") from None
        while self._is_first and data.startswith(codecs.BOM_UTF8):
            data = data.removeprefix(codecs.BOM_UTF8)
        self._is_first = False
        if self.line_end == "LF":
            return data
        data, self._carried = self._carried + data, b""
        if data.endswith(b"\r") and not is_last:
            data, self._carried = data[:-1], b"\r"
        data = data.replace(b"\r\n", b"\n")
        return data.replace(b"\r", b"\n") if self.line_end == "CR" else data

    def progress(self) -> Decoding:
        undecoded, mode = self._decoder.getstate() if self._decoder else (b"", 0)
        return Decoding(self.encoding, self.line_end, not self._is_first, bool(self._carried), undecoded, mode)  # type: ignore[arg-type]

    def go_on_from(self, saved: Decoding) -> None:
        insist(saved.encoding in (self.encoding, *GUESSED_ENCODINGS), "encoding")
        self._use(saved.encoding)
        self.line_end, self._is_first = saved.line_end, not saved.has_begun
        self._carried = b"\r" if saved.ends_in_return else b""
        if self._decoder is not None:
            self._decoder.setstate((saved.undecoded, saved.mode))

    def _use(self, encoding: str) -> None:
        self.encoding = encoding
        is_utf8 = codecs.lookup(encoding).name in ("utf-8", "utf-8-sig")
        self._decoder = None if is_utf8 else codecs.getincrementaldecoder(encoding)("surrogateescape")


def is_utf8(data: bytes) -> bool:
    try:
        return data.isascii() or bool(data.decode())
    except UnicodeDecodeError:
        return False


def shown(data: bytes) -> str:
    """A record as it goes to the `rejected` port."""
    return data.removesuffix(b"\n").decode(errors="backslashreplace")
