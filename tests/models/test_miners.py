"""What swim, itemsets and lossy_counting share, and what each of the last two promises."""

from collections import defaultdict
from fractions import Fraction
from functools import partial

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.core.engine.test_edits import Live
from tests.harness import baskets, box, problems, run
from tests.models.test_patterns import brute_force, drifting, small_streams
from workbench.core.base.errors import RunError
from workbench.models.patterns import itemsets, sampling, singles

MINERS = {"swim": {"window": None}, "itemsets": {"exact": True}, "lossy_counting": {"error": 1e-4}}
"""Settings with which each is exact over a short stream."""
every_miner = pytest.mark.parametrize("miner", MINERS)


def flow(miner, lists, **using):
    return {"baskets": baskets(lists), "it": box(miner, "baskets", **MINERS[miner] | using)}


def reports_of(outcome):
    """The itemsets of each report, by its last row."""
    found = {end: {} for _, end, _ in outcome.windows("it")}
    for row in outcome["it"].to_pylist():
        assert tuple(row["items"]) not in found[row["window_end"]]
        found[row["window_end"]][tuple(row["items"])] = row["count"]
    return found


def constrained(window, support, *, min_length=1, top=None, ignore_items=(), accept=(), reject=(), **query):
    window = [set(map(str, basket)) - set(ignore_items) for basket in window]
    found = brute_force(window, support, **query)
    barred = [set(text.split(" + ")) for text in reject]
    kept = [items for items in found if len(items) >= min_length and not any(bar <= set(items) for bar in barred)]
    kept = sorted(kept, key=lambda items: (-found[items], len(items), items))[:top]
    accepted = [tuple(sorted(text.split(" + "))) for text in accept]
    return {items: sum(set(items) <= basket for basket in window) for items in [*kept, *accepted]}


constraints = st.fixed_dictionaries(
    {"support": st.sampled_from([0.01, 0.07, 0.2, 0.5, 1])},
    optional={
        "report": st.sampled_from(["closed", "maximal"]),
        "max_length": st.integers(2, 3),
        "min_length": st.just(2),
        "top": st.integers(1, 9),
        "ignore_items": st.sampled_from([["a"], ["a", "absent"]]),
        "accept": st.sampled_from([["e + b"], ["é", "b + absent2"]]),
        "reject": st.sampled_from([["c"], ["c + d", "b + é + d"]]),
    },
)


@every_miner
@settings(max_examples=40)
@given(small_streams, st.integers(3, 25), constraints)
def test_constraints_give_what_brute_force_gives(miner, lists, slide, terms):
    found = reports_of(run(flow(miner, lists, slide=slide, **terms), batch_rows=7))
    assert found == {
        stop: constrained(lists[:stop], **terms) for stop in {*range(slide, len(lists), slide), len(lists)}
    }


@pytest.mark.parametrize("miner", ["swim", "itemsets"])
@pytest.mark.parametrize("seed", range(3))
def test_terms_change_live_and_evaluate_follows_them(miner, seed):
    changes = [
        {"support": 0.1},
        {"support": 0.02},
        {"support": 0.02, "ignore_items": ["3"], "reject": ["4 + 5"], "max_length": 2},
        {"support": 0.01, "accept": ["1 + 9"], "report": "closed"},
        {"support": 0.01, "top": 12, "min_length": 2},
    ]
    lists, order = drifting(seed, 700), [changes[at] for at in np.random.default_rng(seed).permutation(5)]
    boxes = flow(miner, lists, slide=40, **order[0]) | {"score": box("evaluate", "it")}
    live, applied = Live(boxes, rate=1000, batch_rows=20), []
    for terms in order[1:]:
        live.until_reports("it", 3 * (len(applied) + 1))
        assert live.edit(it=flow(miner, lists, slide=40, **terms)["it"]) == set(boxes)
        applied.append(live.windows("it")[-1][1])
    for stop, found in reports_of(live.finish()).items():
        assert found == constrained(lists[:stop], **order[sum(stop > at for at in applied)])
    assert set(live.column("score", "precision")) == set(live.column("score", "recall")) == {1}
    assert {at + 40 for at in applied} <= set(live.column("score", "window_end"))


@every_miner
def test_a_flood_stops_quickly_but_a_constraint_avoids_it(miner):
    twins = [[f"{item:02}" for item in range(40)]] * 2
    with pytest.raises(RunError, match=r"over 2,000,000 .* max_length, .* report"):
        run(flow(miner, twins, support=1))
    for report in ("closed", "maximal"):
        assert reports_of(run(flow(miner, twins, support=1, report=report))) == {2: {tuple(twins[0]): 2}}
    assert len(run(flow(miner, twins, support=1, max_length=2))["it"]) == 40 + 780
    assert len(run(flow(miner, twins, support=1, ignore_items=twins[0][5:]))["it"]) == 31


