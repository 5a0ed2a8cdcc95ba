"""The one module that imports numba, and so every use of its private parts. pyproject.toml caps numba's version.

This file's text is part of every kernel's digest, so a change here compiles them all again.
"""

import functools
import hashlib
import importlib
import operator
import pickle
import sys
import typing
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from types import FunctionType
from typing import Annotated, Any

import llvmlite
import numba
import numpy as np
from llvmlite import binding, ir
from numba import extending, types
from numba.core import cgutils, config, serialize
from numba.core.codegen import JITCodeLibrary
from numba.core.compiler import CompileResult
from numba.core.compiler_lock import global_compiler_lock
from numba.core.datamodel.models import PrimitiveModel
from numba.core.dispatcher import Dispatcher
from numba.core.registry import cpu_target
from numba.core.runtime import rtsys
from numba.core.typing.templates import ConcreteTemplate, infer_global
from numba.misc.appdirs import AppDirs

from workbench.core.base.imports import hidden
from workbench.core.base.intrinsics import LANES, add_after, all_lanes, lanes_of, popcount, put_lanes, where

_OPTIONS = {"nogil": True, "error_model": "numpy", "no_cfunc_wrapper": True}
# Reference counting (NRT) would cost an inlined function more than a row's arithmetic.
_INLINED_OPTIONS = {**_OPTIONS, "forceinline": True, "no_cpython_wrapper": True, "_nrt": False}
_SETTINGS = ("BOUNDSCHECK", "OPT", "LOOP_VECTORIZE", "SLP_VECTORIZE", "DEBUGINFO_DEFAULT", "DEBUG_NRT", "USING_SVML")
"""Those of numba's settings that change the code it makes. The processor's features are counted apart from these."""
_LLVM_OPTIONS = ("-unroll-runtime=false", "-force-vector-interleave=1")
"""Our loops are over a few classes or columns, so copies of their bodies would slow both them and the compiler."""
_PYTHON_WRAPPER = "_ZN7cpython"
_THIS_FILE = hashlib.sha256(Path(__file__).read_bytes()).hexdigest()


def toolchain() -> object:
    """All that decides compiled code besides the function itself: versions, processor, settings and this file."""
    config.reload_config()  # as the compiler will, so that code is never stored under settings that have changed
    versions = sys.implementation.cache_tag, numba.__version__, llvmlite.__version__, np.__version__
    settings = [getattr(config, name) for name in _SETTINGS]
    return versions, cpu_target.target_context.codegen().magic_tuple(), settings, _THIS_FILE


def signature_of(function: FunctionType) -> tuple[Any, ...]:
    """The numba types that a kernel's annotations give its arguments."""
    hints = typing.get_type_hints(function, include_extras=True)
    return tuple(_numba_type(hint) for name, hint in hints.items() if name != "return")


def _numba_type(hint: Any) -> Any:
    if typing.get_origin(hint) is Annotated:
        match hint.__metadata__:
            case [str(dtype), int(dimensions), *rest]:  # an array alias of kernels.py, perhaps with a `Field` after it
                return types.Array(getattr(types, dtype), dimensions, "C", readonly="read-only" in rest)
        return _numba_type(hint.__origin__)
    if typing.get_origin(hint) is tuple:
        return types.BaseTuple.from_types([_numba_type(field) for field in typing.get_args(hint)])
    if issubclass(hint, tuple):
        hints = typing.get_type_hints(hint, include_extras=True)
        return types.BaseTuple.from_types([_numba_type(hints[field]) for field in hint._fields], hint)
    return {int: types.int64, float: types.float64, bool: types.boolean}[hint]


def describe(numba_type: Any) -> object:
    """A type as a digest needs it. Its name alone leaves out a NamedTuple's module and the names of its fields."""
    if not isinstance(numba_type, types.BaseTuple):
        return str(numba_type)
    items = [describe(item) for item in numba_type]
    if isinstance(numba_type, types.BaseNamedTuple):
        named = numba_type.instance_class
        return named.__module__, named.__qualname__, named._fields, items
    return items


def cache_folders(function: FunctionType) -> list[Path]:
    """NUMBA_CACHE_DIR, or else the `__pycache__` beside the function's file; then the user's cache, as a fallback."""
    source = Path(function.__code__.co_filename)
    fallback = Path(AppDirs(appname="numba", appauthor=False).user_cache_dir, "workbench")
    if config.CACHE_DIR:
        return [Path(config.CACHE_DIR, "workbench"), fallback]
    return [source.parent / "__pycache__", fallback] if source.is_file() else [fallback]


def python_function(value: object) -> object:
    """The function behind one that a plug-in compiled with `numba.njit` itself, or else the value as it is."""
    return value.py_func if isinstance(value, Dispatcher) else value


