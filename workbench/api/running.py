"""One run for a caller, with a box on each stream whose rows are wanted."""

import threading
from collections.abc import Callable, Generator, Iterator, Mapping, Sequence
from contextlib import nullcontext
from dataclasses import replace
from typing import Any

import pyarrow as pa

from workbench.api.bounded_queue import BoundedQueue
from workbench.core.base.errors import FlowError, Problem, RunError, suggest
from workbench.core.box.box import Batches, Box, Catalog, Ending, Port
from workbench.core.box.params import Params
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

    `report` is what `workbench run --report` writes. `failures` has the reason for each box that failed.
    """

    def __init__(self, tables: Mapping[str, pa.Table], last: Snapshot) -> None:
        self._tables, self._views = tables, last.views
        self.report: dict[str, Any] = report(last)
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
    ) -> None:
        if k is not None and not (isinstance(k, int) and 0 <= k <= MAX_K):
            raise FlowError(f"k must be a whole number from 0 to {MAX_K:,}")
        if not (isinstance(batch_rows, int) and 1 <= batch_rows <= MAX_BATCH_ROWS):
            raise FlowError(f"batch_rows must be a whole number from 1 to {MAX_BATCH_ROWS:,}")
        self._flow, self._catalog, self._batch_rows = flow.with_k(k), catalog, batch_rows
        self._taps = {flow.free_name(f"result {at}"): stream for at, stream in enumerate(dict.fromkeys(streams), 1)}
        self._schemas = {stream: pa.schema([]) for stream in streams}
        self._has_lost_a_stream, self._stranger = False, stranger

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
        ready: BoundedQueue[tuple[str, pa.RecordBatch]] = BoundedQueue(_ROWS_AHEAD)
        run = self._run(lambda stream, rows: ready.put((stream, rows), len(rows)), admit=self._admit)

        def execute() -> None:
            try:
                run.execute(lambda _: run.stop() if self._has_lost_a_stream else None)
            finally:
                ready.close()

        thread = threading.Thread(target=execute, name="results", daemon=True)
        thread.start()
        try:
            while not ready.is_closed or ready:
                for stream, rows in ready.take(_POLL_SECONDS):
                    yield stream, pa.Table.from_batches([rows])
        finally:
            run.stop()
            ready.close()
            thread.join()
        self._judged(run.snapshot, keep_going=False)

    def _admit(self, plan: Plan) -> nullcontext[None]:
        return self._stranger.admit(plan) if self._stranger else nullcontext()

    def _run(self, give: Callable[[str, pa.RecordBatch], object], **options: Any) -> Run:
        tapped = self

        class Tap(Box[Params]):
            params_model = Params
            inputs = (Port("rows", "The stream that the caller wants."),)

            def open(self) -> None:
                tapped._schemas[tapped._taps[self.site.name]] = self.site.inputs["rows"].schema

            def process(self, arrived: Batches) -> Batches:
                if len(arrived["rows"]):
                    give(tapped._taps[self.site.name], arrived["rows"].rows)
                return {}

            def close(self, ending: Ending) -> None:
                tapped._has_lost_a_stream |= ending is Ending.FAILED

        taps = {name: BoxSpec("to the caller", stream) for name, stream in self._taps.items()}
        flow = replace(self._flow, boxes={**self._flow.boxes, **taps})
        catalog = {**self._catalog, "to the caller": Tap} if taps else self._catalog
        flow = self._stranger.restrained(flow, catalog) if self._stranger else flow
        return Run(flow, catalog, batch_rows=self._batch_rows, takes_edits=False, **options)

    def _judged(self, last: Snapshot, *, keep_going: bool) -> Snapshot:
        """The last snapshot without the taps, as the caller sees it. Raises if the run was refused or failed."""
        problems = [Problem(None, each.message) if each.box in self._taps else each for each in last.problems]
        if last.state is State.REFUSED:
            raise FlowError(*problems)
        if last.state is State.FAILED and not (keep_going and all(problem.box for problem in problems)):
            raise RunError(problems[0])
        return replace(last, boxes={name: box for name, box in last.boxes.items() if name not in self._taps})
