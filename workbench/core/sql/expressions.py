"""SQL expressions on batches, evaluated by a DuckDB that can reach no file, network or extension."""

import functools
import json
import re
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple, Protocol, TypeVar

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from workbench.core.base.errors import BoxError
from workbench.core.base.figures import listing
from workbench.core.box.box import Batches, Box
from workbench.core.box.params import Params
from workbench.core.rows.batch import Batch, Stream, no_rows
from workbench.core.rows.columns import require
from workbench.core.sql.bad_rows import REJECTED, BadValue, Faults, error_for, find_faults, reject
from workbench.core.sql.databases import connect, try_first
from workbench.core.sql.tokens import ClauseError

MAX_CHARACTERS = 500_000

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
    }
)
_CLOCK_WORDS = frozenset({"current_date", "current_time", "current_timestamp", "localtime", "localtimestamp"})
"""DuckDB reads the clock for one of these if no column has that name."""
_READS_CLOCK = "it reads the clock, and the result must depend on the rows alone; write a date, as in DATE '2025-01-31'"
_OF_THE_RUN = ("pg_sleep", "current_setting", "txid_current")

_NONE = np.zeros(0, np.int64)
P = TypeVar("P", bound=Params)


class SqlBox(Box[P]):
    @classmethod
    def warm_up(cls) -> None:
        super().warm_up()
        Expression("x", Stream(pa.schema({"x": pa.int64()})), "")


class ArrowRows(Protocol):
    @property
    def schema(self) -> pa.Schema: ...

    def __arrow_c_stream__(self, requested_schema: object = None) -> object: ...


class Slot:
    """A table whose rows can be changed without a query on it being bound again, which takes a millisecond or two."""

    def __init__(self, rows: ArrowRows) -> None:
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
            self.columns_read = _columns(self._parse(text), stream, field)
            self.columns = self.columns_read or stream.schema.names[:1]
            used = pa.schema(map(stream.schema.field, self.columns))
            try_first(f"SELECT {self._text} FROM rows", field, {"rows": used}, rows=1)
            self.type = self._evaluate(no_rows(stream.schema)).type
        except RecursionError:
            raise BoxError(f"{field} is nested too deeply", field) from None

    def evaluate(self, rows: pa.RecordBatch) -> pa.Array:
        result = self._evaluate(rows)
        if len(result) != rows.num_rows:
            raise BoxError(f"{self._field} must give one answer for each row", self._field)
        return result.combine_chunks()

    def attempt(self, rows: pa.RecordBatch) -> tuple[pa.Array, Faults | None]:
        """As `evaluate`, but the value is missing for each row on which it fails."""
        try:
            return self.evaluate(rows), None
        except BadValue:
            faults = find_faults(self._evaluate, rows, self.columns)
        values = self.evaluate(rows.filter(pa.array(~faults.is_bad)))
        return values.take(pa.array(np.cumsum(~faults.is_bad) - 1, mask=faults.is_bad)), faults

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
            raise error_for(error)(f"{self._field}: {reason}{hint}", self._field) from None

    def _parse(self, text: str) -> list[dict[str, Any]]:
        """The nodes of the expression's syntax tree."""
        # Text that parses both bare and in brackets cannot close the brackets, so it is one expression.
        bare, bracketed = (serialized(f"SELECT 1 WHERE {it}", self._field) for it in (text, self._text))
        if bare["error"] or bracketed["error"]:
            reason = bare.get("error_message") or "expected one expression and nothing after it"
            raise BoxError(f"{self._field} is not valid SQL: {reason}", self._field)
        return list(walk(bracketed["statements"][0]["node"]["where_clause"]))


class Condition(Expression):
    def __init__(self, text: str, stream: Stream, field: str) -> None:
        super().__init__(text, stream, field)
        if self.type != pa.bool_():
            raise BoxError(f"{field} must be true or false for each row, as in price > 10", field)

    def test(self, batch: Batch, box: Box[Any]) -> tuple[NDArray[np.bool_], Batches]:
        """As in SQL, a row whose result is null does not pass. Nor does a bad one, which the box rejects."""
        values, faults = self.attempt(batch.rows)
        passes = values.fill_null(pa.scalar(False, pa.bool_())).to_numpy(zero_copy_only=False)
        return passes, {} if faults is None else {REJECTED.name: reject(box, batch, faults)}


