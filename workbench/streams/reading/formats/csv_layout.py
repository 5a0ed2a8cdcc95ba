"""Delimited tables."""

import re
from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from workbench.core.base.errors import BoxError
from workbench.core.base.figures import listing
from workbench.core.rows.columns import NO_NUMBER
from workbench.streams.conventions import MISREAD
from workbench.streams.reading.splitting.blocks import Block, Cutter
from workbench.streams.reading.splitting.grid import UNCLOSED, Grid, Row, sample, split_block
from workbench.streams.reading.splitting.text import MAX_RECORD_BYTES, NeedsMore, Start, is_utf8
from workbench.streams.reading.tables.layout import Layout, unique_names
from workbench.streams.reading.tables.table import ABSENT, Table
from workbench.streams.reading.values import spellings
from workbench.streams.reading.values.infer import Inference, MayBe
from workbench.streams.reading.values.numerals import guess_numerals, is_numeric
from workbench.streams.reading.values.tally import Tallies, Tally, tallies_of_text

_HEADER_WITHIN = 30
_OPENS_QUOTE = re.compile(rb'(?<![^\t]) *"(?:[^"\t\r]|"")*+(?=[\t\r]|\Z)')


@dataclass(kw_only=True)
class CsvLayout(Table):
    """A file that `is_signed` is one of ours. One that `is_foreign` has another delimiter than the first file."""

    delimiter: str = ","
    is_signed: bool = False
    is_foreign: bool = False

    def cutter(self) -> Cutter:
        return Cutter(self.skip_lines, self.delimiter)

    def parts(self, block: Block) -> Iterator[Block]:
        return iter([block]) if b'"' in block.data or not self.pads else super().parts(block)

    def split(self, block: Block) -> Grid:
        """Tab-separated text is often written with no rule for quotes, so there one that is not closed is just text."""
        grid = split_block(block, self.delimiter)
        unclosed = [record for record, fault in grid.faults.items() if fault == UNCLOSED]
        if not unclosed or self.delimiter != "\t" or self.options.literal:
            return grid
        lines = block.data.split(b"\n")
        firsts = np.append(grid.lines - block.first_line, len(lines) - 1)
        for at in firsts[unclosed][np.diff(firsts)[unclosed] == 1]:
            lines[at] = _OPENS_QUOTE.sub(lambda cell: b'"%s"' % cell[0].replace(b'"', b'""'), lines[at])
        return split_block(replace(block, data=b"\n".join(lines)), self.delimiter)

    def tally(self, block: Block) -> Tallies:
        tallies = self._tally_quickly(block) or super().tally(block)
        for tally in tallies.values() if self.is_foreign else ():  # its numbers have marks of their own
            tally.examples |= {
                shape: "1e-1" for shape, it in tally.examples.items() if {*it} & {*".,"} and is_numeric(it)
            }
        return tallies

    def _tally_quickly(self, block: Block) -> Tallies | None:
        """None for a block that may have anything but rows: a footer, a repeat of the header, or faults."""
        if (
            not block.uses_kernels
            or block.is_last
            or self.footer.may_be_anywhere
            or self.delimiter == " "
            or not is_utf8(block.data)
        ):
            return None
        widths = range(1 if self.pads else self.least_width or max(self.places) + 1, self.width + 1)
        found = tallies_of_text(block.data, self.delimiter, widths, lambda: self.split(block))
        place = max(range(len(self.header[: self.width])), key=lambda place: len(self.header[place]), default=None)
        if found is None or (place is not None and found[place].has_like(self.header[place])):
            return None
        return self.by_name(found)

    def typed(self, tallies: Tallies, inference: Inference) -> Self:
        return super().typed(tallies, replace(inference, delimiter=self.delimiter))

    def may_be(self, name: str, tallies: Mapping[str, Tally]) -> MayBe:
        """A column is text if no number or date in it is bare, and something in it is quoted only to say so.

        Others quote amounts and dates too. Quoted whole numbers are taken for codes, unless every value is quoted.
        """
        quoted, bare = (tallies[name].cells(quoted=each) for each in (True, False))
        if not (self.trusts_quotes and quoted) or any(is_numeric(it) or spellings.looks_like_date(it) for it in bare):
            return MayBe.ANYTHING
        written = [it for shape, it in tallies[name].examples.items() if shape[1] and not it.startswith("'")]
        if pc.match_substring_regex(pa.array(written, pa.string()), MISREAD).false_count:
            return MayBe.ANYTHING
        chosen = [cell for cell in quoted if not {*cell} & {*f',"\n{self.delimiter}'}]
        if all(cell.lstrip("-").isdigit() for cell in chosen) and chosen:
            is_text = len(tallies) == 1 or any(not is_quoted for it in tallies.values() for _, is_quoted in it.counts)
        else:
            is_text = bool(chosen and bare) or not all(
                not it or is_numeric(it) or spellings.may_be_time(it) for it in chosen
            )
        return MayBe.TEXT if is_text or (self.is_signed and chosen) else MayBe.ANYTHING

    def adapt(self, start: Start) -> Layout:
        """Columns are matched by name if there is a header, and otherwise by place."""
        if start.is_live and not any(map(str.strip, start.lines)) and len(start.text) < MAX_RECORD_BYTES // 4:
            raise NeedsMore(f"{start.name} has no rows", "path")
        known = {name.casefold() for name in self.header if name}
        lines = start.lines[: self.skip_lines + _HEADER_WITHIN]
        for delimiter in dict.fromkeys(self.delimiter + "\t;|,") if known else ():
            for row in sample(lines, delimiter):
                shared = known.intersection(map(str.casefold, row.cells))
                is_alike = 2 * len(shared) >= min(len(known), len(row.cells))
                if is_alike and len(shared) >= min(2, len(known), len(row.cells)):
                    return self._under(row, delimiter, start)
                if any(map(is_numeric, row.cells)) and len(row.cells) >= self.width and row.line > self.skip_lines:
                    break
        first = next((row.cells for row in sample(lines, self.delimiter, 1)), [])
        is_names = len(first) > 1 and all(cell[:1].isalpha() and cell not in NO_NUMBER for cell in first)
        has_numbers = any(is_numeric(cell) for row in sample(lines, self.delimiter)[1:] for cell in row.cells)
        if known and is_names and has_numbers and not start.is_live:
            raise BoxError(f"{start.name} has the columns {listing(first)}, not {listing(self.header)}", "path")
        note = f"{start.name} starts with {listing(first)} and not the header, so its columns were taken in order."
        is_news = known and first and (is_names or not start.is_live)
        return replace(self, skip_lines=0, notes={"by place": note} if is_news else {})

    def _under(self, header: Row, delimiter: str, start: Start) -> Layout:
        """A file with another delimiter comes from another program, which may write numbers another way."""
        layout = replace(self, skip_lines=header.last_line)
        if header.cells != self.header:
            layout = self.matched_to(unique_names(header.cells), header.last_line, start.name)
        layout = layout.under(header, sample(start.lines, delimiter))
        rows = [row.cells for row in sample(start.lines[header.last_line :], delimiter, 1000)]
        for place, column in zip(layout.places, self.columns, strict=True):
            if column.dates and place != ABSENT:
                column.dates.check_order([cell for cells in rows for cell in cells[place : place + 1]], start.name)
        if is_foreign := delimiter != self.delimiter:
            own = guess_numerals(Counter(cell for cells in rows for cell in cells), self.options, delimiter)
            layout = replace(layout, columns=[it.with_marks_of(own) for it in self.columns])
        return replace(layout, delimiter=delimiter, header=header.cells, is_foreign=is_foreign)
