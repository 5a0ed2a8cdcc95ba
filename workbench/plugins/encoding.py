"""A plug-in's attributes as bytes: the length of a JSON tree, that tree, and the buffers that it points into.

Plug-ins declare no state, so theirs is found by reflection. A number, text, truth or null stands for itself in the
tree. Anything else is a list that begins with a tag. The tree can name the classes of the plug-in's own module, but no
function, and reading it calls no constructor. Checkpoints hold these bytes, so their form must stay readable.
"""

import datetime
import functools
import json
import random
import re
import struct
import types
from collections import Counter, OrderedDict, defaultdict, deque
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from enum import Enum
from pathlib import PurePath
from typing import Any

import numpy as np
import pyarrow as pa

from workbench.core.base.errors import BoxError

HEAD = struct.Struct("<Q")
PLAIN = {int, float, str, bool, type(None)}
SEQUENCES = {each.__name__: each for each in (list, tuple, set, frozenset)}
MAPPINGS = {each.__name__: each for each in (dict, Counter, OrderedDict)}
FACTORIES = {each.__name__: each for each in (int, float, bool, str, list, set, dict, deque, Counter)}
TIMES: dict[str, Any] = {each.__name__: each for each in (datetime.date, datetime.time, datetime.datetime)}

_CODE = (type, types.FunctionType, types.MethodType, types.BuiltinFunctionType, types.ModuleType, functools.partial)
_SETUP = (*_CODE, PurePath)
_MADE_ANEW = (list, dict, set, deque, bytearray, np.ndarray)


def attributes_of(value: Any) -> dict[str, Any]:
    if isinstance(value, tuple):
        return dict(zip(value._fields, value, strict=True))  # type: ignore[attr-defined]
    cached = {name for name, it in vars(type(value)).items() if isinstance(it, functools.cached_property)}
    slots = (name for each in type(value).__mro__ for name in vars(each).get("__slots__", ()))
    names = (*getattr(value, "__dict__", ()), *slots)
    return {name: getattr(value, name) for name in names if name not in cached and hasattr(value, name)}


def _held_by(function: Any) -> Iterator[Any]:
    yield getattr(function, "__self__", None)
    yield from (*function.args, *function.keywords.values()) if isinstance(function, functools.partial) else ()
    for cell in function.__closure__ or () if isinstance(function, types.FunctionType) else ():
        with suppress(ValueError):
            yield cell.cell_contents


class Unsavable(BoxError):
    def __init__(self, what: str) -> None:
        super().__init__("")
        self.what, self.place = what, ""

    def __str__(self) -> str:
        return f"cannot be saved in a checkpoint, because {self.place.lstrip('.') or 'it'} holds {self.what}"


