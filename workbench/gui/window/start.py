"""The start screen: ways to begin, recent flows, and the examples."""

from functools import partial
from pathlib import Path

from PySide6.QtCore import QSize, Qt, Signal
from PySide6.QtGui import QShowEvent
from PySide6.QtWidgets import (
    QFrame,
    QGridLayout,
    QHBoxLayout,
    QLabel,
    QListWidget,
    QListWidgetItem,
    QPushButton,
    QScrollArea,
    QVBoxLayout,
    QWidget,
)

from workbench import documents, examples
from workbench.catalog import catalog_of
from workbench.gui.storage.places import recent_flows
from workbench.gui.widgets import dialogs, theme

_CARD = QSize(272, 150)
_CARDS_ACROSS = 3
_PATH = Qt.ItemDataRole.UserRole


class StartScreen(QScrollArea):
    chosen = Signal(Path)

    def __init__(self) -> None:
        super().__init__(widgetResizable=True)
        self.data = QPushButton(theme.icon("file-table-outline"), " Start from a data file…")
        self.new = QPushButton(theme.icon("file-outline"), " New flow")
        self.open = QPushButton(theme.icon("folder-open-outline"), " Open a flow…")
        self.recent = QListWidget()
        for frame in (self, self.recent):
            frame.setFrameShape(QFrame.Shape.NoFrame)
        self.recent.setHorizontalScrollBarPolicy(Qt.ScrollBarPolicy.ScrollBarAlwaysOff)
        self.recent.setSpacing(3)
        self.recent.setFixedWidth(280)
        self.recent.viewport().setAutoFillBackground(False)
        for signal in (self.recent.itemClicked, self.recent.itemActivated):
            signal.connect(lambda item: self.chosen.emit(item.data(_PATH)))
        self.cards: dict[str, QPushButton] = {}

    def showEvent(self, event: QShowEvent) -> None:
        if not self.cards:
            self.cards = {name: _card(path) for name, path in examples.examples().items()}
            self._arrange()
        self.recent.clear()
        for path in recent_flows():
            item = QListWidgetItem(theme.icon("sitemap-outline"), f"{path.stem}  –  {path.parent.name}", self.recent)
            item.setData(_PATH, path)
            item.setToolTip(theme.tip(str(path)))
        if not self.recent.count():
            QListWidgetItem("None yet", self.recent).setFlags(Qt.ItemFlag.NoItemFlags)

    def _arrange(self) -> None:
        begin, gallery = QVBoxLayout(), QGridLayout()
        begin.addWidget(theme.label("Begin", bold=True))
        for button in (self.data, self.new, self.open):
            button.setMinimumHeight(34)
            begin.addWidget(button)
        begin.addSpacing(14)
        begin.addWidget(theme.label("Recent flows", bold=True))
        begin.addWidget(self.recent, 1)
        gallery.addWidget(theme.label("Examples", bold=True), 0, 0)
        for index, (name, card) in enumerate(self.cards.items()):
            card.clicked.connect(partial(self._open_example, name))
            gallery.addWidget(card, 1 + index // _CARDS_ACROSS, index % _CARDS_ACROSS)
        gallery.setRowStretch(gallery.rowCount(), 1)
        gallery.setSpacing(10)
        self.setWidget(page := QWidget())
        grid = QGridLayout(page)
        grid.setContentsMargins(20, 36, 20, 20)
        grid.setHorizontalSpacing(36)
        grid.addWidget(theme.label(dialogs.TITLE, bold=True, points=9), 0, 1, 1, 2)
        grid.addWidget(theme.label("Drop a data file or a flow here, or try an example.", theme.MUTED), 1, 1, 1, 2)
        grid.setRowMinimumHeight(2, 20)
        grid.addLayout(begin, 3, 1)
        grid.addLayout(gallery, 3, 2)
        for outer in (0, 3):
            grid.setColumnStretch(outer, 1)

    def _open_example(self, name: str) -> None:
        self.chosen.emit(examples.examples()[name])


def _card(path: Path) -> QPushButton:
    flow = documents.load(path)
    card = QPushButton()
    card.setAccessibleName(flow.name)
    card.setFixedSize(_CARD)
    column = QVBoxLayout(card)
    column.setContentsMargins(12, 10, 12, 8)
    column.addLayout(icons := QHBoxLayout())
    for box in dict.fromkeys(catalog_of(flow)[spec.run] for spec in flow.boxes.values()):
        icons.addWidget(QLabel(pixmap=theme.icon(box.icon, theme.family_colour(box.family)).pixmap(24)))
    icons.addStretch(1)
    about = theme.label(flow.notes.partition("\n")[0], theme.MUTED, points=-1)
    about.setAlignment(Qt.AlignmentFlag.AlignTop)
    column.addWidget(theme.label(flow.name, bold=True))
    column.addWidget(about, 1)
    return card
