"""Files with one basket a line."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from itertools import pairwise

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from workbench.core.rows.columns import ITEMS
from workbench.streams.reading.blocks import Block, Cutter
from workbench.streams.reading.grid import Grid, split_block
from workbench.streams.reading.layout import Layout, Parsed
from workbench.streams.reading.numerals import is_numeric
from workbench.streams.reading.table import sorted_out
from workbench.streams.reading.text import Start, count_comments

SCHEMA = pa.schema({"items": ITEMS})
_REGULAR_SHARE = 0.7


@dataclass(kw_only=True)
class BasketLayout(Layout):
    schema: pa.Schema = field(default_factory=lambda: SCHEMA)
    delimiter: str = " "
    keeps_empty: bool = False
    has_header: bool = False

    def cutter(self) -> Cutter:
        return Cutter(self.skip_lines, self.delimiter)

    def parse(self, block: Block) -> Parsed:
        return baskets_of(split_block(block, self.delimiter), keeps_empty=self.keeps_empty)

    def adapt(self, start: Start) -> Layout:
        return self if self.has_header else replace(self, skip_lines=count_comments(start.lines))


def baskets_of(grid: Grid, *, keeps_empty: bool) -> Parsed:
    """Spaces around an item are dropped, and so are empty items."""
    grid = replace(grid, cells=pc.utf8_trim_whitespace(grid.cells))
    filled = grid.filled()
    sizes = grid.per_record(filled)
    baskets = pa.ListArray.from_arrays(np.append(0, np.cumsum(sizes)).astype(np.int32), grid.cells.filter(filled))
    is_row = (sizes > 0) | keeps_empty
    is_row[list(grid.faults)] = True
    return sorted_out(grid, pa.record_batch([baskets], schema=SCHEMA), is_row, grid.faults)


def looks_like_baskets(lines: Sequence[Sequence[str]], delimiter: str) -> bool:
    """Baskets differ in length, or are padded to one length; and an item turns up at any place, but once a line."""
    baskets = [[cell for cell in cells if cell] for cells in lines]
    if len(lines) < 2 or any(cells[: len(basket)] != basket for cells, basket in zip(lines, baskets, strict=True)):
        return False
    if sum(len(set(basket)) < len(basket) for basket in baskets) > len(baskets) // 4:
        return False
    cells = [cell for basket in baskets for cell in basket]
    if any(is_numeric(cell) and not cell.isdigit() for cell in set(cells)):
        return False
    if delimiter == " " and all(cell.isdecimal() for cell in cells):
        ascending = all(float(a) < float(b) for basket in baskets for a, b in pairwise(basket))
        return ascending or _is_ragged(baskets)
    if _names_the_columns(lines):
        return False
    placed = {(place, cell) for basket in baskets for place, cell in enumerate(basket)}
    wanderers = len(placed) - len(set(cells))
    if _is_ragged(lines):
        return wanderers > 0 or len(lines[0]) < max(map(len, lines))
    has_number_column = (
        all(len(basket) > 0 and basket[0].isdigit() for basket in baskets[1:]) and not cells[0].isdigit()
    )
    return _is_ragged(baskets) and wanderers >= 0.2 * len(set(cells)) and not has_number_column


def _names_the_columns(lines: Sequence[Sequence[str]]) -> bool:
    """Whether one of the first lines is the widest, is all words, and has none that turns up in another."""
    widest, times = max(map(len, lines)), Counter(cell for cells in lines for cell in cells)
    first = next((cells for cells in lines[:5] if len(cells) > 1 and all(cells[:2])), lines[0])
    is_unique = all(times[cell] == 1 for cell in first if cell)
    is_over_rows = first is lines[0] or len(lines) > 5
    is_over_numbers = len(first) > 1 and all(any(map(is_numeric, cells)) for cells in lines[1:])
    return (len(first) >= widest or is_over_numbers) and not any(map(is_numeric, first)) and is_unique and is_over_rows


def _is_ragged(lines: Sequence[Sequence[str]]) -> bool:
    widths = [len(cells) for cells in lines]
    usual, times = Counter(widths).most_common(1)[0]
    title_rows = widths.index(usual) if times > 1 and usual == max(widths) else 0
    return times < _REGULAR_SHARE * (len(widths) - title_rows)
