import math
from collections import Counter

import numpy as np
import pyarrow as pa
import pytest
from sklearn import metrics
from sklearn.naive_bayes import CategoricalNB, GaussianNB

from tests.cases.flows import table
from tests.harness import box, problems, run
from workbench.core.base.errors import RunError
from workbench.models.classify.bayes_learner import BayesLearner
from workbench.models.classify.examples import Encoder

TEXTBOOK = {"textbook": True, "screen": False}


def predict(rows, model="naive_bayes", **using):
    return run({"rows": rows, "model": box(model, "rows", **using)})["model"]


def accuracy(predictions):
    pairs = zip(predictions["prediction"].to_pylist(), predictions["actual"].to_pylist(), strict=True)
    return sum(prediction == actual for prediction, actual in pairs) / len(predictions)


def refit(window, row):
    """Each class's probability, by Equation 1 over the window and nothing incremental."""
    window = [other for other in window if other["class"] is not None]
    scores = {label: math.log(count) for label, count in Counter(other["class"] for other in window).items()}
    for column in row.keys() - {"class"}:
        known = [other for other in window if other[column] is not None]
        values = [other[column] for other in known]
        for label in scores if row[column] is not None and len(set(values)) > 1 else ():
            own = [other[column] for other in known if other["class"] == label]
            if not isinstance(row[column], str):
                variance = max(np.var(own), 1e-9 * np.var(values)) if len(own) > 1 else np.var(values)
                scores[label] -= (math.log(variance) + (row[column] - np.mean(own or values)) ** 2 / variance) / 2
            elif row[column] in values:
                scores[label] += math.log((own.count(row[column]) + 1) / (len(own) + len(set(values))))
    odds = {label: math.exp(score - max(scores.values())) for label, score in scores.items()}
    return {label: value / sum(odds.values()) for label, value in odds.items()}


def assert_equals_refit(rows, predictions, at, window, slide=1):
    rows, predictions = rows.to_pylist(), predictions.to_pylist()
    for index in at:
        stop = index - index % slide
        expected = refit(rows[max(0, stop - window) if window else 0 : stop], rows[index])
        if expected:
            assert predictions[index]["confidence"] == pytest.approx(max(expected.values()), abs=1e-5), index
            assert expected[predictions[index]["prediction"]] == pytest.approx(max(expected.values()), abs=1e-5)
        else:
            assert predictions[index]["prediction"] is None


@pytest.mark.parametrize(("window", "slide"), [(None, 1), (40, 1), (3, 1), (1, 1), (50, 20), (10, 35), (None, 30)])
def test_bayes_equals_a_refit_on_each_window(window, slide):
    rows = table(300)
    assert_equals_refit(rows, predict(rows, window=window, slide=slide, **TEXTBOOK), range(300), window, slide)


def test_bayes_does_not_drift_in_a_long_run_with_a_huge_offset_and_outliers():
    draw = np.random.default_rng(0)
    label = draw.integers(0, 2, 200_000)
    x = 1.7e9 + draw.normal(label)
    x[199_300], x[::50_001] = 1e15, -1e12
    rows = pa.table({"x": x, "class": np.array(["a", "b"])[label]})
    assert_equals_refit(rows, predict(rows, window=333, **TEXTBOOK), range(199_640, 200_000, 9), 333)


@pytest.mark.parametrize("kind", ["numbers", "categories"])
def test_bayes_equals_scikit_learn(kind):
    draw = np.random.default_rng(2)
    label = draw.integers(0, 3, 700)
    x = (
        draw.normal(label[:, None] * [1, -0.5, 0.2], [1, 2, 3])
        if kind == "numbers"
        else draw.binomial(3, 0.2 + 0.2 * label[:, None], (700, 3))
    )
    rows = pa.table(
        {f"x{i}": c if kind == "numbers" else c.astype(str) for i, c in enumerate(x.T)} | {"y": label * 1.0}
    )
    boxes = {
        "train": rows[:500],
        "test": rows[500:],
        "model": box("naive_bayes", {"learn": "train", "classify": "test"}, **TEXTBOOK),
    }
    outcome = run(boxes)
    theirs = (GaussianNB(var_smoothing=0) if kind == "numbers" else CategoricalNB()).fit(x[:500], label[:500])
    assert outcome.column("model", "prediction") == theirs.predict(x[500:]).astype(str).tolist()
    assert outcome.column("model", "confidence") == pytest.approx(theirs.predict_proba(x[500:]).max(axis=1))


