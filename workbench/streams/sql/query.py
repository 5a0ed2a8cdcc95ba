"""The sql box."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from itertools import chain, pairwise
from typing import Annotated, ClassVar, Literal

import pyarrow as pa

from workbench.core.base.errors import BoxError
from workbench.core.base.figures import listing
from workbench.core.base.state import UNSAVED, Field, after_restore, insist, stateful
from workbench.core.box.box import Batches, Ending, Order, Output, Port, Site, in_steps
from workbench.core.box.params import LastWindow, Params, last_window_param, param, sort_param
from workbench.core.box.roles import (
    AnswersOnce,
    GoesByTime,
    HearsHeartbeats,
    Interruptible,
    KeepsOrder,
    NumbersRows,
    ReadsColumns,
)
from workbench.core.box.views import Table, View
from workbench.core.rows.batch import Batch, Kind, Stream, no_rows
from workbench.core.rows.columns import table_stream
from workbench.core.rows.timeline import time_column, time_type, with_hidden_time
from workbench.core.sql.bad_rows import REJECTED, REJECTIONS, BadValue, reject
from workbench.core.sql.expressions import SqlBox
from workbench.core.sql.tokens import ClauseError, between_commas, in_quotes
from workbench.lang.aggregates import AggregateDefinition, parse_aggregate
from workbench.lang.cursor import Cursor, Tokens, joined, located
from workbench.lang.queries import clauses
from workbench.streams.sql.database import AggregateDatabase
from workbench.streams.sql.features import WIDEST_FRAME
from workbench.streams.sql.gathering import NONE_GATHERED, GatheredBatches
from workbench.streams.sql.plans import BadRows, QueryPlan, RowByRowPlan
from workbench.streams.sql.rewriting import STREAM, Bound, bound, calls, window_kinds
from workbench.streams.sql.statement import FIELD, Statement
from workbench.streams.sql.table import TABLES, tables_at
from workbench.streams.sql.whole_stream import WholeStreamPlan
from workbench.streams.sql.windowed import WindowedPlan, waits_for_ever

STATEMENT_COST, _ROW_COST = 4000, 300


def parsed(aggregates: Mapping[str, str]) -> dict[str, AggregateDefinition]:
    found = {}
    for name, text in aggregates.items():
        try:
            found[name] = parse_aggregate(text)
        except ClauseError as error:
            raise BoxError(f"in the aggregate {name}, {located(error, text)}") from None
    return found


def results_stream(schema: pa.Schema, of: str, after: Stream) -> Stream:
    """Rows with a prediction and an actual can be scored."""
    is_scored = {"prediction", "actual"} <= set(schema.names)
    stream = Stream(schema, Kind.PREDICTIONS, of=of) if is_scored else table_stream(schema)
    return replace(stream, hidden_time=time_type(after), draws=after.draws)


def _select_list(query: Bound) -> list[Tokens]:
    try:
        return [item for item in between_commas(clauses(query.tokens)["SELECT"]) if item]
    except ClauseError:
        return []


class SqlParams(Params):
    query: str = param("SELECT * FROM rows", "One SELECT, in CSL.", role="sql", lines=True)
    columns: list[str] = param([], "New names for its columns, in order.", rare=True)
    frameless: Literal["all rows", "rows so far"] = param(
        "all rows", "What an OVER without a frame covers, if the input ends. Otherwise it is those so far.", rare=True
    )
    last_window: LastWindow = last_window_param()
    sort_by_time: bool = sort_param()


@stateful("sql", version=2, upgrade=lambda fields, _: fields | {"gathered": NONE_GATHERED})
class Sql(
    ReadsColumns, AnswersOnce, GoesByTime, HearsHeartbeats, KeepsOrder, NumbersRows, Interruptible, SqlBox[SqlParams]
):
    """Runs a continuous query: SELECT with WHERE, joins to tables, and windows.

    The dialect is DuckDB's, with `TABLE(verticalize(…))` and `OVER (PARTITION BY … ROWS n PRECEDING SLIDE n)`. It
    can call the flow's own aggregates. A table goes by the name of its box, and any other name means the stream.
    A row for which the query fails, as a cast may, is rejected.
    """

    name = "sql"
    family = "Combine"
    icon = "database-search-outline"
    params_model = SqlParams
    inputs = (Port("rows", "The stream that it reads."), TABLES)
    outputs = (Port("rows", "What it selects."), REJECTED)
    numbering_port = "rows"
    aggregates: ClassVar[Mapping[str, str]] = {}
    """A flow that has some has a subclass of its own."""

    _tables: Annotated[dict[str, list[pa.RecordBatch]], Field("tables", schema=lambda self: None)]
    """The rows so far of each table, by its port."""
    _database: Annotated[AggregateDatabase, Field("database")]
    _plan: Annotated[QueryPlan, Field("plan")]
    _gathered: Annotated[GatheredBatches, Field("gathered")]
    _table_size: Annotated[tuple[int, int] | None, UNSAVED]
    """The rows and bytes that each run of the query reads, once the plan has been given the whole of each table."""

    def __init__(self, params: SqlParams, site: Site) -> None:
        super().__init__(params, site)
        stream, self._ports = site.inputs["rows"], tables_at(site)
        self.order, self._time = Order(loaded=tuple(self._ports.values())), time_column(stream)
        self._tables = {port: [no_rows(site.inputs[port].schema)] for port in self._ports.values()}
        self._database = AggregateDatabase(
            parsed(self.aggregates), {name: site.inputs[it] for name, it in self._ports.items()}
        )
        try:
            tokens = Cursor.of(params.query).tokens
            query = bound(tokens[:-1] if tokens and tokens[-1].text == ";" else tokens, self._ports)
            self._plan = self._plan_for(query, replace(stream, time=None, hidden_time=time_type(stream)))
        except ClauseError as error:
            raise BoxError(f"{FIELD}, {located(error, params.query)}", FIELD) from None
        self._items = [] if self.params.columns or query.has_joins else _select_list(query)
        self.timed_ports = {"rows": self._time} if isinstance(self._plan, WindowedPlan) and self._plan.is_timed else {}
        self.wants_heartbeats = self._plan.wants_heartbeats
        self.renumbers = self.is_whole = isinstance(self._plan, WholeStreamPlan)
        self._read_each_run = set() if self.renumbers else set(query.ports)
        self.columns_read = {
            port: {name for it in self._plan.statements for name in it.columns_used(its.schema.names, to_bind=False)}
            for port, its in site.inputs.items()
            if port == "rows" or not self._database.aggregates
        }
        self._give_tables()
        self._table_size, self._gathered = None, GatheredBatches(stream)
        self._schema = schema = self._named(self._plan.schema())
        is_plain = isinstance(self._plan, RowByRowPlan)
        if is_plain and schema == stream.schema:
            self.streams["rows"] = replace(stream, charted=())
        else:
            self.streams["rows"] = made = results_stream(schema, site.name, stream)
            keeps_time = self._time in schema.names and schema.field(self._time) == stream.schema.field(self._time)
            if keeps_time or self.renumbers:
                self.streams["rows"] = replace(made, time=self._time if keeps_time else None, hidden_time=None)
        if isinstance(self._plan, WholeStreamPlan):
            self.streams["rows"] = replace(self.streams["rows"], is_one_answer=True)
        self.streams["rejected"] = REJECTIONS
        self._keeps_windows = is_plain and schema == stream.schema
        if changed := [name for name in self._ports if name.casefold() in self._database.written]:
            self.notes["copy"] = f"Changes its own copy of {listing(changed)}. To share a table, use a model type."

    @after_restore
    def _check(self) -> None:
        insist(self._tables.keys() == set(self._ports.values()), "tables")
        for port, parts in self._tables.items():
            insist(bool(parts) and all(rows.schema == self.site.inputs[port].schema for rows in parts), "tables")

    def column_behind(self, column: str) -> str | None:
        """A column is the input's if the query is row by row, and selects it under no expression or other name."""
        if not column:
            return None if self.renumbers else column
        names = ("*", column.upper(), in_quotes(column).upper())
        naming = [item for item in self._items if any(token.word in names for token in (item[0], item[-1]))]
        is_plain = naming and all(len(item) == 1 for item in naming) and isinstance(self._plan, RowByRowPlan)
        return column if is_plain else None

    def process(self, arrived: Batches) -> Output:
        for name, port in self._ports.items():
            if port in arrived:
                self._tables[port].append(arrived[port].rows)
                if self._database.aggregates:
                    self._database.load(name, arrived[port].rows)
        if "rows" not in arrived:
            return {}
        due = self._gathered.add(arrived["rows"], *(self._table_size or self._give_tables()))
        return {} if due is None else self._run(due)

    def hear_heartbeat(self, stamp: int) -> Output:
        return self._emit(self._plan.hear(stamp)) if self._gathered.held_from is None else {}

    def finish(self) -> Iterator[Batches]:
        self._give_tables()
        if (rest := self._gathered.take()) is not None:
            yield from [output] if isinstance(output := self._run(rest), dict) else output
        for made in self._plan.finish():
            yield (
                {"rejected": reject(self, *made, is_numbered=False)} if isinstance(made, BadRows) else self._emit(made)
            )

    def interrupt(self) -> None:
        self._database.interrupt()
        for statement in self._plan.statements:
            statement.interrupt()

    def close(self, ending: Ending) -> None:
        self._database.close()
        self._plan.close()

    def held_from(self, output: str) -> int | None:
        return min((it for it in (self._plan.held_from, self._gathered.held_from) if it is not None), default=None)

    def state_bytes(self) -> int:
        tables = sum(rows.nbytes for parts in self._tables.values() for rows in parts)
        return self._plan.nbytes + tables + self._database.nbytes + self._gathered.nbytes

    def views(self) -> list[View]:
        if isinstance(self._plan, WholeStreamPlan) and (rows := self._plan.so_far()) is not None:
            return [Table("So far", pa.record_batch(rows.columns, schema=self._schema), is_result=True)]
        return self._database.views()

    def _plan_for(self, query: Bound, stream: Stream) -> QueryPlan:
        known, kinds = self._database.aggregates, window_kinds(query.tokens)
        called = {token.word for token, after in pairwise(query.tokens) if after.text == "("}
        can_wait = not (stream.is_open_ended or called & set(map(str.upper, known)))
        if "bare" in kinds and not (can_wait and self.params.frameless == "all rows"):
            kinds = kinds - {"bare"} | {"stream"}
            self.guesses["frameless"] = "rows so far"
        if {"bare", "stream"} <= kinds:
            raise BoxError(
                f"{FIELD} has an OVER of all rows, which is standard SQL; give ORDER BY to each that has a frame", FIELD
            )
        is_standard = can_wait and kinds and "stream" not in kinds
        if not is_standard and any(calls(query.tokens, known)):
            return WindowedPlan(query, stream, self._database, self._time, ends_full=self.params.last_window == "full")
        statement = Statement(joined(query.tokens))
        if not (reason := statement.why_it_waits(STREAM)):
            return RowByRowPlan(query, stream)
        if stream.is_open_ended:
            raise BoxError(waits_for_ever(reason, stream), FIELD)
        self.notes["waits"] = f"Gives its rows when {stream.name} ends, because of {reason}."
        return WholeStreamPlan(statement, stream)

    def _named(self, schema: pa.Schema) -> pa.Schema:
        names = self.params.columns or schema.names
        if len(names) != len(schema):
            raise BoxError(f"{len(names)} names are given for {len(schema)} columns", "columns")
        unique: list[str] = []
        for name in names:
            while name in unique:
                name += "_in"
            unique.append(name)
        return pa.schema(zip(unique, schema.types, strict=True))

    def _give_tables(self) -> tuple[int, int]:
        tables = {
            port: parts[0] if len(parts) == 1 else pa.concat_batches(parts) for port, parts in self._tables.items()
        }
        self._tables = {port: [rows] for port, rows in tables.items()}
        self._plan.give(tables)
        read = [tables[port] for port in self._read_each_run]
        self._table_size = sum(map(len, read)), sum(rows.nbytes for rows in read)
        return self._table_size

    def _run(self, batch: Batch) -> Output:
        batch = with_hidden_time(batch if self._keeps_windows else batch.part(0), self._time)
        try:
            selected, rejected = self._plan.select(batch), None
        except BadValue:
            faults = self._plan.faults_in(batch)
            selected, rejected = self._plan.select(batch.keep(~faults.is_bad)), reject(self, batch, faults)
        self._gathered.fan_out = len(selected) / max(1, len(batch))
        cost = _ROW_COST
        if isinstance(self._plan, WindowedPlan):
            cost = WIDEST_FRAME if self._plan.has_features else STATEMENT_COST if self._database.aggregates else cost
        made = in_steps(self._take, {"rows": selected}, cost)
        return made if rejected is None else chain([{"rejected": rejected}], [made] if isinstance(made, dict) else made)

    def _take(self, selected: Batches) -> Batches:
        made = self._emit(self._plan.process(selected["rows"]))
        self.notes |= self._plan.notes
        return made

    def _emit(self, batch: Batch | None) -> Batches:
        if isinstance(self._plan, WindowedPlan) and (reasons := self._plan.left_out):
            self.notes.setdefault(
                "left out", f"Results that cannot be worked out are left out. The first: {reasons[0]}."
            )
            reasons.clear()
        if batch is None:
            return {}
        time = None if self.streams["rows"].hidden_time is None else batch.time
        return {"rows": replace(batch, rows=pa.record_batch(batch.rows.columns, schema=self._schema), time=time)}
