"""A widget for each kind of parameter."""

import json
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Any

from PySide6.QtCore import QEvent, Qt, Signal
from PySide6.QtGui import QKeyEvent, QKeySequence, QWheelEvent
from PySide6.QtWidgets import QCheckBox, QComboBox, QHBoxLayout, QLineEdit, QMenu, QToolButton, QWidget

from workbench.catalog import CATALOG
from workbench.core.box.params import Parameter
from workbench.core.box.secrets import is_secret
from workbench.core.sql.tokens import in_quotes
from workbench.gui.editing.document import FlowDocument
from workbench.gui.widgets import dialogs, theme
from workbench.gui.widgets.code_edit import CodeEdit

DEFAULT = object()
"""Stands for a parameter that the flow leaves unset."""


class LineField(QLineEdit):
    """A line to type in. Once its value has been handed over, undo and redo are the flow's."""

    def event(self, event: QEvent) -> bool:
        if event.type() == QEvent.Type.ShortcutOverride and isinstance(event, QKeyEvent) and not self.isModified():
            keys = QKeySequence.StandardKey
            if any(map(event.matches, (keys.Undo, keys.Redo, keys.MoveToEndOfLine))):  # the last may be Ctrl+E
                return False
        return super().event(event)


class Editor(QWidget):
    """The widget of one parameter. It emits `edited` with the new value, or DEFAULT. Showing a value never emits."""

    edited = Signal(object)

    def __init__(self, parameter: Parameter) -> None:
        super().__init__()
        self.parameter = parameter
        self.row = QHBoxLayout(self)
        self.row.setContentsMargins(0, 0, 0, 0)
        self.row.setSpacing(2)

    def show_value(self, value: Any, columns: Sequence[str]) -> None:
        raise NotImplementedError

    def show_guess(self, guess: str | None) -> None:
        """Say what the box made of the parameter, where it was left to guess."""


def editor_for(parameter: Parameter, document: FlowDocument) -> Editor:
    if parameter.type is bool and not parameter.nullable:
        return CheckBoxEditor(parameter)
    if parameter.choices or parameter.box_type or parameter.type is bool:
        return ChoiceEditor(parameter)
    if parameter.lines:
        return SqlEditor(parameter)
    if parameter.may_be_secret:
        return SecretEditor(parameter)
    return FileEditor(parameter, document) if parameter.is_file else LineEditor(parameter)


def explained(parameter: Parameter) -> str:
    allowed = parameter.allowed.replace(f"null ({parameter.null})", f"“{parameter.null}”")
    is_obvious = parameter.choices or parameter.settings_of or parameter.type in (bool, str)
    if parameter.lines:
        return f"{parameter.help} Ctrl+Enter applies it."
    return parameter.help + ("" if is_obvious else f" Takes {allowed}.")


def _guessed(guess: str | None) -> str:
    if not guess:
        return ""
    return f"guessed: {guess if any(map(str.isalnum, guess)) else f'“ {guess} ”'}"


class CheckBoxEditor(Editor):
    def __init__(self, parameter: Parameter) -> None:
        super().__init__(parameter)
        self.box = QCheckBox()
        self.box.clicked.connect(self._tick)
        self.row.addWidget(self.box)

    def show_value(self, value: Any, columns: Sequence[str]) -> None:
        self.box.setChecked(bool(self.parameter.default if value is DEFAULT else value))

    def _tick(self) -> None:
        self.edited.emit(self.box.isChecked())


class _Combo(QComboBox):
    def wheelEvent(self, event: QWheelEvent) -> None:
        event.ignore()  # scrolling the form must not change a setting


