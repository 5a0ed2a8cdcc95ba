import math
from collections import Counter
from fractions import Fraction
from itertools import combinations, compress

import numpy as np
import pyarrow.compute as pc
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.harness import baskets, box, drive, plan_of, run, sized
from workbench.core.base.errors import RunError
from workbench.core.engine.engine import Engine
from workbench.models.patterns import recount, window_index
from workbench.models.patterns.baskets import BasketTail
from workbench.models.patterns.lattice import Lattice
from workbench.models.patterns.query import MiningTerms


def brute_force(window, support, max_length=None, report="all"):
    counts = Counter(
        subset
        for basket in window
        for size in range(1, len(set(basket)) + 1)
        for subset in combinations(sorted(set(map(str, basket))), size)
    )
    frequent = {items: count for items, count in counts.items() if count >= Fraction(str(support)) * len(window)}
    return {
        items: count
        for items, count in frequent.items()
        if len(items) <= (max_length or len(items))
        and (
            report == "all"
            or not any(set(items) < set(other) and (report == "maximal" or n == count) for other, n in frequent.items())
        )
    }


def reports(lists, **using):
    """The itemsets of each window, by its first and last row."""
    outcome = run({"baskets": baskets(lists), "swim": box("swim", "baskets", **using)}, batch_rows=173)
    found = {(start, end): {} for start, end, _ in outcome.windows("swim")}
    for row in outcome["swim"].to_pylist():
        assert tuple(row["items"]) not in found[row["window_start"], row["window_end"]]
        assert row["support"] == row["count"] / (row["window_end"] - row["window_start"] + 1)
        found[row["window_start"], row["window_end"]][tuple(row["items"])] = row["count"]
    return found


def assert_exact(lists, window, slide, **query):
    stops = sorted({*range(slide, len(lists), slide), len(lists)})
    spans = [(max(0, stop - window) if window else 0, stop) for stop in stops]
    expected = {(first + 1, stop): brute_force(lists[first:stop], **query) for first, stop in spans}
    assert reports(lists, window=window, slide=slide, **query) == expected


queries = st.fixed_dictionaries(
    {
        "support": st.sampled_from([0.01, 0.07, 0.2, 0.5, 1]),
        "max_length": st.sampled_from([None, 1, 2, 3]),
        "report": st.sampled_from(["all", "closed", "maximal"]),
    }
)
small_streams = st.lists(st.lists(st.sampled_from("abcdeé"), max_size=6), min_size=1, max_size=40)


@given(small_streams, st.none() | st.integers(1, 20), st.integers(1, 25), queries)
def test_swim_equals_brute_force_on_small_streams(lists, window, slide, query):
    assert_exact(lists, window, slide, **query)


@given(small_streams, st.none() | st.integers(1, 20), st.integers(1, 25), queries)
def test_mining_from_scratch_equals_brute_force(lists, window, slide, query):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Lattice, "mine", lambda *_: None)
        assert_exact(lists, window, slide, **query)


