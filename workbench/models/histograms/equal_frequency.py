"""Gibbons, Matias and Poosala's K-buckets: an equal-frequency histogram, kept in balance by splits and merges.

A bucket with over twice its share is split at its median, and the two neighbours that have least are merged. One with
under half its share joins a neighbour, and the fullest is split. All are cut afresh when the count doubles or halves.

Medians come from the window's values, and counts are then exact. Without a window they come from a reservoir sample.
Equal values are put in an order by their record numbers, so that even a value that fills many buckets can be split.
"""

from typing import Annotated, NamedTuple

import numpy as np

from workbench.core.base.kernels import Floats, Floats2, Floats3, Ints, Ints2, inlined, kernel, load_kernels
from workbench.core.base.state import AS_OPENED, Field, insist, stateful
from workbench.core.rows import draws
from workbench.models.histograms.buckets import FARTHEST, NOTHING, SLOTS, BucketCounts, HistogramMethod

SAMPLE = 16_384

_GOLDEN = np.uint64(0x9E3779B97F4A7C15)
_USED, _COUNT, _COUNT_WHEN_CUT, _SPLITS = range(4)


class _BucketTable(NamedTuple):
    """One slot's buckets.

    Bucket i has the keys above those of the one before, up to (`edges[i]`, `ties[i]`). The last has no bound.
    """

    edges: Floats
    ties: Floats
    counts: Ints
    tallies: Ints
    extremes: Floats
    """The least and the greatest value, or NaN from when one of them is deleted until they are found again."""


class _Backing(NamedTuple):
    """The values that medians come from: a sample, with its `ties`, or else the window from the record `origin`."""

    values: Floats
    ties: Floats
    origin: int


@stateful("equal frequency")
class EqualFrequency(HistogramMethod):
    """Of n values in k buckets, each has from n // 2k to 2n // k + 1. Estimates spread a bucket's values evenly."""

    _edges: Annotated[Floats2, Field("edges", shape=AS_OPENED, least=-FARTHEST, most=FARTHEST)]
    _ties: Annotated[Floats2, Field("ties", shape=AS_OPENED)]
    _counts: Annotated[Ints2, Field("counts", shape=AS_OPENED)]
    _tallies: Annotated[Ints2, Field("tallies", shape=AS_OPENED, below=2**53)]
    _extremes: Annotated[Floats2, Field("extremes", shape=AS_OPENED)]

    def __init__(self, buckets: int, *, has_window: bool) -> None:
        super().__init__(buckets, has_window=has_window)
        room = (SLOTS, buckets + 1)
        self._edges, self._ties, self._counts = np.zeros(room), np.zeros(room), np.zeros(room, np.int64)
        self._tallies, self._extremes = np.zeros((SLOTS, _SPLITS + 1), np.int64), np.tile([np.inf, -np.inf], (SLOTS, 1))
        self._samples = np.zeros((SLOTS, 2, 0 if has_window else SAMPLE))
        """The values in each slot's reservoir, and their ties."""

    @property
    def _sampled(self) -> Annotated[Floats3, Field("samples", shape=(SLOTS, 2, None), least=-FARTHEST, most=FARTHEST)]:
        return self._samples[:, :, : self._tallies[:, _COUNT].max()]

    @_sampled.setter
    def _sampled(self, samples: Floats3) -> None:
        insist(samples.shape == self._sampled.shape, "samples")
        self._sampled[:] = samples

    @property
    def nbytes(self) -> int:
        return 3 * self._edges.nbytes + self._samples.nbytes

    def splits(self, slot: int) -> int:
        return int(self._tallies[slot, _SPLITS])

    def load(self) -> None:
        load_kernels(__name__, draws.__name__)

    def check(self, slot: int, window: Floats) -> None:
        edges, _, counts, tallies, extremes = self._table(slot)
        used, count = tallies[_USED], tallies[_COUNT]
        insist(used == min(count, self._buckets) and counts[:used].sum(dtype=float) == count, "counts")
        insist(not self.has_window or count == np.count_nonzero(~np.isnan(window)), "tallies")
        insist(np.diff(edges[: max(used - 1, 0)]) >= 0, "edges")
        is_lost = self.has_window and np.isnan(extremes[0])
        insist(is_lost or (np.abs(extremes) <= FARTHEST if count else extremes == [np.inf, -np.inf]), "extremes")

    def advance(self, slot: int, values: Floats, origin: int, stop: int, firsts: Ints, step: int) -> None:
        chance = np.empty(0) if self.has_window else draws.for_positions(np.arange(len(firsts)) + origin + stop)
        _advance(self._table(slot), self._samples[slot], values, origin, stop, firsts, step, chance)

    def read(self, slot: int, window: Floats) -> BucketCounts:
        edges, _, counts, tallies, extremes = self._table(slot)
        if not (used := tallies[_USED]):
            return NOTHING
        if np.isnan(extremes[0]):
            extremes[:] = np.fmin.reduce(window), np.fmax.reduce(window)
        return BucketCounts(np.r_[extremes[0], edges[: used - 1], extremes[1]], counts[:used].copy())

    def quantiles(self, slot: int, reading: BucketCounts, shares: Floats) -> Floats:
        edges, counts = reading
        ranks = np.append(1, np.maximum(np.cumsum(counts), 1.5))  # the least value alone has rank 1
        return np.interp(1 + shares * (counts.sum() - 1), ranks, edges)

    def count_between(self, slot: int, reading: BucketCounts, low: float, high: float) -> float:
        edges, counts = reading
        overlaps, widths = np.minimum(edges[1:], high) - np.maximum(edges[:-1], low), np.diff(edges)
        return float(counts @ np.divide(np.maximum(overlaps, 0), widths, 1.0 * (overlaps >= 0), where=widths > 0))

    def _table(self, slot: int) -> _BucketTable:
        return _BucketTable(
            self._edges[slot], self._ties[slot], self._counts[slot], self._tallies[slot], self._extremes[slot]
        )


