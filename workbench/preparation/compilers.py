"""A pool of processes that fill the cache of kernels, a module at a time."""

import subprocess
import threading
from collections.abc import Iterable
from contextlib import suppress
from typing import NamedTuple

from workbench.core.base.children import start_child
from workbench.core.rows.pool import cores
from workbench.preparation import order, worker
from workbench.preparation.worker import COMPILING, READY


class Progress(NamedTuple):
    """How many modules are ready: of the wanted boxes if `is_for_wanted`, and once those are ready, of all."""

    done: int
    total: int
    is_for_wanted: bool
    is_compiling: bool


class Compilers:
    """Compiles the kernels of the wanted boxes, and then all the others. Any thread may call it, and none has to wait.

    One process looks through the cache, and more start only if something is missing. A process ends when there is
    nothing for it to do. The first failure ends all the work, since a run compiles whatever it lacks by itself.
    """

    def __init__(self, processes: int | None = None) -> None:
        self.failure = ""
        self._most = self._most_for_others = processes or cores()
        self._modules, self._wanted = order.every_module(), list[str]()
        self._taken, self._ready = set[str](), set[str]()
        self._has_missed = self._is_closed = False
        self._working: set[subprocess.Popen[bytes]] = set()
        self._threads: list[threading.Thread] = []
        self._changed = threading.Condition()

    def want(self, boxes: Iterable[str], *, processes_for_others: int | None = None) -> None:
        """Start, or go on, with these kinds of box first. Fewer processes, or none, may be let work for the others."""
        wanted = order.modules_of(boxes)
        with self._changed:
            self._wanted = wanted
            self._most_for_others = self._most if processes_for_others is None else processes_for_others
            self._start_processes()

    @property
    def progress(self) -> Progress:
        with self._changed:
            is_for_wanted = not self._ready.issuperset(self._wanted)
            modules = self._wanted if is_for_wanted else self._modules
            done = len(self._ready.intersection(modules))
            return Progress(done, len(modules), is_for_wanted, self._has_missed and bool(self._working))

    def wait(self, seconds: float) -> bool:
        """Whether the processes ran out of work within this time."""
        with self._changed:
            return self._changed.wait_for(lambda: not self._working, seconds)

    def close(self) -> None:
        """End the processes at once. What they have finished stays in the cache."""
        with self._changed:
            self._is_closed = True
            for process in self._working:
                process.kill()
        for thread in self._threads:
            thread.join()

    def _take(self, others_at_work: int) -> str | None:
        """The next module for a process, given how many other processes are at work."""
        if self._is_closed or self.failure:
            return None
        allowed = self._wanted + self._modules if others_at_work < self._most_for_others else self._wanted
        module = next((module for module in allowed if module not in self._taken), None)
        if module is not None:
            self._taken.add(module)
        return module

    def _start_processes(self) -> None:
        while len(self._working) < (self._most if self._has_missed else 1) and (
            module := self._take(len(self._working))
        ):
            try:
                process = start_child(worker.__name__, "main")  # so Ctrl-Z cannot suspend it with a lock in hand
            except OSError as error:
                self.failure = f"cannot start a compiler: {error}"
                return
            self._working.add(process)
            self._threads.append(
                threading.Thread(target=self._serve, args=(process, module), name="compiler", daemon=True)
            )
            self._threads[-1].start()

    def _serve(self, process: subprocess.Popen[bytes], module: str | None) -> None:
        with suppress(OSError), process:  # leaving closes its input, which ends it, and waits for that
            while module is not None:
                answer = self._ask(process, module)
                with self._changed:
                    if answer == READY:
                        self._ready.add(module)
                    elif not self._is_closed:
                        self.failure = self.failure or f"cannot compile {module}: {answer or 'the compiler was ended'}"
                    if (module := self._take(len(self._working) - 1)) is None:
                        self._working.remove(process)
                        self._changed.notify_all()

    def _ask(self, process: subprocess.Popen[bytes], module: str) -> str:
        """The process's answer, which is empty if it has ended."""
        assert process.stdin is not None and process.stdout is not None
        with suppress(OSError):
            process.stdin.write(f"{module}\n".encode())
            process.stdin.flush()
        while (answer := process.stdout.readline().decode(errors="replace").strip()) == COMPILING:
            with self._changed:
                self._has_missed = True
                self._start_processes()
        return answer
