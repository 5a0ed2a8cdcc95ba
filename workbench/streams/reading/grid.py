"""Records as cells of text, before they have columns or types."""

import datetime
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from workbench.core.base.kernels import Bytes, Codes, Ints
from workbench.core.rows.columns import EXACT_LIMIT
from workbench.streams.reading.blocks import Block
from workbench.streams.reading.column import Mask, json_text
from workbench.streams.reading.text import NOT_TEXT, is_utf8, shown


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

    def column(self, place: int) -> tuple[pa.Array, Mask]:
        """The cell of each record at one place, null if it has none, and which of them were quoted."""
        index = self.starts[:-1] + place
        has = index < self.starts[1:]
        quoted = np.zeros(len(self), np.bool_)
        quoted[has] = self.quoted[index[has]]
        return self.cells.take(pa.array(index, mask=~has)), quoted

    def record(self, index: int) -> list[str]:
        return [cell or "" for cell in self.cells[self.starts[index] : self.starts[index + 1]].to_pylist()]

    def filled(self) -> Mask:
        """Which cells hold anything."""
        return pc.binary_length(self.cells).fill_null(pa.scalar(0, pa.int32())).to_numpy() > 0

    def per_record(self, marked: Mask) -> Ints:
        """How many of each record's cells are marked."""
        return np.diff(np.append(0, np.cumsum(marked))[self.starts])


def grid_of_tokens(block: Block, tokens: tuple[Bytes, Codes, Bytes, Ints, Ints, Ints], unsplit: str) -> Grid:
    """From what a kernel found. `unsplit` is the fault of a record that it gave no cells."""
    out, offsets, quoted, starts, begins, above = tokens

    def written(record: int) -> bytes:
        return block.data[begins[record] : begins[record + 1]]

    faults = dict.fromkeys(np.flatnonzero(np.diff(starts) == 0).tolist(), unsplit)
    if not is_utf8(block.data):
        for record in np.flatnonzero(
            np.maximum.reduceat(np.frombuffer(block.data, np.uint8), begins[:-1]) > 127
        ).tolist():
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
