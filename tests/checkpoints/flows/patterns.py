"""Miners, rules, and the scoring of itemsets."""

import numpy as np

from tests.cases.flows import CONSTRAINTS, RULES, SWIM, in_time, on_baskets, shopping
from tests.harness import baskets, box

WIDE = [f"w{item:02}" for item in range(40)]


def given(lists, *steps):
    return lambda *_: {"rows": baskets(lists()), **dict(steps)}


def mining(lists, miner, **using):
    return given(lists, ("it", box(miner, "rows", **using)))


def floods(wide=WIDE):
    """Two baskets with too many subsets, on either side of the checkpoint, in a window that never fills."""
    return [wide if at in (100, 320) else ["tea", "jam"][: 1 + at % 2] for at in range(500)]


def only_early():
    return [["tea", "rare"] if at < 20 else ["tea", at % 3] for at in range(300)]


def shifting(count):
    """The pairs that go together change every 150 baskets."""
    draw = np.random.default_rng(2)
    firsts = draw.integers(0, 4, count)
    return [[it, 4 + (it + at // 150) % 4, *draw.integers(0, 10, 1)] for at, it in enumerate(firsts)]


def fading():
    """At first nine items go together, so the support that is chosen then is higher than later baskets need."""
    return [[*(WIDE[:9] if at < 500 and at % 20 == 0 else ()), *items] for at, items in enumerate(shifting(1000))]


def rising():
    """Enough to be sampled. Items are forgotten, and then "a" comes back before the checkpoint and "b" after it."""
    draw = np.random.default_rng(3)

    def basket(at):
        shares = {"tea": 0.6, "jam": 0.5 if at > 2000 else 0.1, "egg": 0.9 if at > 1800 else 0}
        shares |= {item: 0.9 if at > back else 0.01 if at < 1000 else 0 for item, back in (("a", 2400), ("b", 2700))}
        return [
            *(item for item, share in shares.items() if draw.random() < share),
            *(f"{it} number {at}" for it in "xyz"),
        ]

    return [basket(at) for at in range(5000)]


def rules_of(lists, it, **using):
    return given(lists, ("m", box("swim", "rows", **using)), ("r", box("rules", "m", confidence=0.3)), ("it", it))


FLOWS = {
    "swim before any report": on_baskets(("it", box("swim", "rows", support=0.1, window=90, slide=1000))),
    "swim with items named": mining(only_early, "swim", **SWIM, ignore_items=["rare", "never"]),
    "swim with floods": mining(floods, "swim", support=0.005, window=600, slide=25),
    "itemsets in samples": mining(rising, "itemsets", support=0.2, slide=450, quota="1MB", accept=["jam + tea"]),
    "itemsets from scratch": mining(
        lambda: [WIDE[: 40 - at % 3] for at in range(200)], "itemsets", support=0.3, slide=45, report="closed"
    ),
    "itemsets of a whole input": mining(lambda: shifting(700), "itemsets"),
    "itemsets at a chosen support": mining(lambda: shifting(700), "itemsets", slide=90),
    "swim keeping its choice": mining(fading, "swim", window=40, slide=40),
    "contrast of whole inputs": given(
        lambda: shifting(700),
        ("some", box("filter", "rows", where="list_contains(items, '3')")),
        ("it", box("contrast", {"left": "rows", "right": "some"})),
    ),
    "itemsets of every size": on_baskets(("it", box("itemsets", "rows", support=0.01, slide=70, reject=["1 + 3"]))),
    "itemsets at the top": on_baskets(("it", box("itemsets", "rows", support=0.01, slide=70, top=3))),
    "lossy_counting with constraints": mining(
        lambda: shifting(700), "lossy_counting", support=0.15, error=0.1, slide=90, max_length=3, **CONSTRAINTS
    ),
    "lossy_counting with slack": mining(lambda: shifting(700), "lossy_counting", support=0.12, error=0.1, slide=90),
    "contrast in time": in_time(
        ("some", box("filter", "rows", where="list_contains(items, '3')")),
        ("it", box("contrast", {"left": "rows", "right": "some"}, support=0.2, window="10 min", slide="2 min")),
        make=shopping,
    ),
    "contrast within one stream": given(
        lambda: [["first"], *shifting(700)],
        ("marked", box("compute", "rows", column="side", formula="list_contains(items, '3') OR items[1] = 'first'")),
        ("it", box("contrast", "marked", split="side", support=0.1, window=100, slide=90)),
    ),
    "contrast with floods": given(
        floods, ("it", box("contrast", {"left": "rows", "right": "rows"}, support=0.005, window=600, slide=50))
    ),
    "rules with ids": on_baskets(
        ("m", box("swim", "rows", **RULES | {"slide": 40})),
        ("it", box("rules", "m", confidence=0.3)),
        ("ids", box("sink", "it.rule_ids")),
    ),
    "rules with floods": given(
        lambda: floods(WIDE[:13]),
        ("m", box("swim", "rows", support=0.005, window=600, slide=170)),
        ("it", box("rules", "m")),
    ),
    "prune_rules with followers": rules_of(
        lambda: shifting(300), box("prune_rules", "r"), support=0.04, window=150, slide=100
    ),
    "new_rules as rules shift": rules_of(
        lambda: shifting(700), box("new_rules", "r", patience=2), support=0.1, window=100, slide=30
    ),
    "new_rules as a window grows": rules_of(
        lambda: shifting(700), box("new_rules", "r", patience=2), support=0.1, window=None, slide=20
    ),
    "evaluate itemsets with constraints": on_baskets(
        ("m", box("swim", "rows", **SWIM, **CONSTRAINTS | {"top": 30, "reject": ["1 + 2"], "ignore_items": ["3"]})),
        ("it", box("evaluate", "m")),
    ),
    "evaluate itemsets in time": in_time(
        ("m", box("swim", "rows", support=0.2, window="10 min", slide="2 min")),
        ("it", box("evaluate", "m")),
        make=shopping,
    ),
    "evaluate itemsets after the last report": given(
        lambda: [*shifting(120), *[[]] * 180],
        ("some", box("filter", "rows", where="len(items) > 0")),
        ("m", box("swim", "some", **SWIM)),
        ("it", box("evaluate", "m")),
    ),
    "evaluate itemsets so far": given(
        lambda: shifting(700),
        ("m", box("lossy_counting", "rows", support=0.12, error=0.1, slide=2, max_length=1)),
        ("it", box("evaluate", "m")),
    ),
}

_ELSEWHERE = ", which tests/checkpoints/test_miners.py shows"

IDLE = {
    "basket tail: evicted": "It takes a million items" + _ELSEWHERE,
    "past rules: evicted": "It takes two million rules" + _ELSEWHERE,
    "history store: dropped": "It takes a megabyte of compressed rows" + _ELSEWHERE,
    "item counts: standard_errors": "It takes nine thousand baskets" + _ELSEWHERE,
    "miner: position": "It matters only at a live edit" + _ELSEWHERE,
    "itemset scorer: since_change": "It matters only after a live edit" + _ELSEWHERE,
    **dict.fromkeys(["miner: overdue", "rules: overdue", "rules: first_start"], "It makes a run fail" + _ELSEWHERE),
}
