"""A compiling process. It reads a module's name from each line of its input, and answers in lines."""

import gc
import os
import queue
import sys
import threading
from importlib import import_module

from workbench.core.base.errors import explain
from workbench.core.base.imports import hidden
from workbench.core.base.kernels import fill_cache, is_cached

COMPILING, READY = "compiling", "ready"
"""The first is said before a slow answer. Any answer but the second is the reason for a failure."""


def main() -> None:
    gc.set_threshold(50_000)  # the compiler makes many objects, and keeps most of them
    modules: queue.SimpleQueue[str] = queue.SimpleQueue()
    threading.Thread(target=_listen, args=(modules,), daemon=True).start()
    while True:
        try:
            answer = _prepare(modules.get())
        except Exception as error:
            answer = " ".join(explain(error).split())
        print(answer, flush=True)


def _listen(modules: queue.SimpleQueue[str]) -> None:
    """The input ends however the parent does, and this process ends with it, even in the midst of a kernel."""
    for line in sys.stdin:
        modules.put(line.strip())
    os._exit(0)


def _prepare(module: str) -> str:
    with hidden("pandas"):  # pyarrow would load it
        import_module(module)
    if is_cached(module):
        return READY
    print(COMPILING, flush=True)
    fill_cache(module)
    return READY if is_cached(module) else "its code cannot be stored; set NUMBA_CACHE_DIR to a folder with room"
