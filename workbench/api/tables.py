"""The caller's data, as record batches with the workbench's types."""

import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import chain
from typing import Any, TypeAlias

import pyarrow as pa
import pyarrow.compute as pc

from workbench.core.base.errors import BoxError
from workbench.core.rows.batch import no_rows
from workbench.core.rows.columns import EXACT_LIMIT, blank
from workbench.plugins.values import column_of
from workbench.streams.reading.values.arrow_types import narrowed, plain_values

Piece: TypeAlias = Mapping[str, Any] | pa.RecordBatch
"""One row, or many."""

PREFIX_ROWS = 1000
"""How many rows are searched for a column's first value."""

_FORMS = "a data frame, an Arrow table, a dictionary of columns, or an iterable of dictionaries or of frames"


def pieces_of(data: object) -> Iterator[Piece]:
    """The rows and batches in the caller's data, which is read no further than they are asked for."""
    if isinstance(data, Mapping) or _is_frame(data):
        yield from _batches_of(data)
        return
    if isinstance(data, str | bytes) or not isinstance(data, Iterable):
        raise BoxError(f"it takes {_FORMS}, not {type(data).__name__}")
    for item in data:
        if isinstance(item, Mapping):
            yield dict(item)  # the caller may fill the same one again
        elif _is_frame(item):
            yield from _batches_of(item)
        else:
            raise BoxError(f"each item must be a dictionary or a data frame, not {type(item).__name__}")


def prefix_of(pieces: Iterator[Piece]) -> list[Piece]:
    """The pieces up to the first frame, or to the row by which every column so far has had a value."""
    prefix: list[Piece] = []
    has_value: dict[str, bool] = {}
    for piece in pieces:
        prefix.append(piece)
        if not isinstance(piece, Mapping):
            break
        has_value |= {name: has_value.get(name) or value is not None for name, value in piece.items()}
        if (has_value and all(has_value.values())) or len(prefix) == PREFIX_ROWS:
            break
    return prefix


def schema_of(prefix: Sequence[Piece]) -> pa.Schema:
    """The schema of the first pieces.

    Numbers in dictionaries are floats, as in a text file, since the first cannot tell that all will be whole.
    """
    if not isinstance(prefix[-1], Mapping):
        frame = prefix[-1]
        return plain_schema(pa.schema(it.with_type(narrowed(frame[at]).type) for at, it in enumerate(frame.schema)))
    rows, fields = [row for row in prefix if isinstance(row, Mapping)], []
    for name in dict.fromkeys(chain.from_iterable(rows)):
        if not isinstance(name, str):
            raise BoxError(f"a column's name must be text, not {name!r}")
        values = [row.get(name) for row in rows]
        column = _column(name, values, None, "")
        is_small = column.type == pa.int64() and pc.max(pc.abs(column)).as_py() < EXACT_LIMIT
        is_empty = all(value is None for value in values)
        fields.append(blank(name) if is_empty else pa.field(name, pa.float64() if is_small else column.type))
    return plain_schema(pa.schema(fields))


def plain_schema(schema: pa.Schema) -> pa.Schema:
    if not schema.names:
        raise BoxError("its rows have no columns")
    for name in schema.names:
        if len(schema.get_all_field_indices(name)) > 1:
            raise BoxError(f'it has more than one column called "{name}"')
    return pa.schema(
        blank(it.name) if pa.types.is_null(it.type) else it.with_type(plain_values(pa.nulls(0, it.type)).type)
        for it in schema
    )


def conformed(
    rows: list[Mapping[str, Any]] | pa.RecordBatch, schema: pa.Schema, after: int, *, is_chosen: bool = False
) -> pa.RecordBatch:
    """Rows as a batch of the schema. Other columns are left out if the caller chose it, and are otherwise an error."""
    names = set(chain.from_iterable(rows) if isinstance(rows, list) else rows.schema.names)
    where = f" in row {after + 1:,}" if len(rows) == 1 else f" in rows {after + 1:,} to {after + len(rows):,}"
    if not is_chosen and (new := names - set(schema.names)):
        raise BoxError(f'column "{min(map(str, new))}"{where} was not in the first rows; give feed a schema')

    def values(name: str) -> Any:
        if name not in names:
            return pa.nulls(len(rows))
        return [row.get(name) for row in rows] if isinstance(rows, list) else rows.column(name)

    return pa.record_batch([_column(it.name, values(it.name), it.type, where) for it in schema], schema=schema)


def _column(name: str, values: Any, wanted: pa.DataType | None, where: str) -> pa.Array:
    try:
        return column_of(values, wanted)
    except ValueError as error:
        raise BoxError(f'column "{name}"{where} {error}') from None


def _is_frame(data: object) -> bool:
    return hasattr(data, "__arrow_c_stream__")


def _batches_of(frame: Any) -> Iterator[pa.RecordBatch]:
    """A frame's batches, at least one. A pandas index goes first, so that it is not taken for the target.

    One without a name only labels the rows, and is left out, unless it has their times.
    """
    if isinstance(frame, Mapping):
        frame = pa.table({name: _column(name, values, None, "") for name, values in frame.items()})
    reader = pa.RecordBatchReader.from_stream(frame)
    index = [name for name in (reader.schema.pandas_metadata or {}).get("index_columns", ()) if isinstance(name, str)]
    order = sorted(enumerate(reader.schema.names), key=lambda each: each[1] not in index)
    names = {at: name for at, name in order if not re.fullmatch(r"__index_level_\d+__", name)}
    times = [at for at, _ in order if at not in names and pa.types.is_temporal(reader.schema.types[at])]
    if times and "index" not in names.values():
        names = {times[0]: "index"} | names
    is_empty = True
    for batch in reader:
        is_empty = False
        yield batch.select(list(names)).rename_columns(list(names.values()))
    if is_empty:
        yield no_rows(reader.schema).select(list(names)).rename_columns(list(names.values()))
