"""What is kept of each series to draw it: the extremes of its stretches, so that thinning loses no spike."""

from typing import Annotated, NamedTuple

import numpy as np

from workbench.core.base.kernels import Floats, Floats2, Floats3, Ints, Ints2, inlined, kernel
from workbench.core.base.state import Field, after_restore, insist, record
from workbench.core.rows.batch import Batch, Stream
from workbench.core.rows.slots import rearranged
from workbench.core.rows.timeline import wall_seconds

_FEWEST_POINTS, _MOST_POINTS, _POINTS_IN_ALL = 16, 1024, 2**18
_X, _LEAST, _GREATEST, _EXPECTED, _LOW, _HIGH = range(6)
_SEEN, _HALVINGS = range(2)

LEAST_BYTES = 8 * (_HIGH + 1) * _FEWEST_POINTS


@record("series pictures")
class Pictures(NamedTuple):
    """The more series there are, the fewer points each has."""

    counts: Annotated[Ints2, Field("counts", shape=("series", 2), most=2**61)]
    points: Annotated[Floats3, Field("points", shape=("series", "points", _HIGH + 1))]

    @after_restore
    def _check(self) -> None:
        seen, halvings = self.counts.T
        insist((halvings < 60) & ((seen - 1) >> halvings < self.points.shape[1]), "counts")

    def of(self, series: int) -> Floats2:
        """The `points` of an `OverTime`."""
        seen, halvings = self.counts[series].tolist()
        return self.points[series, : ((seen - 1) >> halvings) + 1].copy()

    def rearranged(self, kept: Ints, room: int) -> "Pictures":
        width = points_for(room)
        _narrow(self, width)
        return Pictures(rearranged(self.counts, kept, room), rearranged(self.points[:, :width], kept, room))


def points_for(series: int) -> int:
    return min(_MOST_POINTS, max(_FEWEST_POINTS, _POINTS_IN_ALL >> (series - 1).bit_length()))


def no_pictures(series: int) -> Pictures:
    return Pictures(np.zeros((series, 2), np.int64), np.zeros((series, points_for(series), _HIGH + 1)))


def places(batch: Batch, stream: Stream, time: str | None) -> Floats:
    """Each row's x: its time, which may be NaN, or else its position."""
    return batch.position.astype(np.float64) if time is None else wall_seconds(batch, stream, time)


@inlined
def _join(into: Floats, later: Floats) -> None:
    into[_X], into[_EXPECTED] = later[_X], later[_EXPECTED]
    into[_LEAST], into[_GREATEST] = min(into[_LEAST], later[_LEAST]), max(into[_GREATEST], later[_GREATEST])
    into[_LOW], into[_HIGH] = np.fmin(into[_LOW], later[_LOW]), np.fmax(into[_HIGH], later[_HIGH])


@inlined
def _halve(pictures: Pictures, series: int) -> None:
    points, counts = pictures.points[series], pictures.counts[series]
    for at in range(((counts[_SEEN] - 1) >> counts[_HALVINGS]) + 1):
        if at % 2:
            _join(points[at // 2], points[at])
        else:
            for field in range(_HIGH + 1):
                points[at // 2, field] = points[at, field]
    counts[_HALVINGS] += 1


@kernel
def _narrow(pictures: Pictures, width: int) -> None:
    for series in range(len(pictures.counts)):
        while (pictures.counts[series, _SEEN] - 1) >> pictures.counts[series, _HALVINGS] >= width:
            _halve(pictures, series)


@kernel
def add(pictures: Pictures, series: Ints, x: Floats, values: Floats, bands: Floats2) -> None:
    """The first three columns of `bands` are the expected value, the low and the high."""
    point = np.empty(_HIGH + 1)
    for at in range(len(series)):
        if np.isnan(values[at]):
            continue
        counts = pictures.counts[series[at]]
        if counts[_SEEN] >> counts[_HALVINGS] == pictures.points.shape[1]:
            _halve(pictures, series[at])
        point[_X], point[_LEAST], point[_GREATEST] = x[at], values[at], values[at]
        point[_EXPECTED], point[_LOW], point[_HIGH] = bands[at, 0], bands[at, 1], bands[at, 2]
        into = pictures.points[series[at], counts[_SEEN] >> counts[_HALVINGS]]
        if counts[_SEEN] & (1 << counts[_HALVINGS]) - 1:
            _join(into, point)
        else:
            for field in range(_HIGH + 1):
                into[field] = point[field]
        counts[_SEEN] += 1
