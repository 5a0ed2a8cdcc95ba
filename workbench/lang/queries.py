"""The parts of a SELECT that are CSL's own. The rest is left to the SQL engine."""

from collections.abc import Iterator
from typing import NamedTuple

from workbench.core.rows.windows import MAX_WINDOW, Extent, in_months, span_of
from workbench.core.sql.tokens import ClauseError, Token
from workbench.lang.cursor import Cursor, Tokens, is_name

CLAUSES = ("SELECT", "FROM", "WHERE", "GROUP BY", "HAVING", "WINDOW", "QUALIFY", "ORDER BY", "LIMIT", "OFFSET")
SET_OPERATIONS = ("UNION", "INTERSECT", "EXCEPT")
_ENDS_FROM = {*(clause.split()[0] for clause in CLAUSES), *SET_OPERATIONS}
_NO_ALIAS = _ENDS_FROM | {
    *("JOIN", "LEFT", "RIGHT", "FULL", "INNER", "CROSS", "NATURAL", "ASOF", "SEMI", "ANTI", "POSITIONAL"),
    *("ON", "USING", "TABLESAMPLE", "MATCH_RECOGNIZE", "PIVOT", "UNPIVOT"),
}


class Mention(NamedTuple):
    """Tokens `first` to `stop` name a stream or table in a FROM."""

    name: str
    first: int
    stop: int
    alias: str | None


class Frame(NamedTuple):
    """The frame of an OVER clause. Without a `window` it has all rows so far. Without a `slide` every row reports."""

    window: Extent | None = None
    slide: Extent | None = None


def mentions(tokens: Tokens) -> Iterator[Mention]:
    clause: dict[int, str] = {}
    for at, token in enumerate(tokens):
        before = tokens[at - 1].word if at else ""
        if token.text == "(":  # what follows FROM or JOIN in brackets may be more joins
            clause[token.depth + 1] = "FROM" if before in ("FROM", "JOIN") and clause.get(token.depth) == "FROM" else ""
        elif token.word == "FROM" and before != "DISTINCT" and clause.get(token.depth) == "SELECT":
            clause[token.depth] = "FROM"
        elif token.word in _ENDS_FROM - {"FROM"} and before != ".":
            clause[token.depth] = token.word
        elif clause.get(token.depth) == "FROM" and before in ("FROM", "JOIN", ",", "(") and is_name(token):
            after = [*tokens[at + 1 : at + 5], *[Token("", "", 0, 0)] * 4]
            has_port = after[0].text == "." and is_name(after[1])
            name, after = (f"{token.name}.{after[1].name}", after[2:]) if has_port else (token.name, after)
            alias = after[1] if after[0].word == "AS" else after[0]
            if after[0].text != "(" and token.word != "LATERAL" and tokens[at - 2].word != "DISTINCT":
                has_alias = is_name(alias) and alias.word not in _NO_ALIAS
                yield Mention(name, at, at + (3 if has_port else 1), alias.name if has_alias else None)


def clauses(tokens: Tokens) -> dict[str, Tokens]:
    """The tokens of each clause of one plain SELECT."""
    cursor, found = Cursor(tokens), dict[str, Tokens]()
    while cursor:
        if (clause := cursor.expect(*(it for it in CLAUSES if it not in found))) == "SELECT":
            found[clause] = cursor.until(*CLAUSES)
            while found[clause] and found[clause][-1].word == "DISTINCT" and cursor.takes("FROM"):
                found[clause] = [*found[clause], tokens[cursor.at - 1], *cursor.until(*CLAUSES)]
        else:
            found[clause] = cursor.until(*CLAUSES[2:], *SET_OPERATIONS)
        if not found[clause]:
            cursor.fail(f"something after {clause}")
    return found


def read_window(cursor: Cursor) -> tuple[Tokens, str, Frame]:
    """What stands within OVER (…): the partition, any column of ORDER BY, and the frame."""
    keys = cursor.until("ORDER BY", "ROWS", "RANGE", "SLIDE") if cursor.takes("PARTITION BY") else ()
    if order := cursor.name("the stream's time column") if cursor.takes("ORDER BY") else "":
        cursor.takes("ASC")
    window = slide = None
    if unit := cursor.takes("ROWS", "RANGE"):
        is_between = cursor.takes("BETWEEN")
        offset, window = cursor.offset, None if cursor.takes("UNBOUNDED") else _extent(cursor, 0)
        says_rows = "ROWS" in (unit, cursor.tokens[cursor.at - 1].word)
        if window is not None and isinstance(window, int) != says_rows:
            raise ClauseError("write ROWS 9 PRECEDING for rows, or RANGE 9 MINUTES PRECEDING for time", offset)
        window = window + 1 if isinstance(window, int) else window
        cursor.expect("PRECEDING")
        if is_between:
            cursor.expect("AND CURRENT ROW")
    if cursor.takes("SLIDE"):
        slide = _extent(cursor, 1)
    cursor.done("ROWS, RANGE, SLIDE or )")
    return keys, order, Frame(window, slide)


def _extent(cursor: Cursor, least: int) -> Extent:
    offset, _ = cursor.offset, cursor.takes("INTERVAL")
    is_rows = type(value := cursor.value()) is int and least <= value < MAX_WINDOW
    if is_rows or (not in_months(value) and 1000 <= span_of(value) < 2**55):
        return value
    raise ClauseError(f"expected {least} to {MAX_WINDOW - 1:,} rows, or a duration such as 10 MINUTES", offset)
