"""Telling totals from rows by adding up, wherever in a file they stand."""

import re
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from workbench.core.base.errors import BoxError
from workbench.core.base.kernels import Floats, Index, Ints, Text, kernel
from workbench.streams.conventions import ALL, TOTAL
from workbench.streams.reading.splitting.blocks import Block
from workbench.streams.reading.splitting.grid import Grid, Mask, Row
from workbench.streams.reading.values.numerals import is_numeric

_MOST_NUMBERS, _TRIED_ROWS = 5_000_000, 2000
_NEIGHBOURS, _AGREEING_SHARE, _SMALL_COUNT, _MOST_ROUNDING, _LONG_ODDS = 200, 0.8, 10, 0.05, 1000
_FINE = 10_000
_UNITS = np.array([1000, 100, 10, 5, 1, 0.1, 0.01, 0.001])
_LOWER, _A, _E, _G, _L, _M, _O, _R, _S, _T, _U = np.frombuffer(b" aeglmorstu", np.uint8)
_LABEL = rf'{TOTAL}|(?:^|[\n,;|\t"(] ?){ALL}'
_PARTS = re.compile(rf"(?s)\W*(.*?)({TOTAL}|{ALL})(.*?)\W*")
_NO_NAME = re.compile(r"(?i)sub|grand|zwischen|sous|gesamts")


class Summands(NamedTuple):
    """A block's records, with their numbers by column. `labels` has those of the rows that may be totals."""

    lines: Ints
    values: Floats
    is_row: Mask
    labels: dict[int, str]


@kernel
def _has_stem(data: Text) -> bool:
    """Whether it has "tota", "sum", "gesa", "rall" or a word from "all", in any case. It is branchless, so that many
    bytes are tried at a time.
    """
    hits = np.uint8(0)
    for at in range(len(data) - 3):
        a, b = np.uint8(data[Index(at)] | _LOWER), np.uint8(data[Index(at + 1)] | _LOWER)
        c, d = np.uint8(data[Index(at + 2)] | _LOWER), np.uint8(data[Index(at + 3)] | _LOWER)
        is_total, is_sum = (a == _T) & (b == _O) & (c == _T) & (d == _A), (a == _S) & (b == _U) & (c == _M)
        is_all = ((np.uint8(a - _A) > np.uint8(25)) | (a == _R)) & (b == _A) & (c == _L) & (d == _L)
        hits = np.uint8(hits | np.uint8(is_total | is_sum | is_all | ((a == _G) & (b == _E) & (c == _S) & (d == _A))))
    return bool(hits)


def may_have_labels(block: Block) -> bool:
    is_plain = block.uses_kernels and block.data and block.data[:3].lower() != b"all"
    if is_plain and not _has_stem(np.frombuffer(block.data, np.uint8)):
        return False
    text = block.data or "\n".join(it for record in block.values for it in record if type(it) is str).encode()
    return bool(pc.match_substring_regex(pa.array([text], pa.binary()), _LABEL).true_count)


def stands_out(rows: Sequence[Row]) -> bool:
    """Whether the first of these rows may be a sum that takes in the others: it lacks the first cell that most
    have, or half its numbers are large enough.
    """
    if len(rows) < 3:
        return False
    if not rows[0].cells[0] and 2 * sum(bool(row.cells[0]) for row in rows) > len(rows):
        return True

    def size(cell: str) -> float:
        whole = re.sub(r"\D", "", re.sub(r"[.,](\d\d?|\d{4,})\D*$", "", cell)) if is_numeric(cell) else ""
        return float(whole or 0) * (-1 if cell.startswith("-") else 1)

    columns = [[size(cell) for row in rows for cell in row.cells[place : place + 1]] for place in range(50)]
    are_large = [it[0] >= 0.9 * sum(it[1:]) > 0 or it[0] < 2 * min(it[1:]) < 0 for it in columns if it[1:] and it[0]]
    return 2 * sum(are_large) >= len(are_large) > 0


def labels_in(grid: Grid, is_row: Mask, trusts_quotes: bool) -> dict[int, str]:
    """By record. That of a row with no first cell and no word is empty. Our own files quote a label that is a name."""
    labels = {}
    if len(bare := np.flatnonzero(is_row & ~np.append(grid.filled(), False)[grid.starts[:-1]])):
        words = grid.per_record(np.array(pc.match_substring_regex(grid.cells, r"\pL").fill_null(False)))
        labels = dict.fromkeys(bare[words[bare] == 0].tolist(), "")
    found = np.flatnonzero(pc.match_substring_regex(grid.cells, _LABEL).fill_null(False))
    records = np.searchsorted(grid.starts, found, "right") - 1
    cells = zip(records.tolist(), grid.cells.take(found).to_pylist(), grid.quoted[found] & trusts_quotes, strict=True)
    labels |= {record: cell for record, cell, is_name in cells if is_row[record] and (not is_name or "," in cell)}
    return dict(sorted(labels.items()))


