"""River's side of peers.py: test-then-train on one of its ARFF files. Prints the rows, seconds and accuracy."""

import csv
import json
import sys
import time
from pathlib import Path

from river import forest, tree


def main() -> None:
    box, path = sys.argv[1:]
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
    print(json.dumps([rows, time.perf_counter() - began, right / rows]))


if __name__ == "__main__":
    main()
