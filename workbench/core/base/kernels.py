"""Numba kernels, typed by their annotations and compiled no earlier than needed.

Importing numba is slow and large, and the window needs only the boxes' declarations, so `@kernel` merely records a
function. `load_kernels` compiles those of one module, or takes them from numba's cache. A box calls it from `open`,
which keeps compile time out of the scheduler's measurements.

A kernel reaches another file's functions and constants only through that module, as `leaves.vote(...)`. numba's cache
notices changes to the kernel's own file alone, so the text of such modules is made part of its name there.
"""

import functools
import hashlib
import importlib
import sys
import threading
import typing
from collections import defaultdict
from collections.abc import Callable
from pathlib import Path
from types import ModuleType
from typing import Annotated, Any, ParamSpec, TypeVar

import numpy as np
from numpy.typing import NDArray

from workbench.core.base.imports import hidden

# Writable, C-ordered arrays. The number is how many dimensions they have.
Floats = Annotated[NDArray[np.float64], "float64", 1]
Floats2 = Annotated[NDArray[np.float64], "float64", 2]
Floats4 = Annotated[NDArray[np.float64], "float64", 4]
Floats3 = Annotated[NDArray[np.float64], "float64", 3]
Ints = Annotated[NDArray[np.int64], "int64", 1]
Ints2 = Annotated[NDArray[np.int64], "int64", 2]
Codes = Annotated[NDArray[np.int32], "int32", 1]
Codes2 = Annotated[NDArray[np.int32], "int32", 2]
Codes3 = Annotated[NDArray[np.int32], "int32", 3]
Bits2 = Annotated[NDArray[np.uint64], "uint64", 2]
Bytes = Annotated[NDArray[np.uint8], "uint8", 1]
Offsets = Annotated[NDArray[np.int32], "int32", 1, "read-only"]
Text = Annotated[NDArray[np.uint8], "uint8", 1, "read-only"]

Index = np.uint64
"""An index that cannot be negative, which spares a hot loop numba's test for counting from the end."""

P = ParamSpec("P")
R = TypeVar("R")

_waiting: dict[str, list[tuple[Callable[..., Any], bool]]] = defaultdict(list)
_texts: dict[str, str] = {}
"""For each module with marked functions, once it is loaded: a digest of its text, and that of those it uses."""
_lock = threading.RLock()


def kernel(function: Callable[P, R]) -> Callable[P, R]:
    """Mark a function that Python calls. It releases the GIL and does not check array bounds."""
    _waiting[function.__module__].append((function, False))

    @functools.wraps(function)
    def call(*args: P.args, **kwargs: P.kwargs) -> R:
        if function.__module__ in _waiting:
            load_kernels(function.__module__)
        return function.__globals__[function.__name__](*args, **kwargs)

    return call


def inlined(function: Callable[P, R]) -> Callable[P, R]:
    """Mark a function that only kernels call. It must not allocate or return an array."""
    _waiting[function.__module__].append((function, True))
    return function


def popcount(word: np.uint64) -> int:
    """The number of bits set. In a kernel this is one instruction."""
    return int(word).bit_count()


def add_after(table: Ints2, line: np.uint64, place: np.uint64, change: int) -> None:
    """Add to the entries after a place, in a line of eight. In a kernel this is done to them all at once."""
    table[line, place + 1 :] += change


def load_kernels(*modules: str) -> None:
    """Replace the marked functions of each named module by compiled ones."""
    with _lock:
        for module in modules:
            if module not in _waiting:
                continue
            load_kernels(*(used := _modules_used_by(module)))
            theirs = "".join(_texts[each] for each in used)
            _texts[module] = _digest(Path(sys.modules[module].__file__ or "").read_bytes() + theirs.encode())
            for function, inline in sorted(_waiting[module], key=lambda entry: not entry[1]):
                function.__qualname__ = function.__name__ + f"_{_digest(theirs.encode())}" * bool(used)
                setattr(sys.modules[module], function.__name__, _compile(function, inline))
            del _waiting[module]


