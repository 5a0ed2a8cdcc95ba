"""The state of boxes that wait for a whole input, or for its order."""

import numpy as np

from tests.cases.flows import on_table, table, timed
from tests.harness import box

BOTH = {"left": "a", "right": "b"}


def shuffled(rows, seed=0):
    return timed(table(rows, seed), seed).take(np.random.default_rng(seed).permutation(rows))


def after_a_short_file(short, steps):
    """The source "a" has ended by the checkpoint, and "b" has not."""
    return lambda rows, _: {"a": short, "b": shuffled(rows, 1), **steps}


FLOWS = {
    "whole aggregate": on_table(("it", box("aggregate", "rows", by="class", measures=["count", "median"]))),
    "whole histogram": on_table(("it", box("histogram", "rows", column="x", buckets=4))),
    "whole histogram that has answered": after_a_short_file(
        table(40), {"it": box("histogram", "a", column="x", method="equal_frequency", buckets=4)}
    ),
    "whole count": on_table(("it", box("count_ones", "rows", where="x > 0"))),
    "whole discretize": on_table(("it", box("discretize", "rows"))),
    "whole standardize": on_table(("it", box("standardize", "rows"))),
    "whole join": lambda rows, _: {"a": table(rows), "b": table(9), "it": box("join", BOTH, key="colour")},
    "whole file in order of time": lambda rows, _: {
        "rows": shuffled(rows),
        "it": box("aggregate", "rows", window="2 min", measures="count"),
    },
    "whole files by time, of which one has ended": after_a_short_file(
        shuffled(40), {"it": box("union", {"rows": ["a", "b"]})}
    ),
    "whole file that was sorted, in hand": after_a_short_file(
        shuffled(40),
        {
            "sorted": box("sql", "a", query="SELECT *, count(*) OVER (RANGE 9 S PRECEDING) AS n FROM a"),
            "it": box("naive_bayes", {"learn": "b", "classify": "sorted"}),
        },
    ),
}

IDLE = {"sorted port: passed": "It only refuses rows added since, which tests/core/engine/test_time_order.py shows"}
