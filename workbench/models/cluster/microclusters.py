"""CluStream's online part (Aggarwal, Han, Wang and Yu, 2003): a fixed number of microclusters, with time statistics.

A row's time is its record's number. It is kept as one more column of the features, which has no scale, so the mean
and the spread of a microcluster's times add and subtract with the rest.
"""

from typing import NamedTuple

import numpy as np

from workbench.core.base.kernels import Floats, Floats2, Ints, inlined, kernel
from workbench.models.cluster import features, kmeans, nearest
from workbench.models.cluster.features import Features

DROPPED = -1

_BOUNDARY = 2.0
"""A microcluster takes in a point that is within this many of its radii."""

_RECENT_DEVIATIONS = 2.0
"""A microcluster's latest rows are taken to have come this many deviations after the mean of its times."""

_WORTH_RESCALING = 0.1


class Slots(NamedTuple):
    """A slot is free while its weight is 0. `places` and `lanes` have each mean, scaled; a free one is infinitely far.

    `gaps` has each one's squared distance to its nearest neighbour when that was last measured, or -1 if it has moved
    since. So the least gap is never more than that of the closest pair. `heirs` has, for the microcluster that was in
    each slot when they were last collected, the slot that has its rows now.
    """

    features: Features
    places: Floats2
    lanes: Floats2
    gaps: Floats
    heirs: Ints


@inlined
def _least(values: Floats) -> int:
    """The first of the least. Two passes in vector instructions are quicker than one without."""
    least, best = kmeans.rank(np.inf), len(values) - 1
    for at in range(len(values)):
        least = min(least, kmeans.rank(values[at]))
    for at in range(len(values)):
        best = min(best, at if kmeans.rank(values[at]) == least else len(values))
    return best


@inlined
def _moved(slots: Slots, slot: int, factors: Floats) -> None:
    for column in range(slots.places.shape[1]):
        place = slots.features.means[slot, column] * factors[column] if slots.features.weights[slot] else np.inf
        slots.places[slot, column] = slots.lanes[column, slot] = place
    slots.gaps[slot] = -1.0


@inlined
def _neighbour(slots: Slots, slot: int, distances: Floats) -> int:
    nearest.measure(slots.lanes, slots.places, slot, distances)
    distances[slot] = np.inf
    neighbour = _least(distances)
    slots.gaps[slot] = distances[neighbour]
    return neighbour


@inlined
def _closest_pair(slots: Slots, distances: Floats) -> tuple[int, int]:
    """Only gaps that might be the least are measured again."""
    for slot in range(len(slots.gaps)):
        if slots.gaps[slot] < 0:
            _neighbour(slots, slot, distances)
    while True:
        slot = _least(slots.gaps)
        bound = slots.gaps[slot]
        neighbour = _neighbour(slots, slot, distances)
        if not slots.gaps[slot] > bound:
            return slot, neighbour


@inlined
def _stalest(held: Features) -> tuple[int, float]:
    """The microcluster whose latest rows came longest ago, and when. A free slot goes before any."""
    best, earliest, time = 0, np.inf, held.means.shape[1] - 1
    for slot in range(len(held.weights)):
        if not held.weights[slot]:
            return slot, -np.inf
        if held.means[slot, time] < earliest:
            stamp = held.means[slot, time] + _RECENT_DEVIATIONS * np.sqrt(held.squares[slot, time] / held.weights[slot])
            if stamp < earliest:
                best, earliest = slot, stamp
    return best, earliest


@inlined
def _vacate(slots: Slots, stale_before: float, factors: Floats, distances: Floats) -> int:
    """Free a slot, by dropping a stale microcluster or else by merging the closest two."""
    slot, stamp = _stalest(slots.features)
    heir = DROPPED
    if stamp > stale_before:
        slot, heir = _closest_pair(slots, distances)
        features.add(slots.features, heir, slots.features, slot)
        _moved(slots, heir, factors)
    for earlier in range(len(slots.heirs)):
        if slots.heirs[earlier] == slot:
            slots.heirs[earlier] = heir
    return slot


@kernel
def _insert(slots: Slots, rows: Features, scales: Floats, patience: float) -> None:
    held, factors, distances = slots.features, np.sqrt(scales), np.empty(len(slots.gaps))
    place = np.empty((1, slots.places.shape[1]))
    for row in range(len(rows.weights)):
        for column in range(place.shape[1]):
            place[0, column] = rows.means[row, column] * factors[column]
        nearest.measure(slots.lanes, place, 0, distances)
        slot = _least(distances)
        gap, boundary = distances[slot], -1.0
        if held.weights[slot] > 1:
            boundary = _BOUNDARY**2 * features.spread(held, slot, scales) / held.weights[slot]
        elif held.weights[slot] == 1:  # it has no radius, so it reaches as far as its neighbour
            _neighbour(slots, slot, distances)
            boundary = slots.gaps[slot] if slots.gaps[slot] < np.inf else 0.0
        if gap <= boundary:
            features.add(held, slot, rows, row)
        else:
            slot = _vacate(slots, rows.means[row, place.shape[1]] - patience, factors, distances)
            features.copy(held, slot, rows, row)
        _moved(slots, slot, factors)


@kernel
def _lay_out(slots: Slots, scales: Floats) -> None:
    factors = np.sqrt(scales)
    for slot in range(len(slots.gaps)):
        _moved(slots, slot, factors)


class Microclusters:
    """Points should be given as offsets from somewhere near them, with their time last."""

    def __init__(self, size: int, width: int) -> None:
        places, lanes = np.empty((size, width)), np.empty((width, size))
        self._slots = Slots(Features.blank(size, width + 1), places, lanes, np.empty(size), np.full(size, DROPPED))
        self.features = self._slots.features
        self._scales = np.zeros(width + 1)

    @property
    def nbytes(self) -> int:
        return self.features.nbytes + 2 * self._slots.places.nbytes

    def insert(self, rows: Features, scales: Floats, patience: float) -> Ints:
        """Returns, for each slot, the one that has its earlier rows now.

        A microcluster may be dropped once it has had no rows for `patience`. Scales that have changed only a little
        are passed over. The first rows of all are grouped by k-means.
        """
        slots, scales = self._slots, np.append(scales, 0.0)
        slots.heirs[:] = np.where(self.features.weights > 0, np.arange(len(slots.heirs)), DROPPED)
        is_first = not self.features.weights.any()
        if is_first:
            for mine, given in zip(self.features, kmeans.refined(rows, scales, len(slots.heirs)), strict=True):
                mine[: len(given)] = given
        if is_first or (np.abs(scales - self._scales) > _WORTH_RESCALING * self._scales).any():
            _lay_out(slots, scales)
            self._scales = scales
        if not is_first:
            _insert(slots, rows, self._scales, patience)
        return slots.heirs
