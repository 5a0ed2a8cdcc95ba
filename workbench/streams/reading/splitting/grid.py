"""Records as cells of text, before they have columns or types."""

import datetime
import json
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from workbench.core.base.kernels import Bytes, Codes, Ints
from workbench.core.rows.columns import EXACT_LIMIT, text_scalar
from workbench.streams.reading.splitting import cells, delimited, records
from workbench.streams.reading.splitting.blocks import Block
from workbench.streams.reading.splitting.text import NOT_TEXT, is_utf8, shown

Mask = NDArray[np.bool_]

UNCLOSED = "a quote is not closed"


class Row(NamedTuple):
    """A record's first line, its last, and its cells without spaces around them.

    `quoted` has each cell as it stood between its quotes, or is empty where it had none.
    """

    line: int
    last_line: int
    cells: list[str]
    quoted: Sequence[str]


@dataclass(frozen=True)
class Grid:
    """Record r has the cells from `starts[r]` to `starts[r + 1]`. `faults` says why some records could not be split."""

    cells: pa.Array
    quoted: Mask
    starts: Ints
    lines: Ints
    text: Callable[[int], str]
    faults: Mapping[int, str] = field(default_factory=dict)

    def __len__(self) -> int:
        return len(self.lines)

    @cached_property
    def buffers(self) -> tuple[Codes, Bytes]:
        """The offsets of the cells, and their text with eight bytes to spare."""
        _, ends, held = self.cells.buffers()
        offsets = np.frombuffer(ends, np.int32, len(self.cells) + 1, 4 * self.cells.offset)
        text = np.frombuffer(held or b"", np.uint8)
        return offsets, text if len(text) >= offsets[-1] + 8 else np.append(text, np.zeros(8, np.uint8))

    def column(self, place: int, chosen: Ints | slice = slice(None)) -> tuple[pa.Array, Mask]:
        """The cell of each chosen record at one place, null if it has none, and which of them were quoted."""
        index = self.starts[:-1][chosen] + place
        if (has := index < self.starts[1:][chosen]).all():
            return self.cells.take(index), self.quoted[index]
        return self.cells.take(pa.array(index, mask=~has)), np.append(self.quoted, False)[np.where(has, index, -1)]

    def gathered(self, place: int, marks: Sequence[str]) -> tuple[pa.Array, bool]:
        """As `column`, by a kernel, with empty cells for those lacking. Also whether all are clean."""
        suspects = cells.suspects(tuple(marks))
        offsets, text, is_clean = cells.gather(*self.buffers, self.starts, place, suspects)
        buffers = [None, pa.py_buffer(offsets), pa.py_buffer(text)]
        return pa.Array.from_buffers(pa.string(), len(self), buffers), is_clean

    def rows(self, chosen: Iterable[int] | None = None, *, spans_lines: bool = False) -> list[Row]:
        """The chosen records, which must be in order."""
        if not (picked := list(range(len(self)) if chosen is None else chosen)):
            return []
        span = slice(first := self.starts[picked[0]], self.starts[picked[-1] + 1])
        cells = self.cells[span].fill_null(text_scalar("")).to_numpy(zero_copy_only=False)
        bare, quoted = list(map(str.strip, cells)), np.where(self.quoted[span], cells, "").tolist()
        firsts, stops = (self.starts[picked] - first).tolist(), (self.starts[1:][picked] - first).tolist()
        return [
            Row(
                line,
                line + ("".join(quoted[at:stop]).count("\n") if spans_lines else 0),
                bare[at:stop],
                quoted[at:stop],
            )
            for line, at, stop in zip(self.lines[picked].tolist(), firsts, stops, strict=True)
        ]

    def records_with(self, place: int, cell: str) -> Ints:
        """Those that have this cell, which is not empty, at this place. Most are ruled out by length or first byte."""
        (offsets, text), wanted, index = self.buffers, cell.encode(), self.starts[:-1] + place
        firsts = offsets.take(index, mode="clip")
        near = np.flatnonzero(offsets.take(index + 1, mode="clip") - firsts == (len(wanted) or -1))
        if not len(near := near[text[firsts[near]] == ord(wanted[:1] or b" ")]):
            return near
        is_same = pc.is_in(self.column(place, near)[0], pa.array([cell], pa.string()))
        return near[is_same.to_numpy(zero_copy_only=False)]

    def filled(self) -> Mask:
        """Which cells hold anything."""
        return np.diff(self.buffers[0]) > 0

    def initials(self) -> Bytes:
        """The first byte of each cell, or 0."""
        offsets, text = self.buffers
        return text[offsets[:-1]] * self.filled()

    def filled_records(self) -> Mask:
        return np.diff(self.buffers[0].take(self.starts)) > 0

    def per_record(self, marked: Mask) -> Ints:
        """How many of each record's cells are marked."""
        return np.diff(np.append(0, np.cumsum(marked))[self.starts])


