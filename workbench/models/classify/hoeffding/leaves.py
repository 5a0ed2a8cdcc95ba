"""What a leaf knows of its rows: how it predicts, and where it would split."""

import math
from typing import NamedTuple

import numpy as np

from workbench.core.base.kernels import Codes2, Floats, Floats2, Floats3, Floats4, Index, Ints, inlined

PRIOR, SEEN = 0, 1
COUNT, MEAN, SQUARES, LEAST, MOST, MOMENTS = range(6)
DISTINCT = MEAN
"""Of a category column, kept with its first class."""
WEIGHT, TRIED_AT, BAYES_LEAD, MARKS = range(4)
"""The marks of a leaf: the weight that it has learnt, that weight when it last tried to split, and how much more of it
Naive Bayes has got right than the prior. After them comes one for each column, which is 1 if the leaf ignores it."""

_CUTS = 10
_LEAST_BRANCH = 0.01
_NARROWEST = 1e-6
"""The least variance of a class, as a share of the square of the column's range."""


class Leaves(NamedTuple):
    """Each array has a line for each leaf. Columns of numbers come first, and then those of categories."""

    marks: Floats2
    classes: Floats3
    """The PRIOR of each class, which includes what the leaf inherited, and the weight that it has SEEN itself."""
    moments: Floats4
    """By column, class and figure."""
    counts: Floats3
    """By category and class. A column's categories begin at its `offsets`."""
    offsets: Ints


@inlined
def clear(leaves: Leaves, leaf: int) -> None:
    for mark in range(leaves.marks.shape[1]):
        leaves.marks[leaf, mark] = 0
    for label in range(leaves.classes.shape[2]):
        leaves.classes[leaf, PRIOR, label] = leaves.classes[leaf, SEEN, label] = 0
        for value in range(leaves.counts.shape[1]):
            leaves.counts[leaf, value, label] = 0
        for column in range(leaves.moments.shape[1]):
            for figure in range(leaves.moments.shape[3]):
                leaves.moments[leaf, column, label, figure] = 0


@inlined
def learn(
    leaves: Leaves, leaf: Index, numbers: Floats2, ranks: Codes2, row: Index, label: Index, weight: float
) -> None:
    moments = leaves.moments
    leaves.marks[leaf, WEIGHT] += weight
    leaves.classes[leaf, PRIOR, label] += weight
    leaves.classes[leaf, SEEN, label] += weight
    for column in range(numbers.shape[1]):
        x = numbers[row, column]
        if not np.isnan(x) and not leaves.marks[leaf, MARKS + column]:
            before, offset = moments[leaf, column, label, COUNT], x - moments[leaf, column, label, MEAN]
            mean = moments[leaf, column, label, MEAN] + offset * weight / (before + weight) if before else x
            moments[leaf, column, label, COUNT], moments[leaf, column, label, MEAN] = before + weight, mean
            moments[leaf, column, label, SQUARES] += weight * offset * (x - mean)
            moments[leaf, column, label, LEAST] = min(x, moments[leaf, column, label, LEAST]) if before else x
            moments[leaf, column, label, MOST] = max(x, moments[leaf, column, label, MOST]) if before else x
    for place in range(ranks.shape[1]):
        own, value = Index(numbers.shape[1] + place), Index(leaves.offsets[place] + ranks[row, place])
        if ranks[row, place] >= 0 and not leaves.marks[leaf, Index(MARKS) + own]:
            if not leaves.counts[leaf, value, label]:
                moments[leaf, own, 0, DISTINCT] += not _total(leaves, leaf, value, leaves.counts.shape[2])
            leaves.counts[leaf, value, label] += weight
            moments[leaf, own, label, COUNT] += weight


@inlined
def _total(leaves: Leaves, leaf: Index, value: Index, classes: int) -> float:
    total = 0.0
    for label in range(classes):
        total += leaves.counts[leaf, value, label]
    return total


@inlined
def _range(leaves: Leaves, leaf: Index, column: int, classes: int) -> tuple[float, float, bool]:
    """And whether each class that the leaf has seen has had a value in the column."""
    least, most, is_whole = np.inf, -np.inf, True
    for label in range(classes):
        if leaves.moments[leaf, column, label, COUNT]:
            least = min(least, leaves.moments[leaf, column, label, LEAST])
            most = max(most, leaves.moments[leaf, column, label, MOST])
        elif leaves.classes[leaf, SEEN, label]:
            is_whole = False
    return least, most, is_whole


