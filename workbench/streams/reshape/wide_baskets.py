"""Making a basket of each row of a table."""

from collections.abc import Iterable, Iterator, Sequence
from typing import Annotated

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from workbench.core.base.figures import listing
from workbench.core.base.state import Field, stateful
from workbench.core.history.sorting import (
    in_pieces,
)
from workbench.core.rows.batch import Batch, Stream
from workbench.core.rows.columns import ITEMS, as_text, is_number
from workbench.streams.reshape.prefix import Prefix

_YES = frozenset({"1", "true", "t", "yes", "y", "x"})
_NO = frozenset({"0", "false", "f", "no", "n"})
_PAIRS = ({"1", "0"}, {"true", "false"}, {"t", "f"}, {"yes", "no"}, {"y", "n"}, {"x"})
_MANY_VALUES = 20


@stateful("wide baskets")
class WideBaskets:
    """Unless `values` says, a column is of flags if all the values of its prefix are one way of writing yes and no.

    So is every column of a table of quantities: one that has only counts, and a 0 or a gap in each column.
    """

    _prefix: Annotated[Prefix, Field("prefix")]
    _flags: Annotated[set[str], Field("flags")]

    def __init__(
        self, stream: Stream, columns: Sequence[str], passed: Sequence[str], values: str | None, notes: dict[str, str]
    ) -> None:
        self._columns, self._passed, self._values, self._notes = columns, passed, values, notes
        self._prefix = Prefix(None if values is None else 1, stream)
        self._schema, self._flags = stream.schema, set()

    @property
    def nbytes(self) -> int:
        return self._prefix.nbytes

    @property
    def is_waiting(self) -> bool:
        return self._prefix.first_position is not None

    def add(self, batch: Batch | None) -> list[pa.Array]:
        """The items and the passed columns of its baskets. None is the end of the stream."""
        if not self._prefix.is_over and (batch := self._prefix.add(batch)) is not None:
            self._learn([batch.part(0, self._prefix.rows)])
        return [] if batch is None else self._baskets(batch)

    def finish(self) -> Iterator[list[pa.Array]]:
        yield self.add(None)
        if (whole := self._prefix.whole).rows:
            self._learn(whole)
            self._prefix.is_over = True
            yield from map(self._baskets, in_pieces(whole.drain()))

    def clear(self) -> None:
        self._prefix.whole.clear()

    def _baskets(self, batch: Batch) -> list[pa.Array]:
        names: list[str] = []
        codes = np.empty((len(batch), len(self._columns)), np.int32)
        for place, name in enumerate(self._columns):
            values = batch.rows.column(name)
            distinct = values.dictionary_encode(null_encoding="encode")
            items = [
                self._item(name, text, is_number(values.type)) for text in as_text(distinct.dictionary).to_pylist()
            ]
            table = np.array([-1 if item is None else len(names) + index for index, item in enumerate(items)], np.int32)
            codes[:, place] = table[distinct.indices.to_numpy()]
            names += [item or "" for item in items]
        offsets = np.append(0, np.cumsum((codes >= 0).sum(axis=1))).astype(np.int32)
        baskets = pa.ListArray.from_arrays(offsets, pa.array(names, pa.string()).take(codes[codes >= 0]), ITEMS)
        return [baskets, *map(batch.rows.column, self._passed)]

    def _item(self, column: str, value: str | None, is_amount: bool) -> str | None:
        if value is None or (column in self._flags and value.lower() in _NO):
            return None
        is_yes = is_amount or value.lower() in _YES or self._values == "flags"
        return column if column in self._flags and is_yes else f"{column}={value}"

    def _learn(self, batches: Iterable[Batch]) -> None:
        if self._values is not None:
            self._flags = set(self._columns if self._values == "flags" else ())
            return
        seen: dict[str, set[str]] = {name: set() for name in self._columns}
        gapped, is_counts = set[str](), True
        for batch, name in ((batch, name) for batch in batches for name in self._columns):
            texts = as_text(batch.rows.column(name).unique())
            is_counts &= pc.all(pc.utf8_is_digit(texts), min_count=0).as_py()
            if texts.null_count or texts.index("0").as_py() >= 0:
                gapped.add(name)
            if len(seen[name]) <= _MANY_VALUES:
                seen[name].update(pc.utf8_lower(texts).drop_null().unique()[: _MANY_VALUES + 1].to_pylist())
        self._flags = {name for name, values in seen.items() if any(values <= pair for pair in _PAIRS)}
        if is_counts and gapped == seen.keys():
            self._flags = set(self._columns)
        flags, others = ([name for name in seen if (name in self._flags) == wanted] for wanted in (True, False))
        self._notes["values"] = " ".join(
            f"{kind} in {listing(names)}." for kind, names in (("Flags", flags), ("Categories", others)) if names
        )
        if many := [
            name for name in others if is_number(self._schema.field(name).type) and len(seen[name]) > _MANY_VALUES
        ]:
            self._notes["many"] = (
                f"Each different number in {listing(many)} is an item; discretize them first, or ignore them."
            )
