"""An aggregate's statements, made ready to run on tables of their own."""

import sqlite3
from collections.abc import Callable, Sequence
from operator import itemgetter
from typing import NamedTuple

from workbench.core.base.errors import BoxError
from workbench.core.sql.tokens import ClauseError, Token, in_quotes
from workbench.lang.aggregates import EXPIRE, INITIALIZE, ITERATE, TERMINATE, AggregateDefinition
from workbench.lang.cursor import Cursor, Tokens, is_name, located, match_name, place
from workbench.lang.queries import mentions
from workbench.streams.sql.clock import refuse_clock
from workbench.streams.sql.database import AggregateDatabase, Row, for_sqlite, have_width

Action = Callable[[Row, list[Row]], None]
"""It is given the values of the parameters, and a list for what it returns."""

_NO_ROW = 100
"""SQLCODE after a statement that found none."""


class _Statement(NamedTuple):
    sql: str
    pick: Callable[[Row], Row]
    """The values for its placeholders, from those of the parameters and then SQLCODE."""
    then: Callable[[list[Row], list[Row]], None] | None
    """What is done with the rows that it selects."""
    offset: int


class AggregateProgram:
    """An action for each state of an aggregate. `callers` are the aggregates that it runs within.

    Raises BoxError, with the line in the aggregate's text.
    """

    def __init__(
        self, aggregate: AggregateDefinition, database: AggregateDatabase, callers: tuple[str, ...] = ()
    ) -> None:
        self._aggregate, self._database, self._callers = aggregate, database, (*callers, aggregate.name)
        self._tables = {name: database.own_table(layout) for name, layout in aggregate.tables.items()}
        self._widths = {self._tables[name]: len(layout.schema) for name, layout in aggregate.tables.items()}
        try:
            self._check_names()
            states = {name: self._action(statements) for name, statements in aggregate.states.items()}
        except ClauseError as error:
            raise BoxError(f"in {aggregate.name}, {located(error, aggregate.text)}") from None
        self.initialize, self.iterate = states[INITIALIZE], states[ITERATE]
        self.expire, self.terminate = states.get(EXPIRE), states.get(TERMINATE)

    def fits(self, taken: list[list[Row]]) -> bool:
        """Whether `take_tables` could have given this."""
        widths = self._widths.values()
        return len(taken) == len(widths) and all(map(have_width, taken, widths))

    def take_tables(self) -> list[list[Row]]:
        taken = [self._database.execute(f"SELECT * FROM {table}").fetchall() for table in self._widths]
        self.clear()
        return taken

    def put_tables(self, taken: list[list[Row]]) -> None:
        for (table, width), rows in zip(self._widths.items(), taken, strict=True):
            self._database.insert(table, rows, width)

    def clear(self) -> None:
        for table in self._widths:
            self._database.execute(f"DELETE FROM {table}")

    def run_over(self, rows: Sequence[Row], returned: list[Row]) -> None:
        """From the start, to TERMINATE."""
        self.clear()
        for at, row in enumerate(rows):
            (self.iterate if at else self.initialize)(row, returned)
        if rows and self.terminate:
            self.terminate(rows[-1], returned)

    def _check_names(self) -> None:
        """Otherwise `WHERE col = col` would silently be true."""
        aggregate = self._aggregate
        tokens = [it for body in aggregate.states.values() for statement in body for it in statement if is_name(it)]
        used = {name: it for name, it in self._database.tables.items() if match_name(name, [it.name for it in tokens])}
        for table, schema in (used | {name: layout.schema for name, layout in aggregate.tables.items()}).items():
            for token in (it for it in tokens if match_name(it.name, aggregate.parameters.names)):
                if match_name(token.name, [*schema.names, table]):
                    raise ClauseError(
                        f"{token.name} names a parameter and also {table} or its column; rename one", token.start
                    )

    def _action(self, texts: list[Tokens]) -> Action:
        statements, execute = [self._statement(tokens) for tokens in texts], self._database.execute
        asks_code = any(token.word == "SQLCODE" for tokens in texts for token in tokens)

        def act(row: Row, returned: list[Row]) -> None:
            values = (*row, 0) if asks_code else row
            try:
                for sql, pick, then, offset in statements:  # noqa: B007 - an error needs it
                    cursor = execute(sql, pick(values))
                    if then is not None:
                        then(found := cursor.fetchall(), returned)
                    if asks_code:
                        values = (*row, 0 if (cursor.rowcount > 0 if then is None else found) else _NO_ROW)
            except (sqlite3.Error, OverflowError, MemoryError) as error:
                line, _ = place(self._aggregate.text, offset)
                raise BoxError(f"in {self._aggregate.name}, line {line}: {self._database.reason(error)}") from None

        return act

    def _statement(self, tokens: Tokens) -> _Statement:
        cursor, offset, target = Cursor(tokens), tokens[0].start, ""
        refuse_clock(tokens)
        head: Sequence[Token | str] = ()
        if cursor.sees("INSERT INTO"):
            cursor.at = 2
            target = cursor.name()
            if cursor.sees("(") and not cursor.sees("( SELECT"):
                cursor.inside()
            head = tokens[: cursor.at]
        body = _as_select(cursor) if target else tokens
        if not body:
            cursor.fail("VALUES or SELECT")
        inner, body = self._nested(body)
        returns = target.upper() == "RETURN"
        if inner is None and not returns and tokens[0].word != "SELECT":
            return _Statement(*self._checked([*head, *body], offset), None, offset)
        sql, pick = self._checked(body, offset)
        wanted = len(inner._aggregate.parameters if inner else self._aggregate.results)
        if returns or inner:
            self._checked(["SELECT", ", ".join("0" * wanted), "UNION ALL SELECT * FROM (", *body, ")"], offset, wanted)
        if inner and returns and len(inner._aggregate.results) != len(self._aggregate.results):
            raise ClauseError(f"{inner._aggregate.name} returns another number of values", offset)
        store = ""
        if inner and target and not returns:
            store, _ = self._checked([*head, "VALUES"], offset, marks=len(inner._aggregate.results))

        def then(found: list[Row], returned: list[Row]) -> None:
            if inner is not None:
                inner.run_over(found, found := [])
            if store:
                for row in found:
                    self._database.execute(store, row)
            if returns:
                returned += found

        return _Statement(sql, pick, then, offset)

    def _nested(self, body: Sequence[Token | str]) -> tuple["AggregateProgram | None", Sequence[Token | str]]:
        """`SELECT other(x) FROM …` runs another aggregate over the rows of `SELECT x FROM …`."""
        tokens = [it for it in body if isinstance(it, Token)]
        cursor, known = Cursor(tokens), self._database.aggregates
        if not (cursor.takes("SELECT") and len(tokens) > 3 and is_name(tokens[1]) and tokens[2].text == "("):
            return None, body
        if (name := match_name(cursor.name(), known)) is None:
            return None, body
        if name in self._callers or len(self._callers) > 4:
            raise ClauseError(f"{name} would call itself, or lie over five calls deep", tokens[1].start)
        selected = [tokens[0], *cursor.inside().tokens, *tokens[cursor.at :]]
        return AggregateProgram(known[name], self._database, self._callers), selected

    def _checked(
        self, parts: Sequence[Token | str], offset: int, width: int = 0, marks: int = 0
    ) -> tuple[str, Callable[[Row], Row]]:
        names, places, made, at = [*self._aggregate.parameters.names, "SQLCODE"], list[int](), list[Token | str](), 0
        words = [getattr(it, "word", "") for it in parts]
        while at < len(parts):
            if words[at : at + 4] == ["OLDEST", "(", ")", "."]:
                at += 4
                continue
            part, before, after = parts[at], [getattr(it, "text", "") for it in made[-1:]], words[at + 1 : at + 2]
            is_bare = before != ["."] and after != ["("]
            if isinstance(part, Token) and is_name(part) and is_bare and (name := match_name(part.name, names)):
                places.append(names.index(name))
                part = "?"
            made.append(part)
            at += 1
        scope = [f"{in_quotes(name)}" for name in self._tables]
        sql = for_sqlite(self._renamed(made)) + (f" ({', '.join('?' * marks)})" if marks else "")
        try:
            self._database.check(sql, len(places) + marks)
        except (sqlite3.Error, ValueError) as error:
            reason = (
                f"this must give {width} value{'s' if width > 1 else ''}"
                if "UNION ALL" in str(error) and width
                else self._database.reason(error)
            )
            for name, table in zip(scope, self._tables.values(), strict=True):
                reason = reason.replace(table, name)
            cure = "; wire it to tables" if reason.startswith("no such table") else ""
            raise ClauseError(reason + cure, offset) from None
        if len(places) > 1:
            return sql, itemgetter(*places)
        return sql, itemgetter(slice(places[0], places[0] + 1) if places else slice(0))

    def _renamed(self, parts: list[Token | str]) -> list[Token | str]:
        """A local table goes by its own name wherever a table can stand. A column of that name is left alone."""
        made, words = list(parts), [getattr(it, "word", it) for it in parts]
        tokens = [it if isinstance(it, Token) else Token("made", it, 0, 0) for it in parts]
        in_from = {it.first for it in mentions([Token("word", "SELECT", 0, tokens[0].depth), *tokens])}
        for at, part in enumerate(parts):
            is_table = at + 1 in in_from or words[at - 1] in ("INTO", "UPDATE") or words[at + 1 : at + 2] == ["."]
            if isinstance(part, Token) and is_name(part) and is_table and (name := match_name(part.name, self._tables)):
                made[at] = self._tables[name]
        return made


def _as_select(cursor: Cursor) -> Sequence[Token | str]:
    """The rows of an INSERT. The paper puts a SELECT in brackets, and a WHERE after VALUES."""
    if cursor.sees("( SELECT"):
        return [*cursor.inside().tokens, *cursor.tokens[cursor.at :]]
    rest = cursor.tokens[cursor.at :]
    if cursor.takes("VALUES") and cursor.sees("("):
        values = cursor.inside().tokens
        if cursor.sees("WHERE"):
            return ["SELECT", *values, *cursor.tokens[cursor.at :]]
    return rest
