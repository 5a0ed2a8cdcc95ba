"""A budget of false alarms, and what evaluate makes of a rare class."""

import numpy as np
import pyarrow as pa
import pytest
from sklearn import metrics

from tests.harness import box, plan_of, problems, run, running
from tests.models.test_evaluate import evaluated, guesses
from tests.models.test_learners import every

BUDGET = {"positive": "fraud", "false_alarms": 0.1}


def payments(rows, share=0.04, gap=2.0, seed=0):
    draw = np.random.default_rng(seed)
    is_fraud = draw.random(rows) < share
    return pa.table({"x": draw.normal(gap * is_fraud), "class": np.where(is_fraud, "fraud", "fine")})


def alarms(predictions, positive="fraud"):
    """Whether each positive row raised one, and each other row."""
    raised, real = (np.array(predictions[name].to_pylist()) == positive for name in ("prediction", "actual"))
    return raised[real], raised[~real]


def is_kept_throughout(false_alarms, share):
    return (np.cumsum(false_alarms) <= share * np.arange(1, len(false_alarms) + 1) + 1e-9)[20:].all()


@every
def test_every_classifier_keeps_its_budget_and_uses_it(learner):
    found, false_alarms = alarms(run({"rows": payments(1200), "m": learner(**BUDGET)})["m"])
    assert is_kept_throughout(false_alarms, 0.1) and found.mean() > 0.3


@pytest.mark.parametrize("share", [0.005, 0.05])
def test_the_budget_is_spent_about_as_well_as_with_hindsight(share):
    rows = payments(20_000)
    found, false_alarms = alarms(
        run({"rows": rows, "m": box("naive_bayes", "rows", **BUDGET | {"false_alarms": share})})["m"]
    )
    x, real = rows["x"].to_numpy(), np.array(rows["class"]) == "fraud"
    assert is_kept_throughout(false_alarms, share)
    assert found.mean() > (x[real] > np.quantile(x[~real], 1 - share)).mean() - 0.04


def test_the_budget_holds_while_the_other_rows_drift_towards_the_rare_ones():
    rows = payments(5000)
    rows = rows.set_column(
        0, "x", pa.array(rows["x"].to_numpy() + np.linspace(0, 6, 5000) * (np.array(rows["class"]) == "fine"))
    )
    assert is_kept_throughout(alarms(run({"rows": rows, "m": box("naive_bayes", "rows", **BUDGET)})["m"])[1], 0.1)


@pytest.mark.parametrize(
    "using", [{}, {"delay": 25}, {"reset_on": "adwin"}, {"on": {"learn": "rows", "classify": "rows"}}], ids=str
)
def test_decisions_do_not_depend_on_the_batches(using):
    rows = pa.concat_tables([payments(700), payments(700, 0.3, -2)])
    rows = rows.set_column(1, "class", pa.array(np.where(np.arange(1400) % 90 == 89, "odd", rows["class"])))
    flow = {"rows": rows, "m": box("knn", **{"on": "rows"} | BUDGET | using), "e": box("evaluate", "m", **BUDGET)}
    whole, parts = run(flow), run(flow, batch_rows=13)
    assert whole["m"] == parts["m"] and whole["e"] == parts["e"]


def test_a_model_is_tested_and_saved_with_its_decision(tmp_path):
    learner = box("naive_bayes", {"learn": "rows", "classify": "test"}, save="m.model", **BUDGET)
    test = payments(4000, seed=1)
    tested = run({"rows": payments(3000), "test": test, "m": learner}, folder=tmp_path)["m"]
    found, false_alarms = alarms(tested)
    assert 0.07 < false_alarms.mean() <= 0.1 and found.mean() > 0.65
    assert run({"test": test, "m": box("saved_model", "test", path="m.model")}, folder=tmp_path)["m"] == tested


