"""The table box, and what the boxes that read tables share."""

from dataclasses import dataclass
from typing import Annotated, Any

import pyarrow as pa

from workbench.core.base.errors import BoxError
from workbench.core.base.figures import count
from workbench.core.base.state import Field, sizes, stateful
from workbench.core.box.box import Batches, Port, Site
from workbench.core.box.model_types import WITHIN
from workbench.core.box.params import Params, param
from workbench.core.box.source import Source
from workbench.core.rows.batch import Stream, numbered
from workbench.core.rows.columns import is_time, type_name
from workbench.core.sql.tokens import ClauseError
from workbench.lang.cursor import Cursor, located
from workbench.lang.tables import read_layout

TABLES = Port("tables", "Streams that end, each read in full first and known by its name.", required=False, many=True)


@dataclass(frozen=True)
class Keyed:
    key: tuple[str, ...]


def tables_at(site: Site) -> dict[str, str]:
    """The port of each table, by the name that SQL knows it by."""
    ports = [port for port in site.inputs if port.partition(" ")[0] == TABLES.name]
    for stream in (site.inputs[port] for port in ports if site.inputs[port].is_open_ended):
        raise BoxError(f"{stream.name} may never end, so it cannot be a table; to match two streams, use the join box")
    return {site.inputs[port].name.rpartition(WITHIN)[2]: port for port in ports}


class TableParams(Params):
    columns: str = param("name TEXT, amount REAL", "As in CREATE TABLE, perhaps with a PRIMARY KEY.")
    values: str = param("('tea', 2.5)", "Its rows, each in brackets, with commas between.")


@stateful("typed table")
class TypedTable(Source[TableParams]):
    """A small table that is typed into the flow, for queries and models to use.

    The types are TEXT, INT, REAL, BOOLEAN, DATE and TIMESTAMP. Write a date as text: '2024-01-31'.
    """

    name = "table"
    family = "Sources"
    icon = "table-edit"
    params_model = TableParams
    outputs = (Port("rows", "Its rows."),)

    _sent: Annotated[int, Field("sent", most="rows")]

    def __init__(self, params: TableParams, site: Site) -> None:
        super().__init__(params, site)
        field = "columns"
        try:
            schema, key = read_layout(Cursor.of(params.columns))
            field = "values"
            rows = Cursor.of(params.values).each(lambda cursor: _row(cursor, schema))
        except ClauseError as error:
            raise BoxError(f"{field}, {located(error, getattr(params, field))}", field) from None
        columns = [pa.array([row[at] for row in rows], it.type) for at, it in enumerate(schema)]
        self._rows, self._sent = pa.record_batch(columns, schema=schema), 0
        self.streams["rows"] = Stream(schema, about=Keyed(key) if key else None)

    @sizes
    def _sizes(self) -> dict[str, int]:
        return {"rows": len(self._rows)}

    def read(self, limit: int) -> Batches | None:
        batch = numbered(self._rows.slice(self._sent, limit), self._sent)
        self._sent += len(batch)
        return {"rows": batch} if len(batch) else None

    def summary(self) -> str:
        return count(len(self._rows), "row")


def _row(cursor: Cursor, schema: pa.Schema) -> list[Any]:
    offset, values = cursor.offset, cursor.inside().each(lambda it: (it.offset, it.value()))
    if len(values) != len(schema):
        raise ClauseError(f"this row has {count(len(values), 'value')} for {count(len(schema), 'column')}", offset)
    row = []
    for (offset, value), column in zip(values, schema, strict=True):
        try:
            given = pa.scalar(value, pa.string() if is_time(column.type) or column.type == pa.string() else None)
            row.append(given.cast(column.type))
        except (pa.ArrowException, OverflowError, TypeError):
            kind = "a whole number" if column.type == pa.int64() else type_name(column.type)
            raise ClauseError(f'"{column.name}" must be {kind}', offset) from None
    return row
