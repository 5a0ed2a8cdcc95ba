"""Finding the names among several rows above a table, and the start of another table below it."""

import functools
import re
from collections import Counter
from collections.abc import Sequence
from itertools import pairwise, takewhile

from workbench.core.base.errors import BoxError
from workbench.streams.reading.options import MOST_SKIPPED
from workbench.streams.reading.splitting.grid import Row
from workbench.streams.reading.values.infer import NO_VALUE
from workbench.streams.reading.values.numerals import is_numeric
from workbench.streams.reading.values.spellings import may_be_time

UP_TO = "up to another table on line {:,}"

_MOST_ROWS, _MOST_PLACES, _SAMPLE_ROWS = 100, 50, 500
_DIGIT = re.compile(r"\d")
_UNIT = re.compile(
    r"[\[(].*[\])]|(?!\d+\W*$)\S{0,6} ?[°%²³µμΩ$€£]\S{0,6}( \w+)?|[a-zA-Z]{1,4}[23]?([/*^.·]-?\w{1,4})+"
    r"|[numcdhkMG]?(m[23]?|s|g|l|L|t|V|A|Wh?|VA|J|N|Pa|Hz|B|bar|K|mol)|[hdCF]|TS|RN|(?i:units?:?|einheit|deg\w* ?[CFK]?"
    r"|sec|min|(second|minute|hour|day|year|meter|metre|volt|watt|amp|gram|count|lb)s?|pp[mbt]|rpm|psi|dBm?|lu?x|ft|mph"
    r"|pcs|percent|celsius|kelvin|eur|usd|gbp|utc|[ymdhs]{2,4}([-/.: ][ymdhs]{2,4})+|(int|float)\d*|double|string|text)"
)
_NAMING = re.compile(r"(?i)time|date|quantit|measur|parameter|variable|signal|datum|zeit")
_DESCRIBING = re.compile(r"(?i)device|logger|model|serial|channel|s/n")


def names_and_units(rows: Sequence[Row], trusts_quotes: bool, source: str, *, starts_with_names: bool) -> range | None:
    """The rows from the names down to the first values, if more than the first row stands above those.

    A table's rows have their numbers and dates at the same places. The header ends with the last row that has words
    there, before any row of the table has come.
    """
    for at, row in enumerate(rows[2:_MOST_ROWS]):
        if all(cell.startswith('{"ImportId"') for cell in row.cells):  # under Qualtrics's names and questions
            return range(at, at + 3)
    kinds = [_kinds(row, trusts_quotes) for row in rows[:_SAMPLE_ROWS]]
    usual = max(reversed((times := Counter(kinds)).keys()), key=lambda it: times[it] * it.count("1"))
    places = [place for place, kind in enumerate(usual) if kind == "1"]

    def is_above(at: int) -> bool:
        values = sum(kinds[at][place : place + 1] == "1" for place in places)
        fits = (2 * values > len(places) or usual[0] == "1") and kinds[at][0] == usual[0]
        return not fits or bool(_DESCRIBING.match(rows[at].cells[0]))

    def is_units(at: int) -> bool:
        cells = [cell for cell in rows[at].cells if cell not in NO_VALUE]
        return 2 * sum(map(bool, map(_UNIT.fullmatch, cells))) > len(cells)

    def is_gloss(at: int) -> bool:
        """Whether it spells out the names above it, as the questions of a survey do."""
        names, own = ([re.sub(r"[\W_]", "", it).casefold() for it in row.cells] for row in rows[at - 1 : at + 1])
        echoes = names != own and any(name == cell != "" for name, cell in zip(names, own, strict=False))
        asks = any(re.search(r"\w \w+\?$", cell) for place, cell in enumerate(rows[at].cells) if place in places)
        return "1" not in kinds[at] and (echoes or asks)

    def is_heading(at: int) -> bool:
        cells, own = rows[at].cells, kinds[at].ljust(len(usual))
        words = {place: cells[place] for place in places if own[place] == "a"}
        if not words or any(own[place] == "1" and cells[place] != "1" for place in places):
            return False
        others = [row.cells for row in rows[at + 1 : _SAMPLE_ROWS] if row.cells != cells]
        if any(other[place : place + 1] == [word] for other in others[5:] for place, word in words.items()):
            return False
        is_names = len({word for word in words.values() if not _DIGIT.search(word)}) > 1 or _NAMING.match(cells[0])
        lacks_labels = "a" in usual and ("a", "a") not in zip(own, usual, strict=False)
        return bool(
            is_names
            or lacks_labels
            or is_units(at)
            or is_gloss(at)
            or (at > 1 and is_units(at - 1))
            or rows[at - 1].cells[0].startswith("#")
        )

    above = list(takewhile(is_above, range(1, min(len(kinds), _MOST_ROWS)))) if places else []
    if (last := next(filter(is_heading, reversed(above)), None)) is None or last == len(rows) - 1:
        return None

    def down_from(names: int) -> range:
        """One row that has a label as the others do, and no units, is a row with stray words."""
        is_row = last == names + 1 and ("a", "a") in zip(kinds[last], usual, strict=False) and not is_units(last)
        return range(names, last + (not is_row or is_gloss(last)))

    if starts_with_names:
        return down_from(0)

    width = max(place + 1 for row in rows[last:_MOST_ROWS][1:] or rows for place, cell in enumerate(row.cells) if cell)

    def merit(at: int) -> tuple[int, ...]:
        label, *names = rows[at].cells
        filled = sum(map(bool, names[: width - 1])) - any(names[width - 1 :])
        is_adjacent = all(one.last_line + 1 == next.line for one, next in pairwise(rows[at : last + 1]))
        telling = bool(_NAMING.match(label)) - bool(_DESCRIBING.match(label)) - label.startswith("#")
        words = {name for name in names if name and not is_numeric(name)}
        is_names = 2 * filled >= width - 1 and not (at and is_units(at) and at > first_full)
        return is_names, is_adjacent, filled, telling, len(words), -sum(len(re.findall(r"\d+| ", it)) for it in words)

    first_full = next(at for at in range(last + 1) if at == last or 2 * kinds[at].count("a") > len(usual.strip()))
    best, second = sorted(range(last + 1), key=merit, reverse=True)[:2]
    if merit(best) == merit(second) and rows[best].cells != rows[second].cells:
        one, other = rows[best].line, rows[second].line
        raise BoxError(
            f"line {one} or line {other} of {source} may name the columns; set skip to {one - 1} or {other - 1}", "skip"
        )
    return down_from(best)


