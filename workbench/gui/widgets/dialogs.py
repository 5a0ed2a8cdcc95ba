"""Messages, questions and the choice of files."""

from collections.abc import Mapping, Sequence
from pathlib import Path

from PySide6.QtCore import Qt
from PySide6.QtWidgets import (
    QDialog,
    QDialogButtonBox,
    QFileDialog,
    QInputDialog,
    QMainWindow,
    QMessageBox,
    QPlainTextEdit,
    QVBoxLayout,
    QWidget,
)

from workbench.core.base.errors import FlowError
from workbench.core.flow import trust
from workbench.gui.widgets import theme

TITLE = "Stream Mining Workbench"
Button = QMessageBox.StandardButton

_MENTION_MS = 8000
_DATA_ENDINGS = "csv tsv txt arff dat data json jsonl ndjson parquet xlsx xls ods sqlite db log gz bz2 xz zip"
DATA_FILES = f"Data ({' '.join(f'*.{ending}' for ending in _DATA_ENDINGS.split())});;All files (*)"
DATABASE_FILES = {"SQLite (*.sqlite *.db)": ".sqlite"}
TABLE_FILES = {
    "CSV (*.csv)": ".csv",
    "Excel workbook (*.xlsx)": ".xlsx",
    "JSON Lines (*.jsonl)": ".jsonl",
    "Parquet (*.parquet)": ".parquet",
    "ARFF (*.arff)": ".arff",
    **DATABASE_FILES,
}
MODEL_FILES = {"Saved model (*.model)": ".model"}
MODELS = ";;".join([*MODEL_FILES, "All files (*)"])
PICTURE_FILES = {"PNG (*.png)": ".png", "SVG (*.svg)": ".svg"}


def ask(parent: QWidget, text: str, buttons: Button, icon: QMessageBox.Icon = QMessageBox.Icon.Warning) -> int:
    box = QMessageBox(icon, TITLE, text, buttons, parent)
    box.setTextFormat(Qt.TextFormat.PlainText)
    answer = box.exec()
    box.deleteLater()
    return answer


def tell(parent: QWidget, text: str) -> None:
    ask(parent, text[:1].upper() + text[1:], Button.Ok)


def inform(parent: QWidget, text: str) -> None:
    ask(parent, text, Button.Ok, QMessageBox.Icon.Information)


def line_of_text(parent: QWidget, title: str, question: str, text: str) -> str | None:
    answer, is_given = QInputDialog.getText(parent, title, question, text=text)
    return answer if is_given else None


def mention(window: QWidget, text: str) -> None:
    """Show a text in the status line for a few seconds."""
    if isinstance(window, QMainWindow):
        window.statusBar().showMessage(text, _MENTION_MS)


def file_to_open(parent: QWidget, title: str, start: Path, kinds: str) -> Path | None:
    chosen, _ = QFileDialog.getOpenFileName(parent, title, str(start), kinds)
    return Path(chosen) if chosen else None


def folder_to_use(parent: QWidget, title: str, start: Path) -> Path | None:
    chosen = QFileDialog.getExistingDirectory(parent, title, str(start))
    return Path(chosen) if chosen else None


def file_to_write(parent: QWidget, title: str, suggestion: Path, kinds: Mapping[str, str]) -> Path | None:
    """Ask for a file to write. `kinds` has each filter's ending, which is added to a name that has none."""
    chosen, kind = QFileDialog.getSaveFileName(parent, title, str(suggestion), ";;".join(kinds))
    if not chosen or Path(chosen).suffix:
        return Path(chosen) if chosen else None
    path = Path(chosen + kinds.get(kind, next(iter(kinds.values()))))
    # The dialog has asked about replacing only the name as typed.
    return (
        None if path.exists() and ask(parent, f"Replace {path.name}?", Button.Yes | Button.No) != Button.Yes else path
    )


def picture_format(path: Path) -> str:
    """The format that the ending of a picture's name asks for. Raises FlowError."""
    if path.suffix.lower() not in (".png", ".svg"):
        raise FlowError(f'cannot tell the format of "{path.name}"; end the name in .png or .svg')
    return path.suffix.lower()[1:]


class Question(QDialog):
    """A dialog with a text, some widgets, and a button that goes ahead beside Cancel."""

    def __init__(self, parent: QWidget, words: str, widgets: Sequence[QWidget], go: str, *, is_risky: bool) -> None:
        super().__init__(parent)
        self.setWindowTitle(TITLE)
        self.setMinimumWidth(560)
        buttons = QDialogButtonBox(QDialogButtonBox.StandardButton.Cancel)
        self.go = buttons.addButton(go, QDialogButtonBox.ButtonRole.AcceptRole)
        buttons.accepted.connect(self.accept)
        buttons.rejected.connect(self.reject)
        column = QVBoxLayout(self)
        for widget in (theme.label(words), *widgets, buttons):
            column.addWidget(widget)
        usual = buttons.button(QDialogButtonBox.StandardButton.Cancel) if is_risky else self.go
        usual.setDefault(True)
        usual.setFocus()

    def is_agreed(self) -> bool:
        answer = self.exec()
        self.deleteLater()
        return answer == QDialog.DialogCode.Accepted


def may_reach(parent: QWidget, lines: Sequence[str]) -> bool:
    listed = QPlainTextEdit(readOnly=True)
    listed.setPlainText("\n".join("".join(c if c.isprintable() else "\ufffd" for c in line) for line in lines))
    return Question(parent, trust.QUESTION, [listed], "Allow and run", is_risky=True).is_agreed()
