"""Numba kernels, typed by their annotations and compiled no earlier than needed.

Importing numba is slow and large, and the window needs only the boxes' declarations, so `@kernel` merely records a
function. `load_kernels` compiles those of one module, or takes them from the cache. A box calls it from `open`,
which keeps compile time out of the scheduler's measurements.

A kernel may use functions and constants from any file. It is cached under a digest of its code and of their values
(`kernel_digest.py`), in a checksummed file (`kernel_cache.py`).
"""

import functools
import sys
import threading
from collections import defaultdict
from collections.abc import Callable
from types import FunctionType
from typing import Annotated, Any, NamedTuple, ParamSpec, TypeVar

import numpy as np
from numpy.typing import NDArray

from workbench.core.base.kernel_cache import CacheEntry
from workbench.core.base.kernel_digest import Digest

# Writable, C-ordered arrays. The number is how many dimensions they have.
Floats = Annotated[NDArray[np.float64], "float64", 1]
Floats2 = Annotated[NDArray[np.float64], "float64", 2]
Floats4 = Annotated[NDArray[np.float64], "float64", 4]
Floats3 = Annotated[NDArray[np.float64], "float64", 3]
Singles = Annotated[NDArray[np.float32], "float32", 1]
Singles2 = Annotated[NDArray[np.float32], "float32", 2]
Ints = Annotated[NDArray[np.int64], "int64", 1]
Ints2 = Annotated[NDArray[np.int64], "int64", 2]
Ints3 = Annotated[NDArray[np.int64], "int64", 3]
Codes = Annotated[NDArray[np.int32], "int32", 1]
Codes2 = Annotated[NDArray[np.int32], "int32", 2]
Bits2 = Annotated[NDArray[np.uint64], "uint64", 2]
Bytes = Annotated[NDArray[np.uint8], "uint8", 1]
Offsets = Annotated[NDArray[np.int32], "int32", 1, "read-only"]
Text = Annotated[NDArray[np.uint8], "uint8", 1, "read-only"]

Index = np.uint64
"""An index that cannot be negative, which spares a hot loop numba's test for counting from the end."""

P = ParamSpec("P")
R = TypeVar("R")


class _Identity(NamedTuple):
    """All that decides a kernel's code, and where that code is cached."""

    signature: tuple[Any, ...]
    inputs: Digest
    digest: str
    entry: CacheEntry


class _Kernel:
    """A function marked with `@kernel`, and its compiled form once that is loaded."""

    def __init__(self, function: Any, wrapper: Callable[..., Any]) -> None:
        self.function: FunctionType = function
        self.wrapper = wrapper
        self.compiled: Any = None
        self.digest = ""
        self.used_modules: set[str] = set()

    def identify(self, resolve: Callable[[Any], object]) -> _Identity:
        from workbench.core.base import numba_private

        function = self.function
        signature = numba_private.signature_of(function)
        inputs = Digest(function, resolve)
        digest = inputs.hex(list(map(numba_private.describe, signature)), numba_private.toolchain())
        entry = CacheEntry(numba_private.cache_folders(function), f"{function.__module__}.{function.__name__}", digest)
        return _Identity(signature, inputs, digest, entry)

    def load(self) -> None:
        """Take the code from the cache or compile it, after that of the kernels which it calls."""
        if self.compiled is not None:
            return
        from workbench.core.base import numba_private

        function = self.function
        signature, inputs, digest, entry = self.identify(_resolve)
        compiled = numba_private.kernel_dispatcher(function, digest)

        def take_from_cache() -> bool:
            saved = entry.read()
            return saved is not None and numba_private.load(compiled, signature, saved)

        if not take_from_cache():
            with entry.claimed():  # the kernels that it calls are loaded, so no process holds two locks
                if not take_from_cache():
                    for callee in inputs.functions:
                        if callee in _inlined:
                            _prepare_inlined(callee)
                    if saved := numba_private.compile_kernel(compiled, signature):
                        entry.write(saved)
        numba_private.redirect(self.wrapper, compiled)
        self.digest, self.used_modules, self.compiled = digest, inputs.modules, compiled
        _kernels[id(compiled)] = self
        setattr(sys.modules[function.__module__], function.__name__, compiled)


_waiting: dict[str, list[_Kernel]] = defaultdict(list)
"""The kernels of each module that has not been loaded."""
_kernels: dict[int, _Kernel] = {}
"""Each kernel, by the `id` of its wrapper and of its compiled form."""
_inlined: dict[Callable[..., Any], dict[str, Any]] = {}
"""Each inlined function, with numba's dispatcher for each digest that it has been compiled under."""
_lock = threading.RLock()


def kernel(function: Callable[P, R]) -> Callable[P, R]:
    """Mark a function that Python calls. It releases the GIL, and checks array bounds only if NUMBA_BOUNDSCHECK=1."""

    @functools.wraps(function)
    def call(*args: P.args, **kwargs: P.kwargs) -> R:
        if marked.compiled is None:
            load_kernels(function.__module__)
        return marked.compiled(*args, **kwargs)

    marked = _kernels[id(call)] = _Kernel(function, call)
    _waiting[function.__module__].append(marked)
    return call


def inlined(function: Callable[P, R]) -> Callable[P, R]:
    """Mark a function that only kernels call. It must not allocate or return an array."""
    _inlined[function] = {}
    return function


def load_kernels(*modules: str) -> None:
    """Replace the kernels of each named module by compiled ones, and those of every module that they use."""
    with _lock:
        for module in modules:
            kernels = _waiting.get(module, [])
            for marked in kernels:
                marked.load()
            _waiting.pop(module, None)  # only now, so that a failure to compile is reported again
            for marked in kernels:
                load_kernels(*sorted(marked.used_modules))


def has_kernels(module: str) -> bool:
    """Whether an imported module has kernels of its own, loaded or not."""
    return bool(_kernels_of(module))


def is_cached(module: str) -> bool:
    """Whether the cache has every kernel of an imported module. This loads none of them."""
    return all(marked.identify(_resolve_unloaded).entry.read() is not None for marked in _kernels_of(module))


def fill_cache(module: str) -> None:
    """Compile what the cache lacks of an imported module's own kernels, and of those that they call."""
    with _lock:
        for marked in _kernels_of(module):
            marked.load()


def _kernels_of(module: str) -> list[_Kernel]:
    return [marked for marked in dict.fromkeys(list(_kernels.values())) if marked.function.__module__ == module]


def _resolve_unloaded(value: Any) -> object:
    if marked := _kernels.get(id(value)):
        return marked.digest or marked.identify(_resolve_unloaded).digest
    return _resolve(value)


def _resolve(value: Any) -> object:
    """What a callable stands for in a `Digest`. A kernel is loaded, and stands for its own digest."""
    from workbench.core.base import numba_private

    if marked := _kernels.get(id(value)):
        marked.load()
        return marked.digest
    return numba_private.python_function(value)


def _prepare_inlined(function: FunctionType) -> None:
    """Let the kernel that is compiled next call an inlined function, with the values that its globals have now."""
    from workbench.core.base import numba_private

    digest = Digest(function, _resolve).hex(numba_private.toolchain())
    dispatchers = _inlined[function]
    if digest not in dispatchers:
        dispatchers[digest] = numba_private.inlined_dispatcher(function, digest)
    numba_private.redirect(function, dispatchers[digest])
