"""Asking before an archive or a page is written, with a list of what it will hold."""

from collections.abc import Callable, Sequence
from functools import partial

from PySide6.QtWidgets import QPlainTextEdit, QRadioButton, QWidget

from workbench.core.flow.flow import Flow
from workbench.core.run.snapshot import Snapshot
from workbench.gui.widgets import dialogs, theme
from workbench.gui.widgets.tasks import BackgroundTask
from workbench.sharing.contents import archive_contents, page_contents
from workbench.sharing.samples import SAMPLE_ROWS
from workbench.sharing.uses import IncludedData

_CHOICES = {
    IncludedData.NONE: "No data. Whoever opens it locates their own",
    IncludedData.SAMPLE: f"A sample: the first {SAMPLE_ROWS:,} rows, in the columns that the flow uses",
    IncludedData.ALL: "All rows, in the columns that the flow uses",
}


class Contents(QPlainTextEdit):
    """A list that is worked out in the background. Nobody can go ahead before it has been."""

    def __init__(self) -> None:
        super().__init__(readOnly=True)
        self.setMinimumSize(700, 260)
        self._asked = 0

    def work_out(self, lines: Callable[[], Sequence[str]], question: dialogs.Question) -> None:
        def show(text: str, *, may_go: bool) -> None:
            if asked == self._asked:
                self.setPlainText(text)
                question.go.setEnabled(may_go)

        asked = self._asked = self._asked + 1
        show("Looking…", may_go=False)
        BackgroundTask(self, lambda _: "\n".join(lines()), partial(show, may_go=True), partial(show, may_go=False))


def data_to_share(parent: QWidget, flow: Flow) -> IncludedData | None:
    """None if the analyst cancels."""
    choices, contents = {data: QRadioButton(words) for data, words in _CHOICES.items()}, Contents()
    words = "The flow goes into one zip archive, which opens in the workbench. Which of its data should go with it?"
    widgets = [*choices.values(), theme.label("It will hold:"), contents]
    question = dialogs.Question(parent, words, widgets, "Export…", is_risky=False)
    for data, button in choices.items():
        lines = partial(archive_contents, flow, data)
        button.toggled.connect(lambda is_on, lines=lines: contents.work_out(lines, question) if is_on else None)
    choices[IncludedData.NONE].setChecked(True)
    return next(data for data, button in choices.items() if button.isChecked()) if question.is_agreed() else None


def may_write_page(parent: QWidget, flow: Flow, snapshot: Callable[[], Snapshot]) -> bool:
    contents = Contents()
    question = dialogs.Question(parent, "The page will hold:", [contents], "Export…", is_risky=False)
    contents.work_out(lambda: page_contents(flow, snapshot()), question)
    return question.is_agreed()
