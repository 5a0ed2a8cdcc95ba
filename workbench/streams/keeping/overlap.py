"""Which rows of an input a history has already, told from the hashes of both.

Equal rows need not be the same row: two shoppers may both buy only tea. So rows are paired only where chance cannot
explain it. The measure of chance is how often the input repeats itself.

- A run of rows that both have is paired, if it is four times as long as the runs that the input repeats.
- So is a shorter one with which the one ends and the other begins.
- Rows in any order are paired if far more of the rare ones are in both than are twice in either.
- If there are no such pairs or they do not fit together, but the one ends as the other begins, only that run is paired.

It takes O(n log n) time, and about 60 bytes for each row.
"""

from typing import NamedTuple

import numpy as np
import pyarrow as pa
import xxhash
from numpy.typing import NDArray

from workbench.core.base.kernels import Bytes, Ints, kernel
from workbench.core.rows.columns import as_text

Flags = NDArray[np.bool_]

_ODD = 0x2545F4914F6CDD1D
_LONGEST_REPEAT, _SAFETY = 64, 4
_LEAST_CHANGES = 3
"""A run in which fewer rows than this differ from the one before shows nothing, however long it is."""


class Pairing(NamedTuple):
    """For each new row, the index of its old one, or -1. `doubt` is a new row that may be an old one, corrected."""

    partners: Ints
    doubt: int | None = None


def row_hashes(rows: pa.RecordBatch) -> Ints:
    hashes = np.zeros(len(rows), np.int64)
    for column in rows.columns:
        hashes = _mixed(_mixed(hashes) + _value_hashes(column))
    return hashes


def pair_equals(old: Ints, new: Ints) -> Ints:
    """Partners such that the nth new row with some hash has the nth old one with it."""
    partners, old_order, new_order = (
        np.full(len(new), -1),
        np.argsort(old, kind="stable"),
        np.argsort(new, kind="stable"),
    )
    old, new = old[old_order], new[new_order]
    places = np.searchsorted(old, new) + np.arange(len(new)) - np.searchsorted(new, new)
    has_one = places < np.searchsorted(old, new, "right")
    partners[new_order[has_one]] = old_order[places[has_one]]
    return partners


def pair(old: Ints, new: Ints, seams: Ints, replaced: Ints) -> Pairing:
    """An earlier input began at each of the `seams`. The input now has other rows where it had those `replaced`."""
    partners, is_taken = np.full(len(new), -1), np.zeros(len(old), np.bool_)
    if not len(old):
        return Pairing(partners)
    moved = pair_equals(old[replaced], new)
    if (is_sure := moved >= 0).sum() == len(replaced):  # rows have only been put in, or have changed places
        partners[is_sure], is_taken[replaced] = replaced[moved[is_sure]], True
    is_sure = partners >= 0
    _extend(old, new, *_anchors(old, new, seams), partners, is_taken.view(np.uint8))
    old_left, new_left = np.flatnonzero(~is_taken), np.flatnonzero(partners < 0)
    if _share_rare_rows(old[old_left], new[new_left]):
        found = pair_equals(old[old_left], new[new_left])
        partners[new_left[found >= 0]] = taken = old_left[found[found >= 0]]
        is_taken[taken] = True
    if len(replaced) and partners[0] < 0 and not is_taken[replaced[0]]:
        return Pairing(partners, 0)
    doubt = _doubt(partners, np.flatnonzero((partners >= 0) & ~is_sure), is_taken, seams)
    if len(replaced) or (doubt is None and is_taken.any()):
        return Pairing(partners, doubt)
    if rows := _joint(old, new):
        return Pairing(np.append(np.arange(len(old) - rows, len(old)), np.full(len(new) - rows, -1)))
    newest = int(seams[-1]) if len(seams) else 0
    if rows := _joint(old[newest:][::-1], new[::-1]):
        return Pairing(np.append(np.full(len(new) - rows, -1), np.arange(newest, newest + rows)))
    return Pairing(partners, doubt)


def is_among(values: Ints, ordered: Ints) -> Flags:
    return np.searchsorted(ordered, values) < np.searchsorted(ordered, values, "right")


def _value_hashes(column: pa.Array) -> Ints:
    if pa.types.is_floating(column.type):
        numbers = column.to_numpy(zero_copy_only=False).astype(np.float64) + 0.0
        return np.where(np.isnan(numbers), -1, numbers.view(np.int64))
    if column.type == pa.int64() or pa.types.is_timestamp(column.type):
        return column.cast(pa.int64()).fill_null(-_ODD).to_numpy()
    distinct = as_text(column).dictionary_encode()
    texts = distinct.dictionary.cast(pa.binary()).to_pylist()
    known = np.fromiter(map(xxhash.xxh3_64_intdigest, texts), np.uint64, len(texts)).view(np.int64)
    return np.append(known, 0)[distinct.indices.fill_null(-1).to_numpy()]


