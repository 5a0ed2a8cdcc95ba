"""Running a query on the whole of a stream that ends, in memory that does not grow with the stream."""

import math
import time
from collections.abc import Iterator
from contextlib import ExitStack, closing, suppress
from itertools import chain
from typing import Annotated

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from workbench.core.base.errors import BoxError
from workbench.core.base.state import UNSAVED, Field, after_restore, insist, stateful
from workbench.core.history.held_rows import NONE_HELD, HeldRows
from workbench.core.history.scratch import Scratch
from workbench.core.history.spill import MAX_SPILL_BYTES
from workbench.core.rows.batch import Batch, Stream, no_rows, numbered
from workbench.core.sql.bad_rows import BadValue, Faults
from workbench.core.sql.databases import new_database
from workbench.streams.sql.plans import BadRows, QueryPlan
from workbench.streams.sql.rewriting import STREAM
from workbench.streams.sql.statement import OutOfMemory, Statement

_CHUNK_ROWS = 16_384
"""DuckDB is given chunks of this size whatever the batches were, since its sums and samples may depend on them."""
_MEMORY_LIMITS = (256_000_000, 1_000_000_000, 4_000_000_000)
"""DuckDB sorts, groups and joins on disk within the first. It cannot do that for aggregates such as `list`."""
_ROWS_SHOWN = 2000
_UNREADABLE = "(convert|parse) string|field format|field value out of range|Malformed JSON|with value '"
_REST = 9
"""The answer so far is worked out again only after this many times as long as it took."""


class _HeldTable:
    """Held rows as a table that DuckDB can scan any number of times."""

    def __init__(self, held: HeldRows, schema: pa.Schema, *newest: pa.RecordBatch) -> None:
        self._held, self.schema, self._newest = held, schema, [rows.select(schema.names) for rows in newest]

    def __arrow_c_stream__(self, requested_schema: object = None) -> object:
        chunks = (it.rows.slice(at, _CHUNK_ROWS) for it in self._held for at in range(0, len(it), _CHUNK_ROWS))
        return pa.RecordBatchReader.from_batches(self.schema, chain(chunks, self._newest)).__arrow_c_stream__(
            requested_schema
        )


@stateful("whole stream plan", version=2, upgrade=lambda fields, _: fields | {"held": NONE_HELD})
class WholeStreamPlan(QueryPlan):
    """It holds the columns that the query may use, on disk, and gives the result a chunk at a time."""

    _held: Annotated[HeldRows, Field("held")]
    _rows: Annotated[list[pa.RecordBatch], Field("rows", schema=lambda self: self._rows[0].schema)]
    """The rows that do not fill a chunk yet, with all their columns. The first batch has none."""
    _waiting: Annotated[int, UNSAVED]
    _shown: Annotated[tuple[pa.RecordBatch | None, int, float], UNSAVED]
    """The answer so far, how many rows it is of, and when it may next be worked out."""

    def __init__(self, statement: Statement, stream: Stream) -> None:
        self.statements = [statement, Statement(statement.text)]  # the second gives the answer so far
        self._rows, self.held_from, self._shown = [no_rows(stream.schema)], 1, (None, 0, 0.0)
        self._schema = pa.schema(map(stream.schema.field, statement.columns_used(stream.schema.names)))
        self._held, self._waiting = HeldRows(Stream(self._schema)), 0
        self._resources = ExitStack()
        statement.give({STREAM: self._rows[0]})

    @after_restore
    def _count(self) -> None:
        insist(bool(self._rows), "rows")
        self._waiting = sum(map(len, self._rows))

    @property
    def nbytes(self) -> int:  # type: ignore[override]
        return self._held.nbytes + sum(rows.get_total_buffer_size() for rows in self._rows)

    def schema(self) -> pa.Schema:
        return self.statements[0].run().schema

    def process(self, batch: Batch) -> None:
        self._waiting += len(batch)
        if self._waiting < _CHUNK_ROWS:
            self._rows.append(pa.concat_batches([batch.rows]))  # a slice would keep its parent alive
        else:
            self._rows.append(batch.rows)
            self._hold(self._waiting - self._waiting % _CHUNK_ROWS)

    def so_far(self) -> pa.RecordBatch | None:
        """The start of the answer for the rows so far. A query that fails on them keeps the answer that it had."""
        shown, covered, due = self._shown
        if (rows := self._held.rows + self._waiting) > covered and (began := time.perf_counter()) >= due:
            self.statements[1].give({STREAM: _HeldTable(self._held, self._schema, *self._rows)})
            with suppress(BoxError), ExitStack() as stack:
                stack.callback((scratch := Scratch()).remove)
                database = stack.enter_context(closing(new_database(_MEMORY_LIMITS[0], scratch.folder, 0)))
                shown = next(self.statements[1].stream_from(database, _ROWS_SHOWN), None)
            self._shown = shown, rows, began + (1 + _REST) * (time.perf_counter() - began)
        return shown

    def finish(self) -> Iterator[Batch | BadRows]:
        self._hold(self._waiting)
        self._shown, given = (None, 0, math.inf), 0
        try:
            for batch in self._results():
                yield batch
                given += len(batch)
        except BadValue:
            yield from self._sift()
            yield from (batch.split(given + 1)[1] for batch in self._results())
        self.close()

    def _sift(self) -> Iterator[BadRows]:
        """Take out the rows with text that cannot be read. Any other fault of a row alone may not be the whole's."""
        sound = HeldRows(Stream(self._schema))
        self._resources.callback(sound.clear)
        for held in self._held.drain():
            for chunk in (held.part(at, at + _CHUNK_ROWS) for at in range(0, len(held), _CHUNK_ROWS)):
                is_bad, reasons, texts = self.statements[1].faults_in(STREAM, chunk.rows)
                is_text = pc.match_substring_regex(reasons, _UNREADABLE)
                is_bad = np.isin(np.arange(len(chunk)), np.flatnonzero(is_bad)[np.asarray(is_text)])
                sound.add(chunk.keep(~is_bad))
                yield BadRows(chunk, Faults(is_bad, reasons.filter(is_text), texts.filter(is_text)))
        self._held = sound

    def _results(self) -> Iterator[Batch]:
        statement, given = self.statements[0], 0
        statement.give({STREAM: _HeldTable(self._held, self._schema)})
        self._resources.callback((scratch := Scratch()).remove)
        for limit in _MEMORY_LIMITS:
            database = self._resources.enter_context(closing(new_database(limit, scratch.folder, MAX_SPILL_BYTES)))
            try:
                for rows in statement.stream_from(database, _CHUNK_ROWS):
                    yield numbered(rows, given)
                    given += len(rows)
                break
            except OutOfMemory:
                if given or limit == _MEMORY_LIMITS[-1]:
                    raise
                database.close()

    def close(self) -> None:
        self._resources.close()
        self._held.clear()

    def _hold(self, rows: int) -> None:
        waiting = pa.Table.from_batches(self._rows)
        if rows:
            chunks = pa.concat_batches(waiting.select(self._schema.names).slice(0, rows).to_batches())
            self._held.add(numbered(chunks, self._held.rows))
        self._rows[1:] = [pa.concat_batches([self._rows[0], *waiting.slice(rows).to_batches()])]
        self._waiting -= rows
