"""The state of histograms."""

import numpy as np
import pyarrow as pa

from tests.cases.flows import MINUTES, in_time, on_table
from tests.harness import box


def with_ties(rows, _):
    values = np.random.default_rng(2).integers(0, 4, rows) + np.arange(rows) // 70
    it = box("histogram", "rows", method="equal_frequency", buckets=7, window=90, slide=45)
    return {"rows": pa.table({"x": values}), "it": it}


FLOWS = {
    "histogram of a window": on_table(("it", box("histogram", "rows", column="x", buckets=6, window=70, slide=45))),
    "histogram from a sample": on_table(
        ("it", box("histogram", "rows", column="x", method="equal_frequency", buckets=6, slide=45))
    ),
    "profile of the first rows": on_table(("first", box("split", "rows", first=20)), ("it", box("profile", "first"))),
    "histogram with ties": with_ties,
    "count_ones of a duration": in_time(("it", box("count_ones", "rows", where="x > 0", error=0.3, **MINUTES))),
    "count_ones of rare ones": on_table(
        ("it", box("count_ones", "rows", where="y > 0.2", window=40, slide=1, error=1))
    ),
}

IDLE = {}
