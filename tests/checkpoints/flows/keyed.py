"""The state of boxes that go by keys."""

import numpy as np
import pyarrow as pa

from tests.cases.flows import on_table, table
from tests.cases.keyed import keyed
from tests.harness import box


def with_identifiers(it):
    def flow(rows, _):
        at = np.arange(rows)
        more = table(rows).add_column(0, "counter", pa.array(np.minimum(at, 250)))
        return {"rows": more.add_column(0, "wild", pa.array(np.sin(at) * np.where(at % 41 == 40, 1e6, 1))), "it": it}

    return flow


FLOWS = {
    "naive_bayes in slots": keyed(with_identifiers(box("naive_bayes", "rows", window=60))),
    "regression in slots": keyed(
        with_identifiers(box("linear_regression", "rows", target="y", columns=["x", "wild"], window=30, slide=9))
    ),
    "trees in slots": keyed(with_identifiers(box("hoeffding_tree", "rows", ignore=["colour"], grace=10, doubt=0.1))),
    "slots that outgrow their budget": keyed(on_table(("it", box("naive_bayes", "rows"))), units=9, key_memory="5kB"),
    "anomaly in slots": keyed(on_table(("it", box("anomaly", "rows", threshold=1, window=50, slide=20)))),
    "whole histograms by key": keyed(on_table(("it", box("histogram", "rows", column="x")))),
    "whole counts by key": keyed(on_table(("it", box("count_ones", "rows", where="x > 0")))),
    "whole clusters by key": keyed(on_table(("it", box("leader", "rows")))),
}

IDLE = {
    "whole histograms: answers": "Only the view of a chosen key shows them.",
    "box for each key: position": "The next row sets it again.",
    "slot screen: is_over": "It saves work, and matters only for a key that has had 500 rows of free text.",
}
