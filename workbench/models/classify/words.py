"""Free text, taken as words. Any learner can then use it, as it reaches the learner as a category.

The category is the class that the words suggest by multinomial Naive Bayes, and how strongly. It comes from the rows
before, so it gives nothing of a row's own label away.
"""

from collections.abc import Sequence
from dataclasses import replace
from typing import Annotated, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from workbench.core.base.kernels import Codes, Floats, Index, Ints, Offsets, Text, inlined, kernel
from workbench.core.base.state import Field, after_restore, insist, stateful
from workbench.core.rows.batch import Batch
from workbench.core.rows.columns import as_matrix, as_text, buffers_of
from workbench.core.rows.vocabulary import MISSING, Vocabulary
from workbench.models.classify.examples import MAX_CLASSES
from workbench.models.classify.lessons import Lesson
from workbench.models.identifiers import ENOUGH, is_free_text

CELLS = 1 << 20
"""A pair of a word and a class is counted in one of so many cells, by its hash."""
_JUDGED_AT = (24, 100, ENOUGH)
"""After so many values. A column that is once found not to be free text is not judged again."""
_STRENGTHS = ("faintly", "somewhat", "strongly", "surely")
_LOG_ODDS = (2.0, 5.0, 12.0)
"""Of the likeliest class against the next, at which each further strength begins."""
_BORROWED = 1000.0
"""Each class is given so many more words, spread as those of all classes are."""
_MOST_WORDS = 4_000_000
"""Once so many are counted, all counts are halved, so that old words fade."""
_LONG_NUMBER = 5
"""A number with so many digits is known only by how many it has."""
_MIXER = np.uint64(0x9E3779B97F4A7C15)
_HALVES = ("low", "high")
_LATEST, _IS_MIXED = 0, 1
"""The order of the classes: that of the latest row, and whether any has come again after another. Until one has, the
stream may be sorted by class, and a learner would draw wrong lessons from the strengths. So all are the greatest."""


class _Texts(NamedTuple):
    offsets: Offsets
    data: Text


@inlined
def _begins_ideograph(byte: int) -> bool:
    """The first of the three bytes of a Chinese or Japanese character."""
    return 0xE3 <= byte <= 0xE9


@inlined
def _is_in_word(byte: int) -> bool:
    return (byte > 127 and not _begins_ideograph(byte)) or 97 <= byte <= 122 or 48 <= byte <= 57


@inlined
def _next_word(data: Text, at: int, stop: int) -> tuple[np.uint64, int]:
    """The hash of a run of letters and digits, or of one other sign, and where it ends. It is 0 for a space."""
    code, first, digits, is_ideograph = np.uint64(0), at, 0, _begins_ideograph(data[at])
    while at < stop and (at < first + 3 if is_ideograph else _is_in_word(data[at])):
        code, digits, at = (code + np.uint64(data[at])) * _MIXER, digits + (data[at] <= 57), at + 1
    if at == first:
        return np.uint64(data[at]) if data[at] > 32 else np.uint64(0), at + 1
    return np.uint64(256 + digits) if _LONG_NUMBER <= digits == at - first else code, at


@inlined
def _cell(word: np.uint64, label: int) -> Index:
    """A word's cells for the classes lie side by side."""
    return (((word ^ word >> np.uint64(29)) * _MIXER >> np.uint64(32)) + Index(label)) & Index(CELLS - 1)


@inlined
def _count(counts: Codes, sizes: Ints, texts: _Texts, row: int, label: int) -> None:
    at, stop = int(np.int64(texts.offsets[row])), texts.offsets[row + 1]
    while at < stop:
        word, at = _next_word(texts.data, at, stop)
        if word:
            counts[_cell(word, label)] += 1
            sizes[label] += 1
    if sizes.sum() > _MOST_WORDS:
        for cell in range(len(counts)):
            counts[cell] >>= 1
        for each in range(len(sizes)):
            sizes[each] = (sizes[each] + 1) >> 1