class ChoiceEditor(Editor):
    def __init__(self, parameter: Parameter) -> None:
        super().__init__(parameter)
        boxes = [name for name, box in CATALOG.items() if parameter.box_type and issubclass(box, parameter.box_type)]
        options: dict[str, Any] = (
            {"yes": True, "no": False} if parameter.type is bool else {c: c for c in (*parameter.choices, *boxes)}
        )
        options = {parameter.null: None, **options} if parameter.nullable else options
        self._values = list(options.values())
        self.combo = _Combo()
        self.combo.addItems(list(options))
        self.combo.activated.connect(self._choose)
        self.row.addWidget(self.combo)

    def show_value(self, value: Any, columns: Sequence[str]) -> None:
        value = self.parameter.default if value is DEFAULT else value
        self.combo.setCurrentIndex(self._values.index(value) if value in self._values else -1)

    def show_guess(self, guess: str | None) -> None:
        if self.parameter.nullable and self.parameter.default is None:
            self.combo.setItemText(
                0, _guessed({"true": "yes", "false": "no"}.get(guess or "", guess)) or self.parameter.null
            )

    def _choose(self, index: int) -> None:
        self.edited.emit(DEFAULT if self._values[index] == self.parameter.default else self._values[index])


class LineEditor(Editor):
    """A line to type in, which shows the default when empty. Its menu offers null and the columns from upstream."""

    def __init__(self, parameter: Parameter) -> None:
        super().__init__(parameter)
        self._value: Any = DEFAULT
        self._columns: Sequence[str] = ()
        self.line = LineField()
        self.show_guess(None)
        self.line.editingFinished.connect(self._finish)
        self.row.addWidget(self.line, 1)
        if parameter.unit:
            self._unit = theme.label(parameter.unit, theme.MUTED, wraps=False)
            self.row.addWidget(self._unit)
        if parameter.role in ("column", "sql", "offered") or (parameter.nullable and parameter.default is not None):
            self.menu = QMenu(self)
            self.menu.aboutToShow.connect(self._fill_menu)
            self.add_button("chevron-down", "Choose").clicked.connect(self._open_menu)

    def add_button(self, icon: str, tip: str) -> QToolButton:
        self.button = QToolButton()
        self.button.setIcon(theme.icon(icon))
        self.button.setToolTip(tip)
        self.button.setFocusPolicy(Qt.FocusPolicy.ClickFocus)
        self.row.addWidget(self.button)
        return self.button

    def show_value(self, value: Any, columns: Sequence[str]) -> None:
        self._value, self._columns = value, columns
        if self.parameter.or_duration:
            self._unit.setVisible(not isinstance(self.parameter.default if value is DEFAULT else value, str))
        text = "" if value is DEFAULT else self._text(value)
        if not self.line.isModified() and text != self.line.text():
            self.line.setText(text)

    def show_guess(self, guess: str | None) -> None:
        usual = "required" if self.parameter.required else self._text(self.parameter.default) or "none"
        self.line.setPlaceholderText(_guessed(guess) or usual)
        if guess and self.parameter.or_duration and not self.line.text():
            self._unit.hide()  # the guess has its own

    def parse(self, text: str) -> Any:
        return None if self.parameter.nullable and text == self.parameter.null else self.parameter.parse(text)

    def _text(self, value: Any) -> str:
        if value is None:
            return self.parameter.null or "null"
        if isinstance(value, list) and all(
            isinstance(name, str) and "," not in name and name[:1] != "[" for name in value
        ):
            return ", ".join(value)
        if isinstance(value, list) and self.parameter.holds_numbers:
            return ", ".join(map(json.dumps, value))
        if isinstance(value, dict) and not set("".join(map(str, (*value, *value.values())))) & set(",={"):
            return ", ".join(f"{old}={new}" for old, new in value.items())
        return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)

    def _finish(self) -> None:
        if self.line.isModified():
            self.line.setModified(False)
            text = self.line.text().strip()
            self.edited.emit(self.parse(text) if text else DEFAULT)

    def _open_menu(self) -> None:
        self.menu.popup(self.button.mapToGlobal(self.button.rect().bottomLeft()))

    def _fill_menu(self) -> None:
        self.menu.clear()
        if self.parameter.nullable:
            null = DEFAULT if self.parameter.default is None else None
            self.menu.addAction(self.parameter.null, lambda: self.edited.emit(null))
        if self.parameter.role is None:
            return
        if not self._columns:
            self.menu.addAction("Nothing to choose from yet").setEnabled(False)
        for column in self._columns:
            action = self.menu.addAction(theme.caption(column), partial(self._pick, column))
            action.setCheckable(self.parameter.type is list)
            action.setChecked(column in self._chosen())

    def _chosen(self) -> list[Any]:
        value = self.parameter.default if self._value is DEFAULT else self._value
        if isinstance(value, list):
            return value
        return [value] if self.parameter.type is list and value is not None else []

    def _pick(self, column: str) -> None:
        if self.parameter.role == "sql":
            self.line.setFocus()
            self.line.insert(f"{in_quotes(column)} ")
        elif self.parameter.type is list:
            chosen = self._chosen()
            self.edited.emit(
                ([name for name in chosen if name != column] if column in chosen else [*chosen, column]) or DEFAULT
            )
        else:
            self.edited.emit(column)


