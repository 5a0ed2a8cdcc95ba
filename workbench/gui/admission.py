"""Whether a run may begin, judged on the very plan that would run."""

import threading
from pathlib import Path
from weakref import WeakKeyDictionary

from workbench.core.compiler import Plan
from workbench.core.errors import FlowError, Problem
from workbench.core.run import Run
from workbench.gui.document import Document
from workbench.gui.storage import trust

_writing: WeakKeyDictionary[Run, set[tuple[Path, str | None]]] = WeakKeyDictionary()
"""The files and tables of every tab's run."""
_lock = threading.Lock()


class Admission:
    """For one `run`. If that is refused for want of the analyst's leave, `to_ask` lists what it would do."""

    run: Run

    def __init__(self, document: Document) -> None:
        self.to_ask: list[str] = []
        self._path, self._is_foreign = document.path, document.is_foreign

    def vet(self, plan: Plan) -> None:
        """On the engine's thread."""
        if self._is_foreign and (lines := trust.reach(plan)) and not trust.is_allowed(self._path, lines):
            self.to_ask = lines
            raise FlowError("This flow comes from elsewhere, and needs your leave to reach beyond its folder.")
        writes = {(path.resolve(), box.table): name for name, box in plan.known.items() for path in box.writes}
        with _lock:
            taken = {each for run, own in _writing.items() if not run.snapshot.state.is_over for each in own}
            for path, table in writes.keys() & taken:
                raise FlowError(Problem(writes[path, table], f"another tab's run is writing {path}", "path"))
            _writing[self.run] = set(writes)
