"""Columns as CREATE TABLE, CREATE STREAM and aggregates declare them."""

from typing import NamedTuple

import pyarrow as pa

from workbench.core.base.errors import suggest
from workbench.core.rows.columns import TIME
from workbench.core.sql.tokens import ClauseError
from workbench.lang.cursor import Cursor, match_name

_TYPES = {
    **dict.fromkeys(("INT", "INTEGER", "BIGINT", "SMALLINT"), pa.int64()),
    **dict.fromkeys(("REAL", "DOUBLE", "FLOAT", "DECIMAL", "NUMERIC"), pa.float64()),
    **dict.fromkeys(("TEXT", "CHAR", "VARCHAR"), pa.string()),
    "BOOLEAN": pa.bool_(),
    "DATE": pa.date32(),
    "TIMESTAMP": TIME,
}


class TableLayout(NamedTuple):
    schema: pa.Schema
    key: tuple[str, ...] = ()


def read_type(cursor: Cursor) -> pa.DataType:
    """Read a column's type. A length, as in CHAR(10), sets no limit."""
    token = cursor.token("a type, such as TEXT, INT or REAL", "word")
    if token.word not in _TYPES:
        raise ClauseError(f"unknown type {token.text[:30]}{suggest(token.text, _TYPES)}", token.start)
    cursor.takes("PRECISION")
    if cursor.sees("("):
        cursor.inside()
    return _TYPES[token.word]


def read_layout(cursor: Cursor) -> TableLayout:
    """Read all that is left as `name TYPE, …`, with perhaps a PRIMARY KEY."""
    columns: dict[str, pa.DataType] = {}
    key: list[tuple[int, str]] = []

    def read(cursor: Cursor) -> None:
        offset = cursor.offset
        if cursor.takes("PRIMARY KEY"):
            key.extend(cursor.inside().each(lambda it: (it.offset, it.name())))
            return
        if match_name(name := cursor.name("the name of a column"), columns):
            raise ClauseError(f'"{name}" is declared twice', offset)
        columns[name] = read_type(cursor)
        if cursor.takes("PRIMARY KEY"):
            key.append((offset, name))

    cursor.each(read)
    if not columns:
        cursor.fail("a column")
    for offset, name in key:
        if match_name(name, columns) is None:
            raise ClauseError(f'no column "{name}"{suggest(name, columns)}', offset)
    return TableLayout(pa.schema(columns), tuple(match_name(name, columns) or name for _, name in key))
