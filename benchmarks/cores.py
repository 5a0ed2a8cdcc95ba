"""How much sooner a flow is done on all of this machine's cores than on one.

    python benchmarks/cores.py [--repeats N] [--rows N]

Each run is a process that may use only so many cores, and is timed from its first row to its last result. Shared
cores seldom give all that they promise, so it also times as many one-core runs at once as there are cores.
"""

import argparse
import multiprocessing
import os
import tempfile
from pathlib import Path

from driving import box, drive, engine_of
from peers import spread

MODELS = ("naive_bayes", "hoeffding_tree", "bagging", "adaptive_forest", "knn")


def flows(path):
    rows = {"rows": box("read_file", path=str(path))}
    models = {name: box(name, "rows") for name in MODELS}
    yield "Five independent models", rows | models | {f"{name}_score": box("evaluate", name) for name in MODELS}
    chain = {"scaled": box("standardize", "rows", warm_up=1000), "odd": box("anomaly", "scaled")}
    yield "Three stages", rows | chain | {"tree": box("hoeffding_tree", "odd", ignore=["stands_out"])}
    yield "A tree for each key", rows | {"trees": box("hoeffding_tree", "rows", by=["c1"])}


def seconds_on(cores, boxes):
    os.sched_setaffinity(0, cores)
    return drive(engine_of(boxes, threads=len(cores))).last_active


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--rows", type=int, default=200_000)
    options, cores = parser.parse_args(), sorted(os.sched_getaffinity(0))
    print(f"| Flow | Seconds on one core | {len(cores)} cores over one: median (range) | Separate runs |")
    print("|---|---|---|---|")
    with (
        tempfile.TemporaryDirectory() as folder,
        multiprocessing.get_context("spawn").Pool(len(cores), maxtasksperchild=1) as pool,
    ):
        path = Path(folder, "rows.parquet")
        drive(
            engine_of(
                {"rows": box("generate_classes", rows=options.rows), "out": box("write_file", "rows", path=str(path))}
            )
        )
        for name, boxes in flows(path):
            ones, gains, ceilings = [], [], []
            for _ in range(options.repeats):
                one, many = (pool.apply(seconds_on, (it, boxes)) for it in (cores[:1], cores))
                apart = pool.starmap(seconds_on, [([it], boxes) for it in cores], 1)
                ones.append(one)
                gains.append(one / many)
                ceilings.append(sum(one / it for it in apart))
            print(f"| {name} | {min(ones):.1f} | {spread(gains)} | {spread(ceilings)} |", flush=True)


if __name__ == "__main__":
    main()
