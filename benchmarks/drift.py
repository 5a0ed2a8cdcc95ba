"""Test-then-train accuracy of the trees beside MOA's, on the same files and with default settings.

    python benchmarks/drift.py [--rows N]

Needs Java, as run.py does. It adds electricity.arff from the folder named by WORKBENCH_DATA.
"""

import argparse
import os
import shutil
from pathlib import Path

from driving import box, drive, engine_of
from peers import CACHE, MOA_FOREST, moa_classifier, our_classifier

LEARNERS = {
    "Hoeffding tree": ("hoeffding_tree", {}, "trees.HoeffdingTree"),
    "Adaptive tree": ("hoeffding_tree", {"adaptive": True}, "trees.HoeffdingAdaptiveTree"),
    "Forest of 10": ("adaptive_forest", {}, MOA_FOREST),
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=100_000)
    rows = parser.parse_args().rows
    CACHE.mkdir(exist_ok=True)
    files = {}
    for name in ("sea", "agrawal", "hyperplane"):
        for manner, width in (("abrupt", 0), ("gradual", rows // 10)):
            path = files[f"{name}, {manner}"] = CACHE / f"{name}-{manner}.arff"
            source = box(f"generate_{name}", rows=rows, drift=rows // 4, drift_width=width)
            drive(engine_of({"rows": source, "save": box("write_file", "rows", path=str(path.resolve()))}))
    if "WORKBENCH_DATA" in os.environ:
        files["electricity"] = Path(shutil.copy(Path(os.environ["WORKBENCH_DATA"], "electricity.arff"), CACHE))
    print(f"| Stream | {' | '.join(f'{title}: ours; MOA' for title in LEARNERS)} |\n|{'---|' * (len(LEARNERS) + 1)}")
    for title, path in files.items():
        cells = []
        for name, using, learner in LEARNERS.values():
            ours = our_classifier(name, using, path)
            cells.append("; ".join(it.result.split("%")[0] for it in (ours, moa_classifier(learner, path, ours.rows))))
        print(f"| {title} | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
