"""The read_database box."""

import contextvars
import math
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from contextlib import closing, suppress
from dataclasses import replace
from typing import Annotated, TypeVar

import numpy as np
import pyarrow as pa

from workbench.core.base.errors import BoxError
from workbench.core.base.figures import count, listing
from workbench.core.base.state import UNSAVED, Field, stateful
from workbench.core.box.box import Batches, Ending, Occasion, Port, Site
from workbench.core.box.pacing import PacedParams, check_pace
from workbench.core.box.params import at_most_one, param
from workbench.core.box.roles import Connects, Interruptible, ReadsFiles, Recovers
from workbench.core.box.secrets import password_param
from workbench.core.box.source import Source
from workbench.core.rows.batch import Batch, Kind
from workbench.core.rows.columns import is_time, require, table_stream
from workbench.streams.conventions import digest
from workbench.streams.databases.following import (
    LEAST_KEPT,
    MOST_KEPT,
    NO_PAGE,
    ROW_BYTES,
    Follower,
    Page,
    Seen,
    row_digest,
)
from workbench.streams.databases.params import DatabaseParams, NeedsPostgres, url_param
from workbench.streams.databases.postgres import PASSWORD
from workbench.streams.databases.session import Lost, Record, Selection, Session
from workbench.streams.sources.reader import PREVIEW_ROWS

T = TypeVar("T")

CHECK_SECONDS = 8.0
_RETRY_SECONDS = 0.5


class ReadDatabaseParams(DatabaseParams, PacedParams):
    url: str = url_param("input file")
    password: str | None = password_param(PASSWORD)
    table: str | None = param(None, "The table or view to read.", null="the only one", role="offered")
    query: str | None = param(None, "A SELECT to read instead, in the database's own SQL.", null="none", lines=True)
    follow: str | None = param(
        None, "A column that grows, such as an id or a time, by which to wait for new rows.", null="no", role="offered"
    )
    time: str | None = param(None, "The column with each row's time.", null="guess", role="offered", rare=True)
    clock: bool = param(
        True, "Followed rows without dates go by their arrival, and windows of time close while none come.", rare=True
    )


