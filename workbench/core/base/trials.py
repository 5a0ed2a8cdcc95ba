"""Trying work in a process that can be killed, before a check does it here.

DuckDB works out constants while it binds, SQLite expands views, and calamine makes room for a whole sheet. None of them
can be held to a limit meanwhile. What one has done within the limits in a trial, it will do within them again.
"""

import atexit
import faulthandler
import pickle
import subprocess
import sys
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any

from workbench.core.base.children import start_child
from workbench.core.base.figures import size

MOST_BYTES = 600_000_000
SECONDS, SECONDS_EACH = 3.0, 0.05
"""The processor time that the trials of one check share, and what each adds to that."""

_POLL_SECONDS, _ORPHAN_SECONDS = 0.01, 600


class TooCostly(Exception):
    """Its message says what the work would take, as in "more than 600 MB of memory"."""


@dataclass
class _Allowance:
    seconds: float = SECONDS
    is_spent: bool = False


_allowance = ContextVar[_Allowance | None]("allowance", default=None)


@contextmanager
def trying_first() -> Iterator[None]:
    """For the length of a check, on its thread. At other times `trial` does nothing."""
    token = _allowance.set(_allowance.get() or _Allowance())
    try:
        yield
    finally:
        _allowance.reset(token)


def trial(work: Callable[..., object], *arguments: Any, more_seconds: float = 0.0, more_bytes: int = 0) -> None:
    """Raises TooCostly. Any error but MemoryError is left for the caller to meet when it does the work itself."""
    if (allowance := _allowance.get()) is None:
        return
    if allowance.is_spent:
        raise TooCostly("time that the check has spent on another box; mend that one first")
    allowance.seconds += SECONDS_EACH
    try:
        taken = _process.run(work, arguments, allowance.seconds + more_seconds, MOST_BYTES + more_bytes)
    except TooCostly:
        allowance.is_spent = True
        raise
    allowance.seconds -= max(0.0, taken - more_seconds)


class _Process:
    """It is started by the first trial, and again after one that it did not survive."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._child: subprocess.Popen[bytes] | None = None
        atexit.register(self._end)

    def run(self, work: Callable[..., object], arguments: tuple[Any, ...], seconds: float, nbytes: int) -> float:
        """Returns the processor time taken, so a busy machine changes nothing. Imports are not counted."""
        import psutil

        with self._lock, ThreadPoolExecutor(1, "trial") as listener:
            child = self._sent(pickle.dumps((work, arguments)))
            assert child.stdout is not None
            watched = psutil.Process(child.pid)
            try:
                if not child.stdout.read(1):
                    raise OSError("cannot start a process for the check")
                began, answer = sum(watched.cpu_times()[:2]), listener.submit(child.stdout.read, 1)
                while not wait([answer], _POLL_SECONDS).done and watched.memory_info().rss < nbytes:
                    if sum(watched.cpu_times()[:2]) - began > seconds:
                        raise TooCostly(f"more than {max(seconds, SECONDS):.0f} s")
                if not (answer.done() and answer.result()):
                    raise TooCostly(f"more than {size(nbytes)} of memory")
                taken = sum(watched.cpu_times()[:2]) - began
            except BaseException:
                self._end()
                raise
            if watched.memory_info().rss > MOST_BYTES / 2:  # what it keeps would count against the next trial
                self._end()
            return taken

    def _sent(self, request: bytes) -> subprocess.Popen[bytes]:
        if self._child is None or self._child.poll() is not None:
            self._end()
            self._child = start_child(__name__, "serve")
        assert self._child.stdin is not None
        self._child.stdin.write(request)
        self._child.stdin.flush()
        return self._child

    def _end(self) -> None:
        if (child := self._child) is not None:
            self._child = None
            with suppress(OSError), child:
                child.kill()


_process = _Process()


def serve() -> None:
    """It writes one byte when it starts a piece of work, and one when it has done it. Only its parent writes to it."""
    with open(sys.stdout.fileno(), "wb", buffering=0, closefd=False) as answers, suppress(EOFError):
        while True:
            work, arguments = pickle.load(sys.stdin.buffer)
            faulthandler.dump_traceback_later(_ORPHAN_SECONDS, exit=True)
            answers.write(b"(")
            try:
                work(*arguments)
            except MemoryError:
                return
            except BaseException:  # a panic in Rust is no Exception
                pass
            faulthandler.cancel_dump_traceback_later()
            answers.write(b")")
