"""How well, and how fast, the anomaly box finds attacks among network connections, beside River's half-space trees.

python benchmarks/anomalies.py DATA_FOLDER [--repeats N]
"""

import argparse
import statistics
import tempfile
import time
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet as pq
from driving import box, drive, engine_of
from river import anomaly, preprocessing
from sklearn.metrics import roc_auc_score

SHARE = 0.02
WARM_UP = 250
"""River's first window, in which it gives no scores. It is left out on both sides."""


def thinned(folder, seed):
    """The connections in their order, less most attacks, and which of them are attacks."""
    options = pyarrow.csv.ReadOptions(autogenerate_column_names=True)
    rows = pyarrow.csv.read_csv(folder / "nsl_kdd_train20.txt", options)
    is_attack = np.array(rows.column(41).to_pylist()) != "normal"
    wanted = round((~is_attack).sum() * SHARE / (1 - SHARE))
    kept = ~is_attack
    kept[np.random.default_rng(seed).choice(np.flatnonzero(is_attack), wanted, replace=False)] = True
    return rows.select(range(41)).filter(kept), is_attack[kept]


def ours(rows, seed, **using):
    with tempfile.TemporaryDirectory() as folder:
        pq.write_table(rows, path := Path(folder, "rows.parquet"))
        boxes = {"rows": box("read_file", path=str(path)), "it": box("anomaly", "rows", seed=seed, **using)}
        engine, batches = engine_of(boxes), []
        engine.listeners.append(lambda node, port, batch: (node.name, port) == ("it", "rows") and batches.append(batch))
        drive(engine)
    judged = pa.Table.from_batches([batch.rows for batch in batches])
    return judged["score"].to_numpy(), engine.nodes["it"].meter.seconds, judged["anomaly"].to_numpy()


def rivers(rows, seed, *, one_hot, **settings):
    """It takes only numbers from 0 to 1. Categories are left out, or made flags beforehand and off the clock."""
    columns = {column.name: rows[column.name] for column in rows.schema if column.type != pa.string()}
    for name in (name for name in rows.column_names if one_hot and name not in columns):
        values = np.array(rows[name].to_pylist())
        columns |= {f"{name}={value}": 1.0 * (values == value) for value in np.unique(values)}
    model = preprocessing.MinMaxScaler() | anomaly.HalfSpaceTrees(seed=seed, **settings)
    records, scores, began = pa.table(columns).to_pylist(), [], time.perf_counter()
    for record in records:
        scores.append(model.score_one(record))
        model.learn_one(record)
    return np.array(scores), time.perf_counter() - began, None


METHODS = {
    "anomaly": ours,
    "anomaly, past 100000": lambda rows, seed: ours(rows, seed, past=100_000),
    "River, numbers only": lambda rows, seed: rivers(rows, seed, one_hot=False),
    "River, categories as flags": lambda rows, seed: rivers(rows, seed, one_hot=True),
    "River, flags, 25 trees of height 12": lambda rows, seed: rivers(rows, seed, one_hot=True, n_trees=25, height=12),
}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--repeats", type=int, default=5)
    arguments = parser.parse_args()
    trials = [thinned(arguments.data, seed) for seed in range(arguments.repeats)]
    print(f"{len(trials[0][0]):,} rows, of which {trials[0][1].sum()} are attacks. Medians of {len(trials)} thinnings:")
    print("| Method | AUC (range) | Rows a second | Attacks flagged | Others flagged |\n|---|---|---|---|---|")
    for name, method in METHODS.items():
        aucs, rates, caught, bothered = [], [], [], []
        for seed, (rows, is_attack) in enumerate(trials):
            scores, seconds, flags = method(rows, seed)
            aucs.append(roc_auc_score(is_attack[WARM_UP:], scores[WARM_UP:]))
            rates.append(len(rows) / seconds)
            if flags is not None:
                caught.append(flags[is_attack].mean())
                bothered.append(flags[~is_attack].mean())
        shares = " | ".join(f"{statistics.median(each):.1%}" if each else "" for each in (caught, bothered))
        auc = f"{statistics.median(aucs):.3f} ({min(aucs):.3f} to {max(aucs):.3f})"
        print(f"| {name} | {auc} | {statistics.median(rates):,.0f} | {shares} |", flush=True)


if __name__ == "__main__":
    main()
