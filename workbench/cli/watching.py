"""Steering a run by saving its flow file."""

import logging
import time
from collections.abc import Callable, Iterable
from contextlib import suppress
from pathlib import Path

from workbench.catalog import catalog_of
from workbench.core.base.errors import FlowError, Problem
from workbench.core.flow.flow import Flow, Terms
from workbench.core.run.snapshot import Snapshot, State
from workbench.core.run.steerable import Steerable

_POLL_SECONDS = 0.15


class FlowFile:
    """A save counts once the file has stayed the same between two looks, so that half a file is seldom read."""

    def __init__(self, path: Path, load: Callable[[], Flow]) -> None:
        self.path, self.load = path, load
        self._seen = self._taken = self._content()
        self._due = 0.0
        self.terms = load().terms
        """Those of the last save that was applied."""

    def has_been_saved(self) -> bool:
        if time.monotonic() < self._due:
            return False
        self._due = time.monotonic() + _POLL_SECONDS
        before, self._seen = self._seen, self._content()
        if self._seen != before or self._seen == self._taken:
            return False
        self._taken = self._seen
        return True

    def _content(self) -> bytes | None:
        with suppress(OSError):
            return self.path.read_bytes()
        return None


class Watcher:
    """Applies each valid save. A term that was given on the command line holds until a save changes that term."""

    def __init__(self, file: FlowFile, runner: Steerable, say: Callable[[str, int], None]) -> None:
        self._file, self._runner, self._say = file, runner, say
        self._terms, self._edits = runner.requests.terms, 0
        self._pending: Flow | None = None

    def show(self, snapshot: Snapshot) -> None:
        if snapshot.state is not State.RUNNING:
            return
        if self._pending is not None and snapshot.edits > self._edits:
            flow, self._pending, self._edits = self._pending, None, snapshot.edits
            if snapshot.refusal:
                self._refuse(snapshot.refusal)
            else:
                self._say(f"Applied {self._file.path.name}. {snapshot.effect}{self._steer(flow.terms)}", logging.INFO)
        if self._pending is None and self._file.has_been_saved():
            try:
                flow = self._file.load()
                self._runner.edit(flow, catalog_of(flow))
                self._pending = flow
            except FlowError as error:
                self._refuse(error.problems)

    def _steer(self, terms: Terms) -> str:
        before, self._file.terms = self._file.terms, terms
        changed = {name: it for name, it in terms._asdict().items() if it != getattr(before, name)}
        if "k" in changed:
            changed["respond_within_ms"] = terms.respond_within_ms
        self._terms = self._terms._replace(**changed)
        self._runner.steer(self._terms)
        return f" k is now {terms.k}." if "k" in changed and terms.respond_within_ms is None else ""

    def _refuse(self, problems: Iterable[Problem]) -> None:
        for problem in problems:
            self._say(
                f"{self._file.path.name} was not applied, and the run goes on as it was: {problem}", logging.ERROR
            )
