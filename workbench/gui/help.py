"""The Help menu, and the manual that it opens."""

import platform
import re
from importlib.metadata import version

from PySide6.QtCore import QUrl, qVersion
from PySide6.QtGui import QDesktopServices, QKeySequence, QTextCursor, QTextTable
from PySide6.QtWidgets import QDialog, QHBoxLayout, QMenu, QTextBrowser, QVBoxLayout, QWidget

from workbench import examples
from workbench.core.extras import DISTRIBUTION
from workbench.gui import dialogs, theme
from workbench.gui.tabs import Tabs

CONTENTS = "README.md"
_FOLDER = examples.SHIPPED / "docs"


def anchor(heading: str) -> str:
    """What a link calls it."""
    return re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-")


class Manual(QDialog):
    """The pages of docs/, which ship with the package."""

    def __init__(self, parent: QWidget) -> None:
        super().__init__(parent)
        self.setWindowTitle(f"Manual – {dialogs.TITLE}")
        self.resize(900, 640)
        self.text = QTextBrowser(openLinks=False)
        self.text.document().setDocumentMargin(16)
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

    def turn_to(self, page: str, heading: str = "") -> None:
        self.show()
        self.raise_()
        address = QUrl.fromLocalFile(_FOLDER / page)
        address.setFragment(heading)
        self._follow(address)

    def _follow(self, link: QUrl) -> None:
        address = self.text.source().resolved(link)
        if address.isLocalFile() and address.path().endswith(".md"):
            self.text.setSource(address)
            self._scroll_to(address.fragment())
        else:
            QDesktopServices.openUrl(address)

    def _present(self) -> None:
        """Qt would set the cells of tables tight against their lines."""
        edit = QTextCursor(self.text.document())
        edit.beginEditBlock()
        for table in self.text.document().rootFrame().childFrames():
            if isinstance(table, QTextTable):
                look = table.format()
                look.setCellPadding(4)
                look.setBottomMargin(10)
                table.setFormat(look)
        edit.endEditBlock()

    def _scroll_to(self, heading: str) -> None:
        """Qt gives the headings of Markdown no anchors."""
        document = self.text.document()
        block = document.begin()
        while block.isValid() and not (block.blockFormat().headingLevel() and anchor(block.text()) == heading):
            block = block.next()
        if block.isValid():
            self.text.moveCursor(QTextCursor.MoveOperation.End)  # so that the heading comes in at the top
            self.text.setTextCursor(QTextCursor(block))


class HelpMenu(QMenu):
    def __init__(self, window: QWidget, tabs: Tabs) -> None:
        super().__init__("&Help", window)
        self._tabs = tabs
        self.manual: Manual | None = None
        self.addAction("&Manual", lambda: self._open(CONTENTS))
        self.addAction("&Tutorial", lambda: self._open("tutorial.md"))
        self.addAction("&Keys and gestures", lambda: self._open("window.md", "drawing"))
        self.addAction("The selected &box", self._explain_box).setShortcut(QKeySequence("F1"))
        self.addSeparator()
        self.addAction("&About", self._about)

    def _open(self, page: str, heading: str = "") -> None:
        self.manual = self.manual or Manual(self._tabs.window())
        self.manual.turn_to(page, heading)

    def _explain_box(self) -> None:
        if (tab := self._tabs.tab) and (box := tab.diagram.selection()):
            self._open("boxes.md", tab.document.flow.boxes[box].run)
        else:
            self._open(CONTENTS)

    def _about(self) -> None:
        dialogs.inform(
            self._tabs.window(),
            f"{dialogs.TITLE} {version(DISTRIBUTION)}\n"
            f"Python {platform.python_version()}, Qt {qVersion()}\n\n"
            "Free software under the MIT licence. It uses Qt and PySide6 under the GNU LGPL, version 3.",
        )
