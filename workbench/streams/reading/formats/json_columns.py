"""A JSON document that holds a table column by column, as arrays of one length."""

import json
from collections.abc import Iterator
from typing import Any

from workbench.streams.reading.splitting.blocks import Block, Cutter
from workbench.streams.reading.tables.layout import unique_names

_LEAST_ALONE = 10
_LABELS = ("label", "name", "key", "id")


def columns_in(text: str | bytes) -> dict[str, list[Any]]:
    """The longest arrays of plain values, if they are most of the document and longer than any array of rows."""
    try:
        arrays = list(_arrays(json.loads(text), (), is_in_row=False))
    except (ValueError, RecursionError):
        return {}
    length = max((len(values) for _, values, is_in_row in arrays if not is_in_row), default=0)
    plain = [(path, values) for path, values, _ in arrays if _is_plain(values)]
    longest = dict.fromkeys((".".join(path), tuple(values)) for path, values in plain if len(values) == length)
    columns = dict(zip(unique_names([name for name, _ in longest]), (list(it) for _, it in longest), strict=True))
    is_rows = any(len(values) >= length and not _is_plain(values) for _, values, _ in arrays)
    is_most = 2 * sum(len(it) for _, it in plain if len(it) == length) > sum(len(it) for _, it in plain)
    has_numbers = any(type(value) in (int, float) for values in columns.values() for value in values)
    is_long = length >= (2 if len(columns) > 1 else _LEAST_ALONE)
    return columns if is_long and is_most and not is_rows and (has_numbers or len(arrays) == len(columns) > 1) else {}


def _is_plain(values: list[Any]) -> bool:
    return not any(isinstance(value, dict | list) for value in values)


def _arrays(value: Any, path: tuple[str, ...], *, is_in_row: bool) -> Iterator[tuple[tuple[str, ...], list[Any], bool]]:
    """An object in an array goes by its label. One whose keys are all numbers, as pandas writes, is an array."""
    if isinstance(value, dict) and value and all(map(str.isdigit, value)) and _is_plain(list(value.values())):
        if not all(key == str(place) for place, key in enumerate(value)):
            yield ("index",), list(value), is_in_row
        yield path, list(value.values()), is_in_row
    elif isinstance(value, dict):
        for key, inner in value.items():
            yield from _arrays(inner, (*path, key), is_in_row=is_in_row)
    elif isinstance(value, list):
        yield path, value, is_in_row
        for place, inner in enumerate(value):
            if isinstance(inner, dict):
                label = next((inner[key] for key in _LABELS if isinstance(inner.get(key), str)), None)
                own = (label,) if label else (*path, str(place + 1)) if len(value) > 1 else path
                found = list(_arrays(inner, own, is_in_row=is_in_row or len(value) > 1))
                yield from [(own, *found[0][1:])] if label and len(found) == 1 else found


class ColumnsCutter(Cutter):
    """It holds the whole document, and then gives a line for each row."""

    def cut(self, data: bytes, *, is_last: bool = False, closes_quotes: bool = False) -> list[Block]:
        self.pending += data
        if not is_last or not self.pending.strip():
            return []
        if not (columns := columns_in(self.pending)):
            return [
                Block(self.pending[:1000], 1, fault="it does not hold arrays of one length, as the first file does")
            ]
        rows = (json.dumps(dict(zip(columns, row, strict=True))) for row in zip(*columns.values(), strict=True))
        return [Block("\n".join([*rows, ""]).encode(), 1, is_last=True)]
