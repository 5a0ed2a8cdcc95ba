"""Finding each point's nearest centre, for many points at a time.

The points are laid out as `lanes`, with a line for each column and the scaling done, so that the inner loops run over
points and compile to vector instructions.
"""

import numpy as np

from workbench.core.base.kernels import Floats, Floats2, Ints, inlined, kernel

_BLOCK = 512
"""So many points are laid out at once, which keeps them in the cache."""


@kernel
def placed(points: Floats2, origin: Floats, scales: Floats) -> Floats2:
    """Points as offsets from `origin`, in which plain distances are scaled ones."""
    places, factors = np.empty(points.shape), np.sqrt(scales)
    for row in range(len(points)):
        for column in range(len(scales)):
            places[row, column] = (points[row, column] - origin[column]) * factors[column]
    return places


@kernel
def lanes_of(places: Floats2) -> Floats2:
    lanes = np.empty((places.shape[1], len(places)))
    for row in range(len(places)):
        for column in range(places.shape[1]):
            lanes[column, row] = places[row, column]
    return lanes


@inlined
def measure(lanes: Floats2, places: Floats2, place: int, distances: Floats) -> None:
    """Fill `distances` with the squared distance from one place to each point."""
    width, count = lanes.shape
    for row in range(count):
        distances[row] = 0.0
    for column in range(0, width - 3, 4):  # a pass costs more than its arithmetic, so each takes several columns
        a, b, c, d = (
            places[place, column],
            places[place, column + 1],
            places[place, column + 2],
            places[place, column + 3],
        )
        for row in range(count):
            first = (lanes[column, row] - a) ** 2 + (lanes[column + 1, row] - b) ** 2
            distances[row] += first + ((lanes[column + 2, row] - c) ** 2 + (lanes[column + 3, row] - d) ** 2)
    if width % 4 > 1:
        column = width - width % 4
        a, b = places[place, column], places[place, column + 1]
        for row in range(count):
            distances[row] += (lanes[column, row] - a) ** 2 + (lanes[column + 1, row] - b) ** 2
    if width % 2:
        a = places[place, width - 1]
        for row in range(count):
            distances[row] += (lanes[width - 1, row] - a) ** 2


@inlined
def claim(distances: Floats, centre: int, gaps: Floats, owners: Ints) -> None:
    """Give a centre the points that are nearer to it than their `gaps`."""
    for row in range(len(distances)):
        is_nearer = distances[row] < gaps[row]
        owners[row] = centre if is_nearer else owners[row]
        gaps[row] = distances[row] if is_nearer else gaps[row]


@inlined
def share_out(lanes: Floats2, centres: Floats2, distances: Floats, gaps: Floats, owners: Ints) -> None:
    """Fill in each point's nearest centre, the first on a tie, and its squared distance. `distances` is scratch."""
    for row in range(len(gaps)):
        gaps[row], owners[row] = np.inf, 0
    for centre in range(len(centres)):
        measure(lanes, centres, centre, distances)
        claim(distances, centre, gaps, owners)


@kernel
def nearest(points: Floats2, centres: Floats2, scales: Floats) -> tuple[Ints, Floats]:
    """Each point's nearest centre, and its squared distance."""
    owners, gaps, distances = np.empty(len(points), np.int64), np.empty(len(points)), np.empty(_BLOCK)
    places = placed(centres, centres[0], scales)
    for first in range(0, len(points), _BLOCK):
        stop = min(first + _BLOCK, len(points))
        lanes = lanes_of(placed(points[first:stop], centres[0], scales))
        share_out(lanes, places, distances[: stop - first], gaps[first:stop], owners[first:stop])
    return owners, gaps
