"""Learners use the columns, and a holdout, as an analyst would."""

import numpy as np
import pyarrow as pa
import pytest

from tests.cases.flows import table
from tests.harness import box, endless, plan_of, run
from tests.models.test_classify import accuracy
from tests.models.test_learners import every, predictions


def with_column(rows, name, values):
    return rows.add_column(0, name, pa.array(values))


def left_out(rows, learner="naive_bayes", **using):
    note = run({"rows": rows, "m": box(learner, "rows", **using)}).box("m").notes.get("identifiers", "")
    return note.partition("identify rows: ")[2].partition(". Set columns")[0]


@every
def test_an_identifier_is_as_if_it_were_missing(learner):
    rows = with_column(with_column(table(400), "id", np.arange(400)), "uuid", [f"u{n}" for n in range(400)])
    blank = with_column(with_column(table(400), "id", pa.nulls(400, pa.int64())), "uuid", pa.nulls(400, pa.string()))
    assert predictions(learner, rows) == predictions(learner, blank)


@pytest.mark.parametrize("rows_used", [50, 600])
def test_the_columns_that_are_left_out_are_named(rows_used):
    draw = np.random.default_rng(0)
    columns = {
        "instant": np.arange(600.0),
        "filtered": np.sort(draw.permutation(1200)[:600]),
        "customerId": draw.permutation(10**6)[:600] * 1.0,
        "email": [f"{n}@example.org" for n in range(600)],
        "shop_id": draw.integers(0, 30, 600),
        "salary": draw.permutation(10**6)[:600] * 1.0,
        "sorted salary": np.sort(draw.permutation(10**5)[:600]),
        "message": [f"please call me on {n}" for n in range(600)],
        "height": draw.random(600),
    }
    rows = pa.table(columns | {"class": [*"ab"] * 300})[:rows_used]
    assert left_out(rows, "knn") == "instant, filtered, customerId, email"
    assert left_out(rows, "knn", columns=["instant", "email", "height"]) == ""


def test_an_identifier_gives_away_a_sorted_class_only_if_it_is_asked_for():
    rows = pa.table({"n": np.arange(900), "x": np.random.default_rng(0).random(900), "class": np.repeat([*"ab"], 450)})
    flow = {"rows": rows, "s": box("split", "rows")}
    for using, is_used in (({}, False), ({"columns": ["n", "x"]}, True), ({"screen": False}, True)):
        outcome = run(flow | {"m": box("decision_tree", {"learn": "s", "classify": "s.rest"}, **using)})
        assert (accuracy(outcome["m"]) > 0.9) == is_used


def in_turn(rows, shops):
    shop = np.arange(rows) % shops
    return pa.table({"shop": shop.astype(str), "x": np.ones(rows), "class": (shop * 7 % 11 > 5).astype(str)})


def test_a_column_is_let_back_in_when_its_values_come_again():
    assert left_out(in_turn(700, 700)) == "shop" and left_out(rows := in_turn(2100, 700)) == ""
    assert accuracy(run({"rows": rows, "m": box("knn", "rows", neighbours=1, window=700)})["m"][1420:]) == 1


@pytest.mark.parametrize("using", [{}, {"delay": 30}, {"on": {"learn": "rows", "classify": "rows"}}], ids=str)
def test_what_is_left_out_does_not_depend_on_the_batches(using):
    rows = with_column(in_turn(900, 600), "n", np.arange(900) % 130)
    flow = {"rows": rows, "m": box("knn", **{"on": "rows"} | using)}
    assert run(flow, batch_rows=7)["m"] == run(flow, batch_rows=500)["m"] == run(flow)["m"]


@pytest.mark.parametrize("columns", [["id"], ["t", "noise"]])
def test_a_regression_keeps_its_trend(columns):
    count = np.arange(300)
    rows = pa.table({"id": count, "t": count, "noise": np.random.default_rng(0).random(300), "y": 2.0 * count})
    outcome = run({"rows": rows.select([*columns, "y"]), "m": box("linear_regression", "rows")})
    assert outcome.column("m", "prediction")[-1] == pytest.approx(598)


def test_a_saved_model_leaves_them_out_too_and_does_not_need_them(tmp_path):
    rows = with_column(table(300), "n", np.arange(300))
    learner = box("knn", {"learn": "rows", "classify": "test"}, save="m.model")
    expected = run({"rows": rows, "test": rows, "m": learner}, folder=tmp_path)["m"]
    for test in (rows, table(300)):
        outcome = run({"test": test, "m": box("saved_model", "test", path="m.model")}, folder=tmp_path)
        assert outcome["m"] == expected and outcome.box("m").notes["identifiers"].endswith("rows: n.")


def holdout(rows, on=None, **using):
    learner = box("naive_bayes", on or {"learn": "s", "classify": "s.rest"})
    return {"rows": rows, "s": box("split", "rows", **using), "m": learner}


@pytest.mark.parametrize("sides", [("s", "s.rest"), ("s.rest", "s"), ("kept", "s.rest")], ids=str)
def test_a_holdout_is_tested_on_a_model_of_all_the_training_rows(sides):
    flow = holdout(table(900), dict(zip(("learn", "classify"), sides, strict=True)))
    outcome = run(flow | {"kept": box("select", "s", ignore=["y"])}, batch_rows=50)
    apart = {"learn": outcome[sides[0]], "classify": outcome[sides[1]]}
    expected = run(apart | {"m": box("naive_bayes", {port: port for port in apart})})["m"]
    assert outcome["m"]["prediction"] == expected["prediction"]
    assert outcome.column("m", "confidence") == pytest.approx(expected["confidence"].to_pylist())


def test_the_test_rows_of_a_holdout_wait_on_disk():
    outcome = run(holdout(rows := table(30_000)), memory=50_000)
    assert outcome["m"] == run(holdout(rows))["m"] and outcome.engine.queues.peak < outcome["s.rest"].nbytes


def test_other_rows_of_one_source_take_turns():
    flows = [
        holdout(table(90), holdout=False),
        holdout(endless(table(90))),
        holdout(table(90), {"learn": "s", "classify": "rows"}),
    ]
    assert [plan_of(flow).boxes["m"].order.by for flow in flows] == ["row"] * 3
