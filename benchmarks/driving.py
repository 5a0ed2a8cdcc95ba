"""What the benchmarks of the engine share: a flow run in this process, on the real clock."""

import time
from pathlib import Path

from workbench.catalog import CATALOG
from workbench.core.box import Ending
from workbench.core.compiler import compile_flow
from workbench.core.engine import Engine
from workbench.core.flow_file import from_json


def box(run, on=None, **using):
    return {"run": run, "on": on, "using": using}


def flow_of(boxes, **terms):
    return from_json({"mmdl": 1, "boxes": boxes, **terms}, Path.cwd())


def engine_of(boxes, catalog=CATALOG, *, shed=False, **options):
    engine = Engine(compile_flow(flow_of(boxes, shed=shed), catalog), **options)
    engine.shedder.within = 1.0 if shed else None
    return engine


def drive(engine, after_step=lambda: None, before_close=lambda: None):
    list(engine.open())
    while (wait := engine.step()) is not None:
        after_step()
        if wait:
            time.sleep(wait)
    before_close()
    engine.close(Ending.DONE)
    return engine


def costly(column, rounds):
    """A number from 0 to 99 that takes DuckDB about a microsecond for every four rounds."""
    return f"(hash(md5(repeat(md5({column}::TEXT), {4 * rounds}))) % 100)"
