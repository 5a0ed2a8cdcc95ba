"""A plug-in's attributes from bytes, laid over an object that has just been started.

Each saved object takes over the fresh one in the same place, if there is one. So it keeps its connections and
functions, and whatever attributes its author has added since.
"""

import datetime
import importlib
import json
import random
import re
from collections import defaultdict, deque
from collections.abc import Callable
from typing import Any

import numpy as np
import pyarrow as pa

from workbench.plugins.encoding import FACTORIES, HEAD, MAPPINGS, SEQUENCES, TIMES

_NONE: Any = object()
"""There is no fresh one in that place."""

_ARROW: dict[str, Callable[[Any], Any]] = {
    "scalar": lambda stream: stream.read_next_batch().column(0)[0],
    "values": lambda stream: stream.read_next_batch().column(0),
    "chunks": lambda stream: stream.read_all().column(0),
    "rows": lambda stream: stream.read_next_batch(),
    "table": lambda stream: stream.read_all(),
    "schema": lambda stream: stream.schema,
    "field": lambda stream: stream.schema.field(0),
    "type": lambda stream: stream.schema.field(0).type,
}


def _has_function(tree: Any) -> bool:
    parts = tree.values() if isinstance(tree, dict) else tree if isinstance(tree, list) else ()
    return tree == ["kept"] or any(map(_has_function, parts))


class AttributeDecoder:
    """Reverses an `AttributeEncoder` of the same module. A misfit raises ValueError, LookupError or TypeError."""

    def __init__(self, data: bytes, module: str) -> None:
        stop = HEAD.size + HEAD.unpack_from(data)[0]
        self._tree, self._buffers = json.loads(data[HEAD.size : stop]), memoryview(data)[stop:]
        self._module = module
        self._met: list[Any] = []
        self._taken: set[int] = set()

    def decode(self, fresh: object = None) -> dict[str, Any]:
        """The attributes that were saved of one like `fresh`."""
        return self._attributes(self._tree, fresh)

    def _attributes(self, tree: dict[str, Any], fresh: Any, kind: type = object) -> dict[str, Any]:
        found = {}
        for name, each in tree.items():
            counterpart = getattr(fresh, name, _NONE)
            if each != ["kept"] or counterpart is not _NONE or not hasattr(kind, name):
                found[name] = self._value(each, counterpart)
        return found

    def _each(self, tree: Any, fresh: Any = ()) -> list[Any]:
        if isinstance(tree, list):
            return tree
        others = iter(fresh if isinstance(fresh, list | tuple | deque) else ())
        return [self._value(each, next(others, _NONE)) for each in tree["each"]]

    def _value(self, tree: Any, fresh: Any = _NONE) -> Any:
        if not isinstance(tree, list):
            return tree
        tag, *parts = tree
        if tag == "same":
            if (met := self._met[parts[0]]) is _NONE:
                raise ValueError("a part of it is within itself")
            return met
        if tag == "kept":
            if fresh is _NONE:
                raise ValueError("it held a function, which cannot be saved")
            return fresh
        self._met.append(_NONE)
        at = len(self._met) - 1
        if tag == "object":
            made = self._object(at, self._class(parts[0]), parts[1], fresh)
        elif tag in (*SEQUENCES, *MAPPINGS, "deque", "defaultdict"):
            made = self._container(at, tag, parts, fresh)
        else:
            made = self._array(tag, parts) if tag in ("number", "objects", "view", "array") else self._other(tag, parts)
        self._met[at] = made
        return made

    def _container(self, at: int, tag: str, parts: list[Any], fresh: Any) -> Any:
        """One that can change is known before its contents, which may lead back to it."""
        made: Any
        if tag in ("list", "deque"):
            made = self._met[at] = [] if tag == "list" else deque(maxlen=parts[1])
            made.extend(self._each(parts[0], fresh))
            return made
        if tag in SEQUENCES:
            return SEQUENCES[tag](self._each(parts[0], fresh))
        made = self._met[at] = defaultdict(self._factory(parts[2], fresh)) if tag == "defaultdict" else MAPPINGS[tag]()
        keys = self._each(parts[0])
        others = [fresh.get(key, _NONE) for key in keys] if fresh is not _NONE and isinstance(fresh, dict) else []
        if isinstance(fresh, defaultdict) and isinstance(parts[1], dict) and _has_function(parts[1]):
            others = [fresh[key] for key in keys]  # its default makes those functions again
        for key, value in zip(keys, self._each(parts[1], others), strict=True):
            made[key] = value
        return made

    def _factory(self, tree: Any, fresh: Any) -> Any:
        if isinstance(tree, str):
            return FACTORIES.get(tree) or self._class(tree)
        return self._value(tree, getattr(fresh, "default_factory", _NONE))

    def _object(self, at: int, kind: Any, tree: dict[str, Any], fresh: Any) -> Any:
        fresh = fresh if type(fresh) is kind else None
        if issubclass(kind, tuple):
            return kind(**self._attributes(tree, fresh))
        is_frozen = getattr(getattr(kind, "__dataclass_params__", None), "frozen", False)  # so it may be shared
        made = fresh if fresh is not None and not is_frozen and id(fresh) not in self._taken else object.__new__(kind)
        self._met[at] = made
        self._taken.add(id(made))
        for name, value in self._attributes(tree, fresh, kind).items():
            object.__setattr__(made, name, value)
        return made

    def _array(self, tag: str, parts: list[Any]) -> Any:
        if tag == "objects":
            return np.fromiter(self._each(parts[1]), object).reshape(parts[0])
        if (dtype := np.lib.format.descr_to_dtype(parts[0])).hasobject:
            raise ValueError("an array of objects")
        if tag == "number":
            return np.frombuffer(self._buffer(parts[1]), dtype)[0] if dtype.itemsize else dtype.type()
        if tag == "view":
            array = np.ndarray(parts[1], dtype, self._value(parts[3]), parts[4], parts[5])
        else:
            array = np.empty(parts[1], dtype)
            array.reshape(-1).view(np.uint8)[:] = self._buffer(parts[3])
        array.flags.writeable &= parts[2]
        return array

    def _other(self, tag: str, parts: list[Any]) -> Any:
        match tag:
            case "arrow":
                return _ARROW[parts[0]](pa.ipc.open_stream(bytes(self._buffer(parts[1]))))
            case "bytes" | "bytearray":
                return (bytes if tag == "bytes" else bytearray)(self._buffer(parts[0]))
            case "range" | "slice":
                return (range if tag == "range" else slice)(*self._each(parts[0]))
            case "time":
                moment = TIMES[parts[0]].fromisoformat(parts[1])
                return moment.replace(fold=1) if parts[2] else moment
            case "timedelta":
                return datetime.timedelta(*parts)
            case "pattern":
                return re.compile(self._value(parts[0]), parts[1])
            case "random":
                (chance := random.Random()).setstate(self._value(parts[0]))
                return chance
            case "draws":
                (draws := np.random.default_rng(0)).bit_generator.state = self._value(parts[0])
                return draws
            case "member":
                return self._class(parts[0])[parts[1]]
        raise ValueError(f'the unknown tag "{tag}"')

    def _class(self, spelt: str) -> Any:
        module, _, name = spelt.partition(":")
        found: Any = None
        if f"{module}.".startswith(f"{self._module}."):
            found = importlib.import_module(module)
            for part in name.split("."):
                found = getattr(found, part, None)
        if not isinstance(found, type) or found.__module__ != module:
            raise ValueError(f"the unknown class {spelt}")
        return found

    def _buffer(self, place: list[int]) -> memoryview:
        return self._buffers[place[0] : place[0] + place[1]]
