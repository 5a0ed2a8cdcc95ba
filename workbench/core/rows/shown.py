"""The cells and columns of a table as people read them, in the window and on a page alike."""

from collections.abc import Callable
from datetime import datetime
from functools import partial
from typing import Any

import pyarrow as pa

from workbench.core.base import figures
from workbench.core.rows.columns import is_share, to_show

Speller = Callable[[Any], str]

_SAMPLED = 25
_BOUNDS = ("window_start", "window_end")


def spellers(rows: pa.Table | pa.RecordBatch) -> list[Speller]:
    """For each column, what turns one of its values into text."""
    return [_speller(rows, at, column) for at, column in enumerate(rows.schema)]


def cell_texts(rows: pa.Table | pa.RecordBatch) -> list[tuple[str, ...]]:
    columns = (map(spell, to_show(column)) for spell, column in zip(spellers(rows), rows.columns, strict=True))
    return list(zip(*columns, strict=True))


def reading_order(schema: pa.Schema) -> list[int]:
    """The places of the columns as they are shown. Windows that have dates lead with those, and end with their rows."""
    names = schema.names
    dates = [names.index(f"{bound}_time") for bound in _BOUNDS if f"{bound}_time" in names]
    numbers = [names.index(bound) for bound in _BOUNDS if dates and bound in names]
    return [*dates, *(at for at in range(len(names)) if at not in dates + numbers), *numbers]


def _speller(rows: pa.Table | pa.RecordBatch, at: int, column: pa.Field) -> Speller:
    if is_share(column):
        return _share
    if not pa.types.is_timestamp(column.type):
        return figures.cell
    times = rows.column(at)
    sampled = to_show(times[:_SAMPLED]) + to_show(times[-_SAMPLED:])
    return partial(_moment, least=max((_detail(it) for it in sampled if isinstance(it, datetime)), default=0))


def _share(value: float | None) -> str:
    return "" if value is None else figures.percentage(value)


def _detail(time: datetime) -> int:
    """0 for a whole day, 1 for a whole minute, and otherwise 2."""
    if time.second or time.microsecond:
        return 2
    return 1 if time.hour or time.minute or time.tzinfo else 0


def _moment(value: Any, least: int) -> str:
    """A time in as much detail as its column usually has, or more if it needs that."""
    if not isinstance(value, datetime):
        return figures.cell(value)
    return (value.date().isoformat(), value.isoformat(" ", "minutes"), str(value))[max(least, _detail(value))]
