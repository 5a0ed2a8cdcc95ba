"""Where a flow runs, and where it keeps checkpoints. These belong to the machine, so they are not in its file."""

import hashlib
import json
from pathlib import Path
from typing import NamedTuple

from PySide6.QtCore import QObject, Signal
from PySide6.QtGui import QAction
from PySide6.QtWidgets import (
    QCheckBox,
    QDialog,
    QDialogButtonBox,
    QFileDialog,
    QGridLayout,
    QLineEdit,
    QPushButton,
    QRadioButton,
    QSpinBox,
    QWidget,
)

from workbench.core.base.errors import FlowError
from workbench.core.base.files import portable
from workbench.core.checkpoints.checkpointer import DEFAULT_SECONDS, Checkpoints
from workbench.distributed.addresses import MOST_LOCAL, local_workers
from workbench.gui.editing.document import FlowDocument
from workbench.gui.storage import places
from workbench.gui.widgets import theme


class RunChoices(NamedTuple):
    folder: str = ""
    seconds: int = round(DEFAULT_SECONDS)
    cluster: str = ""


class RunSetup(QObject):
    """The analyst's choice of checkpoint folder and cluster, which is remembered for each flow file."""

    changed = Signal()

    def __init__(self, document: FlowDocument, parent: QWidget) -> None:
        super().__init__(parent)
        self._document, self._parent = document, parent
        self.choose, self.afresh = QAction("&Checkpoints and cluster…", self), QAction("Run a&fresh", self)
        self.afresh.setToolTip("Discard the checkpoints, and run from the beginning.")
        self.choose.triggered.connect(self._ask)
        try:
            self.choice = (
                RunChoices(*json.loads(str(places.settings().value(self._key)))) if document.path else RunChoices()
            )
        except (ValueError, TypeError):
            self.choice = RunChoices()

    @property
    def cluster(self) -> str | None:
        return self.choice.cluster or None

    def checkpoints(self, *, afresh: bool) -> Checkpoints | None:
        """The checkpoints of a run that is about to start, or None if it keeps none."""
        self._remember()  # the flow may have been saved under a new name
        folder = self._document.flow.folder / Path(self.choice.folder).expanduser()
        return Checkpoints(folder, self.choice.seconds, afresh=afresh) if self.choice.folder else None

    def show_running(self, is_running: bool) -> None:
        self.choose.setEnabled(not is_running)
        self.afresh.setEnabled(not is_running and bool(self.choice.folder))

    @property
    def _key(self) -> str:
        return f"setups/{hashlib.sha256(str(self._document.path).encode(errors='replace')).hexdigest()[:32]}"

    def _remember(self) -> None:
        if self._document.path is not None and (self.choice != RunChoices() or places.settings().contains(self._key)):
            places.settings().setValue(self._key, json.dumps(self.choice))

    def _ask(self) -> None:
        path, flow = self._document.path, self._document.flow
        usual = f"{path.stem}.checkpoints" if path else str(places.folder() / f"{portable(flow.name)}.checkpoints")
        dialog = SetupDialog(self.choice, usual, flow.folder, self._parent)
        if dialog.exec():
            self.choice = dialog.choice
            self._remember()
            self.changed.emit()
        dialog.deleteLater()


class SetupDialog(QDialog):
    def __init__(self, choice: RunChoices, usual_folder: str, start: Path, parent: QWidget) -> None:
        super().__init__(parent)
        self.setWindowTitle("Checkpoints and cluster")
        self._start, count = start, local_workers(choice.cluster) if choice.cluster else None
        self.saves, self.folder = QCheckBox("&Save checkpoints in"), QLineEdit(choice.folder or usual_folder)
        self.seconds = QSpinBox(minimum=1, maximum=86_400, prefix="every ", suffix=" s", value=choice.seconds)
        self.here, self.local = QRadioButton("Run in this &window"), QRadioButton("Run on &new workers here")
        self.remote = QRadioButton("Run on the &Dask cluster at")
        self.workers = QSpinBox(minimum=1, maximum=MOST_LOCAL, value=count or 2)
        self.address = QLineEdit("" if count else choice.cluster, placeholderText="tcp://host:8786")
        self.complaint, browse = theme.label(), QPushButton("Choose…", autoDefault=False)
        buttons = QDialogButtonBox(QDialogButtonBox.StandardButton.Ok | QDialogButtonBox.StandardButton.Cancel)
        grid = QGridLayout(self)
        grid.setColumnMinimumWidth(1, 260)
        rows: list[tuple[QWidget, ...]] = [
            (self.saves, self.folder, browse, self.seconds),
            (theme.label("After Stop or a crash, Run goes on from the last one.", theme.MUTED),),
            (self.here,),
            (self.local, self.workers),
            (self.remote, self.address),
            (self.complaint,),
            (buttons,),
        ]
        for row, widgets in enumerate(rows):
            for column, widget in enumerate(widgets):
                grid.addWidget(widget, row, column, 1, 4 if len(widgets) == 1 else 1)
        switches = {
            self.saves: (self.folder, browse, self.seconds),
            self.local: (self.workers,),
            self.remote: (self.address,),
        }
        for switch, fields in switches.items():
            for field in fields:
                field.setEnabled(False)
                switch.toggled.connect(field.setEnabled)
        self.saves.setChecked(bool(choice.folder))
        (self.local if count else self.remote if choice.cluster else self.here).setChecked(True)
        browse.clicked.connect(self._browse)
        buttons.accepted.connect(self.accept)
        buttons.rejected.connect(self.reject)

    @property
    def choice(self) -> RunChoices:
        cluster = f"local:{self.workers.value()}" if self.local.isChecked() else self.address.text().strip()
        folder = self.folder.text().strip() if self.saves.isChecked() else ""
        return RunChoices(folder, self.seconds.value(), "" if self.here.isChecked() else cluster)

    def accept(self) -> None:
        try:
            if not self.here.isChecked():
                local_workers(self.choice.cluster)
        except FlowError:
            self.complaint.setText("Give the address of the cluster's scheduler, such as tcp://host:8786.")
            return
        if self.saves.isChecked() and not self.choice.folder:
            self.complaint.setText("Name a folder for the checkpoints.")
            return
        super().accept()

    def _browse(self) -> None:
        if chosen := QFileDialog.getExistingDirectory(self, "Folder for checkpoints", str(self._start)):
            self.folder.setText(chosen)
