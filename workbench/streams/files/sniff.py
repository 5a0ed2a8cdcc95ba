"""Guessing from its first lines how a delimited file is laid out."""

import re
from collections import Counter
from collections.abc import Sequence
from itertools import islice, pairwise

import pyarrow as pa

from workbench.core.columns import NO_NUMBER, blank
from workbench.core.errors import BoxError
from workbench.core.figures import count
from workbench.streams.files import values
from workbench.streams.files.layout import unique_names
from workbench.streams.files.table import TableLayout, split_records

DELIMITER_NAMES = {"\t": "tabs", ";": "semicolons", "|": "bars", ",": "commas", " ": "spaces"}
_SAMPLE_ROWS = 1000
_REGULAR_SHARE = 0.7
_SHORT_SHARE = 0.1
_MOST_TITLE_ROWS = 20

Row = tuple[int, list[str]]
"""The number of lines up to a record's end, and its cells without spaces around them."""


def stated_delimiter(lines: Sequence[str]) -> str | None:
    """Excel's way of naming the delimiter: a first line such as `sep=;`."""
    match = re.fullmatch(r'"?sep=(.)"?', lines[0]) if lines else None
    return match[1] if match else None


def sample(lines: Sequence[str], delimiter: str, limit: int | None = _SAMPLE_ROWS) -> list[Row]:
    records = islice(split_records(lines, delimiter), 1 if stated_delimiter(lines) else 0, limit)
    rows = [
        (record.line + record.text.count("\n") + 1, [cell.strip() for cell in record.cells])
        for record in records
        if not isinstance(record.cells, str)
    ]
    return [row for row in rows if any(row[1])]


def guess_delimiter(lines: Sequence[str], *, spaces: bool) -> str:
    """The one that splits the most lines, and those most evenly. Commas lose a tie, as they also occur in values."""
    if stated := stated_delimiter(lines):
        return stated

    def merit(delimiter: str) -> float:
        widths = [len(cells) for _, cells in sample(lines, delimiter, 200)]
        split = Counter(width for width in widths if width > 1)
        return (split.total() + max(split.values())) / len(widths) if split and 2 * split.total() >= len(widths) else 0

    best = max("\t;|,", key=merit)
    if best == "," and _is_one_column_with_commas(lines):
        return ";"
    return best if merit(best) else " " if spaces and merit(" ") else ","


def _is_one_column_with_commas(lines: Sequence[str]) -> bool:
    filled = [line.strip() for line in lines if line.strip()]
    return "," not in filled[0] and not values.is_numeric(filled[0]) and all(map(values.is_numeric, filled[1:]))


def looks_like_baskets(rows: Sequence[Row], delimiter: str) -> bool:
    """Baskets differ in length, or are padded to one length; and an item turns up at any place, but once a line."""
    lines = [cells for _, cells in rows]
    baskets = [[cell for cell in cells if cell] for cells in lines]
    if len(lines) < 2 or any(cells[: len(basket)] != basket for cells, basket in zip(lines, baskets, strict=True)):
        return False
    if sum(len(set(basket)) < len(basket) for basket in baskets) > len(baskets) // 4:
        return False
    cells = [cell for basket in baskets for cell in basket]
    if any(values.is_numeric(cell) and not cell.isdigit() for cell in cells):
        return False
    if delimiter == " " and all(cell.isdigit() for cell in cells):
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
    """Whether the first line is the widest, is all words, and has none that turns up again."""
    first, later = lines[0], {cell for cells in lines[1:] for cell in cells}
    is_widest = len(first) >= max(map(len, lines))
    return is_widest and not any(map(values.is_numeric, first)) and later.isdisjoint(first)


def _is_ragged(lines: Sequence[Sequence[str]]) -> bool:
    widths = [len(cells) for cells in lines]
    usual, times = Counter(widths).most_common(1)[0]
    title_rows = widths.index(usual) if times > 1 and usual == max(widths) else 0
    return times < _REGULAR_SHARE * (len(widths) - title_rows)


