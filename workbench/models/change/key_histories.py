"""What a detector shows of each key."""

from dataclasses import replace
from typing import Annotated

import numpy as np
import pyarrow as pa

from workbench.core.base.figures import cell
from workbench.core.base.kernels import Floats, Floats2, Floats3, Ints, Ints2, inlined, kernel, load_kernels
from workbench.core.base.state import Field, stateful
from workbench.core.box.views import MOST_KEYS, ByKey, OverTime
from workbench.core.rows.batch import Batch, Stream
from workbench.core.rows.slots import Slots, rearranged
from workbench.models.change.detector import Detector
from workbench.models.series import pictures
from workbench.models.series.pictures import Pictures

_MARKS = 8
_VALUES, _CHANGES, _LAST_ROW = range(3)

BYTES_A_KEY = pictures.LEAST_BYTES + 8 * (3 * _MARKS + 5)


@stateful("key histories")
class KeyHistories:
    """Each key's series, by the column `time` or else by row, and its latest changes. Its owner gives the sizes."""

    _counts: Annotated[Ints2, Field("counts", shape=("series", _LAST_ROW + 1))]
    _marks: Annotated[Floats3, Field("marks", shape=("series", _MARKS, 3))]
    """A ring of changes, each with its x and the levels before and after. When it is full, they are kept spread out."""
    _pictures: Annotated[Pictures, Field("pictures")]

    def __init__(self, stream: Stream, time: str | None) -> None:
        self._stream, self._time, self._pictures = stream, time, pictures.no_pictures(1)
        self._counts, self._marks = np.zeros((1, _LAST_ROW + 1), np.int64), np.zeros((1, _MARKS, 3))

    @property
    def nbytes(self) -> int:
        return sum(it.nbytes for it in (self._counts, self._marks, *self._pictures))

    @property
    def most_values(self) -> int:
        return int(self._counts[:, _VALUES].max())

    @property
    def changed_keys(self) -> int:
        return int(np.count_nonzero(self._counts[:, _CHANGES]))

    def load(self) -> None:
        load_kernels(__name__, pictures.__name__)

    def rearrange(self, kept: Ints, room: int) -> None:
        self._counts, self._marks = rearranged(self._counts, kept, room), rearranged(self._marks, kept, room)
        self._pictures = self._pictures.rearranged(kept, room)

    def add(self, batch: Batch, slots: Ints, values: Floats, at: Ints, detector: Detector) -> None:
        """The detector has just found changes `at` these rows."""
        x = pictures.places(batch, self._stream, self._time)
        changes = np.column_stack((x[at], detector.before, detector.after))
        _count(self._counts, self._marks, slots, values, slots[at], batch.row_numbers[at], changes)
        if not detector.of_categories:
            drawn = np.where(np.isnan(x), np.nan, values)
            pictures.add(self._pictures, slots, x, drawn, np.full((len(x), 3), np.nan))

    def view(self, slots: Slots, column: str, *, is_drawn: bool) -> ByKey:
        """Keys with the most changes come first, and among those the latest to have changed."""
        counts = self._counts[: len(slots)]
        changed = np.flatnonzero(counts[:, _CHANGES])
        changed = changed[np.lexsort((-counts[changed, _LAST_ROW], -counts[changed, _CHANGES]))]
        worst = np.append(changed, np.flatnonzero(counts[:, _CHANGES] == 0)[:MOST_KEYS])[:MOST_KEYS]
        values, changes, last_rows = counts[worst].T
        _, before, after = self._marks[worst, (changes - 1) % _MARKS].T
        latest = [pa.array(it, mask=changes == 0) for it in (last_rows, before, after)]
        rows = pa.record_batch(
            [pa.array(slots.labels(worst), pa.string()), changes, *latest, values],
            [", ".join(slots.names), "changes", "last at row", "before", "after", "rows"],
        )
        views = tuple(self._series(slot, column) for slot in worst.tolist()) if is_drawn else ()
        return ByKey("Over time", rows, views, len(slots))

    def _series(self, slot: int, column: str) -> OverTime:
        changes = self._marks[slot, : min(_MARKS, self._counts[slot, _CHANGES])].tolist()
        marks = sorted((x, new, f"from {cell(old)} to {cell(new)}") for x, old, new in changes if not np.isnan(x))
        view = OverTime("Over time", column, self._time is not None, self._pictures.of(slot), marks=tuple(marks))
        return replace(view, marks_are="change", marked=int(self._counts[slot, _CHANGES]))


@inlined
def _make_room(marks: Floats2, place: int, newest: float) -> None:
    """Free this place, at the cost of the mark that leaves the shortest gap. The earliest always stays."""
    spare, shortest = place, np.inf
    for at in range(_MARKS):
        before, after = -np.inf, newest
        for other in range(_MARKS):
            if other != at and marks[other, 0] <= marks[at, 0]:
                before = max(before, marks[other, 0])
            elif other != at:
                after = min(after, marks[other, 0])
        if after - before < shortest:
            spare, shortest = at, after - before
    for field in range(3):
        marks[spare, field] = marks[place, field]


@kernel
def _count(
    counts: Ints2, marks: Floats3, slots: Ints, values: Floats, changed: Ints, rows: Ints, changes: Floats2
) -> None:
    for at, slot in enumerate(slots):
        counts[slot, _VALUES] += not np.isnan(values[at])
    for at, slot in enumerate(changed):
        if counts[slot, _CHANGES] >= _MARKS:
            _make_room(marks[slot], counts[slot, _CHANGES] % _MARKS, changes[at, 0])
        for field in range(3):
            marks[slot, counts[slot, _CHANGES] % _MARKS, field] = changes[at, field]
        counts[slot, _CHANGES] += 1
        counts[slot, _LAST_ROW] = rows[at]
