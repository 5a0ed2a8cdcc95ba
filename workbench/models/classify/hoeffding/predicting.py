"""How a leaf predicts: by Naive Bayes over the classes that it has seen, or by its prior."""

from typing import NamedTuple

import numpy as np

from workbench.core.base.kernels import Codes2, Floats, Floats2, Index, Ints, inlined
from workbench.models.classify.hoeffding import histograms
from workbench.models.classify.hoeffding.histograms import Found
from workbench.models.classify.hoeffding.leaves import (
    BAYES_LEAD,
    COUNT,
    MARKS,
    MEAN,
    NO_TALLY,
    PRIOR,
    SEEN,
    SQUARES,
    WEIGHT,
    Leaves,
    extent,
    is_textbook,
    list_tallies,
    total,
)

_NARROWEST = 1e-6
"""The least variance of a class, as a share of the square of the column's range."""


class Likelihoods(NamedTuple):
    """Room for an entry for each class. The first three are for the classes that a leaf has seen, in order.

    The square of a likelihood is its factor × e^exponent.
    """

    tallies: Ints
    factors: Floats
    exponents: Floats
    scores: Floats
    found: Found


@inlined
def _weigh_number(leaves: Leaves, column: int, x: float, work: Likelihoods, classes: int) -> None:
    """Unless it is the textbook's, each class is given one more row with the variance that is usual in a class."""
    (tallies, factors, exponents, _, _), moments = work, leaves.moments
    least, most, is_whole = extent(leaves, column, tallies, classes)
    square = (most - least) ** 2
    if not (is_whole and most > least and square > 1e-280):
        return
    added, weight, squares = 0.0 if is_textbook(leaves) else 1.0, 1.0, square / 12
    for at in range(classes):
        tally = Index(tallies[at])
        weight, squares = weight + moments[tally, column, COUNT], squares + moments[tally, column, SQUARES]
    usual = added * squares / weight
    for at in range(classes):
        tally = Index(tallies[at])
        spread = max(moments[tally, column, COUNT] - 1 + added, 1.0)
        sharpness = spread / max(moments[tally, column, SQUARES] + usual, _NARROWEST * square * spread)
        exponents[at] -= min((x - moments[tally, column, MEAN]) ** 2 * sharpness, 1e300)
        factors[at] *= sharpness * square


@inlined
def _weigh_category(
    leaves: Leaves, column: int, value: Index, distinct: float, work: Likelihoods, classes: int
) -> None:
    if distinct > 1 and total(leaves, value, work.tallies, classes):
        for at in range(classes):
            tally = Index(work.tallies[at])
            share = (leaves.counts[tally, value] + 1) / (leaves.moments[tally, column, COUNT] + distinct)
            work.factors[at] *= share * share


@inlined
def _weigh(
    leaves: Leaves, leaf: Index, numbers: Floats2, ranks: Codes2, row: Index, work: Likelihoods, classes: int
) -> None:
    (tallies, factors, exponents, _, found), listed = work, 0
    for column in range(leaves.moments.shape[1]):
        place = column - numbers.shape[1]
        if leaves.marks[leaf, MARKS + column] or (
            np.isnan(numbers[row, column]) if place < 0 else ranks[row, place] < 0
        ):
            continue
        if place >= 0:
            value = Index(leaves.offsets[place] + ranks[row, place])
            _weigh_category(leaves, column, value, leaves.distinct[leaf, place], work, classes)
        elif histograms.is_used(leaves.histograms, leaf, column):
            listed = histograms.find(leaves.histograms, leaf, column, numbers[row, column], found, listed)
            continue
        else:
            _weigh_number(leaves, column, numbers[row, column], work, classes)
        for at in range(classes):
            if factors[at] > 1e200 or 0 < factors[at] < 1e-200:
                factors[at], exponents[at] = 1.0, exponents[at] + np.log(factors[at])
    for at in range(classes if listed else 0):
        factor, exponent = histograms.weigh(leaves.histograms, Index(tallies[at]), found, listed)
        factors[at], exponents[at] = factors[at] * factor, exponents[at] + exponent


@inlined
def bayes(leaves: Leaves, leaf: Index, numbers: Floats2, ranks: Codes2, row: Index, work: Likelihoods) -> None:
    """Leave in the `scores` each class's log-likelihood, doubled, or -inf."""
    (tallies, factors, exponents, scores, found), priors = work, leaves.classes[leaf, PRIOR]
    classes, own, inherited = list_tallies(leaves, leaf, tallies), 0.0, 0.0
    at = 0
    for column in range(len(found.lines)):
        found.lines[column] = -1
    for label in range(len(scores)):
        inherited += priors[label] - leaves.classes[leaf, SEEN, label]
        if leaves.tallies[leaf, label] != NO_TALLY:
            factors[Index(at)], exponents[Index(at)], own, at = priors[label] ** 2, 0.0, own + priors[label], at + 1
    if classes == 2:  # loops of a known length compile to far less
        _weigh(leaves, leaf, numbers, ranks, row, work, 2)
    elif classes > 2:
        _weigh(leaves, leaf, numbers, ranks, row, work, classes)
    top = -np.inf
    for at in range(classes):
        exponents[at] += np.log(factors[at])
        top = max(top, exponents[at])
    if not is_textbook(leaves):  # all that the leaf inherited counts as one row
        own = max(own, inherited * leaves.marks[leaf, WEIGHT])
    at = 0
    for label in range(len(scores)):
        if leaves.tallies[leaf, label] != NO_TALLY:
            scores[label], at = exponents[Index(at)], at + 1
        else:  # it keeps its prior odds against the likeliest
            scores[label] = top + 2 * np.log(priors[label] / own) if priors[label] and own else -np.inf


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
    top, whole = scores[likeliest], 0.0
    for label in range(len(scores)):
        if not is_bayes:
            scores[label] = leaves.classes[leaf, PRIOR, label]
        elif label == likeliest:
            scores[label] = 1.0
        else:
            scores[label] = np.exp(0.5 * (scores[label] - top)) if scores[label] > -np.inf else 0.0
        whole += scores[label]
    if whole > 0:
        for label in range(len(scores)):
            votes[label] += scores[label] * (say / whole)
