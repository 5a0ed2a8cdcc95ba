"""Least squares over a window that slides, by Givens rotations, so that no sum of squares is formed or subtracted from.

A triangle is the R of a QR factorization of some rows' terms: 1, then each column's terms, then the target. That of a
window is put together from two: `front` has one for each block of the rows before a pivot, covering the rest of those
rows, and `back` covers the rows since. When the window has passed the pivot, the front is made anew. Its
second half does the same, in finer steps, for the block in which the window begins.
"""

from typing import NamedTuple

import numpy as np

from workbench.core.base.kernels import Codes, Codes2, Floats, Floats2, Floats3, Ints, inlined, kernel

BASE, PIVOT, COUNTED, BLOCK, SOLVED_FIRST, SOLVED_STOP, REFINED = range(7)
_COLLINEAR, _CONSTANT = 1e-9, 1e-12
"""A term is left out if the earlier ones leave this little of its spread, or of its size, unexplained."""
_AMPLE = 30
"""With so many rows for each term, a fit is not shrunk."""

Rows = tuple[Floats2, Codes2, Codes]


class TermLayout(NamedTuple):
    """A column's terms begin at its offset. A number has its value less a `shift`, and maybe one for being missing.

    A column of categories has one for each, and a row that has none of them is the base.
    """

    offsets: Ints
    shifts: Floats


class Factors(NamedTuple):
    """One slot's triangles, and the last fit that was solved from them."""

    front: Floats3
    back: Floats2
    progress: Ints
    coefficients: Floats
    means: Floats
    """Of each term. The first is 0 if there are no rows."""


@inlined
def _fill(terms: TermLayout, numbers: Floats2, ranks: Codes2, row: int, line: Floats) -> None:
    for term in range(len(line)):
        line[term] = term == 0
    for column in range(numbers.shape[1]):
        if not np.isnan(numbers[row, column]):
            term = terms.offsets[column] if column + 1 < numbers.shape[1] else len(line) - 1
            line[term] = numbers[row, column] - terms.shifts[column]
        elif column + 1 < numbers.shape[1] and terms.offsets[column] + 1 < terms.offsets[column + 1]:
            line[terms.offsets[column] + 1] = 1.0
    for place in range(ranks.shape[1]):
        if ranks[row, place] >= 0:
            line[terms.offsets[numbers.shape[1] - 1 + place] + ranks[row, place]] = 1.0


@inlined
def _rotate_in(triangle: Floats2, line: Floats) -> None:
    for term in range(len(line)):
        if abs(line[term]) > 1e-150:
            length = np.sqrt(triangle[term, term] ** 2 + line[term] ** 2)
            cosine, sine = triangle[term, term] / length, line[term] / length
            triangle[term, term] = length
            for later in range(np.uint64(term + 1), np.uint64(len(line))):
                old = triangle[term, later]
                triangle[term, later], line[later] = (
                    cosine * old + sine * line[later],
                    cosine * line[later] - sine * old,
                )


@kernel
def _take(triangle: Floats2, terms: TermLayout, rows: Rows, first: int, stop: int, line: Floats) -> None:
    for row in range(first, stop):
        if rows[2][row] >= 0:
            _fill(terms, rows[0], rows[1], row, line)
            _rotate_in(triangle, line)


@inlined
def noise_share(residual: float, spread: float, rows: float, terms: int) -> float:
    """How much of the target's variance is noise. Until there are rows to spare, all of it is taken to be."""
    spare = np.rint(rows) - terms
    if spare < 1 or spread <= 0:
        return 1.0
    return min(1.0, residual / spread * (rows - 1) / spare + 0.5**spare)


