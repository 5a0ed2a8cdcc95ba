"""One SELECT, checked to read only the tables that it is given and to depend on nothing else."""

import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from typing import Annotated, Any

import pyarrow as pa

from workbench.core.base.errors import BoxError
from workbench.core.base.state import UNSAVED
from workbench.core.sql.bad_rows import BadValue, Faults, error_for, find_faults
from workbench.core.sql.databases import connect, try_first
from workbench.core.sql.expressions import (
    ArrowRows,
    Slot,
    aggregate_functions,
    deserialized,
    refuse_clock_words,
    refuse_unsteady,
    serialized,
    walk,
)
from workbench.streams.reading.values.arrow_types import plain_values

FIELD = "query"
_TABLE_FUNCTIONS = ("unnest", "range", "generate_series")
_KEEPS_STREAM = ("INNER", "LEFT", "SEMI", "ANTI")


class OutOfMemory(BoxError):
    """DuckDB has reached its limit of memory or of disk."""


class Statement:
    _slots: Annotated[dict[str, Slot], UNSAVED]

    def __init__(self, text: str) -> None:
        self.text, self._connection = text, connect()
        self._slots = {}
        self._bound: Any = None
        try:
            if (tree := serialized(text, FIELD))["error"] or len(tree["statements"]) != 1:
                raise BoxError(f"{FIELD} is not valid SQL: {tree.get('error_message', 'it must be one SELECT')}", FIELD)
            self.node = tree["statements"][0]["node"]
            nodes = list(walk(self.node))
        except RecursionError:
            raise BoxError(f"{FIELD} is nested too deeply", FIELD) from None
        for node in nodes:
            _check(node)
        self._samples = [node["sample"] for node in nodes if node.get("sample")]
        if self._samples:
            _make_repeatable(self._samples, text)
            self.text = deserialized(tree)

    def give(self, tables: Mapping[str, ArrowRows]) -> None:
        for name, rows in tables.items():
            if name in self._slots and self._slots[name].rows.schema == rows.schema:
                self._slots[name].rows = rows
            else:
                self._slots[name], self._bound = Slot(rows), None
                self._connection.register(name, self._slots[name])

    def run(self) -> pa.RecordBatch:
        with _explained():
            if self._bound is None:
                schemas = {name: slot.rows.schema for name, slot in self._slots.items()}
                refuse_clock_words(self.node, [name for schema in schemas.values() for name in schema.names], FIELD)
                try_first(self.text, FIELD, schemas)
                self._bound = self._connection.sql(self.text)
            found = self._bound.to_arrow_table()
        columns = (it.chunk(0) if it.num_chunks == 1 else it.combine_chunks() for it in found.columns)
        return pa.record_batch(list(map(_plain, columns)), names=found.column_names)

    def faults_in(self, table: str, rows: pa.RecordBatch, *, but_for: str = "") -> Faults:
        """Those of a table's rows on which the statement fails. The column `but_for` has no part in that."""

        def attempt(part: pa.RecordBatch) -> None:
            self.give({table: part})
            self.run()

        names = [it for it in rows.schema.names if it != but_for]
        return find_faults(attempt, rows, self.columns_used(names, to_bind=False) or names[:1])

    def stream_from(self, database: Any, rows: int) -> Iterator[pa.RecordBatch]:
        """Move to another database, and give the result so many rows at a time. Raises OutOfMemory."""
        self._connection, self._bound = database, None
        with _explained():
            for name, slot in self._slots.items():
                database.register(name, slot)
            for found in database.sql(self.text).to_arrow_reader(rows):
                yield pa.record_batch(list(map(_plain, found.columns)), names=found.schema.names)

    def interrupt(self) -> None:
        import duckdb

        with suppress(duckdb.ConnectionException):  # the database of `stream_from` has been closed
            self._connection.interrupt()

    def columns_used(self, names: Sequence[str], *, to_bind: bool = True) -> list[str]:
        """Those of a table's columns that the query may read. `to_bind`, it needs one, and those that * leaves out."""
        nodes = list(walk(self.node))
        spelt = {it.lower() for node in nodes for it in (*node.get("column_names", ()), *node.get("using_columns", ()))}
        bare = {node["column_names"][0].lower() for node in nodes if len(node.get("column_names", ())) == 1}
        takes_whole_rows = any(
            node.get("class") == "POSITIONAL_REFERENCE"
            or node.get("ref_type") == "NATURAL"
            or node.get("type") == "PIVOT"
            or node.get("column_name_alias")
            or (node.get("type") == "BASE_TABLE" and node["alias"].lower() in bare)
            for node in nodes
        )
        if takes_whole_rows or len({name.lower() for name in names}) < len(names):
            return list(names)
        stars = [node for node in nodes if node.get("class") == "STAR"]
        left_out = [set() if to_bind else {str(it).lower() for it in star["exclude_list"]} for star in stars]
        used = [name for name in names if name.lower() in spelt or any(name.lower() not in it for it in left_out)]
        return used or list(names[:1] if to_bind else ())

    def why_it_waits(self, stream: str) -> str:
        """What in it needs all of a stream's rows before it can give any, if anything does."""
        node = self.node
        if node["type"] != "SELECT_NODE" or node["cte_map"]["map"]:
            return "WITH or a set operation such as UNION"
        if node["group_expressions"] or node["having"] or node["aggregate_handling"] != "STANDARD_HANDLING":
            return "GROUP BY"
        for each in _outside_subqueries([node["select_list"], node["qualify"]]):
            if each.get("class") == "WINDOW" or each.get("function_name", "").lower() in aggregate_functions():
                return f"{each.get('function_name', 'a window function').removesuffix('_star')}()"
        if node["modifiers"] or self._samples:
            return "SAMPLE" if self._samples else "DISTINCT, ORDER BY or LIMIT"
        uses = sum(each.get("table_name") == stream for each in walk(node))
        return "" if uses == 1 and _leads(node["from_table"], stream) else "a subquery or outer join of the stream"


