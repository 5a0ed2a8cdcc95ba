"""The private SQLite database in which a box's aggregates run. It can reach no file, clock or chance."""

import math
import sqlite3
import threading
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import closing, contextmanager, suppress
from itertools import repeat
from typing import Annotated, Any

import pyarrow as pa

from workbench.core.base.errors import BoxError
from workbench.core.base.state import UNSAVED, Field, insist, stateful
from workbench.core.base.trials import TooCostly, trial
from workbench.core.box.views import Table, View
from workbench.core.rows.batch import Stream
from workbench.core.rows.columns import as_text, is_number, is_time, type_name
from workbench.core.sql.tokens import Token, in_quotes
from workbench.lang.aggregates import AggregateDefinition
from workbench.lang.cursor import joined
from workbench.lang.tables import TableLayout
from workbench.streams.sql.clock import ClockGuard
from workbench.streams.sql.table import Keyed

Row = tuple[object, ...]

_MOST_BYTES, _LONGEST_VALUE, _SHOWN_ROWS = 1_000_000_000, 10_000_000, 1000
_MOST_STATEMENTS = 5000
_FEW_SELECTS = 3
"""SQLite writes out a subquery wherever it is used, so each further one may multiply a statement's size."""
_WRITING = (sqlite3.SQLITE_INSERT, sqlite3.SQLITE_UPDATE, sqlite3.SQLITE_DELETE)
_READING = (sqlite3.SQLITE_SELECT, sqlite3.SQLITE_READ, sqlite3.SQLITE_RECURSIVE)
_MATHEMATICS = {"ln": math.log, "log": math.log10, "exp": math.exp, "sqrt": math.sqrt, "pow": math.pow}


