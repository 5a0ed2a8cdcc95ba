"""Work that would hold the window up, done on a thread of its own."""

import threading
from collections.abc import Callable
from concurrent.futures import CancelledError, ThreadPoolExecutor
from typing import Generic, TypeVar

from PySide6.QtCore import QObject, Qt, QTimer
from PySide6.QtWidgets import QLabel, QProgressDialog, QWidget

from workbench.core.base.errors import FlowError, explain
from workbench.gui.widgets import dialogs
from workbench.sharing.progress import Progress

T = TypeVar("T")
_POLL_MS = 10
_UNSEEN_MS = 400


class BackgroundTask(QObject, Generic[T]):
    """Work on a thread of its own.

    `done` or `failed` is called on the GUI thread, unless the work is cancelled or the parent has gone by then.
    """

    def __init__(
        self,
        parent: QObject,
        work: Callable[[Progress], T],
        done: Callable[[T], object],
        failed: Callable[[str], object],
    ) -> None:
        super().__init__(parent)
        self.share = 0.0
        self._done, self._failed = done, failed
        self._cancelled = threading.Event()
        executor = ThreadPoolExecutor(1, "task")
        self._future = executor.submit(work, self._progress)
        executor.shutdown(wait=False)
        self.timer = QTimer(self, interval=_POLL_MS)
        self.timer.timeout.connect(self._poll)
        self.timer.start()

    def cancel(self) -> None:
        self._cancelled.set()

    def _progress(self, share: float) -> None:
        self.share = share
        if self._cancelled.is_set():
            raise CancelledError

    def _poll(self) -> None:
        if not self._future.done():
            return
        self.timer.stop()
        self.deleteLater()
        if (error := self._future.exception()) is None:
            self._done(self._future.result())
        elif isinstance(error, Exception) and not isinstance(error, CancelledError):
            self._failed(str(error) if isinstance(error, FlowError) else explain(error))


def with_progress(parent: QWidget, doing: str, work: Callable[[Progress], T], done: Callable[[T], object]) -> None:
    """Do work in the background. Long work gets a progress bar that can cancel it, and a failure gets a message."""
    window = parent.window()
    dialog = QProgressDialog(window, minimumDuration=_UNSEEN_MS, maximum=101)
    dialog.setWindowTitle(dialogs.TITLE)
    dialog.setLabel(QLabel(f"{doing}…", textFormat=Qt.TextFormat.PlainText))

    def finish(then: Callable[[], object]) -> None:
        dialog.reset()
        then()

    task = BackgroundTask(
        window,
        work,
        lambda result: finish(lambda: done(result)),
        lambda reason: finish(lambda: dialogs.tell(window, reason)),
    )
    task.timer.timeout.connect(lambda: dialog.setValue(round(100 * task.share)) if task.timer.isActive() else None)
    task.destroyed.connect(dialog.deleteLater)
    dialog.canceled.connect(task.cancel)
    dialog.setValue(0)
