"""The rules of `identifiers.py` and `screen.py`, by which each slot judges its own first rows."""

from collections.abc import Sequence
from typing import Annotated

import numpy as np
import pyarrow as pa

from workbench.core.base.kernels import Codes, Ints, Ints2, Ints3, inlined, kernel
from workbench.core.base.state import Field, after_restore, insist, stateful
from workbench.core.rows.ragged import ROOM, START, USED, Lines, Ragged, make_room
from workbench.core.rows.slots import rearranged
from workbench.models.classify.examples import Encoder
from workbench.models.classify.screen import JUDGED_AT
from workbench.models.classify.slotted.method import LEARN, Steps
from workbench.models.identifiers import (
    ENOUGH,
    FEWEST_NUMBERS,
    FEWEST_TEXTS,
    REPEATS,
    STEPS_OF_ONE,
    WORDS_OF_FREE_TEXT,
    is_named_like_identifier,
    words_in,
)

_LEEWAY, _REPEATED, _KNOWN, _WORDS, _MARKS = range(5)
"""For each slot and column. While its _LEEWAY is above 0 it is left out, and each repeat takes 1 from that."""
_TOO_MANY = int(REPEATS * ENOUGH) + 1
"""With so many repeats, a column can never be left out. A fraction counts as so many."""
_NEVER, _UNLESS_FREE_TEXT, _IF_COUNTING, _ALWAYS = range(4)
"""When a column whose values hardly repeat is an identifier."""


@inlined
def _counts_up(firsts: Lines, start: int, stop: int, column: int) -> bool:
    steps = ones = 0
    before = -1
    for line in range(start, stop):
        if not np.isnan(firsts.floats[line, column]):
            if before >= 0:
                step = firsts.floats[line, column] - firsts.floats[before, column]
                if step <= 0:
                    return False
                steps += 1
                ones += step == 1 or step == firsts.ints[line, -1] - firsts.ints[before, -1]
            before = line
    return ones >= min(steps / 4, STEPS_OF_ONE)


@inlined
def _judge(firsts: Lines, start: int, stop: int, marks: Ints2, kinds: Codes, fewest: Ints) -> None:
    are_all_out = True
    for column in range(len(marks)):
        known, repeated, kind = marks[column, _KNOWN], marks[column, _REPEATED], kinds[column]
        is_out = kind != _NEVER and known >= fewest[column] and known - repeated >= (1 - REPEATS) * known
        if is_out and kind == _UNLESS_FREE_TEXT:
            is_out = marks[column, _WORDS] < WORDS_OF_FREE_TEXT * known
        if is_out and kind == _IF_COUNTING:
            is_out = _counts_up(firsts, start, stop, column)
        marks[column, _LEEWAY] = int(REPEATS * known) - repeated + 1 if is_out else 0
        are_all_out = are_all_out and marks[column, _LEEWAY] > 0
    for column in range(len(marks) if are_all_out else 0):
        marks[column, _LEEWAY] = 0


@inlined
def _watch(firsts: Lines, slot: int, marks: Ints2, kinds: Codes, steps: Steps, row: int, words: Ints2) -> None:
    start, used, numbers = firsts.spans[slot, START], firsts.spans[slot, USED], len(marks) - steps.categories.shape[1]
    for column in range(len(marks)):
        is_judged = used < ENOUGH and kinds[column] != _NEVER and marks[column, _REPEATED] < _TOO_MANY
        x = steps.numbers[row, column] + 0.0 if column < numbers else 0.0
        value = np.float64(x).view(np.int64) if column < numbers else steps.categories[row, column - numbers]
        if used < ENOUGH:
            firsts.ints[start + used, column] = value
        if np.isnan(x) or (column >= numbers and not value) or not (is_judged or marks[column, _LEEWAY] > 0):
            continue
        is_repeat = False
        for line in range(start, start + used):
            is_repeat |= firsts.ints[line, column] == value
        marks[column, _LEEWAY] = max(0, marks[column, _LEEWAY] - is_repeat)
        if is_judged:
            marks[column, _KNOWN] += 1
            marks[column, _REPEATED] += _TOO_MANY if x != np.rint(x) else int(is_repeat)
            marks[column, _WORDS] += words[row, column - numbers] if column >= numbers else 0


@inlined
def _file_last(firsts: Lines, slot: int, row_number: int) -> None:
    """The lines are kept in order of row, since they may have been shuffled."""
    start = firsts.spans[slot, START]
    line = start + firsts.spans[slot, USED]
    firsts.ints[line, -1] = row_number
    firsts.spans[slot, USED] += 1
    while line > start and firsts.ints[line - 1, -1] > row_number:
        for at in range(firsts.ints.shape[1]):
            firsts.ints[line, at], firsts.ints[line - 1, at] = firsts.ints[line - 1, at], firsts.ints[line, at]
        line -= 1


