"""The source that gives a flow the caller's data."""

import math
import threading
from collections import deque
from collections.abc import Iterator, Mapping, Sequence, Sized
from contextlib import suppress
from itertools import chain, groupby
from typing import Annotated, Any, ClassVar

import pyarrow as pa

from workbench.api import tables
from workbench.api.bounded_queue import BoundedQueue
from workbench.api.tables import Piece
from workbench.core.base.errors import BoxError
from workbench.core.base.figures import count
from workbench.core.base.state import UNSAVED, Field, stateful
from workbench.core.box.box import Batches, Ending, Port, Site
from workbench.core.box.pacing import PacedParams, check_pace
from workbench.core.box.params import param
from workbench.core.box.roles import Recovers
from workbench.core.box.source import Source
from workbench.core.rows.batch import Stream, numbered
from workbench.core.rows.columns import is_number, is_time, require, table_stream, type_name, with_digits
from workbench.core.rows.timeline import never_falls
from workbench.streams.files.readings import Fingerprint

ROWS_AHEAD = 4096
_JOIN_SECONDS = 0.1


class FedData:
    """The caller's data. A table or a list serves many runs, and an iterator one. A refused run does not count."""

    def __init__(self, data: object, schema: pa.Schema | None, *, live: bool) -> None:
        self.live, self.is_chosen = live, schema is not None
        self.schema: pa.Schema | None = None
        self._data, self._chosen = data, schema
        self._is_once = isinstance(data, Iterator | pa.RecordBatchReader)
        self._is_spent = False
        self._pieces: Iterator[Piece] | None = None

    def prepare(self) -> None:
        """Learn the data's columns, which may mean waiting for its first rows. Without any, `schema` stays None."""
        if self._is_spent:
            raise BoxError("its iterator has been read by an earlier run; feed it another")
        if self._pieces is not None and self._is_once:
            return
        pieces, self._is_spent = tables.pieces_of(self._data), self._is_once
        if self._chosen is not None:
            self.schema = tables.plain_schema(self._chosen)
        else:
            is_listed = isinstance(self._data, Sequence) and all(isinstance(row, Mapping) for row in self._data)
            prefix = list(pieces) if is_listed else tables.prefix_of(pieces)
            self.schema, pieces = tables.schema_of(prefix) if prefix else None, chain(prefix, pieces)
        self._pieces, self._is_spent = pieces, False
        if self.schema is not None and self.can_be_looked_through:
            numbers = pa.schema(column for column in self.schema if is_number(column.type))
            with suppress(BoxError):  # the run will say in which row
                self.schema = with_digits(self.schema, self._parts(numbers))

    @property
    def can_be_looked_through(self) -> bool:
        """Only a table or a list can, before the run. A database's relation has a length too, but is a query."""
        return not self._is_once and isinstance(self._data, Sized) and not hasattr(self._data, "fetchall")

    def _parts(self, schema: pa.Schema) -> Iterator[pa.RecordBatch]:
        for is_row, pieces in groupby(tables.pieces_of(self._data), lambda piece: isinstance(piece, Mapping)):
            for rows in [list(pieces)] if is_row else pieces:
                yield tables.conformed(rows, schema, 0, is_chosen=True)

    def is_in_order(self, column: str) -> bool:
        if self.schema is None or not self.can_be_looked_through:
            return False
        try:
            return never_falls(self._parts(pa.schema([self.schema.field(column)])), column)
        except BoxError:  # the run will say in which row
            return False

    def digest_of(self, rows: int) -> str:
        """That of its first rows."""
        found = Fingerprint()
        with suppress(BoxError):  # the run will say in which row
            for part in self._parts(self.schema) if self.schema else ():
                found.add(part[: rows - found.records])
        return found.digest

    def pieces(self) -> Iterator[Piece]:
        assert self._pieces is not None
        pieces, self._pieces, self._is_spent = self._pieces, None, self._is_once
        return pieces


class FedParams(PacedParams):
    time: str | None = param(None, "The column that says when each row happened.", null="none", role="column")


