"""Running flows in tests: tables go in by name, and every box's output comes back."""

import os
import socket
import time
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated

import numpy as np
import pyarrow as pa

from workbench.catalog import CATALOG
from workbench.conformance.bench import Clock, Recording, drive
from workbench.core.base.state import Field, stateful
from workbench.core.box.box import Box, Ending, Port
from workbench.core.box.pacing import PacedParams
from workbench.core.box.params import Params
from workbench.core.box.source import Source
from workbench.core.checkpoints.format1.rules import USERS_BOXES, copied
from workbench.core.engine.engine import Engine
from workbench.core.flow.compiler import compile_flow
from workbench.core.flow.flow_file import from_json
from workbench.core.rows.batch import Batch
from workbench.core.rows.columns import ITEMS, is_time, table_stream
from workbench.core.rows.timeline import never_falls


class Sink(Box):
    params_model = Params
    inputs = (Port("rows", ""),)

    def process(self, arrived):
        return {}


class Thin(Box):
    """Keeps about a third of the rows, by their values. It costs far less than a filter on tiny batches."""

    params_model = Params
    inputs = outputs = (Port("rows", ""),)

    def __init__(self, params, site):
        super().__init__(params, site)
        self.streams["rows"] = site.inputs["rows"]

    def process(self, arrived):
        rows = arrived["rows"].rows
        if "items" in rows.schema.names:
            return {"rows": arrived["rows"].keep(np.diff(rows["items"].offsets.to_numpy()) % 4 == 0)}
        return {"rows": arrived["rows"].keep(np.rint(rows["y"].to_numpy() * 1000) % 3 == 0)}


def sized(usual, thorough):
    """How much a long test tries."""
    return thorough if os.environ.get("WORKBENCH_THOROUGH") else usual


def slow_sink(clock, seconds_a_row):
    class Slow(Sink):
        def process(self, arrived):
            clock.time += seconds_a_row * len(arrived["rows"])
            return {}

    return {"slow": Slow}


@stateful("test source")
class Sending(Source):
    params_model = PacedParams
    outputs = (Port("rows", ""),)
    sent: Annotated[int, Field("sent")] = 0


copied(USERS_BOXES, "sent", "test source", "sent")


def source_of(table):
    rows = pa.concat_batches(table.to_batches() or [pa.RecordBatch.from_pylist([], table.schema)])

    class Given(Sending):
        def __init__(self, params, site):
            super().__init__(params, site)
            is_timed = "time" in rows.schema.names and is_time(rows.schema.field("time").type)
            self.streams["rows"] = table_stream(rows.schema, "time" if is_timed else None)
            self.endless = b"endless" in (table.schema.metadata or {})

        def beginning(self):
            return [] if self.endless else list(map(repr, rows[:5].to_pylist()))

        def is_in_order(self, column):
            return never_falls([rows], column)

        def read(self, limit):
            part = rows.slice(self.sent, limit)
            self.sent += len(part)
            return {"rows": Batch(part, np.arange(self.sent - len(part), self.sent) + 1)} if len(part) else None

    return Given


def endless(table):
    """Its source claims that it will never end."""
    return table.replace_schema_metadata({"endless": ""})


def box(run, on=None, **using):
    return {"run": run, "on": on, "using": using}


def failing(on):
    """A built-in box that fails at its second row."""
    return box("match", on, pattern="A B", skip="to A", measures="COUNT(*) AS n")


def baskets(lists):
    return pa.table({"items": pa.array([list(map(str, items)) for items in lists], ITEMS)})


def plan_of(boxes, *, folder=None, extra=None, pace=None, paces=None, **terms):
    """`boxes` maps each name to a statement, or to a table for a source, which has its own pace or else `pace`."""
    catalog, statements = {**CATALOG, "sink": Sink, "thin": Thin, **(extra or {})}, {}
    for name, spec in boxes.items():
        if isinstance(spec, pa.Table):
            catalog[f"given {name}"] = source_of(spec)
            spec = box(f"given {name}", **(paces or {}).get(name, pace or {}))
        statements[name] = spec
    return compile_flow(from_json({"mmdl": 1, "boxes": statements, **terms}, folder or Path.cwd()), catalog)


class Outcome(Recording):
    def until(self, condition, seconds=30):
        """Step a live flow on the real clock, until the condition holds or the flow ends."""
        gives_up_at = time.monotonic() + seconds
        while not condition() and (wait := self.engine.step()) is not None:
            assert time.monotonic() < gives_up_at, "it never happened"
            time.sleep(min(wait, 0.005))

    def until_rows(self, stream, rows):
        self.until(lambda: sum(map(len, self.batches[stream])) >= rows)
        return self[stream]

    def idle(self, seconds):
        until = time.monotonic() + seconds
        self.until(lambda: time.monotonic() > until)

    def column(self, stream, name):
        return self[stream].column(name).to_pylist()


def run(boxes, *, folder=None, extra=None, pace=None, clock=None, **options):
    clock = clock or Clock()
    outcome = Outcome(Engine(plan_of(boxes, folder=folder, extra=extra, pace=pace), clock=clock, **options))
    drive(outcome.engine, clock)
    return outcome


@contextmanager
def running(boxes, *, folder=None, **options):
    """An open flow for the test to step. Leaving stops it."""
    outcome, ending = Outcome(Engine(plan_of(boxes, folder=folder), **options)), Ending.FAILED
    try:
        list(outcome.engine.open())
        yield outcome
        ending = Ending.STOPPED
    finally:
        outcome.engine.close(ending)


def send(flow, feed, data):
    """To a read_tcp box of a running flow."""
    with socket.create_connection(("127.0.0.1", flow.box(feed).port)) as client:
        client.sendall(data)


def problems(boxes, **options):
    return [str(problem) for problem in plan_of(boxes, **options).problems]


def timed(seconds, **columns):
    times = pa.array([None if s is None else int(s) * 10**6 for s in seconds], pa.int64()).cast(pa.timestamp("us"))
    return pa.table({"time": times, **columns})


def windows_by_hand(seconds, window, slide):
    """The records of each report. Durations are in whole seconds, as "3 s"."""
    clock, records = np.maximum.accumulate(seconds).tolist(), range(len(seconds))
    span, step = (int(each.split()[0]) if isinstance(each, str) else None for each in (window, slide))
    if not clock:
        return []
    if step:
        edges = range((clock[0] // step + 1) * step, clock[-1] + step + 1, step)
        ends = [(sum(at < edge for at in clock), edge) for edge in edges]
        ends = ends if span else sorted(dict(reversed(ends)).items())
    else:
        ends = [(stop, clock[stop - 1] + 1) for stop in sorted({*records[slide::slide], len(clock)})]
    covered = [
        [r for r in records[:stop] if (clock[r] >= edge - span if span else window is None or r >= stop - window)]
        for stop, edge in ends
    ]
    return list(filter(None, covered))
