"""Naive Bayes' predictions for many rows at once, the same to the last bit as for one row at a time."""

from typing import NamedTuple

import numpy as np

from workbench.core.base.kernels import Codes2, Floats, Floats2, Index, Ints, inlined
from workbench.models.classify import bayes_bins
from workbench.models.classify.bayes_bins import Likelihoods
from workbench.models.classify.naive_bayes import Asked, Counts, Fit, likelihood


class BayesScratch(NamedTuple):
    """Room to work on many rows. `lanes` has their numbers, and `known` their categories that the window has."""

    lanes: Floats2
    known: Codes2
    factors: Floats2
    exponents: Floats2
    tops: Floats
    totals: Floats
    behind: Ints
    one_row: Likelihoods


@inlined
def _likelihoods(
    counts: Counts, fit: Fit, numbers: Floats2, categories: Codes2, label: int, scratch: BayesScratch
) -> None:
    """As `likelihood` of each row. With rows in the inner loops, those take several at once."""
    factors, exponents, odd = scratch.factors[label], scratch.exponents[label], 0
    for row in range(len(numbers)):
        factors[row], exponents[row] = fit.factor[label], 0.0
    for at in range(fit.gaussians[-1]):
        column = fit.gaussians[at]
        centre, sharpness = fit.centre[label, column], fit.sharpness[label, column]
        for row in range(len(numbers)):
            exponents[row] += ((scratch.lanes[column, row] - centre) * sharpness) ** 2
    for column in range(categories.shape[1]):
        unknown = counts.with_column[label, column] + counts.distinct[column]
        if counts.distinct[column] > 1:
            for row in range(len(numbers)):
                value = scratch.known[column, row]
                factors[row] *= counts.with_value[label, Index(value)] + 1 if value >= 0 else unknown
    for row in range(len(numbers)):
        exponents[row] = fit.exponent[label] - 0.5 * (1e300 if exponents[row] > 1e300 else exponents[row])
        odd += np.isnan(exponents[row]) | (factors[row] > 1e100)
    if not odd:
        return
    for row in range(len(numbers)):
        if np.isnan(exponents[row]) or factors[row] > 1e100:  # a number is missing, or the factor left its range
            factors[row], exponents[row] = likelihood(counts, fit, numbers, categories, Index(row), label)


@inlined
def predict_many(counts: Counts, fit: Fit, asked: Asked, scratch: BayesScratch, out: Floats2) -> None:
    """The rows in which a class is `behind` are listed without a branch, which the processor would mispredict."""
    (numbers, lines, categories), (lanes, known, factors, exponents, tops, totals, behind, binned) = asked, scratch
    for column in range(numbers.shape[1]):
        for row in range(len(out)):
            lanes[column, row] = numbers[row, column]
    for column in range(categories.shape[1]):
        for row in range(len(out)):
            value = categories[row, column]
            known[column, row] = value if value >= 0 and counts.value_total[Index(value)] > 0 else -1
    for row in range(len(out)):
        tops[row], totals[row] = -np.inf, 0.0
    for label in range(len(counts.rows)):
        if counts.rows[label] > 0:
            _likelihoods(counts, fit, numbers, categories, label, scratch)
    if fit.gaussians[-1] < numbers.shape[1]:
        for row in range(len(out)):
            bayes_bins.likelihoods(counts.bins, numbers, lines, Index(row), binned)
            for label in range(len(counts.rows)):
                factors[label, row] *= binned.factors[label]
                exponents[label, row] += binned.exponents[label]
    for label in range(len(counts.rows)):
        if counts.rows[label] > 0:
            for row in range(len(out)):
                tops[row] = exponents[label, row] if exponents[label, row] > tops[row] else tops[row]
    for label in range(len(counts.rows)):
        if counts.rows[label] > 0:
            listed = 0
            for row in range(len(out)):
                behind[Index(listed)] = row
                listed += exponents[label, row] < tops[row]
            for at in range(listed):
                one = Index(behind[at])
                factors[label, one] *= np.exp(exponents[label, one] - tops[one])
            for row in range(len(out)):
                totals[row] += factors[label, row]
    for label in range(len(counts.rows)):
        if counts.rows[label] > 0:
            for row in range(len(out)):
                out[row, label] = factors[label, row] / (totals[row] if totals[row] > 0 else 1.0)