def _columns(nodes: list[dict[str, Any]], stream: Stream, field: str) -> list[str]:
    """The columns that an expression uses. SQL ignores case, so an exact match is only preferred."""
    for node in nodes:
        if node.get("class") in ("SUBQUERY", "WINDOW", "STAR", "POSITIONAL_REFERENCE"):
            raise BoxError(f"{field} may use only the named columns of one row", field)
        refuse_unsteady(node, field)
        if (function := node.get("function_name", "").lower()) in aggregate_functions() | _functions().unnesting:
            raise BoxError(f"{field} cannot use {function}(): the result must depend on one row alone", field)
    local = {
        name for node in nodes if "lhs" in node for each in walk(node["lhs"]) for name in each.get("column_names", ())
    }
    refuse_clock_words(nodes[0], [*stream.schema.names, *local], field)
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


def refuse_unsteady(node: dict[str, Any], field: str) -> None:
    """Refuse a call of a function that may answer differently in another run. Only `age(x)` reads the clock."""
    name = node.get("function_name", "").lower()
    if name in _functions().unsteady and (name, len(node.get("arguments", ()))) != ("age", 2):
        cause = _READS_CLOCK if name in _CLOCK_FUNCTIONS else "the result must depend on the rows alone"
        raise BoxError(f"{field} cannot use {name}(): {cause}", field)


def refuse_clock_words(tree: dict[str, Any], columns: Iterable[str], field: str) -> None:
    """Refuse the likes of `current_date`, unless that names one of these columns or of the tree's own results."""

    def words_in(tree: dict[str, Any]) -> frozenset[str]:
        return _CLOCK_WORDS & {".".join(node.get("column_names", ())).lower() for node in walk(tree)}

    if words := words_in(tree) - {name.lower() for name in columns}:
        aliases = {node["alias"].lower() for node in walk(tree) if node.get("alias") and not words_in(node)}
        for word in sorted(words - aliases):
            raise BoxError(f"{field} cannot use {word}: {_READS_CLOCK}", field)


def aggregate_functions() -> frozenset[str]:
    """With the macros that are built on them, such as `geomean`."""
    return _functions().aggregates


class _Functions(NamedTuple):
    unsteady: frozenset[str]
    aggregates: frozenset[str]
    unnesting: frozenset[str]


@functools.cache
def _functions() -> _Functions:
    query = (
        "SELECT function_name, bool_or(stability = 'VOLATILE'), bool_and(function_type = 'aggregate'), "
        "string_agg(macro_definition, ' ') FROM duckdb_functions() GROUP BY 1"
    )
    functions = connect().execute(query).fetchall()
    macros = {
        name: {*re.findall(r"(\w+)\(", body.lower()), body.lower()} - {"error"}
        for name, _, _, body in functions
        if body and "SELECT" not in body  # a macro's own subquery sees only the row's values
    }

    def with_macros(*found: str) -> frozenset[str]:
        names = frozenset(found)
        while more := {name for name, calls in macros.items() if name not in names and calls & names}:
            names |= more
        return names

    volatile = (name for name, is_volatile, _, _ in functions if is_volatile)
    aggregates = (name for name, _, is_aggregate, _ in functions if is_aggregate)
    unsteady = with_macros(*_CLOCK_FUNCTIONS, *_OF_THE_RUN, *volatile)
    return _Functions(unsteady, with_macros(*aggregates), with_macros("unnest", "unlist"))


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
    return deserialized(query).removeprefix("SELECT ")


def deserialized(tree: dict[str, Any]) -> str:
    return connect().execute("SELECT json_deserialize_sql(?)", [json.dumps(tree)]).fetchall()[0][0]


def serialized(query: str, field: str | None = None) -> dict[str, Any]:
    if len(query) > MAX_CHARACTERS:
        raise BoxError(f"{field or 'its SQL'} has over {MAX_CHARACTERS:,} characters; put long lists in a table", field)
    try_first(parsing := "SELECT json_serialize_sql(?)", field, values=[query])
    return json.loads(connect().execute(parsing, [query]).fetchall()[0][0])
