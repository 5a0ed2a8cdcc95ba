import json
import math
import sqlite3
from collections import Counter
from contextlib import closing
from dataclasses import replace
from fractions import Fraction
from itertools import combinations

import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.harness import Outcome, baskets, box, drive, plan_of, problems, run, running, timed
from workbench.cli.main import main
from workbench.core.base.errors import FlowError, RunError
from workbench.core.box.box import Box, Port
from workbench.core.box.params import Params
from workbench.core.engine.engine import Engine
from workbench.core.rows.batch import concatenate
from workbench.models.rules import derivation, past_rules
from workbench.sharing.tables import save_tables

WHOLE = {"window": None, "slide": 10**6}
MEASURES = ("support", "confidence", "lift", "leverage", "conviction")


def chain(lists, swim, *steps, extra=None, **using):
    """Boxes after the rules are named for their kind."""
    boxes = {"baskets": baskets(lists), "swim": box("swim", "baskets", **swim), "rules": box("rules", "swim", **using)}
    for step in steps:
        boxes[step["run"]] = step | {"on": list(boxes)[-1]}
    return run(boxes, extra=extra)


def by_sides(table):
    rules = {(tuple(row["antecedent"]), tuple(row["consequent"])): row for row in table.to_pylist()}
    assert len(rules) == len(table)
    return rules


def parts(items):
    return [part for size in range(1, len(items) + 1) for part in combinations(items, size)]


def counts_in(lists):
    return Counter(part for basket in lists for part in parts(sorted(set(basket))))


def brute_force(lists, support, confidence, lift=None, antecedent=(), consequent=(), known=lambda items: True):
    counts, total, rules = counts_in(lists), len(lists), {}
    for items, both in counts.items():
        for right in parts(items)[:-1]:
            left = tuple(item for item in items if item not in right)
            sure, base = Fraction(both, counts[left]), Fraction(counts[right], total)
            measures = [Fraction(both, total), sure, sure / base, (sure - base) * counts[left] / total]
            passes = all(
                m >= Fraction(str(t or 0)) for m, t in zip(measures, (support, confidence, lift), strict=False)
            )
            fits = set(antecedent) <= set(left) and set(consequent) <= set(right)
            if passes and fits and all(map(known, (items, left, right))):
                rules[left, right] = [
                    both,
                    *map(float, measures),
                    float((1 - base) / (1 - sure)) if sure < 1 else math.inf,
                ]
    return rules


def measured(table):
    return {sides: [row[name] for name in ("count", *MEASURES)] for sides, row in by_sides(table).items()}


def tampering(change, added=()):
    """A box that stands in for another miner."""

    class Tamper(Box):
        params_model = Params
        inputs = outputs = (Port("rows", ""),)

        def __init__(self, params, site):
            super().__init__(params, site)
            self.streams["rows"] = replace(site.inputs["rows"], schema=pa.schema([*site.inputs["rows"].schema, *added]))

        def process(self, arrived):
            return {"rows": change(arrived["rows"])}

    return {"tamper": Tamper}


def shopping(seed, rows):
    """Two habits and noise, so that some rules add to more general ones and some do not."""
    draw = np.random.default_rng(seed)
    has = draw.random((rows, 6)) < 0.45
    has[:, 4] = draw.random(rows) < has[:, :3] @ draw.uniform(-0.25, 0.4, 3) + 0.25
    has[:, 5] = draw.random(rows) < np.where(has[:, 2] == has[:, 3], 0.8, 0.2)
    return [[item for item, bought in zip("abcdef", row, strict=True) if bought] for row in has]


lists_of_items = st.lists(st.lists(st.sampled_from("abcde"), max_size=6), min_size=1, max_size=12)


@given(
    lists_of_items,
    st.sampled_from([0.01, 0.25]),
    st.sampled_from([0, 0.2, 0.5, 0.6, 0.75, 1]),
    st.sampled_from([None, 1, 1.2, 1.5]),
    st.sampled_from([([], []), ([], []), (["b"], []), ([], ["c"]), (["d", "a"], ["b"]), (["c"], ["b", "e"])]),
)
def test_rules_are_those_of_brute_force(lists, support, confidence, lift, required):
    using = {"confidence": confidence, "lift": lift, "antecedent": required[0], "consequent": required[1]}
    found = chain(lists, WHOLE | {"support": support}, **using)["rules"]
    assert measured(found) == brute_force(lists, support, **using)
    is_above_chance = [lift > 1 for lift in found["lift"].to_pylist()]
    assert is_above_chance == sorted(is_above_chance, reverse=True)


