"""What the window calls each kind of box, and how a search finds it."""

import inspect
import re
from typing import Any

from workbench.core.box.box import Box

STARTERS = (
    "read_file",
    "chart",
    "verticalize",
    "naive_bayes",
    "bagging",
    "swim",
    "itemsets",
    "stream_kmeans",
    "evaluate",
)
"""The boxes that head the palette."""

_CLASSIFIER = "classifier classification predict prediction supervised"
TITLES = {
    "read_file": ("Read a file", "open load import data csv tsv excel xlsx spreadsheet json parquet arff sqlite log"),
    "read_database": ("Read a database", "postgresql postgres sqlite sql table query follow live"),
    "read_xml": ("Read XML", "open load import tags"),
    "generate_classes": ("Labelled rows", "synthetic"),
    "generate_sea": ("SEA concepts", "synthetic"),
    "generate_agrawal": ("Agrawal loans", "synthetic"),
    "generate_hyperplane": ("Rotating hyperplane", "synthetic"),
    "generate_baskets": ("Made-up baskets", "synthetic quest"),
    "generate_blobs": ("Moving blobs", "synthetic rbf gaussian"),
    "table": ("Typed table", "constant manual enter values"),
    "select": ("Select columns", "drop remove rename project cast convert type"),
    "filter": ("Filter rows", "where condition keep drop remove subset"),
    "compute": ("Compute a column", "formula expression calculate derive feature"),
    "sample": ("Sample rows", "random reservoir downsample subsample thin"),
    "split": ("Split rows", "train test holdout partition route branch"),
    "union": ("Union", "merge append concatenate combine stack"),
    "discretize": ("Discretize", "discretise bins binning bucket categorize"),
    "standardize": ("Standardize", "standardise normalize normalise scale scaling z-score"),
    "baskets": ("Make baskets", "transactions orders"),
    "verticalize": ("Verticalize", "verticalise unpivot melt wide to long tuples"),
    "history": ("Keep history", "archive store replay backfill past"),
    "sql": ("SQL query", "continuous csl"),
    "aggregate": ("Aggregate", "group by sum count average mean total rolling moving tumbling window resample"),
    "join": ("Join streams", "merge pair key"),
    "lookup": ("Look up", "vlookup enrich reference dimension"),
    "reorder": ("Reorder by time", "sort late out of order watermark"),
    "match": ("Match a sequence", "pattern cep complex event processing match_recognize funnel"),
    "naive_bayes": ("Naive Bayes", f"naïve bayesian nb {_CLASSIFIER}"),
    "decision_tree": ("Decision tree", f"c4.5 c45 j48 {_CLASSIFIER}"),
    "hoeffding_tree": ("Hoeffding tree", f"vfdt incremental online decision {_CLASSIFIER}"),
    "adaptive_forest": ("Adaptive forest", f"random arf ensemble {_CLASSIFIER}"),
    "knn": ("Nearest neighbours", f"k neighbors lazy {_CLASSIFIER}"),
    "bagging": ("Bagging", f"weighted online ensemble ozabag bootstrap voting {_CLASSIFIER}"),
    "boosted_trees": ("Boosted trees", f"gradient boosting gbm gbdt xgboost lightgbm regression {_CLASSIFIER}"),
    "linear_regression": ("Linear regression", "least squares ols ridge predict number"),
    "scikit_learn": ("scikit-learn", f"sklearn svm logistic regression neural network {_CLASSIFIER}"),
    "river": ("River", f"online logistic regression {_CLASSIFIER}"),
    "saved_model": ("Saved model", "load apply trained deploy inference"),
    "swim": ("SWIM", "sliding window frequent itemsets patterns"),
    "itemsets": ("Itemsets", "frequent patterns apriori fp-growth eclat market basket analysis bought together"),
    "lossy_counting": ("Lossy counting", "heavy hitters top k frequent items sketch approximate"),
    "contrast": ("Contrast sets", "emerging patterns compare differences"),
    "rules": ("Association rules", "apriori market basket analysis confidence lift recommend"),
    "prune_rules": ("Prune rules", "redundant summarize"),
    "new_rules": ("New rules", "changed emerging"),
    "stream_kmeans": ("Clustering (k-means)", "k means clusters groups segments segmentation unsupervised"),
    "window_kmeans": ("Window k-means", "k means clustering clusters sliding"),
    "clustream": ("CluStream", "clustering clusters microclusters"),
    "birch": ("BIRCH", "clustering clusters hierarchical"),
    "dbscan": ("DBSCAN", "clustering clusters density"),
    "leader": ("Leader clustering", "clusters radius"),
    "k_median": ("k-median", "clustering clusters medoids robust"),
    "k_median_leaf": ("k-median leaf", "coreset distributed"),
    "histogram": ("Histogram", "distribution quantiles percentiles median"),
    "count_ones": ("Count in a window", "dgim exponential histogram"),
    "incidents": ("Incidents", "anomaly anomalies time series monitoring alarms faults spikes seasonal sensors"),
    "changes": ("Breaks in a series", "change point detection structural level shift trend slope time series"),
    "forecast": ("Forecast", "predict future time series seasonal holt-winters arima demand"),
    "cusum": ("CUSUM changes", "change point detection detector level shift page-hinkley drift"),
    "two_windows": ("Distribution changes", "change detection detector kolmogorov smirnov ks data drift"),
    "adwin": ("ADWIN drift", "concept change detection detector adaptive windowing"),
    "anomaly": ("Anomalies", "outliers detection detector novelty unusual odd fraud spikes"),
    "chart": ("Chart", "plot graph draw line bar scatter histogram heat map heatmap picture png svg visualize time"),
    "profile": ("Profile columns", "describe summary statistics explore missing quality relevance rank leakage"),
    "evaluate": ("Evaluate", "accuracy precision recall f1 auc roc kappa confusion matrix score metrics prequential"),
    "write_file": ("Write a file", "save export output sink csv excel xlsx json parquet arff sqlite"),
    "write_database": ("Write a database", "postgresql postgres sqlite sql table insert upsert sink"),
    "alert": ("Alert", "alarm notify notification warn threshold"),
    "read_tcp": ("Read TCP", "socket network live listen"),
    "read_mqtt": ("Read MQTT", "iot sensors broker subscribe live"),
    "read_kafka": ("Read Kafka", "broker consumer live"),
    "write_mqtt": ("Write MQTT", "iot broker publish"),
    "write_kafka": ("Write Kafka", "broker producer"),
}
"""Each built-in box's title, and the other words that people search for it by."""


def title(run: str) -> str:
    """A plug-in or a model type goes by its name."""
    return TITLES[run][0] if run in TITLES else run


def is_generator(run: str) -> bool:
    return run in TITLES and run.startswith("generate_")


def rank(query: str, label: str, box: type[Box[Any]]) -> int | None:
    """How well a box matches a search, or None if it does not. Lower is better.

    The whole of its label or name comes first, then their start, words in them, its search words, what it gives, its
    help, and its reference.
    """
    typed, names = _folded(query), (_folded(label), _folded(box.name))
    if any(name.startswith(typed) for name in names):
        return 0 if typed in names else 1
    gives = box.outputs[0].name if box.outputs else ""
    _, searched = TITLES.get(box.name, ("", ""))
    known = " ".join(names)
    for at, text in enumerate(("", searched, gives, f"{box.family} {box.help()}", inspect.getdoc(box) or ""), 2):
        known += f" {_folded(text)}"
        if all(f" {word}" in f" {known}" for word in typed.split()):
            return at
    return None


def _folded(text: str) -> str:
    return " ".join(re.findall(r"[^\W_]+", text.casefold().replace("-", "")))