class AttributeEncoder:
    """For one state, whose objects may be of classes from `module` and the modules within it."""

    def __init__(self, module: str) -> None:
        self._module = module
        self._met: dict[int, tuple[int, Any]] = {}
        self._functions: list[Any] = []
        self._buffers: list[Any] = []
        self._size = 0

    def encode(self, attributes: Mapping[str, Any]) -> bytes:
        try:
            tree = json.dumps(self._attributes(attributes), separators=(",", ":")).encode()
        except RecursionError:
            raise Unsavable("parts that are nested too deeply") from None
        for function in self._functions:  # after a resume, it would go on using the one that the box was built with
            if any(isinstance(it, _MADE_ANEW) and id(it) in self._met for it in _held_by(function)):
                name = getattr(function, "__qualname__", "partial")
                raise Unsavable(f"a function, {name}, that is tied to a container in its state; use a method instead")
        return b"".join([HEAD.pack(len(tree)), tree, *self._buffers])

    def _attributes(self, attributes: Mapping[str, Any]) -> dict[str, Any]:
        tree = {}
        for name, value in attributes.items():
            try:
                tree[name] = self._value(value)
            except Unsavable as error:
                error.place = f".{name}{error.place}"
                raise
        return tree

    def _each(self, values: Iterable[Any]) -> Any:
        values = list(values)
        return values if set(map(type, values)) <= PLAIN else {"each": list(map(self._value, values))}

    def _value(self, value: Any) -> Any:
        if type(value) in PLAIN:
            return value
        if isinstance(value, _SETUP):
            if isinstance(value, _CODE):
                self._functions.append(value)
            return ["kept"]
        if id(value) in self._met:
            return ["same", self._met[id(value)][0]]
        self._met[id(value)] = (len(self._met), value)
        return self._container(value) or self._array(value) or self._arrow(value) or self._other(value)

    def _container(self, value: Any) -> list[Any] | None:
        kind = type(value)
        if kind in SEQUENCES.values():
            return [kind.__name__, self._each(sorted(value, key=repr) if kind in (set, frozenset) else value)]
        if kind in MAPPINGS.values():
            return [kind.__name__, self._each(value), self._each(value.values())]
        if kind is defaultdict:
            return ["defaultdict", self._each(value), self._each(value.values()), self._factory(value.default_factory)]
        return ["deque", self._each(value), value.maxlen] if kind is deque else None

    def _factory(self, factory: Any) -> Any:
        """A class goes by its name. A function is not stored, so it must be one that `start` makes again."""
        if factory in FACTORIES.values():
            return factory.__name__
        if isinstance(factory, type) and self._is_own(factory):
            return f"{factory.__module__}:{factory.__qualname__}"
        if isinstance(factory, types.FunctionType) and ".start.<locals>." in factory.__qualname__:
            return self._value(factory)
        raise Unsavable("a defaultdict whose default is neither a class of its file nor a lambda written in start")

    def _is_own(self, kind: type) -> bool:
        return f"{kind.__module__}.".startswith(f"{self._module}.") and "<locals>" not in kind.__qualname__

    def _array(self, value: Any) -> list[Any] | None:
        """A view stays a view, since what is written through it may be read through its base."""
        if isinstance(value, np.generic) and not value.dtype.hasobject:
            return ["number", np.lib.format.dtype_to_descr(value.dtype), self._buffer(value.tobytes())]
        if type(value) is not np.ndarray or (value.dtype.names and value.dtype.hasobject):
            return None
        if value.dtype.hasobject:
            return ["objects", value.shape, self._each(value.ravel())]
        base, form = value.base, [np.lib.format.dtype_to_descr(value.dtype), value.shape, value.flags.writeable]
        if type(base) is np.ndarray and base.flags.c_contiguous and value.size:
            return ["view", *form, self._value(base), value.ctypes.data - base.ctypes.data, value.strides]
        return ["array", *form, self._buffer(np.ascontiguousarray(value).reshape(-1).view(np.uint8))]

    def _arrow(self, value: Any) -> list[Any] | None:
        if isinstance(value, pa.Scalar):
            tag, rows = "scalar", pa.record_batch([pa.repeat(value, 1)], [""])
        elif isinstance(value, pa.Array | pa.ChunkedArray):
            tag, rows = ("values", pa.record_batch([value], [""])) if isinstance(value, pa.Array) else ("chunks", None)
            rows = pa.table([value], [""]) if rows is None else rows
        elif isinstance(value, pa.RecordBatch | pa.Table):
            tag, rows = "rows" if isinstance(value, pa.RecordBatch) else "table", value
        elif isinstance(value, pa.Schema):
            tag, rows = "schema", pa.Table.from_batches([], value)
        elif isinstance(value, pa.Field | pa.DataType):
            tag, field = ("field", value) if isinstance(value, pa.Field) else ("type", pa.field("", value))
            rows = pa.Table.from_batches([], pa.schema([field]))
        else:
            return None
        with pa.ipc.new_stream(sink := pa.BufferOutputStream(), rows.schema) as writer:
            writer.write(rows)
        return ["arrow", tag, self._buffer(sink.getvalue())]

    def _other(self, value: Any) -> list[Any]:
        kind = type(value)
        if kind in (bytes, bytearray):
            return [kind.__name__, self._buffer(value)]
        if kind in (range, slice):
            return [kind.__name__, self._each((value.start, value.stop, value.step))]
        if kind in TIMES.values():
            return ["time", kind.__name__, value.isoformat(), getattr(value, "fold", 0)]
        if kind is datetime.timedelta:
            return ["timedelta", value.days, value.seconds, value.microseconds]
        if kind is re.Pattern:
            return ["pattern", self._value(value.pattern), value.flags]
        if kind is random.Random:
            return ["random", self._value(value.getstate())]
        if kind is np.random.Generator and type(value.bit_generator) is np.random.PCG64:
            return ["draws", self._value(value.bit_generator.state)]
        if not self._is_own(kind):
            raise Unsavable(f"a {kind.__module__}.{kind.__qualname__}".replace("builtins.", ""))
        name = f"{kind.__module__}:{kind.__qualname__}"
        if isinstance(value, Enum):
            return ["member", name, value.name]
        if any("__new__" in vars(it) for it in kind.__mro__[:-1]) and not hasattr(value, "_fields"):
            raise Unsavable(f"a {kind.__qualname__}, which is built on {kind.__mro__[-2].__name__}")
        return ["object", name, self._attributes(attributes_of(value))]

    def _buffer(self, data: Any) -> tuple[int, int]:
        self._buffers.append(view := memoryview(data))
        self._size += view.nbytes
        return self._size - view.nbytes, view.nbytes
