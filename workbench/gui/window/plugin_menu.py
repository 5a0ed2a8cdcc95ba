"""The plug-in folder that the analyst has chosen, and keeping the window in step with the plug-ins found."""

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor, wait
from pathlib import Path

from PySide6.QtCore import QTimer
from PySide6.QtWidgets import QMenu, QWidget

from workbench.core.base.figures import count
from workbench.gui.storage.places import settings
from workbench.gui.widgets import dialogs, theme
from workbench.gui.widgets.tasks import BackgroundTask
from workbench.gui.window.tabs import Tabs
from workbench.plugins import discovery

_KEY = "plugins"
_MOST_PROBLEMS = 8
_WAIT_AT_START = 2.0
"""Seconds to wait for plug-ins, so that a flow does not open with unknown boxes and redraw them a moment later."""


class PluginMenu(QMenu):
    def __init__(self, window: QWidget, tabs: Tabs) -> None:
        super().__init__("Plu&g-ins", window)
        self._window, self._tabs = window, tabs
        self._given: Sequence[Path] = ()
        self._searches = 0
        self.setIcon(theme.icon("puzzle-outline"))
        self.choose = self.addAction("&Choose a folder of plug-ins…", self._choose)
        self.forget = self.addAction("", self._forget)
        self.addAction("&Reload the plug-ins", self._reload)
        self._show_folder()

    def begin(self, given: Sequence[Path]) -> None:
        """Find the plug-ins before the window is shown. `given` has the folders named on the command line."""
        self._given = given
        executor = ThreadPoolExecutor(1, "task")
        search = executor.submit(discovery.discover, self._folders())
        executor.shutdown(wait=False)
        if wait([search], _WAIT_AT_START).done:
            discovery.install(found := search.result())
            QTimer.singleShot(0, self, lambda: self._complain(found))
        else:
            BackgroundTask(self, lambda _: search.result(), lambda found: self._accept(found, 0), self._tell)

    def _folders(self) -> list[Path]:
        return [*self._given, *filter(None, [_chosen()])]

    def _choose(self) -> None:
        title = "Choose a folder of plug-ins. Every Python file in it will be run"
        if folder := dialogs.folder_to_use(self._window, title, _chosen() or Path.home()):
            settings().setValue(_KEY, str(folder))
            self._reload()

    def _forget(self) -> None:
        settings().remove(_KEY)
        self._reload()

    def _reload(self) -> None:
        self._searches = number = self._searches + 1
        folders = self._folders()
        self._show_folder()
        dialogs.mention(self._window, "Looking for plug-ins…")
        BackgroundTask(
            self, lambda _: discovery.discover(folders), lambda found: self._accept(found, number), self._tell
        )

    def _accept(self, found: discovery.Found, number: int) -> None:
        if number != self._searches:
            return
        discovery.install(found)
        for tab in self._tabs.flows:
            tab.document.take_new_boxes()
        dialogs.mention(self._window, f"Found {count(len(found.boxes), 'plug-in box', 'plug-in boxes')}")
        self._complain(found)

    def _complain(self, found: discovery.Found) -> None:
        if found.problems:
            more = len(found.problems) - _MOST_PROBLEMS
            lines = list(found.problems[:_MOST_PROBLEMS])
            if more > 0:
                lines.append(f"…and {more} more.")
            self._tell("\n\n".join(["These plug-ins were left out.", *lines]))

    def _tell(self, text: str) -> None:
        dialogs.tell(self._window, text)

    def _show_folder(self) -> None:
        folder = _chosen()
        self.forget.setVisible(folder is not None)
        self.forget.setText(f"&Stop using {str(folder).replace('&', '&&')}")


def _chosen() -> Path | None:
    folder = settings().value(_KEY)
    return Path(folder) if folder and isinstance(folder, str) else None
