"""What lies behind the views of models: rows, reasons, rankings and descriptions."""

import itertools
import math

import numpy as np
import pyarrow as pa
import pytest

from tests.harness import Outcome, baskets, box, drive, plan_of
from workbench.core.base.errors import BoxError
from workbench.core.box.reasons import Pick
from workbench.core.engine.engine import Engine
from workbench.core.run.monitor import Monitor
from workbench.core.run.snapshot import State
from workbench.models.classify import influence
from workbench.models.classify.examples import Examples
from workbench.models.classify.predictor import Predictor
from workbench.models.cluster.descriptions import descriptions
from workbench.sharing.drawings import draw

slow = pytest.mark.slow
LEARNERS = [
    pytest.param(box("naive_bayes"), id="naive_bayes"),
    pytest.param(box("hoeffding_tree", grace=30), id="hoeffding_tree"),
    pytest.param(box("decision_tree"), id="decision_tree"),
    pytest.param(box("knn"), id="knn", marks=slow),
    pytest.param(box("adaptive_forest", members=3), id="adaptive_forest", marks=slow),
    pytest.param(box("bagging", members=3, block=200), id="bagging", marks=slow),
    pytest.param(
        box("bagging", members=3, mode="online", settings={"textbook": True}), id="online bagging", marks=slow
    ),
    pytest.param(box("boosted_trees", trees=10), id="boosted_trees", marks=slow),
    pytest.param(box("scikit_learn", estimator="GaussianNB"), id="scikit_learn", marks=slow),
    pytest.param(box("river", estimator="GaussianNB"), id="river", marks=slow),
]


def loans(rows=1500, seed=0, noise=0.0):
    """Debt decides, and then the job. Luck has no bearing."""
    draw = np.random.default_rng(seed)
    debt, job = draw.normal(size=rows), draw.choice(["steady", "none"], rows)
    return pa.table(
        {
            "id": [f"L{at}" for at in range(rows)],
            "luck": draw.normal(size=rows),
            "job": job,
            "debt": debt,
            "class": np.where(debt + 0.8 * (job == "none") + noise * draw.normal(size=rows) > 0.6, "late", "paid"),
        }
    )


def looked_at(boxes, kept=100_000, folder=None, is_watched=False):
    """The outcome, and the last views of each box by title."""
    outcome = Outcome(Engine(plan_of(boxes, folder=folder), batch_rows=100))
    monitor = Monitor(outcome.engine, kept)

    def look():
        monitor._openings.forget("it")  # so that the model is copied each time
        monitor.snapshot(State.RUNNING, list(boxes))

    drive(outcome.engine, after_step=look if is_watched else lambda: None)
    last = monitor.snapshot(State.DONE, list(boxes))
    assert not [note for status in last.boxes.values() for note in status.notes if "cannot be shown" in note]
    return outcome, {name: {view.title: view for view in views} for name, views in last.views.items()}


def carrying(learner, on="in"):
    return box(learner["run"], on, carry="all", **learner["using"])


def test_effects_are_the_shapley_values_of_brute_force():
    def predict(rows):
        x, y = rows.numbers.T
        return (x * y + 3 * x * (rows.categories[:, 0] == 1))[:, None]

    draw = np.random.default_rng(0)
    usual = Examples(draw.random((2000, 2)), draw.integers(0, 2, (2000, 1), np.int32), np.zeros(2000, np.int32))
    row = Examples(np.array([[2.0, -1.0]]), np.ones((1, 1), np.int32), np.zeros(1, np.int32))

    def worth(known):
        numbers = np.where([0 in known, 1 in known], row.numbers, usual.numbers)
        return predict(Examples(numbers, np.where(2 in known, row.categories, usual.categories), usual.labels)).mean()

    orders = list(itertools.permutations(range(3)))
    exact = [np.mean([worth(it[: it.index(at) + 1]) - worth(it[: it.index(at)]) for it in orders]) for at in range(3)]
    effects, average = influence.effects(predict, row, usual, 3, 0)
    assert effects == pytest.approx(exact, abs=0.05)
    assert average + effects.sum() == pytest.approx(predict(row)[0, 0])


@pytest.mark.parametrize("learner", LEARNERS)
def test_each_learner_ranks_its_columns_and_says_why(learner):
    table = loans()
    _, views = looked_at({"in": table, "it": carrying(learner)})
    ranking = views["it"]["Columns"].table().to_pydict()
    assert ranking["column"] == ["debt", "job", "luck"] and sum(ranking["influence"]) == pytest.approx(1)

    predictions = views["it"]["Predictions"]
    deepest = 1000 + int(table["debt"].to_numpy()[1000:].argmax())
    why = predictions.explainer.why(predictions.table().slice(deepest, 1))
    first = why.effects.to_pylist()[0]
    assert first["column"] == "debt" and first["effect"] > 0.3 and why.answer.startswith("It gives late ")
    assert "after 1,500 rows, which may have learnt this row" in why.model
    assert bool(why.path) == learner["run"].endswith("_tree")


