"""CluStream's online part (Aggarwal, Han, Wang and Yu, 2003): a fixed number of microclusters, with time statistics.

A row's time is its record's number. It is kept as one more column of the features, which has no scale, so the mean
and the spread of a microcluster's times add and subtract with the rest.
"""

from typing import Annotated, NamedTuple

import numpy as np

from workbench.core.base.kernels import Floats, Floats2, Ints, inlined, kernel, load_kernels
from workbench.core.base.state import UNSAVED, Field, after_restore, insist, sizes, stateful
from workbench.models.cluster.methods import features, kmeans, nearest
from workbench.models.cluster.methods.features import Features

DROPPED = -1

_BOUNDARY = 2.0
"""A microcluster takes in a point that is within this many of its radii."""

_RECENT_DEVIATIONS = 2.0
"""A microcluster's latest rows are taken to have come this many deviations after the mean of its times."""

_WORTH_RESCALING = 0.1


class _LaidOut(NamedTuple):
    """A line is free while its weight is 0. `places` and `lanes` have each mean, scaled; a free one is infinitely far.

    `gaps` has each one's squared distance to its nearest neighbour when that was last measured, or -1 if it has moved
    since. So the least gap is never more than that of the closest pair. `heirs` has, for the microcluster that was in
    each line when they were last collected, the line that has its rows now.
    """

    features: Features
    places: Floats2
    lanes: Floats2
    gaps: Floats
    heirs: Ints


@inlined
def _least(values: Floats) -> int:
    """The place of the first of the least. Two passes in vector instructions are quicker than one without."""
    least, best = kmeans.rank(np.inf), len(values) - 1
    for at in range(len(values)):
        least = min(least, kmeans.rank(values[at]))
    for at in range(len(values)):
        best = min(best, at if kmeans.rank(values[at]) == least else len(values))
    return best


@inlined
def _moved(layout: _LaidOut, line: int, factors: Floats) -> None:
    for column in range(layout.places.shape[1]):
        place = layout.features.means[line, column] * factors[column] if layout.features.weights[line] else np.inf
        layout.places[line, column] = layout.lanes[column, line] = place
    layout.gaps[line] = -1.0


@inlined
def _neighbour(layout: _LaidOut, line: int, distances: Floats) -> int:
    nearest.measure(layout.lanes, layout.places, line, distances)
    distances[line] = np.inf
    neighbour = _least(distances)
    layout.gaps[line] = distances[neighbour]
    return neighbour


@inlined
def _closest_pair(layout: _LaidOut, distances: Floats) -> tuple[int, int]:
    """Only gaps that might be the least are measured again."""
    for line in range(len(layout.gaps)):
        if layout.gaps[line] < 0:
            _neighbour(layout, line, distances)
    while True:
        line = _least(layout.gaps)
        bound = layout.gaps[line]
        neighbour = _neighbour(layout, line, distances)
        if not layout.gaps[line] > bound:
            return line, neighbour


@inlined
def _stalest(held: Features) -> tuple[int, float]:
    """The microcluster whose latest rows came longest ago, and when. A free line goes before any."""
    best, earliest, time = 0, np.inf, held.means.shape[1] - 1
    for line in range(len(held.weights)):
        if not held.weights[line]:
            return line, -np.inf
        if held.means[line, time] < earliest:
            stamp = held.means[line, time] + _RECENT_DEVIATIONS * np.sqrt(held.squares[line, time] / held.weights[line])
            if stamp < earliest:
                best, earliest = line, stamp
    return best, earliest


@inlined
def _vacate(layout: _LaidOut, stale_before: float, factors: Floats, distances: Floats) -> int:
    """Free a line, by dropping a stale microcluster or else by merging the closest two."""
    line, stamp = _stalest(layout.features)
    heir = DROPPED
    if stamp > stale_before:
        line, heir = _closest_pair(layout, distances)
        features.add(layout.features, heir, layout.features, line)
        _moved(layout, heir, factors)
    for earlier in range(len(layout.heirs)):
        if layout.heirs[earlier] == line:
            layout.heirs[earlier] = heir
    return line