class SecretEditor(LineEditor):
    """It shows a secret's name, and dots in place of a secret itself, which then cannot be copied either."""

    def __init__(self, parameter: Parameter) -> None:
        super().__init__(parameter)
        self.line.textChanged.connect(self._conceal)

    def _conceal(self, text: str) -> None:
        is_hidden = is_secret(self.parameter.role, text) and text != self.parameter.null
        self.line.setEchoMode(QLineEdit.EchoMode.Password if is_hidden else QLineEdit.EchoMode.Normal)


class SqlEditor(Editor):
    """SQL of several lines. It is handed over with Ctrl+Enter, or when the cursor leaves."""

    def __init__(self, parameter: Parameter) -> None:
        super().__init__(parameter)
        self.code = CodeEdit(is_numbered=False)
        self.code.setTabChangesFocus(True)
        self.code.setFixedHeight(7 * self.code.fontMetrics().lineSpacing() + 10)
        self.code.finished.connect(self._finish)
        self.row.addWidget(self.code)

    def show_value(self, value: Any, columns: Sequence[str]) -> None:
        self.code.setToolTip(theme.tip(f"Columns: {', '.join(columns)}" if columns else ""))
        if not self.code.document().isModified():
            self.code.show_text(str(self.parameter.default if value is DEFAULT else value))

    def _finish(self) -> None:
        if self.code.document().isModified():
            self.code.document().setModified(False)
            self.edited.emit(self.code.text().strip() or DEFAULT)


class FileEditor(LineEditor):
    browsed = Signal()

    def __init__(self, parameter: Parameter, document: FlowDocument) -> None:
        super().__init__(parameter)
        self._document = document
        self.add_button(
            "folder-open-outline", f"Choose a {'folder' if parameter.holds == 'folder' else 'file'}"
        ).clicked.connect(self._browse)

    def parse(self, text: str) -> Any:
        path = Path(text).expanduser() if text.startswith("~/") else Path(text)
        if not path.is_absolute():
            return super().parse(text)
        return self._document.spelling(path)

    def _browse(self) -> None:
        start = self._document.flow.folder / self.line.text()
        is_model = self.parameter.holds == "model"
        if self.parameter.holds == "folder":
            path = dialogs.folder_to_use(self, "Keep in", start)
        elif self.parameter.role == "input file":
            path = dialogs.file_to_open(self, "Read", start, dialogs.MODELS if is_model else dialogs.DATA_FILES)
        else:
            kinds = {"model": dialogs.MODEL_FILES, "picture": dialogs.PICTURE_FILES}
            path = dialogs.file_to_write(self, "Write", start, kinds.get(self.parameter.holds, dialogs.TABLE_FILES))
        if path:
            self.edited.emit(self.parse(str(path)))
            self.browsed.emit()