@slow
@pytest.mark.parametrize("learner", [*LEARNERS, pytest.param(box("linear_regression", target="debt"), id="regression")])
def test_copying_a_model_changes_no_later_prediction(learner):
    boxes = {"in": loans(700), "it": carrying(learner)}
    assert looked_at(boxes, is_watched=True)[0]["it"] == looked_at(boxes)[0]["it"]


@pytest.mark.parametrize("learner", LEARNERS)
def test_after_a_training_file_the_model_that_explains_is_the_one_that_predicted(learner):
    boxes = {"in": loans(), "new": loans(20, seed=1), "it": carrying(learner, {"learn": "in", "classify": "new"})}
    predictions = looked_at(boxes)[1]["it"]["Predictions"]
    for at, said in enumerate(predictions.table().to_pylist()[:3]):
        why = predictions.explainer.why(predictions.table().slice(at, 1))
        assert why.answer.startswith(f"It gives {said['prediction']} {said['confidence']:.0%} for this row")
        assert why.model.endswith("which made the prediction.")


@pytest.mark.parametrize("run", ["decision_tree", "hoeffding_tree"])
def test_a_path_is_a_branch_of_the_tree_on_show_and_holds_of_its_row(run):
    views = looked_at({"in": loans(3000), "it": box(run, "in", carry="all")})[1]["it"]
    tree, predictions = views["Tree"], views["Predictions"]
    tests, children = tree.rows["if"].to_pylist(), tree.children()
    for at in range(2990, 3000):
        node, (row,) = 0, predictions.table().slice(at, 1).to_pylist()
        for step in predictions.explainer.why(predictions.table().slice(at, 1)).path:
            (node,) = [child for child in children[node] if tests[child] == step]
            column, sign, value = step.split()
            assert row[column] == value if sign == "=" else (row[column] > float(value)) == (sign == ">")
        assert node and not children[node]


def test_the_effect_of_a_column_in_a_regression_is_its_coefficient_times_its_distance_from_the_mean(tmp_path):
    x, z = np.random.default_rng(0).normal(size=(2, 300))
    table = pa.table({"x": x, "z": z, "y": 5 * x - 2 * z + 1})
    looked_at({"in": table, "it": box("linear_regression", "in", save="y.model")}, folder=tmp_path)
    _, views = looked_at({"in": table, "it": box("saved_model", "in", path="y.model", carry="all")}, folder=tmp_path)
    predictions = views["it"]["Predictions"]
    effects = predictions.explainer.why(predictions.table().slice(7, 1)).effects.to_pydict()
    expected = {"x": 5 * (x[7] - x.mean()), "z": -2 * (z[7] - z.mean())}
    assert dict(zip(effects["column"], effects["effect"], strict=True)) == pytest.approx(expected, abs=1e-2)


def test_a_prediction_without_its_columns_names_carry():
    predictions = looked_at({"in": loans(200), "it": box("naive_bayes", "in")})[1]["it"]["Predictions"]
    with pytest.raises(BoxError, match=r"lack luck, job.*set carry"):
        predictions.explainer.why(predictions.table().slice(5, 1))


def test_no_model_is_copied_for_a_box_that_nobody_looks_at(monkeypatch):
    copies, copy = [], Predictor.copy_of_model
    monkeypatch.setattr(Predictor, "copy_of_model", lambda self: copies.append(self.site.name) or copy(self))
    boxes = {"in": loans(300), "seen": box("naive_bayes", "in"), "unseen": box("naive_bayes", "in")}
    monitor = Monitor(engine := Engine(plan_of(boxes), batch_rows=50), 1000)
    drive(engine, after_step=lambda: monitor.snapshot(State.RUNNING, ["in", "seen"]))
    assert set(copies) == {"seen"}


@pytest.mark.parametrize("by", [[], ["job"]], ids=str)
def test_the_rows_behind_each_cell_of_a_confusion_matrix_are_those_that_it_counts(by):
    boxes = {"in": loans(600), "it": box("naive_bayes", "in", carry="all")}
    outcome, views = looked_at(boxes | {"score": box("evaluate", "it", window=100, by=by)})
    for title, last in (("Confusion", 0), ("Recent confusion", 100)):
        for matrix in views["score"][title].views if by else [views["score"][title]]:
            own = [it for it in outcome["it"].to_pylist() if matrix.behind.key.items() <= it.items()][-last:]
            for actual, predicted, rows in zip(*matrix.table().to_pydict().values(), strict=True):
                found = matrix.behind.picked(Pick("", {"actual": actual, "prediction": predicted}, counted=rows))
                assert found.to_pylist() == [
                    it for it in own if (it["actual"], it["prediction"]) == (actual, predicted)
                ]
                assert len(found) == rows


