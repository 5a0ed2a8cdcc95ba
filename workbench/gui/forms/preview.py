"""The import preview: a source's settings beside its first rows, as they are written and as they would be read."""

from functools import partial

import pyarrow as pa
from PySide6.QtCore import Qt
from PySide6.QtGui import QCursor, QFontDatabase
from PySide6.QtWidgets import (
    QDialog,
    QDialogButtonBox,
    QFrame,
    QMenu,
    QPlainTextEdit,
    QScrollArea,
    QSplitter,
    QTabWidget,
    QVBoxLayout,
    QWidget,
)

from workbench.core.box.views import Table
from workbench.core.rows.columns import type_name
from workbench.gui.editing.document import FlowDocument
from workbench.gui.forms.settings import BoxForm
from workbench.gui.widgets import theme
from workbench.gui.widgets.grid import RowGrid

_TYPES = {
    "text_columns": "Read as text",
    "number_columns": "Read as numbers",
    "whole_columns": "Read as whole numbers",
    "date_columns": "Read as dates",
}


class Preview(QDialog):
    """The dialog that previews a source. Every change in it is an edit of the flow, which can be undone."""

    def __init__(self, document: FlowDocument, box: str, parent: QWidget) -> None:
        super().__init__(parent, modal=True)
        self.setAttribute(Qt.WidgetAttribute.WA_DeleteOnClose)
        self.setWindowTitle(f"Import preview – {box}")
        self._document, self._box = document, box
        self.form = BoxForm(document, box, is_in_preview=True)
        self.notes, self.problem = theme.label(), theme.label(role=theme.ERROR)
        self.rows, self.rejections, self.misfits = RowGrid(), RowGrid(), RowGrid()
        self.text = QPlainTextEdit(readOnly=True, lineWrapMode=QPlainTextEdit.LineWrapMode.NoWrap)
        self.text.setFont(QFontDatabase.systemFont(QFontDatabase.SystemFont.FixedFont))
        self.tabs = QTabWidget()
        self._arrange()
        self.types = QMenu(self)
        self.rows.horizontalHeader().sectionClicked.connect(self._offer_types)
        self.rows.horizontalHeader().setToolTip("Click a column to change its type")
        document.checked.connect(self._refresh)
        self.finished.connect(lambda: document.preview(None))
        self.form.refresh()
        document.changed.connect(self._show_busy)
        document.preview(box)
        self._show_busy()

    def _show_busy(self) -> None:
        if not self._document.is_checked:
            self.notes.setText("Reading the file…")
            self.problem.hide()

    def _arrange(self) -> None:
        self.tabs.addTab(self.rows, "Rows")
        self.tabs.addTab(self.rejections, "Rejected")
        self.tabs.addTab(self.misfits, "Did not fit")
        settings = QScrollArea(widgetResizable=True)
        settings.setFrameShape(QFrame.Shape.NoFrame)
        settings.setWidget(self.form)
        tables = QSplitter(Qt.Orientation.Vertical)
        tables.addWidget(self.tabs)
        tables.addWidget(self.text)
        tables.setSizes([360, 150])
        buttons = QDialogButtonBox(QDialogButtonBox.StandardButton.Close)
        buttons.rejected.connect(self.reject)
        buttons.button(QDialogButtonBox.StandardButton.Close).setAutoDefault(False)  # Enter commits a field
        result = QWidget()
        column = QVBoxLayout(result)
        for widget in (self.problem, self.notes, tables, buttons):
            column.addWidget(widget, int(widget is tables))
        halves = QSplitter(childrenCollapsible=False)
        halves.addWidget(settings)
        halves.addWidget(result)
        halves.setSizes([370, 750])
        halves.setStretchFactor(1, 1)
        QVBoxLayout(self).addWidget(halves)
        self.resize(1140, 660)

    def _offer_types(self, place: int) -> None:
        column = self._document.findings.preview[0].rows.schema.names[place]
        self.types.clear()
        for parameter, words in {**_TYPES, "": "Guess the type"}.items():
            self.types.addAction(words, partial(self._retype, column, parameter))
        self.types.popup(QCursor.pos())

    def _retype(self, column: str, wanted: str) -> None:
        flow = self._document.flow
        for parameter in _TYPES:
            given = flow.boxes[self._box].using.get(parameter, [])
            names = [name for name in (given if isinstance(given, list) else [given]) if name != column]
            if parameter == wanted:
                names.append(column)
            flow = flow.with_param(self._box, parameter, names) if names else flow.without_param(self._box, parameter)
        self._document.edit(f"retype {column}", flow)

    def _refresh(self) -> None:
        findings = self._document.findings
        self.form.refresh()
        problem = findings.problem(self._box)
        self.problem.setText(f"{problem.message[:1].upper()}{problem.message[1:]}." if problem else "")
        self.problem.setVisible(problem is not None)
        waits = [] if findings.preview or problem else ["Its columns will be learnt from the first rows to come."]
        self.notes.setText("\n".join([*findings.notes.get(self._box, ()), *waits]))
        rows, rejected, misfits = findings.preview or [Table("", pa.record_batch({}))] * 3
        names = [f"{column.name}\n{type_name(column.type)}" for column in rows.rows.schema]
        self.rows.show_rows(rows.table().rename_columns(names))
        self.rejections.show_rows(rejected.table())
        self.rejections.resizeColumnsToContents()
        self.tabs.setTabText(0, f"First {rows.rows.num_rows:,} rows" if rows.rows.num_rows > 1 else "Rows")
        self.tabs.setTabText(1, f"Rejected ({rejected.rows.num_rows:,})")
        self.misfits.show_rows(misfits.table())
        self.tabs.setTabText(2, f"Did not fit ({misfits.rows.num_rows:,})")
        self.text.setPlainText("\n".join(f"{number:>3}  {line}" for number, line in enumerate(findings.first_lines, 1)))
        self.text.setVisible(bool(findings.first_lines))
