"""The side panel's form: the selected box's parameters, or the flow's name and notes."""

import inspect
from dataclasses import replace
from functools import partial
from typing import Any

from PySide6.QtCore import QSignalBlocker, Qt, Signal
from PySide6.QtGui import QResizeEvent
from PySide6.QtWidgets import (
    QApplication,
    QFormLayout,
    QFrame,
    QLabel,
    QPlainTextEdit,
    QPushButton,
    QScrollArea,
    QWidget,
)

from workbench.catalog import CATALOG
from workbench.core.base.errors import FlowError
from workbench.core.box.box import Box
from workbench.core.box.params import describe
from workbench.core.box.secrets import is_secret
from workbench.core.box.source import Source
from workbench.core.rows.vertical import as_wide
from workbench.gui.editing.document import FlowDocument
from workbench.gui.editing.tuning import tunable
from workbench.gui.forms.editors import DEFAULT, Editor, FileEditor, LineField, editor_for, explained
from workbench.gui.forms.members import MemberSettings
from workbench.gui.forms.secrets import kept_by_name
from workbench.gui.widgets import theme
from workbench.streams.sources.reader import Reader

_RESTARTS = "↻"
_FIRST = "target"
"""The parameter that comes first in a form, since a wrong target makes every other setting pointless."""


def can_preview(run: str) -> bool:
    return run in CATALOG and issubclass(CATALOG[run], Reader)


def _about_restarts(box: type[Box[Any]]) -> str:
    what = "this box and those after it" if issubclass(box, Source) else "this box"
    are_live = {parameter.live for parameter in describe(box.params_model).values()}
    if len(are_live) < 2:
        return f"A change {'applies at once' if True in are_live else f'restarts {what}'}."
    return f"A change marked {_RESTARTS} restarts {what}. The others apply at once."


class Form(QWidget):
    """A form with a name at the top, and under it what is wrong."""

    def __init__(self, document: FlowDocument) -> None:
        super().__init__()
        self.document = document
        self.rows = QFormLayout(self)
        self.rows.setVerticalSpacing(5)
        self.rows.setFieldGrowthPolicy(QFormLayout.FieldGrowthPolicy.AllNonFixedFieldsGrow)
        self.name = LineField()
        self.name.setFont(theme.label(bold=True).font())
        self.problem = theme.label(role=theme.ERROR)
        self._forget_unknown = QPushButton("Remove what is unknown")
        self._forget_unknown.clicked.connect(self.remove_unknown)
        for widget in (self.name, self.problem, self._forget_unknown):
            self.rows.addRow(widget)

    def refresh(self) -> None:
        raise NotImplementedError

    def remove_unknown(self) -> None:
        raise NotImplementedError

    def show_running(self, is_running: bool) -> None:
        """Say what an edit would do to the run."""

    def resizeEvent(self, event: QResizeEvent) -> None:
        self.fit_messages()

    def fit_messages(self) -> None:
        """Make room for the error messages. A form with hidden rows gives wrapped text too little height."""
        margins = self.rows.contentsMargins()
        for label in self.findChildren(QLabel):
            if label.foregroundRole() == theme.ERROR:
                label.setMinimumHeight(max(0, label.heightForWidth(self.width() - margins.left() - margins.right())))

    def show_head(self, name: str, problem: str, *, has_unknown: bool) -> None:
        if not self.name.isModified():
            self.name.setText(name)
        self.problem.setText(problem)
        self.rows.setRowVisible(self.problem, bool(problem))
        self.rows.setRowVisible(self._forget_unknown, has_unknown)


class FlowForm(Form):
    def __init__(self, document: FlowDocument) -> None:
        super().__init__(document)
        self.name.setPlaceholderText("Name of the flow")
        self.name.editingFinished.connect(self._store_name)
        self.notes = QPlainTextEdit()
        self.notes.setPlaceholderText("Notes for whoever opens it")
        self.notes.setTabChangesFocus(True)
        self.notes.textChanged.connect(self._store_notes)
        self.rows.addRow(self.notes)

    def refresh(self) -> None:
        flow, problem = self.document.flow, self.document.findings.problem(None)
        self.show_head(flow.name, problem.message if problem and flow.boxes else "", has_unknown=bool(flow.unknown))
        if self.notes.toPlainText() != flow.notes:
            with QSignalBlocker(self.notes):
                self.notes.setPlainText(flow.notes)

    def remove_unknown(self) -> None:
        self.document.edit("remove unknown keys", replace(self.document.flow, unknown={}))

    def _store_name(self) -> None:
        if self.name.isModified():
            self.name.setModified(False)
            self.document.edit("name the flow", replace(self.document.flow, name=self.name.text()))

    def _store_notes(self) -> None:
        described = replace(self.document.flow, notes=self.notes.toPlainText())
        self.document.edit("describe the flow", described, part_of=self.notes)


