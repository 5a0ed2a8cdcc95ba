"""The union box."""

from dataclasses import replace
from typing import Annotated, Literal

import pyarrow as pa

from workbench.core.base.errors import BoxError
from workbench.core.base.figures import count, listing
from workbench.core.base.state import Field, stateful
from workbench.core.box.box import Batches, Box, Order, Port, Site
from workbench.core.box.params import Params, param, quiet_param, sort_param
from workbench.core.box.roles import KeepsOrder, NumbersRows, ReadsColumns
from workbench.core.rows.batch import Batch, Kind, Stream, by_position
from workbench.core.rows.columns import EXACT_LIMIT, is_blank, is_number, is_time, table_stream, text_scalar, type_name


class UnionParams(Params):
    order: Literal["row", "time", "in_turn", "arrival"] | None = param(
        None, "By row number, by time, all of each input in turn, or as they come.", null="what suits the inputs"
    )
    wait_for_quiet: bool = quiet_param()
    origin: str | None = param(None, "Adds a column of this name with each row's stream.", null="no such column")
    sort_by_time: bool = sort_param()


@stateful("union")
class Union(ReadsColumns, KeepsOrder, NumbersRows, Box[UnionParams]):
    """Merges several streams into one.

    Columns are matched by name, and one that a stream lacks is missing in its rows. By default, streams of one source
    keep its order, streams with time columns merge by time, live ones by arrival, and others by row number. In any
    order but `row`, the rows are numbered afresh. A live input that has no rows to give is not waited for.
    """

    name = "union"
    family = "Reshape"
    icon = "call-merge"
    params_model = UnionParams
    inputs = (
        Port(
            "rows",
            "Any number of streams.",
            tuple(k for k in Kind if k is not Kind.VERTICAL),
            many=True,
            hint="; join them before verticalize",
        ),
    )
    outputs = (Port("rows", "All their rows.", (Kind.ROWS, Kind.BASKETS)),)

    _rows: Annotated[int, Field("rows")]

    def __init__(self, params: UnionParams, site: Site) -> None:
        super().__init__(params, site)
        streams = list(site.inputs.values())
        self._by = by = params.order or site.usual_order()
        self.guesses["order"] = by
        if by == "time" and (untimed := [stream.name for stream in streams if stream.time is None]):
            raise BoxError(f"{untimed[0]} has no time column; set time on its source", "order")
        if by == "in_turn" and (endless := [stream.name for stream in streams[:-1] if stream.endless]):
            raise BoxError(f"{endless[0]} never ends, so the streams after it would never have their turn", "order")
        waits = params.order or (params.wait_for_quiet and by == "time")
        if waits and by != "arrival" and not site.has_one_source and any(stream.live for stream in streams):
            self.notes["order"] = "To keep the order, rows wait for the quietest input. For no wait, leave order unset."
        times = {port: stream.time for port, stream in site.inputs.items()}
        self.order = Order("port" if by == "in_turn" else by, tuple(site.inputs), times)
        self.renumbers = by != "row"
        names = list(dict.fromkeys(name for stream in streams for name in stream.schema.names))
        if params.origin in names:
            raise BoxError(f'there is a column "{params.origin}" already', "origin")
        if uneven := [name for name in names if any(name not in stream.schema.names for stream in streams)]:
            self.notes["uneven"] = f"Not in every stream, so missing in some rows: {listing(uneven)}."
        self._fields = [_common(name, streams) for name in names]
        schema = pa.schema([*([pa.field(params.origin, pa.string())] if params.origin else []), *self._fields])
        time = streams[0].time if len(set(times.values())) == 1 else None
        joined = table_stream(schema, time, max(stream.draws for stream in streams))
        if all(stream.by_arrival for stream in streams):
            joined = replace(joined, hidden_time=streams[0].hidden_time)
        self.streams["rows"] = replace(joined, bookkeeping=tuple({name: 0 for s in streams for name in s.bookkeeping}))
        self.sorted_by = time if by == "time" and params.sort_by_time else None
        self.columns_read = dict.fromkeys(site.inputs, ())
        self.columns_passed = {("rows", port): names for port in site.inputs}
        self._rows = 0

    def column_behind(self, column: str) -> str | None:
        return column if len(self.site.inputs) == 1 else None

    def process(self, arrived: Batches) -> Batches:
        batches = [self._conformed(port, arrived[port]) for port in self.site.inputs if port in arrived]
        batch = by_position(batches) if len(batches) > 1 else batches[0]
        self._rows += len(batch)
        return {"rows": batch.numbered_after(self._rows - len(batch)) if self.renumbers else batch}

    def held_from(self, output: str) -> int | None:
        return self._rows + 1 if self.renumbers else None

    def summary(self) -> str:
        return f"joined {count(self._rows, 'row')} {'in turn' if self._by == 'in_turn' else f'by {self._by}'}"

    def _conformed(self, port: str, batch: Batch) -> Batch:
        source, rows = self.site.inputs[port].name, batch.rows
        arrays = [pa.repeat(text_scalar(source), len(rows))] if self.params.origin else []
        for column in self._fields:
            values = rows.column(column.name) if column.name in rows.schema.names else pa.nulls(len(rows))
            try:
                arrays.append(values.cast(column.type))
            except pa.ArrowException as error:
                hint = f" Whole numbers from {EXACT_LIMIT:,} on must be text." if is_number(values.type) else ""
                raise BoxError(f'column "{column.name}" of {source} does not fit the others: {error}.{hint}') from None
        stream = self.streams["rows"]
        time = None if stream.hidden_time is None else batch.time
        return replace(batch.part(0), rows=pa.record_batch(arrays, schema=stream.schema), time=time)


def _common(name: str, streams: list[Stream]) -> pa.Field:
    fields = {stream.name: stream.schema.field(name) for stream in streams if name in stream.schema.names}
    types = {source: column.type for source, column in fields.items() if not is_blank(column)}
    distinct = set(types.values())
    if len(distinct) <= 1:
        return fields[next(iter(types or fields))]
    if all(map(is_number, distinct)):
        return pa.field(name, pa.float64())
    zones = {getattr(each, "tz", None) for each in distinct}
    if all(map(is_time, distinct)) and (zones == {None} or None not in zones):
        return pa.field(name, pa.timestamp("us", None if None in zones else "UTC"))
    kinds = " but ".join({each: f"{type_name(each)} in {source}" for source, each in types.items()}.values())
    cure = "set timezone on the sources" if all(map(is_time, distinct)) else "retype it with select"
    raise BoxError(f'column "{name}" is {kinds}; {cure}')
