"""One use of a user-defined aggregate: its partitions, their windows, and when it reports."""

from collections import deque
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any

from workbench.core.base.errors import BoxError
from workbench.core.rows.windows import MAX_WINDOW, span_of
from workbench.lang.aggregates import AggregateDefinition
from workbench.lang.queries import Frame
from workbench.streams.sql.database import Database, Row
from workbench.streams.sql.program import Program

MOST_PARTITIONS = 1_000_000
_BYTES_A_VALUE = 40


@dataclass(slots=True, eq=False)
class _Part:
    key: Row
    window: deque[Row] = field(default_factory=deque)
    tables: list[list[Row]] | None = None
    """Its local tables, while another partition has the database's."""
    has_begun: bool = False
    unreported: int = 0
    last: Row = ()
    mark: Any = None
    returned: list[Row] = field(default_factory=list)


class Task:
    """`made` gathers what it reports, each with the mark of its partition's last row.

    An aggregate without EXPIRE is run afresh over each window. With TERMINATE and no OVER, it reports only at the end.
    """

    def __init__(self, aggregate: AggregateDefinition, frame: Frame | None, database: Database) -> None:
        self.aggregate, self.made = aggregate, list[tuple[Any, Row]]()
        self._program = program = Program(aggregate, database)
        self.is_blocking = frame is None and program.terminate is not None
        window, slide = frame or Frame()
        self._rows, self._span, self._step = window if isinstance(window, int) else 0, span_of(window), span_of(slide)
        self._every = slide if isinstance(slide, int) else 0 if self._step or self.is_blocking else 1
        self._replays = window is not None and program.expire is None
        self._parts: dict[Row, _Part] = {}
        self._timed: deque[tuple[int, _Part]] = deque()
        self._touched: dict[Row, _Part] = {}
        self._current: _Part | None = None
        self._now = self._held = 0

    @property
    def nbytes(self) -> int:
        """Roughly, and without the database."""
        return _BYTES_A_VALUE * (self._held * (len(self.aggregate.parameters) + 2) + 30 * len(self._parts))

    def add(self, key: Row, time: int, row: Row, mark: Any) -> None:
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
        """Then rows without a partition can go through `answer`, which spares a third of the time."""
        return self._every == 1 and not (self._span or self._replays or self._program.terminate)

    def answer(self, rows: Iterable[Row]) -> tuple[list[Row], list[int]]:
        """What it returns, and how much of that it had after each row."""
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

    def finish(self) -> None:
        if self._step:
            self._end_slide()
        for part in sorted((it for it in self._parts.values() if it.unreported), key=lambda it: it.mark):
            self._report(part)

    def awaited(self) -> list[Any]:
        return [part.mark for part in (self._touched if self._step else self._parts).values() if part.unreported]

    def _new_part(self, key: Row) -> _Part:
        if len(self._parts) >= MOST_PARTITIONS:
            raise BoxError(f"{self.aggregate.name} has over {MOST_PARTITIONS:,} partitions")
        part = self._parts[key] = _Part(key)
        self._touched |= {key: part} if key in self._touched else {}
        return part

    def _keep(self, part: _Part, row: Row, time: int) -> None:
        if self._span:
            self._timed.append((time, part))
        elif len(part.window) == self._rows:
            self._expire(part)
        part.window.append(row)
        self._held += 1
        if self._held > MAX_WINDOW:
            raise BoxError(f"the windows of {self.aggregate.name} have over {MAX_WINDOW:,} rows")

    def _turn_to(self, part: _Part) -> None:
        if self._current is not None:
            self._current.tables = self._program.take_tables()
        if part.tables is not None:
            self._program.put_tables(part.tables)
        self._current, part.tables = part, None

    def _expire(self, part: _Part) -> None:
        row, self._held = part.window.popleft(), self._held - 1
        if self._program.expire is not None:
            if part is not self._current:
                self._turn_to(part)
            self._program.expire(row, [])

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

    def _report(self, part: _Part) -> None:
        part.unreported, returned = 0, part.returned
        if self._replays:
            self._program.run_over(list(part.window), returned := [])
        elif self._program.terminate is not None:
            if part is not self._current:
                self._turn_to(part)
            self._program.terminate(part.last, returned)
        self.made += [(part.mark, it) for it in returned]
        part.returned = []
