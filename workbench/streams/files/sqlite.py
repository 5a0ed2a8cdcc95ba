"""Tables and views of SQLite databases."""

import functools
import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

import pyarrow as pa

from workbench.core.base.errors import BoxError, suggest
from workbench.core.base.figures import listing
from workbench.streams.conventions import SQLITE_TYPES, quoted
from workbench.streams.files.contents import Contents, Stretch
from workbench.streams.reading.column import of_type
from workbench.streams.reading.dates import Calendar
from workbench.streams.reading.grid import cell_text, grid_of_values
from workbench.streams.reading.infer import Sample, asked_types, infer_columns
from workbench.streams.reading.layout import Parsed, unique_names
from workbench.streams.reading.options import Options
from workbench.streams.reading.table import Table

_SAMPLE_ROWS = 1000
_BLOCK_CELLS = 100_000
_TYPES = {declared: column_type for column_type, declared in SQLITE_TYPES.items()}


class Databases(Contents):
    """SQLite lets any column hold anything, so a declared type is believed only if the first rows bear it out."""

    def __init__(self, path: Path, options: Options, calendar: Calendar, table: str | None) -> None:
        super().__init__()
        with _connected(path) as database:
            listed = database.execute("SELECT name FROM sqlite_master WHERE type IN ('table', 'view')")
            self.choices["table"] = tables = [name for (name,) in listed if not name.startswith("sqlite_")]
            self._name = _chosen(table, tables, path)
            declared = database.execute(
                "SELECT type FROM pragma_table_xinfo(?) WHERE hidden != 1", [self._name]
            ).fetchall()
            cursor = database.execute(f"SELECT * FROM {quoted(self._name)} LIMIT {_SAMPLE_ROWS}")
            names, records = unique_names([each[0] for each in cursor.description]), cursor.fetchall()
        others = [name for name in tables if name != self._name]
        self.findings.add(f'SQLite table "{self._name}"', format="sqlite", table=self._name)
        self.findings.add(f"not {listing(others)} (set table to choose)" if others and table is None else "")
        options, columns = options.model_copy(update={"decimal": options.decimal or "."}), []
        for place, (name, (stated,)) in enumerate(zip(names, declared, strict=True)):
            values = [record[place] for record in records if record[place] is not None]
            cells = [cell_text(value) or "" for value in values]
            column_type = None if name in asked_types(options) else _TYPES.get(stated.upper())
            column = None if column_type is None else of_type(name, column_type, calendar)
            if column is None or column.convert(pa.array(cells, pa.string()))[1].any():
                sample = Sample(name, cells, {*map(type, values)} == {str}, may_be_dates=True)
                (column,) = infer_columns([sample], options, calendar, self.findings)
            columns.append(column)
        self.schema = pa.schema(column.field for column in columns)
        self._table = Table(
            schema=self.schema,
            columns=columns,
            width=len(names),
            places=range(len(names)),
            keeps_empty=True,
            trusts_quotes=options.missing is None,
        )

    def jobs(self, path: Path, name: str, *, start_only: bool = False) -> Iterator[Stretch]:
        with _connected(path) as database:
            total = None if start_only else _length(database, self._name)
            cursor, line = database.execute(f"SELECT * FROM {quoted(self._name)}"), 1
            table = self._table.matched_to(unique_names([each[0] for each in cursor.description]), 0, name)
            while records := cursor.fetchmany(_SAMPLE_ROWS if start_only else max(1, _BLOCK_CELLS // table.width)):
                yield functools.partial(_parse, table, records, line, name), total and (line - 1 + len(records)) / total
                line += len(records)


def _length(database: sqlite3.Connection, table: str) -> int | None:
    """None for a view, whose rows would have to be worked out twice."""
    if database.execute("SELECT 1 FROM sqlite_master WHERE type = 'view' AND name = ?", [table]).fetchone():
        return None
    return database.execute(f"SELECT count(*) FROM {quoted(table)}").fetchone()[0]


def _parse(table: Table, records: list[Any], line: int, name: str) -> Parsed:
    parsed = table.rows_of(grid_of_values(records, range(line, line + len(records))))
    return replace(parsed, notes=dict(table.notes), origin=name)


def _chosen(table: str | None, tables: list[str], path: Path) -> str:
    if not tables:
        raise BoxError(f"{path.name} has no tables", "path")
    chosen = next((name for name in tables if table is None or name.casefold() == table.casefold()), None)
    if chosen is None:
        raise BoxError(f'{path.name} has no table "{table}"{suggest(table or "", tables)}', "table")
    return chosen


@contextmanager
def _connected(path: Path) -> Iterator[sqlite3.Connection]:
    try:
        with closing(sqlite3.connect(f"{path.resolve().as_uri()}?mode=ro", uri=True)) as database:
            yield database
    except sqlite3.Error as error:
        raise BoxError(f"cannot read {path.name} as SQLite: {error}", "path") from None
