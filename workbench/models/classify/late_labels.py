"""Labels that come after their rows: by a fixed delay, or on a stream of their own."""

from dataclasses import replace
from typing import Annotated

import numpy as np
import pyarrow as pa

from workbench.core.base.errors import BoxError
from workbench.core.base.figures import count
from workbench.core.base.kernels import Ints, Ints2, kernel
from workbench.core.base.state import AS_OPENED, UNSAVED, Field, after_restore, insist, stateful, within
from workbench.core.box.box import total_bytes
from workbench.core.rows.batch import Batch, Stream
from workbench.core.rows.columns import BEFORE_ALL_TIME
from workbench.core.rows.keys import Keys
from workbench.core.rows.tail import RowTail, Tail
from workbench.core.rows.timeline import require_time, time_column, times_of
from workbench.core.rows.windows import MAX_WINDOW, Extent, span_of
from workbench.models.classify.lessons import Lesson

_NOBODY, _ROW, _LABEL = range(3)


@stateful("waiting rows")
class _Waiting:
    """Recent rows, numbered from 0, with their weights and hidden times."""

    rows: Annotated[RowTail, Field("rows")]
    _weights: Annotated[Tail, Field("weights")]
    _times: Annotated[Tail, Field("times")]
    _is_weighted: Annotated[bool, Field("is_weighted")]

    def __init__(self, stream: Stream) -> None:
        self.rows, self._weights, self._times = RowTail(stream.schema), Tail(np.float64), Tail(np.int64)
        self._is_weighted, self._is_timed = False, stream.hidden_time is not None

    @after_restore
    def _check(self) -> None:
        span = first, stop = self.span
        insist(self.rows.first <= first and self.rows.stop == stop, "rows")
        insist((self._times.first, self._times.stop) == (span if self._is_timed else (0, 0)), "times")
        insist(within(self._weights.kept(), 0, np.inf), "weights")

    @property
    def span(self) -> tuple[int, int]:
        """The first and stop of the rows that it has."""
        return self._weights.first, self._weights.stop

    @property
    def nbytes(self) -> int:
        return total_bytes(self.rows, self._weights, self._times)

    def add(self, batch: Batch) -> None:
        self.rows.append(batch.rows)
        self._weights.append(batch.weights())
        self._is_weighted |= batch.weight is not None
        if batch.time is not None:
            self._times.append(batch.time)

    def take(self, rows: Ints, positions: Ints) -> Batch:
        weight = self._weights.kept()[rows - self._weights.first] if self._is_weighted else None
        time = self._times.kept()[rows - self._times.first] if self._is_timed else None
        return Batch(self.rows.take(rows), positions, weight=weight, time=time)

    def forget(self, before: int) -> None:
        for tail in (self.rows, self._weights, self._times):
            tail.forget(before)


@stateful("label delay")
class Delay:
    """A row is learnt once so many more have been predicted, or just before the first that is so much later."""

    _waiting: Annotated[_Waiting, Field("waiting")]
    _due: Annotated[Tail, Field("due")]
    """When each waiting row is to be learnt, on the clock."""
    _clock: Annotated[int, Field("clock", least=BEFORE_ALL_TIME)]
    """The latest time. A delay of rows has the row's number for its clock."""
    position: Annotated[int, Field("position")]

    def __init__(self, delay: Extent, stream: Stream) -> None:
        self._is_timed = isinstance(delay, str)
        if self._is_timed:
            require_time(stream, "delay")
        self._gap = span_of(delay) if isinstance(delay, str) else delay + 1
        self._column, self._waiting, self._due = time_column(stream), _Waiting(stream), Tail(np.int64)
        self._clock = BEFORE_ALL_TIME
        self.position = 0

    @after_restore
    def _check(self) -> None:
        due, now = self._due, self._clock if self._is_timed else self._due.stop
        insist((due.first, due.stop) == self._waiting.span, "due")
        insist(np.diff(due.kept(), append=now + self._gap) >= 0, "due")

    @property
    def nbytes(self) -> int:
        return total_bytes(self._waiting, self._due)

    def add(self, batch: Batch) -> Lesson:
        due, clock = self._due, self._due.stop + np.arange(len(batch))
        if self._is_timed:
            clock = np.maximum.accumulate(np.maximum(times_of(batch, self._column), self._clock))
            self._clock = int(clock.max(initial=self._clock))
        self._waiting.add(batch)
        due.append(clock + self._gap)
        after = np.searchsorted(due.kept(), clock, "right")
        self.position = max(self.position, batch.last_position)
        lesson = Lesson(self._release(np.repeat(batch.position, np.diff(after, prepend=0))), batch, after)
        if due.stop - due.first > MAX_WINDOW:
            raise BoxError(f"over {MAX_WINDOW:,} rows would wait for their labels; set a shorter delay", "delay")
        return lesson

    def rest(self) -> Batch:
        return self._release(np.full(len(self._due.kept()), self.position))

    def _release(self, positions: Ints) -> Batch:
        batch = self._waiting.take(self._due.first + np.arange(len(positions)), positions)
        self._due.forget(self._due.first + len(positions))
        self._waiting.forget(self._due.first)
        return batch