@settings(max_examples=30)
@given(lists_of_items, *[st.sets(st.sampled_from(parts("abcde")[:15]), max_size=4)] * 2)
def test_a_report_may_be_shuffled_estimated_and_short_of_subsets(lists, missing, estimated):
    def change(batch):
        sets = [tuple(items) for items in batch.rows["items"].to_pylist()]
        rows = batch.rows.append_column("estimated", pa.array([items in estimated for items in sets], pa.bool_()))
        order = np.random.default_rng(0).permutation(len(sets))
        order = order[[sets[place] not in missing for place in order]]
        return batch.derived(rows.take(order), order)

    boxes = {"b": baskets(lists), "swim": box("swim", "b"), "t": box("tamper", "swim"), "rules": box("rules", "t")}
    outcome = run(boxes | {"plain": box("rules", "swim")}, extra=tampering(change, [("estimated", pa.bool_())]))
    expected, plain = (
        brute_force(lists, 0.01, 0.5, known=lambda items: items not in missing),
        by_sides(outcome["plain"]),
    )
    assert measured(outcome["rules"]) == expected
    assert list(by_sides(outcome["rules"])) == [sides for sides in plain if sides in expected]
    for (left, right), row in by_sides(outcome["rules"]).items():
        assert row["estimated"] == bool({left, right, tuple(sorted(left + right))} & estimated)
    if any(tuple(sorted(left + right)) not in missing for left, right in plain.keys() - expected.keys()):
        assert "Skipped" in outcome.box("rules").notes["lacking"]


@settings(max_examples=20)
@given(st.lists(st.floats(0, 1.1), min_size=30, max_size=30))
def test_counts_that_contradict_each_other_keep_every_measure_in_its_range(supports):
    estimates = iter(np.reshape(supports, (2, 15)))

    def change(batch):
        return batch.derived(batch.rows.set_column(2, "support", pa.array(next(estimates))))

    boxes = {"b": baskets(["abcd"] * 80), "swim": box("swim", "b", slide=40), "t": box("tamper", "swim")}
    boxes |= {"r": box("rules", "t", confidence=0), "p": box("prune_rules", "r"), "n": box("new_rules", "p")}
    with np.errstate(all="raise"):
        outcome = run(boxes | {"ids": box("sink", "r.rule_ids")}, extra=tampering(change))
    assert outcome.column("r.rule_ids", "conf") == outcome.column("r", "confidence")
    for row in outcome["r"].to_pylist():
        assert row["support"] > 0 and 0 < row["confidence"] <= 1 and 0 < row["lift"] < math.inf
        assert row["conviction"] >= 0 and -1 <= row["leverage"] <= 0.25


def test_thresholds_are_exact():
    lists = [["a", "b"]] * 7 + [["a"]] * 93 + [["c"]] * 10
    assert chain(lists, WHOLE, confidence=0.07, lift=1.1).column("rules", "rule") == ["b → a", "a → b"]
    assert chain(lists, WHOLE, confidence=0.07000001).column("rules", "rule") == ["b → a"]
    assert not chain(lists, WHOLE, confidence=0.07, lift=1.1000001)["rules"]


def test_measures_equal_those_of_mlxtend():
    patterns, pandas = pytest.importorskip("mlxtend.frequent_patterns"), pytest.importorskip("pandas")
    lists = [[*basket, "g"] if "a" in basket and "b" in basket else basket for basket in shopping(1, 400)]
    wide = pandas.DataFrame([{item: item in basket for item in "abcdefg"} for basket in lists])
    theirs = patterns.association_rules(patterns.apriori(wide, 0.049, use_colnames=True), min_threshold=0.301)
    ours = measured(chain(lists, WHOLE | {"support": 0.049}, confidence=0.301)["rules"])
    assert len(ours) == len(theirs) > 100 and math.inf in theirs["conviction"].values
    for _, row in theirs.iterrows():
        sides = tuple(sorted(row["antecedents"])), tuple(sorted(row["consequents"]))
        assert ours[sides][1:] == pytest.approx([row[name] for name in MEASURES])


