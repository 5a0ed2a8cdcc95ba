"""Colours, icons and labels. They follow the system's light or dark theme, even while the window is open.

Widgets take their colours from the palette. One that paints itself asks `colours` when it does.
"""

import functools
import html
from dataclasses import dataclass
from pathlib import Path

import qtawesome
from PySide6.QtCore import Qt
from PySide6.QtGui import QColor, QGuiApplication, QIcon, QPalette
from PySide6.QtWidgets import QApplication, QLabel, QToolButton, QVBoxLayout, QWidget

from workbench.core.box.views import CHANGE_COLOUR, COLOURS
from workbench.gui.storage.places import settings

SERIES = COLOURS
Role = QPalette.ColorRole
TEXT, MUTED, ERROR = Role.WindowText, Role.PlaceholderText, Role.BrightText
THEMES = ("system", "light", "dark")
_BLUE = "#2b8fe0"
"""The colour that replaces the first of the series on a dark background, where that one would be lost."""
_FAMILIES = {"Reshape": 6, "Combine": 7, "Classify": 2, "Patterns": 1, "Cluster": 3, "Results": 4, "Feeds": 5}
_OWN_COLOURS = {"Sources": _BLUE, "Watch": CHANGE_COLOUR}


@dataclass(frozen=True)
class Colours:
    window: str
    canvas: str
    card: str
    line: str
    text: str
    muted: str
    accent: str
    warning: str
    error: str
    error_ground: str
    quotation: str


LIGHT = Colours(
    "#eceef1",
    "#f7f8fa",
    "#ffffff",
    "#b9bfc9",
    "#1d232b",
    "#5c6672",
    "#0072b2",
    "#a85f00",
    "#b3261e",
    "#fdecea",
    "#0a7550",
)
DARK = Colours(
    "#23272d",
    "#191c20",
    "#363c45",
    "#6b7480",
    "#e7eaee",
    "#b0b8c3",
    "#56b4e9",
    "#e69f00",
    "#ffb4ab",
    "#4a2220",
    "#7fd6b0",
)

_current = LIGHT
_inks = {"color": QColor(LIGHT.text), "color_disabled": QColor(LIGHT.line)}
"""Icons read these as they are painted, so changing them in place recolours every icon."""


def colours() -> Colours:
    return _current


def chosen() -> str:
    return str(settings().value("theme", THEMES[0]))


def choose(theme: str) -> None:
    settings().setValue("theme", theme)
    apply()


def apply() -> None:
    global _current
    starts_dark, scheme = _watch_system(), QGuiApplication.styleHints().colorScheme()
    is_system_dark = starts_dark if scheme == Qt.ColorScheme.Unknown else scheme == Qt.ColorScheme.Dark
    _current = own = DARK if {"light": False, "dark": True}.get(chosen(), is_system_dark) else LIGHT
    _inks["color"].setRgb(QColor(own.text).rgb())
    _inks["color_disabled"].setRgb(QColor(own.line).rgb())
    palette = QPalette(QColor(own.window if own is LIGHT else own.card), QColor(own.window))
    for colour, roles in {
        own.card: (Role.Base, Role.ToolTipBase, Role.HighlightedText),
        own.text: (TEXT, Role.Text, Role.ButtonText, Role.ToolTipText),
        own.muted: (MUTED,),
        own.error: (ERROR,),
        own.accent: (Role.Highlight, Role.Accent, Role.Link),
    }.items():
        for role in roles:
            palette.setColor(role, QColor(colour))
    palette.setColor(Role.AlternateBase, QColor(own.card).darker(103 if own is LIGHT else 112))
    for role in (TEXT, Role.Text, Role.ButtonText):
        palette.setColor(QPalette.ColorGroup.Disabled, role, faded(own.muted, 0.6))
    QApplication.setPalette(palette)


@functools.cache
def _watch_system() -> bool:
    """Whether the platform's own palette is dark, which is all that some desktops tell."""
    QGuiApplication.styleHints().colorSchemeChanged.connect(lambda _: apply())
    return QGuiApplication.palette().color(Role.Window).lightness() < 128


def series_colour(index: int) -> QColor:
    """The colour of a series. Past the last, the colours come again in other shades."""
    turn, place = divmod(index, len(SERIES))
    shades = (100, 74, 130) if _current is DARK else (100, 150, 70)
    return QColor(_BLUE if not place and _current is DARK else SERIES[place]).darker(shades[turn % 3])


def faded(colour: str | QColor, opacity: float) -> QColor:
    made = QColor(colour)
    made.setAlphaF(opacity)
    return made


def family_colour(family: str) -> str:
    return _OWN_COLOURS.get(family) or SERIES[_FAMILIES.get(family, 6)]


@functools.cache
def _icon_font() -> qtawesome.IconicFont:
    """The one icon font that is used. Left to itself, qtawesome would load and checksum all twelve of its fonts."""
    files = Path(qtawesome.__file__).with_name("fonts").glob("materialdesignicons6-webfont*")
    by_ending = {file.suffix: file.name for file in files}
    return qtawesome.IconicFont(("mdi6", by_ending[".ttf"], by_ending[".json"]))


def icon(name: str, colour: str | None = None) -> QIcon:
    """An icon by name. Without a colour, it has that of text."""
    return _icon_font().icon(f"mdi6.{name}", **(_inks | ({"color": colour} if colour else {})))


def tool_button(name: str, words: str) -> QToolButton:
    button = QToolButton(autoRaise=True)
    button.setToolTip(words)
    button.setAccessibleName(words)
    button.setIcon(icon(name))
    return button


def label(text: str = "", role: Role = TEXT, *, bold: bool = False, wraps: bool = True, points: float = 0) -> QLabel:
    """A label that never takes its text for markup. `points` is how much larger than usual it is."""
    made = QLabel(textFormat=Qt.TextFormat.PlainText, wordWrap=wraps)
    made.setMinimumWidth(int(wraps))
    made.setText(text)
    made.setForegroundRole(role)
    font = made.font()
    font.setBold(bold)
    font.setPointSizeF(font.pointSizeF() + points)
    made.setFont(font)
    return made


def stack(whole: QWidget, *parts: tuple[QWidget, int]) -> QWidget:
    column = QVBoxLayout(whole)
    column.setContentsMargins(0, 0, 0, 0)
    column.setSpacing(0)
    for widget, stretch in parts:
        column.addWidget(widget, stretch)
    return whole


def tip(text: str) -> str:
    """Text for a tooltip, which Qt always reads as markup if it can."""
    return f"<p>{html.escape(text).replace(chr(10), '<br>')}</p>" if text else ""


def caption(text: str) -> str:
    """Text for a button, tab or menu, where Qt takes & to mark a shortcut."""
    return text.replace("&", "&&")
