import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.stats import fisher_exact

from tests.core.engine.test_edits import Live
from tests.harness import baskets, box, problems, run, timed
from tests.models.test_patterns import brute_force
from workbench.core.base.errors import RunError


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


def in_towns(left, right, elsewhere=()):
    """The baskets of the towns take turns."""
    towns = [*["Oslo"] * len(left), *["Bergen"] * len(right), *["Bodø"] * len(elsewhere)]
    table = baskets([*left, *right, *elsewhere]).append_column("town", [towns])
    return table.take(np.random.default_rng(0).permutation(len(table)))


@pytest.mark.parametrize("sides", [["Oslo", "Bergen"], ["Oslo"]], ids=str)
def test_one_stream_that_is_split_by_a_column_gives_what_two_streams_do(sides):
    left, right, elsewhere = shoppers(1, 300, keen=0.4), shoppers(2, 200), shoppers(3, 100)
    it = box("contrast", "in", split="town", sides=sides, support=0.1)
    split = run({"in": in_towns(left, right, elsewhere), "it": it}, batch_rows=37)
    apart = run(flow(left, right if len(sides) == 2 else right + elsewhere, support=0.1))["it"]
    names = apart.schema.names[:7]
    assert len(apart) > 0 and split["it"].select(names) == apart.select(names)
    other = "Bergen" if len(sides) == 2 else "not Oslo"
    assert split.column("it", "more_in") == ["Oslo" if it > 0 else other for it in split.column("it", "difference")]
    assert ("neither" in split.box("it").notes) == (len(sides) == 2)
    assert split.box("it").views()[0].rows.schema.names[:4] == ["items", "more in", "in Oslo", f"in {other}"]


def test_the_sides_are_named_after_their_sources_unless_they_are_given_names():
    left, right = shoppers(1, 300), shoppers(2, 300, keen=0.5)
    usual, named = run(flow(left, right)), run(flow(left, right, sides=["weekday", "weekend"]))
    assert "between a and b" in usual.box("it").summary() and "more_in" not in usual["it"].schema.names
    assert usual.box("it").views()[0].rows["more in"][0].as_py() == "b"
    assert named.column("it", "more_in")[0] == "weekend"


def test_the_two_values_of_a_column_in_a_file_are_its_sides(tmp_path):
    (tmp_path / "in.csv").write_text("town,tea,jam\n" + "Oslo,1,1\nBergen,0,1\n" * 30)
    boxes = {"in": box("read_file", path="in.csv"), "made": box("baskets", "in", key="town", values="flags")}
    outcome = run(boxes | {"it": box("contrast", "made", split="town")}, folder=tmp_path)
    assert "between Oslo and Bergen" in outcome.box("it").summary() and set(outcome.column("it", "more_in")) == {"Oslo"}


def test_a_third_value_is_refused_unless_the_sides_are_given():
    with pytest.raises(RunError, match=r'"town" has more than two values.*set sides'):
        run({"in": in_towns([[1]], [[2]], [[3]]), "it": box("contrast", "in", split="town")})


@pytest.mark.parametrize(
    ("on", "using", "words"),
    [
        ("in", {}, "wire baskets to right, or set split"),
        ({"left": "in", "right": "in"}, {"split": "town"}, "split is for one stream"),
        ("in", {"split": "twon"}, 'did you mean "town"'),
        ("in", {"split": "items"}, "has lists"),
        ("in", {"split": "town", "sides": ["Oslo", "Oslo"]}, "that differ"),
        ({"left": "in", "right": "in"}, {"sides": ["Oslo"]}, "two names"),
    ],
)
def test_sides_that_cannot_be_told_apart_are_refused(on, using, words):
    (problem,) = problems({"in": in_towns([[1]], [[2]], [[3]]), "it": box("contrast", on, **using)})
    assert words in problem
