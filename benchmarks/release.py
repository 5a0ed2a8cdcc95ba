"""The headline flows in this checkout and in another, such as the last release's, in turns.

    WORKBENCH_DATA=FOLDER python benchmarks/release.py CHECKOUT [--repeats N]

Each ratio is of this checkout's speed to the other's: by the run's own clock, and by the whole process's processor
time, which other work on the machine disturbs less.
"""

import argparse
import os
import resource
from pathlib import Path

import page
from driving import box, rows_of
from peers import CACHE, spread, workbench
from pyarrow import csv

HERE = Path(__file__).resolve().parents[1]


def generated(generator: str, rows: int, **using: object) -> Path:
    if not (path := CACHE / f"{generator}-{rows}.csv").exists():
        csv.write_csv(rows_of({"rows": box(generator, rows=rows, **using)}), path)
    return path


def flows() -> dict[str, tuple[Path, dict]]:
    def learner(name: str, rows: int, **using: object) -> tuple[Path, dict]:
        return generated("generate_agrawal", rows), {"it": box(name, "source", **using), "score": box("evaluate", "it")}

    swim = {"it": box("swim", "source", support=0.0015, window=50_000, slide=1000)}
    return {
        "Naive Bayes": learner("naive_bayes", 1_000_000, window=None),
        "Hoeffding tree": learner("hoeffding_tree", 1_000_000),
        "Bagging": learner("bagging", 200_000, members=15, block=500),
        "Forest": learner("adaptive_forest", 200_000),
        "SWIM": (Path(os.environ["WORKBENCH_DATA"], "T10I4D100K.dat"), swim),
        "CluStream": (
            generated("generate_blobs", 500_000, dimensions=10),
            {"it": box("clustream", "source", clusters=5, horizon=5000)},
        ),
    }


def seconds(checkout: Path, path: Path, boxes: dict) -> tuple[float, float]:
    os.environ["PYTHONPATH"] = str(checkout.resolve())
    before = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])
    report, _ = workbench(path, boxes)
    return report["seconds"], sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) - before


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("checkout", type=Path)
    parser.add_argument("--repeats", type=int, default=5)
    options = parser.parse_args()
    CACHE.mkdir(exist_ok=True)
    print(page.row(["Work", "By the clock (range)", "By processor time (range)"]))
    for work, flow in flows().items():
        _, *rounds = ([seconds(it, *flow) for it in (HERE, options.checkout)] for _ in range(options.repeats + 1))
        ratios = ([theirs[at] / ours[at] for ours, theirs in rounds] for at in (0, 1))
        print(page.row([work, *map(spread, ratios)]), flush=True)


if __name__ == "__main__":
    main()
