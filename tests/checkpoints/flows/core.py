"""The state that many boxes share."""

import pyarrow as pa

from tests.cases.flows import SWIM, shopping, table, unsorted
from tests.harness import box, timed

COUNTS = {"measures": ["count"]}


def numbered(seconds, zone=None):
    rows = timed(seconds, n=range(len(seconds)))
    return rows.set_column(0, "time", rows["time"].cast(pa.timestamp("us", zone)))


def counting(rows, where="true", **using):
    """The box "it" counts the rows that pass."""
    steps = {"some": box("filter", "rows", where=where), "it": unsorted(box("aggregate", "some", **COUNTS, **using))}
    return lambda *_: {"rows": rows, **steps}


def side_by_side(rows, between, it):
    """Two sources take turns, and the checkpoint finds the first ahead, so that "it" holds some of its rows."""
    return lambda *_: {"a": rows, "b": rows, "left": between("a"), "right": between("b"), "it": it}


FLOWS = {
    "windows with a report due at the end": counting(numbered(range(300)), "n < 130", window=50, slide=20),
    "windows with no report due at the end": counting(numbered(range(300)), "n < 120", window=50, slide=20),
    "windows of rows that turn late": counting(numbered([*range(180), *[5] * 120]), window="20 s", slide="10 s"),
    "windows in a zone at half past": counting(
        numbered(range(0, 90_000, 300), "Asia/Kolkata"), window="2 h", slide="1 h"
    ),
    "node with reports in hand": side_by_side(
        shopping(280), lambda on: box("swim", on, **SWIM | {"slide": 10}), box("evaluate", ["left", "right"], slide=10)
    ),
    "node with hidden times in hand": side_by_side(
        table(280).add_column(0, "time", numbered(range(280))["time"]),
        lambda on: box("naive_bayes", on),
        box("evaluate", ["left", "right"], window="40 s", slide="5 s"),
    ),
}

_ELSEWHERE = ", which tests/checkpoints/test_nodes.py shows"

IDLE = {
    "node: has_ended": "A box that finishes twice gives nothing more; that it stays ended is in test_nodes.py here",
    **dict.fromkeys(
        ["node: rows_in", "node: rows_out", "node: seconds", "node: batches_out"], "It is a run's total" + _ELSEWHERE
    ),
    **dict.fromkeys(["node: shifts", "node: reached"], "It matters only at a live edit" + _ELSEWHERE),
    **dict.fromkeys(
        ["node: shed", "batch: weight", "spans: scale", "window weights: total"], "It takes shedding" + _ELSEWHERE
    ),
}