@stateful("read database")
class ReadDatabase(NeedsPostgres, Connects, ReadsFiles, Recovers, Interruptible, Source[ReadDatabaseParams]):
    """Reads a table or a query from PostgreSQL or SQLite.

    With `follow` it goes on to read rows as they are added, each once, and reconnects by itself. PostgreSQL needs the
    `postgres` extra.
    """

    name = "read_database"
    family = "Sources"
    icon = "database-export-outline"
    params_model = ReadDatabaseParams
    outputs = (Port("rows", "The table's rows.", (Kind.ROWS, Kind.BASKETS)),)

    _position: Annotated[int, Field("rows")]
    _sum: Annotated[int, Field("digest")]
    """Of the rows given, in their order, unless they are followed."""
    _seen: Annotated[Seen, Field("seen")]
    _page: Annotated[Page, UNSAVED]
    """The records that are yet to be given. The following thread sets it, and then waits until they have been."""
    _rows: Annotated[pa.RecordBatch | None, UNSAVED]
    _given: Annotated[int, UNSAVED]
    _arrived: Annotated[float, UNSAVED]
    _heartbeat: Annotated[int, UNSAVED]

    def __init__(self, params: ReadDatabaseParams, site: Site) -> None:
        super().__init__(params, site)
        check_pace(params)
        at_most_one(params, "table", "query")
        self._database = database = params.database(site)
        self.live = params.follow is not None
        self.endless = self.live and params.seconds is None
        self.is_networked = database.file is None
        self.uses = [] if database.file else [*database.uses, f"reads from {database.address}"]
        self.reads = [database.file] if database.file else []
        self._position, self._sum, self._seen = 0, 0, Seen()
        self._page, self._rows, self._given, self._arrived = NO_PAGE, None, 0, 0.0
        self._heartbeat, self._has_new_readers = 0, False
        self._selection: Selection | None = None
        self._session: Session | None = None
        self._looking: Session | None = None
        self._first: pa.Table | None = None
        self._pages: Iterator[list[Record]] | None = None
        self._closing, self._is_taken = threading.Event(), threading.Event()
        self._thread: threading.Thread | None = None
        self._failure: Exception | None = None
        if database.file or site.may_connect == "any" or (site.may_connect == "local" and database.may_be_asked):
            self._describe()
        else:
            self.notes["columns"] = "It connects, and finds its columns, once the flow has leave to run."

    def _describe(self) -> None:
        seconds = CHECK_SECONDS if self.site.occasion.is_check or self.is_networked else None
        site = replace(self.site, occasion=replace(self.site.occasion, seconds=0))
        try:
            selection = self._within(seconds, lambda: self._selected(site)) if seconds else self._selected(self.site)
        except Lost as error:
            if not self.live:
                raise
            self.notes["columns"] = f"The columns are not known yet: {error}."
        else:
            self._announce(selection)

    def _within(self, seconds: float, work: Callable[[], T]) -> T:
        """A name may take any time to look up, and a server to answer."""

        def run() -> None:
            try:
                future.set_result(work())
            except BaseException as error:
                future.set_exception(error)

        future = Future[T]()
        threading.Thread(target=contextvars.copy_context().run, args=[run], name="database check", daemon=True).start()
        try:
            return future.result(seconds)
        except TimeoutError:
            self.interrupt()
            raise Lost(f"{self._database.address} gave no answer in {seconds:g} s", "url") from None

    def _selected(self, site: Site) -> Selection:
        params = self.params
        with closing(self._connect()) as session:
            table, self.choices["table"] = params.table, (tables := session.tables())
            if table is not None:
                session.require_table(table)
            elif params.query is None and len(tables) == 1:
                table = self.guesses["table"] = tables[0]
            elif params.query is None:
                raise BoxError(f"set query, or table{f' to one of {listing(tables)}' if tables else ''}", "table")
            return session.select(table, params.query and params.query.rstrip("; \t\r\n"), params.follow, site)

    @property
    def _site_in_run(self) -> Site:
        """Nobody waits to hear of a survey's progress any more."""
        return replace(self.site, occasion=Occasion(kept=self.site.occasion.kept))

    def _connect(self) -> Session:
        self._session = self._database.connect(writes=False)
        return self._session

    def _announce(self, selection: Selection) -> None:
        stream, column = table_stream(selection.schema, self.params.time), self.params.time
        require(replace(stream, name=self._database.address), [column] if column else [], "time")
        if column and not is_time(selection.schema.field(column).type):
            raise BoxError(f'column "{column}" cannot be the time, because it is not read as dates', "time")
        if self.live and self.params.clock and not any(map(is_time, selection.schema.types)):
            stream = replace(stream, hidden_time=pa.timestamp("us", "UTC"), by_arrival=True)
        self.choices |= dict.fromkeys(("follow", "time"), selection.schema.names)
        self.notes.pop("columns", None)
        self._selection, self.streams = selection, {"rows": stream}

    def first_rows(self) -> pa.Table | None:
        """A stranger's query is not run before it has leave."""
        if self._selection is None or self.live or (self.is_networked and self.site.may_connect != "any"):
            return None
        selection, is_check = self._selection, self.site.occasion.is_check

        def read() -> pa.Table:
            with closing(self._database.connect(writes=False)) as session:
                self._looking = session
                records = session.run(f"{selection.query} LIMIT {PREVIEW_ROWS}")
            return pa.Table.from_batches([selection.convert(records)[0]] if records else [], selection.schema)

        if self._first is None:
            self._first = self._within(CHECK_SECONDS, read) if is_check else read()
        return self._first

    @property
    def can_replay(self) -> bool:
        return True

    def beginning(self) -> list[str]:
        """The same table is taken to begin with the same rows."""
        return [digest(self._database.address, self.params.table, self.params.query)]

    def open(self) -> None:
        is_resuming = self.recovery is not None and self.recovery.is_resuming
        if self._selection is None and (is_resuming or not self.live):
            self._announce(self._selected(self._site_in_run))
        if not is_resuming:
            self.go_on()

    def go_on(self) -> None:
        if self.live:
            self.link = "connecting"
            self._thread = threading.Thread(target=self._follow, name="database follower", daemon=True)
            self._thread.start()
        elif self._position:
            self._pass_over()

    def _pass_over(self) -> None:
        """A table is read again from its start, and must begin as it did."""
        (wanted, expected), self._position, self._sum = (self._position, self._sum), 0, 0
        while self._position < wanted and self._turn_page():
            self._take(wanted - self._position)
        if (self._position, self._sum) != (wanted, expected):
            raise BoxError(f"its first {count(wanted, 'row')} are not those that it had read, in that order")

    def _turn_page(self) -> bool:
        """Whether there are records to give, of a selection that is not followed."""
        assert self._selection is not None
        if self._pages is None:
            self._pages = self._connect().pages(self._selection.query)
        if not self._page.records:
            self._page = Page(next(self._pages, []), None, None)
        return bool(self._page.records)

    def _follow(self) -> None:
        """This runs on a thread of its own."""
        try:
            while not self._closing.is_set():
                try:
                    self._follow_one_connection()
                except Lost as error:
                    self.link = "cut off; retrying" if self.link == "connected" else "no server; retrying"
                    self._say(f"{str(error)[0].upper()}{str(error)[1:]}.")
                    self._closing.wait(_RETRY_SECONDS)
        except Exception as error:
            self._failure = error
            self.wake()

    def _follow_one_connection(self) -> None:
        self._selection = self._selection or self._selected(self._site_in_run)
        self.wake()
        with closing(self._connect()) as session:
            follower = Follower(session, self._selection, str(self.params.follow), self._seen, self._say)
            self.link = "connected"
            self._say("")
            for page in follower.pages(self._closing):
                self._arrived = time.perf_counter()
                if page.records:
                    self._is_taken.clear()
                    self._page, self._heartbeat = page, 0
                    self.wake()
                    if not self._closing.is_set():
                        self._is_taken.wait()
                elif self.gives_heartbeats and self.params.clock:
                    self._heartbeat = time.time_ns() // 1000
                    self.wake()

    def _say(self, trouble: str) -> None:
        if trouble:
            self.notes["trouble"] = trouble
        else:
            self.notes.pop("trouble", None)

    def ready_at(self, now: float) -> float:
        if self._selection is not None and not self.streams:
            self._announce(self._selection)
            self._has_new_readers = self.recovery is not None
        if self._failure is not None:
            raise self._failure
        if not self.live:
            return 0.0
        is_ready = self._page.records or self._heartbeat
        return max(0.0, now - (time.perf_counter() - self._arrived)) if is_ready else math.inf

    def take_heartbeat(self) -> int:
        heartbeat, self._heartbeat = self._heartbeat, 0
        return heartbeat

    def read(self, limit: int) -> Batches | None:
        """Boxes that have just been built are saved before their first row, so that a resume can take that back."""
        if self._has_new_readers:
            self._has_new_readers, self.asks_for_checkpoint = False, True
            return {}
        if not (self._page.records if self.live else self._turn_page()):
            return {} if self.live else None
        assert self._selection is not None
        if self._rows is None:
            self._rows, misfits = self._selection.convert(self._page.records)
            for column in misfits:
                self.notes[f"misfits in {column}"] = f'Values that do not fit the type of "{column}" are missing.'
        rows = self._rows.slice(self._given, limit)
        times = np.full(len(rows), time.time_ns() // 1000) if self.streams["rows"].by_arrival else None
        batch = Batch(rows, np.arange(len(rows)) + self._position + 1, time=times)
        self._take(limit)
        return {"rows": batch}

    def _take(self, most: int) -> None:
        """Count the next records as given."""
        page = self._page
        records = page.records[self._given : self._given + most]
        self._position, self._given = self._position + len(records), self._given + len(records)
        if self.live:
            self._seen.add(records)
        elif self.recovery is not None:
            for record in records:
                self._sum = (3 * self._sum + row_digest(record)) % (2**61 - 1)
        if self._given == len(page.records):
            self._seen.forget(page.settled, LEAST_KEPT)
            self._seen.forget(page.spare, MOST_KEPT)
            self._page, self._rows, self._given = NO_PAGE, None, 0
            self._is_taken.set()

    def interrupt(self) -> None:
        for session in filter(None, (self._session, self._looking)):
            with suppress(Exception):  # it may have been closed just now
                session.interrupt()

    def close(self, ending: Ending) -> None:
        self._closing.set()
        self._is_taken.set()
        if self._thread is not None:
            self._thread.join(0.2)
            if self._thread.is_alive():
                self.interrupt()
            self.link = "closed"
        elif self._session is not None:
            self._session.close()

    def state_bytes(self) -> int:
        return self._seen.rows * ROW_BYTES

    def summary(self) -> str:
        return f"read {count(self._position, 'row')} from {self._database.address}"
