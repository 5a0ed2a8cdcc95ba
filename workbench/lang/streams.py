"""From the statements that make streams, tables and instances to the boxes of a flow."""

import re
from collections.abc import Iterable
from dataclasses import replace
from typing import Any

import pyarrow as pa

from workbench.core.base.errors import FlowError, suggest
from workbench.core.box.box import Catalog
from workbench.core.flow.flow import MAX_BOXES, BoxSpec, Flow, check_box_name
from workbench.core.rows.columns import is_time
from workbench.core.sql.recognize import using_of
from workbench.core.sql.tokens import ClauseError, in_quotes, source_of
from workbench.lang.assembly import spelt_as_declared
from workbench.lang.cursor import Cursor, Tokens, is_name, match_name
from workbench.lang.queries import mentions
from workbench.lang.statements import RunQuery, SelectQuery, Streams, read_query, read_using
from workbench.lang.tables import read_layout

OPENINGS = ("CREATE STREAM", "CREATE VIEW", "CREATE TABLE", "CREATE MODEL", "INSERT INTO", "RUN", "SELECT", "WITH")
_ADDRESS = re.compile(r"port ?(?P<only>[0-9]{1,5})|tcp://(?P<host>.+):(?P<port>[0-9]{1,5})")


class StreamStatements:
    """The statements read so far. A name may be used before it is declared, so queries are wired only in `boxes`."""

    def __init__(self, text: str) -> None:
        self.offsets: dict[str, int] = {}
        """Where each box is declared."""
        self._text = text
        self._made: dict[str, BoxSpec | SelectQuery | RunQuery] = {}
        self._instances: dict[str, RunQuery] = {}
        self._tasks: list[RunQuery] = []
        self._aliases: dict[str, RunQuery] = {}
        self._tables: set[str] = set()
        self._columns: dict[str, list[str]] = {}
        self._inserts: list[tuple[str, int, SelectQuery | RunQuery | str]] = []

    def read(self, cursor: Cursor) -> None:
        """Read one statement, without its semicolon."""
        offset = cursor.offset
        if cursor.sees("RUN", "SELECT", "WITH"):
            self._add_query("", read_query(cursor), offset)
            return
        opening, offset, name = cursor.expect(*OPENINGS), cursor.offset, cursor.name()
        if opening == "CREATE MODEL":
            cursor.expect("INSTANCE OF")
            at, kind, exact = cursor.offset, cursor.name(), set[str]()
            self._add(name, made := RunQuery(kind, "", None, read_using(cursor, exact), {}, exact, at, {}), offset)
            self._instances[name] = made
        elif opening == "INSERT INTO":
            if cursor.sees("("):
                raise ClauseError("give every column, in its declared order, without a list of names", cursor.offset)
            cursor.takes("AS")
            values = cursor.takes("VALUES") and (cursor.until(";") or cursor.fail("a row, as in (1, 'a')"))
            self._inserts.append((name, offset, source_of(values, self._text) if values else read_query(cursor)))
        else:
            self._read_creation(name, offset, cursor, is_table=opening == "CREATE TABLE")

    def boxes(self, catalog: Catalog, tables_of: dict[str, list[str]]) -> dict[str, BoxSpec]:
        """The statements as boxes. `tables_of` has, for each aggregate and model type, the names that may be tables."""
        self._catalog, self._tables_of = catalog, tables_of
        for name, offset, what in self._inserts:
            self._insert(name, offset, what)
        for name, made in list(self._made.items()):
            if isinstance(made, SelectQuery):
                self._made[name] = self._without_match(name, made)
        boxes = {name: self._box(name, made) for name, made in self._made.items()}
        for run in self._tasks:
            name, port = self._task(run)
            spec, on = boxes[name], self._wired(run, run.on) if isinstance(run.on, str | list) else None
            if not on or port in (wiring := spec.wiring(catalog)):
                raise ClauseError(f"{name}.{port} must be run once, ON a stream", run.offset)
            spec = spec.rewired(wiring | {port: [on] if isinstance(on, str) else on}, catalog)
            using = spelt_as_declared(run.using, run.exact, spec.run, catalog, port)
            boxes[name] = replace(spec, using={**spec.using, **using})
        return boxes

    def _read_creation(self, name: str, offset: int, cursor: Cursor, *, is_table: bool) -> None:
        declared = cursor.inside() if cursor.sees("(") or is_table else Cursor(())
        if not is_table and (not declared or cursor.sees("AS", "SELECT", "RUN")):
            cursor.takes("AS")
            query, columns = read_query(cursor), declared.each(Cursor.name)
            if columns and not isinstance(query, SelectQuery):
                raise ClauseError("only a SELECT can be given names for its columns", offset)
            self._add_query(name, replace(query, columns=columns) if isinstance(query, SelectQuery) else query, offset)
            return
        schema, using, source = read_layout(declared).schema, dict[str, Any](), None
        while clause := cursor.takes("ORDER BY", "SOURCE", "MEMORY"):
            at = cursor.offset
            if clause == "SOURCE":
                source = cursor.text()
            elif clause == "ORDER BY":
                if (time := match_name(cursor.name(), schema.names)) is None or not is_time(schema.field(time).type):
                    raise ClauseError("ORDER BY must name a column that is a TIMESTAMP or DATE", at)
                using["time"] = [time]
        if source is not None:
            made = _reader(source, schema, using | read_using(cursor, set()))
        elif is_table:
            made = BoxSpec("table", using={"columns": source_of(declared.tokens, self._text), "values": ""})
        else:
            made, self._columns[name] = BoxSpec("union"), schema.names
        self._add(name, made, offset)
        if is_table:
            self._tables.add(name)

    def _add(self, name: str, made: BoxSpec | SelectQuery | RunQuery, offset: int) -> None:
        self._claim(name, offset)
        self._made[name], self.offsets[name] = made, offset

    def _claim(self, name: str, offset: int) -> None:
        try:
            check_box_name(name, [*self._made, *self._aliases])
        except FlowError as error:
            raise ClauseError(str(error), offset) from None
        if len(self._made) >= MAX_BOXES:
            raise ClauseError(f"a flow has at most {MAX_BOXES:,} boxes", offset)

    def _free(self, wanted: str) -> str:
        return Flow(dict.fromkeys([*self._made, *self._aliases], BoxSpec(""))).free_name(wanted.replace(".", "_"))

    def _add_query(self, name: str, query: SelectQuery | RunQuery, offset: int) -> str:
        if isinstance(query, RunQuery) and query.task:
            self._claim(name := name or self._free(f"{query.what} {query.task}"), offset)
            self._tasks.append(query)
            self._aliases[name] = query
        else:
            self._add(name := name or self._free(query.what if isinstance(query, RunQuery) else "query"), query, offset)
        return name

    def _insert(self, written: str, offset: int, what: SelectQuery | RunQuery | str) -> None:
        target = self._made.get(name := match_name(written, self._made) or written)
        wanted = "table" if isinstance(what, str) else "union"
        if not isinstance(target, BoxSpec) or target.run != wanted:
            kind = "table" if isinstance(what, str) else "stream"
            raise ClauseError(f"{written} must be a {kind} that is declared by its columns, with no SOURCE", offset)
        if isinstance(what, str):
            values = ", ".join(filter(None, [target.using["values"], what]))
            self._made[name] = replace(target, using={**target.using, "values": values})
        else:
            what = replace(what, columns=self._columns.get(name, [])) if isinstance(what, SelectQuery) else what
            part = self._add_query(self._free(f"{name}_part"), what, offset)
            self._made[name] = replace(target, on=[*(target.on or ()), self._stream(part)])

    def _without_match(self, name: str, query: SelectQuery) -> SelectQuery | BoxSpec:
        """The query with its MATCH_RECOGNIZE moved to a box of its own, which the rest of the query reads."""
        tokens = query.tokens
        for it in mentions(tokens):
            cursor = Cursor(tokens[it.stop :])
            if cursor.takes("MATCH_RECOGNIZE"):
                clause = cursor.inside().tokens or cursor.fail("PATTERN within its brackets")
                try:
                    spec = BoxSpec("match", self._stream(it.name), using_of(source_of(clause, self._text)))
                except ClauseError as error:
                    raise ClauseError(str(error), clause[0].start + error.offset) from None
                if [token.word for token in tokens[: it.first]] == ["SELECT", "*", "FROM"] and not (
                    cursor or query.columns
                ):
                    return spec
                self._add(matches := self._free(f"{name}_matches"), spec, tokens[it.stop].start)
                before, after = self._text[tokens[0].start : tokens[it.first].start], cursor.tokens[cursor.at :]
                rest = before + in_quotes(matches) + (f" {source_of(after, self._text)}" if after else "")
                return self._sql(rest, Cursor.of(rest).tokens, query.columns, tokens[0].start)
        return query

    def _box(self, name: str, made: BoxSpec | SelectQuery | RunQuery) -> BoxSpec:
        if isinstance(made, BoxSpec):
            return made
        if isinstance(made, SelectQuery):
            return self._sql(source_of(made.tokens, self._text), made.tokens, made.columns, 0)
        run = self._kind(made)
        if run not in self._catalog and made.what not in made.exact:
            hint = suggest(run, self._catalog)
            if "did you mean" in hint:  # any other may be a plug-in's, and is told with all else that is lacking
                raise ClauseError(f'unknown box "{run}"{hint}', made.offset)
        on: Any = made.on
        if isinstance(on, dict):
            ports = [port.name for port in self._catalog[run].inputs] if run in self._catalog else []
            on = {key if key in made.exact else match_name(key, ports) or key: self._wired(made, on[key]) for key in on}
        elif on:
            on = self._wired(made, on)
        if name in self._instances and (tables := self._tables_named(self._tables_of.get(run, ()))):
            on = {"tables": tables}
        return BoxSpec(run, on or None, spelt_as_declared(made.using, made.exact, run, self._catalog), made.extra)

    def _kind(self, run: RunQuery) -> str:
        return run.what if run.what in run.exact else match_name(run.what, self._catalog) or run.what

    def _sql(self, query: str, tokens: Tokens, columns: list[str], shift: int) -> BoxSpec:
        """The sql box of a query. Its stream is the first, outermost source that is no table or view of tables."""
        named = list(mentions(tokens))
        read = list(dict.fromkeys(self._stream(it.name) for it in named if self._is_known(it.name)))
        if not read:
            fault = self._unknown(named[0].name) if named else "a query needs FROM and a stream"
            raise ClauseError(fault, shift + tokens[named[0].first if named else 0].start)
        outermost_first = sorted(named, key=lambda it: tokens[it.first].depth)
        streams = (self._stream(it.name) for it in outermost_first if self._is_known(it.name))
        stream = next((it for it in streams if not self._is_table(it, set())), read[0])
        called = filter(None, (match_name(token.name, self._tables_of) for token in tokens if is_name(token)))
        wanted = self._tables_named(name for aggregate in called for name in self._tables_of[aggregate])
        tables = [it for it in dict.fromkeys([*read, *wanted]) if it != stream]
        on = {"rows": stream, "tables": tables[0] if len(tables) == 1 else tables} if tables else stream
        return BoxSpec("sql", on, {"query": query} | ({"columns": columns} if columns else {}))

    def _tables_named(self, names: Iterable[str]) -> list[str]:
        found = filter(None, (match_name(name, self._made) for name in dict.fromkeys(names)))
        return [name for name in dict.fromkeys(found) if self._is_table(name, set())]

    def _is_table(self, name: str, seen: set[str]) -> bool:
        made = self._made.get(name)
        if name in self._tables or not isinstance(made, SelectQuery) or len(seen) > 50 or name in seen:
            return name in self._tables
        seen.add(name)
        read = [found for it in mentions(made.tokens) if (found := match_name(it.name, self._made))]
        return bool(read) and all(each in seen or self._is_table(each, seen) for each in read)

    def _wired(self, run: RunQuery, streams: Streams) -> Any:
        if not isinstance(streams, str):
            return [self._wired(run, each) for each in streams]
        if streams not in run.exact and not self._is_known(streams):
            raise ClauseError(self._unknown(streams), run.offsets[streams])
        return streams if streams in run.exact and streams not in self._aliases else self._stream(streams)

    def _is_known(self, stream: str) -> bool:
        return match_name(stream.partition(".")[0], [*self._made, *self._aliases]) is not None

    def _unknown(self, stream: str) -> str:
        return f'no stream or table "{stream}"{suggest(stream, [*self._made, *self._aliases])}'

    def _stream(self, written: str) -> str:
        box, dot, port = written.partition(".")
        if (alias := match_name(written, self._aliases)) is not None:
            box, port = self._task(self._aliases[alias])
            outputs = [it.name for it in self._catalog[self._kind(self._instances[box])].outputs]
            return f"{box}.{port}" if port in outputs[1:] else box
        return (match_name(box, self._made) or box) + dot + port

    def _task(self, run: RunQuery) -> tuple[str, str]:
        if (name := match_name(run.what, self._instances)) is None:
            raise ClauseError(f'no model instance "{run.what}"{suggest(run.what, self._instances)}', run.offset)
        kind = self._catalog[self._box(name, self._instances[name]).run]
        if fault := getattr(kind, "fault", ""):
            raise ClauseError(fault, run.offset)
        if (port := match_name(run.task, ports := [port.name for port in kind.inputs])) is None:
            raise ClauseError(f'{name} has no task or flow "{run.task}"{suggest(run.task, ports)}', run.offset)
        return name, port


def _reader(source: str, schema: pa.Schema, using: dict[str, Any]) -> BoxSpec:
    fits = {
        "text_columns": pa.types.is_string,
        "number_columns": pa.types.is_floating,
        "whole_columns": pa.types.is_integer,
        "date_columns": is_time,
    }
    typed = {key: names for key, fit in fits.items() if (names := [it.name for it in schema if fit(it.type)])}
    using = {"names": schema.names, **typed, **using}
    if (address := _ADDRESS.fullmatch(source)) is None:
        return BoxSpec("read_file", using={"path": source, **using})
    host = {"host": address["host"]} if address["host"] else {}
    return BoxSpec("read_tcp", using={"port": int(address["only"] or address["port"]), **host, **using})
