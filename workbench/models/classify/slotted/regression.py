"""Least squares on columns of numbers over a window of rows, with a model in each slot."""

from typing import Annotated, NamedTuple

import numpy as np
import pyarrow as pa

from workbench.core.base.kernels import Codes, Codes2, Floats, Floats2, Floats3, Ints, Ints2, kernel
from workbench.core.base.state import Field, after_restore, insist, record, stateful
from workbench.core.box.box import total_bytes
from workbench.core.box.views import Table, View
from workbench.core.rows.ragged import ROOM, START, USED, Lines, Ragged, enlarge, make_room
from workbench.core.rows.slots import rearranged
from workbench.core.rows.vocabulary import MISSING
from workbench.models.classify import least_squares, wild_values
from workbench.models.classify.examples import Encoder
from workbench.models.classify.least_squares import BASE, BLOCK, COUNTED, PIVOT, Factors, TermLayout
from workbench.models.classify.regression_learner import BLOCKS
from workbench.models.classify.slotted.method import ASK, LEARN, Extremes, RowExtent, SlotLearner, Steps
from workbench.models.classify.wild_values import DEPTH, FEWEST

_TRIANGLES = 2 * (BLOCKS + 2)


@record("slot linear models")
class _Models(NamedTuple):
    """Every number has a term for being missing, which changes nothing while it is all zeros."""

    back: Annotated[Floats3, Field("back", shape=("room", ...))]
    progress: Annotated[Ints2, Field("progress", shape=("room", ...), least=-1)]
    coefficients: Annotated[Floats2, Field("coefficients", shape=("room", ...))]
    means: Annotated[Floats2, Field("means", shape=("room", ...))]
    shifts: Annotated[Floats2, Field("shifts", shape=("room", ...))]
    has_shift: Annotated[Codes2, Field("has_shift", shape=("room", ...), most=1)]
    origin: Annotated[Ints, Field("origin", shape=("room",))]
    """The number of the first row that is kept."""


@kernel
def _screen_first_rows(numbers: Floats2, labels: Codes, shifts: Floats) -> bool:
    """Judge them by each other, as `GuardedRegression` does. Returns whether any was wild."""
    extremes, known = np.full((2, len(shifts), 2, DEPTH), -np.inf), np.zeros(len(shifts), np.int64)
    for row in range(len(labels)):
        for column in range(len(shifts) if labels[row] >= 0 else 0):
            wild_values.note(extremes, 0, column, numbers[row, column])
            known[column] += not np.isnan(numbers[row, column])
    smallest, found = np.full(len(shifts), np.inf), False
    for row in range(len(labels)):
        for column in range(len(shifts)):
            low, high = wild_values.range_of(extremes, column)
            if (
                labels[row] >= 0
                and known[column] >= FEWEST // 2
                and wild_values.is_wild(numbers[row, column], low, high)
            ):
                labels[row], numbers[row, -1], found = MISSING, np.nan, True
        for column in range(len(shifts)):
            if labels[row] >= 0 and numbers[row, column] < smallest[column]:
                smallest[column] = numbers[row, column]
    for column in range(len(shifts)):
        if found and smallest[column] < np.inf:
            shifts[column] = smallest[column]
    return found


@kernel
def _run(
    models: _Models,
    extremes: Extremes,
    history: Lines,
    fronts: Lines,
    extent: RowExtent,
    steps: Steps,
    first: int,
    out: Floats2,
) -> int:
    """Returns the step at which it stopped for a restock."""
    size, is_guarded, window, slide = models.back.shape[1], extremes.shape[2] > 0, extent.window, extent.slide
    offsets, span, no_ranks = np.arange(1, size, 2), np.empty(2, np.int64), np.empty((1, 0), np.int32)
    for row in range(first, len(out)):
        slot, line = steps.slots[row], steps.numbers[row : row + 1]
        seen = models.origin[slot] + history.spans[slot, USED]
        span[1] = stop = seen - seen % slide
        span[0] = max(stop - window, 0) if window else 0
        if span[0] and not fronts.spans[slot, ROOM] and not enlarge(fronts, slot, _TRIANGLES):
            return row
        if steps.roles[row] & LEARN:
            needed = 0 if is_guarded and stop < FEWEST else span[0] if window else stop
            dropped = make_room(history, slot, needed - models.origin[slot])
            if dropped < 0:
                return row
            models.origin[slot] += dropped

        start, room, origin = fronts.spans[slot, START], fronts.spans[slot, ROOM], models.origin[slot]
        front = fronts.floats[start : start + room].reshape(room, size, size)
        factors = Factors(
            front, models.back[slot], models.progress[slot], models.coefficients[slot], models.means[slot]
        )
        start, end = history.spans[slot, START], history.spans[slot, START] + history.spans[slot, USED]
        terms, rows = TermLayout(offsets, models.shifts[slot]), (history.floats[start:], no_ranks, history.tags[start:])
        if steps.roles[row] & ASK:
            spans = (span[:1], span[1:])
            out[row, 0] = least_squares.run(factors, terms, rows, origin, (line, no_ranks), spans, is_guarded)[0, 0]
        if not steps.roles[row] & LEARN:
            continue

        if is_guarded and wild_values.screen(extremes[slot], line, steps.labels[row : row + 1], seen)[0]:
            line[0, -1] = np.nan
        history.tags[end], history.spans[slot, USED] = MISSING if np.isnan(line[0, -1]) else 0, end + 1 - start
        for column in range(line.shape[1]):
            history.floats[end, column] = line[0, column]
            if history.tags[end] >= 0 and not models.has_shift[slot, column] and not np.isnan(line[0, column]):
                terms.shifts[column], models.has_shift[slot, column] = line[0, column], True
        if (seen + 1) % slide:
            continue
        if is_guarded and stop < FEWEST <= seen + 1 and _screen_first_rows(rows[0], rows[2][:FEWEST], terms.shifts):
            factors.back[:], factors.progress[:], factors.coefficients[:], factors.means[:] = 0, 0, 0, 0
        if not window:
            least_squares.count(factors, terms, rows, origin, seen + 1)
    return len(out)