@kernel
def _shrink(triangle: Floats2, terms: TermLayout, line: Floats) -> None:
    """Add a ridge penalty: the prior that the columns which vary explain equal shares of the target's variance."""
    last, rows, used = len(line) - 1, triangle[0, 0] ** 2, 0
    for term in range(last):
        used += triangle[term, term] != 0
    if rows >= _AMPLE * used:
        return
    spreads, columns = np.zeros(last + 1), 0
    for term in range(last + 1):
        for above in range(1, term + 1):
            spreads[term] += triangle[above, term] ** 2
        if np.sqrt(spreads[term]) <= _CONSTANT * abs(triangle[0, term]):
            spreads[term] = 0.0
    for column in range(len(terms.offsets) - 1):
        columns += spreads[terms.offsets[column] : terms.offsets[column + 1]].sum() > 0
    penalty = columns * noise_share(triangle[last, last] ** 2, spreads[last], rows, used)
    for column in range(len(terms.offsets) - 1):
        for term in range(terms.offsets[column], terms.offsets[column + 1]):
            if spreads[term]:
                is_amount = column < len(terms.shifts) - 1 and term == terms.offsets[column]
                line.fill(0.0)
                line[term] = np.sqrt(penalty * (spreads[term] / rows if is_amount else 1.0))
                _rotate_in(triangle, line)


@kernel
def _solve(triangle: Floats2, factors: Factors, line: Floats) -> None:
    """It uses up the triangle."""
    last, sizes = len(line) - 1, factors.coefficients
    for term in range(last + 1):
        factors.means[term] = triangle[0, term] / triangle[0, 0] if triangle[0, 0] else 0.0
        spread = 0.0
        for above in range(1, term + 1):
            spread += triangle[above, term] ** 2
        sizes[term] = max(_COLLINEAR * np.sqrt(spread), _CONSTANT * abs(triangle[0, term]))
        if not spread and not triangle[0, term]:
            factors.means[term] = 0.0
    for term in range(1, last):
        if 0 < triangle[term, term] <= sizes[term]:  # what its line says of later terms must not be lost with it
            for other in range(last + 1):
                line[other], triangle[term, other] = triangle[term, other] * (other > term), 0.0
            _rotate_in(triangle, line)
    factors.coefficients[last] = 0.0
    for term in range(last - 1, -1, -1):
        rest = triangle[term, last]
        for later in range(term + 1, last):
            rest -= triangle[term, later] * factors.coefficients[later]
        factors.coefficients[term] = rest / triangle[term, term] if triangle[term, term] else 0.0


@kernel
def _estimate(
    coefficients: Floats, means: Floats, terms: TermLayout, numbers: Floats2, ranks: Codes2, row: int, line: Floats
) -> float:
    """A column in which the row is like none of the window's, being missing or of a new category, counts as average."""
    _fill(terms, numbers, ranks, row, line)
    total = coefficients[0]
    for column in range(len(terms.offsets) - 1):
        first, stop, place = terms.offsets[column], terms.offsets[column + 1], column - (numbers.shape[1] - 1)
        if place < 0:
            is_new = np.isnan(numbers[row, column]) and not (first + 1 < stop and means[first + 1])
        elif ranks[row, place] >= 0:
            is_new = not means[first + ranks[row, place]]
        else:
            is_new = means[first:stop].sum() > 1 - 1e-10
        for term in range(first, stop):
            total += coefficients[term] * (means[term] if is_new else line[term])
    return total + terms.shifts[-1] if means[0] else np.nan


@kernel
def drop_unmet(means: Floats, terms: TermLayout, ranks: Codes2) -> None:
    """Make missing each category that a fit has not met. Whether it has a rank yet depends on the batches."""
    for row in range(len(ranks)):
        for place in range(ranks.shape[1]):
            if ranks[row, place] >= 0 and not means[terms.offsets[len(terms.shifts) - 1 + place] + ranks[row, place]]:
                ranks[row, place] = -1


@inlined
def _shift(shifts: Floats, rows: Rows, first: int, stop: int) -> None:
    """By each column's smallest value, which is near the rest if they share an offset, and is never an outlier."""
    for column in range(len(shifts)):
        smallest = np.inf
        for row in range(first, stop):
            if rows[2][row] >= 0 and abs(rows[0][row, column]) < smallest:
                smallest, shifts[column] = abs(rows[0][row, column]), rows[0][row, column]


@kernel
def count(factors: Factors, terms: TermLayout, rows: Rows, origin: int, stop: int) -> None:
    """For a window that only grows: take rows in, so that they need not be kept."""
    _take(factors.back, terms, rows, factors.progress[COUNTED] - origin, stop - origin, np.empty(len(factors.back)))
    factors.progress[COUNTED] = stop


