"""The field that has the keyboard's focus."""

from PySide6.QtWidgets import QApplication


def commit_typing() -> None:
    """Make a field that is being typed in hand over its value, which a shortcut or a toolbar button does not."""
    if (widget := QApplication.focusWidget()) is not None:
        widget.clearFocus()
        widget.setFocus()
