"""An instance of a model type whose tasks are aggregates in SQL. Its shared tables are its own."""

import json
from collections.abc import Mapping
from typing import Annotated, Any, ClassVar, Self

import numpy as np
import pyarrow as pa
import pydantic

from workbench.core.base.errors import BoxError
from workbench.core.base.state import AS_OPENED, Field, after_restore, insist, stateful
from workbench.core.box.box import Batches, Box, Ending, Order, Output, Port, Site, in_steps
from workbench.core.box.model_types import FAMILY, faulty_type
from workbench.core.box.params import LastWindow, Params, last_window_param, param, slide_param, window_param
from workbench.core.box.roles import GoesByTime, Interruptible, NumbersRows
from workbench.core.box.views import View
from workbench.core.rows.batch import Batch, Stream
from workbench.core.rows.columns import followed_by
from workbench.core.rows.timeline import Timeline, time_column, time_type, with_hidden_time
from workbench.core.sql.tokens import ClauseError, in_quotes
from workbench.lang.cursor import located, match_name
from workbench.lang.model_types import OUTSTREAM, ModelType, TaskParameter, parse_model_type
from workbench.lang.queries import Frame
from workbench.lang.tables import TableLayout
from workbench.streams.sql.database import AggregateDatabase, as_columns, as_rows
from workbench.streams.sql.pipelines import Pipeline, steps_of
from workbench.streams.sql.query import STATEMENT_COST, parsed, results_stream
from workbench.streams.sql.table import TABLES, tables_at
from workbench.streams.sql.windowed import timeline_for

_PYTHON: dict[Any, Any] = {pa.int64(): int, pa.string(): str, pa.bool_(): bool, list: list[str]}


def sql_model_type(name: str, text: str, aggregates: Mapping[str, str]) -> type[Box[Any]]:
    try:
        model = parse_model_type(text)
        ports = [*model.flows, *model.tasks]
        fields = {it.name: _field(it) for task in model.tasks.values() for it in task.settings}
    except ClauseError as error:
        return faulty_type(name, located(error, text))
    for port in (port for port in ports if port in model.flows or model.tasks[port].is_windowed):
        fields[f"{port}_window"] = (int | str | None, window_param(None, f"What {port} covers."))
        fields[f"{port}_slide"] = (int | str | None, slide_param(None, f"How often {port} reports.", "at every row"))
    fields.setdefault("last_window", (LastWindow, last_window_param()))
    giving = [port for port in ports if OUTSTREAM in dict(steps_of(model, port))]
    declared = {
        "__doc__": f"A model type in SQL, with {', '.join(ports)}.",
        "inputs": (
            *(Port(port, "Rows for it.", required=False) for port in ports),
            *([TABLES] if model.shared else []),
        ),
        "outputs": tuple(Port(port, "row, and what it returns.") for port in giving),
        "params_model": pydantic.create_model("Settings", __base__=Params, **fields),  # type: ignore[call-overload]
    }
    return type(name, (SqlModel,), {"name": name, "text": text, "model": model, "aggregates": aggregates, **declared})


def _field(setting: TaskParameter) -> tuple[Any, Any]:
    name = setting.name
    if not name.isidentifier() or name.startswith(("_", "model_")) or hasattr(Params, name):
        raise ClauseError(f'"{name}" cannot name a parameter', setting.offset)
    help = "Its tasks read it from their parameter table."
    return _PYTHON.get(setting.type, float) | None, param(setting.default, help, null="NULL", live=True)