@kernel
def _insert(layout: _LaidOut, rows: Features, scales: Floats, patience: float) -> None:
    held, factors, distances = layout.features, np.sqrt(scales), np.empty(len(layout.gaps))
    place = np.empty((1, layout.places.shape[1]))
    for row in range(len(rows.weights)):
        for column in range(place.shape[1]):
            place[0, column] = rows.means[row, column] * factors[column]
        nearest.measure(layout.lanes, place, 0, distances)
        line = _least(distances)
        gap, boundary = distances[line], -1.0
        if held.weights[line] > 1:
            boundary = _BOUNDARY**2 * features.spread(held, line, scales) / held.weights[line]
        elif held.weights[line] == 1:  # it has no radius, so it reaches as far as its neighbour
            _neighbour(layout, line, distances)
            boundary = layout.gaps[line] if layout.gaps[line] < np.inf else 0.0
        if gap <= boundary:
            features.add(held, line, rows, row)
        else:
            line = _vacate(layout, rows.means[row, place.shape[1]] - patience, factors, distances)
            features.copy(held, line, rows, row)
        _moved(layout, line, factors)


@kernel
def _lay_out(layout: _LaidOut, scales: Floats) -> None:
    factors = np.sqrt(scales)
    for line in range(len(layout.gaps)):
        _moved(layout, line, factors)


@stateful("microclusters")
class Microclusters:
    """Points should be given as offsets from somewhere near them, with their time last.

    A restore may change their number, which a live edit of the clusters leaves as it was.
    """

    features: Annotated[Features, Field("features")]
    _gaps: Annotated[Floats, Field("gaps", shape=(None,))]
    """Which gaps are out of date decides which of the closest pair is merged into the other."""
    _scales: Annotated[Floats, Field("scales", shape=("columns",))]
    _layout: Annotated[_LaidOut, UNSAVED]

    def __init__(self, size: int, width: int) -> None:
        load_kernels(__name__)
        self.features, self._gaps, self._scales = Features.blank(size, width + 1), np.zeros(size), np.zeros(width + 1)
        self._arrange()

    @sizes
    def _sizes(self) -> dict[str, int]:
        return {"columns": len(self._scales)}

    @after_restore
    def _arrange(self) -> None:
        size, width = self.size, len(self._scales) - 1
        insist(len(self._gaps) == size > 1, "gaps")
        places, lanes = np.empty((size, width)), np.empty((width, size))
        self._layout = _LaidOut(self.features, places, lanes, self._gaps, np.full(size, DROPPED))
        _lay_out(self._layout._replace(gaps=np.empty(size)), self._scales)

    @property
    def size(self) -> int:
        return len(self.features.weights)

    @property
    def nbytes(self) -> int:
        return self.features.nbytes + 2 * self._layout.places.nbytes

    def insert(self, rows: Features, scales: Floats, patience: float) -> Ints:
        """Returns, for each line, the one that has its earlier rows now.

        A microcluster may be dropped once it has had no rows for `patience`. Scales that have changed only a little
        are passed over. The first rows of all are grouped by k-means.
        """
        layout, scales = self._layout, np.append(scales, 0.0)
        layout.heirs[:] = np.where(self.features.weights > 0, np.arange(len(layout.heirs)), DROPPED)
        is_first = not self.features.weights.any()
        if is_first:
            for mine, given in zip(self.features, kmeans.refined(rows, scales, len(layout.heirs)), strict=True):
                mine[: len(given)] = given
        if is_first or (np.abs(scales - self._scales) > _WORTH_RESCALING * self._scales).any():
            _lay_out(layout, scales)
            self._scales = scales
        if not is_first:
            _insert(layout, rows, self._scales, patience)
        return layout.heirs
