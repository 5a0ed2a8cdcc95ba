"""SQL expressions on batches, evaluated by a DuckDB that can reach no file, network or extension."""

import functools
import json
import re
from collections.abc import Iterator
from typing import Any, TypeVar

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from workbench.core.base.errors import BoxError
from workbench.core.base.figures import listing
from workbench.core.box.box import Box
from workbench.core.box.params import Params
from workbench.core.rows.batch import Stream, no_rows
from workbench.core.rows.columns import require
from workbench.core.sql.tokens import ClauseError

_CLOCK_FUNCTIONS = frozenset(
    {
        "now",
        "today",
        "ago",
        "age",
        "current_date",
        "current_timestamp",
        "current_localtime",
        "current_localtimestamp",
        "get_current_time",
        "get_current_timestamp",
        "transaction_timestamp",
        "pg_sleep",
    }
)


_NONE = np.zeros(0, np.int64)
P = TypeVar("P", bound=Params)


class SqlBox(Box[P]):
    @classmethod
    def warm_up(cls) -> None:
        super().warm_up()
        Expression("x", Stream(pa.schema({"x": pa.int64()})), "")


class Slot:
    """A table whose rows can be changed without a query on it being bound again, which takes a millisecond or two."""

    def __init__(self, rows: pa.RecordBatch | pa.Table) -> None:
        self.rows = rows

    def __arrow_c_schema__(self) -> object:
        return self.rows.schema.__arrow_c_schema__()

    def __arrow_c_stream__(self, requested_schema: object = None) -> object:
        return self.rows.__arrow_c_stream__(requested_schema)


class Expression:
    """A value from each row by itself. Anything that looks at other rows, the clock or chance is refused."""

    def __init__(self, text: str, stream: Stream, field: str) -> None:
        self._field = field
        self._text = f"(\n{text}\n)"
        self._connection = connect()
        self._bound: tuple[Slot, Any] | None = None
        try:
            self.columns = _columns(self._parse(text), stream, field) or stream.schema.names[:1]
            self.type = self._evaluate(no_rows(stream.schema)).type
        except RecursionError:
            raise BoxError(f"{field} is nested too deeply", field) from None

    def evaluate(self, rows: pa.RecordBatch) -> pa.Array:
        result = self._evaluate(rows)
        if len(result) != rows.num_rows:
            raise BoxError(f"{self._field} must give one answer for each row", self._field)
        return result.combine_chunks()

    def _evaluate(self, rows: pa.RecordBatch) -> pa.ChunkedArray:
        import duckdb

        rows = rows.select(self.columns)
        try:
            if self._bound is None or self._bound[0].rows.schema != rows.schema:
                self._bound = (slot := Slot(rows), self._connection.from_arrow(slot).select(self._text))
            slot, query = self._bound
            slot.rows = rows
            try:
                return query.to_arrow_table().column(0)
            finally:
                slot.rows = rows.take(_NONE)  # a slice would keep them alive
        except (duckdb.Error, OSError) as error:
            reason = str(error).splitlines()[0].split("Error: ", 1)[-1]
            texts = [name for name in self.columns if rows.schema.field(name).type == pa.string()]
            hint = f" (text columns here: {listing(texts)})" if texts and "VARCHAR" in reason else ""
            raise BoxError(f"{self._field}: {reason}{hint}", self._field) from None

    def _parse(self, text: str) -> list[dict[str, Any]]:
        """The nodes of the expression's syntax tree."""

        def tree(condition: str) -> dict[str, Any]:
            query = f"SELECT 1 WHERE {condition}"
            return json.loads(self._connection.execute("SELECT json_serialize_sql(?)", [query]).fetchall()[0][0])

        # Text that parses both bare and in brackets cannot close the brackets, so it is one expression.
        bare, bracketed = tree(text), tree(self._text)
        if bare["error"] or bracketed["error"]:
            reason = bare.get("error_message") or "expected one expression and nothing after it"
            raise BoxError(f"{self._field} is not valid SQL: {reason}", self._field)
        return list(walk(bracketed["statements"][0]["node"]["where_clause"]))


class Condition(Expression):
    def __init__(self, text: str, stream: Stream, field: str) -> None:
        super().__init__(text, stream, field)
        if self.type != pa.bool_():
            raise BoxError(f"{field} must be true or false for each row, as in price > 10", field)

    def test(self, rows: pa.RecordBatch) -> NDArray[np.bool_]:
        """As in SQL, a row whose result is null does not pass."""
        return self.evaluate(rows).fill_null(pa.scalar(False, pa.bool_())).to_numpy(zero_copy_only=False)