class BoxForm(Form):
    """The form of one box, built from its declaration alone.

    A rare parameter is folded away unless it is set or needs attention. In the import preview, every guess does.
    """

    renamed = Signal(str)
    inside_wanted = Signal(str)
    tuning_wanted = Signal(str)

    def __init__(self, document: FlowDocument, box: str, *, is_in_preview: bool = False) -> None:
        super().__init__(document)
        self.box, self.run = box, document.flow.boxes[box].run
        self.editors: dict[str, Editor] = {}
        self._offered: dict[str, list[str]] = {}
        """The last choices that the box could be built to offer."""
        self._is_in_preview = is_in_preview
        self.name.editingFinished.connect(self._rename)
        self.kind = box_type = document.catalog.get(self.run)
        self._declared = describe(box_type.params_model) if box_type else {}
        about = theme.label(box_type.help() if box_type else "", theme.MUTED)
        about.setToolTip(theme.tip(" ".join((inspect.getdoc(box_type) or "").split()) if box_type else ""))
        self.rows.insertRow(1, about)
        self.restarts = theme.label(_about_restarts(box_type) if box_type else "", theme.MUTED, points=-1)
        self.rows.addRow(self.restarts)
        self.rows.setRowVisible(self.restarts, False)
        self._errors = {name: theme.label(role=theme.ERROR) for name in self._declared}
        self.preview = QPushButton(theme.icon("table-eye"), "Preview…", autoDefault=False)
        self.preview.clicked.connect(lambda: self.inside_wanted.emit(self.box))
        self.rows.addRow(self.preview)
        self.open = QPushButton(theme.icon("package-variant"), "Open the model type", autoDefault=False)
        self.open.clicked.connect(lambda: self.inside_wanted.emit(self.box))
        self.rows.addRow(self.open)
        self.rows.setRowVisible(self.open, self.run in document.flow.model_types)
        self.more = QPushButton(flat=True, autoDefault=False)
        self.more.setCheckable(True)
        self.more.clicked.connect(self.refresh)
        for name, parameter in sorted(self._declared.items(), key=lambda it: it[0] != _FIRST):
            editor = self.editors[name] = (MemberSettings if parameter.settings_of else editor_for)(parameter, document)
            editor.edited.connect(partial(self._store, name))
            self.rows.addRow(name, editor)
            self.rows.addRow(self._errors[name])
            for widget in (editor, self.rows.labelForField(editor)):
                widget.setToolTip(theme.tip(explained(parameter)))
            if isinstance(editor, FileEditor) and can_preview(self.run):
                editor.browsed.connect(self.preview.click)
        self.rows.addRow(self.more)
        self.tune = QPushButton(theme.icon("tune-variant"), "Try several values…", autoDefault=False)
        self.tune.clicked.connect(lambda: self.tuning_wanted.emit(self.box))
        self.rows.addRow(self.tune)
        self.rows.setRowVisible(self.tune, bool(tunable(document.flow, box)))
        self.rows.setRowVisible(self.preview, can_preview(self.run) and not is_in_preview)
        self.rows.setRowVisible(self.more, any(parameter.rare for parameter in self._declared.values()))
        for widget in (self.name, about):
            self.rows.setRowVisible(widget, not is_in_preview)

    def refresh(self) -> None:
        spec, findings = self.document.flow.boxes[self.box], self.document.findings
        problem = findings.problem(self.box)
        general = problem.message if problem and problem.field not in self.editors else ""
        has_unknown = self.kind is not None and bool(spec.unknown or spec.using.keys() - self._declared.keys())
        self.show_head(self.box, general, has_unknown=has_unknown)
        stream = next(iter(findings.inputs.get(self.box, {}).values()), None)
        guesses, choices = findings.guesses.get(self.box, {}), findings.choices.get(self.box, {})
        self.more.setIcon(theme.icon("chevron-up" if self.more.isChecked() else "chevron-down"))
        self.more.setText("Fewer settings" if self.more.isChecked() else "More settings")
        for name, editor in self.editors.items():
            role, offered = editor.parameter.role, choices.get(name, [])
            if role == "offered" and not offered and editor.parameter.type is list:
                offered = self._offered.get(name, [])
            self._offered[name] = offered
            if stream is not None and role in ("sql", "column"):
                offered = [*(stream if role == "sql" else as_wide(stream)).schema.names, *offered]
            if isinstance(editor, MemberSettings):
                chosen_by = self._declared[editor.parameter.settings_of]
                editor.show_member(spec.using.get(chosen_by.name, chosen_by.default), choices)
            editor.show_value(spec.using.get(name, DEFAULT), offered)
            editor.show_guess(guesses.get(name))
            error = problem.message if problem and problem.field == name else ""
            self._errors[name].setText(error)
            self.rows.setRowVisible(self._errors[name], bool(error))
            stands_out = name in spec.using or bool(error) or (role == "offered" and len(offered) > 1)
            stands_out |= self._is_in_preview and (name in guesses or (role == "column" and bool(offered)))
            self.rows.setRowVisible(editor, self.more.isChecked() or stands_out or not editor.parameter.rare)

    def show_running(self, is_running: bool) -> None:
        self.rows.setRowVisible(self.restarts, is_running and bool(self.editors))
        for name, editor in self.editors.items():
            label = self.rows.labelForField(editor)
            assert isinstance(label, QLabel)
            label.setText(f"{name} {_RESTARTS}" if is_running and not editor.parameter.live else name)

    def remove_unknown(self) -> None:
        flow = self.document.flow
        using = {name: value for name, value in flow.boxes[self.box].using.items() if name in self._declared}
        self.document.edit(
            "remove unknown keys", flow.with_box(self.box, replace(flow.boxes[self.box], using=using, unknown={}))
        )

    def _store(self, name: str, value: Any) -> None:
        flow = self.document.flow
        if self.box in flow.boxes:
            if isinstance(value, str) and is_secret(self._declared[name].role, value):
                value = kept_by_name(self, flow, self.box, self._declared[name], value)
                if value is None:
                    self.refresh()
                    return
            changed = flow.without_param(self.box, name) if value is DEFAULT else flow.with_param(self.box, name, value)
            for other in self._declared.values():
                if other.settings_of == name and changed != flow:  # they were another box's
                    changed = changed.without_param(self.box, other.name)
            self.document.edit(f"set {name}", changed)
            if self._declared[name].may_be_secret:  # the flow may be as it was, and only the secret new
                self.document.recheck()

    def _rename(self) -> None:
        name = self.name.text().strip()
        if not self.name.isModified() or self.box not in self.document.flow.boxes:
            return
        self.name.setModified(False)
        try:
            self.document.rename(self.box, name)
        except FlowError as error:
            self.show_head(self.box, str(error), has_unknown=False)
        else:
            self.renamed.emit(name)


