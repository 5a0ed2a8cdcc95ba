"""Cluster features: the count, mean and centred sums of squares of a group of points.

They add and subtract as (N, LS, SS) do, but lose no digits when the points lie far from zero. Throughout this family,
`scales` multiplies each column's squared distance.
"""

from typing import Annotated, NamedTuple

import numpy as np

from workbench.core.base.kernels import Floats, Floats2, Ints, inlined, kernel
from workbench.core.base.state import Field, record

HEAVIEST = 1e200
"""Beyond any sum of real weights."""

_LEAST_WEIGHT = 1e-12
_LEAST_VARIANCE = 1e-280


@record("cluster features")
class Features(NamedTuple):
    """A line for each group. `squares` has, for each column, the sum of squared deviations from the mean."""

    weights: Annotated[Floats, Field("weights", shape=("lines",), least=0, most=HEAVIEST)]
    means: Annotated[Floats2, Field("means", shape=("lines", "columns"))]
    squares: Annotated[Floats2, Field("squares", shape=("lines", "columns"))]

    @classmethod
    def of(cls, points: Floats2, weights: Floats | None = None) -> "Features":
        """Each point by itself."""
        return cls(np.ones(len(points)) if weights is None else weights, points, np.zeros(points.shape))

    @classmethod
    def blank(cls, size: int, width: int) -> "Features":
        return cls(np.zeros(size), np.zeros((size, width)), np.zeros((size, width)))

    @property
    def nbytes(self) -> int:
        return self.weights.nbytes + self.means.nbytes + self.squares.nbytes

    def take(self, lines: np.typing.NDArray[np.int64 | np.bool_]) -> "Features":
        return Features(self.weights[lines], self.means[lines], self.squares[lines])

    def followed_by(self, other: "Features") -> "Features":
        return Features(*map(np.concatenate, zip(self, other, strict=True)))

    def faded(self, rows: float, half_life: int | None) -> "Features":
        """As they count after so many more rows."""
        if half_life is None:
            return self
        faded = Features(self.weights.copy(), self.means, self.squares.copy())
        fade(faded, 0.5 ** (rows / half_life))
        return faded

    def grouped(self, owners: Ints, size: int) -> "Features":
        """The sum of the lines that each of `size` groups owns. A line whose owner is negative is left out."""
        groups = Features.blank(size, self.means.shape[1])
        gather(self, owners, groups)
        return groups

    def without(self, part: "Features") -> "Features":
        """What is left of each line once that of `part` is taken out. Lines with nothing left are dropped."""
        kept = self.weights > part.weights
        whole, part = self.take(kept), part.take(kept)
        weights = whole.weights - part.weights
        offsets = np.where(part.weights[:, None] > 0, whole.means - part.means, 0) * (part.weights / weights)[:, None]
        between = offsets * (whole.means - part.means) * whole.weights[:, None]
        return Features(weights, whole.means + offsets, np.maximum(whole.squares - part.squares - between, 0))


@inlined
def distance(points: Floats2, row: int, others: Floats2, other: int, scales: Floats) -> float:
    """The squared distance between two points."""
    total = 0.0
    for column in range(points.shape[1]):
        total += scales[column] * (points[row, column] - others[other, column]) ** 2
    return total


@inlined
def spread(features: Features, line: int, scales: Floats) -> float:
    """The sum of its points' squared distances from its mean."""
    total = 0.0
    for column in range(len(scales)):
        total += scales[column] * features.squares[line, column]
    return total


@inlined
def copy(into: Features, target: int, features: Features, line: int) -> None:
    into.weights[target] = features.weights[line]
    for column in range(features.means.shape[1]):
        into.means[target, column] = features.means[line, column]
        into.squares[target, column] = features.squares[line, column]


@inlined
def add(into: Features, target: int, features: Features, line: int) -> None:
    """Add one line to another, by the update of Chan, Golub and LeVeque."""
    before = into.weights[target]
    if before == 0:
        copy(into, target, features, line)
        return
    into.weights[target] += features.weights[line]
    share = features.weights[line] / into.weights[target]
    for column in range(features.means.shape[1]):
        offset = features.means[line, column] - into.means[target, column]
        into.means[target, column] += share * offset
        into.squares[target, column] += features.squares[line, column] + offset * offset * share * before


@kernel
def gather(features: Features, owners: Ints, groups: Features) -> None:
    for line in range(len(owners)):
        if owners[line] >= 0:
            add(groups, owners[line], features, line)


@kernel
def fade(features: Features, share: float) -> None:
    """Let every point count for this share of what it did. No weight reaches 0, since that marks a free line."""
    for line in range(len(features.weights)):
        if features.weights[line] > 0:
            kept = max(share, _LEAST_WEIGHT / features.weights[line])
            features.weights[line] *= kept
            for column in range(features.squares.shape[1]):
                features.squares[line, column] *= kept


@kernel
def standard_scales(features: Features) -> Floats:
    """Scales that measure each column in the standard deviations of all the points, and pass over a constant one."""
    width = features.means.shape[1]
    total = Features(np.zeros(1), np.zeros((1, width)), np.zeros((1, width)))
    for line in range(len(features.weights)):
        if features.weights[line] > 0:
            add(total, 0, features, line)
    scales = np.zeros(width)
    for column in range(width):
        if total.squares[0, column] > _LEAST_VARIANCE * total.weights[0]:
            scales[column] = total.weights[0] / total.squares[0, column]
    return scales


def scales_of(features: Features, *, scaled: bool) -> Floats:
    return standard_scales(features) if scaled else np.ones(features.means.shape[1])


def robust_scales(points: Floats2) -> Floats:
    """As `standard_scales`, but a few wild values cannot flatten their column.

    Each value is first pulled in to the range between the 1st and the 99th percentile, widened by its own length on
    either side.
    """
    low, high = np.quantile(points, (0.01, 0.99), axis=0, method="nearest")
    room = np.where(high > low, high - low, np.inf)
    return standard_scales(Features.of(np.clip(points, low - room, high + room)))
