"""Where a leaf would split, and whether it has seen enough to do so."""

import math

import numpy as np

from workbench.core.base.kernels import Index, Ints, inlined
from workbench.models.classify.hoeffding import histograms
from workbench.models.classify.hoeffding.leaves import (
    BAYES_LEAD,
    COUNT,
    LEAST,
    MARKS,
    MEAN,
    MOST,
    SEEN,
    SQUARES,
    WEIGHT,
    Leaves,
    extent,
    is_textbook,
    list_tallies,
    total,
)

_CUTS = 10
_LEAST_BRANCH = 0.01
_FEW_IN_CELL = 5


@inlined
def _xlogx(x: float) -> float:
    return x * np.log2(x) if x > 0 else 0.0


@inlined
def below(leaves: Leaves, leaf: Index, column: int, tally: Index, cut: float) -> float:
    """The weight of a class at or below a cut, by the histogram, or taking it to be Gaussian within its range."""
    if histograms.is_used(leaves.histograms, leaf, column):
        return histograms.below(leaves.histograms, leaf, column, tally, cut)
    count = leaves.moments[tally, column, COUNT]
    if not count or cut < leaves.moments[tally, column, LEAST]:
        return 0.0
    if cut >= leaves.moments[tally, column, MOST]:
        return count
    width = np.sqrt(2 * max(leaves.moments[tally, column, SQUARES], 1e-300) / max(count - 1, 1.0))
    return count * 0.5 * math.erfc((leaves.moments[tally, column, MEAN] - cut) / width)


@inlined
def _number_split(
    leaves: Leaves, leaf: Index, column: int, known: float, tallies: Ints, classes: int
) -> tuple[float, float]:
    """The least entropy left by a cut, times the weight, and that cut."""
    least, most, _ = extent(leaves, column, tallies, classes)
    lowest, best = np.inf, 0.0
    if not most > least:
        return lowest, best
    is_binned = histograms.is_used(leaves.histograms, leaf, column)
    for step in range(histograms.size(leaves.histograms) if is_binned else _CUTS):
        cut, left, terms = least + (most - least) * (step + 1) / (_CUTS + 1), 0.0, 0.0
        if is_binned:
            cut = histograms.cut_after(leaves.histograms, leaf, column, step)
        if cut == np.inf:
            break
        for at in range(classes):
            tally = Index(tallies[at])
            part = below(leaves, leaf, column, tally, cut)
            left += part
            terms += _xlogx(part) + _xlogx(leaves.moments[tally, column, COUNT] - part)
        entropy = _xlogx(left) + _xlogx(known - left) - terms
        if entropy < lowest and min(left, known - left) > _LEAST_BRANCH * known:
            lowest, best = entropy, cut
    return lowest, best


@inlined
def _category_split(leaves: Leaves, place: int, known: float, tallies: Ints, classes: int) -> float:
    """As `_number_split`, with a branch for each category."""
    entropy, large, largest = 0.0, 0, 0.0
    for value in range(leaves.offsets[place], leaves.offsets[place + 1]):
        weight = total(leaves, Index(value), tallies, classes)
        if weight:
            entropy, largest = entropy + _xlogx(weight), max(largest, weight)
            large += weight > _LEAST_BRANCH * known
            for at in range(classes):
                entropy -= _xlogx(leaves.counts[Index(tallies[at]), value])
    divides = large > 1 if is_textbook(leaves) else known - largest > _LEAST_BRANCH * known
    return entropy if divides else np.inf


@inlined
def luck_in_cell(of_category: float, of_class: float, rows: float) -> float:
    """The mean of x ln(x / expected), where x rows have both a category and a class that are unrelated.

    It is `expected` times the mean of ln((1 + y) / expected), where y counts the `others` in a row's cell. The term
    of y's variance is exact for a rare y and for a common one, and fitted in between.
    """
    expected, others = of_category * of_class / rows, max(of_category - 1, 0) * max(of_class - 1, 0) / max(rows - 1, 1)
    variance = others * (1 - of_category / rows) * (1 - of_class / rows)
    spread = variance / (2 * others**2 + 2.5 * others + 1 / (1 - np.log(2)))
    return expected * (np.log((1 + others) / expected) - spread) if expected else 0.0


