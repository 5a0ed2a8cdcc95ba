"""The statements of CSL and MMDL that make streams, as plain data. Names are not yet looked up."""

from dataclasses import dataclass, field
from typing import Any

from workbench.core.sql.tokens import ClauseError
from workbench.lang.cursor import Cursor, Tokens

Streams = str | list[str]


@dataclass(frozen=True)
class SelectQuery:
    tokens: Tokens
    columns: list[str] = field(default_factory=list)


@dataclass(frozen=True)
class RunQuery:
    """A RUN of a box, or of an instance's `task`.

    `exact` has the names that were in quotes, and `offsets` says where each stream is named.
    """

    what: str
    task: str
    on: Streams | dict[str, Streams] | None
    using: dict[str, Any]
    extra: dict[str, Any]
    exact: set[str]
    offset: int
    offsets: dict[str, int]


def read_using(cursor: Cursor, exact: set[str]) -> dict[str, Any]:
    """Read a USING clause. A threshold may be written with > or >=, as in the paper. Either means at least."""
    using: dict[str, Any] = {}
    if not cursor.takes("USING"):
        return using
    inner = cursor.inside() if cursor.sees("(") else cursor
    while inner or inner is cursor:
        offset, kind = inner.offset, inner.tokens[inner.at].kind if inner else ""
        if (name := inner.text() if kind == "text" else inner.name("the name of a parameter")) in using:
            raise ClauseError(f"{name} is set twice", offset)
        inner.expect("=", "> =", ">")
        using[name] = inner.value()
        if kind != "word":
            exact.add(name)
        if not inner.takes(",", "AND"):
            break
    if inner is not cursor:
        inner.done("a comma")
    return using


def read_query(cursor: Cursor) -> SelectQuery | RunQuery:
    if cursor.sees("SELECT", "WITH"):
        return SelectQuery(cursor.until(";"))
    if not cursor.takes("RUN"):
        cursor.fail("SELECT or RUN")
    offset, exact, offsets = cursor.offset, set[str](), dict[str, int]()

    def stream(cursor: Cursor, wanted: str = "the name of a stream") -> str:
        start, is_exact = cursor.offset, cursor and cursor.tokens[cursor.at].kind in ("quoted", "text")
        if cursor and cursor.tokens[cursor.at].kind == "text":
            name = cursor.text()
        else:
            name = cursor.name(wanted) + (f".{cursor.name()}" if cursor.takes(".") else "")
        if is_exact:
            exact.add(name)
        offsets.setdefault(name, start)
        return name

    def streams(cursor: Cursor) -> Streams:
        return cursor.inside("[").each(stream) if cursor.sees("[") else stream(cursor)

    def port(cursor: Cursor) -> tuple[str, Streams]:
        name = stream(cursor, "the name of a port")
        cursor.expect("=")
        return name, streams(cursor)

    what, on = stream(cursor, "the name of a box or a task"), None
    what, _, task = (
        (what, "", "") if what in exact and cursor.tokens[cursor.at - 2].text != "." else what.partition(".")
    )
    if cursor.takes("ON", "WITH"):
        on = dict(cursor.inside().each(port)) if cursor.sees("(") else streams(cursor)
    using, extra = read_using(cursor, exact), dict[str, Any]()
    if cursor.takes("KEEPING"):
        extra = cursor.value() if cursor.sees("{") else cursor.fail("{")
    return RunQuery(what, task, on, using, extra, exact, offset, offsets)
