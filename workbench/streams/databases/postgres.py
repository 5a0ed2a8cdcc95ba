"""PostgreSQL, through psycopg."""

import io
import os
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import partial
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from workbench.core.base.errors import BoxError, suggest
from workbench.core.base.extras import from_extra
from workbench.core.box.box import Site
from workbench.core.box.secrets import Destination
from workbench.core.rows.columns import ITEMS, TIME, text_scalar
from workbench.core.sql.tokens import in_quotes
from workbench.streams.databases.session import PAGE_ROWS, Database, Lost, Record, Refused, Selection, Session, literal
from workbench.streams.reading.tables.layout import unique_names
from workbench.streams.reading.values.arrow_types import plain_values

PASSWORD = "PGPASSWORD"
EXTRA = ("psycopg", "postgres")

_INSTANT = pa.timestamp("us", "UTC")
_LONGEST_NAME = 63
_OPTIONS = {"host", "port", "dbname", "user", "password", "options", "application_name", "target_session_attrs"}
_OPTIONS |= {"sslmode", "sslrootcert", "sslcert", "sslkey", "channel_binding", "connect_timeout"}
"""The others could send a password to another server than `host`, or take it from any file."""

_CONNECTION = {"application_name": "workbench", "connect_timeout": 3, "tcp_user_timeout": 30_000}
_CONNECTION |= {"keepalives_idle": 10, "keepalives_interval": 5, "client_encoding": "UTF8"}
_SETTINGS = """
    SET TimeZone = 'UTC'; SET DateStyle = 'ISO'; SET IntervalStyle = 'postgres'; SET extra_float_digits = 3;
    SET standard_conforming_strings = on; SET synchronize_seqscans = off; SET cursor_tuple_fraction = 1;
    SET default_transaction_isolation = 'read committed'; SET default_transaction_read_only = {}
"""
_PASSING = "starting up|shutting down|recovery|not yet accepting|too many|remaining connection|terminating"

_MICROSECONDS = "CASE WHEN isfinite({0}) THEN (extract(epoch FROM {0}) * 1000000)::int8 END"
_READ_AS = {
    "bool": ("{0}", pa.bool_()),
    **dict.fromkeys(("int2", "int4", "int8"), ("{0}::int8", pa.int64())),
    **dict.fromkeys(("float8", "numeric"), ("{0}::float8", pa.float64())),
    "float4": ("{0}::text::float8", pa.float64()),
    "money": ("{0}::numeric::float8", pa.float64()),
    "interval": ("extract(epoch FROM {0})::float8", pa.float64()),
    "date": ("CASE WHEN isfinite({0}) THEN {0} - DATE '1970-01-01' END", pa.date32()),
    "timestamp": (_MICROSECONDS, TIME),
    "timestamptz": (_MICROSECONDS, _INSTANT),
    "array": ("CASE WHEN {0} IS NOT NULL THEN ARRAY(SELECT unnest({0})::text) END", ITEMS),
    "text": ("{0}::text", pa.string()),
}
"""For each kind of column, the SQL that makes it a plain value, and our type."""

_KEYS = dict.fromkeys(("int2", "int4", "int8", "float8"), "{0}")
_KEYS |= dict.fromkeys(("date", "timestamp", "timestamptz"), "{0}::text")
_WRITE_AS = {pa.bool_(): "boolean", pa.int64(): "bigint", pa.float64(): "double precision", pa.string(): "text"}
_WRITE_AS |= {pa.date32(): "date", TIME: "timestamp", ITEMS: "text[]"}


