"""The write_database box."""

import secrets
import time
from collections import Counter, deque
from collections.abc import Iterator
from contextlib import closing, suppress
from itertools import chain
from typing import Annotated

import numpy as np
import pyarrow as pa

from workbench.core.base.errors import BoxError
from workbench.core.base.figures import count
from workbench.core.base.state import UNSAVED, Field, stateful
from workbench.core.box.box import Batches, Box, Ending, Port, Site
from workbench.core.box.pacing import worker_param
from workbench.core.box.params import param
from workbench.core.box.roles import Connects, Delivers, Interruptible, Recovers, TakesAnyColumns, Ticks, WritesFiles
from workbench.core.box.secrets import password_param
from workbench.core.rows.columns import require
from workbench.streams.databases.params import DatabaseParams, NeedsPostgres, url_param
from workbench.streams.databases.postgres import PASSWORD
from workbench.streams.databases.session import PAGE_ROWS, Lost, Refused
from workbench.streams.databases.target import Target

MOST_HELD = 5 * PAGE_ROWS
_RETRY_SECONDS = 0.5
_CHECKPOINTS_UNDONE = 4
_MOST_REFUSED, _ROWS_PER_REFUSAL = 100, 10
"""A table that refuses more than so many rows, and more than one in so many, does not suit the stream."""


class WriteDatabaseParams(DatabaseParams):
    url: str = url_param("output file")
    password: str | None = password_param(PASSWORD)
    table: str | None = param(None, "The table to add rows to. It is made if need be.", null="the box's name")
    key: list[str] = param([], "Columns that tell a row. One that the table has already is updated.", role="column")
    timeout: float = param(
        60.0, "The run fails once it has been held up this long by the database.", unit="seconds", above=0, rare=True
    )
    worker: str | None = worker_param()


