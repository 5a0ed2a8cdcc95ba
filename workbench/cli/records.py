"""What a run leaves for someone who is not watching: its report, its page and its log."""

import itertools
import json
import logging
import logging.handlers
import sys
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

from workbench import documents
from workbench.catalog import catalog_of
from workbench.cli import terminal
from workbench.core.base import figures
from workbench.core.base.errors import FlowError, Problem, explain
from workbench.core.base.files import Replacement, same_file
from workbench.core.box.box import Box, Occasion
from workbench.core.box.roles import ReadsFiles, WritesFiles, as_role
from workbench.core.checkpoints.checkpointer import Checkpoints
from workbench.core.flow.compiler import compile_flow
from workbench.core.flow.flow import Flow
from workbench.core.run.snapshot import Snapshot, State, report
from workbench.sharing.folders import without_folders

LOG_BYTES, LOG_FILES = 10_000_000, 5

_REPORT_SECONDS, _LOG_SECONDS = 10.0, 60.0


class Records(NamedTuple):
    report: Path | None = None
    html: Path | None = None
    log: Path | None = None
    log_bytes: int = LOG_BYTES
    metrics: tuple[str, int] | None = None
    """The host and port to serve them on."""


NONE = Records()


def check(kept: Records, flow: Flow, checkpoints: Checkpoints | None, *, is_here: bool) -> None:
    """Raises FlowError if a record cannot be written. On a cluster, a source's files need not be on this machine."""
    paths = {f"--{name}": path for name, path in kept._asdict().items() if isinstance(path, Path)}
    for one, other in itertools.combinations(paths, 2):
        if same_file(paths[one], paths[other]):
            raise FlowError(f"{one} and {other} need different files")
    if paths:
        plan = compile_flow(flow, catalog_of(flow), occasion=Occasion(seconds=0))
        if is_here and plan.problems:  # the start of its input may not show all its columns
            occasion = Occasion(kept=checkpoints.kept_columns() if checkpoints else {})
            plan = compile_flow(flow, catalog_of(flow), occasion=occasion).checked()
        boxes = list(plan.known.values())
        for option, path in paths.items():
            _check_path(option, path, boxes)


def _uses(box: Box[Any], path: Path) -> bool:
    reader, writer = as_role(box, ReadsFiles), as_role(box, WritesFiles)
    return any(same_file(path, own) for own in (*reader.reads, *writer.writes)) or reader.would_read(path.resolve())


def _check_path(option: str, path: Path, boxes: list[Box[Any]]) -> None:
    """Find out before the run, not after it, that a file cannot be written."""
    if any(_uses(box, path) for box in boxes) or documents.looks_like_flow(path):
        raise FlowError(f"{option} would overwrite {path}, which is a flow or one of its files")
    if path.exists() and not path.is_file():
        raise FlowError(f"cannot write {path}: it is not a file")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        Replacement(path).discard()
    except OSError as error:
        raise FlowError(f"cannot write {path}: {error.strerror}") from None


def publish(path: Path, data: bytes) -> bool:
    try:
        with Replacement(path) as file:
            file.write(data)
    except OSError as error:
        terminal.complain([f"cannot write {path}: {error.strerror}"])
        return False
    return True


class ReportFile:
    """The report is written afresh every ten seconds, and for a service whenever its faults change.

    Any other run that fails sooner leaves an earlier report as it was.
    """

    def __init__(self, path: Path, flow: Flow, is_service: Callable[[], bool]) -> None:
        self._path, self._due, self._is_ours = path, time.monotonic() + _REPORT_SECONDS, False
        self._is_service, self._private = is_service, without_folders(flow)
        self._faults: list[str] | None = None

    def show(self, snapshot: Snapshot) -> None:
        is_due = time.monotonic() >= self._due or (self._is_service() and snapshot.faults != self._faults)
        if snapshot.boxes and not snapshot.state.is_over and is_due:
            self._due, self._is_ours, self._faults = time.monotonic() + _REPORT_SECONDS, True, snapshot.faults
            with suppress(OSError), Replacement(self._path) as file:  # the last one will say what is wrong
                file.write(self._as_json(snapshot))

    def end(self, last: Snapshot) -> bool:
        is_wanted = self._is_ours or self._is_service() or not last.problems
        return publish(self._path, self._as_json(last)) if is_wanted else True

    def _as_json(self, snapshot: Snapshot) -> bytes:
        faults = list(map(self._private, snapshot.faults))
        return json.dumps(report(snapshot) | {"faults": faults}, indent=2).encode() + b"\n"


