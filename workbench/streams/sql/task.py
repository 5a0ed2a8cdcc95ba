"""One use of a user-defined aggregate: its partitions, their windows, and when it reports."""

from collections import Counter, deque
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Annotated, NamedTuple

from workbench.core.base.errors import BoxError
from workbench.core.base.state import UNSAVED, Field, Misfit, after_restore, insist, record, stateful
from workbench.core.rows.windows import MAX_WINDOW, span_of
from workbench.lang.aggregates import AggregateDefinition
from workbench.lang.queries import Frame
from workbench.streams.sql.database import AggregateDatabase, Row, have_width
from workbench.streams.sql.program import AggregateProgram

MOST_PARTITIONS = 1_000_000
_BYTES_A_VALUE = 40


@dataclass(slots=True, eq=False)
class _Partition:
    key: Row
    window: deque[Row] = field(default_factory=deque)
    tables: list[list[Row]] | None = None
    """The partition's local tables, while another partition has the database's."""
    has_begun: bool = False
    unreported: int = 0
    last: Row = ()
    mark: int = 0
    returned: list[Row] = field(default_factory=list)


@record("task partitions")
class _SavedPartitions(NamedTuple):
    """The partitions as columns, which a million of them are far quicker to store as, and the task's links to them."""

    keys: Annotated[list[Row], Field("keys", shape=("partitions",))]
    windows: Annotated[list[list[Row]], Field("windows", shape=("partitions",))]
    tables: Annotated[list[list[list[Row]] | None], Field("tables", shape=("partitions",))]
    has_begun: Annotated[list[bool], Field("has_begun", shape=("partitions",))]
    unreported: Annotated[list[int], Field("unreported", shape=("partitions",))]
    last: Annotated[list[Row], Field("last", shape=("partitions",))]
    marks: Annotated[list[int], Field("marks", shape=("partitions",))]
    returned: Annotated[list[list[Row]], Field("returned", shape=("partitions",))]
    times: Annotated[list[int], Field("times", shape=("timed rows",), least=None)]
    owners: Annotated[list[int], Field("owners", shape=("timed rows",), below="partitions")]
    touched: Annotated[list[Row], Field("touched")]
    current: Annotated[int | None, Field("current", below="partitions")]