def find_totals(blocks: Iterable[Summands]) -> tuple[Ints, Ints]:
    """The lines of one file's totals, and of the rows that only look like totals.

    A labelled row is a total if it is the sum of the rows from it to another labelled row, or to an end of the table.
    The first and the last row need no label. Memory is for the labelled rows alone, and labels that have come
    thousands of times with no total among them are taken for names.
    """
    lines, labels, numbers, sums, so_far = list[int](), list[str](), list[Floats](), list[Floats](), np.zeros(1)
    ends, names, grain = list[tuple[int, Floats]](), set[str](), np.zeros(1, np.int64)

    def decided() -> Mask:
        before = np.vstack([0 * so_far, *sums, so_far])
        return _totals_among(labels, np.concatenate(numbers), before, grain) if labels else np.zeros(0, bool)

    for block_lines, values, is_row, found in blocks:
        ends = [*ends, *((block_lines[at], values[at]) for at in np.flatnonzero(is_row)[[0, -1] * int(is_row.any())])]
        ends[1:-1] = []
        is_row[at := [record for record, label in found.items() if label not in names]] = False
        fine = np.nan_to_num(values[is_row] * _FINE, posinf=0, neginf=0).clip(-1e18, 1e18).round().astype(np.int64)
        grain = np.gcd(grain, np.gcd.reduce(fine, axis=0))
        running = so_far + np.cumsum(_parts(values) * is_row[:, None], axis=0)
        lines += block_lines[at].tolist()
        labels += map(found.__getitem__, at)
        numbers.append(values[at])
        sums.append(running[at])
        so_far = running[-1]
        if len(lines) - len(at) <= _TRIED_ROWS < len(lines) and not decided().any():
            names, so_far = {*names, *labels}, so_far + _parts(np.concatenate(numbers)).sum(axis=0)
            lines, labels, numbers, sums = [], [], [values[:0]], []
        if len(lines) * values.shape[1] > _MOST_NUMBERS:
            raise BoxError("too many rows may be totals to check them all; set footer to 0 to keep them", "footer")
    is_total = decided()
    totals = set(np.array(lines)[is_total].tolist())
    doubts = {line for line, label in zip(lines, labels, strict=True) if any(_kind(label)) and not _is_worded(label)}
    rest = so_far + _parts(np.concatenate(numbers)[~is_total]).sum(axis=0) if ends else so_far
    for line, own in reversed(ends):
        if line not in totals | doubts:
            is_bare, others = (line, "") in zip(lines, labels, strict=True), rest - _parts(own[None])[0]
            agrees = _agrees(own[None], others[None], grain, is_exact=not is_bare)[0] & (own != 0) & (others[-1] > 1)
            if agrees.any() and (is_bare or (2 * agrees.sum() >= np.count_nonzero(own > 0) and others[-1] > 2)):
                is_believed = _is_beyond_chance(own, agrees, grain, others[-1], is_bare=is_bare)
                (totals if is_believed else doubts).add(int(line))
    return np.array(sorted(totals), np.int64), np.array(sorted(doubts - totals), np.int64)


def _parts(values: Floats) -> Floats:
    """What each row adds to a run of rows: to each column's sum, to its missing values, and 1."""
    return np.column_stack([np.nan_to_num(values, posinf=0, neginf=0), np.isnan(values), np.ones(len(values))])


def _agrees(own: Floats, run: Floats, grain: Ints, *, is_exact: Mask | bool) -> Mask:
    """Whether each number is the sum of its run. Unless it `is_exact`, the parts may have been rounded one by one,
    and a few may have been suppressed. Every value of a column is a multiple of its `grain`.
    """
    (sums, gaps), rows = np.hsplit(run[:, :-1], 2), run[:, -1:]
    unit = np.select([grain % round(it * _FINE) == 0 for it in _UNITS], list(_UNITS), 0)
    rounding = np.minimum(unit * np.minimum((rows + 1) / 2, np.sqrt(rows + 1)), _MOST_ROUNDING * abs(own))
    hidden = np.where(rows - gaps > np.maximum(1, gaps - 1), 3 * gaps * sums / np.maximum(1, rows - gaps), 0).clip(0)
    is_near = (own >= sums - rounding) & (own <= sums + rounding + hidden) & (rows > 1)
    return np.isclose(own, sums, 1e-9, (unit / 10).clip(1e-7, 1e-3)) | (is_near & np.logical_not(is_exact))


