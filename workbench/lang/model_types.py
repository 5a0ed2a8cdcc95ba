"""CREATE MODEL TYPE with tasks and flows, as the Stream Mill Miner paper has it."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from workbench.core.base.errors import suggest
from workbench.core.sql.tokens import ClauseError
from workbench.lang.cursor import Cursor, match_name
from workbench.lang.statements import RunQuery, SelectQuery, read_query
from workbench.lang.tables import read_type

OPENINGS = ("CREATE MODEL TYPE", "CREATE MODELTYPE")
INSTREAM, OUTSTREAM = "INSTREAM", "OUTSTREAM"


class TaskParameter(NamedTuple):
    """A parameter of a task. Its `type` is Arrow's, or `list`, or None if it is not stated."""

    name: str
    type: Any
    default: Any
    offset: int


@dataclass
class TaskDefinition:
    """A task of a model type. It runs a `uda`, which is an aggregate, a box, or a box's `port`."""

    uda: str
    port: str
    offset: int
    is_windowed: bool = True
    table: str = "Parameters"
    settings: list[TaskParameter] = field(default_factory=list)


class Step(NamedTuple):
    """A statement of a flow. The streams that it reads are spelt as they were declared."""

    stream: str
    query: SelectQuery | RunQuery


@dataclass(frozen=True)
class ModelType:
    name: str
    shared: Mapping[str, int]
    """Each table, and the offset at which it is named."""
    tasks: Mapping[str, TaskDefinition]
    flows: Mapping[str, list[Step]]


def parse_model_type(text: str) -> ModelType:
    (cursor := Cursor.of(text)).expect(*OPENINGS)
    found = read_model_type(cursor.name(), cursor.inside("{"))
    cursor.takes(";")
    cursor.done()
    return found


def read_model_type(name: str, body: Cursor) -> ModelType:
    shared, tasks, flows, start = dict[str, int](), dict[str, TaskDefinition](), dict[str, list[Step]](), body.offset
    while body:
        offset = body.offset
        if body.takes("SHAREDTABLES"):
            shared |= {table: at for at, table in body.inside().each(lambda it: (it.offset, it.name()))}
        else:
            is_flow, part = not body.sees("FLOW (") and body.takes("FLOW"), body.name("the name of a task or flow")
            if match_name(part, [*tasks, *flows, "tables"]) or not part.isidentifier() or part[0] == "_":
                raise ClauseError(f'"{part}" cannot name another task or flow', offset)
            if (inside := body.inside()).sees("UDA") and not is_flow:
                tasks[part] = _task(inside)
            else:
                flows[part] = _steps(inside, tasks)
        body.takes(",", ";")
    if not tasks:
        raise ClauseError("a model type needs a task, such as Learn (UDA naive_bayes)", start)
    return ModelType(name, shared, tasks, flows)


def _task(cursor: Cursor) -> TaskDefinition:
    cursor.expect("UDA")
    offset = cursor.offset
    task = TaskDefinition(cursor.name("an aggregate or a box"), cursor.name() if cursor.takes(".") else "", offset)
    while cursor.takes(",") and cursor:
        if (clause := cursor.expect("WINDOW", "PARTABLES", "PARAMETERS")) == "WINDOW":
            task.is_windowed = cursor.expect("TRUE", "FALSE") == "TRUE"
        elif clause == "PARAMETERS":
            task.settings = cursor.inside().each(_setting)
        elif inside := cursor.inside():
            task.table = inside.name()
            inside.done("one table")
    cursor.done("a comma")
    return task


def _setting(cursor: Cursor) -> TaskParameter:
    offset, name = cursor.offset, cursor.name("the name of a parameter")
    kind = None if not cursor or cursor.sees(",", "=") else list if cursor.takes("LIST") else read_type(cursor)
    return TaskParameter(name, kind, cursor.value() if cursor.takes("=") else None, offset)


def _steps(cursor: Cursor, tasks: Mapping[str, TaskDefinition]) -> list[Step]:
    steps: list[Step] = []
    if not cursor:
        cursor.fail("UDA, or the statements of a flow")
    while cursor:
        offset, stream, known = cursor.offset, "", [INSTREAM, *(step.stream for step in steps)]
        if cursor.takes("CREATE STREAM"):
            stream = cursor.name()
        elif cursor.takes("INSERT INTO"):
            stream = cursor.expect(OUTSTREAM)
        if stream and match_name(stream, known):
            raise ClauseError(f"there is already a stream {stream}", offset)
        cursor.takes("AS")
        if isinstance(query := read_query(cursor), RunQuery):
            task, on = match_name(query.what, tasks), isinstance(query.on, str) and match_name(query.on, known)
            if task is None or query.task:
                raise ClauseError(f'no task "{query.what}" comes before{suggest(query.what, tasks)}', query.offset)
            if not on:
                fault = f"run it ON one of {', '.join(filter(None, known))}"
                raise ClauseError(fault, query.offsets.get(str(query.on), query.offset))
            query = RunQuery(task, "", on, query.using, {}, query.exact, query.offset, {})
        steps.append(Step(stream, query))
        if cursor:
            cursor.expect(";")
    return steps
