"""Estimators of scikit-learn and River as boxes."""

import sys

import numpy as np
import pyarrow as pa
import pytest
from river import tree
from sklearn.ensemble import RandomForestClassifier
from sklearn.linear_model import Ridge
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from tests.cases.flows import table
from tests.harness import box, problems, run
from tests.models.test_classify import accuracy, learn_then_classify
from tests.models.test_windowed_models import as_table
from workbench.core.base.errors import RunError
from workbench.models.classify.outside.river import River

X = np.random.default_rng(0).normal(size=(600, 3)) * [1, 100, 0.01]
Y = X @ [1, 0.01, 100]


def test_a_scikit_learn_classifier_predicts_as_it_does_alone():
    label = (np.sign(Y[0]) * Y < 0).astype(int)
    rows, using = as_table(X, label.astype(str)), {"arguments": {"n_estimators": "7"}, "seed": 3, "standardize": False}
    using["shuffle_training"] = False
    found = learn_then_classify(rows[:500], rows[500:], "scikit_learn", estimator="RandomForestClassifier", **using)
    peer = RandomForestClassifier(7, random_state=3).fit(X[:500], label[:500])
    assert found["confidence"].to_pylist() == peer.predict_proba(X[500:]).max(axis=1).tolist()
    assert found["prediction"].to_pylist() == peer.predict(X[500:]).astype(str).tolist()


def test_a_scikit_learn_regressor_is_fitted_to_the_window_at_each_slide():
    model = box("scikit_learn", "rows", estimator="Ridge", arguments={"alpha": 50}, window=200, slide=100)
    outcome = run({"rows": as_table(X, Y), "m": model, "score": box("evaluate", "m")})
    peer = make_pipeline(StandardScaler(), Ridge(50)).fit(X[300:500], Y[300:500])
    assert outcome.column("m", "prediction")[500:] == pytest.approx(peer.predict(X[500:]))
    assert outcome.column("score", "r2")[-1] > 0.8


def test_a_river_tree_predicts_as_it_does_alone():
    rows, expected = table(700), []
    peer = tree.HoeffdingTreeClassifier(grace_period=20, delta=0.1, nominal_attributes=["colour"])
    for row in rows.to_pylist():
        label, row = row.pop("class"), {name: value for name, value in row.items() if value is not None}
        expected.append(max(peer.predict_proba_one(row).values(), default=None))
        if label is not None:
            peer.learn_one(row, label)
    model = box("river", "rows", estimator="HoeffdingTreeClassifier", arguments={"grace_period": 20, "delta": 0.1})
    assert run({"rows": rows, "m": model}).column("m", "confidence") == pytest.approx(expected)


@pytest.mark.parametrize(
    ("library", "estimator"),
    [("scikit_learn", it) for it in ("LinearSVC", "KNeighborsClassifier")] + [("river", "LogisticRegression")],
)
def test_one_without_probabilities_or_for_two_classes_or_that_needs_many_rows_still_works(library, estimator):
    rows = table(1200)[200:].drop_columns("x")
    assert accuracy(run({"rows": rows, "m": box(library, "rows", estimator=estimator)})["m"][600:]) > 0.7


def test_a_river_regressor_predicts_numbers():
    with_categories = box("river", "rows", estimator="HoeffdingTreeRegressor", target="y")
    assert run({"rows": table(300), "m": with_categories})["m"]["prediction"].null_count == 1
    found = run({"rows": as_table(X, Y), "m": box("river", "rows", estimator="LinearRegression")})["m"]
    assert found["prediction"].to_pylist()[500:] == pytest.approx(Y[500:], abs=0.3)


@pytest.mark.parametrize(
    ("using", "reason"),
    [
        ({"estimator": "os.system"}, 'no estimator "os.system"'),
        ({"estimator": "sklearn.svm.SVC"}, "no estimator"),
        ({"estimator": "KMeans"}, "no estimator"),
        ({"estimator": "GausianNB"}, 'did you mean "GaussianNB"'),
        ({"arguments": {"max_itr": 5}}, 'did you mean "max_iter"'),
        ({"arguments": {"verbose": 1}}, 'cannot be given "verbose"'),
        ({"arguments": {"C": -1}}, "'C' parameter"),
        ({"save": "m.model"}, "cannot be saved"),
    ],
)
def test_only_the_librarys_own_estimators_and_arguments_are_taken(using, reason):
    assert reason in problems({"rows": table(5), "m": box("scikit_learn", "rows", **using)})[0]


def test_an_ensemble_refuses_a_regressor():
    bags = box("bagging", "rows", learner="river", settings={"estimator": "LinearRegression"})
    assert "needs a classifier" in problems({"rows": table(5), "m": bags})[0]


def test_its_errors_name_it_and_its_warnings_become_notes():
    with pytest.raises(RunError, match=r"m: MultinomialNB failed: Negative values.* turn standardize off"):
        run({"rows": table(300), "m": box("scikit_learn", "rows", estimator="MultinomialNB")})
    outcome = run({"rows": table(300), "m": box("scikit_learn", "rows", arguments={"max_iter": 1})})
    assert outcome.box("m").notes["warning"].startswith("LogisticRegression warned")


def test_without_the_extra_the_box_says_how_to_get_it(monkeypatch):
    River.estimators.cache_clear()
    monkeypatch.setitem(sys.modules, "river.base", None)
    (advice,) = problems({"rows": pa.table({"x": [1], "y": [2]}), "m": box("river", "rows")})
    assert "pip install" in advice and sys.executable in advice and ' "river<' in advice and "scikit" not in advice


def test_too_few_rows_are_put_up_with_only_until_the_first_slide_or_the_end():
    many = box("scikit_learn", "rows", estimator="KNeighborsClassifier", arguments={"n_neighbors": 150})
    assert run({"rows": table(300), "m": many}).box("m").notes["unfitted"] == "Had no model before row 256."
    with pytest.raises(RunError, match="n_neighbors"):
        run({"rows": table(64), "m": many})
