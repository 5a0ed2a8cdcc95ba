"""What every learner promises, and the Learning cases."""

import numpy as np
import pyarrow as pa
import pytest

from tests.cases.flows import table
from tests.harness import box, endless, problems, run, timed
from tests.models.test_classify import accuracy
from tests.models.test_eviction import visits
from workbench.models.classify import examples

LEARNERS = {
    "naive_bayes": ("naive_bayes", {}),
    "decision_tree": ("decision_tree", {"slide": 200}),
    "hoeffding_tree": ("hoeffding_tree", {"grace": 30, "doubt": 0.01}),
    "adaptive tree": ("hoeffding_tree", {"adaptive": True, "grace": 30, "doubt": 0.01}),
    "adaptive_forest": ("adaptive_forest", {"members": 3}),
    "knn": ("knn", {"window": 300}),
    "boosted_trees": ("boosted_trees", {"slide": 200, "trees": 10, "leaves": 6, "learning_rate": 0.3}),
    "bagging": ("bagging", {"learner": "decision_tree", "block": 200, "members": 3}),
    "online bagging": ("bagging", {"learner": "hoeffding_tree", "mode": "online", "members": 3}),
}
OUTSIDE = {
    "scikit_learn": ("scikit_learn", {"estimator": "GaussianNB", "slide": 200}),
    "river": ("river", {"estimator": "SoftmaxRegression"}),
}


def maker(spec):
    return lambda on="rows", **using: box(spec[0], on, **spec[1] | using)


def each_of(learners):
    return pytest.mark.parametrize("learner", list(map(maker, learners.values())), ids=learners)


ours, every = each_of(LEARNERS), each_of(LEARNERS | OUTSIDE)


def predictions(learner, rows, **using):
    return run({"rows": rows, "m": learner(**using)})["m"]


@every
def test_wide_and_vertical_rows_give_the_same_predictions_and_so_does_a_second_run(learner):
    outcome = run({"rows": table(900), "v": box("verticalize", "rows"), "wide": learner(), "tall": learner("v")})
    assert outcome["wide"] == outcome["tall"] == predictions(learner, table(900))
    assert accuracy(outcome["wide"][300:]) > 0.6 and outcome["wide"]["prediction"][0].as_py() is None


@every
@pytest.mark.parametrize("kind", [pa.float64(), pa.string()], ids=str)
def test_a_column_that_is_always_missing_changes_no_prediction(learner, kind):
    assert predictions(learner, table(700).add_column(1, "b", pa.nulls(700, kind))) == predictions(learner, table(700))


@every
def test_constant_columns_and_epoch_seconds_do_not_swamp_a_useful_one(learner):
    draw = np.random.default_rng(0)
    label = draw.integers(0, 2, 1500)
    columns = {"when": 1.7e9 + 3600.0 * np.arange(1500), "one": np.ones(1500), "same": ["x"] * 1500}
    rows = pa.table(columns | {"x": draw.normal(label * 0.01, 0.001), "class": label.astype(str)})
    assert accuracy(predictions(learner, rows)[500:]) > 0.97


@every
def test_a_late_category_and_class_are_learnt_from_then_on(learner):
    draw = np.random.default_rng(0)
    x = draw.integers(0, np.repeat([2, 3], 1500))
    rows = pa.table({"x": x.astype(str), "noise": draw.random(3000), "class": np.array(["a", "b", "c"])[x]})
    assert accuracy(predictions(learner, rows)[-500:]) > 0.99


@every
def test_unlabelled_rows_are_predicted_and_teach_nothing(learner):
    rows = table(300).set_column(3, "class", pa.nulls(300, pa.string()))
    assert predictions(learner, rows)["prediction"].null_count == 300
    assert predictions(learner, pa.concat_tables([table(500), rows]))[500:]["prediction"].null_count == 0


@every
def test_probabilities_sum_to_one_and_the_highest_is_the_prediction(learner):
    outcome = run({"rows": table(600), "m": learner(), "p": box("sink", "m.probabilities")})
    by_row = outcome["m.probabilities"].to_pandas().groupby("row")["probability"]
    predicted = outcome["m"].to_pandas().dropna(subset="prediction").set_index("row")
    assert np.allclose(by_row.sum(), 1) and by_row.max().equals(predicted["confidence"])


