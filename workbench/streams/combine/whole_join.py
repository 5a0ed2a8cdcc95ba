"""Joining a stream to the whole of a table that ends.

The table is sorted by a hash of its key, and each row of the stream finds its partners by binary search. If the table
is too large for memory, both sides are sorted by that hash on disk and joined in step, and the pairs are sorted back
into the stream's order. So the result does not depend on which way is taken.
"""

from collections.abc import Iterator, Sequence
from typing import Annotated, Literal, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from workbench.core.base.errors import BoxError
from workbench.core.base.figures import size
from workbench.core.base.kernels import Ints
from workbench.core.base.state import UNSAVED, Field, stateful
from workbench.core.history import held_rows
from workbench.core.history.held_rows import HeldRows
from workbench.core.history.sorting import ExternalSort, aligned, in_pieces, key_of, keyed, unkeyed
from workbench.core.rows.batch import Batch, Stream, concatenate, no_rows
from workbench.core.rows.columns import BEFORE_ALL_TIME
from workbench.core.rows.hashes import hashed
from workbench.core.rows.keys import key_texts
from workbench.core.rows.timeline import time_column, times_of

MAX_BYTES = 2_000_000_000

_BUDGETS_IN_MEMORY = 4
_MOST_PAIRS = 65_536
_OWN = pa.schema(
    {"hash": pa.float64(), "turn": pa.int64(), "number": pa.int64(), "time": pa.int64(), "key": pa.string()}
)
_HASH, _TURN, _NUMBER, _TIME, _KEY = range(len(_OWN))


class JoinInput(NamedTuple):
    """`columns` are those that the pairs have of it."""

    stream: Stream
    key: Sequence[str]
    columns: Sequence[str]


@stateful("whole join")
class WholeJoin:
    """Side 0 is the left, and 1 the right. All of the side that is the `table` must come first.

    With `latest`, the table is the right, and a row's partner is the last that came no later by time or by row, or
    simply the last. If there is an `ambiguity`, that is the error for a key that repeats on both sides.
    """

    taken: Annotated[tuple[int, int], Field("taken")]
    paired: Annotated[list[list[Ints]], UNSAVED]
    """The numbers of the left and the right rows of the newest pairs. The owner takes them out after every step."""
    _held: Annotated[tuple[HeldRows, HeldRows], Field("held")]
    _index: Annotated["_Index | None", UNSAVED]

    def __init__(
        self,
        sides: tuple[JoinInput, JoinInput],
        table: int,
        schema: pa.Schema,
        *,
        latest: Literal["time", "row", "last"] | None,
        is_timed: bool,
        ambiguity: str,
    ) -> None:
        self.paired = []
        self._sides, self._table, self._schema = sides, table, schema
        self._latest, self._is_timed, self._ambiguity = latest, is_timed, ambiguity
        self._schemas = [pa.schema([*_OWN, *map(it.stream.schema.field, it.columns)]) for it in sides]
        self._held = (HeldRows(Stream(self._schemas[0])), HeldRows(Stream(self._schemas[1])))
        self.taken, self._index = (0, 0), None

    @property
    def nbytes(self) -> int:
        return sum(held.nbytes for held in self._held) + (self._index.nbytes if self._index else 0)

    @property
    def held_from(self) -> int | None:
        return self._held[1 - self._table].first_position

    def add(self, side: int, batch: Batch) -> Iterator[Batch]:
        rows, table = self._prepared(side, batch), self._held[self._table]
        can_wait = not self._sides[1 - self._table].stream.is_open_ended
        if side == self._table:
            table.add(rows)
            if not can_wait and table.size > MAX_BYTES:
                name = self._sides[side].stream.name
                raise BoxError(f"it would have to keep over {size(MAX_BYTES)} of {name}; set a window", "window")
        elif self._held[side].rows or (can_wait and table.size > _BUDGETS_IN_MEMORY * held_rows.BUDGET):
            self._held[side].add(rows)
        else:
            self._index = self._index or self._indexed(self._table, list(table))
            yield from (self._joined(ends) for ends in self._index.pairs(rows, side))

    def finish(self) -> Iterator[Batch | None]:
        """The pairs that had to wait. None stands for a step of work that gives none."""
        if self._held[1 - self._table].rows:
            with ExternalSort() as pairs:
                yield from self._join_on_disk(pairs)
                yield from (unkeyed(piece, self._schema) for piece in pairs.merged())
        self.clear()

    def clear(self) -> None:
        self._index = None
        for held in self._held:
            held.clear()

    def _join_on_disk(self, pairs: ExternalSort) -> Iterator[None]:
        """Only one key's rows of the smaller side need be in memory at once."""
        built = 1 if self._latest or self._held[1].size <= self._held[0].size else 0
        keys = 2 if self._latest else 1
        with ExternalSort(keys) as build, ExternalSort(keys) as probe:
            for side, sort in ((built, build), (1 - built, probe)):
                for batch in in_pieces(self._held[side].drain()):
                    sort.add(batch)
                    yield None
            carried: list[Batch] = []
            for parts in aligned([build.merged(), probe.merged()], keys):
                index = self._indexed(built, [*carried, parts[0]] if 0 in parts else carried)
                for ends in index.pairs(parts[1], 1 - built) if 1 in parts else ():
                    stream = ends[1 - self._table]
                    pairs.add(keyed(self._joined(ends), key_of(stream, _NUMBER)))
                    yield None
                carried = [index.unfinished()]
                yield None

    def _prepared(self, side: int, batch: Batch) -> Batch:
        """Rows that can have a partner, with the columns of `_OWN` first."""
        stream, key, columns = self._sides[side]
        numbers = np.arange(self.taken[side], self.taken[side] + len(batch))
        self.taken = (self.taken[0] + len(batch) * (1 - side), self.taken[1] + len(batch) * side)
        times = times_of(batch, time_column(stream)) if self._is_timed else np.zeros(len(batch), np.int64)
        turns = times if self._latest == "time" else batch.position if self._latest == "row" else np.zeros_like(times)
        texts = key_texts(batch.rows, key)
        arrays = [hashed(texts), turns, numbers, times, texts, *batch.rows.select(columns).columns]
        rows = Batch(pa.record_batch(arrays, schema=self._schemas[side]), batch.position, source_row=batch.source_row)
        can_match = np.asarray(texts.is_valid()) & (turns != BEFORE_ALL_TIME)
        return rows if can_match.all() else rows.keep(can_match)

    def _indexed(self, side: int, parts: list[Batch]) -> "_Index":
        none = Batch(no_rows(self._schemas[side]), np.empty(0, np.int64))
        return _Index(concatenate(parts or [none]), bool(self._latest), self._ambiguity)

    def _joined(self, ends: tuple[Batch, Batch]) -> Batch:
        """Pairs have the positions of the stream's rows, and the time of their later row."""
        self.paired.append([key_of(end, _NUMBER) for end in ends])
        columns = [column for end in ends for column in end.rows.columns[len(_OWN) :]]
        time = np.maximum(*(key_of(end, _TIME) for end in ends)) if self._is_timed else None
        stream = ends[1 - self._table]
        rows = pa.record_batch(columns, schema=self._schema)
        return Batch(rows, stream.position, time=time, source_row=stream.source_row)