class Postgres(Database):
    def __init__(self, url: str) -> None:
        self._psycopg: Any = from_extra(*EXTRA)
        self._options = options = self._parsed(url)
        self.password: str | None = options.pop("password", None)
        hosts = options.setdefault("host", os.environ.get("PGHOST", "")).split(",")
        ports = options.setdefault("port", os.environ.get("PGPORT", "5432")).split(",")
        servers = ",".join(
            host if host.startswith("/") else f"{f'[{host}]' if ':' in host else host or 'localhost'}:{port or 5432}"
            for host, port in zip(hosts, ports * len(hosts), strict=False)
        )
        is_encrypted = options.get("sslmode", os.environ.get("PGSSLMODE")) in ("require", "verify-ca", "verify-full")
        self.destination = Destination.of(servers, is_encrypted=is_encrypted)
        self.may_be_asked = not self.destination._replace(is_encrypted=False).is_exposed
        user = f"{options['user']}@" if "user" in options else ""
        self.address = f"postgresql://{user}{servers}/{options.get('dbname', '')}"

    def _parsed(self, url: str) -> dict[str, str]:
        """No message may quote the address, since a mistake can put its password in any part."""
        with suppress(self._psycopg.Error, ValueError):
            options = self._psycopg.conninfo.conninfo_to_dict(url)
            is_split_well = "@" not in options.get("host", "") + options.get("dbname", "")
            if "://" in url and is_split_well and re.fullmatch("[0-9,]*", options.get("port", "")):
                for option in options.keys() - _OPTIONS:
                    raise BoxError(f"url cannot have the option {option}", "url")
                return options
        raise BoxError(
            "url must be as postgresql://user@host:5432/name or sqlite:///file.db, with %40 for any other @", "url"
        )

    def connect(self, *, writes: bool) -> Session:
        try:
            connection = self._psycopg.connect(
                **_CONNECTION | self._options, password=self.password, autocommit=True, prepare_threshold=None
            )
            connection.execute(_SETTINGS.format("off" if writes else "on"))
        except self._psycopg.Error as error:
            why = str(error).splitlines()[0].rpartition("failed: ")[2].removeprefix("FATAL:").strip()
            is_final = re.search("FATAL|password|SSL|invalid", str(error)) and not re.search(_PASSING, str(error))
            raise (BoxError if is_final else Lost)(f"cannot connect to {self.address}: {why}", "url") from None
        return _Session(self._psycopg, connection, self.address)