def _is_beyond_chance(own: Floats, agrees: Mask, grain: Ints, rows: float, *, is_bare: bool) -> bool:
    """For a first or last row that is the sum of all others. One with a first cell must be so in several numbers."""
    odds = np.log(abs(own[agrees]) * _FINE / np.maximum(1, grain[agrees])).sum()
    if is_bare:
        return bool(rows > 3 or (abs(own[agrees]) >= _SMALL_COUNT).any())
    return bool(agrees.sum() >= (1 if len(own) == 1 and rows > 30 else 2) and odds >= np.log(_LONG_ODDS))


def _totals_among(labels: Sequence[str], own: Floats, before: Floats, grain: Ints) -> Mask:
    """`before` has the running `_parts` of the other rows at the start, at each labelled row and at the end.

    A labelled row that is no total is itself added up from then on.
    """
    rows, is_bare = before[-1, -1], np.array([not label for label in labels])[:, None]

    def runs(before: Floats, after: Floats) -> Floats:
        """For each labelled row and column, the length of the longest run of rows beside it whose sum it is, or 0."""
        at, longest = np.arange(len(own)) + 1, np.zeros(own.shape)
        for step in (*range(1, min(len(own), _NEIGHBOURS)), len(own)):
            above, below = np.maximum(at - step, 0), np.minimum(at + step, at[-1] + 1)
            for run in before[at] - after[above], before[below] - after[at]:
                is_exact = is_bare | ((len(own) == 1) & (run[:, -1:] < rows))
                longest = np.maximum(longest, run[:, -1:] * _agrees(own, run, grain, is_exact=is_exact))
        return longest

    is_total = _believed(labels, own, first := runs(before, before), rows)
    for _ in range(2):
        if is_total.all():
            break
        kept = np.pad(_parts(own) * ~is_total[:, None], [(1, 1), (0, 0)])
        after = before + np.cumsum(kept, axis=0)
        is_total |= _believed(labels, own, np.maximum(first, runs(after - kept, after)), rows)
    return is_total


def _kind(label: str) -> tuple[bool, str, bool]:
    """Its telling word, and whether there are others before it and after it."""
    form = _PARTS.fullmatch(label)
    return (bool(form[1]), form[2].lower(), bool(form[3])) if form else (bool(label), "", bool(label))


def _is_worded(label: str) -> bool:
    before, word, after = _kind(label)
    return (before or after) and not _NO_NAME.match(word)


def _believed(labels: Sequence[str], own: Floats, runs: Floats, rows: float) -> Mask:
    """Among many rows of a firm called Total some add up by chance, so most rows that are labelled alike must do so.

    A label with other words, such as Total Care, must add up in half its numbers. Nobody is called Subtotal.
    A lone label that sums only some of the `rows` must do so in half its numbers, and not in small counts. Empty labels
    must sum several rows several times.
    """
    kinds = {label: _kind(label) for label in set(labels)}
    is_total, is_telling = np.zeros(len(own), bool), np.nan_to_num(own) != 0
    for kind, example in {kind: label for label, kind in kinds.items()}.items():
        chosen = np.array([kinds[label] == kind for label in labels])
        agrees, telling = runs[chosen] > 0, is_telling[chosen]
        if not _NO_NAME.match(kind[1]):
            agrees &= (agrees.mean(axis=0) >= _AGREEING_SHARE) & (runs[chosen] * telling > 1).any(axis=0)
            if not example:
                agrees &= (runs[chosen] > 1).sum(axis=0) > max(1, chosen.sum() / 2)
            elif len(labels) == 1:
                is_large = (abs(own[chosen]) >= _SMALL_COUNT) | (own[chosen] % 1 > 0)
                agrees &= (runs[chosen] >= rows) | (is_large & (2 * agrees.sum() >= telling.sum()))
        needed = 0.5 * telling.sum(axis=1) if _is_worded(example) else 0
        found = (agrees & telling).sum(axis=1)
        is_total[chosen] = np.where(telling.any(axis=1), (found > 0) & (found >= needed), agrees.any(axis=1))
    return is_total