@stateful("slot regression")
class SlotRegression(SlotLearner):
    """A slot gets its front once its window has begun to move."""

    _models: Annotated[_Models, Field("models")]
    _extremes: Annotated[Extremes, Field("extremes", shape=("room", ...))]
    _history: Annotated[Ragged, Field("history")]
    _fronts: Annotated[Ragged, Field("fronts")]

    def __init__(self, encoder: Encoder, extent: RowExtent, *, is_guarded: bool) -> None:
        super().__init__(encoder)
        columns, self._extent = len(encoder.number_columns) + 1, extent
        size, shifts = 2 * columns, (np.zeros((1, columns)), np.zeros((1, columns), np.int32))
        factors = (np.zeros((1, size, size)), np.zeros((1, 7), np.int64), np.zeros((1, size)), np.zeros((1, size)))
        self._models = _Models(*factors, *shifts, np.zeros(1, np.int64))
        self._extremes = np.full((1, 2, columns if is_guarded else 0, 2, DEPTH), -np.inf)
        self._history, self._fronts = Ragged(columns), Ragged(size * size)

    @after_restore
    def _check(self) -> None:
        models, (window, slide), room = self._models, self._extent, self._fronts.lines.spans[:, ROOM]
        insist(self._history.lines.ints.shape[1] == models.shifts.shape[1], "history")
        insist(self._fronts.lines.ints.shape[1] == models.back[0].size and not self._fronts.used.any(), "fronts")
        stop = (models.origin + self._history.used) // slide * slide
        first, (base, pivot, counted, block) = (
            np.maximum(stop - (window or stop), 0),
            models.progress.T[[BASE, PIVOT, COUNTED, BLOCK]],
        )
        insist((base >= 0) & (base <= np.minimum(pivot, first)) & (pivot <= counted) & (counted <= stop), "models")
        insist((pivot == 0) | ((block == (pivot - base) // (BLOCKS + 1) + 1) & (room > 0)), "models")
        insist(np.isin(room, (0, _TRIANGLES if window else 0)), "fronts")
        insist(
            models.origin <= np.where((stop < FEWEST) & (self._extremes.size > 0), 0, first if window else counted),
            "models",
        )

    @property
    def nbytes(self) -> int:
        return total_bytes(*self._models, self._extremes, self._history, self._fronts)

    @property
    def bytes_a_slot(self) -> int:
        return sum(it[:1].nbytes for it in (*self._models, self._extremes)) + 48

    @property
    def reckoned(self) -> int:
        return self._history.reckoned + self._fronts.reckoned

    def keep(self, kept: Ints, room: int) -> None:
        self._models = _Models._make(rearranged(it, kept, room) for it in self._models)
        self._extremes = rearranged(self._extremes, kept, room, -np.inf)
        self._history.keep(kept, room)
        self._fronts.keep(kept, room)

    def run(self, steps: Steps, classes: int) -> Floats2:
        out, done, own = np.full((len(steps.slots), 1), np.nan), 0, (self._models, self._extremes)
        while (done := _run(*own, self._history.lines, self._fronts.lines, self._extent, steps, done, out)) < len(out):
            self._history.restock()
            self._fronts.restock()
        return out

    def view(self, slot: int, classes: list[str]) -> View:
        """The fit that made the slot's last prediction."""
        coefficients, means, shifts = (it[slot, :-1].copy() for it in self._models[2:5])
        coefficients[0] += self._models.shifts[slot, -1] - coefficients[1::2] @ shifts
        coefficients[2::2] += coefficients[1::2] * shifts
        names = ["(intercept)", *(name + tail for name in self.encoder.number_columns for tail in ("", " is missing"))]
        shown = np.flatnonzero((means[0] > 0) & ((means != 0) | (np.arange(len(names)) % 2 == 1)))
        terms = pa.array(names, pa.string()).take(shown)
        return Table("Coefficients", pa.record_batch({"term": terms, "coefficient": coefficients[shown]}))