class SettingsPanel(QWidget):
    """The form, and under it the help for the field that is being edited."""

    renamed = Signal(str)
    inside_wanted = Signal(str)
    tuning_wanted = Signal(str)

    def __init__(self, document: FlowDocument) -> None:
        super().__init__()
        self._document = document
        self._is_running = False
        self._area = QScrollArea(widgetResizable=True)
        self._area.setFrameShape(QFrame.Shape.NoFrame)
        self.form: Form = FlowForm(document)
        self._area.setWidget(self.form)
        self.help = theme.label(role=theme.MUTED, points=-1)
        self.help.setContentsMargins(9, 2, 9, 2)
        theme.stack(self, (self._area, 1), (self.help, 0))
        self.help.hide()
        document.checked.connect(self._refresh)
        application = QApplication.instance()
        assert isinstance(application, QApplication)
        application.focusChanged.connect(self._explain)

    def edit_name(self) -> None:
        self.form.name.setFocus()
        self.form.name.selectAll()

    def edit_parameters(self) -> None:
        """Put the cursor in the first field."""
        editors = self.form.editors.values() if isinstance(self.form, BoxForm) else ()
        first = next((editor.row.itemAt(0) for editor in editors if editor.isVisibleTo(self.form)), None)
        ((first and first.widget()) or self.form.name).setFocus(Qt.FocusReason.TabFocusReason)

    def show_box(self, box: str | None) -> None:
        """Show a box's form, or the flow's, after any edit or selection. The form is rebuilt only for another box."""
        shown = (self.form.box, self.form.run, self.form.kind) if isinstance(self.form, BoxForm) else None
        run = "" if box is None else self._document.flow.boxes[box].run
        if shown != (None if box is None else (box, run, self._document.catalog.get(run))):
            old = self._area.takeWidget()
            old.deleteLater()  # later, because one of its own signals may have led here
            self.form = FlowForm(self._document) if box is None else BoxForm(self._document, box)
            if isinstance(self.form, BoxForm):
                self.form.renamed.connect(self.renamed)
                self.form.inside_wanted.connect(self.inside_wanted)
                self.form.tuning_wanted.connect(self.tuning_wanted)
            self._area.setWidget(self.form)
        self._refresh()

    def show_running(self, is_running: bool) -> None:
        if is_running != self._is_running:
            self._is_running = is_running
            self._refresh()

    def _refresh(self) -> None:
        self.form.show_running(self._is_running)
        self.form.refresh()
        self.form.fit_messages()

    def _explain(self, _: QWidget | None, focus: QWidget | None) -> None:
        editor = focus and focus.parentWidget()
        text = explained(editor.parameter) if isinstance(editor, Editor) and self.isAncestorOf(editor) else ""
        self.help.setText(text)
        self.help.setVisible(bool(text))
