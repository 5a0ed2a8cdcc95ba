"""Bringing Arrow's many types down to ours."""

from contextlib import suppress

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from workbench.core.rows.columns import ITEMS, as_text
from workbench.streams.reading.splitting.grid import cell_text

_INTERVAL = np.dtype([("months", "i4"), ("days", "i4"), ("nanoseconds", "i8")])


def is_wide_whole(stored: pa.DataType) -> bool:
    """Whether it is a type of whole numbers that may not fit 64 bits."""
    return bool(stored == pa.uint64() or (pa.types.is_decimal(stored) and stored.scale == 0 and stored.precision > 18))


def narrowed(values: pa.Array) -> pa.Array:
    """Whole numbers in 64 bits, if all of them fit."""
    with suppress(pa.ArrowInvalid):
        return values.cast(pa.int64()) if is_wide_whole(values.type) else values
    return values


def plain_values(values: pa.Array) -> pa.Array:
    """Durations become seconds, and whole numbers that may not fit 64 bits become text."""
    stored, types = values.type, pa.types
    if types.is_dictionary(stored):
        return plain_values(values.dictionary).take(values.indices)
    if isinstance(stored, pa.BaseExtensionType) and stored != pa.uuid():
        return plain_values(values.storage)
    if types.is_floating(stored):
        floats = values.cast(pa.string() if stored == pa.float32() else pa.float64()).cast(pa.float64())
        is_nan = pc.is_nan(floats)
        return pc.if_else(is_nan, pa.scalar(None, pa.float64()), floats) if is_nan.true_count else floats
    if types.is_decimal(stored) and (stored.scale > 0 or stored.precision <= 18):
        return values.cast(pa.string()).cast(pa.float64() if stored.scale > 0 else pa.int64())
    if types.is_integer(stored) and stored != pa.uint64():
        return values.cast(pa.int64())
    if types.is_timestamp(stored):
        return values.cast(pa.timestamp("us", stored.tz), safe=False)
    if types.is_date(stored) or types.is_boolean(stored):
        return values.cast(pa.date32() if types.is_date(stored) else stored)
    if stored == pa.uuid():
        digits = pa.py_buffer(bytes(values.buffers()[1] or b"").hex().encode())
        texts = pa.Array.from_buffers(pa.binary(32), len(values), [values.buffers()[0], digits], offset=values.offset)
        return pc.replace_substring_regex(texts.cast(pa.string()), "^(.{8})(.{4})(.{4})(.{4})", r"\1-\2-\3-\4-")
    if types.is_interval(stored):
        spans = np.frombuffer(values.buffers()[1] or b"", _INTERVAL)[values.offset :][: len(values)]
        seconds = (30.0 * spans["months"] + spans["days"]) * 86_400 + spans["nanoseconds"] / 1e9
        return pa.array(seconds, mask=values.is_null().to_numpy(zero_copy_only=False))
    if types.is_duration(stored):
        return pc.divide(
            values.cast(pa.duration("us"), safe=False).cast(pa.int64()).cast(pa.float64(), safe=False), 1e6
        )
    is_list = types.is_list(stored) or types.is_large_list(stored) or types.is_fixed_size_list(stored)
    if is_list and not types.is_nested(stored.value_type):
        lists = values.cast(pa.list_(stored.value_type))
        return pa.ListArray.from_arrays(
            lists.offsets.to_numpy(), as_text(plain_values(lists.values)), ITEMS, mask=lists.is_null()
        )
    try:
        return values.cast(pa.string())
    except pa.ArrowException:  # bytes that are not text, and values nested in lists or maps
        return pa.array([cell_text(value) for value in values.to_pylist()], pa.string())
