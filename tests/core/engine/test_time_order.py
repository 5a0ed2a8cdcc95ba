"""An input that ends is put in order before any box that goes by time."""

import numpy as np
import pyarrow as pa
import pytest

from tests.cases.flows import shopping, table
from tests.core.engine.test_edits import Live
from tests.harness import box, endless, plan_of, problems, run, timed
from workbench.api.feeding import FedData
from workbench.conformance.crashes import Story
from workbench.core.base.errors import RunError

ROWS = 600
SECONDS = np.cumsum(np.random.default_rng(0).integers(1, 4, ROWS))
SORTED = timed(SECONDS, **{it: table(ROWS)[it] for it in ("x", "y", "colour", "class")})
BASKETS = timed(SECONDS, items=shopping(ROWS)["items"])
MIXED = np.random.default_rng(1).permutation(ROWS)
MINUTES = {"window": "2 min", "slide": "1 min"}
HALVES = {"halves": box("split", "rows", where="y > 1", holdout=False)}
PER_MINUTE = box("aggregate", "rows", window="1 min", measures="count")

FLOWS = {
    "aggregate": {"it": box("aggregate", "rows", by="class", measures=["count", "median"], **MINUTES)},
    "count_ones": {"it": box("count_ones", "rows", where="x > 0", **MINUTES)},
    "sql": {"it": box("sql", "rows", query="SELECT sum(y) OVER (RANGE 1 MINUTE PRECEDING) FROM rows")},
    "match": {"it": box("match", "rows", pattern="A B", define="B AS y > PREV(y)", measures="B.y AS y", within="3 s")},
    "learner": {"it": box("naive_bayes", "rows", **MINUTES)},
    "late labels": {"it": box("naive_bayes", "rows", delay="30 s")},
    "vertical rows": {
        "tuples": box("verticalize", "rows", ignore="time"),
        "it": box("naive_bayes", "tuples", **MINUTES),
    },
    "two ports": HALVES
    | {"it": box("naive_bayes", {"learn": "halves", "classify": "halves.rest"}, order="row", **MINUTES)},
    "evaluate": {
        "told": box("sql", "rows", query="SELECT y AS prediction, x AS actual FROM rows"),
        "it": box("evaluate", "told", **MINUTES),
    },
    "clusterer": {"it": box("window_kmeans", "rows", clusters=2, **MINUTES)},
    "join": HALVES | {"it": box("join", {"left": "halves", "right": "halves.rest"}, key="class", window="9 s")},
    "join of two": {"it": box("join", {"left": "rows", "right": "other"}, key="class", window="5 s")},
    "union": {"it": box("union", {"rows": ["rows", "other"]})},
    "miner": {"it": box("swim", "baskets", support=0.2, **MINUTES)},
    "recount": {
        "some": box("filter", "baskets", where="len(items) > 1"),
        "miner": box("swim", "some", support=0.2, **MINUTES),
        "it": box("evaluate", "miner"),
    },
}


def with_sources(boxes, order):
    sources = {"rows": SORTED.take(order), "other": SORTED[100:300], "baskets": BASKETS.take(order)}
    return {
        name: rows for name, rows in sources.items() if repr(name) in repr([it["on"] for it in boxes.values()])
    } | boxes


@pytest.mark.parametrize("name", FLOWS)
def test_a_shuffled_file_gives_what_the_sorted_file_gives(name, small_budget):
    expected = run(with_sources(FLOWS[name], np.arange(ROWS)))
    found = run(with_sources(FLOWS[name], MIXED), batch_rows=70)
    assert "sorted" not in expected.box("it").notes and not {"late", "untimed"} & found.box("it").notes.keys()
    numbers = [it for it in ("row", "window_start", "window_end") if it in found["it"].column_names]
    assert found["it"].drop(numbers).to_pylist() == expected["it"].drop(numbers).to_pylist() != []
    if "row" in numbers:
        assert (MIXED[found["it"]["row"].to_numpy() - 1] + 1).tolist() == expected.column("it", "row")


def test_rows_that_prove_to_be_in_order_keep_their_numbers():
    def flow(formula):
        again = box("compute", "rows", column="time" if formula else "other", formula=formula or "1")
        return {"rows": SORTED, "again": again, "some": box("thin", "again"), "it": PER_MINUTE | {"on": "some"}}

    unknown, known = (
        run(flow("time")),
        run(flow("") | {"some": box("filter", "again", where="round(y * 1000) % 3 = 0")}),
    )
    assert "sorted" in unknown.box("it").notes and "sorted" not in known.box("it").notes
    assert unknown["it"] == known["it"]


