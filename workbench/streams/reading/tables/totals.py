"""Telling totals from rows by adding up, wherever in a file they stand."""

import re
from collections.abc import Iterable, Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from workbench.core.base.errors import BoxError
from workbench.core.base.kernels import Floats, Index, Ints, Text, kernel
from workbench.streams.conventions import TOTAL
from workbench.streams.reading.splitting.blocks import Block
from workbench.streams.reading.splitting.grid import Grid, Mask

_MOST_NUMBERS = 5_000_000
_NEIGHBOURS, _AGREEING_SHARE, _SMALL_COUNT = 200, 0.8, 10
_LOWER, _A, _E, _G, _M, _O, _S, _T, _U = np.frombuffer(b" aegmostu", np.uint8)
_PARTS = re.compile(rf"(?s)\W*(.*?)({TOTAL})(.*?)\W*")
_NO_NAME = re.compile(r"(?i)sub|grand|zwischen|sous|gesamts")


@kernel
def _has_stem(data: Text) -> bool:
    """Whether it has "tota", "sum" or "gesa" in any case. It is branchless, so that many bytes are tried at a time."""
    hits = np.uint8(0)
    for at in range(len(data) - 3):
        a, b = np.uint8(data[Index(at)] | _LOWER), np.uint8(data[Index(at + 1)] | _LOWER)
        c, d = np.uint8(data[Index(at + 2)] | _LOWER), np.uint8(data[Index(at + 3)] | _LOWER)
        is_total, is_sum = (a == _T) & (b == _O) & (c == _T) & (d == _A), (a == _S) & (b == _U) & (c == _M)
        hits = np.uint8(hits | np.uint8(is_total | is_sum | ((a == _G) & (b == _E) & (c == _S) & (d == _A))))
    return bool(hits)


def may_have_labels(block: Block) -> bool:
    if block.uses_kernels and block.data and not _has_stem(np.frombuffer(block.data, np.uint8)):
        return False
    text = block.data or "\n".join(it for record in block.values for it in record if type(it) is str).encode()
    return bool(pc.match_substring_regex(pa.array([text], pa.binary()), TOTAL).true_count)


def labels_in(grid: Grid, is_row: Mask, trusts_quotes: bool) -> dict[int, str]:
    """By record. Our own files quote a label that is a name."""
    found = np.flatnonzero(pc.match_substring_regex(grid.cells, TOTAL).fill_null(False))
    records = np.searchsorted(grid.starts, found, "right") - 1
    cells = zip(records.tolist(), grid.cells.take(found).to_pylist(), grid.quoted[found] & trusts_quotes, strict=True)
    return {record: cell for record, cell, is_name in cells if is_row[record] and (not is_name or "," in cell)}


def find_totals(blocks: Iterable[tuple[Ints, Floats, Mask, dict[int, str]]]) -> Ints:
    """The lines of one file's totals, from each block's lines, numbers by column, rows and labels.

    A labelled row is a total if it equals the sum of the rows from it to another labelled row, or to an end of the
    table. One that does not is itself added up from then on. Memory is for the labelled rows alone.
    """
    lines, labels, numbers, sums, so_far = [], list[str](), [], [], np.zeros(1)
    for block_lines, values, is_row, found in blocks:
        is_row[at := list(found)] = False
        parts = np.column_stack([np.nan_to_num(values, posinf=0, neginf=0), np.ones(len(values))]) * is_row[:, None]
        running = so_far + np.cumsum(parts, axis=0)
        lines += block_lines[at].tolist()
        labels += found.values()
        numbers.append(values[at])
        sums.append(running[at])
        so_far = running[-1]
        if len(lines) * len(so_far) > _MOST_NUMBERS:
            raise BoxError("too many rows may be totals to check them all; set footer to 0 to keep them", "footer")
    if not lines:
        return np.empty(0, np.int64)
    own, before = np.concatenate(numbers), np.vstack([0 * so_far, *sums, so_far])
    as_rows = np.column_stack([np.nan_to_num(own, posinf=0, neginf=0), np.ones(len(own))])
    is_total = _believed(labels, own, runs := _runs(own, before, before), so_far[-1])
    for _ in range(2):
        if is_total.all():
            break
        kept = np.vstack([0 * so_far, as_rows * ~is_total[:, None], 0 * so_far])
        after = before + np.cumsum(kept, axis=0)
        is_total |= _believed(labels, own, np.maximum(runs, _runs(own, after - kept, after)), so_far[-1])
    return np.array(lines)[is_total]


def _runs(own: Floats, before: Floats, after: Floats) -> Floats:
    """For each labelled row and column, the length of the longest run of rows beside it whose sum it is, or 0.

    `before` and `after` have the running sums at the start, at each labelled row and at the end; the last counts rows.
    Fractions may have been rounded one by one.
    """
    at, longest = np.arange(len(own)) + 1, np.zeros(own.shape)
    shown = np.nan_to_num(np.vstack([own, before[:, :-1]]), posinf=0, neginf=0)
    digit = np.select([np.isclose(shown, shown.round(it), 1e-11).all(axis=0) for it in (0, 1, 2)], [0, 0.1, 0.01], 0)
    for step in (*range(1, min(len(own), _NEIGHBOURS)), len(own)):
        for run in before[at] - after[np.maximum(at - step, 0)], before[np.minimum(at + step, at[-1] + 1)] - after[at]:
            slack = np.minimum(digit * np.sqrt(run[:, -1:] + 1) / 2, 1e-3 * abs(own)) + 1e-11 * abs(before[at, :-1])
            agrees = abs(own - run[:, :-1]) <= slack + 1e-9 * abs(own)
            longest = np.maximum(longest, run[:, -1:] * agrees)
    return longest


def _believed(labels: Sequence[str], own: Floats, runs: Floats, rows: float) -> Mask:
    """Among many rows of a firm called Total some add up by chance, so most rows that are labelled alike must do so.

    A label with other words, such as Total Care, must add up in half its numbers. Nobody is called Subtotal.
    A lone label whose small counts are the sum of only some of the `rows` is put down to chance.
    """
    forms = {it: _PARTS.fullmatch(it) for it in set(labels)}
    kinds = {
        it: (bool(form[1]), form[2].lower(), bool(form[3])) if form else (True, "", True) for it, form in forms.items()
    }
    is_total, is_telling = np.zeros(len(own), bool), np.nan_to_num(own) != 0
    for kind in set(kinds.values()):
        chosen = np.array([kinds[label] == kind for label in labels])
        agrees, telling = runs[chosen] > 0, is_telling[chosen]
        if not (is_sure := _NO_NAME.match(kind[1])):
            agrees &= (agrees.mean(axis=0) >= _AGREEING_SHARE) & (runs[chosen] * telling > 1).any(axis=0)
            if len(labels) == 1:
                agrees &= (runs[chosen] >= rows) | (abs(own[chosen]) >= _SMALL_COUNT) | (own[chosen] % 1 > 0)
        needed = 0.5 * telling.sum(axis=1) if (kind[0] or kind[2]) and not is_sure else 0
        found = (agrees & telling).sum(axis=1)
        is_total[chosen] = np.where(telling.any(axis=1), (found > 0) & (found >= needed), agrees.any(axis=1))
    return is_total
