"""What a leaf knows of its rows."""

from typing import NamedTuple

import numpy as np

from workbench.core.base.kernels import Codes2, Floats2, Floats3, Floats4, Index, Ints, inlined
from workbench.models.classify.hoeffding import histograms
from workbench.models.classify.hoeffding.histograms import Histograms

PRIOR, SEEN = 0, 1
COUNT, MEAN, SQUARES, LEAST, MOST, MOMENTS = range(6)
DISTINCT = MEAN
"""Of a category column, kept with its first class."""
WEIGHT, TRIED_AT, BAYES_LEAD, MARKS = range(4)
"""The marks of a leaf: the weight that it has learnt, that weight when it last tried to split, and how much more of it
Naive Bayes has got right than the prior. After them comes one for each column, which is 1 if the leaf ignores it."""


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
    histograms: Histograms


@inlined
def is_textbook(leaves: Leaves) -> bool:
    return not histograms.size(leaves.histograms)


@inlined
def clear(leaves: Leaves, leaf: int) -> None:
    histograms.clear(leaves.histograms, leaf)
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
            histograms.learn(leaves.histograms, leaf, column, x, label, weight)
    for place in range(ranks.shape[1]):
        own, value = Index(numbers.shape[1] + place), Index(leaves.offsets[place] + ranks[row, place])
        if ranks[row, place] >= 0 and not leaves.marks[leaf, Index(MARKS) + own]:
            if not leaves.counts[leaf, value, label]:
                moments[leaf, own, 0, DISTINCT] += not total(leaves, leaf, value)
            leaves.counts[leaf, value, label] += weight
            moments[leaf, own, label, COUNT] += weight


@inlined
def total(leaves: Leaves, leaf: Index, value: Index) -> float:
    """The weight that has had a category."""
    weight = 0.0
    for label in range(leaves.counts.shape[2]):
        weight += leaves.counts[leaf, value, label]
    return weight


@inlined
def list_seen(leaves: Leaves, leaf: Index, seen: Ints) -> int:
    """Put the classes that a leaf has seen first in `seen`, and return how many they are."""
    found = 0
    for label in range(leaves.classes.shape[2]):
        seen[Index(found)] = label
        found += leaves.classes[leaf, SEEN, label] > 0
    return found


@inlined
def extent(leaves: Leaves, leaf: Index, column: int, seen: Ints, classes: int) -> tuple[float, float, bool]:
    """A column's least and greatest number, and whether each of the `classes` that are `seen` has had one."""
    least, most, is_whole = np.inf, -np.inf, True
    for at in range(classes):
        figures = leaves.moments[leaf, column, Index(seen[at])]
        if figures[COUNT]:
            least, most = min(least, figures[LEAST]), max(most, figures[MOST])
        else:
            is_whole = False
    return least, most, is_whole
