"""Gathering the rows that share a key into a basket."""

from collections.abc import Sequence
from typing import Annotated

import numpy as np
import pyarrow as pa

from workbench.core.base.errors import BoxError
from workbench.core.base.figures import size
from workbench.core.base.kernels import Ints
from workbench.core.base.state import UNSAVED, Field, after_restore, insist, stateful
from workbench.core.rows.batch import Batch, concatenate, numbered
from workbench.core.rows.columns import ITEMS, as_text

MAX_HELD_BYTES = 1_500_000_000


@stateful("keyed baskets")
class KeyedBaskets:
    """With `within`, baskets come in the order of their last rows, and otherwise at the end, in that of their first."""

    _held: Annotated[list[Batch], Field("held", schema=lambda self: self._schema)]
    _seen: Annotated[int, Field("seen")]
    nbytes: Annotated[int, UNSAVED]

    def __init__(
        self, schema: pa.Schema, key: Sequence[str], item: str, passed: Sequence[str], within: int | None
    ) -> None:
        self._key, self._item, self._passed, self._within = key, item, passed, within
        self._schema = pa.schema(map(schema.field, dict.fromkeys([*passed, item])))
        self._held = []
        self._seen = self.nbytes = 0

    @after_restore
    def _measure(self) -> None:
        insist(all(map(len, self._held)), "held")
        self.nbytes = sum(batch.nbytes for batch in self._held)

    def add(self, batch: Batch | None) -> list[pa.Array]:
        """The items and the passed columns of the baskets that are now complete. None is the end of the stream."""
        if batch is not None and len(batch):
            self._held.append(numbered(batch.rows.select(self._schema.names), self._seen))
            self._seen, self.nbytes = self._seen + len(batch), self.nbytes + self._held[-1].nbytes
        if self.nbytes > MAX_HELD_BYTES:
            raise BoxError(
                f"holds over {size(MAX_HELD_BYTES)} of baskets that may not be complete; set a lower within", "within"
            )
        if not self._held or (batch is not None and self._within is None):
            return []
        held = concatenate(self._held)
        keys = _codes([held.rows.column(name) for name in self._key])
        order = np.argsort(keys, kind="stable")
        begins = (np.diff(keys[order], prepend=-1) != 0) | (
            np.diff(held.position[order], prepend=0) > (self._within or np.inf)
        )
        first, last = order[begins], order[np.append(begins[1:], True)]
        basket = np.empty(len(held), np.int64)
        basket[order] = np.cumsum(begins) - 1
        is_complete = (held.position[last] + (self._within or 0) <= self._seen) | (batch is None)
        items = as_text(held.rows.column(self._item))
        is_new = np.zeros(len(held), np.bool_)
        is_new[np.unique(_codes([pa.array(basket), items]), return_index=True)[1]] = True
        # An open basket keeps one row for each item, all numbered as its latest, so that it cannot grow for ever.
        still_open = Batch(held.rows, held.position[last][basket]).keep(is_new & ~is_complete[basket])
        self._held, self.nbytes = [still_open] if len(still_open) else [], still_open.nbytes
        complete = np.flatnonzero(is_complete)
        complete = complete[np.argsort((first if self._within is None else held.position[last])[complete])]
        rank = np.full(len(first), -1)
        rank[complete] = np.arange(len(complete))
        lists = _gathered(items, np.where(is_new, rank[basket], -1), len(complete))
        return [lists, *(held.rows.column(name).take(first[complete]) for name in self._passed)]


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