@every
def test_numbers_of_any_size_do_no_harm(learner):
    x = table(600)["y"].to_numpy().copy()
    x[::50], x[1::50], x[2::50], x[3::50] = np.inf, -1e300, 1e139, 1e-310
    confidence = predictions(learner, table(600).add_column(0, "wild", [x]))["confidence"].drop_null().to_numpy()
    assert len(confidence) > 590 and ((confidence > 0) & (confidence <= 1)).all()


@every
def test_evicting_categories_does_not_depend_on_batches(learner, monkeypatch):
    monkeypatch.setattr(examples, "MAX_CATEGORIES", 40)
    whole, cut = (run({"rows": endless(visits(600)), "m": learner()}, batch_rows=rows) for rows in (10_000, 70))
    assert whole["m"] == cut["m"] and "evicted" in whole.box("m").notes
    assert all(view.table() is not None for view in whole.box("m").views())


def remembered(labels):
    """With this, a prediction is the label that was learnt last."""
    return box("knn", labels, columns=["same"], neighbours=1, window=50)


def test_a_delayed_label_is_learnt_just_so_many_rows_later():
    labels = np.random.default_rng(0).integers(0, 9, 200).astype(str).tolist()
    rows, model = pa.table({"same": np.ones(200), "class": labels}), remembered("rows")
    model["using"]["delay"] = 7
    outcome = run({"rows": rows, "m": model}, batch_rows=5)
    assert outcome.column("m", "prediction") == [None] * 8 + labels[:-8] and outcome.box("m").learnt == 200


def test_a_delay_may_be_a_duration():
    rows, model = timed([0, 1, 2, 10, 11, 30], same=np.ones(6), label=list("abcdef")), remembered("rows")
    model["using"]["delay"] = "9 s"
    assert run({"rows": rows, "m": model}).column("m", "prediction") == [None, None, None, "b", "c", "e"]


def test_labels_on_a_second_stream_are_matched_by_key_and_then_scored():
    rows = timed([0, 10, 20, 30, 40], id=list("pqrst"), same=np.ones(5))
    labels = timed([5, 25, 26, 27, 35], id=["p", "r", "q", "nobody", "t"], outcome=list("abcde"))
    model = remembered({"learn": "rows", "labels": "labels"})
    model["using"]["key"] = ["id"]
    boxes = {"rows": rows, "labels": labels, "m": model}
    outcome = run(boxes | {"score": box("evaluate", "m.checked")})
    assert outcome.column("m", "prediction") == [None, "a", "a", "c", "c"]
    checked = [(it["row"], it["prediction"], it["actual"]) for it in outcome["m.checked"].to_pylist()]
    assert checked == [(1, None, "a"), (3, "a", "b"), (2, "a", "c"), (5, "c", "e")]
    assert outcome.box("m").notes["matched"] == "Matched 4 of 5 labels to the 5 rows."
    assert "wire m.checked" in problems(boxes | {"score": box("evaluate", "m")})[0]


def test_a_row_waits_for_its_label_only_so_long():
    rows, labels = timed(range(9), id=np.arange(9), same=np.ones(9)), timed([20, 21], id=[5, 6], y=["a", "b"])
    model = box("knn", {"learn": "rows", "labels": "labels"}, key=["id"], patience=3)
    assert run({"rows": rows, "labels": labels, "m": model}).column("m.checked", "actual") == ["b"]


def test_two_ways_of_timing_the_labels_are_refused():
    both = box("knn", {"learn": "rows", "classify": "rows"}, delay=3)
    assert "keep one" in problems({"rows": table(9), "m": both})[0]
    assert "set key" in problems({"rows": table(9), "m": box("knn", {"learn": "rows", "labels": "rows"})})[0]


@pytest.mark.parametrize("mode", ["blocks", "online"])
@pytest.mark.parametrize("member", [*dict(LEARNERS.values()), *OUTSIDE])
def test_bagging_works_over_every_classifier(member, mode):
    settings = {"estimator": "GaussianNB"} if member in OUTSIDE else {"block": 50} if member == "bagging" else {}
    bags = box("bagging", "rows", learner=member, settings=settings, mode=mode, members=2, block=300)
    assert accuracy(run({"rows": table(900).drop_columns("x"), "m": bags})["m"][600:]) > 0.7


