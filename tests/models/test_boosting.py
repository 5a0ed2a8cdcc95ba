"""Boosted trees, against scikit-learn's and on columns that are hard for trees."""

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from sklearn.ensemble import HistGradientBoostingClassifier, HistGradientBoostingRegressor

import workbench
from tests.harness import box, problems, run
from tests.models.test_classify import accuracy, learn_then_classify
from tests.models.test_guarded_regression import errors
from workbench.core.base.errors import RunError


def held_out(columns, **using):
    """Its predictions of the last 500 rows."""
    rows = pa.table(columns)
    return learn_then_classify(rows[:-500], rows[-500:], "boosted_trees", **using)


@pytest.mark.parametrize("predicts", ["number", "class"])
def test_its_trees_are_scikit_learns_where_each_value_has_a_bin(predicts):
    draw = np.random.default_rng(0)
    x = np.where(draw.random((2000, 3)) < 0.1, np.nan, draw.integers(0, 12, (2000, 3)))
    y = np.nan_to_num(np.sin(x[:, 0]) * x[:, 1] + x[:, 2] / 3, nan=3) + draw.normal(size=2000)
    columns = {f"x{at}": pa.array(it, from_pandas=True) for at, it in enumerate(x.T)}
    settings = {"max_iter": 8, "max_leaf_nodes": 7, "l2_regularization": 0.1}
    y = y if predicts == "number" else (y > 2) * 1.0
    found = held_out(columns | {"y": y}, predicts=predicts, trees=8, leaves=7)
    if predicts == "number":
        expected = HistGradientBoostingRegressor(**settings).fit(x[:1500], y[:1500]).predict(x[1500:])
    else:
        expected = HistGradientBoostingClassifier(**settings).fit(x[:1500], y[:1500]).predict_proba(x[1500:]).max(1)
    assert found["prediction" if predicts == "number" else "confidence"].to_numpy() == pytest.approx(expected, abs=1e-5)


def test_a_class_or_a_number_may_depend_on_a_thousand_categories():
    draw = np.random.default_rng(0)
    shop, effects = draw.integers(0, 1000, 8000), draw.normal(size=1000)
    assert accuracy(held_out({"shop": shop.astype(str), "y": (shop % 3).astype(str)}, trees=20)) > 0.98
    assert errors(held_out({"shop": shop.astype(str), "y": effects[shop]})).var() < 0.02


def test_categories_that_matter_only_together_are_found_beside_an_identifier():
    a, b = np.random.default_rng(0).integers(0, 2, (2, 1500))
    columns = {"id": np.arange(1500).astype(str), "a": a.astype(str), "b": b.astype(str), "y": (a ^ b).astype(str)}
    assert accuracy(held_out(columns)) > 0.99


@pytest.mark.parametrize("scale", [1e-100, 1, 1e100])
def test_neither_a_wild_value_nor_the_scale_matters(scale):
    x = np.random.default_rng(0).random(1500)
    y = np.sin(6 * x) * scale
    x[5], y[0] = 1e30, 1e12 * scale
    assert np.median(np.abs(errors(held_out({"x": x, "y": y})))) < 0.02 * scale


def test_a_files_single_digits_are_classes_unless_it_is_told_otherwise(tmp_path):
    (tmp_path / "in.csv").write_text("x,flag\n" + "".join(f"{at % 20},{int(at % 20 > 9)}\n" for at in range(300)))

    def last(**using):
        boxes = {"rows": box("read_file", path="in.csv"), "m": box("boosted_trees", "rows", **using)}
        return run(boxes, folder=tmp_path).column("m", "prediction")[-1]

    assert last() == "1" and last(predicts="number") == pytest.approx(1, abs=0.01) and last(target="x") > 10


@pytest.mark.parametrize("form", ["parquet", "table", "rows"])
@pytest.mark.parametrize(("last", "kind"), [(1, "string"), (1.0, "string"), (12, "double"), (1.5, "double")])
def test_so_are_those_of_parquet_and_of_the_callers_data(form, last, kind, tmp_path):
    rows = pa.table({"x": np.arange(1201) % 20, "y": [at % 20 // 10 for at in range(1200)] + [last]})
    flow = workbench.Flow()
    if form == "parquet":
        pq.write_table(rows, tmp_path / "in.parquet", row_group_size=500)
        flow.add("rows", "read_file", path=str(tmp_path / "in.parquet"))
    else:
        flow.feed("rows", rows if form == "table" else rows.to_pylist())
    found = flow.add("m", "boosted_trees", on="rows", trees=1).run("m")["m"]
    assert found["prediction"].type == kind


def test_a_positive_class_tells_that_a_feed_has_classes():
    flow = workbench.Flow().feed("rows", ({"x": at % 20, "y": at % 20 // 10} for at in range(300)))
    assert flow.add("m", "boosted_trees", on="rows", positive="1").run("m")["m"]["prediction"][-1].as_py() == "1"


def test_its_view_ranks_the_columns():
    x = np.random.default_rng(0).integers(0, 5, (3, 300))
    rows = pa.table({"noise": x[0], "shop": x[1].astype(str), "x": x[2], "y": 9 * x[1] + x[2]})
    shown = run({"rows": rows, "m": box("boosted_trees", "rows")}).box("m").views()[0].table()
    assert shown["column"].to_pylist() == ["shop", "x", "noise"]


def test_a_target_that_it_cannot_predict_is_refused():
    rows = pa.table({"x": np.arange(300), "y": np.arange(300).astype(str)})
    assert "is text" in problems({"rows": rows, "m": box("boosted_trees", "rows", predicts="number")})[0]
    with pytest.raises(RunError, match="over 100 classes"):
        run({"rows": rows, "m": box("boosted_trees", "rows", trees=1)})


def test_a_classifier_of_measurements_says_so_and_offers_it():
    def notes(y):
        return run({"rows": pa.table({"x": y, "y": y}), "m": box("naive_bayes", "rows")}).box("m").notes

    assert all("use boosted_trees" in notes(y)["classes"] for y in (np.arange(30) / 7, np.arange(60.0)))
    assert all("classes" not in notes(y) for y in (np.arange(11) / 2, np.arange(26.0), np.arange(60).astype(str)))
    with pytest.raises(RunError, match="measurements, use boosted_trees"):
        notes(np.arange(1200) / 7)


@pytest.mark.slow
def test_bike_hires_are_predicted_with_nothing_set(data):
    model = box("boosted_trees", "rows", target="cnt", ignore=["casual", "registered"])
    found = run({"rows": box("read_file", path=str(data / "bike_hour.csv")), "m": model})["m"]
    assert np.abs(errors(found[1000:])).mean() <= 42
