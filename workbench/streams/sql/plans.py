"""What the ways to run a query share, and the simplest of them: row by row."""

from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from workbench.core.base.state import stateful
from workbench.core.rows.batch import Batch, Stream, no_rows, numbered
from workbench.core.sql.bad_rows import Faults
from workbench.lang.cursor import joined
from workbench.lang.queries import clauses
from workbench.streams.sql.rewriting import STREAM, Bound
from workbench.streams.sql.statement import Statement

AT = "__at"


class BadRows(NamedTuple):
    """Rows that a plan has found to be bad only after it had taken them."""

    batch: Batch
    faults: Faults


def _with_places(batch: Batch) -> pa.RecordBatch:
    return batch.rows.append_column(AT, pa.array(np.arange(len(batch))))


@stateful("query plan")
class QueryPlan:
    """A way to run a query. Its box renames the results, and gives it the tables, still empty, before `schema`."""

    statements: Sequence[Statement]
    nbytes = 0
    wants_heartbeats = False
    held_from: int | None = None
    notes: Mapping[str, str] = {}

    def give(self, tables: Mapping[str, pa.RecordBatch]) -> None:
        for statement in self.statements:
            statement.give(tables)

    def schema(self) -> pa.Schema:
        raise NotImplementedError

    def select(self, batch: Batch) -> Batch:
        """The part of the work that reads the tables, and keeps no state. It may raise BadValue."""
        return batch

    def faults_in(self, batch: Batch) -> Faults:
        """The rows for which `select` does that."""
        return self.statements[0].faults_in(STREAM, _with_places(batch), but_for=AT)

    def process(self, batch: Batch) -> Batch | None:
        """The rest of the work, on some of the rows that `select` gave."""
        return batch

    def hear(self, stamp: int) -> Batch | None:
        """The results that a heartbeat completes, if it `wants_heartbeats`."""
        return None

    def finish(self) -> Iterator[Batch | BadRows]:
        return iter(())

    def close(self) -> None:
        """Free what is on disk."""


class RowByRowPlan(QueryPlan):
    """`select` stands in for the query's own list, and the clauses after WHERE are left out."""

    def __init__(self, query: Bound, stream: Stream, select: str = "") -> None:
        parts, self._stream, self._has_joins = clauses(query.tokens), stream, query.has_joins
        self._order = [AT, *(f"{AT}{at}" for at in range(len(query.order)))]
        order = (f"{it} AS {name}" for it, name in zip((f"{query.alias}.{AT}", *query.order), self._order, strict=True))
        rest = " ".join(f"{clause} {joined(parts[clause])}" for clause in ("FROM", "WHERE") if clause in parts)
        self._hidden = slice(-len(self._order), None)
        self.statements = [Statement(f"SELECT {select or joined(parts['SELECT'])}, {', '.join(order)} {rest}")]

    def schema(self) -> pa.Schema:
        return self.select(numbered(no_rows(self._stream.schema), 0)).rows.schema

    def select(self, batch: Batch) -> Batch:
        (statement,) = self.statements
        statement.give({STREAM: _with_places(batch)})
        found = statement.run()
        keys, names = found.columns[self._hidden], found.schema.names[: -len(self._order)]
        rows = found.select([at for at, name in enumerate(names) if not name.startswith(AT)])
        origins = keys[0].to_numpy()
        if not (np.diff(origins) > 0).all():  # a join gives a row's matches in an order of its own
            keys += [it for it in rows.columns if self._has_joins and not pa.types.is_list(it.type)]
            names = list(map(str, range(len(keys))))
            order = pc.sort_indices(pa.record_batch(keys, names=names), [(name, "ascending") for name in names])
            rows, origins = rows.take(order), origins[order.to_numpy()]
        return batch.derived(rows, origins)
