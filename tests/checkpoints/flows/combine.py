"""The state of the boxes that group, join, reorder and watch streams."""

import numpy as np
import pyarrow as pa

from tests.cases.flows import MEASURES, on_both, on_table, table, unsorted
from tests.harness import box, timed


def before_1970(rows, seed=0):
    """A row a second, at times below zero. Every seventh is late, by less and less."""
    at = np.arange(rows)
    seconds = at - 10_000 - np.where(at % 7 == 3, 60 - at // 10, 0)
    return timed(seconds, **table(rows, seed).to_pydict())


def long_ago(it):
    return lambda rows, _: {"rows": before_1970(rows), "it": unsorted(it)}


def two_long_ago(it):
    return lambda rows, _: {"a": before_1970(rows // 2), "b": before_1970(rows // 2, 1), "it": unsorted(it)}


def with_long_table(rows, _):
    codes = pa.table({"colour": ["blue", "blue", *["red", "green"] * (rows // 2)], "code": range(2 + rows // 2 * 2)})
    return {"codes": codes, "rows": table(40), "it": box("lookup", {"rows": "rows", "table": "codes"})}


def in_silences(seed):
    def flow(rows, _):
        return {
            "all": box("generate_sea", rows=rows, rate=40, seed=seed),
            "rows": box("filter", "all", where="attrib1 > 9"),
            "it": box("alert", "rows", where="attrib2 > 3", silence=0.3, cooldown=0.5),
        }

    return flow


def falling_silent(rows, _):
    return {
        "all": box("generate_sea", rows=rows, rate=40),
        "rows": box("split", "all", first=rows // 2),
        "it": box("alert", "rows", silence=3),
    }


def breaking_a_silence(rows, _):
    """The second and last row to reach the box is the one at the checkpoint."""
    return {
        "all": box("generate_sea", rows=rows, rate=40),
        "rows": box("sample", "all", every=int(0.6 * rows)),
        "it": box("alert", "rows", silence=1),
    }


def losing_times(rows, _):
    seconds = [10_000 + at if at < rows // 2 else None for at in range(rows)]
    return {"rows": timed(seconds), "it": box("alert", "rows", cooldown="1 min")}


FLOWS = {
    "aggregate long ago": long_ago(
        box("aggregate", "rows", by="class", measures=MEASURES, window="90 s", slide="1 min")
    ),
    "aggregate between windows": long_ago(box("aggregate", "rows", window="50 s", slide="150 s")),
    "aggregate of all rows": on_table(("it", box("aggregate", "rows", window=None, slide=50))),
    "aggregate after an eviction": lambda rows, _: {
        "rows": table(2 * rows),
        "it": box("aggregate", "rows", by="y", measures=["count", "median"], columns=["x"], window=6, slide=50),
    },
    "join long ago": two_long_ago(box("join", {"left": "a", "right": "b"}, key="colour", window="3 s")),
    "join the latest, adding no column": on_both(
        ("keys", box("select", "some", columns=["class"])),
        ("it", box("join", {"left": "rows", "right": "keys"}, match="latest", window=3)),
    ),
    "lookup while it reads its table": with_long_table,
    "reorder with rows too late": long_ago(box("reorder", "rows", lateness="10 s")),
    "reorder at the end": long_ago(box("reorder", "rows")),
    "alert long ago": long_ago(box("alert", "rows", where="y > 1", by="colour", cooldown="1 min")),
    "alert between silences": in_silences(1),
    "alert on the silence of groups": long_ago(box("alert", "rows", by="colour", silence="4 s")),
    "aggregate in sessions that are open at the end": lambda rows, _: {
        "all": before_1970(rows),
        "rows": box("filter", "all", where=f"epoch(time) < {rows // 4 - 10_000}"),
        "it": unsorted(box("aggregate", "rows", by="colour", measures=MEASURES, gap="1 min")),
    },
    "alert before a silence": falling_silent,
    "alert as a silence breaks": breaking_a_silence,
    "alert on rows that have lost their times": losing_times,
}

IDLE = {
    "silences: heartbeat": "It takes a live feed, and the next heartbeat replaces it.",
    "alert: pending": "It takes a webhook that is slow to answer, which the tests of alerts have.",
}