def _modules_used_by(module: str) -> list[str]:
    names = {name for function, _ in _waiting[module] for name in function.__code__.co_names}
    values = (vars(sys.modules[module]).get(name) for name in names)
    return sorted({it.__name__ for it in values if isinstance(it, ModuleType)} & {*_waiting, *_texts})


def _digest(text: bytes) -> str:
    return hashlib.sha256(text).hexdigest()[:12]


def _compile(function: Callable[..., Any], inline: bool) -> Callable[..., Any]:
    import numba

    options = {"nogil": True, "error_model": "numpy", "no_cfunc_wrapper": True}
    if inline:
        # Without reference counting, which otherwise costs more than a row's arithmetic.
        part = numba.njit(forceinline=True, no_cpython_wrapper=True, _nrt=False, **options)(function)
        typed = part.get_call_template  # which would compile it anew for each constant that it is called with
        part.get_call_template = lambda types, named: typed(tuple(map(numba.types.unliteral, types)), named)
        return part
    hints = typing.get_type_hints(function, include_extras=True)
    signature = tuple(_numba_type(hint) for name, hint in hints.items() if name != "return")
    try:
        compiled = numba.njit(cache=True, **options)(function)
    except RuntimeError:  # no folder is writable, so there is nowhere to cache
        compiled = numba.njit(**options)(function)
    if not _load_cached(compiled, signature):
        _prepare_compiler()
        compiled.compile(signature)
    compiled.disable_compile()
    return compiled


def _load_cached(compiled: Any, signature: tuple[Any, ...]) -> bool:
    """As `compile` would, but that first imports all of numba's compiler, which takes longer than a small run."""
    try:
        from numba.core.compiler_lock import global_compiler_lock
        from numba.core.runtime import rtsys

        with global_compiler_lock, hidden("scipy.linalg"):
            rtsys.initialize(compiled.targetctx)
            if (found := compiled._cache._load_overload(signature, compiled.targetctx)) is None:
                return False
            compiled.targetctx.insert_user_function(found.entry_point, found.fndesc, [found.library])
            compiled.add_overload(found)
    except Exception:  # none of this is numba's public interface
        return False
    return True


def _numba_type(hint: Any) -> Any:
    from numba import types

    if typing.get_origin(hint) is Annotated:
        dtype, dimensions, *rest = hint.__metadata__
        return types.Array(getattr(types, dtype), dimensions, "C", readonly="read-only" in rest)
    if typing.get_origin(hint) is tuple:
        return types.BaseTuple.from_types([_numba_type(field) for field in typing.get_args(hint)])
    if issubclass(hint, tuple):
        fields = typing.get_type_hints(hint, include_extras=True).values()
        return types.BaseTuple.from_types([_numba_type(field) for field in fields], hint)
    return {int: types.int64, float: types.float64, bool: types.boolean}[hint]


@functools.cache
def _prepare_compiler() -> None:
    from llvmlite import ir
    from numba import extending, types

    with hidden("scipy.linalg"):  # numba would load it for matrix products, which no kernel has
        importlib.import_module("numba.np.arraymath")

    def lower(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.ctpop(arguments[0])

    extending.type_callable(popcount)(lambda context: lambda word: types.int64 if word == types.uint64 else None)
    extending.lower_builtin(popcount, types.uint64)(lower)

    def lower_add(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        table, line, place, change = arguments
        eight = ir.VectorType(change.type, 8)
        lines = builder.bitcast(context.make_array(signature.args[0])(context, builder, table).data, eight.as_pointer())
        places, changes = (
            builder.shuffle_vector(one, one, ir.VectorType(ir.IntType(32), 8)(None))
            for one in (builder.insert_element(eight(None), each, change.type(0)) for each in (place, change))
        )
        added = builder.select(builder.icmp_signed(">", eight(list(range(8))), places), changes, eight(None))
        builder.store(builder.add(builder.load(at := builder.gep(lines, [line]), align=8), added), at, align=8)
        return context.get_dummy_value()

    takes = (types.int64[:, ::1], types.uint64, types.uint64, types.int64)
    extending.type_callable(add_after)(lambda context: lambda table, line, place, change: types.none(*takes))
    extending.lower_builtin(add_after, *takes)(lower_add)
