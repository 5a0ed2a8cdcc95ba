"""Gradient boosting of trees that grow best leaf first from histograms of binned features, as LightGBM's do.

A tree costs time as rows × features × depth, plus leaves × bins. A split fills the histogram of its smaller side, and
gets the other's by subtraction.
"""

from typing import Annotated, NamedTuple

import numpy as np
from numpy.typing import NDArray

from workbench.core.base.kernels import Codes, Codes2, Floats, Floats2, Index, Ints, inlined, kernel

Bytes2 = Annotated[NDArray[np.uint8], "uint8", 2]

FEATURE, CHILD, RULE = range(3)
"""A node's links. Its second child follows the first, and a leaf has the CHILD 0."""
MISSING_FIRST, MISSING_SECOND, EQUAL = range(3)
"""A row goes to the first child if its value is at most the node's, or by the last rule if it is just that."""
_GRADIENT, _HESSIAN, _ROWS = range(3)
_PENALTY, _LEAST_HESSIAN, _LONGEST_STEP = 0.1, 1e-3, 5.0


class Binned(NamedTuple):
    """A feature's part of a histogram begins at its offset, with the bin of missing values."""

    bins: Bytes2
    offsets: Ints
    first_unordered: int
    """This feature and the later ones are split by equality."""


@kernel
def _fill(histogram: Floats2, binned: Binned, rows: Codes, slopes: Floats2) -> None:
    bins, offsets = binned.bins, binned.offsets
    histogram.fill(0.0)
    for at in range(len(rows)):
        row = Index(rows[at])
        gradient, hessian = slopes[row, _GRADIENT], slopes[row, _HESSIAN]
        for feature in range(bins.shape[1]):
            cell = Index(offsets[feature] + bins[row, feature])
            histogram[cell, _GRADIENT] += gradient
            histogram[cell, _HESSIAN] += hessian
            histogram[cell, _ROWS] += 1.0


@kernel
def _best_split(histogram: Floats2, binned: Binned, least: int, split: Ints) -> float:
    """Returns the gain, which is 0 if no split helps. `split` gets the feature, the bin and the rule."""
    offsets, gradient, hessian, rows = binned.offsets, 0.0, 0.0, 0.0
    for cell in range(offsets[1]):
        gradient, hessian = gradient + histogram[cell, _GRADIENT], hessian + histogram[cell, _HESSIAN]
        rows += histogram[cell, _ROWS]
    best = unsplit = gradient**2 / (hessian + _PENALTY)
    if rows < 2 * least:
        return 0.0
    for feature in range(len(offsets) - 1):
        missing, is_ordered = offsets[feature], feature < binned.first_unordered
        for rule in range(MISSING_FIRST if is_ordered and histogram[missing, _ROWS] else MISSING_SECOND, EQUAL):
            g = h = n = 0.0
            for cell in range(Index(missing + (rule == MISSING_SECOND)), Index(offsets[feature + 1])):
                if not histogram[cell, _ROWS]:
                    continue
                if not is_ordered:
                    g = h = n = 0.0
                g, h, n = g + histogram[cell, _GRADIENT], h + histogram[cell, _HESSIAN], n + histogram[cell, _ROWS]
                if min(n, rows - n) >= least and min(h, hessian - h) >= _LEAST_HESSIAN:
                    score = g**2 / (h + _PENALTY) + (gradient - g) ** 2 / (hessian - h + _PENALTY)
                    if score > best:
                        best, split[0], split[1] = score, feature, np.int64(cell) - missing
                        is_heavier = not histogram[missing, _ROWS] and 2 * n > rows
                        split[2] = EQUAL if not is_ordered else MISSING_FIRST if is_heavier else rule
    return best - unsplit


@inlined
def _partition(bins: Bytes2, split: Ints, rows: Codes, spare: Codes) -> int:
    """Put the first child's rows first, in their order, and return how many they are."""
    feature, cut, rule = Index(split[0]), split[1], split[2]
    lowest = cut if rule == EQUAL else 0 if rule == MISSING_FIRST else 1
    firsts = seconds = 0
    for at in range(len(rows)):
        row = rows[at]
        value = bins[Index(row), feature]
        goes_first = (lowest <= value) & (value <= cut)  # no branch, which would be mispredicted half the time
        rows[Index(firsts)], spare[Index(seconds)] = row, row
        firsts, seconds = firsts + goes_first, seconds + 1 - goes_first
    for at in range(seconds):
        rows[firsts + at] = spare[at]
    return firsts


