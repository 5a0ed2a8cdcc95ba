"""From a grid of cells to typed rows, for every format that has columns."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from workbench.core.base.figures import count
from workbench.streams.reading.column import Column, Mask, unguarded
from workbench.streams.reading.footer import Footer
from workbench.streams.reading.grid import Grid
from workbench.streams.reading.layout import Layout, Parsed, Rejection, differences

ABSENT = -1
"""The place of a column that this file lacks."""

_NO_FOOTER = Footer(0)


def sorted_out(grid: Grid, rows: pa.RecordBatch, is_row: Mask, reasons: Mapping[int, str]) -> Parsed:
    """Of `rows`, one for each record: those that are not rows are dropped, and those with a reason rejected."""
    order, bad = np.cumsum(is_row) - 1, sorted(record for record in reasons if is_row[record])
    rejections = [Rejection(int(order[r]), int(grid.lines[r]), reasons[r], grid.text(r)) for r in bad]
    is_good = is_row.copy()
    is_good[bad] = False
    return Parsed(rows if is_good.all() else rows.filter(pa.array(is_good)), rejections)


@dataclass(kw_only=True)
class Table(Layout):
    """A record has `width` cells, of which those at `places` are the columns. Any others must be empty, or `unused`.

    If it `trusts_quotes`, quoted text is taken as it stands. A record equal to `header` is skipped wherever it comes.
    """

    columns: Sequence[Column]
    width: int
    places: Sequence[int]
    unused: Sequence[int] = ()
    header: Sequence[str] = ()
    footer: Footer = _NO_FOOTER
    pads: bool = False
    keeps_empty: bool = False
    trusts_quotes: bool = False
    is_guarded: bool = False

    def rows_of(self, grid: Grid, *, is_last: bool = False) -> Parsed:
        filled = grid.filled() | (grid.quoted & self.trusts_quotes)
        in_all = grid.per_record(filled)
        is_row = (in_all > 0) | self.keeps_empty
        is_row[list(grid.faults)] = True
        notes = self._drop_furniture(grid, is_row, is_last)
        reasons = self._misshapen(grid, filled, in_all) | dict(grid.faults)
        arrays = []
        for place, column in zip(self.places, self.columns, strict=True):
            cells, quoted = (pa.nulls(len(grid), pa.string()), None) if place == ABSENT else grid.column(place)
            values, misfits = self.convert(column, cells, quoted if self.trusts_quotes else None)
            for record in np.flatnonzero(misfits).tolist():
                if record not in reasons:
                    cure = "date_format or text_columns" if column.dates else "text_columns"
                    reasons[record] = f"{column.misfit(cells[record].as_py())}; set {cure} to keep it"
            arrays.append(values)
        return replace(sorted_out(grid, pa.record_batch(arrays, schema=self.schema), is_row, reasons), notes=notes)

    def convert(self, column: Column, cells: pa.Array, verbatim: Mask | None) -> tuple[pa.Array, Mask]:
        values, misfits = column.convert(cells, verbatim)
        return unguarded(values) if self.is_guarded and values.type == pa.string() else values, misfits

    def matched_to(self, names: Sequence[str], skip_lines: int, source: str) -> Self:
        """For a file whose columns have these names. Case is ignored where no name is exact."""
        exact = {name: place for place, name in enumerate(names)}
        folded = {name.casefold(): place for name, place in exact.items() if name not in self.schema.names}
        places = [exact.get(name, folded.get(name.casefold(), ABSENT)) for name in self.schema.names]
        unused = sorted(set(range(len(names))).difference(places))
        spelt = dict(zip(places, self.schema.names, strict=True))
        found = [
            spelt.get(place, name) for place, name in enumerate(names) if place in spelt or name != f"column{place + 1}"
        ]
        notes = differences(self.schema.names, found, source)
        return replace(self, skip_lines=skip_lines, width=len(names), places=places, unused=unused, notes=notes)

    def _drop_furniture(self, grid: Grid, is_row: Mask, is_last: bool) -> dict[str, str]:
        """Unmark repeats of the header, and the footer."""
        notes = {}
        if len(self.header) > 1 or (self.header and self.schema.types != [pa.string()]):
            place = max(range(len(self.header)), key=lambda place: len(self.header[place]))
            same = pc.is_in(grid.column(place)[0], pa.array([self.header[place]], pa.string()))
            for record in np.flatnonzero(same.to_numpy(zero_copy_only=False)).tolist():
                if [cell.strip("\ufeff ") for cell in grid.record(record)] == self.header:
                    is_row[record] = False
                    notes["header"] = f"Repeats of the header were skipped, as on line {grid.lines[record]:,}."
        if is_last and len(below := self.footer.records(grid, self.trusts_quotes)):
            is_row[below[0] :] = False
            notes["footer"] = (
                f'Skipped {count(len(below), "row")} below the table, from "{grid.text(below[0]).strip(",;")[:40]}" '
                f"on line {grid.lines[below[0]]:,}; set footer to 0 to keep such rows."
            )
        return notes

    def _misshapen(self, grid: Grid, filled: Mask, in_all: np.ndarray) -> dict[int, str]:
        widths, needed = np.diff(grid.starts), max(self.places) + 1
        wrong = np.flatnonzero((widths < needed) & (in_all > 0) & (not self.pads)).tolist()
        reasons = {record: f"it has {count(widths[record], 'value')}, not {needed}" for record in wrong}
        known = np.zeros(max(self.width, widths.max(initial=0)), np.bool_)
        known[[place for place in (*self.places, *self.unused) if place != ABSENT]] = True
        if not known.all():
            record_of = np.repeat(np.arange(len(grid)), widths)
            place_of = np.arange(len(filled)) - grid.starts[record_of]
            strays = np.flatnonzero(filled & ~known[place_of])
            for record, place in zip(record_of[strays].tolist(), place_of[strays].tolist(), strict=True):
                reasons[record] = (
                    f"it has {count(widths[record], 'value')}, not {needed}"
                    if place >= self.width
                    else f"it has a value in column {place + 1}, which was empty and had no name; set keep_empty"
                )
        return reasons
