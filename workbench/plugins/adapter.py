"""What makes a Transform or an Aggregate a box: its columns, its one object, and waiting for that."""

import copy
from collections.abc import Generator, Iterator
from concurrent.futures import Future, wait
from typing import Annotated, Any, Self

import pyarrow as pa

from workbench.core.base.errors import BoxError
from workbench.core.base.state import UNSAVED, Field, stateful
from workbench.core.box.box import Batches, Ending, Port, Site
from workbench.core.box.params import Params
from workbench.core.box.roles import Interruptible
from workbench.core.rows.batch import NOT_VERTICAL
from workbench.plugins.declaration import COLUMN_TYPES
from workbench.plugins.forms import check_columns
from workbench.plugins.hosted import EDITED, HostedPlugin, PluginBox
from workbench.plugins.wire import HostMessage

_STEP_SECONDS = 0.02
"""How long it waits for its host before the engine may take in rows, publish a snapshot or obey Stop."""


@stateful("plug-in box")
class Adapter(Interruptible, PluginBox):
    inputs = (Port("rows", "Any stream but vertical rows.", NOT_VERTICAL),)

    _line: Annotated[str, Field("summary")]
    _is_line_stale: Annotated[bool, UNSAVED]
    _look: Annotated[Future[HostMessage] | None, UNSAVED]
    _plugin: Annotated[HostedPlugin, UNSAVED]

    def __init__(self, params: Params, site: Site) -> None:
        super().__init__(params, site)
        check_columns(self.declared, params, site.inputs["rows"])
        self._plugin = HostedPlugin(type(self), params)
        self._tuned = self._plugin.settings()
        self.made = [
            pa.field(name.format_map(self._tuned), COLUMN_TYPES[kind]) for name, kind in self.declared.columns.items()
        ]
        names = [column.name for column in self.made]
        if len(set(names)) < len(names) or not all(names):
            raise BoxError(f"with these settings, its columns would be {names}; each needs a name of its own")
        self._line, self._is_line_stale, self._look = "", True, None

    @property
    def _attributes(self) -> Annotated[bytes, Field("attributes")]:
        return self._plugin.attributes(self._number)

    @_attributes.setter
    def _attributes(self, attributes: bytes) -> None:
        self._plugin.restore(self._number, attributes)

    @property
    def _digest(self) -> Annotated[str, Field("digest")]:
        return self._plugin.digest

    @_digest.setter
    def _digest(self, digest: str) -> None:
        if digest != self._plugin.digest:
            self.notes |= EDITED

    def retune(self, fresh: Self) -> None:
        super().retune(fresh)
        self._plugin.params = self.params

    def open(self) -> None:
        self._number = self._plugin.start()

    def finish(self) -> Iterator[Batches]:
        if "summary" in self.declared.places:
            yield from _waiting(self._ask_for_summary())

    def interrupt(self) -> None:
        self._plugin.kill()

    def close(self, ending: Ending) -> None:
        if self._look is not None and not self._look.done():
            self._look = None
        self._plugin.close()

    def state_bytes(self) -> int:
        return self._plugin.bytes_each()

    def summary(self) -> str:
        """The plug-in's own, or its last if it is busy."""
        if self._plugin.is_open and self._is_line_stale and self._look is None and "summary" in self.declared.places:
            wait([self._ask_for_summary()], _STEP_SECONDS)
        if self._look is not None and self._look.done():
            look, self._look = self._look, None
            self._line = look.result().facts["text"]
        return self._line

    def call(
        self, action: str, method: str, rows: pa.RecordBatch, **facts: Any
    ) -> Generator[Batches, None, HostMessage]:
        """Spreads the wait over steps that emit nothing. A crash is blamed on `method`."""
        if changed := {name: value for name, value in self._plugin.settings().items() if value != self._tuned[name]}:
            yield from _waiting(tuning := self._plugin.ask(self._number, "tune", method, settings=changed))
            tuning.result()
            self._tuned |= copy.deepcopy(changed)
        yield from _waiting(reply := self._plugin.ask(self._number, action, method, rows, **facts))
        self._is_line_stale = True
        return reply.result()

    def _ask_for_summary(self) -> Future[HostMessage]:
        self._look, self._is_line_stale = self._plugin.ask(self._number, "summary", "summary"), False
        return self._look


def _waiting(reply: Future[HostMessage]) -> Iterator[Batches]:
    while wait([reply], _STEP_SECONDS).not_done:
        yield {}
