"""A state of format 1 as plain data, with an `Old` in place of each object.

Its bytes are the length of a JSON tree, that tree, and the buffers that it points into. A number, text, truth or null
stands for itself in the tree. Anything else is a list that begins with a tag.
"""

import functools
import json
import struct
from typing import Any

import numpy as np
import pyarrow as pa

from workbench.core.base.state import Bulk
from workbench.core.checkpoints.packing import Fetch

_LENGTH = struct.Struct("<Q")
_NUMPY = ("number", "objects", "view", "array")


class Old:
    """The attributes of an object. `old_class` is such as "core.tail:Tail"."""

    def __init__(self, old_class: str, **attributes: Any) -> None:
        vars(self).update(attributes, old_class=old_class)

    def __getattr__(self, name: str) -> Any:
        raise AttributeError(f"{name} is missing")


def read(data: bytes, fetch: Fetch) -> Old:
    """Tuples stay tuples, and other sequences are lists. An enum is its name, and an unstored setting is None."""
    stop = _LENGTH.size + _LENGTH.unpack_from(data)[0]
    reader = _Reader(memoryview(data)[stop:], fetch)
    return reader.fill(Old(""), json.loads(data[_LENGTH.size : stop]))


class _Reader:
    def __init__(self, buffers: memoryview, fetch: Fetch) -> None:
        self._buffers, self._fetch = buffers, fetch
        self._met: list[Any] = []
        """Every value but the plain ones, in order, since a later mention of one gives only its number."""

    def fill(self, old: Old, tree: dict[str, Any]) -> Old:
        vars(old).update({name: self._value(each) for name, each in tree.items()})
        return old

    def _each(self, tree: Any) -> list[Any]:
        return tree if isinstance(tree, list) else list(map(self._value, tree["each"]))

    def _value(self, tree: Any) -> Any:
        if not isinstance(tree, list):
            return tree
        tag, *parts = tree
        if tag in ("anchor", "kept", "same"):
            return self._met[parts[0]] if tag == "same" else None
        if tag in ("object", "params"):
            self._met.append(old := Old(parts[0].removeprefix("workbench.")))
            return self.fill(old, parts[1])
        at = len(self._met)
        self._met.append(None)
        self._met[at] = self._array(tag, parts) if tag in _NUMPY else self._other(tag, parts)
        return self._met[at]

    def _array(self, tag: str, parts: list[Any]) -> Any:
        if tag == "objects":
            return self._each(parts[1])
        if (dtype := np.lib.format.descr_to_dtype(parts[0])).hasobject:
            raise ValueError("an array of objects")
        if tag == "number":
            return np.frombuffer(self._bytes(parts[1]), dtype)[0].item() if dtype.itemsize else ""
        if tag == "view":
            return np.ndarray(parts[1], dtype, self._value(parts[3]), parts[4], parts[5])
        return np.frombuffer(self._bytes(parts[3]), dtype).reshape(parts[1])

    def _other(self, tag: str, parts: list[Any]) -> Any:
        match tag:
            case "list" | "set" | "frozenset" | "deque":
                return self._each(parts[0])
            case "tuple" | "range" | "slice":
                return tuple(self._each(parts[0]))
            case "dict" | "Counter" | "OrderedDict" | "defaultdict":
                return dict(zip(self._each(parts[0]), self._each(parts[1]), strict=True))
            case "bytes" | "bytearray":
                return self._bytes(parts[0])
            case "arrow":
                return self._arrow(parts[0], pa.ipc.open_stream(self._bytes(parts[1])))
            case "bulk":
                return Bulk(functools.partial(self._fetch, parts[0]), parts[0])
            case "member" | "time":
                return parts[1]
            case "timedelta":
                return tuple(parts)
            case "pattern" | "random" | "draws":
                return self._value(parts[0])
            case "error":
                return Old(parts[0].removeprefix("workbench."), message=parts[1], field=parts[2])
        raise ValueError(f'the unknown tag "{tag}"')

    def _arrow(self, kind: str, stream: Any) -> Any:
        if kind in ("schema", "field", "type"):
            return stream.schema if kind == "schema" else stream.schema[0] if kind == "field" else stream.schema[0].type
        rows = stream.read_all() if kind in ("table", "chunks") else stream.read_next_batch()
        rows.validate(full=True)
        return rows if kind in ("table", "rows") else rows.column(0)[0] if kind == "scalar" else rows.column(0)

    def _bytes(self, place: list[int]) -> bytes:
        return bytes(self._buffers[place[0] : place[0] + place[1]])
