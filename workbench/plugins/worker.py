"""The process in which a plug-in runs. It answers requests until the workbench closes the pipe, or dies."""

import ctypes
import faulthandler
import os
import queue
import signal
import sys
import threading
import time
from contextlib import suppress
from typing import IO, Any

from workbench.core.base.errors import BoxError, explain
from workbench.plugins import origins
from workbench.plugins.declaration import Declaration, declare
from workbench.plugins.instance import PluginInstances
from workbench.plugins.origins import PluginOrigin
from workbench.plugins.wire import HostMessage, receive, send

_PR_SET_PDEATHSIG = 1
_SECONDS_TO_EXIT = 1.0


def main() -> None:
    requests, replies = _take_over_pipes()
    faulthandler.enable(replies)  # so a crash tells the workbench its line
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    if sys.platform == "linux":  # `_listen` cannot act while a call holds the GIL
        ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)
    inbox: queue.SimpleQueue[HostMessage | None] = queue.SimpleQueue()
    threading.Thread(target=_listen, args=(requests, inbox), daemon=True).start()
    instances: PluginInstances | None = None
    for facts, rows in iter(inbox.get, None):
        try:
            action = facts.pop("action")
            if action == "describe":
                reply = _describe(PluginOrigin(*facts["origin"]))
            elif action == "load":
                instances, reply = (
                    _load(PluginOrigin(*facts["origin"]), Declaration.from_json(facts["as"])),
                    HostMessage({}),
                )
            else:
                assert instances is not None
                reply = instances.serve(action, rows, **facts)
        except Exception as error:
            reply = HostMessage({"error": explain(error)})
        with suppress(OSError):
            sys.stdout.flush()
        send(reply, replies)


def _take_over_pipes() -> tuple[IO[bytes], IO[bytes]]:
    """From here on, what anything prints goes to standard error, and standard input is empty."""
    requests, replies = os.fdopen(os.dup(0), "rb"), os.fdopen(os.dup(1), "wb")
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.dup2(2, 1)
    sys.stdout = sys.stderr
    return requests, replies


def _listen(requests: IO[bytes], inbox: queue.SimpleQueue[HostMessage | None]) -> None:
    with suppress(EOFError):
        while True:
            inbox.put(receive(requests))
    inbox.put(None)
    time.sleep(_SECONDS_TO_EXIT)
    os._exit(0)


def _describe(origin: PluginOrigin) -> HostMessage:
    found: dict[str, list[Any]] = {"boxes": [], "problems": []}
    for box in origins.load(origin):
        try:
            found["boxes"].append(declare(box).to_json())
        except BoxError as error:
            found["problems"].append(str(error))
    return HostMessage(found)


def _load(origin: PluginOrigin, expected: Declaration) -> PluginInstances:
    for box in origins.load(origin):
        with suppress(BoxError):  # it may be that of another box in the file
            if (declared := declare(box)).has_form_of(expected):
                return PluginInstances(box, declared)
    raise origin.place.fault("its name, settings or columns have changed since it was found; reload the plug-ins")
