"""Choosing, naming and converting columns."""

from collections.abc import Iterable, Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from workbench.core.batch import Stream
from workbench.core.errors import BoxError, suggest
from workbench.core.kernels import Floats2

ITEMS = pa.list_(pa.string())
"""The type of a basket and of an itemset."""

NO_NUMBER = ("", "?", "-", "NA", "N/A", "n/a", "na", "#N/A", "NaN", "nan", "NULL", "null", "None", "\\N")
"""What people write where a number is missing."""

EXACT_LIMIT = 2**53
"""From here on, a float cannot hold every whole number."""

_LARGEST = 1e140


def is_number(column_type: pa.DataType) -> bool:
    return pa.types.is_floating(column_type) or pa.types.is_integer(column_type)


def blank(name: str) -> pa.Field:
    """A column with no values to tell its type by. It is text, but may stand in for numbers."""
    return pa.field(name, pa.string(), metadata={"blank": ""})


def is_blank(column: pa.Field) -> bool:
    return b"blank" in (column.metadata or {})


def type_name(column_type: pa.DataType) -> str:
    """A column's type in the analyst's words."""
    return "number" if is_number(column_type) else "list" if pa.types.is_list(column_type) else "text"


def require(stream: Stream, names: Iterable[str], field: str) -> None:
    """Refuse, on behalf of the parameter `field`, any name that is not a column of `stream`."""
    known = set(stream.schema.names)
    for name in names:
        if name not in known:
            raise BoxError(f'no column "{name}" in {stream.name}{suggest(name, stream.schema.names)}', field)


def choose(
    stream: Stream, columns: Sequence[str] | None, ignore: Sequence[str], target: str | None = None
) -> list[str]:
    """The columns that the shared parameters `columns` and `ignore` select, without the target."""
    require(stream, columns or (), "columns")
    require(stream, ignore, "ignore")
    usual = [name for name in stream.schema.names if name not in stream.bookkeeping]
    chosen = [name for name in dict.fromkeys(columns or usual) if name != target and name not in ignore]
    if not chosen:
        raise BoxError(f"no columns of {stream.name} are left to use", "columns")
    for name in chosen:
        if pa.types.is_list(stream.schema.field(name).type):
            raise BoxError(f'column "{name}" holds lists, which this box cannot use; add it to ignore', "ignore")
    return chosen


def choose_target(stream: Stream, target: str | None, ignore: Sequence[str]) -> str:
    """The column to predict: the one named, or else the last that is not ignored."""
    if target is None:
        target = next((name for name in reversed(stream.schema.names) if name not in ignore), stream.schema.names[-1])
    require(stream, [target], "target")
    if pa.types.is_list(stream.schema.field(target).type):
        raise BoxError(f'column "{target}" holds lists, so it cannot be the target', "target")
    return target


def followed_by(ours: Sequence[pa.Field], passed: Sequence[pa.Field]) -> pa.Schema:
    """A box's own columns and then those it passes through, which get `_in` on a clash until they are unique."""
    own = {column.name for column in ours}
    taken = own | {column.name for column in passed}
    fields = list(ours)
    for column in passed:
        name = column.name
        if name in own:
            while name in taken:
                name += "_in"
            taken.add(name)
        fields.append(column.with_name(name))
    return pa.schema(fields)


def text_scalar(text: str | None) -> pa.Scalar:
    """For compute functions. Left to infer a scalar's type, pyarrow retries an optional import each time: 0.1 ms."""
    return pa.scalar(text, pa.string())


def as_text(values: pa.Array) -> pa.Array:
    """Values as category names."""
    if not is_number(values.type):
        return values.cast(pa.string())
    distinct = values.dictionary_encode()
    return number_text(distinct.dictionary).take(distinct.indices)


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
    matrix = np.empty((rows.num_rows, len(names)))
    for index, name in enumerate(names):
        values = rows.column(name)
        matrix[:, index] = (values if is_number(values.type) else _parsed(values, name)).to_numpy(zero_copy_only=False)
    if (huge := np.abs(matrix) > _LARGEST).any():
        matrix[huge] = np.nan
    return matrix


def _parsed(texts: pa.Array, name: str) -> pa.Array:
    """The values of a `blank` column that stands in for numbers."""
    try:
        return pc.if_else(pc.is_in(texts, pa.array(NO_NUMBER, pa.string())), text_scalar(None), texts).cast(
            pa.float64()
        )
    except pa.ArrowInvalid as error:
        raise BoxError(f'column "{name}" should hold numbers: {error}') from None
