"""Collecting garbage on the GUI thread alone. A Qt object that is freed on any other may crash the process."""

import gc

from PySide6.QtCore import QObject, QTimer

_INTERVAL_MS = 500
_THRESHOLDS = (20_000, 10, 10)


def collect_here(parent: QObject) -> None:
    """Collect garbage from a timer on this thread. Existing objects are frozen, which keeps each collection short."""

    def collect() -> None:
        due = [count > most for count, most in zip(gc.get_count(), _THRESHOLDS, strict=True)]
        if due[0]:
            gc.collect(max(generation for generation, is_due in enumerate(due) if is_due))

    gc.disable()
    gc.freeze()
    timer = QTimer(parent, interval=_INTERVAL_MS)
    timer.timeout.connect(collect)
    timer.start()