@inlined
def _suggestion(counts: Codes, sizes: Ints, order: Ints, texts: _Texts, row: int, scores: Floats) -> int:
    """The likeliest class and its strength as one number, or MISSING if no word is known."""
    at, stop, known, total = int(np.int64(texts.offsets[row])), texts.offsets[row + 1], 0, sizes.sum()
    for label in range(len(sizes)):
        scores[label] = 0.0 if sizes[label] else -np.inf
    while at < stop:
        word, at = _next_word(texts.data, at, stop)
        times = 0
        for label in range(len(sizes)):
            times += counts[_cell(word, label)] if word and sizes[label] else 0
        if times:
            known += 1
            for label in range(len(sizes)):
                share = (counts[_cell(word, label)] + _BORROWED * times / total) / (sizes[label] + _BORROWED)
                scores[label] += np.log(share)
    if not known:
        return MISSING
    best, second, strength = int(np.argmax(scores)), -np.inf, 0
    for label in range(len(sizes)):
        second = second if label == best else max(second, scores[label])
    for least in _LOG_ODDS:
        strength += scores[best] - second >= least or not order[_IS_MIXED]
    return best * len(_STRENGTHS) + strength


@kernel
def _run(
    counts: Codes, sizes: Ints, order: Ints, learn: _Texts, labels: Codes, ask: _Texts, after: Ints
) -> tuple[Codes, Codes]:
    """The suggestion for each row to learn, before it is counted, and for each row asked, `after` so many are."""
    learnt, asked = np.empty(len(labels), np.int32), np.empty(len(after), np.int32)
    scores, done = np.empty(len(sizes)), 0
    for row in range(len(labels) + 1):
        while done < len(after) and after[done] <= row:
            asked[done], done = _suggestion(counts, sizes, order, ask, done, scores), done + 1
        if row < len(labels):
            learnt[row] = _suggestion(counts, sizes, order, learn, row, scores)
            if labels[row] >= 0:
                order[_IS_MIXED] |= labels[row] != order[_LATEST] and sizes[labels[row]] > 0
                order[_LATEST] = labels[row]
                _count(counts, sizes, learn, row, labels[row])
    return learnt, asked


@kernel
def _halves(amounts: Floats, sums: Floats) -> Codes:
    """Whether each amount is above the mean of those so far. `sums` has their number and their total."""
    labels = np.full(len(amounts), MISSING, np.int32)
    for row, amount in enumerate(amounts):
        if not np.isnan(amount):
            sums[0], sums[1] = sums[0] + 1, sums[1] + amount
            labels[row] = amount * sums[0] > sums[1]
    return labels


def _in_lower_case(values: pa.Array) -> _Texts:
    return _Texts(*buffers_of(pc.utf8_lower(as_text(values)).fill_null("")))


class WordCounts(NamedTuple):
    """The model of one column. `sizes` has the words of each of the `classes`."""

    counts: Codes
    sizes: Ints
    order: Ints
    classes: Sequence[str]

    def run(self, learn: pa.Array, labels: Codes, ask: pa.Array, after: Ints) -> list[pa.Array]:
        codes = _run(self.counts, self.sizes, self.order, _in_lower_case(learn), labels, _in_lower_case(ask), after)
        names = pa.array([f"{how} {label}" for label in self.classes for how in _STRENGTHS], pa.string())
        return [names.take(pa.array(each, mask=each < 0)) for each in codes]

    def suggestions(self, ask: pa.Array) -> pa.Array:
        return self.run(ask[:0], np.empty(0, np.int32), ask, np.zeros(len(ask), np.int64))[1]


