"""What checkpoints every ten seconds cost: the same flows with and without, in turn.

python benchmarks/checkpoints.py [--repeats N] [--seconds S]
"""

import argparse
import statistics
import tempfile
import time
from pathlib import Path

from driving import box, flow_of
from peers import spread

from workbench.catalog import CATALOG
from workbench.core.checkpoints import checkpointer
from workbench.core.checkpoints.checkpointer import Checkpoints
from workbench.core.run.run import Run

FILE_ROWS = 2_000_000


def flows(folder, seconds):
    """The file is read under many names, for as long as the run lasts."""
    made = {"rows": box("generate_agrawal", rows=FILE_ROWS), "out": box("write_file", "rows", path=f"{folder}/0.csv")}
    Run(flow_of(made), CATALOG).execute()
    for number in range(1, 4 * round(seconds)):
        Path(folder, f"{number}.csv").hardlink_to(Path(folder, "0.csv"))
    return {
        "CSV, Naive Bayes, scores, and predictions to a file": {
            "rows": box("read_file", path=f"{folder}/*.csv", seconds=seconds),
            "model": box("naive_bayes", "rows"),
            "score": box("evaluate", "model"),
            "out": box("write_file", "model", path=f"{folder}/out/predictions.csv"),
        },
        "Forest, SWIM and CluStream, on generated rows": {
            "rows": box("generate_agrawal", rows=None, seconds=seconds),
            "forest": box("adaptive_forest", "rows"),
            "groups": box("clustream", "rows", clusters=5, fit="stream"),
            "baskets": box("generate_baskets", rows=None, seconds=seconds),
            "sets": box("swim", "baskets", window=50_000, support=0.005),
        },
    }


def measure(boxes, folder):
    """Rows a second, the share of the time that saving took, and the bytes of a checkpoint."""
    spent, save = [], checkpointer.Keeping.save

    def timed(keeping, cut, plan):
        began = time.perf_counter()
        save(keeping, cut, plan)
        spent.append((cut.cost + time.perf_counter() - began, sum(map(len, cut.states.values()))))

    checkpointer.Keeping.save = timed
    try:
        last = Run(flow_of(boxes), CATALOG, checkpoints=folder and Checkpoints(folder, afresh=True)).execute()
    finally:
        checkpointer.Keeping.save = save
    assert not last.problems, last.problems
    seconds, nbytes = zip((0.0, 0), *spent[1:], strict=True)
    return last.rows / last.seconds, sum(seconds) / max(1, len(spent) - 1) / 10, max(nbytes)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--seconds", type=float, default=20.5)
    options = parser.parse_args()
    print("| Flow | Rate with checkpoints over without: median (range) | Time spent saving | A checkpoint |")
    print("|---|---|---|---|")
    with tempfile.TemporaryDirectory() as folder:
        for title, boxes in flows(folder, options.seconds).items():
            pairs = [[measure(boxes, it) for it in (None, Path(folder, "saved"))] for _ in range(options.repeats)]
            ratios = [saving[0] / plain[0] for plain, saving in pairs]
            share, nbytes = (statistics.median(saving[at] for _, saving in pairs) for at in (1, 2))
            print(f"| {title} | {spread(ratios)} | {share:.1%} | {nbytes / 1e6:.1f} MB |", flush=True)


if __name__ == "__main__":
    main()
