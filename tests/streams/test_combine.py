"""aggregate, join, lookup and reorder, against DuckDB and nested loops."""

import random

import duckdb
import numpy as np
import pyarrow as pa
import pytest

from tests.harness import baskets, box, endless, problems, run, sized, timed, windows_by_hand
from workbench.core.base.errors import RunError
from workbench.streams.combine import aggregate

MEASURES = {
    "sum": "sum(x)",
    "mean": "avg(x)",
    "deviation": "stddev_samp(x)",
    "min": "min(x)",
    "max": "max(x)",
    "median": "median(x)",
    "p12.5": "quantile_cont(x, 0.125)",
    "p100": "max(x)",
}


def readings(draw, rows):
    return timed(
        np.cumsum([draw.choice([0, 0, 1, 1, 2, 25]) for _ in range(rows)]),
        k=pa.array([draw.choice(["a", "b", "", None]) for _ in range(rows)], pa.string()),
        n=pa.array([draw.choice([1, 2, 10, None]) for _ in range(rows)], pa.float64()),
        x=pa.array([draw.choice([None, 3, draw.gauss(0, 5), draw.gauss(0, 5)]) for _ in range(rows)], pa.float64()),
    )


def seconds_of(rows):
    return rows["time"].cast(pa.int64()).to_numpy() // 10**6


@pytest.mark.parametrize("seed", range(sized(10, 40)))
def test_aggregate_equals_sql_on_every_window(seed):
    draw = random.Random(seed)
    rows, by = readings(draw, 90), draw.choice([[], ["k"], ["n", "k"]])
    window, slide = draw.choice([None, 7, 30, "6 s", "40 s"]), draw.choice([1, 11, 30, "4 s", "40 s"])
    it = box("aggregate", "rows", by=by, columns="x", measures=["count", *MEASURES], window=window, slide=slide)
    found = run({"rows": rows, "it": it}, batch_rows=draw.choice([1, 13, 100]))["it"]
    covered = windows_by_hand(seconds_of(rows), window, slide)
    spread = rows.take([r for each in covered for r in each])
    spread = spread.append_column("w", pa.array([w for w, each in enumerate(covered) for _ in each]))
    groups, measures = ", ".join(["w", *by]), ", ".join(MEASURES.values())
    expected = duckdb.from_arrow(spread).aggregate(f"{groups}, count(*), {measures}", groups).order(groups).fetchall()
    assert len(found) == len(expected)
    for ours, (w, *theirs) in zip(found.to_pylist(), expected, strict=True):
        assert list(ours.values())[: len(theirs) + 2] == pytest.approx([*theirs, covered[w][0] + 1, covered[w][-1] + 1])


def test_a_huge_value_leaves_no_trace_once_out_of_the_window_and_an_offset_does_not_ruin_the_deviation():
    x = 1.7e9 + np.tile([0.0, 1.0], 50)
    x[3] = 1e18
    it = box("aggregate", "rows", measures=["sum", "deviation"], window=10, slide=5)
    last = run({"rows": pa.table({"x": x}), "it": it})["it"].to_pylist()[-1]
    assert last["x_sum"] == 1.7e10 + 5 and last["x_deviation"] == pytest.approx(np.std([0, 1] * 5, ddof=1), rel=1e-6)


def test_groups_that_have_left_the_window_are_evicted_without_changing_a_result():
    keys = np.arange(9000) // 2
    it = box("aggregate", "rows", by="k", measures=["count", "median"], window=600, slide=200)
    outcome = run({"rows": pa.table({"k": keys, "x": 2.0 * keys}), "it": it}, batch_rows=333)
    assert outcome.column("it", "x_median") == [2 * key for key in outcome.column("it", "k")]
    assert set(outcome.column("it", "count")) == {2} and outcome.column("it", "k")[-300:] == list(range(4200, 4500))


def test_too_many_groups_stop_the_run_in_words(monkeypatch):
    monkeypatch.setattr(aggregate, "MAX_GROUPS", 1500)
    with pytest.raises(RunError, match="over 1,500 groups"):
        run({"rows": pa.table({"k": np.arange(5000)}), "it": box("aggregate", "rows", by="k", window=4000)})