def drifting(seed, count):
    draw = np.random.default_rng(seed)
    return [(draw.zipf(1.6, draw.integers(0, 6)) % 12 + at // 25).tolist() for at in range(count)]


@settings(max_examples=15)
@given(
    st.integers(0, 99),
    st.sampled_from([None, 320, 333, 500]),
    st.sampled_from([20, 37, 64]),
    st.sampled_from([0.005, 0.02]),
)
@pytest.mark.slow
def test_swim_stays_exact_while_items_come_and_go(seed, window, slide, support):
    assert_exact(drifting(seed, 1300), window, slide, support=support)


def test_swim_stays_exact_when_the_frequent_items_are_at_times_too_many_to_index(monkeypatch):
    monkeypatch.setattr(window_index, "MAX_SLOTS", 20)
    assert_exact(drifting(0, 1500), 400, 30, support=0.02)


def test_a_lattice_stays_exact_when_windows_jump_and_the_least_count_rises_and_falls():
    draw, names = np.random.default_rng(0), ["", "tea", "a name of several words", "é" * 4, "x" * 9, "jam"]
    lists = [
        list(compress(names, draw.random(6) < 0.6 * np.sin(at / 3000 + np.arange(6)) ** 2)) for at in range(20_000)
    ]
    (tail := BasketTail(is_open_ended=True)).add(baskets(lists)["items"].combine_chunks())
    lattice = Lattice(tail, MiningTerms(0.1), None, 1)
    steps = [(0, 9000, 0.1), (70, 9100, 0.1), (200, 9101, 0.03), (5000, 9500, 0.2), (5001, 9600, 0.18)]
    for first, stop, support in [*steps, (9000, 19_000, 0.01), (18_500, 19_100, 0.05), (19_500, 20_000, 0.05)]:
        items, counts = lattice.mine(first, stop, MiningTerms(support).least_count(stop - first))
        assert dict(zip(map(tuple, items.to_pylist()), counts, strict=True)) == brute_force(lists[first:stop], support)


def test_the_least_count_is_found_in_exact_arithmetic():
    found = reports([["tea", "jam"]] * 7 + [["egg"]] * 93, support=0.07)
    assert found == {(1, 100): {("egg",): 93, ("jam",): 7, ("tea",): 7, ("jam", "tea"): 7}}


def test_an_empty_result_still_ends_its_window_and_says_how_common_the_commonest_item_is():
    outcome = run({"baskets": baskets("abc"), "swim": box("swim", "baskets", support=0.5)})
    assert (outcome["swim"].num_rows, outcome.windows("swim")) == (0, [(1, 3, 3)])
    assert "1 of 3" in outcome.box("swim").notes["empty"]


def test_a_flood_of_itemsets_stops_the_run_but_its_one_closed_set_is_found():
    twins = [[f"{item:02}" for item in range(40)]] * 2
    for slide in (1, 1000):
        with pytest.raises(RunError, match=r"over 2,000,000 .* max_length, .* report"):
            reports(twins, support=1, slide=slide)
    for report in ("closed", "maximal"):
        assert reports(twins, support=1, report=report) == {(1, 2): {tuple(twins[0]): 2}}
    assert len(reports(twins, support=1, max_length=2)[1, 2]) == 40 + 780


def test_a_flood_at_a_high_count_stops_at_once_even_without_a_window(monkeypatch):
    monkeypatch.delattr(recount, "frequent")
    with pytest.raises(RunError, match="over 2,000,000"):
        reports([range(40)] * 2000, support=1, window=None)


def test_a_flood_before_the_window_fills_costs_only_that_report():
    lists = [list(range(40))] + [["tea"]] * 19
    outcome = run({"baskets": baskets(lists), "swim": box("swim", "baskets", support=0.1, window=20, slide=10)})
    assert (outcome.windows("swim"), outcome.column("swim", "items")) == ([(1, 20, 20)], [["tea"]])
    assert "1 early report" in outcome.box("swim").notes["early"]


def test_evaluate_recounts_the_first_the_last_and_a_sample_and_notices_missing_itemsets():
    lists = drifting(3, 1230)
    boxes = {"baskets": baskets(lists), "swim": box("swim", "baskets", support=0.02, window=300, slide=50)}
    boxes |= {"some": box("filter", "swim", where="len(items) = 1")}
    outcome = run(boxes | {"all": box("evaluate", "swim"), "part": box("evaluate", "some")})
    assert outcome.column("all", "window_end") == [50, 550, 1050, 1230]
    assert outcome.column("all", "precision") == outcome.column("all", "recall") == [1] * 4
    for score in outcome["part"].to_pylist():
        true = brute_force(lists[score["window_start"] - 1 : score["window_end"]], 0.02)
        assert (score["precision"], score["recall"]) == (1, sum(len(items) == 1 for items in true) / len(true))
        assert score["recall"] < 1


def test_evaluate_notices_itemsets_that_are_not_frequent(monkeypatch):
    mine = Lattice.mine

    def careless(*arguments):
        items, counts = mine(*arguments)
        return baskets([*items.to_pylist(), ["ghost"]])["items"].combine_chunks(), np.append(counts, 1)

    monkeypatch.setattr(Lattice, "mine", careless)
    outcome = run({"baskets": baskets(["ab"] * 5), "swim": box("swim", "baskets"), "score": box("evaluate", "swim")})
    assert (outcome.column("score", "precision"), outcome.column("score", "recall")) == ([0.75], [1])


@pytest.mark.parametrize(
    ("name", "support", "expected"),
    [
        ("T10I4D100K.dat", 0.0015, [19_126, 18_650, 2_399]),
        ("retail.dat", 0.005, [580, 580, 284]),
        ("mushroom.dat", 0.2, [53_583, 1_197, 158]),
        ("groceries.csv", 0.01, [333, 333, 243]),
    ],
)
def test_whole_files_have_the_known_numbers_of_itemsets(data, name, support, expected):
    kinds = ("all", "closed", "maximal")
    miners = {kind: box("swim", "file", support=support, window=None, slide=10**6, report=kind) for kind in kinds}
    outcome = run({"file": box("read_file", path=str(data / name)), **miners, "score": box("evaluate", "maximal")})
    assert [outcome[kind].num_rows for kind in kinds] == expected
    assert (outcome.column("score", "precision"), outcome.column("score", "recall")) == ([1], [1])


@pytest.mark.parametrize("name", ["T10I4D100K.dat", "retail.dat"])
@pytest.mark.parametrize(
    ("window", "slide", "support", "max_length"),
    [(50_000, 1000, 0.0015, None), (20_000, 500, 0.0015, 3), (2000, 100, 0.02, None)],
)
@pytest.mark.slow
def test_swim_equals_pyfim_on_its_windows(data, name, window, slide, support, max_length):
    fim = pytest.importorskip("fim", reason="pyfim is not installed; it needs a C compiler")
    lists, ends = [line.split() for line in (data / name).read_text().splitlines()], []

    def compare(node, port, batch):
        for start, end, records in batch.windows.tolist():
            ends.append(end)
            if len(ends) % sized(17, 1) and end < len(lists):
                continue
            least = math.ceil(Fraction(str(support)) * records)
            theirs = fim.eclat([*lists[start - 1 : end], []], supp=-least, zmax=max_length or 100)
            ours = zip(
                pc.binary_join(batch.rows["items"], " ").to_pylist(), batch.rows["count"].to_pylist(), strict=True
            )
            assert (start, len(batch)) == (max(1, end - window + 1), len(theirs))
            assert dict(ours) == {" ".join(sorted(items)): count for items, count in theirs}

    swim = box("swim", "file", window=window, slide=slide, support=support, max_length=max_length)
    engine = Engine(plan_of({"file": box("read_file", path=str(data / name)), "swim": swim}))
    engine.listeners.append(compare)
    drive(engine)
    assert ends == [*range(slide, len(lists), slide), len(lists)]
