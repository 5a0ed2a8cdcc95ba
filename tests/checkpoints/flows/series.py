"""The state of the boxes that follow series."""

import numpy as np
import pyarrow as pa

from tests.cases.flows import in_time
from tests.harness import box


def following(run, **using):
    """Two keys with a cycle. One has a spike, and one a shift just before the checkpoint."""

    def flow(rows, _):
        at, draw = np.arange(2 * rows), np.random.default_rng(0)
        values = 5 * np.sin(at / 16 * 2 * np.pi) + draw.normal(0, 0.3, len(at)) + 9 * (at > 1.18 * rows) * (at % 2)
        values += 30 * (at == 2 * int(0.4 * rows)) + 4 * (at > 0.6 * rows) * (at % 2)
        table = pa.table({"unit": np.array(["a", "b"])[at % 2], "x": pa.array(values, mask=at % 41 == 7)})
        return {"rows": table, "it": box(run, "rows", by=["unit"], **using)}

    return flow


def smooth(rows, _):
    """Its whole spread, from a great early step, is what keeps a slight one after the checkpoint from counting."""
    at = np.arange(2 * rows)
    values = np.convolve(np.random.default_rng(0).normal(size=len(at) + 4), np.ones(5) / 5, "valid")
    return {
        "rows": pa.table({"x": values + 90 * (at < 0.3 * rows) + 2 * (at > 1.5 * rows)}),
        "it": box("changes", "rows"),
    }


FEATURES = """SELECT lag(x) OVER (PARTITION BY class), sum(y) OVER (ROWS 9 PRECEDING),
    count(DISTINCT colour) OVER (PARTITION BY class RANGE 1 MINUTE PRECEDING) FROM rows"""


def charting(rows, _):
    table = pa.table({"x": pa.array(np.sin(np.arange(rows)), mask=np.arange(rows) % 41 == 7)})
    return {"rows": table, "it": box("chart", "rows")}


FLOWS = {
    "chart with gaps": charting,
    "features of each row": in_time(("it", box("sql", "rows", query=FEATURES, frameless="rows so far"))),
    "incidents in a cycle": following("incidents"),
    "changes in a cycle": following("changes"),
    "changes in a smooth series": smooth,
    "forecast of a cycle": following("forecast", horizon=4),
}

IDLE = {"series box: position": "The next row sets it again."}
