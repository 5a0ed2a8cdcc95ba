"""Choosing, naming and converting columns."""

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from workbench.core.base.errors import BoxError, suggest
from workbench.core.base.kernels import Floats2, Ints, Offsets, Text
from workbench.core.rows.batch import Kind, Stream

ITEMS = pa.list_(pa.string())
"""The type of a basket and of an itemset."""

SIDES = ("antecedent", "consequent")
ARROW = "→"
"""A rule has these two lists of items, and in `rule` their text with this between."""

TIME = pa.timestamp("us")
"""The type of a date with a time of day. With a zone, it is an instant; without, a reading of the wall clock."""

BEFORE_ALL_TIME = -(2**62)

NO_NUMBER = ("", "?", "-", "NA", "N/A", "n/a", "na", "#N/A", "NaN", "nan", "NULL", "null", "None", "\\N")
"""What people write where a number is missing."""

EXACT_LIMIT = 2**53
"""From here on, a float cannot hold every whole number."""

LARGEST = 1e140
"""No number in a matrix is further from 0."""

_FLOAT = pa.float64()


def is_number(column_type: pa.DataType) -> bool:
    return pa.types.is_floating(column_type) or pa.types.is_integer(column_type)


def is_time(column_type: pa.DataType) -> bool:
    """A date, with or without a time of day."""
    return pa.types.is_timestamp(column_type) or pa.types.is_date(column_type)


def holds_rules(schema: pa.Schema) -> bool:
    types = dict(zip(schema.names, schema.types, strict=True))
    return types.get("rule") == pa.string() and all(types.get(side) == ITEMS for side in SIDES)


def as_share(column: pa.Field) -> pa.Field:
    """A column of a view whose values, from 0 to 1, are shown as percentages."""
    return column.with_metadata({"share": ""})


def is_share(column: pa.Field) -> bool:
    return pa.types.is_floating(column.type) and b"share" in (column.metadata or {})


def blank(name: str) -> pa.Field:
    """A column with no values to tell its type by. It is text, but may stand in for numbers."""
    return pa.field(name, pa.string(), metadata={"blank": ""})


def is_blank(column: pa.Field) -> bool:
    return b"blank" in (column.metadata or {})


def other_fields() -> pa.Field:
    """A column with a JSON object of the fields that have no column of their own. Writers of JSON unpack it."""
    return pa.field("other_fields", pa.string(), metadata={"fields": ""})


def holds_fields(column: pa.Field) -> bool:
    return column.type == pa.string() and b"fields" in (column.metadata or {})


def of_digits(column: pa.Field) -> pa.Field:
    """Mark a column of numbers in which a whole file has only single digits."""
    return column.with_metadata({"digits": ""})


def with_digits(schema: pa.Schema, parts: Iterable[pa.RecordBatch]) -> pa.Schema:
    """Mark the columns that have only single digits in `parts`, which are read no further than need be."""
    names, filled = {column.name for column in schema if is_number(column.type)}, set[str]()
    for rows in parts:
        for name in names & set(rows.schema.names):
            values = rows.column(name).drop_null().to_numpy()
            if len(values) and not (values.min() >= -9 and values.max() <= 9 and (values == np.rint(values)).all()):
                names.remove(name)
            elif len(values):
                filled.add(name)
        if not names:
            break
    return pa.schema(of_digits(column) if column.name in names & filled else column for column in schema)


def has_digits(column: pa.Field) -> bool:
    return b"digits" in (column.metadata or {})


def type_name(column_type: pa.DataType) -> str:
    """A column's type in the analyst's words."""
    if pa.types.is_timestamp(column_type):
        return "date and time" + (f" ({column_type.tz})" if column_type.tz else "")
    if is_number(column_type):
        return "number"
    return {pa.date32(): "date", pa.bool_(): "true or false", ITEMS: "list"}.get(column_type, "text")


