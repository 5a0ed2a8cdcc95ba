"""One run for a caller, with a box on each stream whose rows are wanted."""

import threading
import zlib
from collections import deque
from collections.abc import Callable, Generator, Iterator, Mapping, Sequence
from contextlib import nullcontext
from dataclasses import replace
from pathlib import Path
from typing import Annotated, Any, ClassVar

import pyarrow as pa

from workbench.api.bounded_queue import BoundedQueue
from workbench.core.base.errors import FlowError, Problem, RunError, suggest
from workbench.core.base.state import UNSAVED, Field, stateful
from workbench.core.box.box import Batches, Box, Catalog, Ending, Port
from workbench.core.box.params import Params
from workbench.core.box.roles import Recovers
from workbench.core.checkpoints.checkpointer import Checkpoints
from workbench.core.engine.engine import MAX_BATCH_ROWS
from workbench.core.flow.compiler import Plan
from workbench.core.flow.flow import MAX_K, BoxSpec, Flow
from workbench.core.flow.trust import Stranger
from workbench.core.run.run import Run
from workbench.core.run.snapshot import Snapshot, State, report

_ROWS_AHEAD = 16_384
_POLL_SECONDS = 0.05


class Results(Mapping[str, pa.Table]):
    """A table for each stream that was asked for.

    `report` is what `workbench run --report` writes. `failures` has the reason for each box that failed, and `remarks`
    say how the run resumed, and what its sources have noted.
    """

    def __init__(self, tables: Mapping[str, pa.Table], last: Snapshot) -> None:
        self._tables, self._views = tables, last.views
        self.report: dict[str, Any] = report(last)
        self.remarks = (*last.remarks, *(it for box in last.boxes.values() if box.is_source for it in box.notes))
        self.failures: dict[str, str] = {problem.box or "": problem.message for problem in last.problems}

    def __getitem__(self, stream: str) -> pa.Table:
        if stream not in self._tables:
            raise KeyError(f'"{stream}" was not asked for{suggest(stream, self._tables)}')
        return self._tables[stream]

    def __iter__(self) -> Iterator[str]:
        return iter(self._tables)

    def __len__(self) -> int:
        return len(self._tables)

    def __repr__(self) -> str:
        return f"<Results: {', '.join(f'{name} ({len(table):,} rows)' for name, table in self.items())}>"

    def views(self, box: str) -> dict[str, pa.Table]:
        """What the window would show of a box at the end, such as its model, by title."""
        if box not in self.report["boxes"]:
            raise KeyError(f'no box named "{box}"{suggest(box, self.report["boxes"])}')
        return {view.title: view.table() for view in self._views.get(box, ())}