def _mixed(hashes: Ints) -> Ints:
    words = hashes.view(np.uint64)
    return ((words ^ words >> np.uint64(32)) * np.uint64(_ODD)).view(np.int64)


def _runs(hashes: Ints, length: int) -> Ints:
    """The hash of the run of this length that starts at each row. The length is a power of two."""
    for half in (1 << power for power in range(length.bit_length() - 1)):
        hashes = _mixed(hashes[:-half]) + hashes[half:]
    return hashes


def _anchors(old: Ints, new: Ints, seams: Ints) -> tuple[Ints, Ints]:
    """The old and the new indexes at which runs start that are no coincidence, the newest first."""
    repeat = 1
    while repeat < _LONGEST_REPEAT and len(np.unique(runs := _runs(new, repeat))) < 0.99 * len(runs):
        repeat *= 2
    length, changes = _SAFETY * repeat, np.cumsum(np.append(0, new[1:] != new[:-1]))
    runs, firsts, counts = np.unique(_runs(new, length), return_index=True, return_counts=True)
    is_telling = (counts == 1) & (changes[firsts + length - 1] - changes[firsts] >= _LEAST_CHANGES)
    runs, firsts, old_runs = runs[is_telling], firsts[is_telling], _runs(old, length)
    found = np.flatnonzero(is_among(old_runs, runs))[::-1]
    joints = [
        (at, start)
        for rows in range(min(length - 1, len(new), len(old)), repeat - 1, -1)
        for at, start in ((len(old) - rows, 0), *((seam, len(new) - rows) for seam in seams[-1:]))
        if changes[start + rows - 1] - changes[start] >= min(_LEAST_CHANGES, repeat - 1)
        and np.array_equal(old[at : at + rows], new[start : start + rows])
    ]
    short = np.array(joints[:1], np.int64).reshape(-1, 2)
    return np.append(found, short[:, 0]), np.append(firsts[np.searchsorted(runs, old_runs[found])], short[:, 1])


def _joint(old: Ints, new: Ints) -> int:
    """How many rows the old end with and the new begin with, if the new do not repeat its first half."""
    length = _SAFETY
    while length <= len(new) and ((runs := _runs(new, length)) == runs[0]).sum() > 1:
        length *= 2
    if (length := 2 * length) > min(len(old), len(new)) or np.count_nonzero(np.diff(new[:length])) < _SAFETY + 1:
        return 0
    starts = np.flatnonzero(_runs(old, length) == _runs(new[:length], length)).tolist()
    return next((len(old) - at for at in starts if np.array_equal(old[at:], new[: len(old) - at])), 0)


@kernel
def _extend(old: Ints, new: Ints, old_anchors: Ints, new_anchors: Ints, partners: Ints, is_taken: Bytes) -> None:
    """Pair the rows from each anchor onwards and backwards, as far as they are equal and free."""
    for anchor in range(len(old_anchors)):
        for step in (1, -1):
            at, row = old_anchors[anchor] + min(step, 0), new_anchors[anchor] + min(step, 0)
            while 0 <= at < len(old) and 0 <= row < len(new):
                if is_taken[at] or partners[row] >= 0 or old[at] != new[row]:
                    break
                partners[row], is_taken[at] = at, 1
                at, row = at + step, row + step
            if row == new_anchors[anchor]:
                break


def _share_rare_rows(old: Ints, new: Ints) -> bool:
    """If both came from one source by chance, a row that occurs twice would be in either, or once in each, by size."""
    if not len(old) or not len(new):
        return False
    (old_rows, old_counts), (new_rows, new_counts) = (np.unique(each, return_counts=True) for each in (old, new))
    shared = is_among(new_rows[new_counts == 1], old_rows[old_counts == 1]).sum()
    twice = (~is_among(old_rows[old_counts == 2], new_rows)).sum() + (
        ~is_among(new_rows[new_counts == 2], old_rows)
    ).sum()
    by_chance = (twice + 1) * 2 * len(old) * len(new) / (len(old) ** 2 + len(new) ** 2)
    return bool(shared > min(_SAFETY * (by_chance + 2), max(by_chance, len(new) / 2)))


def _doubt(partners: Ints, paired: Ints, is_taken: Flags, seams: Ints) -> int | None:
    """A new row without a partner that stands where an old one without a partner does: beside the same pair."""
    is_new, is_gone = (np.pad(each, 1) for each in (partners < 0, ~is_taken))
    at = partners[paired]
    after = paired[is_new[paired + 2] & is_gone[at + 2] & ~is_among(at + 1, seams)] + 1
    before = paired[is_new[paired] & is_gone[at] & ~is_among(at, seams)] - 1
    if len(after) or len(before):
        return int(np.append(after, before).min())
    has_no_places = (np.diff(at) < 0).any() and is_new.any() and not is_taken[at.min() : at.max()].all()
    return int(np.argmax(partners < 0)) if has_no_places else None
