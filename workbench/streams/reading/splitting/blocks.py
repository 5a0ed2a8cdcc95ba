"""Cutting text that comes in pieces into blocks of whole records."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Annotated, Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from workbench.core.base.kernels import Ints
from workbench.core.base.state import Field, record
from workbench.streams.reading.splitting import records, text

_LINE_FEED = ord("\n")


@dataclass(frozen=True)
class Block:
    """Whole records, each ending in a line feed.

    `line_numbers` is for records that were rewritten as lines, and `values` for those that never were text. A block
    with a `fault` is the start of one record that cannot be read. A check `uses_kernels` for none, so as not to wait
    for a compiler.
    """

    data: bytes
    first_line: int
    is_last: bool = False
    line_numbers: Ints | None = None
    values: Sequence[Sequence[Any]] = ()
    fault: str = ""
    uses_kernels: bool = True

    def lines(self) -> tuple[pa.Array, Ints]:
        """As binary, with their numbers."""
        lines = pc.split_pattern(pa.array([self.data], pa.binary()), b"\n").flatten()[:-1]
        return lines, self.first_line + np.arange(len(lines)) if self.line_numbers is None else self.line_numbers

    def filled_lines(self) -> tuple[list[bytes], list[int]]:
        """Those that hold anything, with their numbers."""
        lines, numbers = self.lines()
        filled = [pair for pair in zip(lines.to_pylist(), numbers.tolist(), strict=True) if pair[0].strip()]
        return [line for line, _ in filled], [number for _, number in filled]

    def count_lines(self) -> int:
        return len(self.values) or count_lines(self.data)

    def head(self, lines: int) -> "Block":
        data = b"".join(self.data[: 1 << 16].splitlines(keepends=True)[:lines])
        return replace(self, data=data[: data.rfind(b"\n") + 1] or b"\n", values=self.values[:lines], is_last=False)

    def tail(self, lines: int) -> "Block":
        """It may start within a quoted value."""
        pieces, values = self.data[-(1 << 16) :].split(b"\n")[len(self.data) > 1 << 16 :], self.values[-lines:]
        tail = replace(self, data=b"\n".join(pieces[-lines - 1 :]) or b"\n", values=values)
        return replace(tail, first_line=self.first_line + self.count_lines() - tail.count_lines())

    def in_parts(self, most_lines: int) -> Iterator["Block"]:
        """For formats with a record a line, where a short line may stand for a wide row."""
        if count_lines(self.data) <= most_lines:
            yield self
            return
        ends = (np.flatnonzero(np.frombuffer(self.data, np.uint8) == _LINE_FEED) + 1).tolist()
        for first in range(0, len(ends), most_lines):
            last = min(first + most_lines, len(ends))
            data = self.data[ends[first - 1] if first else 0 : ends[last - 1]]
            numbers = None if self.line_numbers is None else self.line_numbers[first:last]
            yield Block(data, self.first_line + first, is_last=self.is_last and last == len(ends), line_numbers=numbers)


@record("unfinished record")
class Unfinished(NamedTuple):
    """The text after the last whole record. The last two fields are for a JSON document."""

    text: Annotated[bytes, Field("text")]
    line: Annotated[int, Field("line", below=2**62)]
    is_too_long: Annotated[bool, Field("is_too_long")]
    bytes_to_skip: Annotated[int, Field("bytes_to_skip")] = 0
    is_after_array: Annotated[bool, Field("is_after_array")] = False


class Cutter:
    """If `quoted_after` is a delimiter, a double quote that follows it opens a value that may hold line ends."""

    def __init__(self, skip_lines: int = 0, quoted_after: str | None = None) -> None:
        self.pending = b""
        self.line = 1
        self._skip_lines = skip_lines
        self._quoted_after = quoted_after
        self._is_discarding = False

    def progress(self) -> Unfinished:
        return Unfinished(self.pending, self.line, self._is_discarding)

    def go_on_from(self, saved: Unfinished) -> None:
        self.pending, self.line, self._is_discarding = saved.text, saved.line, saved.is_too_long

    def cut(self, data: bytes, *, is_last: bool = False, closes_quotes: bool = False) -> list[Block]:
        """With `closes_quotes`, a quote that is still open is taken for a mistake, not for a long value."""
        if self._is_discarding:
            _, ended, data = data.partition(b"\n")
            self._is_discarding = not ended
        pending = self.pending + data
        if self.line <= self._skip_lines:
            *skipped, pending = pending.split(b"\n", self._skip_lines - self.line + 1)
            self.line += len(skipped)
        if is_last and pending and not pending.endswith(b"\n"):
            pending += b"\n"
        if self._quoted_after is None or is_last or closes_quotes or len(pending) > text.MAX_RECORD_BYTES:
            end = pending.rfind(b"\n") + 1
        else:
            end = records.whole_records(pending, self._quoted_after)
        blocks = []
        if end and self.line > self._skip_lines:
            blocks.append(Block(pending[:end], self.line, is_last))
            self.line += count_lines(blocks[0].data)
        self.pending = pending[end:]
        if len(self.pending) > text.MAX_RECORD_BYTES:
            blocks.append(too_long(self.pending, self.line))
            self.pending, self.line, self._is_discarding = b"", self.line + 1, True
        return blocks


def count_lines(data: bytes) -> int:
    """Several times faster than `bytes.count`. Small pieces stay in the processor's cache, and need no new pages."""
    if len(data) < 4096:
        return data.count(b"\n")
    whole, step = np.frombuffer(data, np.uint8), 1 << 18
    return sum(int(np.count_nonzero(whole[at : at + step] == _LINE_FEED)) for at in range(0, len(whole), step))


def too_long(start: bytes, line: int) -> Block:
    return Block(start[:1000], line, fault=f"a row is longer than {text.MAX_RECORD_BYTES >> 20} MiB")
