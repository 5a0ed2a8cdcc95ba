"""Three times more rows than a flow can take: spilled, shed by weight and cost, and shed uniformly.

    python benchmarks/overload.py [--seconds N]

Three queries of unlike cost and weight each sum a column by group and second. The run that spills gives the true sums.
"""

import argparse
from unittest import mock

import numpy as np
import pyarrow as pa
from driving import box, costly, drive, engine_of

from workbench.catalog import CATALOG
from workbench.core.box.box import Port
from workbench.core.engine import shedding
from workbench.core.rows import draws
from workbench.core.rows.batch import Stream
from workbench.streams.generators.generator import Generator, GeneratorParams

BUDGET = 16_000_000
QUERIES = {"cheap": (2, 4.0), "middling": (12, 2.0), "dear": (60, 1.0)}
"""The cost of each in rounds, and its weight."""

SCHEMA = pa.schema({"time": pa.timestamp("us"), "shop": pa.int64(), "amount": pa.float64()})


class Sales(Generator):
    params_model, outputs = GeneratorParams, (Port("rows", ""),)

    def __init__(self, params, site):
        super().__init__(params, site)
        self.streams["rows"] = Stream(SCHEMA, time="time")

    def make(self, first, count):
        chance, times = (
            draws.uniform(1, 0, first, count, 2),
            np.arange(first, first + count) / (self.params.rate or 1e5),
        )
        return [
            pa.array((times * 1e6).astype(np.int64)).cast(SCHEMA[0].type),
            (chance[:, 0] * 20).astype(np.int64),
            -np.log(chance[:, 1]),
        ]


def flow(**pace):
    boxes = {"sales": box("sales", can_wait=False, **pace)}
    for name, (rounds, weight) in QUERIES.items():
        boxes[f"{name} value"] = box("compute", "sales", column="value", formula=f"amount * {costly('amount', rounds)}")
        using = {"by": "shop", "columns": "value", "measures": "sum", "window": "1 s", "weight": weight}
        boxes[name] = box("aggregate", f"{name} value", **using)
    return boxes


def uniformly(trees, budget):
    blocks = [block for tree in trees for block in shedding.pooled(tree)]
    return {
        member: min(1.0, budget / sum(block.load for block in blocks)) for block in blocks for member in block.members
    }


def run(boxes, *, shed):
    """The engine, each query's sums, and the mean response in each second."""
    engine = engine_of(boxes, {**CATALOG, "sales": Sales}, shed=shed, memory=BUDGET)
    sums, marks = {name: {} for name in QUERIES}, []

    def keep(node, port, batch):
        for row in batch.rows.to_pylist() if node.name in sums else ():
            sums[node.name][row["window_start_time"], row["shop"]] = row["value_sum"]

    def mark():
        if engine.now >= len(marks):
            marks.append((engine.response.rows, engine.response.total))

    engine.listeners.append(keep)
    drive(engine, mark)
    rows, seconds = np.diff(marks, axis=0).T
    return engine, sums, seconds[rows > 0] / rows[rows > 0]


def error(sums, truth):
    """The root of the weighted mean of the queries' mean squared relative errors."""
    squares = [
        np.mean([(sums[name].get(key, 0) / true - 1) ** 2 for key, true in truth[name].items()]) for name in QUERIES
    ]
    return np.sqrt(np.average(squares, weights=[weight for _, weight in QUERIES.values()]))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=int, default=30)
    seconds = parser.parse_args().seconds
    unpaced, _, _ = run(flow(rows=300_000), shed=False)
    rate = 3 * round(unpaced.rows / unpaced.last_active)
    boxes = flow(rows=rate * seconds, rate=rate)
    runs = {"Spill": run(boxes, shed=False), "Shed by weight and cost": run(boxes, shed=True)}
    with mock.patch.object(shedding, "allot", uniformly):
        runs["Shed uniformly"] = run(boxes, shed=True)
    print(f"{rate * seconds:,} rows at {rate:,} a second, with a budget of {BUDGET / 1e6:.0f} MB.\n")
    print("| | Done after | Peak queues; on disk | Rows taken | Response: median second (range) | Error |")
    print("|---|---|---|---|---|---|")
    for title, (engine, sums, response) in runs.items():
        taken = [
            (engine.nodes[name].meter.rows_in - engine.nodes[name].sampler.shed) / (rate * seconds) for name in QUERIES
        ]
        print(
            f"| {title} | {engine.last_active:.0f} s | {engine.peak_queue_bytes / 1e6:.1f} MB; "
            f"{engine.queues.peak_on_disk / 1e6:.0f} MB | {', '.join(f'{share:.1%}' for share in taken)} "
            f"| {np.median(response):.2f} s ({response.min():.2f} to {response.max():.2f}) "
            f"| {error(sums, runs['Spill'][1]):.2%} |"
        )


if __name__ == "__main__":
    main()
