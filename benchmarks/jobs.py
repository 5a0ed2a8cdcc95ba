"""Four jobs on real files with nothing set but the target, each beside a peer. accuracy.py runs this too.

WORKBENCH_DATA=FOLDER python benchmarks/jobs.py
"""

import os
from collections.abc import Iterator
from pathlib import Path

import boosting
import numpy as np
import pyarrow as pa
from driving import box, rows_of
from river import feature_extraction, forest, naive_bayes
from sklearn import cluster, metrics
from threadpoolctl import threadpool_limits

import workbench

BUDGET = 0.035

Line = tuple[str, str, str]
"""A job, our result and the peer's."""


def source(name: str) -> dict[str, object]:
    return box("read_file", path=str(Path(os.environ["WORKBENCH_DATA"], name)))


def read(name: str, *, shuffled: bool = False) -> pa.Table:
    table = pa.table(rows_of({"rows": source(name)}))
    return table.take(np.random.default_rng(0).permutation(len(table))) if shuffled else table


def output(table: pa.Table, run: str, column: str, **using: object) -> np.ndarray:
    return np.asarray(workbench.Flow().feed("rows", table).add("it", run, on="rows", **using).run("it")["it"][column])


def spam() -> Iterator[Line]:
    table, theirs = read("sms.tsv"), []
    labels, texts = (column.to_pylist() for column in table.columns)
    model = feature_extraction.BagOfWords() | naive_bayes.MultinomialNB()
    for label, text in zip(labels, texts, strict=True):
        theirs.append(model.predict_one(text))
        model.learn_one(text, label)
    ours = output(table, "naive_bayes", "prediction", target=table.column_names[0])
    scores = [metrics.f1_score(np.array(labels) == "spam", np.array(it) == "spam") for it in (ours, theirs)]
    yield "sms.tsv: F1 of spam", f"{scores[0]:.3f}, `naive_bayes`", f"{scores[1]:.3f}, River's bag of words"


def bikes() -> Iterator[Line]:
    (start, ignore), rows = boosting.FILES["bike_hour.csv"], source("bike_hour.csv")
    ours, actual = boosting.ours(rows, ignore)
    errors = [np.abs(it - actual)[start:].mean() for it in (ours, boosting.theirs(rows, ignore, actual, start))]
    job = f"bike_hour.csv: mean absolute error from row {start + 1:,}"
    yield job, f"{errors[0]:.1f}, `boosted_trees`", f"{errors[1]:.1f}, scikit-learn's histogram boosting"


def rare_class() -> Iterator[Line]:
    table, model, odds = read("mammography.csv", shuffled=True), forest.ARFClassifier(seed=0), []
    labels = np.asarray(table.columns[-1])
    rare = min(set(labels), key=lambda label: (labels == label).sum())
    is_rare = labels == rare
    for row, label in zip(table.select(range(table.num_columns - 1)).to_pylist(), is_rare.tolist(), strict=True):
        odds.append(model.predict_proba_one(row).get(True, 0.0))
        model.learn_one(row, label)

    def rates(alarms: np.ndarray) -> str:
        return f"{alarms[is_rare].mean():.1%}; {alarms[~is_rare].mean():.2%}"

    theirs = f"{rates(odds > np.quantile(np.array(odds)[~is_rare], 1 - BUDGET))}, River's forest, cut in hindsight"
    for learner in ("adaptive_forest", "boosted_trees", "naive_bayes"):
        ours = output(table, learner, "prediction", positive=rare, false_alarms=BUDGET) == rare
        yield f"mammography.csv, shuffled: recall; false alarms, of {BUDGET:.1%}", f"{rates(ours)}, `{learner}`", theirs


def groups() -> Iterator[Line]:
    for name in ("D31.arff", "R15.arff"):
        table = read(name, shuffled=True)
        points = np.column_stack(table.columns[:2])
        tried = [cluster.KMeans(count, n_init=3, random_state=0).fit_predict(points) for count in range(2, 41)]
        theirs = max(tried, key=lambda found: metrics.silhouette_score(points, found))
        ours = output(table.select([0, 1]), "stream_kmeans", "cluster")
        scores = [metrics.adjusted_rand_score(np.asarray(table.columns[2]), it) for it in (ours, theirs)]
        job = f"{name}, shuffled: adjusted Rand index"
        yield job, f"{scores[0]:.2f}, `stream_kmeans`", f"{scores[1]:.2f}, scikit-learn's k-means, by silhouette"


def main() -> None:
    print("\n| Job | Ours | Peer |\n|---|---|---|")
    with threadpool_limits(1):
        for job in (spam, bikes, rare_class, groups):
            for line in job():
                print(f"| {' | '.join(line)} |", flush=True)


if __name__ == "__main__":
    main()
