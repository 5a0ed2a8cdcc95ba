"""Naive Bayes over a window of rows, with a model in each slot."""

from typing import Annotated, Any, NamedTuple

import numpy as np
import pyarrow as pa

from workbench.core.base.kernels import (
    Codes2,
    Floats2,
    Floats3,
    Floats4,
    Index,
    Ints,
    Ints2,
    inlined,
    kernel,
)
from workbench.core.base.state import Field, after_restore, insist, record, stateful, within
from workbench.core.box.box import total_bytes
from workbench.core.box.views import Table, View
from workbench.core.rows.ragged import ROOM, START, USED, Lines, Ragged, enlarge, make_room
from workbench.core.rows.slots import rearranged
from workbench.models.classify import bayes_bins
from workbench.models.classify.bayes_bins import KEY_BITS, Bins, entry_for, key_of
from workbench.models.classify.examples import Encoder
from workbench.models.classify.naive_bayes import (
    Counts,
    Fit,
    advance,
    fit_gaussians,
    fit_normalisers,
    list_gaussians,
    next_choice,
    predict,
)
from workbench.models.classify.slotted.method import ASK, LEARN, RowExtent, SlotLearner, Steps

_ORIGIN, _LEARNT, _FORGOTTEN, _REFITTED, _NEXT_CHOICE = range(5)
_KEY, _TOTAL, _BY_CLASS = range(3)


@record("slot bayes models")
class _Models(NamedTuple):
    """What every slot has equally much of."""

    rows: Annotated[Floats2, Field("rows", shape=("room", "classes"), least=0)]
    with_column: Annotated[Floats3, Field("with_column", shape=("room", "classes", "category columns"), least=0)]
    moments: Annotated[Floats4, Field("moments", shape=("room", 4, "classes", "number columns"))]
    distinct: Annotated[Floats2, Field("distinct", shape=("room", "category columns"), least=0)]
    is_binned: Annotated[Codes2, Field("is_binned", shape=("room", ...), most=1)]
    progress: Annotated[Ints2, Field("progress", shape=("room", 5))]


@inlined
def _index(table: Lines, slot: int, first: int) -> None:
    """The tags of a slot's lines are its hash table."""
    start, stop = table.spans[slot, START], table.spans[slot, START] + table.spans[slot, ROOM]
    for line in range(start, stop):
        table.tags[line] = 0
    for line in range(first, table.spans[slot, USED]):
        at = entry_for(table.ints[start:stop, _KEY], table.tags[start:stop], table.ints[start + line, _KEY])
        table.tags[start + int(at)] = line


@kernel
def _index_all(table: Lines, first: int) -> None:
    for slot in range(len(table.spans)):
        _index(table, slot, first)


@inlined
def _has_room(table: Lines, slot: int, first: int, more: int) -> bool:
    used, room = max(table.spans[slot, USED], first), max(table.spans[slot, ROOM], 8)
    while 4 * (used + more) > 3 * room:
        room *= 2
    if room > table.spans[slot, ROOM]:
        if not enlarge(table, slot, room):
            return False
        table.spans[slot, USED] = used
        _index(table, slot, first)
    return True


@inlined
def _line_of(table: Lines, slot: int, bins: Bins, key: int, adds: bool) -> int:
    """-1 if there is none."""
    at = entry_for(bins.keys, bins.table, key)
    if adds and not bins.table[at]:
        bins.table[at], bins.keys[table.spans[slot, USED]] = table.spans[slot, USED], key
        table.spans[slot, USED] += 1
    return bins.table[at] if bins.table[at] else -1


@kernel
def _choose(table: Lines, slot: int, is_binned: Codes2, fit: Fit) -> None:
    """By a copy of the lines that are not those of categories."""
    start, used, found = table.spans[slot, START], table.spans[slot, USED], 0
    keys, totals, counts = np.empty(used, np.int64), np.empty(used), np.empty((used, len(fit.centre)))
    for line in range(start, start + used):
        if table.ints[line, _KEY] >= 0:
            keys[found], totals[found] = table.ints[line, _KEY], table.floats[line, _TOTAL]
            for label in range(counts.shape[1]):
                counts[found, label] = table.floats[line, _BY_CLASS + label]
            found += 1
    bins = Bins(keys[:found], counts[:found], totals[:found], table.tags, is_binned[slot])
    bayes_bins.choose(bins, fit.centre, fit.sharpness)


