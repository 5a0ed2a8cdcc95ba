"""Miners and rules with nothing set: one exact report for a file, at a support that gives readable rules."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.core.engine.test_edits import Live
from tests.harness import Clock, Outcome, baskets, box, endless, plan_of, run, sized
from tests.models.test_miners import constrained, constraints, reports_of
from tests.models.test_patterns import brute_force, small_streams
from workbench.core.engine.engine import Engine
from workbench.core.history import held_rows
from workbench.models.patterns import miner, singles, whole


def shoppers(count, seed=0, items=60):
    """Nearly all have a bag. Items 2n and 2n + 1 go together, and lower ones are commoner."""
    draw = np.random.default_rng(seed)
    firsts = 2 * (items // 2 * draw.random((count, 2)) ** 2).astype(int)
    return [[*pair, *(pair + 1)[draw.random(2) < 0.6], *(["bag"] if draw.random() < 0.95 else [])] for pair in firsts]


def chain(lists, run="itemsets", source=baskets, **using):
    return {"b": source(lists), "it": box(run, "b", **using), "rules": box("rules", "it")}


@pytest.mark.parametrize("in_memory", [0, 10**6])
@settings(max_examples=sized(25, 300))
@given(small_streams, constraints, st.sampled_from(["itemsets", "lossy_counting"]))
def test_a_whole_input_gives_what_brute_force_gives_in_memory_and_on_disk(in_memory, lists, terms, name):
    with pytest.MonkeyPatch.context() as patch:
        for limit in ("_MOST_IN_MEMORY", "_MOST_FOR_CLOSED"):
            patch.setattr(whole, limit, in_memory)
        patch.setattr(whole, "_PAIRS_A_PASS", 10)
        patch.setattr(held_rows, "BUDGET", 5000)
        patch.setattr(singles, "_LEAST_ROOM", 1)
        outcome = run({"b": baskets(lists), "it": box(name, "b", **terms)}, batch_rows=7)
    assert reports_of(outcome) == {len(lists): constrained(lists, **terms)}
    assert not any(outcome.column("it", "estimated"))


def test_thirty_thousand_baskets_give_one_exact_report_in_the_summary_the_view_and_the_file(tmp_path, monkeypatch):
    monkeypatch.setattr(whole, "SAMPLE_BASKETS", 4000)
    lists, path = shoppers(30_000), str(tmp_path / "out.csv")
    flow = chain(lists) | {"out": box("write_file", "it", path=path)}
    outcome = run(flow)
    expected = brute_force(lists, 0.01)
    assert reports_of(outcome) == {30_000: expected} and outcome.windows("rules") == [(1, 30_000, 30_000)]
    assert outcome.box("it").summary() == f"{len(expected)} itemsets at a chosen support of 1%, in all 30,000 baskets"
    assert outcome.box("it").views()[0].table()["count"].to_pylist() == sorted(expected.values(), reverse=True)
    assert run({"in": box("read_file", path=path)}).column("in", "count") == outcome.column("it", "count")
    monkeypatch.setattr(whole, "_MOST_IN_MEMORY", 0)
    paced = run(chain(lists), batch_rows=777, pace={"rate": 9000})
    assert (paced["it"], paced["rules"]) == (outcome["it"], outcome["rules"])


def test_views_move_before_the_one_report_and_looking_changes_nothing(monkeypatch):
    monkeypatch.setattr(miner, "PREVIEW_BASKETS", 1500)
    flow = chain(shoppers(4000)) | {"pruned": box("prune_rules", "rules"), "other": baskets(shoppers(4000, items=40))}
    flow["differ"] = box("contrast", {"left": "b", "right": "other"})
    outcome, shown = Outcome(Engine(plan_of(flow), clock=Clock(), batch_rows=1000)), {}
    list(outcome.engine.open())
    while outcome.engine.step() is not None:
        for name in ("it", "rules", "pruned", "differ"):
            for view in outcome.box(name).views()[:1]:
                shown.setdefault(name, {})[view.title, str(view.table().to_pylist()[:3])] = None
    for name, views in shown.items():
        titles = [title for title, _ in views]
        assert titles.count("So far") >= 3 and titles[-1] == ("Differences" if name == "differ" else "Last report"), (
            name
        )
    unwatched = run(flow)
    assert len(shown) == 4 and all(outcome[name] == unwatched[name] for name in shown)


def test_the_precision_chart_moves_while_a_whole_input_is_read():
    flow = chain(shoppers(3500)) | {"score": box("evaluate", "it")}
    outcome = run(flow, batch_rows=700)
    assert outcome.column("score", "window_end") == [1000, 2000, 3000, 3500]
    assert {*outcome.column("score", "precision"), *outcome.column("score", "recall")} == {1}
    assert outcome.windows("it") == [(1, 3500, 3500)]


def test_a_support_that_is_set_on_the_way_holds_for_all_of_the_input():
    lists = shoppers(2000)
    live = Live({"b": baskets(lists), "it": box("itemsets", "b")})
    live.until(lambda: live.engine.rows > 500)
    assert "it" in live.edit(it=box("itemsets", "b", support=0.1))
    assert reports_of(live.finish()) == {2000: brute_force(lists, 0.1)}


def test_two_whole_inputs_are_contrasted_once_even_if_the_usual_support_floods():
    left, right = [*shoppers(11_000), *[range(100, 140)] * 150], shoppers(3000, items=40)
    outcome = run({"l": baskets(left), "r": baskets(right), "it": box("contrast", {"left": "l", "right": "r"})})
    assert outcome.windows("it") == [(1, 11_150, 14_150)] and "0.015" in outcome.box("it").notes["support"]
    for row in outcome["it"].to_pylist()[:5]:
        counts = [sum(set(row["items"]) <= set(map(str, it)) for it in side) for side in (left, right)]
        assert [row["count_left"], row["count_right"]] == counts
    assert len(outcome["it"]) >= 5


def test_swim_and_its_rules_say_which_baskets_the_last_report_covers():
    outcome = run(chain(shoppers(2500), "swim", window=1000))
    assert outcome.box("it").summary().endswith("covers only baskets 1,501 to 2,500")
    assert outcome.box("rules").summary().endswith("from only rows 1,501 to 2,500")


def with_wholesalers(lists, every):
    return [[*items, *range(1000, 1040)] if at % every == 0 else items for at, items in enumerate(lists)]


TILLS = {
    "a few huge baskets": lambda: with_wholesalers(shoppers(4000), 70),
    "huge baskets that begin late": lambda: shoppers(2000) + with_wholesalers(shoppers(2000, 1), 20),
    "a bundle in most baskets": lambda: [
        [*it, *range(1000, 1012)][: 2 + 99 * (at % 9)] for at, it in enumerate(shoppers(4000))
    ],
    "only rare items": lambda: shoppers(4000, items=1500),
}


@pytest.mark.slow
@pytest.mark.parametrize("till", TILLS)
@pytest.mark.parametrize(("name", "is_live"), [("itemsets", False), ("itemsets", True), ("swim", True)])
def test_an_unset_support_gives_a_readable_number_of_rules(till, name, is_live):
    flow = chain(TILLS[till](), name, (lambda it: endless(baskets(it))) if is_live else baskets)
    outcome = run(flow | {"score": box("evaluate", "it")})
    assert len(outcome.windows("rules")) == (4 if is_live else 1)
    ends = outcome.column("rules", "window_end")
    assert 10 <= ends.count(4000) <= max(map(ends.count, set(ends))) <= 1000
    assert "Chose a support of" in outcome.box("it").notes["support"]
    assert min(*outcome.column("score", "precision"), *outcome.column("score", "recall")) == 1


def test_a_choice_holds_while_habits_do_so_there_is_little_news():
    flow = chain(shoppers(12_000), "swim", window=2000, slide=500) | {"news": box("new_rules", "rules")}
    outcome = run(flow)
    assert sum(end > 4000 for end in outcome.column("news", "window_end")) < 0.1 * len(outcome["rules"]) / 24


def test_rules_that_are_no_better_than_chance_come_last():
    lists = [*shoppers(3000), ["fluke", "chance"]]
    rules = run(chain(lists, support=0.0003, max_length=2))["rules"].to_pylist()
    assert all(int(it["antecedent"][0]) // 2 == int(it["consequent"][0]) // 2 for it in rules[:60])
    assert all(it["consequent"] == ["bag"] for it in rules[-40:])
    by_confidence = run(chain(lists) | {"rules": box("rules", "it", sort_by="confidence")}).column(
        "rules", "confidence"
    )
    assert by_confidence == sorted(by_confidence, reverse=True)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "keys", "least_lift"),
    [
        ("online_retail", {"key": "InvoiceNo", "item": "Description"}, 20),
        ("BreadBasket_DMS.csv", {"key": "Transaction", "item": "Item"}, 1.4),
        ("supermarket.arff", {}, 1.2),
        ("groceries.csv", None, 2),
        ("retail.dat", None, 5),
        ("mushroom.dat", None, 3),
    ],
)
def test_real_tills_give_readable_rules_with_the_counts_of_pyfim(data, name, keys, least_lift):
    fim = pytest.importorskip("fim", reason="pyfim is not installed; it needs a C compiler")
    file = box(
        "read_file", path=str(data / name), **({"text_columns": ["InvoiceNo"]} if name == "online_retail" else {})
    )
    source = {"b": file} if keys is None else {"file": file, "b": box("baskets", "file", **keys)}
    outcome = run(source | {"it": box("itemsets", "b"), "rules": box("rules", "it")})
    assert 20 <= len(outcome["rules"]) <= 500 and min(outcome.column("rules", "lift")[:4]) > least_lift
    (ours,) = reports_of(outcome).values()
    longest = 2 if "max_length" in outcome.box("it").notes["support"] else 100
    theirs = fim.eclat([*outcome.column("b", "items"), []], supp=-min(ours.values()), zmax=longest)
    assert ours == {tuple(sorted(items)): count for items, count in theirs}