def test_a_members_settings_take_effect_and_are_checked():
    def bags(**settings):
        return {"rows": table(600), "m": box("bagging", "rows", learner="knn", members=1, block=300, settings=settings)}

    assert set(run(bags(neighbours=1)).column("m", "confidence")[1:]) == {1}
    assert len(set(run(bags(neighbours="9")).column("m", "confidence"))) > 5
    assert 'did you mean "neighbours"' in problems(bags(neighbors=1))[0]
    assert "for the members, neighbours must" in problems(bags(neighbours=0))[0]
    assert "set block instead" in problems(bags(window=10))[0]


def test_online_members_learn_each_row_once_on_average_and_differ():
    outcome = run({"rows": table(4000), "m": box("bagging", "rows", mode="online", members=20)})
    learnt = outcome.box("m").views()[0].table()["rows learnt"].to_numpy()
    assert learnt.mean() == pytest.approx(4000, rel=0.02) and learnt.std() == pytest.approx(4000**0.5, rel=0.4)


def reversal(rows=3000):
    draw = np.random.default_rng(0)
    x, is_late = draw.integers(0, 2, rows), np.arange(rows) >= rows - 1000
    label = x ^ is_late ^ (draw.random(rows) < 0.05)
    return timed(range(rows), x=x.astype(str), level=draw.normal(3 * is_late), y=label * 1.0)


@every
def test_after_a_reset_a_learner_is_as_a_new_one(learner):
    rows = table(700)[200:].append_column("n", [np.arange(500.0)]).select([4, 1, 3])
    boxes = {"rows": rows, "at": box("filter", "rows", where="n = 199")}
    outcome = run(boxes | {"m": learner({"learn": "rows", "reset": "at"}, ignore=["n"])}, batch_rows=64)
    fresh = predictions(learner, rows[200:], ignore=["n"])
    assert outcome.column("m", "confidence")[200] is None and "after row 200" in outcome.box("m").notes["resets"]
    assert accuracy(outcome["m"][200:]) == pytest.approx(accuracy(fresh), abs=0.03)


def test_a_detector_upstream_resets_a_learner():
    model = box("naive_bayes", {"learn": "rows", "reset": "change"}, columns=["x"], window=None)
    boxes = {"rows": reversal(), "change": box("cusum", "rows", column="level"), "m": model}
    assert accuracy(run(boxes)["m"][2100:]) > 0.9
    assert "source of learn" in problems(boxes | {"change": reversal()})[0]


@pytest.mark.parametrize("detector", ["adwin", "cusum", "two_windows"])
@pytest.mark.parametrize(
    ("name", "on", "using"),
    [
        ("naive_bayes", "rows", {"window": "1 h", "slide": "20 s"}),
        ("hoeffding_tree", {"learn": "rows", "classify": "rows"}, {}),
        ("naive_bayes", "rows", {"delay": 5}),
        ("linear_regression", "rows", {}),
    ],
)
def test_a_learner_resets_itself_when_its_errors_rise_whatever_the_batches(detector, name, on, using):
    boxes = {"rows": reversal(), "m": box(name, on, columns=["x"], reset_on=detector, **using)}
    whole, cut = (run(boxes, batch_rows=rows) for rows in (10_000, 130))
    last = whole["m"][2500:].to_pandas()
    assert whole["m"] == cut["m"] and "Started afresh" in whole.box("m").notes["resets"]
    assert "resets" not in run(boxes | {"rows": reversal()[:2000]}).box("m").notes or name == "linear_regression"
    assert (last["prediction"].astype(float).round() == last["actual"].astype(float)).mean() > 0.9


def test_online_bagging_uses_a_training_file_whole():
    train = pa.table({"x": ["a"] * 1500 + ["b"] * 1500, "class": ["churn"] * 1500 + ["stay"] * 1500})
    bags = box("bagging", {"learn": "train", "classify": "test"}, learner="knn", mode="online", members=2)
    assert accuracy(run({"train": train, "test": train[1495:1505], "m": bags})["m"]) == 1
