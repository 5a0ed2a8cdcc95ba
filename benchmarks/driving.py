"""What the benchmarks of the engine share: a flow run in this process, on the real clock."""

import time
from collections import ChainMap
from pathlib import Path

import pyarrow as pa

from workbench.catalog import CATALOG
from workbench.core.box.box import Ending, Port
from workbench.core.box.params import Params
from workbench.core.box.source import Source
from workbench.core.engine.engine import Engine
from workbench.core.flow.compiler import compile_flow
from workbench.core.flow.flow_file import from_json
from workbench.core.rows.batch import Stream, numbered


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


def rows_of(boxes, catalog=CATALOG):
    """The first output of the last box."""
    engine, batches, last = engine_of(boxes, catalog), [], list(boxes)[-1]
    engine.listeners.append(
        lambda node, port, batch: (node.name, port) == (last, "rows") and batches.append(batch.rows)
    )
    drive(engine)
    return pa.concat_batches(batches)


def catalog_with(rows):
    """Its box `given` reads these rows from memory, as the peers do."""

    class Given(Source):
        params_model, outputs = Params, (Port("rows", ""),)

        def __init__(self, params, site):
            super().__init__(params, site)
            self.streams["rows"], self.sent = Stream(rows.schema), 0

        def read(self, limit):
            batch = numbered(rows.slice(self.sent, limit), self.sent)
            self.sent += len(batch)
            return {"rows": batch} if len(batch) else None

    return ChainMap({"given": Given}, CATALOG)


def costly(column, rounds):
    """A number from 0 to 99 that takes DuckDB about a microsecond for every four rounds."""
    return f"(hash(md5(repeat(md5({column}::TEXT), {4 * rounds}))) % 100)"
