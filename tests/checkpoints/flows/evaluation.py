"""The state of the evaluate box."""

import pyarrow as pa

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
    "evaluate that withdraws alarms": lambda *_: {
        "rows": pa.table({"x": [1.0] * 300, "class": (["up"] * 29 + ["down"]) * 10}),
        "m": box("naive_bayes", "rows"),
        "it": box("evaluate", "m", window=50, positive="up", false_alarms=0.001),
    },
    "evaluate the clusters of a whole input": on_table(("m", box("leader", "rows")), ("it", box("evaluate", "m"))),
    "evaluate a model that has fallen silent": on_table(
        ("m", box("naive_bayes", "rows", window=50)),
        ("early", box("filter", "m", where="row < 200")),
        ("it", box("evaluate", ["m", "early"], window=50, slide=120)),
    ),
}

IDLE = {"cluster scorer: lots": "Their values matter only once there are more rows than it scores."}