@pytest.mark.parametrize(
    ("between", "is_known"),
    [
        (box("select", "rows", rename={"time": "at"}), True),
        (box("standardize", "rows"), True),
        (box("sql", "rows", query="SELECT time, y * 2 AS y FROM rows WHERE x > 0"), True),
        (box("sql", "rows", query="SELECT y * 2 AS y FROM rows"), True),
        (box("hoeffding_tree", "rows"), True),
        (box("aggregate", "rows", window="10 s"), True),
        (box("sql", "rows", query="SELECT time - INTERVAL 1 HOUR * y AS time FROM rows"), False),
        (box("sql", "rows", query="SELECT * REPLACE (time - INTERVAL 1 HOUR * y AS time) FROM rows"), False),
        (box("sql", "rows", query="SELECT time FROM rows ORDER BY y"), False),
        (box("compute", "rows", column="time", formula="time - INTERVAL 1 HOUR * y"), False),
        (box("aggregate", "rows", by=["class", "time"]), False),
        (box("union", {"rows": ["rows", "rows"]}, order="in_turn"), False),
    ],
)
def test_order_is_known_only_through_boxes_that_keep_it(between, is_known):
    plan = plan_of({"rows": SORTED, "between": between, "it": PER_MINUTE | {"on": "between"}}).checked()
    assert [order.known for order in plan.time_orders["it"]] == [is_known]


def test_a_sorted_file_streams_and_other_branches_of_an_unsorted_one_do():
    for rows, has_reported in ((SORTED, True), (SORTED.take(MIXED), False), (endless(SORTED.take(MIXED)), True)):
        live = Live({"rows": rows, "it": PER_MINUTE, "other": box("select", "rows")})
        while live.engine.nodes["other"].meter.rows_out < 300:
            live.steps(1)
        assert bool(live.windows("it")) == has_reported
        assert live.finish().column("other", "y") == rows["y"].to_pylist()


def test_one_time_far_in_the_future_does_no_harm():
    rows = timed([0, 1, 200_000_000_000, 2, 61, 62])
    assert run({"rows": rows, "it": PER_MINUTE}).column("it", "count") == [3, 2, 1]


def test_match_sorts_by_order_by_and_names_source_rows():
    it = box("match", "rows", pattern="A B+", define="B AS x > PREV(x)", order_by="step")
    found = run({"rows": pa.table({"step": [3, -1, -2.5, 2], "x": [0, 2, 1, 3]}), "it": it})["it"]
    assert found.to_pylist() == [{"first_row": 3, "last_row": 4}]


def test_inputs_that_take_turns_must_all_have_the_time_to_be_sorted_by():
    it = box("naive_bayes", {"learn": "rows", "classify": "bare"}, **MINUTES)
    boxes = {"bare": box("select", "rows", ignore="time"), "it": it}
    assert not problems({"rows": SORTED, **boxes})
    assert "but bare has no time" in problems({"rows": SORTED.take(MIXED), **boxes})[0]


def test_a_box_that_is_edited_while_its_rows_are_held_loses_none():
    live = Live({"rows": SORTED.take(MIXED), "it": PER_MINUTE, "after": box("sink", "it")}, rate=300)
    for window in ("2 min", "5 min"):
        live.steps(6)
        live.edit(it=box("aggregate", "rows", window=window, measures="count"))
    assert 0 < live.snapshot.boxes["rows"].rows_out < ROWS
    assert live.finish().column("it", "count") == np.bincount(SECONDS // 300).tolist()


def test_the_summary_says_that_rows_are_being_sorted():
    live = Live({"rows": SORTED.take(MIXED), "it": PER_MINUTE})
    live.steps(6)
    live.edit()
    assert live.snapshot.boxes["it"].summary == f"putting {live.snapshot.boxes['it'].rows_in} rows in order of time"
    live.finish()


def weeks(folder, *orders):
    for order in orders:
        boxes = {"rows": SORTED.take(order), "it": PER_MINUTE}
        found = Story(lambda boxes=boxes: plan_of(boxes), folder).run(batch_rows=70)
    return found["it"].select(["count"])


def test_next_weeks_rows_take_their_places_among_those_of_an_unsorted_file(tmp_path, small_budget):
    assert weeks(tmp_path, MIXED[:200], MIXED[:400], MIXED)["count"].to_pylist() == np.bincount(SECONDS // 60).tolist()


def test_next_weeks_rows_may_be_out_of_order_but_not_older_than_what_was_reported(tmp_path):
    first, expected = np.arange(300), np.bincount(SECONDS // 60).tolist()
    found = weeks(tmp_path / "newer", first, np.append(first, MIXED[MIXED >= 300]))["count"].to_pylist()
    assert found == expected[-len(found) :] and len(found) > 5
    with pytest.raises(RunError, match="older than some that were dealt with before the checkpoint; start afresh"):
        weeks(tmp_path / "older", first, np.append(first, 5))


def test_one_of_two_sorted_files_may_gain_rows_out_of_order(tmp_path):
    for order in (np.arange(300), np.append(np.arange(300), MIXED[MIXED >= 300])):
        boxes = {"a": SORTED.take(order), "b": SORTED[:50], "it": box("union", {"rows": ["a", "b"]})}
        found = Story(lambda boxes=boxes: plan_of(boxes), tmp_path).run(batch_rows=70)
    assert found["it"]["time"] == SORTED["time"][300:]


@pytest.mark.parametrize("form", [lambda rows: rows, pa.Table.to_pandas, pa.Table.to_pylist])
def test_a_table_from_python_is_known_to_be_in_order_if_it_is(form):
    for rows, is_in_order in ((SORTED, True), (SORTED.take(MIXED), False)):
        (data := FedData(form(rows), None, live=False)).prepare()
        assert data.is_in_order("time") == is_in_order
