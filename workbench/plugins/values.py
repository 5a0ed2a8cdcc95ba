"""Python's values as a column of the workbench."""

import reprlib
from collections.abc import Mapping, Set
from typing import Any

import pyarrow as pa

from workbench.core.rows.columns import is_number, type_name
from workbench.streams.reading.values.arrow_types import is_wide_whole, plain_values

_UNFIT = (pa.ArrowException, TypeError, ValueError, OverflowError)


def column_of(values: Any, wanted: pa.DataType | None = None) -> pa.Array:
    """From a list or any array. Nothing is rounded or parsed to fit: a ValueError says what the values "hold"."""
    if isinstance(values, str | bytes | Mapping | Set) or not hasattr(values, "__iter__"):
        raise ValueError(f"is {reprlib.repr(values)}, not a list or an array")
    try:
        array = values if isinstance(values, pa.Array | pa.ChunkedArray) else pa.array(values, from_pandas=True)
        array = array.combine_chunks() if isinstance(array, pa.ChunkedArray) else array
        if wanted is not None and array.null_count == len(array):
            return pa.nulls(len(array), wanted)
        is_whole = is_wide_whole(array.type) and wanted is not None and is_number(wanted)
        array = array.cast(pa.int64()) if is_whole else plain_values(array)
        if wanted is None or array.type == wanted:
            return array
        if is_number(array.type) and is_number(wanted):
            return array.cast(wanted)
    except _UNFIT as error:
        raise ValueError(f"holds values that do not fit{f' {wanted}' if wanted else ' one type'}: {error}") from None
    example = reprlib.repr(array.drop_null()[:1].to_pylist())[1:-1]
    raise ValueError(f"holds {type_name(array.type)}, such as {example}, in place of {type_name(wanted)}")
