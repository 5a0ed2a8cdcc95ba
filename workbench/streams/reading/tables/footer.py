"""Telling totals and notes below a table from its rows."""

import math
import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import product

import numpy as np
import pyarrow as pa

from workbench.core.base.kernels import Ints
from workbench.streams.conventions import TOTAL
from workbench.streams.reading.splitting.grid import Grid, Row
from workbench.streams.reading.values.numerals import COMMA, POINT, is_numeric
from workbench.streams.reading.values.spellings import may_be_time

_TOTAL = re.compile(f"{TOTAL}:?")
_STATISTIC = re.compile(r"(?i)(average|mean|median|count|min(imum)?|max(imum)?):?")
_MOST_ROWS = 20
_LOOKED_AT = 200


@dataclass(frozen=True)
class Footer:
    """`rows` is how many there are, or None to guess. Another table starts on line `end`.

    `totals` has the lines of all the file's totals, or is None if its rows cannot be added up beforehand.
    """

    rows: int | None
    totals: Ints | None = None
    end: int | None = None

    @property
    def may_be_anywhere(self) -> bool:
        """Whether any block, and not just the last, may have lines with numbers that are not rows."""
        return self.end is not None or (self.totals is not None and len(self.totals) > 0)

    def records(self, grid: Grid, trusts_quotes: bool, *, is_whole: bool) -> list[int]:
        """Those of a file's last grid that stand below the table."""
        if self.rows == 0:
            return []
        last = np.flatnonzero(grid.filled_records() | (np.diff(grid.starts) == 0))[-_LOOKED_AT:].tolist()
        return last[len(last) - self.count(grid.rows(last), trusts_quotes, is_whole=is_whole) :]

    def count(self, rows: Sequence[Row], trusts_quotes: bool, *, is_whole: bool) -> int:
        """Of the last rows of a table."""
        if self.rows is not None:
            return min(self.rows, len(rows))
        rows = rows[-_LOOKED_AT:]
        body = len(rows) - _notes(rows)
        last = body
        while last > 3 and _STATISTIC.fullmatch(rows[last - 1].cells[0] if rows[last - 1].cells else ""):
            last -= 1
        is_unknown = self.totals is None and not (is_whole and len(rows) < _LOOKED_AT)
        is_total = last > 2 and _is_total(rows[last - 1], rows[: last - 1], trusts_quotes, is_unknown)
        is_total = is_total or (self.totals is not None and last > 0 and rows[last - 1].line in self.totals)
        return len(rows) - (last - 1 if is_total else body)


def _is_total(row: Row, above: Sequence[Row], trusts_quotes: bool, is_sum_unknown: bool) -> bool:
    """It must add up. One that is just called Total need only be large enough if the sum is unknown, or if the word
    stands among dates or numbers, where it cannot be a name.
    """
    words = [place for place, cell in enumerate(row.cells) if cell and not is_numeric(cell)]
    label = row.cells[words[0]] if words else ""
    if len(words) > 1 or (words and trusts_quotes and row.quoted[words[0]]):
        return False
    is_unlabelled = not words and len(above) > 3 and not any(row.cells[:1]) and all(any(r.cells[:1]) for r in above)
    if not (is_unlabelled or _TOTAL.match(label)):
        return False
    is_plain = _TOTAL.fullmatch(label) and not any(label in other.cells for other in above)
    column = [cell for other in above[-5:] for cell in other.cells[words[0] : words[0] + 1]] if is_plain else []
    is_plain = is_plain and (is_sum_unknown or all(is_numeric(it) or may_be_time(it) for it in column))
    for place, marks in product(range(len(row.cells)), (POINT, COMMA)):
        cells = pa.array([cell for each in (row, *above) for cell in each.cells[place : place + 1]], pa.string())
        total, *parts = replace(marks, units="$€£").parse(cells, pa.float64()).to_numpy(zero_copy_only=False)
        parts = [part for part in parts if not math.isnan(part)]
        if len(parts) > 1 and total and math.isclose(total, sum(parts), rel_tol=1e-6 if is_sum_unknown else 1e-9):
            return True
        if is_plain and parts and not math.isnan(total) and (total >= max(parts) or min(parts) < 0):
            return True
    return False


def _notes(rows: Sequence[Row]) -> int:
    """Last rows that hold a few words where every row before is nearly full, and that read as prose or stand apart."""
    used = [sum(map(bool, row.cells)) for row in rows]
    full = max(used, default=0)
    body = len(rows)
    while (
        body and full > 1 and 0 < used[body - 1] <= max(1, full // 3) and not any(map(is_numeric, rows[body - 1].cells))
    ):
        body -= 1
    notes = rows[body:]
    if not 0 < len(notes) <= _MOST_ROWS:
        return 0
    stands_apart = notes[0].line > rows[body - 1].line + 1 + sum(cell.count("\n") for cell in rows[body - 1].cells)
    is_packed = rows[body - 1].line - rows[0].line < 1.5 * body
    is_prose = any(re.search(r"\w \w+ \w|\w: |^# |^\(.* .*\)$", cell) for row in notes for cell in row.cells)
    places = {place for row in notes for place, cell in enumerate(row.cells) if cell}
    is_odd = (
        (0 in places or len(places) > 1)
        and min(used[:body]) > max(1, full // 3)
        and (len(notes) > 1 or len(notes[0].cells) == 1)
    )
    return len(notes) if (stands_apart and is_packed) or (is_prose and is_odd) else 0
