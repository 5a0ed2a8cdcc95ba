"""What a profile keeps of a stream: running totals, a sample of each column's different values, and one of its rows.

Both samples keep the entries with the least random draws. A value's draw comes from its hash, and a row's from its
number, so neither depends on how the rows are batched. Memory is that of `size` rows, about three times over.
"""

import math
from typing import Annotated, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from workbench.core.base.kernels import Floats, Ints, load_kernels
from workbench.core.base.state import Field, after_restore, insist, stateful
from workbench.core.rows import draws, hashes
from workbench.core.rows.batch import no_rows
from workbench.core.rows.columns import ITEMS, LARGEST, TIME, as_text, is_number, is_time

USUAL_SIZE = 20_000
MOST_CELLS = 4_000_000
"""A wide table has smaller samples, so that they have no more values than this."""
LONGEST_TEXT, LONGEST_LIST = 200, 200
"""Characters and items beyond these are not kept."""


class Frequencies(NamedTuple):
    """Different values, and the number of rows with each. Those of a list are its items."""

    values: pa.Array
    counts: Floats


def as_numbers(values: pa.Array) -> Floats:
    """Numbers, or times in microseconds on the wall clock of their zone, with NaN for missing ones."""
    if is_time(values.type):
        has_zone = pa.types.is_timestamp(values.type) and values.type.tz
        values = (pc.local_timestamp(values) if has_zone else values).cast(TIME).cast(pa.int64())
    return np.asarray(values.to_numpy(zero_copy_only=False), np.float64)


def is_ordered(column_type: pa.DataType) -> bool:
    return is_number(column_type) or is_time(column_type)


def _plain(values: pa.Array) -> pa.Array:
    """As the models take them: numbers that they cannot use are missing, and other types are text."""
    if pa.types.is_floating(values.type):
        numbers = as_numbers(values) + 0.0  # which makes -0 into 0
        return pa.array(numbers, mask=~(np.abs(numbers) <= LARGEST))
    return values if is_ordered(values.type) or values.type == ITEMS else as_text(values)


def _shortened(values: pa.Array) -> pa.Array:
    if values.type == ITEMS:
        lists = pc.list_slice(values, 0, LONGEST_LIST)
        return pa.ListArray.from_arrays(lists.offsets, _shortened(lists.values), ITEMS, mask=values.is_null())
    return pc.utf8_slice_codeunits(values, 0, LONGEST_TEXT) if values.type == pa.string() else values


def _singles(values: pa.Array) -> pa.Array:
    return (values.flatten() if values.type == ITEMS else values).drop_null()


def _draws_of(values: pa.Array) -> Floats:
    if values.type == pa.string():
        return draws.for_positions(hashes.hashed(values).astype(np.int64))
    is_whole = pa.types.is_integer(values.type)
    return draws.for_positions(np.array(values, np.int64) if is_whole else as_numbers(values).view(np.int64).copy())


@stateful("column sketch")
class ColumnSketch:
    """Bar-Yossef and others' k minimum values, with an exact count of each value that is kept.

    One value more than `size` is kept, to show that there are more than that.
    """

    missing: Annotated[int, Field("missing")]
    least: Annotated[float, Field("least")]
    greatest: Annotated[float, Field("greatest")]
    total: Annotated[float, Field("total")]
    _draws: Annotated[Floats, Field("draws", shape=("values",), least=0, most=1)]
    _counts: Annotated[Ints, Field("counts", shape=("values",), least=1)]
    _values: Annotated[pa.Array, Field("values", shape=("values",))]

    def __init__(self, none: pa.Array, size: int) -> None:
        self._size, self.missing, self.least, self.greatest, self.total = size, 0, math.inf, -math.inf, 0.0
        self._draws, self._counts, self._values = np.empty(0), np.empty(0, np.int64), _singles(none)

    @after_restore
    def _check(self) -> None:
        insist(len(self._draws) <= self._size + 1 and (np.diff(self._draws, prepend=0) > 0).all(), "draws")
        insist(not self._values.null_count, "values")
        if is_ordered(self._values.type) and len(self._values):
            furthest = LARGEST if is_number(self._values.type) else 2.0**62
            insist(-furthest <= self.least <= self.greatest <= furthest, "least")

    @property
    def nbytes(self) -> int:
        return self._draws.nbytes + self._counts.nbytes + self._values.nbytes

    @property
    def is_exact(self) -> bool:
        return len(self._draws) <= self._size

    @property
    def distinct(self) -> int:
        return len(self._draws) if self.is_exact else max(self._size + 1, round(self._size / self._draws[-1]))

    def frequencies(self) -> Frequencies:
        return Frequencies(self._values, self._counts.astype(np.float64))

    def add(self, values: pa.Array) -> None:
        self.missing += values.null_count
        if not len(values := _singles(values)):
            return
        if is_ordered(values.type):
            numbers = as_numbers(values)
            self.least, self.greatest = min(self.least, float(numbers.min())), max(self.greatest, float(numbers.max()))
            self.total = float(np.cumsum(np.append(self.total, numbers))[-1])  # one by one, whatever the batches
        drawn = _draws_of(values)
        rows = np.flatnonzero(drawn <= (1 if self.is_exact else self._draws[-1]))
        drawn, first, counts = np.unique(drawn[rows], return_index=True, return_counts=True)
        places = np.searchsorted(self._draws, drawn)
        is_new = np.append(self._draws, 2)[places] != drawn
        self._counts[places[~is_new]] += counts[~is_new]
        if is_new.any():
            drawn, new = np.append(self._draws, drawn[is_new]), _shortened(values.take(rows[first[is_new]]))
            kept = np.argsort(drawn, kind="stable")[: self._size + 1]
            self._draws, self._counts = drawn[kept], np.append(self._counts, counts[is_new])[kept]
            self._values = pa.concat_arrays([self._values, new]).take(kept)


