"""Regression with nothing set: on its first rows, with many categories, and with wild values."""

import numpy as np
import pyarrow as pa
import pytest
from sklearn.linear_model import LinearRegression, Ridge
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from tests.harness import box, run
from tests.models.test_classify import learn_then_classify
from workbench.models.classify import guarded_regression


def errors(predictions):
    return predictions["prediction"].to_numpy() - predictions["actual"].to_numpy()


def regress(rows, batch_rows=1000, **using):
    return run({"rows": rows, "m": box("linear_regression", "rows", **using)}, batch_rows=batch_rows)


def shops(rows, many, seed=0):
    """The price depends on the shop, so the two have to be fitted together."""
    draw, effects = np.random.default_rng(seed), np.random.default_rng(9).normal(0, 10, many)
    shop = draw.integers(0, many, rows)
    price = effects[shop] / 5 + draw.normal(1e6, 1, rows)
    columns = {"price": pa.array(price, mask=draw.random(rows) < 0.002), "shop": shop.astype(str)}
    return pa.table(columns | {"y": effects[shop] - 3 * (price - 1e6) + draw.normal(0, 0.1, rows)})


def test_housing_is_predicted_sanely_from_its_first_rows(data):
    rows = pa.table({f"c{at}": it for at, it in enumerate(np.loadtxt(data / "housing.data").T)})
    assert np.sqrt(np.mean(errors(regress(rows)["m"][1:]) ** 2)) < 6


def test_with_as_many_columns_as_rows_it_is_no_worse_than_the_mean():
    draw = np.random.default_rng(0)
    x = draw.normal(size=(60, 30))
    y = x[:, :5].sum(axis=1) + draw.normal(size=60)
    rows = pa.table({f"x{at}": it * 10.0 ** (at - 15) for at, it in enumerate(x.T)} | {"y": y})
    assert errors(regress(rows)["m"][10:]).std() < y.std()


def test_few_rows_give_scikit_learns_ridge_and_ample_rows_least_squares():
    draw = np.random.default_rng(0)
    x = draw.normal(size=(200, 3))
    y = x @ [1, 2, 3] + draw.normal(0, 2, 200)
    rows = pa.table({"a": x[:, 0] * 1e-9, "b": x[:, 1] + 1e6, "c": x[:, 2], "y": y})
    found = regress(rows).column("m", "prediction")
    noise = (1 - LinearRegression().fit(x[:40], y[:40]).score(x[:40], y[:40])) * 39 / 36
    ridge = make_pipeline(StandardScaler(), Ridge(3 * noise)).fit(x[:40], y[:40])
    assert found[40] == pytest.approx(ridge.predict(x[40:41])[0])
    assert found[199] == pytest.approx(LinearRegression().fit(x[:199], y[:199]).predict(x[199:])[0])


@pytest.mark.parametrize("window", [None, 1500])
def test_every_category_has_a_term_whatever_the_batches(window):
    whole, cut = (regress(shops(2500, 100), rows, window=window) for rows in (10_000, 37))
    assert whole["m"] == cut["m"] and np.median(np.abs(errors(whole["m"][1000:]))) < 0.15
    assert len(whole.box("m").views()[0].table()) == 103


def test_a_function_of_a_hundred_categories_is_learnt_from_the_start():
    draw = np.random.default_rng(0)
    shop = draw.integers(0, 100, 5000)
    rows = pa.table({"shop": shop.astype(str), "y": draw.normal(size=100)[shop]})
    assert np.mean(errors(regress(rows)["m"][1:]) ** 2) < 0.05 * np.var(rows["y"].to_numpy())


@pytest.mark.parametrize("many", [5, 100])
def test_a_category_that_is_yet_to_be_learnt_is_predicted_alike_whatever_the_batches(many):
    kind = np.arange(900) // 30
    rows = shops(900, many).add_column(0, "kind", pa.array(kind.astype(str), mask=np.arange(900) % 7 == 0))
    boxes = {"rows": rows, "m": box("linear_regression", {"learn": "rows", "classify": "rows"}, order="row")}
    assert run(boxes, batch_rows=1000)["m"] == run(boxes, batch_rows=5)["m"]


def test_a_training_file_sorted_by_a_thousand_categories_is_learnt_and_saved(tmp_path):
    boxes = {"rows": shops(10_000, 1000).sort_by("shop"), "new": shops(300, 1000, 1)}
    model = box("linear_regression", {"learn": "rows", "classify": "new"}, save="m.model")
    found = run(boxes | {"m": model}, folder=tmp_path)["m"]
    assert np.quantile(np.abs(errors(found)), 0.97) < 0.5
    assert run({"new": boxes["new"], "m": box("saved_model", "new", path="m.model")}, folder=tmp_path)["m"] == found


def test_without_a_window_only_so_many_rows_are_kept(monkeypatch):
    monkeypatch.setattr(guarded_regression, "_MOST_KEPT", 600)
    whole, cut = (regress(shops(1500, 60), rows, window=None) for rows in (10_000, 37))
    assert whole["m"] == cut["m"] and len(cut.box("m").learner.rows) < 700


@pytest.mark.parametrize("window", [None, 300])
@pytest.mark.parametrize("column", ["x", "y"])
@pytest.mark.parametrize(("row", "value"), [(0, 1e15), (20, -9999), (100, 1e9)])
def test_one_wild_value_spoils_no_later_prediction(window, column, row, value):
    x = np.random.default_rng(0).normal(size=400)
    columns = {"x": x, "y": 3 * x + 1}
    columns[column][row] = value
    whole, cut = (regress(pa.table(columns), rows, window=window) for rows in (1000, 7))
    assert whole["m"] == cut["m"] and np.abs(errors(whole["m"][max(row + 1, 32) :])).max() < 1e-6
    assert "from 1 row " in whole.box("m").notes["wild"]


def test_a_lasting_jump_is_learnt_and_a_line_goes_on_beyond_its_rows():
    x = np.random.default_rng(0).normal(np.repeat([0, 1000], 200))
    rows = pa.table({"x": x, "y": np.where(x > 500, 5 * x, x)})
    assert np.abs(errors(regress(rows, window=100)["m"][310:])).max() < 1e-6
    found = learn_then_classify(rows[:200], pa.table({"x": [1e4]}), "linear_regression")
    assert found["prediction"].to_pylist() == pytest.approx([1e4])