def test_the_papers_table_two_comes_from_its_table_one():
    names = ["Outlook", "Temp", "Humidity", "Wind", "Dec"]
    lines = ["Sunny Hot High Weak No", "Sunny Hot High Strong Yes", "Overcast Hot High Weak Yes"]
    rows = pa.Table.from_pylist([dict(zip(names, line.split(), strict=True)) for line in lines])
    boxes = {
        "rows": rows,
        "v": box("verticalize", "rows", all=True),
        "nb": box("naive_bayes", "v"),
        "out": box("sink", "nb.model"),
    }
    model = [row for row in run(boxes)["nb.model"].to_pylist() if row["window_end"] == 3]
    assert [f"{row['col']} {row['val']} {row['label']} {row['count']}" for row in model] == [
        *("1 Sunny No 1", "1 Sunny Yes 1", "1 Overcast Yes 1", "2 Hot No 1", "2 Hot Yes 2", "3 High No 1"),
        *("3 High Yes 2", "4 Weak No 1", "4 Weak Yes 1", "4 Strong Yes 1", "5 All No 1", "5 All Yes 2"),
    ]


@pytest.mark.parametrize("model", ["naive_bayes", "bagging"])
@pytest.mark.parametrize("with_all", [False, True])
def test_wide_and_vertical_rows_give_the_same_predictions(model, with_all):
    rows = table(1200)
    outcome = run({"rows": rows, "v": box("verticalize", "rows", all=with_all), "model": box(model, "v")})
    assert outcome["model"] == predict(rows, model)


def test_unlabelled_rows_can_be_classified_wide_or_vertical():
    boxes = {"train": table(300), "test": table(50, 1).select(["colour", "x", "y"]), "v": box("verticalize", "test")}
    boxes |= {name: box("naive_bayes", {"learn": "train", "classify": on}) for name, on in (("a", "test"), ("b", "v"))}
    outcome = run(boxes)
    assert outcome["a"] == outcome["b"]
    assert (outcome["a"]["prediction"].null_count, outcome["a"]["actual"].null_count) == (0, 50)


@pytest.mark.parametrize("model", ["naive_bayes", "bagging"])
def test_one_stream_on_both_ports_is_classified_before_it_is_learnt(model):
    rows = table(1200)
    assert run({"rows": rows, "model": box(model, {"learn": "rows", "classify": "rows"})})["model"] == predict(
        rows, model
    )


@pytest.mark.parametrize("useless", [pa.nulls(400, pa.float64()), pa.nulls(400, pa.string()), pa.repeat(7.1, 400)])
def test_a_missing_or_constant_column_changes_no_prediction(useless):
    assert predict(table(400).add_column(1, "b", useless), window=50) == predict(table(400), window=50)


def test_a_column_of_epoch_seconds_does_not_swamp_the_others():
    label = np.random.default_rng(0).integers(0, 2, 3000)
    x = np.random.default_rng(1).normal(label * 0.01, 0.001)
    assert accuracy(predict(pa.table({"time": 1.7e9 + 3600.0 * np.arange(3000), "x": x, "class": label * 1.0}))) > 0.99


def test_hundreds_of_columns_on_any_scale_neither_underflow_nor_overflow():
    draw = np.random.default_rng(0)
    label = draw.integers(0, 2, 300)
    columns = {f"x{i}": draw.normal(label) * scale for i, scale in enumerate([1e-30] * 100 + [1e30] * 200)}
    columns |= {f"c{i}": draw.integers(0, 30, 300).astype(str) for i in range(300)}
    assert accuracy(predict(pa.table(columns | {"class": label * 1.0}))[150:]) == 1