@inlined
def bayes(
    leaves: Leaves, leaf: Index, numbers: Floats2, ranks: Codes2, row: Index, factors: Floats, scores: Floats
) -> None:
    """Leave in `scores` each class's log-likelihood, doubled, or -inf. `factors` is for rough work."""
    if len(scores) == 2:  # loops of a known length compile to far less
        _bayes(leaves, leaf, numbers, ranks, row, factors, scores, 2)
    else:
        _bayes(leaves, leaf, numbers, ranks, row, factors, scores, len(scores))


@inlined
def _bayes(
    leaves: Leaves,
    leaf: Index,
    numbers: Floats2,
    ranks: Codes2,
    row: Index,
    factors: Floats,
    scores: Floats,
    classes: int,
) -> None:
    moments = leaves.moments
    for label in range(classes):
        factors[label], scores[label] = leaves.classes[leaf, PRIOR, label] ** 2, 0.0
    for column in range(moments.shape[1]):
        place = column - numbers.shape[1]
        if leaves.marks[leaf, MARKS + column]:
            continue
        if place < 0:
            least, most, is_whole = _range(leaves, leaf, column, classes)
            square = (most - least) ** 2
            if not (is_whole and most > least and square > 1e-280) or np.isnan(numbers[row, column]):
                continue
            for label in range(classes):
                spread = max(moments[leaf, column, label, COUNT] - 1, 1.0)
                sharpness = spread / max(moments[leaf, column, label, SQUARES], _NARROWEST * square * spread)
                scores[label] -= min(
                    (numbers[row, column] - moments[leaf, column, label, MEAN]) ** 2 * sharpness, 1e300
                )
                factors[label] *= sharpness * square
        elif ranks[row, place] >= 0 and moments[leaf, column, 0, DISTINCT] > 1:
            value, distinct = Index(leaves.offsets[place] + ranks[row, place]), moments[leaf, column, 0, DISTINCT]
            if _total(leaves, leaf, value, classes):
                for label in range(classes):
                    share = (leaves.counts[leaf, value, label] + 1) / (moments[leaf, column, label, COUNT] + distinct)
                    factors[label] *= share * share
        else:
            continue
        for label in range(classes):
            if factors[label] > 1e200 or 0 < factors[label] < 1e-200:
                factors[label], scores[label] = 1.0, scores[label] + np.log(factors[label])
    top, seen, unseen = -np.inf, 0.0, 0.0
    for label in range(classes):
        if leaves.classes[leaf, SEEN, label]:
            scores[label] += np.log(factors[label])
            top, seen = max(top, scores[label]), seen + leaves.classes[leaf, PRIOR, label]
        else:
            scores[label], unseen = -np.inf, unseen + leaves.classes[leaf, PRIOR, label]
    if seen and unseen:  # a class that the leaf only inherited keeps its prior odds
        for label in range(classes):
            if not leaves.classes[leaf, SEEN, label]:
                scores[label] = top + 2 * np.log(leaves.classes[leaf, PRIOR, label] / seen)


@inlined
def choices(leaves: Leaves, leaf: Index, scores: Floats) -> tuple[int, int]:
    """The classes that the prior and Naive Bayes choose, given the `scores` of `bayes`."""
    commonest = likeliest = 0
    for label in range(1, len(scores)):
        if leaves.classes[leaf, PRIOR, label] > leaves.classes[leaf, PRIOR, commonest]:
            commonest = label
        if scores[label] > scores[likeliest]:
            likeliest = label
    return commonest, likeliest if leaves.marks[leaf, WEIGHT] else commonest


@inlined
def add_vote(leaves: Leaves, leaf: Index, likeliest: int, scores: Floats, say: float, votes: Floats) -> None:
    """Share out `say` by Naive Bayes or by the prior, whichever has done better at the leaf. It uses up `scores`."""
    is_bayes = leaves.marks[leaf, BAYES_LEAD] >= 0 and leaves.marks[leaf, WEIGHT] > 0
    top, total = scores[likeliest], 0.0
    for label in range(len(scores)):
        if is_bayes:
            scores[label] = 1.0 if label == likeliest else np.exp(0.5 * (scores[label] - top))
        else:
            scores[label] = leaves.classes[leaf, PRIOR, label]
        total += scores[label]
    if total > 0:
        for label in range(len(scores)):
            votes[label] += scores[label] * (say / total)


