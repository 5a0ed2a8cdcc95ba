"""What a leaf knows of its rows.

Most leaves meet few of the classes, so a leaf has a tally of the columns only for each class that it has seen.
"""

from typing import NamedTuple

import numpy as np

from workbench.core.base.kernels import Codes2, Floats2, Floats3, Index, Ints, inlined
from workbench.models.classify.hoeffding import histograms
from workbench.models.classify.hoeffding.histograms import Found, Histograms

PRIOR, SEEN = 0, 1
COUNT, MEAN, SQUARES, LEAST, MOST, MOMENTS = range(6)
NO_TALLY = 0
"""This tally is always empty, and stands for every class that a leaf has not seen."""
WEIGHT, TRIED_AT, BAYES_LEAD, MARKS = range(4)
"""The marks of a leaf: the weight that it has learnt, that weight when it last tried to split, and how much more of it
Naive Bayes has got right than the prior. After them comes one for each column, which is 1 if the leaf ignores it."""


class Leaves(NamedTuple):
    """Columns of numbers come first, and then those of categories."""

    marks: Floats2
    classes: Floats3
    """By leaf: the PRIOR of each class, which includes what the leaf inherited, and the weight that it has SEEN."""
    tallies: Codes2
    """By leaf and class."""
    distinct: Floats2
    """By leaf: how many categories each of their columns has had."""
    moments: Floats3
    """By tally, column and figure. A column of categories has only a COUNT."""
    counts: Floats2
    """By tally and category. A column's categories begin at its `offsets`."""
    offsets: Ints
    histograms: Histograms


@inlined
def is_textbook(leaves: Leaves) -> bool:
    return not histograms.size(leaves.histograms)


@inlined
def clear(leaves: Leaves, leaf: int) -> None:
    """Its tallies have been given back."""
    leaves.marks[leaf].fill(0)
    leaves.classes[leaf].fill(0)
    leaves.distinct[leaf].fill(0)
    leaves.histograms.anchors[leaf].fill(0)


@inlined
def clear_tally(leaves: Leaves, tally: int) -> None:
    leaves.moments[tally].fill(0)
    leaves.counts[tally].fill(0)
    leaves.histograms.counts[tally].fill(0)


@inlined
def learn(
    leaves: Leaves, leaf: Index, numbers: Floats2, ranks: Codes2, row: Index, label: Index, weight: float, found: Found
) -> None:
    """The leaf must have a tally for the class."""
    tallies = leaves.tallies[leaf]
    tally = Index(tallies[label])
    moments = leaves.moments[tally]
    leaves.marks[leaf, WEIGHT] += weight
    leaves.classes[leaf, PRIOR, label] += weight
    leaves.classes[leaf, SEEN, label] += weight
    for column in range(numbers.shape[1]):
        x = numbers[row, column]
        if not np.isnan(x) and not leaves.marks[leaf, MARKS + column]:
            before, offset = moments[column, COUNT], x - moments[column, MEAN]
            moments[column, COUNT] = before + weight
            if not before:
                moments[column, MEAN] = moments[column, LEAST] = moments[column, MOST] = x
            elif offset:
                mean = moments[column, MEAN] = moments[column, MEAN] + offset * weight / (before + weight)
                moments[column, SQUARES] += weight * offset * (x - mean)
                moments[column, LEAST] = min(x, moments[column, LEAST])
                moments[column, MOST] = max(x, moments[column, MOST])
            histograms.learn(leaves.histograms, leaf, tallies, column, x, tally, weight, found)
    for place in range(ranks.shape[1]):
        own, value = Index(numbers.shape[1] + place), Index(leaves.offsets[place] + ranks[row, place])
        if ranks[row, place] >= 0 and not leaves.marks[leaf, Index(MARKS) + own]:
            if not leaves.counts[tally, value]:
                leaves.distinct[leaf, place] += _is_new(leaves, leaf, value)
            leaves.counts[tally, value] += weight
            moments[own, COUNT] += weight


@inlined
def _is_new(leaves: Leaves, leaf: Index, value: Index) -> bool:
    weight = 0.0
    for label in range(leaves.tallies.shape[1]):
        weight += leaves.counts[Index(leaves.tallies[leaf, label]), value]
    return not weight


@inlined
def list_tallies(leaves: Leaves, leaf: Index, tallies: Ints) -> int:
    """Put a leaf's tallies first in `tallies`, in the order of their classes, and return how many they are."""
    found = 0
    for label in range(leaves.tallies.shape[1]):
        tallies[Index(found)] = leaves.tallies[leaf, label]
        found += leaves.tallies[leaf, label] != NO_TALLY
    return found


@inlined
def total(leaves: Leaves, value: Index, tallies: Ints, classes: int) -> float:
    """The weight that has had a category, in the first `classes` of the `tallies`."""
    weight = 0.0
    for at in range(classes):
        weight += leaves.counts[Index(tallies[at]), value]
    return weight


@inlined
def extent(leaves: Leaves, column: int, tallies: Ints, classes: int) -> tuple[float, float, bool]:
    """A column's least and greatest number in the first `classes` of the `tallies`, and whether each has had one."""
    least, most, is_whole = np.inf, -np.inf, True
    for at in range(classes):
        figures = leaves.moments[Index(tallies[at]), column]
        if figures[COUNT]:
            least, most = min(least, figures[LEAST]), max(most, figures[MOST])
        else:
            is_whole = False
    return least, most, is_whole
