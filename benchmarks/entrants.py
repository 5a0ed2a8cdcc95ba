"""One entrant of races.py, in a process of its own. Prints its rows, its seconds without start-up, and its result.

    python benchmarks/entrants.py FUNCTION [ARGUMENT ...]

Each imports only what it needs, since the whole process is timed and weighed.
"""

import csv
import json
import math
import sys
import time
from fractions import Fraction
from pathlib import Path

WIDTH, CLUSTERS, JUDGED_ROWS = 10, 5, 1000


def river(box, path):
    """Test-then-train on an ARFF file."""
    from river import forest, tree

    began, rows, right, is_nominal = time.perf_counter(), 0, 0, {}
    with Path(path).open() as file:
        for line in iter(lambda: file.readline().strip(), "@data"):
            if line.startswith("@attribute"):
                is_nominal[line.split()[1]] = "{" in line
        *columns, _ = is_nominal
        nominal = [name for name in columns if is_nominal[name]]
        model = (
            tree.HoeffdingTreeClassifier(nominal_attributes=nominal)
            if box == "hoeffding_tree"
            else forest.ARFClassifier(10, nominal_attributes=nominal, seed=0)
        )
        for cells in filter(None, csv.reader(file)):
            row = {name: it if is_nominal[name] else float(it) for name, it in zip(columns, cells, strict=False)}
            rows, right = rows + 1, right + (model.predict_one(row) == cells[len(columns)])
            model.learn_one(row, cells[len(columns)])
    return rows, time.perf_counter() - began, f"{right / rows:.2%} right"


def pyfim(path, support, window, slide):
    """Eclat on each of the windows that `swim` reports. An empty basket makes it report the sets in all others."""
    import fim

    began = time.perf_counter()
    baskets, found = _baskets(path), 0
    for stop in [*range(int(slide), len(baskets), int(slide)), len(baskets)]:
        some = baskets[max(0, stop - int(window)) : stop]
        found += len(fim.eclat([*some, []], supp=-math.ceil(Fraction(support) * len(some))))
    return len(baskets), time.perf_counter() - began, f"{found:,} sets"


def mlxtend(path, support):
    import pandas as pd
    from mlxtend.frequent_patterns import fpgrowth
    from mlxtend.preprocessing import TransactionEncoder

    began = time.perf_counter()
    baskets = _baskets(path)
    found = fpgrowth(pd.DataFrame(TransactionEncoder().fit_transform(baskets)), float(support))
    return len(baskets), time.perf_counter() - began, f"{len(found):,} sets"


def _baskets(path):
    return [line.split() for line in Path(path).read_text().splitlines()]


def _warm_up_and_all(rows):
    """As in TimeCluStream.java, only the second is timed."""
    return rows[: len(rows) // 8], rows


def scikit_learn(name, path):
    """It only learns, and then labels the last rows. Idle threads would spin, and count against it."""
    import numpy as np
    from sklearn import cluster
    from threadpoolctl import threadpool_limits

    points = np.fromfile(path).reshape(-1, WIDTH)
    with threadpool_limits(1):
        for some in _warm_up_and_all(points):
            model, rows = {
                "Birch": (cluster.Birch(threshold=0.15, n_clusters=None, compute_labels=False), 10_000),
                "MiniBatchKMeans": (cluster.MiniBatchKMeans(CLUSTERS, random_state=0), 1024),
            }[name]
            began = time.process_time()
            for first in range(0, len(some), rows):
                model.partial_fit(some[first : first + rows])
            seconds = time.process_time() - began
    if name == "Birch":
        model.set_params(n_clusters=CLUSTERS).partial_fit()
    return len(points), seconds, model.predict(points[-JUDGED_ROWS:]).tolist()


def clusterer(name, path):
    """The whole engine, following the stream. It labels every row."""
    import workbench.cli  # noqa: F401, I001 (it sets the process up as the command does)
    import numpy as np
    import pyarrow as pa
    from driving import box, catalog_with, rows_of

    points = np.fromfile(path).reshape(-1, WIDTH)
    rows = pa.record_batch({f"x{at}": column for at, column in enumerate(points.T)})
    for some in _warm_up_and_all(rows):
        began = time.process_time()
        labels = rows_of({"rows": box("given"), "it": box(name, "rows", clusters=5, fit="stream")}, catalog_with(some))[
            "cluster"
        ]
    return len(points), time.process_time() - began, labels[-JUDGED_ROWS:].to_pylist()


if __name__ == "__main__":
    print(json.dumps(globals()[sys.argv[1]](*sys.argv[2:])))
