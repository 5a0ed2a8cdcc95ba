"""A plug-in's class in its host, as a box sees it: making objects, asking them, and saving their attributes."""

import copy
import itertools
from concurrent.futures import Future
from typing import Any, ClassVar

import pyarrow as pa

from workbench.core.box.box import Box
from workbench.core.box.params import Params
from workbench.plugins.bases import Plugin
from workbench.plugins.declaration import Declaration
from workbench.plugins.hosts import Apart, Here, Host
from workbench.plugins.instance import PluginInstances
from workbench.plugins.origins import PluginOrigin
from workbench.plugins.wire import HostMessage

EDITED = {"edited": "Its file was edited since a checkpoint, so earlier rows went through other code."}
"""A note for the box."""


class PluginBox(Box[Any]):
    """The type of any plug-in's box. Its `code` is a class to run in this process, or the origin of one for another.

    Making the box runs none of that code, so checking a flow is as quick and as safe as ever.
    """

    family = "Plug-ins"
    icon = "puzzle-outline"
    declared: ClassVar[Declaration]
    code: ClassVar[type[Plugin] | PluginOrigin]

    @classmethod
    def warm_up(cls) -> None:
        """It has no kernels."""


class HostedPlugin:
    """Its host starts with its first object, and serves them all. `params` has their settings."""

    def __init__(self, box: type[PluginBox], params: Params) -> None:
        self.declared, self._code, self.params = box.declared, box.code, params
        self.digest = ""
        """Of the plug-in's file, when it was loaded."""
        self._host: Host | None = None
        self._memory_at_start = 0
        self._numbers, self._alive, self._dropped = itertools.count(), 0, list[int]()

    @property
    def is_open(self) -> bool:
        return self._host is not None

    def settings(self) -> dict[str, Any]:
        names = (*self.declared.settings, *self.declared.extents)
        return {name: copy.copy(getattr(self.params, name)) for name in names}

    def start(self) -> int:
        """Make an object, and return its number."""
        if self._host is None:
            self._open()
        self._alive += 1
        self.ask(number := next(self._numbers), "start", "start", settings=self.settings()).result()
        return number

    def drop(self, number: int) -> None:
        """The host hears of it with the next request. Any thread may call this."""
        self._dropped.append(number)

    def ask(
        self, number: int, action: str, method: str, rows: pa.RecordBatch | None = None, **facts: Any
    ) -> Future[HostMessage]:
        """`action` is a method of `PluginInstance`. A crash is blamed on the plug-in's `method`."""
        assert self._host is not None
        dropped = [self._dropped.pop() for _ in range(len(self._dropped))]
        self._alive -= len(dropped)
        place = self.declared.places.get(method, self.declared.place)
        return self._host.ask(action, place, rows, number=number, dropped=dropped, **facts)

    def attributes(self, number: int) -> bytes:
        """An object's state, found by reflection. Raises BoxError if it holds more than data."""
        rows = self.ask(number, "snapshot", "start").result().rows
        assert rows is not None
        return bytes(rows.column(0)[0].as_py())

    def restore(self, number: int, attributes: bytes) -> None:
        rows = pa.record_batch([pa.array([attributes], pa.large_binary())], ["attributes"])
        self.ask(number, "restore", "start", rows).result()

    def bytes_each(self) -> int:
        """An object's share of what its process has grown by, if it has a process of its own."""
        return max(0, self._host.memory() - self._memory_at_start) // max(1, self._alive) if self._host else 0

    def kill(self) -> None:
        """Any thread may call this."""
        if host := self._host:
            host.kill()

    def close(self) -> None:
        host, self._host = self._host, None
        if host:
            host.close()

    def _open(self) -> None:
        declared, code = self.declared, self._code
        host = self._host = Apart() if isinstance(code, PluginOrigin) else Here(PluginInstances(code, declared))
        if isinstance(code, PluginOrigin):
            host.ask("load", declared.place, origin=code, **{"as": declared.to_json()}).result()
            self.digest = code.digest()
        self._memory_at_start = host.memory()