@stateful("aggregate database")
class AggregateDatabase:
    """`tables` are those that all its aggregates share. `written` gathers the tables that checked statements change."""

    written: Annotated[set[str], UNSAVED]

    def __init__(self, aggregates: Mapping[str, AggregateDefinition], tables: Mapping[str, Stream]) -> None:
        self.aggregates, self.tables, self.written = aggregates, dict[str, pa.Schema](), set[str]()
        self._wired = set(tables)
        self._created: dict[str, list[str]] = {}
        """The columns of every table, shared or local."""
        self._connection = connection = sqlite3.connect(":memory:", 0, isolation_level=None, check_same_thread=False)
        connection.setlimit(sqlite3.SQLITE_LIMIT_LENGTH, _LONGEST_VALUE)
        connection.executescript(
            "PRAGMA journal_mode = OFF; PRAGMA temp_store = MEMORY; PRAGMA page_size = 4096; "
            f"PRAGMA max_page_count = {_MOST_BYTES // 4096}; PRAGMA hard_heap_limit = {4 * _MOST_BYTES}; BEGIN"
        )
        _add_mathematics(connection)
        self._clock = ClockGuard(connection)
        self._is_halted = threading.Event()  # SQLite forgets an interrupt that comes between two statements
        connection.set_progress_handler(self._is_halted.is_set, 1_000_000)
        self.execute, self._count, self._is_ours = connection.cursor().execute, 0, False
        connection.set_authorizer(self._authorize)
        for name, stream in tables.items():
            key = stream.about.key if isinstance(stream.about, Keyed) else ()
            self.share(name, TableLayout(stream.schema, key if set(key) <= set(stream.schema.names) else ()))

    @property
    def nbytes(self) -> int:
        return 4096 * self._ours("PRAGMA page_count")[0][0]

    def share(self, name: str, layout: TableLayout) -> None:
        self._create(name, layout)
        self.tables[name] = layout.schema

    def own_table(self, layout: TableLayout) -> str:
        self._count += 1
        self._create(name := f"_local{self._count}", layout)
        return name

    def insert(self, table: str, rows: Iterable[Row], width: int) -> None:
        try:
            with self._as_owner():
                self._connection.executemany(f"INSERT INTO {in_quotes(table)} VALUES ({', '.join('?' * width)})", rows)
        except sqlite3.Error as error:
            raise BoxError(f"cannot fill the table {table}: {error}") from None

    def load(self, table: str, rows: pa.RecordBatch) -> None:
        self.insert(table, as_rows(rows.columns, len(rows)), rows.num_columns)

    def reason(self, error: Exception) -> str:
        """Why a statement has failed."""
        refusal, self._clock.refusal = self._clock.refusal, ""
        return refusal or str(error) or "out of memory"

    def check(self, statement: str, values: int) -> None:
        """Raises sqlite3.Error."""
        self._count += 1  # a statement that is found in the cache is not authorized again
        if self._count > _MOST_STATEMENTS:
            raise BoxError(f"with every call written out, the aggregates have over {_MOST_STATEMENTS:,} statements")
        if statement.upper().count("SELECT") > _FEW_SELECTS:
            try:
                trial(_prepare, self._ours("SELECT sql FROM sqlite_master WHERE type = 'table'"), statement, values)
            except TooCostly as cost:
                raise sqlite3.Error(f"even without rows, this takes {cost}") from None
        self.execute(f"EXPLAIN {statement} -- {self._count}", [None] * values).fetchall()

    def views(self) -> list[View]:
        """The tables that statements change, and the wired ones that have been loaded."""
        changed = [name for name in self.tables if name.casefold() in self.written]
        shown = {name: self._shown(name) for name in self.tables if name in changed or name in self._wired}
        return [Table(f"Table {name}", rows) for name, rows in shown.items() if len(rows) or name in changed]

    @property
    def _contents(self) -> Annotated[list[list[Row]], Field("tables")]:
        """Each table's rows, with their ids first, since these decide the order in which a query meets the rows."""
        return [self._ours(f"SELECT _rowid_, * FROM {in_quotes(name)}") for name in self._created]

    @_contents.setter
    def _contents(self, tables: list[list[Row]]) -> None:
        insist(len(tables) == len(self._created), "tables")
        with self._as_owner():
            for (name, columns), rows in zip(self._created.items(), tables, strict=True):
                into = f"{in_quotes(name)} (_rowid_, {', '.join(map(in_quotes, columns))})"
                self.execute(f"DELETE FROM {in_quotes(name)}")
                self._connection.executemany(f"INSERT INTO {into} VALUES (?{', ?' * len(columns)})", rows)

    def interrupt(self) -> None:
        self._is_halted.set()

    def close(self) -> None:
        """The tables can still be shown afterwards."""
        self._connection.set_authorizer(None)

    def _shown(self, name: str) -> pa.RecordBatch:
        rows, columns = self._ours(f"SELECT * FROM {in_quotes(name)} LIMIT {_SHOWN_ROWS}"), []
        for at, column in enumerate(self.tables[name]):
            try:
                columns.append(_array([row[at] for row in rows], column.type))
            except pa.ArrowException:
                columns.append(pa.array([None if row[at] is None else str(row[at]) for row in rows], pa.string()))
        return pa.record_batch(columns, names=self.tables[name].names)

    def _create(self, name: str, layout: TableLayout) -> None:
        columns = [f"{in_quotes(it.name)} {_affinity(it.type)}" for it in layout.schema]
        key = [f"UNIQUE ({', '.join(map(in_quotes, layout.key))})"] if layout.key else []
        try:
            self._ours(f"CREATE TABLE {in_quotes(name)} ({', '.join(columns + key)})")
        except sqlite3.Error as error:
            raise BoxError(f"cannot make the table {name}: {error}") from None
        self._created[name] = layout.schema.names

    def _ours(self, statement: str) -> list[Any]:
        with self._as_owner():
            return self._connection.execute(statement).fetchall()

    @contextmanager
    def _as_owner(self) -> Iterator[None]:
        """Lift the limits that users' statements are under."""
        self._is_ours = True
        try:
            yield
        finally:
            self._is_ours = False

    def _authorize(self, action: int, first: str | None, second: str | None, *_: object) -> int:
        is_internal = (first or "").startswith(("sqlite_", "pragma_"))
        if action in _WRITING and not self._is_ours:
            self.written.add((first or "").casefold())
        if action == sqlite3.SQLITE_FUNCTION:
            name = (second or "").lower()
            return sqlite3.SQLITE_OK if name != "load_extension" and self._clock.allows(name) else sqlite3.SQLITE_DENY
        is_allowed = self._is_ours or (action in (*_READING, *_WRITING) and not is_internal)
        return sqlite3.SQLITE_OK if is_allowed else sqlite3.SQLITE_DENY