class _Session(Session):
    joining = "string_agg"
    row_id = "tableoid, ctid"
    emptying = "TRUNCATE"

    def __init__(self, psycopg: Any, connection: Any, address: str) -> None:
        self._psycopg, self._connection, self._address = psycopg, connection, address
        self._watched = "0"

    def run(self, statement: str) -> list[Record]:
        with self._explained():  # in binary, the server takes only one statement
            cursor = self._connection.execute(statement, binary=True)
            return cursor.fetchall() if cursor.description else []

    def pages(self, query: str) -> Iterator[list[Record]]:
        self.run("BEGIN")
        self.run(f"DECLARE workbench NO SCROLL CURSOR FOR {query}")
        while records := self.run(f"FETCH {PAGE_ROWS} FROM workbench"):
            yield records
        self.run("ROLLBACK")

    def interrupt(self) -> None:
        with suppress(self._psycopg.Error):
            self._connection.cancel_safe(timeout=1)

    def close(self) -> None:
        self._connection.close()

    def tables(self) -> list[str]:
        query = """
            SELECT (CASE WHEN pg_table_is_visible(c.oid) THEN '' ELSE nspname || '.' END) || relname
            FROM pg_class c JOIN pg_namespace n ON n.oid = relnamespace
            WHERE relkind IN ('r', 'p', 'v', 'm', 'f') AND NOT relispartition
                AND nspname !~ '^pg_|^information_schema$' ORDER BY 1 LIMIT 1000
        """
        return [name for (name,) in self.run(query)]

    def name_of(self, table: str) -> str:
        """What comes before a dot is a schema if there is one of that name."""
        schema, dot, name = table.partition(".")
        is_within = dot and self.run(f"SELECT 1 FROM pg_namespace WHERE nspname = {literal(schema)}")
        return ".".join(map(_name, (schema, name) if is_within else (table,)))

    def columns_of(self, table: str) -> list[str]:
        columns = f"attrelid = to_regclass({literal(self.name_of(table))}) AND attnum > 0 AND NOT attisdropped"
        return [name for (name,) in self.run(f"SELECT attname::text FROM pg_attribute WHERE {columns} ORDER BY attnum")]

    def select(self, table: str | None, query: str | None, follow: str | None, site: Site) -> Selection:
        """The query is described, not run."""
        self.run("SET statement_timeout = '4s'")
        query = f"SELECT * FROM {self.name_of(table)}" if table else query
        found = self._described(f"SELECT * FROM ({query}\n) q", "table" if table else "query")
        names, kinds = unique_names([name for name, _ in found]), [kind for _, kind in found]
        self.run("RESET statement_timeout")
        key = ""
        if follow is not None:
            if follow not in names:
                raise BoxError(f'there is no column "{follow}"{suggest(follow, names)}', "follow")
            if (key := _KEYS.get(kinds[names.index(follow)], "").format(in_quotes(follow))) == "":
                raise BoxError(f'"{follow}" cannot be followed, since it has no whole numbers or times', "follow")
        schema = pa.schema((name, _READ_AS[kind][1]) for name, kind in zip(names, kinds, strict=True))
        columns = ", ".join(_READ_AS[kind][0].format(_name(name)) for name, kind in zip(names, kinds, strict=True))
        source = f"({query}\n) q({', '.join(map(_name, names))})"
        order = ", ".join(f"q.{_name(it)}" for it in self._primary_key(table)) if table else ""
        return Selection(schema, columns, source, order, key, partial(_converted, schema))

    def _described(self, query: str, field: str) -> list[tuple[str, str]]:
        link = self._connection.pgconn
        with self._explained():
            result = link.prepare(b"", query.encode())
            result = result if result.error_message else link.describe_prepared(b"")
        if result.error_message or not result.nfields:
            why = result.error_field(self._psycopg.pq.DiagnosticField.MESSAGE_PRIMARY) or b"it has no columns"
            raise BoxError(f"{self._address}: {why.decode(errors='replace')}", field)
        places = range(result.nfields)
        types = ", ".join(str(result.ftype(at)) for at in places)
        listed = self.run(f"SELECT oid::int8, typname::text, typcategory = 'A' FROM pg_type WHERE oid IN ({types})")
        kinds = {oid: "array" if is_array else name for oid, name, is_array in listed}
        return [(result.fname(at).decode(), _kind(kinds[result.ftype(at)], result.fmod(at))) for at in places]

    def _primary_key(self, table: str) -> list[str]:
        query = f"""
            SELECT attname::text FROM pg_index JOIN pg_attribute ON attrelid = indrelid AND attnum = ANY(indkey)
            WHERE indisprimary AND indrelid = to_regclass({literal(self.name_of(table))})
            ORDER BY array_position(indkey::int2[], attnum)
        """
        return [name for (name,) in self.run(query)]

    def watch(self, selection: Selection) -> None:
        """The locks that a query takes show its tables, even through views."""
        self.run("BEGIN")
        self.run(f"SELECT 1 FROM {selection.source} LIMIT 0")
        locked = self.run("SELECT relation::int8 FROM pg_locks WHERE pid = pg_backend_pid() AND relation IS NOT NULL")
        self.run("ROLLBACK")
        self._watched = ", ".join(str(relation) for (relation,) in locked)

    def open_transactions(self) -> dict[str, bool]:
        """Any may have drawn an id or read the clock. One that is prepared has no process, and another name."""
        query = f"""
            SELECT CASE WHEN pid IS NULL THEN '' ELSE virtualtransaction END,
                bool_or(mode = 'RowExclusiveLock' AND relation IN ({self._watched})) IS TRUE
            FROM pg_locks LEFT JOIN pg_stat_activity USING (pid)
            WHERE pid IS NULL OR (datname = current_database() AND pid <> pg_backend_pid()) GROUP BY 1
        """
        return dict(self.run(query))

    def type_of(self, column: pa.Field) -> str:
        _name(column.name)
        return _WRITE_AS.get(column.type, "timestamptz")

    def digest(self, columns: Sequence[str]) -> str:
        return f"md5(ROW({', '.join(columns)})::text)"

    def load(self, table: str, rows: pa.RecordBatch) -> None:
        from pyarrow import csv

        text = io.BytesIO()
        columns = pa.record_batch(list(map(_for_csv, rows.columns)), names=rows.schema.names)
        csv.write_csv(columns, text, csv.WriteOptions(include_header=False))
        with self._explained(), self._connection.cursor().copy(f"COPY {table} FROM STDIN (FORMAT csv)") as copy:
            copy.write(text.getbuffer())

    def begin(self, lock: str) -> None:
        self.run("BEGIN")
        self.run("SET LOCAL lock_timeout = '1s'")
        self.run(f"SELECT 1 FROM pg_advisory_xact_lock(hashtext({literal(lock)}))")

    def transaction_id(self) -> int:
        return self.run("SELECT txid_current()")[0][0]

    def has_committed(self, transaction: int) -> bool:
        query = f"SELECT txid_status({transaction}) = 'committed' WHERE {transaction} < txid_current()"
        return self.run(query) == [(True,)]

    @contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except self._psycopg.Error as error:
            why = error.diag.message_primary or str(error).splitlines()[0]
            if isinstance(error, self._psycopg.DataError | self._psycopg.IntegrityError):
                raise Refused(f"{self._address}: {why}") from None
            may_pass = self._connection.closed or error.sqlstate in ("55P03", "40P01", "40001")  # held up by others
            raise (Lost if may_pass else BoxError)(f"{self._address}: {why}") from None