def test_groceries_has_15_rules(data):
    boxes = {"f": box("read_file", path=str(data / "groceries.csv")), "s": box("swim", "f", support=0.01, **WHOLE)}
    rules = run(boxes | {"r": box("rules", "s", sort_by="confidence")}).column("r", "rule")
    assert len(rules) == 15 and rules[0] == "citrus fruit, root vegetables → other vegetables"


def test_no_frequent_itemset_gives_empty_tables_and_a_hint():
    outcome = chain("abc", {"support": 0.5}, box("prune_rules"), box("new_rules"))
    for name in ("rules", "prune_rules", "new_rules"):
        assert not outcome[name] and outcome.windows(name) == [(1, 3, 3)]
        assert {len(view.table()) for view in outcome.box(name).views()} == {0}
    assert "1 of 3 baskets" in outcome.box("swim").notes["empty"]
    assert "what swim says of the highest support" in outcome.box("rules").notes["empty"]


@pytest.mark.parametrize(
    ("support", "using", "hint"),
    [
        (0.5, {}, "no itemset has two items, so lower the support of swim"),
        (0.1, {"confidence": 0.9}, "the highest confidence is 0.5"),
        (0.1, {"lift": 2}, "has the lift"),
        (0.1, {"consequent": "Tea"}, '"Tea" is in no frequent itemset; did you mean "tea"?'),
    ],
)
def test_an_empty_report_says_why(support, using, hint):
    assert hint in chain([["tea", "jam"], ["tea"], ["jam"]], {"support": support}, **using).box("rules").notes["empty"]


def test_the_highest_confidence_is_that_of_rules_with_the_required_items():
    notes = chain(["abc", "ac", "ac", "ac"], {}, consequent=["b", "c"]).box("rules").notes
    assert "the highest confidence is 0.25" in notes["empty"]


def test_a_flood_of_rules_is_refused_unless_the_window_is_still_filling(monkeypatch):
    with pytest.raises(RunError, match=r"over 1,000,000 rules; raise confidence.*max_length"):
        chain([range(13)] * 9, {"support": 0.01})
    monkeypatch.setattr(derivation, "MAX_TRIES", 500)
    with pytest.raises(RunError, match="over 500 possible rules"):
        chain([range(7)], {"support": 0.01}, lift=2)
    outcome = chain([range(7)] + [["a", "b"]] * 19, {"support": 0.1, "slide": 10})
    assert outcome.windows("rules") == [(1, 20, 20)] and "1 early report" in outcome.box("rules").notes["early"]


def test_what_cannot_give_rules_is_refused_in_plain_words():
    boxes = {"b": baskets(["ab"]), "swim": box("swim", "b"), "rules": box("rules", "swim")}
    boxes |= {"news": box("new_rules", "rules"), "pruned": box("prune_rules", "rules")}
    for change, words in (
        ({"swim": box("swim", "b", report="closed")}, "closed sets leaves out; set report to all in swim"),
        ({"rules": box("rules", "b")}, "put a miner, such as itemsets or swim, between"),
        ({"rules": box("rules", "swim", antecedent="a", consequent="a")}, '"a" on both sides'),
        ({"pruned": box("prune_rules", "news")}, "needs whole reports of rules, which news does not give"),
        ({"again": box("prune_rules", "pruned")}, 'adds a column "chi_square"'),
    ):
        (problem,) = problems(boxes | change)
        assert words in problem
    with pytest.raises(RunError, match="no longer come as reports"):
        run(boxes | {"some": box("sample", "swim", rows=2), "rules": box("rules", "some")})