def test_without_a_window_a_file_is_reported_once_and_a_key_named_like_a_measure_is_kept():
    rows = pa.table({"count": ["b", "a", "b"] * 1000})
    found = run({"rows": rows, "it": box("aggregate", "rows", by="count", window=None)})["it"]
    assert found.select(["count_in", "count"]).to_pydict() == {"count_in": ["a", "b"], "count": [1000, 2000]}


def test_baskets_can_be_keys():
    found = run({"rows": baskets([["x", "y"], ["a"], ["x", "y"]]), "it": box("aggregate", "rows", by="items")})["it"]
    assert found.select(["items", "count"]).to_pydict() == {"items": [["a"], ["x", "y"]], "count": [1, 2]}


DISORDER = timed([3, 1, 12, 9, None, 11, 25, 2], x=[1, 2, 4, 8, 16, 32, 64, 128])


@pytest.mark.parametrize("batch_rows", [1, 100])
def test_a_row_whose_window_has_closed_goes_to_late_and_is_counted(batch_rows):
    it = box("aggregate", "rows", measures="sum", window="10 s")
    outcome = run({"rows": endless(DISORDER), "it": it}, batch_rows=batch_rows)
    assert outcome.column("it", "x_sum") == [3, 36, 64] and outcome.column("it.late", "x") == [8, 16, 128]
    assert outcome.box("it").rejected == 3 and "2 rows came late, by up to 23 s" in outcome.box("it").notes["late"]


@pytest.mark.parametrize(("lateness", "sums"), [(None, [139, 52, 64]), ("5 s", [11, 52, 64]), (0, [3, 52, 64])])
def test_reorder_lets_late_rows_into_their_windows(lateness, sums):
    it = box("aggregate", "sorted", measures="sum", window="10 s", sort_by_time=False)
    outcome = run({"rows": DISORDER.slice(0), "sorted": box("reorder", "rows", lateness=lateness), "it": it})
    assert sorted(outcome.column("sorted", "x")) == DISORDER["x"].to_pylist()
    assert outcome.column("it", "x_sum") == [sums[0], sums[1] - 16, sums[2]]
    assert ("late" in outcome.box("sorted").notes) == (lateness is not None)


@pytest.mark.parametrize("batch_rows", [1, 17, 1000])
def test_reorder_sorts_stably_whatever_is_within_its_lateness(batch_rows):
    seconds = np.arange(500) // 2 + np.random.default_rng(0).integers(0, 30, 500)
    rows = endless(timed(seconds, x=np.arange(500)))
    outcome = run({"rows": rows, "it": box("reorder", "rows")}, batch_rows=batch_rows)
    assert outcome.column("it", "x") == np.argsort(seconds, kind="stable").tolist()


def pairs_by_hand(left, right, window, match, by):
    turns = [
        (at if by == "row" else row["time"], side != (match == "latest"), at, side, row)
        for side, rows in enumerate((left, right))
        for at, row in enumerate(rows.to_pylist())
    ]
    seen, found = ([], []), []
    for *_, side, row in sorted(turns, key=lambda turn: turn[:3]):
        if isinstance(window, int):
            near = seen[1 - side][-window:]
        else:
            near = [o for o in seen[1 - side] if abs((o["time"] - row["time"]).total_seconds()) < int(window[:-2])]
        near = [other for other in near if other["k"] == row["k"] is not None]
        for other in near if match == "all" else [] if side else near[-1:]:
            found.append((other["id"], row["id"]) if side else (row["id"], other["id"]))
        seen[side].append(row)
    return found


@pytest.mark.parametrize("seed", range(sized(10, 30)))
def test_join_equals_nested_loops(seed):
    draw = random.Random(seed)
    left, right = (readings(draw, n).append_column("id", pa.array(range(n))) for n in (120, draw.choice([40, 150])))
    window, match = draw.choice([1, 9, "3 s", "60 s"]), draw.choice(["all", "all", "latest"])
    by = draw.choice(["row", "time"]) if isinstance(window, int) else "time"
    it = box("join", {"left": "a", "right": "b"}, key="k", window=window, match=match, order=by)
    outcome = run({"a": left, "b": right, "it": it}, batch_rows=draw.choice([1, 16, 500]))
    found = list(zip(outcome.column("it", "id"), outcome.column("it", "id_right"), strict=True))
    assert found == pairs_by_hand(left, right, window, match, by) != []