@pytest.mark.parametrize("model", ["naive_bayes", "bagging"])
def test_the_defaults_recover_from_a_reversed_concept_and_learn_a_late_class(model):
    x = np.random.default_rng(0).integers(0, np.repeat([2, 3], 10_000))
    label = np.where(np.arange(20_000) < 10_000, x, np.array([1, 0, 2])[x])
    predictions = predict(pa.table({"x": x.astype(str), "class": label.astype(str)}), model)
    assert predictions["prediction"][0].as_py() is None
    assert accuracy(predictions[-3000:]) == 1


def test_bagging_weighs_members_by_their_error_on_the_newest_block():
    rows, block = table(500)[220:].drop_columns("x").filter(pa.compute.field("class").is_valid())[:200], 50
    outcome = run(
        {
            "train": rows,
            "test": table(20, 5),
            "model": box(
                "bagging",
                {"learn": "train", "classify": "test"},
                block=block,
                shuffle_training=False,
                settings={"textbook": True},
            ),
        }
    )
    listed = rows.to_pylist()
    blocks, newest = [listed[at : at + block] for at in range(0, 200, block)], listed[-block:]
    trainers = [[members] * block for members in blocks[:-1]]
    trainers.append([[row for at, row in enumerate(newest) if at % 5 != index % 5] for index in range(block)])
    errors = [
        np.mean([(1 - refit(t, row).get(row["class"], 0)) ** 2 for t, row in zip(each, newest, strict=True)])
        for each in trainers
    ]
    shares = np.array(list(Counter(row["class"] for row in newest).values())) / block
    weights = np.maximum(0, (shares * (1 - shares) ** 2).sum() - np.array(errors))
    assert np.count_nonzero(weights) > 1
    for row, given in zip(table(20, 5).drop_columns("x").to_pylist(), outcome["model"].to_pylist(), strict=True):
        vote = sum(
            w * refit(members, row).get(given["prediction"], 0) for w, members in zip(weights, blocks, strict=True)
        )
        assert given["confidence"] == pytest.approx(vote / weights.sum())


def test_bagging_takes_any_classifier_box_and_nothing_else():
    assert accuracy(predict(table(3000).drop_columns("x"), "bagging", learner="bagging", block=1000, members=2)) > 0.75
    (problem,) = problems({"rows": table(5), "bag": box("bagging", "rows", learner="swim")})
    assert problem.startswith('bag: learner "swim" is not a classifier; choose from naive_bayes, decision_tree')


def test_a_target_with_too_many_values_is_named():
    with pytest.raises(RunError, match='"id" has over 1,000 classes'):
        predict(pa.table({"x": np.ones(1500), "id": np.arange(1500.0)}))


def test_scores_equal_scikit_learns_and_a_null_prediction_is_wrong():
    outcome = run(
        {
            "rows": table(430),
            "model": box("naive_bayes", "rows"),
            "score": box("evaluate", "model", window=100, slide=50),
        }
    )
    results = outcome["model"].to_pylist()
    assert outcome.windows("score")[-2:] == [(301, 400, 100), (331, 430, 100)]
    for score in outcome["score"].to_pylist():
        scored = [row for row in results[score["window_start"] - 1 : score["window_end"]] if row["actual"]]
        actual, predicted = [row["actual"] for row in scored], [row["prediction"] or "none" for row in scored]
        labels = sorted({*actual, *predicted} - {"none"})
        macro = metrics.precision_recall_fscore_support(
            actual, predicted, labels=labels, average="macro", zero_division=0
        )
        expected = [metrics.accuracy_score(actual, predicted), *macro[:3], metrics.cohen_kappa_score(actual, predicted)]
        assert [score[name] for name in ("accuracy", "precision", "recall", "f1", "kappa")] == pytest.approx(expected)
    labelled = outcome["model"].filter(pa.compute.field("actual").is_valid())
    assert score["overall_accuracy"] == pytest.approx(accuracy(labelled))