@stateful("write database")
class WriteDatabase(
    NeedsPostgres,
    Delivers,
    Connects,
    WritesFiles,
    Recovers,
    Ticks,
    Interruptible,
    TakesAnyColumns,
    Box[WriteDatabaseParams],
):
    """Adds rows to a table of PostgreSQL or SQLite, or updates them by a key.

    Rows from an endless or live source are committed as they come, and wait while the server is away. The same goes
    for any run with checkpoints, after which the table has each row exactly once. Otherwise the rows are committed
    together when the run is done. PostgreSQL needs the `postgres` extra.
    """

    name = "write_database"
    family = "Results"
    icon = "database-import-outline"
    params_model = WriteDatabaseParams
    inputs = (Port("rows", "Any stream."),)
    closes_first = True

    _run: Annotated[str, Field("run")]
    """This box's name in the journal."""
    _commits: Annotated[int, Field("commits")]
    _written: Annotated[int, Field("rows")]
    _held: Annotated[list[pa.RecordBatch], Field("held", schema=lambda box: box.site.inputs["rows"].schema)]
    _target: Annotated[Target | None, UNSAVED]
    _saved_at: Annotated[deque[int], UNSAVED]
    """The number of commits at each of the latest checkpoints. The journal keeps all that followed them."""
    _in_doubt: Annotated[tuple[int, int] | None, UNSAVED]
    """The id of a transaction whose commit was not answered, and its number of rows."""
    _must_undo: Annotated[bool, UNSAVED]
    _retry_at: Annotated[float, UNSAVED]
    _recently_refused: Annotated[float, UNSAVED]
    """Each row that is refused adds one, and the rows that are written wear it down."""

    def __init__(self, params: WriteDatabaseParams, site: Site) -> None:
        super().__init__(params, site)
        self._stream = stream = site.inputs["rows"]
        self._database = database = params.database(site)
        self.table = self._table = params.table or site.name
        if stream.schema.names:
            require(stream, params.key, "key")
        self._place = f'table "{self.table}" of {database.address}'
        self.is_networked = database.file is None
        self.uses = [] if database.file else [*database.uses, f"writes {self._place}"]
        self.writes = [database.file] if database.file else []
        self._run, self._commits, self._written, self._held = secrets.token_hex(8), 0, 0, []
        self._target, self._in_doubt, self._must_undo, self._retry_at = None, None, False, 0.0
        self._saved_at, self._recently_refused = deque(maxlen=_CHECKPOINTS_UNDONE), 0.0

    @classmethod
    def free_parameters(cls) -> set[str]:
        return {"timeout", "worker"}

    @property
    def _is_direct(self) -> bool:
        return self._stream.is_open_ended or self.recovery is not None

    @property
    def _journals(self) -> bool:
        """With a key, writing a row again does no harm."""
        return self.recovery is not None and not self.params.key

    def at_checkpoint(self, *, is_final: bool) -> None:
        self._try_writing()
        self._saved_at.append(self._commits)

    def open(self) -> None:
        self.link = "connecting"
        self._try_writing()

    def go_on(self) -> None:
        self._must_undo = self._journals
        self._try_writing()

    def extent(self) -> int | None:
        if self.params.key:
            return None
        with suppress(BoxError), closing(self._database.connect(writes=True)) as session:
            is_there = bool(session.columns_of(self._table))
            return session.run(f"SELECT count(*) FROM {session.name_of(self._table)}")[0][0] if is_there else 0
        return None

    def take_back(self, extent: int) -> None:
        if (self.extent() or 0) > extent:
            raise BoxError(
                f"earlier runs have added rows to {self._place}, which starting afresh would double. To write them "
                "anew, empty the table; to add to it, delete the folder of checkpoints",
                "table",
            )

    def process(self, arrived: Batches) -> Iterator[Batches]:
        if len(rows := arrived["rows"].rows):
            self._held.append(rows)
        if self._held_rows >= PAGE_ROWS or len(self._held) > 500:
            self._held = [pa.concat_batches(self._held)]
            yield from self._until(MOST_HELD)

    def tick(self, now: float) -> None:
        if self._is_direct:
            self._try_writing()

    def finish(self) -> Iterator[Batches]:
        return self._until(0)

    def interrupt(self) -> None:
        if (target := self._target) is not None:
            target.session.interrupt()

    def close(self, ending: Ending) -> None:
        try:
            if self._is_direct and ending not in (Ending.FAILED, Ending.SUSPENDED):
                self._retry_at = 0.0
                self._try_writing()
            if self._target is not None and ending is Ending.DONE and not self._is_direct:
                with self._target.session.transaction(self._run):
                    self._target.publish()
            elif self._written and not self._is_direct:
                self._written, self.notes["stopped"] = 0, f"The run did not finish, so {self._place} is as it was."
            elif self._target is not None and self._journals and ending is Ending.DONE:
                self._forget_journal(self._target)
        finally:
            self._disconnect("closed")

    @property
    def has_undelivered_rows(self) -> bool:
        return bool(self._held) or not self._is_direct

    def state_bytes(self) -> int:
        return sum(rows.nbytes for rows in self._held)

    def summary(self) -> str:
        waiting = f"; {self._held_rows:,} wait for it" if self._held and self._target is None else ""
        return f"wrote {count(self._written + (0 if waiting else self._held_rows), 'row')} to {self._place}{waiting}"

    @property
    def _held_rows(self) -> int:
        return sum(map(len, self._held))

    def _until(self, most_held: int) -> Iterator[Batches]:
        waited = 0.0
        self._try_writing()
        while self._held_rows > most_held or (self._must_undo and not most_held):
            if waited > self.params.timeout:
                raise BoxError(f"{count(self._held_rows, 'row')} could not be written. {self.notes['trouble']}")
            yield {}
            began = time.perf_counter()  # the run may have been paused meanwhile
            time.sleep(0.01)
            self._try_writing()
            waited += time.perf_counter() - began

    def _try_writing(self) -> None:
        """Write the rows that are held, if the database is there."""
        if time.perf_counter() < self._retry_at:
            return
        try:
            self._target = target = self._target or self._connect()
            if self._must_undo or self._in_doubt:
                with target.session.transaction(self._run):
                    self._catch_up(target)
                self._must_undo, self._in_doubt = False, None
            if self._held:
                self._write_held(target)
        except Lost as error:
            if not self._is_direct:
                raise
            self._disconnect("no server; retrying" if self._target is None else "cut off; retrying")
            self._retry_at = time.perf_counter() + _RETRY_SECONDS
            self.notes["trouble"] = f"{str(error)[0].upper()}{str(error)[1:]}."

    def _connect(self) -> Target:
        session = self._database.connect(writes=True)
        try:
            target = Target(session, self._table, self._stream.schema, self.params.key, journals=self._journals)
        except BoxError:
            session.close()
            raise
        self.link = "connected"
        self.notes.pop("trouble", None)
        return target

    def _disconnect(self, link: str) -> None:
        target, self._target, self.link = self._target, None, link
        if target is not None:
            target.session.close()

    def _write_held(self, target: Target) -> None:
        """On a stream without an end, one bad row must not stop all that follow it, at every restart."""
        rows = pa.concat_batches(self._held)
        try:
            self._write(target, rows)
        except Refused as error:
            if not self._stream.is_open_ended:
                raise
            self._in_doubt, room = None, _MOST_REFUSED - int(self._recently_refused) + len(rows) // _ROWS_PER_REFUSAL
            with target.session.transaction(self._run):
                places = target.refused_among(rows, room + 1)
            if not 0 < len(places) <= room:
                raise
            self.rejected += len(places)
            self._recently_refused += len(places)
            self.notes["refused"] = f"Left out {count(self.rejected, 'row')} that the table refused. {error}."
            rest = rows.take(np.delete(np.arange(len(rows)), places))
            self._held = [rest] if len(rest) else []
            if self._held:
                self._write(target, rest)
        self._recently_refused = max(0.0, self._recently_refused - len(rows) / _ROWS_PER_REFUSAL)

    def _write(self, target: Target, rows: pa.RecordBatch) -> None:
        with target.session.transaction(self._run):
            target.stage(rows)
            if self._journals:
                target.note(self._run, self._commits + 1)
            if len(self._saved_at) == _CHECKPOINTS_UNDONE and self._journals:
                target.forget(self._run, f"<= {self._saved_at[0]}")
            if self._is_direct:
                target.publish()
                self._in_doubt = target.session.transaction_id(), len(rows)
        self._in_doubt = None
        self._count(self._commits + 1, len(rows))

    def _count(self, commits: int, rows: int) -> None:
        """The first `rows` of those that are held have been written, or all of them if there are fewer."""
        rest = pa.concat_batches(self._held).slice(rows) if rows < self._held_rows else None
        self._commits, self._written = commits, self._written + rows
        self._held = [] if rest is None else [rest]

    def _catch_up(self, target: Target) -> None:
        """Deal with commits that this box does not know of: the last on a lost connection, or those of a killed run."""
        later = target.noted(self._run, self._commits) if self._journals else {}
        if self._must_undo and later and self.recovery and self.recovery.is_replayed:
            if min(later) > self._commits + 1:
                raise BoxError(f"{self._place} cannot be taken back to so early a checkpoint; start afresh")
            target.take_out(Counter(chain.from_iterable(later.values())))
            target.forget(self._run, f"> {self._commits}")
        elif later:
            self._count(max(later), sum(map(len, later.values())))
        elif self._in_doubt and not self._journals and target.session.has_committed(self._in_doubt[0]):
            self._count(self._commits + 1, self._in_doubt[1])
            self._in_doubt = None

    def _forget_journal(self, target: Target) -> None:
        """Checkpoints that last may yet be resumed from, if the input grows."""
        if self.recovery and not self.recovery.lasts:
            with suppress(Lost):
                target.forget(self._run, "> 0")
