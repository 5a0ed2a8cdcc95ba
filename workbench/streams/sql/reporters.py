"""What works out the aggregates of a query: SQL's own, or one of the flow's."""

from collections.abc import Sequence
from typing import Annotated, Any, NamedTuple, Protocol

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from workbench.core.base.errors import BoxError
from workbench.core.base.kernels import Floats3, Ints, load_kernels
from workbench.core.base.state import UNSAVED, Field, insist, stateful
from workbench.core.box.box import total_bytes
from workbench.core.rows.columns import BEFORE_ALL_TIME, as_text
from workbench.core.rows.keys import Keys
from workbench.core.rows.windows import MAX_WINDOW, span_of
from workbench.lang.cursor import joined
from workbench.lang.queries import Frame
from workbench.streams.sql import running
from workbench.streams.sql.database import as_columns, as_rows
from workbench.streams.sql.rewriting import Call
from workbench.streams.sql.running import (
    COUNT,
    FREE,
    IN_FRONT,
    LAST,
    NEXT,
    SIZE,
    TIME,
    TOUCHED,
    UNREPORTED,
    Reports,
    Rule,
    SavedQueues,
    WindowQueues,
)
from workbench.streams.sql.task import MOST_PARTITIONS, RunningTask

FUNCTIONS = (
    "count",
    "sum",
    "avg",
    "mean",
    "min",
    "max",
    "stddev",
    "stddev_samp",
    "stddev_pop",
    "variance",
    "var_samp",
    "var_pop",
)


class Made(NamedTuple):
    """For each result: the row in hand at which it is due, and the number of the row whose columns go with it."""

    due: Ints
    rows: Ints
    columns: list[pa.Array]


class Reporter(Protocol):
    @property
    def nbytes(self) -> int: ...

    def add(self, keys: pa.RecordBatch, times: Ints, arguments: Sequence[pa.Array], seen: int) -> Made: ...

    def finish(self, tumbles: bool) -> Made:
        """If the window `tumbles`, the last reports have no row that an earlier one had. A slide of time may
        be finished like this before the next.
        """

    def awaited(self) -> Ints:
        """The numbers of the rows that a later result may go with."""


@stateful("user reporter")
class UserReporter:
    """For one of the flow's own aggregates."""

    _task: Annotated[RunningTask, Field("task")]

    def __init__(self, task: RunningTask) -> None:
        self._task = task

    @property
    def nbytes(self) -> int:
        return self._task.nbytes

    def add(self, keys: pa.RecordBatch, times: Ints, arguments: Sequence[pa.Array], seen: int) -> Made:
        task, due, size = self._task, list[int](), len(times)
        values = as_rows(arguments, size, task.aggregate.parameters)
        if task.answers_each_row and not keys.num_columns:
            returned, counts = task.answer(values)
            places = np.repeat(np.arange(size), np.diff(counts, prepend=0))
            return Made(places, seen + places, as_columns(returned, task.aggregate))
        names = as_rows([as_text(it) for it in keys.columns], size)
        for at, key, time, row in zip(range(size), names, times.tolist(), values, strict=True):
            task.add(key, time, row, seen + at)
            due += [at] * (len(task.made) - len(due))
        return self._made(due)

    def finish(self, tumbles: bool) -> Made:
        self._task.finish(ends_full=not tumbles)
        return self._made([0] * len(self._task.made))

    def awaited(self) -> Ints:
        return np.array(self._task.awaited(), np.int64)

    def _made(self, due: list[int]) -> Made:
        made, self._task.made = self._task.made, []
        columns = as_columns([values for _, values in made], self._task.aggregate)
        return Made(np.array(due, np.int64), np.array([row for row, _ in made], np.int64), columns)


def number_for(call: Call) -> str:
    """The SQL of what a `StandardReporter` is given for one of its FUNCTIONS."""
    value = joined(call.arguments[0])
    if call.name == "count":
        return "1" if value == "*" else f"CASE WHEN ({value}) IS NOT NULL THEN 1 END"
    return f"CAST(({value}) * 1 AS DOUBLE)"


def _larger(array: NDArray[Any], size: int) -> NDArray[Any]:
    return np.concatenate([array, np.zeros((size - len(array), *array.shape[1:]), array.dtype)])


