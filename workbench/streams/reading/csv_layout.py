"""Delimited tables. A block goes to pyarrow's parser first, and to our own if anything in it is irregular."""

import functools
from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from workbench.core.base.errors import BoxError
from workbench.core.base.figures import listing
from workbench.core.base.kernels import Bytes
from workbench.core.rows.columns import NO_NUMBER, is_number
from workbench.streams.reading import delimited, records
from workbench.streams.reading.blocks import Block, Cutter
from workbench.streams.reading.footer import Row
from workbench.streams.reading.grid import Grid, grid_of_tokens
from workbench.streams.reading.layout import Layout, Parsed, unique_names
from workbench.streams.reading.numerals import guess_numerals, is_exact, is_numeric
from workbench.streams.reading.options import ValueOptions
from workbench.streams.reading.table import ABSENT, Table
from workbench.streams.reading.text import MAX_RECORD_BYTES, NeedsMore, Start

_HEADER_WITHIN = 30


def split_block(block: Block, delimiter: str) -> Grid:
    tokens = delimited.split(np.frombuffer(block.data, np.uint8), ord(delimiter))
    return grid_of_tokens(block, tokens, "a quote is not closed")


def _is_clean(cells: pa.Array, marks: tuple[str, ...]) -> bool:
    """Whether no cell needs trimming, unguarding or making null. It is quicker to look than to try."""
    _, offsets, data = cells.buffers()
    starts = np.frombuffer(offsets, np.int32)[cells.offset :][: len(cells) + 1]
    return delimited.is_clean(starts, np.frombuffer(data or b"", np.uint8), _suspects(marks))


@functools.lru_cache(64)
def _suspects(marks: tuple[str, ...]) -> Bytes:
    suspects = np.zeros((256, 16), np.uint8)
    suspects[[*range(33), ord("'"), 0xC2, 0xE1, 0xE2, 0xE3]] = 1  # the last four start Unicode's other spaces
    for mark in filter(None, map(str.encode, marks)):
        suspects[mark[0], min(len(mark), 15)] = 1
    return suspects.ravel()