@every_miner
def test_seven_of_a_hundred_is_frequent_at_seven_percent(miner):
    found = reports_of(run(flow(miner, [["tea", "jam"]] * 7 + [["egg"]] * 93, support=0.07)))
    assert found == {100: {("egg",): 93, ("jam",): 7, ("tea",): 7, ("jam", "tea"): 7}}


@every_miner
def test_the_seven_baskets_of_the_lecture(miner):
    found = reports_of(run(flow(miner, ["abcd", "bde", "abd", "abcde", "ac", "cd", "acd"], support=0.3)))[7]
    counts = {"a": 5, "b": 4, "c": 5, "d": 6, "ab": 3, "ac": 4, "ad": 4, "bd": 4, "cd": 4, "abd": 3, "acd": 3}
    assert found == {tuple(items): count for items, count in counts.items()}


@every_miner
def test_notes_explain_an_empty_report_and_a_misspelt_item(miner):
    notes = run(flow(miner, "abc", support=0.5, ignore_items=["a", "tae"])).box("it").notes
    assert "1 of 3" in notes["empty"] and notes["unseen"].endswith(": tae.")


@every_miner
@pytest.mark.parametrize(
    ("using", "words"),
    [
        ({"support": 0}, "above 0"),
        ({"min_length": 3, "max_length": 2}, "min_length is above max_length"),
        ({"accept": ["tea + jam"], "ignore_items": ["jam"]}, '"jam + tea" is accepted, but "jam" is ignored'),
        ({"accept": ["a + b + c"], "reject": ["c + a"]}, '"a + c" is rejected'),
        ({"reject": ["tea +"]}, "lacks an item"),
    ],
)
def test_terms_that_cannot_be_met_are_refused(miner, using, words):
    assert words in problems(flow(miner, "abc", **using))[0]


def test_exact_itemsets_stay_exact_while_items_come_go_and_are_forgotten(monkeypatch):
    monkeypatch.setattr(singles, "_LEAST_ROOM", 8)
    monkeypatch.setattr(itemsets, "_MOST_PENDING", 170)
    lists = [[*basket, f"once {at}"] for at, basket in enumerate(drifting(1, 1500))]
    live = Live(flow("itemsets", lists, slide=250, support=0.05), rate=1000)
    live.until_reports("it", 4)
    assert live.box("it").method.singles.floor >= 3
    live.edit(it=flow("itemsets", lists, slide=250, support=0.002)["it"])
    for stop, found in reports_of(live.finish()).items():
        assert found == brute_force(lists[:stop], 0.05 if stop <= 1000 else 0.002)


def steady(count, seed=0):
    draw = np.random.default_rng(seed)
    chosen = draw.random((count, 24)) < np.linspace(0.4, 0.02, 24)
    chosen[:, 20] |= chosen[:, 8] & chosen[:, 9]
    return [np.flatnonzero(row).tolist() for row in chosen]


def test_sampling_reads_part_of_the_past_and_marks_what_it_estimated():
    lists = steady(60_000)
    boxes = flow("itemsets", lists, slide=10_000, support=0.2, exact=False) | {"score": box("evaluate", "it")}
    live = Live(boxes, batch_rows=5000)
    live.until_reports("it", 5)
    read = live.box("it").method.past.baskets_read
    live.edit(it=box("itemsets", "baskets", slide=10_000, support=0.05))
    last = [row for row in live.finish()["it"].to_pylist() if row["window_end"] == 60_000]
    assert 0 < live.box("it").method.past.baskets_read - read < 50_000
    assert min(live.column("score", "precision") + live.column("score", "recall")) > 0.95
    sets = list(map(set, lists))
    for row in last[::5]:
        true = sum(map(set(map(int, row["items"])).issubset, sets))
        assert row["count"] == pytest.approx(true, rel=0.15 * row["estimated"])
    assert {row["estimated"] for row in last} == {True, False}


