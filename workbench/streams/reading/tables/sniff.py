"""Guessing from its first rows where a table starts and what its columns are called."""

import re
from collections import Counter
from collections.abc import Sequence
from itertools import pairwise

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from workbench.core.base.errors import BoxError
from workbench.core.base.figures import count, listing
from workbench.core.rows.columns import NO_NUMBER
from workbench.streams.conventions import MISREAD, signed_place
from workbench.streams.reading.options import Options
from workbench.streams.reading.splitting.grid import Row
from workbench.streams.reading.splitting.text import NeedsMore, Start
from workbench.streams.reading.tables.footer import Footer
from workbench.streams.reading.tables.headers import UP_TO, is_preamble, names_and_units, next_table, several_tables
from workbench.streams.reading.tables.table import Table
from workbench.streams.reading.values.column import QUOTED, unguarded
from workbench.streams.reading.values.infer import Findings
from workbench.streams.reading.values.numerals import is_numeric
from workbench.streams.reading.values.spellings import looks_like_date

_SAMPLE_ROWS = 1000
_SHORT_SHARE = 0.1
_MOST_TITLE_ROWS = 20
_YEAR = r"(19|20)\d\d"


def guess_table(
    rows: Sequence[Row],
    start: Start,
    options: Options,
    findings: Findings,
    *,
    delimiter: str | None = None,
    trusts_quotes: bool = False,
) -> Table:
    """It has no types yet. With a `delimiter`, whether quotes can be trusted is guessed too."""
    rows = [row for row in rows if row.last_line > (options.skip or 0)]
    if not rows:
        raise NeedsMore(f"{start.name} has no rows", "path")
    rows, units, end = _without_furniture(rows, start, options, findings, bool(delimiter), trusts_quotes)
    above = rows[0].line - 1 if options.skip is None else options.skip
    findings.add(
        f"{count(above, 'line')} above the table skipped" if above and options.skip is None else "", skip=above
    )
    is_exact = _quotes_mean_text(rows) if delimiter else trusts_quotes
    header = options.header
    if header is None:
        needs_proof = options.header_needs_proof or bool(options.names)
        is_named = {name.casefold() for name in options.names} == {cell.casefold() for cell in rows[0].cells}
        header = is_named or bool(units) or _has_header(rows[:_SAMPLE_ROWS], is_exact and bool(delimiter), needs_proof)
    findings.add("first row names the columns" if header else "no header", header=header)
    if units:
        findings.add(
            f"{count(len(units), 'row')} under it skipped ({listing(list(filter(None, units[0].cells)), 3)})",
            units=len(units),
        )
    if header and start.is_live and len(rows) == 1:
        raise NeedsMore(f"{start.name} has no rows", "path")
    trusts_quotes = is_exact and (header or not delimiter)
    head, footer = rows[0], Footer(options.footer, end=end)
    exact = footer if options.literal else Footer(options.footer, np.empty(0, np.int64))
    below = exact.count(rows[header:], trusts_quotes, is_whole=False) if start.is_whole else 0
    findings.add("", **({"footer": below} if start.is_whole else {}))
    rows = rows[: max(1, len(rows) - below)]
    names, width, named = _name_cells(rows, header, delimiter, findings)
    if options.names and not header:
        if len(options.names) > width or (len(options.names) < width and not options.may_lack_names):
            field = "names_from" if options.may_lack_names else "names"
            raise BoxError(f"{len(options.names)} columns are named, but the rows of {start.name} have {width}", field)
        names = [*options.names, *names[len(options.names) :]]
        findings.add(f"only the first {len(options.names)} columns named" if len(options.names) < width else "")
    short = sum(len(row.cells) < named for row in rows)
    pads = options.short_rows == "pad" or (options.short_rows is None and short >= max(3, _SHORT_SHARE * len(rows)))
    findings.add("short rows padded" if pads and short else "", short_rows="pad" if pads else "reject")
    if swallower := next((row for row in rows[header:] if delimiter and _holds_rows(row, delimiter, width)), None):
        findings.add(f"lines {swallower.line} to {swallower.last_line} as one row (is a quote there a mistake?)")
    filled = [place + 1 for row in rows[header:] for place in range(named, width) if any(row.cells[place : place + 1])]
    return Table.untyped(
        names,
        options=options,
        skip_lines=[head, *units][-1].last_line if header else above,
        findings=findings,
        least_width=max([1, named, *filled]),
        header=head.cells if header else (),
        footer=footer,
        pads=pads,
        keeps_empty=options.keep_empty,
        trusts_quotes=trusts_quotes,
        is_guarded=bool(delimiter),
    )