def next_table(rows: Sequence[Row]) -> range | None:
    """The rows from the banner to the names of a table that stands apart, below values that have other names."""
    for at in range(1, len(rows) - 1):
        top = at
        while top and at - top < 5 and is_banner(rows[top - 1].cells):
            top -= 1
        if not top or (top == at and rows[at - 1].last_line + 1 == rows[at].line):
            continue
        names = [cell for cell in rows[at].cells if cell]
        before, own, *after = (_kinds(row, False) for row in (rows[top - 1], *rows[at : at + 3]))
        if len(set(names)) == len(names) > 1 and "1" not in own and "1" in before and not is_banner(rows[at].cells):
            is_titled = top < at and rows[top - 1].last_line + 1 < rows[top].line and "1" not in after[0]
            is_over_rows = is_titled or any(("a", "1") in zip(own, it, strict=False) for it in after)
            is_apart = top < at or top == 1 or rows[top - 2].last_line + 1 == rows[top - 1].line
            is_unlike = len(own) != len(before) or ("a", "1") in zip(own, before, strict=False)
            if (
                is_over_rows
                and is_apart
                and is_unlike
                and all(row.cells != rows[at].cells for row in rows[:top][:_MOST_ROWS])
            ):
                return range(top, at + 1)
    return None


def several_tables(source: str, one: int, two: int) -> BoxError:
    """With the lines of their names."""
    cure = f"or {two - 1} to choose" if two - 1 <= MOST_SKIPPED else "for the first, or split the file"
    return BoxError(f"{source} has several tables, as on lines {one} and {two:,}; set skip to {one - 1} {cure}", "skip")


def is_preamble(rows: Sequence[Row]) -> bool:
    """Whether these rows are labels with their values, as an instrument lists its settings, rather than a table."""
    kinds = [_kinds(row, False).rstrip() for row in rows[:_MOST_ROWS]]
    for at, names in enumerate(kinds):
        valued = sum("1" in it for it in kinds[at + 1 :])
        is_over_rows = valued >= max(0.6 * (len(kinds) - at - 1), 1 if len(names) > 2 else 2)
        if names.count("a") > 1 and "1" not in names and is_over_rows:
            return False
    return len(rows) < _MOST_ROWS and not any(it.startswith("1") for it in kinds)


def units_among(rows: Sequence[Row], most: int) -> Sequence[Row]:
    """Of the rows under a header that comes again: as many as stood under the first, unless they end in values."""
    return rows[:most] if most and len(rows) >= most and "1" not in _kinds(rows[most - 1], False) else []


def is_banner(cells: Sequence[str]) -> bool:
    filled = [cell for cell in cells if cell]
    return (len(filled) < 2 and not any(map(is_numeric, filled))) or cells[0].startswith("#")


def _kinds(row: Row, trusts_quotes: bool) -> str:
    """For each cell: 1 for a number or a time, a for a word, or a space."""
    cells = zip(row.cells[:_MOST_PLACES], row.quoted, strict=False)
    return "".join("a" if quoted and trusts_quotes else _kind(_DIGIT.sub("1", cell[:50])) for cell, quoted in cells)


@functools.lru_cache(1 << 12)
def _kind(shape: str) -> str:
    return " " if shape in NO_VALUE else "1" if is_numeric(shape.strip("()-")) or may_be_time(shape) else "a"