@dataclass(kw_only=True)
class CsvLayout(Table):
    delimiter: str = ","
    options: ValueOptions

    def cutter(self) -> Cutter:
        return Cutter(self.skip_lines, self.delimiter)

    def parts(self, block: Block) -> Iterator[Block]:
        return iter([block]) if b'"' in block.data or not self.pads else super().parts(block)

    def parse(self, block: Block) -> Parsed:
        rows = self._parse_quickly(block) if self.is_plain(block) else None
        return self.rows_of(self.split(block), is_last=block.is_last) if rows is None else Parsed(rows)

    def split(self, block: Block) -> Grid:
        return split_block(block, self.delimiter)

    def is_plain(self, block: Block) -> bool:
        """Whether pyarrow would find the same rows and cells as `split`."""
        if self.delimiter == " " or self.keeps_empty or self.unused or ABSENT in self.places:
            return False
        return block.is_tidy and not (block.is_last and self.footer.rows != 0) and b"\r" not in block.data

    def adapt(self, start: Start) -> Layout:
        """Columns are matched by name if there is a header, and otherwise by place."""
        if start.is_live and not any(map(str.strip, start.lines)) and len(start.text) < MAX_RECORD_BYTES // 4:
            raise NeedsMore(f"{start.name} has no rows", "path")
        known, lines = (
            {name.casefold() for name in self.header if name},
            start.lines[: self.skip_lines + _HEADER_WITHIN],
        )
        for delimiter in dict.fromkeys(self.delimiter + "\t;|,") if known else ():
            for row in records.sample(lines, delimiter):
                shared = known.intersection(map(str.casefold, row.cells))
                is_alike = 2 * len(shared) >= min(len(known), len(row.cells))
                if is_alike and len(shared) >= min(2, len(known), len(row.cells)):
                    return self._under(row, delimiter, start)
                if any(map(is_numeric, row.cells)) and len(row.cells) >= self.width and row.line > self.skip_lines:
                    break
        first = next((row.cells for row in records.sample(lines, self.delimiter, 1)), [])
        is_names = len(first) > 1 and all(cell[:1].isalpha() and cell not in NO_NUMBER for cell in first)
        if known and is_names and any(map(is_number, self.schema.types)) and not start.is_live:
            raise BoxError(f"{start.name} has the columns {listing(first)}, not {listing(self.header)}", "path")
        note = f"{start.name} starts with {listing(first)} and not the header, so its columns were taken in order."
        is_news = known and first and (is_names or not start.is_live)
        return replace(self, skip_lines=0, notes={"by place": note} if is_news else {})

    def _under(self, header: Row, delimiter: str, start: Start) -> Layout:
        """A file with another delimiter comes from another program, which may write numbers another way."""
        layout = replace(self, skip_lines=header.last_line)
        if header.cells != self.header:
            layout = self.matched_to(unique_names(header.cells), header.last_line, start.name)
        rows, columns = (
            [row.cells for row in records.sample(start.lines[header.last_line :], delimiter, 1000)],
            self.columns,
        )
        for place, column in zip(layout.places, columns, strict=True):
            if column.dates and place != ABSENT:
                column.dates.check_order([cell for cells in rows for cell in cells[place : place + 1]], start.name)
        if delimiter != self.delimiter:
            own = guess_numerals((cell for cells in rows for cell in cells), self.options, delimiter)
            columns = [
                replace(c, numerals=replace(c.numerals, decimal=own.decimal, thousands=own.thousands)) for c in columns
            ]
        return replace(layout, delimiter=delimiter, header=header.cells, columns=columns)

    def _parse_quickly(self, block: Block) -> pa.RecordBatch | None:
        names = [str(place) for place in range(self.width)]
        plain = {place: column for place, column in zip(self.places, self.columns, strict=True) if column.is_plain}
        types = {names[place]: pa.float64() if place in plain else pa.string() for place in self.places}
        example = next(iter(plain.values()), self.columns[0])
        try:
            table = pyarrow.csv.read_csv(
                pa.py_buffer(block.data),
                pyarrow.csv.ReadOptions(column_names=names, use_threads=False, block_size=len(block.data) + 1),
                pyarrow.csv.ParseOptions(delimiter=self.delimiter, newlines_in_values=True),
                pyarrow.csv.ConvertOptions(
                    column_types=dict.fromkeys(names, pa.null()) | types,
                    null_values=example.marks if len(self.places) == self.width else [""],
                    decimal_point=example.numerals.decimal,
                ),
            )
        except pa.ArrowInvalid:
            return None
        strict = np.array([place in plain and not plain[place].drops_zeros for place in range(self.width)], np.uint8)
        if strict.any() and delimited.has_padded_number(
            np.frombuffer(block.data, np.uint8), ord(self.delimiter), strict
        ):
            return None
        arrays = []
        for place, column in zip(self.places, self.columns, strict=True):
            chunks = table.column(place)
            values = cells = chunks.chunk(0) if chunks.num_chunks == 1 else chunks.combine_chunks()
            if place in plain:
                is_doubtful = not is_exact(values)
            elif (column.dates or column.field.type == pa.string()) and _is_clean(cells, tuple(column.marks)):
                values = column.dates.parse(cells) if column.dates else cells
                is_doubtful = values.null_count > 0
            else:
                values, misfits = self.convert(column, cells, None)
                is_doubtful = bool(misfits.any()) or self._may_hide_quotes(block, cells, values)
            if is_doubtful:
                return None
            arrays.append(values)
        return None if self._may_hold_furniture(arrays) else pa.record_batch(arrays, schema=self.schema)

    def _may_hide_quotes(self, block: Block, cells: pa.Array, values: pa.Array) -> bool:
        return self.trusts_quotes and values.type == pa.string() and b'"' in block.data and not values.equals(cells)

    def _may_hold_furniture(self, arrays: list[pa.Array]) -> bool:
        """An empty row, or a repeat of the header that no column of numbers has already refused."""
        absent = (values.is_null().to_numpy(zero_copy_only=False) for values in arrays)
        if all(values.null_count for values in arrays) and np.all(list(absent), axis=0).any():
            return True
        if not self.header or any(is_number(values.type) for values in arrays) or arrays[-1].type != pa.string():
            return False
        return bool(pc.is_in(arrays[-1], pa.array(self.header[-1:], pa.string())).true_count)
