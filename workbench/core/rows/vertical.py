"""The vertical form of a table, one tuple for each value, and the way back from it."""

from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa

from workbench.core.rows.batch import Batch, Kind, Stream
from workbench.core.rows.columns import as_text, is_number, is_time

VERTICAL_SCHEMA = pa.schema(
    {
        "row": pa.int64(),
        "col": pa.int32(),
        "name": pa.string(),
        "val": pa.string(),
        "num": pa.float64(),
        "label": pa.string(),
    }
)


@dataclass(frozen=True)
class Verticalized:
    """What a stream of vertical rows was made from: the columns in `col` order, and the target if it had one."""

    columns: tuple[pa.Field, ...]
    target: pa.Field | None

    @property
    def wide_schema(self) -> pa.Schema:
        fields = [*self.columns, *([self.target] if self.target is not None else [])]
        return pa.schema([(field.name, pa.float64() if is_number(field.type) else pa.string()) for field in fields])

    def to_vertical(self, batch: Batch) -> Batch:
        count, width = len(batch), len(self.columns)
        record = np.repeat(np.arange(count), width)
        column = np.tile(np.arange(width, dtype=np.int32), count)
        numbers = np.full((count, width), np.nan)
        texts = [pa.nulls(1, pa.string())]
        text_at = np.zeros((count, width), np.int64)
        for index, field in enumerate(self.columns):
            values = batch.rows.column(field.name)
            if is_number(field.type):
                numbers[:, index] = values.to_numpy(zero_copy_only=False)
            else:
                text_at[:, index] = 1 + (len(texts) - 1) * count + np.arange(count)
                texts.append(as_text(values))
        label = pa.nulls(count, pa.string()) if self.target is None else as_text(batch.rows.column(self.target.name))
        columns = [
            batch.position[record],
            column + 1,
            pa.array([field.name for field in self.columns], pa.string()).take(column),
            pa.concat_arrays(texts).take(text_at.ravel()),
            pa.array(numbers.ravel(), mask=np.isnan(numbers.ravel())),
            label.take(record),
        ]
        return batch.derived(pa.record_batch(columns, schema=VERTICAL_SCHEMA), record)

    def to_wide(self, batch: Batch) -> Batch:
        """The records of a vertical batch. A tuple that was filtered out comes back as a missing value."""
        column = batch.rows.column("col").to_numpy() - 1
        begins = np.ones(len(batch), np.bool_)
        begins[1:] = (batch.position[1:] != batch.position[:-1]) | (column[1:] <= column[:-1])
        starts = np.flatnonzero(begins)
        tuple_at = np.full((len(self.columns), len(starts)), -1)
        tuple_at[column, np.cumsum(begins) - 1] = np.arange(len(batch))
        columns = [
            batch.rows.column("num" if is_number(field.type) else "val").take(pa.array(at, mask=at < 0))
            for field, at in zip(self.columns, tuple_at, strict=True)
        ]
        schema = self.wide_schema
        if self.target is not None:
            columns.append(batch.rows.column("label").take(starts).cast(schema.field(-1).type))
        return batch.derived(pa.record_batch(columns, schema=schema), starts)


def as_wide(stream: Stream) -> Stream:
    """The table that a vertical stream was made from. Any other stream is itself."""
    if not isinstance(stream.about, Verticalized):
        return stream
    dates = tuple(column.name for column in stream.about.columns if is_time(column.type))
    return replace(stream, schema=stream.about.wide_schema, kind=Kind.ROWS, about=None, bookkeeping=dates, draws=0)