def _without_furniture(
    rows: Sequence[Row], start: Start, options: Options, findings: Findings, is_text: bool, trusts_quotes: bool
) -> tuple[list[Row], Sequence[Row], int | None]:
    """The header and the rows of the first table, the rows between them, and the line where another table starts."""
    is_open, is_plain = options.skip is None, options.literal or options.header is False or trusts_quotes
    other = None if is_plain or start.is_live else next_table(rows)
    while other and is_open and is_preamble(rows[: other.start]):
        other = next_table(rows := rows[other.start :])
    own, is_exact = rows[: other.start] if other else rows, is_text and _quotes_mean_text(rows)
    block = None if is_plain else names_and_units(own, is_exact, start.name, starts_with_names=not is_open)
    first = block.start if block else _count_title_rows(own, options.literal) if is_open else 0
    if other and is_open:
        raise several_tables(start.name, rows[first].line, rows[other[-1]].line)
    end = rows[other.start].line if other else None
    findings.add(UP_TO.format(end) if end else "")
    body = first + options.units + 1 if options.units and options.header is not False else first + 1
    body = block.stop if block and options.units is None else body
    return [own[first], *own[body:]], own[first + 1 : body], end


def _name_cells(
    rows: Sequence[Row], header: bool, delimiter: str | None, findings: Findings
) -> tuple[list[str], int, int]:
    """The name at each place, how many places there are, and how many of them a row must fill."""
    widths = Counter(len(row.cells) for row in rows[header:] or rows)
    usual, names = widths.most_common(1)[0][0], list(rows[0].cells) if header else []
    if delimiter:
        bare = pa.array([QUOTED.sub(r"\1", name) for name in names], pa.string())
        names = unguarded(bare, np.array([*map(bool, rows[0].quoted)])[: len(names)]).to_pylist()
    named = max((place + 1 for place, name in enumerate(names) if name), default=0)
    if header and usual > len(names) and any(row.cells[-1] for row in rows[1:] if len(row.cells) == usual):
        if widths[len(names)] and delimiter:  # some rows do fit the header, so the others have a delimiter too many
            usual = len(names)
        elif usual == len(names) + 1 and (delimiter != "," or any(rows[1].quoted[:1])):
            names = ["", *names]
            findings.add("a first column with no name, as R writes")
        else:
            findings.add(f"only {len(names)} names for {usual} values (does a value hold the delimiter?)")
    width = max(usual, named)
    return [*names, *[""] * width][:width], width, named


def _holds_rows(row: Row, delimiter: str, width: int) -> bool:
    """Whether a quoted value spans lines that would each be a row."""
    lines = delimiter.join(row.cells).split("\n") if row.last_line > row.line and width > 1 else []
    return bool(lines) and all(line.count(delimiter) == width - 1 for line in lines)


def _quotes_mean_text(rows: Sequence[Row]) -> bool:
    """Whether only what could be misread is in quotes. Where plain words are too, quotes say nothing of types."""
    quoted = {cell for row in rows[is_signed(rows[0]) :] for cell in row.quoted if cell and cell[0] != "'"}
    return not pc.match_substring_regex(pa.array(quoted, pa.string()), MISREAD).false_count


def is_signed(header: Row) -> bool:
    """Whether it is quoted as our writer quotes it when the quotes below mean text."""
    place = signed_place(header.cells)
    is_due = pc.match_substring_regex(pa.array(header.cells, pa.string()), MISREAD).to_pylist()
    return [at for at, cell in enumerate(header.quoted) if cell and not is_due[at]] == [place]