def _name(name: str) -> str:
    if len(name.encode()) > _LONGEST_NAME or "\0" in name or not name:
        raise BoxError(f'"{name}" cannot be a name in PostgreSQL, which takes 1 to {_LONGEST_NAME} bytes; rename it')
    return in_quotes(name)


def _kind(name: str, modifier: int) -> str:
    """Whole numbers that may not fit 64 bits are text, as they are from Parquet."""
    precision, scale = divmod(modifier - 4, 1 << 16)
    if name == "numeric" and modifier >= 0 and scale == 0:
        return "int8" if precision <= 18 else "text"
    return name if name in _READ_AS else "text"


def _converted(schema: pa.Schema, records: Sequence[Record]) -> tuple[pa.RecordBatch, set[str]]:
    columns = zip(zip(*records, strict=True), schema.types, strict=False)  # a key may follow them
    return pa.record_batch([plain_values(pa.array(values, kind)) for values, kind in columns], schema=schema), set()


def _for_csv(column: pa.Array) -> pa.Array:
    """PostgreSQL's text cannot hold a null character."""
    if column.type == ITEMS:
        column = column.take(pa.array(range(len(column)), pa.int64()))  # a slice's offsets do not start at 0
        escaped = pc.replace_substring_regex(column.values, r'(["\\])', r"\\\1")
        items = _between('"', escaped, '"').fill_null("NULL")
        lists = pa.ListArray.from_arrays(column.offsets, items, mask=column.is_null())
        column = _between("{", pc.binary_join(lists, text_scalar(",")), "}")
    if pa.types.is_timestamp(column.type) and column.type.tz:
        return column.cast(_INSTANT)
    return pc.replace_substring(column, "\0", "\ufffd") if column.type == pa.string() else column


def _between(before: str, texts: pa.Array, after: str) -> pa.Array:
    return pc.binary_join_element_wise(text_scalar(before), texts, text_scalar(after), text_scalar(""))