@kernel
def boost(
    binned: Binned,
    target: Floats,
    scores: Floats,
    is_logistic: bool,
    rate: float,
    least: int,
    trees: tuple[Codes2, Floats, Codes],
    gains: Floats,
) -> int:
    """Grow a tree for each root, and return how many nodes they took. A branch gets its bin for a value."""
    links, values, roots = trees
    most, count = (len(links) // len(roots) + 1) // 2, len(target)
    histograms, slopes = np.empty((most, binned.offsets[-1], 3)), np.empty((count, 2))
    rows, spare = np.empty(count, np.int32), np.empty(count, np.int32)
    splits, leaves, promised = np.empty((most, 3), np.int64), np.empty((most, 3), np.int64), np.empty(most)
    used = 0
    for tree in range(len(roots)):
        for row in range(count):
            guess = 1 / (1 + np.exp(-scores[row])) if is_logistic else scores[row]
            rows[row], slopes[row, _GRADIENT] = row, target[row] - guess
            slopes[row, _HESSIAN] = guess * (1 - guess) if is_logistic else 1.0
        roots[tree], leaves[0, 0], leaves[0, 1], leaves[0, 2] = used, used, 0, count  # its node, first and stop
        used, grown = used + 1, 1
        _fill(histograms[0], binned, rows, slopes)
        promised[0] = _best_split(histograms[0], binned, least, splits[0])
        while grown < most:
            old = 0
            for leaf in range(grown):
                old = leaf if promised[leaf] > promised[old] else old
            if not promised[old] > 0:
                break
            node, first, stop = leaves[old, 0], leaves[old, 1], leaves[old, 2]
            links[node, FEATURE], links[node, CHILD], links[node, RULE] = splits[old, 0], used, splits[old, 2]
            values[node] = splits[old, 1]
            gains[splits[old, 0]] += promised[old]
            middle = first + _partition(binned.bins, splits[old], rows[first:stop], spare)
            one, two = (grown, old) if middle - first < stop - middle else (old, grown)
            leaves[one, 0], leaves[one, 1], leaves[one, 2] = used, first, middle
            leaves[two, 0], leaves[two, 1], leaves[two, 2] = used + 1, middle, stop
            _fill(histograms[grown], binned, rows[leaves[grown, 1] : leaves[grown, 2]], slopes)
            for cell in range(histograms.shape[1]):
                for part in range(3):
                    histograms[old, cell, part] -= histograms[grown, cell, part]
            for leaf in (old, grown):
                promised[leaf] = _best_split(histograms[leaf], binned, least, splits[leaf])
            used, grown = used + 2, grown + 1
        for leaf in range(grown):
            gradient, hessian = 0.0, _PENALTY
            for at in range(leaves[leaf, 1], leaves[leaf, 2]):
                gradient, hessian = gradient + slopes[rows[at], _GRADIENT], hessian + slopes[rows[at], _HESSIAN]
            step = min(max(gradient / hessian, -_LONGEST_STEP), _LONGEST_STEP) if is_logistic else gradient / hessian
            values[leaves[leaf, 0]] = rate * step
            for at in range(leaves[leaf, 1], leaves[leaf, 2]):
                scores[rows[at]] += rate * step
    return used


@kernel
def add_leaves(links: Codes2, values: Floats, roots: Codes, features: Floats2, scores: Floats) -> None:
    """Add to each row's score the value of its leaf in each tree."""
    for tree in range(len(roots)):
        for row in range(len(scores)):
            node = np.int64(roots[tree])
            while links[node, CHILD]:
                value, rule = features[row, links[node, FEATURE]], links[node, RULE]
                if rule == EQUAL:
                    goes_first = value == values[node]
                else:
                    goes_first = value <= values[node] or (rule == MISSING_FIRST and np.isnan(value))
                node = np.int64(links[node, CHILD]) + (not goes_first)
            scores[row] += values[node]
