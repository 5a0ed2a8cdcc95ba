"""Keeping the clock, the machine's time zone and chance out of SQLite's statements."""

import sqlite3
from collections.abc import Sequence
from functools import partial

from workbench.core.sql.tokens import ClauseError, between_commas
from workbench.lang.cursor import Cursor, Tokens

_UNSTEADY = {"random", "randomblob", "current_time", "current_date", "current_timestamp", "total_changes"}
_TIME_AT = {"date": 0, "time": 0, "datetime": 0, "julianday": 0, "unixepoch": 0, "strftime": 1, "timediff": 0}
"""The functions of time, and the place of the argument without which each reads the clock."""
_CLOCK_WORDS = {"now", "localtime", "utc"}
_SUBSECONDS = {"subsec", "subsecond"}
"""As a time, each of these means now."""
_ROWS_ALONE = "the result must depend on the rows alone, not on the clock, the machine's time zone or chance"


class ClockGuard:
    """Stands before a connection's functions of time, since a row's own text may be 'now'.

    SQLite does not pass on why a call was refused, so that is left in `refusal`.
    """

    def __init__(self, connection: sqlite3.Connection) -> None:
        self.refusal = ""
        self._plain = sqlite3.connect(":memory:", check_same_thread=False)
        for name in _TIME_AT:
            connection.create_function(name, -1, partial(self._call, name), deterministic=True)

    def allows(self, function: str) -> bool:
        if function in _UNSTEADY:
            self.refusal = f"cannot use {function}: {_ROWS_ALONE}"
        return function not in _UNSTEADY

    def _call(self, name: str, *values: object) -> str | float | None:
        if _reads_clock(name, [it.decode("latin-1") if isinstance(it, bytes) else it for it in values]):
            self.refusal = f"cannot use {name}({', '.join(map(repr, values))[:60]}): {_ROWS_ALONE}"
            raise ValueError(self.refusal)
        return self._plain.execute(f"SELECT {name}({', '.join('?' * len(values))})", values).fetchone()[0]


def refuse_clock(tokens: Tokens) -> None:
    """Refuse the calls that plainly read the clock, before any row has come. Raises ClauseError."""
    for at, call in enumerate(tokens):
        if (name := call.text.lower()) in _TIME_AT and (cursor := Cursor(tokens[at + 1 :])).sees("("):
            arguments = between_commas(cursor.inside().tokens)
            texts = [it[0].text[1:-1] if len(it) == 1 and it[0].kind == "text" else None for it in arguments]
            if _reads_clock(name, texts):
                raise ClauseError(f"cannot use this {name}(): {_ROWS_ALONE}", call.start)


def _reads_clock(name: str, values: Sequence[object]) -> bool:
    words = [it.lower() if isinstance(it, str) else None for it in values[_TIME_AT[name] :]]
    times = words if name == "timediff" else words[:1]
    return not words or not _CLOCK_WORDS.isdisjoint(words) or not _SUBSECONDS.isdisjoint(times)