@stateful("table sketch")
class Sketch:
    """`sample` has up to `size` of the `rows` so far, each as likely as any other, in the order in which they came."""

    rows: Annotated[int, Field("rows")]
    columns: Annotated[list[ColumnSketch], Field("columns")]
    sample: Annotated[pa.RecordBatch, Field("sample", shape=("sampled",))]
    _draws: Annotated[Floats, Field("draws", shape=("sampled",), least=0, most=1)]

    def __init__(self, schema: pa.Schema, size: int = USUAL_SIZE) -> None:
        self.schema, self.size = schema, min(size, max(100, MOST_CELLS // max(1, len(schema))))
        none = [_plain(values) for values in no_rows(schema).columns]
        self.rows, self.columns = 0, [ColumnSketch(values, self.size) for values in none]
        self.sample, self._draws = pa.record_batch(none, names=schema.names), np.empty(0)

    @after_restore
    def _check(self) -> None:
        insist(len(self.sample) == min(self.rows, self.size), "sample")
        for field, column in zip(self.schema, self.columns, strict=True):
            has_values = column.missing < self.rows
            insist(
                column.missing <= self.rows and (field.type == ITEMS or has_values == bool(column.distinct)), "columns"
            )

    @property
    def nbytes(self) -> int:
        return self.sample.nbytes + self._draws.nbytes + sum(column.nbytes for column in self.columns)

    @staticmethod
    def load() -> None:
        load_kernels(draws.__name__, hashes.__name__)

    def add(self, rows: pa.RecordBatch) -> None:
        columns = [_plain(values) for values in rows.columns]
        for sketch, values in zip(self.columns, columns, strict=True):
            sketch.add(values)
        drawn = draws.for_positions(np.arange(self.rows, self.rows + len(rows)))
        self.rows += len(rows)
        chosen = np.flatnonzero(drawn < (self._draws.max() if len(self._draws) == self.size else 1))
        if len(chosen):
            new = pa.record_batch([_shortened(values.take(chosen)) for values in columns], schema=self.sample.schema)
            self.sample, self._draws = pa.concat_batches([self.sample, new]), np.append(self._draws, drawn[chosen])
        if len(self._draws) > self.size:
            kept = np.sort(np.argpartition(self._draws, self.size)[: self.size])
            self.sample, self._draws = self.sample.take(kept), self._draws[kept]

    def frequencies(self, column: int) -> Frequencies:
        """In ascending order. They are exact unless there are too many values, and are then those of the sample."""
        if self.columns[column].is_exact:
            values, counts = self.columns[column].frequencies()
        else:
            values, times = pc.value_counts(_singles(self.sample.column(column))).flatten()
            counts = times.to_numpy() * (self.rows / len(self.sample))
        order = pc.sort_indices(values).to_numpy()
        return Frequencies(values.take(order), counts[order])

    def errors(self) -> tuple[float, float]:
        """Bounds of about three standard errors, for a column with too many values to count them all.

        The first is a share of `distinct`. The second is a share of the rows, for the place of the median.
        """
        inexact = [column for column in self.columns if not column.is_exact]
        filled = min((1 - column.missing / self.rows for column in inexact), default=1)
        return 3 / math.sqrt(self.size), 1.5 / math.sqrt(max(1, filled * self.size))
