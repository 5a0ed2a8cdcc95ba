"""Nearest neighbours and regression, against a refit on each window."""

import numpy as np
import pyarrow as pa
import pytest
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from tests.harness import box, problems, run, timed, windows_by_hand
from tests.models.test_classify import learn_then_classify
from workbench.models.classify import regression_learner


def as_table(x, y):
    return pa.table({f"x{at}": column for at, column in enumerate(x.T)} | {"y": y})


def test_knn_equals_scikit_learns_on_standardized_columns():
    draw = np.random.default_rng(0)
    label = draw.integers(0, 2, 700)
    x = draw.normal(label[:, None] / 2, 1, (700, 4)) * [1e-9, 1, 1e9, 5] + [0, 1.7e9, 0, 0]
    rows = as_table(x, label.astype(str))
    found = learn_then_classify(rows[:600], rows[600:], "knn", window=250, neighbours=7)
    peer = make_pipeline(StandardScaler(), KNeighborsClassifier(7)).fit(x[350:600], label[350:600].astype(str))
    assert found["prediction"].to_pylist() == peer.predict(x[600:]).tolist()
    assert found["confidence"].to_pylist() == pytest.approx(peer.predict_proba(x[600:]).max(axis=1))


def test_knn_looks_at_just_its_window():
    draw = np.random.default_rng(0)
    x, labels = draw.random(300), draw.integers(0, 50, 300).astype(str)
    model = box("knn", "rows", neighbours=1, window=20)
    found = run({"rows": as_table(x[:, None], labels), "m": model}, batch_rows=33).column("m", "prediction")
    assert found[20:] == [labels[at - 20 + np.abs(x[at - 20 : at] - x[at]).argmin()] for at in range(20, 300)]


def least_squares(x, y, asked):
    """On centred and scaled columns, or numpy itself would be wrong."""
    mean, scale = x.mean(axis=0), np.where(x.std(axis=0) > 0, x.std(axis=0), 1)
    coefficients = np.linalg.lstsq((x - mean) / scale, y - y.mean(), rcond=1e-6)[0]
    return (asked - mean) / scale @ coefficients + y.mean()


COLUMNS = {
    "plain": lambda x: x,
    "badly scaled": lambda x: x * [1e-12, 1e12, 1] + [0, 0, 1.7e9],
    "collinear": lambda x: np.column_stack([x, x[:, 0], 2 * x[:, 1] - x[:, 2] + 5, np.ones(len(x))]),
}


@pytest.mark.parametrize("columns", COLUMNS.values(), ids=COLUMNS)
@pytest.mark.parametrize(("window", "slide"), [(None, 1), (40, 1), (300, 1), (50, 20), (20, 70)])
def test_regression_equals_least_squares_on_each_window(columns, window, slide, monkeypatch):
    monkeypatch.setattr(regression_learner, "BLOCKS", 6)  # so that a window of 300 has several rows to a fine step
    draw = np.random.default_rng(0)
    plain = draw.normal(size=(900, 3))
    x, y = columns(plain), plain @ [1, -2, 3] * np.sign(np.arange(900) - 400) + draw.normal(100, 1, 900)
    model = box("linear_regression", "rows", window=window, slide=slide, safeguards=False)
    found = run({"rows": as_table(x, y), "m": model}, batch_rows=130).column("m", "prediction")
    for at in range(70, 900, 7):
        stop = at - at % slide
        covered = slice(max(0, stop - window) if window else 0, stop)
        assert found[at] == pytest.approx(least_squares(x[covered], y[covered], x[at]), abs=1e-4), at


def test_an_outlier_that_has_left_the_window_leaves_no_trace():
    x = np.random.default_rng(0).normal(size=(5000, 2))
    y = x @ [2, 3] + 1
    x[100], y[200] = 1e15, -1e18
    found = run({"rows": as_table(x, y), "m": box("linear_regression", "rows", window=50)})["m"][251:]
    assert found["prediction"].to_numpy() == pytest.approx(y[251:], abs=1e-9)


def test_regression_over_a_window_of_time():
    draw = np.random.default_rng(0)
    seconds, x, y = np.cumsum(draw.integers(0, 3, 400)), draw.normal(size=(400, 1)), draw.normal(size=400)
    model = box("linear_regression", "rows", window="60 s", safeguards=False)
    outcome = run({"rows": timed(seconds, x=x[:, 0], y=y), "m": model})
    windows, found = windows_by_hand(seconds, "60 s", 1), outcome.column("m", "prediction")
    for at in range(10, 400):
        assert found[at] == pytest.approx(least_squares(x[windows[at - 1]], y[windows[at - 1]], x[at]))


def test_categories_and_missing_values_have_coefficients():
    draw = np.random.default_rng(0)
    x, shop, is_missing = draw.normal(50, 5, 600), draw.integers(0, np.repeat([2, 3], 300)), draw.random(600) < 0.2
    y = np.where(is_missing, 7, 2 * x) + 10 * shop + 1
    columns = {"x": pa.array(x, mask=is_missing), "shop": shop.astype(str), "gone": pa.nulls(600, pa.float64())}
    rows = pa.table(columns | {"y": pa.array(y, mask=draw.random(600) < 0.1)})
    outcome = run({"rows": rows, "m": box("linear_regression", "rows")}, batch_rows=50)
    assert outcome.column("m", "prediction")[400:] == pytest.approx(y[400:])
    terms = dict(zip(*outcome.box("m").views()[0].table().to_pydict().values(), strict=True))
    bases = [terms["(intercept)"] + terms[f"shop = {at}"] for at in range(3)]
    assert [terms["x"], terms["x is missing"], *bases] == pytest.approx([2, 7, 1, 11, 21])


def test_regression_refuses_a_target_of_text():
    (problem,) = problems({"rows": pa.table({"x": [1.0], "y": ["a"]}), "m": box("linear_regression", "rows")})
    assert problem == 'm: column "y" is text, and this box predicts numbers'


def test_a_missing_category_is_predicted_as_it_was_learnt_and_a_new_one_as_average():
    shop = np.random.default_rng(0).integers(0, 3, 600)
    rows = pa.table({"shop": pa.array(shop.astype(str), mask=shop == 2), "y": np.array([10.0, 20, 100])[shop]})
    assert run({"rows": rows, "m": box("linear_regression", "rows")}).column("m", "prediction")[50:] == pytest.approx(
        rows["y"].to_pylist()[50:]
    )
    found = learn_then_classify(rows.drop_null(), pa.table({"shop": ["new", None]}), "linear_regression")
    assert found["prediction"].to_pylist() == pytest.approx([rows.drop_null()["y"].to_numpy().mean()] * 2)


def test_an_outlier_in_the_very_first_row_leaves_no_trace_either():
    x = np.random.default_rng(0).normal(size=(400, 1))
    y = 3 * x[:, 0] + 1
    x[0], y[0] = 1e15, 9.97e36
    found = run({"rows": as_table(x, y), "m": box("linear_regression", "rows", window=100)})["m"][101:]
    assert found["prediction"].to_numpy() == pytest.approx(y[101:], abs=1e-9)
