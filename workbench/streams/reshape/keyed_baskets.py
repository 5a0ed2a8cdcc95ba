"""Gathering the rows that share a key into a basket."""

from collections.abc import Iterator, Sequence
from itertools import chain
from typing import Annotated

import numpy as np
import pyarrow as pa

from workbench.core.base.errors import BoxError
from workbench.core.base.figures import size
from workbench.core.base.kernels import Ints
from workbench.core.base.state import UNSAVED, Field, after_restore, insist, stateful
from workbench.core.history import held_rows
from workbench.core.history.held_rows import NONE_HELD, HeldRows
from workbench.core.history.sorting import (
    ExternalSort,
    aligned,
    in_pieces,
    keyed,
    unkeyed,
)
from workbench.core.rows.batch import Batch, Stream, by_position, concatenate, numbered
from workbench.core.rows.columns import ITEMS, as_text
from workbench.core.rows.hashes import hashed
from workbench.core.rows.keys import key_texts

MAX_HELD_BYTES = 1_500_000_000


@stateful("keyed baskets", version=2, upgrade=lambda fields, _: fields | {"older": NONE_HELD})
class KeyedBaskets:
    """With `within`, baskets come in the order of their last rows, and otherwise at the end, in that of their first."""

    _held: Annotated[list[Batch], Field("held", schema=lambda self: self._schema)]
    _seen: Annotated[int, Field("seen")]
    _older: Annotated[HeldRows, Field("older")]
    """The rows before those that are held, if all wait for the end."""
    _held_bytes: Annotated[int, UNSAVED]

    def __init__(
        self, schema: pa.Schema, key: Sequence[str], item: str, passed: Sequence[str], within: int | None
    ) -> None:
        self._key, self._item, self._passed, self._within = key, item, passed, within
        self._schema = pa.schema(map(schema.field, dict.fromkeys([*passed, item])))
        self._held = []
        self._older = HeldRows(Stream(self._schema))
        self._seen = self._held_bytes = 0

    @property
    def nbytes(self) -> int:
        return self._held_bytes + self._older.nbytes

    @property
    def is_waiting(self) -> bool:
        return bool(self._held or self._older.rows)

    @after_restore
    def _measure(self) -> None:
        insist(all(map(len, self._held)), "held")
        self._held_bytes = sum(batch.nbytes for batch in self._held)

    def add(self, batch: Batch) -> list[pa.Array]:
        """The items and the passed columns of the baskets that are now complete."""
        if len(batch):
            self._held.append(numbered(batch.rows.select(self._schema.names), self._seen))
            self._seen, self._held_bytes = self._seen + len(batch), self._held_bytes + self._held[-1].nbytes
        if self._within is None and self._held_bytes > held_rows.BUDGET:
            self._older.add(self._release())
        if self._held_bytes > MAX_HELD_BYTES:
            raise BoxError(
                f"holds over {size(MAX_HELD_BYTES)} of baskets that may not be complete; set a lower within", "within"
            )
        return self._complete(self._release(), is_last=False).rows.columns if self._held and self._within else []

    def finish(self) -> Iterator[list[pa.Array]]:
        """Rows on disk are sorted by a hash of their key, and the baskets back into the order of their first rows."""
        newest = [self._release()] if self._held else []
        if not self._older.rows:
            yield from (piece.rows.columns for piece in in_pieces(self._complete(it, is_last=True) for it in newest))
            return
        with ExternalSort() as rows, ExternalSort() as baskets:
            for batch in chain(self._older.drain(), newest):
                rows.add(keyed(batch, hashed(key_texts(batch.rows, self._key))))
                yield []
            for parts in aligned([rows.merged()], 1, whole_ties=True):
                made = self._complete(by_position([unkeyed(parts[0], self._schema)]), is_last=True)
                baskets.add(keyed(made, made.position))
                yield []
            yield from (piece.rows.columns[1:] for piece in baskets.merged())

    def clear(self) -> None:
        self._older.clear()

    def _release(self) -> Batch:
        held, self._held, self._held_bytes = concatenate(self._held), [], 0
        return held

    def _complete(self, held: Batch, *, is_last: bool) -> Batch:
        """The complete baskets, each at the position of its first row. The rows of the others are held again."""
        keys = _codes([held.rows.column(name) for name in self._key])
        order = np.argsort(keys, kind="stable")
        begins = (np.diff(keys[order], prepend=-1) != 0) | (
            np.diff(held.position[order], prepend=0) > (self._within or np.inf)
        )
        first, last = order[begins], order[np.append(begins[1:], True)]
        basket = np.empty(len(held), np.int64)
        basket[order] = np.cumsum(begins) - 1
        is_complete = (held.position[last] + (self._within or 0) <= self._seen) | is_last
        items = as_text(held.rows.column(self._item))
        is_new = np.zeros(len(held), np.bool_)
        is_new[np.unique(_codes([pa.array(basket), items]), return_index=True)[1]] = True
        # An open basket keeps one row for each item, all numbered as its latest, so that it cannot grow for ever.
        still_open = Batch(held.rows, held.position[last][basket]).keep(is_new & ~is_complete[basket])
        self._held, self._held_bytes = [still_open] if len(still_open) else [], still_open.nbytes
        complete = np.flatnonzero(is_complete)
        complete = complete[np.argsort((first if self._within is None else held.position[last])[complete])]
        rank = np.full(len(first), -1)
        rank[complete] = np.arange(len(complete))
        lists = _gathered(items, np.where(is_new, rank[basket], -1), len(complete))
        columns = [lists, *(held.rows.column(name).take(first[complete]) for name in self._passed)]
        return Batch(pa.record_batch(columns, names=["items", *self._passed]), held.position[first[complete]])


def _codes(columns: Sequence[pa.Array]) -> Ints:
    """Equal for rows that are equal in every column."""
    codes = np.zeros(len(columns[0]), np.int64)
    for column in columns:
        distinct = (as_text(column) if column.type == ITEMS else column).dictionary_encode(null_encoding="encode")
        codes = (
            pa.array(codes * len(distinct.dictionary) + distinct.indices.to_numpy())
            .dictionary_encode()
            .indices.to_numpy()
            .astype(np.int64)
        )
    return codes


def _gathered(items: pa.Array, basket: Ints, baskets: int) -> pa.Array:
    """Each basket's items, in the order that they came. Rows whose basket is -1 are passed over."""
    rows = np.flatnonzero((basket >= 0) & items.is_valid().to_numpy(zero_copy_only=False))
    rows = rows[np.argsort(basket[rows], kind="stable")]
    offsets = np.searchsorted(basket[rows], np.arange(baskets + 1)).astype(np.int32)
    return pa.ListArray.from_arrays(offsets, items.take(rows), ITEMS)
