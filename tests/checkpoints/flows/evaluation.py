"""The state of the evaluate box."""

from tests.cases.flows import in_time, on_table
from tests.harness import box

FLOWS = {
    "evaluate numbers": on_table(
        ("m", box("linear_regression", "rows", target="y")), ("it", box("evaluate", "m", window=50, slide=15))
    ),
    "evaluate numbers that lack predictions": in_time(
        ("m", box("linear_regression", "rows", target="y", window="1 s", slide="3 s")),
        ("it", box("evaluate", "m", window=None, slide=40)),
    ),
    "evaluate with a budget": on_table(
        ("m", box("naive_bayes", "rows", window=50)),
        ("it", box("evaluate", "m", window=50, slide=7, positive="a", false_alarms=0.05)),
    ),
    "evaluate the clusters of a whole input": on_table(("m", box("leader", "rows")), ("it", box("evaluate", "m"))),
    "evaluate a model that has fallen silent": on_table(
        ("m", box("naive_bayes", "rows", window=50)),
        ("early", box("filter", "m", where="row < 200")),
        ("it", box("evaluate", ["m", "early"], window=50, slide=120)),
    ),
}

IDLE = {}