def kernel_dispatcher(function: FunctionType, digest: str) -> Any:
    """A dispatcher that has no code until it is given to `load` or `compile_kernel`."""
    return numba.njit(**_OPTIONS)(_renamed(function, digest))


def inlined_dispatcher(function: FunctionType, digest: str) -> Any:
    """A dispatcher that is compiled along with the kernels that call it."""
    dispatcher = numba.njit(**_INLINED_OPTIONS)(_renamed(function, digest))
    template = dispatcher.get_call_template  # which would compile it anew for each constant that it is called with
    dispatcher.get_call_template = lambda given, named: template(tuple(map(types.unliteral, given)), named)
    return dispatcher


def _renamed(function: FunctionType, digest: str) -> FunctionType:
    """A copy of the function with the digest in its name.

    numba tells symbols of one name apart by a counter, which starts anew in each process, and code from many processes
    is linked into this one. With the digest in them, equal symbols stand for equivalent code.
    """
    copy = FunctionType(function.__code__, function.__globals__, None, function.__defaults__, function.__closure__)
    copy.__module__, copy.__qualname__ = function.__module__, f"{function.__name__}_{digest}"
    return copy


def redirect(function: Any, dispatcher: Any) -> None:
    """Make kernels that name a Python function call a dispatcher instead, however they imported the function."""
    function._numba_type_ = dispatcher._numba_type_


def compile_kernel(dispatcher: Any, signature: tuple[Any, ...]) -> bytes | None:
    """Compile a kernel. Return what `load` takes, or None if the code holds addresses that only this process has."""
    with global_compiler_lock:
        _prepare_compiler()
        with _optimised_once():
            dispatcher.compile(signature)
        dispatcher.disable_compile()
        result = dispatcher.overloads[signature]
        for environment in result._find_referenced_environments():
            result.library.codegen.set_env(environment.env_name, environment)
        if result.library.has_dynamic_globals or result.lifted:
            return None
        return serialize.dumps((signature, result._replace(type_annotation="")._reduce()))


class _Library(JITCodeLibrary):
    """The code of one function. Unless Python can call it, it is only ever linked into the code of a kernel.

    numba would optimise such a part and make machine code of it, and then do both again in each function above it.
    """

    is_part = True

    def _optimize_functions(self, module: Any) -> None:
        for function in module.functions:
            if function.name.startswith(_PYTHON_WRAPPER):  # it only unpacks the arguments, but is long
                self.is_part = False
                function.add_function_attribute("noinline")
                function.add_function_attribute("optnone")
        super()._optimize_functions(module)

    def _optimize_final_module(self) -> None:
        if not self.is_part:
            super()._optimize_final_module()

    def _finalize_final_module(self) -> None:
        if self.is_part:
            self._finalized = True
        else:
            super()._finalize_final_module()


@contextmanager
def _optimised_once() -> Iterator[None]:
    """The caller must hold the compiler's lock, so that no code but a kernel's is compiled in this way."""
    codegen = cpu_target.target_context.codegen()
    set_env = codegen.set_env
    codegen._library_class = _Library
    codegen.set_env = lambda name, env: codegen._engine.is_symbol_defined(name) and set_env(name, env)
    try:
        yield
    finally:
        del codegen._library_class, codegen.set_env


def load(dispatcher: Any, signature: tuple[Any, ...], saved: bytes) -> bool:
    """Give a kernel the code that `compile_kernel` returned, and say whether it fits. The bytes must be verified.

    `Dispatcher.compile` would first import all of numba's compiler, which takes longer than a small run.
    """
    with global_compiler_lock, hidden("scipy.linalg"):
        saved_signature, parts = pickle.loads(saved)
        if saved_signature != signature:  # a NamedTuple of `__main__` is pickled by value, and returns as another class
            return False
        rtsys.initialize(dispatcher.targetctx)
        result = CompileResult._rebuild(dispatcher.targetctx, *parts)
        dispatcher.targetctx.insert_user_function(result.entry_point, result.fndesc, [result.library])
        dispatcher.add_overload(result)
        dispatcher.disable_compile()
    return True


@functools.cache
def _prepare_compiler() -> None:
    with hidden("scipy.linalg"):  # numba would load it for matrix products, which no kernel has
        importlib.import_module("numba.np.arraymath")
    rtsys.initialize(cpu_target.target_context)
    for option in _LLVM_OPTIONS:
        binding.set_option("workbench", option)
    _teach(popcount, [types.int64(types.uint64)], _lower_popcount)
    _teach(add_after, [types.none(types.int64[:, ::1], types.uint64, types.uint64, types.int64)], _lower_add_after)
    _teach_lanes()


