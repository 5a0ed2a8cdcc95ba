"""Counting given sets in given baskets, by intersecting tid-lists that are held as bits."""

from itertools import pairwise

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from workbench.core.base.intrinsics import popcount
from workbench.core.base.kernels import Codes2, Index, Ints, kernel
from workbench.core.rows import pool
from workbench.models.patterns.baskets import CodedBaskets, CodedSets, coded

_WORDS = 64
"""Baskets are taken this many words of bits at a time, which then stay in the processor's cache."""
_SECONDS_A_WORD = 4e-10


def count_paths(baskets: CodedBaskets, kinds: int, paths: Codes2) -> Ints:
    """Each path is a set of items below `kinds`. Counts add up, so a pool shares out the baskets."""
    offsets, items = baskets
    workers = pool.current().workers(_SECONDS_A_WORD * len(paths) * len(offsets) / 64)
    if not workers:
        return _count(baskets, kinds, paths)
    edges = np.linspace(0, len(offsets) - 1, len(workers) + 2).astype(np.int64).tolist()
    own, *others = (
        CodedBaskets(offsets[first : stop + 1] - offsets[first], items[offsets[first] : offsets[stop]])
        for first, stop in pairwise(edges)
    )
    counts = [worker.submit(_count_alone, part, kinds, paths) for worker, part in zip(workers, others, strict=True)]
    return sum((each.result() for each in counts), _count_alone(own, kinds, paths))


def _count_alone(baskets: CodedBaskets, kinds: int, paths: Codes2) -> Ints:
    """Another worker can be told of this by name, as it cannot of a compiled kernel."""
    return _count(baskets, kinds, paths)


@kernel
def _count(baskets: CodedBaskets, kinds: int, paths: Codes2) -> Ints:
    """Neighbours that begin alike share the work on their beginning."""
    offsets, items = baskets
    total, last = len(offsets) - 1, paths.shape[1] - 1
    counts, tally = np.zeros(len(paths), np.int64), np.zeros(kinds, np.int64)
    bits = np.empty((kinds, min(_WORDS, (total + 63) // 64)), np.uint64)
    prefixes = np.empty((last + 1, bits.shape[1]), np.uint64)
    if not len(paths):
        return counts
    for first in range(0, total, 64 * _WORDS):
        size = min(total - first, 64 * _WORDS)
        words, mean_length = (size + 63) // 64, 1 + (offsets[first + size] - offsets[first]) // size
        bits[:], prefixes[0] = 0, 0
        for basket in range(size):
            bit = np.uint64(1) << np.uint64(basket & 63)
            prefixes[0, basket >> 6] |= bit
            for at in range(offsets[first + basket], offsets[first + basket + 1]):
                bits[Index(items[at]), basket >> 6] |= bit
        row = shared = 0
        while row < len(paths):
            for place in range(shared, last):
                for word in range(Index(words)):
                    prefixes[place + 1, word] = prefixes[place, word] & bits[paths[row, place], word]
            stop, shared, holders = row, last, 0
            while shared == last and stop < len(paths):
                stop, shared = stop + 1, 0
                while shared < last and stop < len(paths) and paths[stop, shared] == paths[row, shared]:
                    shared += 1
            for word in range(Index(words)):
                holders += popcount(prefixes[last, word])
            if 3 * holders * mean_length < (stop - row) * words:  # so few have the beginning that a look at each wins
                for sibling in range(row, stop):
                    tally[Index(paths[sibling, last])] = 0
                for word in range(words):
                    rest = prefixes[last, word]
                    while rest:
                        basket = first + 64 * word + popcount(~rest & (rest - np.uint64(1)))
                        rest &= rest - np.uint64(1)
                        for at in range(offsets[basket], offsets[basket + 1]):
                            tally[Index(items[at])] += 1
                for sibling in range(row, stop):
                    counts[sibling] += tally[Index(paths[sibling, last])]
            else:
                for sibling in range(row, stop):
                    common, item = 0, Index(paths[sibling, last])
                    for word in range(Index(words)):
                        common += popcount(prefixes[last, word] & bits[item, word])
                    counts[sibling] += common
            row = stop
    return counts


def count_coded(baskets: CodedBaskets, kinds: int, sets: CodedBaskets) -> Ints:
    counts = np.zeros(len(sets.offsets) - 1, np.int64)
    for places, paths in CodedSets(*sets, counts).by_length():
        counts[places] = count_paths(baskets, kinds, paths)
    return counts


def count_sets(baskets: pa.ListArray, sets: pa.ListArray) -> Ints:
    if not len(sets):
        return np.zeros(0, np.int64)
    names = pc.unique(sets.flatten())
    return count_coded(coded(baskets, names), len(names), coded(sets, names))