def table_stream(schema: pa.Schema, time: str | None = None, draws: int = 0) -> Stream:
    """Plain rows, which count as baskets if they have a list called items."""
    has_items = "items" in schema.names and schema.field("items").type == ITEMS
    return Stream(schema, Kind.BASKETS if has_items else Kind.ROWS, time=time, draws=draws)


def require(stream: Stream, names: Iterable[str], field: str) -> None:
    """Refuse, on behalf of the parameter `field`, any name that is not a column of `stream`."""
    known = set(stream.schema.names)
    for name in names:
        if name not in known:
            hint = suggest(name, stream.schema.names)
            if any(map(holds_fields, stream.schema)):
                hint += "; if only later rows have it, name it in the feed's number_columns or text_columns"
            raise BoxError(f'no column "{name}" in {stream.name}{hint}', field)


def choose(
    stream: Stream,
    columns: Sequence[str] | None,
    ignore: Sequence[str],
    target: str | None = None,
    *,
    dates: bool = False,
) -> list[str]:
    """The columns that the shared parameters `columns` and `ignore` select, without the target.

    A date seldom comes twice, so it teaches a model nothing: unless `dates`, it is used only if it is named.
    """
    require(stream, columns or (), "columns")
    require(stream, ignore, "ignore")
    usual = [c.name for c in stream.schema if c.name not in stream.bookkeeping and (dates or not is_time(c.type))]
    chosen = [name for name in dict.fromkeys(columns or usual) if name != target and name not in ignore]
    if not chosen:
        raise BoxError(f"no columns of {stream.name} are left to use", "columns")
    for name in chosen:
        if pa.types.is_list(stream.schema.field(name).type):
            raise BoxError(f'column "{name}" holds lists, which this box cannot use; add it to ignore', "ignore")
    return chosen


def choose_numbers(stream: Stream, columns: Sequence[str] | None, ignore: Sequence[str]) -> list[str]:
    """Choose columns as `choose` does, for a box that takes only numbers."""
    require(stream, columns or (), "columns")
    require(stream, ignore, "ignore")
    types = {column.name: column.type for column in stream.schema}
    for name in columns or ():
        if not is_number(types[name]):
            raise BoxError(f'column "{name}" is {type_name(types[name])}, and this box needs numbers', "columns")
    others = [name for name in types if not is_number(types[name])]
    if len(others) == len(types):
        raise BoxError(f"{stream.name} has no column of numbers", "columns")
    return choose(stream, columns, [*ignore, *others])


def choose_target(stream: Stream, target: str | None, ignore: Sequence[str]) -> str:
    """The column to predict: the one named, or else the last that is not ignored."""
    if target is None:
        added = {it.name for it in stream.schema if holds_fields(it) or is_time(it.type)} & {*stream.bookkeeping}
        others = [name for name in stream.schema.names if name not in ignore and name not in added]
        target = (others or stream.schema.names)[-1]
    require(stream, [target], "target")
    if pa.types.is_list(stream.schema.field(target).type):
        raise BoxError(f'column "{target}" holds lists, so it cannot be the target', "target")
    return target


def followed_by(ours: Sequence[pa.Field], passed: Sequence[pa.Field], suffix: str = "_in") -> pa.Schema:
    """A box's own columns and then those it passes through, which get `suffix` on a clash until they are unique."""
    own = {column.name for column in ours}
    taken = own | {column.name for column in passed}
    fields = list(ours)
    for column in passed:
        name = column.name
        if name in own:
            while name in taken:
                name += suffix
            taken.add(name)
        fields.append(column.with_name(name))
    return pa.schema(fields)


def text_scalar(text: str | None) -> pa.Scalar:
    """A typed scalar for compute functions. Left to infer the type, pyarrow retries an import each time: 0.1 ms."""
    return pa.scalar(text, pa.string())


