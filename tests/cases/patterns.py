from tests.cases.flows import (
    CONSTRAINTS,
    RULES,
    SWIM,
    in_time,
    on_baskets,
    on_rules,
    shopping,
)
from tests.harness import box

CASES = {
    "swim": on_baskets(("it", box("swim", "rows", **SWIM))),
    "swim closed and hopping": on_baskets(
        ("it", box("swim", "rows", support=0.1, window=30, slide=70, report="closed"))
    ),
    "swim with constraints": on_baskets(("it", box("swim", "rows", **SWIM, **CONSTRAINTS))),
    "itemsets": on_baskets(("it", box("itemsets", "rows", support=0.1, slide=70, **CONSTRAINTS))),
    "swim at a chosen support": on_baskets(("it", box("swim", "rows", window=90, slide=40))),
    "lossy_counting": on_baskets(("it", box("lossy_counting", "rows", support=0.15, error=0.1, slide=70))),
    "contrast": on_baskets(
        ("some", box("filter", "rows", where="list_contains(items, '3')")),
        ("it", box("contrast", {"left": "rows", "right": "some"}, **SWIM)),
    ),
    "contrast within one stream": on_baskets(
        ("marked", box("compute", "rows", column="has_3", formula="list_contains(items, '3')")),
        ("it", box("contrast", "marked", split="has_3", **SWIM)),
    ),
    "rules": on_baskets(("m", box("swim", "rows", **RULES)), ("it", box("rules", "m", confidence=0.3))),
    "prune_rules": on_rules(box("prune_rules", "r", significance=0.5)),
    "new_rules": on_rules(box("new_rules", "r", significance=0.9, patience=2)),
    "evaluate itemsets": on_baskets(("m", box("swim", "rows", **SWIM)), ("it", box("evaluate", "m", slide=160))),
    "swim in time": in_time(("it", box("swim", "rows", support=0.2, window="10 min", slide="4 min")), make=shopping),
}
