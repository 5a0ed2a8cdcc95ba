"""Compiling in the background, and its progress in the status line."""

from PySide6.QtCore import QTimer
from PySide6.QtWidgets import QHBoxLayout, QProgressBar, QWidget

from workbench.core.flow.flow import Flow
from workbench.core.rows.pool import cores
from workbench.core.run.snapshot import State
from workbench.gui.widgets import theme
from workbench.gui.window.tabs import Tabs
from workbench.preparation.compilers import Compilers
from workbench.preparation.order import kinds_in

_POLL_MS = 200
_MOST_PROCESSES = 4
"""Each takes some 300 MB."""


class CompilingBar(QWidget):
    """Has the boxes on the canvas compiled first. The other boxes leave a core free, and wait while any flow runs."""

    def __init__(self, tabs: Tabs) -> None:
        super().__init__()
        self._tabs, self._compilers = tabs, Compilers(min(cores(), _MOST_PROCESSES))
        self._asked: tuple[Flow | None, bool] | None = None
        self.words, self.bar = theme.label(wraps=False), QProgressBar(textVisible=False)
        self.bar.setFixedSize(160, 12)
        row = QHBoxLayout(self)
        row.setContentsMargins(0, 0, 0, 0)
        row.addWidget(self.words)
        row.addWidget(self.bar)
        self._timer = QTimer(self, interval=_POLL_MS)
        self._timer.timeout.connect(self._follow)
        self._timer.start()
        self._follow()

    def shut(self) -> None:
        self._timer.stop()
        self._compilers.close()

    def _follow(self) -> None:
        tab, is_running = self._tabs.tab, any(it.controls.is_running for it in self._tabs.flows)
        snapshot = tab.controls.snapshot if tab and tab.controls.is_running else None
        is_under_way = snapshot is not None and snapshot.state is not State.PREPARING  # so it has all that it needs
        flow = tab.document.flow if tab and not is_under_way else None
        if self._asked != (flow, is_running):
            self._asked = (flow, is_running)
            spare = 0 if is_running else min(max(1, cores() - 1), _MOST_PROCESSES)
            self._compilers.want(kinds_in(flow) if flow else (), processes_for_others=spare)
        done, total, is_for_wanted, is_compiling = self._compilers.progress
        if not is_for_wanted:
            doing = "Compiling the other boxes, once"
        elif snapshot:
            doing = "Run is waiting for its boxes to compile, once"
        else:
            doing = "Compiling the boxes on the canvas, once"
        self.words.setText(f"{doing}: {done} of {total} parts")
        self.bar.setRange(0, total)
        self.bar.setValue(done)
        self.setVisible(is_compiling)
