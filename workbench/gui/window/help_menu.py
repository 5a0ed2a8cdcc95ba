"""The Help menu, and the manual that it opens."""

import platform
import re
from collections.abc import Iterator
from importlib.metadata import version
from pathlib import Path
from typing import Any

from PySide6.QtCore import QUrl, qVersion
from PySide6.QtGui import (
    QDesktopServices,
    QKeySequence,
    QTextBlock,
    QTextCursor,
    QTextDocument,
    QTextLength,
    QTextOption,
    QTextTable,
)
from PySide6.QtWidgets import QDialog, QHBoxLayout, QMenu, QTextBrowser, QVBoxLayout, QWidget

from workbench import examples
from workbench.core.base.extras import DISTRIBUTION
from workbench.gui.widgets import dialogs, theme
from workbench.gui.window.tabs import Tabs
from workbench.plugins.discovery import is_built_in

CONTENTS = "README.md"
_FOLDER = examples.SHIPPED / "docs"
_PICTURE = "\N{OBJECT REPLACEMENT CHARACTER}"


def _blocks(document: QTextDocument) -> Iterator[QTextBlock]:
    block = document.begin()
    while block.isValid():
        yield block
        block = block.next()


def _anchor(heading: str) -> str:
    """The name by which a link refers to a heading."""
    return re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-")


class _Browser(QTextBrowser):
    def loadResource(self, kind: int, address: QUrl | str) -> Any:
        """Load a page, or only the section that the query names. All the boxes would take a second to lay out."""
        if not (address := QUrl(address)).hasQuery():
            return super().loadResource(kind, address)
        sections = re.split(r"(?m)^(?=## )", Path(address.toLocalFile()).read_text("utf-8"))
        return "".join(section for section in sections if section.startswith(f"## {address.query()}\n"))


class Manual(QDialog):
    """The pages of docs/, which ship with the package."""

    def __init__(self, parent: QWidget) -> None:
        super().__init__(parent)
        self.setWindowTitle(f"Manual – {dialogs.TITLE}")
        self.resize(900, 640)
        self.text = _Browser(openLinks=False)
        self.text.document().setDocumentMargin(16)
        self.text.setWordWrapMode(QTextOption.WrapMode.WordWrap)
        self.text.anchorClicked.connect(self._follow)
        self.text.sourceChanged.connect(self._present)
        self.back, home = theme.tool_button("arrow-left", "Back"), theme.tool_button("home-outline", "Contents")
        self.back.setEnabled(False)
        self.back.clicked.connect(self.text.backward)
        self.text.backwardAvailable.connect(self.back.setEnabled)
        home.clicked.connect(lambda: self.turn_to(CONTENTS))
        column = QVBoxLayout(self)
        column.addLayout(buttons := QHBoxLayout())
        buttons.addWidget(self.back)
        buttons.addWidget(home)
        buttons.addStretch(1)
        column.addWidget(self.text)

    def turn_to(self, link: str) -> None:
        self.show()
        self.raise_()
        self._follow(QUrl.fromLocalFile(_FOLDER / CONTENTS).resolved(QUrl(link)))

    def _follow(self, link: QUrl) -> None:
        address = self.text.source().resolved(link)
        if address.isLocalFile() and address.path().endswith(".md"):
            self.text.setSource(address)
            self._scroll_to(address.fragment())
        else:
            QDesktopServices.openUrl(address)

    def _present(self) -> None:
        """Space the page's headings and cells, and fit its pictures, which Qt would show at full size."""
        document = self.text.document()
        edit = QTextCursor(document)
        edit.beginEditBlock()
        for table in document.rootFrame().childFrames():
            if isinstance(table, QTextTable):
                grid = table.format()
                grid.setCellPadding(4)
                grid.setTopMargin(8)
                grid.setBottomMargin(8)
                table.setFormat(grid)
        for block in _blocks(document):
            if (look := block.blockFormat()).headingLevel() > 1:
                look.setTopMargin(16)
                QTextCursor(block).setBlockFormat(look)
            elif block.text() == _PICTURE:
                cursor = QTextCursor(block)
                cursor.movePosition(QTextCursor.MoveOperation.Right, QTextCursor.MoveMode.KeepAnchor)
                picture = cursor.charFormat().toImageFormat()
                picture.setMaximumWidth(QTextLength(QTextLength.Type.PercentageLength, 100))
                cursor.setCharFormat(picture)
        edit.endEditBlock()

    def _scroll_to(self, heading: str) -> None:
        """Scroll to a heading by searching for it, since Qt gives Markdown's headings no anchors."""
        for block in _blocks(self.text.document()):
            if block.blockFormat().headingLevel() and _anchor(block.text()) == heading:
                self.text.moveCursor(QTextCursor.MoveOperation.End)  # so that the heading comes in at the top
                self.text.setTextCursor(QTextCursor(block))
                return


class HelpMenu(QMenu):
    def __init__(self, window: QWidget, tabs: Tabs) -> None:
        super().__init__("&Help", window)
        self._tabs = tabs
        self.manual: Manual | None = None
        self.addAction("&Manual", lambda: self._open(CONTENTS))
        self.addAction("&Tutorial", lambda: self._open("tutorial.md"))
        self.addAction("&Keys and gestures", lambda: self._open("window.md#drawing"))
        self.addAction("The selected &box", self._explain_box).setShortcut(QKeySequence("F1"))
        self.addSeparator()
        self.addAction("&About", self._about)

    def _open(self, link: str) -> None:
        self.manual = self.manual or Manual(self._tabs.window())
        self.manual.turn_to(link)

    def _explain_box(self) -> None:
        if not (tab := self._tabs.tab) or not (box := tab.diagram.selection()):
            self._open(CONTENTS)
        elif (run := tab.document.flow.boxes[box].run) in tab.document.flow.model_types:
            self._open("language.md#model-types")
        else:
            self._open(f"boxes.md?{run}" if is_built_in(run) else "writing-a-box.md")

    def _about(self) -> None:
        dialogs.inform(
            self._tabs.window(),
            f"{dialogs.TITLE} {version(DISTRIBUTION)}\n"
            f"Python {platform.python_version()}, Qt {qVersion()}\n\n"
            "Free software under the MIT licence. It uses Qt and PySide6 under the GNU LGPL, version 3.",
        )
