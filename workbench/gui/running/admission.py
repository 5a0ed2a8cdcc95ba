"""Whether a run may begin or take an edit, judged on the very plan that would run."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager

from workbench.core.base.errors import FlowError, Problem
from workbench.core.box.roles import Target, WritesFiles, as_role
from workbench.core.flow.compiler import Plan
from workbench.gui.editing.document import FlowDocument

_writing: dict["Admission", set[Target]] = {}
"""The files and tables of every tab's run."""
_lock = threading.Lock()


class Admission:
    """The guard of one run. If the run is refused for want of permission, `to_ask` lists what it would do."""

    def __init__(self, document: FlowDocument) -> None:
        self.to_ask: dict[str, str] = {}
        self.follow(document)

    def follow(self, document: FlowDocument) -> None:
        """Take the document's present path and origin, since it may have been saved elsewhere during the run."""
        self._stranger = document.stranger

    @contextmanager
    def admit(self, plan: Plan) -> Iterator[None]:
        writes = {target: name for name, box in plan.known.items() for target in as_role(box, WritesFiles).targets}
        with _lock:
            for path, table in writes.keys() & set().union(
                *(each for run, each in _writing.items() if run is not self)
            ):
                raise FlowError(Problem(writes[path, table], f"another tab's run is writing {path}", "path"))
            self._check_permission(plan)
            _writing.setdefault(self, set()).update(writes)
        try:
            yield
        finally:
            with _lock:
                _writing.pop(self, None)

    def _check_permission(self, plan: Plan) -> None:
        if self._stranger and (asked := self._stranger.wants(plan)):
            self.to_ask = asked
            raise FlowError("This flow comes from elsewhere, and needs your leave.")
