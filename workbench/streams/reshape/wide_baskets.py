"""Making a basket of each row of a table."""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Annotated

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from workbench.core.base.figures import listing
from workbench.core.base.kernels import Floats
from workbench.core.base.state import Field, stateful
from workbench.core.history.sorting import (
    in_pieces,
)
from workbench.core.rows.batch import Batch, Stream
from workbench.core.rows.columns import ITEMS, as_text, is_number
from workbench.streams.reading.formats.baskets import PADDING, are_slots
from workbench.streams.reshape.prefix import Prefix

_YES = frozenset({"1", "true", "t", "yes", "y", "x"})
_NO = frozenset({"0", "false", "f", "no", "n"})
_PAIRS = ({"1", "0"}, {"true", "false"}, {"t", "f"}, {"yes", "no"}, {"y", "n"}, {"x"})
_MANY_VALUES, _SLOT_ROWS = 20, 1000


@dataclass
class _Amounts:
    """How many of a column's numbers are below 0, are 0 or missing, and are above it; and the largest."""

    returns: int = 0
    gaps: int = 0
    sales: int = 0
    most: float = 0.0

    def add(self, values: Floats) -> None:
        self.returns += int((values < 0).sum())
        self.gaps += int((values == 0).sum())
        self.sales += int((values > 0).sum())
        self.most = max(self.most, values.max(initial=0))


@stateful("wide baskets", version=2, upgrade=lambda fields, _: fields | {"slots": []})
class WideBaskets:
    """Unless `values` says, a column is of flags if all the values of its prefix are one way of writing yes and no.

    So are the columns of a table of quantities, most of which have a 0 or a gap. Slots are columns such as Item1 and
    Item2, whose values are items themselves. With no `columns`, the rows are baskets already.
    """

    _prefix: Annotated[Prefix, Field("prefix")]
    _flags: Annotated[set[str], Field("flags")]
    _slots: Annotated[set[str], Field("slots")]

    def __init__(
        self, stream: Stream, columns: Sequence[str], passed: Sequence[str], values: str | None, notes: dict[str, str]
    ) -> None:
        self.columns, self._passed, self._values, self._notes = columns, passed, values, notes
        self._prefix = Prefix(None if values is None and columns else 1, stream)
        self._schema, self._flags, self._slots = stream.schema, set(), set()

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
        items = self._items(batch.rows) if self.columns else batch.rows.column("items")
        return [items, *map(batch.rows.column, self._passed)]

    def _items(self, rows: pa.RecordBatch) -> pa.Array:
        known: dict[str, int] = {}
        codes = np.empty((len(rows), len(self.columns)), np.int32)
        for place, name in enumerate(self.columns):
            distinct = rows.column(name).dictionary_encode(null_encoding="encode")
            is_amount = is_number(distinct.dictionary.type)
            items = [self._item(name, text, is_amount) for text in as_text(distinct.dictionary).to_pylist()]
            table = np.array([-1 if item is None else known.setdefault(item, len(known)) for item in items], np.int32)
            codes[:, place] = table[distinct.indices.to_numpy()]
            if name in self._slots:
                codes[(codes[:, :place] == codes[:, place, None]).any(axis=1), place] = -1
        offsets = np.append(0, np.cumsum((codes >= 0).sum(axis=1))).astype(np.int32)
        return pa.ListArray.from_arrays(offsets, pa.array(list(known), pa.string()).take(codes[codes >= 0]), ITEMS)

    def _item(self, column: str, value: str | None, is_amount: bool) -> str | None:
        if value is None or value == "nan" or column in self._slots:
            return None if value in PADDING else value
        if column in self._flags and (value.lower() in _NO or (is_amount and value.startswith("-"))):
            return None
        is_yes = is_amount or value.lower() in _YES or self._values == "flags"
        return column if column in self._flags and is_yes else f"{column}={value}"

    def _learn(self, batches: Iterable[Batch]) -> None:
        if self._values is not None:
            self._flags = set(self.columns if self._values == "flags" else ())
            self._slots = set(self.columns if self._values == "items" else ())
            return
        seen: dict[str, set[str]] = {name: set() for name in self.columns}
        first: dict[str, list[str]] = {name: [] for name in self.columns}
        amounts = {name: _Amounts() for name in self.columns if is_number(self._schema.field(name).type)}
        for name, values in ((name, batch.rows.column(name)) for batch in batches for name in self.columns):
            first[name] += as_text(values[: _SLOT_ROWS - len(first[name])]).fill_null("").to_pylist()
            if name in amounts:
                amounts[name].add(values.fill_null(0).to_numpy())
            if len(seen[name]) <= _MANY_VALUES:
                texts = pc.utf8_lower(as_text(values.unique()))
                seen[name].update(texts.drop_null().unique()[: _MANY_VALUES + 1].to_pylist())
        self._slots = _slots(first)
        flags = {name for name, values in seen.items() if any(values <= pair for pair in _PAIRS)}
        self._flags = (flags | _quantities(amounts, flags, len(seen))) - self._slots
        others = [name for name in seen if name not in self._flags | self._slots]
        kinds = {"Flags": self._flags, "Items": self._slots, "Categories": others}
        self._notes["values"] = " ".join(
            f"{kind} in {listing([name for name in seen if name in names])}." for kind, names in kinds.items() if names
        )
        if many := [
            name for name in others if is_number(self._schema.field(name).type) and len(seen[name]) > _MANY_VALUES
        ]:
            self._notes["many"] = (
                f"Each different number in {listing(many)} is an item; discretize them first, or ignore them."
            )


def _slots(cells: dict[str, list[str]]) -> set[str]:
    """The columns whose names differ only in a number, if their rows are baskets."""
    alike = defaultdict(list)
    for name in cells:
        alike[re.sub(r"\d+", "", name)].append(name)
    groups = (
        names for names in alike.values() if are_slots(names, list(zip(*map(cells.__getitem__, names), strict=True)))
    )
    return {name for names in groups for name in names}


def _quantities(amounts: dict[str, _Amounts], flags: set[str], columns: int) -> set[str]:
    """Returns are few. A column with no 0 and no gap is a product too, unless it is larger than they, as a key is."""
    gapped = {name: it for name, it in amounts.items() if it.gaps}
    returns, gaps, sales = (sum(getattr(it, kind) for it in gapped.values()) for kind in ("returns", "gaps", "sales"))
    is_coded = len(gapped) < columns and sales > 2 * gaps  # 0 is just one of several codes
    if is_coded or 3 * len({*gapped, *flags}) < 2 * columns or returns > max(1, sales // 10):
        return set()
    most = max((it.most for it in gapped.values()), default=0)
    return {name for name, it in amounts.items() if it.most <= most and (name in gapped or most > 1)}
