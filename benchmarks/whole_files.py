"""Boxes that need a whole file or its order, on 1M and 10M rows: their seconds and peak memory, beside DuckDB's.

    python benchmarks/whole_files.py [--millions N N] [JOB...]

The files are made once, in benchmarks/.cache, and take 1.3 GB. Each figure is that of a whole process.
"""

import argparse
import json
import os
import subprocess
import sys
import time

import numpy as np
import pyarrow as pa
import pyarrow.csv
from driving import box
from peers import CACHE

PEER = "import sys, duckdb; duckdb.sql(f\"COPY ({sys.argv[1]}) TO 'out.parquet'\")"
BY_HOUR = "SELECT date_trunc('hour', time), shop, count(*), avg(price) FROM {a} GROUP BY ALL"
BY_SHOP = "SELECT shop, count(*), avg(price) FROM {a} GROUP BY shop"
TO_TABLE = "SELECT id, l.price - r.price AS gap FROM {a} l JOIN {b} r USING (id)"
HOURLY = box("aggregate", "a", by="shop", columns="price", window="1 h")

JOBS = {
    "aggregate": ("shuffled", box("aggregate", "a", by="shop"), "SELECT shop, avg(id), avg(price) FROM {a} GROUP BY 1"),
    "median": (
        "shuffled",
        box("aggregate", "a", by="shop", columns="price", measures="median"),
        "SELECT shop, median(price) FROM {a} GROUP BY 1",
    ),
    "hourly-sorted": ("sorted", HOURLY, BY_HOUR),
    "hourly-shuffled": ("shuffled", HOURLY, BY_HOUR),
    "reorder": ("shuffled", box("reorder", "a"), "SELECT * FROM {a} ORDER BY time"),
    "join": ("shuffled", box("join", {"left": "a", "right": "b"}, key="id"), "FROM {a} JOIN {b} USING (id)"),
    "sql-group": ("shuffled", box("sql", "a", query=BY_SHOP.format(a="a")), BY_SHOP),
    "sql-sort": ("shuffled", box("sql", "a", query="SELECT * FROM a ORDER BY time"), "SELECT * FROM {a} ORDER BY time"),
    "sql-table": ("shuffled", box("sql", {"rows": "a", "tables": "b"}, query=TO_TABLE.format(a="a", b="b")), TO_TABLE),
    "discretize": (
        "shuffled",
        box("discretize", "a", columns="price"),
        "SELECT *, ntile(5) OVER (ORDER BY price) FROM {a}",
    ),
}


def sales(order, millions):
    """A sale a second, each with an id of its own. Multiplying by a prime shuffles them without holding them all."""
    path, rows = CACHE / f"sales-{order}-{millions}M.csv", millions * 10**6
    if not path.exists():
        with pyarrow.csv.CSVWriter(path, block(np.arange(1)).schema) as writer:
            for first in range(0, rows, 100_000):
                writer.write(block(np.arange(first, first + 100_000) * (1 if order == "sorted" else 3_141_661) % rows))
    return path.name


def block(ids):
    draw = np.random.default_rng(ids[0])
    shops = pa.array([f"shop {number}" for number in range(20)]).take(draw.integers(0, 20, len(ids)))
    times = pa.array(1_700_000_000 + ids, pa.timestamp("s"))
    return pa.table({"id": ids, "time": times, "shop": shops, "price": draw.lognormal(3, 1, len(ids)).round(2)})


def measured(*arguments):
    began = time.perf_counter()
    process = subprocess.Popen(
        [sys.executable, *arguments], cwd=CACHE, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL
    )
    _, status, usage = os.wait4(process.pid, 0)
    assert status == 0
    return f"{time.perf_counter() - began:.1f} s, {usage.ru_maxrss * 1024 / 1e6:.0f} MB"


def both(order, it, query, millions):
    paths = {"a": sales(order, millions)} | ({"b": sales("sorted", millions)} if "{b}" in query else {})
    boxes = {name: box("read_file", path=path) for name, path in paths.items()}
    boxes |= {"it": it, "out": box("write_file", "it", path="out.parquet")}
    (CACHE / "flow.json").write_text(json.dumps({"mmdl": 1, "boxes": boxes}))
    ours = measured("-m", "workbench", "run", "flow.json")
    return ours, measured("-c", PEER, query.format(**{name: f"'{path}'" for name, path in paths.items()}))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("jobs", nargs="*", metavar="JOB", default=list(JOBS), help=", ".join(JOBS))
    parser.add_argument("--millions", type=int, nargs=2, default=[1, 10])
    arguments = parser.parse_args()
    CACHE.mkdir(exist_ok=True)
    print("| Job |", *(f"{who}, {size}M rows |" for size in arguments.millions for who in ("Ours", "DuckDB")))
    print("|---" * 5 + "|")
    for name in arguments.jobs:
        print(f"| {name} |", *(f"{it} |" for size in arguments.millions for it in both(*JOBS[name], size)), flush=True)


if __name__ == "__main__":
    main()
