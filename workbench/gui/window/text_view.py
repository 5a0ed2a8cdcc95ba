"""The flow as MMDL text, which the analyst can edit as well as the canvas."""

import re
from contextlib import suppress

from PySide6.QtCore import Qt, QTimer, Signal
from PySide6.QtGui import QShowEvent
from PySide6.QtWidgets import QFrame, QWidget

from workbench.catalog import catalog_of
from workbench.core.flow.withholding import text_without_secrets
from workbench.core.sql.tokens import ClauseError
from workbench.gui.editing.document import FlowDocument
from workbench.gui.running.controls import RunControls
from workbench.gui.widgets import theme
from workbench.gui.widgets.banner import Banner
from workbench.gui.widgets.code_edit import CodeEdit
from workbench.lang.cursor import located
from workbench.lang.locating import problem_offset
from workbench.lang.reading import ParsedText, read_text

_PAUSE_MS = 500
_HINT = "CREATE STREAM baskets AS RUN generate_baskets;\nRUN swim ON baskets USING (support = 0.05);"


class _FlowCode(CodeEdit):
    def __init__(self, document: FlowDocument) -> None:
        super().__init__(is_numbered=True)
        self._flow_document = document

    def for_copying(self, text: str) -> str:
        return text_without_secrets(text, self._flow_document.flow, self._flow_document.catalog)


class TextView(QWidget):
    """The editor of a flow's text.

    What is typed becomes the flow at each pause. During a run it waits for Ctrl+Enter, or for the cursor to leave.
    Text with an error stays until it is mended or discarded. The view's owner places `banner`, which says so, where it
    is seen from the canvas too.
    """

    box_chosen = Signal(str)

    def __init__(self, document: FlowDocument, controls: RunControls) -> None:
        super().__init__()
        self._document, self._controls = document, controls
        self._read: ParsedText | None = None
        self._error: ClauseError | None = None
        self._is_applying = self._is_shut = False
        self._undo_group, self._seen = object(), ""
        self.code, self.banner = _FlowCode(document), Banner()
        self.code.setFrameShape(QFrame.Shape.NoFrame)
        self.code.setPlaceholderText(_HINT)
        self.status = theme.label(role=theme.MUTED, points=-1)
        self.status.setTextInteractionFlags(Qt.TextInteractionFlag.NoTextInteraction)
        self.status.setContentsMargins(8, 3, 8, 3)
        theme.stack(self, (self.code, 1), (self.status, 0))
        self.setFocusProxy(self.code)
        self.banner.say("")
        self._pause = QTimer(self, singleShot=True, interval=_PAUSE_MS)
        self._pause.timeout.connect(self._rest)
        self.code.textChanged.connect(self._pause.start)
        self.code.cursorPositionChanged.connect(self._pause.start)
        self.code.finished.connect(self._finish)
        self.code.imported.connect(self._distrust)
        document.changed.connect(self._follow)
        document.checked.connect(self._show_errors)
        controls.steering.changed.connect(self._follow)

    def shut(self) -> None:
        self._is_shut = True
        self._pause.stop()

    def show_type(self, name: str) -> None:
        if found := re.search(rf'(?i)MODEL\s*TYPE\s+"?{re.escape(name)}(?!\w)', self.code.text()):
            self.code.go_to(found.start())

    def showEvent(self, event: QShowEvent) -> None:
        self._follow()

    @property
    def _is_typed(self) -> bool:
        return self.code.document().isModified()

    def _distrust(self) -> None:
        self._document.is_foreign = True

    def _follow(self) -> None:
        if self.isVisible() and not self._is_applying and not self._is_typed:
            self.code.show_text(self._document.text)
            self._undo_group = object()
            self._parse()

    def _parse(self) -> None:
        if (text := self.code.text()) != self._seen or (
            self._read and self._read.flow.folder != self._document.flow.folder
        ):
            self._seen = text
            try:
                self._read, self._error = read_text(text, self._document.flow.folder, catalog_of), None
            except ClauseError as error:
                self._read, self._error = None, error
        self._show_errors()

    def _rest(self) -> None:
        if self._controls.is_running:
            self._parse()
        else:
            self._apply()
        offset, offsets = self.code.offset, self._read.offsets if self._read else {}
        line_end = (self.code.text() + "\n").find("\n", offset)
        before = [name for name, at in offsets.items() if at <= line_end and name in self._document.flow.boxes]
        if before and self.code.hasFocus():
            self.box_chosen.emit(max(before, key=offsets.__getitem__))

    def _finish(self) -> None:
        if not self._is_shut:
            self._apply()
            self._undo_group = object()

    def _apply(self) -> None:
        self._parse()
        if self._is_typed and self._read is not None:
            self.code.document().setModified(False)
            self._is_applying = True
            try:
                if self._read.flow.terms != self._document.flow.terms:
                    self._controls.set_terms(self._read.flow.terms)
                self._document.edit_text(self._seen, self._read.flow, part_of=self._undo_group)
            finally:
                self._is_applying = False
            self._show_errors()

    def _discard(self) -> None:
        self.code.show_text(self._document.text)
        self._parse()

    def _show_errors(self) -> None:
        document, text, errors = self._document, self._seen, dict[int, str]()
        if self._error is not None:
            errors[self._error.offset] = str(self._error)
        elif self._read is not None and document.is_checked and not self._is_typed:
            for problem in document.findings.problems:
                with suppress(KeyError):  # it is the whole flow's
                    errors[problem_offset(problem, self._read, text)] = str(problem)
        if text == self.code.text():
            self.code.mark(errors)
        said = [located(ClauseError(errors[at], at), text) for at in sorted(errors)]
        document.draft_error = said[0] if self._error is not None and self._is_typed else ""
        if document.draft_error:
            self.banner.say(f"The text is not applied: {said[0]}", is_error=True, offer=("Discard it", self._discard))
            said = []
        else:
            self.banner.say("")
        if said:
            others = f" (and {len(said) - 1} more)" if len(said) > 1 else ""
            self.status.setText(said[0][:1].upper() + said[0][1:300] + others)
        elif self._is_typed and not document.draft_error:
            self.status.setText("Press Ctrl+Enter to pass your change to the run.")
        else:
            self.status.setText("")
        self.status.setForegroundRole(theme.ERROR if said else theme.MUTED)
        self.status.setVisible(bool(self.status.text()))
