"""Naive Bayes' counts of numbers in bins, for columns that no Gaussian fits: mostly zero, long-tailed or many-humped.

A number's bin is its sign and its first four binary digits, so there are eight to each doubling. A number with no
further digits, such as 0, 1 or 12, has a bin to itself. The bins do not depend on the data, so rows can leave them.
"""

import math
from typing import NamedTuple

import numpy as np

from workbench.core.base.intrinsics import LANES, all_lanes, lanes_of, put_lanes
from workbench.core.base.kernels import Codes, Codes2, Floats, Floats2, Index, Ints, inlined, kernel

KEY_BITS = 16
_DROPPED_BITS = 65 - KEY_BITS
_MIXER = np.uint64(0x9E3779B97F4A7C15)
_MARGIN = 3.0
"""The logarithm of how many times likelier the bins must make the window's classes than the Gaussians do."""


class Bins(NamedTuple):
    """There is a line for each column's total, and then one for each bin that has had a row."""

    keys: Ints
    """A bin's column, followed by KEY_BITS for its place. Those of the totals are not read."""
    counts: Floats2
    """By line and class."""
    totals: Floats
    table: Codes
    """The lines of the bins, hashed by key. An empty entry is 0."""
    is_binned: Codes
    """For each column of numbers. It is empty if all are always Gaussian."""


class Likelihoods(NamedTuple):
    """Room to work on one row. A class's likelihood is its factor × e^exponent."""

    factors: Floats
    exponents: Floats
    useful: Codes2
    """The line and the column of each number that tells something."""
    usual: Floats
    """The share of all rows that have each of those lines."""


@kernel
def room_for_likelihoods(classes: int, columns: int) -> Likelihoods:
    return Likelihoods(np.empty(classes), np.empty(classes), np.empty((columns, 2), np.int32), np.empty(columns))


@inlined
def key_of(column: int, x: float) -> int:
    bits = np.float64(x + 0.0).view(np.uint64)  # adding 0 makes -0 into 0
    has_more_digits = (bits << np.uint64(64 - _DROPPED_BITS)) != 0
    return column << KEY_BITS | int(np.int64(bits >> np.uint64(_DROPPED_BITS))) << 1 | int(has_more_digits)


@inlined
def entry_for(keys: Ints, table: Codes, key: int) -> Index:
    """Where the key is in the table, or would go."""
    last = Index(len(table) - 1)
    at = (np.uint64(key) * _MIXER >> np.uint64(36)) & last
    while table[at] and keys[Index(table[at])] != key:
        at = (at + Index(1)) & last
    return at


@inlined
def _line(bins: Bins, numbers: Floats2, lines: Codes2, row: Index, column: int) -> Index:
    """0 if the number has no bin. `lines` has those of the last few `numbers`, which spares looking them up."""
    first = Index(len(numbers) - len(lines))
    if row >= first:
        return Index(lines[row - first, column])
    x = numbers[row, column]
    return Index(0 if np.isnan(x) else bins.table[entry_for(bins.keys, bins.table, key_of(column, x))])


@kernel
def hashed(keys: Ints, columns: int) -> Codes:
    """A table for these keys, with room for at least as many again."""
    size = 256
    while size < 4 * len(keys):
        size *= 2
    table = np.zeros(size, np.int32)
    for line in range(columns, len(keys)):
        table[entry_for(keys, table, keys[line])] = line
    return table