def _count_title_rows(rows: Sequence[Row], is_literal: bool) -> int:
    """Leading comments, and leading rows that are narrower than the table or fill little of it."""
    body = [row.cells for row in rows[-max(1, len(rows) // 2) :]]
    width = Counter(map(len, body)).most_common(1)[0][0]
    filled = max(sum(map(bool, row.cells)) for row in rows[:_SAMPLE_ROWS])
    for above, row in enumerate(rows[:_MOST_TITLE_ROWS]):
        cells = row.cells
        used = sum(map(bool, cells))
        is_lone = used == 1 and filled > 1 and not (width == 2 and cells[1:] and cells[1])
        is_comment = cells[0].startswith("#") and len(cells) != width
        is_sparse = len(cells) < width and used < filled - 1
        is_over_header = above + 2 < len(rows) and _is_over_header(cells, rows[above + 1 : above + _MOST_TITLE_ROWS])
        for names in () if is_literal else rows[above + 1 : -1][:1]:
            is_apart = row.last_line + 1 < names.line and names.last_line + 1 == rows[above + 2].line
            is_words = not any(is_numeric(cell) and not re.fullmatch(_YEAR, cell) for cell in names.cells)
            is_over_header |= is_apart and is_words and used + (not cells[0]) < sum(map(bool, names.cells))
        if not (is_over_header or ((is_lone or is_comment or is_sparse) and not is_numeric(cells[0]))):
            return above
    return 0


def _is_over_header(upper: Sequence[str], later: Sequence[Row]) -> bool:
    """Whether `upper` is a note or a row of merged cells: it has gaps, and so has all down to a row of names."""
    for row, following in pairwise(later) if "" in upper[2:] or upper.count("") > 1 else ():
        if any(map(is_numeric, row.cells)):
            return False
        if all(row.cells):
            return any(map(is_numeric, following.cells))
    return False


def _has_header(rows: Sequence[Row], quotes_mean_text: bool, needs_proof: bool) -> bool:
    first, body = rows[0].cells, [row.cells for row in rows[1:] if row.cells != rows[0].cells]
    if quotes_mean_text and any(rows[0].quoted) and not all(all(row.quoted) for row in rows[1:]):
        numbers = [place for place, cell in enumerate(first) if is_numeric(cell) and "," not in cell]
        if (
            numbers
            and all(rows[0].quoted[place] for place in numbers)
            and not any(rows[1].quoted[numbers[0] : numbers[0] + 1])
        ):
            return True
    like_data = unlike_data = 0
    for place, cell in enumerate(first):
        below = [cells[place] for cells in body if place < len(cells) and cells[place] not in NO_NUMBER]
        if cell in NO_NUMBER or not below:
            continue
        for is_value in (is_numeric, looks_like_date):
            might_be = not is_value(cell) and (is_value(below[0]) or is_value(below[-1]))
            if might_be and sum(map(is_value, below)) > 0.8 * len(below):
                return True
        if (
            is_numeric(cell)
            or below.count(cell) > (0 if len(body) < 20 else 1)
            or (re.search(r"\d", cell) and _shape(cell) == _shape(below[0]))
        ):
            like_data += 1
        else:
            unlike_data += 1
    years = [int(cell) for cell in first if re.fullmatch(_YEAR, cell)]
    if unlike_data and len(years) == like_data > 1 and all(later == year + 1 for year, later in pairwise(years)):
        return True
    has_values = any(is_numeric(cell) or looks_like_date(cell) for cell in first)
    if needs_proof and body:
        return False
    return not has_values and unlike_data >= like_data and not _is_one_more_row(first, body)


def _is_one_more_row(first: Sequence[str], body: Sequence[Sequence[str]]) -> bool:
    """Whether a cell of the first row is a common value of its column, as a name hardly ever is."""
    times = [sum(cells[place : place + 1] == [cell] for cells in body) for place, cell in enumerate(first) if cell]
    return max(times, default=0) >= max(5, len(body) // 10)


def _shape(cell: str) -> str:
    return re.sub(r"\d+", "0", cell)
