"""The three ways to run a query: row by row, over windows, and on the whole of a stream that ends."""

from collections.abc import Mapping, Sequence
from typing import Annotated

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from workbench.core.base.errors import BoxError
from workbench.core.base.state import UNSAVED, Field, after_restore, insist, stateful
from workbench.core.rows.batch import Batch, Stream, no_rows, numbered
from workbench.lang.cursor import joined
from workbench.lang.queries import clauses
from workbench.streams.sql.rewriting import STREAM, Bound
from workbench.streams.sql.statement import FIELD, Statement

AT = "__at"
_MOST_BYTES = 2_000_000_000


@stateful("query plan")
class QueryPlan:
    """A way to run a query. Its box renames the results, and gives it the tables, still empty, before `schema`."""

    statements: Sequence[Statement]
    nbytes = 0
    held_from: int | None = None
    notes: Mapping[str, str] = {}

    def give(self, tables: Mapping[str, pa.Table]) -> None:
        for statement in self.statements:
            statement.give(tables)

    def schema(self) -> pa.Schema:
        raise NotImplementedError

    def process(self, batch: Batch) -> Batch | None:
        raise NotImplementedError

    def finish(self) -> Batch | None:
        return None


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
        return self.process(numbered(no_rows(self._stream.schema), 0)).rows.schema

    def process(self, batch: Batch) -> Batch:
        (statement,) = self.statements
        statement.give({STREAM: batch.rows.append_column(AT, pa.array(np.arange(len(batch))))})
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


@stateful("whole stream plan")
class WholeStreamPlan(QueryPlan):
    _rows: Annotated[list[pa.RecordBatch], Field("rows", schema=lambda self: self._rows[0].schema)]
    """The first has no rows."""
    nbytes: Annotated[int, UNSAVED]

    def __init__(self, statement: Statement, stream: Stream) -> None:
        self.statements, self._rows, self.held_from = [statement], [no_rows(stream.schema)], 1

    @after_restore
    def _measure(self) -> None:
        insist(bool(self._rows), "rows")
        self.nbytes = sum(rows.nbytes for rows in self._rows)

    def schema(self) -> pa.Schema:
        return self._result().schema

    def process(self, batch: Batch) -> None:
        self._rows.append(pa.concat_batches([batch.rows]))
        self.nbytes += self._rows[-1].nbytes
        if self.nbytes > _MOST_BYTES:
            raise BoxError("it would hold over 2 GB until the stream ends; use OVER, or the aggregate box", FIELD)

    def finish(self) -> Batch:
        return numbered(self._result(), 0)

    def _result(self) -> pa.RecordBatch:
        self.statements[0].give({STREAM: pa.Table.from_batches(self._rows).combine_chunks()})
        return self.statements[0].run()
