"""The state of learners."""

import numpy as np
import pyarrow as pa

from tests.cases.flows import BOTH, MINUTES, in_time, on_both, on_table, table, thinned, two_sources
from tests.harness import box, endless


def on(rows, it, **others):
    return lambda *_: {**thinned("rows", rows), "it": it, **others}


def numbered(rows):
    return table(rows).add_column(0, "id", pa.array(np.arange(rows, dtype=float)))


def flipping(rows, every):
    """The class follows the sign of y, and then the opposite."""
    y = np.random.default_rng(0).normal(size=rows)
    return pa.table({"y": y, "class": np.where((y > 0) ^ (np.arange(rows) // every % 2 == 1), "up", "down")})


def labels_apart(rows, _):
    """Each label comes up to 20 rows before or after its row."""
    data, draw = numbered(2 * rows), np.random.default_rng(2)
    known = data.select(["id", "class"]).take(np.argsort(np.arange(2 * rows) + draw.integers(-20, 20, 2 * rows)))
    it = box("knn", {"learn": "rows", "labels": "known"}, key=["id"], window=30, patience=40)
    return {**thinned("rows", data), "known": known, "it": it, "c": box("sink", "it.checked")}


def scikit(estimator, **using):
    return on_table(("it", box("scikit_learn", "rows", estimator=estimator, **using)))


FLOWS = {
    "learner with identifiers": on(numbered(500), box("naive_bayes", "rows", window=None)),
    "learner on an endless stream": on(endless(table(400)), box("naive_bayes", "rows", window=40, slide=7)),
    "learner reset by its errors": on(flipping(1500, 500), box("naive_bayes", "rows", reset_on="adwin")),
    "learner reset and saved": on_table(
        ("odd", box("filter", "rows", where="y > 3.1")),
        ("it", box("decision_tree", {"learn": "rows", "reset": "odd"}, slide=50, window=None)),
    ),
    "learner with a delay in time": in_time(("it", box("naive_bayes", "rows", delay="30 s", window="3 min"))),
    "learner with labels apart": labels_apart,
    "knn in time": in_time(("it", box("knn", "rows", **MINUTES))),
    "knn learning first": two_sources("knn"),
    "decision_tree learning first": two_sources("decision_tree", slide=100),
    "linear_regression with a long window": on_table(("it", box("linear_regression", "rows", target="y", window=140))),
    "linear_regression in time": in_time(("it", box("linear_regression", "rows", target="x", **MINUTES))),
    "bagging before its first block": on_table(("it", box("bagging", "rows", block=250))),
    "bagging of seeded members": on_table(
        (
            "it",
            box("bagging", "rows", learner="bagging", settings={"mode": "online", "members": 2}, members=2, block=70),
        )
    ),
    "bagging of trees online": on_both(
        ("it", box("bagging", BOTH, learner="decision_tree", settings={"slide": 60}, mode="online", members=2))
    ),
    "scikit_learn regression": scikit("Ridge", target="y", window=150, slide=120),
    "scikit_learn before it can fit": scikit("KNeighborsClassifier", arguments={"n_neighbors": 150}, slide=300),
    "evaluate two classes": lambda *_: {
        **thinned("rows", flipping(600, 200)),
        "m": box("naive_bayes", "rows", window=50),
        "it": box("evaluate", "m", window=80, slide=70),
    },
}

_OF_PLUG_INS = {
    "plug-in box": "attributes digest summary",
    "plug-in transform": "taken kept",
    "plug-in aggregate": "windows rows history latest reports",
    "plug-in classifier": "summary",
    "plug-in learner": "attributes digest has_learnt notes",
}

IDLE = {
    f"{tag}: {field}": "These flows have no plug-ins. tests/plugins/test_checkpoints.py has its own."
    for tag, fields in _OF_PLUG_INS.items()
    for field in fields.split()
}
