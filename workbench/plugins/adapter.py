"""What makes a plug-in of either kind a box: its settings, its host, and waiting for that."""

import copy
from collections.abc import Generator, Iterator
from concurrent.futures import Future, wait
from typing import Any, ClassVar

import pyarrow as pa

from workbench.core.base.errors import BoxError
from workbench.core.base.restorable import Saved
from workbench.core.box.box import Batches, Box, Ending, Port, Site
from workbench.core.box.params import Params
from workbench.core.box.roles import Interruptible
from workbench.core.rows.batch import NOT_VERTICAL
from workbench.core.rows.columns import choose_numbers, require
from workbench.plugins.bases import Plugin
from workbench.plugins.declaration import COLUMN_TYPES, Declaration
from workbench.plugins.hosts import Apart, Here, Host
from workbench.plugins.instance import Instance
from workbench.plugins.origins import Origin
from workbench.plugins.wire import Message

_STEP_SECONDS = 0.02
"""How long it waits for its host before the engine may take in rows, publish a snapshot or obey Stop."""


class Adapter(Interruptible, Box[Any]):
    """Its `code` is a class to run in this process, or the origin of one to run in another.

    Making one runs none of that code, so checking a flow is as quick and as safe as ever.
    """

    family = "Plug-ins"
    icon = "puzzle-outline"
    inputs = (Port("rows", "Any stream but vertical rows.", NOT_VERTICAL),)
    declared: ClassVar[Declaration]
    code: ClassVar[type[Plugin] | Origin]
    unsaved = ("_host", "_look", "_tuned", "_memory_at_start", "_is_line_stale")

    def __init__(self, params: Params, site: Site) -> None:
        super().__init__(params, site)
        self._check_columns()
        self.made = [
            pa.field(name.format_map(self._settings()), COLUMN_TYPES[kind])
            for name, kind in self.declared.columns.items()
        ]
        names = [column.name for column in self.made]
        if len(set(names)) < len(names) or not all(names):
            raise BoxError(f"with these settings, its columns would be {names}; each needs a name of its own")
        self._host: Host | None = None
        self._digest = ""
        self._tuned = self._settings()
        self._memory_at_start = 0
        self._look: Future[Message] | None = None
        self._line, self._is_line_stale = "", True

    @classmethod
    def warm_up(cls) -> None:
        """It has no kernels."""

    def open(self) -> None:
        declared, code = self.declared, self.code
        host = self._host = Apart() if isinstance(code, Origin) else Here(Instance(code, declared))
        if isinstance(code, Origin):
            host.ask("load", declared.place, origin=code, **{"as": declared.to_json()}).result()
            self._digest = code.digest()
        self._memory_at_start = host.memory()
        self._ask("start", "start", settings=self._settings()).result()

    def snapshot(self) -> Saved:
        return super().snapshot() | {"object": self._ask("snapshot", "start").result().rows}

    def restore(self, saved: Saved) -> None:
        self._ask("restore", "start", saved.pop("object")).result()
        if saved.pop("_digest") != self._digest:
            self.notes["edited"] = "Its file was edited since a checkpoint, so earlier rows went through other code."
        super().restore(saved)

    def finish(self) -> Iterator[Batches]:
        if "summary" in self.declared.places:
            self._look, self._is_line_stale = self._ask("summary", "summary"), False
            yield from _waiting(self._look)

    def interrupt(self) -> None:
        if host := self._host:
            host.kill()

    def close(self, ending: Ending) -> None:
        if self._look is not None and not self._look.done():
            self._look = None
        host, self._host = self._host, None
        if host:
            host.close()

    def state_bytes(self) -> int:
        return max(0, self._host.memory() - self._memory_at_start) if self._host else 0

    def summary(self) -> str:
        """The plug-in's own, or its last if it is busy."""
        if self._host and self._is_line_stale and self._look is None and "summary" in self.declared.places:
            self._look, self._is_line_stale = self._ask("summary", "summary"), False
            wait([self._look], _STEP_SECONDS)
        if self._look is not None and self._look.done():
            look, self._look = self._look, None
            self._line = look.result().facts["text"]
        return self._line

    def call(self, action: str, method: str, rows: pa.RecordBatch, **facts: Any) -> Generator[Batches, None, Message]:
        """Spreads the wait over steps that emit nothing. A crash is blamed on `method`."""
        if changed := {name: value for name, value in self._settings().items() if value != self._tuned[name]}:
            yield from _waiting(tuning := self._ask("tune", method, settings=changed))
            tuning.result()
            self._tuned |= copy.deepcopy(changed)
        yield from _waiting(reply := self._ask(action, method, rows, **facts))
        self._is_line_stale = True
        return reply.result()

    def _ask(self, action: str, method: str, rows: pa.RecordBatch | None = None, **facts: Any) -> Future[Message]:
        assert self._host is not None
        return self._host.ask(action, self.declared.places.get(method, self.declared.place), rows, **facts)

    def _settings(self) -> dict[str, Any]:
        return {
            name: copy.copy(getattr(self.params, name)) for name in (*self.declared.settings, *self.declared.extents)
        }

    def _check_columns(self) -> None:
        stream = self.site.inputs["rows"]
        for name, setting in self.declared.settings.items():
            if setting.column and (value := getattr(self.params, name)) not in (None, []):
                require(stream, names := [value] if isinstance(value, str) else value, name)
                try:
                    if setting.column == "number":
                        choose_numbers(stream, names, ())
                except BoxError as error:
                    raise BoxError(str(error), name) from None


def _waiting(reply: Future[Message]) -> Iterator[Batches]:
    while wait([reply], _STEP_SECONDS).not_done:
        yield {}
