"""Replaying a flow's files as live streams."""

from dataclasses import replace
from functools import partial

from PySide6.QtCore import Qt
from PySide6.QtGui import QAction
from PySide6.QtWidgets import QMenu, QToolButton

from workbench.core.flow.flow import BoxSpec
from workbench.gui.editing.document import FlowDocument
from workbench.gui.widgets import theme
from workbench.gui.widgets.focus import commit_typing
from workbench.streams.files.read_file import ReadFile
from workbench.streams.sequences.read_xml import ReadXml

_PACES: dict[str, tuple[str, dict[str, float]]] = {
    "Replay": ("&Off: read files as fast as the flow takes them", {}),
    "Steady": ("&Steady: 2,000 rows a second", {"rate": 2000}),
    "Bursts": ("In &bursts: 20,000 rows every second or two", {"rate": 200_000, "burst": 0.1, "gap": 1.5}),
}
"""The button's word, the menu's line, and the parameters. A `load` would use up a small file in measuring the flow."""

_TIMING = ("rate", "load", "burst", "gap", "gap_deviation", "speed")
_HELP = "Replay the flow's files as live streams, to try k on them. This sets their pacing, and can be undone."


class FilePace(QToolButton):
    """Sets the pace of every file that the flow reads, as one edit, and shows the pace that they share."""

    def __init__(self, document: FlowDocument) -> None:
        super().__init__(popupMode=QToolButton.ToolButtonPopupMode.InstantPopup, autoRaise=True)
        self._document = document
        self.setFocusPolicy(Qt.FocusPolicy.TabFocus)
        self.setToolTip(theme.tip(_HELP))
        self.choices = QMenu("Replay fi&les", self)
        self.paces: dict[str, QAction] = {}
        for word, (line, _) in _PACES.items():
            self.paces[word] = self.choices.addAction(line, partial(self._choose, word))
            self.paces[word].setCheckable(True)
        self.setMenu(self.choices)
        document.changed.connect(self._show)
        self._show()

    def _files(self) -> dict[str, BoxSpec]:
        """A file that is followed is live already."""
        return {
            name: spec
            for name, spec in self._document.flow.boxes.items()
            if spec.run in (ReadFile.name, ReadXml.name) and not spec.using.get("follow")
        }

    def _choose(self, word: str) -> None:
        commit_typing()
        flow = self._document.flow
        for name, spec in self._files().items():
            others = {key: value for key, value in spec.using.items() if key not in _TIMING}
            flow = flow.with_box(name, replace(spec, using=others | _PACES[word][1]))
        self._document.edit("set the replay", flow)
        self._show()

    def _show(self) -> None:
        timings = [
            {key: spec.using[key] for key in _TIMING if spec.using.get(key) is not None}
            for spec in self._files().values()
        ]
        shared = next((word for word, (_, pace) in _PACES.items() if all(it == pace for it in timings)), None)
        for word, action in self.paces.items():
            action.setChecked(word == shared)
        self.setText(shared or "Paced")
        for part in (self, self.choices):
            part.setEnabled(bool(timings))