@kernel
def _pair(waiting: Ints2, keys: Ints, sides: Ints, seen: Ints, patience: int) -> Ints2:
    """For each key, `waiting` has a side and that side's number. Each pair is a row, a label and the rows so far."""
    pairs, found = np.empty((len(keys), 3), np.int64), 0
    for at in range(len(keys)):
        key, side, other = keys[at], sides[at], _ROW + _LABEL - sides[at]
        seen[side] += 1
        if key < 0:
            continue
        if waiting[key, 0] == other and seen[other] - waiting[key, 1] <= patience:
            pairs[found, side - _ROW], pairs[found, other - _ROW] = seen[side] - 1, waiting[key, 1]
            pairs[found, 2], waiting[key, 0] = seen[_ROW], _NOBODY
            found += 1
        else:
            waiting[key, 0], waiting[key, 1] = side, seen[side] - 1
    return pairs[:found]


@stateful("label matcher")
class Matcher:
    """Pairs a label with the latest row that has its key, or else the next. Each waits among the last `patience`.

    What it gives is numbered by the rows so far.
    """

    _keys: Annotated[Keys, Field("keys")]
    _rows: Annotated[_Waiting, Field("rows")]
    _labels: Annotated[RowTail, Field("labels")]
    _seen: Annotated[Ints, Field("seen", shape=AS_OPENED)]
    """How many of each side have come."""
    _matched: Annotated[int, Field("matched")]
    _waiting: Annotated[Ints2, UNSAVED]
    paired: Annotated[Ints, UNSAVED]
    """The rows that the last lesson learns, numbered from 0."""

    def __init__(self, rows: Stream, labels: Stream, key: list[str], target: str, patience: int) -> None:
        self._key, self._target, self._patience = key, labels.schema.field(target), patience
        self._keys, self._waiting = Keys(nulls_match=False), np.zeros((0, 2), np.int64)
        self._rows, self._labels = _Waiting(rows), RowTail(pa.schema([self._target]))
        self._seen, self._matched = np.zeros(3, np.int64), 0
        self.paired = np.zeros(0, np.int64)

    @property
    def _waiting_by_key(self) -> Annotated[Ints2, Field("waiting", shape=(None, 2))]:
        return self._waiting[: len(self._keys)]

    @_waiting_by_key.setter
    def _waiting_by_key(self, waiting: Ints2) -> None:
        self._waiting = waiting

    @after_restore
    def _check(self) -> None:
        (sides, numbers), (first, stop), labels = self._waiting.T, self._rows.span, self._labels
        insist(len(sides) == len(self._keys) and within(sides, _NOBODY, _LABEL + 1), "waiting")
        insist((sides == _NOBODY) | (numbers < self._seen[sides]), "waiting")
        insist(first <= max(self.oldest, 0) and stop == self.position, "rows")
        insist(labels.first <= max(labels.stop - self._patience, 0) and labels.stop == self._seen[_LABEL], "labels")

    @property
    def position(self) -> int:
        return int(self._seen[_ROW])

    @property
    def oldest(self) -> int:
        return self.position - self._patience

    @property
    def nbytes(self) -> int:
        return total_bytes(self._keys, self._waiting, self._rows, self._labels)

    @property
    def note(self) -> str:
        _, rows, labels = self._seen.tolist()
        return f"Matched {self._matched:,} of {count(labels, 'label')} to the {count(rows, 'row')}."

    def add(self, rows: Batch, labels: Batch) -> Lesson:
        labels = labels.keep(np.asarray(labels.rows.column(self._target.name).is_valid()))
        before, order = self.position, np.argsort(np.append(rows.position, labels.position), kind="stable")
        keys = np.append(self._keys.encode(rows.rows, self._key), self._keys.encode(labels.rows, self._key))
        if len(self._keys) > len(self._waiting):
            self._waiting = np.pad(self._waiting, ((0, len(self._keys) // 2 + len(keys)), (0, 0)))
        self._rows.add(rows)
        self._labels.append(labels.rows.select([self._target.name]))
        sides = np.where(order < len(rows), _ROW, _LABEL)
        self.paired, label, so_far = _pair(self._waiting, keys[order], sides, self._seen, self._patience).T
        learn, self._matched = self._rows.take(self.paired, so_far.copy()), self._matched + len(label)
        others = learn.rows.select([name for name in learn.rows.schema.names if name != self._target.name])
        learn = replace(learn, rows=others.append_column(self._target, self._labels.take(label).column(0)))
        self._forget()
        ask = rows.part(0).numbered_after(before)
        return Lesson(learn, ask, np.searchsorted(so_far, ask.position))

    def _forget(self) -> None:
        self._rows.forget(self.oldest)
        self._labels.forget(self._labels.stop - self._patience)
        if len(self._keys) > 3 * self._patience:
            sides, numbers = self._waiting_by_key.T
            self._keys.keep(kept := (sides != _NOBODY) & (self._seen[sides] - numbers <= self._patience))
            self._waiting = self._waiting[: len(kept)][kept]
