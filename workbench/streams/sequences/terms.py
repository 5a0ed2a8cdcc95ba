"""The parts of conditions that see one row each. DuckDB works them out for a batch at a time."""

from typing import Literal

import numpy as np
import pyarrow as pa

from workbench.core.base.errors import BoxError
from workbench.core.base.kernels import Floats2
from workbench.core.rows.columns import is_number
from workbench.core.sql.expressions import Expression
from workbench.core.sql.tokens import in_quotes
from workbench.streams.sequences.references import Scope

MAX_TERMS = 200

_PLAIN = (pa.float64(), pa.string())

Sort = Literal["number", "big", "text", "time", "date", "interval", "null"]
"""What the interpreter's float stands for. True and false are numbers. A `big` one may be too large to be exact."""


class RowTerms:
    """Each term is a column of floats. Times and intervals are in microseconds."""

    def __init__(self, scope: Scope) -> None:
        self._scope = scope
        self._sorts: dict[str, Sort] = {}
        self._columns: dict[str, int] = {}
        self._fields: dict[str, list[str]] = {}
        self._plain: dict[int, str] = {}
        """The label of each that is just a cell, and needs no query."""
        self._queries: list[tuple[Expression, list[int]]] = []
        self.texts: list[int] = []
        """The columns that hold texts."""
        self.faults: list[str] = []
        """A reason for each row whose terms could not be worked out, and so are missing. The box empties it."""

    def __len__(self) -> int:
        return len(self._columns)

    def sort_of(self, sql: str, field: str) -> Sort:
        if sql not in self._sorts:
            self._sorts[sql] = _sort(self._scope.type_of(sql, field))
        return self._sorts[sql]

    def has_months(self, sql: str, field: str) -> bool:
        """Whether an interval is a constant whose length depends on the calendar."""
        months = Expression(
            f"datepart('year', {sql}) <> 0 OR datepart('month', {sql}) <> 0", self._scope.cell_stream, field
        )
        return bool(months.evaluate(pa.RecordBatch.from_pylist([{}], self._scope.cell_stream.schema))[0].as_py())

    def column(self, sql: str, field: str, *, exact: bool = False) -> int:
        """If `exact`, a big number is given as a text that sorts as it does."""
        sort = self.sort_of(sql, field)
        is_text = sort == "text" or (exact and sort == "big")
        labels = (cell.label for cell, kind in self._scope.cells.items() if kind in _PLAIN)
        plain = next((label for label in labels if in_quotes(label) == sql), None)
        if sort == "big" and exact:
            sql = f"lpad((({sql})::HUGEINT + {2**63})::VARCHAR, 20, '0')"
        elif not is_text:
            sql = f"epoch_us({sql})::DOUBLE" if sort in ("time", "date", "interval") else f"({sql})::DOUBLE"
        if sql not in self._columns:
            if len(self) == MAX_TERMS:
                raise BoxError(f"the conditions and aggregates have over {MAX_TERMS} different parts", field)
            if is_text:
                self.texts.append(len(self))
            self._columns[sql] = len(self)
            if plain is None:
                self._fields.setdefault(field, []).append(sql)
            else:
                self._plain[self._columns[sql]] = plain
        return self._columns[sql]

    def prepare(self) -> None:
        """Once all are known. There is a query for each parameter, so that an error can name it."""
        for field, terms in self._fields.items():
            together = ", ".join(f"t{number} := {sql}" for number, sql in enumerate(terms))
            query = Expression(f"struct_pack({together})", self._scope.cell_stream, field)
            self._queries.append((query, [self._columns[sql] for sql in terms]))

    def evaluate(self, cells: pa.RecordBatch) -> tuple[Floats2, dict[int, pa.Array]]:
        """The numbers, with a gap for each column of texts, and those texts."""
        results = {column: cells.column(label) for column, label in self._plain.items()}
        for query, columns in self._queries:
            found, faults = query.attempt(cells)
            results.update(zip(columns, found.flatten(), strict=True))
            self.faults += faults.reasons.to_pylist() if faults else []
        values, texts = np.empty((len(cells), len(self))), {column: results.pop(column) for column in self.texts}
        for column, numbers in results.items():
            values[:, column] = numbers.to_numpy(zero_copy_only=False)
        return values, texts


def _sort(kind: pa.DataType) -> Sort:
    if kind == pa.int64():
        return "big"
    if is_number(kind) or pa.types.is_decimal(kind) or pa.types.is_boolean(kind):
        return "number"
    if pa.types.is_timestamp(kind):
        return "time"
    sorts: dict[pa.DataType, Sort] = {
        pa.string(): "text",
        pa.date32(): "date",
        pa.month_day_nano_interval(): "interval",
        pa.null(): "null",
    }
    if kind not in sorts:
        raise BoxError("only numbers, texts, dates and times can be compared between the rows of a match")
    return sorts[kind]