def _columns(nodes: list[dict[str, Any]], stream: Stream, field: str) -> list[str]:
    """The columns that an expression uses. SQL ignores case, so an exact match is only preferred."""
    for node in nodes:
        if node.get("class") in ("SUBQUERY", "WINDOW", "STAR", "POSITIONAL_REFERENCE"):
            raise BoxError(f"{field} may use only the named columns of one row", field)
        if (function := node.get("function_name", "").lower()) in unsteady_functions():
            raise BoxError(f"{field} cannot use {function}(): the result must depend on one row alone", field)
    local = {
        name for node in nodes if "lhs" in node for each in walk(node["lhs"]) for name in each.get("column_names", ())
    }
    by_folded = {name.lower(): name for name in stream.schema.names}
    used = [node["column_names"] for node in nodes if node.get("class") == "COLUMN_REF"]
    for parts in used:
        if len(parts) > 1 and ".".join(parts) in stream.schema.names:
            raise BoxError(f'write the column name in double quotes: "{".".join(parts)}"', field)
    names = [parts[0] for parts in used if parts[0] not in local]
    names = list(dict.fromkeys(n if n in stream.schema.names else by_folded.get(n.lower(), n) for n in names))
    try:
        require(stream, names, field)
    except BoxError as error:
        raise BoxError(
            f"{error} (text goes in 'single quotes')" if "did you" not in str(error) else str(error), field
        ) from None
    if len({name.lower() for name in names}) < len(names):
        raise BoxError(f"{field} cannot use two columns whose names differ only in case", field)
    return names


def walk(tree: Any) -> Iterator[dict[str, Any]]:
    if isinstance(tree, dict):
        yield tree
        tree = list(tree.values())
    if isinstance(tree, list):
        for child in tree:
            yield from walk(child)


@functools.cache
def unsteady_functions() -> frozenset[str]:
    """The functions that depend on other rows, the clock or chance, or give several rows, and macros built on them."""
    query = (
        "SELECT function_name, bool_or(stability = 'VOLATILE') OR bool_and(function_type = 'aggregate'), "
        "string_agg(macro_definition, ' ') FROM duckdb_functions() GROUP BY 1"
    )
    functions = connect().execute(query).fetchall()
    unsteady = {
        *_CLOCK_FUNCTIONS,
        "unnest",
        "unlist",
        *(name for name, bad, _ in functions if bad),
    }
    macros = {
        name: set(re.findall(r"(\w+)\(", body.lower())) | {body.lower()}
        for name, _, body in functions
        if body and "SELECT" not in body  # a macro's own subquery sees only the row's values
    }
    while more := {name for name, calls in macros.items() if name not in unsteady and calls & unsteady - {"error"}}:
        unsteady |= more
    return frozenset(unsteady)


@functools.cache
def aggregate_functions() -> frozenset[str]:
    query = "SELECT function_name FROM duckdb_functions() GROUP BY 1 HAVING bool_and(function_type = 'aggregate')"
    return frozenset(name for (name,) in connect().execute(query).fetchall())


def connect() -> Any:
    return _database().cursor()


@functools.cache
def _database() -> Any:
    import duckdb

    closed = ("autoinstall_known_extensions", "autoload_known_extensions", "python_enable_replacements")
    connection = duckdb.connect(config={"threads": 1, **dict.fromkeys(closed, False)})
    connection.execute(
        "SET GLOBAL TimeZone = 'UTC'; SET temp_directory = ''; "
        "SET enable_external_access = false; SET lock_configuration = true"
    ).fetchall()
    return connection


def tree_of(text: str) -> dict[str, Any]:
    """DuckDB's syntax tree of one expression, with locations in bytes. Raises ClauseError, with an offset in bytes."""
    before = "SELECT 1 WHERE ("
    tree = serialized(f"{before}{text}\n)")
    if tree["error"]:
        raise ClauseError(tree["error_message"], max(0, int(tree.get("position", 0)) - len(before)))
    expression = tree["statements"][0]["node"]["where_clause"]
    for node in walk(expression):
        if "query_location" in node:
            node["query_location"] -= len(before)
    return expression


def text_of(expression: dict[str, Any]) -> str:
    """The SQL for a tree such as `tree_of` gives."""
    query = serialized("SELECT 1")
    query["statements"][0]["node"]["select_list"] = [expression]
    text = connect().execute("SELECT json_deserialize_sql(?)", [json.dumps(query)]).fetchall()[0][0]
    return text.removeprefix("SELECT ")


def serialized(query: str) -> dict[str, Any]:
    return json.loads(connect().execute("SELECT json_serialize_sql(?)", [query]).fetchall()[0][0])
