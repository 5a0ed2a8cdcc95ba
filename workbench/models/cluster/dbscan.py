"""The dbscan box (Ester, Kriegel, Sander and Xu, 1996), over a sliding window as in the Stream Mill library."""

from dataclasses import dataclass

import numpy as np

from workbench.core.base.kernels import Floats, Floats2, Ints, load_kernels
from workbench.core.box.box import Site
from workbench.core.box.params import param, window_param
from workbench.core.rows.windows import Extent, Windows
from workbench.models.cluster import features, kd_tree
from workbench.models.cluster.clusterer import Clusterer
from workbench.models.cluster.clustering import NOISE, Clustering
from workbench.models.cluster.features import Features
from workbench.models.cluster.params import (
    ColumnsParams,
    columns_param,
    ignore_param,
    is_scaled,
    radius_in_words,
    radius_param,
    radius_scale_param,
    slide_within,
    window_slide_param,
)

_USUAL_SLIDE = 1000

_STEPS = (1.0, 1.2, 1.5, 2.0, 3.0)
_LARGE = 0.01
"""A cluster is large if its core has this share of the window."""


@dataclass
class Dense(Clustering):
    """A point is in the cluster of its nearest core point, if that is within the radius."""

    radius: float
    origin: Floats
    cores: kd_tree.Tree
    owners: Ints
    """Of the core points, and then NOISE."""

    reach = 1.0

    @property
    def nbytes(self) -> int:
        return super().nbytes + sum(part.nbytes for part in self.cores)

    def assign(self, points: Floats2) -> tuple[Ints, Floats]:
        gaps, cores = kd_tree.neighbours(self.cores, (points - self.origin) * np.sqrt(self.scales), 1)
        is_near = gaps <= self.radius**2
        with np.errstate(divide="ignore", invalid="ignore", over="ignore"):
            distances = np.sqrt(gaps) / self.radius
        # Whatever the rounding, a point is an outlier exactly if it is noise.
        distances = np.where(is_near, np.fmin(distances, 1), np.maximum(distances, np.nextafter(1, 2)))
        return np.where(is_near, self.owners[cores], NOISE), distances


def dbscan(points: Floats2, min_points: int, radius: float | None, *, scaled: bool) -> Dense:
    rows, width = Features.of(points), points.shape[1]
    origin, scales = np.zeros(width), np.ones(width)
    if scaled and len(points):
        origin, scales = points[0], features.robust_scales(points)
    places = (points - origin) * np.sqrt(scales)
    gaps, _ = kd_tree.neighbours(kd_tree.tree_of(places), places, min_points)
    radius = radius or _natural_radius(places, gaps)
    is_core = gaps <= radius**2
    cores = kd_tree.tree_of(places[is_core])
    owners = np.append(kd_tree.components(cores, radius**2), NOISE)
    members = np.empty(len(points), np.int64)
    gaps, nearest = kd_tree.neighbours(cores, places[~is_core], 1)
    members[is_core], members[~is_core] = owners[:-1], np.where(gaps <= radius**2, owners[nearest], NOISE)
    weights, centres, _ = rows.grouped(members, owners.max() + 1)
    return Dense(centres, weights, scales, np.full(len(centres), radius), rows, members, radius, origin, cores, owners)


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


def _knee(distances: Floats) -> float:
    """Where the sorted distances turn upwards, which the paper finds by eye.

    That is where they lie furthest below their chord, once the hundredth that is most isolated has been set aside.
    """
    if not len(distances):
        return 0.0
    curve = np.sort(distances)[: len(distances) - len(distances) // 100]
    below = np.linspace(curve[0], curve[-1], len(curve)) - curve
    return float(curve[len(curve) - 1 - below[::-1].argmax()] * (1 + 1e-9))


class DbscanParams(ColumnsParams):
    radius: float | None = radius_param("Rows this close, or closer, are neighbours.")
    columns: list[str] | None = columns_param()
    ignore: list[str] = ignore_param()
    min_points: int = param(
        10, "A row with so many neighbours, itself among them, is at the core of a cluster.", least=1, most=10_000
    )
    window: Extent | None = window_param(5000, "How many recent rows to cluster.")
    slide: Extent | None = window_slide_param(_USUAL_SLIDE)
    scale: bool | None = radius_scale_param()


class Dbscan(Clusterer[DbscanParams]):
    """Finds dense clusters of any shape among the most recent rows, and marks noise.

    Core rows that are neighbours share a cluster, and any other row joins its nearest core neighbour. A row without
    one is noise: its cluster is -1, and it is an outlier. Each row is held until the end of its slide, and labelled by
    the window that ends there. Unless `radius` is set, it is derived from each window, and the summary gives it.
    """

    name = "dbscan"
    icon = "blur"
    params_model = DbscanParams
    keeps_window = labels_late = True
    reuses_numbers = False
    reach = Dense.reach

    def __init__(self, params: DbscanParams, site: Site) -> None:
        slide = slide_within(params.window, params.slide, _USUAL_SLIDE)
        windows = Windows(params.window, slide, site.inputs["rows"], repeats=False)
        super().__init__(params, site, windows, warm_up=0, scaled=is_scaled(params.scale, params.radius))

    def open(self) -> None:
        super().open()
        load_kernels(kd_tree.__name__)

    def update(self, first: int, stop: int) -> None:
        points = self.points.between(first, stop).copy()
        self.adopt(dbscan(points, self.params.min_points, self.params.radius, scaled=self.scaled))

    def work_per_row(self) -> int:
        each = 100 * (len(self.points.columns) + 4) * len(self.points.columns)
        return each + (200_000 + each * self.window_rows()) // (self.windows.every or _USUAL_SLIDE)

    def details(self) -> list[str]:
        assert isinstance(self.lineage.current, Dense)
        derived = ", derived from the window" * (self.params.radius is None)
        return [radius_in_words(self.lineage.current.radius, scaled=self.scaled) + derived]