def test_a_matrix_whose_predictions_a_budget_has_changed_offers_no_rows():
    score = box("evaluate", "it", positive="late", false_alarms=0.1)
    views = looked_at({"in": loans(300), "it": box("naive_bayes", "in"), "score": score})[1]
    assert views["score"]["Confusion"].behind is None


def test_a_cluster_is_described_by_the_columns_that_set_it_apart_and_no_others():
    draw, groups = np.random.default_rng(0), np.repeat([0, 1, 2, 3], 200)
    age, spend = np.array([[20, 100], [45, 100], [70, 100], [45, 900]])[groups].T + draw.normal(size=(2, 800))
    found = descriptions(["noise", "age", "spend"], np.column_stack((draw.normal(size=800), age, spend)), groups)
    named = {number: {" ".join(part.split()[:2]) for part in words.split(", ")} for number, words in found.items()}
    assert named == {0: {"low age"}, 1: {"middling age", "low spend"}, 2: {"high age"}, 3: {"high spend"}}
    low, high = map(float, found[0].removeprefix("low age (").removesuffix(")").split(" to "))
    assert np.mean((low <= age[:200]) & (age[:200] <= high)) == pytest.approx(0.9, abs=0.03)


def test_a_clusterer_lists_its_clusters_and_has_the_rows_of_each():
    x = np.append(np.zeros(60), np.full(140, 50)) + np.random.default_rng(0).normal(size=200)
    listed = looked_at({"in": pa.table({"x": x}), "it": box("stream_kmeans", "in", clusters=2)})[1]["it"][
        "Descriptions"
    ]
    large, small = listed.rows.to_pylist()
    assert (large["share"], small["share"]) == (0.7, 0.3) and small["what sets it apart"].startswith("low x")
    assert listed.behind.picked(Pick("", {"cluster": str(small["cluster"])}))["x"].to_pylist() == x[:60].tolist()


def network_of(lists, **using):
    boxes = {"in": baskets(lists), "sets": box("itemsets", "in", support=0.02)}
    return looked_at(boxes | {"it": box("rules", "sets", **using)})[1]["it"]["Network"]


def shopping(seed):
    draw = np.random.default_rng(seed)
    chosen = draw.random((400, 30)) < 0.08
    chosen[:, 0] |= chosen[:, 1:12].any(axis=1) & (draw.random(400) < 0.6)
    chosen[:, 13] |= chosen[:, 12]
    return [np.flatnonzero(row).tolist() for row in chosen if row.any()]


def test_what_goes_with_some_items_is_the_surest_rule_for_each_other_item():
    network, asked, best = network_of(lists := shopping(0), confidence=0.1), {"0", "12"}, {}
    for rule in network.rows.to_pylist():
        (item, *more) = rule["consequent"]
        if set(rule["antecedent"]) <= asked and not more and item not in asked and rule["lift"] > 1:
            best[item] = max(best.get(item, 0), rule["confidence"])
    found = network.about(sorted(asked)).rows.to_pylist()
    assert {it["consequent"][0]: it["confidence"] for it in found} == best and found[0]["consequent"] == ["13"]
    assert network.about(["no such item"]).caption == "With no such item: no rule says"
    rows = network.behind.picked(Pick("", items=["0", "12"]))
    assert len(rows) == sum({0, 12} <= set(it) for it in lists) > 0


@pytest.mark.parametrize("seed", range(3))
def test_in_a_network_each_arrow_joins_the_items_of_its_rule_and_no_names_collide(seed):
    ring = network_of(shopping(seed), confidence=0.1).ring
    for link, rule in zip(ring.links, ring.rules.to_pylist(), strict=True):
        places = dict(zip(ring.items, ring.places, strict=True))
        assert np.allclose([it[0] for it in link.tails], [places[it] for it in rule["antecedent"]])
        assert np.allclose([it[-1] for it in link.heads], [places[it] for it in rule["consequent"]])
    assert ring.items[: ring.hubs][0] == "0" and len(ring.items) <= 24
    for (x, y), (other_x, other_y) in itertools.combinations(ring.places.tolist(), 2):
        assert np.sign(x) != np.sign(other_x) or math.fabs(y - other_y) > 2 / 12 - 1e-9


@slow
def test_a_picture_of_a_network_names_its_items_as_text():
    picture = draw(network_of([["<b>$tea$", "jam"], ["rye"]] * 9), "svg").decode()
    assert "&lt;b&gt;$tea$" in picture and ">jam<" in picture
    assert b"0 rules" in draw(network_of([["tea"], ["rye"]] * 9), "svg")
