"""The part of an ensemble's form that has its members' own parameters."""

from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

from PySide6.QtWidgets import QFormLayout

from workbench.catalog import CATALOG
from workbench.core.box.params import Parameter, describe
from workbench.gui.editing.document import FlowDocument
from workbench.gui.forms.editors import DEFAULT, Editor, editor_for, explained
from workbench.gui.widgets import theme
from workbench.models.classify.classifier_box import ClassifierBox


class MemberSettings(Editor):
    def __init__(self, parameter: Parameter, document: FlowDocument) -> None:
        super().__init__(parameter)
        self._document, self._value = document, dict[str, Any]()
        self._member: Any = None
        self._choices: Mapping[str, Sequence[str]] = {}
        self.editors: dict[str, Editor] = {}
        self.rows = QFormLayout()
        self.rows.setVerticalSpacing(3)
        self.rows.setRowWrapPolicy(QFormLayout.RowWrapPolicy.WrapLongRows)
        self.rows.setFieldGrowthPolicy(QFormLayout.FieldGrowthPolicy.AllNonFixedFieldsGrow)
        self._none = theme.label("none to set", theme.MUTED)
        self.rows.addRow(self._none)
        self.row.addLayout(self.rows)

    def show_member(self, member: Any, choices: Mapping[str, Sequence[str]]) -> None:
        """Show a member's parameters. Once the box is wired, `choices` names those that count, and values for some."""
        self._choices = choices
        if member == self._member:
            return
        self._member, box = member, CATALOG.get(str(member))
        for editor in self.editors.values():
            self.rows.removeRow(editor)
        self.editors = {}
        if box is not None and issubclass(box, ClassifierBox):
            for name in box.own_parameters():
                editor = self.editors[name] = editor_for(describe(box.params_model)[name], self._document)
                editor.edited.connect(partial(self._store, name))
                editor.setToolTip(theme.tip(explained(editor.parameter)))
                self.rows.addRow(name, editor)

    def show_value(self, value: Any, columns: Sequence[str]) -> None:
        self._value = value if isinstance(value, dict) else {}
        shown = {*self._choices.get(self.parameter.name, self.editors), *self._value} & self.editors.keys()
        self.rows.setRowVisible(self._none, not shown)
        for name, editor in self.editors.items():
            editor.show_value(self._value.get(name, DEFAULT), self._choices.get(f"{self.parameter.name} {name}", ()))
            self.rows.setRowVisible(editor, name in shown)

    def _store(self, name: str, value: Any) -> None:
        settings = {key: it for key, it in (self._value | {name: value}).items() if it is not DEFAULT}
        self.edited.emit(settings or DEFAULT)
