"""Ridge regression with a term for every category, by conjugate gradients. A step costs time as the rows' values do."""

import numpy as np

from workbench.core.base.kernels import Codes2, Floats, Floats2, Ints, kernel
from workbench.models.classify.least_squares import noise_share

_MOST_STEPS, _TOLERANCE = 300, 1e-14

Design = tuple[Codes2, Floats2, Ints, Floats2]
"""Each row's terms and their values; then the terms of a triangle that stands for further rows, and that triangle."""


@kernel
def _multiply(design: Design, vector: Floats, out: Floats) -> float:
    """Set `out` to XᵀX times the vector, and return the sum of the squares of X times it."""
    terms, values, places, triangle = design
    out.fill(0.0)
    squares = 0.0
    for row in range(len(terms)):
        total = 0.0
        for at in range(terms.shape[1]):
            total += values[row, at] * vector[terms[row, at]]
        for at in range(terms.shape[1]):
            out[terms[row, at]] += values[row, at] * total
        squares += total * total
    for row in range(len(triangle)):
        total = 0.0
        for at in range(row, len(places)):
            total += triangle[row, at] * vector[places[at]]
        for at in range(row, len(places)):
            out[places[at]] += triangle[row, at] * total
        squares += total * total
    return squares


@kernel
def _descend(design: Design, penalties: Floats, squares: Floats, fit: Floats) -> float:
    """Improve `fit`, whose last term is the target's and stays -1. Returns the residual sum of squares."""
    last = len(fit) - 1
    residual, direction, product = np.zeros(last + 1), np.zeros(last + 1), np.zeros(last + 1)
    _multiply(design, fit, product)
    for term in range(last):
        residual[term] = -product[term] - penalties[term] * fit[term]
    before = np.inf
    for _ in range(_MOST_STEPS):
        size = 0.0
        for term in range(last):
            size += residual[term] * (residual[term] / squares[term])
        if size <= _TOLERANCE * squares[last]:
            break
        for term in range(last):
            direction[term] = residual[term] / squares[term] + size / before * direction[term]
        curvature, before = _multiply(design, direction, product), size
        for term in range(last):
            curvature += penalties[term] * direction[term] ** 2
        if not curvature > 0:
            break
        for term in range(last):
            fit[term] += size / curvature * direction[term]
            residual[term] -= size / curvature * (product[term] + penalties[term] * direction[term])
    return _multiply(design, fit, product)


@kernel
def _noise_share(residual: float, spread: float, rows: float, terms: int) -> float:
    return noise_share(residual, spread, rows, terms)


def solve(design: Design, offsets: Ints, numbers: int) -> tuple[Floats, Floats]:
    """The coefficient and the mean of each term, under the penalty that `least_squares` has."""
    (terms, values, places, triangle), size = design, int(offsets[-1]) + 1
    sums, squares = (np.bincount(terms.ravel(), it.ravel(), size).astype(np.float64) for it in (values, values**2))
    if len(triangle):
        sums[places] += triangle[0, 0] * triangle[0]
        squares[places] += (triangle**2).sum(axis=0)
    if not (rows := sums[0]):
        return np.zeros(size), np.zeros(size)
    means = sums / rows
    spreads = np.maximum(squares - sums * means, 0)
    scales, fit = np.ones(size), np.zeros(size)
    scales[0], scales[offsets[:numbers]] = 0, spreads[offsets[:numbers]] / rows
    scales *= max(1, int(np.count_nonzero(np.diff(np.cumsum(spreads > 1e-12 * squares)[offsets - 1]))))
    fit[0], fit[-1], share = means[-1], -1, 0.05
    for _ in range(2):  # the first fit shows how much is noise
        diagonal = np.where(squares > 0, squares + share * scales, 1)
        diagonal[-1] = squares[-1]
        residual = _descend(design, share * scales, diagonal, fit)
        share = _noise_share(residual, spreads[-1], rows, int(np.count_nonzero(squares[:-1])))
    fit[-1] = 0
    return fit, means
