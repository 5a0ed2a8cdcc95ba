"""A digest of all that decides a function's compiled code: its bytecode, and the values of the names that it uses.

numba freezes globals into the code, so their values count, wherever they were defined. Comments, line numbers, the
file's folder and whatever else is in the file do not count.
"""

import dis
import functools
import hashlib
import sys
from collections.abc import Callable, Iterator
from enum import EnumMeta
from types import CodeType, FunctionType, ModuleType
from typing import Any

import numpy as np

_LOAD_GLOBAL, _CACHE = dis.opmap["LOAD_GLOBAL"], dis.opmap["CACHE"]
_LOAD_ATTRIBUTE = {dis.opmap[name] for name in ("LOAD_ATTR", "LOAD_METHOD") if name in dis.opmap}
_ATTRIBUTE_FLAG_BITS = 1 if sys.version_info >= (3, 12) else 0
_LIBRARIES = {"numpy", "numba", *sys.stdlib_module_names}
"""numba has its own code for their functions, so their versions count instead."""
_UNDEFINED = "<undefined>"  # which numba reports, if it is not in dead code


class Digest:
    """The digest of a function and of every function that it reaches.

    `resolve` is asked what each callable that they name stands for. A Python function is followed, unless it is a
    library's. A string is the digest of code that is compiled already. Anything else is known by its name.
    """

    def __init__(self, function: FunctionType, resolve: Callable[[Any], object]) -> None:
        self._resolve = resolve
        self.functions = [function]
        """The function itself, then those that were followed."""
        self.modules: set[str] = set()
        """The modules that define what these functions call, apart from libraries."""
        self._descriptions = [self._function(each) for each in self.functions]  # the list grows as it is read

    def hex(self, *context: object) -> str:
        """The digest as text. The context is whatever else decides the code, and must have a stable `repr`."""
        return hashlib.sha256(repr((self._descriptions, context)).encode()).hexdigest()[:32]

    def _function(self, function: FunctionType) -> object:
        used = [_look_up(function, path) for path in _global_paths(function.__code__)]
        enclosed = [cell.cell_contents for cell in function.__closure__ or ()]
        if modules := [value.__name__ for value in used + enclosed if isinstance(value, ModuleType)]:
            raise TypeError(f"{_name(function)} uses {modules[0]} as a value; write {modules[0]}.NAME at each use")
        code = self._code(function.__code__, function.__doc__)
        return _name(function), code, self._value((function.__defaults__, *used, *enclosed))

    def _code(self, code: CodeType, docstring: str | None = None) -> object:
        constants = [self._value(constant) for constant in code.co_consts if constant is not docstring or not docstring]
        arguments = code.co_varnames[: code.co_argcount + code.co_kwonlyargcount]
        return code.co_code.hex(), code.co_exceptiontable, code.co_flags, code.co_names, arguments, constants

    def _value(self, value: Any) -> object:
        if isinstance(value, CodeType):
            return self._code(value)
        if isinstance(value, np.ndarray | np.generic):
            content = hashlib.sha256(value.tobytes()).hexdigest()
            return _name(type(value)), str(value.dtype), value.shape, value.strides, content
        if isinstance(value, tuple):
            return self._value(type(value)), [self._value(item) for item in value]
        if isinstance(value, frozenset):
            return sorted(map(repr, value))
        if isinstance(value, EnumMeta):
            return _name(value), repr(value.__members__)
        if isinstance(value, type):
            defaults = [self._value(default) for default in getattr(value, "_field_defaults", {}).values()]
            return _name(value), getattr(value, "_fields", None), defaults
        if callable(value):
            return self._callable(value)
        return repr(value)

    def _callable(self, value: Any) -> object:
        found, module = self._resolve(value), getattr(value, "__module__", None) or ""
        is_followed = isinstance(found, FunctionType) and module.partition(".")[0] not in _LIBRARIES
        if not is_followed and not isinstance(found, str):
            return _name(value)
        self.modules.add(module)
        if not isinstance(found, FunctionType):
            return found
        if found not in self.functions:
            self.functions.append(found)
        return "function", self.functions.index(found)


def _name(value: Any) -> str:
    name = getattr(value, "__qualname__", None) or repr(value)
    return f"{getattr(value, '__module__', '')}.{name}"


def _look_up(function: FunctionType, path: tuple[str, ...]) -> Any:
    """The value of a dotted name, followed for as long as it leads through modules."""
    value = function.__globals__.get(path[0], function.__builtins__.get(path[0], _UNDEFINED))
    for attribute in path[1:]:
        if isinstance(value, ModuleType):
            value = getattr(value, attribute, _UNDEFINED)
    return value


@functools.cache
def _global_paths(code: CodeType) -> tuple[tuple[str, ...], ...]:
    """Each global that the code or a function inside it reads, with the attributes that follow: `("np", "inf")`."""
    paths: list[tuple[str, ...]] = []
    following = False
    for operation, argument in _instructions(code):
        if operation == _LOAD_GLOBAL:
            paths.append((code.co_names[argument >> 1],))
            following = True
        elif following and operation in _LOAD_ATTRIBUTE:
            paths[-1] += (code.co_names[argument >> _ATTRIBUTE_FLAG_BITS],)
        else:
            following = False
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            paths += _global_paths(constant)
    return tuple(dict.fromkeys(paths))


def _instructions(code: CodeType) -> Iterator[tuple[int, int]]:
    """Operations and their arguments. `dis.get_instructions` also formats them, which would slow every start."""
    high = 0
    for operation, low in zip(code.co_code[::2], code.co_code[1::2], strict=True):
        if operation == dis.EXTENDED_ARG:
            high = (high | low) << 8
        elif operation != _CACHE:
            yield operation, high | low
            high = 0