@kernel
def _make_front(
    factors: Factors, terms: TermLayout, rows: Rows, origin: int, first: int, stop: int, line: Floats
) -> None:
    """Move the pivot to `stop`, and factorize the rows from each block of the window up to there."""
    progress, size = factors.progress, (stop - first) // (len(factors.front) // 2 - 1) + 1
    progress[BASE], progress[PIVOT], progress[COUNTED], progress[BLOCK], progress[REFINED] = first, stop, stop, size, -1
    _shift(terms.shifts, rows, first - origin, stop - origin)
    triangle = np.zeros_like(factors.back)
    factors.back.fill(0.0)
    for block in range((stop - first) // size + 1, -1, -1):
        since = first + block * size
        _take(triangle, terms, rows, since - origin, min(since + size, stop) - origin, line)
        _copy(triangle, factors.front[block])


@kernel
def _refine(factors: Factors, terms: TermLayout, rows: Rows, until: int, step: int, steps: int, line: Floats) -> None:
    """Factorize the rows from each of the `steps` before row `until`, where the REFINED block begins, to the pivot."""
    triangle = np.empty_like(factors.back)
    _copy(factors.front[factors.progress[REFINED]], triangle)
    for each in range(steps + 1):
        since = until - each * step
        _take(triangle, terms, rows, since, min(since + step, until), line)
        _copy(triangle, factors.front[len(factors.front) // 2 + each])


@kernel
def run(
    factors: Factors,
    terms: TermLayout,
    rows: Rows,
    origin: int,
    asked: tuple[Floats2, Codes2],
    spans: tuple[Ints, Ints],
    is_guarded: bool,
) -> Floats2:
    """`rows` begin at `origin`. A span beyond the last question is solved too."""
    front, back, progress = factors.front, factors.back, factors.progress
    half = len(front) // 2
    out, line, triangle = np.empty((len(asked[0]), 1)), np.empty(len(back)), np.empty_like(back)
    for ask in range(len(spans[0])):
        first, stop = spans[0][ask], spans[1][ask]
        if first != progress[SOLVED_FIRST] or stop != progress[SOLVED_STOP]:
            if first > progress[PIVOT]:
                _make_front(factors, terms, rows, origin, first, stop, line)
            _take(back, terms, rows, progress[COUNTED] - origin, stop - origin, line)
            progress[COUNTED], progress[SOLVED_FIRST], progress[SOLVED_STOP] = stop, first, stop
            _copy(back, triangle)
            if first < progress[PIVOT]:
                size = progress[BLOCK]
                block, step = (first - progress[BASE] + size - 1) // size, size // (half - 1) + 1
                until = min(progress[BASE] + block * size, progress[PIVOT])
                steps = (until - first) // step
                if block != progress[REFINED]:
                    progress[REFINED] = block
                    _refine(factors, terms, rows, until - origin, step, steps, line)
                _take(triangle, terms, rows, first - origin, until - steps * step - origin, line)
                for term in range(len(line)):
                    for other in range(len(line)):
                        line[other] = front[half + steps, term, other]
                    _rotate_in(triangle, line)
            if is_guarded:
                _shrink(triangle, terms, line)
            _solve(triangle, factors, line)
        if ask < len(out):
            if is_guarded:
                drop_unmet(factors.means, terms, asked[1][ask : ask + 1])
            out[ask, 0] = _estimate(factors.coefficients, factors.means, terms, asked[0], asked[1], ask, line)
    return out


@kernel
def predict(coefficients: Floats, means: Floats, terms: TermLayout, numbers: Floats2, ranks: Codes2) -> Floats2:
    out, line = np.empty((len(numbers), 1)), np.empty(len(coefficients))
    for row in range(len(out)):
        out[row, 0] = _estimate(coefficients, means, terms, numbers, ranks, row, line)
    return out


@inlined
def _copy(source: Floats2, target: Floats2) -> None:
    for row in range(len(source)):
        for column in range(len(source)):
            target[row, column] = source[row, column]