@stateful("column of words")
class _TextColumn:
    """It is judged by its first values, and has counts while it seems to be free text."""

    _first: Annotated[list[str] | None, Field("first")]
    """None once it has been judged for the last time."""
    counts: Annotated[Codes, Field("counts", shape=(None,))]
    sizes: Annotated[Ints, Field("sizes", shape=(None,))]
    _order: Annotated[Ints, Field("order", shape=(2,))]

    def __init__(self) -> None:
        self._first, self.counts, self.sizes = [], np.zeros(0, np.int32), np.zeros(0, np.int64)
        self._order = np.zeros(2, np.int64)

    @after_restore
    def _check(self) -> None:
        insist(len(self.counts) in (0, CELLS), "counts")
        insist(len(self._first or ()) < ENOUGH, "first")

    @property
    def is_at_work(self) -> bool:
        return self._first is not None or len(self.counts) > 0

    def model(self, classes: Sequence[str]) -> WordCounts:
        self.sizes = np.append(self.sizes, np.zeros(len(classes) - len(self.sizes), np.int64))
        return WordCounts(self.counts, self.sizes, self._order, classes)

    def run(self, learn: pa.Array, labels: Codes, ask: pa.Array, after: Ints, classes: Sequence[str]) -> list[pa.Array]:
        """The values that a learner is to have in place of `learn` and `ask`, or none if they stay as they are."""
        parts, first, answered, verdicts = [], 0, 0, self._verdicts(learn)
        if not len(self.counts) and not any(is_free for _, is_free in verdicts):
            return []
        for stop, is_free in (*verdicts, (len(learn), None)):
            until = len(after) if is_free is None else int(np.searchsorted(after, stop))
            part = [learn[first:stop], ask[answered:until]]
            if len(self.counts):
                part = self.model(classes).run(part[0], labels[first:stop], part[1], after[answered:until] - first)
            parts.append(part)
            if is_free is not None and is_free != bool(len(self.counts)):
                self.counts, self.sizes = np.zeros(CELLS if is_free else 0, np.int32), np.zeros(0, np.int64)
            first, answered = stop, until
        return [pa.concat_arrays(each) for each in zip(*parts, strict=True)]

    def _verdicts(self, values: pa.Array) -> list[tuple[int, bool]]:
        """After how many of these rows it is judged, and whether it is then free text."""
        if (first := self._first) is None or values.null_count == len(values):
            return []
        before, rows = len(first), np.flatnonzero(values.is_valid())[: ENOUGH - len(first)]
        first += values.take(rows).to_pylist()
        verdicts = []
        for at in (at for at in _JUDGED_AT if before < at <= len(first)):
            verdicts.append((int(rows[at - before - 1]) + 1, is_free := is_free_text(pa.array(first[:at]))))
            if not is_free or at == ENOUGH:
                self._first = None
                break
        return verdicts


@stateful("words")
class Words:
    """For a target of amounts, the classes are whether it is above its mean."""

    _columns: Annotated[list[_TextColumn], Field("columns")]
    _classes: Annotated[Vocabulary, Field("classes")]
    _sums: Annotated[Floats, Field("sums", shape=(2,))]

    def __init__(self, columns: Sequence[pa.Field], target: str, *, is_for_amounts: bool) -> None:
        self._names = [column.name for column in columns if column.type == pa.string()]
        self._columns = [_TextColumn() for _ in self._names]
        self._target, self._is_for_amounts = target, is_for_amounts
        self._classes, self._sums = Vocabulary(MAX_CLASSES, None), np.zeros(2)

    @after_restore
    def _check(self) -> None:
        insist([len(column.sizes) <= len(self._class_names) for column in self._columns], "columns")

    @property
    def nbytes(self) -> int:
        return sum(column.counts.nbytes for column in self._columns)

    @property
    def _class_names(self) -> Sequence[str]:
        return _HALVES if self._is_for_amounts else self._classes.texts[:MAX_CLASSES]

    def models(self) -> dict[str, WordCounts]:
        """Of the columns that are free text."""
        pairs = zip(self._names, self._columns, strict=True)
        return {name: column.model(self._class_names) for name, column in pairs if len(column.counts)}

    def read(self, lesson: Lesson) -> Lesson:
        (learn, ask, after), is_tested_first = lesson, lesson.ask is lesson.learn
        if not any(column.is_at_work for column in self._columns):
            return lesson
        labels = self._labels(learn.rows)
        for name, column in zip(self._names, self._columns, strict=True):
            if column.is_at_work:
                texts = as_text(learn.rows.column(name))
                asked = (texts[:0], after[:0]) if is_tested_first else (as_text(ask.rows.column(name)), after)
                if values := column.run(texts, labels, *asked, self._class_names):
                    learn = _with_column(learn, name, values[0])
                    ask = learn if is_tested_first else _with_column(ask, name, values[1])
        return Lesson(learn, ask, after)

    def _labels(self, rows: pa.RecordBatch) -> Codes:
        if not len(rows):
            return np.empty(0, np.int32)
        if self._is_for_amounts:
            return _halves(as_matrix(rows, [self._target]).ravel(), self._sums)
        labels = self._classes.encode(as_text(rows.column(self._target)))
        return np.where(labels < MAX_CLASSES, labels, np.int32(MISSING))  # the learner is about to refuse so many


def _with_column(batch: Batch, name: str, values: pa.Array) -> Batch:
    return replace(batch, rows=batch.rows.set_column(batch.rows.schema.get_field_index(name), name, values))