def test_a_join_that_multiplies_its_rows_gives_them_in_steps():
    rows = pa.table({"k": ["same"] * 600})
    outcome = run({"a": rows, "b": rows, "it": box("join", {"left": "a", "right": "b"})})
    assert len(outcome["it"]) == 600**2 and max(map(len, outcome.batches["it"])) < 70_000


def test_a_join_evicts_old_keys_and_still_finds_every_pair():
    a, b = (
        pa.table({"order": np.arange(9000)}),
        pa.table({"id": list(map(str, range(-40, 8960))), "paid": np.arange(9000)}),
    )
    it = box("join", {"left": "a", "right": "b"}, key="order", right_key="id", window=50)
    found = run({"a": a, "b": b, "it": it}, batch_rows=256)["it"]
    assert found.to_pydict() == {"order": list(range(8960)), "paid": list(range(40, 9000))}


def test_a_join_goes_by_each_sides_only_column_of_dates():
    a, b = (
        timed(times, k=[1, 1]).rename_columns([name, "k"]) for name, times in (("at", [5, 600]), ("since", [500, 550]))
    )
    outcome = run({"a": a, "b": b, "it": box("join", {"left": "a", "right": "b"}, match="latest")})
    assert [(row["at"].minute, row["since"].minute) for row in outcome["it"].to_pylist()] == [(10, 9)]


def test_pairs_have_the_time_of_their_later_row():
    a, b = timed([8, 21], k=[1, 2]), timed([11, 19], k=[1, 2])
    boxes = {"a": a, "b": b, "pairs": box("join", {"left": "a", "right": "b"}, window="5 s")}
    outcome = run(boxes | {"it": box("aggregate", "pairs", window="10 s")})
    assert [time.second for time in outcome.column("it", "window_start_time")] == [10, 20]


SHOPS = pa.table({"shop": ["7", "8", "7", None], "city": ["Oslo", "Bergen", "Paris", "Nowhere"]})


@pytest.mark.parametrize(
    ("unmatched", "cities"), [("keep", ["Bergen", None, "Oslo", None]), ("drop", ["Bergen", "Oslo"])]
)
def test_lookup_adds_the_tables_columns_and_says_what_was_amiss(unmatched, cities):
    sales = pa.table({"shop": [8.0, 9.0, 7.0, None], "sold": [1, 2, 3, 4]})
    it = box("lookup", {"rows": "sales", "table": "shops"}, unmatched=unmatched)
    outcome = run({"sales": sales, "shops": SHOPS, "it": it}, batch_rows=1)
    assert outcome["it"].column_names == ["city", "shop", "sold"] and outcome.column("it", "city") == cities
    assert (
        'repeat a key, such as "7"' in outcome.box("it").notes["repeats"] and '"9"' in outcome.box("it").notes["missed"]
    )


def test_lookup_in_an_empty_table_finds_nothing():
    it = box("lookup", {"rows": "rows", "table": "shops"})
    assert run({"rows": pa.table({"shop": ["7"]}), "shops": SHOPS.slice(0, 0), "it": it}).column("it", "city") == [None]


@pytest.mark.parametrize(
    ("it", "words"),
    [
        (box("aggregate", "shops", measures="avg"), 'unknown measure "avg"'),
        (box("aggregate", "shops", measures="sum"), "shops has no column of numbers"),
        (box("aggregate", "shops", measures=[]), "at least one measure"),
        (box("aggregate", "shops", by="City"), 'did you mean "city"'),
        (box("lookup", {"rows": "times", "table": "shops"}), "no column in common"),
        (box("lookup", {"rows": "shops", "table": "feed"}), "feed never ends"),
        (box("join", {"left": "times", "right": "shops"}, key="time", right_key="shop"), "would never be equal"),
        (box("join", {"left": "shops", "right": "shops"}, key="shop", right_key=["shop", "city"]), "as many columns"),
        (box("join", {"left": "shops", "right": "shops"}, window="1 h"), "shops has no time column"),
        (box("reorder", "shops", time="city"), "is not dates"),
    ],
)
def test_a_mistake_is_named(it, words):
    assert words in problems({"shops": SHOPS, "feed": endless(SHOPS), "times": timed([1]), "it": it})[0]
