"""From a grid of cells to typed rows, for every format that has columns."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import takewhile
from typing import Any, Self

import numpy as np
import pyarrow as pa

from workbench.core.base.figures import count
from workbench.core.base.kernels import Floats, Ints
from workbench.streams.reading.options import Options
from workbench.streams.reading.splitting import cells
from workbench.streams.reading.splitting.blocks import Block
from workbench.streams.reading.splitting.grid import Grid, Mask, Row, grid_of_values
from workbench.streams.reading.tables.footer import Footer
from workbench.streams.reading.tables.headers import is_banner, next_table, units_among
from workbench.streams.reading.tables.layout import Layout, MisfitCell, Parsed, Rejection, differences, unique_names
from workbench.streams.reading.tables.totals import Summands, labels_in, stands_out
from workbench.streams.reading.values.column import Column, unguarded, unwrapped
from workbench.streams.reading.values.infer import Inference, MayBe, Sample
from workbench.streams.reading.values.tally import Tallies, Tally, tallies_of

ABSENT = -1
"""The place of a column that this file lacks."""

_NEAR, _MOST_GAPS = 50, 200
_NO_FOOTER = Footer(0)
_NO_RECORDS = np.empty(0, np.int64)


def sorted_out(
    grid: Grid,
    rows: pa.RecordBatch,
    is_row: Mask,
    reasons: Mapping[int, str],
    misfits: Sequence[tuple[int, str, str]] = (),
) -> Parsed:
    """Of `rows`, one for each record: those that are not rows are dropped, and those with a reason rejected.

    `misfits` has the record, column and text of cells.
    """
    if is_row.all() and not reasons and not misfits:
        return Parsed(rows)
    order, bad = np.cumsum(is_row) - 1, sorted(record for record in reasons if is_row[record])
    rejections = [Rejection(int(order[r]), int(grid.lines[r]), reasons[r], grid.text(r)) for r in bad]
    is_good = is_row.copy()
    is_good[bad] = False
    listed = [MisfitCell(int(order[r]), int(grid.lines[r]), name, text) for r, name, text in misfits if is_good[r]]
    listed.sort(key=lambda cell: cell.place)
    return Parsed(rows if is_good.all() else rows.filter(pa.array(is_good)), rejections, misfits=listed)


@dataclass(kw_only=True)
class Table(Layout):
    """A record has `width` cells, of which those at `places` are the columns. Any others must be empty, or `unused`.

    A table is guessed with every column as text, and `typed` once the cells have been tallied. If it `trusts_quotes`,
    quoted text is taken as it stands. A record equal to `header` is skipped wherever it comes.
    """

    options: Options
    columns: Sequence[Column]
    width: int
    places: Sequence[int]
    unused: Sequence[int] = ()
    unused_names: Sequence[str] = ()
    least_width: int = 0
    """If it is 0, a record must reach the last of the columns."""
    header: Sequence[str] = ()
    footer: Footer = _NO_FOOTER
    pads: bool = False
    keeps_empty: bool = False
    trusts_quotes: bool = False
    is_guarded: bool = False
    schema: pa.Schema = field(init=False)

    def __post_init__(self) -> None:
        self.schema = pa.schema(column.field for column in self.columns)

    @classmethod
    def untyped(cls, names: Sequence[str], **others: Any) -> Self:
        columns = [Column(pa.field(name, pa.string())) for name in unique_names(names)]
        return cls(**{"columns": columns, "width": len(names), "places": range(len(names)), **others})

    @classmethod
    def like(cls, table: "Table", **others: Any) -> Self:
        return cls(**{name: it for name, it in vars(table).items() if name != "schema"} | others)

    def split(self, block: Block) -> Grid:
        return grid_of_values(block.values, range(block.first_line, block.first_line + len(block.values)))

    def tally(self, block: Block) -> Tallies:
        is_row, reasons, _ = self._sorted(grid := self.split(block), block.is_last)
        is_row[list(reasons)] = False
        return self.by_name(tallies_of(grid, np.flatnonzero(is_row), self.width))

    def by_name(self, found: Sequence[Tally]) -> Tallies:
        return {name: found[place] for name, place in self._places_by_name.items() if place != ABSENT}

    @property
    def _places_by_name(self) -> dict[str, int]:
        return dict(zip([*self.schema.names, *self.unused_names], [*self.places, *self.unused], strict=True))

    def typed(self, tallies: Tallies, inference: Inference) -> Self:
        """Columns that only other files have come last. Those that are empty and have no name are dropped."""
        places = dict(zip(self.schema.names, self.places, strict=True))
        found = {str(name): tallies.get(name, Tally()) for name in {**places, **tallies}}
        is_nameless = re.compile(r"column\d+").fullmatch
        empty = {
            name for name in found if is_nameless(name) and name not in self.header and not any(found[name].cells())
        }
        names = [name for name in found if self.keeps_empty or name not in empty] or list(found)[:1]
        if dropped := len(places.keys() - names):
            inference.findings.add(f"{count(dropped, 'empty column')} dropped")
        names = unique_names(inference.in_order(names))
        columns = self.inferred({name: found.get(name, Tally()) for name in names}, inference)
        unused = [place for name, place in places.items() if name not in names and name not in empty]
        at = [places.get(name, ABSENT) for name in names]
        return replace(self, columns=columns, places=at, unused=unused, least_width=0, findings=inference.findings)

    def inferred(self, tallies: Mapping[str, Tally], inference: Inference) -> list[Column]:
        samples = [Sample(name, tally, self.may_be(name, tallies)) for name, tally in tallies.items()]
        return inference.columns(samples)

    def may_be(self, name: str, tallies: Mapping[str, Tally]) -> MayBe:
        """What the way in which a column is written allows it to be."""
        return MayBe.ANYTHING

    def parse(self, block: Block) -> Parsed:
        return self.rows_of(self.split(block), block)

    def rows_of(self, grid: Grid, block: Block) -> Parsed:
        plain = self._plain_numbers(grid) if block.uses_kernels else {}
        named = [place for place, name in enumerate(self.header) if place in plain and name[:1].isalpha()]
        has_numbers = any(not np.isnan(plain[place]).any() for place in named)
        are_rows = has_numbers and not (block.is_last or self.footer.may_be_anywhere)
        is_row, reasons, notes = self._sorted(grid, block.is_last, are_rows=are_rows)
        arrays, misfits = [], []
        for place, column in zip(self.places, self.columns, strict=True):
            values, odd = self._values(grid, place, column, plain.get(place), block.uses_kernels)
            arrays.append(values)
            for record, cell in (
                zip(odd.tolist(), grid.column(place, odd)[0].to_pylist(), strict=True) if len(odd) else ()
            ):
                if self.options.misfits == "missing":
                    misfits.append((record, column.field.name, cell.strip()[:200]))
                elif record not in reasons:
                    cure = "date_format or text_columns" if column.dates else "text_columns"
                    reasons[record] = f"{column.misfit(cell)}; set {cure} to keep it"
        rows = pa.record_batch(arrays, schema=self.schema)
        return replace(sorted_out(grid, rows, is_row, reasons, misfits), notes=notes)

    def matched_to(self, names: Sequence[str], skip_lines: int, source: str) -> Self:
        """For a file whose columns have these names. Case is ignored where no name is exact."""
        exact, known = {name: place for place, name in enumerate(names)}, set(self.schema.names)
        folded = {name.casefold(): place for name, place in exact.items() if name not in known}
        places = [exact.get(name, folded.get(name.casefold(), ABSENT)) for name in self.schema.names]
        unused = sorted(set(range(len(names))).difference(places))
        spelt = dict(zip(places, self.schema.names, strict=True))
        found = [
            spelt.get(place, name) for place, name in enumerate(names) if place in spelt or name != f"column{place + 1}"
        ]
        notes = differences(self.schema.names, found, source)
        layout = replace(self, skip_lines=skip_lines, width=len(names), places=places, notes=notes)
        return replace(layout, least_width=0, unused=unused, unused_names=[names[place] for place in unused])

    def under(self, header: Row, rows: Sequence[Row]) -> Self:
        """For a later file, which starts with these rows."""
        rows = [row for row in rows if row.line >= header.line]
        units = units_among(rows[1:], self._lines_of("units"))
        return replace(self, skip_lines=[header, *units][-1].last_line, footer=replace(self.footer, end=None))

    def may_have_total(self, block: Block, *, is_first: bool) -> bool:
        """Whether the table's first row or its last is in this block, and may be the sum of the others."""
        ends = [(block.head(_NEAR), 1)] if is_first else []
        ends += [(block.tail(_NEAR), -1)] if block.is_last else []
        grids = [(self.split(it), it.is_last, step) for it, step in ends]
        return any(
            stands_out(grid.rows(np.flatnonzero(self._sorted(grid, is_last)[0] & grid.filled_records()))[::step])
            for grid, is_last, step in grids
        )

    def next_table_in(self, block: Block, before: Block | None) -> range | None:
        """The lines from the banner to the names of another table. Only what follows a gap is looked at."""
        if before is not None:
            tail = before.tail(_NEAR)
            block = replace(tail, data=tail.data + block.data, values=[*tail.values, *block.values])
        filled = (grid := self.split(block)).per_record(grid.filled())
        digits = grid.per_record(grid.initials() - np.uint8(ord("0")) < 10)
        for at in np.flatnonzero((filled[:-1] < 2) & (filled[1:] > 1) & (digits[1:] == 0))[:_MOST_GAPS].tolist():
            near = [row for row in grid.rows(range(len(grid))[max(0, at - 10) : at + 5]) if any(row.cells)]
            rows = [Row(-1, -1, list(self.header), ()), *near]
            if (other := next_table(rows)) and other.start > 1 and rows[other[-1]].line == grid.lines[at + 1]:
                return range(rows[other.start].line, rows[other[-1]].line + 1)
        return None

    def summands(self, block: Block, numbers: Sequence[Column]) -> Summands:
        is_row = self._sorted(grid := self.split(block), block.is_last)[0]
        places, kernels = self._places_by_name, block.uses_kernels
        arrays = [self._values(grid, places.get(it.field.name, ABSENT), it, None, kernels)[0] for it in numbers]
        values = np.column_stack([it.to_numpy(zero_copy_only=False).astype(np.float64) for it in arrays])
        return Summands(grid.lines, values, is_row, labels_in(grid, is_row, self.trusts_quotes))

    def _lines_of(self, parameter: str) -> int:
        """As was set or guessed for the first file."""
        return int(self.findings.guesses.get(parameter, 0))

    def _plain_numbers(self, grid: Grid) -> dict[int, Floats]:
        """By place, what the kernel makes of a column of numbers."""
        pairs = zip(self.places, self.columns, strict=True)
        marks = {place: ord(it.numerals.decimal) for place, it in pairs if place != ABSENT and it.reads_plainly}
        places, decimals = np.array(list(marks), np.int64), np.array(list(marks.values()), np.uint8)
        return dict(zip(marks, cells.plain_numbers(*grid.buffers, grid.starts, places, decimals), strict=True))

    def _values(
        self, grid: Grid, place: int, column: Column, plain: Floats | None, uses_kernels: bool
    ) -> tuple[pa.Array, Ints]:
        """A column's values, and the records whose cells did not fit."""
        if place == ABSENT:
            return pa.nulls(len(grid), column.field.type), _NO_RECORDS
        if plain is not None:
            if not len(others := np.flatnonzero(np.isnan(plain))) and not column.no_numbers:
                return pa.Array.from_buffers(pa.float64(), len(grid), [None, pa.py_buffer(plain)]), _NO_RECORDS
            return column.completed(plain, others, grid.column(place, others)[0])
        texts, is_clean = grid.gathered(place, column.marks) if uses_kernels else (None, False)
        if is_clean:
            values, misfits = column.convert(texts, is_clean=True)
        else:
            texts, quoted = grid.column(place)
            values, misfits = column.convert(texts, verbatim := quoted & self.trusts_quotes)
            if self.is_guarded and values.type == pa.string():
                values = values if self.options.literal else unwrapped(values)
                values = unguarded(values, verbatim | (self.options.marks == "by spelling"))
        return values, np.flatnonzero(misfits)

    def _sorted(
        self, grid: Grid, is_last: bool, *, are_rows: bool = False
    ) -> tuple[Mask, dict[int, str], dict[str, str]]:
        """Which records are rows, why some of those cannot be read, and notes on the rest.

        They all `are_rows` if each has a number under one name, which spares the search for those that are not.
        """
        if are_rows:
            return (is_row := np.ones(len(grid), np.bool_)), self._misshapen(grid, is_row) | dict(grid.faults), {}
        is_filled = grid.filled_records()
        if self.trusts_quotes and not is_filled.all():
            is_filled |= grid.per_record(grid.quoted) > 0
        is_row = is_filled | self.keeps_empty
        is_row[list(grid.faults)] = True
        notes = self._drop_furniture(grid, is_row, is_last)
        return is_row, self._misshapen(grid, is_filled) | dict(grid.faults), notes

    def _drop_furniture(self, grid: Grid, is_row: Mask, is_last: bool) -> dict[str, str]:
        """Unmark repeats of the header with their banners and units, totals, and all that is below the table."""
        notes, footer = {}, self.footer
        if len(self.header) > 1 or (self.header and (self.least_width or self.schema.types != [pa.string()])):
            place = max(range(len(self.header)), key=lambda place: len(self.header[place]))
            titles = 0 if self.options.literal else self._lines_of("skip")
            for record in grid.records_with(place, self.header[place]).tolist():
                if [cell.strip("\ufeff ") for row in grid.rows([record]) for cell in row.cells] == self.header:
                    above = grid.rows(range(max(0, record - titles), record))
                    banners = list(takewhile(is_banner, (row.cells for row in reversed(above))))
                    units = grid.rows(range(len(grid))[record + 1 :][: self._lines_of("units")])
                    is_row[record - len(banners) : record + 1 + len(units_among(units, len(units)))] = False
                    notes["header"] = f"Repeats of the header were skipped, as on line {grid.lines[record]:,}."
        if footer.totals is not None and len(footer.totals):
            is_row[np.isin(grid.lines, footer.totals)] = False
        if footer.end is not None:
            is_row[grid.lines >= footer.end] = False
            return notes
        is_whole = not self.options.literal and (grid.lines[:1] <= self.skip_lines + 1).all()
        below = footer.records(grid, self.trusts_quotes, is_whole=bool(is_whole)) if is_last else []
        if below := [record for record in below if footer.totals is None or grid.lines[record] not in footer.totals]:
            is_row[below[0] :] = False
            notes["footer"] = (
                f'Skipped {count(len(below), "row")} below the table, from "{grid.text(below[0]).strip(",;")[:40]}" '
                f"on line {grid.lines[below[0]]:,}; set footer to 0 to keep such rows."
            )
        return notes

    def _misshapen(self, grid: Grid, is_filled: Mask) -> dict[int, str]:
        widths, needed = np.diff(grid.starts), self.least_width or max(self.places) + 1
        wrong = [] if self.pads else np.flatnonzero((widths < needed) & is_filled).tolist()
        reasons = {record: f"it has {count(widths[record], 'value')}, not {needed}" for record in wrong}
        known = np.zeros(max(self.width, widths.max(initial=0)), np.bool_)
        known[[place for place in (*self.places, *self.unused) if place != ABSENT]] = True
        if not known.all():
            record_of = np.repeat(np.arange(len(grid)), widths)
            place_of = np.arange(len(record_of)) - grid.starts[record_of]
            strays = np.flatnonzero((grid.filled() | (grid.quoted & self.trusts_quotes)) & ~known[place_of])
            for record, place in zip(record_of[strays].tolist(), place_of[strays].tolist(), strict=True):
                reasons[record] = (
                    f"it has {count(widths[record], 'value')}, not {needed}"
                    if place >= self.width
                    else f"it has a value in column {place + 1}, which was empty and had no name; set keep_empty"
                )
        return reasons