class TappedFlow:
    """A flow with a box on each wanted stream, ready to run once."""

    def __init__(
        self,
        flow: Flow,
        catalog: Catalog,
        streams: Sequence[str],
        k: int | None,
        batch_rows: int,
        stranger: Stranger | None,
        checkpoint: str | Path | None,
    ) -> None:
        if k is not None and not (isinstance(k, int) and 0 <= k <= MAX_K):
            raise FlowError(f"k must be a whole number from 0 to {MAX_K:,}")
        if not (isinstance(batch_rows, int) and 1 <= batch_rows <= MAX_BATCH_ROWS):
            raise FlowError(f"batch_rows must be a whole number from 1 to {MAX_BATCH_ROWS:,}")
        self._flow, self._catalog, self._batch_rows = flow.with_k(k), catalog, batch_rows
        self._taps = {flow.free_name(f"result {zlib.crc32(it.encode()):08x}"): it for it in streams}
        """Each is named for its stream, so that a checkpoint knows it again."""
        self._schemas = {stream: pa.schema([]) for stream in streams}
        self._has_lost_a_stream, self._stranger = False, stranger
        self._checkpoints = None if checkpoint is None else Checkpoints(Path(checkpoint).absolute())
        self._untaken: deque[tuple[str, pa.RecordBatch]] = deque()
        """The rows that the caller of `follow` has yet to finish with."""
        self._is_left = threading.Event()

    def collect(self, *, keep_going: bool) -> Results:
        def admit(plan: Plan) -> nullcontext[None]:
            for tap, stream in self._taps.items():
                if tap in plan.boxes and plan.inputs[tap]["rows"].endless:
                    raise FlowError(f"{stream} never ends, so it cannot be one table; take it with stream()")
            return self._admit(plan)

        batches: dict[str, list[pa.RecordBatch]] = {stream: [] for stream in self._schemas}
        last = self._run(lambda stream, rows: batches[stream].append(rows), admit=admit).execute()
        last = self._judged(last, keep_going=keep_going)
        tables = {it: pa.Table.from_batches(rows, None if rows else self._schemas[it]) for it, rows in batches.items()}
        return Results(tables, last)

    def follow(self) -> Generator[tuple[str, pa.Table], None, None]:
        """Yield each stream's rows as they come. The engine waits while the caller is behind."""

        def give(stream: str, rows: pa.RecordBatch) -> None:
            self._untaken.append((stream, rows))
            ready.put((stream, rows), len(rows))

        def execute() -> None:
            try:
                run.execute(lambda _: run.stop() if self._has_lost_a_stream and not run.is_stopped else None)
            finally:
                ready.close()

        ready: BoundedQueue[tuple[str, pa.RecordBatch]] = BoundedQueue(_ROWS_AHEAD)
        run = self._run(give, admit=self._admit)
        thread = threading.Thread(target=execute, name="results", daemon=True)
        thread.start()
        try:
            while not ready.is_closed or ready:
                for stream, rows in ready.take(_POLL_SECONDS):
                    try:
                        yield stream, pa.Table.from_batches([rows])
                    finally:
                        self._untaken.popleft()
        finally:
            run.stop()
            self._is_left.set()
            ready.close()
            thread.join()
        self._judged(run.snapshot, keep_going=False)

    def _admit(self, plan: Plan) -> nullcontext[None]:
        return self._stranger.admit(plan) if self._stranger else nullcontext()

    def _run(self, give: Callable[[str, pa.RecordBatch], object], **options: Any) -> Run:
        tap = type("Tap", (_Tap,), {"flow": self, "give": staticmethod(give)})
        taps = {name: BoxSpec("to the caller", stream) for name, stream in self._taps.items()}
        flow = replace(self._flow, boxes={**self._flow.boxes, **taps})
        catalog = {**self._catalog, "to the caller": tap} if taps else self._catalog
        flow = self._stranger.restrained(flow, catalog) if self._stranger else flow
        return Run(
            flow, catalog, batch_rows=self._batch_rows, takes_edits=False, checkpoints=self._checkpoints, **options
        )

    def _judged(self, last: Snapshot, *, keep_going: bool) -> Snapshot:
        """The last snapshot without the taps, as the caller sees it. Raises if the run was refused or failed."""
        problems = [Problem(None, each.message) if each.box in self._taps else each for each in last.problems]
        if last.state is State.REFUSED:
            raise FlowError(*problems)
        if last.state is State.FAILED and not (keep_going and all(problem.box for problem in problems)):
            raise RunError(problems[0])
        remarks = last.remarks
        for tap, stream in self._taps.items():
            remarks = tuple(it.replace(tap, f"the results of {stream}") for it in remarks)
        boxes = {name: box for name, box in last.boxes.items() if name not in self._taps}
        return replace(last, boxes=boxes, remarks=remarks)


@stateful("tap")
class _Tap(Recovers, Box[Params]):
    """A checkpoint waits for the caller to take its rows. Those that the caller leaves are given by the next run."""

    params_model = Params
    inputs = (Port("rows", "The stream that the caller wants."),)
    flow: ClassVar[TappedFlow]
    give: ClassVar[Callable[[str, pa.RecordBatch], object]]

    _left: Annotated[list[pa.RecordBatch], UNSAVED]

    @property
    def _stream(self) -> str | None:
        """None for a tap of the last run that this one does not have."""
        return self.flow._taps.get(self.site.name)

    @property
    def _untaken(
        self,
    ) -> Annotated[list[pa.RecordBatch], Field("untaken", schema=lambda tap: tap.site.inputs["rows"].schema)]:
        while self.flow._untaken and not self.flow._is_left.is_set():
            self.flow._is_left.wait(_POLL_SECONDS / 10)
        return [rows for stream, rows in self.flow._untaken if stream == self._stream]

    @_untaken.setter
    def _untaken(self, batches: list[pa.RecordBatch]) -> None:
        self._left = batches

    def open(self) -> None:
        if self._stream is not None:
            self.flow._schemas[self._stream] = self.site.inputs["rows"].schema

    def go_on(self) -> None:
        while self._left:
            self._pass_on(self._left.pop(0))

    def process(self, arrived: Batches) -> Batches:
        self._pass_on(arrived["rows"].rows)
        return {}

    def close(self, ending: Ending) -> None:
        self.flow._has_lost_a_stream |= ending is Ending.FAILED

    def _pass_on(self, rows: pa.RecordBatch) -> None:
        if len(rows) and self._stream is not None:
            type(self).give(self._stream, rows)