@stateful("running task")
class RunningTask:
    """An aggregate at work. `made` gathers the rows that it reports, each with the mark of its partition's last row.

    An aggregate without EXPIRE is run afresh over each window. With TERMINATE and no OVER, it reports only at the end.
    """

    _now: Annotated[int, Field("now", least=None)]
    _touched: Annotated[dict[Row, _Partition], UNSAVED]
    """The partitions with rows in this slide of time, even those whose windows have since emptied."""

    def __init__(self, aggregate: AggregateDefinition, frame: Frame | None, database: AggregateDatabase) -> None:
        self.aggregate, self.made = aggregate, list[tuple[int, Row]]()
        self._program = program = AggregateProgram(aggregate, database)
        self.is_blocking = frame is None and program.terminate is not None
        window, slide = frame or Frame()
        self._rows, self._span, self._step = window if isinstance(window, int) else 0, span_of(window), span_of(slide)
        self._every = slide if isinstance(slide, int) else 0 if self._step or self.is_blocking else 1
        self._replays = window is not None and program.expire is None
        self._parts: dict[Row, _Partition] = {}
        self._timed: deque[tuple[int, _Partition]] = deque()
        """The time and partition of each row in a window of time."""
        self._touched = {}
        self._current: _Partition | None = None
        """The partition whose local tables are in the database."""
        self._now = self._held = 0

    @property
    def _saved(self) -> Annotated[_SavedPartitions, Field("partitions")]:
        parts = self._parts.values()
        numbers = {part: number for number, part in enumerate(parts)}
        return _SavedPartitions(
            keys=list(self._parts),
            windows=[list(it.window) for it in parts],
            tables=[it.tables for it in parts],
            has_begun=[it.has_begun for it in parts],
            unreported=[it.unreported for it in parts],
            last=[it.last for it in parts],
            marks=[it.mark for it in parts],
            returned=[it.returned for it in parts],
            times=[time for time, _ in self._timed],
            owners=[numbers[part] for _, part in self._timed],
            touched=list(self._touched),
            current=None if self._current is None else numbers[self._current],
        )

    @_saved.setter
    def _saved(self, saved: _SavedPartitions) -> None:
        states = (saved.tables, saved.has_begun, saved.unreported, saved.last, saved.marks, saved.returned)
        parts = list(map(_Partition, saved.keys, map(deque, saved.windows), *states))
        self._parts = dict(zip(saved.keys, parts, strict=True))
        insist(len(self._parts) == len(parts), "keys")
        self._timed = deque(zip(saved.times, map(parts.__getitem__, saved.owners), strict=True))
        self._touched = {key: self._parts.get(key) or _Partition(key) for key in saved.touched}
        self._current = None if saved.current is None else parts[saved.current]
        self._held = sum(map(len, saved.windows))

    @after_restore
    def _check(self) -> None:
        given, results = len(self.aggregate.parameters), len(self.aggregate.results)
        timed = Counter(part for _, part in self._timed)
        for part in self._parts.values():
            fits = (
                (len(part.window) == timed[part] if self._span else len(part.window) <= self._rows and not timed)
                and have_width(part.window, given)
                and have_width(part.returned, results)
                and (part.tables is None or self._program.fits(part.tables))
                and (not part.unreported or (len(part.last) == given and (part.key in self._touched or not self._step)))
            )
            if not fits:
                raise Misfit("does not fit the rest", "partitions")

    @property
    def nbytes(self) -> int:
        """Roughly, and without the database."""
        return _BYTES_A_VALUE * (self._held * (len(self.aggregate.parameters) + 2) + 30 * len(self._parts))

    def add(self, key: Row, time: int, row: Row, mark: int) -> None:
        if self._step and time // self._step != self._now // self._step:
            self._end_slide()
        self._now = time
        if self._span:
            self._expire_before(time + 1 - self._span)
        if (part := self._parts.get(key)) is None:
            part = self._new_part(key)
        if self._rows or self._span:
            self._keep(part, row, time)
        part.last, part.mark, part.unreported = row, mark, part.unreported + 1
        if not self._replays:
            if part is not self._current:
                self._turn_to(part)
            part.returned = []
            (self._program.iterate if part.has_begun else self._program.initialize)(row, part.returned)
            part.has_begun = True
        if part.unreported == self._every:
            part.unreported = 0
            if part.returned or self._replays or self._program.terminate:
                self._report(part)
        elif self._step:
            self._touched.setdefault(key, part)
        elif self.is_blocking:
            self.made += [(mark, it) for it in part.returned]
            part.returned = []

    @property
    def answers_each_row(self) -> bool:
        """If so, rows without a partition can go through `answer`, which spares a third of the time."""
        return self._every == 1 and not (self._span or self._replays or self._program.terminate)

    def answer(self, rows: Iterable[Row]) -> tuple[list[Row], list[int]]:
        """The rows that the aggregate returns, and how many of them there were after each row given."""
        part, program, returned, counts = self._parts.get(()) or self._new_part(()), self._program, list[Row](), []
        window, size, expire = part.window, self._rows, program.expire
        act = program.iterate if part.has_begun else program.initialize
        for row in rows:
            if size and expire:
                if len(window) == size:
                    expire(window.popleft(), [])
                window.append(row)
            act(row, returned)
            act = program.iterate
            counts.append(len(returned))
        part.has_begun, self._held = part.has_begun or bool(counts), len(window)
        return returned, counts

    def finish(self, *, ends_full: bool) -> None:
        """Unless it `ends_full`, a last window of rows that is no longer than its slide has only the new rows."""
        tumbles = not ends_full and 0 < self._rows <= self._every
        if self._step:
            self._end_slide()
        for part in sorted((it for it in self._parts.values() if it.unreported), key=lambda it: it.mark):
            if tumbles and len(part.window) > part.unreported:
                self._drop_reported(part)
            self._report(part)

    def awaited(self) -> list[int]:
        return [part.mark for part in (self._touched if self._step else self._parts).values() if part.unreported]

    def _new_part(self, key: Row) -> _Partition:
        if len(self._parts) >= MOST_PARTITIONS:
            raise BoxError(f"{self.aggregate.name} has over {MOST_PARTITIONS:,} partitions")
        part = self._parts[key] = _Partition(key)
        if key in self._touched:
            self._touched[key] = part
        return part

    def _keep(self, part: _Partition, row: Row, time: int) -> None:
        if self._span:
            self._timed.append((time, part))
        elif len(part.window) == self._rows:
            self._expire(part)
        part.window.append(row)
        self._held += 1
        if self._held > MAX_WINDOW:
            raise BoxError(f"the windows of {self.aggregate.name} have over {MAX_WINDOW:,} rows")

    def _turn_to(self, part: _Partition) -> None:
        if self._current is not None:
            self._current.tables = self._program.take_tables()
        if part.tables is not None:
            self._program.put_tables(part.tables)
        self._current, part.tables = part, None

    def _expire(self, part: _Partition) -> None:
        row, self._held = part.window.popleft(), self._held - 1
        if self._program.expire is not None:
            if part is not self._current:
                self._turn_to(part)
            self._program.expire(row, [])

    def _drop_reported(self, part: _Partition) -> None:
        """What ITERATE has returned was over the longer window, so it must take the other rows again."""
        again = list(part.window)[-part.unreported :] if part.returned else []
        while len(part.window) > part.unreported - len(again):
            self._expire(part)
        for row in again:
            part.returned = []
            self._program.iterate(row, part.returned)

    def _expire_before(self, time: int) -> None:
        """A partition whose window empties is over, and begins afresh with its next row."""
        while self._timed and self._timed[0][0] < time:
            self._expire(part := self._timed.popleft()[1])
            if not part.window:
                del self._parts[part.key]
                part.unreported = 0
                if part is self._current:
                    self._program.clear()
                    self._current = None

    def _end_slide(self) -> None:
        if self._span:
            self._expire_before((self._now // self._step + 1) * self._step - self._span)
        for part in (it for it in self._touched.values() if it.unreported):
            self._report(part)
        self._touched = {}

    def _report(self, part: _Partition) -> None:
        part.unreported, returned = 0, part.returned
        if self._replays:
            self._program.run_over(list(part.window), returned := [])
        elif self._program.terminate is not None:
            if part is not self._current:
                self._turn_to(part)
            self._program.terminate(part.last, returned)
        self.made += [(part.mark, it) for it in returned]
        part.returned = []
