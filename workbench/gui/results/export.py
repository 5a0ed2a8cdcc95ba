"""Exporting a view, as data in full or as a picture."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import NamedTuple

import pyarrow as pa
from PySide6.QtWidgets import QMenu, QToolButton, QWidget

from workbench.core.base.files import portable, save
from workbench.core.box.views import Drawn
from workbench.gui.storage import places
from workbench.gui.widgets import dialogs, theme
from workbench.gui.widgets.tasks import with_progress
from workbench.sharing.progress import Progress
from workbench.sharing.tables import InParts, save_table, save_tables


class Offer(NamedTuple):
    """One way to export a view. `write` runs on a thread of its own."""

    label: str
    name: str
    kinds: Mapping[str, str]
    write: Callable[[Path, Progress], object]


def as_data(name: str, table: Callable[[], pa.Table | InParts], label: str = "Its data…") -> Offer:
    return Offer(label, name, dialogs.TABLE_FILES, lambda path, progress: save_table(table(), path, progress))


def as_database(name: str, tables: Mapping[str, Callable[[], pa.Table]]) -> Offer:
    *others, last = tables

    def write(path: Path, progress: Progress) -> None:
        save_tables({title: table() for title, table in tables.items()}, path, progress)

    return Offer(f"The {', '.join(others)} and {last} tables…", name, dialogs.DATABASE_FILES, write)


def as_drawing(view: Drawn, columns: Sequence[str] = ()) -> list[Offer]:
    def write(path: Path, _: Progress) -> None:
        from workbench.sharing.drawings import draw

        save(draw(view, dialogs.picture_format(path), columns), path)

    return [as_data(view.title, view.table), Offer("A picture…", view.title, dialogs.PICTURE_FILES, write)]


def export(parent: QWidget, offer: Offer) -> None:
    folder = Path(str(places.settings().value("export folder", Path.cwd())))
    if path := dialogs.file_to_write(parent, "Export", folder / portable(offer.name.replace(".", " ")), offer.kinds):
        places.settings().setValue("export folder", str(path.parent))
        said = partial(dialogs.mention, parent.window(), f"Exported {path}")
        with_progress(parent, f"Writing {path.name}", partial(offer.write, path), lambda _: said())


def export_button(offers: Callable[[], Sequence[Offer]]) -> QToolButton:
    """A button whose menu offers the exports of what is on show when it opens."""
    button = theme.tool_button("tray-arrow-down", "Export")
    menu = QMenu(button)

    def fill() -> None:
        menu.clear()
        for offer in offers():
            menu.addAction(offer.label, partial(export, button, offer))
        if menu.isEmpty():
            menu.addAction("Nothing to export yet").setEnabled(False)

    menu.aboutToShow.connect(fill)
    button.setMenu(menu)
    button.setPopupMode(QToolButton.ToolButtonPopupMode.InstantPopup)
    return button
