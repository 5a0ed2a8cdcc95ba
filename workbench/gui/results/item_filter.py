"""Filtering a table of rules by whole items, with a field that offers them as one types."""

import re
from collections.abc import Iterator

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray
from PySide6.QtCore import QModelIndex, QPersistentModelIndex, QStringListModel, Qt
from PySide6.QtWidgets import QCompleter, QWidget

from workbench.core.rows.columns import ARROW, SIDES

PROMPT = "Filter by item"
HELP = 'Whole items, in any case: "tea, jam" on either side, "tea ->" on the left, "-> tea" on the right.'

_ARROWS = f"{ARROW}|->"


def items_in(rules: pa.Table) -> list[str]:
    return sorted({item for side in SIDES for item in pc.unique(pc.list_flatten(rules.column(side))).to_pylist()})


def with_items(rules: pa.Table, typed: str, items: list[str]) -> NDArray[np.bool_]:
    """Which rules have every item typed. `items` are all those in them."""
    spellings = _spellings(items)
    halves = [typed] if _folded(typed) in spellings else re.split(_ARROWS, typed, maxsplit=1)
    kept = np.ones(len(rules), bool)
    for half, sides in zip(halves, [SIDES] if len(halves) == 1 else [SIDES[:1], SIDES[1:]], strict=True):
        for name in _names(half, spellings):
            found, wanted = np.zeros(len(rules), bool), pa.array(spellings.get(name, []), pa.string())
            for lists in map(rules.column, sides):
                found[pc.list_parent_indices(lists).filter(pc.is_in(pc.list_flatten(lists), wanted)).to_numpy()] = True
            kept &= found
    return kept


def named(typed: str, items: list[str]) -> list[str]:
    """The items in a typed text, as `items` spells them. A name that is none of those stays too."""
    spellings = _spellings(items)
    return [item for name in _names(typed, spellings) for item in spellings.get(name, [name])]


def _spellings(items: list[str]) -> dict[str, list[str]]:
    spellings: dict[str, list[str]] = {}
    for item in items:
        spellings.setdefault(_folded(item), []).append(item)
    return spellings


def _folded(text: str) -> str:
    return " ".join(text.casefold().split())


def _names(typed: str, known: dict[str, list[str]]) -> Iterator[str]:
    """The names of the items in a typed text. A comma ends a name, unless it is part of a known item's."""
    parts = typed.split(",")
    while parts:
        taken = next((n for n in range(len(parts), 1, -1) if _folded(",".join(parts[:n])) in known), 1)
        if name := _folded(",".join(parts[:taken])):
            yield name
        parts = parts[taken:]


class ItemCompleter(QCompleter):
    """Completes the last of the items typed."""

    def __init__(self, parent: QWidget) -> None:
        super().__init__(parent)
        self._items = QStringListModel(self)
        self._settled = ""
        self.setModel(self._items)
        self.setCaseSensitivity(Qt.CaseSensitivity.CaseInsensitive)
        self.setFilterMode(Qt.MatchFlag.MatchContains)

    def offer(self, items: list[str]) -> None:
        """Replace the items, unless the analyst is choosing among them. The first list comes after typing has begun."""
        is_choosing = (popup := self.popup()) is not None and popup.isVisible()
        if not is_choosing and items != self._items.stringList():
            is_first = not self._items.rowCount()
            self._items.setStringList(items)
            if is_first and (field := self.widget()) and field.hasFocus() and self.completionPrefix():
                self.complete()

    def forget(self) -> None:
        self._items.setStringList([])
        self.setCompletionPrefix("")

    def splitPath(self, path: str) -> list[str]:
        last = re.split(f",|{_ARROWS}", path)[-1].lstrip()
        self._settled = path[: len(path) - len(last)]
        return [last.rstrip()]

    def pathFromIndex(self, index: QModelIndex | QPersistentModelIndex) -> str:
        return self._settled + str(index.data())
