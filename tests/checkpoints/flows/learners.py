"""The state of learners."""

import numpy as np
import pyarrow as pa

from tests.cases.flows import BOTH, MINUTES, in_time, on_both, on_table, table, thinned, two_sources
from tests.harness import box, endless


def on(rows, it, **others):
    return lambda *_: {"rows": rows, "it": it, **others}


def numbered(rows):
    return table(rows).add_column(0, "id", pa.array(np.arange(rows, dtype=float)))


def flipping(rows, every):
    """The class follows the sign of y, and then the opposite."""
    y = np.random.default_rng(0).normal(size=rows)
    return pa.table({"y": y, "class": np.where((y > 0) ^ (np.arange(rows) // every % 2 == 1), "up", "down")})


def with_ids(rows):
    """Only after its first 100 rows does the column identify them."""
    return flipping(rows, rows).add_column(0, "id", pa.array(np.maximum(np.arange(rows), 100)))


def with_outliers():
    """One leaves the window before the checkpoint and one after, and only together do they call for a refit."""
    y = np.random.default_rng(0).normal(size=600)
    y[[230, 300]] = 1e6, 3e3
    return pa.table({"y": y, "class": ["up", "down"] * 300})


def ever_wilder(rows):
    at = np.arange(rows)
    y = np.where(at % 10, np.random.default_rng(0).normal(size=rows), 3.0 ** (at / 10))
    return pa.table({"y": y, "class": np.where(y > 0, "up", "down")})


def crowded():
    """Its classes times its categories pass the limit at row 500, and then after every 250."""
    words = pa.array(np.arange(900).astype(str))
    return endless(pa.table({**{f"word{at}": words for at in range(40)}, "class": words.take(np.arange(900) % 500)}))


def shops(rows):
    """One wild value comes before the checkpoint, and one after."""
    draw = np.random.default_rng(0)
    shop, x = draw.integers(0, 70, rows), draw.normal(size=rows)
    y = shop % 7 + x
    y[[100, 260]] = 1e6, -1e6
    return pa.table({"shop": shop.astype(str), "x": x, "y": y})


def remarks(rows, since=0):
    """Free text, from a row on, whose first word tells the amount and the class."""
    words = np.random.default_rng(0).integers(0, 30, (rows, 4))
    texts = pa.array([" ".join(f"w{word}" for word in each) for each in words], mask=np.arange(rows) < since)
    return pa.table({"text": texts, "y": words[:, 0] * 1.0, "class": np.where(words[:, 0] < 12, "up", "down")})


def long_tailed(rows):
    draw = np.random.default_rng(0)
    label = draw.integers(0, 2, rows)
    return pa.table(
        {"x": draw.lognormal(2 * label, 3), "y": draw.lognormal(label / 4, 0.8), "class": label.astype(str)}
    )


def each_second(rows):
    return rows.add_column(0, "time", pa.array(np.arange(len(rows)) * 10**6).cast(pa.timestamp("us")))


def labels_apart(rows, _):
    """Each label comes up to 20 rows before or after its row."""
    data, draw = numbered(2 * rows), np.random.default_rng(2)
    known = data.select(["id", "class"]).take(np.argsort(np.arange(2 * rows) + draw.integers(-20, 20, 2 * rows)))
    it = box("knn", {"learn": "rows", "labels": "known"}, key=["id"], window=30, patience=40)
    return {**thinned("rows", data), "known": known, "it": it, "c": box("sink", "it.checked")}


def scikit(estimator, **using):
    return on_table(("it", box("scikit_learn", "rows", estimator=estimator, **using)))


FLOWS = {
    "learner looking for identifiers": on(with_ids(200), box("naive_bayes", "rows", window=None, screen=False)),
    "learner that found no identifiers": on(
        with_ids(900), box("naive_bayes", "rows", window=40, slide=7, screen=False)
    ),
    "learner that lets an identifier back in": on(
        flipping(900, 900).add_column(0, "id", pa.array(np.arange(900) % 800)), box("naive_bayes", "rows")
    ),
    "learner with a budget": on(table(900), box("naive_bayes", "rows", positive="a", false_alarms=0.1)),
    "learner that evicts": on(crowded(), box("knn", "rows", window=5)),
    "learner with a delay and no more rows": on(
        numbered(300),
        box("naive_bayes", "early", delay=30, slide=1000),
        early=box("filter", "rows", where="id < 100"),
        m=box("sink", "it.model"),
    ),
    "naive_bayes with outliers": on(
        with_outliers(), box("naive_bayes", "rows", window=100, textbook=True, screen=False)
    ),
    "learner with wild values": on(ever_wilder(600), box("naive_bayes", "rows")),
    "naive_bayes with bins": on(long_tailed(1500), box("naive_bayes", "rows", window=800)),
    "learner with words": on(remarks(400), box("naive_bayes", "rows", ignore=["y"])),
    "learner about to judge words": on(remarks(400, 230), box("knn", "rows", ignore=["y"])),
    "learner with words for an amount": on(
        remarks(400), box("linear_regression", "rows", target="y", ignore=["class"])
    ),
    "decision_tree between slides of time": on(
        each_second(table(450)), box("decision_tree", {"learn": "rows", "classify": "rows"}, slide="200 s")
    ),
    "learner reset by its errors": on(flipping(900, 400), box("naive_bayes", "rows", reset_on="adwin")),
    "learner reset twice": on_table(
        ("odd", box("filter", "rows", where="y > 3.1")),
        ("it", box("decision_tree", {"learn": "rows", "reset": "odd"}, slide=50, window=None)),
    ),
    "learner with a delay in time": in_time(("it", box("naive_bayes", "rows", delay="30 s", window="3 min"))),
    "learner with labels apart": labels_apart,
    "knn in time": in_time(("it", box("knn", "rows", **MINUTES))),
    "knn in time with a slide of rows": in_time(("it", box("knn", "rows", window="2 min", slide=11))),
    "knn learning first": two_sources("knn"),
    "decision_tree learning first": two_sources("decision_tree", slide=100),
    "linear_regression with a long window": on_table(("it", box("linear_regression", "rows", target="y", window=140))),
    "linear_regression learning first": two_sources("linear_regression", target="y", slide=50),
    "linear_regression in time": in_time(("it", box("linear_regression", "rows", target="x", **MINUTES))),
    "linear_regression with many categories": on(shops(400), box("linear_regression", "rows", window=150)),
    "linear_regression of all with many categories": on(shops(400), box("linear_regression", "rows", window=None)),
    "linear_regression without safeguards": on_table(
        ("it", box("linear_regression", "rows", target="y", window=140, safeguards=False))
    ),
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
    "scikit_learn with probabilities": scikit("LogisticRegression", slide=150),
    "scikit_learn regression": scikit("Ridge", target="y", window=150, slide=120),
    "scikit_learn before it can fit": scikit("KNeighborsClassifier", arguments={"n_neighbors": 100}, slide=300),
    "evaluate two classes": lambda *_: {
        **thinned("rows", flipping(600, 200)),
        "m": box("naive_bayes", "rows", window=50),
        "it": box("evaluate", "m", window=80, slide=70),
    },
}


def idle(reason, fields_by_tag):
    return {f"{tag}: {field}": reason for tag, fields in fields_by_tag.items() for field in fields.split()}


IDLE = {
    "learner box: began_late": "Only a live edit sets it.",
    "identifier screen: rows": "They matter only to shuffled rows, which are all learnt between two checkpoints.",
    "waiting rows: is_weighted": "Only shedding gives rows weights.",
    "windowed learner box: slides": "It decides only how much work makes a step.",
    "scikit-learn learner: notes": "The box has them too, unless this is a member that has yet to lead its ensemble.",
    **idle(
        "Only model files have it, and tests/models/test_saved_models.py tests those.",
        {
            "linear": "coefficients means ranks offsets shifts",
            "neighbours": "numbers categories labels neighbours",
            "vote": "weights",
        },
    ),
    **idle(
        "These flows have no plug-ins. tests/plugins/test_checkpoints.py has its own.",
        {
            "plug-in box": "attributes digest summary",
            "plug-in transform": "taken kept",
            "plug-in aggregate": "windows rows history latest reports",
            "plug-in classifier": "summary",
            "plug-in learner": "attributes digest has_learnt notes",
        },
    ),
}