@kernel
def with_bins_for(keys: Ints, table: Codes, numbers: Floats2, lines: Codes2) -> Ints:
    """The keys, once each of the numbers has a bin, which is put in `lines`. More keys need a new table."""
    used, row = len(keys), 0
    while row < len(numbers):
        if used + numbers.shape[1] > len(table) // 2:
            table = hashed(keys[:used], numbers.shape[1])
        room = np.empty(len(table) // 2, np.int64)
        for line in range(used):  # assigning a slice would take seconds to compile
            room[line] = keys[line]
        keys = room
        row, used = _add_bins(keys, table, numbers, lines, row, used)
    return keys[:used].copy()


@inlined
def _add_bins(keys: Ints, table: Codes, numbers: Floats2, lines: Codes2, first: int, used: int) -> tuple[int, int]:
    """As far as `keys` has room. Returns the next row, and how many keys are used."""
    for at in range(first, len(numbers)):
        if used + numbers.shape[1] > len(keys):
            return at, used
        row = Index(at)
        for column in range(numbers.shape[1]):
            lines[row, column] = 0
            if not np.isnan(numbers[row, column]):
                key = key_of(column, numbers[row, column])
                entry = entry_for(keys, table, key)
                if not table[entry]:
                    keys[used], table[entry], used = key, used, used + 1
                lines[row, column] = table[entry]
    return len(numbers), used


@inlined
def edges(key: int) -> tuple[float, float]:
    """A bin's least and greatest number."""
    digits = np.uint64((key & (1 << KEY_BITS) - 1) >> 1)
    near = np.uint64(digits << np.uint64(_DROPPED_BITS)).view(np.float64)
    far = np.uint64(digits + np.uint64(key & 1) << np.uint64(_DROPPED_BITS)).view(np.float64)
    return float(min(near, far)), float(max(near, far))


@inlined
def tally(bins: Bins, numbers: Floats2, lines: Codes2, row: Index, label: Index, change: float) -> None:
    for column in range(len(bins.is_binned)):
        own = _line(bins, numbers, lines, row, column)
        if own:
            for line in (Index(column), own):
                bins.counts[line, label] += change
                bins.totals[line] += change


@inlined
def share(bins: Bins, line: Index, column: int, label: int, usual: float) -> float:
    """Of a class's numbers, in a bin. It is given one more row, spread over the bins as is `usual` for all rows."""
    return (bins.counts[line, label] + usual) / (bins.counts[column, label] + 1)


@inlined
def _multiply(bins: Bins, work: Likelihoods, listed: int) -> None:
    """Each factor by its class's `share` of each line that is listed."""
    factors, exponents, useful, usual = work
    for first in range(0, len(factors), LANES):
        above, below = all_lanes(1.0), all_lanes(1.0)
        for at in range(listed):
            above *= lanes_of(bins.counts[Index(useful[at, 0])], first) + usual[at]
            below *= lanes_of(bins.counts[Index(useful[at, 1])], first) + 1.0
        put_lanes(factors, first, lanes_of(factors, first) * (above / below))
    for label in range(len(factors)):
        if factors[label] < 1e-100:
            factors[label], exponents[label] = 1.0, exponents[label] + np.log(factors[label])


@inlined
def likelihoods(bins: Bins, numbers: Floats2, lines: Codes2, row: Index, work: Likelihoods) -> None:
    """Of the row's binned columns. An empty bin counts for nothing."""
    for label in range(len(work.factors)):
        work.factors[label], work.exponents[label] = 1.0, 0.0
    listed, least, most = 0, 1.0, 1.0
    for column in range(len(bins.is_binned)):
        if not bins.is_binned[column]:
            continue
        line = _line(bins, numbers, lines, row, column)
        if line and 0 < bins.totals[line] < bins.totals[column]:
            usual = work.usual[Index(listed)] = bins.totals[line] / bins.totals[column]
            work.useful[Index(listed), 0], work.useful[Index(listed), 1] = line, column
            listed, least, most = listed + 1, least * usual, most * (bins.totals[column] + 1)
            if least < 1e-170 * most:  # no product of these shares is below least / most
                _multiply(bins, work, listed)
                listed, least, most = 0, 1.0, 1.0
    if listed:
        _multiply(bins, work, listed)


@inlined
def _gaussian_share(low: float, high: float, centre: float, sharpness: float) -> float:
    """Between the edges. In a bin of one number it is in proportion to the density."""
    near, far = (low - centre) * sharpness / np.sqrt(2), (high - centre) * sharpness / np.sqrt(2)
    if low == high:
        return sharpness * np.exp(-near * near)
    return math.erfc(near) - math.erfc(far) if near > 0 else math.erfc(-far) - math.erfc(-near)


@inlined
def _loss_by_bins(bins: Bins, line: int, column: int) -> float:
    """The negated log-likelihood of the classes of a bin's rows, each by the bin's other rows."""
    loss = 0.0
    for label in range(bins.counts.shape[1]):
        if bins.counts[line, label]:
            prior = bins.counts[column, label] / bins.totals[column]
            loss -= bins.counts[line, label] * np.log((bins.counts[line, label] - 1 + prior) / bins.totals[line])
    return loss


@inlined
def _loss_by_gaussians(
    bins: Bins, line: int, column: int, centre: Floats2, sharpness: Floats2, weights: Floats
) -> float:
    (low, high), total = edges(bins.keys[line]), 0.0
    for label in range(len(weights)):
        weights[label] = bins.counts[column, label]
        if weights[label]:
            weights[label] *= _gaussian_share(low, high, centre[label, column], sharpness[label, column])
        total += weights[label]
    loss, rows = 0.0, bins.totals[column]
    for label in range(len(weights)):
        if bins.counts[line, label]:
            prior, own = bins.counts[column, label] / rows, weights[label] / total if total > 0 else 0.0
            loss -= bins.counts[line, label] * np.log((own * rows + prior) / (rows + 1))
    return loss


@kernel
def choose(bins: Bins, centre: Floats2, sharpness: Floats2) -> None:
    """Bin a column if most of its numbers have bins to themselves, or if the bins tell its rows' classes better.

    The Gaussians' loss is costly and only grows, so it is summed last, and only until the bins have won.
    """
    columns = len(bins.is_binned)
    alone, leads, weights = np.zeros(columns), np.zeros(columns), np.empty(bins.counts.shape[1])
    for line in range(columns, len(bins.keys)):
        if not bins.keys[line] & 1:
            alone[bins.keys[line] >> KEY_BITS] += bins.totals[line]
    for column in range(columns):
        leads[column] = np.inf if 2 * alone[column] > bins.totals[column] else 0.0
    for is_last in (False, True):
        for line in range(columns, len(bins.keys)):
            column = bins.keys[line] >> KEY_BITS
            if 0 < bins.totals[line] < bins.totals[column] and leads[column] <= _MARGIN:
                if is_last:
                    leads[column] += _loss_by_gaussians(bins, line, column, centre, sharpness, weights)
                else:
                    leads[column] -= _loss_by_bins(bins, line, column)
    for column in range(columns):
        bins.is_binned[column] = leads[column] > _MARGIN
