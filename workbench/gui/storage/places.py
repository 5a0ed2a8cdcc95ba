"""The settings file, its folder, and the lists that are remembered in it."""

from pathlib import Path

from PySide6.QtCore import QSettings

MOST_RECENT = 10


def settings() -> QSettings:
    return QSettings(QSettings.Format.IniFormat, QSettings.Scope.UserScope, "stream-mining-workbench", "workbench")


def folder() -> Path:
    return Path(settings().fileName()).parent


def remembered(key: str) -> list[str]:
    """The values remembered under a key, newest first."""
    found = settings().value(key)
    return list(map(str, found)) if isinstance(found, list) else [found] if isinstance(found, str) else []


def remember(key: str, value: str, most: int) -> None:
    settings().setValue(key, list(dict.fromkeys([value, *remembered(key)]))[:most])


def recent_flows() -> list[Path]:
    return list(map(Path, remembered("recent")))


def remember_flow(path: Path) -> None:
    remember("recent", str(path), MOST_RECENT)