@pytest.mark.parametrize("name", ["m", "e"])
def test_a_budget_is_set_and_changed_during_a_run_without_losing_the_model(name):
    def flow(**using):
        boxes = {"rows": payments(9000), "m": box("naive_bayes", "rows"), "e": box("evaluate", "m", window=2000)}
        boxes[name]["using"] |= using
        return boxes

    with running(flow(), batch_rows=500) as outcome:
        for rows, share in ((2000, 0.2), (4000, 0.05)):
            outcome.until_rows("e", rows // 200)
            revision = outcome.engine.revise(plan_of(flow(positive="fraud", false_alarms=share)).flow)
            outcome.engine.apply(revision)
            assert set(revision.kept) == {"rows", "m", "e"}
        outcome.until(lambda: False)
    confusion = next(view for view in outcome.box("e").views() if view.title == "Recent confusion").counts
    assert confusion[0, 1] / confusion[0].sum() == pytest.approx(0.05, abs=0.015)


def test_evaluate_decides_as_the_classifier_would_and_scores_the_positive_class():
    flow = {"rows": payments(3000), "plain": box("naive_bayes", "rows"), "m": box("naive_bayes", "rows", **BUDGET)}
    outcome = run(flow | {"a": box("evaluate", "plain", **BUDGET), "b": box("evaluate", "m", positive="fraud")})
    found, false_alarms = alarms(outcome["m"])
    for name in "ab":
        last = outcome[name].to_pylist()[-1]
        assert last["overall_recall"] == pytest.approx(found.mean())
        assert last["overall_precision"] == pytest.approx(found.sum() / (found.sum() + false_alarms.sum()))
    assert outcome.column("a", "auc") == pytest.approx(outcome.column("b", "auc"))


@pytest.mark.parametrize("first", ["fine", "fraud"])
def test_evaluate_leads_with_a_rare_class_and_draws_its_curve(first):
    rows = pa.concat_tables([pa.table({"x": [0.0], "class": [first]}), payments(3000)])
    outcome = run({"rows": rows, "m": box("naive_bayes", "rows"), "e": box("evaluate", "m")})
    found, false_alarms = alarms(given := outcome["m"])
    precision = found.sum() / (found.sum() + false_alarms.sum())
    assert outcome.box("e").summary().startswith(f'precision {precision:.2%} and recall {found.mean():.2%} for "fraud"')
    confidence = given["confidence"].fill_null(0.5).to_numpy()
    chance = np.where(np.array(given["prediction"].to_pylist()) == "fraud", confidence, 1 - confidence)
    precisions, recalls, _ = metrics.precision_recall_curve(np.array(given["actual"]) == "fraud", chance)
    (line,) = outcome.box("e").views()[0].lines.values()
    for recall, drawn in line.points[:-1]:
        assert np.isclose(drawn, precisions[np.isclose(recalls, recall / 100)]).any()
    side_by_side = next(view for view in outcome.box("e").views() if view.title == "Side by side").rows.to_pylist()
    assert len(line.points) > 50 and side_by_side[0]["recall"] == pytest.approx(found.mean())


def test_evaluate_leads_with_accuracy_when_no_class_is_rare():
    evaluate = evaluated(guesses(300, "ab")).box("it")
    assert evaluate.summary().startswith("accuracy") and evaluate.views()[0].title == "Over time"


def test_auc_is_that_of_the_log_odds_when_confidences_would_round_to_1():
    draw = np.random.default_rng(0)
    is_fraud = draw.random(3000) < 0.5
    x = draw.normal(is_fraud)
    rows = pa.table({f"copy {n}": x for n in range(120)} | {"class": np.where(is_fraud, "fraud", "fine")})
    flow = {"rows": rows, "m": box("naive_bayes", {"learn": "rows", "classify": "test"}), "test": rows}
    outcome = run(flow | {"e": box("evaluate", "m", window=3000), "p": box("sink", "m.probabilities")})
    chances = np.zeros((3000, 2))
    for row in outcome["m.probabilities"].to_pylist():
        chances[row["row"] - 1, int(row["label"] == "fraud")] = row["probability"]
    assert (1 - chances.min(axis=1) == 1).mean() > 0.5
    assert outcome.column("m", "confidence") == pytest.approx(1 - chances.min(axis=1), abs=1e-10)
    last, expected = outcome["e"].to_pylist()[-1], metrics.roc_auc_score(is_fraud, np.diff(np.log(chances)).ravel())
    assert [last["auc"], last["overall_auc"]] == pytest.approx([expected] * 2, abs=1e-4)


@pytest.mark.parametrize(
    ("labels", "cause"),
    [
        (["yes.", "no."], 'the rows have "no.", "yes." where m predicts "no", "yes".'),
        (["1", "0"], 'the rows have "0", "1" where m predicts "no", "yes".'),
        (["Yes", "no"], 'the rows have "Yes" where m predicts "yes".'),
        (["yes", "no"], ""),
        (["maybe", "no"], ""),
    ],
)
def test_labels_that_are_spelt_otherwise_in_the_test_rows_are_named(labels, cause):
    learn, test = (pa.table({"x": [*"ab"] * 20, "class": each * 20}) for each in (["yes", "no"], labels))
    model = box("naive_bayes", {"learn": "learn", "classify": "test"})
    summary = run({"learn": learn, "test": test, "m": model, "e": box("evaluate", "m")}).box("e").summary()
    assert summary.startswith(f"The labels do not match: {cause}" if cause else "accuracy")


def test_a_positive_class_that_is_missing_or_misspelt_is_named():
    rows = payments(100)
    assert "set positive" in problems({"rows": rows, "m": box("knn", "rows", false_alarms=0.1)})[0]
    assert "amount" in problems({"rows": rows, "m": box("linear_regression", "rows", target="x", positive="1")})[0]
    outcome = run({"rows": rows, "m": box("knn", "rows", positive="frod"), "e": box("evaluate", "m", positive="frod")})
    assert all('did you mean "fraud"?' in it for it in (outcome.box("m").notes["positive"], outcome.box("e").summary()))


def test_calcifications_are_found_within_the_budget(data):
    rows = run({"rows": box("read_file", path=str(data / "mammography.csv"))})["rows"]
    rows = rows.take(np.random.default_rng(0).permutation(len(rows)))
    forest = box("adaptive_forest", "rows", positive=1, false_alarms=0.035)
    found, false_alarms = alarms(run({"rows": rows, "m": forest})["m"], "'1'")
    assert found.mean() >= 0.7 and false_alarms.mean() <= 0.035
