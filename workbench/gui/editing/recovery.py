"""Copies of unsaved flows, which outlive a crash. Each has a lock, by which other windows know that it is in use."""

import json
import secrets
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

from PySide6.QtCore import QLockFile, QObject, QTimer, Signal

from workbench.core.base.errors import FlowError
from workbench.core.base.files import save
from workbench.core.flow import flow_file
from workbench.gui.editing.document import FlowDocument
from workbench.gui.storage import places

FORMAT_VERSION = 1
_DELAY_MS = 1000


class RecoveryCopy:
    """The file that holds one unsaved flow's copy, and its lock."""

    def __init__(self, path: Path | None = None) -> None:
        self.path = path or places.folder() / "recovery" / f"{secrets.token_hex(8)}.json"
        self._lock = QLockFile(str(self.path.with_suffix(".lock")))
        self._lock.setStaleLockTime(0)  # it is stale only when its process has gone

    def claim(self) -> bool:
        return self._lock.isLocked() or self._lock.tryLock(0)

    def release(self) -> None:
        self._lock.unlock()

    def write(self, text: str) -> None:
        with suppress(OSError):  # saving then says what is wrong
            self.path.parent.mkdir(parents=True, exist_ok=True)
        self.claim()
        save(text.encode(), self.path)

    def remove(self) -> None:
        with suppress(OSError):
            self.path.unlink()

    def read(self) -> FlowDocument:
        """The document that the copy holds, marked as unsaved. Raises FlowError."""
        try:
            record = json.loads(self.path.read_bytes())
            if record["recovery"] > FORMAT_VERSION:
                raise FlowError("it needs a newer workbench")
            flow = flow_file.from_json(record["flow"], Path(record["folder"]))
            document = FlowDocument(flow, record["path"] and Path(record["path"]), is_foreign=record["foreign"])
        except (OSError, ValueError, LookupError, TypeError, FlowError) as error:
            raise FlowError(f"cannot recover the unsaved flow in {self.path}: {error}") from None
        document.file_version = record.get("file_version")
        document.history.resetClean()
        return document


def orphans() -> Iterator[RecoveryCopy]:
    """Claims the copies that no open window holds."""
    return (copy for copy in map(RecoveryCopy, sorted((places.folder() / "recovery").glob("*.json"))) if copy.claim())


class Autosave(QObject):
    """Keeps a copy within a second of each edit, for as long as there are unsaved changes."""

    failed = Signal(str)

    def __init__(self, document: FlowDocument, copy: RecoveryCopy) -> None:
        super().__init__(document)
        self._document, self._copy = document, copy
        self._writer = ThreadPoolExecutor(1, "autosave")
        self._timer = QTimer(self, singleShot=True, interval=_DELAY_MS)
        self._timer.timeout.connect(self._bring_up_to_date)
        document.changed.connect(self._schedule)

    def close(self, *, keep: bool) -> None:
        self._document.changed.disconnect(self._schedule)
        self._timer.stop()
        if keep:
            self._bring_up_to_date()
        else:
            self._writer.submit(self._copy.remove)
        self._writer.shutdown()
        self._copy.release()

    def _schedule(self) -> None:
        if not self._timer.isActive():
            self._timer.start()

    def _bring_up_to_date(self) -> None:
        document = self._document
        if document.history.isClean():
            self._writer.submit(self._copy.remove)
            return
        record = {
            "recovery": FORMAT_VERSION,
            "path": document.path and str(document.path),
            "file_version": document.file_version,
            "folder": str(document.flow.folder),
            "foreign": document.is_foreign,
            "flow": json.loads(flow_file.to_text(document.flow)),
        }
        self._writer.submit(self._write, json.dumps(record))

    def _write(self, text: str) -> None:
        """Write the copy, on the writer's thread."""
        try:
            self._copy.write(text)
        except FlowError as error:
            self.failed.emit(f"Autosave failed: {error}.")
