"""Continuous queries and SQL aggregates in the engine, beside bare DuckDB and sqlite3 running the same statements."""

import argparse
import sqlite3
import statistics
import tempfile
import time
from collections import deque
from functools import partial
from pathlib import Path

import duckdb
import numpy as np
import pyarrow as pa

import workbench

QUERIES = {
    "Filter": "SELECT * FROM s WHERE v > 0.5",
    "Projection": "SELECT k, v * 2 + n AS w, upper(k) AS big FROM s",
    "Both": "SELECT k, sqrt(v) AS root FROM s WHERE n % 3 = 0 AND k <> 'k1'",
}
WINDOW = 1000
ADD = "INSERT INTO counts VALUES ({k}, 1, {v}) ON CONFLICT (name) DO UPDATE SET seen = seen + 1, total = total + {v}"
DROP = "UPDATE counts SET seen = seen - 1, total = total - {v} WHERE name = {k}"
ASK = "SELECT total / seen FROM counts WHERE name = {k}"
TABLE = "TABLE counts (name TEXT PRIMARY KEY, seen INT, total REAL)"


def rows_of(count):
    draw = np.random.default_rng(0)
    names = pa.array([f"k{at}" for at in range(20)]).take(draw.integers(0, 20, count))
    return pa.table({"k": names, "v": draw.random(count), "n": np.arange(count)})


def in_engine(text, rows):
    """The seconds from the first row to the last result, and the results."""
    with tempfile.TemporaryDirectory() as folder:
        (path := Path(folder, "flow.mmdl")).write_text(f"CREATE STREAM s (k TEXT, v REAL, n INT); {text}")
        results = workbench.Flow(path).feed("s", rows).run("query")
    return results.report["seconds"], results["query"]


def in_duckdb(query, rows):
    connection = duckdb.connect(config={"threads": 1})
    began = time.perf_counter()
    connection.register("s", rows)
    found = connection.sql(query).to_arrow_table()
    return time.perf_counter() - began, found


def aggregate(has_window):
    names = {"k": "k", "v": "v"}
    expire = f"EXPIRE: {{ {DROP.format(k='oldest().k', v='oldest().v')} }}" * has_window
    return f"""{"WINDOW" * has_window} AGGREGATE mean_of(k TEXT, v REAL) : REAL {{
        {TABLE}; INITIALIZE: ITERATE: {{ {ADD.format(**names)}; INSERT INTO RETURN {ASK.format(**names)} }} {expire} }};
        SELECT mean_of(k, v) {f"OVER (ROWS {WINDOW - 1} PRECEDING)" * has_window} FROM s"""


def in_sqlite(has_window, rows):
    """The rows are Python's already, and there is one transaction."""
    pairs = list(zip(rows["k"].to_pylist(), rows["v"].to_pylist(), strict=True))
    add, drop, ask = (it.format(k="?1", v="?2") for it in (ADD, DROP, ASK))
    execute, found, window = sqlite3.connect(":memory:", isolation_level=None).cursor().execute, [], deque()
    execute(f"CREATE {TABLE}")
    execute("BEGIN")
    began = time.perf_counter()
    for pair in pairs:
        if has_window:
            window.append(pair)
            if len(window) > WINDOW:
                execute(drop, window.popleft())
        execute(add, pair)
        found += execute(ask, pair[:1]).fetchall()
    return time.perf_counter() - began, pa.table({"mean_of": [it for (it,) in found]})


def compare(name, peer, ours, theirs, rows, repeats):
    rounds = []
    for _ in range(repeats):
        (own, found), (other, wanted) = ours(rows), theirs(rows)
        if found.column(-1).to_pylist() != wanted.column(-1).to_pylist():
            raise SystemExit(f"{name}: the results differ")
        rounds.append((len(rows) / own, len(rows) / other, own / other))
    own, other, ratio = (statistics.median(each) for each in zip(*rounds, strict=True))
    print(f"| {name} | {own:,.0f} | {peer} | {other:,.0f} | {ratio:.2f}× |", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--repeats", type=int, default=5)
    repeats = parser.parse_args().repeats
    print("| Work | Rows/s | Peer | Its rows/s | Our time over the peer's |\n|---|---|---|---|---|")
    for name, query in QUERIES.items():
        sides = (partial(in_engine, query), partial(in_duckdb, query))
        compare(name, "DuckDB, on the whole table", *sides, rows_of(2_000_000), repeats)
    for name, has_window in (("Aggregate", False), ("Window aggregate", True)):
        sides = (partial(in_engine, aggregate(has_window)), partial(in_sqlite, has_window))
        compare(name, "sqlite3", *sides, rows_of(200_000), repeats)


if __name__ == "__main__":
    main()
