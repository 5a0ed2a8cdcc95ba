"""DuckDB databases that can reach no file, network or extension, and keep within a limit of memory."""

import functools
import re
from collections.abc import Mapping, Sequence
from contextlib import nullcontext
from pathlib import Path
from typing import Any

import pyarrow as pa

from workbench.core.base.errors import BoxError
from workbench.core.base.trials import MOST_BYTES, TooCostly, trial, trying_first

SHARED_BYTES = 1_000_000_000
"""For the joins, groups and sorts of all the queries of a process, but for those on the whole of a stream."""

_TAKES_A_SIZE = re.compile(r"(?i)\b(range|generate_series|repeat|[lr]pad|\w+_resize)\s*\(")
"""DuckDB's limit leaves out the lists and texts that functions make, so even a run tries these first."""


def connect(memory: int = SHARED_BYTES) -> Any:
    return _database(memory).cursor()


@functools.cache
def _database(memory: int) -> Any:
    return _locked({"memory_limit": f"{memory}B", "temp_directory": ""})


def new_database(memory: int, folder: Path, disk: int) -> Any:
    """A database that keeps within so many bytes of `memory`, by using so many of `disk` in a folder."""
    return _locked({"memory_limit": f"{memory}B", "temp_directory": str(folder), "max_temp_directory_size": f"{disk}B"})


def _locked(settings: dict[str, str]) -> Any:
    import duckdb

    closed = ("autoinstall_known_extensions", "autoload_known_extensions", "python_enable_replacements")
    connection = duckdb.connect(config={"threads": 1, **dict.fromkeys(closed, False), **settings})
    connection.execute(
        "SET GLOBAL TimeZone = 'UTC'; SET enable_external_access = false; SET lock_configuration = true"
    ).fetchall()
    return connection


def try_first(
    query: str, field: str | None, tables: Mapping[str, pa.Schema] = {}, values: Sequence[str] = (), rows: int = 0
) -> None:
    """In a check, refuse a query that is costly even on tables of so many `rows` of nulls."""
    try:
        with trying_first() if _TAKES_A_SIZE.search(query) else nullcontext():
            trial(_run, query, dict(tables), values, rows)
    except TooCostly as cost:
        raise BoxError(f"even without rows, {field or 'its SQL'} takes {cost}", field) from None


def _run(query: str, tables: Mapping[str, pa.Schema], values: Sequence[str], rows: int) -> None:
    import duckdb

    with connect(MOST_BYTES) as connection:
        for name, schema in tables.items():
            connection.register(name, pa.table([pa.nulls(rows, it) for it in schema.types], schema=schema))
        try:
            connection.execute(query, values).to_arrow_table()
        except (duckdb.Error, OSError) as error:
            if "Out of Memory" in str(error):
                raise MemoryError from None
