"""Predictions carry columns of the rows that they are for."""

import numpy as np
import pyarrow as pa
import pytest

from tests.harness import box, plan_of, problems, run, timed
from workbench.core.flow.needs import needs_of, results_of

ROWS = 300


def payments():
    draw = np.random.default_rng(3)
    amount = draw.normal(size=ROWS)
    return pa.table(
        {
            "id": [f"p{at}" for at in range(ROWS)],
            "shop": draw.choice(["north", "south"], ROWS),
            "confidence": draw.random(ROWS),
            "amount": amount,
            "class": np.where(amount > 0, "fraud", "fine"),
        }
    )


def assert_are_of_their_rows(predictions, table, names):
    assert len(predictions) > 0
    own = table.take(predictions["row"].to_numpy() - 1)
    for there, here in names.items():
        assert predictions[there].to_pylist() == own[here].to_pylist()


@pytest.mark.parametrize(
    "using", [{}, {"delay": 7}, {"by": "shop"}, {"by": "shop", "delay": 7}, {"reset_on": "adwin"}], ids=str
)
def test_all_columns_come_as_they_were_even_an_identifier_that_the_model_is_kept_from(using):
    table = payments()
    outcome = run({"in": table, "it": box("naive_bayes", "in", carry="all", **using)}, batch_rows=37)
    plain = run({"in": table, "it": box("naive_bayes", "in", **using)})["it"]
    assert outcome["it"].select(plain.schema.names) == plain
    assert set(outcome["it"].schema.names) - {"shop", *plain.schema.names} == {"id", "confidence_in", "amount"}
    assert_are_of_their_rows(outcome["it"], table, {"id": "id", "shop": "shop", "confidence_in": "confidence"})


def test_rows_to_classify_bring_their_own_columns_while_the_model_is_reported():
    table, asked = payments(), payments().drop_columns("class").append_column("memo", [list(map(str, range(ROWS)))])
    it = box("naive_bayes", {"learn": "in", "classify": "asked"}, carry=["memo", "id"], order="row", slide=20)
    outcome = run({"in": table, "asked": asked, "it": it, "model": box("sink", "it.model")}, batch_rows=90)
    assert outcome["it"].schema.names[-2:] == ["memo", "id"]
    assert_are_of_their_rows(outcome["it"], asked, {"memo": "memo", "id": "id"})


@pytest.mark.parametrize("by", [[], ["shop"]], ids=str)
def test_a_prediction_that_is_checked_against_a_late_label_keeps_its_columns(by):
    table = payments()
    labels = table.select(["id", "class"]).take(np.random.default_rng(0).permutation(ROWS))
    it = box("naive_bayes", {"learn": "in", "labels": "labels"}, key="id", carry="all", by=by)
    outcome = run({"in": table.drop_columns("class"), "labels": labels, "it": it, "c": box("sink", "it.checked")})
    assert_are_of_their_rows(outcome["it.checked"], table, {"id": "id", "amount": "amount", "actual": "class"})


def test_a_saved_model_and_a_forecast_carry_too(tmp_path):
    table = payments()
    run({"in": table, "it": box("naive_bayes", "in", save="it.model")}, folder=tmp_path)
    outcome = run({"in": table, "it": box("saved_model", "in", path="it.model", carry="all")}, folder=tmp_path)
    assert_are_of_their_rows(outcome["it"], table, {"id": "id", "amount": "amount"})

    series = timed(range(ROWS), low=table["id"], amount=table["amount"])
    outcome = run({"in": series, "it": box("forecast", "in", carry="all")}, batch_rows=37)
    assert outcome["it"].schema.names == ["row", "time", "prediction", "low", "high", "actual", "naive", "low_in"]
    assert_are_of_their_rows(outcome["it"], series, {"low_in": "low"})


def test_a_column_that_is_not_there_is_named():
    (problem,) = problems({"in": payments(), "it": box("naive_bayes", "in", carry="ammount")})
    assert 'no column "ammount"' in problem and '"amount"' in problem


@pytest.mark.parametrize("by", [[], ["shop"]], ids=str)
@pytest.mark.parametrize("carry", ["all", "id"])
def test_a_carried_column_is_needed_only_if_a_later_box_reads_it(carry, by):
    def needed(reader):
        plan = plan_of(
            {"in": payments(), "it": box("naive_bayes", "in", columns="amount", carry=carry, by=by), **reader}
        )
        return needs_of(plan, results_of(plan)).outputs["in", "rows"]

    assert needed({"score": box("evaluate", "it")}) == {"amount", "class", *by}
    assert needed({"few": box("select", "it", columns=["id", "prediction"])}) == {"id", "amount", "class", *by}
