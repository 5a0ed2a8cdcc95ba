import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.stats import fisher_exact

from tests.core.engine.test_edits import Live
from tests.harness import baskets, box, problems, run, timed
from tests.models.test_patterns import brute_force


def shoppers(seed, count, keen=0.0):
    """The keen take items 0 and 1 together."""
    draw = np.random.default_rng(seed)
    chosen = draw.random((count, 6)) < 0.3
    chosen[:, :2] |= (draw.random(count) < keen)[:, None]
    return [np.flatnonzero(row).tolist() for row in chosen]


def flow(left, right, **using):
    return {"a": baskets(left), "b": baskets(right), "it": box("contrast", {"left": "a", "right": "b"}, **using)}


def by_hand(left, right, support, significance):
    sets, tests = {*brute_force(left, support), *brute_force(right, support)}, []
    for items in sets:
        counts = [sum(set(items) <= set(map(str, basket)) for basket in side) for side in (left, right)]
        table = [[counts[0], len(left) - counts[0]], [counts[1], len(right) - counts[1]]]
        tests.append((2 * min(fisher_exact(table, way).pvalue for way in ("less", "greater")), items, counts))
    found, adjusted = {}, 0
    for rank, (chance, items, counts) in enumerate(sorted(tests)):
        if (adjusted := max(adjusted, chance * (len(sets) - rank))) <= significance:
            found[items] = (*counts, pytest.approx(adjusted, rel=1e-6))
    return found


@settings(max_examples=10)
@given(st.integers(0, 99), st.sampled_from([None, 150]), st.sampled_from([90, 400]))
def test_contrasts_are_those_of_brute_force_and_scipy(seed, window, length):
    left, right = shoppers(seed, 300, keen=0.4), shoppers(seed + 100, length)
    outcome = run(flow(left, right, support=0.1, window=window, slide=250, order="row"), batch_rows=64)
    rows = outcome["it"].to_pylist()
    last = [row for row in rows if row["window_end"] == max(300, length)]
    found = {tuple(row["items"]): (row["count_left"], row["count_right"], row["p_value"]) for row in last}
    assert found == by_hand(left[-(window or 999) :], right[-(window or 999) :], 0.1, 0.05) != {}
    assert all(row["difference"] == pytest.approx(row["support_left"] - row["support_right"]) for row in rows)
    assert (np.diff([abs(row["difference"]) for row in last]) <= 0).all()


def test_streams_that_do_not_differ_seldom_give_any_set():
    outcome = run(flow(shoppers(1, 20_000), shoppers(2, 20_000), support=0.02, window=200, slide=400, order="row"))
    assert len(outcome.windows("it")) == 100 and len(set(outcome.column("it", "window_end"))) <= 5


def test_constraints_and_thresholds_change_live():
    sides = shoppers(1, 2000, keen=0.5), shoppers(2, 2000)
    live = Live(flow(*sides, support=0.05, slide=1000, order="row"))
    live.until_reports("it", 1)
    using = {"ignore_items": ["1"], "accept": ["4 + 5"], "top": 2, "difference": 0.2}
    assert live.edit(it=flow(*sides, support=0.05, slide=1000, order="row", **using)["it"]) == {"a", "b", "it"}
    rows = live.finish()["it"].to_pylist()
    assert rows[0]["items"] == ["0", "1"]
    assert [row["items"] for row in rows if row["window_end"] == 2000] == [["4", "5"], ["0"]]


def test_windows_of_time_compare_the_same_hours_on_both_sides():
    left = timed(range(0, 200), items=baskets([["tea"]] * 100 + [["jam"]] * 100)["items"])
    right = timed(range(0, 200, 4), items=baskets([["tea"]] * 50)["items"])
    outcome = run({"a": left, "b": right, "it": box("contrast", {"left": "a", "right": "b"}, window="100 s")})
    found = [(row["items"], row["count_left"], row["count_right"]) for row in outcome["it"].to_pylist()]
    assert (found, len(outcome.windows("it"))) == ([(["jam"], 100, 0), (["tea"], 0, 25)], 2)
    assert "time" in problems(flow("ab", "ab", window="1 h"))[0]


def test_a_side_without_baskets_gives_a_note_and_costs_no_memory():
    held = []
    for count in (5000, 50_000):
        outcome = run(flow([["tea"]] * count, [], window=100, slide=100), batch_rows=500)
        assert "no basket on the right" in outcome.box("it").notes["empty"]
        held.append(outcome.box("it").state_bytes())
    assert held[1] <= held[0]
