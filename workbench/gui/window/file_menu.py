"""The File menu, and its exports."""

from collections.abc import Callable
from dataclasses import replace
from functools import cache, partial
from pathlib import Path

from PySide6.QtGui import QAction, QKeySequence
from PySide6.QtWidgets import QMenu, QWidget

from workbench import examples
from workbench.core.base.errors import FlowError
from workbench.core.base.files import save
from workbench.gui.canvas.picture import save_picture
from workbench.gui.results.export import Offer, export
from workbench.gui.storage.places import recent_flows
from workbench.gui.widgets import dialogs, theme
from workbench.gui.widgets.focus import commit_typing
from workbench.gui.window.share_dialogs import data_to_share, may_write_page
from workbench.gui.window.tab import FlowTab
from workbench.gui.window.tabs import Tabs
from workbench.sharing.packing import pack
from workbench.sharing.page import page

_FLOW_FILES = "Flows and archives (*.json *.mmdl *.zip);;All files (*)"


class FileMenu(QMenu):
    def __init__(self, window: QWidget, tabs: Tabs) -> None:
        super().__init__("&File", window)
        self._tabs = tabs
        self._need_a_flow: list[QAction] = []
        keys = QKeySequence.StandardKey
        self._add("&New", "file-outline", keys.New, tabs.new)
        self._add("&Open…", "folder-open-outline", keys.Open, self._open)
        self.recent = self.addMenu(theme.icon("history"), "Open a &recent flow")
        self.recent.aboutToShow.connect(self._list_recent)
        shipped = self.addMenu(theme.icon("lightbulb-outline"), "Open an &example")
        for name, path in examples.examples().items():
            shipped.addAction(name, partial(tabs.open, path))
        self._add("Add a &data file…", "file-table-outline", "Ctrl+Shift+O", self._add_data)
        self.addSeparator()
        self._add_for_flow("&Save", "content-save-outline", keys.Save, tabs.save)
        self._add_for_flow("Save &as…", "content-save-edit-outline", "Ctrl+Shift+S", tabs.save_as)
        self.addSeparator()
        self.share = self._add_for_flow("Export for s&haring…", "package-variant-closed", "", self._share)
        self.page = self._add_for_flow("Export the resu&lts as a page…", "language-html5", "Ctrl+Shift+E", self._page)
        self._add_for_flow("Export a &picture of the flow…", "image-outline", "Ctrl+E", self._picture)
        self.addSeparator()
        self._add_for_flow("&Close the flow", "close", "Ctrl+W", tabs.close_tab)
        self._add("&Quit", "exit-to-app", "Ctrl+Q", window.close)
        tabs.start.new.clicked.connect(tabs.new)
        tabs.start.open.clicked.connect(self._open)
        tabs.start.data.clicked.connect(self._add_data)
        tabs.changed.connect(self._enable)
        self._enable()

    def _add(self, text: str, icon: str, keys: str | QKeySequence.StandardKey, slot: Callable[[], object]) -> QAction:
        action = self.addAction(theme.icon(icon), text, lambda: slot())
        action.setShortcut(QKeySequence(keys))
        return action

    def _add_for_flow(
        self, text: str, icon: str, keys: str | QKeySequence.StandardKey, slot: Callable[[FlowTab], object]
    ) -> QAction:
        self._need_a_flow.append(self._add(text, icon, keys, lambda: self._tabs.tab and slot(self._tabs.tab)))
        return self._need_a_flow[-1]

    def _enable(self) -> None:
        tab = self._tabs.tab
        for action in self._need_a_flow:
            action.setEnabled(tab is not None and (action is not self.page or bool(tab.controls.shown.boxes)))

    def _folder(self) -> Path:
        tab = self._tabs.tab
        return tab.document.flow.folder if tab else next((path.parent for path in recent_flows()), Path.cwd())

    def _list_recent(self) -> None:
        self.recent.clear()
        for path in recent_flows():
            self.recent.addAction(theme.caption(str(path)), partial(self._tabs.open, path))
        if self.recent.isEmpty():
            self.recent.addAction("None yet").setEnabled(False)

    def _open(self) -> None:
        if path := dialogs.file_to_open(self._tabs, "Open a flow", self._folder(), _FLOW_FILES):
            self._tabs.open(path)

    def _add_data(self) -> None:
        if path := dialogs.file_to_open(self._tabs, "Read", self._folder(), dialogs.DATA_FILES):
            self._tabs.take([path], None)

    def _share(self, tab: FlowTab) -> None:
        commit_typing()
        if data := data_to_share(tab, flow := tab.document.flow):
            kinds = {"Archive (*.zip)": ".zip"}
            export(tab, Offer("", tab.document.stem, kinds, lambda path, progress: pack(flow, path, data, progress)))

    def _page(self, tab: FlowTab) -> None:
        commit_typing()
        flow, snapshot, now = tab.controls.shown_version.flow, cache(tab.controls.in_full()), tab.document.flow
        flow = replace(flow, name=now.name or tab.document.stem, notes=now.notes, pins=tab.pins.as_run())
        if may_write_page(tab, flow, snapshot):
            kinds = {"Web page (*.html)": ".html"}
            export(
                tab, Offer("", tab.document.stem, kinds, lambda path, told: save(page(flow, snapshot(), told), path))
            )

    def _picture(self, tab: FlowTab) -> None:
        suggestion = tab.document.flow.folder / tab.document.stem
        if path := dialogs.file_to_write(tab, "Export a picture", suggestion, dialogs.PICTURE_FILES):
            tab.diagram.clearSelection()
            try:
                save_picture(tab.diagram, path)
            except FlowError as error:
                dialogs.tell(tab, str(error))
