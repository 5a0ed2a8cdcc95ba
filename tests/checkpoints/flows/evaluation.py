"""The state of the evaluate box."""

from tests.cases.flows import on_table
from tests.harness import box

FLOWS = {
    "evaluate numbers": on_table(
        ("m", box("linear_regression", "rows", target="y")), ("it", box("evaluate", "m", window=50, slide=15))
    ),
    "evaluate numbers that lack predictions": on_table(
        ("m", box("linear_regression", "rows", target="y", window=3)),
        ("it", box("evaluate", "m", window=None, slide=40)),
    ),
}

IDLE = {}
