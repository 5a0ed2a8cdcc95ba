"""Datar, Gionis, Indyk and Motwani's exponential histogram: how many ones a sliding window has, to within a share.

Ones are grouped in buckets whose sizes are powers of two, each noting only the record of its newest. When a size has
too many, its oldest two merge. Only the oldest bucket can lie partly outside the window, and it is small beside the
rest. A one takes constant time on average, and a window of n takes about log2(n) / 2 / error buckets.
"""

import math
from typing import Annotated, NamedTuple

import numpy as np

from workbench.core.base.kernels import Ints, Ints2, Ints3, inlined, kernel, load_kernels
from workbench.core.base.state import UNSAVED, Field, insist, record, sizes, stateful
from workbench.models.histograms.buckets import SLOTS

_START, _HELD = 0, 1
"""Where the ring of each size begins, and how many buckets it has."""
_TOTAL, _SIZES, _EXPIRED = range(3)
"""The ones in all buckets, how many sizes are in use, and the record of the newest one to have been dropped."""


@record("exponential buckets")
class _PackedBuckets(NamedTuple):
    """For each slot: how many buckets of each size it has, their records with the oldest first, and its `_EXPIRED`."""

    held: Annotated[Ints2, Field("held", shape=(SLOTS, "sizes"), below="alike")]
    records: Annotated[Ints, Field("records", shape=(None,))]
    expired: Annotated[Ints, Field("expired", shape=(SLOTS,), least=-1)]


@stateful("exponential histogram")
class ExponentialHistogram:
    """The middle of the bounds that it gives is within `error` of the true count, as a share of that.

    A window may have up to `most_ones`.
    """

    _records: Annotated[Ints3, UNSAVED]
    _rings: Annotated[Ints3, UNSAVED]

    def __init__(self, error: float, most_ones: int) -> None:
        alike = math.ceil(1 / error / 2) + 2
        levels = (most_ones // (alike - 2) + 1).bit_length() + 1
        self._records, self._rings = (np.zeros((SLOTS, levels, each), np.int64) for each in (alike, 2))
        self._tallies = np.tile([0, 0, -1], (SLOTS, 1))

    @sizes
    def _sizes(self) -> dict[str, int]:
        return {"sizes": self._records.shape[1], "alike": self._records.shape[2]}

    @property
    def _packed(self) -> Annotated[_PackedBuckets, Field("buckets")]:
        held, alike = self._rings[:, :, _HELD], self._records.shape[2]
        slots, levels, turns = np.nonzero(np.arange(alike) < held[:, :, None])
        records = self._records[slots, levels, (self._rings[slots, levels, _START] + turns) % alike]
        return _PackedBuckets(held, records, self._tallies[:, _EXPIRED])

    @_packed.setter
    def _packed(self, packed: _PackedBuckets) -> None:
        held, records, expired = packed
        insist(held.sum() == len(records) and held[:, :-1][held[:, 1:] > 0].all(), "held")
        self._records[np.arange(self._records.shape[2]) < held[:, :, None]], self._rings[:, :, _HELD] = records, held
        totals = (held << np.arange(held.shape[1])).sum(axis=1)
        self._tallies = np.column_stack((totals, np.count_nonzero(held, axis=1), expired))

    @property
    def nbytes(self) -> int:
        return self._records.nbytes + self._rings.nbytes

    def buckets(self, slot: int) -> int:
        return int(self._rings[slot, :, _HELD].sum())

    def load(self) -> None:
        load_kernels(__name__)

    def count(self, slot: int, ones: Ints, begins: Ints, firsts: Ints, stops: Ints) -> Ints2:
        """The least and the most ones that there can be in each window of records `firsts` to `stops`.

        `ones` are the records of the next ones, and `begins` where the window begins as each comes. All ascend.
        """
        return _count(ones, begins, firsts, stops, self._records[slot], self._rings[slot], self._tallies[slot])


@inlined
def _pop(records: Ints2, rings: Ints2, size: int) -> int:
    oldest = rings[size, _START]
    rings[size, _START] = oldest + 1 if oldest + 1 < records.shape[1] else 0
    rings[size, _HELD] -= 1
    return int(records[size, oldest])


@inlined
def _expire(records: Ints2, rings: Ints2, tallies: Ints, first: int) -> None:
    while tallies[_SIZES] and records[tallies[_SIZES] - 1, rings[tallies[_SIZES] - 1, _START]] < first:
        largest = tallies[_SIZES] - 1
        tallies[_EXPIRED] = _pop(records, rings, largest)
        tallies[_TOTAL] -= 1 << largest
        if not rings[largest, _HELD]:
            tallies[_SIZES] -= 1


@inlined
def _insert(records: Ints2, rings: Ints2, tallies: Ints, record: int) -> None:
    tallies[_TOTAL] += 1
    alike = records.shape[1]
    for size in range(len(records)):
        place = rings[size, _START] + rings[size, _HELD]
        records[size, place if place < alike else place - alike] = record
        rings[size, _HELD] += 1
        tallies[_SIZES] = max(tallies[_SIZES], size + 1)
        if rings[size, _HELD] < alike:
            return
        _pop(records, rings, size)
        record = _pop(records, rings, size)


@inlined
def _bounds(records: Ints2, rings: Ints2, tallies: Ints, first: int) -> tuple[int, int]:
    """The oldest bucket's ones come after the last that was dropped, and no record has two."""
    if not tallies[_SIZES]:
        return 0, 0
    largest = tallies[_SIZES] - 1
    last, inside = 1 << largest, records[largest, rings[largest, _START]] - first + 1
    outside = max(0, first - tallies[_EXPIRED] - 1)
    return tallies[_TOTAL] - min(last - 1, outside), tallies[_TOTAL] - max(0, last - inside)


@kernel
def _count(ones: Ints, begins: Ints, firsts: Ints, stops: Ints, records: Ints2, rings: Ints2, tallies: Ints) -> Ints2:
    bounds, report = np.empty((len(stops), 2), np.int64), 0
    for at in range(len(ones) + 1):
        while report < len(stops) and (at == len(ones) or stops[report] <= ones[at]):
            _expire(records, rings, tallies, firsts[report])
            bounds[report] = _bounds(records, rings, tallies, firsts[report])
            report += 1
        if at < len(ones):
            _expire(records, rings, tallies, begins[at])
            _insert(records, rings, tallies, ones[at])
    return bounds
