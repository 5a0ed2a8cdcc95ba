"""What a box shows. Views are immutable, so the engine thread can hand them to the window."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
from numpy.typing import ArrayLike

from workbench.core.kernels import Floats2, Ints


@dataclass(frozen=True)
class Table:
    """If it `is_result`, its first rows belong in the summary of a run."""

    title: str
    rows: pa.RecordBatch
    is_result: bool = False


@dataclass(frozen=True)
class Curves:
    """Fractions against a shared x. Each line is an array of (x, y)."""

    title: str
    x_label: str
    lines: Mapping[str, Floats2]


@dataclass(frozen=True)
class Scatter:
    """Points in the named columns, the group of each, and a centre for each group."""

    title: str
    columns: tuple[str, ...]
    points: Floats2
    groups: Ints
    centres: Floats2


View = Table | Curves | Scatter


class Series:
    """The history of a curve in bounded memory. When it is full, it is thinned to at most half, evenly in x."""

    def __init__(self, capacity: int = 2000) -> None:
        self._capacity = capacity
        self.points: Floats2 = np.empty((0, 2))
        """Replaced at each change and never altered, so it is safe to share."""

    def extend(self, x: ArrayLike, y: ArrayLike) -> None:
        points = np.concatenate((self.points, np.column_stack((x, y))))
        if len(points) > self._capacity:
            along = (points[:, 0] - points[0, 0]) / (points[-1, 0] - points[0, 0] or 1)
            _, first_in_bin = np.unique((along * (self._capacity // 2)).astype(np.int64), return_index=True)
            points = points[first_in_bin]
        self.points = points
