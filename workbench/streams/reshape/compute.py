"""The compute box."""

from dataclasses import replace
from typing import Self

import pyarrow as pa

from workbench.core.base.errors import BoxError
from workbench.core.box.box import Batches, Port, Site
from workbench.core.box.params import Params, param
from workbench.core.box.roles import KeepsOrder, ReadsColumns, Sheddable
from workbench.core.rows.batch import Kind, no_rows
from workbench.core.rows.columns import is_time, table_stream, type_name
from workbench.core.sql.bad_rows import REJECTED, REJECTIONS, reject
from workbench.core.sql.expressions import Expression, SqlBox
from workbench.streams.reading.values.arrow_types import plain_values


class ComputeParams(Params):
    column: str = param("computed", "The new column's name. One that has this name already is replaced.")
    formula: str = param("1", "A SQL expression, such as: price * quantity", role="sql", live=True)


class Compute(ReadsColumns, KeepsOrder, Sheddable, SqlBox[ComputeParams]):
    """Adds a column that is worked out from each row by a SQL expression.

    The dialect is DuckDB's: try `ln(price)`, `hour(time)` or `CASE WHEN age < 18 THEN 'child' ELSE 'adult' END`. The
    new column comes first, so the last column is still the default target. Numbers are floats, so to join one to text,
    write `'no. ' || id::BIGINT`. A row for which the expression fails, as a cast may, is rejected.
    """

    name = "compute"
    family = "Reshape"
    icon = "function-variant"
    params_model = ComputeParams
    inputs = (Port("rows", "Any stream."),)
    outputs = (Port("rows", "The new column and the input's."), REJECTED)
    sampled_port = "rows"

    def __init__(self, params: ComputeParams, site: Site) -> None:
        super().__init__(params, site)
        stream = site.inputs["rows"]
        if not params.column.strip():
            raise BoxError("the new column needs a name", "column")
        self._expression = Expression(params.formula, stream, "formula")
        self._place = stream.schema.get_field_index(params.column)
        self.columns_read = {"rows": self._expression.columns_read}
        self.columns_passed = {("rows", "rows"): list(map(self.column_behind, stream.schema.names))}
        schema = self._extended(none := no_rows(stream.schema), self._expression.evaluate(none)).schema
        time = stream.time if stream.time and is_time(schema.field(stream.time).type) else None
        is_plain = self._place >= 0 or stream.kind is Kind.ROWS
        plain = replace(table_stream(schema, time, stream.draws), bookkeeping=stream.bookkeeping)
        plain = replace(plain, hidden_time=stream.hidden_time) if stream.by_arrival else plain
        self.streams["rows"] = plain if is_plain else replace(stream, schema=schema, charted=())
        self.streams["rejected"] = REJECTIONS

    def retune(self, fresh: Self) -> None:
        super().retune(fresh)
        self._expression = fresh._expression

    def column_behind(self, column: str) -> str | None:
        return None if column == self.params.column else column

    def process(self, arrived: Batches) -> Batches:
        batch = arrived["rows"]
        values, faults = self._expression.attempt(batch.rows)
        made = batch.derived(self._extended(batch.rows, values))
        if faults is None:
            return {"rows": made}
        return {"rows": made.keep(~faults.is_bad), "rejected": reject(self, batch, faults)}

    def summary(self) -> str:
        return f'"{self.params.column}" is {type_name(self.streams["rows"].schema.field(self.params.column).type)}'

    def _extended(self, rows: pa.RecordBatch, values: pa.Array) -> pa.RecordBatch:
        values, name = plain_values(values), self.params.column
        return rows.add_column(0, name, values) if self._place < 0 else rows.set_column(self._place, name, values)
