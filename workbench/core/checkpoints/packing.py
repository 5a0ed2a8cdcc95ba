"""A tree of state as bytes: the length of its JSON, that JSON, and the buffers that the JSON points into.

A leaf that JSON lacks stands there as {"$": [kind, …]}. Nothing in it names a class or a function.
"""

import functools
import json
import struct
from collections.abc import Callable, Collection
from typing import Any

import numpy as np
import pyarrow as pa

from workbench.core.base.state import Bulk, Misfit
from workbench.core.base.state_tree import Tree

Keep = Callable[[bytes], str]
"""Stores bulk, and returns its key."""
Fetch = Callable[[str], bytes]

_LENGTH = struct.Struct("<Q")
_DAMAGE = (ValueError, LookupError, TypeError, ArithmeticError, RecursionError, StopIteration, OSError, struct.error)


def pack(tree: Tree, keep: Keep | None = None) -> tuple[bytes, list[str]]:
    """Returns the bytes, and the keys of the bulk that they refer to."""
    buffers, keys, size = list[memoryview](), set[str](), 0

    def stored(data: Any) -> tuple[int, int]:
        nonlocal size
        buffers.append(view := memoryview(data))
        size += view.nbytes
        return size - view.nbytes, size

    def leaf(value: Any) -> dict[str, list[Any]]:
        if isinstance(value, Bulk):
            if value.key is None:
                assert keep is not None
                value.key = keep(value.read())
            keys.add(value.key)
            return {"$": ["bulk", value.key]}
        if isinstance(value, np.ndarray):
            data = np.ascontiguousarray(value).reshape(-1).view(np.uint8)
            return {"$": ["array", stored(data), np.lib.format.dtype_to_descr(value.dtype), value.shape]}
        if isinstance(value, bytes):
            return {"$": ["bytes", stored(value)]}
        kind, rows = (
            ("rows", value) if isinstance(value, pa.RecordBatch) else ("values", pa.record_batch([value], [""]))
        )
        with pa.ipc.new_stream(sink := pa.BufferOutputStream(), rows.schema) as writer:
            writer.write(rows)
        return {"$": [kind, stored(sink.getvalue())]}

    text = json.dumps(tree, separators=(",", ":"), default=leaf).encode()
    return b"".join([_LENGTH.pack(len(text)), text, *buffers]), sorted(keys)


def unpack(data: bytes, fetch: Fetch | None = None, keys: Collection[str] = ()) -> Tree:
    """The tree may refer only to the bulk with these `keys`. Arrays are read-only views of `data`. Raises Misfit."""

    def leaf(entry: dict[str, Any]) -> Any:
        match entry.get("$"):
            case None:
                return entry
            case ["bulk", key] if fetch and key in keys:
                return Bulk(functools.partial(fetch, key), key)
            case ["array", [first, stop], dtype, shape]:
                return np.frombuffer(buffers[first:stop], np.lib.format.descr_to_dtype(dtype)).reshape(shape)
            case ["bytes", [first, stop]]:
                return bytes(buffers[first:stop])
            case [("rows" | "values") as kind, [first, stop]]:
                rows = pa.ipc.open_stream(bytes(buffers[first:stop])).read_next_batch()
                rows.validate(full=True)
                return rows if kind == "rows" else rows.column(0)
        raise ValueError("an unknown kind of value")

    try:
        stop = _LENGTH.size + _LENGTH.unpack_from(data)[0]
        buffers = memoryview(data)[stop:]
        return json.loads(data[_LENGTH.size : stop], object_hook=leaf)
    except (*_DAMAGE, pa.ArrowException) as error:
        raise Misfit(f"cannot be read ({error})") from error
