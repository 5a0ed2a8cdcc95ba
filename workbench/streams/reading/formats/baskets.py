"""Files with one basket a line."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from itertools import pairwise

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from workbench.core.base.errors import BoxError
from workbench.core.rows.columns import ITEMS
from workbench.streams.reading.options import Options
from workbench.streams.reading.splitting.blocks import Block, Cutter
from workbench.streams.reading.splitting.grid import Grid, sample, split_block, stated_delimiter
from workbench.streams.reading.splitting.text import NeedsMore, Start, count_comments
from workbench.streams.reading.tables.layout import Layout, Parsed
from workbench.streams.reading.tables.table import sorted_out
from workbench.streams.reading.values.numerals import is_numeric
from workbench.streams.reading.values.spellings import may_be_time

SCHEMA = pa.schema({"items": ITEMS})
PADDING = ("", "nan", "NaN", "NA", "N/A", "None", "null", "NULL", "<NA>")
"""What programs write where a basket has fewer items than the longest."""

_REGULAR_SHARE = 0.7
_SAMPLE_ROWS, _LIVE_ROWS = 1000, 5


@dataclass(kw_only=True)
class BasketLayout(Layout):
    schema: pa.Schema = field(default_factory=lambda: SCHEMA)
    delimiter: str = " "
    keeps_empty: bool = False
    has_header: bool = False
    pads: bool = False
    has_index: bool = False

    def cutter(self) -> Cutter:
        return Cutter(self.skip_lines, self.delimiter)

    def parse(self, block: Block) -> Parsed:
        grid = split_block(block, self.delimiter)
        return baskets_of(grid, keeps_empty=self.keeps_empty, pads=self.pads, has_index=self.has_index)

    def adapt(self, start: Start) -> Layout:
        return self if self.has_header else replace(self, skip_lines=count_comments(start.lines))


def baskets_of(grid: Grid, *, keeps_empty: bool, pads: bool = False, has_index: bool = False) -> Parsed:
    """Spaces around an item are dropped, and so are empty items."""
    offsets, text = grid.buffers
    text = text[offsets[0] : offsets[-1]]
    if len(text) and (text.min() <= ord(" ") or text.max() > ord("~")):  # otherwise no space of any kind is there
        grid = replace(grid, cells=pc.utf8_trim_whitespace(grid.cells))
    filled = grid.filled()
    if pads:
        filled &= ~pc.is_in(grid.cells, pa.array(PADDING)).to_numpy(zero_copy_only=False)
    if has_index:
        filled[grid.starts[:-1][np.diff(grid.starts) > 0]] = False
    sizes = grid.per_record(filled)
    baskets = pa.ListArray.from_arrays(np.append(0, np.cumsum(sizes)).astype(np.int32), grid.cells.filter(filled))
    is_row = (sizes > 0) | keeps_empty
    is_row[list(grid.faults)] = True
    return sorted_out(grid, pa.record_batch([baskets], schema=SCHEMA), is_row, grid.faults)


def guess_baskets(
    start: Start, skip: int, delimiter: str, options: Options, *, is_certain: bool
) -> BasketLayout | None:
    """None if the lines below `skip` are a table."""
    rows = sample(start.lines[skip:], delimiter, _SAMPLE_ROWS)
    lines, is_literal = [row.cells for row in rows], options.literal or not rows
    may_have_slots = not is_literal and options.header is not False
    has_index = may_have_slots and not start.is_live and _has_index(lines)
    has_slots = has_index or (may_have_slots and are_slots(lines[0], lines[1:]))
    header = bool(options.header or has_slots)
    pads = not is_literal and (has_slots or _is_padded(lines[header:]))
    if not is_certain:
        is_words = pads and any("nan" in cells for cells in lines) and not any(map(is_numeric, lines[-1]))
        bare = [["" if pads and cell in PADDING else cell for cell in cells] for cells in lines]
        bare = [list(filter(None, cells)) for cells in bare] if is_words else bare
        is_quoted_table = 0 < len(rows) < 4 and any(rows[0].quoted)
        if not has_slots and (
            is_quoted_table or not looks_like_baskets(bare, delimiter) or (not is_literal and _has_amounts(lines))
        ):
            return None
        if start.is_live and len(rows) < _LIVE_ROWS:
            raise NeedsMore(f"the first lines of {start.name} may be baskets, or a title and a table", "path")
    skip_lines = skip + (rows[0].last_line if header and rows else 1 if stated_delimiter(start.lines[skip:]) else 0)
    layout = BasketLayout(
        skip_lines=skip_lines, delimiter=delimiter, keeps_empty=options.keep_empty, has_header=header, pads=pads
    )
    layout.has_index = has_index
    layout.findings.add("under a header" if header else "", skip=skip if header else skip_lines, header=header)
    return layout


def looks_like_baskets(lines: Sequence[Sequence[str]], delimiter: str) -> bool:
    """Baskets differ in length, or are padded to one length; and an item turns up at any place, but once a line."""
    baskets = [[cell for cell in cells if cell] for cells in lines]
    gapped = sum(cells[: len(basket)] != basket for cells, basket in zip(lines, baskets, strict=True))
    if len(lines) < 2 or gapped > len(lines) // 20:
        return False
    if sum(len(set(basket)) < len(basket) for basket in baskets) > len(baskets) // 4:
        return False
    cells = [cell for basket in baskets for cell in basket]
    if any(map(_is_measured, set(cells))):
        return False
    if delimiter == " " and all(cell.isdecimal() for cell in cells):
        ascending = all(float(a) < float(b) for basket in baskets for a, b in pairwise(basket))
        return ascending or _is_ragged(baskets)
    if _names_the_columns(lines):
        return False
    wanderers = count_wanderers(baskets)
    if _is_ragged(lines):
        return wanderers > 0 or len(lines[0]) < max(map(len, lines))
    has_number_column = (
        all(len(basket) > 0 and basket[0].isdigit() for basket in baskets[1:]) and not cells[0].isdigit()
    )
    return _is_ragged(baskets) and wanderers >= 0.2 * len(set(cells)) and not has_number_column


def count_wanderers(baskets: Sequence[Sequence[str]]) -> int:
    """How many places items have in their lines, beyond one each."""
    placed = {pair for basket in baskets for pair in enumerate(basket)}
    return len(placed) - len({item for _, item in placed})


def _is_padded(lines: Sequence[Sequence[str]]) -> bool:
    """Whether the lines are of one length, and a mark such as nan fills up some of them."""
    return len(set(map(len, lines))) == 1 and any(cells[-1] in PADDING[1:] for cells in lines) and _are_packed(lines)


def _has_index(lines: Sequence[Sequence[str]]) -> bool:
    """Whether an unnamed column of row numbers stands before the items, as pandas and R save them."""
    names, *rows = lines
    is_numbered = not names[0] and all(cells[0].isdigit() for cells in rows)
    return is_numbered and are_slots(names[1:], [cells[1:] for cells in rows])


def are_slots(names: Sequence[str], lines: Sequence[Sequence[str]]) -> bool:
    """Whether columns such as Item1 and Item2, or 0 and 1, are only the places of each line's items."""
    numbers = [int(found[0]) if (found := re.search(r"\d{1,5}", name)) else -2 for name in names]
    stems = {re.sub(r"\d+", "", name) for name in names}
    if len(names) < 2 or len(stems) > 1 or numbers[0] not in (0, 1, 2) or set(np.diff(numbers)) != {1}:
        return False
    baskets = [[cell for cell in cells if cell not in PADDING] for cells in lines]
    if not lines or not _are_packed(lines) or 4 * sum(len(set(it)) < len(it) for it in baskets) > len(baskets):
        return False
    items = {cell for basket in baskets for cell in basket}
    wanders, is_ragged = count_wanderers(baskets) > 0, len(set(map(len, baskets))) > 1
    if re.fullmatch(r"(?i)(item|product|article|artikel|sku)s?[\W_]*", stems.pop()):
        return (wanders or is_ragged or not any(map(is_numeric, items))) and not any(map(_is_measured, items))
    return wanders and is_ragged and not any(map(is_numeric, items))


