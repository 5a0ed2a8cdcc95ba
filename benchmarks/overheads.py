"""What the engine, the window and starting a process cost. For run.py."""

import json
import os
import shutil
import sys
import time
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pyarrow.parquet
from driving import box, catalog_with, drive, engine_of, flow_of, rows_of
from peers import CACHE, spread, timed

from workbench.core.engine.engine import DEFAULT_BATCH_ROWS
from workbench.core.flow.compiler import compile_flow
from workbench.core.rows.batch import numbered
from workbench.core.run.run import Run

HEAD = ("What", "Against", "Median (range)", "Aim")

_KERNELS = {"naive_bayes": 500_000, "hoeffding_tree": 300_000, "adaptive_forest": 30_000}
_WINDOW_SECONDS = 2.5


def kernel(repeats: int, scale: float) -> Iterator[list[str]]:
    """A run from rows in memory, against a plain loop over the same batches."""
    for name, count in _KERNELS.items():
        rows = rows_of({"rows": box("generate_agrawal", rows=int(count * scale), drift=None)})
        flow, catalog = flow_of({"rows": box("given"), "it": box(name, "rows")}), catalog_with(rows)
        batches = [numbered(rows.slice(at, DEFAULT_BATCH_ROWS), at) for at in range(0, len(rows), DEFAULT_BATCH_ROWS)]
        rounds = [
            (Run(flow, catalog).execute().seconds, _in_a_loop(flow, catalog, batches), _bare(flow, catalog, batches))
            for _ in range(1 + 2 * repeats)
        ][1:]
        for place, against in ((1, "The same box in a plain loop"), (2, "Its kernel, on arrays made beforehand")):
            more = [each[0] / each[place] - 1 for each in rounds]
            yield [f"Time of `{name}` in the engine", against, spread(more, "+.0%"), "Under +10%"]


def batch(repeats: int, scale: float) -> Iterator[list[str]]:
    """What a box costs for a batch of so few rows that they do not count."""
    rows = rows_of({"rows": box("generate_agrawal", rows=max(200, int(10_000 * scale)), drift=None)})
    boxes = {
        "rows": box("given"),
        "naive_bayes": box("naive_bayes", "rows"),
        "evaluate": box("evaluate", "naive_bayes"),
    }
    runs = [drive(engine_of(boxes, catalog_with(rows), batch_rows=10)).nodes for _ in range(1 + 2 * repeats)][1:]
    for name in ("naive_bayes", "evaluate"):
        each = [1000 * nodes[name].meter.seconds / (len(rows) / 10) for nodes in runs]
        yield [f"Time of `{name}` for a batch of 10 rows", "", spread(each, ".2f", " ms"), "Under 0.33 ms"]


def classes(repeats: int, scale: float) -> Iterator[list[str]]:
    """Each class is a blob in ten columns."""
    rows, draw = max(1000, int(50_000 * scale)), np.random.default_rng(0)
    labels = draw.integers(0, 500, rows)
    points = draw.normal(0, 3, (500, 10))[labels] + draw.normal(size=(rows, 10))
    columns = {f"x{at}": it for at, it in enumerate(points.T)} | {"class": labels.astype(str)}
    pyarrow.parquet.write_table(pyarrow.table(columns), CACHE / "classes.parquet")
    boxes = {"file": box("read_file", path="classes.parquet"), "it": box("adaptive_forest", "file")}
    (CACHE / "classes.json").write_text(json.dumps({"mmdl": 1, "boxes": boxes}))
    peaks = [timed([sys.executable, "-m", "workbench", "run", "classes.json"]).peak / 1e6 for _ in range(2)]
    yield [f"Whole process: a forest on {rows:,} rows of 500 classes", "", f"{peaks[-1]:,.0f} MB", ""]


def _opened(flow, catalog):
    (it := compile_flow(flow, catalog).checked().known["it"]).open()
    return it


def _in_a_loop(flow, catalog, batches) -> float:
    it, began = _opened(flow, catalog), time.perf_counter()
    for batch in batches:
        list(it.process({"learn": batch}))
    return time.perf_counter() - began


def _bare(flow, catalog, batches) -> float:
    it = _opened(flow, catalog)
    parts = [(it.encoder.encode(batch.rows, learn=True), np.arange(len(batch))) for batch in batches]
    began = time.perf_counter()
    for examples, after in parts:
        it.learner.run(examples, examples, after)
    return time.perf_counter() - began


def with_display(command: list[str]) -> list[str]:
    has_none = sys.platform == "linux" and not {"DISPLAY", "WAYLAND_DISPLAY"} & set(os.environ)
    return ["xvfb-run", "-a", *command] if has_none and shutil.which("xvfb-run") else command


def window(repeats: int, scale: float) -> Iterator[list[str]]:
    script, seconds = Path(__file__).resolve().with_name("window.py"), max(0.5, _WINDOW_SECONDS * scale)
    output = timed(with_display([sys.executable, str(script), "--rates", str(1 + 2 * repeats), str(seconds)])).output
    for name, ratios in json.loads(output).items():
        lost = [ratio - 1 for ratio in ratios]
        yield [f"Rate with the window open: {name.lower()}", "No window", spread(lost, "+.0%"), "Over -10%"]


def small(repeats: int, scale: float) -> Iterator[list[str]]:
    rows = rows_of({"rows": box("generate_classes", rows=1000)}).to_pydict()
    lines = [rows, *zip(*rows.values(), strict=True)]
    (CACHE / "small.csv").write_text("".join(",".join(map(str, line)) + "\n" for line in lines))
    boxes = {"file": box("read_file", path="small.csv"), "it": box("naive_bayes", "file"), "s": box("evaluate", "it")}
    (CACHE / "small.json").write_text(json.dumps({"mmdl": 1, "boxes": boxes}))
    seconds = [timed([sys.executable, "-m", "workbench", "run", "small.json"]).seconds for _ in range(1 + 2 * repeats)]
    yield ["Whole process: read, predict and score 1,000 rows", "", spread(seconds[1:], ".2f", " s"), "Under 1.5 s"]


OVERHEADS = {it.__name__: it for it in (kernel, batch, classes, window, small)}