def test_a_change_of_threshold_applies_at_once_and_restarts_nothing():
    def boxes(**using):
        chained = {"r": box("rules", "s", **using), "p": box("prune_rules", "r"), "n": box("new_rules", "p")}
        return {"b": baskets(windows_with([70] * 6)), "s": box("swim", "b", window=400, slide=400), **chained}

    with running(boxes(), batch_rows=100) as flow:
        flow.until(lambda: len(flow.windows("n")) == 2)
        flow.engine.apply(revision := flow.engine.revise(plan_of(boxes(confidence=0.9)).flow))
        flow.until(lambda: False)
    assert set(revision.kept) == set("bsrpn") and flow.box("n").site.inputs["rules"].about.confidence == 0.9
    news = [(row["window_end"], row["change"], row["rule"]) for row in flow["n"].to_pylist()]
    assert news == [(400, "new", "jam → tea"), (400, "new", "tea → jam"), (1200, "gone", "tea → jam")]


def test_windows_of_time_that_share_their_rows_stay_apart_in_one_batch():
    held = []

    class Gather(tampering(None)["tamper"]):
        def process(self, arrived):
            held.append(arrived["rows"])
            return {}

        def finish(self):
            return {"rows": concatenate(held)}

        def held_from(self, output):
            return 0

    rows = timed([0, 1, 100, 101, 200], items=baskets(["ab", "ab", "c", "d", "ac"])["items"])
    boxes = {"b": rows, "swim": box("swim", "b", window="30 s", slide="10 s"), "all": box("gather", "swim")}
    boxes |= {"apart": box("rules", "swim"), "together": box("rules", "all"), "news": box("new_rules", "together")}
    outcome = run(boxes, extra={"gather": Gather})
    assert outcome["together"] == outcome["apart"] and outcome.windows("together") == outcome.windows("swim")
    assert [time.second for time in outcome.column("together", "window_end_time")] == [10, 10, 20, 20, 30, 30, 30, 30]


def test_counts_scaled_by_shedding_change_no_measure_and_no_test():
    def outputs(weight):
        boxes = {"b": baskets(shopping(2, 900)), "t": box("tamper", "b"), "s": box("swim", "t", window=150, slide=150)}
        boxes |= {"r": box("rules", "s"), "p": box("prune_rules", "r"), "n": box("new_rules", "p")}
        extra = tampering(lambda batch: replace(batch, weight=np.full(len(batch), weight)))
        outcome = Outcome(Engine(plan_of(boxes, extra=extra, shed=True)))
        drive(outcome.engine)
        return [outcome[name] for name in "rpn"]

    for whole, shed in zip(outputs(1.0), outputs(25.0), strict=True):
        assert shed.schema.names[0] == "sampled" and set(shed["sampled"].to_pylist()) == {0.04}
        assert shed["count"][0].as_py() == 25 * whole["count"][0].as_py()
        assert shed.drop(["sampled", "count"]) == whole.drop(["sampled", "count"])


def test_the_three_tables_join_across_windows(tmp_path):
    boxes = {"b": baskets(shopping(3, 90)), "s": box("swim", "b", support=0.15, window=40, slide=30)}
    boxes["r"] = box("rules", "s")
    for table, port in (("Sets", "sets"), ("Supports", "supports"), ("Rules", "rule_ids")):
        boxes[table] = box("write_file", f"r.{port}", path="out.sqlite")
    outcome = run(boxes, folder=tmp_path)
    side = "(SELECT group_concat(item, ', ') FROM (SELECT item FROM Sets WHERE sid = r.{} ORDER BY item))"
    query = f"""SELECT {side.format("sida")} || ' → ' || {side.format("sidc")}, supp, conf, r.window_end
        FROM Rules r JOIN Supports USING (sid) ORDER BY rid"""
    expected = outcome["r"].select(["rule", "support", "confidence", "window_end"]).to_pydict()
    expected = list(zip(*expected.values(), strict=True))
    linked = {name: table() for name, table in outcome.box("r").views()[0].linked.items()}
    save_tables(linked, tmp_path / "last.db")
    for file, windows in (("out.sqlite", {30, 60, 90}), ("last.db", {90})):
        with closing(sqlite3.connect(tmp_path / file)) as database:
            joined = database.execute(query).fetchall()
            assert joined == [row for row in expected if row[-1] in windows] and {row[-1] for row in joined} == windows
            assert database.execute("SELECT count(DISTINCT rid) FROM Rules").fetchone() == (len(joined),)
    with pytest.raises(FlowError, match="only SQLite holds several tables"):
        save_tables(linked, tmp_path / "last.csv")


