"""From CSL to SQL that DuckDB can run on a batch."""

from collections.abc import Collection, Iterator, Mapping
from typing import NamedTuple

from workbench.core.base.errors import suggest
from workbench.core.rows.windows import span_of
from workbench.core.sql.tokens import ClauseError, Token, between_commas, in_quotes
from workbench.lang.cursor import Cursor, Tokens, is_name, joined, match_name
from workbench.lang.queries import Frame, mentions, read_window

STREAM = "__stream"


def made(text: str, like: Token) -> Token:
    return Token("made", f" {text} ", like.start, like.depth)


class Bound(NamedTuple):
    """A query that calls its stream STREAM, and each table by its port. `order` sorts a row's tuples."""

    tokens: Tokens
    alias: str
    ports: list[str]
    order: list[str]
    has_joins: bool


def bound(tokens: Tokens, tables: Mapping[str, str]) -> Bound:
    """Whatever name is not that of a table means the stream, so that its box can be renamed."""
    own = [it.name for it, *after in zip(tokens, tokens[1:], tokens[2:], strict=False) if _opens_cte(it, after)]
    parts, stream, alias, ports = list(tokens), "", "", list[str]()
    named = [it for it in mentions(tokens) if not match_name(it.name, own)]
    for it in reversed(named):
        table, known_as = match_name(it.name, tables), in_quotes(it.alias or tokens[it.stop - 1].name)
        if table is None and stream and stream.casefold() != it.name.casefold():
            fault = f'"{it.name}" and "{stream}" cannot both be the stream; wire one to tables{suggest(stream, tables)}'
            raise ClauseError(fault, tokens[it.first].start)
        stream, alias = (it.name, known_as) if table is None else (stream, alias)
        ports += [tables[table]] if table else []
        text = (STREAM if table is None else in_quotes(tables[table])) + ("" if it.alias else f" AS {known_as}")
        parts[it.first : it.stop] = [made(text, tokens[it.first])]
    if not stream:
        raise ClauseError("the query must read its stream, as in FROM rows", tokens[0].start if tokens else 0)
    order: list[str] = []
    return Bound(list(_verticalized(Cursor(parts), order)), alias, ports, order, len(named) > 1)


def _opens_cte(token: Token, after: list[Token]) -> bool:
    return is_name(token) and [it.word for it in after] == ["AS", "("]


def _verticalized(cursor: Cursor, order: list[str]) -> Iterator[Token]:
    while cursor:
        token = cursor.tokens[cursor.at]
        if not cursor.sees("TABLE ( VERTICALIZE"):
            cursor.at += 1
            yield token
            continue
        cursor.expect("TABLE")
        (call := cursor.inside()).expect("VERTICALIZE")
        values = between_commas(call.inside().tokens) or call.fail("values within verticalize()")
        call.done()
        cursor.takes("AS")
        alias, offset = in_quotes(cursor.name("a name for its tuples, as in AS t (col, val)")), cursor.offset
        if len(names := cursor.inside().each(Cursor.name) if cursor.sees("(") else ["col", "val"]) != 2:
            raise ClauseError("verticalize gives two columns: a value's place, and the value", offset)
        place, value = map(in_quotes, names)
        texts = ", ".join(f"CAST({joined(it)} AS VARCHAR)" for it in values)
        if token.depth == cursor.tokens[0].depth:
            order.append(f"{alias}.{place}")
        tuples = f"SELECT unnest(range(1, {len(values) + 1})) AS {place}, unnest([{texts}]) AS {value}"
        yield made(f"LATERAL ({tuples}) AS {alias}", token)


class Call(NamedTuple):
    """Of an aggregate, at tokens `first` to `stop` of an expression. It has a `frame` if it has OVER."""

    name: str
    arguments: list[Tokens]
    keys: list[str]
    order: str
    frame: Frame | None
    first: int
    stop: int
    offset: int

    @property
    def span(self) -> int:
        """In microseconds. With ORDER BY, as in standard SQL, a row that is exactly so much older is within it."""
        return span + bool(self.order) if self.frame and (span := span_of(self.frame.window)) else 0


def window_kinds(tokens: Tokens) -> set[str]:
    """Each OVER is "standard" if CSL cannot say it, is "bare" if it has no frame, and is otherwise a "stream" one."""
    kinds = set()
    for window in (Cursor(tokens[at + 1 :]) for at, token in enumerate(tokens) if token.word == "OVER"):
        words = {token.word for token in window.inside().tokens} if window.sees("(") else None
        if words is None or words & {"ORDER", "FOLLOWING"}:
            kinds.add("standard")
        else:
            kinds.add("stream" if words & {"PRECEDING", "SLIDE"} else "bare")
    return kinds


def calls(tokens: Tokens, aggregates: Collection[str]) -> Iterator[Call]:
    """Those of the flow's own `aggregates`, and any with OVER."""
    cursor = Cursor(tokens)
    while cursor:
        first, token = cursor.at, tokens[cursor.at]
        cursor.at += 1
        if not is_name(token) or not cursor.sees("("):
            continue
        own, arguments = match_name(token.name, aggregates), cursor.inside().tokens
        if cursor.sees("FILTER (") and any(it.word == "OVER" for it in tokens[cursor.at :]):
            raise ClauseError("a window cannot have FILTER; use CASE WHEN within the aggregate", cursor.offset)
        keys, order, frame = read_window(cursor.inside()) if cursor.takes("OVER") else ((), "", None)
        if own or frame:
            listed: list[Tokens] = list(between_commas(arguments))
            partition = list(map(joined, between_commas(keys)))
            yield Call(own or token.name.lower(), listed, partition, order, frame, first, cursor.at, token.start)
        else:
            cursor.at = first + 1
