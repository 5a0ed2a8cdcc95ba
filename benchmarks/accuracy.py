"""Test-then-train accuracy of the classifiers beside MOA's, with nothing set but the target.

    python benchmarks/accuracy.py [--rows N] [--only REGEX]

Needs Java, as run.py does. It adds the labelled files in the folder named by WORKBENCH_DATA, and jobs.py.
The first row of a stream is not scored: there is no model yet, and MOA guesses the first class.
"""

import argparse
import os
import re
from collections.abc import Iterator
from pathlib import Path

import jobs
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from driving import box, rows_of
from peers import CACHE, MOA_BAGGING, MOA_FOREST, as_arff, moa_accuracy

import workbench

LEARNERS = {
    "Naive Bayes": ("naive_bayes", {}, "bayes.NaiveBayes"),
    "Bagging": ("bagging", {}, MOA_BAGGING),
    "Hoeffding tree": ("hoeffding_tree", {}, "trees.HoeffdingTree"),
    "Adaptive tree": ("hoeffding_tree", {"adaptive": True}, "trees.HoeffdingAdaptiveTree"),
    "Forest of 10": ("adaptive_forest", {}, MOA_FOREST),
}
FILES = (
    *("nsl_kdd_train20.txt", "electricity.arff", "phishing.csv", "mammography.csv", "supermarket.arff"),
    *("processed.cleveland.data", "iris.csv", "arff/labor.arff", "arff/weather.numeric.arff", "flights-10k.json"),
    *("s-set1.arff", "cluto-t4-8k.arff", "D31.arff", "R15.arff"),
)
SORTED = ("mammography.csv", "iris.csv", "s-set1.arff", "cluto-t4-8k.arff", "D31.arff", "R15.arff")
"""These have their classes in runs, so they are tried shuffled too."""


def streams(rows: int) -> Iterator[tuple[str, pa.Table]]:
    """The class is the last column of each."""
    for name in FILES if "WORKBENCH_DATA" in os.environ else ():
        table = pa.table(rows_of({"rows": box("read_file", path=str(Path(os.environ["WORKBENCH_DATA"], name)))}))
        if name.startswith("nsl_kdd"):  # its last column says how many of 21 learners got the row right
            table = table.remove_column(table.num_columns - 1)
        if name.startswith("flights"):  # MOA would take the dates for categories
            table = table.select(["delay", "distance", "destination", "origin"])
        yield Path(name).name, table
        if name in SORTED:
            yield f"{name}, shuffled", table.take(np.random.default_rng(0).permutation(len(table)))
    for name in ("sea", "agrawal", "hyperplane"):
        for manner, drift, width in (("steady", None, 0), ("abrupt", rows // 4, 0), ("gradual", rows // 4, rows // 10)):
            source = box(f"generate_{name}", rows=rows, drift=drift, drift_width=width)
            yield f"{name}, {manner}", pa.table(rows_of({"rows": source}))


def our_accuracy(table: pa.Table, learner: str, using: dict[str, object]) -> float:
    answers = workbench.Flow().feed("rows", table).add("model", learner, on="rows", **using).run("model")["model"]
    return 100 * pc.sum(pc.equal(answers["prediction"], answers["actual"]), min_count=0).as_py() / (len(answers) - 1)


def their_accuracy(learner: str, path: Path, rows: int) -> float:
    return (moa_accuracy(learner, path) * rows - 100) / (rows - 1)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=100_000, help="of each generated stream")
    parser.add_argument("--only", default="", help="the streams to try")
    options, leads = parser.parse_args(), []
    CACHE.mkdir(exist_ok=True)
    print(f"| Stream | {' | '.join(LEARNERS)} |\n|{'---|' * (len(LEARNERS) + 1)}")
    for title, table in streams(options.rows):
        if re.search(options.only, title):
            path = as_arff(table, CACHE / "accuracy.arff")
            pairs = [
                (our_accuracy(table, *ours), their_accuracy(moas, path, len(table)))
                for *ours, moas in LEARNERS.values()
            ]
            leads.append([ours - moas for ours, moas in pairs])
            print(f"| {title} | {' | '.join(f'{ours:.1f}; {moas:.1f}' for ours, moas in pairs)} |", flush=True)
    for title, measure in (("Mean lead", np.mean), ("Least lead", np.min)):
        print(f"| {title} | {' | '.join(f'{lead:+.1f}' for lead in measure(leads, axis=0))} |")
    if "WORKBENCH_DATA" in os.environ and not options.only:
        jobs.main()


if __name__ == "__main__":
    main()