@stateful("fed data")
class Fed(Recovers, Source[FedParams]):
    """The source of fed data. Its own thread reads a little ahead, since an iterator may wait for long.

    To a run that resumes the rows are new, unless they are a table that begins with those which the last run read.
    """

    params_model = FedParams
    outputs = (Port("rows", "The caller's rows."),)
    data: ClassVar[FedData]
    is_fed = True

    _sent: Annotated[int, Field("sent")]
    _earlier: Annotated[tuple[int, str], UNSAVED]
    """How many rows of its data the last run had read, and their digest."""
    _to_skip: Annotated[int, UNSAVED]
    _taken: Annotated[deque[Piece], UNSAVED]
    _error: Annotated[BaseException | None, UNSAVED]

    def __init__(self, params: FedParams, site: Site) -> None:
        super().__init__(params, site)
        check_pace(params)
        self.live = self.data.live
        self.endless = self.live and params.seconds is None
        if (schema := self.data.schema) is not None:
            stream = self.streams["rows"] = table_stream(schema, params.time)
            if params.time is not None:
                require(Stream(schema, name="the data"), [params.time], "time")
                if not is_time(given := stream.schema.field(params.time).type):
                    raise BoxError(f'column "{params.time}" is {type_name(given)}, and time needs dates', "time")
        self._ahead: BoundedQueue[Piece] = BoundedQueue(ROWS_AHEAD)
        self._taken, self._error = deque(), None
        self._thread: threading.Thread | None = None
        self._sent = self._to_skip = 0
        self._read, self._earlier = Fingerprint(), (0, "")

    @property
    def can_replay(self) -> bool:
        return not self.live and self.data.can_be_looked_through

    @property
    def _reading(self) -> Annotated[tuple[int, str], Field("reading")]:
        return self._earlier if self._to_skip else (self._read.records, self._read.digest)

    @_reading.setter
    def _reading(self, reading: tuple[int, str]) -> None:
        self._earlier = reading

    def go_on(self) -> None:
        rows, digest = self._earlier
        self.notes.pop("skipped", None)
        if self.can_replay and rows and self.data.digest_of(rows) == digest:
            self._to_skip = rows
            self.notes["skipped"] = f"{self.site.name} begins with the {count(rows, 'row')} that the last run read."

    def is_in_order(self, column: str) -> bool:
        return self.data.is_in_order(column)

    def open(self) -> None:
        self._thread = threading.Thread(target=self._pump, args=(self.data.pieces(),), name="feed", daemon=True)
        self._thread.start()

    def ready_at(self, now: float) -> float:
        return 0.0 if self._taken or self._ahead or self._ahead.is_closed else math.inf

    def read(self, limit: int) -> Batches | None:
        has_ended = self._ahead.is_closed
        taken = self._taken = self._taken or self._ahead.take()
        if not taken:
            if self._error is not None:
                raise data_fault(self._error)
            return None if has_ended else {}
        rows: Any = []
        while taken and len(rows) < limit and isinstance(taken[0], dict):
            rows.append(taken.popleft())
        if not rows:
            rows = taken.popleft()
            if len(rows) > limit:
                taken.appendleft(rows.slice(limit))
            rows = rows.slice(0, limit)
        rows = tables.conformed(rows, self.streams["rows"].schema, self._sent, is_chosen=self.data.is_chosen)
        if self.recovery is not None and self.can_replay:
            self._read.add(rows)
            rows, self._to_skip = rows[self._to_skip :], max(0, self._to_skip - len(rows))
        batch, self._sent = numbered(rows, self._sent), self._sent + len(rows)
        return {"rows": batch}

    def close(self, ending: Ending) -> None:
        self._ahead.close()
        if self._thread is not None:
            self._thread.join(_JOIN_SECONDS)

    def _pump(self, pieces: Iterator[Piece]) -> None:
        try:
            for piece in pieces:
                if self._ahead.put(piece, 1 if isinstance(piece, dict) else max(1, len(piece))):
                    self.wake()
                if self._ahead.is_closed:
                    return
        except BaseException as error:
            self._error = error
        self._ahead.close()
        self.wake()


def source_of(data: FedData) -> type[Fed]:
    return type("Fed", (Fed,), {"data": data})


def data_fault(error: BaseException) -> BoxError:
    if isinstance(error, BoxError):
        return error
    return BoxError(f"reading its data raised {type(error).__name__}: {error}")