@stateful("standard reporter")
class StandardReporter:
    """For SQL's own aggregates."""

    _keys: Annotated[Keys, Field("keys")]
    _now: Annotated[int, Field("now", least=BEFORE_ALL_TIME, most=-BEFORE_ALL_TIME)]
    _state: Annotated[WindowQueues, UNSAVED]
    _swept: Annotated[int, UNSAVED]
    """How many partitions the last sweep left."""

    def __init__(self, functions: Sequence[str], frame: Frame, span: int) -> None:
        window, slide = frame
        rows, every = (it if isinstance(it, int) else 0 for it in (window, 1 if slide is None else slide))
        self._functions, self._rule = functions, Rule(rows, span, every, span_of(slide))
        self._keeps_rows = bool(self._rule.rows or self._rule.span)
        self._keys, self._now, self._swept, width = Keys(nulls_match=True), 0, 0, len(functions)
        self._state = WindowQueues(
            np.zeros((0, 6), np.int64),
            np.zeros((0, width, 5)),
            np.zeros((0, 3), np.int64),
            np.zeros((0, width)),
            np.zeros((0, width, 5)),
            np.zeros(0, np.int64),
            np.zeros(3, np.int64),
        )

    @property
    def _saved(self) -> Annotated[SavedQueues, Field("queues")]:
        state, known = self._state, max(1, len(self._keys))
        parts, touched = state.parts[:known], state.touched[: state.progress[TOUCHED]]
        nodes = running.nodes_in_order(parts, state.links) if self._keeps_rows else np.zeros(0, np.int64)
        return SavedQueues(
            sizes=parts[:, SIZE],
            in_front=parts[:, IN_FRONT],
            unreported=parts[:, UNREPORTED],
            last=parts[:, LAST],
            backs=state.backs[:known],
            times=state.links[nodes, TIME],
            values=state.values[nodes],
            touched=touched[parts[touched, UNREPORTED] > 0],
        )

    @_saved.setter
    def _saved(self, saved: SavedQueues) -> None:
        step, count, nodes = self._rule.step, len(saved.sizes), np.arange(len(saved.times))
        queued = saved.sizes if self._keeps_rows else np.zeros_like(saved.sizes)
        insist(count in (len(self._keys), max(1, len(self._keys))), "sizes")
        insist((queued <= len(nodes)).all() and queued.sum() == len(nodes), "sizes")
        insist(saved.in_front <= queued, "in_front")
        insist(np.array_equal(np.sort(saved.touched), np.flatnonzero(saved.unreported) if step else []), "touched")
        stops = np.cumsum(queued)
        self._state = WindowQueues(
            parts=np.column_stack(
                (stops - queued, stops - 1, saved.sizes, saved.in_front, saved.unreported, saved.last)
            ),
            backs=saved.backs,
            links=np.column_stack((nodes + 1, nodes - 1, saved.times)),
            values=saved.values,
            fronts=np.zeros((len(nodes), *saved.backs.shape[1:])),
            touched=_larger(saved.touched, count),
            progress=np.array([0, self._now // step if step else 0, len(saved.touched)]),
        )
        running.fill_fronts(self._state)

    @property
    def nbytes(self) -> int:
        return total_bytes(*self._state, self._keys)

    def add(self, keys: pa.RecordBatch, times: Ints, arguments: Sequence[pa.Array], seen: int) -> Made:
        load_kernels(running.__name__)
        if self._rule.span and len(self._keys) > 2 * self._swept + 100:
            self._sweep()
        codes = self._keys.encode(keys, keys.schema.names) if keys.num_columns else np.zeros(len(times), np.int64)
        self._make_room(len(times))
        values = np.column_stack([it.to_numpy(zero_copy_only=False).astype(np.float64) for it in arguments])
        out, self._now = self._room_for(len(times) + int(self._state.progress[TOUCHED])), int(times[-1])
        return self._made(out, running.run(self._state, self._rule, codes, np.array(times), values, seen, out))

    def finish(self, tumbles: bool) -> Made:
        load_kernels(running.__name__)
        state, step = self._state, self._rule.step
        which = state.touched[: state.progress[TOUCHED]] if step else np.flatnonzero(state.parts[:, UNREPORTED])
        which = which if step else which[np.argsort(state.parts[which, LAST])]
        if tumbles:
            running.drop_reported(state, which)
        until, out = (self._now // step + 1) * step if step else self._now + 1, self._room_for(len(which))
        state.progress[TOUCHED] = 0
        return self._made(out, running.end_slide(state, self._rule, which, until, 0, out, 0))

    def awaited(self) -> Ints:
        return self._state.parts[self._state.parts[:, UNREPORTED] > 0, LAST]

    def _room_for(self, reports: int) -> Reports:
        return Reports(np.empty((reports, 2), np.int64), np.empty((reports, len(self._functions), 5)))

    def _made(self, out: Reports, made: int) -> Made:
        columns = [_measure(name, out.moments[:made], at) for at, name in enumerate(self._functions)]
        return Made(out.rows[:made, 0], out.rows[:made, 1], columns)

    def _make_room(self, rows: int) -> None:
        state = self._state
        held = int(state.parts[:, SIZE].sum()) if self._keeps_rows else -rows
        if len(self._keys) > MOST_PARTITIONS or held > MAX_WINDOW:
            raise BoxError(f"its windows have over {MAX_WINDOW:,} rows or {MOST_PARTITIONS:,} partitions", "query")
        if max(1, len(self._keys)) > len(state.parts):
            names = ("parts", "backs", "touched")
            state = state._replace(**{it: _larger(getattr(state, it), 2 * len(self._keys) + 1) for it in names})
        if held + rows > (old := len(state.links)):
            size = held + rows + held // 2
            state = state._replace(**{it: _larger(getattr(state, it), size) for it in ("links", "values", "fronts")})
            state.links[old:, NEXT] = np.append(np.arange(old + 1, size), state.progress[FREE])
            state.progress[FREE] = old
        self._state = state

    def _sweep(self) -> None:
        """Let go of the partitions whose windows have emptied."""
        state, known = self._state, len(self._keys)
        running.sweep(state, self._rule, known, self._now)
        kept, touched = state.parts[:known, SIZE] > 0, state.touched[: state.progress[TOUCHED]]
        kept[touched] = True
        touched[:], self._swept = self._keys.keep(kept)[touched], int(kept.sum())
        for array in (state.parts, state.backs):
            array[: self._swept], array[self._swept :] = array[:known][kept], 0


def _measure(name: str, moments: Floats3, at: int) -> pa.Array:
    count, total, squares, least, most = moments[:, at].T
    if name == "count":
        return pa.array(count.astype(np.int64))
    fewest = 2 if name.startswith(("stddev", "var")) and not name.endswith("_pop") else 1
    variance = squares / np.maximum(count - fewest + 1, 1)
    plain = {"sum": total, "min": least, "max": most}
    mean = total / np.maximum(moments[:, at, COUNT], 1)
    values = (
        np.sqrt(np.abs(variance)) if name.startswith("stddev") else variance if "var" in name else plain.get(name, mean)
    )
    return pa.array(values, mask=count < fewest)
