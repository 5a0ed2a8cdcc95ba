"""Finding the new rows of a table by a column that grows, though rows may commit out of its order.

A row draws its id or time before it commits, so it may appear below rows that have been read. Those are therefore
remembered for as long as a transaction that was open when they were read still is, and the newest of them beyond that.
Whenever the table has another number of rows in that range than is remembered, the range is read again.
"""

import threading
import time
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from itertools import groupby
from operator import itemgetter
from typing import Annotated, NamedTuple

import xxhash

from workbench.core.base.errors import BoxError
from workbench.core.base.state import UNSAVED, Field, stateful
from workbench.core.sql.tokens import in_quotes
from workbench.streams.databases.session import PAGE_ROWS, Key, Record, Selection, Session, literal

LEAST_KEPT, MOST_KEPT = 2000, 200_000
ROW_BYTES = 200
PATIENCE = 2.0
"""How long rows wait for the transactions that are writing their table, so that they come in order."""

_POLL_SECONDS = 0.1
_REST = 4
"""After a look that finds nothing, it rests for this many times as long as that took."""


def row_digest(record: Record) -> int:
    return xxhash.xxh3_64_intdigest(repr(record).encode(errors="replace")) >> 1


@stateful("followed rows")
class Seen:
    """The digests of the rows that have been given, by their key, from the key `floor` on."""

    floor: Annotated[Key | None, Field("floor")]
    _digests: Annotated[dict[Key, list[int]], UNSAVED]
    rows: Annotated[int, UNSAVED]
    top: Annotated[Key | None, UNSAVED]

    def __init__(self) -> None:
        self.floor, self._digests, self.rows, self.top = None, {}, 0, None

    @property
    def _saved(self) -> Annotated[list[tuple[Key, int]], Field("rows")]:
        return [(key, digest) for key, digests in self._digests.items() for digest in digests]

    @_saved.setter
    def _saved(self, rows: list[tuple[Key, int]]) -> None:
        self._digests, self.rows, self.top = {}, 0, None
        self._add(rows)

    def add(self, records: Sequence[Record]) -> None:
        """Each record ends with its key."""
        self._add([(record[-1], row_digest(record)) for record in records])

    def _add(self, rows: list[tuple[Key, int]]) -> None:
        for key, digest in rows:
            self._digests.setdefault(key, []).append(digest)
        self.rows += len(rows)
        self.top = max((*(key for key, _ in rows), *(() if self.top is None else (self.top,))), default=None)

    def new_among(self, records: Sequence[Record]) -> Iterator[Record]:
        """`records` are all those of some keys, in order. A row that was only updated is not new."""
        for key, group in groupby(records, itemgetter(-1)):
            if key not in self._digests:
                yield from group
                continue
            rows, known = list(group), Counter(self._digests[key])
            more = len(rows) - known.total()
            for record in rows:
                known[digest := row_digest(record)] -= 1
                if known[digest] < 0 < more:
                    more -= 1
                    yield record

    def forget(self, below: Key | None, kept: int) -> None:
        """Forget the oldest keys, but not so many that under `kept` rows are left."""
        for key in sorted(self._digests) if below is not None and self.rows > 2 * kept else ():
            self.floor = key
            if not key < below or self.rows - len(self._digests[key]) < kept:  # type: ignore[operator]
                break
            self.rows -= len(self._digests.pop(key))


class Page(NamedTuple):
    """New records. After them, the keys below `settled` may be forgotten, and if need be those below `spare`."""

    records: list[Record]
    settled: Key | None
    spare: Key | None


NO_PAGE = Page([], None, None)


class Follower:
    """The looks that one connection takes. `seen` must have each page before the next is asked for.

    An empty page means that there is no row to wait for.
    """

    def __init__(
        self, session: Session, selection: Selection, column: str, seen: Seen, say: Callable[[str], object]
    ) -> None:
        self._session, self._selection, self._column = session, selection, f"q.{in_quotes(column)}"
        self._seen, self._say = seen, say
        self._settled: Key | None = None
        self._pending: tuple[Key, set[str]] | None = None
        """A key that will be settled when these transactions have ended."""
        self._overdue: set[str] = set()
        self._may_differ = True
        session.watch(selection)

    def pages(self, closing: threading.Event) -> Iterator[Page]:
        while not closing.is_set():
            began = time.perf_counter()
            if records := self._look(closing):
                is_written = bool(self._overdue)
                settled = None if self._settled is None else min(self._settled, records[-1][-1])
                yield Page(records, settled, None if is_written else records[-1][-1])
            else:
                if not self._overdue:
                    yield NO_PAGE
                closing.wait(max(_POLL_SECONDS, _REST * (time.perf_counter() - began)))

    def _look(self, closing: threading.Event) -> list[Record]:
        seen, session, (_, columns, source, _, key, _) = self._seen, self._session, self._selection
        column, newer = self._column, self._range(">", seen.top, None)
        page = f"SELECT {column} FROM {source} WHERE {newer} ORDER BY {column} LIMIT {PAGE_ROWS}"
        found = session.run(f"SELECT {key} FROM ({page}) q ORDER BY {column} DESC LIMIT 1")
        top = found[0][0] if found else seen.top
        if top is None:
            return []
        if found or self._pending or self._overdue:
            self._await_writers(top, closing)
        is_full = bool(self._overdue) and seen.rows > MOST_KEPT
        self._say("New rows wait for a transaction that is writing the table to end." if is_full else "")
        if seen.top is not None and not self._may_differ:
            counted = session.run(f"SELECT count(*) FROM {source} WHERE {self._range('>=', seen.floor, seen.top)}")
            self._may_differ = counted[0][0] != seen.rows
        top = seen.top if is_full else top
        if top == seen.top and not self._may_differ:
            return []
        wanted = self._range(">=", seen.floor, top) if self._may_differ else self._range(">", seen.top, top)
        records = session.run(f"SELECT {columns}, {key} FROM {source} WHERE {wanted} ORDER BY {column}")
        self._may_differ = False
        kinds = {isinstance(it, str) for it in (top, *(record[-1] for record in records))}
        if len(kinds) > 1 or isinstance(top, bytes):
            raise BoxError("the column that is followed must have only numbers, or only text", "follow")
        return list(seen.new_among(records))

    def _await_writers(self, top: Key, closing: threading.Event) -> None:
        """Any row below `top` that cannot be seen yet belongs to a transaction that is open now."""
        now, gives_up_at = self._session.open_transactions(), time.perf_counter() + PATIENCE
        self._pending = self._pending or (top, set(now))
        writers = {name for name, is_writing in now.items() if is_writing}
        while (writers - self._overdue) & now.keys() and time.perf_counter() < gives_up_at and not closing.wait(0.01):
            now = self._session.open_transactions()
        self._overdue = writers & now.keys()
        if not {"", *self._pending[1]} & now.keys():
            self._settled, self._pending = self._pending[0], None

    def _range(self, above: str, low: Key | None, high: Key | None) -> str:
        limits = ((above, low), ("<=", high))
        tests = [f"{self._column} {test} {literal(limit)}" for test, limit in limits if limit is not None]
        return " AND ".join(tests) or f"{self._column} IS NOT NULL"
