"""Gibbons, Matias and Poosala's K-buckets: an equal-frequency histogram, kept in balance by splits and merges.

A bucket with over twice its share is split at its median, and the two neighbours that have least are merged. One with
under half its share joins a neighbour, and the fullest is split. All are cut afresh when the count doubles or halves.

Medians come from the window's values, and counts are then exact. Without a window they come from a reservoir sample.
Equal values are put in an order by their record numbers, so that even a value that fills many buckets can be split.
"""

from typing import NamedTuple

import numpy as np

from workbench.core.base.kernels import Floats, Ints, inlined, kernel, load_kernels
from workbench.core.rows import draws
from workbench.core.rows.tail import Tail
from workbench.models.histograms.buckets import NOTHING, Buckets, Reading

SAMPLE = 16_384

_GOLDEN = np.uint64(0x9E3779B97F4A7C15)
_USED, _COUNT, _COUNT_WHEN_CUT, _SPLITS = range(4)


class _Table(NamedTuple):
    """Bucket i has the keys above those of the one before, up to (`edges[i]`, `ties[i]`). The last has no bound."""

    edges: Floats
    ties: Floats
    counts: Ints
    tallies: Ints
    extremes: Floats
    """The least and the greatest value, or NaN from when one of them is deleted until they are found again."""


class _Keys(NamedTuple):
    values: Floats
    ties: Floats


class EqualFrequency(Buckets):
    """Of n values in k buckets, each has from n // 2k to 2n // k + 1. Estimates spread a bucket's values evenly."""

    def __init__(self, buckets: int, *, has_window: bool) -> None:
        super().__init__(buckets, has_window=has_window)
        room, tallies, extremes = buckets + 1, np.zeros(_SPLITS + 1, np.int64), np.array([np.inf, -np.inf])
        self._table = _Table(np.zeros(room), np.zeros(room), np.zeros(room, np.int64), tallies, extremes)
        self._sample, self._ties = _Keys(*np.zeros((2, 0 if has_window else SAMPLE))), Tail(np.float64)

    @property
    def nbytes(self) -> int:
        return super().nbytes + sum(part.nbytes for part in (self._ties, *self._table, *self._sample))

    @property
    def splits(self) -> int:
        return int(self._table.tallies[_SPLITS])

    def load(self) -> None:
        load_kernels(__name__, draws.__name__)

    def offer(self, values: Floats) -> None:
        super().offer(values)
        records = np.arange(self._ties.stop, self._values.stop, dtype=np.uint64)
        self._ties.forget(self._values.first)
        self._ties.append((records * _GOLDEN >> np.uint64(11)).astype(np.float64))

    def read(self) -> Reading:
        edges, _, counts, tallies, extremes = self._table
        if not tallies[_COUNT]:
            return NOTHING
        if np.isnan(extremes[0]):
            window = self._values.between(self._first, self.stop)
            extremes[:] = np.fmin.reduce(window), np.fmax.reduce(window)
        return Reading(np.r_[extremes[0], edges[: tallies[_USED] - 1], extremes[1]], counts[: tallies[_USED]].copy())

    def quantiles(self, shares: Floats) -> Floats:
        edges, counts = self.read()
        ranks = np.append(1, np.maximum(np.cumsum(counts), 1.5))  # the least value alone has rank 1
        return np.interp(1 + shares * (counts.sum() - 1), ranks, edges)

    def count_between(self, low: float, high: float) -> float:
        edges, counts = self.read()
        overlaps, widths = np.minimum(edges[1:], high) - np.maximum(edges[:-1], low), np.diff(edges)
        return float(counts @ np.divide(np.maximum(overlaps, 0), widths, 1.0 * (overlaps >= 0), where=widths > 0))

    def _advance(self, values: Floats, first: int, stop: int, firsts: Ints, step: int) -> None:
        chance = np.empty(0) if self._has_window else draws.for_positions(np.arange(len(firsts)) + self.stop)
        _advance(_Keys(values, self._ties.kept()), first, stop, firsts, step, self._sample, chance, self._table)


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
def _merge(table: _Table, bucket: int) -> None:
    """With the next."""
    edges, ties, counts, tallies, _ = table
    counts[bucket + 1] += counts[bucket]
    tallies[_USED] -= 1
    for at in range(bucket, tallies[_USED]):
        edges[at], ties[at], counts[at] = edges[at + 1], ties[at + 1], counts[at + 1]


@kernel
def _divide(table: _Table, bucket: int, parts: int, backing: _Keys) -> bool:
    """Cut a bucket into equal parts, unless too few of its values are known."""
    edges, ties, counts, tallies, _ = table
    values, order, known = np.empty(len(backing.values)), np.empty(len(backing.values)), 0
    for at, value in enumerate(backing.values):
        is_later = bucket == 0 or _is_above(value, backing.ties[at], edges, ties, bucket - 1)
        is_beyond = bucket < tallies[_USED] - 1 and _is_above(value, backing.ties[at], edges, ties, bucket)
        if is_later and not is_beyond and not np.isnan(value):
            values[known], order[known], known = value, backing.ties[at], known + 1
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
def _rebalance(table: _Table, backing: _Keys) -> None:
    _, _, counts, tallies, _ = table
    count, used = tallies[_COUNT], min(tallies[_COUNT], len(counts) - 1)
    least, most = _bounds(tallies)
    is_recent = used == tallies[_USED] and tallies[_COUNT_WHEN_CUT] // 2 < count < 2 * tallies[_COUNT_WHEN_CUT]
    for _repair in range(used if is_recent else 0):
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
            return
        tallies[_SPLITS] += 1
    tallies[_USED], tallies[_COUNT_WHEN_CUT], counts[0] = min(1, count), count, count
    if count:
        _divide(table, 0, used, backing)


@kernel
def _advance(
    keys: _Keys, first: int, stop: int, firsts: Ints, step: int, sample: _Keys, chance: Floats, table: _Table
) -> None:
    edges, ties, counts, tallies, extremes = table
    values, order = keys
    room, (least, most) = len(sample.values), _bounds(tallies)
    for row, until in enumerate(firsts):
        is_due, before = False, tallies[_COUNT]
        if step and not np.isnan(values[stop]):
            value, tie = values[stop], order[stop]
            bucket = _bucket_of(value, tie, edges, ties, tallies[_USED])
            counts[bucket] += 1
            tallies[_COUNT] += 1
            is_due = counts[bucket] > most
            if not np.isnan(extremes[0]):
                extremes[0], extremes[1] = min(extremes[0], value), max(extremes[1], value)
            place = int(chance[row] * tallies[_COUNT]) if room and before >= room else before
            if place < room:
                sample.values[place], sample.ties[place] = value, tie
        stop += step
        while first < until:
            if not np.isnan(values[first]):
                bucket = _bucket_of(values[first], order[first], edges, ties, tallies[_USED])
                counts[bucket] -= 1
                tallies[_COUNT] -= 1
                is_due |= counts[bucket] < least
                if values[first] == extremes[0] or values[first] == extremes[1]:
                    extremes[:] = np.nan
            first += 1
        if is_due or (tallies[_COUNT] != before and (before < len(counts) or (least, most) != _bounds(tallies))):
            known = min(room, tallies[_COUNT])
            if room:
                _rebalance(table, _Keys(sample.values[:known], sample.ties[:known]))
            else:
                _rebalance(table, _Keys(values[first:stop], order[first:stop]))
            least, most = _bounds(tallies)
