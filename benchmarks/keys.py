"""Each keyed box's rate and bytes a key, over interleaved series. The rate covers a whole flow that reads a table.

python benchmarks/keys.py [--rows N] [--keys N ...] [BOX ...]
"""

import argparse
import tempfile
import time
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from workbench.catalog import CATALOG
from workbench.conformance.bench import Clock, drive
from workbench.core.box.per_key import MOST_BOXES, PerKey
from workbench.core.engine.engine import Engine
from workbench.core.flow.compiler import compile_flow
from workbench.core.flow.flow_file import from_json

BOXES = {
    "cusum": {"column": "value"},
    "adwin": {"column": "value"},
    "two_windows": {"column": "value"},
    "incidents": {"column": "value"},
    "changes": {"column": "value"},
    "forecast": {"column": "value"},
    "naive_bayes": {"target": "state", "columns": ["value", "load"]},
    "hoeffding_tree": {"target": "state", "columns": ["value", "load"]},
    "linear_regression": {"target": "value", "columns": ["load"]},
    "standardize": {},
    "anomaly": {"columns": ["value"]},
    "histogram": {"column": "value"},
    "count_ones": {"where": "value > 250"},
}
"""Each with its settings, apart from `by`."""


def write_fleet(path, rows, keys):
    """The sensors report in turn, once a minute. Each has its own level and daily cycle."""
    draw, (minute, sensor) = np.random.default_rng(0), np.divmod(np.arange(rows), keys)
    cycle = np.sin(2 * np.pi * (minute / 1440 + draw.random(keys)[sensor]))
    value = draw.uniform(0, 500, keys)[sensor] + 4 * cycle + draw.normal(size=rows)
    names = pa.array([f"sensor {it}" for it in range(keys)]).take(sensor)
    columns = {"time": pa.array(60 * minute, pa.timestamp("s")), "sensor": names, "value": value}
    state = pa.array(["idle", "busy"]).take((cycle > 0).astype(int))
    pq.write_table(pa.table(columns | {"load": cycle + draw.normal(size=rows), "state": state}), path)


def measure(name, path, keys):
    """The seconds of processor time and the most bytes of state, or None if the box cannot have so many keys."""
    boxes = {
        "rows": {"run": "read_file", "using": {"path": path.name}},
        "it": {"run": name, "on": "rows", "using": BOXES[name] | {"by": ["sensor"], "key_memory": "8GB"}},
    }
    plan, clock = compile_flow(from_json({"mmdl": 1, "boxes": boxes}, path.parent), CATALOG), Clock()
    if isinstance(box := plan.boxes["it"], PerKey) and keys > MOST_BOXES:
        return None
    engine, sizes, finish = Engine(plan, clock=clock), [], box.finish
    box.finish = lambda: (sizes.append(box.state_bytes()), finish())[1]
    began = time.process_time()
    drive(engine, clock)
    return time.process_time() - began, max(*sizes, box.state_bytes())


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("boxes", nargs="*", default=list(BOXES))
    parser.add_argument("--rows", type=int, default=2_000_000)
    parser.add_argument("--keys", type=int, nargs="+", default=[1, 100, 10_000, 100_000])
    arguments = parser.parse_args()
    print("Rows a second; bytes a key.")
    print(f"| Keys | {' | '.join(f'{it:,}' for it in arguments.keys)} |\n|{'---|' * (len(arguments.keys) + 1)}")
    with tempfile.TemporaryDirectory() as folder:
        paths = {keys: Path(folder, f"{keys}.parquet") for keys in arguments.keys}
        write_fleet(warm_up := Path(folder, "few.parquet"), 1000, 2)
        for keys, path in paths.items():
            write_fleet(path, arguments.rows, keys)
        for name in arguments.boxes:
            measure(name, warm_up, 2)
            found = {keys: measure(name, path, keys) for keys, path in paths.items()}
            cells = [
                f"{arguments.rows / it[0]:,.0f}; {it[1] / keys:,.0f}" if it else "Over its cap"
                for keys, it in found.items()
            ]
            print(f"| `{name}` | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
