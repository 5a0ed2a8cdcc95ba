"""The tasks and flows of a model type that is written in SQL. A row goes all the way through before the next begins."""

import sqlite3
from collections import defaultdict
from collections.abc import Callable, Sequence
from typing import Annotated, Any

from workbench.core.base.errors import BoxError
from workbench.core.base.state import Field, stateful
from workbench.core.rows.windows import MAX_WINDOW, span_of
from workbench.core.sql.tokens import ClauseError, Token, in_quotes
from workbench.lang.aggregates import AggregateDefinition
from workbench.lang.cursor import match_name
from workbench.lang.model_types import INSTREAM, OUTSTREAM, ModelType, Step
from workbench.lang.queries import Frame, mentions
from workbench.lang.statements import RunQuery, SelectQuery
from workbench.streams.sql.clock import refuse_clock
from workbench.streams.sql.database import AggregateDatabase, Row, for_sqlite
from workbench.streams.sql.task import RunningTask


def steps_of(model: ModelType, port: str) -> list[Step]:
    """A task by itself is a flow of one step."""
    return model.flows.get(port) or [Step(OUTSTREAM, RunQuery(port, "", INSTREAM, {}, {}, set(), 0, {}))]


@stateful("task pipeline")
class Pipeline:
    """`frame` is for the tasks that take a window and are not given one. `made` gathers the rows of OUTSTREAM."""

    tasks: Annotated[list[RunningTask], Field("tasks")]
    _time: Annotated[int, Field("time", least=None)]
    """The reading of the newest row, which the rows that come of it have too."""

    def __init__(
        self, model: ModelType, port: str, columns: list[str], frame: Frame | None, database: AggregateDatabase
    ) -> None:
        self.tasks, self.frames, self.made = list[RunningTask](), list[Frame](), list[Row]()
        self.last: AggregateDefinition | None = None
        self._readers: dict[str, list[Callable[[Row], None]]] = defaultdict(list, {OUTSTREAM: [self._give]})
        self._model, self._frame, self._database, self._columns = model, frame, database, {INSTREAM: columns}
        self._outputs: list[str] = []
        self._time = 0
        for stream, query in steps_of(model, port):
            self._add_task(stream, query) if isinstance(query, RunQuery) else self._add_select(stream, query)

    def add(self, row: Row, time: int) -> None:
        self._time = time
        self._send(INSTREAM, [row])

    def finish(self, *, ends_full: bool) -> None:
        for task, stream in zip(self.tasks, self._outputs, strict=True):
            task.finish(ends_full=ends_full)
            self._pass_on(task, stream)

    def _give(self, row: Row) -> None:
        self.made.append(row)

    def _send(self, stream: str, rows: Sequence[Row]) -> None:
        for row in rows:
            for read in self._readers[stream]:
                read(row)

    def _pass_on(self, task: RunningTask, stream: str) -> None:
        made, task.made = task.made, []
        self._send(stream, [row for _, row in made])

    def _add_task(self, stream: str, run: RunQuery) -> None:
        declared, known = self._model.tasks[run.what], self._database.aggregates
        if (name := match_name(declared.uda, known)) is None:
            raise ClauseError(f'no aggregate "{declared.uda}"', declared.offset)
        frame = _frame(run) or (self._frame if declared.is_windowed else None)
        task, places = (
            RunningTask(known[name], frame, self._database),
            _places(known[name], self._columns[str(run.on)], run.what),
        )

        def read(row: Row) -> None:
            task.add((), self._time, tuple(row[at] for at in places), 0)
            if task.made:
                self._pass_on(task, stream)

        self._readers[str(run.on)].append(read)
        self._columns[stream], self.last = (
            task.aggregate.results.names,
            task.aggregate if stream == OUTSTREAM else self.last,
        )
        self.tasks.append(task)
        self._outputs.append(stream)
        if frame:
            self.frames.append(frame)

    def _add_select(self, stream: str, query: SelectQuery) -> None:
        tokens, offset, execute = query.tokens, query.tokens[0].start, self._database.execute
        refuse_clock(tokens)
        found = [(it, on) for it in mentions(tokens) if (on := match_name(it.name, self._columns))]
        if len(found) != 1 or stream == OUTSTREAM:
            raise ClauseError("a query here reads one stream of its flow, and OUTSTREAM must come from a task", offset)
        ((it, on),) = found
        row = f"(SELECT {', '.join(f'? AS {in_quotes(name)}' for name in self._columns[on])})"
        parts: list[Token | str] = [*tokens[: it.first], row, *([] if it.alias else [f"AS {in_quotes(it.name)}"])]
        sql = for_sqlite([*parts, *tokens[it.stop :]])
        try:
            described = execute(f"SELECT * FROM ({sql}) LIMIT 0", [None] * len(self._columns[on])).description
        except (sqlite3.Error, ValueError) as error:
            raise ClauseError(self._database.reason(error), offset) from None

        def read(row: Row) -> None:
            try:
                self._send(stream, execute(sql, row).fetchall())
            except sqlite3.Error as error:
                raise BoxError(f"in the query of {stream}: {self._database.reason(error)}") from None

        self._readers[on].append(read)
        self._columns[stream] = [name for name, *_ in described]


def _frame(run: RunQuery) -> Frame | None:
    using: dict[str, Any] = {key.lower(): value for key, value in run.using.items()}
    for key, value in using.items():
        if key not in Frame._fields or not ((type(value) is int and 0 < value <= MAX_WINDOW) or span_of(value)):
            raise ClauseError("within a flow, a task is given only a window and a slide, of rows or time", run.offset)
    return Frame(**using) if using else None


def _places(aggregate: AggregateDefinition, columns: list[str], task: str) -> list[int]:
    """The column that fills each of an aggregate's parameters: by name, or else by place."""
    names = [match_name(name, columns) for name in aggregate.parameters.names]
    if None not in names:
        return [columns.index(name) for name in names if name]
    if len(names) != len(columns):
        wanted = ", ".join(aggregate.parameters.names)
        raise BoxError(f"{task} takes ({wanted}) but is given ({', '.join(columns)}); select those columns first")
    return list(range(len(names)))
