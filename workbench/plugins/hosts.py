"""The two places where a plug-in's code can run: in this process, or in one of its own."""

import queue
import re
import signal
import subprocess
import threading
from concurrent.futures import Future
from contextlib import suppress
from typing import Any, Protocol

import psutil
import pyarrow as pa

from workbench.core.base.children import start_child
from workbench.core.base.errors import BoxError
from workbench.plugins.blame import CodePlace
from workbench.plugins.instance import PluginInstances
from workbench.plugins.wire import HostMessage, receive, send

_SECONDS_TO_EXIT = 1.0


class Host(Protocol):
    def ask(
        self, action: str, place: CodePlace, rows: pa.RecordBatch | None = None, **facts: Any
    ) -> Future[HostMessage]:
        """Requests are answered in turn. A crash that cannot be traced to a line is blamed on `place`."""

    def memory(self) -> int:
        """The bytes that its process holds, if it has its own."""

    def kill(self) -> None:
        """Any thread may call this."""

    def close(self) -> None: ...


class Here:
    """For a class that the caller has handed over, and may want to debug."""

    def __init__(self, instances: PluginInstances) -> None:
        self._instances = instances

    def ask(
        self, action: str, place: CodePlace, rows: pa.RecordBatch | None = None, **facts: Any
    ) -> Future[HostMessage]:
        reply: Future[HostMessage] = Future()
        try:
            reply.set_result(self._instances.serve(action, rows, **facts))
        except BoxError as error:
            reply.set_exception(error)
        return reply

    def memory(self) -> int:
        return 0

    def kill(self) -> None:
        """A thread cannot be killed."""

    def close(self) -> None:
        """It holds nothing."""


class Apart:
    """A process, and a thread that waits for it. On Linux it dies with the thread that made it."""

    def __init__(self) -> None:
        self._process = start_child("workbench.plugins.worker", "main", shows_errors=True)
        self._watched = psutil.Process(self._process.pid)
        self._requests: queue.SimpleQueue[tuple[HostMessage, CodePlace, Future[HostMessage]] | None] = (
            queue.SimpleQueue()
        )
        self._latest: Future[HostMessage] | None = None
        self._thread = threading.Thread(target=self._relay, name="plug-in", daemon=True)
        self._thread.start()

    @property
    def is_alive(self) -> bool:
        return self._process.poll() is None

    def ask(
        self, action: str, place: CodePlace, rows: pa.RecordBatch | None = None, **facts: Any
    ) -> Future[HostMessage]:
        reply = self._latest = Future[HostMessage]()
        self._requests.put((HostMessage({"action": action, **facts}, rows), place, reply))
        return reply

    def memory(self) -> int:
        try:
            return self._watched.memory_info().rss
        except psutil.Error:
            return 0

    def kill(self) -> None:
        with suppress(psutil.Error):
            for child in self._watched.children(recursive=True):
                with suppress(psutil.Error):
                    child.kill()
        self._process.kill()

    def close(self) -> None:
        """If it is idle, it has a moment to exit in good order, and so to flush its files."""
        if self._latest is not None and not self._latest.done():
            self.kill()
        self._requests.put(None)
        self._thread.join(_SECONDS_TO_EXIT)
        if self.is_alive:
            self.kill()

    def _relay(self) -> None:
        requests, replies = self._process.stdin, self._process.stdout
        assert requests is not None and replies is not None
        for request, place, reply in iter(self._requests.get, None):
            try:
                with suppress(OSError):  # it has died, and its last words say why
                    send(request, requests)
                answer = receive(replies)
                if "error" in answer.facts:
                    raise BoxError(answer.facts["error"])
            except EOFError as last_words:
                reply.set_exception(self._death(str(last_words), place))
            except Exception as error:
                reply.set_exception(error)
            else:
                reply.set_result(answer)
        with suppress(OSError):
            requests.close()
        self._process.wait()
        replies.close()

    def _death(self, last_words: str, place: CodePlace) -> BoxError:
        with suppress(subprocess.TimeoutExpired):
            self._process.wait(_SECONDS_TO_EXIT)
        self.kill()
        status = self._process.wait()
        line = re.search(rf'File "{re.escape(place.file)}", line (\d+)', last_words)
        how = f"crashed: {signal.strsignal(-status)}" if status < 0 else f"ended with status {status}"
        return CodePlace(place.file, int(line[1]) if line else place.line).fault(f"its process {how}")
