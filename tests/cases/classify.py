from tests.cases.flows import (
    BOTH,
    MINUTES,
    in_time,
    on_both,
    on_table,
    table,
    two_sources,
)
from tests.harness import box, run

SMALL_TREES = {"max_leaves": 5, "grace": 10, "doubt": 0.1}


def with_saved_model(rows, folder):
    if not (folder / "saved.model").exists():
        run({"rows": table(200), "model": box("knn", "rows", save="saved.model")}, folder=folder)
    return on_table(("it", box("saved_model", "rows", path="saved.model", carry="x")))(rows, folder)


CASES = {
    "naive_bayes": on_table(("it", box("naive_bayes", "rows", window=11))),
    "naive_bayes with its model": on_both(
        ("it", box("naive_bayes", BOTH, window=70, slide=45)), ("m", box("sink", "it.model"))
    ),
    "naive_bayes vertical": on_table(("v", box("verticalize", "rows")), ("it", box("naive_bayes", "v", window=None))),
    "naive_bayes learning first": two_sources("naive_bayes", window=100, slide=64),
    "naive_bayes by row": two_sources("naive_bayes", window=100, order="row"),
    "bagging": on_table(("it", box("bagging", "rows", members=3, block=60))),
    "bagging with classify": on_both(("it", box("bagging", BOTH, members=3, block=60))),
    "bagging learning first": two_sources("bagging", members=3, block=130),
    "decision_tree": on_table(("it", box("decision_tree", "rows", window=150, slide=100))),
    "decision_tree in time": in_time(("it", box("decision_tree", "rows", window="30 min", slide="9 min"))),
    "hoeffding_tree": on_table(("it", box("hoeffding_tree", "rows", adaptive=True, **SMALL_TREES))),
    "adaptive_forest": on_both(("it", box("adaptive_forest", BOTH, members=3, **SMALL_TREES))),
    "knn with a delay": on_table(
        ("it", box("knn", "rows", window=40, delay=9)), ("p", box("sink", "it.probabilities"))
    ),
    "linear_regression": on_table(("it", box("linear_regression", "rows", target="y", window=60))),
    "linear_regression of all": on_table(("it", box("linear_regression", "rows", target="x", window=None, slide=7))),
    "boosted_trees": on_table(("it", box("boosted_trees", "rows", window=150, slide=70, trees=4, leaves=5))),
    "boosted_trees of numbers in time": in_time(
        ("it", box("boosted_trees", "rows", target="y", window="30 min", slide="9 min", trees=4, leaves=5))
    ),
    "bagging online": on_table(("it", box("bagging", "rows", mode="online", members=3, settings={"window": 50}))),
    "labels by key": on_table(
        ("known", box("select", "rows", columns=["y", "class"])),
        ("it", box("naive_bayes", {"learn": "rows", "labels": "known"}, key=["y"], window=50, patience=30)),
        ("c", box("sink", "it.checked")),
    ),
    "carrying": on_table(("it", box("naive_bayes", "rows", window=40, delay=9, ignore=["y"], carry="all"))),
    "carrying to late labels": on_table(
        ("known", box("select", "rows", columns=["y", "class"])),
        ("it", box("naive_bayes", {"learn": "rows", "labels": "known"}, key=["y"], window=50, patience=30, carry="y")),
        ("c", box("sink", "it.checked")),
    ),
    "reset by a port": in_time(
        ("odd", box("filter", "rows", where="y > 3.3")),
        ("it", box("naive_bayes", {"learn": "rows", "reset": "odd"}, **MINUTES)),
    ),
    "scikit_learn": on_table(("it", box("scikit_learn", "rows", estimator="GaussianNB", window=200, slide=200))),
    "river": on_table(("it", box("river", "rows", estimator="PriorClassifier", standardize=False))),
    "saved_model": with_saved_model,
    "evaluate predictions": on_table(
        ("m", box("naive_bayes", "rows", window=50)), ("it", box("evaluate", "m", window=50, slide=15))
    ),
    "evaluate several": in_time(
        ("two", box("filter", "rows", where="class IS DISTINCT FROM 'c'")),
        ("m", box("naive_bayes", "rows", window=50)),
        ("n", box("naive_bayes", "two", window=20)),
        ("it", box("evaluate", ["m", "n"], window=50, slide="4 min")),
        ("c", box("sink", "it.classes")),
    ),
    "naive_bayes in time": in_time(
        ("some", box("filter", "rows", where="colour IS DISTINCT FROM 'blue'")),
        ("it", box("naive_bayes", BOTH, **MINUTES)),
        ("m", box("sink", "it.model")),
    ),
    "evaluate in time": in_time(
        ("m", box("naive_bayes", "rows", window="1 min")), ("it", box("evaluate", "m", **MINUTES))
    ),
}