@kernel
def _run(
    models: _Models, history: Lines, table: Lines, extent: RowExtent, steps: Steps, first: int, out: Floats2
) -> int:
    """Returns the step at which it stopped for a restock. Each category is replaced by its line."""
    numbers, classes, no_firsts = steps.numbers, out.shape[1], steps.slots[:0]
    categories: Any = steps.categories
    columns, binnable = numbers.shape[1], models.is_binned.shape[1]
    gaussian, priors, gaussians = (
        np.empty((2, classes, columns)),
        np.empty((2, classes)),
        np.empty(columns + 1, np.int64),
    )
    fit, no_lines = Fit(gaussian[0], gaussian[1], priors[0], priors[1], gaussians), np.empty((0, 0), np.int32)
    work = bayes_bins.room_for_likelihoods(classes, columns)
    for row in range(first, len(out)):
        slot, learns = steps.slots[row], steps.roles[row] & LEARN > 0
        progress = models.progress[slot]
        if not _has_room(table, slot, max(binnable, 1), binnable + categories.shape[1]):
            return row
        if learns:
            dropped = make_room(history, slot, progress[_FORGOTTEN if extent.window else _LEARNT] - progress[_ORIGIN])
            if dropped < 0:
                return row
            progress[_ORIGIN] += dropped

        start, stop = table.spans[slot, START], table.spans[slot, START] + table.spans[slot, ROOM]
        totals, by_class = table.floats[start:stop, _TOTAL], table.floats[start:stop, _BY_CLASS:]
        bins = Bins(table.ints[start:stop, _KEY], by_class, totals, table.tags[start:stop], models.is_binned[slot])
        moments, of_columns = models.moments[slot], (models.with_column[slot], models.distinct[slot])
        counts = Counts(
            models.rows[slot], by_class.T, totals, *of_columns, moments[0], moments[1], moments[2], moments[3], bins
        )
        for column in range(binnable if learns else 0):
            if not np.isnan(numbers[row, column]):
                _line_of(table, slot, bins, key_of(column, numbers[row, column]), True)
        for place in range(categories.shape[1]):
            key = categories[row, place]
            categories[row, place] = _line_of(table, slot, bins, key, learns) if key else -1

        if steps.roles[row] & ASK:
            if binnable and progress[_LEARNT] >= progress[_NEXT_CHOICE]:
                list_gaussians(counts, fit, True)
                fit_gaussians(counts, fit, classes)
                _choose(table, slot, models.is_binned, fit)
                progress[_NEXT_CHOICE] = next_choice(progress[_LEARNT], progress[_FORGOTTEN])
            list_gaussians(counts, fit, False)
            fit_gaussians(counts, fit, classes)
            fit_normalisers(counts, fit)
            predict(counts, fit, (numbers, no_lines, categories), Index(row), work, out)
        if learns:
            start, end = history.spans[slot, START], history.spans[slot, START] + history.spans[slot, USED]
            for column in range(columns):
                history.floats[end, column] = numbers[row, column]
            for place in range(categories.shape[1]):
                history.ints[end, columns + place] = categories[row, place]
            history.tags[end], history.spans[slot, USED] = steps.labels[row], end + 1 - start
            seen = progress[_ORIGIN] + history.spans[slot, USED]
            if seen % extent.slide == 0:
                floats, ints = history.floats[start:, :columns], history.ints[start:, columns:]
                kept: Any = (floats, no_lines, ints, history.tags[start:])
                done = (progress[_LEARNT], progress[_FORGOTTEN], progress[_REFITTED])
                progress[_FORGOTTEN], progress[_REFITTED] = advance(
                    counts, kept, progress[_ORIGIN], extent.window, no_firsts, *done, seen
                )
                progress[_LEARNT] = seen
    return len(out)


