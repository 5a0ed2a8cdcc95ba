"""Starting and ending the application."""

import signal
import sys
import threading
from collections.abc import Callable, Sequence
from pathlib import Path

from PySide6.QtCore import QEvent, QTimer
from PySide6.QtWidgets import QApplication

from workbench.core.run.steerable import RUN_THREAD
from workbench.gui.window.compiling import CompilingBar
from workbench.gui.window.garbage import collect_here
from workbench.gui.window.main_window import Window

_SWITCH_SECONDS = 0.0002
"""How soon a thread must hand over the GIL. A repaint would wait Python's default of 5 ms many times over."""


def open_window(
    path: Path | None,
    shown: Callable[[Window], None] = lambda window: None,
    plugins: Sequence[Path] = (),
    *,
    prepares: bool = False,
) -> int:
    """Run the application until the window is closed.

    `shown` is called once the window is on screen. `plugins` are folders of plug-ins. With `prepares`, other
    processes compile the kernels meanwhile.
    """
    sys.setswitchinterval(_SWITCH_SECONDS)
    app = QApplication(sys.argv[:1])
    app.setApplicationName("workbench")
    app.setStyle("Fusion")
    collect_here(app)  # its timer also lets Python see signals
    window = Window()
    app.setWindowIcon(window.windowIcon())
    window.plugin_menu.begin(plugins)
    window.begin(path)
    window.show()
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, lambda *_: QTimer.singleShot(0, window.close_unasked))
    window.closed.connect(app.quit)
    if prepares:
        window.statusBar().addPermanentWidget(compiling := CompilingBar(window.tabs))
        window.closed.connect(compiling.shut)
    shown(window)
    status = app.exec()
    for thread in threading.enumerate():
        if thread.name.startswith((RUN_THREAD, "task")):  # they close their files, which takes a working interpreter
            thread.join()
    window.deleteLater()
    app.sendPostedEvents(None, QEvent.Type.DeferredDelete)
    return status
