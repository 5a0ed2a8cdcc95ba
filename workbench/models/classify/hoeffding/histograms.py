"""A leaf's small histogram of each column of numbers, for those that no Gaussian fits.

The first few different numbers that a leaf sees in a column are its anchors, and a later one counts with the nearest.
So the bins follow the leaf's own rows, on any scale, and a number that is common has one to itself.
"""

from typing import NamedTuple

import numpy as np

from workbench.core.base.kernels import Codes, Floats, Floats3, Floats4, Index, Ints, inlined

TREE_BINS, FOREST_BINS = 16, 4
"""A forest has many more leaves, each with few rows."""
_REPEATS = 0.3
"""A column's histogram takes the place of its Gaussians once this share of its numbers have equalled an anchor."""
_WILD, _FOR_GOOD = 100.0, 1e300
"""It also does so if one anchor widens the span of the others this many times."""
_AT_ONCE = 8
"""So many shares can be multiplied without leaving the range of a float."""
ANCHOR, IN_BIN = 0, 1
REPEATED = ANCHOR
"""In the last line, which is of the whole column: the weight that has equalled an anchor that was there already."""


class Histograms(NamedTuple):
    """A column's bins are in order, and after them is a line for the whole column. A textbook tree has no columns."""

    anchors: Floats4
    """By leaf, column and line: a bin's ANCHOR and the weight that is IN_BIN, which is 0 if the bin is not in use."""
    counts: Floats3
    """By tally, column and line."""


class Found(NamedTuple):
    """Room for the bins of one row's numbers in one leaf."""

    lines: Ints
    """By column, or -1 if the number has not been looked for."""
    cells: Ints
    wholes: Ints
    shares: Floats
    """For each bin that tells something: its place and its column's in a tally's counts, and its share of all rows."""


@inlined
def size(histograms: Histograms) -> int:
    """How many bins a column has, which is also the line of the whole column."""
    return histograms.anchors.shape[2] - 1


@inlined
def is_used(histograms: Histograms, leaf: Index, column: int) -> bool:
    """Whether the column's numbers repeat too often to be Gaussian, or have a wild one."""
    if column >= histograms.anchors.shape[1]:
        return False
    whole = histograms.anchors[leaf, column, size(histograms)]
    return whole[REPEATED] > _REPEATS * whole[IN_BIN]


@inlined
def cut_after(histograms: Histograms, leaf: Index, column: int, line: int) -> float:
    """Where a bin ends, which is at infinity for the last."""
    anchors = histograms.anchors
    if line + 1 == size(histograms) or not anchors[leaf, column, line + 1, IN_BIN]:
        return np.inf
    low, high = anchors[leaf, column, line, ANCHOR], anchors[leaf, column, line + 1, ANCHOR]
    middle = (low + high) / 2
    return middle if middle < high else low


@inlined
def _nearest(histograms: Histograms, leaf: Index, column: int, x: float) -> Index:
    """The bin of a number. Counting the anchors below it is quicker than a search, whose steps wait for each other."""
    anchors, line = histograms.anchors[leaf, column], Index(0)
    if x <= anchors[0, ANCHOR]:
        return line
    if size(histograms) == TREE_BINS and anchors[TREE_BINS - 1, IN_BIN]:  # a loop of a known length is unrolled
        for later in range(1, TREE_BINS):
            line += Index(x >= anchors[later, ANCHOR])
    else:
        for later in range(1, size(histograms)):
            line += Index((anchors[later, IN_BIN] > 0) & (x >= anchors[later, ANCHOR]))
    return line + Index(x > cut_after(histograms, leaf, column, int(np.int64(line))))


