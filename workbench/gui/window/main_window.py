"""The main window: menus and a status line around the tabs."""

from collections.abc import Callable
from functools import partial
from pathlib import Path

from PySide6.QtCore import Qt, Signal
from PySide6.QtGui import QActionGroup, QCloseEvent, QIcon, QKeySequence
from PySide6.QtWidgets import QMainWindow, QMenu

from workbench import examples
from workbench.core.run.charts import other_memory
from workbench.core.run.snapshot import State
from workbench.gui.storage.places import settings
from workbench.gui.widgets import dialogs, theme
from workbench.gui.widgets.focus import commit_typing
from workbench.gui.window.file_menu import FileMenu
from workbench.gui.window.help_menu import HelpMenu
from workbench.gui.window.plugin_menu import PluginMenu
from workbench.gui.window.tab import FlowTab
from workbench.gui.window.tabs import Tabs

_SHORT_RUN = 60.0
"""Quitting asks before it stops a run that has gone on for this many seconds."""


class Window(QMainWindow):
    closed = Signal()

    def __init__(self) -> None:
        super().__init__()
        self.setContextMenuPolicy(Qt.ContextMenuPolicy.NoContextMenu)
        theme.apply()
        self.tabs = Tabs()
        self.file_menu, self.view_menu = FileMenu(self, self.tabs), self._view_menu()
        self.plugin_menu, self.help_menu = PluginMenu(self, self.tabs), HelpMenu(self, self.tabs)
        self.file_menu.insertMenu(self.file_menu.actions()[-2], self.plugin_menu)
        self.file_menu.insertSeparator(self.file_menu.actions()[-2])
        self.status = theme.label(role=theme.MUTED)
        self.status.setWordWrap(False)
        self.sizes = theme.label(role=theme.MUTED, wraps=False)
        self._keeps_copies = self._is_closed = False
        self.statusBar().addWidget(self.status, 1)
        self.statusBar().addPermanentWidget(self.sizes)
        self.setCentralWidget(self.tabs)
        self.setWindowIcon(QIcon(str(examples.SHIPPED / "assets" / "icon.svg")))
        self.resize(1346, 710)
        if self.screen().availableGeometry().width() > 1600:
            self.resize(self.screen().availableGeometry().size() * 0.85)
        self.tabs.currentChanged.connect(self._show_menus)
        self.tabs.changed.connect(self._show_state)
        self._show_menus()
        self._show_state()

    def begin(self, path: Path | None) -> None:
        """Open what a crash has left, and the flow asked for. The very first start shows an example."""
        self.tabs.recover()
        if path is not None or not (settings().contains("started") or self.tabs.flows):
            self.tabs.open(path or examples.locate(examples.FIRST))
        settings().setValue("started", True)

    def close_unasked(self) -> None:
        """Close at once, as when the system ends the process. Unsaved flows are recovered at the next start."""
        commit_typing()
        self._keeps_copies = True
        self.close()

    def closeEvent(self, event: QCloseEvent) -> None:
        if self._is_closed:
            return
        if not self._keeps_copies and not all(self.tabs.may_close(tab, spares=_SHORT_RUN) for tab in self.tabs.flows):
            event.ignore()
            return
        self._is_closed = True
        self.hide()
        if self.help_menu.manual:
            self.help_menu.manual.close()
        for tab in self.tabs.flows:
            tab.shut(keep_copy=self._keeps_copies)
        self.closed.emit()

    def _view_menu(self) -> QMenu:
        menu, keys = QMenu("&View", self), QKeySequence.StandardKey

        def add(text: str, shortcut: str | QKeySequence.StandardKey, act: Callable[[FlowTab], object]) -> None:
            menu.addAction(text, lambda: self.tabs.tab and act(self.tabs.tab)).setShortcut(QKeySequence(shortcut))

        add("Zoom &in", keys.ZoomIn, lambda tab: tab.canvas.zoom(1.2))
        menu.actions()[-1].setShortcuts([QKeySequence(keys.ZoomIn), QKeySequence("Ctrl+=")])
        add("Zoom &out", keys.ZoomOut, lambda tab: tab.canvas.zoom(1 / 1.2))
        add("&Fit the flow", "Ctrl+0", lambda tab: tab.canvas.fit())
        add("Te&xt or canvas", "Ctrl+U", lambda tab: tab.show_or_leave(tab.text))
        add("&Results or canvas", "Ctrl+Shift+R", lambda tab: tab.show_or_leave(tab.board))
        add("&Search the boxes", keys.Find, lambda tab: tab.box_list.search.setFocus())
        add("&Enlarge the result", "Ctrl+M", lambda tab: tab.results.enlarge.toggle())
        add("&Pin the result", "Ctrl+Shift+P", lambda tab: tab.results.pin.click())
        add("Show or fold the &charts", "Ctrl+J", lambda tab: tab.charts.unfold.click())
        menu.addSeparator()
        themes, group = menu.addMenu("&Theme"), QActionGroup(menu)
        for name in theme.THEMES:
            action = group.addAction(themes.addAction(f"&{name.capitalize()}", partial(theme.choose, name)))
            action.setCheckable(True)
            action.setChecked(name == theme.chosen())
        return menu

    def _show_menus(self) -> None:
        """Only the menus of the tab in front are in the bar, so only its shortcuts work."""
        tab, bar = self.tabs.tab, self.menuBar()
        for action in bar.actions():
            bar.removeAction(action)
        between = (tab.edit_menu, self.view_menu, tab.run_menu) if tab else (self.view_menu,)
        for menu in (self.file_menu, *between, self.help_menu):
            bar.addMenu(menu)

    def _show_state(self) -> None:
        tab = self.tabs.tab
        snapshot = tab.controls.snapshot if tab else None
        self.setWindowTitle(
            f"{tab.document.title.replace('[*]', '')}[*] – {dialogs.TITLE}" if tab else f"{dialogs.TITLE}[*]"
        )
        self.setWindowModified(tab is not None and not tab.document.history.isClean())
        self.status.setText("Ready" if snapshot is None or snapshot.state is State.REFUSED else snapshot.headline)
        self.sizes.setText(other_memory(snapshot) if snapshot else "")
