"""A SQLite file as a database. Its columns get the types that `read_file` would give them."""

import datetime
import re
import sqlite3
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

import pyarrow as pa
import xxhash

from workbench.core.base.errors import BoxError, suggest
from workbench.core.box.box import Site
from workbench.core.rows.columns import TIME
from workbench.core.sql.tokens import in_quotes
from workbench.streams.conventions import SQLITE_TYPES
from workbench.streams.databases.session import PAGE_ROWS, Database, Lost, Record, Refused, Selection, Session, literal
from workbench.streams.files.sqlite import DECLARED_TYPES, StoredRows, try_first
from workbench.streams.files.survey import Tables
from workbench.streams.reading.options import Options
from workbench.streams.reading.splitting.blocks import Block
from workbench.streams.reading.tables.layout import Job
from workbench.streams.reading.values.dates import Calendar
from workbench.streams.writing.database import records_of

_VIEW = "workbench_query"
_AFFINITIES = {"INT": pa.int64(), "REAL|FLOA|DOUB|NUM|DEC": pa.float64(), "DATETIME": TIME, "BOOL": pa.bool_()}


class Sqlite(Database):
    file: Path

    def __init__(self, file: Path) -> None:
        self.file, self.address = file, file.name

    def connect(self, *, writes: bool) -> Session:
        if writes:
            self.file.parent.mkdir(parents=True, exist_ok=True)
        elif not self.file.is_file():
            raise BoxError(f"there is no file {self.file}", "url")
        return _Session(self.file, "rwc" if writes else "ro")


class _Session(Session):
    joining = "group_concat"
    row_id = "_rowid_"
    emptying = "DELETE FROM"

    def __init__(self, file: Path, mode: str) -> None:
        self._file = file
        with self._explained():
            uri = f"{file.resolve().as_uri()}?mode={mode}"
            self._connection = sqlite3.connect(uri, uri=True, isolation_level=None, timeout=1, check_same_thread=False)
        self._connection.create_function("digest", -1, lambda *row: xxhash.xxh3_128_hexdigest(ascii(row).encode()))

    def run(self, statement: str) -> list[Record]:
        with self._explained():
            return self._connection.execute(statement).fetchall()

    def pages(self, query: str) -> Iterator[list[Record]]:
        with self._explained():
            cursor = self._connection.execute(query)
            while records := cursor.fetchmany(PAGE_ROWS):
                yield records

    def interrupt(self) -> None:
        self._connection.interrupt()

    def close(self) -> None:
        self._connection.close()

    def tables(self) -> list[str]:
        listed = self.run("SELECT name FROM sqlite_master WHERE type IN ('table', 'view')")
        return [name for (name,) in listed if not name.startswith("sqlite_")]

    def name_of(self, table: str) -> str:
        return in_quotes(table)

    def columns_of(self, table: str) -> list[str]:
        return [name for (name,) in self.run(f"SELECT name FROM pragma_table_info({literal(table)})")]

    def select(self, table: str | None, query: str | None, follow: str | None, site: Site) -> Selection:
        try_first(self._file, table or "the query", query)
        query = f"SELECT * FROM {in_quotes(table)}" if table else query
        self.run(f"CREATE TEMP VIEW {_VIEW} AS {query}")  # only a query can be one, and it shows the declared types
        declared = {name: _type(it) for name, it in self.run(f"SELECT name, type FROM pragma_table_info('{_VIEW}')")}
        if follow is not None and follow not in declared:
            raise BoxError(f'there is no column "{follow}"{suggest(follow, declared)}', "follow")
        result = _Result(self, str(query), declared, is_growing=follow is not None)
        result.fit({"": self._file}, site)

        def convert(records: Sequence[Record]) -> tuple[pa.RecordBatch, set[str]]:
            values = [record[: len(declared)] for record in records]
            parsed = Job(result.layout, Block(b"", 1, values=values), "").without_kernels()()
            return parsed.rows, {cell.column for cell in parsed.misfits}

        return Selection(result.schema, "*", f"({query}\n) q", "", in_quotes(follow or ""), convert)

    def type_of(self, column: pa.Field) -> str:
        return SQLITE_TYPES.get(column.type, "TIMESTAMPTZ")

    def digest(self, columns: Sequence[str]) -> str:
        """A function takes only so many arguments."""
        return " || ".join(f"digest({', '.join(columns[at : at + 100])})" for at in range(0, len(columns), 100))

    def load(self, table: str, rows: pa.RecordBatch) -> None:
        with self._explained():
            marks = ", ".join("?" * rows.num_columns)
            self._connection.executemany(f"INSERT INTO {table} VALUES ({marks})", records_of(rows))

    def begin(self, lock: str) -> None:
        self.run("BEGIN IMMEDIATE")

    @contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except sqlite3.IntegrityError as error:
            raise Refused(f"{self._file.name}: {error}") from None
        except (sqlite3.Error, UnicodeDecodeError) as error:
            raise (Lost if "is locked" in str(error) else BoxError)(f"{self._file.name}: {error}") from None


class _Query(Options):
    """What is remembered of a survey goes by its options, so these have the query."""

    query: str = ""


class _Result(Tables):
    def __init__(
        self, session: Session, query: str, declared: dict[str, pa.DataType | None], *, is_growing: bool
    ) -> None:
        super().__init__(options := _Query(query=query), Calendar(None, datetime.date.today()))
        self._session, self.is_growing = session, is_growing
        self.layout = StoredRows.untyped(
            list(declared),
            options=options,
            findings=self.findings,
            keeps_empty=True,
            trusts_quotes=True,
            declared=declared,
        )

    def jobs(self, path: Path, name: str, *, start_only: bool = False) -> Iterator[tuple[Job, float | None]]:
        for records in self._session.pages(f"SELECT * FROM {_VIEW}"):
            yield Job(self.layout, Block(b"", 1, values=records), name), None


def _type(declared: str) -> pa.DataType | None:
    """A table that is followed may have no rows yet by which to tell."""
    usual = (kind for pattern, kind in _AFFINITIES.items() if re.search(pattern, declared.upper()))
    return DECLARED_TYPES.get(declared.upper()) or next(usual, None)