def guess_table(
    lines: Sequence[str],
    delimiter: str,
    *,
    header: bool | None,
    skip: int | None,
    decimal: str | None,
    missing: Sequence[str] | None,
    short_rows: str | None,
) -> TableLayout:
    """Whatever is None is guessed."""
    rows = [row for row in sample(lines, delimiter, None) if row[0] > (skip or 0)]
    if not rows:
        raise BoxError("the file has no rows", "path")
    titles = _count_title_rows(rows) if skip is None else 0
    skip_lines = rows[titles - 1][0] if titles else skip or (1 if stated_delimiter(lines) else 0)
    guesses = [f"split at {DELIMITER_NAMES.get(delimiter, delimiter)}"]
    guesses += [f"{count(skip_lines, 'line')} above the table skipped"] if titles else []
    rows = rows[titles:]
    usual = Counter(len(cells) for _, cells in rows).most_common(1)[0][0]
    if header is None:
        header = _has_header([cells for _, cells in rows[:_SAMPLE_ROWS]])
    names = [values.unguarded(name) for name in rows[0][1]] if header else []
    skip_lines = rows[0][0] if header else skip_lines
    guesses.append("first row names the columns" if header else "no header")
    named = max((place + 1 for place, name in enumerate(names) if name), default=0)
    width = max(usual, named)
    if header and usual == len(names) + 1 and any(cells[-1] for _, cells in rows[1:] if len(cells) == usual):
        names = ["", *names]  # as R writes a table with row names
    names = [*names, *[""] * width][:width]
    short = sum(len(cells) < named for _, cells in rows)
    pads = short_rows == "pad" or (short_rows is None and short >= max(3, _SHORT_SHARE * len(rows)))
    guesses += ["short rows padded"] if pads and short else []
    body = [
        [*cells, *[""] * (width - len(cells))]
        for _, cells in rows[header:]
        if (0 if pads else named) <= len(cells) <= width
    ]
    columns = [[cells[place] for cells in body] for place in range(width)]
    places = [place for place in range(width) if names[place] or any(columns[place])] or [0]
    guesses += [f"{count(width - len(places), 'empty column')} dropped"] if len(places) < width else []
    numerals = values.Numerals(decimal) if decimal else _guess_numerals(columns, delimiter)
    guesses += ["decimal commas"] if numerals == values.COMMA else []
    types = [values.infer_type([c for c in columns[place] if c not in (missing or ())], numerals) for place in places]
    all_names = unique_names(names)
    for place, column_type in zip(places, types, strict=True):
        if column_type == pa.string() and (stray := values.why_not_numbers(columns[place][:_SAMPLE_ROWS], numerals)):
            guesses.append(f'"{all_names[place]}" as text because of values like "{stray[:20]}"')
    fields = [
        blank(all_names[place]) if set(columns[place]) <= set(NO_NUMBER) else pa.field(all_names[place], column_type)
        for place, column_type in zip(places, types, strict=True)
    ]
    return TableLayout(
        schema=pa.schema(fields),
        skip_lines=skip_lines,
        quoted_after=delimiter,
        guesses=guesses,
        delimiter=delimiter,
        width=width,
        places=places,
        numerals=numerals,
        missing=missing,
        pads=pads,
    )


def _count_title_rows(rows: Sequence[Row]) -> int:
    """Leading comments, and leading rows that are narrower than the table or fill only their first cell."""
    body = [cells for _, cells in rows[-max(1, len(rows) // 2) :]]
    width = Counter(map(len, body)).most_common(1)[0][0]
    filled = max(sum(map(bool, cells)) for cells in body)
    for above, (_, cells) in enumerate(rows[:_MOST_TITLE_ROWS]):
        used = sum(map(bool, cells))
        is_lone = used == 1 and filled > 1 and not (width == 2 and cells[1:] and cells[1])
        is_comment = cells[0].startswith("#") and len(cells) != width
        is_sparse = len(cells) < width and used < filled - 1
        is_grouping = above + 2 < len(rows) and _groups_columns(cells, rows[above + 1][1], rows[above + 2][1])
        if not (is_lone or is_comment or is_sparse or is_grouping) or values.is_numeric(cells[0]):
            return above
    return 0


def _groups_columns(upper: Sequence[str], lower: Sequence[str], data: Sequence[str]) -> bool:
    """Whether `upper` is a spreadsheet's row of merged cells over the real header."""
    is_header = all(lower) and not any(map(values.is_numeric, (*upper, *lower))) and any(map(values.is_numeric, data))
    return is_header and upper.count("") > 1


def _has_header(rows: Sequence[Sequence[str]]) -> bool:
    first, body = rows[0], rows[1:]
    like_data = unlike_data = 0
    for place, cell in enumerate(first):
        below = [cells[place] for cells in body if place < len(cells) and cells[place] not in NO_NUMBER]
        if cell in NO_NUMBER or not below:
            continue
        if sum(map(values.is_numeric, below)) > 0.8 * len(below) and not values.is_numeric(cell):
            return True
        if (
            values.is_numeric(cell)
            or below.count(cell) > (0 if len(body) < 20 else 1)
            or (re.search(r"\d", cell) and _shape(cell) == _shape(below[0]))
        ):
            like_data += 1
        else:
            unlike_data += 1
    years = [int(cell) for cell in first if re.fullmatch(r"(19|20)\d\d", cell)]
    if unlike_data and len(years) == like_data > 1 and all(later == year + 1 for year, later in pairwise(years)):
        return True
    numbers = sum(map(values.is_numeric, first))
    return not numbers and unlike_data >= like_data


def _shape(cell: str) -> str:
    return re.sub(r"\d+", "0", cell)


def _guess_numerals(columns: Sequence[Sequence[str]], delimiter: str) -> values.Numerals:
    """By the cells that make sense only one way. Failing those, 1,234 is a thousand only if commas also delimit."""
    marked = [cell for column in columns for cell in column[:_SAMPLE_ROWS] if "," in cell or "." in cell]
    readings = Counter((values.POINT.matches(cell), values.COMMA.matches(cell)) for cell in marked)
    if readings[True, False] != readings[False, True]:
        return values.POINT if readings[True, False] > readings[False, True] else values.COMMA
    unsure = next(
        (cell for cell in marked if "," in cell and values.POINT.matches(cell) and values.COMMA.matches(cell)), None
    )
    if unsure and delimiter != ",":
        raise BoxError(
            f'cannot tell whether the comma in {unsure} marks decimals or thousands; set decimal to "," or "."',
            "decimal",
        )
    return values.POINT