def test_electricity_scores_are_moas(data):
    outcome = run(
        {
            "prices": box("read_file", path=str(data / "electricity.arff")),
            "vertical": box("verticalize", "prices", target="class"),
            "wide": box("naive_bayes", "prices", window=None, **TEXTBOOK),
            "tall": box("naive_bayes", "vertical", window=None, **TEXTBOOK),
            "bagging": box("bagging", "prices", members=15, block=500, settings={"textbook": True}, screen=False),
        }
    )
    assert outcome["wide"] == outcome["tall"]
    assert accuracy(outcome["wide"]) == pytest.approx(0.7336, abs=0.003)
    assert accuracy(outcome["bagging"]) == pytest.approx(0.7203, abs=0.015)


def learn_then_classify(train, test, model, **using):
    return run({"train": train, "test": test, "model": box(model, {"learn": "train", "classify": "test"}, **using)})[
        "model"
    ]


@pytest.mark.parametrize("leftover", [1, 2, 3, 249])
def test_a_few_rows_after_the_last_block_do_not_overthrow_the_ensemble(leftover):
    rows = run({"g": box("generate_classes", rows=4000, drift=None)})["g"]
    with_them, without = (
        learn_then_classify(rows[:stop], rows[3500:], "bagging", shuffle_training=False)
        for stop in (3000 + leftover, 3000)
    )
    assert with_them == without


def test_a_training_file_is_used_whole_unless_a_window_is_set():
    train = pa.table({"x": ["a"] * 6000 + ["b"] * 6000, "class": ["churn"] * 6000 + ["stay"] * 6000})
    assert accuracy(learn_then_classify(train, train[5995:6005], "naive_bayes")) == 1
    assert accuracy(learn_then_classify(train, train[5995:6005], "naive_bayes", window=5000)) == 0.5


def test_a_column_left_empty_in_the_file_to_classify_is_missing_values(tmp_path):
    (tmp_path / "train.csv").write_text("km,sky,late\n1,dry,no\n2,dry,no\n1,wet,yes\n2,wet,yes\n")
    (tmp_path / "test.csv").write_text("km,sky\n,wet\nNA,dry\n")
    boxes = {name: box("read_file", path=f"{name}.csv") for name in ("train", "test")}
    outcome = run(boxes | {"nb": box("naive_bayes", {"learn": "train", "classify": "test"})}, folder=tmp_path)
    assert outcome.column("nb", "prediction") == ["yes", "no"]


@pytest.mark.parametrize("model", ["naive_bayes", "bagging"])
@pytest.mark.slow
def test_a_costly_batch_is_spread_over_steps_with_the_same_result(model):
    boxes = {"g": box("generate_classes", rows=2500, classes=100, numbers=200), "m": box(model, "g")}
    outcome = run(boxes)
    assert len(outcome.batches["g"]) == 1 and max(map(len, outcome.batches["m"])) < 1000
    assert outcome["m"] == run(boxes, batch_rows=30)["m"]


def test_rows_predicted_together_get_the_very_same_probabilities_as_alone():
    draw = np.random.default_rng(0)
    columns = {f"x{n}": pa.array(draw.normal(size=400), mask=draw.random(400) < 0.1) for n in range(3)}
    columns |= {f"t{n}": draw.choice(["a", "b", f"late {n}"], 400, p=[0.9, 0.097, 0.003]) for n in range(150)}
    rows = pa.record_batch(columns | {"class": draw.choice(["u", "v", "w"], 400)})
    for width in (5, 153):  # with so many, a product has to be brought back in range
        encoder = Encoder(list(rows.schema)[:width], "class")
        examples, model = encoder.encode(rows, learn=True), BayesLearner(encoder)
        model.learn(examples[:100])
        alone = [model.predict(examples[row : row + 1])[0] for row in range(400)]
        assert np.array_equal(model.predict(examples), alone)
