"""boosted_trees on its defaults, beside scikit-learn's histogram boosting refitted on the same windows.

    WORKBENCH_DATA=FOLDER python benchmarks/boosting.py [--ours]

Each row is predicted and then learnt. Times are of the processor, on one thread, and ours include reading the file.
"""

import os
import sys
import time
from pathlib import Path

import numpy as np
import pyarrow as pa
from driving import box, drive, engine_of, rows_of
from sklearn.ensemble import HistGradientBoostingClassifier, HistGradientBoostingRegressor
from threadpoolctl import threadpool_limits

from workbench.models.classify.boosting.box import BoostedTreesParams

FILES = {
    "bike_hour.csv": (1000, ["instant", "dteday", "casual", "registered"]),
    "housing.data": (64, []),
    "electricity.arff": (1000, []),
    "phishing.csv": (1000, []),
}
"""The rows before scoring starts, and the columns to ignore. The target is the last."""


def ours(source, ignore):
    engine, batches = engine_of({"rows": source, "model": box("boosted_trees", "rows", ignore=ignore)}), []
    engine.listeners.append(lambda node, port, batch: port == "predictions" and batches.append(batch.rows))
    drive(engine)
    found = pa.concat_batches(batches)
    return found["prediction"].to_numpy(zero_copy_only=False), found["actual"].to_numpy(zero_copy_only=False)


def theirs(source, ignore, actual, start):
    frame, params = rows_of({"rows": source}).to_pandas().drop(columns=ignore).iloc[:, :-1], BoostedTreesParams()
    frame = frame.astype(dict.fromkeys(frame.select_dtypes(exclude="number"), "category"))
    kind = HistGradientBoostingClassifier if actual.dtype == object else HistGradientBoostingRegressor
    stops = [stop for stop in (64, 128, *range(params.slide, len(frame), params.slide)) if stop >= start]
    predicted = actual.copy()
    for stop, until in zip(stops, [*stops[1:], len(frame)], strict=True):
        window = slice(max(0, stop - params.window), stop)
        predicted[stop:until] = kind().fit(frame[window], actual[window]).predict(frame[stop:until])
    return predicted


def score(predicted, actual):
    if actual.dtype == object:
        return f"{np.mean(predicted == actual):.2%} right"
    return f"mean absolute error {np.abs(predicted - actual).mean():.2f}"


def main() -> None:
    print("| File | From row | Ours | scikit-learn |\n|---|---|---|---|")
    for name, (start, ignore) in FILES.items():
        source, began = box("read_file", path=str(Path(os.environ["WORKBENCH_DATA"], name))), time.process_time()
        predicted, actual = ours(source, ignore)
        cells = [f"{score(predicted[start:], actual[start:])}, {time.process_time() - began:.1f} s", ""]
        if "--ours" not in sys.argv:
            began = time.process_time()
            with threadpool_limits(1):
                predicted = theirs(source, ignore, actual, start)
            cells[1] = f"{score(predicted[start:], actual[start:])}, {time.process_time() - began:.1f} s"
        print(f"| {name} | {start + 1:,} | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