def test_a_coded_copy_of_the_past_gives_the_same_samples_as_the_archive_and_goes_when_it_is_large(monkeypatch):
    draw = np.random.default_rng(0)
    lists = [(draw.integers(0, 8, 3) + at // 1500).tolist() for at in range(12_000)]
    monkeypatch.setattr(sampling, "History", partial(sampling.History, epoch_rows=2500))

    def mined(most_bytes):
        monkeypatch.setattr(sampling, "_MOST_CODED_BYTES", most_bytes)
        outcome = run(flow("itemsets", lists, slide=500, support=0.04, exact=False))
        past = outcome.box("it").method.past
        return outcome["it"], past.baskets_read, past.disk_bytes > past.history.nbytes

    rows, read, has_copy = mined(0)
    assert any(rows["estimated"].to_pylist())
    assert not has_copy
    assert mined(10**6) == (rows, read, True)
    assert mined(150_000) == (rows, read, False)


@pytest.mark.slow
def test_turning_exact_on_replaces_every_estimate():
    lists = steady(54_000)
    live = Live(flow("itemsets", lists, slide=6000, support=0.3, exact=False), batch_rows=3000)
    for reports, using in ((6, {"exact": False}), (8, {})):
        live.until_reports("it", reports)
        live.edit(it=flow("itemsets", lists, slide=6000, support=0.1, max_length=2, **using)["it"])
    assert reports_of(live.finish())[54_000] == brute_force(lists, 0.1, 2)
    estimates = {row["window_end"] for row in live["it"].to_pylist() if row["estimated"]}
    assert 48_000 in estimates and 54_000 not in estimates


def test_a_past_that_outgrows_its_quota_is_estimated_or_else_refused_when_exact():
    names = np.random.default_rng(0).integers(10**15, size=(40_000, 4))
    lists = [[*noise, "a", *["b"] * (at > 20_000 and at % 9 > 0)] for at, noise in enumerate(names.tolist())]
    using = {"slide": 2000, "support": 0.4, "quota": "1MB"}
    outcome = run(flow("itemsets", lists, exact=False, **using))
    assert "did not fit in quota" in outcome.box("it").notes["dropped"]
    assert outcome["it"].to_pylist()[-1]["items"] == ["a", "b"] and outcome.column("it", "estimated")[-1]
    with pytest.raises(RunError, match=r"exact needs all the past, but the oldest .* did not fit in quota"):
        run(flow("itemsets", lists, **using))


@settings(max_examples=12)
@given(st.integers(0, 99), st.sampled_from([(0.05, 0.04), (0.1, 0.02), (0.03, 0.01)]), st.sampled_from([None, 1]))
def test_lossy_counting_keeps_its_guarantee(seed, shares, max_length):
    (support, error), lists = shares, drifting(seed, 1100) + drifting(seed + 1, 1400)
    outcome = run(flow("lossy_counting", lists, support=support, error=error, slide=430, max_length=max_length))
    exact = defaultdict(set)
    for row in outcome["it"].to_pylist():
        exact[row["window_end"]] |= set() if row["estimated"] else {tuple(row["items"])}
    for stop, found in reports_of(outcome).items():
        true = brute_force(lists[:stop], Fraction(str(support)) - Fraction(str(error)), max_length)
        assert set(brute_force(lists[:stop], support, max_length)) <= set(found) <= set(true)
        assert all(0 <= true[items] - count <= error * stop for items, count in found.items())
        assert all(found[items] == true[items] for items in exact[stop])


def test_lossy_counting_holds_few_of_the_items_that_it_has_seen():
    lists = [["tea", at] for at in range(20_000)]
    outcome = run(flow("lossy_counting", lists, support=0.1, error=0.01, slide=1000))
    assert (reports_of(outcome)[20_000], outcome.box("it").method.synopsis.sets_held) == ({("tea",): 20_000}, 1)
    assert "support must be above error" in problems(flow("lossy_counting", "a", support=0.1, error=0.1))[0]


def test_lossy_counting_says_when_a_change_asks_for_what_it_has_let_go():
    lists, using = drifting(0, 3000), {"slide": 500, "support": 0.1, "error": 0.05, "max_length": 1}
    live = Live(flow("lossy_counting", lists, **using) | {"score": box("evaluate", "it", slide=500)})

    def change(reports, **changes):
        live.until_reports("it", reports)
        notes = dict(live.box("it").notes)
        live.edit(it=flow("lossy_counting", lists, **using | changes)["it"])
        return notes

    change(2, support=0.01, error=0.005)
    assert "were let go" in change(3, max_length=2)["forgotten"]
    start, end, _ = live.finish().windows("it")[-1]
    assert f"afresh after row {start - 1:,}" in live.box("it").notes["afresh"] and start > 1500
    assert set(brute_force(lists[start - 1 :], 0.1, 2)) <= set(reports_of(live)[end])
    assert live.column("score", "recall")[-1] == 1


@pytest.mark.parametrize(
    ("name", "support", "expected"),
    [("retail.dat", 0.005, (580, 580, 284)), ("mushroom.dat", 0.2, (53_583, 1197, 158))],
)
def test_exact_itemsets_find_the_known_numbers(data, name, support, expected):
    for report, count in zip(("all", "closed", "maximal"), expected, strict=True):
        it = box("itemsets", "file", support=support, exact=True, slide=30_000 if count < 600 else 5000, report=report)
        found = reports_of(run({"file": box("read_file", path=str(data / name)), "it": it}))
        assert len(found[max(found)]) == count


def test_lossy_counting_reports_nothing_too_rare_after_the_support_is_lowered():
    lists = steady(12_000)
    live = Live(flow("lossy_counting", lists, slide=1000, support=0.3, error=None, max_length=3), batch_rows=500)
    live.until_reports("it", 4)
    live.edit(it=flow("lossy_counting", lists, slide=1000, support=0.02, error=None, max_length=3)["it"])
    found, allowed = reports_of(live.finish())[12_000], brute_force(lists, 0.018, 3)
    assert len(found) > 150 and all(count <= allowed[items] for items, count in found.items())
    assert "may be missing" in live.box("it").notes["forgotten"]
