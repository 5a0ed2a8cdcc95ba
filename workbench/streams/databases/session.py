"""What the boxes need of a database, which `postgres.py` and `sqlite.py` each supply."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, ClassVar, NamedTuple

import pyarrow as pa

from workbench.core.base.errors import BoxError, suggest
from workbench.core.box.box import Site
from workbench.core.sql.tokens import text_literal

Record = tuple[Any, ...]
Key = int | float | str
"""A value of the column that is followed. Python puts these in the order that the database does."""

PAGE_ROWS = 10_000
STAGING, ORDINAL = "workbench_staging", "workbench row"


class Lost(BoxError):
    """The database cannot be reached or is busy, which may pass."""


class Refused(BoxError):
    """A value does not fit its column, or breaks a constraint."""


class Selection(NamedTuple):
    """The rows of a table or query: SELECT `columns` FROM `source`, in an `order` that is the same next time.

    `convert` gives their rows, and the names of any columns in which a value did not fit. `key` selects the
    followed column as a `Key`.
    """

    schema: pa.Schema
    columns: str
    source: str
    order: str
    key: str
    convert: Callable[[Sequence[Record]], tuple[pa.RecordBatch, set[str]]]

    @property
    def query(self) -> str:
        return f"SELECT {self.columns} FROM {self.source}" + (f" ORDER BY {self.order}" if self.order else "")


def literal(value: Key) -> str:
    """As SQL. Users' names go through `in_quotes`, and their rows are never part of a statement."""
    return text_literal(value) if isinstance(value, str) else repr(value)


class Session:
    """One connection. Its methods raise BoxError, or `Lost`."""

    joining: ClassVar[str]
    """The aggregate that joins texts."""
    row_id: ClassVar[str]
    """The hidden columns that tell a row from its equals."""
    emptying: ClassVar[str]

    def run(self, statement: str) -> list[Record]:
        raise NotImplementedError

    def pages(self, query: str) -> Iterator[list[Record]]:
        """The rows of a query as they were at one moment, without holding them all."""
        raise NotImplementedError

    def interrupt(self) -> None:
        """Any thread may call this."""
        raise NotImplementedError

    def close(self) -> None:
        raise NotImplementedError

    def tables(self) -> list[str]:
        raise NotImplementedError

    def name_of(self, table: str) -> str:
        """A table's name as SQL."""
        raise NotImplementedError

    def columns_of(self, table: str) -> list[str]:
        """Empty if there is no such table."""
        raise NotImplementedError

    def select(self, table: str | None, query: str | None, follow: str | None, site: Site) -> Selection:
        raise NotImplementedError

    def watch(self, selection: Selection) -> None:
        """Prepare a new connection to read a selection, which another may have made."""

    def open_transactions(self) -> dict[str, bool]:
        """Those that could yet commit a row below one that can be seen, and whether each is writing what is watched."""
        return {}

    def type_of(self, column: pa.Field) -> str:
        raise NotImplementedError

    def digest(self, columns: Sequence[str]) -> str:
        """SQL for a digest of a row's values, as text without commas."""
        raise NotImplementedError

    def load(self, table: str, rows: pa.RecordBatch) -> None:
        """Add rows that have all of a table's columns, in their order."""
        raise NotImplementedError

    def begin(self, lock: str) -> None:
        """Begin to write, once any other transaction with this `lock` has ended, as that of a killed run may not."""
        raise NotImplementedError

    def transaction_id(self) -> int:
        return 0

    def has_committed(self, transaction: int) -> bool:
        """Of one whose connection was lost."""
        return False

    @contextmanager
    def transaction(self, lock: str) -> Iterator[None]:
        self.begin(lock)
        try:
            yield
            self.run("COMMIT")
        except BoxError:
            with suppress(BoxError):
                self.run("ROLLBACK")
            raise

    def require_table(self, table: str) -> None:
        if not self.columns_of(table):
            raise BoxError(f'there is no table "{table}"{suggest(table, self.tables())}', "table")


class Database:
    """Where a database is. `address` is fit to show, and `uses` says where a password goes."""

    address: str
    uses: Sequence[str] = ()
    file: Path | None = None
    may_be_asked = True
    """Whether a flow without leave may have its query described. That must tell nothing to another machine or user."""

    def connect(self, *, writes: bool) -> Session:
        raise NotImplementedError