@inlined
def _luck(
    leaves: Leaves, leaf: Index, column: int, place: int, dispersion: float, tallies: Ints, classes: int
) -> float:
    """What branches beyond two gain by chance alone, which would favour columns of many categories.

    It is half a nat for each degree of freedom. That is far too much if the cells of categories and classes have few
    rows, so beyond the textbook it is then summed by cell.
    """
    branches, rows = leaves.distinct[leaf, place], 0.0
    for at in range(classes):
        rows += leaves.moments[Index(tallies[at]), column, COUNT] / dispersion
    if is_textbook(leaves) or not 0 < rows < _FEW_IN_CELL * branches * classes:
        return dispersion * (branches - 2) * (classes - 1) / (2 * np.log(2))
    nats = -(classes - 1) / 2
    for value in range(leaves.offsets[place], leaves.offsets[place + 1]):
        of_category = total(leaves, Index(value), tallies, classes) / dispersion
        for at in range(classes if of_category else 0):
            nats += luck_in_cell(of_category, leaves.moments[Index(tallies[at]), column, COUNT] / dispersion, rows)
    return dispersion * nats / np.log(2)


@inlined
def _is_stuck(leaves: Leaves, leaf: Index) -> bool:
    """Whether a leaf still makes more mistakes than its Naive Bayes saves, which a split would have to learn again."""
    most = 0.0
    for label in range(leaves.classes.shape[2]):
        most = max(most, leaves.classes[leaf, SEEN, label])
    return leaves.marks[leaf, WEIGHT] - most > 2 * leaves.marks[leaf, BAYES_LEAD]


@inlined
def best_split(
    leaves: Leaves, leaf: Index, delta: float, tie: float, dispersion: float, tallies: Ints
) -> tuple[int, float]:
    """The column and cut, if Hoeffding's bound says that it is best or that the choice does not matter. Else -1.

    Beyond the textbook, a leaf that is stuck splits once a split is surely better than none. That takes the bound for
    two classes, and what further ones gain by chance. Resampling makes counts vary `dispersion` times as much as rows
    alone would. `tallies` is for rough work.
    """
    weight, present = leaves.marks[leaf, WEIGHT], list_tallies(leaves, leaf, tallies)
    if present < 2:
        return -1, 0.0
    first_category = leaves.moments.shape[1] - (len(leaves.offsets) - 1)
    chosen, chosen_cut, best, second = -1, 0.0, 1e-9, 0.0
    for column in range(leaves.moments.shape[1]):
        known = terms = cut = 0.0
        if leaves.marks[leaf, MARKS + column]:
            continue
        for at in range(present):
            tally = Index(tallies[at])
            known += leaves.moments[tally, column, COUNT]
            terms += _xlogx(leaves.moments[tally, column, COUNT])
        if column < first_category:
            entropy, cut = _number_split(leaves, leaf, column, known, tallies, present)
        else:
            place = column - first_category
            luck = _luck(leaves, leaf, column, place, dispersion, tallies, present)
            entropy = _category_split(leaves, place, known, tallies, present) + luck
        gain = (_xlogx(known) - terms - entropy) / weight
        second = max(second, min(gain, best))
        if gain > best:
            chosen, chosen_cut, best = column, cut, gain
    per_bit = np.sqrt(-np.log(delta) / (2 * weight))
    bound = np.log2(present) * per_bit
    is_sure = best - second > bound or bound < tie
    chance = dispersion * (present - 2) / (2 * np.log(2) * weight)
    is_worth_it = not is_textbook(leaves) and best > min(bound, chance + per_bit) and _is_stuck(leaves, leaf)
    return chosen if is_sure or is_worth_it else -1, chosen_cut