@inlined
def _xlogx(x: float) -> float:
    return x * np.log2(x) if x > 0 else 0.0


@inlined
def below(leaves: Leaves, leaf: Index, column: int, label: int, cut: float) -> float:
    """The weight of a class at or below a cut, taking it to be Gaussian within its range."""
    count = leaves.moments[leaf, column, label, COUNT]
    if not count or cut < leaves.moments[leaf, column, label, LEAST]:
        return 0.0
    if cut >= leaves.moments[leaf, column, label, MOST]:
        return count
    width = np.sqrt(2 * max(leaves.moments[leaf, column, label, SQUARES], 1e-300) / max(count - 1, 1.0))
    return count * 0.5 * math.erfc((leaves.moments[leaf, column, label, MEAN] - cut) / width)


@inlined
def _number_split(leaves: Leaves, leaf: Index, column: int, known: float) -> tuple[float, float]:
    """The least entropy left by a cut, times the weight, and that cut."""
    least, most, _ = _range(leaves, leaf, column, leaves.classes.shape[2])
    lowest, best = np.inf, 0.0
    if not most > least:
        return lowest, best
    for step in range(1, _CUTS + 1):
        cut, left, terms = least + (most - least) * step / (_CUTS + 1), 0.0, 0.0
        for label in range(leaves.classes.shape[2]):
            part = below(leaves, leaf, column, label, cut)
            left += part
            terms += _xlogx(part) + _xlogx(leaves.moments[leaf, column, label, COUNT] - part)
        entropy = _xlogx(left) + _xlogx(known - left) - terms
        if entropy < lowest and min(left, known - left) > _LEAST_BRANCH * known:
            lowest, best = entropy, cut
    return lowest, best


@inlined
def _category_split(leaves: Leaves, leaf: Index, place: int, known: float) -> float:
    """As `_number_split`, with a branch for each category."""
    entropy, large = 0.0, 0
    for value in range(leaves.offsets[place], leaves.offsets[place + 1]):
        total = _total(leaves, leaf, Index(value), leaves.counts.shape[2])
        entropy, large = entropy + _xlogx(total), large + (total > _LEAST_BRANCH * known)
        if total:
            for label in range(leaves.counts.shape[2]):
                entropy -= _xlogx(leaves.counts[leaf, value, label])
    return entropy if large > 1 else np.inf


@inlined
def best_split(leaves: Leaves, leaf: Index, delta: float, tie: float, dispersion: float) -> tuple[int, float]:
    """The column and cut, if Hoeffding's bound says that it is best or that the choice does not matter. Else -1.

    Resampling makes counts vary `dispersion` times as much as rows alone would.
    """
    weight, present = leaves.marks[leaf, WEIGHT], 0
    for label in range(leaves.classes.shape[2]):
        present += leaves.classes[leaf, SEEN, label] > 0
    if present < 2:
        return -1, 0.0
    first_category = leaves.moments.shape[1] - (len(leaves.offsets) - 1)
    chosen, chosen_cut, best, second = -1, 0.0, 1e-9, 0.0
    for column in range(leaves.moments.shape[1]):
        known = terms = cut = 0.0
        for label in range(leaves.classes.shape[2]):
            known += leaves.moments[leaf, column, label, COUNT]
            terms += _xlogx(leaves.moments[leaf, column, label, COUNT])
        if column < first_category:
            entropy, cut = _number_split(leaves, leaf, column, known)
        else:
            # Each branch beyond two gains this much by chance alone, which would favour columns of many categories.
            luck = dispersion * (leaves.moments[leaf, column, 0, DISTINCT] - 2) * (present - 1) / (2 * np.log(2))
            entropy = _category_split(leaves, leaf, column - first_category, known) + luck
        gain = (_xlogx(known) - terms - entropy) / weight
        second = max(second, min(gain, best))
        if gain > best:
            chosen, chosen_cut, best = column, cut, gain
    bound = np.log2(present) * np.sqrt(-np.log(delta) / (2 * weight))
    return chosen if best - second > bound or bound < tie else -1, chosen_cut
