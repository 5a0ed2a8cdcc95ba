"""A SQLite database as a shelf for outputs. Its other tables are never touched."""

import contextlib
import re
import secrets
import sqlite3
from collections.abc import Iterator
from contextlib import closing
from pathlib import Path

import pyarrow as pa

from workbench.core.base.errors import BoxError
from workbench.core.base.figures import listing
from workbench.core.rows.columns import is_blank, is_number
from workbench.core.sql.tokens import in_quotes
from workbench.streams.conventions import SQLITE_TYPES, digest
from workbench.streams.writing import lines
from workbench.streams.writing.marks import Mark
from workbench.streams.writing.output import Shelf, Writer

_usual_journals: dict[Path, str] = {}
"""The mode to put each database back in, which a second box cannot see once the first has changed it."""


def has_table(path: Path, table: str) -> bool:
    with closing(sqlite3.connect(path)) as connection:
        return bool(connection.execute("SELECT 1 FROM sqlite_master WHERE name = ? COLLATE NOCASE", [table]).fetchall())


def length_of(path: Path, table: str) -> int:
    if not path.exists() or not has_table(path, table):
        return 0
    with closing(sqlite3.connect(path)) as connection:
        return connection.execute(f"SELECT count(*) FROM {in_quotes(table)}").fetchone()[0]


def records_of(rows: pa.RecordBatch) -> Iterator[tuple[object, ...]]:
    """With the values that SQLite is to store."""
    columns = (
        c if is_number(c.type) or c.type in (pa.bool_(), pa.string()) else lines.cell_texts(c) for c in rows.columns
    )
    return zip(*(column.to_pylist() for column in columns), strict=True)