def _plain(values: pa.Array) -> pa.Array:
    """DuckDB sums whole numbers in 128 bits."""
    if not pa.types.is_decimal(values.type) or values.type.scale:
        return plain_values(values)
    try:
        return values.cast(pa.int64())
    except pa.ArrowInvalid:
        raise BadValue(f"{FIELD}: a whole number is too large for 64 bits; cast it to DOUBLE or TEXT", FIELD) from None


def _leads(source: dict[str, Any], stream: str) -> bool:
    """Whether every row of a FROM comes from one row of the stream."""
    if source["type"] != "JOIN":
        return source.get("table_name") == stream
    if source["ref_type"] == "POSITIONAL":
        return False
    is_left = source["join_type"] in _KEEPS_STREAM and _leads(source["left"], stream)
    is_right = source["join_type"] in ("INNER", "RIGHT") and source["ref_type"] != "ASOF"
    return is_left or (is_right and _leads(source["right"], stream))


def _outside_subqueries(tree: Any) -> Iterator[dict[str, Any]]:
    if isinstance(tree, dict):
        yield tree
        tree = [child for key, child in tree.items() if key != "subquery"]
    for child in tree if isinstance(tree, list) else ():
        yield from _outside_subqueries(child)


def _check(node: dict[str, Any]) -> None:
    if node.get("type") == "SHOW_REF" or node.get("class") == "PARAMETER":
        raise BoxError(f"{FIELD} must be a SELECT, without parameters", FIELD)
    if node.get("type") == "TABLE_FUNCTION" and (name := node["function"].get("function_name")) not in _TABLE_FUNCTIONS:
        raise BoxError(f"{FIELD} cannot use {name}(): it reads only what is wired to its box", FIELD)
    refuse_unsteady(node, FIELD)


def _make_repeatable(samples: list[dict[str, Any]], text: str) -> None:
    """Give each sample a seed. A share is drawn row by row, since DuckDB's default takes or leaves 2,048 at a time."""
    for number, sample in enumerate(samples, 1):
        if not sample["repeatable"]:
            sample.update(seed=number, repeatable=True)
        if sample["method"] == "System" and not re.search(r"\bsystem\b", text, re.IGNORECASE):
            sample["method"] = "Bernoulli"


@contextmanager
def _explained() -> Iterator[None]:
    import duckdb

    try:
        yield
    except (duckdb.Error, OSError) as error:
        lines = [line for line in str(error).split("\n\nLINE")[0].splitlines()[:2] if "\t" not in line]
        reason = " ".join(line for line in lines if '"__' not in line or line is lines[0]).split("Error: ", 1)[-1]
        if "Out of Memory" in str(error):
            raise OutOfMemory(f"{FIELD} needs too much memory or disk: {reason[:300]}", FIELD) from None
        raise error_for(error)(f"{FIELD}: {reason[:300]}", FIELD) from None