def rare_delimiter(lines: Sequence[str], marks: str, source: str) -> str | None:
    """For lines that mostly do not split: the mark between items that also stand alone, or turn up at other places."""
    alone = set(lines := [line.strip() for line in lines[:1000] if line.strip() and not line.startswith('"')])
    for delimiter in marks:
        baskets = [re.split(rf"\s*{re.escape(delimiter)}\s*", line) for line in lines if delimiter in line]
        items = [item for basket in baskets for item in basket]
        known = sum(item in alone for item in items)
        if not known or any(map(_is_measured, items)) or (2 * known < len(items) and delimiter != ","):
            continue
        may_be_header = lines.count(lines[0]) == 1 and lines[0] not in items and delimiter not in lines[0]
        if (2 * known > len(items) or delimiter == ",") and (count_wanderers(baskets) or not may_be_header):
            return delimiter
        if delimiter != "," and (not may_be_header or (2 * known > len(items) and len(lines) < 20)):
            example = delimiter.join(baskets[0])[:40]
            cure = f'"{"space" if delimiter == " " else delimiter}" for several, or to "," for one'
            raise BoxError(
                f'"{example}" in {source} may be one value or several items; set delimiter to {cure}', "delimiter"
            )
    return None


def _has_amounts(lines: Sequence[Sequence[str]]) -> bool:
    """Whether most lines have a word or a time and then a number, as the rows of a table do."""
    split = [cells for cells in lines if len(cells) > 1]
    named = (cells for cells in split if may_be_time(cells[0]) or not re.search(r"\d", cells[0]))
    return 2 * sum(any(map(str.isdigit, cells[1:])) for cells in named) > len(split)


def _is_measured(cell: str) -> bool:
    return is_numeric(cell) and not cell.isdigit()


def _are_packed(lines: Sequence[Sequence[str]]) -> bool:
    """Whether no item comes after a gap."""
    return not any(one in PADDING and next not in PADDING for cells in lines for one, next in pairwise(cells))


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