@inlined
def _insert(histograms: Histograms, leaf: Index, tallies: Codes, column: int, x: float) -> Index:
    """An empty bin with this anchor, in its place. The last bin must be out of use."""
    anchors, counts, last = histograms.anchors, histograms.counts, 0
    while anchors[leaf, column, last, IN_BIN] and last < size(histograms) - 1:
        last += 1
    line = last
    while line and anchors[leaf, column, line - 1, ANCHOR] > x:
        for figure in (ANCHOR, IN_BIN):
            anchors[leaf, column, line, figure] = anchors[leaf, column, line - 1, figure]
        line -= 1
    anchors[leaf, column, line, ANCHOR], anchors[leaf, column, line, IN_BIN] = x, 0
    for label in range(len(tallies)):
        tally = Index(tallies[label])
        if tally:
            for later in range(last, line, -1):
                counts[tally, column, later] = counts[tally, column, later - 1]
            counts[tally, column, line] = 0
    return Index(line)


@inlined
def _has_wild_anchor(histograms: Histograms, leaf: Index, column: int) -> bool:
    anchors, last = histograms.anchors[leaf, column], size(histograms) - 1
    rest = min(anchors[last, ANCHOR] - anchors[1, ANCHOR], anchors[last - 1, ANCHOR] - anchors[0, ANCHOR])
    return anchors[last, IN_BIN] > 0 and anchors[last, ANCHOR] - anchors[0, ANCHOR] > _WILD * rest


@inlined
def learn(
    histograms: Histograms,
    leaf: Index,
    tallies: Codes,
    column: int,
    x: float,
    tally: Index,
    weight: float,
    found: Found,
) -> None:
    """`tallies` are all those of the leaf, and `tally` is that of the row's class."""
    anchors = histograms.anchors
    if column >= anchors.shape[1]:
        return
    is_found, is_new = found.lines[column] >= 0 and anchors[leaf, column, 0, IN_BIN] > 0, False
    line = Index(found.lines[column]) if is_found else _nearest(histograms, leaf, column, x)
    if anchors[leaf, column, line, ANCHOR] == x and anchors[leaf, column, line, IN_BIN]:
        anchors[leaf, column, size(histograms), REPEATED] += weight
    elif not anchors[leaf, column, size(histograms) - 1, IN_BIN]:
        line, is_new = _insert(histograms, leaf, tallies, column, x), True
    for each in (line, Index(size(histograms))):
        anchors[leaf, column, each, IN_BIN] += weight
        histograms.counts[tally, column, each] += weight
    if is_new and _has_wild_anchor(histograms, leaf, column):
        anchors[leaf, column, size(histograms), REPEATED] = _FOR_GOOD


@inlined
def find(histograms: Histograms, leaf: Index, column: int, x: float, found: Found, listed: int) -> int:
    """List the bin of a number, unless the column has no other. Returns how many are listed."""
    anchors, at = histograms.anchors[leaf, column], Index(listed)
    if not anchors[1, IN_BIN]:
        return listed
    line, first = _nearest(histograms, leaf, column, x), column * len(anchors)
    found.lines[column], found.cells[at], found.wholes[at] = line, first + np.int64(line), first + size(histograms)
    found.shares[at] = anchors[line, IN_BIN] / anchors[Index(size(histograms)), IN_BIN]
    return listed + 1


@inlined
def weigh(histograms: Histograms, tally: Index, found: Found, listed: int) -> tuple[float, float]:
    """The square of the product of a class's shares of some bins, as a factor and an exponent.

    Each class is given one more row, spread over the bins as all rows are.
    """
    counts, above, below, exponent = histograms.counts[tally].flat, 1.0, 1.0, 0.0
    for first in range(0, listed, _AT_ONCE):
        for at in range(Index(first), Index(min(first + _AT_ONCE, listed))):
            above *= counts[Index(found.cells[at])] + found.shares[at]
            below *= counts[Index(found.wholes[at])] + 1
        if above < 1e-40 * below or below > 1e100:
            above, below, exponent = 1.0, 1.0, exponent + 2 * np.log(above / below)
    return (above / below) ** 2, exponent


@inlined
def below(histograms: Histograms, leaf: Index, column: int, tally: Index, cut: float) -> float:
    """The weight of a class in the bins whose anchors are at or below a cut."""
    weight = 0.0
    for line in range(size(histograms)):
        if histograms.anchors[leaf, column, line, ANCHOR] <= cut:
            weight += histograms.counts[tally, column, line]
    return weight
