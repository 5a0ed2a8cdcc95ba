"""A family of itemsets as levels: one array of paths for each length.

A path is a set's items, as ascending places in a sorted list of names. A level's paths are in lexical order.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from workbench.core.base.kernels import Codes, Codes2, Ints, inlined, kernel
from workbench.models.patterns.answers import FoundSets
from workbench.models.patterns.baskets import MAX_ITEMSETS, CodedSets, TooManyItemsets, places_in
from workbench.models.patterns.query import MiningTerms, Pattern

_MAX_CANDIDATES = 5 * MAX_ITEMSETS
MOST_COUNT = 2**53
"""No restored count may be higher, so that sums of counts cannot overflow."""

Narrow = NDArray[np.unsignedinteger[Any]]
"""Whole numbers in the smallest type that holds them."""


@inlined
def _compare(level: Codes2, row: int, paths: Codes2, path: int, skip: int) -> int:
    for place in range(level.shape[1]):
        difference = level[row, place] - paths[path, place + 1 if place >= skip else place]
        if difference:
            return difference
    return 0


@inlined
def _row_of(level: Codes2, paths: Codes2, path: int, skip: int, guess: int) -> int:
    if guess < len(level) and not _compare(level, guess, paths, path, skip):
        return guess
    low, high = 0, len(level)
    while low < high:
        middle = (low + high) >> 1
        difference = _compare(level, middle, paths, path, skip)
        if not difference:
            return middle
        low, high = (middle + 1, high) if difference < 0 else (low, middle)
    return -1


@kernel
def _rows_of(level: Codes2, paths: Codes2, skip: int) -> Ints:
    """Where each path stands in the level, without its item at `skip`, or else -1."""
    rows, guess = np.empty(len(paths), np.int64), 0
    for path in range(len(paths)):
        rows[path] = _row_of(level, paths, path, skip, guess)
        guess = rows[path] + 1 if rows[path] >= 0 else guess
    return rows


@inlined
def _are_siblings(level: Codes2, row: int, other: int) -> bool:
    is_sibling = True
    for place in range(level.shape[1] - 1):
        is_sibling &= level[row, place] == level[other, place]
    return is_sibling


@kernel
def _sibling_pairs(level: Codes2) -> int:
    pairs = elder = 0
    for row in range(1, len(level)):
        elder = elder + 1 if _are_siblings(level, row, row - 1) else 0
        pairs += elder
    return pairs


@kernel
def _join(level: Codes2, out: Codes2) -> int:
    """Fill `out` with the sets one item longer whose subsets are all in the level, and say how many it took."""
    filled, last = 0, level.shape[1] - 1
    for row in range(len(level)):
        for sibling in range(row + 1, len(level)):
            if not _are_siblings(level, row, sibling) or filled == len(out):
                break
            for place in range(last + 1):
                out[filled, place] = level[row, place]
            out[filled, last + 1], skip = level[sibling, last], 0
            while skip < last and _row_of(level, out, filled, skip, len(level)) >= 0:
                skip += 1
            filled += skip == last
    return filled


def find(level: Codes2, paths: Codes2) -> Ints:
    return _rows_of(level, paths, level.shape[1])


def subsets(below: Codes2, paths: Codes2) -> list[Ints]:
    """For each item in turn: where each path without it stands in the level below, or -1."""
    return [_rows_of(below, paths, skip) for skip in range(paths.shape[1])]


def candidates(level: Codes2, pruned: Sequence[Codes]) -> Codes2:
    """The level above, before counting."""
    out = np.empty((min(_sibling_pairs(level), _MAX_CANDIDATES + 1), level.shape[1] + 1), np.int32)
    if (filled := _join(level, out)) > _MAX_CANDIDATES:
        raise TooManyItemsets
    paths = out[:filled]
    return paths if not pruned or (kept := unpruned(paths, pruned)).all() else paths[kept]


def unpruned(paths: Codes2, pruned: Sequence[Codes]) -> NDArray[np.bool_]:
    kept = np.ones(len(paths) + 1, np.bool_)
    if alike := [pattern for pattern in pruned if len(pattern) == paths.shape[1]]:
        kept[find(paths, np.array(alike))] = False
    return kept[:-1]


def as_paths(patterns: Sequence[Pattern], names: pa.StringArray) -> list[Codes]:
    """An item that is not among the names is -1, which no level has."""
    if not patterns:
        return []
    flat = places_in(pa.array([item for pattern in patterns for item in pattern], pa.string()), names)
    return np.split(flat, np.cumsum([len(pattern) for pattern in patterns], dtype=np.int64))[:-1]


def in_order(paths: Codes2) -> Ints:
    return np.lexsort(paths.T[::-1])


def sorted_without(names: pa.StringArray, left_out: Sequence[str]) -> pa.StringArray:
    kept = names.filter(pc.invert(pc.is_in(names, pa.array(left_out, pa.string())))) if left_out else names
    return kept.sort()


def narrow(numbers: NDArray[Any]) -> Narrow:
    """None may be negative."""
    return numbers.astype(np.min_scalar_type(numbers.max(initial=0)))


def answer(
    names: pa.StringArray, levels: Sequence[tuple[Codes2, Ints, NDArray[np.bool_]]], least: int, terms: MiningTerms
) -> FoundSets:
    """From paths, their counts, and which of those are estimates. No set is given more than a subset has."""
    kept: list[tuple[Codes2, Ints, NDArray[np.bool_], NDArray[np.bool_]]] = []
    for paths, counts, estimated in levels:
        rows = subsets(kept[-1][0], paths) if kept else []
        most = np.min([np.append(kept[-1][1], -1)[each] for each in rows], axis=0) if kept else counts
        counts, estimated = np.minimum(counts, most), estimated | (most < counts)
        frequent = np.flatnonzero(counts >= least)
        for each in (each[frequent] for each in rows if terms.report != "all"):
            _, counts_below, _, is_shown = kept[-1]
            is_shown[each if terms.report == "maximal" else each[counts_below[each] == counts[frequent]]] = False
        is_shown = np.full(len(frequent), paths.shape[1] <= (terms.max_length or paths.shape[1]))
        kept.append((paths[frequent], counts[frequent], estimated[frequent], is_shown))
    shown = [(paths[is_shown], counts[is_shown], estimated[is_shown]) for paths, counts, estimated, is_shown in kept]
    lengths = np.repeat([paths.shape[1] for paths, _, _ in shown], [len(paths) for paths, _, _ in shown])
    items, counts, estimated = (np.concatenate([each.ravel() for each in part]) for part in zip(*shown, strict=True))
    return FoundSets(CodedSets(np.append(0, np.cumsum(lengths)), items, counts).named(names), counts, estimated)
