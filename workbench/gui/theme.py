"""Colours, icons and labels. Series colours are Okabe and Ito's, which people with colour blindness can tell apart."""

import html
from dataclasses import dataclass

import qtawesome
from PySide6.QtCore import Qt
from PySide6.QtGui import QColor, QGuiApplication, QIcon, QPalette
from PySide6.QtWidgets import QLabel

SERIES = ("#0072b2", "#e69f00", "#009e73", "#cc79a7", "#56b4e9", "#d55e00", "#8c8c8c", "#b8a800")
_FAMILIES = {"Sources": 0, "Reshape": 6, "Classify": 2, "Patterns": 1, "Cluster": 3, "Results": 4, "Feeds": 5}


@dataclass(frozen=True)
class Colours:
    canvas: str
    card: str
    line: str
    text: str
    muted: str
    accent: str
    error: str
    error_ground: str


_LIGHT = Colours("#f4f5f7", "#ffffff", "#b9bfc9", "#1d232b", "#5c6672", "#0072b2", "#b3261e", "#fdecea")
_DARK = Colours("#1c1f24", "#2a2e35", "#565e6a", "#e7eaee", "#a2abb7", "#56b4e9", "#ffb4ab", "#4a2220")


def colours() -> Colours:
    return _DARK if QGuiApplication.palette().color(QPalette.ColorRole.Window).lightness() < 128 else _LIGHT


def series_colour(index: int) -> QColor:
    return QColor(SERIES[index]) if index < len(SERIES) else QColor.fromHsv(index * 137 % 360, 170, 200)


def family_colour(family: str) -> str:
    return SERIES[_FAMILIES.get(family, 6)]


def icon(name: str, colour: str | None = None) -> QIcon:
    return qtawesome.icon(f"mdi6.{name}", color=colour or colours().text, color_disabled=colours().line)


def label(text: str = "", colour: str | None = None, *, bold: bool = False) -> QLabel:
    """A wrapping label that never takes its text for markup."""
    made = QLabel()
    made.setTextFormat(Qt.TextFormat.PlainText)
    made.setWordWrap(True)
    made.setMinimumWidth(1)
    made.setText(text)
    made.setStyleSheet(f"QLabel {{ color: {colour or colours().text}; font-weight: {600 if bold else 400} }}")
    return made


def tip(text: str) -> str:
    """Text for a tooltip, which Qt always reads as markup if it can."""
    return f"<p>{html.escape(text).replace(chr(10), '<br>')}</p>" if text else ""