@pytest.mark.parametrize("ending", ["csv", "tsv", "jsonl", "parquet", "arff", "xlsx", "sqlite"])
def test_infinite_conviction_comes_back_from_a_file(ending, tmp_path):
    path = str(tmp_path / f"rules.{ending}")
    chain(["ab", "a", "c", "c"], {}, box("write_file", path=path))
    back = run({"back": box("read_file", path=path)})
    assert back.column("back", "conviction") == [None if ending == "jsonl" else math.inf, 1.5]
    assert back.column("back", "rule") == ["b → a", "a → b"]


def test_the_terminal_and_the_page_show_rules_as_plain_text(tmp_path, capsys):
    (tmp_path / "in.jsonl").write_text('{"items": ["[b]tea", "<i>jam", "scones"]}\n{"items": ["egg"]}\n')
    boxes = {"f": box("read_file", path="in.jsonl"), "s": box("swim", "f"), "r": box("rules", "s")}
    (tmp_path / "flow.json").write_text(json.dumps({"mmdl": 1, "boxes": boxes}))
    assert main(["run", str(tmp_path / "flow.json"), "--html", str(tmp_path / "page.html")]) == 0
    assert "<i>jam → [b]tea 1 2 0.5 1" in " ".join(capsys.readouterr().out.split())
    page = (tmp_path / "page.html").read_text("utf-8")
    assert "&lt;i&gt;jam, [b]tea → scones" in page and "<i>" not in page and ">lift 2</text>" in page


def pruned_by_hand(lists, rules, significance):
    """Each kept rule's least chi-square, and whether it sets a direction."""
    stats, counts = pytest.importorskip("scipy.stats"), counts_in(lists) + Counter({(): len(lists)})

    def test(left, general, right):
        hits = [counts[tuple(sorted(side + right))] for side in (left, general)]
        own, rest = (hits[0], counts[left] - hits[0]), (hits[1] - hits[0], counts[general] - hits[1])
        table = np.array([own, (rest[0], rest[1] - own[1])])
        if not (table.sum(0).all() and table.sum(1).all()):
            return 0, 0
        result = stats.chi2_contingency(table, correction=False)
        return np.sign(table[0, 0] - result.expected_freq[0, 0]) * (result.pvalue < significance), result.statistic

    directions, kept = {(left, right): test(left, (), right)[0] for left, right in rules}, {}
    for left, right in sorted((rule for rule in rules if directions[rule] > 0), key=lambda rule: len(rule[0])):
        tests = [test(left, general, right) for general in [(), *(p for p in parts(left) if (p, right) in kept)]]
        if all(direction > 0 for direction, _ in tests):
            halves = [((item,), tuple(other for other in left if other != item)) for item in left if len(left) > 1]
            ways = [sorted(directions.get((half, right), 0) for half in pair) for pair in halves]
            kept[left, right] = (min(value for _, value in tests), [0, 1] not in ways and [1, 1] not in ways)
    return kept


@pytest.mark.parametrize(("seed", "confidence", "significance"), [(1, 0, 0.05), (4, 0.45, 0.01)])
def test_pruning_agrees_with_brute_force_and_scipy(seed, confidence, significance):
    lists, step = shopping(seed, 1500), box("prune_rules", significance=significance)
    outcome = chain(lists, WHOLE | {"support": 0.04}, step, confidence=confidence)
    expected, kept = pruned_by_hand(lists, by_sides(outcome["rules"]), significance), by_sides(outcome["prune_rules"])
    assert {sides: (pytest.approx(row["chi_square"]), not row["follows"]) for sides, row in kept.items()} == expected
    assert {(len(left) > 1, leads) for (left, _), (_, leads) in expected.items()} == {(0, 1), (1, 1), (1, 0)}
    for (left, right), row in kept.items():
        leaders = [kept[p, right] for p in parts(left) if expected.get((p, right), (0, False))[1]]
        assert row["follows"] in (None, *[max(leaders, key=lambda leader: leader["confidence"])["rule"]])
    tree = outcome.box("prune_rules").views()[-1]
    texts = [*tree.rows["rule"].to_pylist(), None]
    assert {texts[n]: texts[p] for n, p in enumerate(tree.parents)} == {r["rule"]: r["follows"] for r in kept.values()}