@stateful("sql model")
class SqlModel(GoesByTime, NumbersRows, Interruptible, Box[Params]):
    """Of rows that tie, those of a task that only reads the shared tables go first."""

    family, icon = FAMILY, "database-cog-outline"
    text: ClassVar[str]
    model: ClassVar[ModelType]
    aggregates: ClassVar[Mapping[str, str]]

    _database: Annotated[AggregateDatabase, Field("database")]
    _pipelines: Annotated[dict[str, Pipeline], Field("pipelines")]
    _timelines: Annotated[dict[str, Timeline | None], Field("timelines", shape=AS_OPENED)]
    _last: Annotated[dict[str, Batch], Field("last", schema=lambda self: None)]
    """The newest row of each port that has not finished. What it gives at its end has that row's position and time."""

    def __init__(self, params: Params, site: Site) -> None:
        super().__init__(params, site)
        self._tables = tables = tables_at(site)
        for name in (name for name in self.model.shared if not match_name(name, tables)):
            raise BoxError(f"it shares the table {name}; wire a box of that name to tables")
        self._database = database = AggregateDatabase(
            parsed(self.aggregates), {it: site.inputs[tables[it]] for it in tables}
        )
        self._settings: dict[str, dict[str, Any]] = {}
        for task in (task for task in self.model.tasks.values() if task.settings):
            types = {it.name: pa.string() if it.type is list else it.type or pa.float64() for it in task.settings}
            self._settings.setdefault(task.table, {}).update(types)
        for table, types in self._settings.items():
            database.share(table, TableLayout(pa.schema(types)))
        self._fill_settings()
        self._pipelines, writers = dict[str, Pipeline](), list[str]()
        for port in (port for port in site.inputs if port not in tables.values()):
            before, database.written = database.written, set()
            self._add_pipeline(port, site.inputs[port])
            if any(name.casefold() in database.written for name in tables):
                writers.append(port)
            database.written |= before
        if not self._pipelines:
            raise BoxError("nothing is wired to any of its tasks")
        self._timelines = {
            port: timeline_for(next((it for it in own.frames if str in map(type, it)), None), site.inputs[port], port)
            for port, own in self._pipelines.items()
        }
        if any(self._timelines.values()):
            timed = [port for port in self._pipelines if time_type(site.inputs[port]) is not None]
            self.timed_ports = {port: time_column(site.inputs[port]) for port in timed}
        # The last window of a task that writes is the model that others go on to read, so that stays full.
        self._ending_full = list(self._pipelines) if getattr(params, "last_window", None) == "full" else writers
        self.order, self._last = self._order(writers), dict[str, Batch]()
        self.numbering_port = self.order.ports[-1 if self.order.by == "port" else 0]
        for output in self.outputs:
            self.streams.setdefault(output.name, Stream(pa.schema({"row": pa.int64()})))

    @after_restore
    def _check(self) -> None:
        for port, last in self._last.items():
            stream = self.site.inputs[port]
            fits = port in self._pipelines and len(last) == 1 and (last.time is not None or time_type(stream) is None)
            insist(fits, "last")

    def retune(self, fresh: Self) -> None:
        super().retune(fresh)
        self._fill_settings()

    def process(self, arrived: Batches) -> Output:
        for name, port in self._tables.items():
            if port in arrived:
                self._database.load(name, arrived[port].rows)
        rows = {port: arrived[port] for port in self.order.ports if port in arrived}
        if rows and self.order.by == "port" and self._last.keys() - rows.keys():
            return iter([self._finish(self._last.keys() - rows.keys()), self._take(rows)])
        return in_steps(self._take, rows, STATEMENT_COST) if rows else {}

    def finish(self) -> Batches:
        return self._finish(set(self._last))

    def interrupt(self) -> None:
        self._database.interrupt()

    def close(self, ending: Ending) -> None:
        self._database.close()

    def held_from(self, output: str) -> int | None:
        is_waiting = output in self._last and any(task.awaited() for task in self._pipelines[output].tasks)
        return self._last[output].last_position if is_waiting else None

    def state_bytes(self) -> int:
        return self._database.nbytes + sum(task.nbytes for it in self._pipelines.values() for task in it.tasks)

    def views(self) -> list[View]:
        return self._database.views()

    def _add_pipeline(self, port: str, stream: Stream) -> None:
        frame = Frame(*(getattr(self.params, f"{port}_{extent}", None) for extent in Frame._fields))
        try:
            pipeline = Pipeline(self.model, port, stream.schema.names, frame if any(frame) else None, self._database)
        except ClauseError as error:
            raise BoxError(f"in {self.name}, {located(error, self.text)}") from None
        for task in (task for task in pipeline.tasks if task.is_blocking and stream.is_open_ended):
            fault = f"{task.aggregate.name}, having TERMINATE, waits for the end of {stream.name}, which may never come"
            raise BoxError(f"{fault}; give {port} a window and a slide", f"{port}_window")
        self._pipelines[port] = pipeline
        if pipeline.last is not None:
            schema = followed_by([pa.field("row", pa.int64())], list(pipeline.last.results))
            self.streams[port] = results_stream(schema, self.site.name, stream)

    def _order(self, writers: list[str]) -> Order:
        site, readers = self.site, [port for port in self._pipelines if port not in writers]
        streams, loaded = [site.inputs[port] for port in self._pipelines], tuple(self._tables.values())
        if len({site.sources[port] for port in self._pipelines}) == 1:
            return Order("row", (*readers, *writers), loaded=loaded)
        if writers and len(readers) == 1 and not any(site.inputs[port].is_open_ended for port in writers):
            return Order("port", (*writers, *readers), loaded=loaded)
        return Order("arrival" if any(it.live for it in streams) else "row", (*readers, *writers), loaded=loaded)

    def _fill_settings(self) -> None:
        written = set(self._database.written)
        for table, types in self._settings.items():
            values = (getattr(self.params, name) for name in types)
            self._database.execute(f"DELETE FROM {in_quotes(table)}")
            self._database.insert(
                table, [tuple(json.dumps(it) if isinstance(it, list) else it for it in values)], len(types)
            )
        self._database.written = written

    def _take(self, arrived: Batches) -> Batches:
        arrived = {
            port: with_hidden_time(it.part(0), time_column(self.site.inputs[port])) for port, it in arrived.items()
        }
        work, due = list[tuple[Pipeline, list[int], int, tuple[Any, ...], int]](), dict[str, list[int]]()
        for port, batch in arrived.items():
            times = it.advance(batch).tolist() if (it := self._timelines[port]) and len(batch) else [0] * len(batch)
            rows, own = as_rows(batch.rows.columns, len(batch)), due.setdefault(port, [])
            work += [(self._pipelines[port], own, at, *pair) for at, pair in enumerate(zip(rows, times, strict=True))]
            if len(batch):
                self._last[port] = batch.keep(np.arange(len(batch)) == len(batch) - 1)
        for index in np.argsort(np.concatenate([it.position for it in arrived.values()]), kind="stable").tolist():
            pipeline, own, at, row, time = work[index]
            pipeline.add(row, time)
            own += [at] * (len(pipeline.made) - len(own))
        return {port: made for port in arrived if (made := self._made(port, arrived[port], due[port])) is not None}

    def _finish(self, ports: set[str]) -> Batches:
        outputs = {}
        for port in (port for port in self.order.ports if port in ports):
            (pipeline := self._pipelines[port]).finish(ends_full=port in self._ending_full)
            if (made := self._made(port, self._last.pop(port), [0] * len(pipeline.made))) is not None:
                outputs[port] = made
        return outputs

    def _made(self, port: str, batch: Batch, due: list[int]) -> Batch | None:
        if (pipeline := self._pipelines[port]).last is None:
            return None
        origins, columns = np.array(due, np.int64), as_columns(pipeline.made, pipeline.last)
        pipeline.made.clear()
        return batch.derived(
            pa.record_batch([batch.row_numbers[origins], *columns], schema=self.streams[port].schema), origins
        )
