"""A box that reads a series sees a file in order of time, whatever order the file is in."""

import numpy as np
import pytest

from tests.harness import box, run, timed

ROWS = 1200
_LEVELS = np.random.default_rng(1).normal(size=ROWS) + 5 * (np.arange(ROWS) >= 700) + 30 * (np.arange(ROWS) == 400)
SERIES = timed(range(ROWS), level=_LEVELS)
ORDERS = {"newest first": np.arange(ROWS)[::-1], "shuffled": np.random.default_rng(2).permutation(ROWS)}
_JUMPS = {"pattern": "A B", "define": "B AS level > A.level + 20", "measures": "B.ROW_NUMBER() AS row, B.time AS time"}


@pytest.mark.parametrize("order", ORDERS)
@pytest.mark.parametrize("kind", ["cusum", "adwin", "two_windows", "anomaly", "match"])
def test_it_finds_what_it_does_in_the_sorted_file_and_names_the_rows_of_this_one(kind, order):
    it, rows = box(kind, "rows", **(_JUMPS if kind == "match" else {})), SERIES.take(ORDERS[order])
    found, expected = run({"rows": rows, "it": it}, batch_rows=250), run({"rows": SERIES, "it": it})
    assert len(expected["it"]) and found["it"].drop_columns("row") == expected["it"].drop_columns("row")
    assert rows["time"].take(np.array(found.column("it", "row")) - 1) == found["it"]["time"]
    if kind != "match":
        assert found.box("it").views()[0].changes == expected.box("it").views()[0].changes


def test_a_file_may_be_taken_as_it_comes():
    rows = SERIES.take(ORDERS["newest first"])
    assert run({"rows": rows, "it": box("cusum", "rows", sort_by_time=False)}).column("it", "direction") == ["down"]


def test_a_learner_that_changes_reset_takes_its_rows_in_their_order():
    def predictions(rows):
        model = box("linear_regression", {"learn": "rows", "reset": "watch"})
        return run({"rows": rows, "watch": box("cusum", "rows"), "it": model}).column("it", "prediction")

    rows = SERIES.add_column(1, "x", [np.arange(ROWS) % 7.0])
    assert predictions(rows.take(ORDERS["shuffled"])) == predictions(rows)