class _File(logging.handlers.RotatingFileHandler):
    has_failed = False

    def handleError(self, record: logging.LogRecord) -> None:
        """A full disk must not end a run for the sake of its log."""
        if not self.has_failed and isinstance(error := sys.exception(), Exception):
            print(terminal.plain(f"warning: cannot write {self.baseFilename}: {explain(error)}"), file=sys.stderr)
        self.has_failed = True


class LogFile:
    """The log has each event as it comes, and each minute the figures and any note that has changed.

    It may be sent to others, so it names no folder.
    """

    def __init__(self, path: Path, nbytes: int, flow: Flow) -> None:
        self._file = _File(path, maxBytes=nbytes, backupCount=LOG_FILES - 1, encoding="utf-8", delay=True)
        self._file.setFormatter(logging.Formatter("%(asctime)s %(levelname)s %(message)s", "%Y-%m-%dT%H:%M:%S%z"))
        self._told: set[Problem | str] = set()
        self._notes: dict[str, tuple[str, ...]] = {}
        self._links: dict[str, bool] = {}
        self._alerts, self._due = 0, 0.0
        self._private = without_folders(flow)
        self.say(f"Started {flow.name or 'the flow'}.")

    def show(self, snapshot: Snapshot) -> None:
        events: list[Problem | str] = [*snapshot.remarks, *snapshot.problems]
        for event in (it for it in events if it not in self._told):
            self.say(str(event), logging.ERROR if isinstance(event, Problem) else logging.INFO)
            self._told.add(event)
        for alert in (alert for alert in snapshot.alerts if alert.number > self._alerts):
            if skipped := alert.number - self._alerts - 1:
                self.say(f"{figures.count(skipped, 'alert')} not shown", logging.WARNING)
            self.say(f"{alert.box}: {alert.text}", logging.WARNING)
            self._alerts = alert.number
        for name, box in snapshot.boxes.items():
            if not box.link and self._links.pop(name, None) is False:
                self.say(f"{name}: no longer retrying")
            if box.is_connected not in (None, self._links.get(name)) and not snapshot.state.is_over:
                self._links[name] = bool(box.is_connected)
                self.say(f"{name}: {box.link}", logging.INFO if box.is_connected else logging.WARNING)
        if snapshot.state.is_over or (snapshot.state is State.RUNNING and time.monotonic() >= self._due):
            self._due = time.monotonic() + _LOG_SECONDS
            self._tell_boxes(snapshot)
            self.say(snapshot.headline.replace("  ·  ", "; ") if snapshot.state.is_over else terminal.status(snapshot))

    def close(self) -> None:
        with suppress(OSError):
            self._file.close()

    def _tell_boxes(self, snapshot: Snapshot) -> None:
        for name, box in snapshot.boxes.items():
            for note in (note for note in box.shared_notes if note not in self._notes.get(name, ())):
                self.say(f"{name}: {note}")
            self._notes[name] = box.shared_notes
            if snapshot.state.is_over and box.summary:
                self.say(f"{name}: {box.summary}")

    def say(self, text: str, level: int = logging.INFO) -> None:
        self._file.handle(logging.LogRecord("workbench", level, "", 0, terminal.plain(self._private(text)), None, None))