@stateful("slot bayes")
class SlotBayes(SlotLearner):
    """A slot's `table` has a line for each column's total, and then one for each of its bins and categories."""

    _models: Annotated[_Models, Field("models")]
    _history: Annotated[Ragged, Field("history")]
    _table: Annotated[Ragged, Field("table")]

    def __init__(self, encoder: Encoder, extent: RowExtent, *, has_bins: bool) -> None:
        super().__init__(encoder)
        numbers, categories, self._extent = len(encoder.number_columns), len(encoder.category_columns), extent
        counts = map(np.zeros, [(1, 1), (1, 1, categories), (1, 4, 1, numbers), (1, categories)])
        is_binned = np.zeros((1, numbers if has_bins else 0), np.int32)
        self._models = _Models._make([*counts, is_binned, np.zeros((1, 5), np.int64)])
        self._history, self._table = Ragged(numbers + categories), Ragged(_BY_CLASS + 1)

    @after_restore
    def _check(self) -> None:
        models, history, table, numbers = self._models, self._history, self._table, len(self.encoder.number_columns)
        classes, binnable, room = models.rows.shape[1], models.is_binned.shape[1], table.lines.spans[:, ROOM]
        insist(history.lines.ints.shape[1] == len(self.encoder.columns), "history")
        insist(table.lines.ints.shape[1] == _BY_CLASS + classes, "table")
        origin, learnt, forgotten = models.progress.T[:3]
        insist((forgotten <= learnt) & (learnt <= origin + history.used), "models")
        insist(origin <= (forgotten if self._extent.window else learnt), "models")
        insist(self._extent.window or not forgotten.any(), "models")
        insist((room & room - 1 == 0) & (4 * table.used <= 3 * room), "table")
        insist((table.used >= max(binnable, 1)) | (room + history.used == 0), "table")
        keys = table.lines.ints[table.in_use()[0], _KEY]
        insist((keys <= 0) | (keys >> KEY_BITS < binnable), "table")
        places, slots = history.in_use()
        categories = history.lines.ints[places, numbers:]
        insist(
            within(history.lines.tags[places], -1, classes) and (categories < table.used[slots, None]).all(), "history"
        )
        _index_all(table.lines, max(binnable, 1))

    @property
    def nbytes(self) -> int:
        return total_bytes(*self._models, self._history, self._table)

    @property
    def bytes_a_slot(self) -> int:
        return sum(it[0].nbytes for it in self._models) + 48

    @property
    def reckoned(self) -> int:
        return self._history.reckoned + self._table.reckoned

    def keep(self, kept: Ints, room: int) -> None:
        self._models = _Models._make(rearranged(it, kept, room) for it in self._models)
        self._history.keep(kept, room)
        self._table.keep(kept, room)

    def run(self, steps: Steps, classes: int) -> Floats2:
        if more := classes - self._models.rows.shape[1]:
            rows, with_column, moments, *others = self._models
            wider = [
                np.pad(it, [(0, more * (at == axis)) for at in range(it.ndim)])
                for it, axis in ((rows, 1), (with_column, 1), (moments, 2))
            ]
            self._models = _Models._make([*wider, *others])
            self._table.widen(_BY_CLASS + classes)
        out, done, history, table = np.zeros((len(steps.slots), classes)), 0, self._history, self._table
        while (done := _run(self._models, history.lines, table.lines, self._extent, steps, done, out)) < len(out):
            history.restock()
            table.restock()
        return out

    def view(self, slot: int, classes: list[str]) -> View:
        rows, (n, mean) = self._models.rows[slot, : len(classes)], self._models.moments[slot, :2, : len(classes)]
        means = [pa.array(values.copy(), mask=known == 0) for known, values in zip(n.T, mean.T, strict=True)]
        names = ["class", "rows", *(f"mean {name}" for name in self.encoder.number_columns)]
        return Table(
            "Classes", pa.record_batch([pa.array(classes, pa.string()), rows.astype(np.int64), *means], names=names)
        )
