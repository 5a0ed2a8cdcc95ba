"""A user-defined aggregate, from its text."""

from collections.abc import Mapping
from dataclasses import dataclass

import pyarrow as pa

from workbench.core.sql.tokens import ClauseError
from workbench.lang.cursor import Cursor, Tokens, match_name
from workbench.lang.tables import TableLayout, read_layout, read_type

INITIALIZE, ITERATE, EXPIRE, TERMINATE = STATES = ("INITIALIZE", "ITERATE", "EXPIRE", "TERMINATE")
OPENINGS = ("AGGREGATE", "WINDOW AGGREGATE", "CREATE AGGREGATE", "CREATE WINDOW AGGREGATE")
_VERBS = ("INSERT", "UPDATE", "DELETE", "SELECT", "REPLACE")


@dataclass(frozen=True)
class AggregateDefinition:
    """A parsed aggregate. Its tokens' offsets count from the start of `text`, of which it may be only a part."""

    name: str
    text: str
    parameters: pa.Schema
    results: pa.Schema
    tables: Mapping[str, TableLayout]
    states: Mapping[str, list[Tokens]]


def parse_aggregate(text: str) -> AggregateDefinition:
    aggregate = read_aggregate(cursor := Cursor.of(text), text)
    cursor.takes(";")
    cursor.done()
    return aggregate


def read_aggregate(cursor: Cursor, text: str) -> AggregateDefinition:
    start, is_windowed, name = cursor.offset, "WINDOW" in cursor.expect(*OPENINGS), cursor.name()
    parameters = read_layout(inside).schema if (inside := cursor.inside()) else pa.schema([])
    cursor.expect(":")
    results = read_layout(cursor.inside()).schema if cursor.sees("(") else pa.schema({name: read_type(cursor)})
    body, tables, states = cursor.inside("{"), dict[str, TableLayout](), dict[str, list[Tokens]]()
    while body.takes("TABLE"):
        if match_name(table := body.name(), [*tables, "RETURN"]):
            raise ClauseError(f'"{table}" is taken', body.tokens[body.at - 1].start)
        tables[table] = read_layout(body.inside())
        body.takes("MEMORY")
        body.expect(";")
    while body:
        labels: list[str] = []
        while not labels or not body.sees("{"):
            if (state := body.expect(*STATES)) in (*states, *labels) or (state == EXPIRE and not is_windowed):
                fault = (
                    "only a WINDOW AGGREGATE has EXPIRE" if state not in (*states, *labels) else f"{state} comes twice"
                )
                raise ClauseError(fault, body.tokens[body.at - 1].start)
            labels.append(state)
            body.expect(":")
        states |= dict.fromkeys(labels, _statements(body.inside("{")))
        body.takes(";")
    for state in (ITERATE, EXPIRE) if is_windowed else (ITERATE,):
        if state not in states:
            raise ClauseError(f"{name} needs {state}", start)
    return AggregateDefinition(name, text, parameters, results, tables, {INITIALIZE: states[ITERATE]} | states)


def _statements(cursor: Cursor) -> list[Tokens]:
    found = []
    while cursor:
        if not cursor.sees(*_VERBS):
            cursor.fail("INSERT, UPDATE, DELETE or SELECT")
        found.append(cursor.until(";"))
        cursor.takes(";")
    return found