def windows_with(hits, tries=100, size=400):
    """In each window, so many of the baskets with tea have jam."""
    return [b for n in hits for b in [["tea", "jam"]] * n + [["tea"]] * (tries - n) + [["egg"]] * (size - tries)]


def news_of(hits, *steps, slide=400, confidence=0.5, **using):
    swim = {"window": 400, "slide": slide}
    lists = hits if isinstance(hits[0], list) else windows_with(hits)
    outcome = chain(lists, swim, *steps, box("new_rules", **using), confidence=confidence, consequent="jam")
    return [(row["window_end"] // 400, row["change"]) for row in outcome["new_rules"].to_pylist()], outcome


def test_news_says_what_happened_and_what_the_values_were():
    news, outcome = news_of([10, 70, 72, 68, 95, 93, 10, 10])
    assert news == [(2, "new"), (5, "changed"), (7, "gone")]
    columns = outcome["new_rules"].to_pydict()
    assert columns["rule"] == ["tea → jam"] * 3 and columns["confidence"] == [0.7, 0.95, None]
    assert columns["confidence_before"] == [None, 0.7, 0.95] and columns["support_before"] == [None, 0.175, 0.2375]


def test_a_slow_drift_adds_up_and_a_change_of_support_alone_counts():
    assert news_of(list(range(60, 84, 2)))[0] == [(1, "new"), (10, "changed")]
    assert news_of(windows_with([80]) + windows_with([160], tries=200))[0] == [(1, "new"), (2, "changed")]


def test_a_rule_near_a_threshold_is_news_only_once_it_has_lasted():
    assert news_of([10] + [51] * 5 + [49] * 5, patience=4)[0] == [(5, "new"), (10, "gone")]


def test_a_window_that_only_grows_does_not_put_news_off_for_ever():
    swim, step = {"window": None, "slide": 400}, box("new_rules", patience=4)
    news = chain(windows_with([51, 47] + [50] * 30), swim, step, consequent="jam")["new_rules"]
    assert news["change"].to_pylist() == ["new", "gone"]


@pytest.mark.parametrize("slide", [400, 100])
def test_a_rule_that_hovers_at_a_threshold_does_not_flap(slide):
    draw = np.random.default_rng(5).random(400 * 40)
    lists = [["tea", "jam"] if each < 0.125 else ["tea"] if each < 0.25 else ["egg"] for each in draw]
    news, outcome = news_of(lists, slide=slide)
    is_there = np.isin([end for _, end, _ in outcome.windows("rules")], outcome.column("rules", "window_end"))
    assert np.diff(is_there).sum() > 12 and len(news) <= 1


def test_hovering_at_the_test_of_prune_rules_or_at_a_filter_does_not_flap():
    others = [["jam"]] * 150 + [["egg"]] * 150
    lists = [basket for hits in [63, 60] * 6 for basket in windows_with([hits], size=100) + others]
    news, outcome = news_of(lists, box("prune_rules"), confidence=0.1)
    assert len(outcome["prune_rules"]) == 6 and news == [(1, "new")]
    news, _ = news_of([81, 79] * 15, box("filter", where="confidence > 0.8"))
    assert news == [(1, "new"), (2, "gone"), (3, "new")]


def test_rules_that_keep_changing_are_forgotten(monkeypatch):
    def bytes_after(windows, **using):
        lists = [[f"a{row // 20:03}", f"b{row // 20:03}"] for row in range(20 * windows)]
        news = chain(lists, {"window": 20, "slide": 20}, box("new_rules", **using)).box("new_rules")
        return news.state_bytes(), news.notes

    assert bytes_after(15) == bytes_after(45)
    monkeypatch.setattr(past_rules, "MAX_REMEMBERED", 6)
    (few, _), (many, notes) = bytes_after(5, patience=100), bytes_after(15, patience=100)
    assert few == many and "Forgot 24 absent rules" in notes["evicted"]
