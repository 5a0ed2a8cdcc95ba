"""read_file beside bare pyarrow on clean files, alternating in one run, and its peak memory on 1M and 10M rows.

    python benchmarks/reading.py [--repeats N]

The files are made once, in benchmarks/.cache, and take 1.3 GB.
"""

import argparse
import json
import os
import statistics
import subprocess
import sys
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv
from peers import spread

CACHE = Path(__file__).parent / ".cache"
PEER = """
import sys, time, pyarrow.csv
began = time.perf_counter()
whole = sys.argv[2] == "whole"
rows = len(pyarrow.csv.read_csv(sys.argv[1])) if whole else sum(map(len, pyarrow.csv.open_csv(sys.argv[1])))
print(rows / (time.perf_counter() - began))
"""
OURS = """
import pathlib, sys, tempfile, time
import workbench.cli
from workbench.catalog import CATALOG
from workbench.core.flow.flow_file import from_json
from workbench.core.run.run import Run

def rate(path):
    flow = from_json({"mmdl": 1, "boxes": {"file": {"run": "read_file", "using": {"path": str(path)}}}}, path.parent)
    began = time.perf_counter()
    last = Run(flow, CATALOG).execute()
    assert last.rows and not last.problems and not last.boxes["file"].rejected
    return last.rows / (time.perf_counter() - began)

with tempfile.TemporaryDirectory() as folder:  # start-up: imports and kernels
    (tiny := pathlib.Path(folder, "tiny.csv")).write_text("a,b\\n1,x\\n")
    rate(tiny)
print(rate(pathlib.Path(sys.argv[1]).absolute()))
"""


def table(kind: str, rows: int, seed: int) -> pa.Table:
    draw = np.random.default_rng(seed)
    words = pa.array(["north", "south", "east", "west", "inner city", "harbour"])
    columns = {f"x{n}": draw.normal(50, 20, rows).round(3) for n in range(6 if kind == "numbers" else 3)}
    columns |= {f"t{n}": words.take(draw.integers(0, 6, rows)) for n in range(1 if kind == "numbers" else 3)}
    if kind != "numbers":
        times = pa.array(1_700_000_000 + np.cumsum(draw.integers(0, 9, rows)), pa.timestamp("s"))
        columns |= {"count": draw.integers(0, 5000, rows), "time": pc.strftime(times, "%Y-%m-%dT%H:%M:%S")}
    return pa.table(columns)


def clean_file(kind: str, millions: int) -> Path:
    path = CACHE / f"{kind}-{millions}M.csv"
    if not path.exists():
        options = pyarrow.csv.WriteOptions(quoting_style="needed" if kind == "quoted" else "none")
        with pyarrow.csv.CSVWriter(path, table(kind, 1, 0).schema, write_options=options) as writer:
            for seed in range(10 * millions):
                writer.write(table(kind, 100_000, seed))
    return path


def ours(path: Path) -> float:
    """Rows a second, from before the survey to the last row."""
    return _rate(OURS, path)


def bare(path: Path, way: str) -> float:
    return _rate(PEER, path, way)


def _rate(script: str, *arguments: Path | str) -> float:
    return float(subprocess.run([sys.executable, "-c", script, *arguments], check=True, capture_output=True).stdout)


def peak_bytes(path: Path, *, writes: bool) -> int:
    boxes = {"file": {"run": "read_file", "using": {"path": path.name}}}
    boxes |= {"out": {"run": "write_file", "on": "file", "using": {"path": "out.parquet"}}} if writes else {}
    (CACHE / "flow.json").write_text(json.dumps({"mmdl": 1, "boxes": boxes}))
    command = [sys.executable, "-m", "workbench", "run", "flow.json"]
    process = subprocess.Popen(command, cwd=CACHE, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    assert status == 0
    return 1024 * usage.ru_maxrss


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--repeats", type=int, default=3)
    repeats = parser.parse_args().repeats
    CACHE.mkdir(exist_ok=True)
    print("| File | Rows a second | Ratio to `read_csv`: median (range) | Ratio to `open_csv` |\n|---|---|---|---|")
    for kind in ("numbers", "mixed", "quoted"):
        ours(path := clean_file(kind, 3))  # fills the kernel cache and the file cache
        rounds = [(ours(path), bare(path, "whole"), bare(path, "streamed")) for _ in range(repeats)]
        ratios = [spread([each[0] / each[peer] for each in rounds]) for peer in (1, 2)]
        print(f"| {kind} | {statistics.median(each[0] for each in rounds):,.0f} | {' | '.join(ratios)} |", flush=True)
    print("\n| Flow | Peak memory, 1M rows | 10M rows | Ratio: median (range) |\n|---|---|---|---|")
    for title, writes in (("Read", False), ("Read, and write Parquet", True)):
        peaks = [[peak_bytes(clean_file("mixed", size), writes=writes) for size in (1, 10)] for _ in range(3)]
        small, large = (statistics.median(side) / 1e6 for side in zip(*peaks, strict=True))
        print(f"| {title} | {small:.0f} MB | {large:.0f} MB | {spread([b / a for a, b in peaks])} |", flush=True)


if __name__ == "__main__":
    main()