class Database(Shelf):
    """Each change is committed at once, so that other boxes can write other tables.

    While `is_watched`, the database is in write-ahead mode, where readers and the writer do not hold each other up.
    """

    is_streamed = True

    def __init__(
        self, path: Path, table: str, schema: pa.Schema, *, is_watched: bool, appends: bool, rewinds: bool = False
    ) -> None:
        self.target, self._path, self._schema = table, path, schema
        self._is_new = not path.exists()
        self._connection = sqlite3.connect(path, isolation_level=None, timeout=10)
        try:
            (journal,) = self._connection.execute("PRAGMA journal_mode").fetchone()
            self._journal = _usual_journals.setdefault(path.resolve(), journal)
            self._connection.execute("PRAGMA legacy_alter_table = ON")  # views keep to the name, not the old table
            if appends:
                self._check_fits()
            if appends and rewinds:
                self._check_order()
            if is_watched:
                self._connection.executescript("PRAGMA journal_mode = WAL; PRAGMA synchronous = NORMAL")
        except (sqlite3.Error, BoxError):
            self._connection.close()
            raise

    def columns(self, name: str) -> list[str]:
        return [column for (column,) in self._connection.execute("SELECT name FROM pragma_table_info(?)", [name])]

    def _check_fits(self) -> None:
        """That rows can be added to the target."""
        known = {column.casefold() for column in self.columns(self.target)}
        if known and (extra := [name for name in self._schema.names if name.casefold() not in known]):
            raise BoxError(f'cannot append: table "{self.target}" has no column {listing(extra)}', "append")
        declared = self._connection.execute("SELECT name, upper(type) FROM pragma_table_info(?)", [self.target])
        texts = {
            column.name.casefold() for column in self._schema if column.type == pa.string() and not is_blank(column)
        }
        for name, kind in declared.fetchall():  # in any but these, SQLite turns 007 into 7
            if name.casefold() in texts and kind and not re.search("CHAR|CLOB|TEXT|BLOB", kind):
                raise BoxError(f'cannot append: "{name}" is text here, but {kind} in table "{self.target}"', "append")

    def draft(self, token: str = "") -> str:
        return self.tagged(f"draft_{token or secrets.token_hex(4)}")

    def tagged(self, tag: str) -> str:
        return f"{self.target}_{tag}"

    def spelt(self, name: str) -> str:
        return f'table "{name}" of {self._path}'

    def has(self, name: str) -> bool:
        return bool(self.columns(name))

    def writer(self, name: str) -> Writer:
        columns = ", ".join(f"{in_quotes(c.name)} {SQLITE_TYPES.get(c.type, 'TIMESTAMPTZ')}" for c in self._schema)
        self._connection.execute(f"CREATE TABLE IF NOT EXISTS {in_quotes(name)} ({columns})")
        marks = ", ".join("?" * len(self._schema))
        return _TableWriter(self._connection, f"INSERT INTO {in_quotes(name)} ({self._listed}) VALUES ({marks})")

    def move(self, name: str, onto: str) -> None:
        with self._connection:
            self._connection.execute("BEGIN IMMEDIATE")
            self._replace(onto, name)

    def supersede(self, earlier: str) -> None:
        """The statements of the earlier table's indexes must name the target, so it goes back there for a moment."""
        with self._connection:
            self._connection.execute("BEGIN IMMEDIATE")
            self._replace(draft := self.draft(), self.target)
            self._replace(self.target, earlier)
            self._replace(self.target, draft)

    def _replace(self, old: str, new: str) -> None:
        """The old table's indexes and triggers are made again, but for an index on a column that has gone."""
        query = "SELECT sql FROM sqlite_master WHERE type IN ('index', 'trigger') AND tbl_name = ? COLLATE NOCASE"
        statements = [statement for (statement,) in self._connection.execute(query, [old]) if statement]
        self.remove(old)
        self._connection.execute(f"ALTER TABLE {in_quotes(new)} RENAME TO {in_quotes(old)}")
        for statement in statements:
            try:
                self._connection.execute(statement)
            except sqlite3.OperationalError as error:
                if not str(error).startswith("no such column"):
                    raise

    def merge(self, name: str, into: str) -> None:
        self._connection.execute(f"INSERT INTO {in_quotes(into)} ({self._listed}) SELECT * FROM {in_quotes(name)}")

    def remove(self, name: str) -> None:
        self._connection.execute(f"DROP TABLE IF EXISTS {in_quotes(name)}")

    def _check_order(self) -> None:
        """That the target keeps its rows in the order that they come, so that the last can be taken out again."""
        keys = self._connection.execute("SELECT name, upper(type) FROM pragma_table_info(?) WHERE pk", [self.target])
        ours, found = {name.casefold() for name in self._schema.names}, keys.fetchall()
        try:
            if found:
                self._connection.execute(f"SELECT _rowid_ FROM {in_quotes(self.target)} LIMIT 0")
        except sqlite3.OperationalError:  # it is WITHOUT ROWID
            found = [(self._schema.names[0], "INTEGER")]
        if len(found) == 1 and found[0][1] == "INTEGER" and found[0][0].casefold() in ours:
            raise BoxError(
                f'table "{self.target}" keeps its rows by their key, so they cannot be taken back to a checkpoint; '
                "append to another table",
                "append",
            )

    def mark(self, name: str) -> Mark:
        if not self.has(name):
            return Mark()
        self._connection.execute("PRAGMA wal_checkpoint(PASSIVE)").fetchall()
        (length,) = self._connection.execute(f"SELECT count(*) FROM {in_quotes(name)}").fetchone()
        return Mark(length, self._row(name, "DESC", 0) or b"")

    def merged(self, rows: Mark, base: Mark) -> Mark:
        return Mark(base.length + rows.length)

    def holds(self, name: str, mark: Mark) -> bool:
        if not self.has(name) or not mark.length:
            return self.has(name)
        return (row := self._row(name, "ASC", mark.length - 1)) is not None and mark.tail in (b"", row)

    def cut(self, name: str, length: int, stop: int | None = None) -> None:
        rows = f"SELECT _rowid_ FROM {in_quotes(name)} ORDER BY _rowid_ LIMIT ? OFFSET ?"
        limit = -1 if stop is None else max(0, stop - length)
        self._connection.execute(f"DELETE FROM {in_quotes(name)} WHERE _rowid_ IN ({rows})", [limit, length])

    def copy(self, name: str, onto: str, length: int) -> None:
        self.writer(onto)
        rows = f"SELECT {self._listed} FROM {in_quotes(name)} ORDER BY _rowid_ LIMIT ?"
        self._connection.execute(f"INSERT INTO {in_quotes(onto)} {rows}", [length])

    def _row(self, name: str, order: str, place: int) -> bytes | None:
        query = f"SELECT * FROM {in_quotes(name)} ORDER BY _rowid_ {order} LIMIT 1 OFFSET ?"
        rows = self._connection.execute(query, [place]).fetchall()
        return digest(*rows[0]).encode() if rows else None

    def close(self) -> None:
        is_empty = False
        with contextlib.closing(self._connection) as connection, contextlib.suppress(sqlite3.Error):
            is_empty = not connection.execute("SELECT 1 FROM sqlite_master").fetchall()
            connection.executescript(f"PRAGMA busy_timeout = 0; PRAGMA journal_mode = {self._journal}")
            _usual_journals.pop(self._path.resolve(), None)
        if self._is_new and is_empty:
            self._path.unlink(missing_ok=True)

    @property
    def _listed(self) -> str:
        return ", ".join(map(in_quotes, self._schema.names))


class _TableWriter(Writer):
    def __init__(self, connection: sqlite3.Connection, insert: str) -> None:
        self._connection, self._insert = connection, insert

    def write(self, rows: pa.RecordBatch) -> None:
        with self._connection:
            self._connection.execute("BEGIN IMMEDIATE")
            self._connection.executemany(self._insert, records_of(rows))

    def seal(self) -> None:
        """Every batch has been committed."""

    def abandon(self) -> None:
        self._connection.rollback()