def _prepare(tables: list[tuple[str]], statement: str, values: int) -> None:
    with closing(sqlite3.connect(":memory:")) as connection:
        _add_mathematics(connection)
        connection.executescript(";".join(creation for (creation,) in tables))
        connection.execute(f"EXPLAIN {statement}", [None] * values).fetchall()


def _add_mathematics(connection: sqlite3.Connection) -> None:
    """Not every build of SQLite has these functions."""

    def or_null(function: Any) -> Any:
        def call(*values: float) -> float | None:
            with suppress(ValueError, TypeError, OverflowError):
                return function(*values)
            return None

        return call

    try:
        connection.execute("SELECT ln(1)").fetchall()
    except sqlite3.OperationalError:
        for name, function in _MATHEMATICS.items():
            connection.create_function(name, -1, or_null(function), deterministic=True)


def for_sqlite(parts: Iterable[Token | str]) -> str:
    """SQLite would take a misspelt name in double quotes for text, but not one in backticks."""

    def spelt(it: Token | str) -> Token | str:
        return f"`{it.name.replace('`', '``')}`" if isinstance(it, Token) and it.kind == "quoted" else it

    return joined(map(spelt, parts))


def _affinity(kind: pa.DataType) -> str:
    return "REAL" if pa.types.is_floating(kind) else "INTEGER" if is_number(kind) or kind == pa.bool_() else "TEXT"


def have_width(rows: Iterable[Row], width: int) -> bool:
    return set(map(len, rows)) <= {width}


def as_rows(columns: Sequence[pa.Array], size: int, parameters: pa.Schema | None = None) -> Iterator[Row]:
    """Dates and lists become text. With `parameters`, each value takes the type of its own."""
    lists = []
    for at, values in enumerate(columns):
        kind = values.type if parameters is None else parameters.field(at).type
        if _affinity(kind) == "TEXT":
            values = as_text(values)
        elif parameters is not None:
            try:
                values = values.cast(kind)
            except pa.ArrowException as error:
                wanted = "a whole number" if kind == pa.int64() else type_name(kind)
                raise BoxError(f"the parameter {parameters.field(at).name} must be {wanted}: {error}") from None
        is_exact = not (values.null_count and pa.types.is_integer(values.type))  # SQLite takes NaN for NULL
        lists.append(values.to_numpy(zero_copy_only=False).tolist() if is_exact else values.to_pylist())
    return zip(*lists, strict=True) if lists else repeat((), size)


def as_columns(rows: Sequence[Row], aggregate: AggregateDefinition) -> list[pa.Array]:
    columns = []
    for at, column in enumerate(aggregate.results):
        try:
            columns.append(_array([row[at] for row in rows], column.type))
        except pa.ArrowException as error:
            wanted = "a whole number" if column.type == pa.int64() else type_name(column.type)
            raise BoxError(f"{aggregate.name} must return {wanted} for {column.name}: {error}") from None
    return columns


def _array(values: list[Any], kind: pa.DataType) -> pa.Array:
    if kind == pa.string() or is_time(kind):
        return pa.array([it if it is None else str(it) for it in values], pa.string()).cast(kind)
    return pa.array(values, pa.float64() if kind == pa.float64() else None).cast(kind)