def _lower_popcount(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    return builder.ctpop(arguments[0])


def _lower_add_after(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    table, line, place, change = arguments
    array = context.make_array(signature.args[0])(context, builder, table)
    if context.enable_boundscheck:
        cgutils.get_item_pointer(context, builder, signature.args[0], array, [line, line.type(7)], boundscheck=True)
    eight = ir.VectorType(change.type, 8)
    lines = builder.bitcast(array.data, eight.as_pointer())
    places, changes = _spread(builder, place), _spread(builder, change)
    added = builder.select(builder.icmp_signed(">", eight(list(range(8))), places), changes, eight(None))
    builder.store(builder.add(builder.load(at := builder.gep(lines, [line]), align=8), added), at, align=8)
    return context.get_dummy_value()


class _Vector(types.Type):
    """numba's type for `Lanes`, or for the result of comparing them."""

    def __init__(self, name: str, entry: Any) -> None:
        super().__init__(name)
        self.vector = ir.VectorType(entry, LANES)


_LANES, _FLAGS = _Vector("lanes", ir.DoubleType()), _Vector("flags of lanes", ir.IntType(1))
_OPERATORS = {
    **dict.fromkeys((operator.add, operator.iadd), (_LANES, ir.IRBuilder.fadd)),
    **dict.fromkeys((operator.mul, operator.imul), (_LANES, ir.IRBuilder.fmul)),
    operator.sub: (_LANES, ir.IRBuilder.fsub),
    operator.truediv: (_LANES, ir.IRBuilder.fdiv),
    operator.lt: (_FLAGS, lambda builder, *sides: builder.fcmp_ordered("<", *sides)),
    operator.gt: (_FLAGS, lambda builder, *sides: builder.fcmp_ordered(">", *sides)),
    operator.eq: (_FLAGS, lambda builder, *sides: builder.fcmp_ordered("==", *sides)),
}


def _teach_lanes() -> None:
    extending.register_model(_Vector)(lambda manager, kind: PrimitiveModel(manager, kind, kind.vector))
    line, number, place = types.Array(types.float64, 1, "A"), types.float64, types.int64
    for function, (result, instruction) in _OPERATORS.items():
        sides = (_LANES, _LANES), (_LANES, number), (number, _LANES)
        _teach(function, [result(*it) for it in sides], _on_lanes(instruction))
    branches = [_FLAGS, _LANES, _LANES], [_FLAGS, _LANES, number]
    _teach(where, [_LANES(*it) for it in branches], _on_lanes(ir.IRBuilder.select))
    _teach(where, [number(types.boolean, number, number)], lambda _, builder, __, given: builder.select(*given))
    _teach(all_lanes, [_LANES(number)], _on_lanes(lambda _, lanes: lanes))
    _teach(lanes_of, [_LANES(line, place)], _lower_masked)
    _teach(put_lanes, [types.none(line, place, _LANES)], _lower_masked)


def _teach(function: Any, signatures: list[Any], lower: Any) -> None:
    infer_global(function)(type(function.__name__, (ConcreteTemplate,), {"key": function, "cases": signatures}))
    for signature in signatures:
        extending.lower_builtin(function, *signature.args)(lower)


def _spread(builder: Any, value: Any) -> Any:
    """A single value in every lane. A vector stays as it is."""
    if isinstance(value.type, ir.VectorType):
        return value
    places = ir.VectorType(ir.IntType(32), LANES)(None)
    one = builder.insert_element(ir.VectorType(value.type, LANES)(None), value, ir.IntType(32)(0))
    return builder.shuffle_vector(one, one, places)


def _on_lanes(instruction: Any) -> Any:
    return lambda _, builder, __, given: instruction(builder, *(_spread(builder, it) for it in given))


def _lower_masked(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    """`lanes_of`, or with a third argument `put_lanes`. Neither touches memory past the line's end."""
    line, first, *stored = arguments
    array, places = context.make_array(signature.args[0])(context, builder, line), ir.VectorType(first.type, LANES)
    left = builder.sub(builder.extract_value(array.shape, 0), first)
    mask = builder.icmp_signed("<", places(list(range(LANES))), _spread(builder, left))
    given = [*stored, builder.gep(array.data, [first]), mask, *([] if stored else [_LANES.vector(None)])]
    kind = ir.FunctionType(ir.VoidType() if stored else _LANES.vector, [it.type for it in given])
    name = f"llvm.masked.{'store' if stored else 'load'}.v{LANES}f64.p0"
    result = builder.call(cgutils.get_or_insert_function(builder.module, kind, name), given)
    return context.get_dummy_value() if stored else result
