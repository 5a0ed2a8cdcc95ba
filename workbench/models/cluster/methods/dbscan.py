"""DBSCAN (Ester, Kriegel, Sander and Xu, 1996), afresh for each window as in the Stream Mill library."""

from dataclasses import dataclass
from functools import cached_property
from typing import Annotated

import numpy as np

from workbench.core.base.kernels import Floats, Floats2, Ints, load_kernels
from workbench.core.base.state import Field, after_restore, insist, record, stateful
from workbench.models.cluster.methods import features, kd_tree
from workbench.models.cluster.methods.clustering import NOISE, Clustering, ClusteringMethod
from workbench.models.cluster.methods.features import Features

_STEPS = (1.0, 1.2, 1.5, 2.0, 3.0)
_LARGE = 0.01
"""A cluster is large if its core has this share of the window."""

_CORE_SHARES = np.linspace(0.95, 0.5, 16)
_PEAKED = 0.6
"""A cluster has a peak if the median gap of its core is below this share of the squared radius."""
_WORTH_PARTING = 1.05


@record("dense clustering")
@dataclass(kw_only=True)
class DenseClustering(Clustering):
    """A point is in the cluster of its nearest core point, if that is within the radius."""

    radius: Annotated[float, Field("radius", least=0, most=1e154)]
    origin: Annotated[Floats, Field("origin", shape=("columns",))]
    core_clusters: Annotated[Ints, Field("core_clusters", shape=(None,), least=NOISE, below="clusters")]
    """The cluster of each point of the evidence that is a core point, and NOISE for the others."""

    reach = 1.0
    fewest_clusters = 0

    @after_restore
    def _check_cores(self) -> None:
        insist(len(self.core_clusters) == len(self.evidence.weights), "core_clusters")

    @cached_property
    def cores(self) -> kd_tree.KdTree:
        return kd_tree.tree_of(self._placed(self.evidence.means[self.core_clusters != NOISE]))

    @cached_property
    def _owners(self) -> Ints:
        """The cluster of each of the `cores`, and then NOISE."""
        return np.append(self.core_clusters[self.core_clusters != NOISE], NOISE)

    @property
    def nbytes(self) -> int:
        return super().nbytes + sum(part.nbytes for part in self.cores)

    def assign(self, points: Floats2) -> tuple[Ints, Floats]:
        gaps, cores = kd_tree.neighbours(self.cores, self._placed(points), 1)
        is_near = gaps <= self.radius**2
        with np.errstate(divide="ignore", invalid="ignore", over="ignore"):
            distances = np.sqrt(gaps) / self.radius
        # Whatever the rounding, a point is an outlier exactly if it is noise.
        distances = np.where(is_near, np.fmin(distances, 1), np.maximum(distances, np.nextafter(1, 2)))
        return np.where(is_near, self._owners[cores], NOISE), distances

    def _placed(self, points: Floats2) -> Floats2:
        return (points - self.origin) * np.sqrt(self.scales)


@stateful("dbscan")
class Dbscan(ClusteringMethod):
    """It keeps nothing from one window to the next. Without a `radius`, it derives one from each."""

    finds = DenseClustering

    def __init__(self, min_points: int, radius: float | None, *, scaled: bool, parts_peaks: bool = True) -> None:
        load_kernels(kd_tree.__name__)
        self._min_points, self._radius, self._scaled = min_points, radius, scaled
        self._parts_peaks = parts_peaks

    def learn(self, points: Floats2) -> DenseClustering:
        """There may be no points."""
        rows, width = Features.of(points.copy()), points.shape[1]
        origin, scales = np.zeros(width), np.ones(width)
        if self._scaled and len(points):
            origin, scales = rows.means[0], features.robust_scales(points)
        places = (points - origin) * np.sqrt(scales)
        gaps, _ = kd_tree.neighbours(kd_tree.tree_of(places), places, self._min_points)
        radius = self._radius or _natural_radius(places, gaps)
        if self._radius is None and self._parts_peaks and len(points) >= self._min_points:
            radius = _parting_radius(places, gaps, radius, self._min_points)
        is_core = gaps <= radius**2
        cores = kd_tree.tree_of(places[is_core])
        owners = np.append(kd_tree.components(cores, radius**2), NOISE)
        members = np.empty(len(points), np.int64)
        gaps, closest = kd_tree.neighbours(cores, places[~is_core], 1)
        members[is_core], members[~is_core] = owners[:-1], np.where(gaps <= radius**2, owners[closest], NOISE)
        weights, centres, _ = rows.grouped(members, owners.max() + 1)
        radii, core_clusters = np.full(len(centres), radius), np.where(is_core, members, NOISE)
        found = DenseClustering(
            centres, weights, scales, radii, rows, members, radius=radius, origin=origin, core_clusters=core_clusters
        )
        found.cores = cores
        return found


def _natural_radius(places: Floats2, gaps: Floats) -> float:
    """`gaps` has each point's squared distance to the furthest neighbour that it needs to be a core.

    At the knee, the fringes of clusters are still noise. So the radius is raised in steps, through the first stretch
    over which the number of large clusters holds steady, to just before two of them join.
    """
    radii, counts = _knee(np.sqrt(gaps[np.isfinite(gaps)])) * np.array(_STEPS), []
    for step, radius in enumerate(radii):
        owners = kd_tree.components(kd_tree.tree_of(places[gaps <= radius**2]), radius**2)
        counts.append(np.count_nonzero(np.bincount(owners) >= _LARGE * len(places)))
        if step > 1 and counts[-1] != counts[-2] == counts[-3]:
            return float(radii[step - 1])
    return float(radii[-1] if counts[-1] == counts[-2] > 1 or counts[-1] == counts[1] else radii[0])


def _parting_radius(places: Floats2, gaps: Floats, radius: float, min_points: int) -> float:
    """A lower radius, if that parts dense peaks whose fringes touch. An even shape that crumbles has no peaks.

    A radius scores the square roots of its clusters' sizes, so it gains by a split and loses by noise.
    """

    def score(square: float, peaked: float) -> float:
        core = gaps[gaps <= square]
        owners = kd_tree.components(kd_tree.tree_of(places[gaps <= square]), square)
        sizes, dense = np.bincount(owners), np.bincount(owners, core <= peaked * square)
        return float(np.sqrt(sizes[(sizes >= min_points) & (2 * dense >= sizes)]).sum())

    best = _WORTH_PARTING * score(radius**2, 1.0)
    for square in np.quantile(gaps, _CORE_SHARES).tolist():
        if 0 < square < radius**2 and (its := score(square, _PEAKED)) > best:
            best, radius = its, square**0.5
    return radius


def _knee(distances: Floats) -> float:
    """Where the sorted distances turn upwards, which the paper finds by eye.

    That is where they lie furthest below their chord, once the hundredth that is most isolated has been set aside.
    """
    if not len(distances):
        return 0.0
    curve = np.sort(distances)[: len(distances) - len(distances) // 100]
    below = np.linspace(curve[0], curve[-1], len(curve)) - curve
    return float(curve[len(curve) - 1 - below[::-1].argmax()] * (1 + 1e-9))