@inlined
def _tie_of(record: int) -> float:
    return float(np.int64(np.uint64(record) * _GOLDEN >> np.uint64(11)))


@inlined
def _is_above(value: float, tie: float, edges: Floats, ties: Floats, bucket: int) -> bool:
    return value > edges[bucket] or (value == edges[bucket] and tie > ties[bucket])


@inlined
def _bucket_of(value: float, tie: float, edges: Floats, ties: Floats, used: int) -> int:
    low, high = 0, used - 1
    while low < high:
        middle = (low + high) // 2
        low, high = (middle + 1, high) if _is_above(value, tie, edges, ties, middle) else (low, middle)
    return low


@inlined
def _bounds(tallies: Ints) -> tuple[int, int]:
    used = max(1, tallies[_USED])
    return max(1, tallies[_COUNT] // (2 * used)), 2 * tallies[_COUNT] // used + 1


@inlined
def _merge(table: _BucketTable, bucket: int) -> None:
    """Merge a bucket with the next."""
    edges, ties, counts, tallies, _ = table
    counts[bucket + 1] += counts[bucket]
    tallies[_USED] -= 1
    for at in range(bucket, tallies[_USED]):
        edges[at], ties[at], counts[at] = edges[at + 1], ties[at + 1], counts[at + 1]


@kernel
def _divide(table: _BucketTable, bucket: int, parts: int, backing: _Backing) -> bool:
    """Cut a bucket into equal parts, unless too few of its values are known."""
    edges, ties, counts, tallies, _ = table
    values, order, known = np.empty(len(backing.values)), np.empty(len(backing.values)), 0
    for at, value in enumerate(backing.values):
        tie = backing.ties[at] if len(backing.ties) else _tie_of(backing.origin + at)
        is_later = bucket == 0 or _is_above(value, tie, edges, ties, bucket - 1)
        is_beyond = bucket < tallies[_USED] - 1 and _is_above(value, tie, edges, ties, bucket)
        if is_later and not is_beyond and not np.isnan(value):
            values[known], order[known], known = value, tie, known + 1
    if known < parts:
        return False
    ordered, count, equal, first_equal = np.sort(values[:known]), counts[bucket], order[:0], 0
    for at in range(tallies[_USED] - 1, bucket - 1, -1):
        edges[at + parts - 1], ties[at + parts - 1], counts[at + parts - 1] = edges[at], ties[at], counts[at]
    tallies[_USED] += parts - 1
    for part in range(parts):
        rank = known * (part + 1) // parts
        counts[bucket + part] = count * rank // known - count * (known * part // parts) // known
        if part < parts - 1:
            edges[bucket + part], ties[bucket + part] = ordered[rank - 1], np.inf
            if ordered[rank] == ordered[rank - 1]:
                if rank > first_equal + len(equal):
                    equal = np.sort(order[:known][values[:known] == ordered[rank]])
                    first_equal = int(np.searchsorted(ordered, ordered[rank]))
                ties[bucket + part] = equal[rank - 1 - first_equal]
    return True


@kernel
def _repair(table: _BucketTable, backing: _Backing) -> bool:
    """Split and merge buckets until they are in balance. Returns whether that worked."""
    counts, used, (least, most) = table.counts, table.tallies[_USED], _bounds(table.tallies)
    for _ in range(used):
        fullest, emptiest = int(counts[:used].argmax()), int(counts[:used].argmin())
        if counts[fullest] > most:
            if not _divide(table, fullest, 2, backing):
                break
            _merge(table, int((counts[:used] + counts[1 : used + 1]).argmin()))
        elif counts[emptiest] < least:
            joins_next = emptiest == 0 or (emptiest < used - 1 and counts[emptiest + 1] < counts[emptiest - 1])
            _merge(table, emptiest if joins_next else emptiest - 1)
            if not _divide(table, int(counts[: used - 1].argmax()), 2, backing):
                break
        else:
            return True
        table.tallies[_SPLITS] += 1
    return False


@kernel
def _rebalance(table: _BucketTable, backing: _Backing) -> None:
    _, _, counts, tallies, _ = table
    count, used = tallies[_COUNT], min(tallies[_COUNT], len(counts) - 1)
    is_recent = used == tallies[_USED] and tallies[_COUNT_WHEN_CUT] // 2 < count < 2 * tallies[_COUNT_WHEN_CUT]
    if is_recent and _repair(table, backing):
        return
    tallies[_USED], tallies[_COUNT_WHEN_CUT], counts[0] = min(1, count), count, count
    if count:
        _divide(table, 0, used, backing)


@inlined
def _insert(table: _BucketTable, value: float, tie: float) -> int:
    """Returns how many its bucket then has."""
    edges, ties, counts, tallies, extremes = table
    bucket = _bucket_of(value, tie, edges, ties, tallies[_USED])
    counts[bucket] += 1
    tallies[_COUNT] += 1
    if not np.isnan(extremes[0]):
        extremes[0], extremes[1] = min(extremes[0], value), max(extremes[1], value)
    return int(counts[bucket])


@inlined
def _delete(table: _BucketTable, value: float, tie: float) -> int:
    """Returns how many its bucket then has."""
    edges, ties, counts, tallies, extremes = table
    bucket = _bucket_of(value, tie, edges, ties, tallies[_USED])
    counts[bucket] -= 1
    tallies[_COUNT] -= 1
    if value == extremes[0] or value == extremes[1]:
        extremes[0] = extremes[1] = np.nan
    return int(counts[bucket])


@kernel
def _advance(
    table: _BucketTable,
    sample: Floats2,
    values: Floats,
    origin: int,
    stop: int,
    firsts: Ints,
    step: int,
    chance: Floats,
) -> None:
    tallies, first, room = table.tallies, 0, sample.shape[1]
    least, most = _bounds(tallies)
    for row, until in enumerate(firsts):
        is_due, before = False, tallies[_COUNT]
        if step and not np.isnan(values[stop]):
            value, tie = values[stop], _tie_of(origin + stop)
            is_due = _insert(table, value, tie) > most
            place = int(chance[row] * tallies[_COUNT]) if room and before >= room else before
            if place < room:
                sample[0, place], sample[1, place] = value, tie
        stop += step
        while first < until:
            if not np.isnan(values[first]):
                is_due |= _delete(table, values[first], _tie_of(origin + first)) < least
            first += 1
        has_moved = tallies[_COUNT] != before and (before < len(table.counts) or (least, most) != _bounds(tallies))
        if is_due or has_moved:
            known = min(room, tallies[_COUNT])
            if room:
                _rebalance(table, _Backing(sample[0][:known], sample[1][:known], 0))
            else:
                _rebalance(table, _Backing(values[first:stop], values[:0], origin + first))
            least, most = _bounds(tallies)
