"""How a leaf predicts: by Naive Bayes over the classes that it has seen, or by its prior."""

from typing import NamedTuple

import numpy as np

from workbench.core.base.kernels import Codes2, Floats, Floats2, Index, Ints, inlined
from workbench.models.classify.hoeffding import histograms
from workbench.models.classify.hoeffding.leaves import (
    BAYES_LEAD,
    COUNT,
    DISTINCT,
    MARKS,
    MEAN,
    PRIOR,
    SEEN,
    SQUARES,
    WEIGHT,
    Leaves,
    extent,
    is_textbook,
    list_seen,
)

_NARROWEST = 1e-6
"""The least variance of a class, as a share of the square of the column's range."""


class Likelihoods(NamedTuple):
    """Room for an entry for each class. The square of a likelihood is its factor × e^score."""

    seen: Ints
    factors: Floats
    scores: Floats


@inlined
def _weigh_number(leaves: Leaves, leaf: Index, column: int, x: float, work: Likelihoods, classes: int) -> None:
    """Unless it is the textbook's, each class is given one more row with the variance that is usual in a class."""
    (seen, factors, scores), moments = work, leaves.moments[leaf, column]
    least, most, is_whole = extent(leaves, leaf, column, seen, classes)
    square = (most - least) ** 2
    if not (is_whole and most > least and square > 1e-280):
        return
    added, weight, squares = 0.0 if is_textbook(leaves) else 1.0, 1.0, square / 12
    for at in range(classes):
        weight, squares = weight + moments[Index(seen[at]), COUNT], squares + moments[Index(seen[at]), SQUARES]
    usual = added * squares / weight
    for at in range(classes):
        label = Index(seen[at])
        spread = max(moments[label, COUNT] - 1 + added, 1.0)
        sharpness = spread / max(moments[label, SQUARES] + usual, _NARROWEST * square * spread)
        scores[label] -= min((x - moments[label, MEAN]) ** 2 * sharpness, 1e300)
        factors[label] *= sharpness * square


@inlined
def _weigh_category(leaves: Leaves, leaf: Index, column: int, value: Index, work: Likelihoods, classes: int) -> None:
    (seen, factors, _), distinct, total = work, leaves.moments[leaf, column, 0, DISTINCT], 0.0
    for at in range(classes):
        total += leaves.counts[leaf, value, Index(seen[at])]
    if total and distinct > 1:
        for at in range(classes):
            label = Index(seen[at])
            share = (leaves.counts[leaf, value, label] + 1) / (leaves.moments[leaf, column, label, COUNT] + distinct)
            factors[label] *= share * share


@inlined
def _weigh(
    leaves: Leaves, leaf: Index, numbers: Floats2, ranks: Codes2, row: Index, work: Likelihoods, classes: int
) -> None:
    seen, factors, scores = work
    for column in range(leaves.moments.shape[1]):
        place = column - numbers.shape[1]
        if leaves.marks[leaf, MARKS + column] or (
            np.isnan(numbers[row, column]) if place < 0 else ranks[row, place] < 0
        ):
            continue
        if place >= 0:
            _weigh_category(leaves, leaf, column, Index(leaves.offsets[place] + ranks[row, place]), work, classes)
        elif histograms.is_used(leaves.histograms, leaf, column):
            histograms.weigh(leaves.histograms, leaf, column, numbers[row, column], seen, classes, factors)
        else:
            _weigh_number(leaves, leaf, column, numbers[row, column], work, classes)
        for at in range(classes):
            label = Index(seen[at])
            if factors[label] > 1e200 or 0 < factors[label] < 1e-200:
                factors[label], scores[label] = 1.0, scores[label] + np.log(factors[label])


@inlined
def bayes(leaves: Leaves, leaf: Index, numbers: Floats2, ranks: Codes2, row: Index, work: Likelihoods) -> None:
    """Leave in the `scores` each class's log-likelihood, doubled, or -inf."""
    (seen, factors, scores), classes = work, list_seen(leaves, leaf, work.seen)
    for label in range(len(scores)):
        factors[label], scores[label] = leaves.classes[leaf, PRIOR, label] ** 2, 0.0
    if classes == 2:  # loops of a known length compile to far less
        _weigh(leaves, leaf, numbers, ranks, row, work, 2)
    elif classes > 2:
        _weigh(leaves, leaf, numbers, ranks, row, work, classes)
    top, own, inherited = -np.inf, 0.0, 0.0
    for at in range(classes):
        scores[seen[at]] += np.log(factors[seen[at]])
        top, own = max(top, scores[seen[at]]), own + leaves.classes[leaf, PRIOR, seen[at]]
    for label in range(len(scores)):
        inherited += leaves.classes[leaf, PRIOR, label] - leaves.classes[leaf, SEEN, label]
    if not is_textbook(leaves):  # all that the leaf inherited counts as one row
        own = max(own, inherited * leaves.marks[leaf, WEIGHT])
    for label in range(len(scores)):
        if not leaves.classes[leaf, SEEN, label]:  # it keeps its prior odds against the likeliest
            prior = leaves.classes[leaf, PRIOR, label]
            scores[label] = top + 2 * np.log(prior / own) if prior and own else -np.inf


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