class _Index:
    """Rows in order of hash and turn. Keys that share a hash are told apart by their text."""

    def __init__(self, rows: Batch, is_latest: bool, ambiguity: str) -> None:
        hashes, turns = key_of(rows, _HASH), key_of(rows, _TURN)
        self._order = np.lexsort((turns, hashes)) if is_latest else np.argsort(hashes, kind="stable")
        self._rows, self._hashes, self._turns = rows, hashes[self._order], turns[self._order]
        self._is_latest, self._ambiguity = is_latest, ambiguity
        self._uses = np.zeros(len(rows) if ambiguity else 0, np.int64)

    @property
    def nbytes(self) -> int:
        return self._rows.nbytes + self._order.nbytes + self._hashes.nbytes + self._turns.nbytes

    def pairs(self, probes: Batch, side: int) -> Iterator[tuple[Batch, Batch]]:
        """The left and the right rows of each pair, in the order of the `probes`, which are of this `side`."""
        first, stop = (self._hashes.searchsorted(key_of(probes, _HASH), end) for end in ("left", "right"))
        if self._is_latest:
            partner = self._latest(probes, first, stop)
            first, stop = partner, partner + (partner >= first)
        ends = np.cumsum(stop - first)
        for done in range(0, int(ends[-1]) if len(ends) else 0, _MOST_PAIRS):
            pair = np.arange(done, min(done + _MOST_PAIRS, ends[-1]))
            own = ends.searchsorted(pair, "right")
            partner = stop[own] - (ends[own] - pair)
            is_equal = self._are_equal(probes, own, partner)
            own, partner = own[is_equal], partner[is_equal]
            if self._ambiguity:
                self._refuse_many_to_many(partner[partner > first[own]])
            both = _taken(probes, own), _taken(self._rows, self._order[partner])
            yield both[::-1] if side else both

    def unfinished(self) -> Batch:
        """The rows that a later probe may need, if probes come in order: some of those with the last hash."""
        rows = _taken(self._rows, self._order[self._hashes.searchsorted(self._hashes[-1:]).sum() :])
        if not self._is_latest:
            return rows
        codes = rows.rows.column(_KEY).dictionary_encode().indices.to_numpy()
        return _taken(rows, np.sort(len(rows) - 1 - np.unique(codes[::-1], return_index=True)[1]))

    def _latest(self, probes: Batch, first: Ints, stop: Ints) -> Ints:
        """Each probe's partner, or a place before `first` if it has none."""
        low, high, turns = first.copy(), stop.copy(), key_of(probes, _TURN)
        while len(at := np.flatnonzero(low < high)):
            middle = (low[at] + high[at]) // 2
            is_later = self._turns[middle] > turns[at]
            low[at], high[at] = np.where(is_later, low[at], middle + 1), np.where(is_later, middle, high[at])
        partner, at = low - 1, np.arange(len(probes))
        while len(at := at[partner[at] >= first[at]]):
            at = at[~self._are_equal(probes, at, partner[at])]
            partner[at] -= 1
        return partner

    def _are_equal(self, probes: Batch, own: Ints, partner: Ints) -> np.ndarray:
        theirs = self._rows.rows.column(_KEY).take(self._order[partner])
        return np.asarray(pc.equal(probes.rows.column(_KEY).take(own), theirs))

    def _refuse_many_to_many(self, partners: Ints) -> None:
        """`partners` are those that are not the first of their probe."""
        np.add.at(self._uses, partners, 1)
        if (self._uses[partners] > 1).any():
            raise BoxError(self._ambiguity, "key")


def _taken(batch: Batch, rows: Ints) -> Batch:
    return batch.derived(batch.rows.take(rows), rows)