@kernel
def _screen(
    firsts: Lines,
    marks: Ints3,
    is_over: Codes,
    kinds: Codes,
    fewest: Ints,
    steps: Steps,
    rows: Ints,
    words: Ints2,
    first: int,
) -> int:
    """Make missing the values that are left out. Returns the step at which it stopped for a restock."""
    numbers = len(kinds) - steps.categories.shape[1]
    for row in range(first, len(rows)):
        slot = steps.slots[row]
        if is_over[slot]:
            continue
        if steps.roles[row] & LEARN:
            if firsts.spans[slot, USED] < ENOUGH and make_room(firsts, slot, 0) < 0:
                return row
            _watch(firsts, slot, marks[slot], kinds, steps, row, words)
            if firsts.spans[slot, USED] < ENOUGH:
                _file_last(firsts, slot, rows[row])
                start, used = firsts.spans[slot, START], firsts.spans[slot, USED]
                if used in JUDGED_AT:
                    _judge(firsts, start, start + used, marks[slot], kinds, fewest)
        is_over[slot] = True
        for column in range(len(kinds)):
            is_out, may_be = marks[slot, column, _LEEWAY] > 0, marks[slot, column, _REPEATED] < _TOO_MANY
            if is_out or (may_be and kinds[column] != _NEVER and firsts.spans[slot, USED] < ENOUGH):
                is_over[slot] = False
            if is_out and column < numbers:
                steps.numbers[row, column] = np.nan
            elif is_out:
                steps.categories[row, column - numbers] = 0
        if is_over[slot]:
            firsts.spans[slot, ROOM] = firsts.spans[slot, USED] = 0
    return len(rows)


@stateful("slot screen")
class SlotScreen:
    """A slot keeps its first rows only while a column is left out or may yet be."""

    firsts: Annotated[Ragged, Field("firsts")]
    _marks: Annotated[Ints3, Field("marks", shape=("room", ...))]
    _is_over: Annotated[Codes, Field("is_over", shape=("room",), most=1)]

    def __init__(self, encoder: Encoder) -> None:
        self._names, self._texts = [*encoder.number_columns, *encoder.category_columns], encoder.category_columns
        types, is_named = {it.name: it.type for it in encoder.fields}, list(map(is_named_like_identifier, self._names))
        unnamed = _NEVER if encoder.is_numeric else _IF_COUNTING
        kinds = [_ALWAYS if it else unnamed for it in is_named[: len(encoder.number_columns)]]
        kinds += [_UNLESS_FREE_TEXT if types[name] == pa.string() else _NEVER for name in self._texts]
        self._kinds = np.array(kinds, np.int32)
        self._fewest = np.where(is_named, 1, np.where(self._kinds == _UNLESS_FREE_TEXT, FEWEST_TEXTS, FEWEST_NUMBERS))
        self.firsts = Ragged(len(kinds) + 1)
        self._marks, self._is_over = np.zeros((1, len(kinds), _MARKS), np.int64), np.zeros(1, np.int32)

    @after_restore
    def _check(self) -> None:
        insist(self.firsts.lines.ints.shape[1] == len(self._kinds) + 1, "firsts")

    @property
    def nbytes(self) -> int:
        return self.firsts.nbytes + self._marks.nbytes + self._is_over.nbytes

    @property
    def bytes_a_slot(self) -> int:
        return self._marks[0].nbytes + 28

    def left_out(self, slots: Ints) -> list[str]:
        """By any of these slots."""
        return [self._names[at] for at in np.flatnonzero((self._marks[slots, :, _LEEWAY] > 0).any(axis=0))]

    def keep(self, kept: Ints, room: int) -> None:
        self._marks, self._is_over = rearranged(self._marks, kept, room), rearranged(self._is_over, kept, room)
        self.firsts.keep(kept, room)

    def screen(self, steps: Steps, rows: Ints, texts: Sequence[pa.Array]) -> None:
        """`texts` are the values of the steps' categories."""
        if self._is_over[steps.slots].all():
            return
        words, done = np.zeros(steps.categories.shape, np.int64), 0
        is_young = (self.firsts.used[steps.slots] < ENOUGH) & (self._is_over[steps.slots] == 0)
        for place, values in enumerate(texts):
            is_judged = is_young & (self._marks[steps.slots, place - len(texts), _REPEATED] < _TOO_MANY)
            distinct = values.filter(is_judged).fill_null("").dictionary_encode()
            words[is_judged, place] = words_in(distinct.dictionary)[distinct.indices.to_numpy()]
        own = (self._marks, self._is_over, self._kinds, self._fewest)
        while (done := _screen(self.firsts.lines, *own, steps, rows, words, done)) < len(rows):
            self.firsts.restock()