def as_text(values: pa.Array) -> pa.Array:
    """Values as category names."""
    if values.type == pa.string():
        return values
    if pa.types.is_timestamp(values.type):
        return time_text(values)
    if pa.types.is_list(values.type):
        return pc.binary_join(values, text_scalar(", "))
    if not is_number(values.type):
        return values.cast(pa.string())
    distinct = values.dictionary_encode()
    return number_text(distinct.dictionary).take(distinct.indices)


def buffers_of(texts: pa.Array) -> tuple[Offsets, Text]:
    """Texts as a kernel takes them: where each begins and the last ends, and their bytes."""
    _, offsets, data = (memoryview(buffer or b"").toreadonly() for buffer in texts.buffers())
    return np.frombuffer(offsets or bytes(4), np.int32, len(texts) + 1, 4 * texts.offset), np.frombuffer(data, np.uint8)


def to_show(values: pa.Array | pa.ChunkedArray) -> list[Any]:
    """The values as Python objects, or as text if they are dates that Python has no room for."""
    try:
        return values.to_pylist()
    except (OverflowError, ValueError):
        return values.cast(pa.string()).to_pylist()


def time_text(times: pa.Array) -> pa.Array:
    """Times as text such as 2024-01-31 09:30:00, with any fraction of a second, and the offset of any zone."""
    texts = pc.replace_substring(times.cast(pa.string()), ".000000", "")
    return pc.replace_substring_regex(texts, r"([+-]\d\d)(\d\d)$", r"\1:\2") if times.type.tz else texts


def microseconds(times: pa.Array, missing: int) -> Ints:
    """Since 1970."""
    times = times if pa.types.is_timestamp(times.type) else times.cast(TIME)
    return times.cast(pa.int64()).fill_null(pa.scalar(missing, pa.int64())).to_numpy()


def latest_times(times: pa.Array, earlier: int) -> Ints:
    """At each row, the latest time so far, in microseconds since 1970. `earlier` is that before the first row."""
    return np.maximum.accumulate(np.maximum(microseconds(times, earlier), earlier))


def number_text(numbers: pa.Array) -> pa.Array:
    """The shortest text that reads back the same. A whole number is all digits, however long, as a barcode must be."""
    if not pa.types.is_floating(numbers.type):
        return numbers.cast(pa.string())
    plain = numbers.to_numpy(zero_copy_only=False)
    whole = (np.abs(plain) < EXACT_LIMIT) & (plain == np.trunc(plain))
    if not whole.any():
        return numbers.cast(pa.string())
    digits = pa.array(np.where(whole, plain, 0).astype(np.int64)).cast(pa.string())
    return digits if whole.all() else pc.if_else(pa.array(whole), digits, numbers.cast(pa.string()))


def as_matrix(rows: pa.RecordBatch, names: Sequence[str]) -> Floats2:
    """Numeric columns side by side, with NaN for a missing value and for one whose square would overflow in a sum."""
    if not len(rows) or not names:
        return np.empty((len(rows), len(names)))
    rows = rows.select(names)
    for index, kind in enumerate(rows.schema.types):
        if kind != _FLOAT:
            values = rows.column(index)
            values = values.cast(_FLOAT, safe=False) if is_number(kind) else _parsed(values, names[index])
            rows = rows.set_column(index, names[index], values)
    matrix = rows.to_tensor(null_to_nan=True).to_numpy()
    if np.fmax.reduce(matrix, None, initial=0) > LARGEST or np.fmin.reduce(matrix, None, initial=0) < -LARGEST:
        matrix[np.abs(matrix) > LARGEST] = np.nan
    return matrix


def _parsed(texts: pa.Array, name: str) -> pa.Array:
    """The values of a `blank` column that stands in for numbers."""
    try:
        return pc.if_else(pc.is_in(texts, pa.array(NO_NUMBER, pa.string())), text_scalar(None), texts).cast(
            pa.float64()
        )
    except pa.ArrowInvalid as error:
        raise BoxError(f'column "{name}" should hold numbers: {error}') from None