def split_block(block: Block, delimiter: str) -> Grid:
    if block.uses_kernels:
        tokens = delimited.split(np.frombuffer(block.data, np.uint8), ord(delimiter))
    else:
        tokens = records.split(block.data, delimiter)
    return grid_of_tokens(block, tokens, UNCLOSED)


def stated_delimiter(lines: Sequence[str]) -> str | None:
    """Excel's way of naming the delimiter: a first line such as `sep=;`."""
    match = re.fullmatch(r'"?sep=([ -!#-~\t])"?', lines[0]) if lines else None
    return match[1] if match else None


def sample(lines: Sequence[str], delimiter: str, limit: int | None = None) -> list[Row]:
    """Of the first `limit` records of delimited text, those that hold anything."""
    for some in (lines[:limit], lines):  # all are needed only if a value spans lines
        data = "\n".join([*some, ""]).encode() or b"\n"
        grid = split_block(Block(data, 1, uses_kernels=False), delimiter)
        if len(some) == len(lines) or (len(grid) == limit and records.whole_records(data, delimiter) == len(data)):
            break
    rows = grid.rows(range(len(grid))[1 if stated_delimiter(lines) else 0 : limit], spans_lines=True)
    return [row for row in rows if any(row.cells)]


def grid_of_tokens(block: Block, tokens: delimited.Tokens, unsplit: str) -> Grid:
    """`unsplit` is the fault of a record that has no cells."""
    out, offsets, quoted, starts, begins, above = tokens

    def written(record: int) -> bytes:
        return block.data[begins[record] : begins[record + 1]]

    faults = dict.fromkeys(np.flatnonzero(starts[1:] == starts[:-1]).tolist(), unsplit)
    if not is_utf8(block.data):
        highest = np.maximum.reduceat(np.frombuffer(block.data, np.uint8), begins[:-1])
        for record in np.flatnonzero(highest > 127).tolist():
            if not is_utf8(written(record)):
                faults[record] = NOT_TEXT
                out[offsets[starts[record]] : offsets[starts[record + 1]]] = ord("?")
    cells = pa.Array.from_buffers(pa.string(), len(quoted), [None, pa.py_buffer(offsets), pa.py_buffer(out)])
    return Grid(cells, quoted.view(np.bool_), starts, block.first_line + above, lambda r: shown(written(r)), faults)


def grid_of_values(
    records: Sequence[Sequence[Any]],
    lines: Sequence[int] | Ints,
    text: Callable[[int], str] | None = None,
    faults: Mapping[int, str] | None = None,
) -> Grid:
    """From Python's values. Those that are text already count as quoted."""
    values = [value for record in records for value in record]
    return Grid(
        pa.array([value if type(value) is str else cell_text(value) for value in values], pa.string()),
        np.array([type(value) is str for value in values], np.bool_),
        np.cumsum([0, *map(len, records)]),
        np.asarray(lines, np.int64),
        text or (lambda record: ",".join(cell_text(value) or "" for value in records[record])),
        faults or {},
    )


def cell_text(value: Any) -> str | None:
    if isinstance(value, float):
        if value != value:
            return None
        return repr(value).removesuffix(".0") if abs(value) < EXACT_LIMIT else f"{value:.16e}"
    if isinstance(value, datetime.date | datetime.time | datetime.timedelta):
        return str(value)
    return value.hex() if isinstance(value, bytes) else json_text(value)


def json_text(value: Any) -> str | None:
    """A JSON value as a cell."""
    return value if value is None or isinstance(value, str) else json.dumps(value, ensure_ascii=False, default=str)
